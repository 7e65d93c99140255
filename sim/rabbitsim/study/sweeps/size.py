"""Find the least value of a setting that meets a scenario's expectations."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

from rabbitsim.errors import InputError, shown
from rabbitsim.scenario import Scenario
from rabbitsim.scenario.autoscale import MOST_CONSUMERS
from rabbitsim.scenario.clients import MOST_PREFETCH
from rabbitsim.scenario.expect import parse_expectation
from rabbitsim.scenario.load import ScenarioSource
from rabbitsim.scenario.paths import split_path
from rabbitsim.study.sweeps import cells, utilization
from rabbitsim.study.sweeps.axes import axis_values, label
from rabbitsim.study.sweeps.runner import Progress, Runner
from rabbitsim.study.sweeps.sweep import study_scenario
from rabbitsim.study.sweeps.table import SweepTable, passed
from rabbitsim.study.sweeps.trial import Outcome
from rabbitsim.units import Duration
from rabbitsim.wording import printable

if TYPE_CHECKING:
    import pandas as pd

WHOLE_NUMBERS = range(1, 2**30 + 1)
MOST_TRIED_IN_TURN = 16


@dataclass(frozen=True, repr=False)
class Sizing:
    """The answer of `size`."""

    path: str
    value: Any
    """The smallest value that meets every `expect:` line in every replication, or None if none does."""
    table: SweepTable
    minimize: str | None = None
    """If it is set, `value` is instead the one that meets them with the least of this figure."""

    @property
    def passed(self) -> bool:
        """Whether a value was found."""
        return any(point["passed"] for point in self.table.points)

    @property
    def frame(self) -> "pd.DataFrame":
        """The values that were tried, as `sweep` gives them."""
        return self.table.frame()

    @property
    def utilization(self) -> dict[str, dict[str, Any]]:
        """How busy each consumer is at the answer, in its busiest replication."""
        best = _best(self.table, self.minimize)
        outcomes = [] if best is None else self.table.outcomes[best]
        return utilization.busiest([each.summary["utilization"] for each in outcomes if each.summary])

    @property
    def warnings(self) -> list[str]:
        """For each consumer that keeps up only because the traffic stops, or that has no reserve."""
        return list(utilization.warnings(self.utilization))

    @property
    def notes(self) -> list[str]:
        """What the runs say of their input and their limits, such as a gap in a file of rates."""
        return cells.notes(self.table.to_dict())

    def __repr__(self) -> str:
        lines = [f"Sizing(path={self.path!r}, value={self.value!r}, minimize={self.minimize!r})"]
        lines += [f"Note: {note}" for note in self.notes] + [f"Warning: {each}" for each in self.warnings]
        return "\n".join(map(printable, lines))

    def to_dict(self) -> dict[str, Any]:
        """What `rabbitsim size --json` prints."""
        best = _best(self.table, self.minimize)
        value = None if best is None else self.table.settings[best][self.path]
        answer = {"path": self.path, "value": value, "passed": self.passed, "minimize": self.minimize}
        answer |= {"utilization": self.utilization, "warnings": self.warnings}
        return answer | self.table.to_dict()


@dataclass(frozen=True)
class _Bracket:
    """Positions among `count` candidates: the last known to fail, and the first known to pass."""

    count: int
    failing: int
    passing: int

    def probe(self) -> int | None:
        """The position to try next: few candidates in turn, and many by doubling and then halving."""
        if self.passing - self.failing == 1:
            return None
        if self.count <= MOST_TRIED_IN_TURN:
            return self.failing + 1
        if self.passing == self.count:
            return min(max(0, 2 * self.failing + 1), self.count - 1)
        return (self.failing + self.passing) // 2

    def after(self, position: int, passes: bool) -> "_Bracket":
        return _Bracket(self.count, *((self.failing, position) if passes else (position, self.passing)))

    def likely_probes(self) -> Iterator[int]:
        """The next probe, and then those that may follow it, to keep spare cores busy."""
        brackets = deque([self])
        while brackets:
            bracket = brackets.popleft()
            if (position := bracket.probe()) is not None:
                yield position
                brackets += [bracket.after(position, False), bracket.after(position, True)]


def size(
    source: ScenarioSource,
    vary: str,
    values: Iterable[Any] | None = None,
    *,
    minimize: str | None = None,
    replications: int = 1,
    overrides: Mapping[str, Any] | None = None,
    warmup: Duration | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    progress: Progress | None = None,
) -> Sizing:
    """The smallest value at the dotted path `vary` that meets every `expect:` line in every replication.

    `values` are the candidates, from least to greatest; by default the whole numbers from 1. Among more than 16,
    the search assumes that a greater value never does worse. With `minimize`, a figure such as
    `consumers.notifier.worker_seconds`, all the `values` are tried, and of those that meet the lines the one with the
    least of that figure is chosen. The other arguments are those of `sweep`.
    """
    scenario = study_scenario(source, overrides, warmup)
    if not isinstance(vary, str):
        raise InputError(f"`vary` is {shown(vary)}; give one path, such as consumers.notifier.count")
    if not scenario.expect:
        raise scenario.error((), "sizing needs an `expect:` line to meet, such as `lateness.p99 < 5s`")
    if minimize is not None:
        if values is None:
            raise InputError(f"to minimize a figure, list the values to try, as in {vary}=5,10,20,50")
        parse_expectation(f"{minimize} >= 0").check_paths()
        values = axis_values(vary, values)
    candidates = _open_range(scenario, vary) if values is None else _candidates(vary, values)
    with Runner(scenario, [vary], replications, workers, scheduler, None) as runner:
        if minimize is None:
            tried = _search(runner, vary, candidates, values is None, progress)
        else:
            tried = dict(
                enumerate(runner.run([runner.points.at({vary: each}) for each in candidates], progress))
            )
        positions = sorted(tried)
        labels = [{vary: label(candidates[position], position)} for position in positions]
        table = SweepTable(
            scenario,
            labels,
            [tried[position] for position in positions],
            asked=[minimize] if minimize else [],
        )
        if not table.summaries and values is None:
            raise InputError(
                f"{tried[0][0].error}\nWithout a list of values, sizing tries 1, 2, 3 and so on."
            )
        table.validate()
    best = _best(table, minimize)
    return Sizing(vary, None if best is None else candidates[positions[best]], table, minimize)


def _best(table: SweepTable, minimize: str | None) -> int | None:
    """The number of the point that is the answer."""

    def cost(number: int) -> float:
        mean = table.points[number]["figures"][minimize]["mean"] if minimize else None
        return math.inf if mean is None else mean

    return min(
        (number for number, point in enumerate(table.points) if point["passed"]), key=cost, default=None
    )


def _open_range(scenario: Scenario, path: str) -> range:
    """The whole numbers that the setting can take. An autoscaler's `min` and `max` bound each other."""
    for name, consumer in scenario.consumers.items():
        ranges = {"count": range(1, MOST_CONSUMERS + 1), "prefetch": range(1, MOST_PREFETCH + 1)}
        if rule := consumer.autoscale:
            least = max(1, rule.min, *(each.min for each in rule.schedule))
            ranges |= {
                "autoscale.min": range(rule.max + 1),
                "autoscale.max": range(least, MOST_CONSUMERS + 1),
            }
        for key, numbers in ranges.items():
            if ".".join(split_path(path)) == f"consumers.{name}.{key}":
                return numbers
    return WHOLE_NUMBERS


