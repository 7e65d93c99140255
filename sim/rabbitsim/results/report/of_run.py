"""The report of one run."""

from collections.abc import Iterator, Mapping
from functools import partial

from rabbitsim.results import display
from rabbitsim.results.display import Summary
from rabbitsim.results.plots import messages, topology
from rabbitsim.results.plots.accessor import Plots, Plottable
from rabbitsim.results.plots.style import rows_height_in
from rabbitsim.results.report.page import Check, Page, Remarks, ReportTable, Tone, run_facts
from rabbitsim.results.report.pictures import Picture, picture
from rabbitsim.wording import counted

MOST_GROUPS = 20


def run_page(result: Plottable) -> Page:
    summary, scenario = result.summary, result.scenario
    tone, verdict = _verdict(summary)
    queues, priorities = summary["queues"], dict(reversed(summary["priorities"].items()))
    tables = [_groups("Queues", "queue", queues, ["entered", "peak_depth"], summary["queues_not_listed"])]
    if len(priorities) > 1:
        tables.append(_groups("Priorities", "priority", priorities, ["copies"], 0))
    checks = [Check(each["passed"], display.verdict_text(each)) for each in summary["expectations"]]
    return Page(
        title=display.title(summary),
        description=scenario.description if scenario else "",
        tone=tone,
        verdict=verdict,
        checks=sorted(checks, key=lambda check: check.passed),
        headlines=display.headlines(summary),
        caveats=[*summary["profile"]["out_of_range"], *summary["notes"]],
        remarks=[Remarks("", summary["findings"])] if summary["findings"] else [],
        pictures=list(_pictures(result)) if summary["published"] else [],
        tables=[table for table in tables if table.rows],
        facts=run_facts([summary]),
        command="rabbitsim run scenario.yaml" if scenario else "",
        scenario=scenario,
    )


def _verdict(summary: Summary) -> tuple[Tone, str]:
    expected = len(summary["expectations"])
    failed = sum(not each["passed"] for each in summary["expectations"])
    found = counted(len(summary["findings"]), "finding") if summary["findings"] else "no findings"
    if summary.get("cut_short"):
        return "bad", f"The run was cut short, with {found}"
    if failed:
        return "bad", f"{failed} of {counted(expected, 'expectation')} not met, with {found}"
    severities = {each["severity"] for each in summary["findings"]} - {"info"}
    if expected:
        return "warning" if severities else "good", f"Every expectation is met, with {found}"
    tone: Tone = "bad" if "error" in severities else "warning" if severities else "neutral"
    return tone, f"{found.capitalize()}; no expectations were set"


def _pictures(result: Plottable) -> Iterator[Picture]:
    plot, summary = Plots(result), result.summary
    if summary["lateness"]["min"] is not None:
        by = "priority" if len(summary["priorities"]) > 1 else "queue"
        yield picture(partial(plot.lateness, by), "How long after their due time messages were started.")
        yield picture(plot.lateness_over_time, "At which times in the run messages were late.")
    yield picture(plot.backlog, "Messages that wait for their due time, and those that wait for a consumer.")
    yield picture(plot.throughput, "A backlog grows wherever messages become due faster than they are acked.")
    if _has_changing_workers(result):
        yield picture(plot.workers, "A worker costs from when it is asked for until it has gone.")
    if "memory" in summary:
        yield picture(plot.memory, "At the watermark the broker blocks its publishers.")
    height_in = rows_height_in(len(messages.choose(result._frame, None)[0]), messages.ROW_IN)
    yield picture(plot.timeline, "Where single messages spent their time.", height_in)
    yield picture(plot.topology, "The ways that messages took.", topology.height_in(result._flows))


def _has_changing_workers(result: Plottable) -> bool:
    consumers = result.scenario.consumers.values() if result.scenario else ()
    beyond_start_and_end = len(result.workers) > 2 * result.workers["consumer"].nunique()
    return beyond_start_and_end or any(each.autoscale for each in consumers)


def _groups(
    title: str, kind: str, groups: Mapping[str, Summary], counts: list[str], unlisted: int
) -> ReportTable:
    busiest = display.busiest(groups, counts[0], MOST_GROUPS)
    return ReportTable(
        title, *display.group_cells(kind, busiest, counts), (), len(groups) - len(busiest) + unlisted
    )
