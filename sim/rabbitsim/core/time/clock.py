"""Virtual time: the timers of queues, processes and actors, in the order (due_us, order).

These are few, so a binary heap serves: O(log n) to arm, disarm or fire. Messages that wait in their
millions go in a `Wheel`, behind one timer.
"""

from __future__ import annotations

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

NEVER: Final = 1 << 60


class Timer:
    """Something that happens at a set time. It is in the clock at most once."""

    def __init__(self) -> None:
        self.due_us: i64 = NEVER
        self.order: i64 = 0
        self.slot: i64 = -1  # its place in the heap, or -1 when not armed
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
        self._heap = vec[Timer]([self._filler])
        self._due_us = vec[i64]([NEVER])  # of each slot, so that sifting need not wait for the timers' memory
        self._size: i64 = 0
        # The timer being fired leaves the root vacant: most arm another, which then sifts only once.
        self._vacant = False

    def rewind(self) -> None:
        """Disarm every timer, and go back to time zero. The date goes on."""
        self._fill_root()
        while self._size > 0:
            self.disarm(self._heap[self._size - 1])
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
        if timer.slot >= 0:
            self.disarm(timer)
        timer.due_us = due_us
        timer.order = order
        if self._vacant:
            self._vacant = False
            self._sink(timer, 0)
            return
        self._size += 1
        if self._size >= len(self._heap):
            self._heap = append(self._heap, self._filler)
            self._due_us = append(self._due_us, NEVER)
        self._rise(timer, self._size - 1)

    def disarm(self, timer: Timer) -> None:
        if timer.slot >= 0:
            self._fill_root()
            slot = timer.slot
            timer.slot = -1
            self._remove(slot)

    def next_due_us(self) -> i64:
        self._fill_root()
        while self._size > 0 and self._heap[0].lapse():
            self.disarm(self._heap[0])
        return self._heap[0].due_us if self._size > 0 else NEVER

    def run_until(self, until_us: i64) -> None:
        """Fire every timer due up to and including `until_us`, then stand at that time."""
        self._until_us = until_us
        self._fill_root()
        while self._size > 0:
            timer = self._heap[0]
            if timer.due_us > self._until_us:
                break
            self._move_to(timer.due_us)
            if timer.eventful:
                self.fired_us = self.now_us
            timer.slot = -1
            self._vacant = True
            timer.fire()
            self._fill_root()
        self._move_to(self._until_us)

    def halt(self) -> None:
        """End the `run_until` in progress with the present instant."""
        self._until_us = self.now_us

    def _move_to(self, time_us: i64) -> None:
        if time_us > self.now_us:
            self.now_us = time_us
            if time_us >= self.observer.due_us:
                self.observer.fire()

    def _fill_root(self) -> None:
        if self._vacant:
            self._vacant = False
            self._remove(0)

    def _remove(self, slot: i64) -> None:
        self._size -= 1
        last = self._heap[self._size]
        self._heap[self._size] = self._filler
        self._due_us[self._size] = NEVER
        if slot == self._size:
            return
        self._sink(last, slot)
        if slot > 0 and last.slot == slot:
            self._rise(last, slot)

    def _rise(self, timer: Timer, slot: i64) -> None:
        heap, due_us = self._heap, self._due_us
        while slot > 0:
            above = (slot - 1) >> 1
            if due_us[above] < timer.due_us or (
                due_us[above] == timer.due_us and heap[above].order < timer.order
            ):
                break
            parent = heap[above]
            heap[slot], due_us[slot], parent.slot = parent, due_us[above], slot
            slot = above
        heap[slot], due_us[slot], timer.slot = timer, timer.due_us, slot

    def _sink(self, timer: Timer, slot: i64) -> None:
        heap, due_us = self._heap, self._due_us
        while True:
            below = 2 * slot + 1
            if below >= self._size:
                break
            # The slot after the last holds the filler, which is never due. Adding a bool spares a branch.
            left_us = due_us[below]
            right_us = due_us[below + 1]
            if left_us == right_us:
                below += i64(heap[below + 1].order < heap[below].order)
            else:
                below += i64(right_us < left_us)
            if timer.due_us < due_us[below] or (
                timer.due_us == due_us[below] and timer.order < heap[below].order
            ):
                break
            child = heap[below]
            heap[slot], due_us[slot], child.slot = child, due_us[below], slot
            slot = below
        heap[slot], due_us[slot], timer.slot = timer, timer.due_us, slot
