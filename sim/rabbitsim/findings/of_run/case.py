"""What the checks look at, and the form of what they say."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rabbitsim.core import incidents
from rabbitsim.findings import Code, Finding, Severity
from rabbitsim.records.record import Incident, Record, VhostFacts
from rabbitsim.records.rows import Array, Rows
from rabbitsim.scenario import Scenario
from rabbitsim.scenario.clients import Consumer
from rabbitsim.wording import counted

Findings = Iterator[Finding]

MOST_SUBJECTS = 5  # with a finding of their own, for one kind of incident
MOST_QUEUES = 50  # whose rows one check examines
SLACK_S = 0.01  # under a cost profile, times this close may differ only by the broker's own work


@dataclass(frozen=True)
class Harm:
    """The incidents at one object. Where many objects are harmed, the worst stands for the `others`."""

    worst: Incident
    count: int
    others: Sequence[tuple[str, int]] = ()

    def finding(self, code: Code, severity: Severity, evidence: str, remedy: str, **details: Any) -> Finding:
        total = self.count + sum(count for _, count in self.others)
        if self.others:
            evidence += f" The same happened in {len(self.others):,} more places, to {counted(total)} in all."
            details["others"] = dict(self.others[:MOST_QUEUES])
        return finding(
            code, severity, self.worst.subject, total, self.worst.example, evidence, remedy, **details
        )


def finding(
    code: Code,
    severity: Severity,
    subject: str,
    count: Any,
    example: Any,
    evidence: str,
    remedy: str,
    **details: Any,
) -> Finding:
    """Its numbers may be NumPy's."""
    return Finding(
        code=code,
        severity=severity,
        object=subject,
        count=int(count),
        example=int(example),
        evidence=evidence,
        remedy=remedy,
        details={
            key: value.item() if isinstance(value, np.generic) else value for key, value in details.items()
        },
    )


@dataclass(frozen=True)
class Case:
    """One virtual host of a run. No message leaves its own, so within a case a name means one thing."""

    rows: Rows
    record: Record
    scenario: Scenario | None
    vhost: str

    @property
    def facts(self) -> VhostFacts:
        return self.record.vhosts[self.vhost]

    @cached_property
    def queue_names(self) -> list[str]:
        """By the number that rows give."""
        return [name for _, name in self.record.timeline.homes]

    @cached_property
    def queue_numbers(self) -> dict[str, int]:
        homes = enumerate(self.record.timeline.homes)
        return {name: number for number, (vhost, name) in homes if vhost == self.vhost}

    @property
    def end_s(self) -> float:
        return self.record.timeline.end_us / 1e6

    @property
    def slack_s(self) -> float:
        return 0.0 if self.record.load is None else SLACK_S

    def harms(self, kind: str, keep: Callable[[Incident], bool] = bool) -> list[Harm]:
        return _gathered(filter(keep, self.facts.incidents.get(kind, ())))

    def incident_at(self, kind: str, subject: str) -> Incident | None:
        """The worst of a kind at one object."""
        harms = self.harms(kind, lambda each: each.subject == subject)
        return harms[0].worst if harms else None

    def harms_to(self, rows: Rows) -> list[Harm]:
        """The same, for rows by their last queue."""
        queues, first, counts = np.unique(rows["queue"], return_index=True, return_counts=True)
        names = self.queue_names
        return _gathered(
            Incident(names[queue], "", count, example)
            for queue, count, example in zip(
                queues.tolist(), counts.tolist(), rows["message"][first].tolist(), strict=True
            )
        )

    def dead_letters(self, queue: str) -> bool | None:
        """Whether the queue has a dead-letter exchange; None if it is gone."""
        facts = self.facts.queues.get(queue)
        return facts and facts.dead_letters

    @cached_property
    def dead_ends(self) -> set[str]:
        """The queues whose dead letters had nowhere to go."""
        kinds = (
            incidents.DEAD_LETTER_EXCHANGE_MISSING,
            incidents.DEAD_LETTER_UNROUTABLE,
            incidents.DEAD_LETTER_CYCLE,
        )
        return {incident.subject for kind in kinds for incident in self.facts.incidents.get(kind, ())}

    def consumers(self, queue: str) -> dict[str, Consumer]:
        """The scenario's consumers of a queue, whether or not they ever came."""
        consumers = self.scenario.consumers.items() if self.scenario else ()
        home = self.record.default_vhost
        return {
            name: each for name, each in consumers if (each.vhost or home, each.queue) == (self.vhost, queue)
        }

    def workers(self, queue: str) -> list[Consumer]:
        return list(self.consumers(queue).values())

    def copies_in(self, queue: str) -> Rows:
        """Those whose last queue it was."""
        return self.rows.where(self.rows["queue"] == self.queue_numbers[queue])

    def entered(self, queue: str) -> int:
        return int(self.record.timeline.entered[self.queue_numbers[queue]])

    @cached_property
    def longest_wait_s(self) -> float:
        return float(np.fmax.reduce(self._waits, initial=0))

    def queues_with_waits(self, least_s: float) -> Iterator[tuple[str, Rows]]:
        """The rows that entered each consumed queue in which some copy waited this long."""
        if self.longest_wait_s < least_s:
            return
        queue, timeline = self.rows["queue"], self.record.timeline
        slow = np.bincount(queue[self._waits >= least_s], minlength=len(timeline.names))
        slow[timeline.delivered == 0] = 0
        for number in np.argsort(-slow, kind="stable")[: min(MOST_QUEUES, np.count_nonzero(slow))].tolist():
            if number not in self._by_queue:
                self._by_queue[number] = self.rows.where((queue == number) & (self.rows["enqueued"] >= 0))
            yield self.queue_names[number], self._by_queue[number]

    def waited_until(self, rows: Rows, column: str) -> Array:
        """When each copy reached `column` or, failing that, its end or the run's."""
        times = rows[column]
        if np.isnan(times.sum()):
            times = np.where(np.isnan(times), np.fmin(rows["finished"], self.end_s), times)
        return times

    @cached_property
    def _waits(self) -> Array:
        ready = ready_at(self.rows)
        waits: Array = np.subtract(self.waited_until(self.rows, "started"), ready, out=ready)
        return waits

    @cached_property
    def _by_queue(self) -> dict[int, Rows]:
        return {}


def ready_at(rows: Rows) -> Array:
    """From when each copy could have been worked on. One that a consumer holds is not waiting until it is due."""
    ready: Array = np.maximum(rows["enqueued"], rows["due"])
    return ready


def reached(moments: Array, times: Array) -> Array:
    """How many of `moments` are at or before each of the times. NaN is never."""
    return np.searchsorted(np.sort(moments), times, "right")


def _gathered(each: Iterable[Incident]) -> list[Harm]:
    by_subject: dict[str, list[Any]] = {}
    for incident in each:
        entry = by_subject.setdefault(incident.subject, [incident, 0])
        entry[1] += incident.times
        if (incident.duration_us, incident.times) > (entry[0].duration_us, entry[0].times):
            entry[0] = incident
    entries = sorted(by_subject.values(), key=lambda entry: -entry[1])
    if len(entries) <= MOST_SUBJECTS:
        return [Harm(worst, count) for worst, count in entries]
    (worst, count), *rest = entries
    return [Harm(worst, count, [(incident.subject, times) for incident, times in rest])]
