"""Confidence intervals over replications."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple


class Interval(NamedTuple):
    mean: float | None
    low: float | None
    high: float | None


def confidence_interval(values: Sequence[float], level: float) -> Interval:
    """Student's interval for the mean of independent values. One value gives no bounds, and none no mean."""
    if len(values) < 2:
        return Interval(values[0] if values else None, None, None)
    if min(values) == max(values):
        return Interval(values[0], values[0], values[0])
    from scipy.special import stdtrit

    count, mean = len(values), statistics.fmean(values)
    variance = math.fsum((value - mean) ** 2 for value in values) / (count - 1)
    margin = float(stdtrit(count - 1, (1 + level) / 2)) * math.sqrt(variance / count)
    return Interval(mean, mean - margin, mean + margin)
