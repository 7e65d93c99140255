"""Works out a migration: the additions from `compare`'s strategies, the rest from `check`, and then rehearses it."""

import json
import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rabbitsim.collector import collecting_afterwards
from rabbitsim.core import CLASSIC, DELAYED, QUORUM, STREAM, VERSIONS, Cluster, Rules, rules_for
from rabbitsim.errors import InputError, shown
from rabbitsim.findings.importing import import_finding
from rabbitsim.findings.of_topology.checking import check
from rabbitsim.scenario import Scenario, load_scenario
from rabbitsim.scenario.clients import DelayWith
from rabbitsim.scenario.load import ScenarioSource
from rabbitsim.scenario.traffic import sample
from rabbitsim.simulation import arrange
from rabbitsim.simulation.arrangement import VhostArrangement
from rabbitsim.strategies import DoesNotApply
from rabbitsim.strategies.base import NoDelay
from rabbitsim.strategies.delayed_retry import DelayedRetry
from rabbitsim.strategies.plugin import XDelay
from rabbitsim.strategies.registry import strategy_kinds
from rabbitsim.strategies.twins import Twins
from rabbitsim.study.comparing.compare import Choice, read_choices
from rabbitsim.study.migrating.migration import Migration, Point
from rabbitsim.study.migrating.open_points import (
    delay_points,
    queue_limit_points,
    shovel_points,
    shovelled_deaths,
)
from rabbitsim.study.migrating.rehearsal import Files, Stage, rehearse
from rabbitsim.study.migrating.rewriting import loaded
from rabbitsim.study.migrating.snippets import recipe
from rabbitsim.study.migrating.traffic import Entrances, guessed_scenario, moved, new_ways
from rabbitsim.study.migrating.vhost_plan import VhostPlan, plan_vhost, playable
from rabbitsim.study.starting.starter import source_rules
from rabbitsim.topology import Definitions, DefinitionsSource, Topology, export_whole, read_definitions

# The plugin took any key and had no limits, and nothing tells which of that the publishers use.
_DEFAULTS = {"style": "headers", "clear_of": "operator-policies", "unroutable": "keep"}
_UNREAD = ("malformed", "unknown-section", "repeated-key", "defined-twice")


def migrate(
    definitions: DefinitionsSource,
    to: str = VERSIONS[-1],
    scenario: ScenarioSource | None = None,
    strategy: Choice = "ladder",
) -> Migration:
    """Plan the move of a whole broker to RabbitMQ `to`, without the delay plugin, and rehearse it.

    `definitions` is the broker's export. `scenario` has your traffic; the rest is guessed, as `init` does.
    `strategy` is written as `delay_with:` takes it.
    """
    choice, own = _choice(strategy), None if scenario is None else load_scenario(scenario)
    read = read_definitions(definitions, own.vhost if own else None)
    source, target = _versions(read, to)
    _restore_queue_types(read)
    own = own and _on_the_export(own, read)
    with TemporaryDirectory(prefix="rabbitsim-") as folder:
        planner = _Planner(read, source, target, choice, Path(folder))
        guessed = guessed_scenario(planner.hosts, own)
        plans = {name: planner.plan(name, guessed, own) for name in read.vhosts}
        stages = planner.rehearse(plans, guessed, own)
    after = export_whole(
        {name: plan.after for name, plan in plans.items()}, target.release, read.global_parameters
    )
    inputs = [Path(definitions)] if isinstance(definitions, str | os.PathLike) else []
    inputs += [
        *([Path(scenario)] if isinstance(scenario, str | os.PathLike) else []),
        *(own.input_files() if own else []),
    ]
    words = ["rabbitsim", "migrate", Path(read.source).name, "--to", target.version, "--out", "migration"]
    words += [
        "--strategy",
        json.dumps(choice.model_dump(), default=str),
        *(["--scenario", "scenario.yaml"] if own else []),
    ]
    checks = check(definitions, target.version), check(after, target.version)
    return Migration(
        read, source, target, choice, plans, after, stages, planner.points, *checks, inputs, shlex.join(words)
    )


