"""The values of one publisher's messages, or of one burst of them, in order of time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rabbitsim.errors import InputError
from rabbitsim.files.document import Keys
from rabbitsim.scenario.arrivals import RateCurve, Window, arrival_times
from rabbitsim.scenario.capacity import check_capacity
from rabbitsim.scenario.clients import Sending
from rabbitsim.scenario.clock import Clock
from rabbitsim.scenario.model import Scenario
from rabbitsim.scenario.route_table import Labels
from rabbitsim.scenario.sampling import (
    Column,
    constant,
    draw,
    generator,
    named_seed,
    pick,
    whole_ms,
)
from rabbitsim.scenario.scalars import check_count
from rabbitsim.scenario.sources import Sources
from rabbitsim.scenario.values import Counts, Durations, Failures, Moments, Value
from rabbitsim.workload.publication import NEVER_OBSOLETE

if TYPE_CHECKING:
    from rabbitsim.scenario.traces import Trace

ALWAYS = 2**31
"""The number of failing attempts of a message that never succeeds."""


def make_batches(scenario: Scenario, sources: Sources) -> list["PublisherBatch"]:
    """A batch for each publisher, followed by one for each of its bursts."""
    stated = [publisher.count or 0 for publisher in scenario.publishers.values()]
    stated += [fault.burst.count for fault in scenario.faults if fault.burst]
    with _blaming(scenario, ("publishers",)):
        check_count(sum(stated) + sum(len(trace) for trace in sources.traces.values()))
    batches, messages = [], 0
    for name in scenario.publishers:
        bursts = [
            i for i, fault in enumerate(scenario.faults) if fault.burst and fault.burst.publisher == name
        ]
        for burst, fault in enumerate([None, *bursts]):
            batches.append(PublisherBatch(scenario, name, sources, burst, fault))
            messages += len(batches[-1].at_us)
            with _blaming(scenario, ("publishers", name)):
                check_capacity(messages)
    return batches


@contextmanager
def _blaming(scenario: Scenario, keys: Keys) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise scenario.error(keys, str(error)) from None


class Batch:
    """Messages that draw from the same random streams, and from the rows `rows` of any trace."""

    def __init__(self, scenario: Scenario, name: str, settings: Sending, clock: Clock, at_us: Column) -> None:
        self.scenario = scenario
        self.name = name
        self.settings = settings
        self.clock = clock
        self.at_us = at_us
        self.trace: Trace | None = None
        self.rows: Column | slice = slice(None)
        self.burst = 0
        self.timezone: str | None = None
        self._streams: tuple[object, ...] = (name, 0)

    def for_publication(self, name: str, publication: Sending) -> "Batch":
        """The same rows, as a consumer's message reads them."""
        batch = Batch(self.scenario, self.name, publication, self.clock, self.at_us)
        batch.trace, batch.rows, batch.burst = self.trace, self.rows, self.burst
        batch._streams = (*self._streams, name)
        return batch

    @cached_property
    def delay_ms(self) -> Column | None:
        """What goes on the wire. A message whose due time has passed asks for no delay."""
        wanted = self._wanted_delay_ms
        return np.maximum(wanted, 0) if wanted is not None and wanted.min(initial=0) < 0 else wanted

    @cached_property
    def due_us(self) -> Column:
        wanted = self._wanted_delay_ms
        return self.at_us if wanted is None else wanted * 1000 + self.at_us

    @cached_property
    def priority(self) -> Column | None:
        return self._counts(self.settings.priority, "priority") if self.settings.priority else None

    def size(self) -> Column:
        return self._counts(self.settings.size, "size")

    def expiration_ms(self) -> Column | None:
        expiration = self.settings.expiration
        return whole_ms(self._durations(expiration, "expiration")) if expiration else None

    def obsolete_at_us(self) -> Column | None:
        if self.settings.obsolete_at:
            return self._moments(self.settings.obsolete_at, "obsolete_at", empty=NEVER_OBSOLETE)
        after_us = self.lifetime_us()
        return (
            None
            if after_us is None
            else np.where(after_us == NEVER_OBSOLETE, NEVER_OBSOLETE, self.at_us + after_us)
        )

    def lifetime_us(self) -> Column | None:
        if (lifetime := self.settings.obsolete_after) is None:
            return None
        after_us = self._durations(lifetime, "obsolete_after", empty=NEVER_OBSOLETE)
        return np.where(self._rng("never").random(len(self.at_us)) < lifetime.never, NEVER_OBSOLETE, after_us)

    def written_due_us(self) -> Column:
        """For when the time of publishing is not known: a time of day stays one."""
        due = self.settings.due
        assert due
        return (
            draw(due.time_of_day, len(self.at_us), self._rng("due"))
            if due.time_of_day
            else self._moments(due, "due")
        )

    def routing_keys(self) -> Labels:
        return Labels(*self._labels(self.settings.routing_key, "routing_key"))

    def header(self, name: str) -> Labels:
        return Labels(*self._labels(self.settings.headers[name], "headers", name))

    def unreadable_for(self, consumer: str) -> InputError | None:
        """The error, if the consumer needs a column that these messages do not have."""
        for keys, value in self.scenario.consumers[consumer].columns().items():
            if getattr(value, "default", None) is None and not (self.trace and self.trace.has(value.column)):
                why = (
                    self.trace.lacks(value.column) if self.trace else f"publisher {self.name!r} has no trace"
                )
                return self.scenario.error(("consumers", consumer, *keys, "column"), why)
        return None

    def seeds(self) -> Column:
        """They follow from the publisher and the message's place among its messages, and from nothing else."""
        first = named_seed(self.scenario.seed, self.name, self.burst, "work")
        return np.arange(first, first + len(self.at_us))

    def cells(self, value: Counts | Durations | Failures) -> Column:
        """Of a consumer's value that names a column."""
        if isinstance(value, Failures):
            assert self.trace and value.column is not None
            return self.trace.failures(value.column, ALWAYS)[self.rows]
        return self._counts(value) if isinstance(value, Counts) else self._durations(value)

    @cached_property
    def _wanted_delay_ms(self) -> Column | None:
        delay, due = self.settings.delay, self.settings.due
        if delay and self.trace and delay.column is not None:
            return self.trace.delays_ms(delay)[self.rows]
        if due:
            return whole_ms(self._moments(due, "due") - self.at_us)
        return whole_ms(self._durations(delay, "delay")) if delay else None

    def _rng(self, *name: str) -> np.random.Generator:
        return generator(self.scenario.seed, *self._streams, *name)

    def _trace_with(self, value: Value[Any]) -> "Trace | None":
        return (
            self.trace if self.trace and value.column is not None and self.trace.has(value.column) else None
        )

    def _draw(self, value: Counts | Durations, name: tuple[str, ...]) -> Column:
        if value.column is not None:
            return constant(value.default or 0)
        return draw(value, len(self.at_us), self._rng(*name), value.most)

    def _counts(self, value: Counts, *name: str) -> Column:
        trace = self._trace_with(value)
        return trace.counts(value)[self.rows] if trace else self._draw(value, name)

    def _durations(self, value: Durations, *name: str, empty: int | None = None) -> Column:
        trace = self._trace_with(value)
        return trace.durations_us(value, empty)[self.rows] if trace else self._draw(value, name)

    def _labels(self, value: Value[Any], *name: str) -> tuple[Column, list[Any]]:
        if trace := self._trace_with(value):
            index, values = trace.labels(value, as_keys=name == ("routing_key",))
            return index[self.rows], values
        if value.column is not None:
            return constant(0), [value.default or "" if name == ("routing_key",) else value.default]
        return pick(value, len(self.at_us), self._rng(*name))

    def _moments(self, value: Moments, name: str, empty: int | None = None) -> Column:
        if trace := self._trace_with(value):
            times = trace.moments_us(value, self.clock.zero_us, empty)[self.rows]
            if not (self.burst and trace.publisher.at and trace.publisher.at.column is not None):
                return times
            # A burst replays rows at another time, and their other times move with them.
            shift_us = self.at_us - trace.moments_us(trace.publisher.at, self.clock.zero_us, None)[self.rows]
            return np.where(times == NEVER_OBSOLETE, NEVER_OBSOLETE, times + shift_us)
        if value.time_of_day:
            wanted_us = draw(value.time_of_day, len(self.at_us), self._rng(name))
            own = self.trace.own_zones() if self.trace else None
            own = own and own._replace(of_row=own.of_row[self.rows])
            return self.clock.next_time_of_day_us(self.at_us, wanted_us, self.timezone, own)
        if value.column is not None and value.default is None:
            return np.full(len(self.at_us), empty or 0)
        return np.broadcast_to(self._draw(value, (name,)), len(self.at_us)).copy()


