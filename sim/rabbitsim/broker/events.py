"""The subclasses of SimPy's and Python's own types that the compiled modules need and cannot hold."""

from __future__ import annotations

from typing import TYPE_CHECKING

import simpy

from rabbitsim.virtual_time.alarm import Arrival, Listener

if TYPE_CHECKING:
    from rabbitsim.broker.inbox import Inbox


class Listeners(list[Listener]):
    """The callbacks of an event that waits for a delivery.

    They tell when the process stops waiting, after an interrupt or `event | timeout`. Left in line, the
    event would swallow the next message.
    """

    __slots__ = ("event", "inbox")
    event: Arrival
    inbox: Inbox

    def remove(self, callback: Listener) -> None:
        super().remove(callback)
        if self:
            return
        if self.event.triggered:
            self.append(self._give_back)
        else:
            self.inbox.withdraw(self.event)
            self._hand_over(_Dormant())

    def _give_back(self, event: simpy.Event) -> None:
        if len(self) == 1:
            event.defused = True
            if event.ok:
                self.inbox.put_back(event.value)

    def _hand_over(self, successor: Listeners) -> None:
        successor.inbox, successor.event = self.inbox, self.event
        self.event.callbacks = successor


class _Dormant(Listeners):
    """Puts an abandoned event back in line if a process waits on it again."""

    __slots__ = ()

    def append(self, callback: Listener) -> None:
        self._hand_over(Listeners([callback]))
        if not self.event.triggered:
            self.inbox.enlist(self.event)
