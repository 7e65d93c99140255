"""Simulated beside real, as a picture."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rabbitsim.live.verify.comparison import acked, paired

MOST_POINTS = 2000
_STYLES: dict[str, dict[str, Any]] = {
    "real": {"color": "#e8710a", "linewidth": 2.5},
    "simulated": {"color": "#1a56a0", "linestyle": "--"},
}


def draw(report: Mapping[str, Any], simulated: pd.DataFrame, real: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(13, 4), layout="constrained")
    figure.suptitle(f"{report['name']}, times divided by {report['scale']:g}", parse_math=False)
    starts, lateness, order = figure.subplots(1, 3)
    sides = {"real": acked(real), "simulated": acked(simulated)}
    for side, rows in sides.items():
        some = _thinned(len(rows))
        times_s = rows["started"].to_numpy()[some]
        starts.step([0, *times_s], [0, *(some + 1)], where="post", label=side, **_STYLES[side])
        ordered_ms = 1000 * np.sort(rows["lateness"])[some]
        shares = 100 * (some + 1) / max(1, len(rows))
        lateness.step(
            [*ordered_ms[:1], *ordered_ms], [0, *shares][: 2 * len(some)], where="post", **_STYLES[side]
        )
    starts.set(title="Messages started", xlabel="time (s)")
    starts.legend()
    lateness.set(title="Share at most this late (%)", xlabel="lateness (ms)")
    places = paired(sides["simulated"], sides["real"])["started_simulated"].rank(method="first").to_numpy()
    some = _thinned(len(places))
    order.scatter(places[some], some + 1, s=30 if len(some) < 100 else 3, color=_STYLES["simulated"]["color"])
    order.set(title="Order of starts", xlabel="simulated place", ylabel="real place")
    return figure


def _thinned(count: int) -> Any:
    """Evenly spread indexes, with the first and the last."""
    return np.linspace(0, count - 1, min(count, MOST_POINTS)).round().astype(int)
