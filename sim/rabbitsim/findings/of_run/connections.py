"""Connections that were lost, and what went with them."""

from dataclasses import replace

from rabbitsim.core import incidents
from rabbitsim.findings import Code, Finding, Severity
from rabbitsim.findings.of_run.case import Case, Findings, Harm
from rabbitsim.wording import counted, span, were

_WITHOUT_MESSAGES = {
    incidents.IDLE: "The broker closed it, and the client finds out only when it next reads or writes.",
    incidents.SURVIVED: "It stayed open only by chance: the broker closes a connection after two to three timeouts.",
}


def missed_heartbeats(case: Case) -> Findings:
    def harms(detail: str) -> list[Harm]:
        return case.harms(incidents.MISSED_HEARTBEATS, lambda incident: incident.detail == detail)

    for harm in harms(""):
        yield _silence(
            harm,
            "error",
            f"The broker closed it, and {were(harm.count)} requeued, even if the work was done.",
        )
    for detail, outcome in _WITHOUT_MESSAGES.items():
        for harm in harms(detail):
            yield replace(_silence(replace(harm, others=()), "warning", outcome), example=None)


def _silence(harm: Harm, severity: Severity, outcome: str) -> Finding:
    worst = harm.worst
    return harm.finding(
        Code.MISSED_HEARTBEATS,
        severity,
        f"Connection {worst.subject!r} sent nothing for {span(worst.duration_us)}, with a heartbeat timeout of "
        f"{span(worst.timeout_us)}. {outcome}",
        "Do the work in another thread, so that the client can send heartbeats, or ask for a heartbeat timeout of "
        "over half the longest silence.",
        silent_for=worst.duration_us / 1e6,
        timeout=worst.timeout_us / 1e6,
    )


def lost(case: Case) -> Findings:
    for harm in case.harms(incidents.CONNECTION_LOST):
        yield harm.finding(
            Code.CONNECTION_LOST,
            "warning",
            f"Connection {harm.worst.subject!r} was lost with {counted(harm.count)} unacknowledged. The broker "
            "requeued them, even if their work was done.",
            "Acknowledge each message as soon as its work is done, and make the handler safe to run twice.",
        )


def lost_publishes(case: Case) -> Findings:
    for harm in case.harms(incidents.PUBLISH_LOST):
        yield harm.finding(
            Code.PUBLISH_LOST,
            "error",
            f"Publisher {harm.worst.subject!r} wrote {counted(harm.count)} that the broker never took. Without "
            "confirms it got no error for them.",
            "Turn on publisher confirms, and publish again whatever is not confirmed.",
        )


def still_blocked(case: Case) -> Findings:
    """A client's unread publishes have no rows, so nothing else would show them. A scenario's have."""
    names = case.facts.blocked_connections
    if names and case.scenario is None:
        others = f", and {len(names) - 1:,} more" if names[1:] else ""
        yield Finding(
            code=Code.MEMORY_ALARM,
            severity="error",
            object=names[0],
            count=len(names),
            evidence=f"A memory alarm still blocks connection {names[0]!r}{others}. The broker has read none of "
            "the publishes and acks sent since, so they are not in these results.",
            remedy="Let consumers make room, on connections that do not publish.",
        )
