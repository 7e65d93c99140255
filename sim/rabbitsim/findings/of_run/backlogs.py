"""More work than the consumers could take."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from rabbitsim.findings import Code
from rabbitsim.findings.of_run.autoscaling import Scaled, hidden_backlog, scaled_in
from rabbitsim.findings.of_run.case import Case, Findings, finding, reached, ready_at
from rabbitsim.findings.of_run.loops import growing_loops
from rabbitsim.records.rows import Array, Rows
from rabbitsim.units import format_duration
from rabbitsim.wording import counted, rate

NOTICEABLE_S = 1.0
REACTIONS = 2  # an autoscaler's, that a message may wait
STEPS = 4096
LEAST_BACKLOG = 10
LONG_SHARE = 1 / 8  # of the time in which messages came
PEAK_S = 60.0  # a rise that is short for its run lasts this long, and makes a message wait as long


def growing(case: Case) -> Findings:
    """The backlog rose steadily, by more than chance would give."""
    for queue, rows in case.queues_with_waits(NOTICEABLE_S):
        facts = case.facts.queues.get(queue)
        backlog = _Backlog(case, rows, consumed_at_end=bool(facts and facts.prefetch is not None))
        rise = next((each for each in backlog.rises() if backlog.is_trend(*each)), None)
        if rise is None:
            continue
        start, end = rise
        times, peak, row = backlog.times, backlog.depth.argmax(), backlog.waits.argmax()
        rate_in, rate_out = backlog.rates(start, end)
        quarters = np.linspace(start, end, 5).astype(int)
        busiest = max(backlog.rates(*part)[0] for part in pairwise(quarters) if part[1] > part[0])
        scaled = next(scaled_in(case, queue, rows), None)
        # An autoscaler gets its workers from a backlog, so some is no harm.
        if scaled and backlog.waits[row] <= REACTIONS * scaled.reaction_s and not _reached_max(scaled):
            continue
        if scaled and hidden_backlog(case, scaled):  # that finding has the cause
            continue
        if any(queue in loop.queues for loop in growing_loops(case)):  # more consumers would not help
            continue
        yield finding(
            Code.BACKLOG_GROWING,
            "warning",
            queue,
            backlog.depth[peak],
            rows["message"][row],
            f"The backlog of queue {queue!r} grew for {format_duration(times[end] - times[start])}, while "
            f"{rate(rate_in)} came and {rate(rate_out)} went. It reached {counted(backlog.depth[peak])} at "
            f"{format_duration(times[peak])}. Message {rows['message'][row]} waited "
            f"{format_duration(backlog.waits[row])}.",
            _remedy(busiest / rate_out, scaled)
            if rate_out
            else "Keep a consumer on the queue: none was taking messages from it.",
            in_rate=rate_in,
            out_rate=rate_out,
        )


def _reached_max(scaled: Scaled) -> bool:
    return scaled.workforce.figures()["peak_workers"] == scaled.rule.max


def _remedy(shortfall: float, scaled: Scaled | None) -> str:
    if scaled is None:
        return f"Run at least {shortfall:,.2f} times the consumers; `rabbitsim size` finds how many."
    if _reached_max(scaled):
        return f"Raise `max` in the autoscaler of {scaled.name!r}, which reached it; `rabbitsim size` finds the value."
    return (
        f"Lower `backlog_per_worker` in the autoscaler of {scaled.name!r}, or raise its `min`. It stayed below its "
        "`max`, and adds workers only for messages that are ready in the queue."
    )


class _Backlog:
    """Of one queue, in even steps over the time in which messages came."""

    def __init__(self, case: Case, rows: Rows, *, consumed_at_end: bool) -> None:
        self.ended_well = consumed_at_end and not rows.ended("pending").any()
        self.rows, self.ready = rows, ready_at(rows)
        self.waits = case.waited_until(rows, "started") - self.ready
        self.times = np.linspace(self.ready.min(), min(self.ready.max(), case.end_s), STEPS + 1)
        gone = np.maximum(np.fmin(rows["started"], rows["finished"]), self.ready)
        self.came, self.went = reached(self.ready, self.times), reached(gone, self.times)
        self.depth = self.came - self.went

    def rises(self) -> Iterator[tuple[int, int]]:
        """The steps of the rise to the peak, and then of its parts: a steep one may have a slow start or end."""
        depth = self.depth[: self.depth.argmax() + 1]
        lowest, height = depth.min(), np.ptp(depth)
        for low, high in ((0.05, 1), (0.05, 0.9), (0.05, 0.5), (0.5, 1)):
            start = int(np.flatnonzero(depth <= lowest + low * height)[-1])
            yield start, start + int((depth[start:] >= lowest + high * height).argmax())

    def rates(self, start: int, end: int) -> tuple[float, float]:
        seconds = self.times[end] - self.times[start]
        return (self.came[end] - self.came[start]) / seconds, (self.went[end] - self.went[start]) / seconds

    def is_trend(self, start: int, end: int) -> bool:
        rows, depth, times = self.rows, self.depth, self.times
        growth, arrivals = depth[end] - depth[start], self.came[end] - self.came[start]
        seconds, share = times[end] - times[start], (end - start) / STEPS
        if seconds < NOTICEABLE_S or growth < max(LEAST_BACKLOG, np.sqrt(arrivals), arrivals / 50):
            return False
        if share < LONG_SHARE and (min(seconds, self.waits.max()) < PEAK_S or end - start < 4):
            return False
        # Among the many short stretches of a run, one is likely to be unlucky.
        deviations = np.interp(share, [0, LONG_SHARE, 0.25, 0.75], [6, 4.2, 4, 2.4])
        if growth < deviations * np.sqrt(arrivals * self._variability()):
            return False
        # A burst is no trend, even if a busy broker takes a while to let it in.
        halves = np.diff(depth[[start, (start + end) // 2, end]])
        if halves.min() < growth / 10 or np.ptp(rows["due"]) < seconds / 2:
            return False
        # Consumers that were away for a while and came back were not too slow.
        quarter = (end - start) // 4
        later = rows["started"][rows["started"] > times[start + quarter]]
        came_back = later.min() > times[end - quarter] if len(later) else self.ended_well
        return not came_back

    def _variability(self) -> float:
        """The variance that each arrival adds to a busy queue's backlog: 2 in M/M/c, and 0 if nothing is random."""
        work = self.rows["finished"] - self.rows["started"]
        # Gaps vary more than at random only in bursts and peaks, which are no bad luck.
        return min(1.0, _relative_variance(np.diff(np.sort(self.ready)))) + _relative_variance(
            work[work >= 0]
        )


def _relative_variance(values: Array) -> float:
    return float(values.var() / values.mean() ** 2) if values.any() else 0.0
