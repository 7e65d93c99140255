"""Time zero of a run, as a date if its traces or rates have dates, and the wall clock that follows from it."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

import numpy as np

from rabbitsim.scenario.sampling import Column
from rabbitsim.scenario.zones import next_time_of_day_us


class Zones(NamedTuple):
    """The zones that a column's cells give themselves, and each row's index into them."""

    distinct: list[tzinfo | None]
    of_row: Column


@dataclass(frozen=True)
class Clock:
    """Without dates, time zero is midnight."""

    zero_us: int = 0
    origin: datetime | None = None

    @classmethod
    def dated(cls, zero_us: int, zone: tzinfo) -> Self:
        return cls(
            zero_us, (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=zero_us)).astimezone(zone)
        )

    @property
    def unix_zero_us(self) -> int:
        return self.zero_us if self.origin else 0

    def zone(self, name: str | None) -> tzinfo:
        """That of a publisher with this `timezone`."""
        if self.origin is None:
            return UTC
        return ZoneInfo(name) if name else self.origin.tzinfo or UTC

    def next_time_of_day_us(
        self, at_us: Column, wanted_us: Column, zone: str | None, own: Zones | None
    ) -> Column:
        """When a wall clock next shows the time wanted, in each row's own zone if it has one."""
        zones = own or Zones([None], np.zeros(1, np.int64))
        found_us, wanted_us = at_us + self.unix_zero_us, np.broadcast_to(wanted_us, len(at_us))
        for each in (distinct := set(zones.distinct)):
            same = np.array([other == each for other in zones.distinct])
            rows = same[zones.of_row] if len(distinct) > 1 else slice(None)
            found_us[rows] = next_time_of_day_us(found_us[rows], wanted_us[rows], each or self.zone(zone))
        return found_us - self.unix_zero_us
