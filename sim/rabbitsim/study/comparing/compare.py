"""Runs the same messages through every delay strategy."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from rabbitsim.collector import collecting_afterwards
from rabbitsim.core import VERSIONS, rules_for
from rabbitsim.errors import InputError, shown
from rabbitsim.files.document import Document
from rabbitsim.files.yaml import parse_yaml
from rabbitsim.records.naming import Naming
from rabbitsim.results.result import Result
from rabbitsim.scenario import Scenario, load_scenario
from rabbitsim.scenario.clients import DelayWith
from rabbitsim.scenario.expect import parse_expectation, passed
from rabbitsim.scenario.load import ScenarioSource
from rabbitsim.scenario.paths import split_path
from rabbitsim.scenario.traffic import sample
from rabbitsim.simulation import Progress, Run, simulate
from rabbitsim.strategies import DoesNotApply
from rabbitsim.strategies.registry import make_strategy
from rabbitsim.study.comparing.comparison import Comparison
from rabbitsim.study.comparing.safety import Arrivals
from rabbitsim.study.comparing.trial import Trial, failure
from rabbitsim.study.comparing.variants import AS_WRITTEN, Variant, Variants

Choice = str | Mapping[str, Any]


def compare(
    source: ScenarioSource,
    strategies: Iterable[Choice] | None = None,
    overrides: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Simulate a scenario under each delay strategy that applies to it.

    `strategies` picks some, each written as `delay_with:` takes it: `["ladder", {"poller": {"every": "5s"}}]`.
    It can also be the text of `--strategies`. The other arguments are those of `run`.
    """
    scenario = load_scenario(source, overrides)
    choices = None if strategies is None else read_choices(strategies)
    variants = Variants(scenario, sample(scenario))
    choices = choices or {name: DelayWith(name=name) for name in variants.names()}
    undelayed = _play(variants.undelayed())[0]
    trials, skipped = {}, {}
    for done, (name, choice) in enumerate(choices.items()):
        advance = progress and partial(_advance, progress, done, len(choices))
        try:
            trials[name] = _try(name, variants.variant(choice), undelayed, advance)
        except DoesNotApply as refusal:
            skipped[name] = refusal.reason
    if not trials:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in skipped.items())
        raise InputError(f"no strategy applies to {shown(scenario.name)}:{reasons}")
    for index, line in enumerate(scenario.expect):
        if all(line not in trial.variant.scenario.expect for trial in trials.values()):
            raise scenario.error(("expect", index), "it names no figure under any of the strategies")
    for trial in sorted(trials.values(), key=lambda each: each.cost) if scenario.expect else ():
        if trial.passed and trial.safe and trial.lasts:
            trials[trial.name] = _tried_on_the_newest(trial, undelayed, variants.undelayed())
            if trials[trial.name].lasts:
                break
    return Comparison(scenario, trials, skipped, choices, variants.notes())


def _tried_on_the_newest(trial: Trial, undelayed: Arrivals, plain: Variant) -> Trial:
    """A recommendation is for the newest version, where the same strategy may fare worse."""
    newest = VERSIONS[-1]

    def upgraded(variant: Variant) -> Variant:
        broker = variant.scenario.broker.model_copy(update={"version": newest, "metadata_store": None})
        return replace(variant, scenario=variant.scenario.model_copy(update={"broker": broker}))

    if trial.variant.scenario.broker.version == newest:
        return trial
    try:
        arrivals, summary = _play(upgraded(trial.variant))
        # What the upgrade does by itself is not the strategy's doing.
        harm = (
            arrivals.harm_beyond(undelayed).phrases
            and arrivals.harm_beyond(_play(upgraded(plain))[0]).phrases
        )
    except InputError as error:
        return replace(trial, notes=[*trial.notes, f"It could not be tried on RabbitMQ {newest}: {error}"])
    if harm:
        remark = f"It is not safe on RabbitMQ {newest}: {'; '.join(harm)}."
    elif not passed(summary):
        remark = f"On RabbitMQ {newest}, {failure(summary)}."
    else:
        return trial
    return replace(trial, versions=trial.versions[:-1], notes=[*trial.notes, remark])


