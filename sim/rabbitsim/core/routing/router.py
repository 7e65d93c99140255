"""Takes a message from an exchange to every queue and delay that it is bound for."""

from __future__ import annotations

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from rabbitsim.core.errors import INTERNAL_ERROR, AmqpError
from rabbitsim.core.messages.envelope import Envelope
from rabbitsim.core.messages.fields import Byte, Timestamp
from rabbitsim.core.messages.message import LONGEST_DELAY_MS, UNREADABLE_DELAY, Message
from rabbitsim.core.node import Node
from rabbitsim.core.queues.dead_letters import Outbox
from rabbitsim.core.queues.direct_reply_to import REPLY_ADDRESS
from rabbitsim.core.queues.enqueuer import Enqueuer
from rabbitsim.core.queues.queue import Queue
from rabbitsim.core.recording import incidents, node_faults
from rabbitsim.core.recording.ledger import UNROUTABLE
from rabbitsim.core.routing.delay_plugin import DelayPlugin, Onward
from rabbitsim.core.routing.exchange import Exchange
from rabbitsim.core.routing.joint_start import JointStart
from rabbitsim.core.routing.vocabulary import Vocabulary

MOST_ROUTES: Final = 1_000_000
MOST_RECENT: Final = 1000


@final
class Route:
    def __init__(self, start: Exchange | None) -> None:
        self.start: Final = start  # None if the exchange does not exist
        self.queues = vec[Queue]()
        self.delays = vec[Exchange]()  # delayed exchanges that hold the message
        self.passed: Exchange | None = None  # a delayed exchange that let it through at once
        self.cycles: list[str] | None = None  # queues that a dead letter may not enter again
        self.reaches_queue = False  # so that a mandatory message is not returned
        self.by_address = True  # it depends on nothing but the exchange, the key and the topology

    def to(self, queues: list[Queue]) -> Route:
        """The part of this route that leads to these queues."""
        part = Route(self.start)
        part.queues = vec[Queue](queues)
        part.passed = self.passed
        part.reaches_queue = self.reaches_queue
        return part

    def leads_nowhere(self) -> bool:
        return len(self.queues) == 0 and len(self.delays) == 0


