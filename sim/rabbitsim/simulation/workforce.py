"""The workers of one scripted consumer over time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import numpy.typing as npt

Integers = npt.NDArray[np.int64]

STATES = ("starting", "running", "down", "leaving")


@dataclass(frozen=True)
class Workforce:
    changes: Integers
    """A row for time zero, each change and the end: the time in microseconds, and the workers in each state."""
    longest_leaving_us: int = 0

    @classmethod
    def of(
        cls, levels: Sequence[tuple[int, int, int, int]], farewells: Sequence[tuple[int, int]], end_us: int
    ) -> Self:
        """`levels` are rows that lack `leaving`. `farewells` say from when until when a worker was leaving."""
        table, spans = np.array(levels, np.int64), np.array(farewells, np.int64).reshape(-1, 2)
        moments = np.minimum(np.concatenate([table[:, 0], spans[:, 1], [end_us]]), end_us)
        times = np.sort(np.unique_counts(moments).values)  # `np.unique` would first import `numpy.ma`
        began, ended = (np.searchsorted(np.sort(edge), times, "right") for edge in spans.T)
        latest = np.searchsorted(table[:, 0], times, "right") - 1
        longest_us = int(np.diff(spans).max(initial=0))
        return cls(np.column_stack([times, table[latest, 1:], began - ended]), longest_us)

    @property
    def times_s(self) -> npt.NDArray[np.float64]:
        return self.changes[:, 0] / 1e6

    def count(self, *states: str) -> Integers:
        """At each of the times."""
        total: Integers = self.changes[:, [1 + STATES.index(state) for state in states]].sum(axis=1)
        return total

    def at(self, times_s: npt.ArrayLike, *states: str) -> Integers:
        return self.count(*states)[np.searchsorted(self.times_s, np.asarray(times_s), "right") - 1]

    def figures(self) -> dict[str, float]:
        """A worker costs from when it is asked for until it has gone. The peak is of Kubernetes' replicas."""
        paid = self.count("starting", "running", "leaving")[:-1]
        return {
            "peak_workers": int(self.count("starting", "running").max()),
            "worker_seconds": float(np.diff(self.times_s) @ paid),
        }
