"""One line of a chart, and the test for a counter that was given in place of a rate."""

import re
from dataclasses import dataclass
from datetime import tzinfo
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from rabbitsim.scenario.sampling import Column

Floats = npt.NDArray[np.float64]
_COUNTER_NAME = re.compile(
    r"[\w:]+_(total|count)(\{.*\})?|(sum|max)\b[^(]*(\([^(]*)?\(\s*[\w:]+_total\b[^[]*"
)
_RATE_NAME = re.compile(r"rate|/s\b|per[ _-]?(s|min|h)|\b[qrtm]ps\b", re.IGNORECASE)
_INCREASE = re.compile(r"\b(?:increase|delta)\s*\([^[]*\[([^\]:]*)")
# The second is the usual name of a recorded rate, such as job:orders:rate5m.
_RATE = re.compile(r"\bi?rate\s*\(|:\w*rate\d|_per_second\b")
_RECORDED_INCREASE = re.compile(r":\w*?(?:increase|delta)_?(\w*)$")  # job:orders:increase1m
_METRIC_OF_RATE = re.compile(r"(?<![a-z])(i?rate|[qrtm]ps|per_?sec(ond)?)(?![a-z])", re.IGNORECASE)
_ARITHMETIC = re.compile(r"\*|/(?!s\b)")
_RANGE_PART = re.compile(r"(\d+)(ms|[smhdw])")
_RANGE_US = {"ms": 1e3, "s": 1e6, "m": 60e6, "h": 3600e6, "d": 86_400e6, "w": 604_800e6}
_FEWEST_TO_JUDGE = 5
_MOST_SAMPLES = 360  # in the range of a query: an hour, at one in 10 s
_ROUNDING = 1e-4


@dataclass(frozen=True)
class Series:
    """In order of time. A value that is missing is NaN."""

    name: str
    times_us: Column
    values: Floats
    per_second: bool = False
    """Whether the file gave a unit, so that the values are known to be rates, and are now for a second."""
    query: str | None = None
    """As the user gives it, since a file does not hold it."""
    keeps_metric_name: bool = False
    """Prometheus drops that name from the result of `rate` and `increase`."""

    def label(self, key: str) -> str | None:
        found = re.search(rf'[{{,] ?{key}="([^"]*)"', self.name)
        return found[1] if found else None

    def is_plain_metric(self) -> bool:
        """Whether it is a metric as Prometheus stores it, such as a gauge, and is not named as a rate."""
        metric, _, labels = self.name.partition("{")
        is_stored = self.keeps_metric_name or (re.fullmatch(r"[\w:]+", metric) and '="' in labels)
        return bool(is_stored) and not _METRIC_OF_RATE.search(metric)

    @property
    def formula(self) -> str:
        return self.query or self.name

    @property
    def window_us(self) -> float | None:
        """If it is named as `increase(orders_total[1m])`, the range in which its values count.

        It is 0 if that is not known: the range is a variable, there are several, or the query goes on to divide.
        """
        formula = re.sub(r"\{[^{}]*\}", "", self.formula)  # labels may hold any text
        ranges = {
            each[1] for pattern in (_INCREASE, _RECORDED_INCREASE) for each in pattern.finditer(formula)
        }
        if self.per_second or not (ranges or _RATE.search(formula)):
            return None
        if len(ranges) + bool(_RATE.search(formula)) > 1 or _ARITHMETIC.search(formula):
            return 0
        text = ranges.pop() if ranges else "1s"
        if _RANGE_PART.sub("", text).strip():
            return 0
        return sum(int(count) * _RANGE_US[unit] for count, unit in _RANGE_PART.findall(text))

    def is_stretched_count(self) -> bool:
        """Whether it has the mark of `increase`: whole counts between n samples, stretched by n / (n - 1).

        `rate` divides them by the seconds of the range, which leaves far finer steps.
        """
        values = np.unique(self.values[np.isfinite(self.values)])[:1000]
        if (np.abs(values - np.rint(values)) > _ROUNDING).sum() < _FEWEST_TO_JUDGE:
            return False
        samples = np.arange(3, _MOST_SAMPLES + 1)[:, None]
        counts = values * (samples - 1) / samples
        # A restart of the program spoils some.
        return bool((np.abs(counts - np.rint(counts)) < _ROUNDING).mean(axis=1).max() >= 0.9)

    def is_counter(self) -> bool:
        """A counter has whole values and falls only when its program restarts, to near zero."""
        known = ~np.isnan(self.values)
        values, rises = self.values[known], np.diff(self.values[known])
        restarts = (rises < 0) & (values[1:] < values[:-1] / 2)
        only_grows = restarts.sum() == (rises < 0).sum() <= max(1, len(rises) // 20) and (rises > 0).any()
        if self.per_second:
            return False
        # A sum of counters falls by only a part at each restart, and there can be many.
        if _COUNTER_NAME.fullmatch(self.formula) and (
            only_grows or (rises > 0).sum() > 2 * (rises < 0).sum()
        ):
            return True
        if not only_grows or self.window_us is not None:
            return False
        if _RATE_NAME.search(self.formula) or len(values) < _FEWEST_TO_JUDGE or (values % 1).any():
            return False
        # A rate can climb too, as in a load test, but from low down and by little in each second.
        rise, step_s = np.median(rises), np.median(np.diff(self.times_us[known])) / 1e6
        return bool(rise > 0 and (rise >= step_s or values[0] >= 50 * rise))


class Chart(NamedTuple):
    """All the series of a file."""

    series: list[Series]
    zone: tzinfo | None
    """That of the dates. None if the times count from some start."""
    remarks: tuple[str, ...] = ()
    """What the server said of the query."""
