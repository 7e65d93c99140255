"""`rabbitsim check`: what a broker version refuses or loses in a definitions file."""

import argparse
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from rabbitsim.cli.output import SEVERITY_STYLES, add_json_argument, print_json, print_text
from rabbitsim.errors import shown
from rabbitsim.findings import SEVERITIES
from rabbitsim.wording import counted

if TYPE_CHECKING:
    from rabbitsim.findings import Finding
    from rabbitsim.findings.of_topology.checking import CheckResult

_MOST_SHOWN = {"error": 30, "warning": 10, "info": 3}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("definitions", metavar="DEFINITIONS.json", help="a file exported from RabbitMQ")
    parser.add_argument(
        "--version", default="4.2", help="the RabbitMQ version: 3.13, 4.2 (the default) or 4.3"
    )
    parser.add_argument(
        "--metadata-store", choices=["khepri", "mnesia"], help="mnesia for a 4.2 node that was upgraded"
    )
    parser.add_argument("--vhost", help="check only this virtual host")
    parser.add_argument(
        "--fail-on",
        choices=SEVERITIES,
        default="error",
        help="the lowest severity that gives exit status 1 (default: error)",
    )
    baseline = parser.add_mutually_exclusive_group()
    baseline.add_argument(
        "--baseline", type=Path, metavar="FILE", help="leave out the findings that this file lists"
    )
    baseline.add_argument(
        "--write-baseline",
        type=Path,
        metavar="FILE",
        help="write all current findings to this file, for --baseline",
    )
    add_json_argument(parser)


def execute(args: argparse.Namespace) -> int:
    from rabbitsim.findings.of_topology.checking import check

    result = check(
        args.definitions,
        args.version,
        args.vhost,
        metadata_store=args.metadata_store,
        baseline=args.baseline,
        fail_on=args.fail_on,
    )
    if args.write_baseline:
        result.save_baseline(args.write_baseline)
    if args.json:
        print_json(result.to_dict())
    else:
        _print(result)
        if args.write_baseline:
            print_text(f"They are now known in {args.write_baseline}; give that file as --baseline.")
    return 0 if result.passed or args.write_baseline else 1


def _print(result: "CheckResult") -> None:
    counts = ", ".join(f"{section} {count:,}" for section, count in result.counts.items())
    print_text(f"{result.source} on RabbitMQ {result.version}: {counts}")
    groups: dict[tuple[str, str, str], list[Finding]] = {}
    totals: Counter[str] = Counter()
    for finding in result.findings:
        groups.setdefault((finding.severity, finding.code, finding.remedy), []).append(finding)
        totals[finding.severity] += 1
    for (severity, code, remedy), findings in groups.items():
        print()
        print_text(f"{severity}: {code}", SEVERITY_STYLES[severity])
        most = _MOST_SHOWN[severity]
        for finding in findings[:most]:
            place = "" if finding.vhost in (None, "/") else f"In vhost {shown(finding.vhost)}: "
            print_text(place + finding.evidence, indent=2)
        if len(findings) > most:
            print_text("There are more like these; --json lists them all.", indent=2)
        print_text(f"Remedy: {remedy}", "green", indent=2)
    print()
    verdict = ", ".join(f"{severity} {count:,}" for severity, count in totals.items())
    outcome = "Failed" if not result.passed else "Passed" if result.known else "No errors"
    print_text(f"{outcome}. {'New findings' if result.known else 'Findings'}: {verdict or 'none'}.", "bold")
    if result.known:
        print_text(f"The baseline covers {counted(result.known, 'more finding')}.")
    if result.resolved:
        print_text(f"No longer found: {counted(result.resolved, 'line')} of the baseline.")
