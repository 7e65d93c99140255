"""Dates and times in a trace, however they are spelled. Day and month order is never guessed."""

import re
import warnings
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rabbitsim.scenario.clients import TraceFormat
from rabbitsim.scenario.traces.table import Cells

_UTC = pa.timestamp("us", "UTC")
_WEEKDAY = "^(?:[a-z]+,? )?"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_SHORT_DATE = (
    _WEEKDAY + r"(?P<first>\d\d?) ?[./-] ?(?P<second>\d\d?) ?[./-] ?(?P<third>\d{4}|\d\d?)(?P<rest>\D.*|)$"
)
# Parsers fill in whatever is missing from today's date, so a cell must have a year, a month and a day.
_WHOLE_DATE = "|".join(
    [
        _WEEKDAY + r"\d{4}[./-]\d\d?[./-]\d",
        r"^\d{8}[t ]\d",
        rf"\d[ .-]*{_MONTH}[ .,-]*\d\d(?:[^:]|$)",
        rf"{_MONTH}[ .]+\d\d?\D.*\d{{4}}",
    ]
)
_COMPACT_DATE = r"^(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:\d{6})?$"
_ZONE = r"[:t]\d\d[\d.,]* ?(?:[ap]m)? ?(?:z|utc|gmt|[+-]\d\d?(?::?\d\d)?)(?: \d{4})?$"
_RESPELLINGS = [
    (r"[\s\x{a0}\x{202f}]+", " "),
    (r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일] ?", r"\1-\2-\3 "),
    (r"(\d\d?)[时時点](\d\d?)分(\d\d?)秒", r"\1:\2:\3"),
    (r"(\d\d?)[时時点](\d\d?)分", r"\1:\2"),
    (r"上午 ?([\d:.]+)", r"\1 AM"),
    (r"下午 ?([\d:.]+)", r"\1 PM"),
    (r"(:\d\d),(\d)", r"\1.\2"),
    (r"^\[?(\d\d)/([A-Za-z]{3})/(\d{4}):([^\]]*)\]?$", r"\1 \2 \3 \4"),  # web servers' logs
    (r"(-[A-Za-z]{3}-\d+ \d\d)\.(\d\d)\.(\d\d)", r"\1:\2:\3"),  # Oracle
    (r"( [+-]\d{4}) [A-Z]{3,5}$", r"\1"),  # Go
    # dateutil reads GMT+8 as eight hours behind.
    (r" ?(?:UTC|GMT)([+-])(\d)((?::\d\d)?)$", r" \10\2\3"),
    (r" ?(?:UTC|GMT)([+-])", r" \1"),
    (r" \(.*\)$| $", ""),
]
_NOT_A_DATE = (
    "expected a date and time, such as 2025-01-31 07:00:00, with any zone as an offset such as +01:00"
)


def without_zero_dates(cells: Cells) -> Cells:
    """MySQL, Go and .NET write a time that is not set as 0000-00-00 or 0001-01-01."""
    if cells.is_text and pc.any(pc.starts_with(cells.values, "000")).as_py():
        return cells.holding(pc.if_else(cells.matching("^(0000-00-00|0001-01-01)"), None, cells.values))
    return cells


def compact_dates(cells: Cells) -> Cells:
    """If every number is a date such as 20250131 or 20250131070000, those dates as text."""
    if not (cells.is_text or pa.types.is_integer(cells.values.type)):
        return cells
    for values in (cells.values[:1], cells.values):  # one cell first, as most columns are no such thing
        text = cells.holding(values.cast(pa.string()))
        if not pc.all(text.matching(_COMPACT_DATE), min_count=0).as_py():
            return cells
    padded = pc.utf8_rpad(text.values, 14, "0")
    return cells.holding(pc.replace_substring_regex(padded, r"^(....)(..)(..)(..)(..)", r"\1-\2-\3 \4:\5:"))


def read_dates_us(cells: Cells, options: TraceFormat) -> tuple[pa.ChunkedArray, pa.ChunkedArray | bool]:
    """Microseconds since 1970 in UTC, and which of the cells give their own zone."""
    zoned: Any
    if cells.is_text:
        stamps, zoned = _parse(cells, options)
    elif pa.types.is_timestamp(cells.values.type) or pa.types.is_date(cells.values.type):
        zoned = bool(getattr(cells.values.type, "tz", None))
        stamps = cells.values.cast(_UTC if zoned else pa.timestamp("us"), safe=False)
    else:
        raise cells.error(0, _NOT_A_DATE)
    micros = stamps.cast(pa.int64())
    if options.timezone and zoned is not True:
        local = cells.holding(pc.if_else(zoned, None, micros).cast(pa.timestamp("us")))
        micros = pc.if_else(zoned, micros, _localized(local, options.timezone))
    return micros, zoned


