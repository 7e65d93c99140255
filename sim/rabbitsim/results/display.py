"""A summary at the prompt and in a notebook."""

from collections.abc import Mapping
from html import escape
from typing import Any

from rabbitsim.results.figure_text import is_time
from rabbitsim.units import format_duration
from rabbitsim.wording import counted, in_vhost, printable

Summary = Mapping[str, Any]
MOST_CONSUMERS = 3
WITH_OVERDUE = "with the overdue copies that are still pending"
_COLOURS = {"error": "#d1242f", "warning": "#bf8700", "info": "#0969da"}


def title(summary: Summary) -> str:
    return (
        f"{summary['name']}: {counted(summary['published'])} in {format_duration(summary['duration'])} "
        f"on RabbitMQ {summary['versions']['rabbitmq']}, profile {summary['profile']['name']}"
    )


def headlines(summary: Summary) -> list[tuple[str, str]]:
    """The main figures, each with its label."""
    lateness, wait = summary["lateness"], summary["wait"]
    outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in summary["outcomes"].items() if count)
    lines = [("outcomes", outcomes or "none")]
    if summary.get("cut_short"):
        lines.insert(0, ("CUT SHORT", cut_short_text(summary)))
    if lateness["max"] is not None:
        # Under a cost profile nearly every message is a little late, so their number would only alarm.
        how_many = "" if "memory" in summary else f" ({summary['late']:,} late)"
        lines.append(("lateness", _percentiles(lateness) + how_many))
    if (whole := summary.get("end_to_end")) and whole["max"] is not None:
        lines.append(("end to end", _percentiles(whole)))
    if summary["early"]:
        lines.append(("early", f"{summary['early']:,}, by up to {format_duration(-lateness['min'])}"))
    if wait["buffer"]["mean"] is not None:
        queue, buffer = (format_duration(wait[place]["mean"]) for place in ("queue", "buffer"))
        lines.append(("mean wait", f"{queue} in the queue, {buffer} in the consumer's buffer"))
    if summary["obsolete"]:
        lines.append(("obsolete", f"{summary['obsolete']:,} when they started"))
    if summary.get("redelivered") or summary.get("processed_twice"):
        twice = summary["processed_twice"]
        again = f"; {counted(twice, 'copy', 'copies')} processed twice" if twice else ""
        lines.append(("redelivered", f"{summary['redelivered']:,}{again}"))
    if waited := summary.get("publishes_waited"):
        lines.append(("waited", f"{counted(waited, 'publish', 'publishes')}, for the broker"))
    if consumers := summary.get("consumers"):
        lines.append(("workers", _workers(consumers)))
    lines.append(("peak delayed", f"{summary['peak_delayed']:,}"))
    if memory := summary.get("memory"):
        lines.append(("memory", f"{memory['peak_mb']:,.0f} MB at peak, {memory['idle_mb']:,.0f} MB idle"))
    return lines


def _percentiles(times: Summary) -> str:
    return ", ".join(f"{name} {format_duration(times[name])}" for name in ("p50", "p90", "p99", "max"))


def _workers(consumers: Summary) -> str:
    costliest = sorted(consumers.items(), key=lambda item: -item[1]["worker_seconds"])[:MOST_CONSUMERS]
    parts = [
        f"{name}: {each['peak_workers']:,} at peak, {each['worker_seconds']:,.0f} worker-seconds"
        for name, each in costliest
    ]
    others = len(consumers) - len(costliest)
    return "; ".join(parts) + (f"; and {counted(others, 'more consumer')}" if others else "")


def cut_short_text(summary: Summary) -> str:
    return f"the work has no end, so the run was stopped and does not pass; see {summary['cut_short']}"


def verdict_text(verdict: Summary) -> str:
    def spelled(figure: float, path: str) -> str:
        return f"{figure:,{'' if isinstance(figure, int) else '.6g'}}{' s' * is_time(path)}"

    if "with_overdue" in verdict:
        path = verdict["overdue_path"]
        least = spelled(verdict["with_overdue"], path)
        return f"{verdict['expect']} ({'it' if path == verdict['path'] else path} is at least {least} {WITH_OVERDUE})"
    if verdict["figure"] is None:
        return f"{verdict['expect']} (no figure)"
    return f"{verdict['expect']} (it is {spelled(verdict['figure'], verdict['path'])})"


def busiest(groups: Mapping[str, Summary], count: str, most: int) -> dict[str, Summary]:
    """Of a summary's queues or priorities, in their order. `count` is the key that settles ties."""
    kept = sorted(groups, key=lambda name: (groups[name]["copies"], groups[name][count]), reverse=True)[:most]
    return {name: group for name, group in groups.items() if name in kept}


def group_cells(
    kind: str, groups: Mapping[str, Summary], counts: list[str]
) -> tuple[list[str], list[list[str]]]:
    """The header, and a row for each queue or priority."""
    rows = [
        [
            name,
            *(f"{group[count]:,}" for count in counts),
            f"{group['outcomes']['acked']:,}",
            *(format_duration(group["lateness"][each]) for each in ("p50", "p99", "max")),
        ]
        for name, group in groups.items()
    ]
    return [kind, *(count.replace("_", " ") for count in counts), "acked", "lateness p50", "p99", "max"], rows


def as_text(summary: Summary) -> str:
    lines = [title(summary), *(f"  {label:14}{text}" for label, text in _all_lines(summary))]
    lines += [
        f"  {finding['severity']:14}{finding['code']}{in_vhost(finding['vhost'])}: "
        f"{finding['evidence']} {finding['remedy']}"
        for finding in summary["findings"]
    ]
    return "\n".join(printable(line) for line in lines)


def as_html(summary: Summary) -> str:
    cell = 'style="text-align:left;vertical-align:top"'
    rows = [(escape(label), escape(text)) for label, text in _all_lines(summary)]
    rows += [
        (
            f'<span style="color:{_COLOURS[finding["severity"]]}">{escape(finding["code"])}</span>'
            + escape(in_vhost(finding["vhost"])),
            f"{escape(finding['evidence'])}<br><em>{escape(finding['remedy'])}</em>",
        )
        for finding in summary["findings"]
    ]
    table = "".join(f"<tr><th {cell}>{label}</th><td {cell}>{text}</td></tr>" for label, text in rows)
    # The classes keep MathJax from reading a name with dollar signs as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{escape(title(summary))}</strong></p>'
        f"<table>{table}</table></div>"
    )


def _all_lines(summary: Summary) -> list[tuple[str, str]]:
    return [
        *headlines(summary),
        *(("met" if each["passed"] else "NOT MET", verdict_text(each)) for each in summary["expectations"]),
        *(("out of range", note) for note in summary["profile"]["out_of_range"]),
        *(("note", note) for note in summary["notes"]),
        *([] if summary["findings"] else [("findings", "none")]),
    ]
