"""A CSV file of times and rates, in the layouts that Grafana saves.

The series may be columns beside one time column, tables one after another, or rows with a column that names them.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rabbitsim.errors import InputError, shown
from rabbitsim.scenario.clients import TraceFormat
from rabbitsim.scenario.rates.series import Chart, Floats, Series
from rabbitsim.scenario.sampling import Column
from rabbitsim.scenario.traces.csv_rows import SEPARATORS, BrokenQuotes, Csv, Row, line_offset, too_many_cells
from rabbitsim.scenario.traces.dates import are_compact_dates
from rabbitsim.scenario.traces.numbers import holds_numbers, read_numbers, to_array
from rabbitsim.scenario.traces.table import Cells, TraceTable, suggests_decimal_commas
from rabbitsim.scenario.traces.text_file import TextFile
from rabbitsim.scenario.traces.times import SERIAL_DAYS, Times, read_times, unix_unit
from rabbitsim.scenario.values import Moments
from rabbitsim.units import unit_named

_TIME_TITLE = re.compile(r"(#name#)?[_@]?(time|timestamp|date|datetime|date time|ts)\b.{0,12}", re.IGNORECASE)
_LABEL_TITLE = re.compile(r"series|metric|name|instance|pod|node|queue|vhost|job", re.IGNORECASE)
_MULTIPLES = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "Mil": 1e6}
_THINGS = "c|op|req|rd|wr|io|evt|msg|rec|row|p|message|request|event|order|job|task"
_PERIODS_S = {
    "s": 1,
    "sec": 1,
    "second": 1,
    "m": 60,
    "min": 60,
    "minute": 60,
    "h": 3600,
    "hr": 3600,
    "hour": 3600,
}
_PERIOD = rf"(?: ?/ ?|[ _]per[ _])({'|'.join(_PERIODS_S)})"
# 1.2K req/s, 1.2 K, 30 ops/m and, from older releases, 1.2K reqps and 30 opm.
_UNIT = re.compile(
    rf"({'|'.join(_MULTIPLES)}) ?(?i:(?:(?:{_THINGS})s?)?{_PERIOD}|(?:[corwem]|req|io)p([sm]))?"
)
_PERIOD_IN_TITLE = re.compile(rf"{_PERIOD}\b", re.IGNORECASE)


class _Grid:
    """The cells of all the tables, as one column of times and one of rates."""

    def __init__(self, source: str, text: Csv) -> None:
        self.source, self.separator = source, text.separator
        self.decimal_commas = suggests_decimal_commas(text.separator, bytes(text.data[:10_000]))
        self.time_title = "time"
        self.rate_titles: dict[str, None] = {}
        self.lines: list[int] = []
        self.times: list[str] = []
        self.rates: list[str] = []
        self.row_of_rate: list[int] = []
        self.series: dict[tuple[int, int, str], list[int]] = defaultdict(list)
        """Indexes into `rates`, by the table's first line, the column and the name."""

    def add(self, header: list[str], rows: list[Row]) -> None:
        at = next((index for index, title in enumerate(header) if _TIME_TITLE.fullmatch(title)), 0)
        self.time_title = header[at] or self.time_title
        others = [index for index in range(len(header)) if index != at]
        labels = [index for index in others if _is_label(header[index], rows, index)]
        wanted = [index for index in others if index not in labels]
        self.rate_titles |= dict.fromkeys(header[index] for index in wanted if header[index])
        for row in rows:
            if any(row.cells[len(header) :]):
                raise too_many_cells(self.source, row.line, len(row.cells), len(header), self.separator)
            cells = row.cells + [""] * len(header)
            label = " ".join(cells[index] for index in labels)
            for index in wanted:
                name = f"{label} {header[index]}" if label and wanted[1:] else label or header[index]
                self.series[rows[0].line, index, name].append(len(self.rates))
                self.rates.append(cells[index])
                self.row_of_rate.append(len(self.lines))
            self.lines.append(row.line)
            self.times.append(cells[at])

    def column(self, name: str, texts: list[str], rows: Sequence[int]) -> Cells:
        values = pa.chunked_array([texts], pa.string())
        table = TraceTable(
            self.source,
            [name],
            len(texts),
            {name: values},
            lambda index: f"line {self.lines[rows[index]]}",
            is_csv=True,
            may_have_decimal_commas=self.decimal_commas,
        )
        return Cells(table, name, values).with_nulls()


