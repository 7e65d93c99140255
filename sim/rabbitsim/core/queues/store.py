"""The order of waiting messages: first in first out within each priority level."""

from __future__ import annotations

from heapq import heappop, heappush
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from rabbitsim.core.messages.fifo import Fifo
from rabbitsim.core.messages.message import Message

Heap = list[tuple[int, Message]]


@final
@mypyc_attr(acyclic=True)
class PriorityStore:
    """A `Fifo` for each level. Filling or emptying a level costs one step for each occupied level above it."""

    def __init__(self, top_level: i64) -> None:
        self.count: i64 = 0
        self._levels: Final = vec[Fifo | None]([None] * (top_level + 1))
        self._occupied = vec[i64]()  # ascending; only the first `_depth` entries count
        self._depth: i64 = 0
        # By level, restored messages that belong somewhere behind its head.
        self._restored: dict[int, Heap] | None = None

    def push(self, message: Message, level: i64) -> None:
        self._occupy(level).push(message)

    def restore(self, message: Message, level: i64) -> None:
        """Put a message back in its original place, in O(log n) of those that are put back."""
        fifo = self._occupy(level)
        if fifo.count == 0 or message.order < fifo.at(0).order:
            fifo.push_front(message)
            return
        if self._restored is None:
            self._restored = {}
        heappush(self._restored.setdefault(level, []), (message.order, message))

    def top_level(self) -> i64:
        return self._occupied[self._depth - 1]

    def head(self, level: i64) -> Message | None:
        fifo = self._levels[level]
        return None if fifo is None or fifo.count == 0 else fifo.at(0)

    def pop(self, level: i64) -> Message:
        fifo = self._levels[level]
        assert fifo is not None
        self.count -= 1
        if self._restored is not None and level in self._restored:
            return self._pop_before_restored(fifo, level, self._restored)
        if fifo.count == 1:
            self._depth -= 1
            place = self._depth
            moving = self._occupied[place]
            while moving != level:
                place -= 1
                moving, self._occupied[place] = self._occupied[place], moving
        return fifo.pop()

    def occupied_levels(self) -> vec[i64]:
        return self._occupied[: self._depth]

    def contents(self) -> list[Message]:
        """Highest level first."""
        messages: list[Message] = []
        for place in range(self._depth - 1, -1, -1):
            level = self._occupied[place]
            fifo = self._levels[level]
            assert fifo is not None
            if self._restored is None or level not in self._restored:
                messages += fifo.contents()
            else:
                both = fifo.contents() + [message for _, message in self._restored[level]]
                messages += sorted(both, key=lambda message: message.order)
        return messages

    def drain(self) -> list[Message]:
        return [self.pop(self.top_level()) for _ in range(self.count)]

    def _pop_before_restored(self, fifo: Fifo, level: i64, restored: dict[int, Heap]) -> Message:
        message, heap = fifo.pop(), restored[level]
        if fifo.count == 0 or heap[0][0] < fifo.at(0).order:
            fifo.push_front(heappop(heap)[1])
            if not heap:
                del restored[level]
                self._restored = restored or None
        return message

    def _occupy(self, level: i64) -> Fifo:
        fifo = self._levels[level]
        if fifo is None:
            fifo = Fifo()
            self._levels[level] = fifo
            self._occupied = append(self._occupied, 0)
        self.count += 1
        if fifo.count == 0:
            place = self._depth
            self._depth += 1
            while place > 0 and self._occupied[place - 1] > level:
                self._occupied[place] = self._occupied[place - 1]
                place -= 1
            self._occupied[place] = level
        return fifo
