"""Code that runs beside the test, as another process would."""

import asyncio
import threading
from collections.abc import Callable
from functools import partial
from inspect import isasyncgenfunction, iscoroutine, isgeneratorfunction
from types import TracebackType
from typing import Any

from rabbitsim.virtual_time.scheduler import Scheduler
from rabbitsim.virtual_time.tasks import Process, Task
from rabbitsim.virtual_time.threads import start_in_turn

__tracebackhide__ = True


class Failures:
    """Errors that must fail the test, even if the code under test swallows them."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._errors: list[tuple[BaseException, TracebackType | None]] = []

    @property
    def any_waits(self) -> bool:
        return bool(self._errors)

    def add(self, error: BaseException) -> None:
        self._errors.append((error, error.__traceback__))

    def interrupt(self, error: BaseException) -> None:
        """Also end whatever wait the test is in."""
        self.add(error)
        self._scheduler.interruption = self._scheduler.interruption or error

    def raise_next(self) -> None:
        """Raise the oldest, with the worker's frames and not those that it has passed through since."""
        if self._errors:
            error, frames = self._errors.pop(0)
            if self._scheduler.interruption is error:
                self._scheduler.interruption = None
            raise error.with_traceback(frames)


class Worker:
    """A function that runs beside the test. `result` is what it returned, once it has."""

    def __init__(self, work: "partial[Any]", failures: Failures, kill: Callable[[Process], None]) -> None:
        self.name = name_of(work.func)
        if isgeneratorfunction(work) or isasyncgenfunction(work):
            raise TypeError(
                f"a worker is a blocking or a coroutine function; calling {self.name} would not run it"
            )
        self.result: object = None
        self.was_stopped = False
        self.process = Process(self.name)
        self._work = work
        self._failures = failures
        self._kill = kill
        self._task: Task | None = None
        self.on_end: Callable[[BaseException | None], bool] = lambda _: False  # true if it deals with the end

    @property
    def is_alive(self) -> bool:
        """False once the function has returned, raised or been stopped."""
        return self._task is not None and not self._task.done

    def start(self, starter: Task) -> None:
        self._task = start_in_turn(threading.Thread(target=self._run, name=self.name), starter, self.process)

    def only_polls_in(self, task: Task) -> bool:
        """Whether that thread's waits are no part of the work on a message."""
        return False

    def start_again(self, starter: Task) -> None:
        """As a new process, once the old one is killed."""
        self.process = Process(self.name)
        self.start(starter)

    def stop(self) -> None:
        """Kill it, with its threads. Its connections drop first, so nothing that it sends afterwards arrives."""
        self.was_stopped = True
        self._kill(self.process)

    def _run(self) -> None:
        process = self.process
        try:
            result = self._work()
            self.result = _run_on_new_loop(result) if iscoroutine(result) else result
        except BaseException as error:
            clean_exit = isinstance(error, SystemExit) and not error.code
            if not clean_exit and not process.killed and not self.on_end(error):
                error.add_note(f"This was raised in the worker {self.name}.")
                self._failures.interrupt(error)
                self._kill(process)
        else:
            if not process.killed:
                self.on_end(None)


def _run_on_new_loop(coroutine: object) -> object:
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        asyncio.set_event_loop(runner.get_loop())
        return runner.run(coroutine)  # type: ignore[arg-type]


def name_of(function: object) -> str:
    return getattr(function, "__qualname__", None) or repr(function)
