"""The sum of a file's series, as a rate that changes in steps."""

import re
from dataclasses import dataclass, replace
from datetime import tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from rabbitsim.errors import InputError, shown, suggestion
from rabbitsim.scenario.clients import Arrivals, TraceFormat
from rabbitsim.scenario.rates.grafana import read_grafana
from rabbitsim.scenario.rates.prometheus import read_prometheus
from rabbitsim.scenario.rates.series import Chart, Floats, Series
from rabbitsim.scenario.sampling import Column
from rabbitsim.scenario.traces.text_file import TextFile
from rabbitsim.units import format_duration
from rabbitsim.wording import counted

LIMIT_MB = 32


@dataclass(frozen=True)
class Rates:
    """`per_second[n]` holds from `edges_us[n]` until the next edge."""

    edges_us: Column
    per_second: Floats
    zone: tzinfo | None
    """That of the dates. None if the times count from some start."""
    notes: list[str]


def read_rates(path: Path, arrivals: Arrivals, options: TraceFormat) -> Rates:
    chart = _read(path, options, arrivals.query)
    series = _chosen([each for each in chart.series if np.isfinite(each.values).any()], arrivals, path)
    series = _without_lower_buckets(series, arrivals, path)
    for each in series:
        _check(each, arrivals, path)
    times_us = np.unique(np.concatenate([each.times_us for each in series]))
    if len(times_us) < 2:
        raise InputError(f"{path}: it has only one time, and at least two are needed")
    intervals_us = np.concatenate([np.diff(each.times_us) for each in series])
    intervals_us = intervals_us if len(intervals_us) else np.diff(times_us)
    step_us = int(np.sort(intervals_us)[(len(intervals_us) - 1) // 2])
    # Metrics come at even steps, so there a row that is left out is a gap. Other tables list only changes.
    even = chart.zone is not None and 2 * np.count_nonzero(intervals_us == step_us) > len(intervals_us)
    spans = [_spans(each, step_us, arrivals.max_gap_us, even=bool(even)) for each in series]
    starts_us, ends_us = (np.concatenate([each[side] for each in spans]) for side in (0, 1))
    rates = np.concatenate([_per_second(each, arrivals) for each in series])
    edges_us = np.unique(np.concatenate([times_us[:1], starts_us, ends_us]))

    def summed(weights: Floats) -> Floats:
        changes = np.bincount(np.searchsorted(edges_us, starts_us), weights, len(edges_us))
        changes -= np.bincount(np.searchsorted(edges_us, ends_us), weights, len(edges_us))
        return np.asarray(changes.cumsum()[:-1], np.float64)

    # Rounding would leave a trace of a rate where there is none.
    total = np.where(summed(np.sign(rates)) > 0, summed(rates).clip(0), 0)
    if not total.any():
        raise InputError(f"{path}: every rate in it is zero")
    gaps_us = np.diff(edges_us)[summed(np.ones(len(rates))) == 0]
    notes = [
        f"{path.name} has no value for {format_duration(gaps_us.sum() / 1e6)}, in {counted(len(gaps_us), 'gap')}, "
        "and nothing is published then. To keep the last rate through a gap, raise `max_gap` in `arrivals`."
    ]
    notes = notes if len(gaps_us) else []
    notes += [f"Prometheus says of the query of {path.name}: {remark}" for remark in chart.remarks[:3]]
    if series[1:]:
        notes += _note_on_holes(path, series, spans, int(gaps_us.sum()))
    zone = ZoneInfo(options.timezone) if options.timezone and chart.zone else chart.zone
    return Rates(edges_us, total, zone, notes)


def _note_on_holes(
    path: Path, series: list[Series], spans: list[tuple[Column, Column]], told_us: int
) -> list[str]:
    """For gaps within some of the series, which the sum would hide."""
    holes_us = [int((starts_us[1:] - ends_us[:-1]).clip(0).sum()) for starts_us, ends_us in spans]
    worst = int(np.argmax(holes_us))
    if holes_us[worst] <= told_us:
        return []
    others = sum(map(bool, holes_us)) - 1
    more = f" {counted(others, 'more series has', 'more series have')} gaps too." if others else ""
    return [
        f"The series {shown(series[worst].name)} of {path.name} has no value for "
        f"{format_duration(holes_us[worst] / 1e6)}, and adds no messages then.{more} To keep the last rate through "
        "a gap, raise `max_gap` in `arrivals`."
    ]


def _read(path: Path, options: TraceFormat, query: str | None) -> Chart:
    file = TextFile.read(path, options.encoding, LIMIT_MB)
    # The JSON library knows UTF-16, as PowerShell saves it, if it gets the bytes as they were.
    if re.match(rb'(\xef\xbf\xbd|[\s\0])*(\[[\s\0]*)?(\{[\s\0]*"|\])', file.data):
        chart = read_prometheus(path.read_bytes() if b"\0" in file.data else file.data, path)
    else:
        chart = read_grafana(file, options)
    return chart._replace(series=[replace(each, query=query) for each in chart.series])


def _chosen(series: list[Series], arrivals: Arrivals, path: Path) -> list[Series]:
    if not series:
        raise InputError(f"{path}: it has no values; check the query and its range of time")
    names = [each.name for each in series]
    if arrivals.series is None:
        if series[1:] and (totals := [name for name in names if name.lower() in ("total", "sum", "all")]):
            raise InputError(
                f"{path}: the series are added up, and {shown(totals[0])} may be the sum of the others; "
                "name those to use with `series:` in `arrivals`"
            )
        return series
    chosen = set()
    for wanted in arrivals.series:
        # Whole words only, so that pod-1 does not pick pod-10.
        part = re.compile(rf"(?<![\w.-]){re.escape(wanted)}(?![\w.-])")
        if not (found := [wanted] if wanted in names else list(filter(part.search, names))):
            raise InputError(f"{path}: it has no series {shown(wanted)}. {suggestion(wanted, names)}")
        chosen.update(found)
    return [each for each in series if each.name in chosen]


def _without_lower_buckets(series: list[Series], arrivals: Arrivals, path: Path) -> list[Series]:
    """Each bucket of a histogram also counts those below it, so the last one alone has every message once."""
    bounds = {each.label("le") for each in series}
    if bounds == {None} or (arrivals.series and len(bounds) == 1):
        return series
    if "+Inf" not in bounds or None in bounds:
        raise InputError(
            f"{path}: it has buckets of a histogram (the label `le`), which cannot be added up, since each also counts "
            "those below it. Export the rate of the histogram's count, as in sum(rate(NAME_count[1m]))"
        )
    return [each for each in series if each.label("le") == "+Inf"]


def _check(series: Series, arrivals: Arrivals, path: Path) -> None:
    subject = f"{path}: the series {shown(series.name)}"
    if (series.values < 0).any() or np.isinf(series.values).any():
        raise InputError(
            f"{subject} has a value that is infinite or below zero, so it is no rate of messages"
        )
    if arrivals.per_us is None and series.window_us == 0:
        raise InputError(
            f"{subject} counts messages in a time that its {'query' if series.query else 'name'} does not tell. "
            "Add it to `arrivals`, as in `per: 1min`"
        )
    if arrivals.per_us is None and series.is_counter():
        raise InputError(
            f"{subject} grows except at restarts, so it looks like a counter and not a rate. Export its rate, as in "
            "sum(rate(NAME[1m])). If these are messages a second, add `per: 1s` to `arrivals`"
        )
    if arrivals.per_us is None and series.window_us is None and not series.per_second:
        if series.query:
            raise InputError(
                f"{subject} has a query with neither rate() nor increase(). Add its unit to `arrivals`, as in `per: 1s`"
            )
        if series.is_plain_metric():
            raise InputError(
                f"{subject} has a metric's own name, so it is no result of rate(), and may be a level such as a "
                "queue's length. Export the rate of a counter, as in sum(rate(NAME_total[1m])). If these are "
                "messages a second, add `per: 1s` to `arrivals`"
            )
        if series.is_stretched_count():
            raise InputError(
                f"{subject} looks like the result of increase(), which counts in a longer time than a second. Add the "
                "query to `arrivals`, as in `query: sum(increase(orders_total[1m]))`, or the unit, as in `per: 1s`"
            )
    if arrivals.per_us is not None and series.per_second:
        raise InputError(f"{subject} has a unit of time already; remove `per` from `arrivals`")


def _per_second(series: Series, arrivals: Arrivals) -> Floats:
    rates = series.values[np.isfinite(series.values)] * (
        arrivals.scale * 1e6 / (arrivals.per_us or series.window_us or 1e6)
    )
    return np.asarray(rates, np.float64)


def _spans(series: Series, step_us: int, max_gap_us: int, *, even: bool) -> tuple[Column, Column]:
    """From when to when each value holds: until the next one, unless the gap before that is too long."""
    known = np.isfinite(series.values)
    own_end_us = series.times_us + step_us
    if not even:
        own_end_us[:-1] = series.times_us[1:]
    starts_us, ends_us = series.times_us[known], own_end_us[known]
    bridged = starts_us[1:] - ends_us[:-1] <= max_gap_us
    ends_us[:-1][bridged] = starts_us[1:][bridged]
    return starts_us, ends_us
