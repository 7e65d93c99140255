"""`rabbitsim size`: the least value of a setting that meets the expectations."""

import argparse

from rabbitsim.cli.output import overrides, print_json, print_text, progress
from rabbitsim.cli.sweep import add_study_arguments, print_points, study_options
from rabbitsim.errors import InputError

_CHEAPER_WHEN_GREATER = (".autoscale.backlog_per_worker", ".autoscale.every")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vary",
        action="append",
        required=True,
        metavar="PATH[=VALUES]",
        help="as in consumers.notifier.count, which tries whole numbers from 1, or with =4..64 or =1s,10s,1min",
    )
    parser.add_argument(
        "--minimize",
        metavar="FIGURE",
        help="try every value, and choose the passing one with the least of this, as in consumers.NAME.worker_seconds",
    )
    add_study_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    from rabbitsim.study.sweeps.axes import parse_axis
    from rabbitsim.study.sweeps.size import size
    from rabbitsim.study.sweeps.utilization import descriptions

    if len(args.vary) > 1:
        raise InputError("size varies one setting; fix the others with --set, or use `rabbitsim sweep`")
    path, values = parse_axis(args.vary[0])
    with progress(path) as advance:
        document = size(
            args.scenario,
            path,
            values,
            minimize=args.minimize,
            overrides=overrides(args),
            warmup=args.warmup,
            progress=advance,
            **study_options(args),
        ).to_dict()
    if args.json:
        print_json(document)
    else:
        print_points(document)
        if document["passed"] and args.minimize:
            text = f"The {path} that meets every expectation with the least {args.minimize}"
            print_text(f"\n{text} is {document['value']}.", "bold green")
        elif document["passed"]:
            print_text(
                f"\nThe smallest {path} that meets every expectation is {document['value']}.", "bold green"
            )
            if path.endswith(_CHEAPER_WHEN_GREATER):
                cost = f"{path.rpartition('.autoscale.')[0]}.worker_seconds"
                print_text(
                    f"A greater one may meet them at a lower cost: list values, and add --minimize {cost}"
                )
        else:
            print_text(f"\nNo {path} that was tried meets every expectation.", "bold red")
        for line in descriptions(document["utilization"]):
            print_text(line)
        for warning in document["warnings"]:
            print_text(f"\nWarning: {warning}", "bold yellow")
    return 0 if document["passed"] else 1
