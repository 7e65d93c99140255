"""Numbers and lengths of time in a trace, however they are spelled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rabbitsim.errors import InputError
from rabbitsim.scenario.sampling import Column
from rabbitsim.scenario.traces.table import Cells
from rabbitsim.units import LONGEST_US, UNIT_US, duration_us

_GROUPING_MARKS = "[ _'\u2019\u00a0\u202f\u2009]"
_OTHER_MARK = {".": ",", ",": "."}


def _pattern(decimal: str) -> str:
    group = f"(?:[{_OTHER_MARK[decimal]}]|{_GROUPING_MARKS})"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{2,3}})*{group}[0-9]{{3}})"
    return f"^[-+\u2212]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:e[-+]?[0-9]{{1,3}})?$"


def to_array(numbers: pa.ChunkedArray) -> Any:
    """With 0 in empty cells. A full column in one piece is not copied."""
    return (numbers.fill_null(0) if numbers.null_count else numbers).to_numpy()


def scaled_us(numbers: Any, unit_us: float) -> Column:
    if unit_us < 1 and numbers.dtype == np.int64:  # as floats, Unix times in nanoseconds would lose digits
        return np.asarray(numbers // round(1 / unit_us))
    scaled = numbers if unit_us == 1 else numbers * unit_us
    micros: Column = scaled if scaled.dtype == np.int64 else np.rint(scaled).astype(np.int64)
    return micros


def _first(cells: Cells) -> Cells:
    return cells.holding(cells.values.drop_null()[:1])


def holds_numbers(cells: Cells) -> bool:
    """Whether the column starts with a plain number, as opposed to a date or "30min"."""
    if cells.is_text:
        return any(pc.any(_first(cells).matching(_pattern(mark))).as_py() for mark in _OTHER_MARK)
    return bool(pa.types.is_integer(cells.values.type) or pa.types.is_floating(cells.values.type))


def holds_lengths(cells: Cells) -> bool:
    """Whether the column starts with a length of time that carries its unit."""
    if not cells.is_text:
        return bool(pa.types.is_duration(cells.values.type))
    with suppress(InputError):
        return not holds_numbers(cells) and _signed_us(_first(cells).values[0].as_py()) is not None
    return False


def read_numbers(cells: Cells, decimal: str | None) -> pa.ChunkedArray:
    """The column as int64 or float64."""
    if not cells.is_text:
        if not holds_numbers(cells):
            cells.refuse(cells.values.is_valid(), "expected a number")
        with suppress(pa.ArrowInvalid):
            if pa.types.is_integer(cells.values.type):
                return cells.values.cast(pa.int64())
        return cells.values.cast(pa.float64(), safe=False)
    with suppress(pa.ArrowInvalid):
        return cells.values.cast(pa.int64())
    mark = decimal or _decimal_mark(cells)
    cells.refuse(pc.invert(cells.matching(_pattern(mark))), "expected a number")
    digits = pc.replace_substring_regex(cells.values, f"[{_OTHER_MARK[mark]}]|{_GROUPING_MARKS}|^[+]", "")
    digits = pc.replace_substring(pc.replace_substring(digits, ",", "."), "\u2212", "-")
    with suppress(pa.ArrowInvalid):
        return digits.cast(pa.int64())
    return digits.cast(pa.float64())


def _fitting_marks(cells: Cells) -> list[str]:
    return [mark for mark in _OTHER_MARK if pc.all(cells.matching(_pattern(mark))).as_py()]


def _decimal_mark(cells: Cells) -> str:
    marks = _fitting_marks(cells)
    if not marks:
        return max(_OTHER_MARK, key=lambda mark: pc.sum(cells.matching(_pattern(mark))).as_py() or 0)
    doubtful = cells.matching("[.,]")
    if len(marks) == 1 or not pc.any(doubtful).as_py():
        return marks[0]
    others = [
        Cells(cells.table, n, v).with_nulls() for n, v in cells.table.columns.items() if n != cells.name
    ]
    settled = {
        found[0]
        for other in others
        if other.is_text and holds_numbers(other) and len(found := _fitting_marks(other)) == 1
    }
    if len(settled) == 1:
        return settled.pop()
    dots_too = settled or cells.table.may_have_decimal_commas or _may_group_with_dots(cells)
    cells.refuse(
        doubtful if dots_too else cells.matching(","),
        "ambiguous: the mark may separate thousands or decimals; "
        'say which mark is the decimal one with `decimal: "."` or `decimal: ","` in the publisher',
    )
    return "."


def _may_group_with_dots(cells: Cells) -> bool:
    """As in 472 and 1.235. A program that writes three decimals would write 472.000, and one that groups 1.472."""
    small = cells.matching("^[-+\u2212]?[0-9]{1,3}$")
    return bool(pc.any(small).as_py() and pc.all(pc.or_(small, cells.matching("[.]"))).as_py())


def _signed_us(text: str) -> int:
    return -duration_us(text[1:]) if text.startswith("-") else duration_us(text)


def read_lengths_us(cells: Cells) -> pa.ChunkedArray:
    """A column of values such as "1h30min" or "01:30:00", or of a duration type."""
    if pa.types.is_duration(cells.values.type):
        ticks, unit = cells.values.cast(pa.int64()), cells.values.type.unit
        if unit == "ns":
            return pc.divide(ticks, 1000)
        most = LONGEST_US // UNIT_US[unit]
        cells.refuse(pc.or_(pc.greater(ticks, most), pc.less(ticks, -most)), "that is more than 1,000 years")
        return pc.multiply(ticks, UNIT_US[unit])
    if not cells.is_text:
        cells.refuse(cells.values.is_valid(), "expected a length of time, such as 30s")
    return read_each(cells, _signed_us)


def read_each(cells: Cells, read: Callable[[str], int]) -> pa.ChunkedArray:
    """Read each different text once."""
    distinct = cells.values.drop_null().unique()
    numbers = []
    for text in distinct.to_pylist():
        try:
            numbers.append(read(text))
        except InputError as error:
            cells.refuse(pc.equal(cells.values, text), str(error))
    return pa.chunked_array([numbers], pa.int64()).take(pc.index_in(cells.values, distinct))
