"""Messages that the broker dropped."""

from rabbitsim.core import QUORUM, incidents, rules_for
from rabbitsim.findings import Code
from rabbitsim.findings.of_run.case import Case, Findings
from rabbitsim.records.record import Incident
from rabbitsim.wording import counted, exchange_phrase, printable, span, were


def unroutable(case: Case) -> Findings:
    # A commit for a queue that has gone has a finding of its own.
    committed = {each.example for each in case.facts.incidents.get(incidents.FALSE_COMMIT, ())}
    for harm in case.harms(
        incidents.UNROUTABLE, lambda each: not (_is_broadcast(each) or each.example in committed)
    ):
        exchange, key = harm.worst.subject, harm.worst.routing_key
        why = f"had no route for {'it' if harm.count == 1 else 'them'}"
        remedy = "Bind a queue that matches, or give the exchange an `alternate-exchange`."
        if gone := _gone_in_restart(case, exchange, key):
            why += f": transient queue {gone!r} was deleted in a restart, with its bindings"
            remedy = "Make the queue durable."
        elif not exchange:
            remedy = "The default exchange routes by queue name: declare that queue, or correct the key."
        elif exchange not in case.facts.exchanges:
            why = "no longer exists"
            remedy = "Make the exchange durable and not auto-delete, so that the broker never removes it."
        yield harm.finding(
            Code.UNROUTABLE,
            "error",
            f"{were(harm.count)} dropped because {exchange_phrase(exchange)} {why}. Message {harm.worst.example} had "
            f"the routing key {key!r}.",
            remedy,
            routing_key=printable(key),
        )


def _gone_in_restart(case: Case, exchange: str, key: str) -> str | None:
    """A transient queue of the scenario that the exchange led to."""
    scenario = case.scenario
    if scenario is None or case.vhost != case.record.default_vhost:
        return None
    if not any(
        each.given("restart_us", "rolling_restart_us", "stop_node", "crash_node") for each in scenario.faults
    ):
        return None
    bound = [each.queue for each in scenario.bindings if each.exchange == exchange] if exchange else [key]
    transient = (name for name, queue in scenario.queues.items() if not queue.durable)
    return next((name for name in transient if name in bound), None)


def _is_broadcast(incident: Incident) -> bool:
    """Celery sends its events and its control messages to whoever listens, which may well be nobody."""
    is_event = incident.routing_key.startswith(("worker.", "task.")) and "hostname" in (
        incident.headers or {}
    )
    return is_event or incident.subject == "celeryev" or incident.subject.endswith(".pidbox")


def expired_queues(case: Case) -> Findings:
    for harm in case.harms(incidents.QUEUE_EXPIRED):
        worst = harm.worst
        if worst.detail == QUORUM:
            why = "neither publishing nor redeclaring counts as use of a quorum queue"
            remedy = "Remove `x-expires`, or use a classic queue and redeclare it before each publish."
        else:
            why = "publishing does not count as use, and nobody redeclared or consumed from the queue after that"
            remedy = "Redeclare the queue before each publish, with `x-expires` above its TTL, or remove `x-expires`."
        yield harm.finding(
            Code.QUEUE_EXPIRED_WITH_MESSAGES,
            "error",
            f"{were(harm.count)} lost when queue {worst.subject!r} expired at {span(worst.at_us)}; an expired "
            f"queue dead-letters nothing. It last counted as used at {span(worst.renewed_us)}: {why}.",
            remedy,
            expired_at=worst.at_us / 1e6,
            renewed_at=worst.renewed_us / 1e6,
        )


