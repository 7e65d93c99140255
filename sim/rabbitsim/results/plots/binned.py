"""Rates and lateness over time. They come from the messages, so any stretch can be seen in full detail."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rabbitsim.errors import InputError
from rabbitsim.records.rows import Array, Rows
from rabbitsim.results.plots.scales import (
    WallClock,
    duration_axis,
    limit,
    peaks_axis,
    round_step_s,
    time_axis,
)
from rabbitsim.results.plots.style import BLUE, GREEN, GREY, ORANGE, PALE, RED, blank, canvas, finish
from rabbitsim.units import UNIT_US, Duration, duration_us, format_duration

FEWEST_BINS, MOST_BINS = 60, 240
FEWEST_FOR_RATES = 10  # in the fullest bin


@dataclass(frozen=True)
class Bins:
    """Even steps of a round length, from `first` times that length."""

    step_us: int
    first: int
    count: int

    @classmethod
    def over(cls, rows: Rows, duration_s: float, start: Duration | None, end: Duration | None) -> "Bins":
        start_us = 0 if start is None else duration_us(start)
        end_us = round((duration_s or 1) * 1e6) if end is None else duration_us(end)
        if end_us <= start_us:
            ends = (format_duration(each / 1e6) for each in (start_us, end_us))
            raise InputError("the plot would start at {} and end at {}; give an earlier start".format(*ends))
        wanted = min(max(len(rows) // 50, FEWEST_BINS), MOST_BINS)
        step_us = round(round_step_s((end_us - start_us) / 1e6 / wanted) * 1e6)
        last = end_us // step_us + 1 if end is None else math.ceil(end_us / step_us)
        return cls(step_us, start_us // step_us, last - start_us // step_us)

    @property
    def edges(self) -> Array:
        return np.arange(self.first, self.first + self.count + 1) * (self.step_us / 1e6)

    def places(self, times_s: Array) -> Array:
        """Each time's bin, counting from 1. Times outside them, and NaN, get 0 or `count + 1`."""
        places = times_s * (1e6 / self.step_us)
        places += 0.25 / self.step_us + 1 - self.first  # so that rounding puts no time before its own edge
        np.fmin(np.fmax(places, 0, out=places), self.count + 1, out=places)
        return places.astype(np.intp)

    def total(self, places: Array, weights: Array | None = None) -> Array:
        return np.bincount(places, weights, self.count + 2)[1:-1]


def throughput(rows: Rows, bins: Bins, clock: WallClock | None, ax: Axes | None) -> Axes:
    ax = canvas(ax)
    number = rows["message"]
    first_copies = (
        slice(None) if not len(rows) or number[-1] + 1 == len(rows) else np.diff(number, prepend=-1) > 0
    )
    acked = rows.ended("acked")
    published, due, done, dropped = (
        bins.total(bins.places(times))
        for times in (
            rows["published"][first_copies],
            rows["due"][first_copies],
            rows["finished"][acked],
            rows["finished"][~acked],
        )
    )
    series: list[tuple[str, Array, dict[str, Any]]] = [
        ("published", published, {"color": PALE, "fill": True, "baseline": 0}),
        ("becoming due", due * (due != published).any(), {"color": ORANGE, "linewidth": 2.6}),
        ("acked", done, {"color": BLUE}),
        ("dropped", dropped, {"color": RED}),
    ]
    most = max(counts.max() for _, counts, _ in series)
    if most == 0:
        return blank(ax, "Throughput", "No message was published or finished in this time.")
    unit = next((unit for unit in ("s", "min", "h") if most * UNIT_US[unit] >= 3 * bins.step_us), "d")
    few = most < FEWEST_FOR_RATES
    scale = 1 if few else UNIT_US[unit] / bins.step_us
    legend = {
        label: ax.stairs(counts * scale, bins.edges, **{"baseline": None, "linewidth": 1.3, **style})
        for label, counts, style in series
        if counts.any()
    }
    _time_axis(ax, bins, clock, "time")
    peaks_axis(ax.yaxis, [most * scale, (done.max() or most) * scale], whole=few)
    limit(ax.yaxis, [most * scale])
    ax.set_ylabel("messages in each step" if few else f"messages/{unit}")
    return finish(ax, "Throughput", legend)


def lateness(rows: Rows, bins: Bins, clock: WallClock | None, ax: Axes | None) -> Axes:
    ax, title = canvas(ax), "Lateness over time"
    seconds, places = rows["lateness"], bins.places(rows["due"])
    early = seconds < 0
    earliest = np.full(bins.count + 2, np.nan)
    np.fmin.at(earliest, places[early], seconds[early])
    places[~(seconds >= 0)] = 0
    counts, worst = bins.total(places), np.zeros(bins.count + 2)
    with np.errstate(invalid="ignore"):
        np.maximum.at(worst, places, seconds)
        mean = bins.total(places, seconds) / counts
    series = {
        "worst": (np.where(counts > 0, worst[1:-1], np.nan), ORANGE, 2.4),
        "mean": (mean, GREEN, 1.2),
        "earliest": (earliest[1:-1], GREY, 1.2),
    }
    middles, legend = bins.edges[:-1] + bins.step_us / 2e6, {}
    for label, (values, color, width) in series.items():
        known = np.pad(np.isfinite(values), 1)
        if known.any():
            ends = known[1:-1] & ~(known[:-2] & known[2:])  # a line alone would not show a single bin
            [legend[label]] = ax.plot(
                middles, values, "o-", color=color, lw=width, ms=2 + width, markevery=ends
            )
    if not legend:
        return blank(ax, title, "No message that was due in this time started.")
    drawn = np.concatenate([values for values, *_ in series.values()])
    _time_axis(ax, bins, clock, "due at")
    sizes = np.abs(drawn[np.abs(drawn) > 0])
    duration_axis(ax.yaxis, np.quantile(sizes, [0.25, 1]) if len(sizes) else ())
    limit(ax.yaxis, drawn)
    ax.set_ylabel("started after due")
    return finish(ax, title, legend)


def _time_axis(ax: Axes, bins: Bins, clock: WallClock | None, what: str) -> None:
    time_axis(ax.xaxis, clock, what)
    ax.set(
        xlim=bins.edges[[0, -1]],
        xlabel=f"{ax.get_xlabel()}, in steps of {format_duration(bins.step_us / 1e6)}",
    )
