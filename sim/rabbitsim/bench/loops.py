"""Compiled loops that drive the timer and priority cores, as the broker drives them.

Each has three phases: fill, hold (take the first item and add another) and drain. Items are numbered in the
order in which they are added, and `taken` lists them as they come out.
"""

from __future__ import annotations

from time import perf_counter_ns
from typing import final

from librt.vecs import vec
from mypy_extensions import i64

from rabbitsim.core import Envelope, Message, PriorityStore, Wheel, zeros


class Loop:
    """`first` has a key (a due time or a level) for each item of the fill, and `later` one for each hold."""

    def __init__(self, first: vec[i64], later: vec[i64], stamping: bool) -> None:
        self.first = first
        self.later = later
        self.stamping = stamping
        self.stamps_ns = zeros(len(first) if stamping else 0)  # when each operation of the last phase began
        self.taken = zeros(2 * len(later))
        envelope = Envelope("", ("",), {}, None, b"", True)
        self.messages = [Message(envelope, 0, 0, 0, 0) for _ in range(len(first))]


@final
class TimerLoop(Loop):
    def __init__(self, first: vec[i64], later: vec[i64], stamping: bool) -> None:
        super().__init__(first, later, stamping)
        self.wheel = Wheel()

    def fill(self) -> None:
        for index in range(i64(len(self.first))):
            _stamp(self, index)
            self.wheel.add(self.messages[index], 0, self.first[index], index)

    def hold(self) -> None:
        filled: i64 = len(self.first)
        for index in range(i64(len(self.later))):
            _stamp(self, index)
            now_us = self.wheel.first_us
            message = self.wheel.take()
            self.taken[index] = message.order
            self.wheel.add(message, now_us, now_us + self.later[index], filled + index)

    def drain(self) -> None:
        held: i64 = len(self.later)
        for index in range(held):
            _stamp(self, index)
            self.taken[held + index] = self.wheel.take().order


@final
class PriorityLoop(Loop):
    def __init__(self, first: vec[i64], later: vec[i64], stamping: bool) -> None:
        super().__init__(first, later, stamping)
        self.store = PriorityStore(255)

    def fill(self) -> None:
        for index in range(i64(len(self.first))):
            _stamp(self, index)
            message = self.messages[index]
            message.place(index)
            self.store.push(message, self.first[index])

    def hold(self) -> None:
        filled: i64 = len(self.first)
        for index in range(i64(len(self.later))):
            _stamp(self, index)
            message = self.store.pop(self.store.top_level())
            self.taken[index] = message.order
            message.place(filled + index)
            self.store.push(message, self.later[index])

    def drain(self) -> None:
        held: i64 = len(self.later)
        for index in range(held):
            _stamp(self, index)
            self.taken[held + index] = self.store.pop(self.store.top_level()).order


def _stamp(loop: Loop, index: i64) -> None:
    if loop.stamping:
        loop.stamps_ns[index] = perf_counter_ns()
