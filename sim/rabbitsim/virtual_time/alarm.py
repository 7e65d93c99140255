"""The events that the driver needs, and our only use of SimPy's private fields. Compiled code cannot hold them."""

from collections.abc import Callable
from typing import Any

import simpy

Listener = Callable[[simpy.Event], None]


class _Unfilled(simpy.Event):
    """Its maker sets `env` and `callbacks`. That is several times quicker than SimPy's constructor."""

    __init__: Any = object.__init__
    callbacks: Any


class Alarm(_Unfilled):
    """A timeout that can be given a priority. SimPy has none."""

    _ok = True
    _value = None


class Arrival(_Unfilled):
    """An event that the broker makes succeed."""

    def happen(self, value: object) -> None:
        """`succeed`, and the step of the environment that would follow, for an event with one callback."""
        self._ok, self._value = True, value
        callback = self.callbacks[0]
        self.callbacks = None
        callback(self)
