"""What `compare` found."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from rabbitsim.collector import collecting_afterwards
from rabbitsim.core import VERSIONS
from rabbitsim.errors import InputError, shown, suggestion
from rabbitsim.files.outputs import REPORT, as_json, write_files
from rabbitsim.results.result import Result
from rabbitsim.scenario import Scenario
from rabbitsim.scenario.clients import DelayWith
from rabbitsim.simulation import simulate
from rabbitsim.study.comparing.handover import handover_files
from rabbitsim.study.comparing.trial import PERCENTILES, Trial
from rabbitsim.units import format_duration
from rabbitsim.wording import counted, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FORMAT = 1


@dataclass(frozen=True, repr=False)
class Comparison:
    """The same messages under several delay strategies. It comes from `compare`."""

    scenario: Scenario
    trials: dict[str, Trial]
    skipped: dict[str, str]
    """Why each of the other strategies does not apply."""
    choices: dict[str, DelayWith]
    """Each strategy as it was asked for."""
    notes: list[str]

    @property
    def strategies(self) -> dict[str, dict[str, Any]]:
        """Each strategy's summary."""
        return {name: trial.summary for name, trial in self.trials.items()}

    @property
    def table(self) -> pd.DataFrame:
        """A row for each strategy. Lateness is in seconds."""
        rows = {name: trial.row for name, trial in self.trials.items()}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("strategy")

    @property
    def meeting(self) -> list[str]:
        """The safe strategies that meet every `expect:` line, from the cheapest to run."""
        return [trial.name for trial in self._acceptable] if self.scenario.expect else []

    @property
    def recommended(self) -> str | None:
        """The first of `meeting` that the newest RabbitMQ can run."""
        return next((name for name in self.meeting if self.trials[name].lasts), None)

    @property
    def passed(self) -> bool:
        """Whether some strategy is safe and meets every `expect:` line."""
        return bool(self._acceptable)

    @property
    def _acceptable(self) -> list[Trial]:
        trials = [trial for trial in self.trials.values() if trial.passed and trial.safe]
        return sorted(trials, key=lambda trial: trial.cost)

    @collecting_afterwards()
    def result(self, strategy: str) -> Result:
        """The whole result under one strategy. It is run again, since a comparison keeps no messages."""
        if strategy not in self.trials:
            why = self.skipped.get(strategy) or suggestion(strategy, self.trials)
            raise InputError(f"{shown(strategy)} was not run: {why}")
        variant = self.trials[strategy].variant
        return Result.from_run(simulate(variant.scenario, variant.traffic))

    def to_dict(self) -> dict[str, Any]:
        """What `rabbitsim compare --json` prints."""
        first, *others = self.trials.values()
        return {
            "format": FORMAT,
            "name": self.scenario.name,
            "strategies": self.strategies,
            "table": {name: trial.row | {"remarks": trial.remarks} for name, trial in self.trials.items()},
            "skipped": self.skipped,
            "notes": [*self.notes, *(note for note in first.notes if all(note in t.notes for t in others))],
            "meeting": self.meeting,
            "recommended": self.recommended,
            "objections": self.objections,
        }

    def export(self, folder: str | os.PathLike[str]) -> list[Path]:
        """For each strategy, write NAME.json, which holds what it adds, and NAME.txt, which has the steps."""
        texts: dict[str, str] = {}
        for trial in self.trials.values():
            texts |= handover_files(trial)
        return write_files(folder, texts, self.scenario.input_files())

    def plot(self, figure: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Draw each strategy's range of lateness, or else one `figure` of the summary, such as "peak_queues"."""
        from rabbitsim.results.plots.comparison import draw

        return draw(self.strategies, figure, ax, rejected=self.objections)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `comparison.json` and `report.html` to `folder`."""
        from rabbitsim.study.comparing.report import comparison_page

        write_files(folder, {"comparison.json": as_json(self.to_dict()), REPORT: comparison_page(self).write})

    @property
    def title(self) -> str:
        summary = next(iter(self.trials.values())).summary
        return (
            f"{summary['name']}: {counted(summary['published'])} on RabbitMQ {summary['versions']['rabbitmq']}, "
            f"profile {summary['profile']['name']}"
        )

    def cells(self) -> tuple[list[str], list[list[str]]]:
        """The table's header and rows, as people read them. Harm comes first, where a narrow screen shows it."""
        rows = []
        for name, trial in self.trials.items():
            row = trial.row
            rows.append(
                [
                    name,
                    *(f"{row[each]:,}" for each in ("early", "lost", "duplicated")),
                    *(format_duration(row[each]) for each in PERCENTILES),
                    *(f"{row[each]:,}" for each in ("late", "peak_delayed", "peak_queues")),
                    "-" if row["writes_per_message"] is None else f"{row['writes_per_message']:,.1f}",
                    " ".join(trial.versions),
                ]
            )
        header = ["strategy", "early", "lost", "twice", "lateness p50", *PERCENTILES[1:], "late"]
        return [*header, "peak held", "queues", "writes/msg", "runs on"], rows

    @property
    def objections(self) -> dict[str, str]:
        """Why each strategy that was run, and is not safe or misses an expectation, is ruled out."""
        return {name: trial.objection for name, trial in self.trials.items() if trial.objection}

    @property
    def advice(self) -> str:
        """The conclusion in a few words."""
        if self.recommended:
            return f"Recommended: {self.recommended}"
        if self.meeting:
            return f"Only {' and '.join(self.meeting)} is suitable, and RabbitMQ {VERSIONS[-1]} cannot run it"
        if self.passed:
            return "Add `expect:` lines, such as `lateness.p99 < 1s`, to get a recommendation"
        if not any(trial.safe for trial in self.trials.values()):
            return "No strategy is safe"
        return "No safe strategy meets the expectations"

    @property
    def ranking(self) -> str:
        """Those that are not ruled out, each with what it asks besides the broker."""
        names = []
        for trial in self._acceptable:
            catches = [f"needs {need}" for need in trial.needs]
            catches += [] if trial.replicated else ["not replicated"]
            catches += [] if trial.lasts else [f"not on {VERSIONS[-1]}"]
            names.append(trial.name + (f" ({'; '.join(catches)})" if catches else ""))
        what = "Safe and meeting the expectations" if self.scenario.expect else "Safe"
        return f"{what}, cheapest to run first: {', '.join(names)}." if names else ""

    @property
    def conclusion(self) -> str:
        """Why each strategy is ruled out, which are left, and the advice. Each has a line."""
        lines = [f"{name} is ruled out. {why}" for name, why in self.objections.items()]
        return "\n".join(filter(None, [*lines, self.ranking, f"{self.advice}."]))

    def remarks(self) -> tuple[list[str], dict[str, list[str]]]:
        """What holds for several strategies, and the rest by strategy."""
        each = {name: trial.remarks for name, trial in self.trials.items()}
        first = next(iter(each.values())) if len(each) > 1 else []
        shared = [line for line in first if all(line in lines for lines in each.values())]
        sharers: dict[str, list[str]] = {}
        for name, trial in self.trials.items():
            for note in dict.fromkeys(trial.notes):
                sharers.setdefault(note, []).append(name)
        common = {note: names for note, names in sharers.items() if names[1:] and note not in shared}
        told = {*shared, *common}
        own = {name: [line for line in lines if line not in told] for name, lines in each.items()}
        return [*self.notes, *shared, *(f"For {', '.join(names)}: {n}" for n, names in common.items())], own

    def __repr__(self) -> str:
        header, rows = self.cells()
        table = pd.DataFrame(rows, columns=header).to_string(index=False).splitlines()
        shared, own = self.remarks()
        remarks = [f"{name}: {' '.join(lines)}" for name, lines in own.items() if lines]
        skipped = [f"{name} does not apply: {reason}." for name, reason in self.skipped.items()]
        lines = [self.title, *table, *remarks, *skipped, *shared, *self.conclusion.split("\n")]
        return "\n".join(map(printable, lines))