def _localized(cells: Cells, zone: str) -> pa.ChunkedArray:
    early, late = (
        pc.assume_timezone(cells.values, zone, ambiguous=side, nonexistent=side)
        for side in ("earliest", "latest")
    )
    cells.refuse(
        pc.not_equal(early, late),
        f"ambiguous: clocks in {zone} changed then, so this time came twice or never; write its UTC offset",
    )
    return early.cast(pa.int64())


def _iso(values: pa.ChunkedArray) -> tuple[pa.ChunkedArray, bool] | None:
    for kind in (pa.timestamp("us"), _UTC):
        with suppress(pa.ArrowInvalid):
            # A cast that fails still goes through every cell, so one cell is tried first.
            values[:1].cast(kind)
            return values.cast(kind), kind == _UTC
    return None


def _parse(cells: Cells, options: TraceFormat) -> tuple[pa.ChunkedArray, Any]:
    if parsed := _iso(cells.values):
        return parsed
    if not pc.all(cells.matching(r"^[0-9./-]+ [0-9:.]+$")).as_py():
        for pattern, replacement in _RESPELLINGS:
            cells = cells.holding(pc.replace_substring_regex(cells.values, pattern, replacement))
    cells = _year_first(cells, options.date_order)
    if parsed := _iso(cells.values):
        return parsed
    if pc.all(cells.matching(r"^\d\d?:\d\d$")).as_py():
        raise cells.error(0, "ambiguous: hours and minutes, or minutes and seconds; write it as 07:00:00")
    cells.refuse(pc.invert(cells.matching(_WHOLE_DATE)), _NOT_A_DATE)
    stamps = _parse_with_pandas(cells.values)
    cells.refuse(pc.and_(cells.values.is_valid(), stamps.is_null()), _NOT_A_DATE)
    return stamps, cells.matching(_ZONE)


def _short_dates(values: pa.ChunkedArray) -> list[pa.ChunkedArray]:
    parts = pc.extract_regex(values, f"(?i){_SHORT_DATE}")
    return [pc.struct_field(parts, index) for index in range(4)]


def _year_first(cells: Cells, order: str | None) -> Cells:
    """With dates such as 31/01/2025 written as 2025-01-31."""
    first, second, third, rest = _short_dates(cells.values)
    if first.null_count == len(first):
        return cells
    year, month, day = {
        "day-first": (third, second, first),
        "month-first": (third, first, second),
        "year-first": (first, second, third),
    }[order or _date_order(cells, pc.not_equal(first.cast(pa.int64()), second.cast(pa.int64())))]
    years = year.cast(pa.int64())
    century = pc.if_else(pc.less(years, 69), 2000, pc.if_else(pc.less(years, 100), 1900, 0))
    cells.refuse(
        pc.greater(month.cast(pa.int64()), 12),
        f"there is no such month when dates are read as {order or 'in the other rows'}; check `date_order`",
    )
    parts = [pc.add(years, century), pc.utf8_lpad(month, 2, "0"), pc.utf8_lpad(day, 2, "0"), rest]
    *date, time = (part.cast(pa.string()) for part in parts)
    rewritten = pc.binary_join_element_wise(
        pc.binary_join_element_wise(*date, "-"), pc.utf8_ltrim(time, ","), ""
    )
    return cells.holding(pc.coalesce(rewritten, cells.values.cast(pa.string())))


def _date_order(cells: Cells, order_matters: pa.ChunkedArray) -> str:
    """The order that some date in the trace proves, by a day above 12."""
    columns = [Cells(cells.table, name, values) for name, values in cells.table.columns.items()]
    for column in [cells, *(column for column in columns if column.is_text and column.name != cells.name)]:
        first, second, third = (part.cast(pa.int64()) for part in _short_dates(column.values)[:3])
        above = [pc.sum(pc.greater(part, 12)).as_py() or 0 for part in (first, second)]
        if above[0] > above[1]:
            if pc.max(third).as_py() <= 31:
                column.refuse(
                    first.is_valid(),
                    "ambiguous: the day or the year may be first; "
                    "say which with `date_order: day-first` or `date_order: year-first` in the publisher",
                )
            return "day-first"
        if above[1]:
            return "month-first"
    cells.refuse(
        order_matters,
        "ambiguous: the day or the month may be first; "
        "say which with `date_order: day-first` or `date_order: month-first` in the publisher",
    )
    return "day-first"


def _parse_with_pandas(values: pa.ChunkedArray) -> pa.ChunkedArray:
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    texts = values.to_pandas()
    stamps = pd.Series(pd.NaT, texts.index, "datetime64[us, UTC]")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        guessed = guess_datetime_format(texts.dropna().iloc[0])
        # Quickest first: "mixed" parses each cell alone.
        for spelling in ("ISO8601", guessed, "mixed"):
            left = texts[stamps.isna() & texts.notna()]
            if spelling and not re.search("%d.%m|%Z", spelling) and len(left):
                parsed = pd.to_datetime(left, format=spelling, utc=True, errors="coerce")
                stamps[left.index] = parsed.dt.as_unit("us")
    return pa.chunked_array([pa.array(stamps, _UTC)])
