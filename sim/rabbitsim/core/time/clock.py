"""Virtual time: the timers of queues, processes and actors, in the order (due_us, order).

They play a knock-out tournament, which takes O(log n) to arm, disarm or fire. Unlike a heap it moves no timer, and
its path is known beforehand, so the processor neither guesses wrong nor waits for one cache miss after another.
Messages that wait in their millions go in a `Wheel`, behind one timer.
"""

from __future__ import annotations

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from rabbitsim.core.buffers import zeros

NEVER: Final = 1 << 60


class Timer:
    """Something that happens at a set time. It is in the clock at most once."""

    def __init__(self) -> None:
        self.due_us: i64 = NEVER
        self.order: i64 = 0
        self.slot: i64 = -1  # its place in the clock, or -1 when not armed
        self.eventful = True  # False for a routine check, which does not prolong a run

    def fire(self) -> None:
        """Called at the due time, when the timer is no longer armed."""

    def lapse(self) -> bool:
        """Whether firing has become pointless, so that nobody need wait for it."""
        return False


@final
class Clock:
    def __init__(self) -> None:
        self.now_us: i64 = 0
        self.epoch_s: i64 = 0  # the Unix time of time zero
        self.fired_us: i64 = 0  # when the latest eventful timer fired
        self.scheduled: i64 = 0
        self._until_us: i64 = 0
        # Told just before time passes its `due_us`. It is not an event and keeps no run alive.
        self.observer = Timer()
        self._filler: Final = Timer()
        self._timers = vec[Timer]([self._filler])  # by slot
        self._free_slots = vec[i64]([0])
        self._free_count: i64 = 1
        # The key of each match's winner: its due time, with its slot in the low bits. Match 1 is the final, match n
        # is between the winners of 2n and 2n + 1, and the last half are the slots themselves.
        self._winners = vec[i64]([0, NEVER + 1])
        self._slot_bits: i64 = 0
        # A key has no room for later times, so they all tie. Empty slots come after it.
        self._far_us: i64 = NEVER
        # The slot of the timer being fired is not yet emptied: most arm another, which then takes it.
        self._vacant: i64 = -1

    def rewind(self) -> None:
        """Disarm every timer, and go back to time zero. The date goes on."""
        for timer in self._timers:
            self.disarm(timer)
        self.epoch_s += self.now_us // 1_000_000
        self.now_us = self.fired_us = self._until_us = 0

    def set_epoch(self, epoch_s: int) -> None:
        self.epoch_s = epoch_s

    def next_order(self) -> i64:
        self.scheduled += 1
        return self.scheduled

    def arm(self, timer: Timer, due_us: i64) -> None:
        self.arm_in_order(timer, due_us, self.next_order())

    def arm_in_order(self, timer: Timer, due_us: i64, order: i64) -> None:
        slot = timer.slot
        if slot < 0:
            slot, self._vacant = self._vacant, -1
            if slot < 0:
                slot = self._take_slot()
            timer.slot = slot
            self._timers[slot] = timer
        timer.due_us = due_us
        timer.order = order
        self._replay(slot, min(due_us, self._far_us))

    def disarm(self, timer: Timer) -> None:
        if timer.slot >= 0:
            self._empty(timer.slot)
            timer.slot = -1

    def next_due_us(self) -> i64:
        while (timer := self._first()).lapse():
            self.disarm(timer)
        return min(timer.due_us, NEVER)

    def run_until(self, until_us: i64) -> None:
        """Fire every timer due up to and including `until_us`, then stand at that time."""
        self._until_us = until_us
        while (timer := self._first()).due_us <= self._until_us and timer.slot >= 0:
            self._move_to(timer.due_us)
            if timer.eventful:
                self.fired_us = self.now_us
            self._vacant, timer.slot = timer.slot, -1
            timer.fire()
        self._move_to(self._until_us)

    def halt(self) -> None:
        """End the `run_until` in progress with the present instant."""
        self._until_us = self.now_us

    def _move_to(self, time_us: i64) -> None:
        if time_us > self.now_us:
            self.now_us = time_us
            if time_us >= self.observer.due_us:
                self.observer.fire()

    def _first(self) -> Timer:
        """The filler, if no timer is armed."""
        if self._vacant >= 0:
            self._empty(self._vacant)
            self._vacant = -1
        slot = self._winners[1] & (len(self._timers) - 1)
        return self._timers[slot]

    def _empty(self, slot: i64) -> None:
        self._timers[slot] = self._filler
        self._free_slots[self._free_count] = slot
        self._free_count += 1
        self._replay(slot, self._far_us + 1 + slot)

    def _take_slot(self) -> i64:
        if self._free_count == 0:
            self._grow()
        self._free_count -= 1
        return self._free_slots[self._free_count]

    def _grow(self) -> None:
        """Every slot is in use."""
        size: i64 = len(self._timers)
        self._winners, self._free_slots = zeros(4 * size), zeros(2 * size)
        self._slot_bits += 1
        self._far_us >>= 1
        for _ in range(size):
            self._timers = append(self._timers, self._filler)
        for slot in range(size):
            self._replay(slot, min(self._timers[slot].due_us, self._far_us))
        for slot in range(size, 2 * size):
            self._empty(slot)

    def _replay(self, slot: i64, due_us: i64) -> None:
        """Play every match from a slot up to the final."""
        winners, size = self._winners, len(self._timers)
        key, match = due_us << (self._slot_bits & 63) | slot, size + slot
        while match > 1:
            winners[match] = key
            rival = winners[match ^ 1]
            key = self._settle_tie(key, rival) if 0 <= key ^ rival < size else min(key, rival)
            match >>= 1
        winners[1] = key

    def _settle_tie(self, key: i64, rival: i64) -> i64:
        slots = len(self._timers) - 1
        one, other = self._timers[key & slots], self._timers[rival & slots]
        if one.due_us != other.due_us:
            return key if one.due_us < other.due_us else rival
        return key if one.order <= other.order else rival
