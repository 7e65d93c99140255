"""More work than the broker could take."""

import re

import numpy as np

from rabbitsim.core import incidents
from rabbitsim.findings import Code
from rabbitsim.findings.of_run.case import Case, Findings, finding
from rabbitsim.records.rows import Array
from rabbitsim.wording import counted, rate, span, were

MANY_QUEUES = 100  # well above a ladder's 28
PLUGIN_LIMITS = (
    "Its README warns against hundreds of thousands of pending messages, and it does not run on RabbitMQ 4.3."
)


def alarms(case: Case) -> Findings:
    load = case.record.load
    if load is None or not load.reached_watermark:
        yield from _forced_alarms(case)
        return
    reached = f"The broker reached its memory watermark of {load.watermark_bytes / 1e6:,.0f} MB"
    remedy = "Give the broker more memory, or hold less in it: a `poller` keeps messages in a database."
    for harm in case.harms(incidents.MEMORY_ALARM):
        worst = harm.worst
        yield harm.finding(
            Code.MEMORY_ALARM,
            "error",
            f"{reached}, which held back {counted(harm.count)} from publisher {worst.subject!r}. "
            f"Publishers were blocked for {span(load.alarm_us)} in all, and message {worst.example} was sent "
            f"{span(worst.duration_us)} late.",
            remedy,
            blocked=load.alarm_us / 1e6,
        )
    for publisher, first in case.record.still_blocked.items():
        rows = case.rows
        unsent = rows.where(rows.ended("pending") & (rows["queue"] < 0) & (rows["message"] >= first))
        # Otherwise it is a poller, which sends for others.
        if case.scenario and publisher in case.scenario.publishers:
            unsent = unsent.where(unsent["publisher"] == list(case.scenario.publishers).index(publisher))
        if not len(unsent):
            continue  # it publishes in another virtual host
        yield finding(
            Code.MEMORY_ALARM,
            "error",
            publisher,
            len(unsent),
            unsent["message"][0],
            f"{reached}, and publisher {publisher!r} was still blocked at the end: {were(len(unsent))} never sent.",
            remedy,
        )


def _forced_alarms(case: Case) -> Findings:
    for harm in case.harms(incidents.MEMORY_ALARM):
        yield harm.finding(
            Code.MEMORY_ALARM,
            "warning",
            f"A memory alarm blocked connection {harm.worst.subject!r} for up to {span(harm.worst.duration_us)}, and "
            f"held back {counted(harm.count)}. Its acks waited as long.",
            "Publish and consume on separate connections, so that consumers can go on acknowledging.",
            blocked=harm.worst.duration_us / 1e6,
        )


def plugin_lag(case: Case) -> Findings:
    record = case.record
    held = f"It held up to {counted(record.peak_in_plugin)} at once."
    remedy = (
        "Spread out the due times, or move to a strategy on ordinary queues: `rabbitsim compare` tries them."
    )
    harms = case.harms(incidents.PLUGIN_OVERLOADED)
    for harm in harms:
        worst = harm.worst
        yield harm.finding(
            Code.PLUGIN_OVERLOADED,
            "warning",
            f"The delay plugin, one process that stores and releases for every delayed exchange, fell behind: "
            f"{counted(harm.count)} left exchange {worst.subject!r} more than 1 s late, and message {worst.example} "
            f"{span(worst.duration_us)} late. {held} {PLUGIN_LIMITS}",
            remedy,
            late_by=worst.duration_us / 1e6,
            peak_pending=record.peak_in_plugin,
        )
    measured = record.profile.measured
    if (
        not harms
        and case.facts.delayed_exchanges
        and measured
        and record.peak_in_plugin > measured.messages_held
    ):
        delayed = case.rows["due"] > case.rows["published"]
        yield finding(
            Code.PLUGIN_OVERLOADED,
            "warning",
            ", ".join(case.facts.delayed_exchanges[:5]),
            record.peak_in_plugin,
            case.rows["message"][delayed.argmax()],
            f"The delay plugin keeps every pending message in one node's memory. {held} That is more than the "
            f"{measured.messages_held:,} that were measured, so it may do worse than this run shows. {PLUGIN_LIMITS}",
            "Move to a strategy on ordinary queues: `rabbitsim compare` tries them.",
            peak_pending=record.peak_in_plugin,
        )


