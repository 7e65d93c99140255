"""A channel: AMQP's methods, by pika's names.

A method that raises `AmqpError` leaves the channel open, and the caller closes it or its connection.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, final

from mypy_extensions import i64

from rabbitsim.core.arguments import QUORUM
from rabbitsim.core.client import Client
from rabbitsim.core.clock import NEVER
from rabbitsim.core.consumers import Consumer
from rabbitsim.core.envelope import Envelope, Table, address
from rabbitsim.core.errors import (
    ACCESS_REFUSED,
    NOT_ALLOWED,
    NOT_FOUND,
    NOT_IMPLEMENTED,
    PRECONDITION_FAILED,
    AmqpError,
    named,
)
from rabbitsim.core.exchange import Binding, Exchange
from rabbitsim.core.ledger import ACKED, DELETED, UNROUTABLE
from rabbitsim.core.message import Message
from rabbitsim.core.process import Process
from rabbitsim.core.publishing import check_publish, new_message
from rabbitsim.core.queue import Queue
from rabbitsim.core.tables import integer_fault
from rabbitsim.core.topology import refuse_default_exchange
from rabbitsim.core.unacked import Unacked

if TYPE_CHECKING:
    from rabbitsim.core.connection import Connection
    from rabbitsim.core.router import Route

# What a consumer says of a message.
ACK: Final = 0
NACK: Final = 1
NACK_REQUEUE: Final = 2
REJECT: Final = 3
REJECT_REQUEUE: Final = 4

QUEUE_CREDIT: Final = 400  # publishes that a channel may have in one queue's mailbox


@final
class Transaction:
    def __init__(self) -> None:
        self.publishes: list[tuple[Envelope, bool]] = []
        self.verdicts: dict[int, int] = {}  # by delivery tag


@final
class Channel:
    def __init__(self, connection: Connection, number: i64, client: Client) -> None:
        node = connection.node
        self.connection = connection
        self.node = node
        self.clock = node.clock
        self.topology = node.topology
        self.number = number
        self.client = client
        self.is_open = True
        self.opened_us = node.clock.now_us
        self.unacked = Unacked()
        self.consumers: dict[str, Consumer] = {}
        self.consumer_name = ""  # in results; otherwise consumers go by their tags
        self.restricted = False  # paused, or under a global prefetch
        self.process = None if node.machine is None else Process(node.machine, None, False)
        self.waits_for: Process | None = None  # flow control: a process that is behind with its publishes
        self._paused = False
        self._prefetch: i64 = NEVER
        self._global_prefetch: i64 = NEVER
        self._consumed_unacked: i64 = 0
        self._confirmed: i64 = -1  # -1 until confirm mode
        self._transaction: Transaction | None = None
        self._last_queue = ""

    def close(self) -> None:
        if not self.is_open:
            return
        self.is_open = False
        self.pause(True)
        left = [consumer.queue for consumer in self.consumers.values()]
        for consumer in list(self.consumers.values()):
            self._unsubscribe(consumer)
            if self.node.rules.successor_starts_first and consumer.queue.single_active:
                consumer.queue.run()
        self._settle_all(self.unacked.tags(NEVER), REJECT_REQUEUE)
        del self.connection.channels[self.number]
        for queue in left:
            self._after_leaving(queue)

    def fail(self, error: AmqpError) -> None:
        self.close()
        self.client.on_close(error)

    # Exchanges

    def exchange_declare(
        self,
        name: str,
        type: str,
        passive: bool,
        durable: bool,
        auto_delete: bool,
        internal: bool,
        arguments: Table,
    ) -> None:
        if passive:
            refuse_default_exchange(name)
            self.topology.exchange(name)
        else:
            self.topology.declare_exchange(name, type, durable, auto_delete, internal, arguments)

    def exchange_delete(self, name: str, if_unused: bool) -> None:
        refuse_default_exchange(name)
        if name.startswith("amq."):
            raise AmqpError(ACCESS_REFUSED, f"deletion of system {named('exchange', name)} not allowed")
        exchange = self.node.exchanges.get(name)
        if exchange is not None:
            if if_unused and exchange.bindings:
                raise AmqpError(PRECONDITION_FAILED, f"{named('exchange', name)} in use")
            self.topology.delete_exchange(exchange)

    def exchange_bind(self, destination: str, source: str, routing_key: str, arguments: Table) -> None:
        refuse_default_exchange(destination)
        refuse_default_exchange(source)
        self.topology.exchange(source)
        self.topology.exchange(destination)
        self.topology.bind(Binding(source, destination, False, routing_key, arguments))

    def exchange_unbind(self, destination: str, source: str, routing_key: str, arguments: Table) -> None:
        refuse_default_exchange(destination)
        refuse_default_exchange(source)
        self.topology.unbind(Binding(source, destination, False, routing_key, arguments))

    # Queues

    def queue_declare(
        self, name: str, passive: bool, durable: bool, exclusive: bool, auto_delete: bool, arguments: Table
    ) -> tuple[str, int, int]:
        declared = self.node.history.queues_declared
        if passive:
            queue = self.topology.queue(name, self.connection)
        else:
            queue = self.topology.declare_queue(
                name, durable, exclusive, auto_delete, arguments, self.connection
            )
        if declared == self.node.history.queues_declared:
            queue.redeclared()
        elif self.process is not None and queue.work is not None:
            self.process.spend(queue.work.costs.declare_ns)
        self._last_queue = queue.name
        return queue.name, queue.ready, queue.consumer_count()

    def queue_bind(self, queue: str, exchange: str, routing_key: str, arguments: Table) -> None:
        binding = self._binding(queue, exchange, routing_key, arguments)
        self.topology.exchange(exchange)
        self.topology.queue(binding.destination, self.connection)
        self.topology.bind(binding)

    def queue_unbind(self, queue: str, exchange: str, routing_key: str, arguments: Table) -> None:
        binding = self._binding(queue, exchange, routing_key, arguments)
        if binding.destination in self.node.queues:
            self.topology.queue(binding.destination, self.connection)
            self.topology.unbind(binding)

    def queue_purge(self, queue: str) -> int:
        found = self._queue(queue)
        messages = found.drain()
        for message in messages:
            self.node.discard(message, found.name, DELETED)
        found.run()
        return len(messages)

    def queue_delete(self, queue: str, if_unused: bool, if_empty: bool) -> int:
        if self._queue_name(queue) not in self.node.queues:
            return 0
        found = self._queue(queue)
        subject = named("queue", found.name)
        if found.declared.type == QUORUM and (if_unused or if_empty):
            flag = "if-unused" if if_unused else "if-empty"
            reason = f"queue.delete operations with {flag} flag set are not supported by quorum queues"
            raise AmqpError(NOT_IMPLEMENTED, f"cannot delete {subject}. {reason}")
        ready = found.ready
        if if_empty and ready > 0:
            raise AmqpError(PRECONDITION_FAILED, f"{subject} not empty")
        if if_unused and found.consumers:
            raise AmqpError(PRECONDITION_FAILED, f"{subject} in use")
        self.topology.delete_queue(found)
        return ready

    def _queue_name(self, name: str) -> str:
        """An empty name stands for the queue that this channel declared last."""
        if name == "" and self._last_queue == "":
            raise AmqpError(NOT_FOUND, "no previously declared queue")
        return name or self._last_queue

    def _queue(self, name: str) -> Queue:
        return self.topology.queue(self._queue_name(name), self.connection)

    def _binding(self, queue: str, exchange: str, routing_key: str, arguments: Table) -> Binding:
        name = self._queue_name(queue)
        refuse_default_exchange(exchange)
        return Binding(exchange, name, True, name if queue == routing_key == "" else routing_key, arguments)

    # Publishing

    def basic_publish(
        self, exchange: str, routing_key: str, properties: Table, body: bytes, mandatory: bool
    ) -> None:
        self._check_entry(exchange, self.node.exchanges.get(exchange))
        envelope = address(exchange, routing_key, properties, body, False)
        check_publish(envelope, self.connection)
        if self._transaction is None:
            self.send(new_message(envelope, self.connection), mandatory)
        else:
            self._transaction.publishes.append((envelope, mandatory))

    def send(self, message: Message, mandatory: bool) -> bool:
        """Publish a message that is ready-made. False if a full queue refused it."""
        node, envelope = self.node, message.envelope
        if message.traced:
            node.journal.hop(message, "published", envelope.exchange, envelope.routing_key)
        route = node.router.route(message, None)
        node.last_accepted_us = self.clock.now_us
        if self.process is not None:
            self._pay_for_publish(self.process, message, route)
        accepted = True
        if route.leads_nowhere() or route.start is None or route.start.internal:
            node.journal.report("unroutable", envelope.exchange, message, envelope.routing_key)
            node.finish(message, UNROUTABLE)
            self._check_entry(envelope.exchange, route.start)
        else:
            accepted = node.router.send(message, route)
        if mandatory and len(route.queues) == 0:
            self.client.on_return(envelope)
        if self._confirmed >= 0:
            self._confirmed += 1
            self.client.on_confirm(self._confirmed, accepted)
        return accepted

    def _check_entry(self, name: str, exchange: Exchange | None) -> None:
        if exchange is None:
            self.topology.exchange(name)
        elif exchange.internal:
            raise AmqpError(ACCESS_REFUSED, f"cannot publish to internal {named('exchange', name)}")

    def _pay_for_publish(self, process: Process, message: Message, route: Route) -> None:
        costs = process.machine.costs
        process.handle(message, costs.publish_ns + (costs.channel_ns_per_kb * i64(message.size) >> 10))
        self.node.last_accepted_us = message.handled_us
        plugin = self.node.plugin.process
        if len(route.delays) > 0 and plugin is not None and plugin.mailbox.count >= QUEUE_CREDIT // 10:
            self.waits_for = plugin
        for index in range(len(route.queues)):
            work = route.queues[index].work
            if work is not None and work.process.mailbox.count >= QUEUE_CREDIT:
                self.waits_for = work.process

    def confirm_select(self) -> None:
        if self._transaction is not None:
            raise AmqpError(PRECONDITION_FAILED, "cannot switch from tx to confirm mode")
        self._confirmed = max(self._confirmed, 0)

    def tx_select(self) -> None:
        if self._confirmed >= 0:
            raise AmqpError(PRECONDITION_FAILED, "cannot switch from confirm to tx mode")
        if self._transaction is None:
            self._transaction = Transaction()

    def tx_commit(self) -> None:
        transaction = self._end_transaction()
        accepted = [
            self.send(new_message(envelope, self.connection), flag)
            for envelope, flag in transaction.publishes
        ]
        for tag, verdict in transaction.verdicts.items():
            self._settle_all([tag], verdict)
        if not all(accepted):
            raise AmqpError(PRECONDITION_FAILED, "partial tx completion")

    def tx_rollback(self) -> None:
        self._end_transaction()

    def _end_transaction(self) -> Transaction:
        transaction = self._transaction
        if transaction is None:
            raise AmqpError(PRECONDITION_FAILED, "channel is not transactional")
        self._transaction = Transaction()
        return transaction

    # Consuming

    def basic_qos(self, prefetch_size: int, prefetch_count: int, global_qos: bool) -> None:
        if prefetch_size != 0:
            raise AmqpError(NOT_IMPLEMENTED, f"prefetch_size!=0 ({prefetch_size})")
        limit: i64 = prefetch_count or NEVER
        if global_qos and self.node.rules.allows_global_prefetch:
            self._global_prefetch = limit
        else:
            self._prefetch = limit
            self._global_prefetch = NEVER
        self.pause(self._paused)

    def flow(self, active: bool) -> None:
        if not active:
            raise AmqpError(NOT_IMPLEMENTED, "active=false")

    def pause(self, paused: bool) -> None:
        """Stop or resume deliveries, for a client that is not reading."""
        self._paused = paused
        self.restricted = paused or self._global_prefetch != NEVER
        if not paused:
            self._offer_all()

    def has_room(self, consumer: Consumer) -> bool:
        return not self._paused and (consumer.no_ack or self._consumed_unacked < self._global_prefetch)

    def _offer_all(self) -> None:
        consumers = list(self.consumers.values())
        for consumer in consumers:
            consumer.queue.offer(consumer)
        for consumer in consumers:
            consumer.queue.run()

    def basic_consume(
        self, queue: str, consumer_tag: str, no_ack: bool, exclusive: bool, arguments: Table
    ) -> str:
        if consumer_tag in self.consumers:
            raise AmqpError(NOT_ALLOWED, f"attempt to reuse consumer tag '{consumer_tag}'")
        found = self._queue(queue)
        subject = named("queue", found.name)
        fault = integer_fault(arguments.get("x-priority", 0), -(2**63), 2**63 - 1)
        if fault is not None:
            raise AmqpError(PRECONDITION_FAILED, f"invalid arg 'x-priority' for {subject}: {fault}")
        if found.declared.type == QUORUM:
            if self._global_prefetch != NEVER:
                raise AmqpError(NOT_IMPLEMENTED, f"{subject} does not support global qos")
        elif (found.consumers and (exclusive or found.consumers[0].exclusive)) or (
            exclusive and found.single_active
        ):
            raise AmqpError(ACCESS_REFUSED, f"{subject} in exclusive use")
        tag = consumer_tag or self.topology.generate_name("amq.ctag-")
        consumer = self.consumers[tag] = self._new_consumer(found, tag, no_ack, arguments)
        consumer.exclusive = exclusive
        consumer.priority = int(arguments.get("x-priority", 0))
        if not no_ack:
            consumer.prefetch = self._prefetch
        self.client.on_consume_ok(tag)
        found.subscribe(consumer)
        return tag

    def _new_consumer(self, queue: Queue, tag: str, no_ack: bool, arguments: Table) -> Consumer:
        number = self.node.ledger.consumers.number(self.consumer_name or tag or self.connection.name)
        consumer = Consumer(self, queue, tag, number, no_ack)
        consumer.timeout_us = self.node.watchdog.timeout_us(queue, arguments)
        return consumer

    def basic_cancel(self, consumer_tag: str) -> None:
        consumer = self.consumers.get(consumer_tag)
        if consumer is not None:
            self._unsubscribe(consumer)
            self._after_leaving(consumer.queue)

    def cancel_unasked(self, consumer: Consumer) -> None:
        self._unsubscribe(consumer)
        if self.node.running:
            self.client.on_cancel(consumer.tag)

    def _unsubscribe(self, consumer: Consumer) -> None:
        del self.consumers[consumer.tag]
        consumer.queue.unsubscribe(consumer)

    def _after_leaving(self, queue: Queue) -> None:
        if self.node.queues.get(queue.name) is queue:
            if queue.abandoned() and self.node.running:
                self.topology.delete_queue(queue)
            else:
                queue.run()

    def basic_get(self, queue: str, no_ack: bool) -> tuple[int, Message, int] | None:
        found = self._queue(queue)
        message = found.get()
        if message is None:
            found.run()
            return None
        if found.work is not None:
            found.work.deliver(message)
        tag = self._open_delivery(self._new_consumer(found, "", no_ack, {}), message)
        left = found.ready
        found.run()
        return tag, message, left

    def deliver(self, consumer: Consumer, message: Message) -> None:
        if not consumer.no_ack:
            self._consumed_unacked += 1
        self.client.on_deliver(consumer.tag, self._open_delivery(consumer, message), message)

    def _open_delivery(self, consumer: Consumer, message: Message) -> i64:
        now_us = self.clock.now_us
        process = self.process
        if process is not None:
            costs = process.machine.costs
            process.handle(message, costs.deliver_ns + (costs.channel_ns_per_kb * i64(message.size) >> 10))
            message.handled_us += costs.latency_us
            now_us = message.handled_us
        message.delivered_us = message.started_us = now_us
        message.consumer = consumer.number
        message.attempts += 1
        tally = consumer.queue.tally
        tally.delivered += 1
        if message.traced:
            self.node.journal.hop(
                message, "delivered", tally.name, self.node.ledger.consumers.names[consumer.number]
            )
        if consumer.no_ack:
            self.node.finish(message, ACKED)
            return self.unacked.skip()
        consumer.unacked += 1
        tally.unacked += 1
        if now_us + consumer.timeout_us < self.node.watchdog.due_us:
            self.node.watchdog.watch(self, now_us + consumer.timeout_us)
        return self.unacked.add(consumer, message)

    # Settling

    def basic_ack(self, delivery_tag: int, multiple: bool) -> None:
        self._answer(delivery_tag, multiple, ACK)

    def basic_nack(self, delivery_tag: int, multiple: bool, requeue: bool) -> None:
        self._answer(delivery_tag, multiple, NACK_REQUEUE if requeue else NACK)

    def basic_reject(self, delivery_tag: int, requeue: bool) -> None:
        self._answer(delivery_tag, False, REJECT_REQUEUE if requeue else REJECT)

    def basic_recover(self, requeue: bool) -> None:
        if not requeue:
            raise AmqpError(NOT_IMPLEMENTED, "requeue=false")
        self._settle_all(self._unanswered(NEVER), NACK_REQUEUE)

    def _unanswered(self, up_to: i64) -> list[int]:
        tags, transaction = self.unacked.tags(up_to), self._transaction
        return tags if transaction is None else [tag for tag in tags if tag not in transaction.verdicts]

    def _answer(self, delivery_tag: int, multiple: bool, verdict: i64) -> None:
        transaction = self._transaction
        tag: i64 = NEVER if multiple and delivery_tag == 0 else min(delivery_tag, NEVER - 1)
        answered = transaction is not None and delivery_tag in transaction.verdicts
        if tag != NEVER and (answered or self.unacked.consumer(tag) is None):
            raise AmqpError(PRECONDITION_FAILED, f"unknown delivery tag {delivery_tag}")
        if transaction is not None:
            for each in self._unanswered(tag) if multiple else [delivery_tag]:
                transaction.verdicts[each] = verdict
        elif multiple:
            self._settle_all(self._unanswered(tag), verdict)
        else:
            self.settle(tag, verdict)

    def settle(self, tag: i64, verdict: i64) -> None:
        """Answer one open delivery."""
        consumer = self.unacked.consumer(tag)
        assert consumer is not None
        message = self._close_delivery(consumer, tag, verdict)
        if message is not None:
            consumer.queue.take_back([message], verdict == REJECT_REQUEUE)
        consumer.queue.run()
        if self.restricted and not self._paused:
            self._offer_all()

    def _settle_all(self, tags: list[int], verdict: i64) -> None:
        """Each queue gets its messages back together, before it delivers again."""
        returning: dict[Queue, list[Message]] = {}
        for tag in tags:
            consumer = self.unacked.consumer(tag)
            assert consumer is not None
            messages = returning.setdefault(consumer.queue, [])
            message = self._close_delivery(consumer, tag, verdict)
            if message is not None:
                messages.append(message)
        for queue, messages in returning.items():
            if messages:
                queue.take_back(messages, verdict == REJECT_REQUEUE)
            queue.run()
        self.pause(self._paused)

    def hand_back(self, tag: i64) -> Message | None:
        """Ack a delivery whose copy goes on, because the client will publish it again."""
        message = self.unacked.withdraw(tag)
        consumer = self.unacked.consumer(tag)
        if message is not None and consumer is not None:
            consumer.queue.tally.unacked -= 1
        self.settle(tag, ACK)
        return message

    def _close_delivery(self, consumer: Consumer, tag: i64, verdict: i64) -> Message | None:
        """Gives the message if it is to be requeued."""
        queue = consumer.queue
        message = self.unacked.remove(tag)
        consumer.unacked -= 1
        if len(consumer.tag) > 0:
            self._consumed_unacked -= 1
        queue.offer(consumer)
        if message is None:
            return None
        queue.tally.unacked -= 1
        if verdict == ACK:
            self.node.finish(message, ACKED)
            return None
        requeue = verdict in (NACK_REQUEUE, REJECT_REQUEUE)
        if message.traced:
            self.node.journal.hop(message, "requeued" if requeue else "rejected", queue.name)
        if requeue:
            return message
        queue.reject(message, verdict == REJECT)
        return None

    def withdraw_from(self, queue: Queue) -> list[Message]:
        """Give up the messages of a deleted queue. Their tags can still be answered."""
        messages = self.unacked.messages_of(queue)
        for tag in self.unacked.tags_of(queue):
            self.unacked.withdraw(tag)
        queue.tally.unacked -= len(messages)
        return messages
