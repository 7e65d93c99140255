"""Dotted paths into nested data, as `--set` and `expect:` write them."""

import re
from collections.abc import Mapping
from typing import Any

from rabbitsim.errors import InputError, shown
from rabbitsim.files.text import DEEPEST

_STEP = re.compile(r"""\.?\["([^"]*)"\]|\.?\['([^']*)'\]|\.?\[([^\]"']+)\]|\."([^"]*)"|\.([^.\["]+)""")


def split_path(path: str) -> list[str]:
    """The steps of `a.b`, `a[0].b` or `a["b.c"].d`."""
    steps: list[str] = []
    text, position = f".{path}", 0
    while position < len(text):
        step = _STEP.match(text, position)
        if not step or len(steps) == DEEPEST:
            raise InputError(f"{shown(path)} is not a path; write one like consumers.notifier.count")
        steps.append(step[step.lastindex or 0])
        position = step.end()
    return steps


def matching_keys(mapping: Mapping[Any, Any], steps: list[str]) -> list[tuple[Any, list[str]]]:
    """Each key that `steps` starts with, and the steps left over. A name may have dots; longest first."""
    keys = {str(key): key for key in mapping}
    names = ((".".join(steps[:used]), steps[used:]) for used in range(len(steps), 0, -1))
    return [(keys[name], rest) for name, rest in names if name in keys]
