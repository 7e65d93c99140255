"""The way onward for dead letters."""

from __future__ import annotations

from typing import Final, final

from rabbitsim.core.messages.message import UNREADABLE_DELAY, Message
from rabbitsim.core.queues.dead_letters import Outbox, outcome_of
from rabbitsim.core.queues.enqueuer import Enqueuer
from rabbitsim.core.recording import incidents
from rabbitsim.core.routing.delay_plugin import DelayPlugin
from rabbitsim.core.routing.router import Route, Router


@final
class DeadLetters(Outbox):
    def __init__(self, plugins: list[DelayPlugin]) -> None:
        super().__init__()
        self.router: Final = Router(plugins, self)

    def send_on(self, message: Message) -> None:
        self.send(message, self.route(message))

    def route(self, message: Message) -> Route:
        if message.delay_ms == UNREADABLE_DELAY:
            message.delay_ms = 0  # there is no publisher to refuse
        return self.router.route(message, None)

    def send(self, message: Message, route: Route, enqueuer: Enqueuer | None = None) -> None:
        if route.cycles is not None or route.leads_nowhere():
            self.report(message, route)
        if route.leads_nowhere():
            self.router.node_of(message).finish(message, outcome_of(message.envelope.deaths[0].reason))
        else:
            # On its way to a parking queue no delay is meant.
            if route.passed is not None and _is_retry(message, route):
                self.router.note_undelayed(message, route.passed, incidents.DEAD_LETTER)
            if self.router.joint_start is None or enqueuer is not None:
                self.router.send(message, route, enqueuer)
            else:
                source = self.router.queues.get(message.envelope.deaths[0].queue)
                holders = [] if source is None else source.replicas()
                self.router.send_after_start(message, route, holders, message.expires_us)

    def report(self, message: Message, route: Route) -> None:
        """Note why a dead letter did not get to where it was sent."""
        journal, envelope = self.router.node_of(message).journal, message.envelope
        queue = envelope.deaths[0].queue
        if route.cycles is not None:
            path = [death.queue for death in envelope.deaths[::-1]]
            journal.report(incidents.DEAD_LETTER_CYCLE, queue, message, " > ".join([*path, route.cycles[0]]))
        elif route.start is None:
            journal.report(incidents.DEAD_LETTER_EXCHANGE_MISSING, queue, message, envelope.exchange)
        else:
            journal.report(incidents.DEAD_LETTER_UNROUTABLE, queue, message, envelope.exchange)


def _is_retry(message: Message, route: Route) -> bool:
    return message.envelope.deaths[0].queue in [queue.name for queue in route.queues]