def _advance(progress: Progress, done: int, count: int, share: float) -> None:
    progress((done + share) / count)


def export_names(scenario: Scenario, strategies: Iterable[Choice] | None) -> list[str]:
    """The files that `Comparison.export` may write, known before any strategy is run."""
    names = Variants(scenario, sample(scenario)).names() if strategies is None else read_choices(strategies)
    return [name + suffix for name in names for suffix in (".json", ".txt")]


def read_choices(strategies: Iterable[Choice]) -> dict[str, DelayWith]:
    """By name. A strategy that is given twice, with other parameters, gets a number."""
    if isinstance(strategies, str):
        strategies = parse_yaml(f"[{strategies}]", "--strategies").data
    listed = [strategies] if isinstance(strategies, Mapping) else list(strategies)
    if not listed:
        raise InputError("strategies: name at least one")
    choices: dict[str, DelayWith] = {}
    for each in listed:
        document = Document(each, f"strategy {shown(each)}")
        choice = document.validate(DelayWith)
        if choice.name != AS_WRITTEN:
            make_strategy(choice, document.error)
        if choice not in choices.values():
            earlier = sum(other.name == choice.name for other in choices.values())
            choices[f"{choice.name}.{earlier + 1}" if earlier else choice.name] = choice
    return choices


@collecting_afterwards()
def _play(variant: Variant) -> tuple[Arrivals, dict[str, Any]]:
    result = Result.from_run(simulate(variant.scenario, variant.traffic))
    return Arrivals(result), result.summary


@collecting_afterwards()
def _try(name: str, variant: Variant, undelayed: Arrivals, progress: Progress | None) -> Trial:
    try:
        run = simulate(variant.scenario, variant.traffic, progress)
    except InputError as error:
        # A scenario that has been moved to 4.3 may not run as it stands. Other mistakes show in the next trial.
        raise DoesNotApply(str(error)) if name == AS_WRITTEN else error from None
    wanted = variant.scenario.expect
    present = [line for line in wanted if _has_queues(run, line)]
    variant = replace(variant, scenario=variant.scenario.model_copy(update={"expect": present}))
    result = Result.from_run(replace(run, scenario=variant.scenario))
    verdicts = {verdict["expect"]: verdict for verdict in result.summary["expectations"]}
    summary = result.summary | {"expectations": [verdicts.get(line) or _unmet(line) for line in wanted]}
    plans = run.arrangement.plans
    plugin = any(each.delays for vhost in run.cluster.vhosts.values() for each in vhost.exchanges.values())
    return Trial(
        name=name,
        summary=summary,
        passed=result.passed and present == wanted,
        harm=Arrivals(result).harm_beyond(undelayed),
        versions=[
            rules.version
            for rules in map(rules_for, VERSIONS)
            if (rules.has_delay_plugin or not plugin) and all(plan.strategy.runs_on(rules) for plan in plans)
        ],
        needs=list(dict.fromkeys(plan.strategy.needs for plan in plans if plan.strategy.needs)),
        notes=[*variant.notes, *summary["notes"]],
        limits=[limit for each in run.arrangement.vhosts.values() for limit in each.setup.limits],
        replicated=all(plan.strategy.is_replicated(plan.job, plan.topology) for plan in plans),
        variant=variant,
    )


def _has_queues(run: Run, line: str) -> bool:
    """A line may name a queue that only one of the strategies declares."""
    expectation = parse_expectation(line)
    paths = [
        ".".join(split_path(path)) for path in (expectation.path, expectation.bound) if isinstance(path, str)
    ]
    naming, queues = Naming.of(run.cluster), run.cluster.history.queues
    return all(
        any(
            path.startswith(
                (f"queues.{naming.label(each.vhost, each.name)}.", f"vhosts.{each.vhost}.queues.{each.name}.")
            )
            for each in queues
        )
        for path in paths
        if path.startswith("queues.") or (path.startswith("vhosts.") and ".queues." in path)
    )


def _unmet(line: str) -> dict[str, Any]:
    return {
        "expect": line,
        "path": parse_expectation(line).path,
        "figure": None,
        "bound": None,
        "passed": False,
    }
