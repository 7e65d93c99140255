"""When a run is stopped because its work has no end. The limits count work, so a run always stops at the same place."""

from __future__ import annotations

from typing import Final, NoReturn, final

from librt.vecs import append, vec
from mypy_extensions import i64

from rabbitsim.core import Cluster, Message, incidents
from rabbitsim.workload.chains import Chains

# One copy has been delivered this often, and fails again.
MOST_ATTEMPTS: Final = 100_000
# Failures of copies that have been delivered more often than any plan for retries would.
PLANNED_ATTEMPTS: Final = 100
MOST_LOOPING_FAILURES: Final = 2_000_000
# Failures while no copy ends. Each open copy adds a few more.
MOST_FAILURES_IN_A_ROW: Final = 1_000_000
FAILURES_FOR_EACH_COPY: Final = 25
# Work that the broker takes away before it is done: on one copy, and on any while none ends.
MOST_WASTED_ON_A_COPY: Final = 100
MOST_WASTED_IN_A_ROW: Final = 100_000
# Deliveries that a timeout or a lost connection takes back. Each message adds a few more.
MOST_TAKEN_BACK: Final = 5_000_000
TAKEN_BACK_FOR_EACH_MESSAGE: Final = 2
# A chain that is longer than the list of all publications has a loop. Each scripted message may go round a few times.
MOST_CHAIN_LENGTH: Final = 100_000
MOST_IN_LOOPS: Final = 2_000_000
IN_LOOPS_FOR_EACH_MESSAGE: Final = 5
MOST_GROWTH: Final = 500_000  # of one step of a loop, over twice the widest step before the loop
MOST_MESSAGES: Final = 50_000_000
NOTICEABLE_ROUNDS: Final = 100

TAKING_BACK: Final = [incidents.CONSUMER_TIMEOUT, incidents.MISSED_HEARTBEATS, incidents.CONNECTION_LOST]


class RunCutShort(Exception):
    """Stops a run between two events. Its argument is the kind of incident, which is also its finding's code."""


@final
class Limits:
    """All consumers of a run share one.

    `services` has the consumer and queue of each sender that is one. With `has_end` the run ends at a set time, so a
    loop that pauses is a periodic job.
    """

    def __init__(
        self,
        cluster: Cluster,
        chains: Chains,
        services: dict[int, tuple[str, str]],
        *,
        has_end: bool,
    ) -> None:
        self.ledger: Final = cluster.ledger
        self.has_end: Final = has_end
        self._journal: Final = cluster.journal
        self._chains: Final = chains
        self._services: Final = services
        self._longest_without_loop: Final[i64] = len(services)
        self._closed: i64 = 0
        self._in_a_row: i64 = 0
        self._looping: i64 = 0
        self._wasted: Final[dict[int, int]] = {}  # by row
        self._in_loops: i64 = 0
        self._at_depth = vec[i64]([0])
        self._widest: i64 = chains.scripted
        self._deepest: Message | None = None
        self._most_hurried: i64 = NOTICEABLE_ROUNDS + len(services)

    def count_failure(self, message: Message, queue: str, consumer: str) -> None:
        ledger, attempts = self.ledger, i64(message.attempts)
        self._looping += i64(attempts > PLANNED_ATTEMPTS)
        in_a_row = self._count_in_a_row() - FAILURES_FOR_EACH_COPY * (ledger.rows - ledger.closed)
        if (
            attempts >= MOST_ATTEMPTS
            or self._looping >= MOST_LOOPING_FAILURES + ledger.scripted
            or in_a_row >= MOST_FAILURES_IN_A_ROW
        ):
            self._stop(incidents.ENDLESS_RETRY, queue, message, consumer)

    def count_wasted(self, message: Message, queue: str, consumer: str) -> None:
        """A worker finished a message that was no longer its own."""
        wasted = self._wasted[int(message.row)] = self._wasted.get(int(message.row), 0) + 1
        if self._count_in_a_row() >= MOST_WASTED_IN_A_ROW or wasted >= MOST_WASTED_ON_A_COPY:
            self._stop(incidents.ENDLESS_RETRY, queue, message, consumer)

    def check_taken_back(self) -> None:
        """A worker has lost its channel or its subscription."""
        counts = [self._journal.count(kind) for kind in TAKING_BACK]
        if sum(counts) >= MOST_TAKEN_BACK + TAKEN_BACK_FOR_EACH_MESSAGE * self._chains.next_number:
            raise RunCutShort(TAKING_BACK[counts.index(max(counts))])

    def check_loop(self, parent: Message) -> None:
        """A consumer is about to publish because of `parent`."""
        chains, number = self._chains, i64(parent.number)
        depth: i64 = 0 if number < chains.scripted else chains.depth(number)
        if depth == len(self._at_depth):
            self._at_depth = append(self._at_depth, 0)
        self._at_depth[depth] += 1
        if depth <= self._longest_without_loop:
            self._widest = max(self._widest, self._at_depth[depth])
            return
        hurried = chains.hurried(number)
        self._in_loops += i64(hurried > self._longest_without_loop)
        if hurried > self._most_hurried:
            self._deepest, self._most_hurried = parent, hurried
        if (
            hurried >= MOST_CHAIN_LENGTH
            or self._in_loops >= MOST_IN_LOOPS + IN_LOOPS_FOR_EACH_MESSAGE * chains.scripted
            or self._at_depth[depth] >= MOST_GROWTH + 2 * self._widest
            or chains.next_number >= MOST_MESSAGES
        ):
            self._report_loop(parent)
            raise RunCutShort(incidents.SERVICE_LOOP)

    def report_open_loop(self) -> None:
        """The run has reached its `until`. A loop that has gone round very often was not about to end."""
        if self._deepest is not None:
            self._report_loop(self._deepest)

    def _report_loop(self, message: Message) -> None:
        number = i64(message.number)
        loop = _from_first(self._chains.loop_of(number))
        consumers = [repr(self._services[sender][0]) for sender in [*loop, loop[0]]]
        queue = self._services[loop[0]][1]
        self._journal.report(
            incidents.SERVICE_LOOP, queue, message, " -> ".join(consumers), limit=self._chains.depth(number)
        )

    def _stop(self, kind: str, queue: str, message: Message, detail: str) -> NoReturn:
        self._journal.report(kind, queue, message, detail)
        raise RunCutShort(kind)

    def _count_in_a_row(self) -> i64:
        """Count an attempt that came to nothing, and give their number since a copy last ended."""
        closed = self.ledger.closed
        self._in_a_row = self._in_a_row + 1 if closed == self._closed else 0
        self._closed = closed
        return self._in_a_row


def _from_first(loop: list[int]) -> list[int]:
    """The same loop, from its first sender in the file."""
    start = loop.index(min(loop))
    return loop[start:] + loop[:start]
