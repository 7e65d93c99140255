"""One run of a study, as a worker performs it. Only the summary comes back."""

import os
import pickle
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rabbitsim.errors import InputError
from rabbitsim.strategies import register_strategy
from rabbitsim.study.sweeps import utilization
from rabbitsim.study.sweeps.points import Point, release, stamp


@dataclass(frozen=True)
class Outcome:
    """A run's summary, or why it has none."""

    summary: dict[str, Any] | None = None
    error: str = ""


@dataclass(frozen=True)
class SweepTrial:
    """Replication n of every point uses the seed plus n, so points see the same random numbers."""

    point: Point
    replication: int

    @property
    def key(self) -> str:
        return f"{self.point.fingerprint}-{self.replication}"


def perform(point: Point, replication: int) -> Outcome:
    from rabbitsim.results.result import run

    assert point.scenario is not None
    scenario = point.scenario.model_copy(update={"seed": point.scenario.seed + replication})
    try:
        for kind in point.strategies:
            register_strategy(kind)
        result = run(scenario)
        summary = result.summary | {"utilization": utilization.measure(result)}
    except InputError as error:
        return Outcome(error=str(error))
    except Exception as error:  # whatever it is, the other runs go on
        return Outcome(error=f"the run failed with {error!r}")
    return changed_file(point) or Outcome(summary)


def changed_file(point: Point) -> Outcome | None:
    for path, before in point.files.items():
        if stamp(path) != before:
            return Outcome(error=f"{path}: it changed during the runs; start them again")
    return None


def perform_elsewhere(pickled: bytes, replication: int, contents: Mapping[str, bytes]) -> Outcome:
    """On a machine that does not have the input files, whose `contents` come along by path."""
    point: Point = pickle.loads(pickled)
    assert point.scenario is not None
    if point.release != release():
        return Outcome(error=f"a worker has rabbitsim {release()}; install {point.release} on every worker")
    with tempfile.TemporaryDirectory(prefix="rabbitsim-") as folder:
        originals = {}
        for number, (owner, name) in enumerate(point.scenario.file_slots()):
            path = getattr(owner, name)
            copy = Path(folder, str(number), os.path.basename(path))
            for file in (Path(file) for file in contents if Path(file).is_relative_to(path)):
                (place := copy / file.relative_to(path)).parent.mkdir(parents=True, exist_ok=True)
                place.write_bytes(contents[str(file)])
            setattr(owner, name, type(path)(copy))
            originals[str(copy)] = str(path)
        outcome = perform(replace(point, files={}), replication)
    for copied, original in originals.items():
        outcome = replace(outcome, error=outcome.error.replace(copied, original))
    return outcome
