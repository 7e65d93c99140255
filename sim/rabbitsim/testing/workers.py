"""What a test's workers have in common, on the simulator and on a real broker."""

from abc import ABC, abstractmethod
from functools import partial
from inspect import iscoroutinefunction, isgeneratorfunction

from greenlet import GreenletExit

# It passes `except Exception`, so a worker's `finally` blocks run and its reconnect loop does not.
Stop = GreenletExit


class Worker(ABC):
    """A blocking function that runs beside the test. `result` is what it returned, once it has."""

    def __init__(self, work: "partial[object]", failures: list[BaseException]) -> None:
        self.name = name_of(work.func)
        if iscoroutinefunction(work) or isgeneratorfunction(work):
            raise TypeError(f"a worker is a blocking function, and calling {self.name} would not run it")
        self.result: object = None
        self._work = work
        self._failures = failures
        self._stopping = False

    @property
    @abstractmethod
    def is_alive(self) -> bool: ...

    @abstractmethod
    def stop(self) -> None:
        """End the worker where it stands and drop its connections, as if its process were killed."""

    def _run(self) -> None:
        __tracebackhide__ = True
        try:
            self.result = self._work()
        except BaseException as error:
            clean_exit = isinstance(error, SystemExit) and not error.code
            if not clean_exit and not self._stopping:
                error.add_note(f"This was raised in the worker {self.name}.")
                self._failures.append(error)
                raise


def name_of(function: object) -> str:
    return getattr(function, "__qualname__", None) or repr(function)
