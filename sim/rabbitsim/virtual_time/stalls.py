"""Notices waits and loops that will not end, and says what the broker holds."""

from rabbitsim.core import NEVER, Cluster
from rabbitsim.virtual_time.driver import Driver

# Neither kind of loop can be proved endless, so each is given so many tries.
FUTILE_WAITS = 100_000
FUTILE_REJECTIONS = 10_000
_REJECTIONS_PER_MESSAGE = 100  # on top of those, and well above a quorum queue's usual delivery limit
_LONGEST_SLEEP_US = 86_400_000_000  # a worker that sleeps for longer is taken to be parked
_QUEUES_SHOWN = 10
__tracebackhide__ = True


class Stalled(RuntimeError):
    """Code is waiting for something that can never come, or is in a loop that stops the clock."""


class Stalls:
    """Counts what clients do without getting anywhere."""

    def __init__(self, driver: Driver, cluster: Cluster) -> None:
        self._driver = driver
        self._cluster = cluster
        self._waits = 0
        self._rows = 0  # of the ledger: one more with each publish
        self._patience_us = 0
        self._rejections = 0
        self._rejected_at = self.progress()

    def progress(self) -> tuple[int, int, int]:
        """Changes when time passes, and when a message is published or comes to its end."""
        cluster = self._cluster
        return cluster.clock.now_us, cluster.ledger.rows, cluster.ledger.closed

    def forget_waits(self) -> None:
        self._waits = 0

    def count_wait(self, what: str, sleeps_us: list[int]) -> str | None:
        """Give up once code has long polled with nothing to hope for, and those who sleep have woken."""
        cluster = self._cluster
        if cluster.ledger.rows != self._rows or cluster.clock.next_due_us() != NEVER:
            self._waits, self._rows = 0, cluster.ledger.rows
            return None
        self._waits += 1
        if self._waits == FUTILE_WAITS:
            longest_us = max((left_us for left_us in sleeps_us if left_us <= _LONGEST_SLEEP_US), default=0)
            self._patience_us = cluster.clock.now_us + longest_us
        if self._waits < FUTILE_WAITS or cluster.clock.now_us <= self._patience_us:
            return None
        self._waits = 0
        return f"Gave up waiting for {what} after {FUTILE_WAITS:,} polls"

    def count_rejection(self) -> None:
        """Raise once the same messages have long gone back and forth in no time."""
        _, rows, closed = progress = self.progress()
        self._rejections = self._rejections + 1 if progress == self._rejected_at else 1
        self._rejected_at = progress
        if self._rejections > FUTILE_REJECTIONS + _REJECTIONS_PER_MESSAGE * (rows - closed):
            raise self._error(
                f"The clock is stuck at {self._time()}: messages were rejected {self._rejections - 1:,} "
                "times and came straight back. On a real broker this loop would never end.",
                "Reject with requeue=False, wait before each retry, or set a delivery limit.",
            )

    def endless_wait(self, problem: str) -> Stalled:
        """The error for a wait that nothing is going to end."""
        return self._error(
            f"{problem}: at {self._time()}, no message is delayed or about to expire, "
            "and nothing else is going to publish.",
            "Check the routing, or give the wait a time limit. A consumer that is meant to run for ever "
            "belongs in start_worker() of the rabbitsim_broker fixture.",
        )

    def _time(self) -> str:
        return f"{self._driver.sync() / 1e6:g} s"

    def _error(self, problem: str, remedy: str) -> Stalled:
        queues = [queue for vhost in self._cluster.vhosts.values() for queue in vhost.queues.values()]
        queues.sort(key=lambda q: (not q.consumer_count(), not q.ready))
        lines = [
            f"  queue {q.name!r}{'' if q.vhost == '/' else f' in {q.vhost!r}'}: "
            f"{q.ready} ready, {q.unacked} unacked, {q.consumer_count()} consuming"
            for q in queues[:_QUEUES_SHOWN]
        ]
        if len(queues) > _QUEUES_SHOWN:
            lines.append(f"  and {len(queues) - _QUEUES_SHOWN} more queues")
        return Stalled("\n".join([problem, *lines, remedy]))
