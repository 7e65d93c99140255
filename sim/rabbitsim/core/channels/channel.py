"""A channel: AMQP's methods, by pika's names.

A method that raises `AmqpError` leaves the channel open, and the caller closes it or its connection.
"""

from __future__ import annotations

from typing import Final, cast, final

from mypy_extensions import i64

from rabbitsim.core.channels import batches
from rabbitsim.core.channels.base import BaseConnection
from rabbitsim.core.channels.client import Client
from rabbitsim.core.channels.publishing import checked_envelope, new_message
from rabbitsim.core.channels.sending import Sending
from rabbitsim.core.channels.timeouts import AckTimeouts
from rabbitsim.core.channels.transaction import Transaction
from rabbitsim.core.channels.unacked import Subscription
from rabbitsim.core.channels.verdicts import ACK, NACK, NACK_REQUEUE, REJECT, REJECT_REQUEUE
from rabbitsim.core.errors import NOT_ALLOWED, NOT_IMPLEMENTED, PRECONDITION_FAILED, AmqpError
from rabbitsim.core.messages.envelope import Table
from rabbitsim.core.messages.message import Message
from rabbitsim.core.node import Node
from rabbitsim.core.queues.consumers import Consumer
from rabbitsim.core.queues.direct_reply_to import REPLY_TO, ReplyQueue
from rabbitsim.core.queues.queue import Queue
from rabbitsim.core.rules.arguments import check_consumer_arguments
from rabbitsim.core.time.clock import NEVER
from rabbitsim.core.vhosts.views import ConsumerView, consumer_view


