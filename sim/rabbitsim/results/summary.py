"""The summary of a run: plain JSON values, of a size that does not grow with the run."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from rabbitsim.core import RELEASES, node_faults
from rabbitsim.findings import Code, Finding
from rabbitsim.records.overdue import with_overdue
from rabbitsim.records.record import Record
from rabbitsim.records.rows import Rows
from rabbitsim.records.timeline import Timeline
from rabbitsim.results.figures import figures
from rabbitsim.results.range_notes import out_of_range, remarks
from rabbitsim.scenario import Scenario
from rabbitsim.scenario.expect import check_expectations, limits_time, parse_expectation
from rabbitsim.scenario.paths import split_path
from rabbitsim.wording import counted

FORMAT = 1
MOST_QUEUES = 200


def summarise(
    rows: Rows, record: Record, scenario: Scenario | None, findings: list[Finding]
) -> dict[str, Any]:
    summary = _unjudged(rows, record, scenario, findings)
    if scenario is None:
        return summary | {"expectations": []}
    completed = with_overdue(rows, record, scenario) if limits_time(scenario) else None
    at_least = None if completed is None else _unjudged(completed, record, scenario, findings)
    if at_least and (waiting := at_least["late"] - summary["late"]):
        summary["notes"].append(
            f"At the end, {counted(waiting, 'overdue copy', 'overdue copies')} had not started. The times in the "
            "summary leave them out. An `expect:` line counts only their time so far, so a longer run may fail it."
        )
    return summary | {"expectations": check_expectations(scenario, summary, at_least)}


def _unjudged(
    rows: Rows, record: Record, scenario: Scenario | None, findings: list[Finding]
) -> dict[str, Any]:
    timeline, profile = record.timeline, record.profile
    warmup_s = scenario.warmup_us / 1e6 if scenario else 0.0
    whole = figures(rows, warmup_s)

    def of(group: Rows) -> dict[str, Any]:
        return _copied(whole) if group is rows else figures(group, warmup_s)

    nobody = rows.none()
    listed = listed_queues(timeline, scenario)
    is_listed = np.zeros(len(timeline.names) + 1, bool)
    is_listed[listed] = True
    queue = rows["queue"]
    by_queue = dict(rows.groups(queue if is_listed[:-1].all() else np.where(is_listed[queue], queue, -1)))
    by_priority = dict.fromkeys(_named_priorities(scenario), nobody) | dict(rows.groups(rows["priority"]))
    unused = figures(nobody, 0)
    peak_depth = timeline.highest("peak_ready")
    writes = int(timeline.entered.sum()) + record.plugin_writes
    found: Counter[str] = Counter({code.value: 0 for code in Code if code.in_run})
    for finding in findings:
        found[finding.code] += finding.count
    summary = {
        "format": FORMAT,
        "name": scenario.name if scenario else "clients",
        "seed": scenario.seed if scenario else None,
        "versions": {"rabbitsim": _own_version(), "rabbitmq": RELEASES[record.version]},
        "profile": {
            "name": profile.name,
            "hardware": profile.hardware,
            "out_of_range": out_of_range(record, scenario),
        },
        "notes": remarks(record, scenario),
        "duration": timeline.end_us / 1e6,
        "cut_short": record.cut_short,
        "warmup": warmup_s,
        "published": record.published,
        **whole,
        "redelivered": record.redelivered,
        "processed_twice": _processed_twice(rows, record),
        "publishes_waited": record.publishes_waited,
        "peak_delayed": int(timeline.of_node("peak_delayed").max(initial=0)),
        "peak_queues": record.peak_queues,
        "queues_created": record.queues_created,
        "writes": writes,
        "writes_per_message": writes / record.published if record.published else None,
        **_load(record),
        "queues": {
            timeline.names[number]: {
                "entered": int(timeline.entered[number]),
                "delivered": int(timeline.delivered[number]),
                "peak_depth": int(peak_depth[number]),
                **(of(by_queue[number]) if number in by_queue else _copied(unused)),
            }
            for number in listed
        },
        "queues_not_listed": len(timeline.names) - len(listed),
        "publishers": _publishers(rows) if scenario else {},
        "consumers": {name: each.figures() for name, each in record.workforces.items()},
        "priorities": {str(priority): of(by_priority[priority]) for priority in sorted(by_priority)},
        "findings": [finding.to_dict() for finding in findings],
        "finding_counts": dict(found),
    }
    if len(record.vhosts) > 1 or any(_expected("vhosts", scenario)):
        groups = dict(rows.groups(rows["vhost"])) if len(record.vhosts) > 1 else {0: rows}
        summary["vhosts"] = {
            name: _of_vhost(name, groups.get(code, nobody), record, summary, warmup_s)
            for code, name in enumerate(record.vhosts)
        }
    return summary


def _of_vhost(
    name: str, rows: Rows, record: Record, summary: dict[str, Any], warmup_s: float
) -> dict[str, Any]:
    timeline, only = record.timeline, len(record.vhosts) == 1
    homes = {label: timeline.homes[timeline.numbers[label]] for label in summary["queues"]}
    findings = [each for each in summary["findings"] if only or each["vhost"] == name]
    return {
        "published": int(np.count_nonzero(np.diff(rows["message"], prepend=-1))),
        **figures(rows, warmup_s),
        "queues": {
            bare: _copied(summary["queues"][label]) for label, (vhost, bare) in homes.items() if vhost == name
        },
        "findings": len(findings),
    }


def listed_queues(timeline: Timeline, scenario: Scenario | None) -> list[int]:
    """The numbers of all queues or, of very many, those that `expect:` names and then the busiest."""
    names = timeline.names
    if len(names) <= MOST_QUEUES:
        return list(range(len(names)))
    busiest = np.lexsort((-timeline.entered, -timeline.delivered))[:MOST_QUEUES]
    wanted = set(_expected("queues", scenario))
    within = set(_expected("vhosts", scenario))
    named = [
        number
        for number, (vhost, bare) in enumerate(timeline.homes if wanted or within else ())
        if names[number] in wanted or f"{vhost}.queues.{bare}" in within
    ]
    return sorted({*named, *busiest.tolist()})


def _publishers(rows: Rows) -> dict[str, dict[str, int]]:
    names, message = rows.columns.names["publisher"], rows["message"]
    is_first_copy = np.append(True, message[1:] != message[:-1])[: len(rows)]
    counts = np.bincount(rows["publisher"][is_first_copy], minlength=len(names))
    return {name: {"published": int(count)} for name, count in zip(names, counts, strict=True)}


def _processed_twice(rows: Rows, record: Record) -> int | None:
    """A copy that a crash has brought back has a row of its own, which no worker can tell from a new message."""
    repeated = (facts.incidents.get(node_faults.REPEATED, ()) for facts in record.vhosts.values())
    revived = sum(incident.times for incidents in repeated for incident in incidents)
    if not revived or record.processed_twice is None:
        return record.processed_twice
    acked = rows.where(rows.ended("acked"))
    _, times = np.unique(acked["message"] * len(record.timeline.names) + acked["queue"], return_counts=True)
    return record.processed_twice + min(revived, int(np.count_nonzero(times > 1)))


def _load(record: Record) -> dict[str, Any]:
    load = record.load
    if load is None:
        return {}
    peak_bytes = int(record.timeline.of_node("peak_memory_bytes").max(initial=load.idle_bytes))
    return {
        "last_accepted": load.last_accepted_us / 1e6,
        "blocked": {"total": load.blocked_us / 1e6, "memory_alarm": load.alarm_us / 1e6},
        "memory": {
            "idle_mb": load.idle_bytes / 1e6,
            "peak_mb": peak_bytes / 1e6,
            "watermark_mb": load.watermark_bytes / 1e6,
        },
    }


def _named_priorities(scenario: Scenario | None) -> Iterator[int]:
    """Those that the scenario mentions, whether or not a message had them."""
    for producer in scenario.producers().values() if scenario else ():
        if priority := producer.settings.priority:
            yield from priority.choice or ([] if priority.constant is None else [priority.constant])
    levels = {str(level) for level in range(256)}
    yield from (int(name) for name in _expected("priorities", scenario) if name in levels)


def _expected(section: str, scenario: Scenario | None) -> Iterator[str]:
    """What may be a key of `section` in the `expect:` lines. A key can have dots."""
    for line in scenario.expect if scenario else ():
        expectation = parse_expectation(line)
        for path in (expectation.path, expectation.bound):
            steps = split_path(path) if isinstance(path, str) else []
            if steps[:1] == [section]:
                yield from (".".join(steps[1:end]) for end in range(2, len(steps) + 1))


def _copied(tree: dict[str, Any]) -> dict[str, Any]:
    return {key: _copied(value) if isinstance(value, dict) else value for key, value in tree.items()}


@cache
def _own_version() -> str:
    return version("rabbitsim")
