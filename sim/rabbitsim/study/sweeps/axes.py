"""The values that a study gives to a setting."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence, Set
from datetime import timedelta
from itertools import islice
from typing import Any

from rabbitsim.errors import InputError, shown
from rabbitsim.scenario.overrides import parse_value
from rabbitsim.scenario.paths import split_path

MOST_POINTS = 10_000
_RANGE = re.compile(r"(-?[0-9][0-9_]{0,17})\.\.(-?[0-9][0-9_]{0,17})(?::([1-9][0-9_]{0,17}))?")
_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'|[\[\]{},]""")


def parse_axis(option: str) -> tuple[str, Sequence[Any] | None]:
    """The path and values of `--vary PATH=1,2,3` or `PATH=1..20`. A bare path has no values."""
    path, equals, text = (part.strip() for part in option.partition("="))
    split_path(path)
    if not equals:
        return path, None
    if found := _RANGE.fullmatch(text):
        first, last, step = (int(number.replace("_", "")) for number in found.groups("1"))
        if last < first:
            raise InputError(f"--vary {shown(option)}: a range goes from low to high")
        return path, range(first, last + 1, step)
    items = _split(text)
    if not all(items):
        raise InputError(f'--vary {shown(option)}: a value is missing; write empty text as ""')
    if len(items) > 1 and any(re.fullmatch("0[0-9]{2}", item) for item in items[1:]) and items[0].isdigit():
        raise InputError(f"--vary {shown(option)}: commas separate values; write a thousand as 1000 or 1_000")
    return path, [parse_value(item) for item in items]


def _split(text: str) -> list[str]:
    """At the commas outside brackets and quotes."""
    items, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if token[0] == "," and depth == 0:
            items.append(text[start : token.start()].strip())
            start = token.end()
    return [*items, text[start:].strip()]


def axis_values(path: str, values: object) -> list[Any]:
    """`values` as a list, with Python's numbers in place of NumPy's."""
    if isinstance(values, str | bytes | Mapping | Set) or not isinstance(values, Iterable):
        raise InputError(f"the values of {shown(path)} must be a list, and are {shown(values)}")
    listed = list(islice(values, MOST_POINTS + 1))
    if not 1 <= len(listed) <= MOST_POINTS:
        raise InputError(f"{shown(path)} needs from 1 to {MOST_POINTS:,} values")
    return [value.item() if getattr(value, "ndim", None) == 0 else value for value in listed]


def label(value: Any, position: int) -> str | float | None:
    """How a table or JSON shows a value."""
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, timedelta):
        return value.total_seconds()
    return f"table {position + 1}" if hasattr(value, "columns") else _flow(value)


def _flow(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    return "[" + ", ".join(map(_flow, value)) + "]" if isinstance(value, list | tuple) else str(value)
