"""Put all the traces of a scenario on one clock."""

from datetime import UTC, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow.compute as pc

from rabbitsim.scenario.clock import Clock
from rabbitsim.scenario.model import Scenario
from rabbitsim.scenario.traces.times import Times
from rabbitsim.scenario.traces.trace import Trace


def open_traces(scenario: Scenario) -> tuple[dict[str, Trace], Clock]:
    """Each publisher's trace, and the clock whose zero is the earliest `at` in any of them."""
    traces = {name: Trace(scenario, name) for name, p in scenario.publishers.items() if p.trace is not None}
    for trace in traces.values():
        if not trace.publisher.timezone:
            _check_zones(list(trace.times.values()))
    starts = [trace for trace in traces.values() if "at" in trace.times]
    first = min(starts, key=lambda trace: trace.times["at"].least_us, default=None)
    dated = first.times["at"].dated if first else False
    for trace in traces.values():
        for key, times in trace.times.items():
            if None not in (dated, times.dated) and times.dated != dated:
                kinds = ["times since some start", "dates"]
                basis = f"the `at` of {first.name!r} holds {kinds[bool(dated)]}" if first else "no `at` does"
                problem = (
                    f"this column holds {kinds[bool(times.dated)]}, but {basis}; all must be on one clock"
                )
                raise scenario.error(("publishers", trace.name, key), problem)
    if first is None:
        return traces, Clock()
    zero_us = first.times["at"].least_us
    if not dated:
        return traces, Clock(zero_us)
    zone = next((ZoneInfo(trace.publisher.timezone) for trace in starts if trace.publisher.timezone), None)
    try:
        return traces, Clock.dated(zero_us, zone or _zone_at_start(first))
    except OverflowError:
        raise scenario.error(
            ("publishers", first.name, "at"), "the earliest time is an impossible date"
        ) from None


def _zone_at_start(trace: Trace) -> tzinfo:
    if (zones := trace.own_zones()) is None:
        return UTC
    return (
        zones.distinct[zones.of_row[np.argmax(trace.times["at"].micros == trace.times["at"].least_us)]] or UTC
    )


def _check_zones(columns: list[Times]) -> None:
    """Timestamps with and without a zone cannot be compared."""
    stamped = [
        (t.cells, pc.if_else(t.cells.values.is_valid(), t.zoned, None))
        for t in columns
        if t.zoned is not None
    ]
    if any(pc.any(zoned).as_py() for _, zoned in stamped):
        for cells, zoned in stamped:
            cells.refuse(
                pc.invert(zoned),
                "ambiguous: this has no time zone, and other times in the trace have one; "
                "give the publisher a key such as `timezone: UTC` or `timezone: Europe/Berlin`",
            )
