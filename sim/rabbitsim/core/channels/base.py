"""The state that the parts of a channel, and the channels of a connection, share."""

from __future__ import annotations

from typing import Final, cast, final

from mypy_extensions import i64

from rabbitsim.core.channels.client import Client
from rabbitsim.core.channels.unacked import Subscription, Unacked
from rabbitsim.core.channels.waiting import Blocked, Wait
from rabbitsim.core.costs.channel_work import ChannelWork
from rabbitsim.core.errors import AmqpError
from rabbitsim.core.messages.message import Message
from rabbitsim.core.node import Node
from rabbitsim.core.queues.consumers import Consumer, Outlet
from rabbitsim.core.queues.queue import Queue
from rabbitsim.core.recording import incidents
from rabbitsim.core.recording.ledger import LOST
from rabbitsim.core.time.clock import NEVER
from rabbitsim.core.vhosts.namespace import Namespace


class BaseConnection:
    def __init__(self, node: Node, namespace: Namespace, name: str, user: str) -> None:
        self.node: Final = node
        self.namespace: Final = namespace
        self.vhost: Final = namespace.name
        self.name: Final = name
        self.user: Final = user
        self.is_open = True
        self.channels: Final[dict[int, BaseChannel]] = {}
        self.held_back_us: i64 = 0  # while what an alarm held back is being read: for how long it did

    def close(self) -> None:
        raise NotImplementedError

    def lose(self, message: Message) -> None:
        """Record a publish without confirms that its client wrote, and that the broker never took."""
        message.vhost = self.namespace.number
        self.node.journal.report(incidents.PUBLISH_LOST, self.name, message)
        self.node.finish(message, LOST)

    def number(self) -> i64:
        """Its number among the publishers."""
        return i64(self.node.ledger.publishers.number(self.name))


@final
class Watch:
    """What the acknowledgement timeout knows of one channel."""

    def __init__(self, woke_us: i64, serial: i64) -> None:
        self.serial: Final = serial  # orders the checks of one instant
        self.woke_us = woke_us
        self.check_us: i64 = NEVER
        self.shortest_us: i64 = NEVER  # of the timeouts that its consumers have had
        self.first_tag: i64 = 1  # no earlier delivery can still time out


class BaseChannel(Outlet):
    def __init__(self, connection: BaseConnection, number: i64, client: Client) -> None:
        node = connection.node
        super().__init__(node)
        self.connection: Final = connection
        self.rules: Final = node.rules
        self.clock: Final = node.clock
        self.namespace: Final = connection.namespace
        self.work: Final = ChannelWork(node.machine)
        self.number: Final = number
        self.client = client
        self.is_open = True
        self.unacked: Final = Unacked()
        self.watch: Final = Watch(node.clock.now_us, node.clock.next_order())
        self.wait: Wait | None = None
        self.consumers: Final[dict[str, Subscription]] = {}
        self.served_by: Final[dict[str, Queue]] = {}  # these notice the channel's end though it has left them

    def close(self) -> None:
        raise NotImplementedError

    def pause(self, paused: bool) -> None:
        raise NotImplementedError

    def retry(self) -> None:
        raise NotImplementedError

    def is_blocked(self) -> bool:
        """If so, its client must keep its calls until `on_unblocked`."""
        return self.wait is not None and self.wait.active

    def block(self, reason: object, patience_us: i64) -> bool:
        """False if it has waited for `reason` long enough."""
        if self.wait is None:
            self.wait = Wait(self.node, self.retry)
        if not self.wait.goes_on(reason, patience_us):
            return False
        self.restricted = True
        return True

    def wait_for(self, queue: Queue) -> bool:
        """For a queue that is down. Raises `Blocked`, or else says whether the queue is back."""
        if not self.client.can_wait():
            queue.hurry()
        elif self.block(queue, queue.patience_us()):
            raise Blocked
        return not queue.down

    def fail(self, error: AmqpError) -> None:
        self.close()
        self.client.on_close(error)

    def unsubscribe(self, consumer: Subscription) -> None:
        del self.consumers[consumer.tag]
        consumer.queue.unsubscribe(consumer)

    def cancel_unasked(self, consumer: Consumer) -> None:
        subscription = cast(Subscription, consumer)
        self.unsubscribe(subscription)
        self.served_by.pop(subscription.queue.name, None)
        self.tell_of_cancel(consumer.tag)

    def tell_of_cancel(self, consumer_tag: str) -> None:
        if self.node.running:
            self.client.on_cancel(consumer_tag)
