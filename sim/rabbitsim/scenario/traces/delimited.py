"""Read a CSV trace as people save it: any common separator, title rows, empty rows, a header or none."""

import csv
import io
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rabbitsim.errors import InputError
from rabbitsim.files.text import decode, read_bytes
from rabbitsim.scenario.clients import TraceFormat
from rabbitsim.scenario.traces.table import ColumnName, Table, check_rows, locate, positions

LIMIT_MB = 1024
# The comma is last because it also turns up inside numbers and dates.
_SEPARATORS = "\t;|,"
_RECORDS_SEARCHED = 100
_BYTES_SEARCHED = 1 << 20
_ROWS_A_CHUNK = 500
_ENCODING_REMEDY = (
    "save it as UTF-8, or give the publisher a key such as `encoding: utf-16` or `encoding: cp1252`"
)
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a ZIP archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"\x1f\x8b": "compressed",
}


@dataclass(frozen=True)
class _Layout:
    separator: str
    header: list[str]
    lines_above: int
    """Lines before the first row of data."""
    score: tuple[int, ...] = ()


def read_delimited(
    path: Path, required: Collection[ColumnName], optional: Collection[ColumnName], options: TraceFormat
) -> Table:
    """The header is the row with the columns that the scenario names. If it only numbers them, there is none."""
    data = _utf8(path, options.encoding)
    check_rows(data.count(b"\n") - 1, path)
    layouts = [
        _layout(data, each, required, optional, options.skip_rows)
        for each in options.separator or _SEPARATORS
    ]
    layout = max(layouts, key=lambda each: each.score)
    found = locate(layout.header, [*required, *optional], f"{path}, line {layout.lines_above}")
    if not found or not all(name in found for name in required):
        return Table(str(path), layout.header, 0, {name: pa.chunked_array([], pa.string()) for name in found})
    indexes = sorted(set(found.values()))
    columns = _read_regular(data, layout, indexes) or _read_irregular(data, layout, indexes, path)

    def place(row: int) -> str:
        with suppress(_Malformed, StopIteration):
            line, _, _ = next(islice(_records(data, layout.separator, layout.lines_above), row, None))
            return f"line {line}"
        return f"data row {row + 1}"

    named = {name: columns[indexes.index(index)] for name, index in found.items()}
    return Table(str(path), layout.header, len(columns[0]), named, place, layout.separator)


def _utf8(path: Path, encoding: str) -> bytes:
    data = read_bytes(path, LIMIT_MB)
    for signature, what in _OTHER_FORMATS.items():
        if data.startswith(signature):
            raise InputError(f"{path}: this file is {what}; save the table as plain CSV or as Parquet")
    if encoding != "utf-8" or not data.isascii():
        data = decode(data, path, encoding, _ENCODING_REMEDY).removeprefix("\ufeff").encode(errors="replace")
    if (zero := data.find(b"\0")) >= 0:
        line = data.count(b"\n", 0, zero) + 1
        raise InputError(
            f"{path}, line {line}: a zero byte, so the encoding is not {encoding}; {_ENCODING_REMEDY}"
        )
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data.removesuffix(b"\x1a")


def _offset(data: bytes, lines: int) -> int:
    stream = io.BytesIO(data)
    return sum(map(len, islice(stream, lines)))


def _line_end(data: bytes, position: int) -> int:
    end = data.find(b"\n", position)
    return len(data) if end < 0 else end


class _Malformed(Exception):
    pass


