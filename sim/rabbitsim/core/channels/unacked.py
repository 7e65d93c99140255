"""A channel's open deliveries, by delivery tag."""

from __future__ import annotations

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i32, i64

from rabbitsim.core.costs.process import Recipient
from rabbitsim.core.messages.message import Message
from rabbitsim.core.queues.consumers import Consumer, Outlet
from rabbitsim.core.queues.queue import Queue
from rabbitsim.core.time.clock import NEVER


@final
class Subscription(Consumer):
    """A consumer, with what only its channel needs to know."""

    def __init__(self, channel: Outlet, queue: Queue, tag: str, number: i32, *, no_ack: bool) -> None:
        super().__init__(channel, tag, queue.clock.next_order(), no_ack=no_ack)
        self.queue: Final = queue
        self.number: Final = number  # in the ledger
        self.timeout_us: i64 = NEVER
        self.asked_prefetch: i64 = NEVER
        self.served = False
        self.timed_out = False
        self.orphaned_us: i64 = NEVER  # its oldest open delivery when its queue was deleted


@final
class Unacked:
    """A ring from the oldest open tag to the newest. Adding and removing are O(1) amortised.

    A tag is open while it has a consumer. It has no message if its queue took that back or was deleted.
    """

    def __init__(self) -> None:
        self.count: i64 = 0
        self.oldest_tag: i64 = 1
        self.next_tag: i64 = 1
        self._mask: i64 = 1
        self._messages = vec[Message | None]([None, None])
        self._consumers = vec[Subscription | None]([None, None])

    def skip(self) -> i64:
        """The tag of a delivery that needs no ack."""
        if self.count == 0:
            self.oldest_tag += 1
        elif self.next_tag - self.oldest_tag > self._mask:
            self._grow()
        self.next_tag += 1
        return self.next_tag - 1

    def add(self, consumer: Subscription, message: Message) -> i64:
        self.count += 1
        tag = self.skip()
        slot = tag & self._mask
        self._messages[slot], self._consumers[slot] = message, consumer
        return tag

    def consumer(self, tag: i64) -> Subscription | None:
        slot = tag & self._mask
        return self._consumers[slot] if self.oldest_tag <= tag < self.next_tag else None

    def message(self, tag: i64) -> Message | None:
        return self._messages[tag & self._mask]

    def withdraw(self, tag: i64) -> Message | None:
        """Take the message and leave the tag open."""
        slot = tag & self._mask
        message, self._messages[slot] = self._messages[slot], None
        return message

    def remove(self, tag: i64) -> Message | None:
        self._consumers[tag & self._mask] = None
        self.count -= 1
        if self.count == 0:
            self.oldest_tag = self.next_tag
        while self.count > 0 and self.consumer(self.oldest_tag) is None:
            self.oldest_tag += 1
        return self.withdraw(tag)

    def tags(self, up_to: i64) -> list[int]:
        last = min(up_to, self.next_tag - 1)
        return [tag for tag in range(self.oldest_tag, last + 1) if self.consumer(tag) is not None]

    def consumers(self, up_to: i64) -> list[Subscription]:
        """One entry for each of `tags`."""
        return [consumer for tag in self.tags(up_to) if (consumer := self.consumer(tag)) is not None]

    def tags_of(self, queue: Recipient | None) -> list[int]:
        """The tags that have a message, from one queue or from any."""
        found: list[int] = []
        for tag in range(self.oldest_tag, self.next_tag):
            consumer = self.consumer(tag)
            if (
                consumer is not None
                and self.message(tag) is not None
                and (queue is None or consumer.queue is queue)
            ):
                found.append(tag)
        return found

    def messages_of(self, queue: Recipient | None) -> list[Message]:
        return [message for tag in self.tags_of(queue) if (message := self.message(tag)) is not None]

    def _grow(self) -> None:
        mask = 2 * self._mask + 1
        messages = vec[Message | None](capacity=mask + 1)
        consumers = vec[Subscription | None](capacity=mask + 1)
        for _ in range(mask + 1):
            messages = append(messages, None)
            consumers = append(consumers, None)
        for tag in range(self.oldest_tag, self.next_tag):
            messages[tag & mask] = self._messages[tag & self._mask]
            consumers[tag & mask] = self._consumers[tag & self._mask]
        self._messages, self._consumers, self._mask = messages, consumers, mask
