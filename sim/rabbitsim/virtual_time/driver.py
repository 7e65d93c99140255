"""Keeps the core's clock in step with a SimPy environment.

A SimPy event costs about as much as a whole message in the core, so the environment holds one wake-up, for
the core's earliest timer. While `run` owns the loop, that wake-up lets the core run ahead through timers
that no user code can see. At any instant the core's timers go before the environment's own events.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Final, final

import simpy
from simpy.events import NORMAL, URGENT, EventPriority

from rabbitsim.core import NEVER, Cluster
from rabbitsim.virtual_time.alarm import Alarm, Arrival, Listener

_FAR_US: Final = 1_000_000  # a wake-up this far off is left to the `Lookout`
_LAST: Final = EventPriority(NORMAL + 1)
_NEVER_AS_FLOAT: Final = float(NEVER)


@final
class Driver:
    """Callers of the core call `sync` before and `arm` after. Time zero is when the driver was made."""

    def __init__(self, env: simpy.Environment, cluster: Cluster) -> None:
        self.env = env
        self.clock = cluster.clock
        self._cluster = cluster
        self._lookout: Lookout = vars(env).setdefault("rabbitsim_lookout", Lookout(env))
        self.in_callback = False  # user code is running from inside an event
        self.origin_s = _now(env)
        self._wake: simpy.Event | None = None  # any other wake-up has been superseded
        self._wake_us: int = NEVER
        self._horizon_us = 0  # how far the next wake-up may run ahead
        self._ahead = False
        self._deferred: list[Callable[[], object]] = []
        self._woken_s = math.inf  # the present, during a wake-up that has no arrival yet
        self._arrival: Arrival | None = None  # it happens at the end of this wake-up
        self._arrival_value: object = None

    def restart(self) -> None:
        """The core's clock has been rewound, so time zero is now."""
        self.origin_s = _now(self.env)
        self._wake, self._wake_us = None, NEVER

    def sync(self) -> int:
        """Fire what is due, and return the time. `env.run(until=t)` leaves out the events at `t`."""
        return self._catch_up(self._to_us(_now(self.env)))

    def _catch_up(self, now_us: int) -> int:
        if now_us >= self.clock.now_us:
            self.clock.run_until(now_us)
        if self._deferred:
            deferred, self._deferred = self._deferred, []
            for trigger in deferred:
                trigger()
        return self.clock.now_us

    def arm(self) -> None:
        """Make sure of a wake-up for the core's earliest timer."""
        due_us = self.clock.now_us if self._deferred else self.clock.next_due_us()
        if due_us < self._wake_us:
            now_us = self.clock.now_us
            # Nothing calls off the release of a delayed message.
            if due_us - now_us < _FAR_US or due_us == self._cluster.next_release_us():
                self._wake_at(due_us)
            else:
                self._wake, self._wake_us = None, now_us + 1
                self._lookout.watch(self, self._to_seconds(now_us))

    def can_block(self) -> bool:
        """False inside a SimPy process or callback, which has to yield instead."""
        return self.env.active_process is None and not self.in_callback

    def next_due(self) -> float:
        """When the core's earliest timer fires, on the environment's clock."""
        return self._to_seconds(self.clock.next_due_us())

    def arm_if_next(self) -> bool:
        """Set the wake-up that was put off, unless another event comes first. False if it stays put off."""
        if self._wake is None:
            self.sync()
            due_us, next_us = self.clock.next_due_us(), self.peek_us()
            if next_us < due_us < NEVER:
                self._wake_us = next_us + 1
                return False
            self._wake_us = NEVER
            if due_us < NEVER:
                self._wake_at(due_us)
        return True

    def show(self, trigger: Callable[[], object]) -> None:
        """For the core's callbacks: have `trigger` set off SimPy events at the core's present instant."""
        if self._ahead:
            self._deferred.append(trigger)
            self.clock.halt()
        else:
            trigger()

    def succeed(self, arrival: Arrival, value: object) -> None:
        """If `arrival` would be the very next event after a wake-up, it is spared its way through SimPy's heap."""
        if self._woken_s < math.inf and _peek(self.env) > self._woken_s and len(arrival.callbacks) == 1:
            self._woken_s, self._arrival, self._arrival_value = math.inf, arrival, value
        else:
            arrival.succeed(value)

    def wait_for_client(self) -> None:
        """For the core's callbacks: a client has something to read, so the core must not run ahead."""
        self.show(self._stay)

    def _stay(self) -> None:
        self._horizon_us = 0

    def call_at(self, when_us: int, callback: Listener, priority: EventPriority = NORMAL) -> simpy.Event:
        """Schedule `callback`. This cannot be undone, so it has to check that it is still wanted."""
        return _schedule(self.env, self._to_seconds(when_us), callback, priority)

    def run(self, until_us: int, stop: Callable[[], object] | None = None) -> None:
        """Run through `until_us`, or through the first instant after which `stop()` is true.

        With `NEVER`, this also returns when nothing is left to happen.
        """
        now_us = self.sync()
        self.arm()
        try:
            while True:
                next_us = self.peek_us()
                if stop is not None and now_us < min(next_us, until_us) and not self._deferred and stop():
                    until_us = now_us
                if next_us == NEVER or next_us > until_us:
                    break
                self._horizon_us = until_us if next_us > now_us else 0
                now_us = max(now_us, next_us)
                self._step()
        finally:
            self._horizon_us = 0
        if now_us < until_us < NEVER:
            self.clock.run_until(until_us)
            self.call_at(until_us, lambda _: None, URGENT)
            self._step()

    def _step(self) -> None:
        try:
            self.env.step()
        except Exception as error:
            cause = error.__cause__
            if cause is None or type(cause) is not type(error) or cause.args != error.args:
                raise
        else:
            return
        raise cause  # SimPy raised a copy, which has neither the traceback nor the attributes

    def peek_us(self) -> int:
        """The time of the environment's next event."""
        return self._to_us(_peek(self.env))

    def _to_seconds(self, when_us: int) -> float:
        return self.origin_s + float(when_us) / 1e6

    def _to_us(self, when: float) -> int:
        since_us = (when - self.origin_s) * 1e6
        return int(since_us + 0.5) if since_us < _NEVER_AS_FLOAT else NEVER

    def _wake_at(self, due_us: int) -> None:
        self._wake_us = due_us
        self._wake = self.call_at(due_us, self._on_wake, URGENT)

    def _on_wake(self, event: simpy.Event) -> None:
        if event is not self._wake:
            return
        self._woken_s = _now(self.env)
        try:
            now_us = self._catch_up(max(self._wake_us, self.clock.now_us, self._to_us(self._woken_s)))
        finally:
            self._woken_s = math.inf
        self._wake_us = NEVER
        arrival, self._arrival = self._arrival, None
        if arrival is None and self._horizon_us > now_us:
            limit_us = min(self._horizon_us, self.peek_us())
            if now_us < limit_us < NEVER:
                self._run_ahead(limit_us)
        self.arm()
        if arrival is not None:
            value, self._arrival_value = self._arrival_value, None
            arrival.happen(value)

    def _run_ahead(self, limit_us: int) -> None:
        self._ahead = True
        try:
            self.clock.run_until(limit_us)
        finally:
            self._ahead = False


