"""Autoscalers on queue depth. They poll at each multiple of their interval. Idle polls are skipped."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core import NEVER, Clock, Timer, VirtualHost

UNREADABLE: Final = -1
THOUSANDTHS: Final = 1000


@final
class Gauge:
    """The depth of a queue, which may be down, deleted or declared anew."""

    def __init__(self, vhost: VirtualHost, queue: str, *, include_unacked: bool) -> None:
        self._vhost: Final = vhost
        self._name: Final = queue
        self._include_unacked: Final = include_unacked

    def read(self) -> i64:
        queue = self._vhost.queues.get(self._name)
        if queue is None or not queue.running:
            return UNREADABLE
        return queue.ready + queue.unacked if self._include_unacked else queue.ready


@final
class Floor:
    """At least `workers` from `at_us`, for `for_us`, and again after each `every_us`."""

    def __init__(self, workers: i64, at_us: i64, for_us: i64, every_us: i64) -> None:
        self.workers: Final = workers
        self._at_us: Final = at_us
        self._for_us: Final = for_us
        self._every_us: Final = every_us

    def holds(self, now_us: i64) -> bool:
        return now_us >= self._at_us and (now_us - self._at_us) % self._every_us < self._for_us

    def next_change_us(self, now_us: i64) -> i64:
        if now_us < self._at_us:
            return self._at_us
        began_us = now_us - (now_us - self._at_us) % self._every_us
        return began_us + (self._for_us if self.holds(now_us) else self._every_us)


def step_from(count: i64, workers: i64, percent: i64) -> i64:
    if count == 0:
        return 1  # KEDA starts the first worker, and only then does Kubernetes' autoscaler take over
    return count + max(workers, (count * percent + 99) // 100)


@final
class StepLimit:
    """Kubernetes' policies for scaling up, which count from the number of workers one period ago."""

    def __init__(self, workers: i64, percent: i64, per_us: i64) -> None:
        self._workers: Final = workers
        self._percent: Final = percent
        self._per_us: Final = per_us
        self._changes: Final[list[tuple[int, int]]] = []  # when, and from how many

    def note_change(self, now_us: i64, before: i64) -> None:
        self._changes.append((now_us, before))

    def most(self, now_us: i64, count: i64) -> i64:
        while self._changes and self._changes[0][0] + self._per_us <= now_us:
            self._changes.pop(0)
        base: i64 = self._changes[0][1] if self._changes and count > 0 else count
        return max(count, step_from(base, self._workers, self._percent))

    def next_room_us(self, now_us: i64) -> i64:
        return self._changes[0][0] + self._per_us if self._changes else now_us


@final
class Autoscaler:
    """That of one consumer. `resize` is told each new number of workers."""

    def __init__(
        self,
        gauge: Gauge,
        resize: Callable[[int], None],
        *,
        least: i64,
        most: i64,
        backlog_per_worker: float,
        every_us: i64,
        cooldown_us: i64,
        step_limit: StepLimit | None,
        floors: list[Floor],
    ) -> None:
        self.gauge: Final = gauge
        self.look_us: i64 = 0  # the next poll at which the queue may differ, or more workers are allowed
        self.review_us: i64 = NEVER  # the next at which the cooldown or the schedule alone changes something
        self._resize: Final = resize
        self._least: Final = least
        self._most: Final = most
        self._thousandths_per_worker: Final[i64] = math.floor(backlog_per_worker * THOUSANDTHS + 0.5)
        self._every_us: Final = every_us
        self._cooldown_us: Final = cooldown_us
        self._step_limit: Final = step_limit
        self._floors: Final = floors
        self._count = least
        self._polled_us: i64 = -1
        self._was_readable = False
        # Those in the cooldown that no later one has matched, so the greatest first.
        self._wishes: Final[list[Wish]] = []

    def poll(self, now_us: i64) -> bool:
        """Whether the number of workers changed."""
        if self._was_readable:  # the polls that were skipped would have wanted the same
            self._wishes[-1].at_us = now_us - self._every_us
        self._polled_us, self.look_us = now_us, NEVER
        wanted, review_us = self._least, i64(NEVER)
        for floor in self._floors:
            review_us = min(review_us, floor.next_change_us(now_us))
            if floor.holds(now_us):
                wanted = max(wanted, floor.workers)
        backlog, count = self.gauge.read(), self._count
        self._was_readable = backlog != UNREADABLE
        if self._was_readable:
            per_worker = self._thousandths_per_worker
            wanted = min(max(wanted, (backlog * THOUSANDTHS + per_worker - 1) // per_worker), self._most)
            greatest = self._greatest_wish(now_us, wanted)
            count = min(count, greatest.workers)
            if greatest.workers > wanted:
                review_us = min(review_us, greatest.at_us + self._cooldown_us)
        self.review_us = self._poll_from(review_us)
        return self._scale_to(now_us, max(count, wanted))

    def expect_change(self, at_us: i64) -> None:
        if at_us < self.look_us:
            self.look_us = min(self.look_us, self._poll_from(at_us))

    def _greatest_wish(self, now_us: i64, wanted: i64) -> Wish:
        wishes = self._wishes
        while wishes and wishes[-1].workers <= wanted:
            wishes.pop()
        while wishes and wishes[0].at_us + self._cooldown_us <= now_us:
            wishes.pop(0)
        wishes.append(Wish(now_us, wanted))
        return wishes[0]

    def _scale_to(self, now_us: i64, wanted: i64) -> bool:
        count, limit = wanted, self._step_limit
        if limit is not None:
            count = min(wanted, limit.most(now_us, self._count))
            if count != self._count and self._count > 0:
                limit.note_change(now_us, self._count)
            if count < wanted:
                self.expect_change(limit.next_room_us(now_us))
        if count == self._count:
            return False
        self._count = count
        self._resize(count)
        return True

    def _poll_from(self, time_us: i64) -> i64:
        if time_us >= NEVER:
            return NEVER
        time_us = max(time_us, self._polled_us + 1)
        return time_us + -time_us % self._every_us


@final
class Wish:
    def __init__(self, at_us: i64, workers: i64) -> None:
        self.at_us = at_us
        self.workers: Final = workers


@final
class Autoscalers(Timer):
    """All those of a run share a timer, so that the clock's other timers tell when a queue can next change."""

    def __init__(self, clock: Clock, members: list[Autoscaler]) -> None:
        super().__init__()
        self.eventful = False
        self._clock: Final = clock
        self._members: Final = members

    def start(self) -> None:
        if self._members:
            self._wake_at(0)

    def fire(self) -> None:
        clock = self._clock
        if clock.next_due_us() == NEVER and not any(each.gauge.read() > 0 for each in self._members):
            return
        now_us, has_scaled = clock.now_us, False
        for each in self._members:
            if min(each.look_us, each.review_us) <= now_us and each.poll(now_us):
                has_scaled = True
        change_us = now_us if has_scaled else clock.next_due_us()
        look_us = review_us = i64(NEVER)
        for each in self._members:
            each.expect_change(change_us)
            look_us, review_us = min(look_us, each.look_us), min(review_us, each.review_us)
        if look_us < NEVER:  # a cooldown or a schedule alone keeps no run going
            self._wake_at(min(look_us, review_us))

    def _wake_at(self, due_us: i64) -> None:
        # It comes last in its instant, so that it sees all the messages that arrive then.
        self._clock.arm_in_order(self, due_us, NEVER)
