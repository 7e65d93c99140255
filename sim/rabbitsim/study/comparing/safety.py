"""Whether a way to delay is safe: its run against a run of the same messages with no delay."""

from dataclasses import dataclass, field

import numpy as np

from rabbitsim.findings import Code, Finding
from rabbitsim.findings.catalogue import Topic
from rabbitsim.records.rows import Array, Rows
from rabbitsim.results.result import Result
from rabbitsim.units import format_duration
from rabbitsim.wording import counted, were

EARLY_S = 1.0
"""A message that starts this much before it is due is harmed. Rounding to whole seconds is not harm."""
_LOSSES = {code for code in Code if code.topic is Topic.LOST}


@dataclass(frozen=True)
class Harm:
    """What one run did to messages that another did not."""

    lost: int = 0
    duplicated: int = 0
    early: int = 0
    earliest_s: float = 0.0
    timeouts: int = 0
    findings: list[Finding] = field(default_factory=list)
    """Those of a kind that the other run does not have."""

    @property
    def phrases(self) -> list[str]:
        """Why it is not safe. There is none if it is."""
        counted_here = {Code.CONSUMER_TIMEOUT, *((Code.DELAY_TOO_SHORT,) if self.early else ())}
        errors = dict.fromkeys(
            str(each.code)
            for each in self.findings
            if each.severity == "error" and each.code not in counted_here
        )
        texts = {
            f"{were(self.lost)} lost": self.lost,
            f"{were(self.duplicated)} duplicated": self.duplicated,
            f"{were(self.early)} early, by up to {format_duration(self.earliest_s)}": self.early,
            f"the acknowledgement timeout took back {counted(self.timeouts, 'delivery', 'deliveries')}": self.timeouts,
            f"it causes {', '.join(errors)}": len(errors),
        }
        return [text for text, count in texts.items() if count]


def _identities(rows: Rows) -> tuple[Array, Array, Array]:
    """What is the same message in another run: the keys, each row's index into them, and the messages with each.

    A consumer's messages are numbered as they happen, so they go by their first ancestor and their publisher.
    """
    message = rows["message"]
    if "parent" not in rows.columns.arrays:
        count = int(message[-1]) + 1 if len(rows) else 0
        return np.arange(count), message, np.ones(count, np.int8)
    key = rows["first_ancestor"].astype(np.int64) * len(rows.columns.names["publisher"]) + rows["publisher"]
    keys, index = np.unique(key, return_inverse=True)
    return keys, index, np.bincount(index[np.diff(message, prepend=-1) > 0], minlength=len(keys))


class Arrivals:
    """Where the copies of a run's messages ended. It keeps a few bytes for each, and not the result."""

    def __init__(self, result: Result) -> None:
        rows = result.rows
        self._findings = result.findings
        self._timeouts: int = result.summary["finding_counts"][Code.CONSUMER_TIMEOUT]
        self._keys, message, self._sent = _identities(rows)
        pending = rows.ended("pending")
        kept = rows.ended("acked") | pending
        self._dropped = len(rows) - int(kept.sum())
        self._copies = np.bincount(message, minlength=len(self._keys))
        self._message, self._queue = message[kept], rows["queue"][kept]
        # The plugin gives an alternate exchange a copy at once. Another run does not owe that.
        self._is_owed = ~(rows["enqueued"] <= rows["due"] - EARLY_S)[kept]
        self._queue_names = rows.columns.names["queue"]
        # Without `until`, a copy that is pending at the end has arrived where it will stay.
        cut_off = result.scenario is not None and result.scenario.until_us is not None
        self._under_way = message[pending & cut_off]
        self._early_s = -rows["lateness"][rows["lateness"] <= -EARLY_S]

    def harm_beyond(self, other: "Arrivals") -> Harm:
        """Losses are counted for each queue, since a full queue drops other messages when times shift."""
        if np.array_equal(self._keys, other._keys):
            here = there = np.arange(len(self._keys))
        else:
            _, here, there = np.intersect1d(self._keys, other._keys, assume_unique=True, return_indices=True)
        # A delay may change whether a consumer publishes at all, and that is no loss.
        alike = self._sent[here] == other._sent[there]
        here, there = here[alike], there[alike]
        settled = ~np.isin(here, self._under_way) & ~np.isin(there, other._under_way)
        own, others = self._by_queue(here[settled]), other._by_queue(there[settled], other._is_owed)
        missing = sum(max(count - own.get(queue, 0), 0) for queue, count in others.items())
        lost = max(missing, self._dropped - other._dropped)
        known = {finding.code for finding in other._findings}
        known_errors = {finding.code for finding in other._findings if finding.severity == "error"}
        return Harm(
            lost=lost,
            duplicated=int((self._copies[here] - other._copies[there]).clip(0).sum()),
            early=max(len(self._early_s) - len(other._early_s), 0),
            earliest_s=float(self._early_s.max(initial=0)),
            timeouts=self._timeouts,
            # The same loss has another code when it happens after a wait queue.
            findings=[
                finding
                for finding in self._findings
                if finding.code not in (known_errors if finding.severity == "error" else known)
                and (lost or not other._dropped or finding.code not in _LOSSES)
            ],
        )

    def _by_queue(self, settled: Array, among: Array | bool = True) -> dict[str, int]:
        queue = self._queue[np.isin(self._message, settled) & among]
        counts = np.bincount(queue[queue >= 0], minlength=len(self._queue_names))
        return {self._queue_names[code]: int(counts[code]) for code in np.flatnonzero(counts)}
