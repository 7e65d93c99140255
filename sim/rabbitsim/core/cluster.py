"""A broker of one or more nodes, with its virtual hosts, its connections and its records."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, NamedTuple, final

from mypy_extensions import i64

from rabbitsim.core.channels.connection import Connection
from rabbitsim.core.channels.timeouts import AckTimeouts
from rabbitsim.core.costs.machine import Machine
from rabbitsim.core.costs.prices import Costs
from rabbitsim.core.errors import CONNECTION_FORCED, AmqpError
from rabbitsim.core.messages.message import UNSET, Message
from rabbitsim.core.node import Node, Peers
from rabbitsim.core.outages import Outages
from rabbitsim.core.recording.ledger import PENDING
from rabbitsim.core.recording.recorder import Recorder
from rabbitsim.core.routing.delay_plugin import DelayedExchanges, DelayPlugin
from rabbitsim.core.rules.versions import Rules
from rabbitsim.core.time.clock import NEVER, Clock
from rabbitsim.core.vhosts.namespace import Namespace
from rabbitsim.core.vhosts.vhost import VirtualHost

MOST_NODES: Final = 7


class NodeView(NamedTuple):
    """A node as it stands now. The sizes are 0 without a cost profile."""

    number: int
    name: str
    running: bool
    started_us: int
    used_bytes: int
    highest_bytes: int
    in_alarm: bool
    blocked_us: int
    """The time for which it held publishers back, added over publishers."""
    alarm_us: int
    """The part of that under a memory alarm."""


class Delayed(NamedTuple):
    """A message that the delay plugin holds."""

    due_us: int
    message: Message
    exchange: str
    vhost: str
    node: int


class FullConsumer(NamedTuple):
    """One that gets no more until it answers."""

    vhost: str
    queue: str
    name: str
    unacked: int
    oldest: int
    """The number of the message that it has held longest."""
    full_since_us: int


@final
class Cluster:
    """Without `costs` it takes no time. Nodes count from 1."""

    def __init__(self, rules: Rules, costs: Costs | None = None, *, nodes: int = 1) -> None:
        self.rules: Final = rules
        self.costs: Final = costs
        self.clock = Clock()
        self._begin(nodes)

    def _begin(self, nodes: int) -> None:
        rules, costs, recorder = self.rules, self.costs, Recorder(self.clock)
        self.ledger = recorder.ledger
        self.journal = recorder.journal
        self.history = recorder.history
        machines: list[Machine] = []
        delayed = DelayedExchanges()
        peers = Peers(recorder.clock)
        self._nodes = [
            Node(peers, rules, recorder, Machine(recorder.clock, costs, machines)) for _ in range(nodes)
        ]
        self._delayed = delayed
        self._plugins = [DelayPlugin(node, delayed) for node in self._nodes]
        self._timeouts = AckTimeouts(recorder.clock, rules)
        self._connections: dict[Connection, None] = {}
        self._namespaces: dict[str, Namespace] = {}  # a deleted one stays, for the plugin's messages
        self._vhosts: dict[str, VirtualHost] = {}
        self._outages = Outages(self._plugins, self._namespaces, self._connections)
        for plugin in self._plugins:
            plugin.start()
        self._default_vhost = "/"
        self.vhost()

    def reset(self) -> None:
        """As new, at time zero. Connections are dropped, but for those that have `on_reset`."""
        reconnects = [
            each.on_reset for each in self._connections if each.on_reset is not None and not each.blocked
        ]
        self.drop_connections([each for each in self._connections if each.on_reset is None or each.blocked])
        self.clock.rewind()
        self._begin(len(self._nodes))
        for reconnect in reconnects:
            reconnect()

    # Virtual hosts

    def vhost(self, name: str | None = None) -> VirtualHost:
        """It is made on first use. Without a name, the default one."""
        name = self._default_vhost if name is None else name
        if name not in self._vhosts:
            if name not in self._namespaces:
                self._namespaces[name] = Namespace(name, self._plugins)
            self._vhosts[name] = VirtualHost(self._namespaces[name])
        return self._vhosts[name]

    def set_default_vhost(self, name: str) -> None:
        self._default_vhost = name
        self.vhost()

    @property
    def vhosts(self) -> dict[str, VirtualHost]:
        return dict(self._vhosts)

    def delete_vhost(self, name: str) -> None:
        if self._vhosts.pop(name, None) is not None:
            for connection in self.connections:
                if connection.vhost == name:
                    connection.force_close(AmqpError(CONNECTION_FORCED, f"vhost '{name}' is down"))
            self._namespaces[name].clear()

    # Connections

    def connect(self, name: str, user: str = "guest", *, vhost: str = "/", node: int = 1) -> Connection:
        if not self.is_running(node):
            raise AmqpError(CONNECTION_FORCED, "the broker is down")
        self.vhost(vhost)
        connection = Connection(
            self._nodes[node - 1], self._namespaces[vhost], name, user, self._timeouts, self._connections
        )
        self._connections[connection] = None
        return connection

    @property
    def connections(self) -> list[Connection]:
        return list(self._connections)

    def drop_connections(self, connections: list[Connection] | None = None) -> None:
        """As a TCP reset of each, or of all."""
        connections = self.connections if connections is None else connections
        for connection in connections:
            connection.pause()  # none may be given what another gives back
        for connection in connections:
            connection.drop()

    def force_memory_alarm(self, on: bool) -> None:
        """Blocked connections go on when the clock next runs."""
        for node in self._nodes:
            node.machine.force_alarm(on)

    def stretch_ack_timeouts(self, factor: float) -> None:
        """For clients that live on a slower clock than the broker's."""
        self._timeouts.stretch = max(factor, 1.0)

    @property
    def consumer_timeout_us(self) -> int:
        """That of queues that have none of their own."""
        return self._timeouts.default_us

    def set_consumer_timeout(self, timeout_us: int) -> None:
        self._timeouts.default_us = timeout_us

    def put_off_ack_timeouts(self, instant_us: int) -> bool:
        """Let clients go first at that instant, until the next call. True if the last call put any off."""
        return self._timeouts.put_off(instant_us)

    # Nodes

    @property
    def nodes(self) -> list[NodeView]:
        return [_view(node) for node in self._nodes]

    def is_running(self, node: int = 1) -> bool:
        return self._nodes[node - 1].running

    def stop(self, node: int | None = None) -> None:
        """A clean shutdown of one node, or of all."""
        self._outages.stop([each for each in self._chosen(node) if each.running])

    def expect_crashes(self) -> None:
        """From now on keep track of what is not yet on disk. Without this a crash finds everything written."""
        self._outages.expect_crashes()

    def crash(self, node: int | None = None, *, spared: list[Connection] | None = None) -> None:
        """As SIGKILL does. `spared` connections, which only watch, stay open: start the node again at once."""
        self._outages.crash([each for each in self._chosen(node) if each.running], spared or [])

    def start(self, node: int | None = None) -> None:
        self.start_together([each.number for each in self._chosen(node)])

    def start_together(self, nodes: list[int]) -> None:
        chosen = [self._nodes[node - 1] for node in nodes]
        self._outages.start([each for each in chosen if not each.running and not each.gone])

    def abandon(self, node: int | None = None) -> None:
        """A node that is down will never return. What only it could bring back ends as lost."""
        self._outages.abandon([each for each in self._chosen(node) if not each.running])

    def on_change(self, listener: Callable[[], object]) -> None:
        """Call it in the instant in which a node or a queue has come or gone. It may call the broker."""
        self._nodes[0].peers.listeners[listener] = listener

    def _chosen(self, node: int | None) -> list[Node]:
        return self._nodes if node is None else [self._nodes[node - 1]]

    # The delay plugin

    def delayed(self) -> list[Delayed]:
        """In the order of their release."""
        found: list[Delayed] = []
        for plugin in self._plugins:
            for due_us, message in plugin.wheel.contents():
                vhost = self.ledger.vhosts.names[message.vhost]
                found.append(
                    Delayed(due_us, message, plugin.exchange_of(message).name, vhost, plugin.node.number)
                )
        return sorted(found, key=lambda each: (each.due_us, each.message.order))

    def next_release_us(self) -> i64:
        first_us: i64 = NEVER
        for plugin in self._plugins:
            if plugin.node.running:
                first_us = min(first_us, plugin.wheel.first_us)
        return first_us

    @property
    def in_plugin(self) -> int:
        return self._delayed.waiting

    @property
    def peak_in_plugin(self) -> int:
        return self._delayed.peak_waiting

    @property
    def plugin_writes(self) -> int:
        return self._delayed.stored

    # The beginning and the end of a run

    def forget_work(self) -> None:
        """What has been done so far, such as declaring the topology, was done before time zero."""
        for node in self._nodes:
            node.machine.free_us = 0

    def report_overdue(self, end_us: i64) -> None:
        """Head-of-line blocking that is still going on. A queue itself reports it only on release."""
        for queue in self._outages.queues():
            if queue.ready > 1 and queue.settings.dead_letter_exchange is not None:
                queue.log.still_ready(queue.peek(), end_us)

    def full_consumers(self) -> list[FullConsumer]:
        found: list[FullConsumer] = []
        for channel in self._timeouts.channels:
            unacked = channel.unacked
            for consumer in channel.consumers.values():
                if consumer.unacked == 0 or consumer.has_room():
                    continue
                tags = [tag for tag in unacked.tags_of(consumer.queue) if unacked.consumer(tag) is consumer]
                held = [message for tag in tags if (message := unacked.message(tag)) is not None]
                if held:
                    name, since_us = self.ledger.consumers.names[consumer.number], held[-1].delivered_us
                    vhost, queue = channel.namespace.name, consumer.queue.name
                    found.append(FullConsumer(vhost, queue, name, len(held), int(held[0].number), since_us))
        return found

    def write_pending(self) -> None:
        """Give the copies that are still in the broker their rows, as things stand."""
        messages: list[Message] = []
        for plugin in self._plugins:
            messages += plugin.contents()
        for queue in self._outages.queues():
            messages += queue.peek() + queue.held()
        for channel in self._timeouts.channels:
            messages += channel.unacked_from(None)
        for message in messages:
            self.ledger.write(message, PENDING, UNSET)
        self.history.flush()


def _view(node: Node) -> NodeView:
    machine = node.machine
    return NodeView(
        node.number,
        node.name,
        node.running,
        node.started_us,
        machine.used_bytes,
        machine.highest_bytes,
        machine.in_alarm(),
        machine.blocked_us,
        machine.alarm_us,
    )
