"""Finished runs, kept in a file as they end so that an interrupted study can go on."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rabbitsim.errors import InputError

FORMAT = 1
FILE_NAME = "runs.jsonl"


class Checkpoint:
    """A line for each run, under a key that covers all its inputs.

    In `folder` the file stays. Without one it goes to the user's cache, under `name`, until the study ends.
    """

    def __init__(self, folder: Path | None, name: str) -> None:
        self._kept = folder is not None
        cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
        self._path = cache / "rabbitsim" / f"{name}.jsonl" if folder is None else folder / FILE_NAME
        self.summaries: dict[str, dict[str, Any]] = {}
        self._cut_short = False
        with self._guarded(), suppress(FileNotFoundError), self._path.open("rb") as file:
            for line in file:
                self._recall(line)
                self._cut_short = not line.endswith(b"\n")

    def _recall(self, line: bytes) -> None:
        with suppress(ValueError, KeyError, TypeError):  # a damaged line costs only its run
            entry = json.loads(line, parse_constant=int)  # which refuses NaN and Infinity
            if entry["format"] == FORMAT:
                self.summaries[entry["key"]] = entry["summary"]

    def keep(self, key: str, summary: dict[str, Any]) -> None:
        line = "\n" * self._cut_short + json.dumps({"format": FORMAT, "key": key, "summary": summary}) + "\n"
        self._cut_short = False
        with self._guarded():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab", buffering=0) as file:
                file.write(line.encode())

    def close(self, finished: bool) -> None:
        if finished and not self._kept:
            with suppress(OSError):
                self._path.unlink()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if self._kept:  # a study does not need the cache
                raise InputError(f"{self._path}: cannot write it: {error.strerror or error}") from None
