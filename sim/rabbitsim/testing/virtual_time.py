"""Puts the waits and clocks of the code under test on the broker's time.

The standard library's own waits stay real, so that subprocesses, sockets and asyncio keep working.
"""

import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from types import ModuleType
from typing import Any

import simpy
import time_machine

from rabbitsim.broker.waiting import Scheduler, Waiter
from rabbitsim.core.clock import NEVER
from rabbitsim.swapping import swapped

__tracebackhide__ = True

_ON_REAL_TIME = (sys.stdlib_module_names - {"sched"}) | {"_pytest", "pytest_timeout", "xdist", "execnet"}
_real_sleep, _real_monotonic, _real_monotonic_ns = time.sleep, time.monotonic, time.monotonic_ns
_real_wait, _real_set = threading.Event.wait, threading.Event.set
_real_get, _real_put = queue.Queue.get, queue.Queue.put


class CalendarEnvironment(simpy.Environment):
    """Moves `time.time()` and `datetime.now()` along with it."""

    def __init__(self, shift: Callable[[timedelta], None]) -> None:
        super().__init__()
        self._shift = shift
        self._shown_us = 0

    def step(self) -> None:
        if self.now < (when := self.peek()) < simpy.core.Infinity:
            when_us = round(when * 1e6)
            self._shift(timedelta(microseconds=when_us - self._shown_us))
            self._shown_us = when_us
        super().step()


@contextmanager
def calendar(epoch_s: int) -> Iterator[CalendarEnvironment]:
    """An environment whose time zero is the Unix time `epoch_s`, for the whole process."""
    with time_machine.travel(epoch_s, tick=False) as traveller:
        yield CalendarEnvironment(traveller.shift)


class _Timeline:
    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.origin_s = int(_real_monotonic()) + 1  # whole, so that differences of round times are exact
        self._waiters: dict[Waiter, object] = {}  # and what each waits on
        self._open = True

    def wait(self, subject: object, over: Callable[[], object], timeout: float | None, what: str) -> bool:
        """Wait until `over`, looking again each time that `subject` changes.

        False if the test ends first: a thread that outlives it has to go on waiting in real time.
        """
        waiter = self.scheduler.waiter()
        until_us = NEVER
        if timeout is not None:
            until_us = min(NEVER, waiter.now_us() + round(max(0, min(timeout * 1e6, NEVER))))

        def done() -> object:
            return over() or not self._open

        self._waiters[waiter] = subject
        try:
            while not done() and waiter.wait(until_us, what, done):
                pass
        finally:
            del self._waiters[waiter]
        return self._open

    def changed(self, subject: object) -> None:
        for waiter, awaited in self._waiters.copy().items():
            if awaited is subject or not self._open:
                with self.scheduler.driver.lock:
                    waiter.wake()

    def close(self) -> None:
        self._open = False
        self.changed(None)


_timelines: list[_Timeline] = []


def _callers_timeline() -> _Timeline | None:
    """None means real time. A module imported during a test keeps the stand-ins, so that also holds after."""
    if not _timelines:
        return None
    module = sys._getframe(2).f_globals.get("__name__", "")
    if module.partition(".")[0] in _ON_REAL_TIME or module.startswith("rabbitsim.broker."):
        return None
    scheduler = _timelines[-1].scheduler
    return _timelines[-1] if scheduler.at_home() or scheduler.threads.includes_caller() else None


def _sleep(seconds: float, /) -> None:
    timeline = _callers_timeline()
    # However short a sleep is, it takes time: a loop that sleeps up to a deadline must get there.
    at_least = max(seconds, 1e-6) if seconds else 0
    if timeline is None or not seconds >= 0 or not timeline.wait(None, bool, at_least, "time.sleep"):
        _real_sleep(seconds)


def _monotonic() -> float:
    timeline = _callers_timeline()
    return _real_monotonic() if timeline is None else timeline.origin_s + timeline.scheduler.now_us() / 1e6


def _monotonic_ns() -> int:
    timeline = _callers_timeline()
    if timeline is None:
        return _real_monotonic_ns()
    return timeline.origin_s * 10**9 + timeline.scheduler.now_us() * 1000


def _wait(self: threading.Event, timeout: float | None = None) -> bool:
    timeline = _callers_timeline()
    if timeline is None or not timeline.wait(self, self.is_set, timeout, "a threading.Event"):
        return _real_wait(self, timeout)
    return self.is_set()


def _get(self: queue.Queue[Any], block: bool = True, timeout: float | None = None) -> Any:
    timeline = _callers_timeline()
    while block and timeline is not None and timeline.wait(self, self.qsize, timeout, "a queue.Queue"):
        try:
            return _real_get(self, False)
        except queue.Empty:  # without a timeout, another thread was quicker
            if timeout is not None:
                raise
    return _real_get(self, block, timeout)


def _announcing(change: Callable[..., None]) -> Callable[..., None]:
    def announce(self: object, *arguments: Any, **named: Any) -> None:
        change(self, *arguments, **named)
        if _timelines:
            _timelines[-1].changed(self)

    return announce


_STAND_INS = {id(_real_sleep): _sleep, id(_real_monotonic): _monotonic, id(_real_monotonic_ns): _monotonic_ns}
_searched: dict[str, object] = {}
_imported: list[tuple[ModuleType, str]] = [(time, "sleep"), (time, "monotonic"), (time, "monotonic_ns")]


def _places_of_clocks() -> list[tuple[ModuleType, str]]:
    """The `time` module, and every `from time import sleep`. Each module is searched once."""
    for name, module in list(sys.modules.items()):
        if _searched.get(name) is not module:
            _searched[name] = module
            if (
                type(module) is ModuleType
                and name.partition(".")[0] not in _ON_REAL_TIME
                and name != __name__
            ):
                _imported.extend(
                    (module, key) for key, value in vars(module).items() if id(value) in _STAND_INS
                )
    return _imported


@contextmanager
def waits_on(scheduler: Scheduler) -> Iterator[None]:
    """Make `time.sleep`, `time.monotonic`, `Event.wait` and `Queue.get` follow `scheduler`."""
    with ExitStack() as stack:
        for module, name in _places_of_clocks():
            if stand_in := _STAND_INS.get(id(getattr(module, name, None))):
                stack.enter_context(swapped(module, name, stand_in))
        stack.enter_context(swapped(threading.Event, "wait", _wait))
        stack.enter_context(swapped(threading.Event, "set", _announcing(_real_set)))
        stack.enter_context(swapped(queue.Queue, "get", _get))
        stack.enter_context(swapped(queue.Queue, "put", _announcing(_real_put)))
        _timelines.append(_Timeline(scheduler))
        stack.callback(lambda: _timelines.pop().close())
        yield
