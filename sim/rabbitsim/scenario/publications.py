"""The values of the messages that consumers publish.

How many there will be is known only after the run, and a strategy plans before it. So each entry of a `publish` list
gets a table of values, and each message takes one row of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rabbitsim.scenario.batches import Batch, Merge
from rabbitsim.scenario.clients import Publication
from rabbitsim.scenario.clock import Clock
from rabbitsim.scenario.model import Scenario
from rabbitsim.scenario.sampling import Column, constant, named_seed
from rabbitsim.scenario.scalars import DAY_US
from rabbitsim.workload import column
from rabbitsim.workload.publication import NEVER_OBSOLETE, Values

FEWEST_ROWS, MOST_ROWS = 16_384, 262_144
_PLANNED_DELAYS = 64


@dataclass(frozen=True)
class ValueTable:
    """What its `Stream` does not hold."""

    rows: int
    by_origin: bool
    """Whether a message takes the row of its first ancestor, as it must to read a trace. If not, it takes any."""
    salt: int
    obsolete_us: Column
    obsolete_after: bool
    """Whether `obsolete_us` counts from publishing."""
    unless_obsolete: bool
    due_us: Column | None
    wall_clock: Clock | None
    """Set if `due_us` is a time of day."""
    _next_us: dict[int, tuple[int, int]] = field(default_factory=dict, init=False, repr=False, compare=False)
    """By time of day: an instant, and when the clock next shows that time from there on."""

    def values(self, priority: Column | None, size: Column, delay_ms: Column) -> Values:
        return Values(
            self.rows,
            by_origin=self.by_origin,
            salt=self.salt,
            priority=column.Column(constant(-1) if priority is None else priority),
            size=column.Column(size),
            delay_ms=column.Column(delay_ms),
            obsolete_us=column.Column(self.obsolete_us),
            obsolete_after=self.obsolete_after,
            unless_obsolete=self.unless_obsolete,
        )

    def until_due_ms(self, row: int, now_us: int) -> int:
        """It is below zero if that time has passed."""
        assert self.due_us is not None
        due_us = int(self.due_us[row if len(self.due_us) > 1 else 0])
        if self.wall_clock is not None:
            wanted_us = due_us
            since_us, due_us = self._next_us.get(wanted_us, (0, -1))
            if not since_us <= now_us <= due_us:
                found_us = self.wall_clock.next_time_of_day_us(
                    constant(now_us), constant(wanted_us), None, None
                )
                _, due_us = self._next_us[wanted_us] = now_us, int(found_us[0])
        return -((now_us - due_us) // 1000)

    def possible_delays_ms(self) -> Column:
        """For a strategy to plan with, where they follow from `due`: a range, from the shortest to the longest."""
        assert self.due_us is not None
        longest_us = DAY_US * 25 // 24 if self.wall_clock else int(self.due_us.max(initial=0))
        steps_ms = np.geomspace(max(longest_us / 1000, 2), 1, _PLANNED_DELAYS)
        return np.resize(np.ceil(steps_ms).astype(np.int64), self.rows)


def table_batches(
    scenario: Scenario, name: str, publication: Publication, scripted: Sequence[Batch], clock: Clock
) -> list[Batch]:
    if publication.columns():
        return [batch.for_publication(name, publication) for batch in scripted]
    messages = sum(len(batch.at_us) for batch in scripted)
    sharing = sum(len(consumer.publish) for consumer in scenario.consumers.values())
    rows = min(max(2 * messages, FEWEST_ROWS) // sharing + 1024, MOST_ROWS)
    values = publication.values().values()
    varies = publication.due or any(value.constant is None or getattr(value, "never", 0) for value in values)
    return [Batch(scenario, name, publication, clock, np.zeros(rows if varies else 1, np.int64))]


def value_table(
    scenario: Scenario, name: str, publication: Publication, batches: list[Batch], clock: Clock
) -> ValueTable:
    merge, due = Merge(batches), publication.due
    obsolete = [
        batch.lifetime_us() if publication.obsolete_after else batch.obsolete_at_us() for batch in batches
    ]
    return ValueTable(
        rows=merge.count,
        by_origin=bool(publication.columns()),
        salt=named_seed(scenario.seed, name, "publication"),
        obsolete_us=merge.fill(obsolete, NEVER_OBSOLETE),
        obsolete_after=publication.obsolete_after is not None,
        unless_obsolete=publication.unless == "obsolete",
        due_us=merge.fill([batch.written_due_us() for batch in batches], 0) if due else None,
        wall_clock=clock if due and due.time_of_day else None,
    )
