"""Counts and statistics of a set of rows, as the summary holds them."""

from typing import Any

import numpy as np

from rabbitsim.core import OUTCOMES
from rabbitsim.records.rows import Array, Rows

PERCENTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99}


def figures(rows: Rows, warmup_s: float) -> dict[str, Any]:
    """Outcomes are of all rows. The timings leave out what began during the warm-up."""
    outcome = rows["outcome"]
    timed = rows.where(rows["published"] >= warmup_s) if warmup_s else rows
    lateness = timed.sorted("lateness")
    early, punctual, started = np.searchsorted(lateness, [0, 1e-7, np.inf]).tolist()
    return {
        "copies": len(rows),
        "outcomes": {name: int(np.count_nonzero(outcome == code)) for code, name in enumerate(OUTCOMES[1:])},
        "obsolete": int(np.count_nonzero(rows["obsolete"])),
        "early": early,
        "late": started - punctual,
        "lateness": {"min": float(lateness[0]) if started else None, **_spread(lateness[early:started])},
        **({"end_to_end": _end_to_end(timed, warmup_s)} if "end_to_end" in rows.columns.arrays else {}),
        "wait": {
            "queue": _wait(timed, "enqueued", "delivered"),
            "buffer": _wait(timed, "delivered", "started"),
        },
    }


def _end_to_end(rows: Rows, warmup_s: float) -> dict[str, float | None]:
    ordered = np.sort(rows["end_to_end"][rows.chain_began() >= warmup_s] if warmup_s else rows["end_to_end"])
    ordered = ordered[: np.searchsorted(ordered, np.inf)]
    return {"min": float(ordered[0]) if len(ordered) else None, **_spread(ordered)}


def _spread(ordered: Array) -> dict[str, float | None]:
    if len(ordered) == 0:
        return dict.fromkeys(["mean", *PERCENTILES, "max"])
    return {
        "mean": _seconds(ordered.mean()),
        **{name: _quantile(ordered, share) for name, share in PERCENTILES.items()},
        "max": float(ordered[-1]),
    }


def _quantile(ordered: Array, share: float) -> float:
    """What `np.quantile` gives, without its search through the whole array."""
    place = share * (len(ordered) - 1)
    below, above = ordered[int(place)], ordered[min(int(place) + 1, len(ordered) - 1)]
    return _seconds(below + (above - below) * (place % 1))


def _wait(rows: Rows, since: str, until: str) -> dict[str, float | None]:
    count, total, longest = 0, 0.0, -np.inf
    for began, ended in rows.blocks(since, until):
        waits = ended - began
        if np.isnan(waits.sum()):
            waits = waits[~np.isnan(waits)]
        count, total, longest = count + len(waits), total + waits.sum(), waits.max(initial=longest)
    if count == 0:
        return {"mean": None, "max": None}
    # These are differences of floats, so their digits below the microsecond are noise.
    return {"mean": _seconds(total / count), "max": round(float(longest), 6)}


def _seconds(value: Any) -> float:
    return round(float(value), 9)
