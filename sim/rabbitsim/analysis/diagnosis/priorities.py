"""Priorities that did too little, or too much."""

from collections.abc import Iterator

import numpy as np

from rabbitsim.analysis.diagnosis.case import SLACK_S, Case, Verdicts, ready_at, said
from rabbitsim.analysis.record import QueueFacts
from rabbitsim.analysis.rows import Array, Rows
from rabbitsim.analysis.wording import counted
from rabbitsim.core.options import CLASSIC
from rabbitsim.units import format_duration

MOST_CUTS = 4  # many levels are compared in this many bands and one, so that the work stays linear
LOST_SHARE = 0.25  # of the urgent messages' wait; below it priority did most of what it can
OVERTAKERS = 50
OVERTAKING_S = 5.0  # urgent messages that arrive within this of each other are one burst


def ineffective(case: Case) -> Verdicts:
    """A message loses time from when one of lower priority starts in its place."""
    for queue, entered in case.queues_with_waits(SLACK_S):
        facts = case.record.queues.get(queue)
        if not (cuts := _cuts(entered)):
            continue
        # A redelivery goes to the front or the back whatever its priority.
        rows = entered.where(entered["attempts"] <= 1)
        urgent = rows.where(rows["priority"] >= cuts[0])
        ready, began = ready_at(urgent), case.waited_until(urgent, "started")
        waits = np.maximum(began - ready, 0)
        buffered = np.nan_to_num(began - np.maximum(urgent["delivered"], ready)).clip(0)
        noticeable = max(LOST_SHARE * waits.sum(), SLACK_S * max(1, len(urgent)))
        orders_all = facts is not None and facts.type == CLASSIC and facts.top_level >= cuts[-1]
        if (buffered if orders_all else waits).sum() < noticeable:
            continue
        lost = np.zeros(len(urgent))
        for cut, band in _bands(urgent["priority"], cuts):
            lower = np.sort(rows["started"][rows["priority"] < cut])
            lower = np.append(lower[: np.searchsorted(lower, np.inf)], np.inf)
            lost[band] = began[band] - lower[np.searchsorted(lower, ready[band] + case.slack_s, "right")]
        lost = lost.clip(0)
        if lost.sum() < noticeable:
            continue
        row, count = lost.argmax(), int(np.count_nonzero(lost))
        cause, remedy = _cause(case, queue, facts, cuts, buffered.sum() >= waits.sum() / 2)
        yield said(
            "warning",
            queue,
            count,
            urgent["message"][row],
            f"{counted(count)} from queue {queue!r} waited while lower priorities were started, because {cause}. "
            f"Message {urgent['message'][row]}, of priority {urgent['priority'][row]}, lost "
            f"{format_duration(lost[row])}. {_waits_by_priority(entered)}",
            remedy,
            lost=round(float(lost[row]), 6),
        )


def _cause(
    case: Case, queue: str, facts: QueueFacts | None, cuts: list[int], buffered: bool
) -> tuple[str, str]:
    if facts is not None and facts.top_level == 0:
        if facts.type == CLASSIC:
            return (
                "the queue has no `x-max-priority`",
                "Declare it with `x-max-priority`, and use a low prefetch.",
            )
        return (
            f"a quorum queue on RabbitMQ {case.record.version} has no priorities",
            "Use a classic queue with `x-max-priority`, or a queue for each priority.",
        )
    if buffered or facts is None:
        consumers = case.scenario.consumers.values() if case.scenario else ()
        limits: list[int | None] = [each.prefetch for each in consumers if each.queue == queue]
        limits = limits or [facts.prefetch if facts else None]
        prefetch = "unlimited" if 0 in limits else max(limit or 0 for limit in limits) or "large"
        return (
            f"prefetch was {prefetch}, and priority reorders nothing that is already with a consumer",
            "Lower the prefetch, to 1 if you can, so that the backlog waits in the queue.",
        )
    if facts.top_level == 1 and facts.type != CLASSIC:
        return (
            f"a quorum queue on RabbitMQ {case.record.version} knows only high (5 and above) and normal, and serves "
            "them two to one",
            "Use a classic queue with `x-max-priority`, or RabbitMQ 4.3, whose quorum queues have strict priorities.",
        )
    if cuts[-1] > facts.top_level:
        return (
            f"the queue treats every priority above {facts.top_level} as {facts.top_level}",
            f"Publish priorities up to {facts.top_level}, or use a classic queue with a higher `x-max-priority`.",
        )
    return (
        "those were already with a consumer, or had no priority, which a quorum queue takes as 4",
        "Lower the prefetch, and give every message a priority.",
    )


