"""Real time, from the start of a run."""

import heapq
import math
import time
from collections.abc import Callable
from itertools import count


class Timers:
    """Actions for set times. Until `start`, the time is zero."""

    def __init__(self) -> None:
        self.now_s = 0.0
        self._zero_s: float | None = None
        self._actions: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()

    def start(self) -> None:
        self._zero_s = time.perf_counter()

    def at(self, time_s: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._actions, (time_s, next(self._order), action))

    def read_s(self) -> float:
        """Read the clock into `now_s`."""
        if self._zero_s is not None:
            self.now_s = time.perf_counter() - self._zero_s
        return self.now_s

    def run_due(self) -> None:
        self.read_s()
        while self._actions and self._actions[0][0] <= self.now_s:
            heapq.heappop(self._actions)[2]()

    def until_next_s(self) -> float:
        return self._actions[0][0] - self.read_s() if self._actions else math.inf
