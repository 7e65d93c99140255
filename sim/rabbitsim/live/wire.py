"""An AMQP 0-9-1 client on raw frames. pika spends longer on a message than the broker does."""

import select
import socket
import ssl
import struct
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self

from rabbitsim.amqp import methods
from rabbitsim.amqp.codec import Reader
from rabbitsim.amqp.output import OutputBuffer
from rabbitsim.core import AmqpError
from rabbitsim.errors import InputError
from rabbitsim.live.address import Endpoint

HANDSHAKE_S = 10
REPLY_S = 120
HEARTBEAT_S = 60  # if the broker proposes none
FRAME_MAX = 131_072
_PREFIX = struct.Struct(">BHI")
_METHOD = struct.Struct(">I")
_BODY_SIZE = struct.Struct(">4xQ")
_HEARTBEAT = _PREFIX.pack(methods.FRAME_HEARTBEAT, 0, 0) + b"\xce"
_NEEDS_CERTIFICATE = "If it wants a client certificate, add ?certfile=FILE&keyfile=FILE to the URL"
_WITH_CONTENT = (methods.BASIC_DELIVER, methods.BASIC_RETURN)
_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_CAPABILITIES = ("authentication_failure_close", "basic.nack", "connection.blocked", "consumer_cancel_notify")


