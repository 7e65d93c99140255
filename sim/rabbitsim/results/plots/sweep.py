"""One figure of a sweep against a setting, with its confidence intervals."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullLocator

from rabbitsim.errors import InputError, shown, suggestion
from rabbitsim.results.figure_text import is_time
from rabbitsim.results.plots.scales import WIDE_RANGE, count_axis, duration_axis, format_count, limit
from rabbitsim.results.plots.style import GREY, INK, SERIES, SMALL, blank, canvas, finish, short, unused
from rabbitsim.units import Duration, duration_us

MOST_TICKS = 12
MOST_MARKED = 40


def plot_sweep(
    frame: pd.DataFrame,
    figure: str = "lateness.p99",
    *,
    x: str | None = None,
    bound: Duration | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one `figure` of the frame from `sweep` or `size`, with its confidence intervals.

    The setting `x`, by default the one with the most values, goes along the axis, and the others make a line each.
    `x` can also be another figure, such as a consumer's `worker_seconds`, to weigh the two against each other.
    `bound`, a number or a duration such as "1s", is drawn across. Points that fail an `expect:` line are hollow.
    """
    if not (isinstance(frame, pd.DataFrame) and "replications" in frame):
        raise InputError("plot_sweep takes the frame that `sweep` gives, without `per_run`")
    settings = list(frame.columns[: list(frame.columns).index("replications")])
    figures = [column.removesuffix("_low") for column in frame.columns if column.endswith("_low")]
    if figure not in figures:
        raise InputError(f"the sweep has no figure {shown(figure)}. {suggestion(figure, figures)}")
    if x is not None and x not in [*settings, *figures]:
        raise InputError(f"the sweep does not vary {shown(x)}. {suggestion(x, settings)}")
    across = duration_us(bound) / 1e6 if bound is not None and not isinstance(bound, int | float) else bound
    ax, title = canvas(ax), short(figure, 44)
    if frame[figure].isna().all():
        return blank(ax, title, "No run gave this figure.")
    along = max(settings, key=lambda setting: frame[setting].nunique(dropna=False), default=None)
    if x in figures:
        frame = frame[frame[x].notna()]
    else:
        along = x = x or along
    if x == along:
        places = _place(ax, frame[x] if x else pd.Series("as written", frame.index))
    else:
        places = frame[x].to_numpy(float)
        (duration_axis if is_time(str(x)) else count_axis)(ax.xaxis, places)
    lines, hidden = _lines(frame, [setting for setting in settings if setting != along])
    mean, low, high = (frame[figure + ending].to_numpy(float) for ending in ("", "_low", "_high"))
    if not (mean < 0).any():
        low = np.maximum(low, 0)  # a figure that is never negative
    failed = ~frame["passed"].to_numpy(bool)
    legend: dict[str, Any] = {}
    for (label, rows), color in zip(lines.items(), SERIES, strict=False):
        if x == along:
            rows = rows[np.argsort(places[rows], kind="stable")]
        elif along and len(frame) <= MOST_MARKED:
            for row in rows:
                place = places[row], mean[row]
                value = short(frame[along].iloc[row], 16)
                ax.annotate(value, place, (5, 5), textcoords="offset points", fontsize=SMALL, color=color)
        size = 6 if len(rows) <= MOST_MARKED else 2
        [legend[label]] = ax.plot(places[rows], mean[rows], "o-", color=color, markersize=size, linewidth=1.5)
        ax.plot(
            places[rows[failed[rows]]],
            mean[rows[failed[rows]]],
            "o",
            color=color,
            mfc="white",
            markersize=size,
        )
        if np.isfinite(high[rows]).any():
            bars = ax.vlines(places[rows], low[rows], high[rows], color=color, alpha=0.3, linewidth=size + 1)
            legend |= {"interval": bars} if len(lines) == 1 else {}
    if len(lines) == 1 and "interval" not in legend:
        legend.clear()
    if failed.any():
        [legend["fails an expectation"]] = ax.plot([], [], "o", color=GREY, markerfacecolor="white")
    if across is not None:
        legend["bound"] = ax.axhline(across, color=INK, linestyle="--", linewidth=1, zorder=1)
    drawn = np.concatenate(list(lines.values()))
    heights = np.append(mean[drawn], across or 0)
    if is_time(figure):
        duration_axis(ax.yaxis, heights)
    else:
        count_axis(ax.yaxis, heights, whole=bool((np.nan_to_num(heights) % 1 == 0).all()))
    limit(ax.yaxis, np.concatenate([heights, low[drawn], high[drawn]]))
    ax.set_xlabel(short(x or "", 60))
    if along and x != along:
        title += f", by {short(along.split('.')[-1], 24)}"
    return finish(ax, title + (f" ({len(lines)} of {len(lines) + hidden:,} lines)" if hidden else ""), legend)


def _place(ax: Axes, values: "pd.Series[Any]") -> Any:
    """Lay out the x axis, and give each point's place on it. What is not a number is spaced evenly."""
    if pd.api.types.is_any_real_numeric_dtype(values) and np.isfinite(values).all():
        distinct = np.unique(values)
        if len(distinct) > 2 and distinct[0] > 0 and distinct[-1] / np.median(distinct) > WIDE_RANGE**0.3:
            ax.set_xscale("log")
            ax.xaxis.set_minor_locator(NullLocator())
        else:
            count_axis(ax.xaxis, whole=bool((distinct % 1 == 0).all()))
        gaps = np.diff(ax.xaxis.get_transform().transform(distinct.astype(float)))
        if len(gaps) == 0 or gaps.min() * (MOST_TICKS + 4) >= gaps.sum():
            ax.set_xticks(distinct)
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: format_count(value)))
        return values.to_numpy(float)
    places, names = pd.factorize(values.map(str))
    stride = -(-len(names) // MOST_TICKS)
    labels = [short(name, 24) for name in names[::stride]]
    slant: dict[str, Any] = (
        {"rotation": 30, "ha": "right"} if len(labels) * max(map(len, labels)) > 56 else {}
    )
    ax.set_xticks(range(0, len(names), stride), labels, **slant)
    ax.set_xlim(-0.5, len(names) - 0.5)
    return places


def _lines(frame: pd.DataFrame, others: list[str]) -> tuple[dict[str, Any], int]:
    """The positions of each line's rows. Of too many lines an even choice is kept; the number left out follows."""
    if not others:
        return {"mean": np.arange(len(frame))}, 0
    groups = frame[others].map(str).reset_index(drop=True).groupby(others, sort=False)
    every = sorted(groups.indices.values(), key=lambda rows: rows[0])
    lines: dict[str, Any] = {}
    for index in np.linspace(0, len(every) - 1, min(len(every), len(SERIES))).round().astype(int):
        first = every[index][0]
        label = ", ".join(
            f"{short(name.split('.')[-1], 16)} {short(frame[name].iloc[first], 24)}" for name in others
        )
        lines[unused(label, lines)] = every[index]
    return lines, len(every) - len(lines)
