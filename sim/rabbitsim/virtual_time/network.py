"""Which sockets lead to the test's broker, and the guard that keeps AMQP off all others."""

from __future__ import annotations

import socket
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from rabbitsim.virtual_time.scheduler import Scheduler
from rabbitsim.virtual_time.tasks import Task, calling_package, current, here, never

__tracebackhide__ = True

AMQP_PORTS = (5672, 5671)
# Whatever address these dial is a broker's. kombu, Celery, aio-pika, FastStream, Dramatiq and Taskiq use them.
AMQP_PACKAGES = frozenset({"pika", "amqp", "aiormq", "amqpstorm", "rabbitpy", "aioamqp"})
_FRAME_KINDS = (1, 8)  # a method or a heartbeat
_FREE_REFUSALS = 20
_FRAME_END = 0xCE


class Escaped(RuntimeError):
    """Code under test tried to talk AMQP to something other than the test's broker."""


class Pipe(Protocol):
    """The client's end of a connection to the broker."""

    found_nothing: bool  # the last thing sent was a `basic.get` that gets no message

    def send(self, data: bytes) -> None:
        """Raises `ConnectionError` once the connection is reset."""

    def receive(self, size: int) -> bytes:
        """For when it is `readable`. No bytes mean that the broker has closed it."""

    def put_back(self, data: bytes) -> None:
        """Have what was just received come again."""

    def readable(self) -> bool: ...
    def writable(self) -> bool: ...

    def watch(self, change: int) -> None:
        """One more thread, or one fewer, waits for it in a poll."""

    def close(self) -> None: ...


class Call(NamedTuple):
    """Who opens a connection, and to where."""

    task: Task
    package: str
    host: str
    port: int


class Network:
    """`dial` opens a pipe or raises `ConnectionRefusedError`. `fail` fails the test."""

    active: Network | None = None

    def __init__(
        self, scheduler: Scheduler, dial: Callable[[Call], Pipe], fail: Callable[[BaseException], None]
    ) -> None:
        self.scheduler = scheduler
        self.pipes: dict[int, Pipe] = {}  # by file descriptor: of a TCP socket that is never connected
        self.addresses: dict[int, Any] = {}
        self.served: weakref.WeakSet[socket.socket] = weakref.WeakSet()  # the server's ends of connections
        self.own_ports: set[int] = set()  # pika 1.3 listens, and connects to itself, to wake its loop
        self._dial = dial
        self._fail = fail
        self._owners: dict[int, weakref.ref[socket.socket]] = {}
        self._hosts: dict[str, str] = {}  # by the addresses made up for them

    def task(self) -> Task:
        """The caller's task. A thread that uses the broker takes turns from then on, whenever it was started."""
        self.scheduler.signs_of_life += 1
        return current() or self.scheduler.join_in()

    def leads_to_broker(self, port: object) -> bool:
        return not (here.exempt or port in self.own_ports) and (
            str(port) in map(str, AMQP_PORTS) or calling_package() in AMQP_PACKAGES
        )

    def resolve(self, host: str) -> str:
        """A loopback address that stands for `host`. No name server is asked."""
        known = next((address for address, name in self._hosts.items() if name == host), None)
        address = known or f"127.56.72.{len(self._hosts) % 250 + 1}"
        self._hosts[address] = host
        return address

    def connect(self, sock: socket.socket, address: Any) -> None:
        host = self._hosts.get(address[0], address[0])
        if loop := _foreign_loop():
            self.refuse_foreign(loop)
        task = self.task()
        task.check_alive()
        task.uses_broker = True
        try:
            pipe = self._dial(Call(task, calling_package(), host, address[1]))
        except ConnectionRefusedError:
            self._slow_down(task)
            raise
        self.pipes[sock.fileno()], self.addresses[sock.fileno()] = pipe, address
        self.belongs_to(sock)

    def _slow_down(self, task: Task) -> None:
        """A loop that reconnects without a pause would stop the clock, and the broker would never come back."""
        timeline = self.scheduler.timeline
        if not timeline.stepping and (excess := task.refusals.pause_us(timeline.now_us(), _FREE_REFUSALS)):
            task.wait(
                never, timeline.now_us() + min(1000 << min(excess, 10), 1_000_000), "the broker to start"
            )
        task.refusals.last_seen = timeline.now_us()

    def belongs_to(self, sock: socket.socket) -> None:
        """If `sock` is collected unclosed, the connection stays open: the collector's timing must not show."""
        fd = sock.fileno()
        self._owners[fd] = weakref.ref(sock, lambda _: self.pipes.pop(fd, None))

    def close(self, fd: int) -> None:
        self.task()
        del self._owners[fd]
        self.pipes.pop(fd).close()

    def guard(self, sock: socket.socket | None, data: Any) -> None:
        """Fail the test if `data`, which is bound for a real socket, is AMQP."""
        if here.exempt or (isinstance(sock, socket.socket) and sock in self.served):
            return
        peer: Any = None
        with suppress(OSError, AttributeError):
            peer = socket.SocketType.getpeername(sock)  # type: ignore[arg-type]
        where = f"{peer[0]}:{peer[1]}" if isinstance(peer, tuple) else "a real socket"
        start = bytes(memoryview(data).cast("B")[:8])
        if start[:4] == b"AMQP" and start[4:5] < b"\x04":
            self.refuse(
                f"A client tried to open an AMQP connection to {where}, which is not the test's broker. "
                "Only ports 5672 and 5671 are simulated for this client: use one of them in tests."
            )
        if peer != "" and (_starts_with_frame(data) or (isinstance(peer, tuple) and peer[1] in AMQP_PORTS)):
            self.refuse(
                f"A client tried to write to {where} on an AMQP connection that was opened before the test's "
                "broker started: on import, or by a fixture of wider scope. Open it inside the test, or share "
                "one broker among the tests with a fixture that yields from simulated_broker()."
            )

    def refuse_foreign(self, module: str, hint: str = "") -> None:
        self.refuse(
            f"A client tried to reach a broker through {module.partition('.')[0]}, whose sockets and clock "
            f"cannot be simulated. In tests, use Python's own sockets, and threads or asyncio's own loop.{hint}"
        )

    def refuse(self, why: str) -> None:
        error = Escaped(f"{why} Nothing was sent.")
        self._fail(error)
        raise error


def _foreign_loop() -> str | None:
    """The module of the caller's event loop, if that waits in C code, by the real clock."""
    greenlet, asyncio = sys.modules.get("greenlet"), sys.modules.get("asyncio")
    for runner in (greenlet and greenlet.getcurrent(), asyncio and asyncio._get_running_loop()):
        if (module := type(runner).__module__).startswith(("gevent", "uvloop")):
            return module
    return None


def _starts_with_frame(data: Any) -> bool:
    view = memoryview(data).cast("B")
    if len(view) < 8 or view[0] not in _FRAME_KINDS:
        return False
    end = 7 + int.from_bytes(view[3:7])
    return (
        end < len(view) and view[end] == _FRAME_END and (end == 7 if view[0] == 8 else view[7] == 0 < view[8])
    )