def expiry_lag(case: Case) -> Findings:
    for harm in case.harms(incidents.QUEUE_OVERLOADED):
        worst = harm.worst
        yield harm.finding(
            Code.QUEUE_OVERLOADED,
            "warning",
            f"Queue {worst.subject!r} is one process, and could not dead-letter as fast as messages expired: "
            f"{counted(harm.count)} left more than 1 s late, and message {worst.example} "
            f"{span(worst.duration_us)} late.",
            "Spread out the due times, or share the load among several wait queues.",
            late_by=worst.duration_us / 1e6,
        )


def publisher_lag(case: Case) -> Findings:
    for harm in case.harms(incidents.FLOW_CONTROL):
        worst = harm.worst
        bottleneck = {"": "its channel or the broker's cores", "plugin": "the delay plugin"}
        yield harm.finding(
            Code.FLOW_CONTROL,
            "warning",
            f"Flow control held back publisher {worst.subject!r}, because "
            f"{bottleneck.get(worst.detail, f'queue {worst.detail!r}')} could not keep up: {were(harm.count)} accepted "
            f"more than 1 s late, and message {worst.example} "
            f"{span(worst.duration_us)} late.",
            "Publish more evenly, use fewer priority levels, or share the load among several queues.",
            late_by=worst.duration_us / 1e6,
            bottleneck=worst.detail,
        )


def explosion(case: Case) -> Findings:
    record, timeline = case.record, case.record.timeline
    if len(timeline.names) < MANY_QUEUES:
        return
    rows = case.rows
    stayed = np.bincount(rows["queue"][rows["queue"] >= 0], minlength=len(timeline.names))
    passed_on = (timeline.entered > stayed) | (timeline.highest("delayed") > 0)
    own = np.array([vhost == case.vhost for vhost, _ in timeline.homes])
    waits = own & passed_on & (timeline.delivered == 0)
    if (count := int(waits.sum())) < MANY_QUEUES:
        return
    names = [case.queue_names[number] for number in np.flatnonzero(waits).tolist()]
    pattern, delays_ms = _family(names)
    first_used_us = np.full(len(waits), timeline.end_us)
    np.minimum.at(first_used_us, timeline.of_queues("queue"), timeline.of_queues("start_us"))
    seconds = max(1.0, np.ptp(first_used_us[waits]) / 1e6)
    created = record.queues_created - (len(timeline.names) - count)
    declares = timeline.entered[waits].sum() / max(seconds, np.ptp(rows["published"]))
    longest = np.nan_to_num(rows["enqueued"] - rows["published"]).argmax()
    yield finding(
        Code.QUEUE_EXPLOSION,
        "warning",
        pattern,
        count,
        rows["message"][longest],
        f"Messages waited in {count:,} distinct queues, such as {names[0]!r}. Queues were created {created:,} times, "
        f"{rate(created / seconds)}, and up to {record.peak_queues:,} were alive at once. A client that declares "
        f"before each publish sends {rate(declares)} declares.",
        _rounding(delays_ms),
        created=created,
        peak_alive=record.peak_queues,
        declares_per_second=declares,
    )


def _family(names: list[str]) -> tuple[str, Array]:
    """A pattern for names like the first, and the last number in each, which clients make the delay in ms."""
    parts = re.fullmatch(r"(.*?)[0-9]+([^0-9]*)", names[0], re.DOTALL)
    if parts is None:
        return names[0], np.empty(0, np.int64)
    prefix, suffix = parts.groups()
    alike = re.compile(f"{re.escape(prefix)}([0-9]{{1,15}}){re.escape(suffix)}")
    numbers = [int(found[1]) for found in map(alike.fullmatch, names) if found]
    return f"{prefix}*{suffix}", np.array(numbers, np.int64)


def _rounding(delays_ms: Array) -> str:
    advice, otherwise = "Round each delay up to two significant digits", "Or use `buckets` or a `ladder`."
    if len(delays_ms) < MANY_QUEUES // 2:
        return f"{advice}, which adds at most 10%. {otherwise}"
    step_ms = 10 ** np.maximum(np.log10(np.maximum(delays_ms, 1)).astype(np.int64) - 1, 0)
    added_ms = -delays_ms % step_ms
    left = len(np.unique(delays_ms + added_ms))
    return (
        f"{advice}: {len(delays_ms):,} of these queues become {left:,}, for at most {span(1000 * added_ms.max())} "
        f"of lateness. {otherwise}"
    )
