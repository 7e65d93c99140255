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
EMPTY_US: Final = 1 << 62  # an empty slot is due at this plus its number, so that it ties with none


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
        # Two words for each match: the due time and the slot of its winner. Match 1 is the final, match n is
        # between the winners of 2n and 2n + 1, and the last half are the slots themselves.
        self._winners = vec[i64]([0, 0, EMPTY_US, 0])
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
        self._replay(slot, due_us)

    def disarm(self, timer: Timer) -> None:
        if timer.slot >= 0:
            self._empty(timer.slot)
            timer.slot = -1

    def next_due_us(self) -> i64:
        while self._first_due_us() < EMPTY_US:
            timer = self._timers[self._winners[3]]
            if not timer.lapse():
                return timer.due_us
            self.disarm(timer)
        return NEVER

    def run_until(self, until_us: i64) -> None:
        """Fire every timer due up to and including `until_us`, then stand at that time."""
        self._until_us = until_us
        while (due_us := self._first_due_us()) <= self._until_us:
            self._move_to(due_us)
            slot = self._vacant = self._winners[3]
            timer = self._timers[slot]
            if timer.eventful:
                self.fired_us = self.now_us
            timer.slot = -1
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

    def _first_due_us(self) -> i64:
        if self._vacant >= 0:
            self._empty(self._vacant)
            self._vacant = -1
        return self._winners[2]

    def _empty(self, slot: i64) -> None:
        self._timers[slot] = self._filler
        self._free_slots[self._free_count] = slot
        self._free_count += 1
        self._replay(slot, EMPTY_US + slot)

    def _take_slot(self) -> i64:
        if self._free_count == 0:
            self._grow()
        self._free_count -= 1
        return self._free_slots[self._free_count]

    def _grow(self) -> None:
        """Every slot is in use."""
        size: i64 = len(self._timers)
        earlier, self._winners, self._free_slots = self._winners, zeros(8 * size), zeros(2 * size)
        for _ in range(size):
            self._timers = append(self._timers, self._filler)
        for slot in range(size):
            self._replay(slot, earlier[2 * (size + slot)])
        for slot in range(size, 2 * size):
            self._empty(slot)

    def _replay(self, slot: i64, due_us: i64) -> None:
        """Play every match from a slot up to the final."""
        winners = self._winners
        at = 2 * (len(self._timers) + slot)
        while at > 2:
            winners[at], winners[at + 1] = due_us, slot
            lead_us, rival = winners[at ^ 2] - due_us, winners[at ^ 3]
            # All ones if the rival wins, or else zero. The masks below spare a branch.
            lost = lead_us >> 63
            if lead_us == 0:
                lost = (self._timers[rival].order - self._timers[slot].order) >> 63
            due_us += lead_us & lost
            slot += (rival - slot) & lost
            at = at >> 2 << 1
        winners[2], winners[3] = due_us, slot
