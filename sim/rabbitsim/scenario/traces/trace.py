"""One publisher's trace, with its columns as whole numbers in known units."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rabbitsim.errors import InputError, shown, suggestion
from rabbitsim.files.document import Keys
from rabbitsim.files.yaml import scalar
from rabbitsim.scenario.clock import Zones
from rabbitsim.scenario.model import Scenario
from rabbitsim.scenario.sampling import Column, whole_ms
from rabbitsim.scenario.scalars import LONGEST_NAME_BYTES, plain
from rabbitsim.scenario.traces.dates import are_compact_dates
from rabbitsim.scenario.traces.delimited import read_delimited
from rabbitsim.scenario.traces.json_lines import is_json_lines, read_json_lines
from rabbitsim.scenario.traces.numbers import (
    holds_lengths,
    holds_numbers,
    read_each,
    read_lengths_us,
    read_numbers,
    scaled_us,
    to_array,
)
from rabbitsim.scenario.traces.table import Cells, ColumnName, TraceTable, check_rows
from rabbitsim.scenario.traces.text_file import TextFile
from rabbitsim.scenario.traces.times import Times, read_times, without_zeros
from rabbitsim.scenario.traces.typed import is_parquet, read_frame, read_parquet
from rabbitsim.scenario.values import Counts, Durations, Moments, Sizes, Value
from rabbitsim.units import COLUMN_UNIT_US, LONGEST_US, size_bytes

LIMIT_MB = 1024
_EMPTY = "empty; fill it in, give a `default` beside `column`, or remove the row if it is a total or a note"
_TRUE = ["true", "t", "yes", "y"]
_SAMPLE = 20_000
_FALSE = ["false", "f", "no", "n"]


class Trace:
    """The columns of a publisher's trace that the scenario names."""

    def __init__(self, scenario: Scenario, name: str) -> None:
        self.scenario = scenario
        self.name = name
        self.publisher = scenario.publishers[name]
        required = {keys: v.column for keys, v in self.publisher.values().items() if v.column is not None}
        optional = [value.column for _, value in self._read_by_consumers()]
        self.table = self._read(list(required.values()), optional)
        if not self.table.header:
            raise self._error(("trace",), f"{self.table.source} is empty")
        for keys, column in required.items():
            if not self.has(column):
                raise self._error((*keys, "column"), self.lacks(column))
        if not self.table.rows:
            problem = "has no rows" if self.table.columns else "has no column that the scenario names"
            raise self._error(("trace",), f"{self.table.source} {problem}")

    def __len__(self) -> int:
        return self.table.rows

    def has(self, column: ColumnName) -> bool:
        return column in self.table.columns

    def lacks(self, column: ColumnName) -> str:
        """What to say about a column that is not there."""
        source, header = self.table.source, self.table.header
        if isinstance(column, int):
            return f"{source} has only {len(header)} columns. If that is wrong, give the `separator`"
        remedy = " With no header, number the columns from 1." if header[0][:1].isdigit() else ""
        return f"{source} has no such column. {suggestion(column, header)}{remedy}"

    def ids(self, column: ColumnName) -> pa.ChunkedArray:
        cells = self._cells(column)
        if not self.table.is_csv:
            return cells.values
        # Ids become numbers only if no spelling, such as 007, is lost.
        for values in (cells.values[:1], cells.values):
            if not pc.all(cells.holding(values).matching("^(0|-?[1-9][0-9]{0,17})$")).as_py():
                return cells.values
        return cells.values.cast(pa.int64())

    def labels(self, value: Value[Any], as_keys: bool) -> tuple[Column, list[Any]]:
        """Each row's index into the routing keys or header values, and those values. Few of them, if any, repeat."""
        cells = self._cells(value.column)
        as_text = as_keys or pa.types.is_temporal(cells.values.type)
        values = cells.values.cast(pa.large_string()) if as_text else cells.values
        index, labels = _encoded(values.combine_chunks())
        if as_keys:
            too_long = pc.greater(pc.binary_length(values), LONGEST_NAME_BYTES)
            cells.refuse(too_long, f"a routing key is at most {LONGEST_NAME_BYTES} bytes")
            labels = [label or value.default or "" for label in labels]
        else:
            if self.table.is_csv or not (cells.is_text or pa.types.is_signed_integer(values.type)):
                labels = [_header_value(label, self.table.is_csv) for label in labels]
            labels = [value.default if label is None else label for label in labels]
        return index, labels

    def counts(self, value: Counts) -> Column:
        cells = self._cells(value.column).with_nulls()
        if isinstance(value, Sizes) and cells.is_text and pc.any(cells.matching("[bs]$")).as_py():
            cells = cells.holding(read_each(cells, size_bytes))
        return self._filled(cells, self._counts(cells, value.most), value.default)

    def failures(self, column: ColumnName, always: int) -> Column:
        cells = self._cells(column)
        if cells.is_text or pa.types.is_boolean(cells.values.type):
            words = pc.ascii_lower(pc.utf8_trim_whitespace(cells.values.cast(pa.string())))
            words = pc.if_else(pc.is_in(words, pa.array(_FALSE)), "0", words)
            cells = cells.holding(pc.if_else(pc.is_in(words, pa.array(_TRUE)), str(always), words))
        return self._counts(cells.with_nulls(), always)

    def durations_us(self, value: Durations, empty: int | None) -> Column:
        cells = self._cells(value.column).with_nulls()
        micros = self._lengths(cells, value, 1)
        if micros.min() < 0:
            cells.refuse(micros < 0, "a duration cannot be negative")
        return self._filled(cells, micros, empty if value.default is None else value.default)

    def delays_ms(self, value: Durations) -> Column:
        """Rounded up. One below zero was already due when it was published."""
        cells = self._cells(value.column).with_nulls()
        default_ms = value.default and -(-value.default // 1000)
        return self._filled(cells, self._lengths(cells, value, 1000), default_ms)

    def moments_us(self, value: Moments, zero_us: int, empty: int | None) -> Column:
        """A column of instants, counted from time zero."""
        key = next(key for key, each in self._moments().items() if each == value)
        times, default = self.times[key], value.default
        micros = times.micros - zero_us if zero_us else times.micros
        return self._filled(times.cells, micros, empty if default is None else default)

    @cached_property
    def times(self) -> dict[str, Times]:
        """Each column of instants, by the publisher's key or by a consumer's path."""
        found: dict[str, Times] = {}
        for key, value in self._moments().items():
            found[key] = self._times(value, key == "at", "at" in found and found["at"].has_real_dates)
        return found

    def _moments(self) -> dict[str, Moments]:
        values: dict[str, Any] = {key: getattr(self.publisher, key) for key in ("at", "due", "obsolete_at")}
        values |= {".".join(map(str, keys)): value for keys, value in self._read_by_consumers()}
        return {
            key: value
            for key, value in values.items()
            if isinstance(value, Moments) and value.column is not None and self.has(value.column)
        }

    def _read_by_consumers(self) -> list[tuple[Keys, Any]]:
        consumers = self.scenario.consumers.items()
        return [
            (("consumers", name, *keys), v) for name, each in consumers for keys, v in each.columns().items()
        ]

    def own_zones(self) -> Zones | None:
        """The zones that the timestamps in `at` give, unless the publisher's `timezone` overrules them."""
        at = self.times.get("at")
        return at.zones() if at and at.zones and not self.publisher.timezone and np.any(at.zoned) else None

    def _read(self, required: list[ColumnName], optional: list[ColumnName]) -> TraceTable:
        trace = self.publisher.trace
        if not isinstance(trace, Path):
            return read_frame(trace, required + optional, f"the DataFrame of publisher {shown(self.name)}")
        if not os.path.exists(trace):
            nearby = os.listdir(trace.parent) if os.path.isdir(trace.parent) else []
            hint = suggestion(trace.name, nearby)
            raise self._error(
                ("trace",), f"there is no file {trace}. {hint if hint.endswith('?') else ''}".strip()
            )
        try:
            if is_parquet(trace):
                return read_parquet(trace, required + optional)
        except OSError as error:
            raise self._error(("trace",), f"cannot read {trace}: {error.strerror}") from None
        file = TextFile.read(trace, self.publisher.encoding, LIMIT_MB)
        check_rows(file.data.count(b"\n") - 1, trace)
        if is_json_lines(file):
            table = read_json_lines(file, required + optional)
        else:
            table = read_delimited(file, required, optional, self.publisher)
        for name, values in table.columns.items() if file.has_odd_bytes else ():
            if (cells := Cells(table, name, values)).is_text:
                cells.refuse(file.odd_cells(values), file.wrong_encoding)
        return table

    def _error(self, keys: tuple[str, ...], text: str) -> InputError:
        return self.scenario.error(("publishers", self.name, *keys), text)

    def _cells(self, column: Any) -> Cells:
        return Cells(self.table, column, self.table.columns[column])

    def _filled(self, cells: Cells, numbers: Column, default: int | None) -> Column:
        if not cells.values.null_count:
            return numbers
        if default is None:
            cells.refuse(cells.values.is_null(), _EMPTY)
        return np.where(cells.values.is_null().to_numpy(), default or 0, numbers)

    def _counts(self, cells: Cells, most: int) -> Column:
        numbers = to_array(read_numbers(cells, self.publisher.decimal))
        if numbers.dtype != np.int64 or numbers.min() < 0 or numbers.max() > most:
            wrong = (numbers < 0) | (numbers > most) | (numbers != np.floor(numbers))
            cells.refuse(wrong, f"expected a whole number from 0 to {most:,}")
        return np.asarray(numbers, np.int64)

    def _lengths(self, cells: Cells, value: Durations, step_us: int) -> Column:
        """The column in steps of a microsecond or a millisecond, rounded up. Empty cells give 0."""
        if cells.values.null_count == len(self):
            return np.zeros(len(self), np.int64)
        if value.unit and not holds_lengths(cells):
            numbers, unit_us = (
                to_array(read_numbers(cells, self.publisher.decimal)),
                COLUMN_UNIT_US[value.unit],
            )
        elif holds_numbers(cells):
            raise self._no_unit(value)
        else:
            numbers, unit_us = to_array(read_lengths_us(cells)), 1
        most = LONGEST_US // unit_us
        if numbers.min() < -most or numbers.max() > most:
            cells.refuse(
                (numbers > most) | (numbers < -most), "that is more than 1,000 years; check the `unit`"
            )
        if numbers.dtype == np.int64 and unit_us == step_us:
            return np.asarray(numbers)
        micros = scaled_us(numbers, unit_us)
        return micros if step_us == 1 else whole_ms(micros)

    def _no_unit(self, value: Durations) -> InputError:
        owners: list[tuple[Keys, Any]] = [
            (("publishers", self.name, *keys), v) for keys, v in self.publisher.values().items()
        ]
        owners += self._read_by_consumers()
        keys = next(keys for keys, candidate in owners if candidate is value)
        cells = self._cells(value.column)
        example = cells.error(
            pc.index(cells.with_nulls().values.is_valid(), True).as_py(), "a number with no unit"
        )
        return self.scenario.error(
            keys, f"add `unit:` with one of {', '.join(COLUMN_UNIT_US)}, because of {example}"
        )

    def _times(self, value: Moments, is_start: bool, among_dates: bool) -> Times:
        cells = without_zeros(self._cells(value.column).with_nulls(), among_dates)
        present = cells.values.null_count < len(self)
        if present and not value.unit and holds_numbers(cells) and not are_compact_dates(cells):
            raise self._no_unit(value)
        times = read_times(cells, value, self.publisher, is_start)
        return times.without_unset() if among_dates or times.has_real_dates else times


def _encoded(values: pa.Array) -> tuple[Column, list[Any]]:
    """Finding the distinct values takes longest when nearly all are, which a sample shows."""
    if len(values) > 10 * _SAMPLE:
        sample = values.take(np.random.default_rng(0).choice(len(values), _SAMPLE, replace=False))
        if len(sample.unique()) == _SAMPLE:
            return np.arange(len(values)), values.to_pylist()
    encoded = values.dictionary_encode(null_encoding="encode")
    return encoded.indices.to_numpy().astype(np.int64), encoded.dictionary.to_pylist()


def _header_value(cell: Any, from_text: bool) -> Any:
    try:
        value = scalar(cell) if from_text else cell
        return value if type(value) is str else plain(value)
    except ValueError:
        return str(cell)
