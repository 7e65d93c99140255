"""Random values that are drawn when they are needed.

A draw is a function of a seed, so it does not depend on what was drawn before it. Each copy of a message carries a
seed, which is why it meets the same work whichever way it is delayed, and in whatever order it arrives.
"""

from __future__ import annotations

import math
from typing import Any, Final, final

from librt.vecs import vec
from mypy_extensions import i64

from rabbitsim.core import SEED_MASK
from rabbitsim.workload.column import Column


def next_seed(seed: i64) -> i64:
    """SplitMix64's scrambling, in 62 bits. Seeds that differ by one give unrelated results."""
    seed = ((seed + 1) * 0x1E3779B97F4A7C15) & SEED_MASK
    seed = ((seed ^ (seed >> 30)) * 0x3F58476D1CE4E5B9) & SEED_MASK
    seed = ((seed ^ (seed >> 27)) * 0x14D049BB133111EB) & SEED_MASK
    return seed ^ (seed >> 31)


def share(seed: i64) -> float:
    """A scrambled seed as a number between 0 and 1, and never either."""
    return (float(seed >> 10) + 0.5) * 2.220446049250313e-16


def index_below(count: i64, seed: i64) -> i64:
    return min(i64(share(seed) * float(count)), count - 1)


class Distribution:
    def draw(self, seed: i64, number: i64) -> i64:
        """The value for a scrambled seed. Only a column of a trace looks at the message's `number`."""
        raise NotImplementedError


@final
class ByMessage(Distribution):
    """A column of the trace, or a constant."""

    def __init__(self, values: Any) -> None:
        self.values: Final = values
        self._column: Column | None = None

    def draw(self, seed: i64, number: i64) -> i64:
        if self._column is None:
            self._column = Column(self.values)
        return self._column.at(number)


@final
class Uniform(Distribution):
    def __init__(self, least: i64, most: i64) -> None:
        self._least: Final = least
        self._count: Final[i64] = most - least + 1

    def draw(self, seed: i64, number: i64) -> i64:
        return self._least + index_below(self._count, seed)


@final
class Choice(Distribution):
    """`edges` are the running totals of the weights, and end at 1."""

    def __init__(self, values: list[int], edges: list[float]) -> None:
        self._values: Final = vec[i64](values)
        self._edges: Final = vec[float](edges)

    def draw(self, seed: i64, number: i64) -> i64:
        wanted = share(seed)
        low: i64 = 0
        high: i64 = len(self._edges) - 1
        while low < high:
            middle = (low + high) >> 1
            if self._edges[middle] <= wanted:
                low = middle + 1
            else:
                high = middle
        return self._values[low]


@final
class Exponential(Distribution):
    def __init__(self, mean: float, most: float) -> None:
        self._mean: Final = mean
        self._most: Final = most

    def draw(self, seed: i64, number: i64) -> i64:
        return _whole(-self._mean * math.log(share(seed)), self._most)


@final
class Normal(Distribution):
    def __init__(self, mean: float, sd: float, most: float, *, of_logarithm: bool) -> None:
        self._mean: Final = mean
        self._sd: Final = sd
        self._most: Final = most
        self._of_logarithm: Final = of_logarithm

    def draw(self, seed: i64, number: i64) -> i64:
        # The Box-Muller transform.
        radius = math.sqrt(-2.0 * math.log(share(seed)))
        value = self._mean + self._sd * radius * math.cos(2.0 * math.pi * share(next_seed(seed)))
        return _whole(math.exp(value) if self._of_logarithm else value, self._most)


@final
class Divided(Distribution):
    def __init__(self, distribution: Distribution, factor: float) -> None:
        self._distribution: Final = distribution
        self._factor: Final = factor

    def draw(self, seed: i64, number: i64) -> i64:
        return round(float(self._distribution.draw(seed, number)) / self._factor)


def _whole(value: float, most: float) -> i64:
    if value > most:
        value = most
    return int(value + 0.5) if value > 0.0 else 0