def read_grafana(file: TextFile, options: TraceFormat) -> Chart:
    if b"\0" in file.data:  # as Grafana saves it for Excel
        raise InputError(f"{file.path}: {file.wrong_encoding}")
    text = _text(file, options)
    try:
        text.lines(sum(len(part.rows) for part in text.parts(1)))
    except BrokenQuotes as problem:
        raise InputError(f"{file.path}, {problem}") from None
    grid = _Grid(str(file.path), text)
    for header, rows in _tables(list(text.rows())):
        grid.add(header, rows)
    if not grid.rates:
        raise InputError(
            f"{file.path}: it is not JSON, and has no rows with a time and a rate, such as `2025-01-31 07:00,120`"
        )
    times = _times(grid.column(grid.time_title, grid.times, range(len(grid.times))), options)
    rates, per_second = _rates(
        grid.column(" or ".join(grid.rate_titles) or "rate", grid.rates, grid.row_of_rate), options
    )
    row_of_rate = np.array(grid.row_of_rate)
    series = [
        _series(name, times, row_of_rate[own], rates[own], per_second=bool(per_second[own].any()))
        for (_, _, name), own in grid.series.items()
    ]
    own_zone = times.zones().distinct[times.zones().of_row[times.micros.argmin()]] if times.zones else None
    return Chart(series, (own_zone or UTC) if times.dated else None)


def _series(name: str, times: Times, rows: Column, rates: Floats, *, per_second: bool) -> Series:
    order = np.argsort(times.micros[rows], kind="stable")
    times_us = times.micros[rows[order]]
    for row in rows[order[1:]][np.diff(times_us) == 0][:1]:
        raise times.cells.error(
            row,
            f"the series {shown(name)} has this time twice. Give each series a column or a header of its own; "
            "if the clocks went back, export the times in UTC",
        )
    if not per_second and (in_title := _PERIOD_IN_TITLE.search(name)):
        return Series(name, times_us, rates[order] / _PERIODS_S[in_title[1].lower()], per_second=True)
    return Series(name, times_us, rates[order], per_second)


def _text(file: TextFile, options: TraceFormat) -> Csv:
    """With the separator that splits the most rows. Commas count for less, as they are in numbers too."""
    first_line = options.skip_rows + 1
    top = file.data[: line_offset(file.data, options.skip_rows) + 20_000]

    def rows_split(separator: str) -> float:
        return sum(row.filled > 1 for row in Csv(top, separator, first_line).rows()) * (
            0.8 if separator == "," else 1
        )

    return Csv(file.data, options.separator or max(SEPARATORS, key=rows_split), first_line)


def _tables(rows: list[Row]) -> list[tuple[list[str], list[Row]]]:
    """Each header and the rows below it. What comes before the first header or row of numbers is a title."""
    tables: list[tuple[list[str], list[Row]]] = []
    for row in rows:
        started = bool(tables and tables[-1][1])
        if row.filled > 1 and any(map(_TIME_TITLE.fullmatch, row.cells)) and not _is_data(row):
            tables.append((row.cells, []))
        elif started or _is_data(row):
            tables = tables or [([""] * len(row.cells), [])]
            tables[-1][1].append(row)
        elif row.filled > 1:
            tables.append((row.cells, []))
    return [table for table in tables if table[1]]


