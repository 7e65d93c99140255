"""Messages in the order of their arrival."""

from __future__ import annotations

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from rabbitsim.core.messages.message import Message

WARM: Final = 16


@final
@mypyc_attr(acyclic=True)
class Fifo:
    """A ring buffer. Every operation is O(1) amortised."""

    def __init__(self) -> None:
        self.count: i64 = 0
        self._ring = vec[Message | None]()
        self._mask: i64 = -1
        self._head: i64 = 0
        self._warmth: i64 = 0

    def push(self, message: Message) -> None:
        if self.count > self._mask:
            self._grow()
        self._ring[(self._head + self.count) & self._mask] = message
        self.count += 1

    def at(self, place: i64) -> Message:
        message = self._ring[(self._head + place) & self._mask]
        assert message is not None
        return message

    def pop(self) -> Message:
        if self.count > 2 * WARM and self._head & (WARM - 1) == 0:
            self._warm()
        message = self.at(0)
        self._ring[self._head] = None
        self._head = (self._head + 1) & self._mask
        self.count -= 1
        return message

    def push_front(self, message: Message) -> None:
        if self.count > self._mask:
            self._grow()
        self._head = (self._head - 1) & self._mask
        self._ring[self._head] = message
        self.count += 1

    def contents(self) -> list[Message]:
        return [self.at(place) for place in range(self.count)]

    def drain(self) -> list[Message]:
        return [self.pop() for _ in range(self.count)]

    def _warm(self) -> None:
        """Read the next messages in one tight loop, so that their cache misses overlap."""
        warmth: i64 = 0
        for place in range(i64(1), i64(WARM + 1)):
            warmth += self.at(place).touch()
        self._warmth = warmth

    def _grow(self) -> None:
        size = max(2 * self.count, 1)
        ring = vec[Message | None](capacity=size)
        for place in range(self.count):
            ring = append(ring, self.at(place))
        for _ in range(size - self.count):
            ring = append(ring, None)
        self._ring = ring
        self._mask = size - 1
        self._head = 0
