"""`SweepTable.to_dict()` as people read it, at the prompt and in the report."""

from collections.abc import Mapping
from typing import Any

from rabbitsim.results.figure_text import figure_text
from rabbitsim.wording import counted

Tree = Mapping[str, Any]
_MOST_NOTES = 3
_USUAL = ("lateness.p50", "lateness.p99", "outcomes.acked")


def title(document: Tree) -> str:
    replications = document["replications"]
    method = f"means of {replications:,} runs, with {100 * document['confidence']:g}% confidence intervals"
    if replications == 1:
        method = "one run for each point; --replications gives confidence intervals"
    return f"{document['name']}: {method}"


def figures(document: Tree) -> list[str]:
    """The chosen ones, filled up with the usual ones."""
    return list(dict.fromkeys([*document["chosen"], *_USUAL]))[: max(len(_USUAL), len(document["chosen"]))]


def table(document: Tree) -> tuple[list[str], list[list[str]]]:
    """The header and the rows."""
    paths = figures(document)
    rows = [
        [
            *(f"{value:,}" if type(value) is int else str(value) for value in point["settings"].values()),
            *(_cell(path, point["figures"][path]) for path in paths),
            _verdict(point),
            ", ".join(point["findings"]),
        ]
        for point in document["points"]
    ]
    return [*document["vary"], *paths, "expect", "findings"], rows


def place(point: Tree) -> str:
    return ", ".join(f"{path}={value}" for path, value in point["settings"].items()) or "the only point"


def notes(document: Tree) -> list[str]:
    """Those of every run, and then the first of those that only some points have. Passing points come first."""
    places: dict[str, list[str]] = {}
    for point in sorted(document["points"], key=lambda point: not point["passed"]):
        for note in point["notes"]:
            if note not in document["notes"]:
                places.setdefault(note, []).append(place(point))
    own = [
        f"At {first}{' and ' + counted(len(others), 'other point') if others else ''}: {note}"
        for note, (first, *others) in places.items()
    ]
    if hidden := len(own[_MOST_NOTES:]):
        own[_MOST_NOTES:] = [f"The JSON has {counted(hidden, 'more note')}, with their points."]
    return [*document["out_of_range"][:_MOST_NOTES], *document["notes"], *own]


def _cell(path: str, interval: Tree) -> str:
    mean, high = interval["mean"], interval["high"]
    spread = "" if mean is None or high in (None, mean) else f" ± {figure_text(path, high - mean)}"
    return figure_text(path, mean) + spread


def _verdict(point: Tree) -> str:
    runs = point["replications"]
    if point["error"]:
        return "error"
    if point["passed"]:
        return "met" if point["expectations"] else ""
    worst = min(point["expectations"], key=lambda verdict: verdict["met"])
    why = " (overdue copies are pending)" if worst.get("overdue") else ""
    return f"not {worst['expect']}{why}" + (f" in {runs - worst['met']} of {runs}" if runs > 1 else "")
