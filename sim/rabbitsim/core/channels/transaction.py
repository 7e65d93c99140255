"""What a transactional channel holds back until the commit."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.channels.publishing import is_delayed, new_message
from rabbitsim.core.channels.sending import Sending
from rabbitsim.core.errors import PRECONDITION_FAILED, RESOURCE_ERROR, AmqpError
from rabbitsim.core.messages.envelope import Envelope
from rabbitsim.core.messages.message import Message
from rabbitsim.core.queues.queue import Queue
from rabbitsim.core.recording import incidents
from rabbitsim.core.routing.router import Route


@final
class Publish:
    """`sent` is the copy that has gone to the places that do not wait for the commit."""

    def __init__(
        self, envelope: Envelope, route: Route, *, mandatory: bool, sent: Message | None, delayed: bool
    ) -> None:
        self.envelope: Final = envelope
        self.route: Final = route
        self.mandatory: Final = mandatory
        self.sent: Final = sent
        self.delayed: Final = delayed


@final
class Transaction:
    def __init__(self) -> None:
        self.verdicts: Final[dict[int, int]] = {}  # by delivery tag
        self._publishes: Final[list[Publish]] = []
        # Unnoticed by the commit: from which queue, and why.
        self._dropped: list[tuple[Message, str, str]] = []

    def publish(self, channel: Sending, envelope: Envelope, *, mandatory: bool) -> None:
        """Routing does not wait for the commit, and the delay plugin stores a message while routing it."""
        route = channel.router.explore(envelope, None, is_delayed(envelope))
        later = [queue for queue in route.queues if queue.waits_for_commit()]
        at_once = route.to([queue for queue in route.queues if not queue.waits_for_commit()])
        at_once.delays = route.delays
        sent = None if at_once.leads_nowhere() else new_message(envelope, channel.connection)
        if sent is not None:
            channel.router.send(sent, at_once, None)
        self._publishes.append(
            Publish(envelope, route.to(later), mandatory=mandatory, sent=sent, delayed=len(route.delays) > 0)
        )

    def roll_back(self, channel: Sending) -> None:
        for publish in self._publishes:
            if publish.sent is not None:
                channel.note_gone_on(incidents.NOT_ROLLED_BACK, publish.sent, delayed=publish.delayed)

    def commit(self, channel: Sending) -> None:
        channel.namespace.outbox.hold()
        channel.enqueuer.batch = {}
        try:
            accepted = [self._send(channel, publish) for publish in self._publishes]
            channel.enqueuer.batch = None
            self._settle(channel)
        finally:
            channel.namespace.outbox.release()
        if not all(accepted):
            raise AmqpError(PRECONDITION_FAILED, "partial tx completion")
        for message, queue, why in self._dropped:
            channel.node.journal.report(incidents.FALSE_COMMIT, queue, message, why)

    def await_queues(self, channel: Sending) -> None:
        """A commit is answered when its queues have confirmed, which a quorum queue with no leader will do later."""
        for publish in self._publishes:
            for queue in publish.route.queues:
                if queue.down and not queue.refusal_fails_commit() and not channel.wait_for(queue):
                    raise queue.absence()

    def _settle(self, channel: Sending) -> None:
        tags: list[int] = []
        last: i64 = -1
        for tag, verdict in [*self.verdicts.items(), (0, -1)]:
            if verdict != last and tags:
                channel.settle_all(sorted(tags), last)
                tags = []
            tags.append(tag)
            last = verdict

    def _send(self, channel: Sending, publish: Publish) -> bool:
        envelope, route = publish.envelope, publish.route
        if publish.mandatory and not route.reaches_queue:
            channel.client.on_return(envelope)
            if publish.sent is not None:
                channel.note_gone_on(incidents.FALSE_RETURN, publish.sent, delayed=publish.delayed)
        accepted = True
        queues: list[Queue] = []
        gone: list[Queue] = []
        for queue in route.queues:
            namesake = channel.namespace.queues.get(queue.name)
            target = queue.commit_target(namesake)
            if target is not None:
                queues.append(target)
            elif not queue.is_missed():
                continue
            elif namesake is None and channel.rules.commit_needs_its_queues:
                raise AmqpError(RESOURCE_ERROR, f"failed to deliver message: no {queue.subject()}")
            elif queue.refusal_fails_commit():
                accepted = False  # deleted, which looks like a crash
            else:
                gone.append(queue)
        route = route.to(queues)
        if publish.sent is not None and route.leads_nowhere():
            return accepted
        message = new_message(envelope, channel.connection)
        forgotten = [
            queue
            for queue in route.queues
            if not queue.refusal_fails_commit() and queue.is_full(message, channel.enqueuer)
        ]
        self._dropped += [(message, queue.name, incidents.FULL) for queue in forgotten]
        self._dropped += [(message, queue.name, incidents.DELETED) for queue in gone]
        return (channel.send_along(message, route) or bool(forgotten)) and accepted
