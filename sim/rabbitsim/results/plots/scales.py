"""Axes that read in human units. The data stay in seconds, so limits and further artists need no conversion."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import Formatter, FuncFormatter, Locator, MaxNLocator, NullLocator

from rabbitsim.results.plots.style import SMALL, size_pt
from rabbitsim.units import UNIT_US, format_duration

MINUTE, HOUR, DAY = 60, 3600, 86400
ROUND_STEPS_S = [
    *(digit * 10.0**power for power in range(-6, 0) for digit in (1, 2, 5)),
    *(count * unit for unit in (1, MINUTE) for count in (1, 2, 5, 10, 15, 30)),
    *(count * HOUR for count in (1, 2, 3, 6, 12)),
    *(count * DAY for count in (1, 2, 7, 14, 30)),
    *(digit * 10**power * DAY for power in range(1, 7) for digit in (5, 10, 20)),
]
_DURATION_DECADES = [
    *(10.0**power for power in range(-6, 2)),
    *(MINUTE, 10 * MINUTE, HOUR, 6 * HOUR),
    *(DAY * 10**power for power in range(7)),
]
_COUNT_DECADES = [10.0**power for power in range(-6, 16)]
MOST_TICKS = 9
WIDE_RANGE = 100  # values that differ by more get a logarithmic axis


def round_step_s(least_s: float) -> float:
    return next((step for step in ROUND_STEPS_S if step >= least_s), ROUND_STEPS_S[-1])


def format_count(value: float) -> str:
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.6g}{letter}"
    return f"{value + 0.0:.6g}"


@dataclass(frozen=True)
class WallClock:
    """What a clock shows at time zero. Its date counts only if `dated`."""

    zero: datetime = datetime.min
    dated: bool = False

    @property
    def past_midnight_s(self) -> float:
        return (self.zero - self.zero.replace(hour=0, minute=0, second=0, microsecond=0)).total_seconds()


def time_axis(axis: Axis, clock: WallClock | None, what: str = "time") -> None:
    """For seconds from time zero."""
    axis.set_major_locator(_RoundTimes(0 if clock is None else clock.past_midnight_s))
    axis.set_major_formatter(_Elapsed() if clock is None else _TimeOfDay(clock))
    # Across a change to summer time the ticks keep the offset of time zero, and the label says which that is.
    zone = f" ({clock.zero:UTC%z})".replace("+0000", "") if clock and clock.dated else ""
    axis.set_label_text(what + zone)


def duration_axis(axis: Axis, values: Any) -> None:
    """Linear or, if `values` span decades, logarithmic on both sides of zero."""
    if _spread_out(axis, values, _DURATION_DECADES):
        axis.set_major_formatter(FuncFormatter(lambda value, _: format_duration(value) if value else "0"))
    else:
        axis.set_major_locator(_RoundTimes(0))
        axis.set_major_formatter(_Elapsed())


def count_axis(axis: Axis, values: Any = (), whole: bool = True) -> None:
    """The same for numbers of things."""
    if not _spread_out(axis, values, _COUNT_DECADES):
        axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=whole))
    axis.set_major_formatter(FuncFormatter(lambda value, _: format_count(value)))


def peaks_axis(axis: Axis, peaks: list[float], whole: bool = True) -> None:
    """For curves from zero: logarithmic if the lowest would otherwise lie flat on the ground."""
    count_axis(axis, [*peaks, 1] if max(peaks) > 30 * min(peaks) else (), whole)


def limit(axis: Axis, values: Any) -> None:
    """Show zero, `values` and what was drawn before, with a margin. Call it once the scale is set."""
    across = isinstance(axis, XAxis)
    sharing = (axis.axes.get_shared_x_axes if across else axis.axes.get_shared_y_axes)().get_siblings(
        axis.axes
    )
    values = np.concatenate([values, *(each.dataLim.get_points()[:, int(not across)] for each in sharing)])
    known = np.append(np.asarray(values, float)[np.isfinite(values)], 0)
    ends = np.array([known.min(), known.max() if known.any() else 1.0])
    scale = axis.get_transform()
    low, high = scale.transform(ends)
    margins = np.array([low - 0.03 * (high - low), high + 0.06 * (high - low)])
    (axis.axes.set_xlim if across else axis.axes.set_ylim)(*scale.inverted().transform(margins))


def _spread_out(axis: Axis, values: Any, decades: list[float]) -> bool:
    sizes = np.abs(np.asarray(values, float))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    if len(sizes) == 0 or sizes.max() <= WIDE_RANGE * sizes.min():
        return axis.get_scale() == "symlog"  # as an earlier plot on a shared axis left it
    least = max(sizes.min(), sizes.max() / 1e7)
    linear_below = max((each for each in decades if each <= least), default=decades[0])
    (axis.axes.set_xscale if isinstance(axis, XAxis) else axis.axes.set_yscale)(
        "symlog", linthresh=linear_below, linscale=0.6
    )
    axis.set_major_locator(_Decades([each for each in decades if each >= linear_below]))
    axis.set_minor_locator(NullLocator())
    return True


def _first_that_fits(axis: Any, choices: Iterable[list[float]]) -> list[float]:
    """Of sets of ticks, from the densest."""
    width_pt, height_pt = size_pt(axis.axes)
    ticks: list[float] = []
    for ticks in choices:
        labels = "\n".join(axis.get_major_formatter().format_ticks(ticks)).splitlines()
        wide_pt = 0.6 * SMALL * (max(map(len, labels), default=0) + 2.5)
        room = width_pt / wide_pt if isinstance(axis, XAxis) else height_pt / (2.2 * SMALL)
        if len(ticks) <= max(room, 2):
            break
    return ticks


class _RoundTimes(Locator):
    def __init__(self, offset_s: float) -> None:
        self.offset_s = offset_s

    def __call__(self) -> Sequence[float]:
        assert self.axis is not None
        low, high = sorted(end + self.offset_s for end in self.axis.get_view_interval())
        choices = (
            [
                count * step - self.offset_s
                for count in range(math.ceil(low / step), math.floor(high / step) + 1)
            ]
            for step in ROUND_STEPS_S
            if step * MOST_TICKS > high - low
        )
        return _first_that_fits(self.axis, choices)


class _Decades(Locator):
    def __init__(self, sizes: list[float]) -> None:
        between = [3 * size for size, following in pairwise(sizes) if following > 5 * size]
        self.choices = [sizes + between, *(sizes[stride - 1 :: stride] for stride in range(1, 5))]

    def __call__(self) -> Sequence[float]:
        assert self.axis is not None
        low, high = sorted(self.axis.get_view_interval())
        both_ways = (sorted([0, *sizes, *(-size for size in sizes)]) for sizes in self.choices)
        return _first_that_fits(
            self.axis, ([each for each in ticks if low <= each <= high] for ticks in both_ways)
        )


class _Times(Formatter):
    """Labels are as exact as the step between the ticks."""

    step_us = UNIT_US["s"]
    farthest_us = 0

    def set_locs(self, locs: Sequence[float]) -> None:
        if len(locs) > 1:
            self.step_us = max(1, round((locs[1] - locs[0]) * 1e6))
            self.farthest_us = round(max(abs(locs[0]), abs(locs[-1])) * 1e6)

    def seconds_and_less(self, micros: int) -> str:
        decimals = max(0, 7 - len(str(self.step_us)))
        return f"{micros % UNIT_US['min'] / 1e6:0{decimals + 3 if decimals else 2}.{decimals}f}"


class _Elapsed(_Times):
    def __call__(self, x: float, pos: int | None = None) -> str:
        micros = round(abs(x) * 1e6)
        sign = "-" if x < 0 else ""
        if micros == 0:
            return "0"
        for unit, size in reversed(UNIT_US.items()):
            exact = self.step_us % size == 0 or (unit in ("s", "ms") and self.step_us * 100 % size == 0)
            if exact and self.farthest_us >= size and (self.farthest_us < 1000 * size or unit == "d"):
                return f"{sign}{micros / size:,g} {unit}"
        hours, minutes = divmod(micros // UNIT_US["min"], 60)
        return f"{sign}{hours}:{minutes:02}:{self.seconds_and_less(micros)}"


class _TimeOfDay(_Times):
    def __init__(self, clock: WallClock) -> None:
        self.clock = clock

    def __call__(self, x: float, pos: int | None = None) -> str:
        days, micros = divmod(round((x + self.clock.past_midnight_s) * 1e6), UNIT_US["d"])
        day = f"day {days + 1}"
        if self.clock.dated and 0 < self.clock.zero.toordinal() + days <= datetime.max.toordinal():
            date = self.clock.zero.date() + timedelta(days)
            day = f"{date.day} {date:%b}" + ("\n" if self.step_us >= UNIT_US["d"] else " ") + str(date.year)
        if self.step_us >= UNIT_US["d"]:
            return day
        time = "{:02}:{:02}".format(*divmod(micros // UNIT_US["min"], 60))
        if self.step_us < UNIT_US["min"]:
            time += f":{self.seconds_and_less(micros)}"
        return f"{time}\n{day}" if pos == 0 or micros == 0 else time
