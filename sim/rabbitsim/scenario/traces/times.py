"""A column of instants: timestamps, Unix times, or times since some start."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from rabbitsim.scenario.clients import TraceFormat
from rabbitsim.scenario.clock import Zones
from rabbitsim.scenario.sampling import Column
from rabbitsim.scenario.traces.dates import read_dates
from rabbitsim.scenario.traces.numbers import (
    holds_lengths,
    holds_numbers,
    read_lengths_us,
    read_numbers,
    scaled_us,
    to_array,
)
from rabbitsim.scenario.traces.table import Cells
from rabbitsim.scenario.values import Moments
from rabbitsim.units import COLUMN_UNIT_US, UNIT_US

_YEAR_US = 365 * UNIT_US["d"]
# As Unix times: the years 2001 to 2040, which real traces come from, and 2300, which none does.
_RECENT_US = (31 * _YEAR_US, 70 * _YEAR_US)
_ABSURD_US = 330 * _YEAR_US
# No trace spans the first, and none is dated before the second.
_LONGEST_TRACE_US = 5 * _YEAR_US
_EARLIEST_DATE_US = 20 * _YEAR_US
# Spreadsheets count days from 1900. These are the years 2000 to 2064; as Unix days they would be after 2070.
SERIAL_DAYS = (36_526, 60_000)
_SERIAL_OF_1970 = 25_569


@dataclass(frozen=True)
class Times:
    """Instants on the trace's own clock."""

    cells: Cells
    micros: Column
    least_us: int
    dated: bool | None
    """Whether they are dates, as opposed to times since some start. None if they could be either."""
    zoned: Any = None
    """For timestamps, whether all or each of them gives a zone."""
    zones: Callable[[], Zones] | None = None

    @property
    def has_real_dates(self) -> bool:
        return self.dated is not False and self.micros.max(initial=0) > _EARLIEST_DATE_US

    def without_unset(self) -> "Times":
        """Programs write a time that is not set as their first day: 1970-01-01 in any zone, or one before it."""
        if self.least_us >= UNIT_US["d"] or self.dated is False:
            return self
        cells = self.cells.holding(pc.if_else(self.micros < UNIT_US["d"], None, self.cells.values))
        present = _present(cells, self.micros)
        return replace(self, cells=cells, least_us=int(present.min()) if len(present) else 0)


def without_zeros(cells: Cells, among_dates: bool) -> Cells:
    """MySQL, Go and .NET write a time that is not set as 0000-00-00 or 0001-01-01, and others as 0 or -1."""
    if not cells.is_text:
        unset = among_dates and holds_numbers(cells) and pc.less_equal(cells.values, 0)
    elif (pc.min(cells.values).as_py() or "1") < ("1" if among_dates else "001"):
        unset = cells.matching(
            "^(0000-00-00|0001-01-01)" + (r"|^(0+([.,]0*)?|-[\d.]+)$" if among_dates else "")
        )
    else:
        unset = False
    return cells if unset is False else cells.holding(pc.if_else(unset, None, cells.values))


def read_times(cells: Cells, value: Moments, options: TraceFormat, is_start: bool) -> Times:
    if cells.values.null_count == len(cells.values):
        return Times(cells, np.zeros(len(cells.values), np.int64), 0, None)
    if value.unit and holds_numbers(cells):
        return _from_numbers(cells, value.unit, bool(value.elapsed), options, is_start)
    if holds_lengths(cells):
        micros = to_array(read_lengths_us(cells))
        return Times(cells, micros, int(_present(cells, micros).min()), False)
    if cells.is_text and isinstance(cells.name, int) and cells.matching(r"^\D+$")[0].as_py():
        raise cells.error(
            0, "not a time. If this row is a header, use its names as columns, or give `skip_rows`"
        )
    micros, zoned, zones = read_dates(cells, options)
    return Times(cells, micros, int(_present(cells, micros).min()), True, zoned, zones)


def _present(cells: Cells, numbers: Any) -> Any:
    return numbers[cells.values.is_valid().to_numpy()] if cells.values.null_count else numbers


def _from_numbers(cells: Cells, unit: str, elapsed: bool, options: TraceFormat, is_start: bool) -> Times:
    numbers, unit_us = to_array(read_numbers(cells, options.decimal)), COLUMN_UNIT_US[unit]
    present = _present(cells, numbers)
    least, greatest = present.min(), present.max()
    if unit == "d" and not elapsed and SERIAL_DAYS[0] <= least and greatest < SERIAL_DAYS[1]:
        # Serials carry about ten decimals, so their digits below the millisecond are noise.
        micros = np.rint((numbers - _SERIAL_OF_1970) * (unit_us // 1000)).astype(np.int64) * 1000
        return Times(cells, micros, int(_present(cells, micros).min()), True)
    likely = unix_unit(float(least), float(greatest))
    problem = f"with `unit: {unit}` this is an impossible date"
    if likely:
        problem += f"; these look like Unix times with `unit: {likely}`"
    if max(float(greatest), -float(least)) * unit_us > _ABSURD_US:
        cells.refuse(np.abs(numbers.astype(float)) * unit_us > _ABSURD_US, problem)
    if is_start and likely and unit_us < COLUMN_UNIT_US[likely] and not elapsed:
        raise cells.error(0, f"{problem}. If they are times since some start, add `elapsed: true`")
    least_us, greatest_us = scaled_us(np.array([least, greatest]), unit_us).tolist()
    dated = False if elapsed or greatest_us < _LONGEST_TRACE_US else (least_us > _EARLIEST_DATE_US or None)
    return Times(cells, scaled_us(numbers, unit_us), least_us, dated)


def unix_unit(least: float, greatest: float) -> str | None:
    """The unit in which these would be recent Unix times."""
    for unit in ("s", "ms", "us", "ns"):
        if _RECENT_US[0] <= least * COLUMN_UNIT_US[unit] and greatest * COLUMN_UNIT_US[unit] < _RECENT_US[1]:
            return unit
    return None