class PublisherBatch(Batch):
    """A publisher's own messages, or those of one of its bursts."""

    def __init__(
        self, scenario: Scenario, name: str, sources: Sources, burst: int, fault: int | None
    ) -> None:
        self.publisher = scenario.publishers[name]
        super().__init__(scenario, name, self.publisher, sources.clock, constant(0))
        self.sources = sources
        self.trace = sources.traces.get(name)
        self.timezone = self.publisher.timezone
        self.burst = burst
        self._streams = (name, burst)
        self.at_us = self._own_times() if fault is None else self._burst_times(fault)
        if scenario.until_us is not None:
            sent = int(np.searchsorted(self.at_us, scenario.until_us, side="right"))
            self.at_us = self.at_us[:sent]
            self.rows = slice(sent) if isinstance(self.rows, slice) else self.rows[:sent]

    def ids(self) -> Any:
        if not (self.trace and self.publisher.id and self.publisher.id.column is not None):
            return None
        ids = self.trace.ids(self.publisher.id.column)
        return ids[self.rows] if isinstance(self.rows, slice) else ids.take(self.rows)

    def _own_times(self) -> Column:
        publisher, until_us = self.publisher, self.scenario.until_us
        count = len(self.trace) if self.trace else publisher.count
        if (at := publisher.at) is None:
            # A trace's rows are all scheduled first, so that `until` cuts them off in one place.
            stops = [publisher.stop_us, None if until_us is None or self.trace else until_us + 1]
            stop_us = min((stop for stop in stops if stop is not None), default=None)
            if publisher.count and stop_us is None:
                with _blaming(self.scenario, ("publishers", self.name, "count")):
                    check_capacity(publisher.count)
            with _blaming(self.scenario, ("publishers", self.name, "arrivals")):
                return self._arrivals(count, stop_us)
        self.at_us = np.zeros(1 if count is None else count, np.int64)
        times = self._moments(at, "at")
        if (times[1:] >= times[:-1]).all():
            return times
        self.rows = np.argsort(times, kind="stable")
        return times[self.rows]

    def _arrivals(self, count: int | None, stop_us: int | None) -> Column:
        start_us = self.sources.rates_start_us.get(self.name, self.publisher.start_us)
        window = Window(start_us, stop_us, self.clock.unix_zero_us, self.clock.zone(self.publisher.timezone))
        rates = self.sources.rates.get(self.name)
        curve = RateCurve(rates.edges_us, rates.per_second) if rates else None
        times = arrival_times(self.publisher.arrivals, count, window, curve, self._rng("arrivals"))
        if self.trace and len(times) < len(self.trace):
            raise InputError(
                f"these rates give {len(times):,} messages, and the trace has more rows; raise `scale`"
            )
        return times

    def _burst_times(self, index: int) -> Column:
        fault = self.scenario.faults[index]
        assert fault.burst
        if self.trace:
            self.rows = self._rng("rows").integers(0, len(self.trace), fault.burst.count)
        return np.full(fault.burst.count, fault.at_us, np.int64)