def _is_data(row: Row) -> bool:
    """A series may be named 200 or 10.0.0.1, but then the time has a title."""
    if _TIME_TITLE.fullmatch(row.cells[0]):
        return False
    numeric = [bool(re.match(r"[-+.\[]?\d|([A-Z][a-z]+[,.]? ){1,2}\d.*\d:\d", cell)) for cell in row.cells]
    return len(numeric) > 1 and (
        numeric[0] or (len(numeric) > 2 and sum(numeric) >= min(2, row.filled - 1) and numeric[1])
    )


def _is_label(title: str, rows: list[Row], index: int) -> bool:
    """A column that names the series of each row."""
    cells = {row.cells[index] for row in rows if index < len(row.cells)}
    has_numbers = any(re.match(r"[-+.]?\d", cell) for cell in cells)
    missing = all(re.fullmatch(r"|-|NaN|null|undefined|N/A", cell, re.IGNORECASE) for cell in cells)
    return bool(_LABEL_TITLE.fullmatch(title) and len(rows[0].cells) > 2 and len(cells) < len(rows)) or not (
        has_numbers or missing
    )


def _times(cells: Cells, options: TraceFormat) -> Times:
    cells.refuse(cells.values.is_null(), "empty; fill in the time, or remove the row")
    numeric = holds_numbers(cells) and not are_compact_dates(cells)
    unit = _unit_of(cells, to_array(read_numbers(cells, options.decimal))) if numeric else None
    return read_times(cells, Moments.model_construct(unit=unit), options, is_start=False)


def _unit_of(cells: Cells, numbers: Floats) -> str:
    """Small numbers are seconds, unless the title is such as `minute` or `time_ms`."""
    if unit := unix_unit(numbers.min(), numbers.max()):
        return unit
    with suppress(InputError, IndexError):
        return unit_named(re.findall("[A-Za-z]+", str(cells.name))[-1])
    if not SERIAL_DAYS[0] <= numbers.min() <= numbers.max() < SERIAL_DAYS[1]:
        return "s"
    if not (numbers % 1).any():
        raise cells.error(
            0, "ambiguous: seconds, or a spreadsheet's dates; name the column `seconds` or `days`"
        )
    return "d"


def _rates(cells: Cells, options: TraceFormat) -> tuple[Floats, np.typing.NDArray[np.bool_]]:
    """Each cell's number, for a second if it has a unit of time, and whether it has."""
    # With a unit, Grafana writes what is missing as "NaN req/s" too.
    cells = cells.holding(pc.if_else(cells.matching(r"^(nan|undefined|no data)"), None, cells.values))
    parts = pc.extract_regex(cells.values, r"(?s)^(?P<number>.*[0-9]|)\.? ?(?P<unit>.*)$")
    units = pc.struct_field(parts, "unit").fill_null("").combine_chunks().dictionary_encode()
    index, found = units.indices.to_numpy(), [_UNIT.fullmatch(unit) for unit in units.dictionary.to_pylist()]
    cells.refuse(
        np.array([not unit for unit in found], bool)[index],
        "expected a rate of messages, such as 120, 1.2K req/s or 30 ops/min",
    )
    known = [(_MULTIPLES[unit[1]], (unit[2] or unit[3] or "").lower()) for unit in found if unit]
    factors = np.array([multiple / _PERIODS_S.get(period, 1) for multiple, period in known])
    # Only Grafana writes such units, and its decimal mark is always the point.
    decimal = options.decimal or (
        "." if any(units.dictionary.to_pylist()) and not _has_comma(parts) else None
    )
    numbers = read_numbers(cells.holding(pc.struct_field(parts, "number")), decimal)
    rates = numbers.cast(pa.float64(), safe=False).to_numpy() * factors[index]
    cells.refuse(rates < 0, "a rate cannot be negative")
    return rates, np.array([bool(period) for _, period in known], bool)[index]


def _has_comma(parts: pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.match_substring(pc.struct_field(parts, "number"), ",")).as_py())
