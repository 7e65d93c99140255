"""The sending half of a SimPy channel: calls into the core, on time and with pika's exceptions."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Final, final

from pika import exceptions

from rabbitsim.broker.inbox import Inbox
from rabbitsim.broker.receiver import Receiver, pika_error
from rabbitsim.broker.values import body_bytes, core_properties, short_string, unsigned
from rabbitsim.core import AmqpError, Connection, Table
from rabbitsim.virtual_time.alarm import Arrival
from rabbitsim.virtual_time.driver import Driver

_LAST_TAG: Final = 2**60


@final
class Port:
    """What every message goes through has a method of its own, to stay in compiled code. The rest uses `call`."""

    def __init__(self, driver: Driver, connect: Callable[[], Connection], channel: object) -> None:
        self._driver = driver
        driver.sync()
        try:
            self._connection = connect()
        except AmqpError as error:
            raise exceptions.AMQPConnectionError(error.text) from None
        self.receiver = Receiver(driver, channel, self.release)
        self._connection.on_forced_close = self._on_forced_close
        self._connection.on_unblocked = self._on_unblocked
        self._unread: deque[tuple[Callable[..., Any], tuple[Any, ...]]] = deque()  # while it is blocked
        self.core = self._connection.channel(self.receiver)
        self.inboxes: dict[str, Inbox] = {}  # by queue, for the consumers that have no callback

    def enter(self) -> None:
        """Catch up with the environment, and raise if the channel is closed."""
        self._driver.sync()
        receiver = self.receiver
        if receiver.closed:
            error, receiver.unheard = receiver.unheard, None
            raise error or exceptions.ChannelWrongStateError("Channel is closed.")

    def call(self, method: Callable[..., Any], *arguments: object, nowait: object = False) -> Any:
        self.enter()
        if self._connection.blocked:
            if not nowait:
                raise self._give_up_waiting()
            self._unread.append((method, arguments))
            return None
        try:
            result = method(*arguments)
        except AmqpError as refusal:
            error = self._close_on(refusal)
            if not nowait:
                raise error from None
            self.receiver.unheard = error
            return None
        self._driver.arm()
        return result

    def send(self, method: Callable[..., Any], *arguments: object) -> None:
        """For a method that has no answer, so that it can wait unread."""
        self.call(method, *arguments, nowait=self._connection.blocked)

    def publish(
        self, exchange: object, routing_key: object, body: object, properties: object, mandatory: object
    ) -> None:
        self.enter()
        name, key = short_string(exchange, "exchange"), short_string(routing_key, "routing_key")
        table, data = core_properties(properties), body_bytes(body)
        if not self._connection.admits_publish():
            if self.receiver.confirming:
                raise self._give_up_waiting()
            self._unread.append((self._publish, (name, key, table, data, bool(mandatory))))
            return
        try:
            self.core.basic_publish(name, key, table, data, mandatory=bool(mandatory))
        except AmqpError as refusal:
            raise self._close_on(refusal) from None
        self._driver.arm()
        unconfirmed = self.receiver.unconfirmed
        if unconfirmed is not None:
            self.receiver.unconfirmed = None
            raise unconfirmed

    def ack(self, delivery_tag: object, multiple: object) -> None:
        self.enter()
        if self._connection.blocked:
            self.send(partial(self.core.basic_ack, multiple=bool(multiple)), tag_number(delivery_tag))
            return
        try:
            self.core.basic_ack(tag_number(delivery_tag), multiple=bool(multiple))
        except AmqpError as refusal:
            raise self._close_on(refusal) from None
        self._driver.arm()

    def next_delivery(self, queue: object, auto_ack: object) -> Arrival | None:
        """None if there is no consumer to wait on."""
        self.enter()
        inbox = self.inboxes.get(short_string(queue, "queue"))
        if inbox is None or (inbox.ended and not inbox.deliveries):
            return None
        if auto_ack and not inbox.auto_ack:
            raise ValueError(f"this channel already consumes from {queue!r} without auto_ack")
        return inbox.get()

    def release(self) -> None:
        """Close the connection, if the broker has not."""
        self._driver.sync()
        if self._connection.blocked:
            self._unread.append((self._connection.close, ()))
        else:
            self._connection.close()
        self._driver.arm()

    def _publish(
        self, exchange: str, routing_key: str, properties: Table, body: bytes, mandatory: bool
    ) -> None:
        self.core.basic_publish(exchange, routing_key, properties, body, mandatory=mandatory)

    def _on_unblocked(self) -> None:
        while self._unread and self.core.is_open:
            method, arguments = self._unread[0]
            if method == self._publish and not self._connection.admits_publish():
                return
            self._unread.popleft()
            try:
                method(*arguments)
            except AmqpError as refusal:
                self._connection.force_close(refusal)

    def _on_forced_close(self, error: AmqpError) -> None:
        for method, arguments in self._unread:
            if method == self._publish:
                with suppress(AmqpError):
                    self.core.lose_publish(*arguments[:-1])
        self._unread.clear()
        if self._connection.was_reset and not self.receiver.closed:
            self.receiver.shut(exceptions.StreamLostError(error.reason))
        self.receiver.on_close(error)

    def _give_up_waiting(self) -> Exception:
        """A SimPy channel cannot wait for an answer, so it does as pika with a `blocked_connection_timeout` of 0."""
        error: Exception = exceptions.ConnectionBlockedTimeout("the memory alarm has blocked this connection")
        self.receiver.shut(error)
        self.receiver.unheard = None
        self._connection.drop()
        self._driver.arm()
        return error

    def _close_on(self, refusal: AmqpError) -> Exception:
        error = pika_error(refusal)
        self.receiver.shut(error)
        self.receiver.unheard = None
        self.release()
        return error


def tag_number(delivery_tag: object) -> int:
    return unsigned(delivery_tag, _LAST_TAG, "delivery_tag")
