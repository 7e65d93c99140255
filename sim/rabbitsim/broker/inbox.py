"""Deliveries that wait for a SimPy process, and the events on which processes wait for them."""

from collections import deque
from collections.abc import Callable
from typing import Any

import simpy

Delivery = tuple[Any, Any, Any]  # method, properties, body
NOTHING: Delivery = (None, None, None)


class Inbox:
    """The client's buffer for one consumer. Oldest message to oldest waiting event."""

    def __init__(self, env: simpy.Environment, consumer_tag: str, auto_ack: bool) -> None:
        self.env = env
        self.consumer_tag = consumer_tag
        self.auto_ack = auto_ack
        self.deliveries: deque[Delivery] = deque()
        self.waiting: deque[simpy.Event] = deque()
        self.ended = False
        self._error: Exception | None = None

    def get(self) -> simpy.Event:
        event = simpy.Event(self.env)
        listeners = event.callbacks = _Listeners()
        listeners.inbox, listeners.event = self, event
        if self.deliveries and not self.waiting:
            return event.succeed(self.deliveries.popleft())
        self.waiting.append(event)
        if self.ended:
            self.hand_out()
        return event

    def give_up(self, event: simpy.Event) -> None:
        """End the wait of `event` empty-handed, unless it is over."""
        if not event.triggered:
            if event in self.waiting:
                self.waiting.remove(event)
            event.succeed(NOTHING)

    def end(self, error: Exception | None) -> None:
        """No more will come. After what is left, `hand_out` gives `error`, or else nothing."""
        self.ended, self._error = True, error

    def hand_out(self) -> None:
        waiting = self.waiting
        while waiting and self.deliveries:
            waiting.popleft().succeed(self.deliveries.popleft())
        while waiting and self.ended:
            if self._error is None:
                waiting.popleft().succeed(NOTHING)
            else:
                waiting.popleft().fail(self._error)


class _Listeners(list[Callable[[simpy.Event], None]]):
    """An event's callbacks. They tell when a process stops waiting, after an interrupt or `event | timeout`.

    Left in line, such an event would swallow the next message.
    """

    __slots__ = ("event", "inbox")
    event: simpy.Event
    inbox: Inbox

    def remove(self, callback: Callable[[simpy.Event], None]) -> None:
        super().remove(callback)
        if self:
            return
        event = self.event
        if event.triggered:
            self.append(self._give_back)
        else:
            self.inbox.waiting.remove(event)
            dormant = event.callbacks = _Dormant()
            dormant.inbox, dormant.event = self.inbox, event

    def _give_back(self, event: simpy.Event) -> None:
        if len(self) == 1:
            event.defused = True
            if event.ok and event.value is not NOTHING:
                self.inbox.deliveries.appendleft(event.value)  # type: ignore[arg-type]
                self.inbox.hand_out()


class _Dormant(_Listeners):
    """Puts an abandoned event back in line if a process waits on it again."""

    __slots__ = ()

    def append(self, callback: Callable[[simpy.Event], None]) -> None:
        event, inbox = self.event, self.inbox
        listeners = event.callbacks = _Listeners([callback])
        listeners.inbox, listeners.event = inbox, event
        if not event.triggered:
            inbox.waiting.append(event)
            inbox.hand_out()