@final
class Router(Onward):
    """That of one virtual host. `plugins` has the delay plugin of each node."""

    def __init__(self, plugins: list[DelayPlugin], outbox: Outbox) -> None:
        node = plugins[0].node
        self.exchanges: Final[dict[str, Exchange]] = {}
        self.queues: Final[dict[str, Queue]] = {}
        self.reply_queues: Final[dict[str, Queue]] = {}  # by address
        self.joint_start: JointStart | None = None
        self._rules: Final = node.rules
        self._clock: Final = node.clock
        self._ledger: Final = node.ledger
        self._plugins: Final = vec[DelayPlugin](plugins)
        self._outbox: Final = outbox
        self._epoch: i64 = node.clock.next_order()  # no two routers have the same
        self._routes = vec[Route]()
        self._indexes: Final[dict[object, int]] = {}
        self._recent: Final[dict[object, Route]] = {}
        self._vocabulary: Vocabulary | None = None

    def forget(self) -> None:
        """The topology has changed."""
        self._epoch = self._clock.next_order()
        self._recent.clear()
        self._vocabulary = None
        if len(self._routes) > 0:
            self._routes = vec[Route]()
            self._indexes.clear()

    def vocabulary(self) -> Vocabulary:
        if self._vocabulary is None:
            self._vocabulary = Vocabulary(list(self.exchanges.values()), list(self.queues))
        return self._vocabulary

    def route(self, message: Message, start: Exchange | None) -> Route:
        """From `start`, or else from the exchange on the envelope. An envelope always has the same start."""
        envelope = message.envelope
        delayed = message.asks_for_delay()
        if envelope.route_epoch == self._epoch:
            known = envelope.route_delayed if delayed else envelope.route_now
            if known >= 0:
                return self._routes[known]
        return self._find(envelope, start, delayed)

    def _find(self, envelope: Envelope, start: Exchange | None, delayed: bool) -> Route:
        if not envelope.shared:
            return self._recall(envelope, start, delayed)
        route = self.explore(envelope, start, delayed)
        if len(self._routes) < MOST_ROUTES:
            if envelope.route_epoch != self._epoch:
                envelope.route_epoch = self._epoch
                envelope.route_now = envelope.route_delayed = -1
            if delayed:
                envelope.route_delayed = self._keep(route)
            else:
                envelope.route_now = self._keep(route)
        return route

    def _recall(self, envelope: Envelope, start: Exchange | None, delayed: bool) -> Route:
        """A client's messages have an envelope each, but mostly the same few addresses."""
        if envelope.just_died or len(envelope.keys) > 1:
            return self.explore(envelope, start, delayed)
        key = (start, envelope.exchange, envelope.routing_key, delayed)
        route = self._recent.get(key)
        if route is None:
            route = self.explore(envelope, start, delayed)
            if route.by_address and len(self._recent) < MOST_RECENT:
                self._recent[key] = route
        return route

    def _keep(self, route: Route) -> i64:
        """Its index. Many keys lead to the same few places, and one route for each stays in the cache."""
        places = (route.start, route.passed, route.reaches_queue, *route.queues, None, *route.delays)
        index: i64 = self._indexes.setdefault((places, *(route.cycles or ())), len(self._routes))
        if index == len(self._routes):
            self._routes = append(self._routes, route)
        return index

    def explore(self, envelope: Envelope, start: Exchange | None, delayed: bool) -> Route:
        exchanges = self.exchanges
        route = Route(exchanges.get(envelope.exchange if start is None else start.name, start))
        if route.start is None:
            return route
        names: dict[str, None] = {}
        reached = [route.start]
        seen = {route.start.name}
        for exchange in reached:
            onward: list[str] = []
            matched = False
            if exchange.name == "" and exchange is route.start:  # as an alternate it has no bindings
                for key in envelope.keys:
                    names[key] = None
            elif exchange.delays and delayed:
                route.delays = append(route.delays, exchange)
            else:
                if exchange.delays:
                    route.passed = exchange
                if exchange.routes_as == "headers":
                    route.by_address = False
                for binding in exchange.matching(envelope):
                    matched = True
                    if binding.to_queue:
                        names[binding.destination] = None
                    else:
                        onward.append(binding.destination)
            if not matched and exchange.alternate is not None:
                onward.append(exchange.alternate)
            for name in onward:
                if name not in seen and name in exchanges:
                    seen.add(name)
                    reached.append(exchanges[name])
        for name in names:
            queue = self.queues.get(name)
            if queue is None:
                self._reach_reply_address(route, name, envelope)
            elif envelope.just_died and envelope.would_cycle(name):
                route.cycles = [*(route.cycles or []), name]
            else:
                route.queues = append(route.queues, queue)
                route.reaches_queue = True
        return route

    def _reach_reply_address(self, route: Route, name: str, envelope: Envelope) -> None:
        queued = self._rules.replies_are_queued
        route.by_address = False
        if REPLY_ADDRESS.fullmatch(name) is not None and (queued or not envelope.has_died):
            route.reaches_queue = route.reaches_queue or queued
            queue = self.reply_queues.get(name)
            if queue is not None:
                route.queues = append(route.queues, queue)

    def node_of(self, message: Message) -> Node:
        return self._plugins[i64(message.node)].node

    def send(self, message: Message, route: Route, enqueuer: Enqueuer | None) -> bool:
        """Hand a copy to each place on a route that leads somewhere. False if a queue refused one."""
        if route.passed is not None and message.delay_ms > LONGEST_DELAY_MS:
            self.node_of(message).journal.report(
                incidents.DELAY_OVERFLOW, route.passed.name, message, duration_us=message.delay_ms * 1000
            )
        if len(route.delays) > 0 and message.delay_ms == UNREADABLE_DELAY:
            self.node_of(message).finish(message, UNROUTABLE)
            raise AmqpError(INTERNAL_ERROR, "the x-delay header is null, or a string that is not a number")
        if len(route.queues) + len(route.delays) > 1:
            return self._send_copies(message, route, enqueuer)
        if len(route.queues) > 0:
            return route.queues[0].receive(message, enqueuer)
        self.delay(message, route.delays[0], enqueuer)
        return True

    def _send_copies(self, message: Message, route: Route, enqueuer: Enqueuer | None) -> bool:
        delays: i64 = len(route.delays)
        queues: i64 = len(route.queues)
        # The original goes last, so that every copy is taken before it changes.
        for index in range(delays):
            last = queues == 0 and index == delays - 1
            self.delay(message if last else self.copy(message), route.delays[index], enqueuer)
        if queues == 0:
            return True
        for holder in route.delays:
            if holder.alternate is not None:
                self.node_of(message).journal.report(
                    incidents.ALTERNATE_COPY, holder.name, message, holder.alternate
                )
        if queues == 1:
            return route.queues[0].receive(message, enqueuer)
        accepted = True
        self._outbox.hold()
        for index in range(queues):
            if not route.queues[index].receive(
                message if index == queues - 1 else self.copy(message), enqueuer
            ):
                accepted = False
        self._outbox.release()
        return accepted

    def note_undelayed(self, message: Message, exchange: Exchange, origin: str) -> None:
        """A delayed exchange lets a message through at once, though it may have been meant to wait."""
        journal = self.node_of(message).journal
        if message.delay_ms < 0:
            delay_us = -1000 * message.delay_ms
            journal.report(incidents.DELAY_NEGATED, exchange.name, message, origin, duration_us=delay_us)
        elif message.delay_ms == 0:
            headers = message.envelope.own_headers
            written = headers.get("x-delay") if headers else None
            if isinstance(written, Byte | Timestamp | bool) and written:
                journal.report(incidents.DELAY_UNREAD, exchange.name, message)

    def copy(self, message: Message) -> Message:
        return self._ledger.branch(message)

    def delay(self, message: Message, exchange: Exchange, enqueuer: Enqueuer | None) -> None:
        """The plugin keeps a message on the node that routes it."""
        self._plugins[i64(message.node)].receive(message, exchange, self, enqueuer)

    def send_released(self, message: Message, exchange: Exchange, due_us: i64) -> None:
        route = self.route(message, exchange)
        if route.leads_nowhere():
            self.drop_unroutable(message, exchange.name)
        elif self.joint_start is None:
            self.send(message, route, None)
        else:
            self.send_after_start(message, route, [self.node_of(message)], due_us)

    def note_return(self, queue: Queue, started: list[Node]) -> None:
        """The queue is back, and several nodes have started in this instant."""
        if self.joint_start is None or self.joint_start.at_us != self._clock.now_us:
            self.joint_start = JointStart(self._clock.now_us)
        self.joint_start.returned[queue] = started

    def send_after_start(self, message: Message, route: Route, holders: list[Node], due_us: i64) -> None:
        """As `send`, for a message that nobody sends again, and that was due on `holders` at that time."""
        start = self.joint_start
        if start is not None and start.is_over(self._clock.now_us):
            start = self.joint_start = None
        if start is not None and due_us < start.at_us:
            missed = [queue for queue in route.queues if start.is_too_early(holders, queue)]
            whole, route = route, route.to([queue for queue in route.queues if queue not in missed])
            route.delays = whole.delays
            for queue in missed:
                copy = message if queue is missed[-1] and route.leads_nowhere() else self.copy(message)
                queue.log.arrived(copy)
                queue.lose_while_down(copy, None, node_faults.STARTING)
        if not route.leads_nowhere():
            self.send(message, route, None)

    def drop_unroutable(self, message: Message, exchange: str) -> None:
        node = self.node_of(message)
        node.journal.report(incidents.UNROUTABLE, exchange, message, message.routing_key())
        node.finish(message, UNROUTABLE)
