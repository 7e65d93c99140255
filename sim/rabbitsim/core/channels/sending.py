"""The part of a channel that sends messages on their way, and confirms them."""

from __future__ import annotations

from functools import partial
from typing import Final

from mypy_extensions import i64

from rabbitsim.core.channels.base import BaseConnection
from rabbitsim.core.channels.client import Client
from rabbitsim.core.channels.delivering import Delivering
from rabbitsim.core.channels.publishing import is_delayed
from rabbitsim.core.channels.timeouts import AckTimeouts
from rabbitsim.core.errors import ACCESS_REFUSED, AmqpError
from rabbitsim.core.messages.envelope import Envelope
from rabbitsim.core.messages.message import Message
from rabbitsim.core.queues.enqueuer import Enqueuer
from rabbitsim.core.recording import incidents
from rabbitsim.core.routing.exchange import Exchange
from rabbitsim.core.routing.router import Route


class Sending(Delivering):
    def __init__(
        self, connection: BaseConnection, number: i64, client: Client, timeouts: AckTimeouts
    ) -> None:
        super().__init__(connection, number, client, timeouts)
        self.router: Final = connection.namespace.router
        self.enqueuer: Final = Enqueuer(connection.node.clock.next_order(), self.work.process)
        self._published: i64 = -1  # in confirm mode; -1 until then

    def assume_confirms(self) -> None:
        """What it publishes is written to disk at once. For a scripted client, which needs no answers."""
        self.enqueuer.wants_confirms = True

    def can_send(self, message: Message) -> bool:
        """False while a queue that it is bound for is down."""
        if self.namespace.queues_down == 0:
            return True
        return not any(queue.down for queue in self.router.route(message, None).queues)

    def _await_targets(self, envelope: Envelope) -> None:
        """A channel's first message for a quorum queue needs a leader, with which the channel registers."""
        for queue in self.router.explore(envelope, None, is_delayed(envelope)).queues:
            if not queue.down:
                continue
            if self._published >= 0 and not self.client.can_wait():
                queue.forget(self.enqueuer)  # so it is refused now, and not confirmed later
            if queue.delays_publish(self.enqueuer):
                self.wait_for(queue)

    def send(self, message: Message, *, mandatory: bool = False) -> bool:
        """Publish a message that is ready-made. False if a queue refused it at once."""
        envelope = message.envelope
        route = self.router.route(message, None)
        accepted = self.send_along(message, route)
        if mandatory and not route.reaches_queue:
            self.client.on_return(envelope)
            if not route.leads_nowhere():
                self.note_gone_on(incidents.FALSE_RETURN, message, delayed=len(route.delays) > 0)
        if self._published >= 0 or self.enqueuer.confirm is not None:
            self._confirm(accepted)
        return accepted

    def note_gone_on(self, kind: str, message: Message, *, delayed: bool) -> None:
        """The client is told that a message went nowhere, and yet the plugin or a direct reply has taken it."""
        detail = incidents.DELAYED if delayed else incidents.DIRECT_REPLY
        self.node.journal.report(kind, message.envelope.exchange, message, detail)

    def _confirm(self, accepted: bool) -> None:
        if self._published < 0:
            self.enqueuer.when_answered(None, accepted=accepted)
            return
        self._published += 1
        if self.enqueuer.confirm is None:
            self.client.on_confirm(self._published, accepted)
        else:
            self.enqueuer.when_answered(partial(self._confirm_late, self._published), accepted=accepted)

    def _confirm_late(self, sequence_number: int, accepted: bool) -> None:
        if self.is_open:
            self.client.on_confirm(sequence_number, accepted)

    def send_along(self, message: Message, route: Route) -> bool:
        message.vhost = self.namespace.number
        self.node.machine.adopt(message)
        if message.traced:
            self.node.journal.hop(message, "published", message.envelope.exchange, message.routing_key())
        accepted_us = self.work.publish(message)
        self.node.history.last_accepted_us = accepted_us
        if route.leads_nowhere() or route.start is None or route.start.internal:
            exchange = message.envelope.exchange
            self.router.drop_unroutable(message, exchange)
            self._check_entry(exchange, route.start)
            return True
        if route.passed is not None:
            self.router.note_undelayed(message, route.passed, incidents.PUBLISHED)
        return self.router.send(message, route, self.enqueuer)

    def _check_entry(self, name: str, exchange: Exchange | None) -> None:
        if exchange is None:
            self.namespace.exchange(name)
        elif exchange.internal:
            raise AmqpError(
                ACCESS_REFUSED, f"cannot publish to internal {self.namespace.named('exchange', name)}"
            )
