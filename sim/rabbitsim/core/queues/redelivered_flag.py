"""How classic queues before 4.3 set `redelivered`, once that has gone wrong.

Each priority level has a mark, RabbitMQ's `next_deliver_seq_id`, and the messages behind it count as delivered.
It moves on only when the very message that it stands at is taken. That is every message in turn, so queues do
without this, until one is lost in a restart or overtakes the backlog. From there the mark lags, and redeliveries
come without the flag.
"""

from __future__ import annotations

from collections import deque
from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.messages.message import Message


@final
class RedeliveredFlag:
    def __init__(self) -> None:
        self._ahead: Final[dict[int, deque[int]]] = {}  # the orders that it has yet to pass, by level
        self._stuck: Final[set[int]] = (
            set()
        )  # levels with a lost message ahead; what comes after it is not kept
        # By level, the last kept message, if lost ones lie unread behind it.
        self._unread: Final[dict[int, int]] = {}

    def add(self, message: Message, level: i64) -> None:
        if self._unread.pop(level, None) is not None:
            self._ahead[level].pop()  # the queue now reads on past them
            self._stuck.remove(level)
        if level not in self._stuck:
            self._ahead.setdefault(level, deque()).append(message.order)

    def take(self, message: Message, level: i64) -> bool:
        """Whether it counts as delivered before."""
        if self._unread.get(level) == message.order:
            del self._unread[level]
        ahead = self._ahead.get(level)
        if not ahead or message.order < ahead[0]:
            return True
        if message.order == ahead[0]:
            ahead.popleft()
        return False

    def restart(self, messages: list[Message], level: i64, *, one_by_one: bool) -> None:
        """The mark passes a transient message only if the queue comes upon it while reading from disk."""
        kept = [message.order for message in messages if message.envelope.persistent]
        lost = {message.order: message.paged for message in messages if not message.envelope.persistent}
        ahead: deque[int] = deque()
        for place, order in enumerate(self._ahead.get(level, deque())):
            if order not in lost:
                ahead.append(order)
                continue
            trails = bool(kept) and order > kept[-1]
            if not lost[order] or (trails if one_by_one else place > 0):
                ahead.append(order)
                self._stuck.add(level)
                # The first kept message is read at once, and the others when they are taken.
                if lost[order] and one_by_one and len(kept) > 1:
                    self._unread[level] = kept[-1]
                break
        self._ahead[level] = ahead
