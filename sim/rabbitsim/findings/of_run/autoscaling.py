"""Where an autoscaler is misled, comes too late, or cuts work off."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rabbitsim.core import incidents
from rabbitsim.findings import Code, Finding
from rabbitsim.findings.of_run.case import Case, Findings, finding, reached, ready_at
from rabbitsim.records.rows import Array, Rows
from rabbitsim.scenario.autoscale import Autoscale
from rabbitsim.simulation.workforce import Workforce
from rabbitsim.units import format_duration
from rabbitsim.wording import counted, span, were
from rabbitsim.workload.autoscaler import step_from

NOTICEABLE_S = 1.0
SAMPLES = 1024
SHORTFALL = 1.5  # the workers that were called for, over those that there were
LEAST_BURST = 20
LEAST_WINDOWS = 10
MOST_BURSTS = 100


class Scaled(NamedTuple):
    """A consumer with an autoscaler, and the copies that entered its queue."""

    name: str
    queue: str
    rule: Autoscale
    workforce: Workforce
    rows: Rows

    @property
    def reaction_s(self) -> float:
        return max(self.rule.reaction_us / 1e6, NOTICEABLE_S)


def scaled_in(case: Case, queue: str, rows: Rows) -> Iterator[Scaled]:
    for name, consumer in case.consumers(queue).items():
        if consumer.autoscale:
            yield Scaled(name, queue, consumer.autoscale, case.record.workforces[name], rows)


def _with_waits(case: Case) -> Iterator[Scaled]:
    if case.scenario and any(each.autoscale for each in case.scenario.consumers.values()):
        for queue, rows in case.queues_with_waits(NOTICEABLE_S):
            yield from scaled_in(case, queue, rows)


def hidden_backlogs(case: Case) -> Findings:
    return filter(None, (hidden_backlog(case, each) for each in _with_waits(case)))


def hidden_backlog(case: Case, each: Scaled) -> Finding | None:
    """Messages waited for longer than new workers take, in buffers. In the queue they would have brought some."""
    rows, rule = each.rows, each.rule
    if case.longest_wait_s <= each.reaction_s:
        return None
    ready = ready_at(rows)
    taken = np.maximum(case.waited_until(rows, "delivered"), ready)
    started = np.maximum(case.waited_until(rows, "started"), taken)
    # A row tells only of its last delivery, so a copy that was handed back may have spent any wait in a buffer.
    handed_back = rows["attempts"] > 1
    buffered_from = np.where(handed_back, ready, taken)
    if len(slow := np.flatnonzero(started - buffered_from > each.reaction_s)) == 0:
        return None
    times = np.unique(taken[slow[:: 1 + len(slow) // SAMPLES]]) + each.reaction_s
    visible = reached(ready, times) - reached(taken, times)
    if handed_back[slow].any():
        times, visible = map(np.append, (times, visible), _queued_at_most(case, each))
    began = reached(started, times)
    hidden = reached(ready, times) - began - visible
    busy = began - reached(np.maximum(rows["finished"], started), times)
    called_for = np.minimum(np.ceil((visible + hidden) / rule.backlog_per_worker), rule.max)
    given = np.maximum(np.maximum(np.ceil(visible / rule.backlog_per_worker), busy), 1)
    worst = np.lexsort((hidden, called_for / given))[-1]
    if called_for[worst] <= SHORTFALL * given[worst] + 1:
        return None
    row, prefetch = (started - buffered_from).argmax(), max(1, int(rule.backlog_per_worker) // 4)
    effect = "where new workers could not get them" if rule.include_unacked else "unseen by the autoscaler"
    return finding(
        Code.PREFETCH_HIDES_BACKLOG,
        "warning",
        each.name,
        len(slow),
        rows["message"][row],
        f"At {format_duration(times[worst])} queue {each.queue!r} had {visible[worst]:,} ready, while "
        f"{were(hidden[worst])} in prefetch buffers, {effect}. That backlog needed "
        f"{counted(int(called_for[worst]), 'worker')} of {each.name!r}, and {busy[worst]:,} had work. "
        f"Message {rows['message'][row]} waited {format_duration(started[row] - ready[row])}.",
        f"Set a prefetch of {prefetch}{' or less' * (prefetch > 1)}, so that the backlog stays in the queue. "
        "Counting unacknowledged messages is not enough: a new worker gets none of those that are prefetched.",
        prefetch=prefetch,
        hidden=hidden[worst],
    )


def _queued_at_most(case: Case, each: Scaled) -> tuple[Array, Array]:
    """From the queue's history: times with more unacknowledged than workers, and how many were not in buffers."""
    timeline, rows = case.record.timeline, each.rows
    own = timeline.of_queues("queue") == case.queue_numbers[each.queue]
    times = timeline.row_ends_us()[own] / 1e6
    workers = sum(
        case.record.workforces[name].at(times, "running", "leaving") for name in case.consumers(each.queue)
    )
    buffered = timeline.of_queues("unacked")[own] - workers
    waiting = reached(ready_at(rows), times) - reached(np.fmin(rows["started"], rows["finished"]), times)
    return times[buffered > 0], np.maximum(timeline.of_queues("ready")[own], waiting - buffered)[buffered > 0]


