"""The result of `rabbitsim bench`, and its JSON file."""

import json
import os
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from pydantic import BaseModel

from rabbitsim.bench import tables
from rabbitsim.bench.goals import FULL_SIZE, Verdict
from rabbitsim.bench.machine import Machine
from rabbitsim.bench.measurement import Measurement
from rabbitsim.errors import InputError, shown, suggestion
from rabbitsim.files.authorship import PNG_MARK
from rabbitsim.files.document import Document
from rabbitsim.files.outputs import Writer, write_files
from rabbitsim.files.text import read_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT = 1
FILE = "bench.json"
LIMIT_MB = 20
BUSY_LOAD = 0.5  # for each core
KEY = ["case", "size", "subject", "phase"]


class Report(BaseModel):
    """Measurements of one run, with the machine and versions."""

    format: int
    started: datetime
    took_s: float
    machine: Machine
    versions: dict[str, str]
    compiled: bool
    size: int
    clock: str
    missing_peers: list[str]
    measurements: list[Measurement]
    wrong_answers: dict[str, str]
    """What was wrong, by the name of the measurement. These have no times."""
    goals: list[Verdict]

    @property
    def title(self) -> str:
        """The build, machine and clock."""
        where = self.machine
        return (
            f"rabbitsim {self.versions.get('rabbitsim')} ({'compiled' if self.compiled else 'interpreted'}), "
            f"Python {self.versions.get('python')}, {where.processor}, {where.cores} cores, {where.system}. "
            f"Medians of {'elapsed' if self.clock == 'wall' else 'CPU'} time."
        )

    @property
    def notes(self) -> list[str]:
        """What to bear in mind when reading the figures."""
        notes = []
        if not self.compiled:
            notes.append(
                "This build is interpreted, and many times slower: install a C compiler, then rabbitsim again."
            )
        if self.size != FULL_SIZE:
            notes.append(f"The goals are for {FULL_SIZE:,} messages. At {self.size:,} they are not judged.")
        if self.clock == "wall" and (self.machine.load or 0) > BUSY_LOAD * (self.machine.cores or 1):
            notes.append(
                f"The machine was busy (load {self.machine.load}); --clock cpu gives steadier times."
            )
        if self.missing_peers:
            notes.append(f"To time the other simulators too: pip install {' '.join(self.missing_peers)}")
        return notes

    @property
    def suites(self) -> list[str]:
        """Those of "timer", "priority", "end-to-end" and "other" that were run."""
        return [suite for suite in tables.TITLES if any(each.suite == suite for each in self.measurements)]

    def frame(self) -> pd.DataFrame:
        """A row for each phase of each subject, case and size. `seconds` is the median of the repeats."""
        columns = ["suite", *KEY, "operations", "repeats", "seconds", "least_s", "most_s", "per_second"]
        rows = [
            each.model_dump(include=set(columns))
            | {"repeats": len(each.seconds), "seconds": each.median_s, "per_second": 1 / each.each_s}
            | {"least_s": min(each.seconds), "most_s": max(each.seconds), **each.figures}
            for each in self.measurements
        ]
        figures = dict.fromkeys(name for each in self.measurements for name in each.figures)
        return pd.DataFrame(rows, columns=[*columns, *figures])

    def compared_with(self, earlier: "Report") -> pd.DataFrame:
        """What both runs measured. `change` is "faster" or "slower" only if it stands out from the noise."""
        both = self.frame().merge(earlier.frame(), on=KEY, suffixes=("", "_earlier"))
        both["ratio"] = both["seconds"] / both["seconds_earlier"]
        both["change"] = ""
        both.loc[(both["ratio"] > 1.1) & (both["least_s"] > both["most_s_earlier"]), "change"] = "slower"
        both.loc[(both["ratio"] < 1 / 1.1) & (both["most_s"] < both["least_s_earlier"]), "change"] = "faster"
        return both[[*KEY, "seconds_earlier", "seconds", "ratio", "change"]]

    def plot(self, suite: str) -> "Figure":
        """The figure for one of `suites`."""
        from rabbitsim.bench.plots import draw

        if suite not in self.suites:
            raise InputError(f"this run has no suite {shown(suite)}. {suggestion(suite, self.suites)}")
        frame = self.frame()
        return draw(suite, frame[frame["suite"] == suite])

    def to_dict(self) -> dict[str, Any]:
        """What bench.json holds."""
        return self.model_dump(mode="json")

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write bench.json, and a PNG for each suite."""
        files: dict[str, str | Writer] = {FILE: json.dumps(self.to_dict(), indent=1) + "\n"}
        for suite in self.suites:
            files[f"{suite}.png"] = partial(self.plot(suite).savefig, format="png", metadata=PNG_MARK)
        write_files(folder, files)


def load(source: str | os.PathLike[str]) -> Report:
    """An earlier run, from its JSON file or the folder that `--out` wrote."""
    path = Path(source, FILE) if Path(source).is_dir() else Path(source)
    remedy = "give the JSON that `rabbitsim bench` wrote"
    data = read_json(path, LIMIT_MB, remedy)
    if not isinstance(data, dict) or "measurements" not in data:
        raise InputError(f"{path}: it has no measurements; {remedy}")
    document = Document(data, str(path))
    if data.get("format") != FORMAT:
        raise document.error(["format"], f"this version of rabbitsim reads format {FORMAT}")
    return document.validate(Report)
