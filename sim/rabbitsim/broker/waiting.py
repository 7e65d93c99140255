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
__tracebackhide__ = True


class Stalled(RuntimeError):
    """Code is waiting for something that can never come."""


class Task(greenlet):  # type: ignore[misc]
    """A blocking function that gives way whenever it waits."""

    def __init__(self, scheduler: "Scheduler", run: Callable[[], object]) -> None:
        super().__init__(run)
        self.scheduler = scheduler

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
        self._main_wait: str | None = None  # what the main flow is waiting for, other than in `advance`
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

    def current_task(self) -> Task | None:
        current = getcurrent()
        return current if isinstance(current, Task) and current.scheduler is self else None

    def can_block(self) -> bool:
        """False inside a SimPy process or callback, which has to yield instead."""
        inside = self.driver.env.active_process is not None or self.driver.in_callback
        return not inside or not self.at_home()

    def advance_to_us(self, until_us: int) -> None:
        """Let time pass, with no doubt that the wait will end."""
        if self.current_task() is not None or (self._advancing and not self.at_home()):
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
        """Run the environment until `woken` or `until_us`."""
        self._main_wait = what
        try:
            self.count_wait()
            self.driver.run(until_us, woken)
            while until_us == NEVER and not woken.triggered:
                if not self.threads.wait_for_timers(lambda: self.driver.peek_us() < NEVER):
                    raise self.stalled(f"Waiting for {what} would never end")
                self.driver.run(until_us, woken)
        finally:
            self._main_wait = None

    def count_wait(self) -> None:
        """Stop the main flow's wait once it, or the workers, have long polled with nothing to hope for."""
        rows = self._node.ledger.rows
        with self.driver.lock:
            if self._main_wait is None or rows != self._rows or self._node.clock.next_due_us() != NEVER:
                self._futile, self._rows = 0, rows
                return
            self._futile += 1
            if self._futile >= FUTILE_WAITS:
                self._futile = 0
                self.driver.call_at(self._node.clock.now_us, self._give_up)

    def _give_up(self, _: simpy.Event) -> None:
        raise self.stalled(f"Gave up waiting for {self._main_wait} after {FUTILE_WAITS:,} polls")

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
    """Where the users of one connection, or of one object, block until they are woken or their time is up."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._driver = scheduler.driver
        self._waits: dict[simpy.Event, threading.Event | None] = {}  # the second is for another thread
        self.can_block = scheduler.can_block
        self.now_us = scheduler.now_us

    @property
    def waiting(self) -> bool:
        return bool(self._waits)

    def wake(self) -> None:
        """End every wait. The core's callbacks may call this."""
        for woken in list(self._waits):
            self._end(woken)

    def wait(self, until_us: int, what: str, over: Callable[[], object] = bool) -> bool:
        """Block until `wake`, and return True, or until `until_us`. `over` is a last look before blocking."""
        scheduler, driver = self._scheduler, self._driver
        scheduler.refuse_inside_simpy(f"Waiting for {what}")
        task = scheduler.current_task()
        flag = None if scheduler.at_home() else threading.Event()
        main_flow = task is None and flag is None
        if not main_flow:
            scheduler.count_wait()
        expired = False

        def expire(_: simpy.Event) -> None:
            nonlocal expired
            with driver.lock:
                if woken in self._waits:
                    expired = True
                    self._end(woken)

        with driver.lock:
            if over():
                return True
            woken = driver.env.event()
            self._waits[woken] = flag
            if until_us != NEVER and not main_flow:
                driver.call_at(until_us, expire)
        try:
            if flag is not None:
                return scheduler.sleep_in_thread(until_us, flag) and not expired
            if task is None:
                scheduler.run_main_flow(until_us, woken, what)
            else:
                woken.callbacks.append(task.resume)
                task.parent.switch()
            return woken.triggered and not expired
        finally:
            with driver.lock:
                self._waits.pop(woken, None)

    def _end(self, woken: simpy.Event) -> None:
        flag = self._waits.pop(woken)
        self._driver.show(woken.succeed)
        if flag is not None:
            self._driver.show(flag.set)
