"""A channel for SimPy processes: pika's methods, straight onto the core."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from types import TracebackType
from typing import Any

import simpy
from pika import exceptions, frame, spec

from rabbitsim.broker.inbox import NOTHING, Delivery, Inbox
from rabbitsim.broker.port import Port, tag_number
from rabbitsim.broker.receiver import CHANNEL_NUMBER, Callback
from rabbitsim.broker.values import pika_properties, short_string, table, unsigned
from rabbitsim.core import Connection
from rabbitsim.units import Duration, duration_us
from rabbitsim.virtual_time.driver import Driver
from rabbitsim.virtual_time.stalls import Stalls

Arguments = Mapping[str, Any] | None
Reply = Any  # a `pika.frame.Method`, or None after `nowait=True`


class Channel:
    """The methods, keywords, results and exceptions of pika's `BlockingChannel`, but nothing blocks.

    A process yields `receive` to wait for a delivery. A refusal closes the channel, as on a real broker.
    It is raised by the call that caused it or, after `nowait=True`, by the next one.
    """

    channel_number = CHANNEL_NUMBER

    def __init__(self, driver: Driver, stalls: Stalls, connect: Callable[[], Connection]) -> None:
        self._driver = driver
        self._stalls = stalls
        self._port = Port(driver, connect, self)
        self._receiver = self._port.receiver
        self._core = self._port.core
        self._call = self._port.call

    def __enter__(self) -> Channel:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self.is_open or (self._receiver.unheard is not None and error is None):
            self.close()

    @property
    def is_open(self) -> bool:
        """False once you or the broker have closed the channel."""
        self._driver.sync()
        return not self._receiver.closed

    @property
    def is_closed(self) -> bool:
        """The opposite of `is_open`."""
        return not self.is_open

    @property
    def consumer_tags(self) -> list[str]:
        """The tags of the active consumers."""
        self._driver.sync()
        return list(self._receiver.inboxes)

    def close(self, reply_code: int = 0, reply_text: str = "Normal shutdown") -> None:
        """Requeue what is unacknowledged, and delete this channel's exclusive queues."""
        self._port.enter()
        for consumer_tag in self.consumer_tags:  # as pika does, which decides what a successor gets first
            self.basic_cancel(consumer_tag)
        self._receiver.shut(None)
        self._port.release()

    def exchange_declare(
        self,
        exchange: str,
        exchange_type: Any = "direct",
        passive: bool = False,
        durable: bool = False,
        auto_delete: bool = False,
        internal: bool = False,
        arguments: Arguments = None,
        nowait: bool = False,
    ) -> Reply:
        """Create an exchange, or check that an equal one exists."""
        names = short_string(exchange, "exchange"), short_string(exchange_type, "exchange_type")
        flags = _flags(passive=passive, durable=durable, auto_delete=auto_delete, internal=internal)
        self._call(
            partial(self._core.exchange_declare, *names, arguments=table(arguments), **flags), nowait=nowait
        )
        return _reply(spec.Exchange.DeclareOk, nowait=nowait)

    def exchange_delete(self, exchange: str, if_unused: bool = False, nowait: bool = False) -> Reply:
        """Delete an exchange and its bindings."""
        self._call(
            partial(
                self._core.exchange_delete, short_string(exchange, "exchange"), if_unused=bool(if_unused)
            ),
            nowait=nowait,
        )
        return _reply(spec.Exchange.DeleteOk, nowait=nowait)

    def exchange_bind(
        self,
        destination: str,
        source: str,
        routing_key: str = "",
        arguments: Arguments = None,
        nowait: bool = False,
    ) -> Reply:
        """Route from the exchange `source` to the exchange `destination`."""
        binding = _binding(destination, source, routing_key, arguments)
        self._call(self._core.exchange_bind, *binding, nowait=nowait)
        return _reply(spec.Exchange.BindOk, nowait=nowait)

    def exchange_unbind(
        self,
        destination: str,
        source: str,
        routing_key: str = "",
        arguments: Arguments = None,
        nowait: bool = False,
    ) -> Reply:
        """Undo `exchange_bind`."""
        binding = _binding(destination, source, routing_key, arguments)
        self._call(self._core.exchange_unbind, *binding, nowait=nowait)
        return _reply(spec.Exchange.UnbindOk, nowait=nowait)

    def queue_declare(
        self,
        queue: str,
        passive: bool = False,
        durable: bool = False,
        exclusive: bool = False,
        auto_delete: bool = False,
        arguments: Arguments = None,
        nowait: bool = False,
    ) -> Reply:
        """Create or check a queue. The reply's `method` has `queue`, `message_count` and `consumer_count`."""
        name = short_string(queue, "queue")
        flags = _flags(passive=passive, durable=durable, exclusive=exclusive, auto_delete=auto_delete)
        declared = self._call(
            partial(self._core.queue_declare, name, arguments=table(arguments), **flags), nowait=nowait
        )
        return None if nowait else _reply(spec.Queue.DeclareOk, *declared)

    def queue_bind(
        self,
        queue: str,
        exchange: str,
        routing_key: str | None = None,
        arguments: Arguments = None,
        nowait: bool = False,
    ) -> Reply:
        """Route from `exchange` to `queue`. The key defaults to the queue's name."""
        self._call(self._core.queue_bind, *_binding(queue, exchange, routing_key, arguments), nowait=nowait)
        return _reply(spec.Queue.BindOk, nowait=nowait)

    def queue_unbind(
        self, queue: str, exchange: str, routing_key: str | None = None, arguments: Arguments = None
    ) -> Reply:
        """Undo `queue_bind`."""
        self._call(self._core.queue_unbind, *_binding(queue, exchange, routing_key, arguments))
        return _reply(spec.Queue.UnbindOk)

    def queue_purge(self, queue: str, nowait: bool = False) -> Reply:
        """Drop the ready messages. The reply has `method.message_count`."""
        purged = self._call(self._core.queue_purge, short_string(queue, "queue"), nowait=nowait)
        return _reply(spec.Queue.PurgeOk, purged, nowait=nowait)

    def queue_delete(
        self, queue: str, if_unused: bool = False, if_empty: bool = False, nowait: bool = False
    ) -> Reply:
        """Delete a queue and its messages. The reply has `method.message_count`."""
        name = short_string(queue, "queue")
        deleted = self._call(
            partial(self._core.queue_delete, name, **_flags(if_unused=if_unused, if_empty=if_empty)),
            nowait=nowait,
        )
        return _reply(spec.Queue.DeleteOk, deleted, nowait=nowait)

    def basic_publish(
        self,
        exchange: str,
        routing_key: str,
        body: bytes | str,
        properties: spec.BasicProperties | None = None,
        mandatory: bool = False,
    ) -> None:
        """Publish. After `confirm_delivery`, this raises `NackError` or `UnroutableError` as pika does."""
        self._port.publish(exchange, routing_key, body, properties, mandatory)

    def receive(self, queue: str, auto_ack: bool = False, timeout: Duration | None = None) -> simpy.Event:
        """An event whose value is the next `(method, properties, body)` from `queue`.

        The first call starts a consumer, unless `basic_consume` without a callback has. After `timeout`, or
        if you cancel the consumer or close the channel, the value is `(None, None, None)`. If the broker
        does, the event fails with pika's `ConsumerCancelled` or `ChannelClosedByBroker`.
        """
        timeout_us = None if timeout is None else duration_us(timeout)
        while (event := self._port.next_delivery(queue, auto_ack)) is None:
            self.basic_consume(queue, auto_ack=auto_ack)
        if timeout_us is not None and not event.triggered:
            give_up = partial(self._port.inboxes[short_string(queue, "queue")].give_up, event)
            self._driver.call_at(self._driver.sync() + timeout_us, lambda _: give_up())
        return event

    def basic_consume(
        self,
        queue: str,
        on_message_callback: Callback | None = None,
        auto_ack: bool = False,
        exclusive: bool = False,
        consumer_tag: str | None = None,
        arguments: Arguments = None,
        nowait: bool = False,
    ) -> str:
        """Start a consumer and return its tag. Without a callback, its deliveries go to `receive`.

        The callback gets `(channel, method, properties, body)` while the environment runs. If it is a
        generator function, each delivery starts a SimPy process.
        """
        self._port.enter()
        receiver, inboxes = self._receiver, self._port.inboxes
        name, tag = short_string(queue, "queue"), short_string(consumer_tag or "", "consumer_tag")
        if on_message_callback is not None and not callable(on_message_callback):
            raise TypeError(f"on_message_callback must be callable, but got {on_message_callback!r}")
        if tag in receiver.inboxes:
            raise exceptions.DuplicateConsumerTag(consumer_tag)
        if on_message_callback is None and name in inboxes and not inboxes[name].ended:
            raise ValueError(f"this channel already receives from {queue!r}; open another channel")

        def register(tag: str) -> None:
            inbox = receiver.inboxes[tag] = Inbox(self._driver, bool(auto_ack))
            if on_message_callback is None:
                inboxes[name] = inbox
            else:
                receiver.callbacks[tag] = on_message_callback

        receiver.starting = register
        options = {**_flags(no_ack=auto_ack, exclusive=exclusive), "arguments": table(arguments)}
        return self._call(partial(self._core.basic_consume, name, tag, **options), nowait=nowait) or tag

    def basic_cancel(self, consumer_tag: str) -> list[Delivery]:
        """Stop a consumer. Deliveries that you have not seen are requeued or, with auto_ack, returned."""
        self._port.enter()
        inbox = self._receiver.inboxes.get(consumer_tag)
        if inbox is None:
            return []
        self._call(self._core.basic_cancel, consumer_tag)
        unseen = self._receiver.drop(consumer_tag)
        if inbox.auto_ack:
            return unseen
        for method, _, _ in unseen:
            self.basic_reject(method.delivery_tag)
        return []

    def basic_get(self, queue: str, auto_ack: bool = False) -> Delivery:
        """The next `(method, properties, body)` of `queue`, or three `None` if it is empty."""
        found = self._call(partial(self._core.basic_get, short_string(queue, "queue"), no_ack=bool(auto_ack)))
        if found is None:
            return NOTHING
        delivery_tag, message, left = found
        envelope = message.envelope
        method = spec.Basic.GetOk(
            delivery_tag, message.redelivered, envelope.exchange, envelope.routing_key, left
        )
        return method, pika_properties(envelope.plain, message.headers()), envelope.body

    def basic_ack(self, delivery_tag: int = 0, multiple: bool = False) -> None:
        """Acknowledge a delivery or, with `multiple`, all up to it."""
        self._port.ack(delivery_tag, multiple)

    def basic_nack(self, delivery_tag: int = 0, multiple: bool = False, requeue: bool = True) -> None:
        """Reject a delivery or, with `multiple`, all up to it."""
        self._stalls.count_rejection()
        self._port.send(
            partial(
                self._core.basic_nack, tag_number(delivery_tag), **_flags(multiple=multiple, requeue=requeue)
            )
        )

    def basic_reject(self, delivery_tag: int = 0, requeue: bool = True) -> None:
        """Requeue a delivery, or else drop or dead-letter it."""
        self._stalls.count_rejection()
        self._port.send(partial(self._core.basic_reject, tag_number(delivery_tag), requeue=bool(requeue)))

    def basic_qos(self, prefetch_size: int = 0, prefetch_count: int = 0, global_qos: bool = False) -> None:
        """Limit the unacknowledged deliveries of consumers that start from now on."""
        size = unsigned(prefetch_size, 2**32 - 1, "prefetch_size")
        self._call(
            partial(
                self._core.basic_qos,
                size,
                unsigned(prefetch_count, 65535, "prefetch_count"),
                global_qos=bool(global_qos),
            )
        )

    def basic_recover(self, requeue: bool = False) -> None:
        """Requeue all unacknowledged deliveries. The broker refuses `requeue=False`."""
        self._call(partial(self._core.basic_recover, requeue=bool(requeue)))

    def confirm_delivery(self) -> None:
        """Make `basic_publish` raise when a message is refused or returned."""
        self._call(self._core.confirm_select)
        self._receiver.confirming = True

    def tx_select(self) -> Reply:
        """Hold publishes and acknowledgements back until `tx_commit`."""
        self._call(self._core.tx_select)
        return _reply(spec.Tx.SelectOk)

    def tx_commit(self) -> Reply:
        """Carry out what was held back."""
        self._call(self._core.tx_commit)
        return _reply(spec.Tx.CommitOk)

    def tx_rollback(self) -> Reply:
        """Forget what was held back."""
        self._call(self._core.tx_rollback)
        return _reply(spec.Tx.RollbackOk)

    def flow(self, active: bool) -> bool:
        """Ask to pause or resume deliveries. The broker refuses a pause."""
        self._call(self._core.flow, bool(active))
        return bool(active)

    def add_on_return_callback(self, callback: Callback) -> None:
        """Call `callback(channel, method, properties, body)` for each unroutable mandatory message."""
        self._receiver.on_returned.append(callback)

    def add_on_cancel_callback(self, callback: Callback) -> None:
        """Call `callback(frame)` when the broker cancels a consumer."""
        self._receiver.on_cancelled.append(callback)


def _flags(**flags: object) -> dict[str, Any]:
    return {name: bool(value) for name, value in flags.items()}


def _reply(kind: Callable[..., Any], *fields: object, nowait: bool = False) -> Reply:
    return None if nowait else frame.Method(CHANNEL_NUMBER, kind(*fields))


def _binding(
    destination: str, source: str, routing_key: str | None, arguments: Arguments
) -> tuple[str, str, str, dict[str, Any]]:
    return (
        short_string(destination, "the destination"),
        short_string(source, "exchange"),
        short_string(destination if routing_key is None else routing_key, "routing_key"),
        table(arguments),
    )
