"""Stopping, crashing and starting nodes. Those that go or come together do so in one step."""

from __future__ import annotations

from typing import Final

from rabbitsim.core.channels.connection import Connection
from rabbitsim.core.errors import CONNECTION_FORCED, AmqpError
from rabbitsim.core.node import Node
from rabbitsim.core.queues.queue import Queue
from rabbitsim.core.routing.delay_plugin import DelayPlugin
from rabbitsim.core.vhosts.namespace import Namespace


class Outages:
    def __init__(
        self,
        plugins: list[DelayPlugin],
        namespaces: dict[str, Namespace],
        connections: dict[Connection, None],
    ) -> None:
        self._plugins: Final = plugins
        self._namespaces: Final = namespaces
        self._connections: Final = connections
        self._peers: Final = plugins[0].node.peers

    def expect_crashes(self) -> None:
        if not self._peers.may_crash:
            self._peers.may_crash = True
            for plugin in self._plugins:
                plugin.expect_crashes()
            for queue in self.queues():
                queue.expect_crashes()

    def stop(self, nodes: list[Node]) -> None:
        """Connections are closed first, so that what they give back still reaches its queue."""
        connections = self._halt(nodes, [], crashed=False)
        error = AmqpError(CONNECTION_FORCED, "broker forced connection closure with reason 'shutdown'")
        for connection in connections:
            connection.force_close(error)
        self._lose_transient_queues(nodes, shared_too=True)
        self._fail_over()
        self._finish(nodes)

    def crash(self, nodes: list[Node], spared: list[Connection]) -> None:
        connections = self._halt(nodes, spared, crashed=True)
        self._fail_over()
        for connection in connections:
            connection.drop()
        for queue in self.queues():
            queue.check_on_nodes()
        self._finish(nodes)

    def _halt(self, nodes: list[Node], spared: list[Connection], *, crashed: bool) -> list[Connection]:
        for node in nodes:
            node.running = False
            node.crashed = crashed
            self._plugins[node.number - 1].stop()
        connections = [each for each in self._connections if not each.node.running and each not in spared]
        for connection in connections:
            connection.pause()
        for queue in self.queues():
            if queue.node.crashed:
                queue.stop()
        # After a clean stop, consumers on other nodes are first given what the closed connections held.
        self._lose_transient_queues(nodes, shared_too=crashed or not self._peers.running())
        return connections

    def _lose_transient_queues(self, nodes: list[Node], *, shared_too: bool) -> None:
        for namespace in self._namespaces.values():
            for queue in list(namespace.queues.values()):
                goes = queue.node in nodes and (shared_too or queue.declared.owner is not None)
                if goes and not queue.outlasts_its_node() and not self._lingers(queue):
                    namespace.lose_queue(queue)

    def _lingers(self, queue: Queue) -> bool:
        """Under Khepri only a queue's own node removes it, which a clean stop does for an exclusive one."""
        removed = queue.declared.owner is not None and not queue.node.crashed
        return queue.rules.metadata_needs_majority and len(self._peers.running()) > 0 and not removed

    def _fail_over(self) -> None:
        for namespace in self._namespaces.values():
            namespace.outbox.hold()  # no dead letter may enter a queue that is about to be found down
            for queue in list(namespace.queues.values()):
                queue.lose_nodes()
            namespace.outbox.release()

    def _finish(self, nodes: list[Node]) -> None:
        for node in nodes:
            self._plugins[node.number - 1].stop()  # it may have been sent dead letters since
        if not self._peers.running() and not self._peers.nodes[0].rules.transient_exchanges_survive:
            for namespace in self._namespaces.values():
                for exchange in list(namespace.exchanges.values()):
                    if not exchange.durable and exchange.name in namespace.exchanges:
                        namespace.delete_exchange(exchange)
        self._peers.announce_change()

    def start(self, nodes: list[Node]) -> None:
        for node in nodes:
            node.running = True
            node.crashed = False
            node.started_us = node.clock.now_us
            self._plugins[node.number - 1].start()
        for namespace in self._namespaces.values():
            for queue in list(namespace.queues.values()):
                if queue.node in nodes and not queue.declared.durable:
                    namespace.lose_queue(queue)
        returning = [queue for queue in self.queues() if queue.regain_nodes()]
        started = [node for node in self._peers.running() if node.started_us == node.clock.now_us]
        if len(started) > 1:
            for queue in returning:
                self._namespaces[queue.host.name].router.note_return(queue, started)
        for queue in returning:
            queue.start()
        for queue in self.queues():
            queue.check_on_nodes()
        self._peers.announce_change()

    def abandon(self, nodes: list[Node]) -> None:
        for node in nodes:
            node.gone = True
            self._plugins[node.number - 1].lose_for_good()
        for queue in self.queues():
            queue.lose_for_good()

    def queues(self) -> list[Queue]:
        return [queue for namespace in self._namespaces.values() for queue in namespace.queues.values()]
