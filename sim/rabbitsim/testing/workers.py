"""What a test's workers have in common, on the simulator and on a real broker."""

from abc import ABC, abstractmethod
from functools import partial
from inspect import iscoroutinefunction, isgeneratorfunction
from types import TracebackType

from greenlet import GreenletExit

__tracebackhide__ = True

# It passes `except Exception`, so a worker's `finally` blocks run and its reconnect loop does not.
Stop = GreenletExit


class Failures:
    """The exceptions of workers that the test has not been given yet."""

    def __init__(self) -> None:
        self._errors: list[tuple[BaseException, TracebackType | None]] = []

    def add(self, error: BaseException) -> None:
        self._errors.append((error, error.__traceback__))

    def raise_next(self) -> None:
        """Raise the oldest, with the worker's frames and not those that it has passed through since."""
        if self._errors:
            error, frames = self._errors.pop(0)
            raise error.with_traceback(frames)


class Worker(ABC):
    """A blocking function that runs beside the test. `result` is what it returned, once it has."""

    def __init__(self, work: "partial[object]", failures: Failures) -> None:
        self.name = name_of(work.func)
        if iscoroutinefunction(work) or isgeneratorfunction(work):
            raise TypeError(f"a worker is a blocking function, and calling {self.name} would not run it")
        self.result: object = None
        self._work = work
        self._failures = failures
        self._stopping = False

    @property
    @abstractmethod
    def is_alive(self) -> bool:
        """False once the function has returned, raised or been stopped."""

    @abstractmethod
    def stop(self) -> None:
        """End the worker where it stands and drop its connections, as if its process were killed."""

    def _run(self) -> None:
        try:
            self.result = self._work()
        except BaseException as error:
            clean_exit = isinstance(error, SystemExit) and not error.code
            if not clean_exit and not self._stopping:
                error.add_note(f"This was raised in the worker {self.name}.")
                self._failures.add(error)
                raise


def name_of(function: object) -> str:
    return getattr(function, "__qualname__", None) or repr(function)
