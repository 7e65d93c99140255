"""`expect:` lines: a path in the summary, a comparison and a bound."""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

from rabbitsim.errors import InputError, shown, suggestion
from rabbitsim.files.yaml import scalar
from rabbitsim.scenario import outline
from rabbitsim.scenario.paths import matching_keys, split_path
from rabbitsim.units import duration_us

if TYPE_CHECKING:
    from rabbitsim.scenario.model import Scenario

_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_LINE = re.compile(r"""((?:"[^"]*"|[^<>=!"])+)([<>=!]+)((?:"[^"]*"|[^<>=!"])+)""")
# With a single comma it could be a decimal.
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(,[0-9]{3}){2,}")
_TIMING = re.compile(r"(.*\.)?((lateness|end_to_end)\.\w+|wait\.(queue|buffer)\.(mean|max)|late)")
_LONGEST_LINE = 1000


@dataclass(frozen=True)
class Expectation:
    """A parsed line. `bound` is a number, in seconds if `is_duration`, or the path of another figure."""

    line: str
    path: str
    comparison: str
    bound: float | str
    is_duration: bool = False

    @property
    def limited_times(self) -> list[tuple[str, float | str]]:
        """Each figure of how late messages are, or how long they take, that it keeps down, with its limit."""
        sides: list[tuple[float | str, float | str]] = []
        if self.comparison in ("<", "<=", "=="):
            sides.append((self.path, self.bound))
        if self.comparison in (">", ">=", "=="):
            sides.append((self.bound, self.path))
        return [(low, high) for low, high in sides if isinstance(low, str) and _is_timing(low)]

    def check_paths(self) -> None:
        """Refuse what the summary of no run can answer. The names of queues and findings must wait for the run."""
        figure = _outlined(self.path)
        if self.is_duration and isinstance(figure, int):
            raise InputError(f"{self.path} is a count, so its bound takes no unit")
        if isinstance(self.bound, str):
            _outlined(self.bound)

    def check(self, summary: Mapping[str, Any], at_least: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The verdict, as the summary holds it. A figure that the run did not produce is None, and fails.

        So does every line of a run that was cut short, since its figures tell of only a part. `at_least` is the
        summary with the overdue copies counted, and a limit on time must hold there too.
        """
        figure = figure_at(summary, self.path)
        bound = figure_at(summary, self.bound) if isinstance(self.bound, str) else self.bound
        passed = figure is not None and bound is not None and _COMPARISONS[self.comparison](figure, bound)
        verdict = {
            "expect": self.line,
            "path": self.path,
            "figure": figure,
            "bound": bound,
            "passed": bool(passed) and not summary.get("cut_short"),
        }
        if at_least is None or not (passed or figure is None or bound is None):
            return verdict
        for path, side in self.limited_times:
            least = figure_at(at_least, path)
            limit = (
                figure_at(at_least if _is_timing(side) else summary, side) if isinstance(side, str) else side
            )
            if (
                least is not None
                and limit is not None
                and (least > limit if "=" in self.comparison else least >= limit)
            ):
                return verdict | {"passed": False, "with_overdue": least, "overdue_path": path}
        return verdict


def _is_timing(path: str) -> bool:
    return bool(_TIMING.fullmatch(".".join(split_path(path))))


def limits_time(scenario: "Scenario") -> bool:
    return any(parse_expectation(line).limited_times for line in scenario.expect)


def parse_expectation(line: str) -> Expectation:
    """Read a line such as `lateness.p99 < 1s` or `outcomes.acked == published`."""
    found = _LINE.fullmatch(line) if len(line) <= _LONGEST_LINE else None
    if not found:
        raise InputError("write one figure, one comparison and one bound, as in `lateness.p99 < 1s`")
    path, comparison, bound = (part.strip() for part in found.groups())
    if comparison not in _COMPARISONS:
        raise InputError(f"{shown(comparison)} is not a comparison; use one of {' '.join(_COMPARISONS)}")
    if bound[:1].isalpha():
        return Expectation(line, path, comparison, bound)
    digits = bound.replace(",", "") if _GROUPED.fullmatch(bound) else bound
    if isinstance(number := scalar(digits), int | float):
        return Expectation(line, path, comparison, number + 0)
    if not bound[-1:].isalpha():
        raise InputError(
            f"{shown(bound)} is not a bound; write a number such as 1_000, a duration or another figure"
        )
    seconds = duration_us(bound.removeprefix("-")) / 1e6
    return Expectation(line, path, comparison, -seconds if bound[0] == "-" else seconds, is_duration=True)


def check_expectations(
    scenario: "Scenario", summary: Mapping[str, Any], at_least: Mapping[str, Any] | None = None
) -> list[dict[str, Any]]:
    """The verdict on each `expect:` line. One that names no figure of the summary is bad input."""
    verdicts = []
    for index, line in enumerate(scenario.expect):
        try:
            verdicts.append(parse_expectation(line).check(summary, at_least))
        except InputError as error:
            raise scenario.error(("expect", index), str(error)) from None
    return verdicts


def passed(summary: Mapping[str, Any]) -> bool:
    """Whether the run came to its end, and every `expect:` line holds."""
    return not summary.get("cut_short") and all(verdict["passed"] for verdict in summary["expectations"])


def figure_at(summary: Mapping[str, Any], path: str) -> float | None:
    """The number at a dotted path of the summary. A list, such as `findings`, stands for its length."""
    value = _descend(summary, split_path(path), [])
    if isinstance(value, Mapping):
        raise InputError(f"{path} holds several figures. {suggestion('', value)}")
    if isinstance(value, list):
        return len(value)
    if value is not None and not isinstance(value, Real):
        raise InputError(f"{path} is not a number")
    figure: Any = value
    return figure if figure == figure else None


def _outlined(path: str) -> float | None:
    section, *steps = split_path(path)
    if (group := outline.GROUPS.get(section)) is None or len(steps) < 2:
        return figure_at(outline.SUMMARY, path)
    # A name may have dots, so it may end at any step. The error is that of the likeliest reading.
    errors = []
    for end in sorted(range(1, len(steps)), key=lambda end: (steps[end] not in group, -end)):
        try:
            return figure_at({section: {".".join(steps[:end]): group}}, path)
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _descend(value: Any, steps: list[str], above: list[str]) -> Any:
    if not steps or value is None:
        return value
    if not isinstance(value, Mapping):
        raise InputError(f"{'.'.join(above)} is a single figure, with no {shown(steps[0])} inside it")
    if not (matches := matching_keys(value, steps)):
        if not above and steps[0] in outline.WITH_COSTS:
            raise InputError(
                f"`profile: ideal` gives no {shown(steps[0])}; use a cost profile, such as `reference`"
            )
        place = ".".join(above) or "the summary"
        raise InputError(f"{place} has no {shown(steps[0])}. {suggestion(steps[0], value)}")
    # With queues `orders` and `orders.ready`, the longest name may leave no step for a figure.
    key, rest = next((m for m in matches if m[1] or not isinstance(value[m[0]], Mapping)), matches[0])
    return _descend(value[key], rest, [*above, str(key)])
