"""The report of a sweep."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from rabbitsim.results.figure_text import is_time
from rabbitsim.results.plots.sweep import plot_sweep
from rabbitsim.results.report import page
from rabbitsim.results.report.page import Page, Remarks, Tone, run_facts
from rabbitsim.results.report.pictures import Picture, picture
from rabbitsim.study.sweeps import cells
from rabbitsim.study.sweeps.table import SweepTable
from rabbitsim.wording import counted

MOST_PICTURES = 6


def sweep_page(table: SweepTable) -> Page:
    document, scenario = table.to_dict(), table.scenario
    points = document["points"]
    tone, verdict = _sweep_verdict(points, bool(scenario.expect))
    passed = [point["passed"] for point in points] if scenario.expect else []
    errors = [f"{cells.place(point)}: {point['error']}" for point in points if point["error"]]
    return Page(
        title=cells.title(document),
        description=scenario.description,
        tone=tone,
        verdict=verdict,
        headlines=[("expected", line) for line in scenario.expect],
        overview=page.ReportTable("Points", *cells.table(document), passed),
        caveats=cells.notes(document),
        remarks=[
            *([Remarks("Could not run", (), errors[: page.MOST_ROWS])] if errors else []),
            *_findings(table),
        ],
        pictures=list(_sweep_pictures(table, cells.figures(document))),
        facts=run_facts(table.summaries),
        command=page.command_line("sweep", *_sweep_options(table)),
        scenario=scenario,
    )


def _sweep_verdict(points: list[dict[str, Any]], expects: bool) -> tuple[Tone, str]:
    passing = [point for point in points if point["passed"]]
    broken = sum(bool(point["error"]) for point in points)
    but = f"; {broken:,} could not run" if broken else ""
    if not expects:
        return (
            "warning" if broken else "neutral",
            f"{counted(len(points), 'point')}, with no expectations set{but}",
        )
    if not passing:
        return "bad", f"No point meets the expectations{but}"
    first = f", first at {cells.place(passing[0])}" if len(passing) < len(points) else ""
    share = f"{len(passing):,} of {counted(len(points), 'point')}"
    return "warning" if broken else "good", f"The expectations are met at {share}{first}{but}"


def _findings(table: SweepTable) -> Iterator[Remarks]:
    """Each kind once, as it was at the first point that had it."""
    found: dict[str, list[tuple[dict[str, Any], dict[str, Any]]]] = {}
    for point, outcomes in zip(table.points, table.outcomes, strict=True):
        findings = [finding for each in outcomes if each.summary for finding in each.summary["findings"]]
        for code, finding in {finding["code"]: finding for finding in reversed(findings)}.items():
            found.setdefault(code, []).append((point, finding))
    for (point, finding), *others in found.values():
        also = f", and at {counted(len(others), 'other point')}" if others else ""
        yield Remarks(f"At {cells.place(point)}{also}", [finding])


def _sweep_pictures(table: SweepTable, paths: list[str]) -> Iterator[Picture]:
    frame, runs = table.frame(), len(table.outcomes[0])
    caption = f"Means of {runs:,} runs, with {100 * table.confidence:g}% confidence intervals."
    varying = [path for path in paths if frame[path].nunique() > 1]
    for path in (varying or paths)[:MOST_PICTURES]:
        draw = partial(plot_sweep, frame, path, bound=_bound(table, path))
        yield picture(draw, caption if runs > 1 else "One run a point.")
    timing = next((path for path in paths if is_time(path)), "lateness.p99")
    for cost in table.costs[:MOST_PICTURES] if len(frame) > 1 else ():
        draw = partial(plot_sweep, frame, timing, x=cost, bound=_bound(table, timing))
        yield picture(draw, "What each point costs, and how late it is. The best are at the lower left.")


def _bound(table: SweepTable, path: str) -> float | None:
    verdicts = (verdict for summary in table.summaries for verdict in summary["expectations"])
    bounds = {verdict["bound"] for verdict in verdicts if verdict["path"] == path}
    return bounds.pop() if len(bounds) == 1 else None


def _sweep_options(table: SweepTable) -> Iterator[str]:
    for path in table.settings[0]:
        values = dict.fromkeys(_spelled(settings[path]) for settings in table.settings)
        yield from ("--vary", f"{path}={','.join(values)}")
    yield from ("--replications", str(len(table.outcomes[0])), "--confidence", str(table.confidence))
    for path in table.asked:
        yield from ("--figure", path)


def _spelled(label: object) -> str:
    """The label of a mapping or a list is already as `--vary` takes it."""
    as_is = isinstance(label, str) and re.fullmatch(r"[\[{].*|[0-9.]*[a-z][\w./-]*", label)
    return str(label) if as_is else json.dumps(label, ensure_ascii=False)
