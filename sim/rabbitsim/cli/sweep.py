"""`rabbitsim sweep`: run a grid of settings."""

import argparse
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rabbitsim.cli.output import (
    add_scenario_arguments,
    overrides,
    print_json,
    print_table,
    print_text,
    progress,
)
from rabbitsim.errors import InputError, shown
from rabbitsim.units import format_duration

_USUAL = ("lateness.p50", "lateness.p99", "outcomes.acked")
_TIMES = re.compile(r"(.*\.)?(lateness\.\w+|wait\.\w+\.\w+)|duration|last_accepted|blocked\.\w+")


def add_study_arguments(parser: argparse.ArgumentParser) -> None:
    """The options that `sweep` and `size` share."""
    add_scenario_arguments(parser)
    parser.add_argument("--replications", type=int, default=1, metavar="N", help="seeds to run at each point")
    parser.add_argument("--warmup", metavar="DURATION", help="leave this first stretch out of the timings")
    parser.add_argument(
        "--workers", type=int, metavar="N", help="local processes (default: one for each core)"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster instead")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="PATH=VALUES",
        help="as in consumers.notifier.count=1,2,4 or =1..8; repeat it for a grid",
    )
    add_study_arguments(parser)
    parser.add_argument("--confidence", type=float, default=0.95, metavar="LEVEL", help="default: 0.95")
    parser.add_argument(
        "--figure", action="append", default=[], metavar="PATH", help="also show this figure of the summary"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="write sweep.json, sweep.csv and report.html here"
    )


def execute(args: argparse.Namespace) -> int:
    from rabbitsim.study.axes import parse_axis
    from rabbitsim.study.sweeping import study_scenario, sweep_table

    vary = {}
    for path, values in map(parse_axis, args.vary):
        if values is None or path in vary:
            raise InputError(f"--vary {shown(path)}: give it once, with its values, as in {path}=1,2,4")
        vary[path] = values
    scenario = study_scenario(args.scenario, overrides(args), args.warmup)
    with progress(scenario.name) as advance:
        document = sweep_table(
            scenario,
            vary,
            replications=args.replications,
            confidence=args.confidence,
            figures=args.figure,
            workers=args.workers,
            scheduler=args.scheduler,
            out=args.out,
            progress=advance,
        ).to_dict()
    if args.json:
        print_json(document)
    else:
        print_points(document)
        if args.out:
            print_text(f"\nSaved in {args.out}")
    points = document["points"]
    return (
        0 if any(point["passed"] for point in points) and not any(point["error"] for point in points) else 1
    )


def print_points(document: Mapping[str, Any]) -> None:
    """`Table.to_dict()` as a table, followed by the errors."""
    points, replications = document["points"], document["replications"]
    method = f"means of {replications:,} runs, with {100 * document['confidence']:g}% confidence intervals"
    if replications == 1:
        method = "one run a point; --replications gives confidence intervals"
    print_text(f"{document['name']}: {method}", "bold")
    figures = list(dict.fromkeys([*document["chosen"], *_USUAL]))[: max(len(_USUAL), len(document["chosen"]))]
    rows = [
        [
            *point["settings"].values(),
            *(_cell(path, point["figures"][path]) for path in figures),
            _verdict(point),
            ", ".join(point["findings"]),
        ]
        for point in points
    ]
    print_table([*document["vary"], *figures, "expect", "findings"], rows)
    for point in points:
        if point["error"]:
            where = ", ".join(f"{path}={value}" for path, value in point["settings"].items())
            print_text(f"\n{where}: {point['error']}", "red")
    for note in document["out_of_range"][:3]:
        print_text(f"\nNote: {note}", "dim")


def _cell(path: str, interval: Mapping[str, float | None]) -> str:
    def spelled(value: float) -> str:
        if _TIMES.fullmatch(path):
            return format_duration(value)
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

    mean, high = interval["mean"], interval["high"]
    if mean is None:
        return "-"
    return spelled(mean) if high is None or high == mean else f"{spelled(mean)} ± {spelled(high - mean)}"


def _verdict(point: Mapping[str, Any]) -> str:
    runs = point["replications"]
    if point["error"]:
        return "error"
    if point["passed"]:
        return "met" if point["expectations"] else ""
    worst = min(point["expectations"], key=lambda verdict: verdict["met"])
    return f"not {worst['expect']}" + (f" in {runs - worst['met']} of {runs}" if runs > 1 else "")
