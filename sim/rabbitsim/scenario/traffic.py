"""The messages of a scenario, as columns.

Every column is a contiguous int64 array, to be read and never written. One of length 1 is a constant.
Messages are numbered in order of time, then of publisher, then of row in the trace.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np

from rabbitsim.errors import InputError
from rabbitsim.scenario.batches import Batch, Merge, make_batches
from rabbitsim.scenario.clients import Publication
from rabbitsim.scenario.model import Scenario
from rabbitsim.scenario.publications import ValueTable, table_batches, value_table
from rabbitsim.scenario.route_table import Labels, RouteTable, joined
from rabbitsim.scenario.sampling import Column, constant, named_seed, on_demand
from rabbitsim.scenario.sources import open_sources
from rabbitsim.scenario.values import Counts, Durations, Failures
from rabbitsim.wording import span
from rabbitsim.workload import column
from rabbitsim.workload.chains import CHILD_FIELDS, Chains
from rabbitsim.workload.distributions import ByMessage, Distribution
from rabbitsim.workload.handler import Handler, RepeatableHandler
from rabbitsim.workload.publication import NEVER_OBSOLETE

if TYPE_CHECKING:
    import pyarrow as pa

_USUAL_PAST_DUE = 0.05  # of a publisher's messages


@dataclass(frozen=True)
class Stream:
    """One publisher's messages, in the order in which it sends them.

    For a consumer's messages the values are a table to draw from, and no `number` is known before the run.
    """

    number: Column
    at_us: Column
    seed: Column
    """From which consumers draw the message's service times and failures."""
    delay_ms: Column | None
    priority: Column | None
    size: Column
    expiration_ms: Column | None
    route: Column
    """An index into `routes`."""
    routes: RouteTable


@dataclass(frozen=True)
class Work:
    """What messages mean to one consumer. Its values are drawn for each attempt, during the run."""

    salt: int
    service_us: Distribution
    failure_chance: float
    failing_attempts: Distribution | None
    """How many attempts at a message fail before one succeeds, in place of a chance."""
    unreadable: dict[int, InputError] = field(default_factory=dict)
    """By publisher index, the error to raise if its messages come here: it lacks a column that is needed."""
    repeatable: bool = False
    """Whether a consumer on a real broker must be able to make the same draws."""

    @property
    def failing_share(self) -> float:
        """At most about this share of the messages ever fails."""
        return self.failure_chance if self.failing_attempts is None else 1.0

    def handler(self, chains: Chains) -> Handler:
        """A new one for each run."""
        values = self.salt, self.service_us, self.failure_chance, self.failing_attempts
        return RepeatableHandler(*values, chains) if self.repeatable else Handler(*values)


@dataclass(frozen=True)
class Traffic:
    """All messages, by number."""

    published_us: Column
    due_us: Column
    publisher: Column
    """An index into `streams`."""
    priority: Column
    ids: "pa.ChunkedArray | None"
    obsolete_at_us: Column | None
    """`NEVER_OBSOLETE` for a message that stays of use."""
    origin: datetime | None
    """The date and time of time zero, if the traces have dates."""
    streams: dict[str, Stream]
    work: dict[str, Work]
    tables: dict[str, ValueTable] = field(default_factory=dict)
    """For those of the `streams` that consumers publish."""
    parent: Column | None = None
    """After a run with such streams, the message that caused each one, or -1."""
    first_ancestor: Column | None = None
    """Set where `end_to_end` is wanted."""
    notes: list[str] = field(default_factory=list)
    """What the user should know of the input files."""

    def __len__(self) -> int:
        return len(self.published_us)

    def chains(self) -> Chains:
        """A new record for the messages that consumers will publish in one run."""
        seeds = constant(0)
        if any(work.repeatable for work in self.work.values()):
            seeds = np.zeros(len(self), np.int64)
            for stream in self.streams.values():
                seeds[stream.number] = stream.seed
        asked = any(table.unless_obsolete for table in self.tables.values())
        obsolete_at_us = (
            self.obsolete_at_us if asked and self.obsolete_at_us is not None else constant(NEVER_OBSOLETE)
        )
        return Chains(len(self), column.Column(obsolete_at_us), column.Column(seeds))

    def followed_by(self, chains: Chains) -> "Traffic":
        """With the messages that consumers published in a run. They have the ids of their first ancestors."""
        children, count = np.frombuffer(memoryview(chains.table), CHILD_FIELDS), len(self)

        def extended(own: Column, field: str) -> Column:
            return np.concatenate([np.broadcast_to(own, count), children[field]], dtype=children[field].dtype)

        ancestor = extended(np.arange(count), "origin")
        own_obsolete_us, obsolete_at_us = self.obsolete_at_us, None
        if own_obsolete_us is not None or any(
            (t.obsolete_us != NEVER_OBSOLETE).any() for t in self.tables.values()
        ):
            obsolete_at_us = extended(
                constant(NEVER_OBSOLETE) if own_obsolete_us is None else own_obsolete_us, "obsolete_at_us"
            )
        return replace(
            self,
            published_us=extended(self.published_us, "published_us"),
            due_us=extended(self.due_us, "due_us"),
            publisher=extended(self.publisher, "sender"),
            priority=extended(self.priority, "priority"),
            ids=None if self.ids is None else self.ids.take(ancestor),
            obsolete_at_us=obsolete_at_us,
            parent=extended(constant(-1), "parent"),
            first_ancestor=ancestor,
        )


