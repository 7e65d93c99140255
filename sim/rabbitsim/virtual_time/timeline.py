"""The broker's time, as the scheduler moves it."""

import math
from typing import Protocol

from rabbitsim.core import NEVER, Cluster
from rabbitsim.virtual_time.clocks import Calendar
from rabbitsim.virtual_time.driver import Driver
from rabbitsim.virtual_time.real import Real
from rabbitsim.virtual_time.stalls import Stalls
from rabbitsim.virtual_time.tasks import Ready, Task

__tracebackhide__ = True

# With only heartbeats to come, a wait is given this long: enough for the broker to cut off a silent client.
_HEARTBEATS_ALONE_US = 600_000_000


class KeepsTime(Protocol):
    """A connection's heartbeats. They are not on the broker's clock, where they would look like work to come."""

    def next_beat_us(self) -> int: ...
    def keep_time(self) -> None: ...


class VirtualTimeline:
    """Counts from the environment's zero, which a reset of the broker does not move."""

    def __init__(self, calendar: Calendar, driver: Driver, stalls: Stalls, cluster: Cluster) -> None:
        self.origin_s = float(
            math.ceil(Real.monotonic())
        )  # whole, so that differences of round times are exact
        self.stepping = False
        self.heartbeats: dict[KeepsTime, None] = {}
        self.progress = stalls.progress
        self.stalled = stalls.endless_wait
        self._driver = driver
        self._env = calendar
        self._stalls = stalls
        self._cluster = cluster
        self._hopeful_us = 0  # when something other than heartbeats was last to come

    def now_us(self) -> int:
        return self._env.now_us

    def finish_instant(self) -> bool:
        if self._env.peek() > self._env.now:
            return False
        self._run(self.now_us(), None)
        return True

    def close_instant(self) -> bool:
        if not self._cluster.put_off_ack_timeouts(NEVER):
            return False
        self._driver.arm()
        return True

    def pass_time(self, main: Task, waiting: list[Task], any_ready: Ready) -> str | None:
        now_us, horizon = self.now_us(), main.horizon
        until_us = hope_us = NEVER
        for task in waiting:
            until_us, hope_us = min(until_us, task.until_us), min(hope_us, task.hope_us)
        is_poll = hope_us <= until_us and main.hope_us in (hope_us, NEVER)
        for connection in self.heartbeats:
            until_us = min(until_us, connection.next_beat_us())
        event_us = NEVER if (event_s := self._env.peek()) == math.inf else round(event_s * 1e6)
        what = main.what if horizon is None else horizon.awaited
        if what is None or hope_us < NEVER or event_us < NEVER:
            self._hopeful_us = max(now_us, min(until_us, event_us))
        elif until_us == NEVER or now_us - self._hopeful_us > _HEARTBEATS_ALONE_US:
            self._hopeful_us = now_us
            return f"Waiting for {what} would never end"
        if horizon is not None:
            self._stalls.forget_waits()
            until_us = min(until_us, horizon.until_us, NEVER if what is None else event_us)
        elif is_poll and until_us == hope_us < NEVER:
            sleeps_us = [task.hope_us - now_us for task in waiting if task is not main]
            if problem := self._stalls.count_wait(main.what, sleeps_us):
                return problem
        self._cluster.put_off_ack_timeouts(self._on_brokers_clock(until_us))
        self._run(until_us, any_ready)
        self._hopeful_us = min(self._hopeful_us, self.now_us())
        if horizon is not None and what is not None:
            horizon.until_us = self.now_us()
        return None

    def _on_brokers_clock(self, when_us: int) -> int:
        return NEVER if when_us == NEVER else when_us - round(self._driver.origin_s * 1e6)

    def _run(self, until_us: int, stop: Ready | None) -> None:
        self.stepping = True
        try:
            self._driver.run(self._on_brokers_clock(until_us), stop)
            for connection in list(self.heartbeats):
                connection.keep_time()
        finally:
            self.stepping = False
