"""The receiving half of a SimPy channel: what the core sends becomes events and callbacks."""

from collections import deque
from collections.abc import Callable, Generator
from functools import partial
from typing import Any, Final, final

import simpy
from mypy_extensions import i64
from pika import exceptions, frame
from pika.adapters.blocking_connection import ReturnedMessage
from pika.spec import Basic

from rabbitsim.broker.inbox import Delivery, Inbox
from rabbitsim.broker.values import pika_properties
from rabbitsim.core import NO_ROUTE, AmqpError, Client, Envelope, Message
from rabbitsim.virtual_time.driver import Driver

CHANNEL_NUMBER: Final = 1
Callback = Callable[..., object]


def pika_error(error: AmqpError) -> Exception:
    kind = (
        exceptions.ConnectionClosedByBroker if error.closes_connection else exceptions.ChannelClosedByBroker
    )
    return kind(error.code, error.text)


@final
class Receiver(Client):
    """The core calls this in the middle of its work, so user code runs later, from an event."""

    def __init__(self, driver: Driver, channel: object, release: Callable[[], None]) -> None:
        self.inboxes: dict[str, Inbox] = {}  # by consumer tag
        self.callbacks: dict[str, Callback] = {}  # by consumer tag, for those that have one
        self.on_returned: list[Callback] = []
        self.on_cancelled: list[Callback] = []
        self.starting: Callable[[str], None] | None = None  # registers the consumer that is being started
        self.confirming = False
        self.unconfirmed: Exception | None = None  # why the latest publish was not confirmed
        self.closed = False
        self.unheard: Exception | None = None  # why the broker closed the channel, until the user is told
        self._driver = driver
        self._channel = channel
        self._release = release
        self._calls: deque[Callable[[], object]] = deque()
        self._calls_scheduled = False
        self._returned: list[Any] = []

    def follows_failover(self) -> bool:
        return True

    def on_consume_ok(self, consumer_tag: str) -> None:
        assert self.starting is not None
        self.starting(consumer_tag)

    def on_deliver(self, consumer_tag: str, delivery_tag: i64, message: Message) -> None:
        envelope = message.envelope
        method = Basic.Deliver(
            consumer_tag, delivery_tag, message.redelivered, envelope.exchange, envelope.routing_key
        )
        inbox = self.inboxes[consumer_tag]
        inbox.deliveries.append((method, pika_properties(envelope.plain, message.headers()), envelope.body))
        if inbox.waiting:
            self._driver.show(inbox.hand_out)
        elif consumer_tag in self.callbacks:
            self._call_soon(partial(self._deliver, inbox, self.callbacks[consumer_tag]))

    def on_cancel(self, consumer_tag: str) -> None:
        self._end(consumer_tag, exceptions.ConsumerCancelled())
        for callback in self.on_cancelled:
            self._call_soon(partial(callback, frame.Method(CHANNEL_NUMBER, Basic.Cancel(consumer_tag, True))))

    def on_return(self, envelope: Envelope) -> None:
        method = Basic.Return(NO_ROUTE, "NO_ROUTE", envelope.exchange, envelope.routing_key)
        returned = (method, pika_properties(envelope.plain, envelope.own_headers), envelope.body)
        if self.confirming:
            self._returned.append(ReturnedMessage(*returned))
        for callback in self.on_returned:
            self._call_soon(partial(callback, self._channel, *returned))

    def on_confirm(self, sequence_number: i64, accepted: bool) -> None:
        returned, self._returned = self._returned, []
        if not accepted:
            self.unconfirmed = exceptions.NackError(returned)
        elif returned:
            self.unconfirmed = exceptions.UnroutableError(returned)

    def on_close(self, error: AmqpError) -> None:
        if not self.closed:
            self.shut(pika_error(error))
            self._call_soon(self._release)

    def shut(self, error: Exception | None) -> None:
        """The channel is closed. Whoever waits on it is told why, or else the next caller is."""
        self.closed = True
        waited_on = any(inbox.waiting for inbox in self.inboxes.values())
        self.unheard = None if waited_on else error
        for consumer_tag in list(self.inboxes):
            self.drop(consumer_tag, error)

    def drop(self, consumer_tag: str, error: Exception | None = None) -> list[Delivery]:
        """Forget a consumer, and return the deliveries that user code has not seen."""
        deliveries = self.inboxes[consumer_tag].deliveries
        unseen = list(deliveries)
        deliveries.clear()
        self._end(consumer_tag, error)
        return unseen

    def _end(self, consumer_tag: str, error: Exception | None) -> None:
        self.callbacks.pop(consumer_tag, None)
        inbox = self.inboxes.pop(consumer_tag)
        inbox.end(error)
        if inbox.waiting:
            self._driver.show(inbox.hand_out)

    def _deliver(self, inbox: Inbox, callback: Callback) -> object:
        if inbox.deliveries and not self.closed:
            return callback(self._channel, *inbox.deliveries.popleft())
        return None

    def _call_soon(self, call: Callable[[], object]) -> None:
        self._calls.append(call)
        if not self._calls_scheduled:
            self._calls_scheduled = True
            self._driver.show(self._schedule_calls)

    def _schedule_calls(self) -> None:
        self._driver.env.timeout(0).callbacks.append(self._run_calls)

    def _run_calls(self, _: simpy.Event) -> None:
        self._driver.in_callback = True
        try:
            for _turn in range(len(self._calls)):
                result = self._calls.popleft()()
                if isinstance(result, Generator):
                    self._driver.env.process(result)
        finally:
            self._driver.in_callback = False
            self._calls_scheduled = bool(self._calls)
            if self._calls:
                self._schedule_calls()
