"""Where a scripted client connects."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, cast, final

from rabbitsim.core import Channel, Client, Cluster, Connection, Message, incidents


@final
class Connector:
    """`next_node` gives the node that each of its connections tries first."""

    def __init__(
        self, cluster: Cluster, name: str, vhost: str, next_node: Callable[[], int], *, confirms: bool = True
    ) -> None:
        self.cluster: Final = cluster
        self.name: Final = name
        self.vhost: Final = cluster.vhost(vhost)
        self.next_node: Final = next_node
        self.confirms: Final = confirms
        self._nodes: Final = len(cluster.nodes)

    def open(self, client: Client, node: int) -> Channel | None:
        """A channel on a new connection to that node, or else to the next one that is up, if there is one."""
        for step in range(self._nodes):
            tried = (node - 1 + step) % self._nodes + 1
            if self.cluster.is_running(tried):
                connection = self.cluster.connect(self.name, vhost=self.vhost.name, node=tried)
                channel = connection.channel(client, self.name)
                if self.confirms:
                    channel.assume_confirms()
                return channel
        return None

    def report_waiting(self, message: Message, cause: str, waited_us: int) -> None:
        """The run has ended, and it could not publish."""
        self.vhost.claim(message)
        self.cluster.journal.report(incidents.STILL_WAITING, self.name, message, cause, duration_us=waited_us)

    def can_consume(self, queue: str) -> bool:
        return queue in self.vhost.queues and self.vhost.queues[queue].running


def connection_of(channel: Channel) -> Connection:
    return cast(Connection, channel.connection)
