"""Workers over time."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from rabbitsim.results.plots.scales import WallClock, count_axis, time_axis
from rabbitsim.results.plots.style import SERIES, blank, canvas, finish, short, unused

MOST_STEPS = 2000


def draw(workers: pd.DataFrame, clock: WallClock | None, ax: Axes | None) -> Axes:
    ax = canvas(ax)
    if workers.empty or not workers["time"].any():
        return blank(ax, "Workers", "This result has no record of a scenario's workers.")
    groups = [(str(name), rows) for name, rows in workers.groupby("consumer", observed=True)]
    groups.sort(key=lambda group: (-np.ptp(group[1]["running"].to_numpy()), -group[1]["running"].max()))
    legend: dict[str, Any] = {}
    highest = 1
    for (name, rows), color in zip(groups, SERIES, strict=False):
        label = unused(short(name, 24), legend)
        running, edges = _steps(rows["time"], rows["running"])
        paid, _ = _steps(rows["time"], rows["running"] + rows["starting"] + rows["leaving"])
        legend[label] = ax.stairs(running, edges, baseline=None, color=color, linewidth=1.6, zorder=3)
        if rows["starting"].any() or rows["leaving"].any():
            legend[f"{label}, starting or leaving"] = ax.stairs(
                paid, edges, baseline=running, fill=True, color=color, alpha=0.25, linewidth=0
            )
        highest = max(highest, paid.max())
    time_axis(ax.xaxis, clock)
    count_axis(ax.yaxis)
    ax.set(xlim=(0, workers["time"].max()), ylim=(0, 1.08 * highest), ylabel="workers")
    more = f" of {len(SERIES)} of the {len(groups):,} consumers" if len(groups) > len(SERIES) else ""
    return finish(ax, f"Workers{more}", legend)


def _steps(times: "pd.Series[float]", counts: "pd.Series[int]") -> tuple[Any, Any]:
    """Levels and their edges. Of more changes than a picture can show, each stretch gives its peak."""
    edges, levels = times.to_numpy(), counts.to_numpy()[:-1]
    if len(levels) <= MOST_STEPS:
        return levels, edges
    stretch = (edges[:-1] * MOST_STEPS / edges[-1]).astype(int)
    # The last change of a stretch stays, since its level may hold for long.
    changes = np.flatnonzero(np.diff(stretch, prepend=-1) | np.diff(stretch, append=-1))
    return np.maximum.reduceat(levels, changes), np.append(edges[changes], edges[-1])
