"""`rabbitsim sweep`: run a grid of settings."""

import argparse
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


def add_study_arguments(parser: argparse.ArgumentParser) -> None:
    """The options that `sweep` and `size` share."""
    add_scenario_arguments(parser)
    parser.add_argument(
        "--replications",
        type=int,
        default=1,
        metavar="N",
        help="runs for each setting, each with another seed",
    )
    parser.add_argument(
        "--warmup", metavar="DURATION", help="leave this first part of the run out of the timings"
    )
    parser.add_argument(
        "--workers", type=int, metavar="N", help="local processes (default: one for each core)"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster instead")


def study_options(args: argparse.Namespace) -> dict[str, Any]:
    """How to run the points, as `sweep_table` and `size` both take it."""
    return {"replications": args.replications, "workers": args.workers, "scheduler": args.scheduler}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="PATH=VALUES",
        help="as in consumers.notifier.count=1,2,4 or =1..8; repeat it for a grid",
    )
    add_study_arguments(parser)
    parser.add_argument(
        "--confidence", type=float, default=0.95, metavar="LEVEL", help="the confidence level (default: 0.95)"
    )
    parser.add_argument(
        "--figure", action="append", default=[], metavar="PATH", help="also show this figure of the summary"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="write sweep.json, sweep.csv and report.html here"
    )


def execute(args: argparse.Namespace) -> int:
    from rabbitsim.study.sweeps.axes import parse_axis
    from rabbitsim.study.sweeps.sweep import study_scenario, sweep_table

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
            confidence=args.confidence,
            figures=args.figure,
            out=args.out,
            progress=advance,
            **study_options(args),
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
    """`SweepTable.to_dict()` as a table, followed by the errors and notes."""
    from rabbitsim.study.sweeps import cells

    print_text(cells.title(document), "bold")
    print_table(*cells.table(document))
    for point in document["points"]:
        if point["error"]:
            print_text(f"\n{cells.place(point)}: {point['error']}", "red")
    for note in cells.notes(document):
        print_text(f"\nNote: {note}", "dim")