def _candidates(path: str, values: Iterable[Any]) -> Sequence[Any]:
    if isinstance(values, range) and values:
        return values if values.step > 0 else values[::-1]
    listed = axis_values(path, values)
    return sorted(listed) if all(isinstance(value, int | float) for value in listed) else listed


def _search(
    runner: Runner, path: str, candidates: Sequence[Any], open_ended: bool, progress: Progress | None
) -> dict[int, list[Outcome]]:
    """The outcomes on the search's path. What was run ahead and not needed is left out, so cores change nothing."""
    bracket = _Bracket(len(candidates), -1, len(candidates))
    known: dict[int, list[Outcome]] = {}
    tried: dict[int, list[Outcome]] = {}
    while (position := bracket.probe()) is not None:
        if position not in known:
            unknown = (each for each in bracket.likely_probes() if each not in known)
            batch = list(islice(unknown, max(1, runner.backend.width // runner.replications)))
            points = [runner.points.at({path: candidates[each]}) for each in batch]
            known |= zip(batch, runner.run(points), strict=True)
        outcomes = tried[position] = known[position]
        if open_ended and any(outcome.error for outcome in outcomes):
            break  # past what the setting or the machine takes
        bracket = bracket.after(position, all(map(passed, outcomes)))
        if progress is not None:
            progress(len(tried) / (len(tried) + max(0, bracket.failing).bit_length() + 1))
    return tried
