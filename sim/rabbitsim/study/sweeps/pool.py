"""Perform trials on this machine's cores."""

import os
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import suppress

# loky's workers do not import the user's script, so it needs no `__main__` guard, and can be a notebook.
import loky

from rabbitsim.study.sweeps.trial import Outcome, SweepTrial, perform
from rabbitsim.study.sweeps.worker_process import end_with_parent

Performed = Generator[tuple[SweepTrial, Outcome | None], None, None]
"""Trials as they end. The outcome is None if a worker died while it had the trial."""

_IDLE_S = 10


class Pool:
    def __init__(self, workers: int | None) -> None:
        self._alone = workers == 1
        self.width: int = workers or loky.cpu_count()
        self._started = 0

    def perform(self, trials: Sequence[SweepTrial]) -> Performed:
        # Starting a worker takes about a second, which a single run gains nothing from.
        if self._alone or (len(trials) == 1 and not self._started):
            for trial in trials:
                yield trial, perform(trial.point, trial.replication)
            return
        waiting = deque(trials)
        self._started = max(self._started, min(self.width, len(trials)))
        while waiting:
            yield from self._until_broken(waiting)

    def _until_broken(self, waiting: deque[SweepTrial]) -> Performed:
        """One worker's death ends every trial that the pool was given, so it is given few at a time."""
        executor = loky.get_reusable_executor(
            self._started,
            timeout=_IDLE_S,
            initializer=end_with_parent,
            initargs=(os.getpid(),),
        )
        given: dict[Future[Outcome], SweepTrial] = {}
        try:
            while True:
                with suppress(BrokenExecutor):
                    while waiting and len(given) < 2 * self.width:
                        future = executor.submit(perform, waiting[0].point, waiting[0].replication)
                        given[future] = waiting.popleft()
                if not given:
                    return
                for future in wait(given, return_when=FIRST_COMPLETED).done:
                    yield given.pop(future), _outcome(future)
        finally:
            if given:  # Ctrl-C, or the caller's error
                executor.shutdown(kill_workers=True)

    def close(self) -> None:
        """Idle workers stay for a few seconds, so that the next study need not start them again."""


def _outcome(future: Future[Outcome]) -> Outcome | None:
    error = future.exception()
    if error is None:
        return future.result()
    return (
        None
        if isinstance(error, BrokenExecutor)
        else Outcome(error=f"it cannot be sent to a worker: {error!r}")
    )
