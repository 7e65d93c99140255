"""What the broker held over time: messages and memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from rabbitsim.records.rows import Array, Rows
from rabbitsim.results.over_time import NO_QUEUE, OTHER_QUEUES
from rabbitsim.results.plots.binned import Bins
from rabbitsim.results.plots.scales import WallClock, count_axis, limit, peaks_axis, time_axis
from rabbitsim.results.plots.style import (
    BLUE,
    GREY,
    INK,
    PALE,
    RED,
    SERIES,
    blank,
    canvas,
    finish,
    short,
    unused,
)

MOST_LINES = 5


def backlog(
    rows: Rows, queues: pd.DataFrame, broker: pd.DataFrame, clock: WallClock | None, ax: Axes | None
) -> Axes:
    ax = canvas(ax)
    steps = len(broker)
    names = queues["queue"].iloc[::steps].tolist()
    peak, depth, delayed, unacked = (
        queues[column].to_numpy().reshape(-1, steps)
        for column in ("peak_depth", "depth", "delayed", "unacked")
    )
    # The grey area already shows a queue whose messages only ever wait out their delay.
    only_delays = depth.any(axis=1) & (depth == delayed).all(axis=1)
    order = np.argsort(-peak.max(axis=1, initial=0), kind="stable")
    backed_up = [
        line for line in order if peak[line].any() and not only_delays[line] and names[line] != NO_QUEUE
    ]
    named = [line for line in backed_up if names[line] != OTHER_QUEUES][:MOST_LINES]
    others = [line for line in backed_up if line not in named]
    edges = _edges(broker)
    legend: dict[str, Any] = {}
    levels = []

    def add(label: str, level: Array, **style: Any) -> None:
        if level.any():
            levels.append(level.max())
            legend[unused(label, legend)] = ax.stairs(
                level, edges, **{"baseline": None, "linewidth": 1.4, **style}
            )

    add("delayed", broker["peak_delayed"].to_numpy(), baseline=0, fill=True, color=PALE)
    for line, color in zip(named, SERIES, strict=False):
        add(f"ready in {short(names[line], 24)}", peak[line], color=color, zorder=3)
    add(
        "ready in other queues",
        np.maximum(depth[others].sum(axis=0), peak[others].max(axis=0, initial=0)),
        color=GREY,
    )
    noise = max(peak[backed_up].max(initial=0) / 2, broker["peak_delayed"].max() / 100)
    if unacked.sum(axis=0).max() >= noise:
        add("unacked", unacked.sum(axis=0), color=INK, linewidth=0.8, alpha=0.7)
    # These also wait elsewhere: with the publisher, in a process's mailbox, or past their time in a wait queue.
    overdue = _overdue(rows, Bins(round(edges[1] * 1e6), 0, steps))
    if (overdue - peak[backed_up].sum(axis=0) - unacked.sum(axis=0)).max() > max(noise, overdue.max() / 10):
        add("overdue, anywhere", overdue, color=RED, linestyle="--")
    if not legend:
        return blank(ax, "Backlog", "No message had to wait.")
    time_axis(ax.xaxis, clock)
    peaks_axis(ax.yaxis, levels)
    limit(ax.yaxis, levels)
    ax.set(xlim=(0, edges[-1]), ylabel="messages")
    return finish(ax, "Backlog", legend)


def memory(
    broker: pd.DataFrame, summary: Mapping[str, Any], clock: WallClock | None, ax: Axes | None
) -> Axes:
    ax = canvas(ax)
    if "memory" not in summary:
        return blank(
            ax, "Memory", "The ideal broker uses no memory. Run with a cost profile, such as reference."
        )
    figures, edges = summary["memory"], _edges(broker)
    used_mb = np.maximum(broker["peak_memory_mb"].to_numpy(), figures["idle_mb"])
    ax.stairs(used_mb, edges, fill=True, color=BLUE, alpha=0.12)
    legend: dict[str, Any] = {
        f"node (peak {_size(figures['peak_mb'])})": ax.stairs(
            used_mb, edges, baseline=None, color=BLUE, linewidth=1.6
        )
    }
    watermark_mb = figures["watermark_mb"]
    near = watermark_mb < 3 * used_mb.max()
    label = f"watermark ({_size(watermark_mb)}{'' if near else ', off the scale'})"
    legend[label] = ax.axhline(watermark_mb, color=RED, linestyle="--", linewidth=1)
    time_axis(ax.xaxis, clock)
    count_axis(ax.yaxis)
    ax.yaxis.set_major_formatter(FuncFormatter(lambda megabytes, _: _size(megabytes)))
    ax.set(xlim=(0, edges[-1]), ylim=(0, 1.08 * max(used_mb.max(), near * watermark_mb, 1)))
    return finish(ax, "Memory", legend)


def _overdue(rows: Rows, bins: Bins) -> Array:
    """At the end of each bin, the copies that were due and had neither started nor been dropped."""
    due = rows["due"]
    left = np.maximum(np.fmin(rows["started"], rows["finished"]), due)
    return np.cumsum(bins.total(bins.places(due)) - bins.total(bins.places(left)))


def _edges(broker: pd.DataFrame) -> Array:
    return np.append(0, broker["time"].to_numpy())


def _size(megabytes: float) -> str:
    return f"{megabytes:,.0f} MB" if megabytes < 1000 else f"{megabytes / 1000:.3g} GB"
