"""Consumers, and whose turn it is."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.costs.process import Recipient
from rabbitsim.core.messages.envelope import Table
from rabbitsim.core.messages.message import Message
from rabbitsim.core.node import Node
from rabbitsim.core.time.clock import NEVER


class Outlet:
    """A channel, as queues and their virtual host see it."""

    def __init__(self, node: Node) -> None:
        self.node: Final = node
        self.restricted = False  # paused, or under a global prefetch: `has_room` has to be asked

    def has_room(self, consumer: Consumer) -> bool:
        raise NotImplementedError

    def deliver(self, consumer: Consumer, message: Message) -> None:
        raise NotImplementedError

    def deliver_reply(self, consumer: Consumer, message: Message) -> None:
        raise NotImplementedError

    def cancel_unasked(self, consumer: Consumer) -> None:
        raise NotImplementedError

    def queue_went_down(self, consumer: Consumer) -> None:
        raise NotImplementedError

    def unacked_from(self, queue: Recipient | None) -> list[Message]:
        """Its open deliveries, from one queue or from any."""
        raise NotImplementedError

    def withdraw_from(self, queue: Recipient) -> list[Message]:
        """Give up the messages of a queue that has gone. Their tags can still be answered."""
        raise NotImplementedError

    def follow_policies(self) -> None:
        raise NotImplementedError


class Consumer:
    """A subscription, or the taker of one `basic.get`."""

    def __init__(self, channel: Outlet, tag: str, serial: i64, *, no_ack: bool) -> None:
        self.channel: Final = channel
        self.tag: Final = tag
        self.no_ack = no_ack
        self.arguments: Table | None = None
        self.serial: Final = serial
        self.exclusive = False
        self.priority: i64 = 0
        self.prefetch: i64 = NEVER
        self.unacked: i64 = 0
        self.subscribed = False
        self.active = False  # subscribed, and not standing by for a single active consumer
        self.in_line = False
        self.left_line: i64 = 0  # orders those that had no room
        self.behind: Consumer | None = None

    def has_room(self) -> bool:
        return self.unacked < self.prefetch and (not self.channel.restricted or self.channel.has_room(self))


@final
class RoundRobin:
    """Consumers that may have room, by priority and then by turn. Joining takes a step for each priority."""

    def __init__(self) -> None:
        self.first: Consumer | None = None
        self._last: Consumer | None = None
        self._left: i64 = 0
        self._level_ends: Final[dict[int, Consumer]] = {}  # by priority, who was last when we looked

    def join(self, consumer: Consumer) -> None:
        ahead = self._last
        if ahead is not None and ahead.priority < consumer.priority:
            ahead = None
            behind = self.first
            while behind is not None and behind.priority >= consumer.priority:
                ahead = self._last_of_level(behind)
                behind = ahead.behind
            consumer.behind = behind
        else:
            self._last = consumer
        if ahead is None:
            self.first = consumer
        else:
            ahead.behind = consumer
        consumer.in_line = True

    def _last_of_level(self, first: Consumer) -> Consumer:
        priority, last = first.priority, first.behind
        if last is None or last.priority != priority:
            return first
        known = self._level_ends.get(priority)
        if known is not None and known.in_line and known.priority == priority:
            last = known
        while (behind := last.behind) is not None and behind.priority == priority:
            last = behind
        self._level_ends[priority] = last
        return last

    def leave(self, consumer: Consumer) -> None:
        """O(n). Only for a consumer that is in the line."""
        ahead: Consumer | None = None
        each = self.first
        while each is not None and each is not consumer:
            ahead, each = each, each.behind
        if ahead is None:
            self.first = consumer.behind
        else:
            ahead.behind = consumer.behind
        if self._last is consumer:
            self._last = ahead
        consumer.behind = None
        consumer.in_line = False

    def take(self) -> Consumer | None:
        """The next consumer with room. Those without leave the line until they are given room."""
        while True:
            consumer = self.first
            if consumer is None:
                return None
            self.first = consumer.behind
            if self.first is None:
                self._last = None
            consumer.behind = None
            consumer.in_line = False
            if consumer.active and consumer.has_room():
                return consumer
            self._left += 1
            consumer.left_line = self._left
