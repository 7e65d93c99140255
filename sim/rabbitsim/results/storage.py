"""A result's folder: `summary.json`, `messages.parquet`, and `history.npz` for the rest."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from rabbitsim.errors import InputError, shown
from rabbitsim.files.authorship import PARQUET_MARK
from rabbitsim.files.outputs import REPORT, Writer, as_json, write_files
from rabbitsim.records.record import Hop
from rabbitsim.records.timeline import Timeline
from rabbitsim.results.flows import Flows
from rabbitsim.results.summary import FORMAT
from rabbitsim.scenario import Scenario
from rabbitsim.simulation.workforce import Workforce

SUMMARY, MESSAGES, HISTORY = "summary.json", "messages.parquet", "history.npz"
FILES = (SUMMARY, MESSAGES, HISTORY, REPORT)
NAMED = ["publisher", "queue", "consumer", "outcome"]
_BAD_ARCHIVE = (EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)
_DAMAGE = (OSError, ValueError, LookupError, TypeError, pa.ArrowException, *_BAD_ARCHIVE)


class Saved(NamedTuple):
    summary: dict[str, Any]
    messages: pd.DataFrame
    timeline: Timeline
    scenario: Scenario | None
    origin: datetime | None
    hops: list[Hop]
    flows: Flows
    workforces: Mapping[str, Workforce]


def write(folder: Path, saved: Saved, report: Writer) -> None:
    files: dict[str, str | Writer] = {
        SUMMARY: as_json(saved.summary),
        MESSAGES: lambda path: _write_messages(path, saved),
        HISTORY: lambda path: _write_history(path, saved),
        REPORT: report,
    }
    write_files(folder, files, saved.scenario.input_files() if saved.scenario else ())


def read(folder: Path) -> Saved:
    path = folder / SUMMARY
    if not path.is_file():
        raise InputError(f"{folder}: no saved result here; give the folder that holds {SUMMARY}")
    try:
        summary = json.loads(path.read_bytes())
        if summary["format"] != FORMAT:
            raise InputError(
                f"{path}: format {shown(summary['format'])}: this rabbitsim reads format {FORMAT}; "
                "a later one needs a newer rabbitsim"
            )
        path = folder / HISTORY
        with np.load(path) as arrays:
            rest = json.loads(arrays["rest"].tobytes())
            homes = rest.get("homes") or [("/", name) for name in rest["queues"]]
            timeline = Timeline(
                rest["queues"],
                arrays["queue_rows"],
                arrays["node_rows"],
                rest["end_us"],
                [tuple(home) for home in homes],
            )
        _require_same(rest["mark"], summary)
        scenario = _scenario(rest["scenario"])
        origin = rest["origin"] and datetime.fromisoformat(rest["origin"])
        hops = list(map(Hop._make, rest["hops"]))
        flows = Flows.from_json(rest["flows"])
        workforces = {
            name: Workforce(np.array(rows, np.int64)) for name, rows in rest.get("workers", {}).items()
        }
        path = folder / MESSAGES
        table = pq.read_table(path)
        _require_same(table.schema.metadata[PARQUET_MARK].decode(), summary)
        frame = table.to_pandas()
        # Parquet keeps only the names that occur.
        for column, names in rest["categories"].items():
            frame[column] = frame[column].astype("category").cat.set_categories(pd.Index(names, dtype="str"))
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"{path}: it is missing, damaged or not rabbitsim's; save the result again ({error})"
        ) from None
    return Saved(summary, frame, timeline, scenario, origin, hops, flows, workforces)


def _mark(summary: dict[str, Any]) -> str:
    """Ties the other files to their summary, so that those of two runs are never read as one."""
    return hashlib.sha256(json.dumps(summary, sort_keys=True).encode()).hexdigest()


def _require_same(mark: str, summary: dict[str, Any]) -> None:
    if mark != _mark(summary):
        raise ValueError(f"{SUMMARY} was edited, or is from another run")


def _write_messages(path: Path, saved: Saved) -> None:
    table = pa.Table.from_pandas(saved.messages)
    table = table.replace_schema_metadata({**table.schema.metadata, PARQUET_MARK: _mark(saved.summary)})
    # Trying a dictionary for columns of times would take most of the writing time.
    pq.write_table(table, path, use_dictionary=NAMED)


def _write_history(path: Path, saved: Saved) -> None:
    timeline = saved.timeline
    rest = {
        "mark": _mark(saved.summary),
        "queues": timeline.names,
        "homes": timeline.homes,
        "end_us": timeline.end_us,
        "categories": {
            name: column.cat.categories.tolist()
            for name, column in saved.messages.items()
            if isinstance(column.dtype, pd.CategoricalDtype)
        },
        "scenario": _scenario_text(saved.scenario),
        "origin": saved.origin and saved.origin.isoformat(),
        "hops": saved.hops,
        "flows": saved.flows,
        "workers": {name: each.changes.tolist() for name, each in saved.workforces.items()},
    }
    with path.open("wb") as file:
        np.savez_compressed(
            file,
            queue_rows=timeline.queue_rows,
            node_rows=timeline.node_rows,
            rest=np.frombuffer(json.dumps(rest).encode(), np.uint8),
        )


def _scenario_text(scenario: Scenario | None) -> str | None:
    """A DataFrame that was a trace is the user's data, and is not saved. The scenario is no use without it."""
    if scenario is None or any(isinstance(each.trace, pd.DataFrame) for each in scenario.publishers.values()):
        return None
    return yaml.safe_dump(scenario.to_dict(), sort_keys=False)


def _scenario(text: str | None) -> Scenario | None:
    return None if text is None else Scenario(**yaml.safe_load(text))
