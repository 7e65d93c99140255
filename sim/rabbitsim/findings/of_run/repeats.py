"""Messages that were delivered again and again."""

import numpy as np

from rabbitsim.core import QUORUM, incidents, rules_for
from rabbitsim.findings import Code
from rabbitsim.findings.of_run.case import MOST_QUEUES, Case, Findings, finding
from rabbitsim.findings.of_run.stalls import timeout_cause
from rabbitsim.records.record import Incident
from rabbitsim.records.rows import Array, Rows
from rabbitsim.wording import counted, span, were

LOOPING_ATTEMPTS = 25  # more than the default delivery limit allows
BROKERS_NUMBERS = {"x-delay", "x-delivery-count", "x-acquired-count"}


def endless(case: Case) -> Findings:
    rows, stopped = case.rows, case.harms(incidents.ENDLESS_RETRY)
    if not stopped and rows["attempts"].max(initial=0) < LOOPING_ATTEMPTS:
        return
    pending = rows.where(rows.ended("pending"))
    looping = pending.where(pending["attempts"] >= _most_planned(case))
    for harm in stopped:
        worst = harm.worst
        yield finding(
            Code.ENDLESS_RETRY,
            "error",
            worst.subject,
            max(len(looping), harm.count),
            worst.example,
            f"Consumer {worst.detail!r} and queue {worst.subject!r} are in an endless loop, so the run was stopped at "
            f"{span(worst.at_us)}. Message {worst.example} had been delivered {counted(worst.attempts, 'time')}. "
            + _why_endless(case, worst.subject),
            _remedy(case, worst.subject),
            attempts=worst.attempts,
        )
    if not stopped and len(looping):
        row = looping["attempts"].argmax()
        message, attempts = looping["message"][row], int(looping["attempts"][row])
        queue = _failing_queue(case, looping, int(row))
        yield finding(
            Code.ENDLESS_RETRY,
            "error",
            queue,
            len(looping),
            message,
            f"{were(len(looping))} still looping through queue {queue!r} at the end. Message {message} had been "
            f"delivered {counted(attempts, 'time')}. {_why_endless(case, queue)}",
            _remedy(case, queue),
            attempts=attempts,
        )


def _most_planned(case: Case) -> int:
    """So many attempts mean that no retry schedule or delivery limit is going to end them."""
    consumers = case.scenario.consumers.values() if case.scenario else ()
    schedules = [len(consumer.retry.delays_us) for consumer in consumers if consumer.retry]
    limits = [queue.delivery_limit or 0 for queue in case.facts.queues.values()]
    return max([LOOPING_ATTEMPTS, *(planned + 2 for planned in schedules + limits)])


def _failing_queue(case: Case, rows: Rows, row: int) -> str:
    """The copy's last queue may be where it waits between attempts."""
    consumer = (
        case.scenario.consumers.get(rows.name("consumer", rows["consumer"][row])) if case.scenario else None
    )
    return consumer.queue if consumer else case.queue_names[rows["queue"][row]]


def _escapes_limit(case: Case, queue: str) -> int | None:
    """The queue's delivery limit, if this version does not count a nack towards it."""
    facts = case.facts.queues.get(queue)
    return facts.delivery_limit if facts and rules_for(case.record.version).counts_failures else None


def _misses_heartbeats(case: Case, queue: str) -> bool:
    return incidents.MISSED_HEARTBEATS in case.facts.incidents and any(
        each.heartbeat_us for each in case.workers(queue)
    )


def _why_endless(case: Case, queue: str) -> str:
    if _misses_heartbeats(case, queue):
        return "The broker closes the connection for missed heartbeats before the work is done."
    if case.incident_at(incidents.CONSUMER_TIMEOUT, queue):
        return "The consumer timeout takes it back before the work is done."
    if (limit := _escapes_limit(case, queue)) is not None:
        return (
            f"From RabbitMQ 4.3 `basic.nack` does not count towards the delivery limit of {limit}; 4.2 ends a loop of "
            f"nacks after {limit + 1} deliveries."
        )
    facts = case.facts.queues.get(queue)
    if facts and facts.type == QUORUM and facts.delivery_limit is not None:
        return "The delivery limit counts requeues, and not trips through a dead-letter exchange."
    return "The queue has no delivery limit."