def sample(scenario: Scenario) -> Traffic:
    """Read the traces and draw the random values. Messages after `until` are never published."""
    sources = open_sources(scenario)
    batches = make_batches(scenario, sources)
    merge = Merge(batches)
    own: dict[str, list[Batch]] = {name: [] for name in scenario.publishers}
    for batch in batches:
        own[batch.name].append(batch)
    publisher = merge.fill([constant(index) for index, each in enumerate(own.values()) for _ in each], 0)
    numbers = [np.arange(merge.count)]
    if len(own) > 1:
        ends = np.cumsum([sum(len(batch.at_us) for batch in each) for each in own.values()])
        numbers = np.split(np.argsort(np.broadcast_to(publisher, merge.count), kind="stable"), ends[:-1])
    streams = {name: _stream(own[name], number) for name, number in zip(own, numbers, strict=False)}
    tables = {}
    for name, producer in scenario.producers().items():
        if isinstance(publication := producer.settings, Publication):
            rows = table_batches(scenario, name, publication, batches, sources.clock)
            table = tables[name] = value_table(scenario, name, publication, rows, sources.clock)
            none = np.empty(0, np.int64)
            streams[name] = replace(_stream(rows, none), at_us=none, seed=none)
            if publication.due:
                streams[name] = replace(streams[name], delay_ms=table.possible_delays_ms())
    return Traffic(
        published_us=merge.at_us,
        due_us=merge.full([batch.due_us for batch in batches]),
        publisher=publisher,
        priority=merge.fill([batch.priority for batch in batches], 0),
        ids=merge.ids([batch.ids() for batch in batches]),
        obsolete_at_us=merge.optional([batch.obsolete_at_us() for batch in batches], NEVER_OBSOLETE),
        origin=sources.clock.origin,
        notes=[*sources.notes, *_notes_on_past_due(own)],
        streams=streams,
        work=_work(scenario, batches, merge),
        tables=tables,
    )


def _notes_on_past_due(own: dict[str, list[Batch]]) -> Iterator[str]:
    """A few such rows are late orders. Many are more likely a mistake in the file."""
    for name, (batch, *_) in own.items():
        if batch.settings.due is None and batch.trace is None:
            continue
        past, count = np.count_nonzero(batch.due_us < batch.at_us), len(batch.at_us)
        if past > count * _USUAL_PAST_DUE:
            yield (
                f"{past:,} of the {count:,} messages of publisher {name!r} are due before they are published, by up to "
                f"{span(int((batch.at_us - batch.due_us).max()))}, and that time counts as lateness. Check that `due` "
                "and `at` are not swapped, and have the right day, time zone and clock (12 or 24 hours)."
            )


def _stream(batches: Sequence[Batch], number: Column) -> Stream:
    merge = Merge(batches)

    def labels(parts: list[Labels]) -> Labels:
        places, values = joined(parts)
        return Labels(merge.fill(places, 0), values)

    headers = batches[0].settings.headers if batches else {}
    route, routes = RouteTable.of(
        labels([batch.routing_keys() for batch in batches]),
        {name: labels([batch.header(name) for batch in batches]) for name in headers},
    )
    return Stream(
        number=number,
        at_us=merge.at_us,
        seed=merge.fill([batch.seeds() for batch in batches], 0),
        delay_ms=merge.optional([batch.delay_ms for batch in batches], 0),
        priority=merge.optional([batch.priority for batch in batches], 0),
        size=merge.fill([batch.size() for batch in batches], 0),
        expiration_ms=merge.optional([batch.expiration_ms() for batch in batches], 0),
        route=route,
        routes=routes,
    )


def _work(scenario: Scenario, batches: Sequence[Batch], merge: Merge) -> dict[str, Work]:
    columns: dict[str, Distribution] = {}  # consumers that read the same column share it

    def drawn(value: Counts | Durations | Failures, errors: list[InputError | None]) -> Distribution:
        if value.column is None and not isinstance(value, Failures):
            return on_demand(value)
        key = repr((value, list(map(bool, errors))))
        if key not in columns:
            cells = [
                None if error else batch.cells(value) for batch, error in zip(batches, errors, strict=True)
            ]
            columns[key] = ByMessage(merge.fill(cells, 0))
        return columns[key]

    work, publishers = {}, {name: index for index, name in enumerate(scenario.publishers)}
    for name, consumer in scenario.consumers.items():
        errors = [batch.unreadable_for(name) for batch in batches] if consumer.columns() else []
        unreadable = {
            publishers[batch.name]: error for batch, error in zip(batches, errors, strict=False) if error
        }
        if unreadable and len(unreadable) == len(publishers):
            raise unreadable[0]
        fail = consumer.fail or Failures.model_construct(probability=0)
        work[name] = Work(
            salt=named_seed(scenario.seed, name, "attempts"),
            service_us=drawn(consumer.service, errors),
            failure_chance=float(fail.probability or 0),
            failing_attempts=drawn(fail.attempts or fail, errors) if fail.probability is None else None,
            unreadable=unreadable,
        )
    return work
