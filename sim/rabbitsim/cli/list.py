"""`rabbitsim list`: the bundled scenarios."""

import argparse

from rabbitsim.cli.output import print_json, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print each one's description and file as JSON")


def execute(args: argparse.Namespace) -> int:
    from rabbitsim.files.yaml import read_yaml
    from rabbitsim.scenario import bundled

    entries = {
        name: {"description": read_yaml(path).data.get("description", ""), "path": str(path)}
        for name, path in bundled().items()
    }
    if args.json:
        print_json(entries)
    else:
        print_table(["scenario", "what it shows"], [(name, e["description"]) for name, e in entries.items()])
    return 0