def missing_targets(case: Case) -> Findings:
    for harm in case.harms(incidents.DEAD_LETTER_EXCHANGE_MISSING):
        queue, exchange = harm.worst.subject, harm.worst.detail
        yield harm.finding(
            Code.DEAD_LETTER_TARGET_MISSING,
            "error",
            f"{counted(harm.count, 'dead letter')} from queue {queue!r} {_fate(case, queue)}: its dead-letter exchange "
            f"{exchange!r} does not exist.",
            "Declare that exchange and bind a queue to it, or correct the name.",
            exchange=exchange,
        )
    for harm in case.harms(incidents.DEAD_LETTER_UNROUTABLE):
        exchange, key = harm.worst.detail, harm.worst.routing_key
        yield harm.finding(
            Code.DEAD_LETTER_TARGET_MISSING,
            "error",
            f"{counted(harm.count, 'dead letter')} from queue {harm.worst.subject!r} "
            f"{_fate(case, harm.worst.subject)}: {exchange_phrase(exchange)} has no route for the key {key!r}.",
            "Bind a queue with that key, or set `x-dead-letter-routing-key` to a key that has a route.",
            exchange=exchange,
            routing_key=printable(key),
        )
    # Expiry with no dead-letter exchange is often meant, but not for a message that was there to be delayed.
    expired = case.rows.where(case.rows.ended("expired"))
    unconsumed = case.record.timeline.delivered[expired["queue"]] == 0
    waiting = expired.where(unconsumed & (expired["enqueued"] < expired["due"]))
    for harm in case.harms_to(waiting):
        if harm.worst.subject not in case.dead_ends and not case.workers(harm.worst.subject):
            yield harm.finding(
                Code.DEAD_LETTER_TARGET_MISSING,
                "error",
                f"{counted(harm.count, 'delayed message')} expired in queue {harm.worst.subject!r}, from which "
                "nothing was consumed and which has no dead-letter exchange.",
                "Give the queue an `x-dead-letter-exchange` that leads to the work queue.",
            )


def _fate(case: Case, queue: str) -> str:
    facts = case.facts.queues.get(queue)
    return (
        "stuck there, where 32 of them block all the rest"
        if facts and facts.at_least_once
        else "went nowhere"
    )


def stuck_dead_letters(case: Case) -> Findings:
    for harm in case.harms(incidents.DEAD_LETTER_STUCK):
        worst = harm.worst
        yield harm.finding(
            Code.DEAD_LETTERS_STUCK,
            "warning",
            f"Queue {worst.detail!r} was full, and refused {counted(harm.count, 'dead letter')} from queue "
            f"{worst.subject!r}. At-least-once dead letters are tried again only every 3 minutes, and while 32 are "
            "stuck all the rest wait.",
            f"Raise the length limit of {worst.detail!r}, or add consumers to it.",
            target=worst.detail,
        )
    for harm in case.harms(incidents.DEAD_LETTER_UNCONFIRMED):
        worst = harm.worst
        yield harm.finding(
            Code.DEAD_LETTERS_STUCK,
            "error",
            f"Delayed exchange {worst.detail!r} took {counted(harm.count, 'dead letter')} from queue {worst.subject!r} "
            "and confirms none, so the queue keeps them. A real node sends a new copy of each every 3 minutes, and "
            "while 32 are stuck all the rest wait.",
            "Dead-letter to a wait queue with a TTL instead, or set `dead-letter-strategy` to at-most-once.",
            target=worst.detail,
        )


def cycles(case: Case) -> Findings:
    for harm in case.harms(incidents.DEAD_LETTER_CYCLE):
        remedy = (
            "Take the TTL or length limit off the work queue, so that only rejected messages enter the loop, or "
            "dead-letter to a queue that keeps the messages."
        )
        if "x-death" in (harm.worst.headers or {}) and rules_for(case.record.version).trusts_published_deaths:
            remedy = (
                "Leave the `x-death` header out when you publish a message again: 3.13 takes it as its own."
            )
        yield harm.finding(
            Code.DEAD_LETTER_CYCLE,
            "error",
            f"{were(harm.count)} dropped by cycle detection on the path {harm.worst.detail}. A dead letter may not "
            "return to a queue that it has left unless a consumer rejected it on the way.",
            remedy,
            path=harm.worst.detail,
        )


def restarts(case: Case) -> Findings:
    for harm in case.harms(incidents.LOST_ON_RESTART):
        worst = harm.worst
        if worst.detail == incidents.TRANSIENT_MESSAGE:
            why, remedy = "a restart keeps only persistent messages", "Publish with `delivery_mode` 2."
        else:
            why = "the queue is transient or auto-delete"
            remedy = "Make the queue durable and not auto-delete, and its messages persistent."
        yield harm.finding(
            Code.LOST_ON_RESTART,
            "error",
            f"{were(harm.count)} lost from queue {worst.subject!r} in the restart at {span(worst.at_us)}: {why}.",
            remedy,
        )
