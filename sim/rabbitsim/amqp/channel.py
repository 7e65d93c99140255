"""One channel of a session: the client's methods become core calls, and the core's events become frames."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from rabbitsim.amqp import methods
from rabbitsim.amqp.codec import Reader
from rabbitsim.amqp.output import OutputBuffer
from rabbitsim.core import (
    CHANNEL_ERROR,
    COMMAND_INVALID,
    FRAME_ERROR,
    NO_ROUTE,
    NOT_ALLOWED,
    NOT_IMPLEMENTED,
    UNEXPECTED_FRAME,
    AmqpError,
    Blocked,
    Client,
    Connection,
    Envelope,
    Message,
    Rules,
    check_size,
)

_EXPECTED: Final = {
    methods.FRAME_METHOD: "expected method frame, got non method frame instead",
    methods.FRAME_HEADER: "expected content header for class 60, got non content header frame instead",
    methods.FRAME_BODY: "expected content body, got non content body frame instead",
}


class SharedByChannels:
    """What the channels of one connection have in common. The callbacks never call the core back."""

    def __init__(
        self,
        output: OutputBuffer,
        rules: Rules,
        on_delivery: Callable[[], None],
        on_failure: Callable[[AmqpError], None],
        on_refusal: Callable[[int, AmqpError, int], None],
    ) -> None:
        self.output = output
        self.rules = rules
        self.on_delivery = on_delivery
        self.on_failure = on_failure
        self.on_refusal = on_refusal  # for a call that had to wait; this one does call the core
        self.cancel_notices = False
        self.connection_lost = False  # so publishes are only being counted
        self.unfinished_bytes = 0  # of messages whose last frame has not come


class WireChannel(Client):
    """An open channel, or one that waits for the client's close-ok."""

    def __init__(self, number: int, connection: Connection, shared: SharedByChannels) -> None:
        self.number = number
        self.closing = False
        self.closed = False  # by its client, which may open its number again
        self._shared = shared
        self._output = shared.output
        self._expected = methods.FRAME_METHOD
        self._no_wait_consume = False
        # The message that is arriving. Its properties stay encoded, because decoded they can be far larger.
        self._publish: list[Any] = []
        self._properties = b""
        self._body_size = 0
        self._body: BytesWriter | None = None
        self._held_bytes = 0
        self._waiting: deque[tuple[int, list[Any]]] = deque()  # calls, while the core's channel is blocked
        self.core = connection.channel(self)

    def receive_method(self, method: int, fields: list[Any]) -> None:
        self._expect(methods.FRAME_METHOD)
        if method == methods.BASIC_PUBLISH:
            self._publish = fields
            self._expected = methods.FRAME_HEADER
        else:
            self._call(method, fields)

    def _call(self, method: int, fields: list[Any]) -> None:
        if self.core.is_blocked() or not self._try(method, fields):
            self._waiting.append((method, fields))
            self._count_waiting(_size_of(method, fields))

    def _try(self, method: int, fields: list[Any]) -> bool:
        try:
            self._perform(method, fields)
        except Blocked:
            return False
        return True

    def can_wait(self) -> bool:
        return True

    def follows_failover(self) -> bool:
        return True

    def on_unblocked(self) -> None:
        while self._waiting and not self.closing:
            method, fields = self._waiting.popleft()
            try:
                if not self._try(method, fields):
                    self._waiting.appendleft((method, fields))
                    return
            except AmqpError as error:
                self._shared.on_refusal(self.number, error, method)
            self._shared.unfinished_bytes -= _size_of(method, fields)

    def lose_waiting_calls(self) -> None:
        while self._waiting:
            method, fields = self._waiting.popleft()
            self._shared.unfinished_bytes -= _size_of(method, fields)
            if method == methods.BASIC_PUBLISH:
                with suppress(AmqpError):
                    self.core.lose_publish(fields[0], fields[1], fields[2], fields[3])

    def _perform(self, method: int, fields: list[Any]) -> None:
        family = method >> 16
        if method == methods.BASIC_PUBLISH:
            self.core.basic_publish(fields[0], fields[1], fields[2], fields[3], mandatory=fields[4])
        elif method == methods.CHANNEL_CLOSE:
            self.closing = self.closed = True
            self.core.close()
            self._output.method(self.number, methods.CHANNEL_CLOSE_OK, [])
        elif family == methods.BASIC_CLASS:
            self._basic(method, fields)
        elif family == methods.QUEUE_DECLARE >> 16:
            self._queue(method, fields)
        elif family == methods.EXCHANGE_DECLARE >> 16:
            self._exchange(method, fields)
        else:
            self._control(method, fields)

    def receive_header(self, payload: Reader) -> None:
        self._expect(methods.FRAME_HEADER)
        family, weight, size = payload.short(), payload.short(), payload.long_long()
        if family != methods.BASIC_CLASS or weight != 0:
            reason = f"expected content header for class 60, got one for class {family} and weight {weight}"
            raise AmqpError(UNEXPECTED_FRAME, reason)
        if size >> 63:  # the core counts in signed 64 bits
            raise AmqpError(FRAME_ERROR, f"no body has {size} bytes")
        check_size(size, self._shared.rules)
        self._properties = payload.rest()
        self._body_size = size
        self._expected = methods.FRAME_BODY
        self._hold(len(self._properties))
        if size == 0:
            self._finish_publish(b"")

    def receive_body(self, fragment: bytes) -> None:
        self._expect(methods.FRAME_BODY)
        body = self._body
        if body is None:
            if len(fragment) == self._body_size:
                self._finish_publish(fragment)
                return
            body = self._body = BytesWriter()
        body.write(fragment)
        self._hold(len(fragment))
        if len(body) > self._body_size:
            raise AmqpError(FRAME_ERROR, f"the body is longer than the {self._body_size} bytes announced")
        if len(body) == self._body_size:
            self._finish_publish(body.getvalue())

    def move_to(self, connection: Connection) -> None:
        """Go on after the broker's reset, with no consumers."""
        earlier = self.core
        for consumer in earlier.consumer_views():
            self.on_cancel(consumer.tag)
        self.core = connection.channel(self)
        self.core.take_over(earlier)

    def refuse(self, error: AmqpError, cause: int) -> None:
        """Tell the client that the channel is closed, and ignore it until it agrees."""
        if not self.closing:
            self.closing = True
            self._forget_message()
            self.lose_waiting_calls()
            self._output.close(self.number, error, cause)

    def on_consume_ok(self, consumer_tag: str) -> None:
        self._reply(self._no_wait_consume, methods.BASIC_CONSUME_OK, [consumer_tag])

    def on_deliver(self, consumer_tag: str, delivery_tag: i64, message: Message) -> None:
        envelope = message.envelope
        fields = [consumer_tag, delivery_tag, message.redelivered, envelope.exchange, envelope.routing_key]
        self._send_message(methods.BASIC_DELIVER, fields, message.properties(), envelope.body)
        self._shared.on_delivery()

    def on_cancel(self, consumer_tag: str) -> None:
        if self._shared.cancel_notices:
            self._send(methods.BASIC_CANCEL, [consumer_tag, True])

    def on_return(self, envelope: Envelope) -> None:
        fields = [NO_ROUTE, "NO_ROUTE", envelope.exchange, envelope.routing_key]
        self._send_message(methods.BASIC_RETURN, fields, envelope.properties(), envelope.body)

    def on_confirm(self, sequence_number: i64, accepted: bool) -> None:
        if accepted:
            self._send(methods.BASIC_ACK, [sequence_number, False])
        else:
            self._send(methods.BASIC_NACK, [sequence_number, False, True])

    def on_close(self, error: AmqpError) -> None:
        if error.closes_connection:
            self._shared.on_failure(error)
        else:
            self.refuse(error, methods.NO_METHOD)

    def _expect(self, frame_type: int) -> None:
        if frame_type != self._expected:
            raise AmqpError(UNEXPECTED_FRAME, _EXPECTED[self._expected])

    def _hold(self, size: int) -> None:
        self._held_bytes += size
        self._count_waiting(size)

    def _count_waiting(self, size: int) -> None:
        shared = self._shared
        shared.unfinished_bytes += size
        if shared.unfinished_bytes > 2 * shared.rules.max_message_size:
            reason = f"half-sent messages on this connection exceed {2 * shared.rules.max_message_size} bytes"
            raise AmqpError(NOT_ALLOWED, reason)

    def _forget_message(self) -> None:
        self._shared.unfinished_bytes -= self._held_bytes
        self._held_bytes = 0
        self._properties = b""
        self._body = None
        self._expected = methods.FRAME_METHOD

    def _finish_publish(self, body: bytes) -> None:
        properties = Reader(self._properties, 0, len(self._properties)).properties()
        self._forget_message()
        _, exchange, routing_key, mandatory, immediate = self._publish
        if immediate:
            raise AmqpError(NOT_IMPLEMENTED, "immediate=true")
        if self._shared.connection_lost:
            self.core.lose_publish(exchange, routing_key, properties, body)
        else:
            self._call(methods.BASIC_PUBLISH, [exchange, routing_key, properties, body, mandatory])

    def _basic(self, method: int, fields: list[Any]) -> None:
        core = self.core
        if method == methods.BASIC_ACK:
            core.basic_ack(fields[0], multiple=fields[1])
        elif method == methods.BASIC_NACK:
            core.basic_nack(fields[0], multiple=fields[1], requeue=fields[2])
        elif method == methods.BASIC_REJECT:
            core.basic_reject(fields[0], requeue=fields[1])
        elif method == methods.BASIC_GET:
            self._get(fields[1], fields[2])
        elif method == methods.BASIC_QOS:
            start = self._output.size()
            core.basic_qos(fields[0], fields[1], global_qos=fields[2])
            self._reply_first(start, False, methods.BASIC_QOS_OK, [])
        elif method == methods.BASIC_CONSUME:
            _, queue, tag, _no_local, no_ack, exclusive, no_wait, arguments = fields
            self._no_wait_consume = no_wait
            core.basic_consume(queue, tag, no_ack=no_ack, exclusive=exclusive, arguments=arguments)
        elif method == methods.BASIC_CANCEL:
            tag, no_wait = fields
            start = self._output.size()
            core.basic_cancel(tag)
            self._reply_first(start, no_wait, methods.BASIC_CANCEL_OK, [tag])
        elif method == methods.BASIC_RECOVER or method == methods.BASIC_RECOVER_ASYNC:
            # The answer goes ahead of the redeliveries. Without requeue the core refuses.
            if method == methods.BASIC_RECOVER and fields[0]:
                self._send(methods.BASIC_RECOVER_OK, [])
            core.basic_recover(requeue=fields[0])
        else:
            raise _unimplemented()

    def _get(self, queue: str, no_ack: bool) -> None:
        found = self.core.basic_get(queue, no_ack=no_ack)
        if found is None:
            self._send(methods.BASIC_GET_EMPTY, [""])
            return
        delivery_tag, message, remaining = found
        envelope = message.envelope
        fields = [delivery_tag, message.redelivered, envelope.exchange, envelope.routing_key, remaining]
        self._send_message(methods.BASIC_GET_OK, fields, message.properties(), envelope.body)

    def _queue(self, method: int, fields: list[Any]) -> None:
        core = self.core
        if method == methods.QUEUE_DECLARE:
            _, queue, passive, durable, exclusive, auto_delete, no_wait, arguments = fields
            name, ready, consumers = core.queue_declare(
                queue,
                passive=passive,
                durable=durable,
                exclusive=exclusive,
                auto_delete=auto_delete,
                arguments=arguments,
            )
            self._reply(no_wait, methods.QUEUE_DECLARE_OK, [name, ready, consumers])
        elif method == methods.QUEUE_BIND:
            _, queue, exchange, routing_key, no_wait, arguments = fields
            core.queue_bind(queue, exchange, routing_key, arguments)
            self._reply(no_wait, methods.QUEUE_BIND_OK, [])
        elif method == methods.QUEUE_UNBIND:
            _, queue, exchange, routing_key, arguments = fields
            core.queue_unbind(queue, exchange, routing_key, arguments)
            self._send(methods.QUEUE_UNBIND_OK, [])
        elif method == methods.QUEUE_PURGE:
            _, queue, no_wait = fields
            self._reply(no_wait, methods.QUEUE_PURGE_OK, [core.queue_purge(queue)])
        elif method == methods.QUEUE_DELETE:
            _, queue, if_unused, if_empty, no_wait = fields
            start = self._output.size()
            deleted = core.queue_delete(queue, if_unused=if_unused, if_empty=if_empty)
            self._reply_first(start, no_wait, methods.QUEUE_DELETE_OK, [deleted])
        else:
            raise _unimplemented()

    def _exchange(self, method: int, fields: list[Any]) -> None:
        core = self.core
        if method == methods.EXCHANGE_DECLARE:
            _, name, kind, passive, durable, auto_delete, internal, no_wait, arguments = fields
            core.exchange_declare(
                name,
                kind,
                passive=passive,
                durable=durable,
                auto_delete=auto_delete,
                internal=internal,
                arguments=arguments,
            )
            self._reply(no_wait, methods.EXCHANGE_DECLARE_OK, [])
        elif method == methods.EXCHANGE_DELETE:
            _, name, if_unused, no_wait = fields
            core.exchange_delete(name, if_unused=if_unused)
            self._reply(no_wait, methods.EXCHANGE_DELETE_OK, [])
        elif method == methods.EXCHANGE_BIND:
            _, destination, source, routing_key, no_wait, arguments = fields
            core.exchange_bind(destination, source, routing_key, arguments)
            self._reply(no_wait, methods.EXCHANGE_BIND_OK, [])
        elif method == methods.EXCHANGE_UNBIND:
            _, destination, source, routing_key, no_wait, arguments = fields
            core.exchange_unbind(destination, source, routing_key, arguments)
            self._reply(no_wait, methods.EXCHANGE_UNBIND_OK, [])
        else:
            raise _unimplemented()

    def _control(self, method: int, fields: list[Any]) -> None:
        core = self.core
        if method == methods.CONFIRM_SELECT:
            core.confirm_select()
            self._reply(fields[0], methods.CONFIRM_SELECT_OK, [])
        elif method == methods.TX_SELECT:
            core.tx_select()
            self._send(methods.TX_SELECT_OK, [])
        elif method == methods.TX_COMMIT:
            core.tx_commit()
            self._send(methods.TX_COMMIT_OK, [])
        elif method == methods.TX_ROLLBACK:
            core.tx_rollback()
            self._send(methods.TX_ROLLBACK_OK, [])
        elif method == methods.CHANNEL_FLOW:
            core.flow(fields[0])
            self._send(methods.CHANNEL_FLOW_OK, fields)
        elif method == methods.ACCESS_REQUEST:
            self._send(methods.ACCESS_REQUEST_OK, [1])
        elif method == methods.CHANNEL_OPEN:
            raise AmqpError(CHANNEL_ERROR, "second 'channel.open' seen")
        else:
            raise _unimplemented()

    def _reply(self, no_wait: bool, method: int, fields: list[object]) -> None:
        if not no_wait:
            self._send(method, fields)

    def _reply_first(self, start: i64, no_wait: bool, method: int, fields: list[object]) -> None:
        """A real channel answers before it hears from its queues: of deliveries, or of cancelled consumers."""
        if not no_wait and not self.closing:
            self._output.method_at(start, self.number, method, fields)

    def _send(self, method: int, fields: list[object]) -> None:
        if not self.closing:
            self._output.method(self.number, method, fields)

    def _send_message(
        self, method: int, fields: list[object], properties: dict[str, Any], body: bytes
    ) -> None:
        if self.closing:
            return
        try:
            self._output.message(self.number, method, fields, properties, body)
        except AmqpError as error:  # it must not unwind through the core
            self._shared.on_failure(error)


def _size_of(method: int, fields: list[Any]) -> int:
    """About the memory that a waiting call takes."""
    return 500 + (len(fields[3]) if method == methods.BASIC_PUBLISH else 0)


def _unimplemented() -> AmqpError:
    return AmqpError(COMMAND_INVALID, "unimplemented method")
