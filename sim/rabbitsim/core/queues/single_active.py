"""Who is the single active consumer of a queue."""

from __future__ import annotations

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

    def join(self, consumer: Consumer) -> None:
        place = len(self._waiting)
        while place > 0 and self._outranks(consumer, self._waiting[place - 1]):
            place -= 1
        self._waiting.insert(place, consumer)

    def leave(self, consumer: Consumer) -> None:
        if consumer is self.holder:
            self.holder = None
        else:
            self._waiting.remove(consumer)

    def elect(self) -> Consumer | None:
        """The new holder, if there is one."""
        holder = self.holder
        if holder is not None:
            if self._contested and self._waiting and self._waiting[0].priority > holder.priority:
                holder.active = False
            if not self._contested or holder.active or holder.unacked > 0:
                return None
            self.join(holder)
        self.holder = self._waiting.pop(0) if self._waiting else None
        return self.holder

    def _outranks(self, one: Consumer, other: Consumer) -> bool:
        if self._by_priority and one.priority != other.priority:
            return one.priority > other.priority
        if self._contested and one.prefetch != other.prefetch:
            return one.prefetch > other.prefetch
        return one.serial < other.serial
