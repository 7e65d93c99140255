"""What scripted workers do to themselves."""

import numpy as np

from rabbitsim.core import incidents
from rabbitsim.findings import Code
from rabbitsim.findings.of_run.case import Case, Findings, finding
from rabbitsim.findings.of_run.loops import growing_loops
from rabbitsim.wording import counted, span, were


def storms(case: Case) -> Findings:
    for harm in case.harms(incidents.MESSAGE_STORM):
        worst, published = harm.worst, case.record.published
        yield harm.finding(
            Code.MESSAGE_STORM,
            "error",
            f"Messages multiply without end, so the run was stopped at {span(worst.at_us)}: {counted(published)} had "
            f"become {len(case.rows):,} copies. They pass the queues {worst.detail}, and on each round an exchange "
            "sends a copy to every queue that is bound to it.",
            'Return each retry only to the queue that failed: through the default exchange "", with the name of '
            "that queue as the routing key. Count the attempts, and after the last one move the message "
            "to a queue for failures.",
            copies=len(case.rows),
        )


def service_loops(case: Case) -> Findings:
    for harm in case.harms(incidents.SERVICE_LOOP):
        worst = harm.worst
        end = (
            f"so the run was stopped at {span(worst.at_us)}"
            if case.record.cut_short
            else "which had not ended"
        )
        yield harm.finding(
            Code.SERVICE_LOOP,
            "error",
            f"Consumers publish to each other in a loop, {end}: {worst.detail}. Message {worst.example} has "
            f"{counted(worst.limit, 'ancestor')}.",
            "Change the routing key or a binding, so that no consumer's message leads back to it. For a job that "
            "schedules itself again, give its message a `delay` and the run an `until`.",
            loop=worst.detail,
        )


def multiplying_loops(case: Case) -> Findings:
    for loop in [] if incidents.SERVICE_LOOP in case.facts.incidents else growing_loops(case):
        consumers = ", ".join(map(repr, loop.consumers))
        yield finding(
            Code.SERVICE_LOOP,
            "error",
            loop.queues[0],
            loop.pending,
            loop.example,
            f"Consumers publish to each other in a loop that multiplies its messages: {consumers}. Each message led "
            f"to {loop.growth:,.2f} more on average, so no number of workers keeps up. At the end "
            f"{were(loop.pending)} pending.",
            "Change the routing key or a binding, so that no consumer's message leads back to it.",
            loop=consumers,
            growth=loop.growth,
        )


def still_waiting(case: Case) -> Findings:
    load = case.record.load
    # These are reported as a memory alarm.
    told = case.record.still_blocked if load is not None and load.reached_watermark else {}
    remedies = {
        incidents.FOR_ALARM: "Give the broker more memory. Let workers publish on a connection of their own, so "
        "that their acks can free some.",
        incidents.FOR_OUTAGE: "Use quorum queues on three nodes or more, which go on while one node is down.",
    }
    for harm in case.harms(incidents.STILL_WAITING, lambda incident: incident.subject not in told):
        worst = harm.worst
        so_far = f", after {span(worst.duration_us)}" if worst.duration_us else ""
        yield harm.finding(
            Code.STILL_WAITING,
            "error",
            f"At the end, {worst.subject!r} was still waiting for {worst.detail}{so_far}. It could not publish, and "
            f"{were(harm.count)} left with it.",
            remedies[worst.detail],
            waited=worst.duration_us / 1e6,
        )


def held_prefetch(case: Case) -> Findings:
    for harm in case.harms(incidents.PREFETCH_HELD):
        worst = harm.worst
        yield harm.finding(
            Code.PREFETCH_HELD,
            "error",
            f"A worker of {worst.detail!r} was idle, because {counted(worst.limit)} that it held for later used up "
            f"its prefetch. Meanwhile {were(harm.count)} due in queue {worst.subject!r}; message {worst.example} "
            f"waited {span(worst.duration_us)}. Celery raises its prefetch for held tasks only on classic queues "
            "of RabbitMQ 3, and only up to `worker_eta_task_limit`.",
            "Let the broker hold the delay, as `delay_with: ladder` does, or give the workers a prefetch above the "
            "number of messages that wait at one time.",
            prefetch=worst.limit,
            waited=worst.duration_us / 1e6,
        )


def expired_before_held(case: Case) -> Findings:
    """A message's TTL runs until a worker takes it, and a worker with a full prefetch takes none."""
    producers = case.scenario.producers().values() if case.scenario else []
    holding = [
        number for number, each in enumerate(producers) if each.settings.delay_with.name == "consumer-hold"
    ]
    if not holding:
        return
    rows = case.rows.where(case.rows.ended("expired"))
    for harm in case.harms_to(
        rows.where(np.isin(rows["publisher"], holding) & (rows["finished"] < rows["due"]))
    ):
        if any(each.prefetch for each in case.workers(harm.worst.subject)):
            yield harm.finding(
                Code.PREFETCH_HELD,
                "error",
                f"{counted(harm.count)} expired in queue {harm.worst.subject!r} before their time. A worker was to "
                "hold them until then, but it takes no more than its prefetch, and the TTL runs for the others.",
                "Give the workers a prefetch above the number of messages that wait at one time, or remove the TTL.",
            )
