"""Perform trials on a Dask cluster. Its workers need rabbitsim, and no access to the input files."""

import warnings
from collections.abc import Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

import cloudpickle

from rabbitsim.errors import InputError, shown
from rabbitsim.study.sweeps.pool import Performed
from rabbitsim.study.sweeps.trial import Outcome, SweepTrial, changed_file, perform_elsewhere

_CONNECT_S = 10


class DaskPool:
    """`scheduler` is an address, or a `distributed.Client` that stays the caller's to close."""

    def __init__(self, scheduler: Any) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError(
                "a scheduler needs Dask; install it with: pip install 'rabbitsim[dask]'"
            ) from None
        self._dask: Any = distributed
        self._own = not isinstance(scheduler, distributed.Client)
        self._client = self._connect(scheduler) if self._own else scheduler
        self._sent: dict[object, Any] = {}
        self.width = max(1, len(self._client.nthreads()))
        if not self._client.nthreads():
            warnings.warn("the Dask scheduler has no workers yet; waiting for one", stacklevel=2)

    def _connect(self, address: object) -> Any:
        # Without an address, Client would start a cluster of its own.
        if not (isinstance(address, str) and address):
            raise InputError(f"scheduler {shown(address)}: give an address, such as tcp://127.0.0.1:8786")
        try:
            return self._dask.Client(address, timeout=_CONNECT_S, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {shown(address)}: {error}") from None

    def perform(self, trials: Sequence[SweepTrial]) -> Performed:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            given = {self._submit(trial): trial for trial in trials}
        try:
            for future in self._dask.as_completed(given, loop=self._client.loop):
                outcome = self._outcome(future)
                trial = given.pop(future)
                future.release()
                yield trial, changed_file(trial.point) or outcome
        finally:
            for future in given:
                future.release()

    def _submit(self, trial: SweepTrial) -> Any:
        # Inputs go as tasks, not by `scatter`: the scheduler can make a task's result again when a worker dies.
        point = trial.point
        if point.fingerprint not in self._sent:
            self._sent[point.fingerprint] = self._client.submit(bytes, cloudpickle.dumps(point), pure=False)
        paths = [path for path, stamp in point.files.items() if stamp is not None]
        for path in paths:
            if path not in self._sent:
                self._sent[path] = self._client.submit(bytes, Path(path).read_bytes(), pure=False)
        contents = {path: self._sent[path] for path in paths}
        return self._client.submit(
            perform_elsewhere, self._sent[point.fingerprint], trial.replication, contents, pure=False
        )

    def _outcome(self, future: Any) -> Outcome | None:
        try:
            outcome: Outcome = future.result()
        except self._dask.KilledWorker:
            return None
        except (CancelledError, OSError):
            raise InputError(
                "lost the Dask scheduler; repeat the command to go on from the finished runs"
            ) from None
        except Exception as error:
            return Outcome(
                error=f"a Dask worker failed with {error!r}; it needs the same rabbitsim and Python"
            )
        return outcome

    def close(self) -> None:
        self._sent.clear()
        if self._own:
            self._client.close()
