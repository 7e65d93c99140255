"""Sockets and TLS. One that leads to the broker carries its bytes in memory, and never encrypts them."""

import errno
import os
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rabbitsim.core import NEVER
from rabbitsim.virtual_time.network import AMQP_PACKAGES, Network, Pipe
from rabbitsim.virtual_time.outside import PATIENCE_S, REST_OF_ANSWER_S
from rabbitsim.virtual_time.patching import StandIn
from rabbitsim.virtual_time.real import POLLIN, Real
from rabbitsim.virtual_time.tasks import WAITING_FOR_BROKER, Task, calling_package, current, never
from rabbitsim.virtual_time.threads import in_real_time

__tracebackhide__ = True

_Socket = socket.socket
_Raw: Any = socket.SocketType
_REAL_RAW: dict[str, Any] = dict(vars(_Raw))
_real_getaddrinfo = socket.getaddrinfo
_real_accept, _real_close = _Socket.accept, _Socket._real_close  # type: ignore[attr-defined]
_REAL_TLS: dict[str, Any] = dict(vars(ssl.SSLSocket))
_real_wrap = ssl.SSLContext._wrap_socket  # type: ignore[attr-defined]
_real_object_write = ssl.SSLObject.write
_FITS_BUFFER_BYTES = 16_384
# Windows lacks some of these. The last two make no difference to what a client can see.
_PEEK, _WAITALL, _DONTWAIT, _NOSIGNAL, _MORE = (
    int(getattr(socket, f"MSG_{name}", 0)) for name in ("PEEK", "WAITALL", "DONTWAIT", "NOSIGNAL", "MORE")
)


def _pipe(sock: _Socket) -> Pipe | None:
    network = Network.active
    return None if network is None else network.pipes.get(sock.fileno())


def _is_for_broker(sock: _Socket, address: Any) -> bool:
    return (
        Network.active is not None
        and sock.type == socket.SOCK_STREAM
        and isinstance(address, tuple)
        and Network.active.leads_to_broker(address[1])
    )


def _getaddrinfo(host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0) -> Any:
    network = Network.active
    if network is None or flags & socket.AI_PASSIVE or not network.leads_to_broker(port):
        return _real_getaddrinfo(host, port, family, type, proto, flags)
    return [
        (socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (network.resolve(host), int(port or 0)))
    ]


def _send_at_once(sock: _Socket) -> None:
    """TCP would hold a small write back for some real milliseconds, in which virtual timeouts would fire."""
    with suppress(OSError):  # it is not TCP
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _connect(self: _Socket, address: Any, /) -> None:
    if Network.active is not None and _is_for_broker(self, address):
        Network.active.connect(self, address)
    else:
        _send_at_once(self)
        _REAL_RAW["connect"](self, address)


def _connect_ex(self: _Socket, address: Any, /) -> Any:
    if not _is_for_broker(self, address):
        _send_at_once(self)
        return _REAL_RAW["connect_ex"](self, address)
    try:
        _connect(self, address)
    except OSError as error:
        return error.errno
    return 0


def _check_flags(flags: int) -> None:
    if unknown := flags & ~(_PEEK | _WAITALL | _DONTWAIT | _NOSIGNAL | _MORE):
        raise NotImplementedError(f"rabbitsim does not simulate the socket flag {socket.MsgFlag(unknown)!r}")


def _await(sock: _Socket, task: Task, ready: Callable[[], bool], option: int, flags: int) -> None:
    """Block as the socket's timeout says, or else as the timeout `option` that is set on it does."""
    timeout_s = sock.gettimeout()
    if timeout_s == 0 or (timeout_s is None and flags & _DONTWAIT):  # with a timeout, Python itself waits
        if task.tried_in_vain:  # once is how a client finds the end of what has come; twice is a poll
            task.scheduler.give_others_a_turn(task, ready, WAITING_FOR_BROKER)
        task.tried_in_vain = True
        raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))
    if timeout_s is not None:
        if not task.wait(ready, task.deadline_us(timeout_s), WAITING_FOR_BROKER):
            raise TimeoutError("timed out")
        return
    limit = memoryview(sock.getsockopt(socket.SOL_SOCKET, option, 16)).cast("l")
    limit_s = limit[0] / 1000 if len(limit) == 1 else limit[0] + limit[1] / 1e6  # Windows counts milliseconds
    if not task.wait(ready, task.deadline_us(limit_s or None), WAITING_FOR_BROKER):
        raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))