def _choice(strategy: Choice) -> DelayWith:
    choices = read_choices(strategy if isinstance(strategy, str) else [strategy])
    choice, *others = choices.values()
    kind = strategy_kinds().get(choice.name)
    if others or kind is None or not kind.replaces_plugin or kind in (NoDelay, DelayedRetry):
        raise InputError(
            f"strategy: name one that takes the plugin's place, such as ladder; not {shown(strategy)}"
        )
    defaults = {key: value for key, value in _DEFAULTS.items() if key in kind.model_fields}
    if choice.name != "ladder":
        defaults.pop("style", None)
    return DelayWith(name=choice.name, parameters=defaults | choice.parameters)


def _versions(read: Definitions, to: str) -> tuple[Rules, Rules]:
    target = rules_for(to)
    source = source_rules(read, None if read.exported_by else VERSIONS[0])
    if target.version == VERSIONS[0]:
        raise InputError(
            f"migrate plans the move to RabbitMQ {' or '.join(VERSIONS[1:])}, not to {target.version}"
        )
    if VERSIONS.index(source.version) > VERSIONS.index(target.version):
        raise InputError(
            f"{read.source} is from RabbitMQ {read.exported_by}, and a broker cannot go back to {to}"
        )
    uses_plugin = any(
        each.type == DELAYED for host in read.vhosts.values() for each in host.exchanges.values()
    )
    if uses_plugin and not source.has_delay_plugin:
        raise InputError(
            f"{read.source} says that it is from RabbitMQ {read.exported_by}, which has no delayed exchanges"
        )
    return source, target


def _restore_queue_types(read: Definitions) -> None:
    """An import ignores a queue's `type`. But it is what the queue is on the broker that wrote the file."""
    for remark in read.remarks:
        if remark.kind == "type-ignored" and remark.vhost is not None and read.exported_by:
            topology = read.vhosts[remark.vhost]
            queue = topology.queues[remark.name]
            kind = next((each for each in (CLASSIC, QUORUM, STREAM) if each in remark.facts["written"]), None)
            if kind and "x-queue-type" not in queue.arguments:
                topology.add(replace(queue, arguments=queue.arguments | {"x-queue-type": kind}))


def _on_the_export(scenario: Scenario, read: Definitions) -> Scenario:
    """With each client's virtual host named, and without what the export has too, which the plan may change."""
    default = scenario.vhost or ("/" if len(read.in_use()) > 1 else read.pick(None))
    changes: dict[str, Any] = {"vhost": default}
    for section in ("publishers", "consumers"):
        clients = getattr(scenario, section).items()
        changes[section] = {
            name: each.model_copy(update={"vhost": each.vhost or default}) for name, each in clients
        }
    for producer in scenario.producers().values():
        if (vhost := producer.vhost or default) not in read.vhosts:
            text = f"it uses virtual host {shown(vhost)}, which {read.source} does not have; set `vhost`"
            raise scenario.error(producer.keys, text)
        if "x-delay" in producer.settings.headers:
            raise scenario.error((*producer.keys, "headers", "x-delay"), "write it as `delay`")
    exported = read.vhosts.get(default, Topology())
    for section in ("exchanges", "queues", "policies", "operator_policies"):
        entries = getattr(scenario, section).items()
        changes[section] = {name: each for name, each in entries if name not in getattr(exported, section)}
    for name, exchange in changes["exchanges"].items():
        if exchange.type == DELAYED:
            raise scenario.error(("exchanges", name), f"{read.source} has no such delayed exchange")
    return scenario.model_copy(update=changes)