@final
class Channel(Sending):
    def __init__(
        self,
        connection: BaseConnection,
        number: i64,
        client: Client,
        timeouts: AckTimeouts,
        consumer_name: str,
    ) -> None:
        super().__init__(connection, number, client, timeouts)
        self.consumer_name: Final = consumer_name  # in results; otherwise consumers go by their tags
        self._prefetch: i64 = NEVER
        # Those that held messages. The same tag takes up where they left off.
        self._cancelled: Final[dict[str, Subscription]] = {}
        self._recovering: list[Subscription] = []  # whose queue went down
        self._got_from: Final[dict[str, Node]] = {}  # where each queue was at its latest get
        self._replies: ReplyQueue | None = None
        self._transaction: Transaction | None = None

    def close(self) -> None:
        if not self.is_open:
            return
        self.is_open = self.enqueuer.is_open = False
        if self.wait is not None:
            self.wait.end()
        if self._transaction is not None:
            self._transaction.roll_back(self)
        self.pause(True)
        subscribed = list(self.consumers.values())
        left = [consumer.queue for consumer in subscribed]
        for consumer in subscribed:
            self.unsubscribe(consumer)
        for queue in left:
            self._delete_if_abandoned(queue)
        returning: dict[Queue, list[Message]] = {queue: [] for queue in [*left, *self.served_by.values()]}
        for consumer, tags in batches.on_close(self.unacked, self.rules):
            messages = self._close_all(consumer, tags, REJECT_REQUEUE)
            was_cancelled = self.node.crashed and consumer.tag != "" and consumer not in subscribed
            if not (was_cancelled and consumer.queue.keeps_for_cancelled(self, messages)):
                returning.setdefault(consumer.queue, []).extend(messages)
        del self.connection.channels[self.number]
        del self.namespace.channels[self]
        self.timeouts.forget(self)
        self.namespace.outbox.hold()
        for queue, messages in returning.items():
            if self.namespace.exists(queue) and (messages or not queue.down):
                queue.lose_channel(self, messages)
                queue.run()
        self.namespace.outbox.release()

    def crash(self) -> None:
        """Close over an error that ends the connection. Its other channels last a moment longer, unheard."""
        for other in self.connection.channels.values():
            other.client = Client()
            for consumer in other.consumers.values():
                if not consumer.queue.acks_on_delivery():
                    consumer.no_ack = False  # the channel would have acked for it
        self.close()

    def take_over(self, earlier: Channel) -> None:
        """Go on with the settings and numbers of a channel from before a reset, so that its client can."""
        self._published, self._prefetch = earlier._published, earlier._prefetch
        self._transaction = Transaction() if earlier.transactional else None
        self.unacked.oldest_tag = self.unacked.next_tag = earlier.next_tag

    # As it stands

    @property
    def confirms(self) -> bool:
        return self._published >= 0

    @property
    def transactional(self) -> bool:
        return self._transaction is not None

    @property
    def prefetch_count(self) -> int:
        return 0 if self._prefetch == NEVER else self._prefetch

    @property
    def next_tag(self) -> int:
        return self.unacked.next_tag

    def consumer_views(self) -> list[ConsumerView]:
        return [consumer_view(consumer, consumer.queue) for consumer in self.consumers.values()]

    # Publishing

    def basic_publish(
        self, exchange: str, routing_key: str, properties: Table, body: bytes, *, mandatory: bool = False
    ) -> None:
        self._check_entry(exchange, self.namespace.exchanges.get(exchange))
        if properties.get("reply_to") == REPLY_TO:
            if self._replies is None or not self._replies.consumers:
                raise AmqpError(PRECONDITION_FAILED, "fast reply consumer does not exist")
            properties = {**properties, "reply_to": self._replies.address}
        envelope = checked_envelope(exchange, routing_key, properties, body, self.connection)
        if self._transaction is None:
            if self.namespace.queues_down > 0:
                self._await_targets(envelope)
            message = new_message(envelope, self.connection)
            self.node.journal.note_alarm(self.connection.name, message, self.connection.held_back_us)
            self.send(message, mandatory=mandatory)
        else:
            self._transaction.publish(self, envelope, mandatory=mandatory)

    def lose_publish(self, exchange: str, routing_key: str, properties: Table, body: bytes) -> None:
        """Its connection was lost with this publish unread. With confirms or in a transaction the client can tell."""
        if not self.confirms and not self.transactional:
            envelope = checked_envelope(exchange, routing_key, properties, body, self.connection)
            self.connection.lose(new_message(envelope, self.connection))

    def confirm_select(self) -> None:
        if self._transaction is not None:
            raise AmqpError(PRECONDITION_FAILED, "cannot switch from tx to confirm mode")
        self._published = max(self._published, 0)
        self.assume_confirms()

    def tx_select(self) -> None:
        if self._published >= 0:
            raise AmqpError(PRECONDITION_FAILED, "cannot switch from confirm to tx mode")
        if self._transaction is None:
            self._transaction = Transaction()
        self.assume_confirms()

    def tx_commit(self) -> None:
        if self._transaction is not None and self.namespace.queues_down > 0:
            self._transaction.await_queues(self)
        self._end_transaction().commit(self)

    def tx_rollback(self) -> None:
        self._end_transaction().roll_back(self)

    def _end_transaction(self) -> Transaction:
        transaction = self._transaction
        if transaction is None:
            raise AmqpError(PRECONDITION_FAILED, "channel is not transactional")
        self._transaction = Transaction()
        return transaction

    # Consuming

    def basic_qos(self, prefetch_size: int = 0, prefetch_count: int = 0, *, global_qos: bool = False) -> None:
        if prefetch_size != 0:
            raise AmqpError(NOT_IMPLEMENTED, f"prefetch_size!=0 ({prefetch_size})")
        limit: i64 = prefetch_count or NEVER
        if global_qos and self.rules.allows_global_prefetch:
            if self._global_prefetch == NEVER:
                self._global_used = len(self._unanswered(NEVER))
            self._global_prefetch = limit
        else:
            self._prefetch = limit
            self._global_prefetch = NEVER
        self.pause(self._paused)

    def flow(self, active: bool) -> None:
        if not active:
            raise AmqpError(NOT_IMPLEMENTED, "active=false")

    def basic_consume(
        self,
        queue: str,
        consumer_tag: str,
        *,
        no_ack: bool = False,
        exclusive: bool = False,
        arguments: Table | None = None,
    ) -> str:
        arguments = arguments or {}
        if consumer_tag in self.consumers:
            raise AmqpError(NOT_ALLOWED, f"attempt to reuse consumer tag '{consumer_tag}'")
        if self._queue_name(queue) == REPLY_TO:
            found: Queue = self._open_replies(no_ack=no_ack)
            arguments = {}
        else:
            found = self._queue(queue)
            check_consumer_arguments(found.subject(), found.declared.type, arguments, self.rules)
            found.check_consumer(exclusive=exclusive, global_prefetch=self._global_prefetch != NEVER)
        tag = consumer_tag or self.namespace.generate_name("amq.ctag-")
        consumer = self._cancelled.pop(tag, None)
        if consumer is None or consumer.queue is not found or consumer.unacked == 0 or no_ack:
            consumer = self._new_consumer(found, tag, arguments, no_ack=no_ack)
        self.client.on_consume_ok(tag)
        self._subscribe(consumer, self._prefetch, arguments, exclusive=exclusive)
        return tag

    def _subscribe(self, consumer: Subscription, prefetch: i64, arguments: Table, *, exclusive: bool) -> None:
        self.consumers[consumer.tag] = consumer
        consumer.exclusive = exclusive
        consumer.arguments = arguments
        consumer.priority = int(arguments.get("x-priority", 0))
        consumer.prefetch = consumer.asked_prefetch = prefetch
        consumer.queue.subscribe(consumer)

    def queue_went_down(self, consumer: Consumer) -> None:
        lost = cast(Subscription, consumer)
        recovers = self.rules.recovers_consumers and self.node.running and self.client.follows_failover()
        if recovers and (lost.arguments or {}).get("x-cancel-on-ha-failover") is not True:
            self.unsubscribe(lost)
            self._recovering.append(lost)
            self.block(lost, 1)
            self.node.peers.announce_change()
        else:
            self.cancel_unasked(lost)

    def retry(self) -> None:
        while self._recovering:
            lost = self._recovering[0]
            queue = self.namespace.queues.get(lost.queue.name)
            if queue is not None and queue.down and self.block(queue, queue.patience_us()):
                return
            del self._recovering[0]
            if queue is None or queue.down or not self._recover(lost, queue):
                self.tell_of_cancel(lost.tag)
        self.pause(self._paused)
        self.client.on_unblocked()

    def _recover(self, lost: Subscription, queue: Queue) -> bool:
        try:
            self.namespace.queue(queue.name, self.connection)
            queue.check_consumer(exclusive=lost.exclusive, global_prefetch=self._global_prefetch != NEVER)
        except AmqpError:
            return False
        consumer = self._new_consumer(queue, lost.tag, (lost.arguments or {}), no_ack=lost.no_ack)
        self._subscribe(consumer, lost.asked_prefetch, (lost.arguments or {}), exclusive=lost.exclusive)
        return True

    def _open_replies(self, *, no_ack: bool) -> ReplyQueue:
        if not no_ack:
            raise AmqpError(PRECONDITION_FAILED, "reply consumer cannot acknowledge")
        if self._replies is not None and self._replies.consumers:
            raise AmqpError(PRECONDITION_FAILED, "reply consumer already set")
        replies = self._replies = self.namespace.open_reply_address(self.node)
        return replies

    def _new_consumer(self, queue: Queue, tag: str, arguments: Table, *, no_ack: bool) -> Subscription:
        number = self.node.ledger.consumers.number(self.consumer_name or tag or self.connection.name)
        consumer = Subscription(self, queue, tag, number, no_ack=no_ack)
        consumer.timeout_us = self.timeouts.timeout_us(queue, arguments)
        self.watch.shortest_us = min(self.watch.shortest_us, consumer.timeout_us)
        return consumer

    def basic_cancel(self, consumer_tag: str) -> None:
        if self._recovering:
            self._recovering = [each for each in self._recovering if each.tag != consumer_tag]
        consumer = self.consumers.get(consumer_tag)
        if consumer is not None:
            self.unsubscribe(consumer)
            self._delete_if_abandoned(consumer.queue)
            if self.namespace.exists(consumer.queue):
                if consumer.unacked > 0:
                    self._cancelled[consumer_tag] = consumer
                if consumer.served:
                    self.served_by[consumer.queue.name] = consumer.queue
                consumer.queue.after_cancel()

    def _delete_if_abandoned(self, queue: Queue) -> None:
        if queue.abandoned() and self.namespace.exists(queue):
            if queue.node.running:
                self.namespace.delete_queue(queue)
            else:
                self.namespace.lose_queue(queue)

    def basic_get(self, queue: str, *, no_ack: bool) -> tuple[int, Message, int] | None:
        found = self.namespace.queue(self._queue_name(queue), self.connection)
        last_seen = self._got_from.get(found.name)
        if found.down or (last_seen is not None and not last_seen.running):
            found.check_getter(self, self.enqueuer, last_seen or self.node)
            found = self._queue(queue)
        if last_seen is not found.node:
            self._got_from[found.name] = found.node
        message = found.get(no_ack=no_ack)
        if message is None:
            found.run()
            return None
        found.work.deliver(message)
        consumer = self._new_consumer(found, "", {}, no_ack=no_ack)
        tag = self._open_delivery(consumer, message)
        if not no_ack:
            found.linger(consumer)
        left = found.ready
        found.run()
        return tag, message, left

    # Settling

    def basic_ack(self, delivery_tag: int, *, multiple: bool = False) -> None:
        self._answer(delivery_tag, ACK, multiple=multiple)

    def basic_nack(self, delivery_tag: int, *, multiple: bool = False, requeue: bool) -> None:
        self._answer(delivery_tag, NACK_REQUEUE if requeue else NACK, multiple=multiple)

    def basic_reject(self, delivery_tag: int, *, requeue: bool) -> None:
        self._answer(delivery_tag, REJECT_REQUEUE if requeue else REJECT, multiple=False)

    def basic_recover(self, *, requeue: bool) -> None:
        if not requeue:
            raise AmqpError(NOT_IMPLEMENTED, "requeue=false")
        self.settle_all(self._unanswered(NEVER), NACK_REQUEUE)

    def _unanswered(self, up_to: i64) -> list[int]:
        tags, transaction = self.unacked.tags(up_to), self._transaction
        return tags if transaction is None else [tag for tag in tags if tag not in transaction.verdicts]

    def _answer(self, delivery_tag: int, verdict: i64, *, multiple: bool) -> None:
        transaction = self._transaction
        tag: i64 = NEVER if multiple and delivery_tag == 0 else min(delivery_tag, NEVER - 1)
        answered = transaction is not None and delivery_tag in transaction.verdicts
        if tag != NEVER and (answered or self.unacked.consumer(tag) is None):
            raise AmqpError(PRECONDITION_FAILED, f"unknown delivery tag {delivery_tag}")
        if transaction is not None:
            if verdict >= REJECT and not self.rules.counts_failures:
                verdict += NACK - REJECT  # they are alike, and so go in one batch
            for each in self._unanswered(tag) if multiple else [delivery_tag]:
                transaction.verdicts[each] = verdict
        elif multiple:
            self.settle_all(self._unanswered(tag), verdict)
        else:
            self.settle(tag, verdict)
