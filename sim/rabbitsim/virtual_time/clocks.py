"""`time.sleep`, `time.monotonic` and the calendar."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import timedelta
from typing import Any

import simpy
import time_machine

from rabbitsim.virtual_time.patching import StandIn, replaced
from rabbitsim.virtual_time.real import Real
from rabbitsim.virtual_time.tasks import current, here, never

__tracebackhide__ = True


def _sleep(seconds: float, /) -> None:
    task = current()
    if task is None or not seconds >= 0:
        Real.sleep(seconds)
    elif seconds:
        task.wait(never, task.deadline_us(seconds), "time.sleep")
    else:
        task.scheduler.give_others_a_turn(task, never, "time.sleep")


def _monotonic() -> float:
    task = here.task
    if task is None:
        return Real.monotonic()
    timeline = task.scheduler.timeline
    now_us = timeline.now_us()
    now_s = timeline.origin_s + now_us / 1e6
    return now_s + task.nudge[1] if task.nudge[0] == now_us else now_s


def _monotonic_ns() -> int:
    if here.task is None:
        return Real.monotonic_ns()
    timeline = here.task.scheduler.timeline
    return round(timeline.origin_s * 10**9) + timeline.now_us() * 1000


FUNCTIONS = [
    StandIn(time, "sleep", _sleep),
    StandIn(time, "monotonic", _monotonic),
    StandIn(time, "monotonic_ns", _monotonic_ns),
]


def thawed() -> AbstractContextManager[None]:
    """Put back the classes of `datetime` that freezegun has replaced."""
    freezegun = sys.modules.get("freezegun.api")
    names = ("date", "datetime") if freezegun else ()
    return replaced(
        [StandIn(sys.modules["datetime"], name, getattr(freezegun, f"real_{name}")) for name in names]
    )


class Calendar(simpy.Environment):
    """An environment that moves `time.time()` and `datetime.now()` along with it.

    That goes for a date that the user sets with time-machine or freezegun too, before the test or in it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.on_new_date: Callable[[float], None] = lambda _: None  # gets the Unix time of time zero
        self.now_us = 0
        self._depth = len(time_machine.traveller_stack)
        self._setters: list[Any] = []

    @contextmanager
    def in_charge(self) -> Iterator[None]:
        with ExitStack() as stack:
            if freezegun := sys.modules.get("freezegun.api"):  # it is to set the date and nothing else
                clocks = [clock for clock in FUNCTIONS if clock.name != "sleep"]
                stack.enter_context(replaced([StandIn(freezegun, f"fake_{c.name}", c.value) for c in clocks]))
            if freezegun and freezegun.freeze_factories:
                stack.enter_context(replaced(clocks))
            else:
                stack.enter_context(time_machine.travel(math.ceil(time.time()), tick=False))
            yield

    def step(self) -> None:
        if self.now < (when := self.peek()) < simpy.core.Infinity:
            self._show(round(when * 1e6))
        super().step()

    def _show(self, now_us: int) -> None:
        setters: list[Any] = time_machine.traveller_stack[self._depth :]
        freezegun = sys.modules.get("freezegun.api")
        frozen = freezegun.freeze_factories[-1:] if freezegun else []
        if setters + frozen != self._setters:
            self._setters = setters + frozen
            self.on_new_date(time.time() - self.now)
        step, self.now_us = timedelta(microseconds=now_us - self.now_us), now_us
        for traveller in setters:
            traveller.shift(step)
        for factory in frozen:
            factory.tick(step)
