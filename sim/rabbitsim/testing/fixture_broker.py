"""What the fixture does whichever broker is behind it: workers, waits, and the end of a test."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import pika

from rabbitsim.broker.pika_io import without_deprecation
from rabbitsim.testing import libraries
from rabbitsim.testing.loop_errors import LoopErrors
from rabbitsim.testing.workers import Failures, Worker, name_of
from rabbitsim.units import Duration, duration_us, format_duration
from rabbitsim.virtual_time import loops
from rabbitsim.virtual_time.boundary import taken_over
from rabbitsim.virtual_time.network import Call, Network, Pipe
from rabbitsim.virtual_time.scheduler import Scheduler, Timeline
from rabbitsim.virtual_time.stalls import Stalled
from rabbitsim.virtual_time.tasks import Horizon, Killed, Process, cannot_block, never

__tracebackhide__ = True


class FixtureBroker(ABC):
    def __init__(self, timeline: Timeline, vhost: str) -> None:
        self.vhost = vhost
        self._scheduler = Scheduler(timeline)
        self._failures = Failures(self._scheduler)
        self._network = Network(self._scheduler, self._answer, self._failures.add)
        self._workers: list[Worker] = []
        self._pipes: dict[Pipe, Process | None] = {}
        self._clean_ups = ExitStack()
        self._loop_errors = LoopErrors(self._scheduler, self._failures, self._clean_ups)

    def start_worker(self, function: Callable[..., object], /, *arguments: Any, **named: Any) -> Worker:
        """Call `function`, which may block for ever or be a coroutine function, and return when it first waits.

        It goes on whenever the test waits or calls `advance`. If it raises, so does that call.
        """
        return self._start(Worker(partial(function, *arguments, **named), self._failures, self._kill))

    def start_celery(self, app: Any, **options: Any) -> Worker:
        """Run Celery's own worker for `app`, in this process. `options` are those of `celery worker`."""
        from rabbitsim.testing.celery_worker import CeleryWorker

        worker = CeleryWorker(app, options, self._failures, self._kill, self._holds_nothing_unacked)
        self._clean_ups.enter_context(worker.surroundings())
        self._start(worker)
        worker.await_ready(self.wait_until)
        return worker

    def advance(self, duration: Duration) -> None:
        """Let some seconds, a timedelta or text such as "30min" pass, the last instant included."""
        self._pass_until(Horizon(self._scheduler.timeline.now_us() + duration_us(duration)))

    def settle(self) -> None:
        """Let workers do all that takes no time."""
        scheduler = self._scheduler
        if self._network.task() is scheduler.main and not (
            scheduler.timeline.stepping or scheduler.main.loop_horizon
        ):
            self.advance(0)

    def wait_until(self, condition: Callable[[], object], timeout: Duration = "1d") -> None:
        """Advance to the first instant at which `condition()` is true, or raise `Stalled`."""
        timeline = self._scheduler.timeline
        deadline_us = timeline.now_us() + duration_us(timeout)
        self.settle()
        while not self._holds(condition):
            if timeline.now_us() >= deadline_us:
                waited = format_duration(duration_us(timeout) / 1e6)
                raise Stalled(f"{name_of(condition)} is still false after {waited}")
            self._pass_until(Horizon(deadline_us, name_of(condition)))

    def _conclude(self) -> None:
        """At the end of a test, raise what its workers and tasks have not yet had the chance to."""
        self.settle()
        self._loop_errors.judge_unawaited()
        self._failures.raise_next()

    def _holds(self, condition: Callable[[], object]) -> bool:
        return bool(condition())

    def _pass_until(self, horizon: Horizon) -> None:
        task = self._network.task()
        if self._scheduler.timeline.stepping:
            raise cannot_block("Broker.advance()")
        if task is not self._scheduler.main:  # only the test's own thread can wait for all others to rest
            soon_us = self._scheduler.timeline.now_us() + _LOOK_EVERY_US
            task.wait(
                never, min(horizon.until_us, soon_us) if horizon.awaited else horizon.until_us, "time to pass"
            )
            return
        self._failures.raise_next()  # it came out of a wait in the code under test, which swallowed it
        try:
            loops.advance(task, horizon, "time to pass")
        finally:
            self._failures.raise_next()

    def _start(self, worker: Worker) -> Worker:
        self._workers.append(worker)
        worker.start(self._network.task())
        self.settle()
        return worker

    def _kill(self, process: Process) -> None:
        if any(worker.was_stopped and worker.process is process for worker in self._workers):
            self._loop_errors.judge_unawaited(process)
        for pipe in [pipe for pipe, owner in self._pipes.items() if owner is process]:
            del self._pipes[pipe]
            pipe.close()
        self._scheduler.kill(process)

    def _answer(self, call: Call) -> Pipe:
        if self._scheduler.closing:
            raise ConnectionRefusedError("the test is over") if call.task is self._scheduler.main else Killed
        self._loop_errors.watch_clients()
        pipe = self._dial(call)
        self._pipes[pipe] = call.task.process
        return pipe

    def _open_with_pika(self, parameters: pika.connection.Parameters) -> pika.BlockingConnection:
        with without_deprecation():
            return pika.BlockingConnection(parameters)

    @abstractmethod
    def _dial(self, call: Call) -> Pipe: ...

    @abstractmethod
    def _holds_nothing_unacked(self) -> bool: ...

    @contextmanager
    def _taking_over(self) -> Iterator[None]:
        with taken_over(self._network), libraries.hooked(self._network), self._clean_ups:
            self._loop_errors.watch_loops()
            try:
                yield
            finally:
                with libraries.no_logs():  # of connections that are lost
                    self._shut_down()

    def _shut_down(self) -> None:
        """Nothing that has used this broker may go on to reach the host that it names."""
        scheduler = self._scheduler
        scheduler.closing, scheduler.interruption = True, None
        for worker in self._workers:
            worker.stop()
        for pipe in self._pipes:
            pipe.close()
        with suppress(Exception, Killed):  # the test's own threads learn that their connections are gone
            scheduler.main.wait(never, scheduler.timeline.now_us(), "the test's threads")
        leftovers = Process("the test")
        for task in scheduler.tasks.values():
            if task.uses_broker and task is not scheduler.main:
                task.process = leftovers
        scheduler.kill(leftovers)


_LOOK_EVERY_US = 1_000_000