def _records(
    data: bytes, separator: str, lines_above: int, strict: bool = False
) -> Iterator[tuple[int, int, list[str]]]:
    """The first line, last line and cells of each row that is not empty."""
    lines = islice(io.TextIOWrapper(io.BytesIO(data), "utf-8", errors="replace"), lines_above, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    last = lines_above
    try:
        for cells in reader:
            first, last = last + 1, lines_above + reader.line_num
            if "".join(cells).strip():
                yield first, last, cells
    except csv.Error as error:
        raise _Malformed(f"line {last + 1}: {error}; check the quotes in this row") from None


def _layout(
    data: bytes,
    separator: str,
    required: Collection[ColumnName],
    optional: Collection[ColumnName],
    skipped: int,
) -> _Layout:
    """How the file reads with this separator, and a score for how well."""
    top: list[tuple[int, int, list[str]]] = []
    with suppress(_Malformed):
        searched = data[: _offset(data, skipped) + _BYTES_SEARCHED]
        top.extend(islice(_records(searched, separator, skipped), _RECORDS_SEARCHED))
    if not top:
        return _Layout(separator, [], skipped)
    widths = Counter(len(cells) for _, _, cells in top)
    width = max(widths, key=lambda each: (widths[each], each))
    names = {name for name in (*required, *optional) if isinstance(name, str)}
    matches = [sum(bool(positions(cells, name)) for name in names) for _, _, cells in top]
    if any(matches) or any(isinstance(name, str) for name in required):
        best = max(
            range(len(top)),
            key=lambda row: (matches[row], len(top[row][2]) >= width, _filled(top[row][2]) > 1),
        )
        _, last, header = top[best]
        # Above a single column of decimal commas, the header is narrower than the rows if commas separate.
        score = matches[best], min(width, len(header)) > 1, len(header), width == len(header)
        return _Layout(separator, [title.strip() for title in header], last, score)
    # With no header to go by, a title is a lone cell of words above a wider table.
    first = next((line for line, _, cells in top if not _is_title(cells, width)), skipped + 1)
    return _Layout(separator, [""] * width, first - 1, (0, width > 1, widths[width]))


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_title(cells: list[str], width: int) -> bool:
    return width > 1 and _filled(cells) == 1 and not cells[0].lstrip("-+. ")[:1].isdigit() and bool(cells[0])


def _read_regular(data: bytes, layout: _Layout, indexes: list[int]) -> list[pa.ChunkedArray] | None:
    """The columns, if every line is one full row. This is the quick way, and the usual case."""
    start = _offset(data, layout.lines_above)
    # Spreadsheets often leave rows of bare separators at the end.
    end = _line_end(data, len(data.rstrip(f"\n {layout.separator}".encode())))
    if end <= start:
        return None
    quoted = data.find(b'"', start) >= 0
    if quoted and f'{layout.separator} "'.encode() in data:
        return None
    names = [str(index) for index in range(len(layout.header))]
    wanted = [names[index] for index in indexes]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[start:end]),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=layout.separator),
            pyarrow.csv.ConvertOptions(
                include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())
            ),
        )
    except pa.ArrowInvalid:
        return None
    if quoted and table.num_rows != data.count(b"\n", start, end) + 1:
        return None
    columns = [pc.utf8_trim_whitespace(column) for column in table.columns]
    blank = reduce(pc.and_, (pc.equal(column, "") for column in columns))
    return None if pc.any(blank).as_py() else columns


def _read_irregular(data: bytes, layout: _Layout, indexes: list[int], path: Path) -> list[pa.ChunkedArray]:
    width = len(layout.header)
    records = _records(data, layout.separator, layout.lines_above, strict=True)
    chunks: list[list[pa.Array]] = [[] for _ in indexes]
    try:
        while rows := list(islice(records, _ROWS_A_CHUNK)):
            for line, _, cells in rows:
                if len(cells) > width and _filled(cells[width:]):
                    raise _Malformed(
                        f"line {line}: {len(cells)} cells in a table of {width} columns; "
                        f"put quotes around any value that has {layout.separator!r} in it"
                    )
                cells.extend([""] * (width - len(cells)))
            for index, parts in zip(indexes, chunks, strict=True):
                parts.append(pa.array([cells[index].strip() for _, _, cells in rows], pa.string()))
    except _Malformed as problem:
        raise InputError(f"{path}, {problem}") from None
    return [pa.chunked_array([pa.chunked_array(parts, pa.string()).combine_chunks()]) for parts in chunks]
