"""Plays traffic through each stage of a plan, and holds it against the same faults without the plan."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rabbitsim.collector import collecting_afterwards
from rabbitsim.core import Rules
from rabbitsim.errors import InputError
from rabbitsim.findings import Code
from rabbitsim.results.display import verdict_text
from rabbitsim.results.result import Result
from rabbitsim.scenario import Scenario
from rabbitsim.scenario.clients import DelayWith
from rabbitsim.scenario.faults import Fault
from rabbitsim.scenario.traffic import Traffic, sample
from rabbitsim.simulation import Operator, simulate
from rabbitsim.study.comparing.safety import Arrivals, Harm
from rabbitsim.study.migrating import replacing
from rabbitsim.study.migrating.traffic import Entrances, moved, new_ways
from rabbitsim.topology import Queue

NODES = 3
DOWN_FOR = "60s"


@dataclass(frozen=True)
class Files:
    """The definitions of the whole broker at each stage."""

    before: Path
    during: Path
    unreplaced: Path
    """As `after`, but before queues are declared again."""
    after: Path


@dataclass(frozen=True)
class Stage:
    traffic: str
    name: str
    without: dict[str, Any]
    """The summary of the same faults without the plan."""
    summary: dict[str, Any] | None
    """None if it could not be run."""
    harm: Harm
    problem: str = ""
    """Why it could not be run to its end, or the errors and missed expectations that only the plan has."""

    @property
    def harmful(self) -> bool:
        return bool(self.harm.lost or self.harm.duplicated or self.harm.early)

    def to_dict(self) -> dict[str, Any]:
        figures = {name: getattr(self.harm, name) for name in ("lost", "duplicated", "early")}
        return {
            "traffic": self.traffic,
            "stage": self.name,
            **figures,
            "problem": self.problem or None,
            "before": self.without,
            "after": self.summary,
        }


def rehearse(
    scenario: Scenario,
    hosts: Mapping[str, Entrances],
    choice: DelayWith,
    files: Files,
    replacements: Mapping[str, list[Queue]],
    source: Rules,
    target: Rules,
) -> list[Stage]:
    traffic = sample(scenario)
    if not len(traffic):
        return []
    # Half-way through, the plugin holds the earlier messages; and a restart does most when messages become due.
    switch_us, busy_us = (int(np.median(each)) for each in (traffic.published_us, traffic.due_us))
    switches = [
        {"at": f"{switch_us}us", "switch": {"publisher": name, "delay_with": way}}
        for name, way in new_ways(scenario, hosts, choice).items()
        if name in scenario.publishers
    ]
    restart = [{"at": f"{busy_us}us", "rolling_restart": DOWN_FOR}]
    cluster, new = max(scenario.broker.nodes, NODES), moved(scenario, hosts, choice)
    calm = _play(_staged(scenario, files.before, source), traffic)
    restarted = _play(_staged(scenario, files.before, source, restart, cluster), traffic)
    stages = [_stage("the cut-over", *calm, _staged(scenario, files.during, source, switches), traffic)]
    if replacements:
        staged, script = (
            _staged(new, files.unreplaced, source),
            partial(replacing.schedule, replacements, busy_us),
        )
        stages.append(_stage("declaring queues again", *calm, staged, traffic, script))
    return [
        *stages,
        _stage("a rolling restart", *restarted, _staged(new, files.after, source, restart, cluster), traffic),
        _stage(f"RabbitMQ {target.version}", *calm, _staged(new, files.after, target), traffic),
    ]


def _staged(
    scenario: Scenario,
    definitions: Path,
    rules: Rules,
    faults: list[dict[str, Any]] | None = None,
    nodes: int = 0,
) -> Scenario:
    settings = {
        "version": rules.version,
        "metadata_store": rules.metadata_store,
        "nodes": nodes or scenario.broker.nodes,
    }
    return scenario.model_copy(
        update={
            "definitions": definitions,
            "broker": scenario.broker.model_copy(update=settings),
            "faults": [*scenario.faults, *map(Fault.model_validate, faults or ())],
        }
    )


@collecting_afterwards()
def _play(
    scenario: Scenario, traffic: Traffic, operator: Operator | None = None
) -> tuple[dict[str, Any], Arrivals]:
    result = Result.from_run(simulate(scenario, traffic, operator=operator))
    return result.summary, Arrivals(result)


def _stage(
    name: str,
    without: dict[str, Any],
    before: Arrivals,
    scenario: Scenario,
    traffic: Traffic,
    operator: Operator | None = None,
) -> Stage:
    try:
        summary, arrivals = _play(scenario, traffic, operator)
    except InputError as error:
        return Stage(scenario.name, name, without, None, Harm(), f"it cannot be run: {error}")
    missed = [
        verdict_text(new)
        for old, new in zip(without["expectations"], summary["expectations"], strict=True)
        if old["passed"] and not new["passed"]
    ]
    harm = arrivals.harm_beyond(before)
    errors = {
        each.code: each
        for each in harm.findings
        if each.severity == "error" or each.code == Code.CONSUMER_TIMEOUT
    }
    problems = [f"it misses {' and '.join(missed)}"] * bool(missed)
    problems += [f"it causes {code} ({each.evidence} {each.remedy})" for code, each in errors.items()]
    problem = "; ".join(problems)
    if summary["cut_short"]:
        problem = f"the run was cut short, with the finding {summary['cut_short']}"
    return Stage(scenario.name, name, without, summary, harm, problem)