def _sending(name: str) -> StandIn:
    real = getattr(_Raw, name)
    flags_at = 1 if name == "sendmsg" else 0

    def send(self: _Socket, data: Any, /, *more: Any) -> Any:
        network = Network.active
        if network is None:
            return real(self, data, *more)
        if name == "sendmsg":
            data = [b"".join(data)]
        payload = data[0] if name == "sendmsg" else data
        if (pipe := network.pipes.get(self.fileno())) is None:
            network.guard(self, payload)
            if (task := current()) is None:
                return real(self, data, *more)
            task.scheduler.outside.note_request(self.fileno())
            may_block = len(payload) > _FITS_BUFFER_BYTES and self.gettimeout() != 0
            return (in_real_time(real) if may_block else real)(self, data, *more)
        task = network.task()
        if task.process is not None and task.process.killed:
            raise ConnectionResetError(errno.ECONNRESET, "the worker was stopped")
        flags = more[flags_at] if len(more) > flags_at else 0
        if flags:
            _check_flags(flags)
        if not pipe.writable():
            _await(self, task, pipe.writable, socket.SO_SNDTIMEO, flags)
        pipe.send(payload := bytes(payload))
        return None if name == "sendall" else len(payload)

    return StandIn(_Socket, name, send)


def _receive(sock: _Socket, pipe: Pipe, size: int, flags: int) -> bytes:
    if not flags:
        return _receive_some(sock, pipe, size, 0)
    _check_flags(flags)
    data = part = _receive_some(sock, pipe, size, flags)
    if flags & _WAITALL and sock.gettimeout() is None:  # with a timeout, the real one does not block
        with suppress(OSError):  # what has come is not lost
            while part and len(data) < size:
                data += (part := _receive_some(sock, pipe, size - len(data), flags))
    if flags & _PEEK:
        pipe.put_back(data)
    return data


def _receive_some(sock: _Socket, pipe: Pipe, size: int, flags: int) -> bytes:
    assert Network.active is not None
    task = Network.active.task()
    if pipe.found_nothing:
        pipe.found_nothing = False
        task.scheduler.give_others_a_turn(task, never, WAITING_FOR_BROKER)
    if not pipe.readable():
        task.uses_broker = True
        _await(sock, task, pipe.readable, socket.SO_RCVTIMEO, flags)
    task.tried_in_vain = False
    if not (data := pipe.receive(size)):
        if task.read_to_end is pipe:  # a client that overlooks the end reads on and on, and never waits
            task.scheduler.give_others_a_turn(task, never, WAITING_FOR_BROKER)
        task.read_to_end = pipe
    return data


def _recv(self: _Socket, size: int, flags: int = 0, /) -> Any:
    if (pipe := _pipe(self)) is not None:
        return _receive(self, pipe, size, flags)
    return _read_real(self, _Raw.recv, size, flags)


def _recv_into(self: _Socket, buffer: Any, nbytes: int = 0, flags: int = 0) -> Any:
    if (pipe := _pipe(self)) is None:
        return _read_real(self, _Raw.recv_into, buffer, nbytes, flags)
    view = memoryview(buffer).cast("B")
    data = _receive(self, pipe, nbytes or len(view), flags)
    view[: len(data)] = data
    return len(data)


def _read_real(sock: _Socket, read: Callable[..., Any], *arguments: Any) -> Any:
    """Others take their turns while it waits, since the server may be one of them."""
    task = current()
    if task is None or sock.fileno() < 0 or task.scheduler.timeline.stepping:
        return read(sock, *arguments)
    outside, timeout_s = task.scheduler.outside, sock.gettimeout()
    poller = Real.poll()
    poller.register(sock.fileno(), POLLIN)
    if timeout_s != 0 and not poller.poll(0):
        if task is task.scheduler.main and outside.is_elsewhere(sock.fileno()):
            return in_real_time(read)(sock, *arguments)  # the test is not waiting for time to pass
        task.real_fds = (sock.fileno(),)
        try:
            until_us = task.deadline_us(timeout_s)
            if not task.wait(lambda: poller.poll(0), until_us, "a real socket") and until_us != NEVER:
                raise TimeoutError("timed out")
        finally:
            task.real_fds = ()
    result = read(sock, *arguments)
    outside.note_traffic(sock.fileno(), REST_OF_ANSWER_S if timeout_s == 0 else PATIENCE_S)
    return result


def _listen(self: _Socket, /, *backlog: int) -> None:
    _Raw.listen(self, *backlog)
    if Network.active is not None and calling_package() in AMQP_PACKAGES:
        Network.active.own_ports.add(self.getsockname()[1])


def _accept(self: _Socket) -> Any:
    sock, address = _read_real(self, _real_accept)
    if Network.active is not None:
        Network.active.served.add(sock)
        _send_at_once(sock)
    return sock, address


def _recvfrom(self: _Socket, /, *arguments: Any) -> Any:
    if _pipe(self) is not None:
        return _recv(self, *arguments), None  # TCP names no sender
    return _read_real(self, _Raw.recvfrom, *arguments)


def _getpeername(self: _Socket) -> Any:
    if Network.active is not None and _pipe(self) is not None:
        return Network.active.addresses[self.fileno()]
    return _Raw.getpeername(self)


