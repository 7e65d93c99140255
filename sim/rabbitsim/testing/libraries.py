"""The little that client libraries need beyond the standard library's boundary."""

import asyncio
import logging
import math
import select
import sys
import threading
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from traceback import walk_stack
from typing import Any

import pika.heartbeat
from pika.adapters import BaseConnection, select_connection

from rabbitsim.virtual_time.network import Network
from rabbitsim.virtual_time.patching import StandIn, replaced
from rabbitsim.virtual_time.polling import Poll

__tracebackhide__ = True


class _NoHeartbeats:
    """`HeartbeatsWhilePolling` sends them."""

    def __init__(self, *_: object) -> None:
        pass

    def received(self) -> None:
        pass

    def stop(self) -> None:
        pass


def _longest_poll_s(poller: Any) -> float:
    is_older_than_the_test = hasattr(poller, "_poll") and not isinstance(poller._poll, Poll)
    return 5 if is_older_than_the_test else math.inf


# An idle pika wakes every five seconds and for heartbeats. That would slow a long test, and hide an endless wait.
QUIET_PIKA = [
    StandIn(pika.heartbeat, "HeartbeatChecker", _NoHeartbeats),
    StandIn(select_connection._PollerBase, "_MAX_POLL_TIMEOUT", property(_longest_poll_s)),
]


@contextmanager
def hooked(network: Network) -> Iterator[None]:
    blocking: weakref.WeakSet[Any] = weakref.WeakSet()
    initialise = pika.BlockingConnection.__init__

    @wraps(initialise)
    def noting(self: Any, *arguments: Any, **named: Any) -> None:
        initialise(self, *arguments, **named)
        blocking.add(self)

    initialise_base = BaseConnection.__init__

    @wraps(initialise_base)
    def refusing_gevent(self: Any, *arguments: Any, **named: Any) -> None:
        # Inside gevent's loop an error would only be printed, and the test would hang.
        if any(kind.__name__ == "GeventConnection" for kind in type(self).__mro__):
            network.refuse_foreign("gevent")
        initialise_base(self, *arguments, **named)

    stand_ins = [
        StandIn(BaseConnection, "__init__", refusing_gevent),
        StandIn(pika.BlockingConnection, "__init__", noting),
        _warning_of_shared_connections(network),
        StandIn(
            select_connection,
            "SELECT_TYPE",
            select_connection.SELECT_TYPE or ("poll" if hasattr(select, "poll") else None),
        ),  # kqueue is not simulated
    ]
    if transport := sys.modules.get("amqp.transport"):
        # py-amqp keeps its socket's `sendall`, so an older connection would get past the guard.
        write = transport.TCPTransport.write

        def guarded_write(self: Any, data: bytes) -> None:
            if self.sock is not None and self.sock.fileno() not in network.pipes:
                network.guard(self.sock, data)
            write(self, data)

        stand_ins.append(StandIn(transport.TCPTransport, "write", guarded_write))
    if uvloop := sys.modules.get("uvloop"):  # its sockets are not Python's, so no guard sees them
        create_connection = uvloop.Loop.create_connection

        def guarded_create(self: Any, factory: Any, host: Any = None, port: Any = None, **named: Any) -> Any:
            if host is not None and network.leads_to_broker(port):
                network.refuse_foreign("uvloop")
            return create_connection(self, factory, host, port, **named)

        stand_ins.append(StandIn(uvloop.Loop, "create_connection", guarded_create))
    try:
        with replaced(stand_ins):
            yield
    finally:
        # Code that keeps a connection for later asks `is_open`, and pika finds out only when it is used.
        with no_logs():
            for connection in list(blocking):
                with suppress(Exception):
                    connection.close()
            forget_connections()


def _warning_of_shared_connections(network: Network) -> StandIn:
    """Threads take turns here, so the race that corrupts a shared connection in production never happens."""
    flush = pika.BlockingConnection._flush_output  # every call that writes or waits goes through it
    inside: dict[int, threading.Thread] = {}  # by connection
    warned: weakref.WeakSet[Any] = weakref.WeakSet()

    def flushing(self: Any, *waiters: Any) -> None:
        thread = threading.current_thread()
        if (other := inside.get(id(self))) is None:
            inside[id(self)] = thread
            try:
                return flush(self, *waiters)
            finally:
                del inside[id(self)]
        # The test may reach into a worker's connection, for example to stop it.
        if thread not in (other, network.scheduler.main.thread) and self not in warned:
            warned.add(self)
            warnings.warn(
                f"The thread {thread.name!r} used a pika BlockingConnection while {other.name!r} was waiting in it. "
                "pika is not thread-safe, so in production this breaks the connection now and then. Pass the call to "
                "connection.add_callback_threadsafe(), or give each thread its own connection.",
                RuntimeWarning,
                stacklevel=_level_of_pikas_caller(),
            )
        return flush(self, *waiters)

    return StandIn(pika.BlockingConnection, "_flush_output", flushing)


def _level_of_pikas_caller() -> int:
    packages = (f.f_globals.get("__name__", "").partition(".")[0] for f, _ in walk_stack(sys._getframe(1)))
    return next((level for level, name in enumerate(packages, 1) if name not in ("pika", "rabbitsim")), 1)


@contextmanager
def no_logs() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(level)


def declares_again_on_reconnect(package: str) -> bool:
    """Whether the client that is connecting now believes its queues to exist until it loses the connection."""
    if package != "aiormq":
        return package == "amqp" and any(
            f.f_globals.get("__package__") == "kombu" for f, _ in walk_stack(None)
        )
    return "aio_pika.robust_connection" in sys.modules and any(
        type(owner).__name__ == "RobustConnection" and owner.transport is None
        for task in asyncio.all_tasks()
        if (frame := getattr(task.get_coro(), "cr_frame", None)) and (owner := frame.f_locals.get("self"))
    )


def forget_connections() -> None:
    """Empty the pools in which kombu and Celery keep connections, with what they believe to be declared."""
    if pools := sys.modules.get("kombu.pools"):
        pools.reset()
    if state := sys.modules.get("celery._state"):
        for app in state._get_active_apps():
            app._after_fork()
            vars(app._local).clear()
            app._backend_cache = None if hasattr(app.backend, "result_consumer") else app._backend_cache
