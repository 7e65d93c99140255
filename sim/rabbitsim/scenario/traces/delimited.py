"""Read a CSV trace as people save it: any common separator, title rows, empty rows, a header or none."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rabbitsim.errors import InputError
from rabbitsim.files.text import MB
from rabbitsim.scenario.clients import TraceFormat
from rabbitsim.scenario.sampling import Column
from rabbitsim.scenario.traces.csv_rows import (
    SEPARATORS,
    BrokenQuotes,
    Csv,
    Part,
    Row,
    filled,
    line_offset,
    too_many_cells,
)
from rabbitsim.scenario.traces.table import ColumnName, TraceTable, locate, positions, suggests_decimal_commas
from rabbitsim.scenario.traces.text_file import TextFile

_ROWS_SEARCHED = 100
_LINES_SEARCHED = 300
_RULE = re.compile(rb"(?m)[ |+]*--[-+| ]*$")
_ROW_COUNT = re.compile(rb"(?m)^\([0-9]+ [^\s|]+\)\s*\Z")


@dataclass(frozen=True)
class _Layout:
    separator: str
    header: list[str]
    lines_above: int
    """Lines before the first row of data."""
    score: tuple[int, ...] = ()


def read_delimited(
    file: TextFile, required: Collection[ColumnName], optional: Collection[ColumnName], options: TraceFormat
) -> TraceTable:
    """The header is the row with the columns that the scenario names. If it only numbers them, there is none."""
    data, source, skipped = file.data, str(file.path), options.skip_rows
    top = data[: min(line_offset(data, skipped + _LINES_SEARCHED), line_offset(data, skipped) + MB)]
    separators = options.separator or [each for each in SEPARATORS if each.encode() in top or each == "\t"]
    layouts = [_layout(Csv(top, each, skipped + 1), required, optional) for each in separators]
    layout = max(layouts, key=lambda each: each.score)
    found = locate(layout.header, [*required, *optional], f"{source}, line {layout.lines_above}")
    if not found or not all(name in found for name in required):
        file.check_encoding(layout.lines_above + 1)
        return TraceTable(
            source, layout.header, 0, {name: pa.chunked_array([], pa.string()) for name in found}
        )
    body = _body(data, layout)
    try:
        columns, lines = _read_columns(body, len(layout.header), sorted(set(found.values())), source)
    except BrokenQuotes as problem:
        raise InputError(f"{source}, {problem}") from None
    named = {name: columns[index] for name, index in found.items()}
    commas = suggests_decimal_commas(layout.separator, top)
    return TraceTable(
        source, layout.header, len(lines), named, lambda row: f"line {lines[row]}", True, commas
    )


def _body(data: bytes, layout: _Layout) -> Csv:
    """Without the frame that psql draws: a rule under the header, and the number of rows at the end."""
    start = line_offset(data, layout.lines_above)
    is_ruled = layout.lines_above > 0 and _RULE.match(data, start) is not None
    if is_ruled and (count := _ROW_COUNT.search(data, max(start, len(data) - 200))):
        data = data[: count.start()]
    return Csv(data, layout.separator, layout.lines_above + 1 + is_ruled)


def _layout(text: Csv, required: Collection[ColumnName], optional: Collection[ColumnName]) -> _Layout:
    """How the top of the file reads with this separator, and a score for how well."""
    top = list(islice(text.rows(), _ROWS_SEARCHED))
    if not top:
        return _Layout(text.separator, [], text.first_line - 1)
    widths = Counter(len(row.cells) for row in top)
    width = max(widths, key=lambda each: (widths[each], each))
    names = {name for name in (*required, *optional) if isinstance(name, str)}
    matches = {row.line: sum(bool(positions(row.cells, name)) for name in names) for row in top}
    if any(matches.values()) or any(isinstance(name, str) for name in required):
        best = max(top, key=lambda row: (matches[row.line], len(row.cells) >= width, row.filled > 1))
        # Above a single column of decimal commas, the header is narrower than the rows if commas separate.
        size = len(best.cells)
        score = matches[best.line], min(width, size) > 1, size, width == size
        return _Layout(text.separator, best.cells, best.last_line, score)
    first = next((row.line for row in top if not _is_title(row, width)), text.first_line)
    return _Layout(text.separator, [""] * width, first - 1, (0, width > 1, widths[width]))


def _is_title(row: Row, width: int) -> bool:
    """With no header to go by, a title is a lone cell of words above a wider table."""
    first = row.cells[0]
    return width > 1 and row.filled == 1 and bool(first) and not first.lstrip("-+. ")[:1].isdigit()


def _read_columns(
    body: Csv, width: int, wanted: list[int], source: str
) -> tuple[dict[int, pa.ChunkedArray], Column]:
    """The cells and the line of each row that is not empty. Cells that a short row lacks are empty."""
    parts = body.parts(width, wanted)
    lines = body.lines(sum(len(part.rows) for part in parts))
    for part in parts:
        beyond = [column for index, column in part.columns.items() if index >= width]
        for row in part.rows[filled(beyond, len(part.rows))][:1]:
            raise too_many_cells(source, lines[row], part.width, width, body.separator)
    columns = {index: _joined(parts, index) for index in wanted}
    if any(pc.min(pc.binary_length(column)).as_py() for column in columns.values()):
        return columns, lines
    kept = filled(list(columns.values()), len(lines))
    if kept.all():
        return columns, lines
    # A row is empty only if the columns that are not used are empty too.
    for part in body.parts(width):
        kept[part.rows] = filled(list(part.columns.values()), len(part.rows))
    return {index: column.filter(kept) for index, column in columns.items()}, lines[kept]


def _joined(parts: list[Part], index: int) -> pa.ChunkedArray:
    chunks: list[pa.Array] = []
    for part in parts:
        chunks += part.columns[index].chunks if index < part.width else [pa.repeat("", len(part.rows))]
    column = pc.utf8_trim_whitespace(pa.chunked_array(chunks, pa.string()))
    return column.take(np.argsort(np.concatenate([part.rows for part in parts]))) if parts[1:] else column
