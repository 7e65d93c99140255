"""What became of each copy on the real broker, as far as a client can see."""

import math
from typing import Any

import numpy as np
import pandas as pd

from rabbitsim.core import OUTCOMES
from rabbitsim.live.wire import properties_of
from rabbitsim.results.frame import TEXT
from rabbitsim.scenario.traffic import Traffic
from rabbitsim.workload.publication import NEVER_OBSOLETE

VANISHED = "vanished"
"""The outcome of a message of which no copy was seen again."""
NUMBER_BYTES = 4
_COLUMNS: dict[str, Any] = {
    "message": "int64",
    "outcome": pd.CategoricalDtype([*OUTCOMES[1:], VANISHED]),
    "consumer": TEXT,
    **dict.fromkeys(["delivered", "started", "finished"], "float64"),
}


def number_of(header: bytes, body: bytes) -> int:
    """A message's number starts its body or, if that is too short, is its correlation id."""
    if len(body) >= NUMBER_BYTES:
        return int.from_bytes(body[:NUMBER_BYTES])
    return int(properties_of(header)["correlation_id"])


class Record:
    def __init__(self) -> None:
        self.closed = False
        """Whether the run is over. What turns up afterwards was pending at its end."""
        self.rows: list[tuple[int, str, str | None, float, float, float]] = []

    def add(
        self,
        number: int,
        outcome: str,
        consumer: str | None = None,
        delivered_s: float = math.nan,
        started_s: float = math.nan,
        finished_s: float = math.nan,
    ) -> None:
        outcome = "pending" if self.closed else outcome
        self.rows.append((number, outcome, consumer, delivered_s, started_s, finished_s))

    def frame(self, traffic: Traffic) -> pd.DataFrame:
        """In the order in which the copies ended, with those columns of `Result.messages` that are known."""
        unseen = np.setdiff1d(np.arange(len(traffic)), [row[0] for row in self.rows]).tolist()
        rows = self.rows + [(number, VANISHED, None, math.nan, math.nan, math.nan) for number in unseen]
        frame = pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)
        number = frame["message"].to_numpy()
        frame["published"] = traffic.published_us[number] / 1e6
        frame["due"] = traffic.due_us[number] / 1e6
        frame["lateness"] = frame["started"] - frame["due"]
        obsolete_at_us = NEVER_OBSOLETE if traffic.obsolete_at_us is None else traffic.obsolete_at_us
        frame["obsolete"] = frame["started"] * 1e6 >= np.broadcast_to(obsolete_at_us, len(traffic))[number]
        return frame
