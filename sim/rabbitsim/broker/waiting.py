"""Blocking on virtual time.

Code that waits is in one of three places. The main flow runs the environment until its wait is over. A worker
is a greenlet that hands control back to whoever runs the environment. Another thread sleeps until it is woken.
"""

import threading
from collections.abc import Callable

import simpy
from greenlet import getcurrent, greenlet

from rabbitsim.broker.driver import Driver
from rabbitsim.broker.threads import OtherThreads
from rabbitsim.core.clock import NEVER
from rabbitsim.core.node import Node

# A loop that polls with a time limit cannot be proved endless, so it is given this many tries.
FUTILE_WAITS = 100_000
_QUEUES_SHOWN = 10


class Stalled(RuntimeError):
    """Code is waiting for something that can never come."""


class Task(greenlet):  # type: ignore[misc]
    """A blocking function that gives way whenever it waits."""

    def resume(self, _: object = None) -> None:
        """Run until the next wait. An exception in the function comes out here."""
        if not self.dead:
            self.parent = getcurrent()
            self.switch()


class Scheduler:
    """Decides how each caller waits, and notices waits that cannot end."""

    def __init__(self, driver: Driver, node: Node) -> None:
        self.driver = driver
        self._node = node
        self._home = threading.get_ident()
        self.threads = OtherThreads()
        self._by_thread = threading.local()
        self._advancing = False
        self._futile = 0
        self._rows = 0  # of the ledger: one more with each publish

    def waiter(self) -> "Waiter":
        """A new place to wait. From now on, time stands still while the user's other threads are busy."""
        self.driver.before_time_moves = self.threads.wait_until_at_rest
        return Waiter(self)

    def now_us(self) -> int:
        """The caller's time. Only a thread whose wait ran out in real time is ever ahead of the broker."""
        with self.driver.lock:
            now_us = self.driver.sync()
        return now_us if self.at_home() else max(now_us, getattr(self._by_thread, "waited_us", 0))

    def sleep_in_thread(self, until_us: int, woken: threading.Event) -> bool:
        """The main flow may be waiting for this very thread, so real time ends the wait too."""
        if woken.wait(None if until_us == NEVER else (until_us - self.now_us()) / 1e6):
            return True
        self._by_thread.waited_us = until_us
        return False

    def at_home(self) -> bool:
        """Whether the calling thread is the one that runs the environment."""
        return threading.get_ident() == self._home

    def can_block(self) -> bool:
        """False inside a SimPy process or callback, which has to yield instead."""
        inside = self.driver.env.active_process is not None or self.driver.in_callback
        return not inside or not self.at_home()

    def advance_to_us(self, until_us: int) -> None:
        """Let time pass, with no doubt that the wait will end."""
        if isinstance(getcurrent(), Task) or (self._advancing and not self.at_home()):
            Waiter(self).wait(until_us, "time to pass")
            return
        self._home = threading.get_ident()
        self.refuse_inside_simpy("Broker.advance()")
        self._advancing, self._futile = True, 0
        try:
            self.driver.run(until_us)
        finally:
            self._advancing = False

    def refuse_inside_simpy(self, what: str) -> None:
        if not self.can_block():
            raise RuntimeError(
                f"{what} would block, and a SimPy process or callback cannot: "
                "yield env.timeout(seconds), or channel.receive(queue) on a broker.channel()"
            )

    def run_main_flow(self, until_us: int, woken: simpy.Event, what: str) -> None:
        self.driver.run(until_us, woken)
        while until_us == NEVER and not woken.triggered:
            if not self.threads.wait_for_timers(lambda: self.driver.peek_us() < NEVER):
                raise self.stalled(f"Waiting for {what} would never end")
            self.driver.run(until_us, woken)

    def count_wait(self, what: str) -> None:
        """Stop a polling loop that has long had nothing to look forward to."""
        rows = self._node.ledger.rows
        if self._advancing or rows != self._rows or self._node.clock.next_due_us() != NEVER:
            self._futile, self._rows = 0, rows
            return
        self._futile += 1
        if self._futile >= FUTILE_WAITS:
            self._futile = 0
            raise self.stalled(f"Gave up after {FUTILE_WAITS:,} waits in a row, the last for {what}")

    def stalled(self, problem: str) -> Stalled:
        """The error for a wait that nothing is going to end."""
        queues = sorted(self._node.queues.values(), key=lambda q: (not q.consumer_count(), not q.ready))
        lines = [
            f"{problem}: at {self.now_us() / 1e6:g} s, no message is delayed or about to expire, "
            "and nothing else is going to publish."
        ]
        for queue in queues[:_QUEUES_SHOWN]:
            counts = f"{queue.ready} ready, {queue.unacked} unacked, {queue.consumer_count()} consuming"
            lines.append(f"  queue {queue.name!r}: {counts}")
        if len(queues) > _QUEUES_SHOWN:
            lines.append(f"  and {len(queues) - _QUEUES_SHOWN} more queues")
        lines.append(
            "Check the routing, or give the wait a time limit. A consumer that is meant to run for ever "
            "belongs in start_worker() of the rabbitsim_broker fixture."
        )
        return Stalled("\n".join(lines))


class Waiter:
    """Where one client blocks until it is woken or its time is up."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._driver = scheduler.driver
        self._woken: simpy.Event | None = None
        self._thread_woken: threading.Event | None = None
        self.can_block = scheduler.can_block
        self.now_us = scheduler.now_us

    @property
    def waiting(self) -> bool:
        return self._woken is not None

    def wake(self) -> None:
        """End the wait, if there is one. The core's callbacks may call this."""
        if self._woken is not None:
            woken, self._woken = self._woken, None
            self._driver.show(woken.succeed)
            if self._thread_woken is not None:
                self._driver.show(self._thread_woken.set)

    def wait(self, until_us: int, what: str, over: Callable[[], object] = bool) -> bool:
        """Block until `wake`, and return True, or until `until_us`. `over` is a last look before blocking."""
        scheduler, driver = self._scheduler, self._driver
        scheduler.refuse_inside_simpy(f"Waiting for {what}")
        scheduler.count_wait(what)
        current = getcurrent()
        main_flow = scheduler.at_home() and not isinstance(current, Task)
        expired = False

        def expire(_: simpy.Event) -> None:
            nonlocal expired
            if self._woken is woken:
                expired = True
                self.wake()

        with driver.lock:
            if over():
                return True
            woken = self._woken = driver.env.event()
            flag = self._thread_woken = None if scheduler.at_home() else threading.Event()
            if until_us != NEVER and not main_flow:
                driver.call_at(until_us, expire)
        try:
            if main_flow:
                scheduler.run_main_flow(until_us, woken, what)
            elif flag is None:
                woken.callbacks.append(current.resume)
                current.parent.switch()
            elif not scheduler.sleep_in_thread(until_us, flag):
                return False
        finally:
            self._woken = None
        return woken.triggered and not expired