class Merge:
    """Interleaves the columns of several batches by time. With one batch it copies nothing."""

    def __init__(self, batches: Sequence[Batch]) -> None:
        self.lengths = [len(batch.at_us) for batch in batches]
        self.count = sum(self.lengths)
        self.at_us = batches[0].at_us if batches else np.empty(0, np.int64)
        self.order: Column | None = None
        if len(batches) > 1:
            joined = np.concatenate([batch.at_us for batch in batches])
            self.order = np.argsort(joined, kind="stable")
            self.at_us = joined[self.order]

    def fill(self, parts: Sequence[Column | None], missing: int) -> Column:
        columns = [constant(missing) if part is None else part for part in parts]
        if self.order is None:
            return columns[0] if columns else self.at_us
        if all(len(column) == 1 and column[0] == columns[0][0] for column in columns):
            return columns[0]
        whole = [np.broadcast_to(column, n) for column, n in zip(columns, self.lengths, strict=True)]
        return np.concatenate(whole)[self.order]

    def full(self, parts: Sequence[Column | None]) -> Column:
        """As `fill`, but never a constant."""
        column = self.fill(parts, 0)
        return column if len(column) == self.count else np.repeat(column, self.count)

    def optional(self, parts: Sequence[Column | None], missing: int) -> Column | None:
        return None if all(part is None for part in parts) else self.fill(parts, missing)

    def ids(self, parts: list[Any]) -> Any:
        types = {part.type for part in parts if part is not None}
        if not types or self.order is None:
            return parts[0] if types else None
        import pyarrow as pa

        kind = types.pop() if len(types) == 1 else pa.large_string()
        chunks: list[pa.Array] = []
        for part, length in zip(parts, self.lengths, strict=True):
            chunks += [pa.nulls(length, kind)] if part is None else part.cast(kind).chunks
        return pa.chunked_array(chunks, kind).take(self.order)
