"""A client's connection to one node and one virtual host, and the ways in which it is held up or lost."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.channels.base import BaseConnection
from rabbitsim.core.channels.channel import Channel
from rabbitsim.core.channels.client import Client
from rabbitsim.core.channels.timeouts import AckTimeouts
from rabbitsim.core.errors import CONNECTION_FORCED, AmqpError
from rabbitsim.core.messages.message import Message
from rabbitsim.core.node import Node
from rabbitsim.core.recording import incidents
from rabbitsim.core.time.clock import Timer
from rabbitsim.core.vhosts.namespace import Namespace


def heartbeat_deadline_us(started_us: i64, heard_us: i64, timeout_us: i64) -> i64:
    """When a node cuts off a client that is silent from `heard_us`: between two and three timeouts later.

    It looks once in each timeout from `started_us`, and gives up when two looks in a row find nothing new.
    """
    return heard_us - (heard_us - started_us) % timeout_us + 3 * timeout_us


@final
class Connection(BaseConnection):
    """It is among `connections`, those of its cluster, while it is open."""

    def __init__(
        self,
        node: Node,
        namespace: Namespace,
        name: str,
        user: str,
        timeouts: AckTimeouts,
        connections: dict[Connection, None],
    ) -> None:
        super().__init__(node, namespace, name, user)
        self.on_forced_close: Callable[[AmqpError], None] | None = None
        self.on_unblocked: Callable[[], None] | None = None  # called from a timer, so it may call the broker
        self.on_reset: Callable[[], None] | None = None  # to connect again after `Cluster.reset`, unnoticed
        self.blocked = False  # by a memory alarm: nothing that its client sends is read, not even acks
        self.was_reset = False  # it ended with no word to its client
        self._blocked_us: i64 = 0  # since when
        self._timeouts: Final = timeouts
        self._connections: Final = connections
        self._opened: i64 = 0

    def listen(
        self, *, on_forced_close: Callable[[AmqpError], None], on_unblocked: Callable[[], None] | None = None
    ) -> None:
        self.on_forced_close = on_forced_close
        self.on_unblocked = on_unblocked

    def channel(self, client: Client, consumer_name: str = "") -> Channel:
        """Results know its consumers as `consumer_name`, or else by their tags."""
        self._opened += 1
        channel = Channel(self, self._opened, client, self._timeouts, consumer_name)
        self.channels[self._opened] = channel
        self.namespace.channels[channel] = None
        self._timeouts.channels[channel] = None
        return channel

    def close(self) -> None:
        if not self.is_open:
            return
        self.is_open = False
        self._end_block()
        self.pause()  # no channel may be given what another of this connection gives back
        for channel in list(self.channels.values()):
            channel.close()
        self.namespace.delete_exclusive_queues(self)
        del self._connections[self]

    def pause(self) -> None:
        for channel in self.channels.values():
            channel.pause(True)

    def force_close(self, error: AmqpError) -> None:
        self.close()
        if self.on_forced_close is not None:
            self.on_forced_close(error)

    # Losing it

    def assume_confirms(self) -> None:
        """What its open channels publish is written to disk at once."""
        for channel in self.channels.values():
            assert isinstance(channel, Channel)
            channel.assume_confirms()

    def drop(self) -> None:
        """As a TCP reset."""
        if self.is_open:
            for message in self.unacked_messages():
                self.node.journal.report(incidents.CONNECTION_LOST, self.name, message)
            self._reset("the connection was reset")

    def miss_heartbeats(self, timeout_us: i64, silent_us: i64) -> None:
        """Its client has been silent until `heartbeat_deadline_us`."""
        journal, kind, messages = self.node.journal, incidents.MISSED_HEARTBEATS, self.unacked_messages()
        for message in messages:
            journal.report(kind, self.name, message, duration_us=silent_us, timeout_us=timeout_us)
        if not messages:
            journal.report_silence(kind, self.name, incidents.IDLE, self.vhost, silent_us, timeout_us)
        self._reset(f"missed heartbeats from client, timeout: {float(timeout_us) / 1e6:g}s")

    def note_late_heartbeat(self, timeout_us: i64, silent_us: i64) -> None:
        """Its client was silent for over two timeouts, and only the moment at which that began has saved it."""
        self.node.journal.report_silence(
            incidents.MISSED_HEARTBEATS, self.name, incidents.SURVIVED, self.vhost, silent_us, timeout_us
        )

    def unacked_messages(self) -> list[Message]:
        return [message for channel in self.channels.values() for message in channel.unacked_from(None)]

    def _reset(self, reason: str) -> None:
        self.was_reset = True
        self.force_close(AmqpError(CONNECTION_FORCED, reason))

    # The memory alarm

    def admits_publish(self) -> bool:
        """To be asked as each publish arrives. During an alarm on any node, that is what blocks a connection."""
        if not self.blocked and self.node.machine.alarmed_peer() is not None:
            self.blocked = True
            self._blocked_us = self.node.clock.now_us
            self.unblock_after_alarm()
        return not self.blocked

    def note_if_held_back(self, message: Message) -> None:
        """For a scripted client, which makes its own messages."""
        if self.held_back_us > 0:
            self.node.journal.note_alarm(self.name, message, self.held_back_us)

    def unblock_after_alarm(self) -> None:
        if not self.blocked:
            return
        alarmed = self.node.machine.alarmed_peer()
        if alarmed is not None:
            alarmed.on_relief.append(_Relief(self))
            return
        self.held_back_us = self.node.clock.now_us - self._blocked_us
        self._end_block()
        if self.on_unblocked is not None:
            self.on_unblocked()
        self.held_back_us = 0

    def _end_block(self) -> None:
        if self.blocked:
            self.blocked = False
            machine, blocked_for_us = self.node.machine, self.node.clock.now_us - self._blocked_us
            machine.blocked_us += blocked_for_us
            machine.alarm_us += blocked_for_us


@final
class _Relief(Timer):
    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection: Final = connection

    def fire(self) -> None:
        self._connection.unblock_after_alarm()
