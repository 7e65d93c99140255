"""Get the outcomes of points: from the checkpoint if they are there, and otherwise from workers."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, Self

from rabbitsim.errors import InputError, shown
from rabbitsim.scenario import Scenario
from rabbitsim.study.sweeps.checkpoint import Checkpoint
from rabbitsim.study.sweeps.cluster import DaskPool
from rabbitsim.study.sweeps.points import Point, Points
from rabbitsim.study.sweeps.pool import Pool
from rabbitsim.study.sweeps.trial import Outcome, SweepTrial

Progress = Callable[[float], None]
MOST_RUNS = 100_000
MOST_WORKERS = 1024
_DIED = Outcome(error="its worker died, also when it ran alone; the likely cause is too little memory")


class Runner:
    """A context manager for one study of `scenario`, which varies `paths`."""

    def __init__(
        self,
        scenario: Scenario,
        paths: Iterable[str],
        replications: int,
        workers: int | None,
        scheduler: Any,
        out: str | os.PathLike[str] | None,
    ) -> None:
        self.replications = _count("replications", replications, MOST_RUNS)
        self._workers = None if workers is None else _count("workers", workers, MOST_WORKERS)
        if workers is not None and scheduler is not None:
            raise InputError(
                "`workers` counts local processes, so it cannot be used together with `scheduler`"
            )
        self._scheduler = scheduler
        self.points = Points(scenario)
        name = hashlib.sha256(repr([self.points.at({}).fingerprint, *paths]).encode()).hexdigest()[:32]
        self._checkpoint = Checkpoint(None if out is None else Path(out), name)
        self._outcomes: dict[str, Outcome] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if "backend" in vars(self):
            self.backend.close()
        self._checkpoint.close(finished=kind is None)

    @cached_property
    def backend(self) -> Pool | DaskPool:
        return Pool(self._workers) if self._scheduler is None else DaskPool(self._scheduler)

    def run(self, points: Sequence[Point], progress: Progress | None = None) -> list[list[Outcome]]:
        """The outcome of each replication of each point."""
        trials = [[SweepTrial(point, number) for number in range(self.replications)] for point in points]
        wanted = {trial.key: trial for row in trials for trial in row if trial.point.scenario is not None}
        for key in wanted.keys() & self._checkpoint.summaries.keys() - self._outcomes.keys():
            self._outcomes[key] = Outcome(self._checkpoint.summaries[key])
        pending = [trial for key, trial in wanted.items() if key not in self._outcomes]
        others = len(self._outcomes) + len(pending) - len(wanted)

        def perform(batch: list[SweepTrial]) -> list[SweepTrial]:
            died = []
            with closing(self.backend.perform(batch)) as performed:
                for trial, outcome in performed:
                    if outcome is None:
                        died.append(trial)
                        continue
                    self._outcomes[trial.key] = outcome
                    if outcome.summary is not None:
                        self._checkpoint.keep(trial.key, outcome.summary)
                    if progress is not None:
                        progress((len(self._outcomes) - others) / len(wanted))
            return died

        # A dying worker takes innocent runs with it. Alone, each also has all the memory.
        for suspect in perform(pending) if pending else ():
            if perform([suspect]):
                self._outcomes[suspect.key] = _DIED
        return [
            [self._outcomes.get(each.key, Outcome(error=each.point.error)) for each in row] for row in trials
        ]


def _count(name: str, value: Any, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= most:
        raise InputError(f"`{name}` is {shown(value)}, and must be a whole number from 1 to {most:,}")
    return int(value)