def _waits_by_priority(entered: Rows) -> str:
    rows = entered.where(entered["started"] >= 0)
    if not len(rows):
        return ""
    parts = []
    for priority in dict.fromkeys((rows["priority"].max(), rows["priority"].min())):
        level = rows.where(rows["priority"] == priority)
        queued = format_duration((level["delivered"] - level["enqueued"]).mean())
        buffered = format_duration((level["started"] - level["delivered"]).mean())
        parts.append(
            f"priority {priority} waited {queued} in the queue and {buffered} in the consumer's buffer"
        )
    return f"On average {'; '.join(parts)}."


def starved(case: Case) -> Verdicts:
    """Most of a message's wait went to more urgent ones that arrived after it, and they kept coming."""
    for queue, rows in case.queues_with_waits(OVERTAKING_S):
        if not (cuts := _cuts(rows)):
            continue
        enqueued, left = rows["enqueued"], case.waited_until(rows, "delivered")
        served = np.sort(rows["delivered"])
        overtakers = np.zeros(len(rows), np.int64)
        for below, cut in zip([0, *cuts], cuts, strict=False):
            priority = rows["priority"]
            low = np.flatnonzero((priority >= below) & (priority < cut) & (left - enqueued >= OVERTAKING_S))
            low = low[np.argsort(enqueued[low])]  # searches in order are several times faster
            high = rows.where((priority >= cut) & (rows["delivered"] >= 0))
            arrivals, arrived, gone = np.sort(high["enqueued"]), enqueued[low], left[low]
            served_first = np.searchsorted(np.sort(high["delivered"]), gone)
            passed = served_first - np.searchsorted(arrivals, arrived, "right")
            kept_coming = served_first > np.searchsorted(arrivals, arrived + OVERTAKING_S)
            all_served = np.searchsorted(served, gone) - np.searchsorted(served, arrived)
            overtakers[low] = passed * (kept_coming & (passed >= OVERTAKERS) & (2 * passed > all_served))
        if count := int(np.count_nonzero(overtakers)):
            row = overtakers.argmax()
            waited_s = left[row] - enqueued[row]
            yield said(
                "warning",
                queue,
                count,
                rows["message"][row],
                f"{counted(count)} starved in queue {queue!r} while higher priorities kept arriving. Message "
                f"{rows['message'][row]}, of priority {rows['priority'][row]}, waited {format_duration(waited_s)}"
                f"{'' if rows['delivered'][row] >= 0 else ' and was never delivered'}; "
                f"{overtakers[row]:,} later arrivals went before it.",
                "Add consumers, or give low priorities a queue and consumers of their own.",
                waited=round(float(waited_s), 6),
                overtaken_by=overtakers[row],
            )


def _cuts(rows: Rows) -> list[int]:
    """The lowest priority of each band above the bottom one. The top level is always a band of its own."""
    priority = rows["priority"]
    if len(rows) == 0 or priority.min() == priority.max():
        return []
    levels = np.flatnonzero(np.bincount(priority))[1:]
    return sorted(set(levels[np.linspace(len(levels) - 1, 0, MOST_CUTS).round().astype(int)].tolist()))


def _bands(priority: Array, cuts: list[int]) -> Iterator[tuple[int, Array]]:
    for cut, above in zip(cuts, [*cuts[1:], np.inf], strict=True):
        yield cut, np.flatnonzero((priority >= cut) & (priority < above))
