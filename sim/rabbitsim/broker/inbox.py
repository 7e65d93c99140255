"""Deliveries that wait for a SimPy process, and processes that wait for a delivery."""

from collections import deque
from typing import Any, Final, final

import simpy

from rabbitsim.broker.events import Listeners

Delivery = Any  # (method, properties, body); as a typed tuple, mypyc would take it apart and copy it
NOTHING: Final[Delivery] = (None, None, None)


@final
class Inbox:
    """The client's buffer for one consumer. The oldest message goes to the oldest waiting event."""

    def __init__(self, env: simpy.Environment, auto_ack: bool) -> None:
        self.auto_ack = auto_ack
        self.deliveries: deque[Delivery] = deque()
        self.waiting: deque[simpy.Event] = deque()
        self.ended = False
        self._env = env
        self._error: Exception | None = None

    def get(self) -> simpy.Event:
        """An event for the next delivery."""
        event = simpy.Event(self._env)
        listeners = Listeners()
        listeners.inbox = self
        listeners.event = event
        event.callbacks = listeners
        self.enlist(event)
        return event

    def enlist(self, event: simpy.Event) -> None:
        self.waiting.append(event)
        self.hand_out()

    def withdraw(self, event: simpy.Event) -> None:
        if event in self.waiting:
            self.waiting.remove(event)

    def give_up(self, event: simpy.Event) -> None:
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
            waiting.popleft().succeed(self.deliveries.popleft())
        while self.ended and waiting:
            if self._error is None:
                waiting.popleft().succeed(NOTHING)
            else:
                waiting.popleft().fail(self._error)
