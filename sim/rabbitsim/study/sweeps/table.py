"""The outcomes of a study, as figures by point and by run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rabbitsim.errors import InputError
from rabbitsim.scenario import Scenario, expect
from rabbitsim.scenario.expect import figure_at
from rabbitsim.scenario.paths import split_path
from rabbitsim.study.sweeps.intervals import confidence_interval
from rabbitsim.study.sweeps.trial import Outcome

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
_NOT_FIGURES = {
    "format",
    "seed",
    "warmup",
    "queues",
    "queues_not_listed",
    "priorities",
    "finding_counts",
    "utilization",
}


@dataclass(frozen=True)
class SweepTable:
    """`settings` and `outcomes` have an entry for each point. `asked` are figures besides the usual ones."""

    scenario: Scenario
    settings: list[dict[str, Any]]
    outcomes: list[list[Outcome]]
    confidence: float = 0.95
    asked: Sequence[str] = ()

    @cached_property
    def summaries(self) -> list[dict[str, Any]]:
        return [outcome.summary for row in self.outcomes for outcome in row if outcome.summary is not None]

    @cached_property
    def chosen(self) -> list[str]:
        """The figures that were asked for, those of the `expect:` lines, and what autoscaled workers cost."""
        expected = (verdict["path"] for summary in self.summaries for verdict in summary["expectations"])
        return list(dict.fromkeys([*self.asked, *expected, *self.costs]))

    @cached_property
    def costs(self) -> list[str]:
        """The worker time of each consumer that has an autoscaler at some point."""
        varied = [".".join(split_path(path)) + "." for path in self.settings[0]]
        return [
            f"consumers.{name}.worker_seconds"
            for name, consumer in self.scenario.consumers.items()
            if consumer.autoscale or any(path.startswith(f"consumers.{name}.autoscale.") for path in varied)
        ]

    @cached_property
    def figures(self) -> list[str]:
        usual = (path for summary in self.summaries for path in _figures(summary, ""))
        return list(dict.fromkeys([*self.chosen, *usual]))

    def validate(self) -> None:
        """A mistake that no point escaped is bad input."""
        if not self.summaries:
            raise InputError(self.outcomes[0][0].error)
        for path in self.asked:
            if all(_figure(summary, path) is None for summary in self.summaries):
                figure_at(self.summaries[0], path)

    @cached_property
    def points(self) -> list[dict[str, Any]]:
        return [self._point(*each) for each in zip(self.settings, self.outcomes, strict=True)]

    def _point(self, settings: dict[str, Any], outcomes: list[Outcome]) -> dict[str, Any]:
        summaries = [outcome.summary for outcome in outcomes if outcome.summary is not None]
        figures = {}
        for path in self.figures:
            values = [value for summary in summaries if (value := _figure(summary, path)) is not None]
            figures[path] = confidence_interval(values, self.confidence)._asdict()
        verdicts = zip(*(summary["expectations"] for summary in summaries), strict=True)
        return {
            "settings": settings,
            "replications": len(summaries),
            "passed": all(map(passed, outcomes)),
            "figures": figures,
            "expectations": [
                {
                    "expect": runs[0]["expect"],
                    "path": runs[0]["path"],
                    "met": sum(run["passed"] for run in runs),
                    **({"overdue": True} if any("with_overdue" in run for run in runs) else {}),
                }
                for runs in verdicts
            ],
            "findings": _codes(summaries),
            "notes": list({note: None for summary in summaries for note in summary["notes"]}),
            "error": next((outcome.error for outcome in outcomes if outcome.error), None),
        }

    @cached_property
    def notes(self) -> list[str]:
        """Those that every run has, such as on a gap in an input file."""
        first = self.summaries[0]["notes"]
        return [note for note in first if all(note in summary["notes"] for summary in self.summaries)]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints and sweep.json holds."""
        first = self.summaries[0]
        return {
            "format": FORMAT,
            "name": self.scenario.name,
            "seed": self.scenario.seed,
            "rabbitsim": first["versions"]["rabbitsim"],
            "vary": list(self.settings[0]),
            "replications": len(self.outcomes[0]),
            "confidence": self.confidence,
            "warmup": self.scenario.warmup_us / 1e6,
            "chosen": self.chosen,
            "out_of_range": list(
                {note: None for each in self.summaries for note in each["profile"]["out_of_range"]}
            ),
            "notes": self.notes,
            "points": self.points,
        }

    def frame(self) -> "pd.DataFrame":
        """A row for each point."""
        rows = []
        for point in self.points:
            row = point["settings"] | {key: point[key] for key in ("replications", "passed")}
            for path, interval in point["figures"].items():
                row |= {
                    path: interval["mean"],
                    f"{path}_low": interval["low"],
                    f"{path}_high": interval["high"],
                }
            row |= {"notes": " ".join(point["notes"]), "finding_codes": ", ".join(point["findings"])}
            rows.append(row | {"error": point["error"]})
        return self._typed(rows, ("", "_low", "_high"))

    def runs_frame(self) -> "pd.DataFrame":
        """A row for each run."""
        rows = []
        for settings, outcomes in zip(self.settings, self.outcomes, strict=True):
            for number, outcome in enumerate(outcomes):
                summaries = [] if outcome.summary is None else [outcome.summary]
                row = settings | {"replication": number, "passed": passed(outcome)}
                row |= {path: _figure(outcome.summary or {}, path) for path in self.figures}
                notes = " ".join(note for summary in summaries for note in summary["notes"])
                row |= {"notes": notes, "finding_codes": ", ".join(_codes(summaries))}
                rows.append(row | {"error": outcome.error or None})
        return self._typed(rows, ("",))

    def _typed(self, rows: list[dict[str, Any]], endings: Sequence[str]) -> "pd.DataFrame":
        import pandas as pd

        figures = {path + ending: "float64" for path in self.figures for ending in endings}
        from rabbitsim.results.frame import TEXT

        return pd.DataFrame(rows).astype(figures | {"error": TEXT})

    def write_csv(self, path: Path) -> None:
        """The frame, with a quote mark before text that a spreadsheet would take for a formula."""

        def guarded(cell: Any) -> Any:
            return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

        self.frame().map(guarded).rename(columns=guarded).to_csv(path, index=False, errors="replace")


def passed(outcome: Outcome) -> bool:
    return outcome.summary is not None and expect.passed(outcome.summary)


def _codes(summaries: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(finding["code"] for summary in summaries for finding in summary["findings"]))


def _figure(summary: Mapping[str, Any], path: str) -> float | None:
    with suppress(InputError):  # one point may have a queue or a cost that another lacks
        return figure_at(summary, path)
    return None


def _figures(tree: Mapping[str, Any], above: str) -> Iterator[str]:
    for key, value in tree.items():
        if above or key not in _NOT_FIGURES:
            if isinstance(value, Mapping):
                yield from _figures(value, f"{above}{key}.")
            elif value is None or isinstance(value, int | float):
                yield above + key
