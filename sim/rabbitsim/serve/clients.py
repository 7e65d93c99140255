"""The AMQP sockets: the ports that listen, and each client's bytes to and from its session."""

import asyncio
import contextlib
import logging
import selectors
import socket
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import cast

from rabbitsim.amqp.session import Session

MAX_CONNECTIONS = 1000
BACKLOG_BYTES = 1 << 20
HANDSHAKE_TIMEOUT_S = 10.0  # to open, and again to close
_SHUTDOWN_GRACE_S = 1.0
_MOST_READS = 100  # a client that never stops sending must not block a request
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)

log = logging.getLogger(__name__)


class Clients:
    """Every open socket. `operating` is to be held around whatever may reach the broker."""

    def __init__(self, operating: Callable[[], AbstractContextManager[object]]) -> None:
        self.operating = operating
        self.stirred = asyncio.Event()  # set when frames other than heartbeats come or go
        self.stirred_s = 0.0
        self._sockets: dict[ClientSocket, None] = {}
        self._selector = selectors.DefaultSelector()

    def __iter__(self) -> Iterator["ClientSocket"]:
        return iter(list(self._sockets))

    def __len__(self) -> int:
        return len(self._sockets)

    def add(self, client: "ClientSocket") -> None:
        self._sockets[client] = None
        self._selector.register(client.descriptor, selectors.EVENT_READ, client)

    def remove(self, client: "ClientSocket") -> None:
        if client in self._sockets:
            del self._sockets[client]
            self._selector.unregister(client.descriptor)

    def stir(self) -> None:
        self.stirred_s = time.perf_counter()
        self.stirred.set()

    async def read_what_was_sent(self) -> None:
        """So that a test's request comes after the publishes that it wrote before, though on another socket."""
        for _ in range(_MOST_READS):
            if not self._sockets or all(key.data.session.stalled for key, _ in self._selector.select(0)):
                return
            await asyncio.sleep(0)

    async def dismiss(self) -> None:
        """Say goodbye without telling the broker, which stays as it was for the results."""
        clients = list(self._sockets)
        for client in clients:
            client.dismiss()
        if clients:
            await asyncio.wait([client.gone for client in clients], timeout=_SHUTDOWN_GRACE_S)
        for client in clients:
            client.reset()
        self._selector.close()


class AmqpPort:
    """A node's port. While the node is down it stays bound, and refuses connections."""

    def __init__(self, new_client: Callable[[], "ClientSocket"]) -> None:
        self._new_client = new_client
        self._listeners: list[asyncio.Server] = []
        self.addresses: list[tuple[str, int]] = []

    async def bind(self, host: str, port: int) -> None:
        self._listeners = [await self._bound(host, port)]
        self.addresses = [each.getsockname()[:2] for each in self._listeners[0].sockets]

    async def set_open(self, is_open: bool) -> None:
        if is_open:
            for listener in self._listeners:
                await listener.start_serving()
        elif self._listeners[0].is_serving():
            self.close()
            self._listeners = [await self._bound(*address) for address in self.addresses]

    def close(self) -> None:
        for listener in self._listeners:
            listener.close()

    async def _bound(self, host: str, port: int) -> asyncio.Server:
        return await asyncio.get_running_loop().create_server(
            self._new_client, host, port, start_serving=False
        )


class ClientSocket(asyncio.Protocol):
    """Carries one session's bytes. Output stays in the session, which bounds it, while the socket is full."""

    def __init__(self, clients: Clients, session: Session) -> None:
        self.session = session
        self.connected_at_ms = int(time.time() * 1000)
        self._clients = clients
        self._loop = asyncio.get_running_loop()
        self._writable = True
        self._finished = False  # we have said all that we will
        self._dismissed = False
        self._error_logged = False
        self._activity = 0
        self._handshake_timer: asyncio.TimerHandle | None = None
        self.gone: asyncio.Future[None] = self._loop.create_future()
        session.on_output = self._on_output

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._socket: socket.socket = transport.get_extra_info("socket")
        self.descriptor = self._socket.fileno()
        self.address: tuple[str, int] = transport.get_extra_info("sockname")[:2]
        self.peer: tuple[str, int] = (transport.get_extra_info("peername") or ("", 0))[:2]
        if len(self._clients) >= MAX_CONNECTIONS:
            self._give_up(f"there are already {MAX_CONNECTIONS} connections")
        else:
            self._clients.add(self)
            self._time_handshake()

    def data_received(self, data: bytes) -> None:
        if not self._finished:
            with self._clients.operating():
                self.session.receive(data)
            self._flush()
            if hasattr(socket, "TCP_QUICKACK") and not self._finished:
                # Else a client that uses Nagle's algorithm holds its next frames for 40 ms, and seems quiet.
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def connection_lost(self, error: Exception | None) -> None:
        self._finished = True
        self._clients.remove(self)
        self.gone.set_result(None)
        if self._handshake_timer is not None:
            self._handshake_timer.cancel()
        if not self._dismissed:
            with self._clients.operating():
                if error is not None and self.session.blocked:
                    self.session.drop()  # a write has failed, which is how RabbitMQ finds out too
                else:
                    self.session.connection_lost()
            self._clients.stir()

    def pause_writing(self) -> None:
        self._writable = False

    def resume_writing(self) -> None:
        self._writable = True
        self._loop.call_soon(self._flush)

    def dismiss(self) -> None:
        self._dismissed = self._error_logged = True
        self.session.announce_shutdown()
        self._finish()

    def reset(self) -> None:
        self._finished = True
        with contextlib.suppress(OSError):  # it is closed already
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self._transport.abort()

    def note_activity(self) -> None:
        if self._activity != self.session.activity:
            self._activity = self.session.activity
            self._clients.stir()

    def _on_output(self) -> None:
        self.note_activity()
        self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        session = self.session
        self.note_activity()
        was_asked_for = session.was_reset and not session.missed_heartbeats
        if session.error is not None and not was_asked_for and not self._error_logged:
            self._error_logged = True
            self._log(str(session.error))
        if self._finished:
            return
        self._time_handshake()
        if session.was_reset:
            self.reset()
        elif session.closed:
            self._finish()
        else:
            self._send_and_read_on()

    def _send_and_read_on(self) -> None:
        session = self.session
        if self._writable and session.has_output:
            with self._clients.operating():
                self._transport.write(session.take_output())
                session.resume()
            if session.closed:
                self._loop.call_soon(self._flush)
        if session.stalled:
            self._transport.pause_reading()
        else:
            self._transport.resume_reading()

    def _finish(self) -> None:
        """Close our half only: a full close with input unread is a reset, which loses our last words."""
        if not self._finished:
            self._finished = True
            self._transport.write(self.session.take_output())
            self._transport.resume_reading()
            with contextlib.suppress(OSError):  # the client has gone already
                self._transport.write_eof()

    def _time_handshake(self) -> None:
        if self.session.is_open and self._handshake_timer is not None:
            self._handshake_timer.cancel()
            self._handshake_timer = None
        elif not self.session.is_open and self._handshake_timer is None:
            reason = f"the handshake took over {HANDSHAKE_TIMEOUT_S:g} s"
            self._handshake_timer = self._loop.call_later(HANDSHAKE_TIMEOUT_S, self._give_up, reason)

    def _give_up(self, reason: str) -> None:
        if not self._finished:
            self._log(reason)
        self._finished = True
        self._transport.abort()

    def _log(self, reason: str) -> None:
        # Both come from the client, and repr keeps control characters away from the terminal.
        log.warning("closing %r: %r", self.session.name, reason)
