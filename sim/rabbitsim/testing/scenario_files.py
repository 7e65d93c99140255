"""pytest collects scenario files, with one test for each `expect:` line.

This is loaded with the plugin, so the simulator is imported only when such a test runs.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from rabbitsim.errors import InputError

_SETTING = "rabbitsim_scenarios"
_LARGEST = 5 << 20  # as much as a scenario file may hold
_TIMING = (
    "head-of-line-blocking backlog-growing priority-ineffective starvation consumer-timeout memory-alarm "
)
_TIMING += "plugin-overloaded queue-overloaded flow-control"
_EARLY = "delay-overflow delay-ignored delay-too-short"
_LOSS = "unroutable queue-expired-with-messages dead-letter-target-missing dead-letter-cycle lost-on-restart "
_LOSS += "delivery-limit queue-overflow endless-retry duplicate-delivery consumer-timeout "
_LOSS += "queue-down lost-in-crash unsynced-mirror-promoted node-never-returned repeated-after-crash"
# The findings that can explain a figure, by a step of its path.
_CAUSES = {"min": _EARLY, "early": _EARLY, "outcomes": _LOSS, "copies": _LOSS}
_CAUSES |= dict.fromkeys(["lateness", "late", "wait", "obsolete"], _TIMING)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(
        _SETTING,
        "glob patterns of the files to collect if they are rabbitsim scenarios with `expect:` lines",
        type="args",
        default=["*.yaml", "*.yml"],
    )


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> ScenarioFile | None:
    if (suffix := file_path.suffix.lower()) not in (".yaml", ".yml"):
        return None
    listed = any(map(file_path.with_suffix(suffix).match, parent.config.getini(_SETTING)))
    wanted = listed or parent.session.isinitpath(file_path)
    return ScenarioFile.from_parent(parent, path=file_path) if wanted and _is_scenario(file_path) else None


def _is_scenario(path: Path) -> bool:
    """Judged by its top-level keys without parsing it, so that nobody else's YAML is slow or an error."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_LARGEST).replace("\0", "").lstrip("\ufffd")  # so that keys in UTF-16 show too
    except OSError:
        return False
    start = "[{,]\\s*" if text.lstrip().startswith("{") else "^"

    def has(keys: str) -> bool:
        return re.search(f"""{start}["']?(?:{keys})["']? *:""", text, re.MULTILINE) is not None

    return "expect" in text and has("expect") and has("publishers") and has("queues|exchanges|definitions")


class ScenarioFile(pytest.File):
    def collect(self) -> Iterator[Expectation]:
        from rabbitsim.files.yaml import read_yaml

        try:
            document = read_yaml(self.path)
            lines = document.data.get("expect") or []
            if not isinstance(lines, list):
                raise document.error(["expect"], "expected a list here")
        except InputError as error:
            raise self.CollectError(str(error)) from None
        for index, text in enumerate(lines):
            line = document.line(["expect", index]) or 1
            yield Expectation.from_parent(self, name=str(text), index=index, line=line)

    @cached_property
    def outcome(self) -> Mapping[str, Any] | InputError:
        """The summary of the one run that its tests share."""
        from rabbitsim.results.result import run

        try:
            return run(self.path).summary
        except InputError as error:
            return error


class Expectation(pytest.Item):
    parent: ScenarioFile

    def __init__(self, *, index: int, line: int, **others: Any) -> None:
        super().__init__(**others)
        self._index = index
        self._line = line

    def runtest(self) -> None:
        summary = self.parent.outcome
        if isinstance(summary, InputError):
            pytest.fail(str(summary), pytrace=False)
        if cause := summary["cut_short"]:
            from rabbitsim.wording import printable

            why = (each["evidence"] for each in summary["findings"] if each["code"] == cause)
            pytest.fail(printable(f"The run was cut short ({cause}). {' '.join(why)}"), pytrace=False)
        verdict = summary["expectations"][self._index]
        if not verdict["passed"]:
            pytest.fail(_explanation(verdict, summary["findings"]), pytrace=False)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, pytest.fail.Exception):
            return f"{excinfo.value}\n\n{self.parent.nodeid}:{self._line}"
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self._line - 1, f"{self.path.name}: {self.name}"


def _explanation(verdict: Mapping[str, Any], findings: list[dict[str, Any]]) -> str:
    from rabbitsim.results.display import WITH_OVERDUE
    from rabbitsim.wording import printable

    def spelled(value: float | None) -> str:
        return (
            "absent from this run"
            if value is None
            else f"{value:,}"
            if isinstance(value, int)
            else f"{value:.9g}"
        )

    path = verdict.get("overdue_path", verdict["path"])
    steps = re.findall(r"[\w-]+", path)
    codes = next((_CAUSES[step].split() for step in reversed(steps) if step in _CAUSES), steps)
    related = [finding for finding in findings if finding["code"] in codes] or findings
    figure = spelled(verdict["figure"])
    if "with_overdue" in verdict:
        figure = f"at least {spelled(verdict['with_overdue'])} {WITH_OVERDUE}"
    lines = [
        f"{verdict['expect']} is not met: {path} is {figure}, "
        f"and the bound is {spelled(verdict['bound' if path == verdict['path'] else 'figure'])}"
    ]
    for finding in related[:5]:
        lines += ["", f"{finding['code']}: {finding['evidence']}", f"Remedy: {finding['remedy']}"]
    return "\n".join(map(printable, lines))
