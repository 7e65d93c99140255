"""Deliveries that wait for a SimPy process, and processes that wait for a delivery."""

from collections import deque
from typing import Any, Final, final

from rabbitsim.broker.events import Listeners
from rabbitsim.virtual_time.alarm import Arrival
from rabbitsim.virtual_time.driver import Driver

Delivery = Any  # (method, properties, body); as a typed tuple, mypyc would take it apart and copy it
NOTHING: Final[Delivery] = (None, None, None)


@final
class Inbox:
    """The client's buffer for one consumer. The oldest message goes to the oldest waiting event."""

    def __init__(self, driver: Driver, auto_ack: bool) -> None:
        self.auto_ack = auto_ack
        self.deliveries: deque[Delivery] = deque()
        self.waiting: deque[Arrival] = deque()
        self.ended = False
        self._driver: Final = driver
        self._error: Exception | None = None

    def get(self) -> Arrival:
        """An event for the next delivery."""
        event: Arrival = Arrival()
        event.env = self._driver.env
        listeners = Listeners()
        listeners.inbox = self
        listeners.event = event
        event.callbacks = listeners
        self.enlist(event)
        return event

    def enlist(self, event: Arrival) -> None:
        self.waiting.append(event)
        self.hand_out()

    def withdraw(self, event: Arrival) -> None:
        if event in self.waiting:
            self.waiting.remove(event)

    def give_up(self, event: Arrival) -> None:
        """End the wait of `event` empty-handed, unless it is over."""
        if not event.triggered:
            self.withdraw(event)
            event.succeed(NOTHING)

    def put_back(self, delivery: Delivery) -> None:
        if delivery is not NOTHING:
            self.deliveries.appendleft(delivery)
            self.hand_out()

    def end(self, error: Exception | None) -> None:
        """No more will come. After what is left, `hand_out` gives `error`, or else nothing."""
        self.ended, self._error = True, error

    def hand_out(self) -> None:
        waiting = self.waiting
        while self.deliveries and waiting:
            self._driver.succeed(waiting.popleft(), self.deliveries.popleft())
        while self.ended and waiting:
            if self._error is None:
                waiting.popleft().succeed(NOTHING)
            else:
                waiting.popleft().fail(self._error)
