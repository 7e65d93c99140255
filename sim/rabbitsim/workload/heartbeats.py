"""The heartbeats of a client that sends none while its handler runs, as pika's `BlockingConnection` does."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core import Clock, Connection, Timer, heartbeat_deadline_us


@final
class Heartbeats(Timer):
    """Those of one connection. It fires when the broker gives up."""

    def __init__(self, connection: Connection, clock: Clock, timeout_us: i64) -> None:
        super().__init__()
        self._connection: Final = connection
        self._clock: Final = clock
        self._timeout_us: Final = timeout_us
        self._connected_us: Final = clock.now_us
        self._heard_us = clock.now_us
        self._answered_us = clock.now_us

    def fall_silent(self, from_us: i64, until_us: i64) -> None:
        timeout_us = self._timeout_us
        # An idle client sends two heartbeats in each timeout. Any other frame counts as well.
        heard_us = self._heard_us = from_us - (from_us - self._answered_us) % (timeout_us >> 1)
        self._answered_us = until_us
        deadline_us = heartbeat_deadline_us(self._connected_us, heard_us, timeout_us)
        if deadline_us < until_us:
            self._clock.arm(self, deadline_us)
        elif until_us - heard_us > 2 * timeout_us:
            self._connection.note_late_heartbeat(timeout_us, until_us - heard_us)

    def fire(self) -> None:
        if self._connection.is_open:
            self._connection.miss_heartbeats(self._timeout_us, self._clock.now_us - self._heard_us)