@dataclass
class _Planner:
    read: Definitions
    source: Rules
    target: Rules
    choice: DelayWith
    folder: Path
    """For the definitions that scenarios read."""

    def __post_init__(self) -> None:
        self.hosts: dict[str, Entrances] = {}
        self.points = [
            Point(remark.vhost, f"{import_finding(remark).evidence} The new files lack what was not read.")
            for remark in self.read.remarks
            if remark.kind in _UNREAD
        ]
        for name, topology in self.read.vhosts.items():
            vhost = loaded(opened := playable(topology), self.source)
            self.hosts[name] = Entrances(Twins(opened, vhost), vhost)

    @collecting_afterwards()
    def plan(self, vhost: str, guessed: Scenario, own: Scenario | None) -> VhostPlan:
        before, texts = self.read.vhosts[vhost], []
        try:
            arrangement = self._arrange(vhost, guessed, own)
        except DoesNotApply as refusal:
            arrangement = None
            texts.append(
                f"Its delayed exchanges stay, since {self.choice.name} does not apply: {refusal.reason}."
            )
        plan = plan_vhost(before, arrangement, self.source, self.target)
        texts += [
            *plan.rewritten.to_settle,
            *delay_points(plan, self.hosts[vhost]),
            *shovel_points(before, self.hosts),
        ]
        texts += [*shovelled_deaths(plan, self.hosts[vhost]), *self._strategy_points(plan, guessed)]
        texts += queue_limit_points(plan)
        self.points += [Point(vhost, text) for text in texts]
        return plan

    def _arrange(self, vhost: str, guessed: Scenario, own: Scenario | None) -> VhostArrangement | None:
        """On the export's topology alone, with the plans of just the clients that leave the plugin."""
        entrances, whole = self.hosts[vhost], own or guessed
        # Consumers' messages take values from the publishers' traces, so those of other exchanges stay too.
        publishers = {
            name: each
            for name, each in (guessed.publishers | whole.publishers).items()
            if each.vhost == vhost and each.exchange in entrances.vhost.exchanges
        }
        consumers = {
            name: each
            for name, each in (own.consumers if own else {}).items()
            if each.vhost == vhost and each.queue in entrances.vhost.queues
        }
        retrying = {
            name
            for name, each in consumers.items()
            if each.retry and each.retry.delay_with.name == XDelay.name
        }
        if not (entrances.behind or retrying):
            return None
        empty: dict[str, Any] = {
            key: {} for key in ("exchanges", "queues", "policies", "operator_policies", "vhosts")
        }
        scenario = whole.model_copy(
            update={
                **empty,
                "bindings": [],
                "faults": [],
                "vhost": vhost,
                "definitions": self._file("planning", {vhost: self.read.vhosts[vhost]}),
                "publishers": publishers,
                "consumers": consumers,
            }
        )
        leaving = {
            name for name, way in new_ways(scenario, self.hosts, self.choice).items() if way == self.choice
        }
        scenario = moved(scenario, self.hosts, self.choice)
        found = arrange(scenario, sample(scenario), Cluster(self.source)).vhosts[vhost]
        return replace(
            found,
            publishers={name: plan for name, plan in found.publishers.items() if name in leaving},
            retries={name: each for name, each in found.retries.items() if name in retrying},
        )

    def _strategy_points(self, plan: VhostPlan, guessed: Scenario) -> Iterator[str]:
        if plan.publishers and not recipe(plan.publishers):
            yield f"There is no snippet for {self.choice.name} with these settings. Write what the plan describes."
        guesses = {each.exchange for each in guessed.publishers.values() if each.delay}
        fitted = self.choice.name == "buckets" and "sizes" not in self.choice.parameters
        if fitted and any(each.job.usual_exchange in guesses for each in plan.publishers):
            yield "The sizes of the buckets come from guessed delays. Give `sizes`, or a scenario with your own."

    def rehearse(
        self, plans: Mapping[str, VhostPlan], guessed: Scenario, own: Scenario | None
    ) -> list[Stage]:
        before = self._file("before", self.read.vhosts)
        during = self._file("during", {name: plan.during for name, plan in plans.items()})
        replacements = {name: queues for name, plan in plans.items() if (queues := plan.replacements)}

        def stages_of(scenario: Scenario) -> list[Stage]:
            # A scenario's publishers still name the delayed exchanges, though they send to what replaces them.
            sending = {producer.vhost or "/" for producer in scenario.producers().values()}
            after = {name: plan.bypassed if name in sending else plan.after for name, plan in plans.items()}
            unreplaced = {name: plans[name].unreplaced(each) for name, each in after.items()}
            files = Files(before, during, self._file("unreplaced", unreplaced), self._file("after", after))
            return rehearse(scenario, self.hosts, self.choice, files, replacements, self.source, self.target)

        stages = stages_of(own) if own else []
        try:
            return stages + stages_of(guessed)
        except InputError as error:
            self.points.append(
                Point(None, f"The guessed traffic cannot be rehearsed, so give a scenario: {error}")
            )
            return stages

    def _file(self, name: str, vhosts: Mapping[str, Topology]) -> Path:
        path = self.folder / f"{name}.json"
        exported = export_whole(
            {vhost: playable(each) for vhost, each in vhosts.items()}, self.source.release
        )
        path.write_text(json.dumps(exported, default=str), "utf-8")
        return path