@final
class Lookout:
    """Puts off the distant wake-ups of an environment's brokers until nothing else comes first.

    A wake-up cannot be taken back, and `env.run()` would run on to it: for half an hour after the last ack,
    in the case of the acknowledgement timeout. The look is the last event of its instant, so brokers share it.
    """

    def __init__(self, env: simpy.Environment) -> None:
        self._env = env
        self._drivers: list[Driver] = []
        self._look: simpy.Event | None = None  # any other look has been superseded

    def watch(self, driver: Driver, when: float) -> None:
        if driver not in self._drivers:
            self._drivers.append(driver)
        self._look_at(when)

    def _look_at(self, when: float) -> None:
        self._look = _schedule(self._env, when, self._on_look, _LAST)

    def _on_look(self, event: simpy.Event) -> None:
        if event is not self._look:
            return
        if len(self._drivers) > 1:
            self._drivers.sort(key=lambda driver: driver.next_due())
        self._drivers = [driver for driver in self._drivers if not driver.arm_if_next()]
        if self._drivers:
            self._look_at(_peek(self._env))


# Compiled code would hold SimPy to its annotations, and a model's times may be NumPy's numbers. Hence `Any`.
def _now(env: Any) -> float:
    return float(env.now)


def _peek(env: Any) -> float:
    return float(env.peek())


def _schedule(
    env: simpy.Environment, when: float, callback: Listener, priority: EventPriority
) -> simpy.Event:
    now = _now(env)
    delay = when - now
    if now + delay != when:  # SimPy adds the two, and users compare `env.now` with round numbers
        delay = math.nextafter(delay, math.inf if now + delay < when else -math.inf)
    alarm: Alarm = Alarm()
    alarm.env, alarm.callbacks = env, [callback]
    env.schedule(alarm, priority, delay if delay > 0 else 0)
    return alarm