class _Lag(NamedTuple):
    """A burst that the autoscaler met with too few workers."""

    waited_s: float
    example: int
    late: int
    first_s: float
    last_s: float
    notice_s: float
    had: int
    asked: int
    wanted: int
    """What the burst's backlog called for, with no limit on each step."""

    def schedule_s(self, each: Scaled) -> tuple[int, int]:
        """From when and for how long the workers should be asked for."""
        at_s = max(0, math.floor(self.first_s - each.reaction_s - _ramp_s(each.rule, self.wanted)))
        return at_s, math.ceil(max(self.last_s - at_s, each.reaction_s))


def late_for_bursts(case: Case) -> Findings:
    for each in _with_waits(case):
        lags = [lag for burst in _known_bursts(case, each) if (lag := _lag(case, each, burst))]
        if not lags:
            continue
        worst = max(lags)
        entries = {
            lag: dict(zip(("at", "for"), map(_written, lag.schedule_s(each)), strict=True), min=lag.wanted)
            for lag in lags
        }
        entry = ", ".join(f"{key}: {value}" for key, value in entries[worst].items())
        others = f" The same happened in {counted(len(lags) - 1, 'more burst')}." if len(lags) > 1 else ""
        yield finding(
            Code.AUTOSCALER_LAGS_BURST,
            "warning",
            each.name,
            sum(lag.late for lag in lags),
            worst.example,
            f"From {format_duration(worst.first_s)}, {counted(worst.late)} became due in queue {each.queue!r} that "
            f"had been published at least {format_duration(worst.notice_s)} before. An autoscaler does not see "
            f"delayed messages, so {each.name!r} had only {counted(worst.had, 'worker')} for them, and then asked "
            f"for {worst.asked:,}. Message {worst.example} waited {format_duration(worst.waited_s)}.{others}",
            f"Start the workers ahead of each such burst, as KEDA's cron trigger does; for this one, "
            f"`schedule: [{{{entry}}}]` in `autoscale`. Or spread the due times.",
            schedule=list(entries.values()),
        )


def _known_bursts(case: Case, each: Scaled) -> Iterator[Rows]:
    """Stretches in which far more delayed messages became due than is usual in the run; the greatest, in order."""
    rows, width_s = each.rows, each.reaction_s
    known = rows.where((rows["due"] - rows["published"] >= width_s) & (rows["due"] <= case.end_s))
    window = (known["due"] / width_s).astype(np.int64)
    windows, counts = np.unique(window, return_counts=True)
    half = max(LEAST_WINDOWS, int(case.end_s / width_s)) // 2
    usual = np.sort(counts)[-half] if len(counts) >= half else 0  # the median, with the empty windows
    is_high = counts >= max(2 * usual + 5 * math.sqrt(usual), LEAST_BURST)
    windows, counts = windows[is_high], counts[is_high]
    stretches = np.split(np.arange(len(windows)), np.flatnonzero(np.diff(windows) > 1) + 1)
    greatest = sorted(filter(len, stretches), key=lambda part: -counts[part].sum())[:MOST_BURSTS]
    for part in sorted(greatest, key=lambda part: part[0]):
        yield known.where((window >= windows[part[0]]) & (window <= windows[part[-1]]))


def _lag(case: Case, each: Scaled, burst: Rows) -> _Lag | None:
    started = case.waited_until(burst, "started")
    waits: Array = started - ready_at(burst)
    slow = waits >= max(NOTICEABLE_S, each.reaction_s / 4)
    if not slow.any():
        return None
    first_s, last_s = burst["due"][slow].min(), burst["due"][slow].max()
    workforce = each.workforce
    before = max(0, np.searchsorted(workforce.times_s, first_s) - 1)
    during = slice(before, np.searchsorted(workforce.times_s, started.max(), "right"))
    had, asked = workforce.count("running")[before], workforce.count("starting", "running")[during].max()
    if asked <= SHORTFALL * had + 1 or workforce.count("down")[during].any():
        return None
    came = np.sort(burst["due"])
    backlog = (np.arange(1, len(came) + 1) - np.searchsorted(np.sort(started), came)).max()
    return _Lag(
        float(waits.max()),
        int(burst["message"][waits.argmax()]),
        int(slow.sum()),
        float(first_s),
        float(last_s + each.reaction_s),
        float((burst["due"] - burst["published"])[slow].min()),
        int(had),
        int(asked),
        max(int(asked), min(math.ceil(backlog / each.rule.backlog_per_worker), each.rule.max)),
    )


def _ramp_s(rule: Autoscale, workers: int) -> float:
    """The longest that `step_up` takes to allow so many."""
    if (step := rule.step_up) is None:
        return 0
    count, steps = rule.min, 0
    while count < workers:
        count, steps = step_from(count, step.workers, step.percent), steps + 1
    return steps * max(1, math.ceil(step.per_us / rule.every_us)) * rule.every_us / 1e6


def _written(seconds: int) -> str:
    parts = zip((seconds // 3600, seconds // 60 % 60, seconds % 60), ("h", "min", "s"), strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"


def killed_workers(case: Case) -> Findings:
    for harm in case.harms(incidents.WORKER_KILLED):
        worst = harm.worst
        stop = " The run was stopped, since it is never finished." * (
            case.record.cut_short == Code.WORKER_KILLED
        )
        yield harm.finding(
            Code.WORKER_KILLED,
            "error" if stop else "warning",
            f"{counted(harm.count, 'worker')} of {worst.detail!r} did not finish its current message within "
            f"{span(worst.duration_us)} of being scaled down. The work on message {worst.example} was cut off, and "
            f"it went back to queue {worst.subject!r}.{stop}",
            "Raise `grace` (`terminationGracePeriodSeconds` in Kubernetes) above the longest work on one message.",
        )
