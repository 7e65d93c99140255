"""The answer of Prometheus's /api/v1/query_range, which Thanos, Mimir and VictoriaMetrics also give."""

import json
from datetime import UTC
from pathlib import Path
from typing import Any

import numpy as np

from rabbitsim.errors import InputError, shown
from rabbitsim.scenario.rates.series import Chart, Series
from rabbitsim.scenario.traces.times import unix_unit
from rabbitsim.units import COLUMN_UNIT_US, LONGEST_US, UNIT_US

_REMEDY = "save the answer of /api/v1/query_range, with `start`, `end` and `step`"


def read_prometheus(data: bytes, path: Path) -> Chart:
    """The whole answer, or its `data`, or its list of results as `promtool query range -o json` prints it."""
    try:
        found = json.loads(data)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None
    if isinstance(found, dict) and found.get("status") == "error":
        raise InputError(f"{path}: Prometheus answered with an error: {shown(found.get('error'))}")
    remarks = _remarks(found, path) if isinstance(found, dict) else ()
    for key in ("data", "result"):
        if isinstance(found, dict) and found.get("resultType", "matrix") != "matrix":
            raise InputError(f"{path}: this answers an instant query, which has only one time; {_REMEDY}")
        found = found.get(key, found) if isinstance(found, dict) else found
    if not (isinstance(found, list) and all(isinstance(each, dict) and "values" in each for each in found)):
        raise InputError(f"{path}: this JSON has no series with `values`; {_REMEDY}")
    series = [_series(each, path) for each in found if each["values"]]
    dated = any(each.times_us[0] > 20 * 365 * UNIT_US["d"] for each in series)
    return Chart(series, UTC if dated else None, remarks)


def _remarks(answer: dict[str, Any], path: Path) -> tuple[str, ...]:
    """Hints on the query are passed on. Any other warning may mean that data is missing."""
    said = {key: answer.get(key) or [] for key in ("warnings", "infos")}
    warnings, infos = ([*map(str, each if isinstance(each, list) else [each])] for each in said.values())
    serious = [each for each in warnings if not each.startswith("PromQL info")]
    if serious or answer.get("isPartial"):
        key, what = ("warnings", f"warns {shown(serious[0])}") if serious else ("isPartial", "is partial")
        raise InputError(
            f"{path}: this answer {what}, so its rates may be too low. Run the query again. "
            f"If you know that it is complete, remove `{key}` from the file"
        )
    return (*warnings, *infos)


def _series(result: dict[str, Any], path: Path) -> Series:
    labels = dict(result["metric"]) if isinstance(result.get("metric"), dict) else {}
    name = metric = str(labels.pop("__name__", ""))
    if labels or not name:
        name += "{" + ", ".join(f'{key}="{value}"' for key, value in labels.items()) + "}"
    try:
        times, values = np.array(result["values"], np.float64).T
        micros = times * COLUMN_UNIT_US[unix_unit(times.min(), times.max()) or "s"]
        if times.ndim != 1 or not (np.abs(micros) < LONGEST_US).all():
            raise ValueError(name)
    except (ValueError, TypeError, OverflowError):
        raise InputError(
            f"{path}: series {shown(name)}: `values` must be pairs of a Unix time and a number"
        ) from None
    order = np.argsort(micros, kind="stable")
    return Series(
        name, np.rint(micros[order]).astype(np.int64), values[order], keeps_metric_name=bool(metric)
    )
