"""`reject-publish` on a quorum queue, which is not a check of each message.

The queue tells the channels that it knows to stop once it is over its limit, and to go on once it is back at 80%.
A channel that is new to it is stopped only while it is over. Dead letters and delayed messages come by no channel,
so nothing stops them.
"""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.queues.enqueuer import Enqueuer
from rabbitsim.core.time.clock import NEVER, Clock


@final
class RejectPublish:
    def __init__(self, clock: Clock) -> None:
        self.clock: Final = clock
        self.number: Final[i64] = clock.next_order()
        # Enqueuers known by then are stopped. It is in the clock's order, not its time.
        self.stopped_until: i64 = -1
        self._was_low = False
        self._last_enqueuer: i64 = -1
        self._last_known_since: i64 = 0

    def stops(self, enqueuer: Enqueuer) -> bool:
        if enqueuer.number != self._last_enqueuer:
            self._last_enqueuer = enqueuer.number
            self._last_known_since = enqueuer.known_since.setdefault(self.number, self.clock.next_order())
        stopped = self._last_known_since <= self.stopped_until
        return stopped if enqueuer.batch is None else enqueuer.batch.setdefault(self.number, stopped)

    def forget(self, enqueuer: Enqueuer) -> None:
        enqueuer.known_since.pop(self.number, None)
        self._last_enqueuer = -1

    def shut(self) -> None:
        self.stopped_until = NEVER
        self._was_low = False

    def ease(self, *, low: bool, may_open: bool) -> None:
        """The queue is within its limit. It opens only at the moment when it gets low."""
        if may_open and low and not self._was_low:
            self.stopped_until = -1
        elif self.stopped_until == NEVER:
            self.stopped_until = self.clock.next_order()
        self._was_low = low
