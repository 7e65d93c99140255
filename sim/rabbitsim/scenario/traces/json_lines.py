"""Read a trace that has one JSON object on each line."""

import io
import json
import re
from collections.abc import Collection
from itertools import chain, islice
from typing import Any

from rabbitsim.errors import InputError
from rabbitsim.scenario.traces.table import ColumnName, TraceTable, locate
from rabbitsim.scenario.traces.text_file import TextFile
from rabbitsim.scenario.traces.typed import column_of

_LINES_AT_ONCE = 500


def is_json_lines(file: TextFile) -> bool:
    """By its start or, so that a wrong first line is named, by its name."""
    named = {".jsonl", ".ndjson"} & set(map(str.lower, file.path.suffixes))
    return bool(named or re.match(rb'\s*(\[\s*)?\{\s*"', file.data))


def read_json_lines(file: TextFile, wanted: Collection[ColumnName]) -> TraceTable:
    """A name with dots, such as `properties.priority`, also reaches into objects."""
    source = str(file.path)
    header: dict[str, None] = {}
    cells: dict[ColumnName, list[Any]] = {name: [] for name in wanted}
    lines: list[int] = []
    numbered = ((number, line) for number, line in enumerate(io.BytesIO(file.data), 1) if not line.isspace())
    while some := dict(islice(numbered, _LINES_AT_ONCE)):
        rows = _objects(some, source)
        lines += some
        header.update(dict.fromkeys(chain.from_iterable(rows)))
        keys = list(header)
        found = locate(keys, wanted, source)
        for name, values in cells.items():
            key = keys[found[name]] if name in found else None
            values += [row.get(key) for row in rows] if key else [_inside(row, str(name)) for row in rows]
    found = locate(list(header), wanted, source)
    columns = {
        name: column_of(values, name, source)
        for name, values in cells.items()
        if name in found or any(value is not None for value in values)
    }
    return TraceTable(source, list(header), len(lines), columns, lambda row: f"line {lines[row]}")


def _objects(lines: dict[int, bytes], source: str) -> list[dict[Any, Any]]:
    """Many lines are parsed in one call, which is several times quicker. A wrong one is then looked for."""
    try:
        rows: list[Any] = json.loads(b"[%b]" % b",".join(lines.values()), strict=False)
        if len(rows) == len(lines) and set(map(type, rows)) == {dict}:
            return rows
    except (ValueError, RecursionError):
        pass
    if len(lines) > 1:
        return [row for number, line in lines.items() for row in _objects({number: line}, source)]
    raise InputError(
        f"{source}, line {min(lines)}: expected one whole JSON object on each line. "
        "`jq -c '.[]'` makes such lines from a JSON list"
    )


def _inside(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value