def _remedy(case: Case, queue: str) -> str:
    if _misses_heartbeats(case, queue):
        return "Do the work in another thread, or ask for a heartbeat timeout of over half the longest work."
    if timeout := case.incident_at(incidents.CONSUMER_TIMEOUT, queue):
        return timeout_cause(case, timeout)[1]
    count = "count the attempts, and after the last one move the message to a queue for failures"
    if _escapes_limit(case, queue) is not None:
        return f"Requeue with `basic.reject`, which still counts, or {count}."
    return f"Use a quorum queue with `x-delivery-limit` and a dead-letter exchange, or {count}."


def _routed_again(rows: Rows, queue_count: int) -> tuple[Array, Array, Array, Array]:
    """For each message that routing took to one queue several times: both, a revival, and the extra copies.

    What a crash brings back goes the same way again. So each revival is counted apart, and the worst one stands.
    """
    pairs, revivals = rows["message"] * queue_count + rows["queue"], rows.revivals()
    order = np.lexsort((revivals, pairs))
    pairs, revivals = pairs[order], revivals[order]
    again = (pairs[1:] == pairs[:-1]) & (revivals[1:] == revivals[:-1])
    starts, ends = np.flatnonzero(np.diff(again, prepend=False, append=False)).reshape(-1, 2).T
    pairs, revivals, extras = pairs[starts], revivals[starts], ends - starts
    order = np.lexsort((-extras, pairs))
    worst = order[np.diff(pairs[order], prepend=pairs[order[:1]] - 1) != 0]
    messages, queues = np.divmod(pairs[worst], max(1, queue_count))
    return messages, queues, revivals[worst], extras[worst]


def duplicates(case: Case) -> Findings:
    if len(case.rows.columns.arrays["message"]) == case.record.published:
        return
    names = case.queue_names
    messages, queues, revivals, extras = _routed_again(case.rows.where(case.rows["started"] >= 0), len(names))
    numbers, first = np.unique(queues, return_index=True)
    counts = np.bincount(queues, extras)[numbers].astype(np.int64)
    for index in np.argsort(-counts, kind="stable")[:MOST_QUEUES]:
        queue, message = names[numbers[index]], messages[first[index]]
        copies = case.rows.where(case.rows["message"] == message)
        copies = copies.where(copies.revivals() == revivals[first[index]])
        here = copies["queue"] == numbers[index]
        retried = np.flatnonzero(~here & (copies["attempts"] > 1))
        evidence = (
            f"Queue {queue!r} delivered {counted(counts[index], 'duplicate')}. "
            f"Message {message} came {counted(int(here.sum()), 'time')}"
        )
        if len(retried):
            cause = _failing_queue(case, copies, retried[0])
            evidence += (
                f", because the retries of {cause!r} return through an exchange that both are bound to."
            )
            remedy = f'Return retries through the default exchange "", with {cause!r} as the routing key.'
        else:
            cause = None
            evidence += ", because it was routed there more than once."
            remedy = (
                'Leave one path to the queue: return retries through the default exchange "" with the name of the '
                "queue that failed, and give a delayed exchange no alternate exchange."
            )
        yield finding(
            Code.DUPLICATE_DELIVERY, "error", queue, counts[index], message, evidence, remedy, caused_by=cause
        )


def recounted_deaths(case: Case) -> Findings:
    """A client that has a counter of its own does not go by `x-death`."""

    def has_no_counter(incident: Incident) -> bool:
        headers = (incident.headers or {}).items()
        return not any(isinstance(value, int) for name, value in headers if name not in BROKERS_NUMBERS)

    for harm in case.harms(incidents.DEATHS_REPLACED, has_no_counter):
        yield harm.finding(
            Code.DEATH_COUNT_RESET,
            "warning",
            f"{were(harm.count)} published again with an `x-death` header, and died once more in queue "
            f"{harm.worst.subject!r}. RabbitMQ {case.record.version} replaces that header, so its count stays at 1, "
            "and a client that gives up by that count never does. RabbitMQ 3.13 keeps counting.",
            "Count the attempts in a header of your own, and leave `x-death` out when you publish a message again.",
        )