def _shutdown(self: _Socket, how: int, /) -> None:
    if Network.active is not None and (pipe := _pipe(self)) is not None:
        Network.active.task()
        pipe.close()
    else:
        _Raw.shutdown(self, how)


def _close(self: _Socket) -> None:
    if Network.active is not None and _pipe(self) is not None:
        Network.active.close(self.fileno())
    elif Network.active is not None:
        Network.active.scheduler.outside.forget(self.fileno())
    _real_close(self)


def _raw(name: str) -> StandIn:
    """gevent builds its sockets on the C type, below the other stand-ins."""
    real = _REAL_RAW[name]

    def guarded(self: _Socket, first: Any, /, *more: Any) -> Any:
        if Network.active is not None:
            if name.startswith("send"):
                Network.active.guard(self, first)
            elif _is_for_broker(self, first):
                Network.active.refuse_foreign(type(self).__module__)
        return real(self, first, *more)

    return StandIn(_Raw, name, guarded)


class _NoEncryption:
    """What an `ssl.SSLSocket` calls in the place of OpenSSL."""

    session = None
    session_reused = False

    def __init__(self, sock: _Socket) -> None:
        self._socket = sock

    def read(self, size: int = 1024, buffer: Any = None) -> Any:
        try:
            return _recv(self._socket, size) if buffer is None else _recv_into(self._socket, buffer, size)
        except BlockingIOError:
            raise ssl.SSLWantReadError(ssl.SSL_ERROR_WANT_READ, "The operation did not complete") from None

    def write(self, data: Any) -> Any:
        try:
            return _SEND.value(self._socket, data)  # type: ignore[operator]
        except BlockingIOError:
            raise ssl.SSLWantWriteError(ssl.SSL_ERROR_WANT_WRITE, "The operation did not complete") from None

    def pending(self) -> int:
        return 0

    def shutdown(self) -> _Socket:
        return self._socket

    def __getattr__(self, name: str) -> Callable[..., None]:
        """The handshake does nothing, and there is no certificate, cipher or protocol to tell of."""
        return lambda *_: None


def _wrap(self: ssl.SSLContext, sock: _Socket, *arguments: Any, **named: Any) -> Any:
    if Network.active is None or _pipe(sock) is None:
        return _real_wrap(self, sock, *arguments, **named)
    Network.active.belongs_to(sock)
    return _NoEncryption(sock)


def _tls_connect(self: Any, address: Any, connect_ex: bool) -> Any:
    if not _is_for_broker(self, address):
        return _REAL_TLS["_real_connect"](self, address, connect_ex)
    code = (_connect_ex if connect_ex else _connect)(self, address)
    if not code:
        self._sslobj, self._connected = _NoEncryption(self), True
    return code


def _tls(name: str) -> StandIn:
    """OpenSSL uses a real socket by itself."""
    real = _REAL_TLS[name]
    is_write = name in ("write", "send")

    def stand_in(self: ssl.SSLSocket, *arguments: Any, **named: Any) -> Any:
        if Network.active is None or _pipe(self) is not None:
            return real(self, *arguments, **named)
        if is_write:
            Network.active.guard(self, arguments[0])
            if task := current():
                task.scheduler.outside.note_request(self.fileno())
        return (real if self.gettimeout() == 0 else in_real_time(real))(self, *arguments, **named)

    return StandIn(ssl.SSLSocket, name, stand_in)


def _tls_object_write(self: ssl.SSLObject, data: Any) -> int:
    if Network.active is not None:
        Network.active.guard(None, data)
    return _real_object_write(self, data)


_SEND = _sending("send")
FUNCTIONS = [StandIn(socket, "getaddrinfo", _getaddrinfo)]
METHODS = [
    *map(_raw, ("connect", "connect_ex", "send", "sendall")),
    _SEND,
    _sending("sendall"),
    *([_sending("sendmsg")] if hasattr(_Raw, "sendmsg") else []),
    StandIn(_Socket, "connect", _connect),
    StandIn(_Socket, "connect_ex", _connect_ex),
    StandIn(_Socket, "recv", _recv),
    StandIn(_Socket, "recv_into", _recv_into),
    StandIn(_Socket, "recvfrom", _recvfrom),
    StandIn(_Socket, "listen", _listen),
    StandIn(_Socket, "accept", _accept),
    StandIn(_Socket, "getpeername", _getpeername),
    StandIn(_Socket, "shutdown", _shutdown),
    StandIn(_Socket, "_real_close", _close),
    StandIn(ssl.SSLContext, "_wrap_socket", _wrap),
    StandIn(ssl.SSLSocket, "_real_connect", _tls_connect),
    *map(_tls, ("read", "write", "send", "do_handshake")),
    StandIn(ssl.SSLObject, "write", _tls_object_write),
]