class Refused(InputError):
    """The broker closed a channel or the connection."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class Connection:
    """Methods go into `outbox`, and `pump` moves them. With no virtual host it only logs in."""

    def __init__(self, endpoint: Endpoint, vhost: str | None) -> None:
        self.endpoint = endpoint
        self.outbox = OutputBuffer(FRAME_MAX)
        self.channel_max = 0
        self.on_message: Callable[[int, bytes, bytes], None] = lambda channel, header, body: None
        """Gets the channel, the content header and the first body frame. Delivery tags count from 1."""
        self.on_method: Callable[[int, int, list[Any]], None] = self.raise_if_closing
        self._unsent = bytearray()
        self._unread = b""
        self._headers: dict[int, bytes] = {}  # by channel, until the body begins
        self._awaited: tuple[int, int] | None = None
        self._reply: list[Any] | None = None
        self._greeted = False
        self._heartbeat_s = 0
        self._heard_s = time.monotonic()
        self._closed = threading.Event()
        self._lock = threading.RLock()  # for the socket and `_unsent`, which the heartbeats' thread uses too
        self._socket = open_socket(endpoint)
        try:
            self._log_in(vhost)
        except BaseException:
            self._socket.close()
            raise
        if self._heartbeat_s:
            threading.Thread(target=self._send_heartbeats, name="rabbitsim-heartbeats", daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self.on_message = lambda channel, header, body: None
                with suppress(InputError):
                    self.call(0, methods.CONNECTION_CLOSE, 200, "", 0, 0, wait_s=2)
        finally:
            with self._lock:
                self._closed.set()
                self._socket.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def backlog_bytes(self) -> int:
        """What the socket has not taken yet."""
        return len(self._unsent) + self.outbox.size()

    def send(self, channel: int, method: int, *values: object) -> None:
        self.outbox.method(channel, method, list(values))

    def write(self, frames: bytes) -> None:
        with self._lock:
            self._unsent += self.outbox.take()
            self._unsent += frames

    def call(self, channel: int, method: int, *values: object, wait_s: float = REPLY_S) -> list[Any]:
        """Send a method, and wait for the fields of its answer."""
        self.send(channel, method, *values)
        return self._wait(channel, method + 1, wait_s)

    def raise_if_closing(self, channel: int, method: int, values: list[Any]) -> None:
        if method in (methods.CHANNEL_CLOSE, methods.CONNECTION_CLOSE):
            reason = self.endpoint.login.hidden_in(values[1])
            raise Refused(f"the broker at {self.endpoint} refused: {reason}", values[0])

    def flush(self) -> None:
        self.write(b"")
        self._send_unsent()

    def read(self) -> None:
        with self._lock:
            data = self._io(self._socket.recv, 1 << 18)
        if data == b"":
            raise self._lost("it closed the connection")
        if data:
            self._heard_s = time.monotonic()
            self._unread = self._parse(self._unread + data)

    def check_heartbeats(self) -> None:
        """Call it when there is nothing to read."""
        if self._heartbeat_s and time.monotonic() - self._heard_s > 2 * self._heartbeat_s:
            raise self._lost(f"it sent no heartbeat for {2 * self._heartbeat_s} s")

    def _send_unsent(self) -> None:
        with self._lock:
            if self._unsent and (sent := self._io(self._socket.send, self._unsent)):
                del self._unsent[:sent]

    def _send_heartbeats(self) -> None:
        """From a thread, since the caller may be busy for long, and load balancers drop an idle connection."""
        while not self._closed.wait(self._heartbeat_s / 2):
            with self._lock, suppress(InputError):  # the caller finds a lost connection when it next reads
                self._unsent += b"" if self._unsent else _HEARTBEAT
                self._send_unsent()

    def _log_in(self, vhost: str | None) -> None:
        self.outbox.protocol_header()
        self._wait(0, methods.CONNECTION_START, HANDSHAKE_S)
        self._greeted = True
        login = self.endpoint.login
        client = {"product": "rabbitsim", "capabilities": dict.fromkeys(_CAPABILITIES, True)}
        self.send(
            0,
            methods.CONNECTION_START_OK,
            client,
            "EXTERNAL" if self.endpoint.by_certificate else "PLAIN",
            b"" if self.endpoint.by_certificate else b"\0%b\0%b" % (login.user, login.password()),
            "en_US",
        )
        try:
            channel_max, frame_max, proposed_s = self._wait(0, methods.CONNECTION_TUNE, HANDSHAKE_S)
        except Refused:
            raise InputError(
                f"the broker at {self.endpoint} refused the login. Check the user and the password; "
                "the default user can log in only from the broker's own machine."
            ) from None
        self.channel_max = channel_max or 0xFFFF
        self.outbox.frame_max = min(frame_max or FRAME_MAX, FRAME_MAX)
        wanted_s = self.endpoint.heartbeat_s
        self._heartbeat_s = (proposed_s or HEARTBEAT_S) if wanted_s is None else wanted_s
        self.send(0, methods.CONNECTION_TUNE_OK, self.channel_max, self.outbox.frame_max, self._heartbeat_s)
        if vhost is not None:
            self.call(0, methods.CONNECTION_OPEN, vhost, "", False)

    def _wait(self, channel: int, method: int, wait_s: float) -> list[Any]:
        self._awaited, self._reply = (channel, method), None
        deadline_s = time.monotonic() + wait_s
        while self._reply is None:
            if time.monotonic() > deadline_s:
                raise self._lost(f"it gave no answer for {wait_s} s")
            pump([self], 0.1)
        return self._reply

    def _io(self, operation: Callable[[Any], Any], argument: object) -> Any:
        try:
            return operation(argument)
        except _NOT_READY:
            return None
        except OSError as error:
            reason = error.strerror or str(error)
        del argument  # it may be the login
        raise self._lost(reason)

    def _lost(self, reason: str) -> InputError:
        if self._greeted:
            return InputError(f"lost the broker at {self.endpoint}: {reason}")
        certificate = f" {_NEEDS_CERTIFICATE}." if self.endpoint.secure else ""
        return InputError(
            f"{self.endpoint} is not an AMQP 0-9-1 listener: {reason}. "
            f"Check the port, which is usually 5672, or 5671 with amqps://.{certificate}"
        )

    def _parse(self, data: bytes) -> bytes:
        """Act on the whole frames in `data`, and return the rest."""
        start, size, headers = 0, len(data), self._headers
        while start + methods.FRAME_PREFIX_BYTES <= size:
            kind, channel, length = _PREFIX.unpack_from(data, start)
            if length > FRAME_MAX:
                raise self._lost("it answered in another protocol")
            begin = start + methods.FRAME_PREFIX_BYTES
            end = begin + length
            if end >= size:
                break
            start = end + 1
            if kind == methods.FRAME_BODY:
                if channel in headers:
                    self.on_message(channel, headers.pop(channel), data[begin:end])
            elif kind == methods.FRAME_HEADER:
                headers[channel] = data[begin:end]
                if _BODY_SIZE.unpack_from(data, begin)[0] == 0:
                    self.on_message(channel, headers.pop(channel), b"")
            elif kind == methods.FRAME_METHOD and length >= _METHOD.size:
                [method] = _METHOD.unpack_from(data, begin)
                if method not in _WITH_CONTENT:
                    self._on_method_frame(channel, method, Reader(data, begin + _METHOD.size, end))
        return data[start:]

    def _on_method_frame(self, channel: int, method: int, reader: Reader) -> None:
        if method == methods.CONNECTION_BLOCKED:
            raise InputError(f"stopped: the broker at {self.endpoint} raised a memory or disk alarm")
        try:
            values = reader.method_fields(method)
        except AmqpError as error:
            raise self._lost(error.text) from None
        if method == methods.CHANNEL_CLOSE:
            self.send(channel, methods.CHANNEL_CLOSE_OK)
        if (channel, method) == self._awaited:
            self._awaited, self._reply = None, values
        else:
            (self.on_method if channel else self.raise_if_closing)(channel, method, values)


def pump(connections: Sequence[Connection], wait_s: float) -> float:
    """Write, and wait up to `wait_s` for something to read or room to write. Returns the time it waited."""
    had_output = [connection for connection in connections if connection.backlog_bytes]
    for connection in had_output:
        connection.flush()
    # Unlike poll and epoll, select takes timeouts finer than a millisecond.
    began_s = time.perf_counter()
    readable = select.select(connections, had_output, [], max(wait_s, 0))[0]
    waited_s = time.perf_counter() - began_s
    for connection in readable:
        connection.read()
    for connection in () if readable else connections:
        connection.check_heartbeats()
    return waited_s


def body_size_of(header: bytes) -> int:
    return int(_BODY_SIZE.unpack_from(header)[0])


def properties_of(header: bytes) -> dict[str, Any]:
    """Decode a content header."""
    return Reader(header, _BODY_SIZE.size, len(header)).properties()


def open_socket(endpoint: Endpoint) -> socket.socket:
    """Connected, with TLS if the endpoint has it, and not blocking."""
    host = endpoint.host
    try:
        link = socket.create_connection((host, endpoint.port), HANDSHAKE_S)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if endpoint.tls:
            link = endpoint.tls.wrap_socket(link, server_hostname=host)
    except OSError as error:
        remedy = "Check the host and port"
        if isinstance(error, ssl.SSLCertVerificationError):
            remedy = "Add ?cacertfile=FILE to the URL, with the certificate of its authority"
        elif isinstance(error, ssl.SSLError):
            remedy += f". {_NEEDS_CERTIFICATE}"
        raise InputError(f"cannot connect to {endpoint}: {error.strerror or error}. {remedy}.") from None
    link.setblocking(False)
    return link
