"""A client's connection to a real broker: its bytes are passed on, with our login and virtual host in them."""

import ssl
from collections.abc import Callable
from contextlib import suppress

from rabbitsim.amqp import methods
from rabbitsim.amqp.codec import Reader
from rabbitsim.amqp.output import OutputBuffer
from rabbitsim.amqp.steps import Steps
from rabbitsim.live.address import Endpoint
from rabbitsim.live.wire import FRAME_MAX, open_socket
from rabbitsim.virtual_time.outside import Outside
from rabbitsim.virtual_time.real import POLLIN, Real
from rabbitsim.virtual_time.tasks import unscheduled

__tracebackhide__ = True  # pytest shows the arguments of the frames that it prints

_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_UNANSWERED = {
    methods.BASIC_PUBLISH,
    methods.BASIC_ACK,
    methods.BASIC_NACK,
    methods.BASIC_REJECT,
    methods.BASIC_GET,  # it is answered, but a loop that polls would keep the test waiting for ever
    methods.CHANNEL_CLOSE_OK,
    methods.CONNECTION_CLOSE_OK,
    methods.CONNECTION_TUNE_OK,
}


class Relay:
    """`vhost_for` maps the name that the client asks for."""

    found_nothing = False

    def __init__(self, endpoint: Endpoint, vhost_for: Callable[[str], str], outside: Outside) -> None:
        self._endpoint = endpoint
        self._vhost_for = vhost_for
        self._outside = outside
        self._frames = Steps("client")
        self._unsent = bytearray()
        self._unread = bytearray()
        self._ended = False
        self._awaits_answer = False
        with unscheduled():
            self.socket = open_socket(endpoint)

    def send(self, data: bytes) -> None:
        if self._ended and not self._unread:
            raise ConnectionResetError("Connection reset by peer")
        for piece in self._frames.feed(data):
            frame = piece.data
            method = int.from_bytes(frame[7:11]) if frame[0] == methods.FRAME_METHOD else None
            if method in (methods.CONNECTION_START_OK, methods.CONNECTION_OPEN):
                frame = self._ours(method, frame)
            if (method or frame.startswith(b"AMQP")) and method not in _UNANSWERED:
                self._awaits_answer = True
                self._outside.expect(self._is_answered)
            self._unsent += frame
        self._move()

    def receive(self, size: int) -> bytes:
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data

    def put_back(self, data: bytes) -> None:
        self._unread[:0] = data

    def readable(self) -> bool:
        self._move()
        return bool(self._unread) or self._ended

    def writable(self) -> bool:
        self._move()
        return not self._unsent or self._ended

    def watch(self, change: int) -> None:
        pass

    def close(self) -> None:
        self._ended = True
        with unscheduled():
            self.socket.close()

    def _is_answered(self) -> bool:
        self._move()
        return self._ended or not self._awaits_answer

    def _ours(self, method: int, frame: bytes) -> bytes:
        fields = Reader(frame, 11, len(frame) - 1).method_fields(method)
        login = self._endpoint.login
        if method == methods.CONNECTION_OPEN:
            fields[0] = self._vhost_for(fields[0])
        elif self._endpoint.by_certificate:
            fields[1:3] = "EXTERNAL", b""
        else:
            fields[1:3] = "PLAIN", b"\0" + login.user + b"\0" + login.password()
        outbox = OutputBuffer(FRAME_MAX)
        outbox.method(0, method, fields)
        return outbox.take()

    def _move(self) -> None:
        if self._ended:
            return
        with unscheduled():
            try:
                with suppress(*_NOT_READY):
                    while self._unsent:
                        del self._unsent[: self.socket.send(self._unsent)]
                with suppress(*_NOT_READY):
                    while data := self.socket.recv(1 << 18):
                        self._unread += data
                        self._awaits_answer = False
                    self._ended = True
            except OSError:
                self._ended = True


def wait_for_any(relays: list[Relay], timeout_s: float) -> None:
    poller = Real.poll()
    for relay in relays:
        if not relay._ended:
            poller.register(relay.socket.fileno(), POLLIN)
    poller.poll(timeout_s * 1000)
