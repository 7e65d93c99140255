"""`rabbitsim bench`: time the simulator on this machine."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from rabbitsim.cli.output import add_json_argument, print_json, print_table, print_text, progress
from rabbitsim.files.outputs import check_files

if TYPE_CHECKING:
    from rabbitsim.bench import Report

SUITES = ("timer", "priority", "end-to-end", "other")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--quick",
        action="store_true",
        help="smaller sizes, in under a minute",
    )
    add("--goals", action="store_true", help="only the cases that the goals need")
    add(
        "--only",
        action="append",
        default=[],
        metavar="PATTERN",
        help=f"a suite ({', '.join(SUITES)}), a case, or CASE/SIZE/SUBJECT with *; may be repeated",
    )
    add(
        "--size",
        type=int,
        metavar="N",
        help="use N messages in place of a million, and scale the other sizes",
    )
    add("--clock", choices=["wall", "cpu"], default="wall", help="cpu suits a busy machine (default: wall)")
    add("--compare", type=Path, metavar="EARLIER.json", help="show what changed since an earlier run")
    add("--out", type=Path, metavar="DIR", help="write bench.json and the plots here")
    add_json_argument(parser)


def execute(args: argparse.Namespace) -> int:
    from rabbitsim import bench
    from rabbitsim.bench.report import FILE

    # Both are looked at now, and not after the run.
    earlier = bench.load(args.compare) if args.compare else None
    inputs = [args.compare, args.compare / FILE] if args.compare else []
    check_files(args.out, [FILE, *(f"{suite}.png" for suite in SUITES)], inputs)
    with progress("bench") as advance:
        report = bench.run(
            args.only,
            quick=args.quick,
            goals_only=args.goals,
            size=args.size,
            clock=args.clock,
            progress=advance,
        )
    try:
        if args.out:
            report.save(args.out)
    finally:
        if args.json:
            changes = {"changes": report.compared_with(earlier).to_dict("records")} if earlier else {}
            print_json(report.to_dict() | changes)
        else:
            _print_report(report, earlier)
    if args.out and not args.json:
        print_text(f"\nSaved in {args.out}")
    return 1 if report.wrong_answers else 0


def _print_report(report: "Report", earlier: "Report | None") -> None:
    from rabbitsim.bench import tables

    print_text(report.title, "bold")
    notes = report.notes
    shown = [tables.suite_table(suite, report.measurements) for suite in report.suites]
    if earlier:
        shown.append(tables.changes_table(report.compared_with(earlier)))
        if not shown[-1].rows:
            notes.append("The earlier run has none of these cases at these sizes, so nothing was compared.")
        elif earlier.title != report.title:
            notes.append(f"The earlier run's setting was different: {earlier.title}")
    for table in [*shown, tables.goals_table(report.goals)]:
        if table.rows:
            print_text(f"\n{table.title}", "bold")
            print_table(table.header, table.rows)
    for note in notes:
        print_text(f"\n{note}", "yellow")
    for name, problem in report.wrong_answers.items():
        print_text(f"\nWrong answer from {name}: {problem}", "bold red")
