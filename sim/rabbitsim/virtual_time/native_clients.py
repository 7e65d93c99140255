"""Clients that are written in C or Rust. No stand-in sees their sockets, so they are refused by name.

Those that are installed are imported now. A test may be the first to import one, as kombu does when it connects.
"""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

from rabbitsim.virtual_time.network import Network
from rabbitsim.virtual_time.patching import StandIn

__tracebackhide__ = True

_HARMLESS = ("fileno", "_close", "_channel_close", "dispose")
_KOMBU_HINT = " kombu and Celery choose librabbitmq if it is installed, unless the URL begins with pyamqp://."


def _installed(name: str) -> ModuleType | None:
    try:
        return import_module(name)
    except ImportError:
        return None


def _refused(client: str, real: Callable[..., Any], hint: str = "") -> Callable[..., Any]:
    def stand_in(*arguments: Any, **named: Any) -> Any:
        if Network.active is not None:
            Network.active.refuse_foreign(client, hint)
        return real(*arguments, **named)

    return stand_in


def _every_method(client: str, kind: type, hint: str = "") -> list[StandIn]:
    """Not only the one that connects, since a connection may be older than the test."""
    return [
        StandIn(kind, name, _refused(client, method, hint))
        for name, method in vars(kind).items()
        if callable(method) and not name.startswith("__") and name not in _HARMLESS
    ]


def _refused_class(client: str, kind: type) -> type:
    """For one that connects when it is made. A native `__new__` cannot be replaced and put back."""
    make = _refused(client, kind)
    return type(kind.__name__, (), {"__new__": lambda _, *arguments, **named: make(*arguments, **named)})


FUNCTIONS: list[StandIn] = []
METHODS: list[StandIn] = []
if librabbitmq := _installed("_librabbitmq"):
    METHODS += _every_method("librabbitmq", librabbitmq.Connection, _KOMBU_HINT)
if amqp_rs := _installed("amqp_rs"):
    METHODS += _every_method("amqp_rs", amqp_rs.AsyncEventbus)
    FUNCTIONS.append(StandIn(amqp_rs, "AsyncEventbus", _refused_class("amqp_rs", amqp_rs.AsyncEventbus)))
if uamqp := _installed("uamqp"):
    METHODS.append(StandIn(uamqp.Connection, "__init__", _refused("uamqp", uamqp.Connection.__init__)))
