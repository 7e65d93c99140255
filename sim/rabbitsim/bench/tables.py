"""Measurements as rows of text, for the terminal and the docs."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from rabbitsim.bench.goals import Verdict
from rabbitsim.bench.measurement import Measurement
from rabbitsim.bench.workload import OURS

TITLES = {
    "timer": "Timer core (rabbitsim is driven from a compiled loop, as the broker drives it; the others from Python)",
    "priority": "Priority core (rabbitsim is driven from a compiled loop; the others from Python)",
    "end-to-end": "End to end (rabbitsim's time includes reading the trace and building the frame)",
    "other": "Other ways in",
}
CORES = ("timer", "priority")


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]


def number(value: float) -> str:
    """Three digits, or all those before the point."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def duration(seconds: float) -> str:
    unit, scale = next(
        (each for each in (("s", 1), ("ms", 1e3), ("us", 1e6)) if seconds * each[1] >= 1), ("ns", 1e9)
    )
    return f"{number(seconds * scale)} {unit}"


def suite_table(suite: str, measurements: Sequence[Measurement]) -> Table:
    chosen = [each for each in measurements if each.suite == suite]
    ours = {(each.case, each.size, each.phase): each for each in chosen if each.subject == OURS}
    rows = [_cells(each, ours.get((each.case, each.size, each.phase))) for each in chosen]
    titles = dict.fromkeys(title for row in rows for title in row)
    header = [title for title in titles if any(row[title] not in ("", "run") for row in rows)]
    return Table(TITLES[suite], header, [[row[title] for title in header] for row in rows])


def _cells(each: Measurement, ours: Measurement | None) -> dict[str, str]:
    figures, core = each.figures, each.suite in CORES
    cells = {
        "case": each.case,
        "pending" if core else "size": f"{each.size:,}",
        "subject": each.subject,
        "phase": each.phase,
        "time": "" if core else duration(each.median_s),
        "each": duration(each.each_s),
        "a second": number(1 / each.each_s),
        "repeats": str(len(each.seconds)),
        "spread": "" if each.spread is None else f"{each.spread:.0%}",
        "time / rabbitsim": f"{number(each.median_s / ours.median_s)}x" if ours and ours is not each else "",
    }
    for title in ("p50", "p99", "worst"):
        cells[title] = duration(figures[f"{title}_ns"] / 1e9) if f"{title}_ns" in figures else ""
    for title, name in {"bytes each": "bytes_each", "peak MB": "peak_mb", "file MB": "file_mb"}.items():
        cells[title] = number(figures[name]) if name in figures else ""
    return cells


def goals_table(verdicts: Sequence[Verdict]) -> Table:
    words = {True: "yes", False: "NO", None: "not judged"}
    rows = [[each.goal, number(each.figure) + each.unit, each.target, words[each.met]] for each in verdicts]
    return Table("Goals", ["goal", "measured", "target", "met"], rows)


def changes_table(changes: pd.DataFrame) -> Table:
    rows = [
        [case, f"{size:,}", subject, phase, duration(earlier_s), duration(now_s), f"{number(ratio)}x", change]
        for case, size, subject, phase, earlier_s, now_s, ratio, change in changes.itertuples(index=False)
    ]
    header = ["case", "size", "subject", "phase", "earlier", "now", "now / earlier", "change"]
    return Table("Against the earlier run", header, rows)
