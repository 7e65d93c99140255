"""`rabbitsim verify`: play a scenario on a real broker, and show simulated beside real."""

import argparse
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rabbitsim.cli.live_options import add_broker_arguments, say, take_address
from rabbitsim.cli.output import (
    add_scenario_arguments,
    overrides,
    print_json,
    print_table,
    print_text,
    progress,
)
from rabbitsim.errors import InputError
from rabbitsim.files.outputs import check_files
from rabbitsim.live.address import without_logins
from rabbitsim.units import format_duration
from rabbitsim.wording import counted

_SIDES = ("simulated", "real")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scenario_arguments(parser)
    add_broker_arguments(parser)
    parser.add_argument("--scale", type=float, default=1.0, metavar="N", help="divide every time by N")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="write the figures, the plot and the messages here"
    )


def execute(args: argparse.Namespace) -> int:
    from rabbitsim.live.node import RealNode
    from rabbitsim.scenario import load_scenario

    address = take_address(args)
    if "://" in args.scenario:
        raise InputError(f"{without_logins(args.scenario)} is a URL, in the place of the scenario")
    if not 1 <= args.scale < math.inf:
        raise InputError(f"--scale is {args.scale:g}. It divides every time, and must be 1 or more.")
    scenario = load_scenario(args.scenario, overrides(args))
    from rabbitsim.live.verify.verification import FILES, verify

    check_files(args.out, FILES, scenario.input_files())
    with progress(scenario.name) as advance:
        verification = verify(scenario, RealNode.inspect(address), args.scale, say, advance)
    # Shown first, because a real run is not quickly repeated if the save fails.
    (print_json if args.json else _print_report)(verification.report)
    if args.out:
        verification.save(args.out)
    if not args.json:
        print_text(
            f"\nSaved in {args.out}, with the plot verify.png" if args.out else "\nFor a plot, add --out DIR."
        )
    return 0 if verification.report["outcomes"]["identical"] else 1


def _print_report(report: Mapping[str, Any]) -> None:
    outcomes, order = report["outcomes"], report["order"]
    print_text(
        f"{report['name']}: {counted(report['published'])}, times divided by {report['scale']:g}", "bold"
    )
    print_text(
        f"simulated: RabbitMQ {report['version']}, profile {report['profile']}\nreal: {report['broker']}\n"
    )
    counts = [[name, *(outcomes[side][name] for side in _SIDES)] for name in outcomes["real"]]
    counts.append(["obsolete", *(report["obsolete"][side] for side in _SIDES)])
    times = [
        [f"lateness {name}", *(format_duration(report["lateness"][side][name]) for side in _SIDES)]
        for name in report["lateness"]["real"]
    ]
    drain = ["first to last start", *(format_duration(report["drain"][side]) for side in _SIDES)]
    print_table(["", *_SIDES], [*(row for row in counts if any(row[1:])), *times, drain])
    print()
    same = outcomes["identical"]
    print_text(f"Outcomes: {'identical' if same else 'DIFFERENT'}", "green" if same else "bold red")
    if outcomes["unseen"]:
        unseen = ", ".join(f"{count:,} {name}" for name, count in outcomes["unseen"].items())
        print_text(
            f"A client cannot see these simulated outcomes, so they count only as vanished: {unseen}",
            "dim",
            2,
        )
    print_text(f"Order of starts: {_order_text(order)}", "green" if order["identical"] else "yellow")
    for side in _SIDES if order["compared"] else ():
        print_text(f"{side + ' first:':17}{' '.join(map(str, order['first'][side]))}", "dim", 2)
    for note in report["notes"]:
        print_text(f"\nNote: {note}", "dim")


def _order_text(order: Mapping[str, Any]) -> str:
    text = (
        "identical"
        if order["identical"]
        else f"{order['out_of_place']:,} of {order['compared']:,} out of place"
    )
    return text + (
        f" ({order['tied']:,} start together in the simulation, in no order)" if order["tied"] else ""
    )
