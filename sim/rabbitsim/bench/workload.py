"""What every benchmark is made of: inputs of one size, a stopwatch and a check of the answer."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

OURS = "rabbitsim"
CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}

Figures = dict[str, dict[str, float]]
"""By phase, then by name."""


class WrongAnswer(Exception):
    """A timed run gave a wrong result, so its time means nothing."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise WrongAnswer(problem)


def require_acked(messages: pd.DataFrame, count: int) -> None:
    acked = int((messages["outcome"] == "acked").sum())
    require(acked == len(messages) == count, f"{acked} of {len(messages)} copies were acked, not {count}")
    require((messages["lateness"] >= 0).all(), "a message started early")


def peer(name: str) -> Any:
    """A module of benchmarks/peers, which is installed as `rabbitsim.peers`."""
    return import_module(f"rabbitsim.peers.{name}")


class Stopwatch:
    """The times of one subject's phases, over its repeats."""

    def __init__(self, clock: str) -> None:
        self.now = CLOCKS[clock]
        self.seconds: dict[str, list[float]] = {}
        self.operations: dict[str, int] = {}

    @contextmanager
    def timing(self, operations: int, phase: str = "run", other_process: bool = False) -> Iterator[None]:
        """Work in another process is always timed by the wall clock."""
        now = time.perf_counter if other_process else self.now
        began = now()
        yield
        self.record(operations, phase, now() - began)

    def record(self, operations: int, phase: str, seconds: float) -> None:
        # A coarse clock can read the same before and after a short phase.
        self.seconds.setdefault(phase, []).append(max(seconds, 1e-9))
        self.operations[phase] = operations


class Workload:
    """The inputs of a case at one size. Making them is not timed."""

    def __init__(self, size: int, folder: Path) -> None:
        self.size = size
        self.folder = folder

    def repeat(self, subject: str, watch: Stopwatch) -> None:
        """Do the work once under the watch, then check the answer."""
        raise NotImplementedError

    def probe(self, subject: str) -> Figures:
        """Figures whose measuring would disturb the times."""
        return {}


@dataclass(frozen=True)
class Case:
    suite: str
    name: str
    workload: Callable[[int, Path], Workload]
    sizes: dict[str, list[int]]
    """By subject. The subjects take turns in this order."""
