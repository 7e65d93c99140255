"""Delays that ended too soon or too late."""

from collections.abc import Iterator

import numpy as np

from rabbitsim.core import LONGEST_DELAY_MS, incidents
from rabbitsim.findings import Code
from rabbitsim.findings.of_run.case import MOST_QUEUES, Case, Findings, finding
from rabbitsim.records.rows import Rows
from rabbitsim.topology.routes import WAIT_NAMES
from rabbitsim.units import format_duration
from rabbitsim.wording import counted, span, were

ROUNDING_S = 1.0  # ladders and buckets that round down to a second are early by less than this, on purpose
PASSING_S = 0.05  # under a cost profile, a message that nothing holds is in its queue within this


def blocked(case: Case) -> Findings:
    # Where an expired message is simply dropped, it does not matter when.
    for harm in case.harms(incidents.HEAD_OF_LINE, lambda each: case.dead_letters(each.subject) is not False):
        worst = harm.worst
        yield harm.finding(
            Code.HEAD_OF_LINE_BLOCKING,
            "warning",
            f"{harm.count:,} of {counted(case.entered(worst.subject))} were past their TTL in queue {worst.subject!r}, "
            "because only the head of a queue can expire. "
            f"Message {worst.example} was late by {span(worst.duration_us)}, behind message {worst.behind}.",
            "Give each queue a single TTL and no priorities: use `buckets` or a `ladder`.",
            late_by=worst.duration_us / 1e6,
            behind=worst.behind,
        )


def overflowed(case: Case) -> Findings:
    for harm in case.harms(incidents.DELAY_OVERFLOW):
        worst = harm.worst
        yield harm.finding(
            Code.DELAY_OVERFLOW,
            "error",
            f"{were(harm.count)} routed at once by exchange {worst.subject!r}, with no error: an `x-delay` above "
            f"{LONGEST_DELAY_MS:,} ms is over the plugin's limit and counts as none. "
            f"Message {worst.example} was {span(worst.duration_us)} early.",
            "Use a `ladder` or a `poller` for delays of more than 49 days.",
            early_by=worst.duration_us / 1e6,
        )


def ignored(case: Case) -> Findings:
    for queue, rows, _ in _early(case):
        if len(rows):
            message, early_s = _earliest(rows)
            yield finding(
                Code.DELAY_IGNORED,
                "error",
                queue,
                len(rows),
                message,
                f"{counted(len(rows))} started early from queue {queue!r}, because nothing on the way there delays. "
                f"Message {message} was {format_duration(early_s)} early. Only an `x-delayed-message` exchange reads "
                "`x-delay`, and an `expiration` delays only in a queue with no consumer that dead-letters.",
                "Publish to a delayed exchange or a wait queue, or choose a strategy with `delay_with`.",
                early_by=early_s,
            )


def unread(case: Case) -> Findings:
    for harm in case.harms(incidents.DELAY_UNREAD):
        yield harm.finding(
            Code.DELAY_IGNORED,
            "error",
            f"{were(harm.count)} routed at once by exchange {harm.worst.subject!r}: the plugin does not read an "
            "`x-delay` that is a signed byte, a boolean or a timestamp. Some clients send small numbers as bytes.",
            "Send `x-delay` as an integer of 16 bits or more.",
        )


def negated(case: Case) -> Findings:
    for harm in case.harms(incidents.DELAY_NEGATED):
        worst = harm.worst
        yield harm.finding(
            Code.DELAY_NEGATED,
            "error",
            f"{counted(harm.count)} passed exchange {worst.subject!r} at once, instead of waiting "
            f"{span(worst.duration_us)}. The plugin negates `x-delay` when it releases a message, and a negative one "
            "counts as none. So a message waits only the first time.",
            "Dead-letter to a wait queue with a TTL instead, or publish each retry with a new `x-delay`."
            if worst.detail == incidents.DEAD_LETTER
            else "Set a new `x-delay` on every publish, and do not copy it from a delivery.",
            early_by=worst.duration_us / 1e6,
        )


def outlived(case: Case) -> Findings:
    for harm in case.harms(incidents.DELIVERED_EXPIRED):
        worst = harm.worst
        yield harm.finding(
            Code.EXPIRED_BUT_DELIVERED,
            "warning",
            f"{were(harm.count)} delivered from queue {worst.subject!r} after their TTL, message {worst.example} by "
            f"{span(worst.duration_us)}. A message that overtakes the head of a priority queue sets no timer.",
            "Give each priority a queue of its own, or have the consumer check the deadline.",
            late_by=worst.duration_us / 1e6,
        )


