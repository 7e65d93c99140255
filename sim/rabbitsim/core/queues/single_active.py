"""Who is the single active consumer of a queue."""

from __future__ import annotations

from bisect import bisect_left, insort
from typing import Final, final

from rabbitsim.core.queues.consumers import Consumer


@final
class SingleActiveConsumer:
    def __init__(self, *, by_priority: bool, contested: bool) -> None:
        self.holder: Consumer | None = None  # not `active` while it finishes its messages before giving way
        self._by_priority: Final = by_priority
        # A higher priority displaces the holder, and a wider prefetch breaks ties.
        self._contested: Final = contested
        self._waiting: Final[list[Consumer]] = []
        self._ranks: Final[dict[Consumer, tuple[int, int, int]]] = {}  # of those that wait; the least is next

    def join(self, consumer: Consumer) -> None:
        self._ranks[consumer] = (
            -consumer.priority if self._by_priority else 0,
            -consumer.prefetch if self._contested else 0,
            consumer.serial,
        )
        insort(self._waiting, consumer, key=self._ranks.__getitem__)

    def leave(self, consumer: Consumer) -> None:
        if consumer is self.holder:
            self.holder = None
        else:
            self._stop_waiting(consumer)

    def elect(self) -> Consumer | None:
        """The new holder, if there is one."""
        holder = self.holder
        if holder is not None:
            if self._contested and self._waiting and self._waiting[0].priority > holder.priority:
                holder.active = False
            if not self._contested or holder.active or holder.unacked > 0:
                return None
            self.join(holder)
        self.holder = self._waiting[0] if self._waiting else None
        if self.holder is not None:
            self._stop_waiting(self.holder)
        return self.holder

    def _stop_waiting(self, consumer: Consumer) -> None:
        first_equal = bisect_left(self._waiting, self._ranks[consumer], key=self._ranks.__getitem__)
        del self._waiting[self._waiting.index(consumer, first_equal)]
        del self._ranks[consumer]
