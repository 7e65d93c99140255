"""Celery's own worker and beat, as threads of one killable process."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

from celery import _state, signals
from celery.beat import Service
from celery.concurrency import thread
from celery.exceptions import SoftTimeLimitExceeded, WorkerTerminate
from celery.worker import loops, state
from kombu.asynchronous import get_event_loop, set_event_loop

from rabbitsim.errors import InputError
from rabbitsim.testing.workers import Failures, Worker
from rabbitsim.virtual_time.patching import StandIn, replaced
from rabbitsim.virtual_time.tasks import Process, Ready, Task, current

__tracebackhide__ = True

_POOLS = ("threads", "solo")
_START_WITHIN = "60s"
_numbers = count(1)


def _let_the_ack_go(**_: object) -> None:
    """Unless it acks late, a worker acks as a task starts. Its other thread needs a turn for that."""
    time.sleep(0)


class _Pool(thread.TaskPool):  # type: ignore[misc]
    """Celery's pool of threads, with the time limits that prefork has."""

    def on_apply(self, target: Any, *arguments: Any, **named: Any) -> Any:
        soft_s = named.get("soft_timeout") or self.options.get("soft_timeout")
        hard_s = named.get("timeout") or self.options.get("timeout")

        def limited(*arguments: Any, **keywords: Any) -> Any:
            task = current()
            assert task is not None

            def expire(is_soft: bool, limit_s: float) -> None:
                named["timeout_callback"](is_soft, limit_s)
                task.scheduler.signal(task, SoftTimeLimitExceeded() if is_soft else WorkerTerminate())

            limits = [(True, soft_s), (False, hard_s)]
            timers = [
                threading.Timer(limit_s, expire, (soft, limit_s)) for soft, limit_s in limits if limit_s
            ]
            for timer in timers:
                timer.start()
            try:
                return target(*arguments, **keywords)
            finally:
                for timer in timers:
                    timer.cancel()

        return super().on_apply(limited, *arguments, **named)


class CeleryWorker(Worker):
    """Its tasks run in threads, so that it keeps up heartbeats and ETAs meanwhile, as with prefork."""

    def __init__(
        self,
        app: Any,
        options: dict[str, Any],
        failures: Failures,
        kill: Callable[[Process], None],
        holds_nothing: Ready,
    ) -> None:
        super().__init__(partial(self._serve), failures, kill)
        self.name = self.process.name = "celery"
        self._app = app
        self._beat = options.pop("beat", False)
        pool = options.pop("pool_cls", options.pop("pool", "threads"))
        if pool not in _POOLS:
            raise InputError(
                f"start_celery runs tasks in this process: pool is 'threads' or 'solo', not {pool!r}"
            )
        defaults = {
            "concurrency": app.conf.worker_concurrency or 1,
            "hostname": f"celery{next(_numbers)}@rabbitsim",
            # These are about other workers and monitors, and cost a message every two seconds.
            **dict.fromkeys(("without_heartbeat", "without_mingle", "without_gossip"), True),
        }
        self._options = {**defaults, **options, "pool": _Pool if pool == "threads" else pool}
        self._holds_nothing = holds_nothing
        self._is_ready = False

    @contextmanager
    def surroundings(self) -> Iterator[None]:
        """A worker takes the process for its own. Afterwards it is the test's again."""
        default_app, loop, environment = _state.default_app, get_event_loop(), dict(os.environ)
        self._app.set_default()
        signals.task_prerun.connect(_let_the_ack_go)
        # For its first 0.1 s a worker reads with errors ignored. A test's first lines all fall in that time.
        at_once = StandIn(loops, "_quick_drain", partial(loops._quick_drain, timeout=0))
        try:
            with replaced([at_once]):
                yield
        finally:
            signals.task_prerun.disconnect(_let_the_ack_go)
            _state.set_default_app(default_app)
            set_event_loop(loop)
            for name in os.environ.keys() - environment.keys():
                if name.startswith(("CELERY_", "_MP_FORK")):
                    del os.environ[name]
            for requests in (state.requests, state.reserved_requests, state.active_requests, state.revoked):
                requests.clear()

    def only_polls_in(self, task: Task) -> bool:
        return task is self._task and task.what != "time.sleep"

    def await_ready(self, wait_until: Callable[..., None]) -> None:
        def celery_to_start() -> bool:
            return self._is_ready or not self.is_alive

        wait_until(celery_to_start, _START_WITHIN)

    def _serve(self) -> None:
        app = self._app
        app.set_current()
        app.finalize()
        self.process.only_reacts = self._holds_nothing  # a task that waits for its ETA is unacknowledged
        if self._beat:
            scheduler = "celery.beat:Scheduler" if "Persistent" in str(app.conf.beat_scheduler) else None
            beat = Service(app, scheduler_cls=scheduler)
            beat.scheduler.adjust = lambda seconds: seconds  # or it wakes 10 ms early, and spins on the clock
            threading.Thread(target=beat.start, name="celery beat").start()
        set_event_loop(None)  # kombu keeps one for the process, and each worker needs its own
        controller = app.WorkController(ready_callback=self._note_ready, **self._options)
        try:
            controller.blueprint.start(controller)  # `start` would only log an error
        finally:
            if executor := getattr(controller.pool, "executor", None):
                executor.shutdown(wait=False, cancel_futures=True)
            controller.hub.close()

    def _note_ready(self, _: object) -> None:
        self._is_ready = True
        _state._set_task_join_will_block(False)  # or the test could not wait for a result