def too_short(case: Case) -> Findings:
    for queue, _, held in _early(case):
        rows = held.where(held["lateness"] <= -ROUNDING_S)
        if len(rows):
            message, early_s = _earliest(rows)
            cause, remedy = _cut_short_by(case, rows)
            yield finding(
                Code.DELAY_TOO_SHORT,
                "warning",
                queue,
                len(rows),
                message,
                f"{were(len(rows))} held for less than the delay, and started early from queue {queue!r}. "
                f"Message {message} was {format_duration(early_s)} early.{cause}",
                remedy,
                early_by=early_s,
            )


def _cut_short_by(case: Case, early: Rows) -> tuple[str, str]:
    longest_ms = 1000 * (early["due"] - early["published"]).max()
    overflowed = {each.subject for each in case.facts.incidents.get(incidents.OVERFLOW, ())}
    for cap in case.facts.caps:
        by_ttl = cap.ttl_ms is not None and cap.ttl_ms < longest_ms
        if by_ttl or (cap.limits_length and cap.queue in overflowed):
            policy = f"{'operator ' * cap.operator}policy {cap.policy!r}"
            setting = f"a TTL of {span(1000 * (cap.ttl_ms or 0))}" if by_ttl else "a length limit"
            return (
                f" The {policy} sets {setting} on wait queues such as {cap.queue!r}.",
                f"Narrow the pattern of the {policy} so that it matches no wait queue, or raise its setting.",
            )
    return "", (
        "A wait queue releases at its own TTL, or sooner when `drop-head` makes room. Match the TTL to the delay, or "
        "use `buckets` or a `ladder` if delays differ."
    )


def never_ending(case: Case) -> Findings:
    """Only a run that has gone on until nothing was left to happen shows this."""
    scenario = case.scenario
    if scenario is None or scenario.until_us is not None or case.record.cut_short:
        return
    pending = case.rows.where(case.rows.ended("pending"))
    if len(pending) == 0:
        return
    # A retry has no due time to go by, and only its queue's name tells a wait from parking.
    holding = np.unique(pending["queue"][pending["queue"] >= 0]).tolist()
    waits = [number for number in holding if WAIT_NAMES.search(case.record.timeline.homes[number][1])]
    retrying = (pending["attempts"] > 0) & np.isin(pending["queue"], waits)
    for harm in case.harms_to(pending.where((pending["enqueued"] < pending["due"]) | retrying)):
        queue = harm.worst.subject
        if case.dead_letters(queue) and not case.workers(queue) and queue not in case.dead_ends:
            yield harm.finding(
                Code.DELAY_NEVER_ENDS,
                "error",
                f"{counted(harm.count, 'delayed message')} stayed for ever in queue {queue!r}: it has no consumer, "
                "and it dead-letters nothing while the message at its head has no TTL. A queue ignores `x-delay`.",
                "Give the queue an `x-message-ttl`, or every message an `expiration` (`delay_with: expiration`).",
            )


def _early(case: Case) -> Iterator[tuple[str, Rows, Rows]]:
    """By queue, the early rows that nothing held and those that something did, except those over the plugin's limit."""
    rows = case.rows.where(case.rows["lateness"] < 0)
    if incidents.DELAY_OVERFLOW in case.facts.incidents:
        rows = rows.where(np.round((rows["due"] - rows["published"]) * 1000) <= LONGEST_DELAY_MS)
    queues = sorted(rows.groups(rows["queue"]), key=lambda group: -len(group[1]))
    for number, of_queue in queues[:MOST_QUEUES]:
        holding = [code for code, group in of_queue.groups(of_queue["publisher"]) if _was_held(case, group)]
        held = np.isin(of_queue["publisher"], holding)
        yield case.queue_names[number], of_queue.where(~held), of_queue.where(held)


def _was_held(case: Case, rows: Rows) -> bool:
    """Judged by the quickest, since a busy or stopped broker keeps back some of those that nothing delays."""
    if not case.record.timeline.of_node("peak_delayed").any():
        return False
    producer = case.scenario and case.scenario.producers()[rows.name("publisher", rows["publisher"][0])]
    if producer and producer.settings.delay_with.name not in ("x-delay", "expiration"):
        return True  # by a generated strategy, which may round the shortest delays down to nothing
    return bool((rows["enqueued"] - rows["published"]).min() > (PASSING_S if case.record.load else 0))


def _earliest(rows: Rows) -> tuple[int, float]:
    row = rows["lateness"].argmin()
    return int(rows["message"][row]), -float(rows["lateness"][row])
