"""A connection to the simulated broker, as the bytes that a socket would carry."""

import errno
from collections.abc import Callable

from rabbitsim.amqp import methods
from rabbitsim.amqp.session import Session
from rabbitsim.core import NEVER, Clock
from rabbitsim.virtual_time.driver import Driver
from rabbitsim.virtual_time.stalls import Stalled, Stalls

_BUFFERS_BYTES = 2_500_000  # what both ends' sockets hold while the broker reads nothing
_GET = methods.BASIC_GET.to_bytes(4)
_GET_EMPTY = methods.BASIC_GET_EMPTY.to_bytes(4) + b"\x00\xce"
_REJECTIONS = (methods.BASIC_REJECT.to_bytes(4), methods.BASIC_NACK.to_bytes(4))
_HEARTBEAT = b"\x08\x00\x00\x00\x00\x00\x00\xce"


class SessionPipe:
    """The client's end. `on_stalled` hears of a client that rejects the same message for ever."""

    def __init__(
        self, session: Session, driver: Driver, stalls: Stalls, on_stalled: Callable[[Stalled], None]
    ) -> None:
        self.session = session
        self.found_nothing = False
        self._driver = driver
        self._stalls = stalls
        self._on_stalled = on_stalled
        self._unread = b""
        self._position = 0
        session.on_output = driver.wait_for_client

    def send(self, data: bytes) -> None:
        session = self.session
        self._driver.sync()
        if session.was_reset:
            raise ConnectionResetError(errno.ECONNRESET, "Connection reset by peer")
        if not session.closed:
            self._pass_on(data)
            self._driver.arm()
        method = data[7:11]
        self.found_nothing = method == _GET and self._fetch().endswith(_GET_EMPTY)
        if method in _REJECTIONS:
            try:
                self._stalls.count_rejection()
            except Stalled as error:
                self._on_stalled(error)

    def receive(self, size: int) -> bytes:
        if self._position >= len(self._unread):
            self._fetch()
        data = self._unread[self._position : self._position + size]
        self._position += len(data)
        if not data and self.session.was_reset:
            raise ConnectionResetError(errno.ECONNRESET, "Connection reset by peer")
        return data

    def put_back(self, data: bytes) -> None:
        self._unread, self._position = data + self._unread[self._position :], 0

    def readable(self) -> bool:
        return self.session.has_output or self._position < len(self._unread) or self.session.closed

    def writable(self) -> bool:
        return self.session.unread_bytes < _BUFFERS_BYTES or self.session.closed

    def watch(self, change: int) -> None:
        pass

    def close(self) -> None:
        """Also when the client's process dies."""
        self._driver.sync()
        self.session.connection_lost()
        self._driver.arm()

    def _pass_on(self, data: bytes) -> None:
        self.session.receive(data)

    def _take(self) -> bytes:
        return self.session.take_output()

    def _fetch(self) -> bytes:
        self._unread, self._position = self._unread[self._position :] + self._take(), 0
        return self._unread


class Heartbeats:
    """Runs one session's heartbeats on `clock`, which the session was given for them."""

    def __init__(self, session: Session, clock: Clock, now_us: Callable[[], int]) -> None:
        self._session = session
        self._clock = clock
        self._now_us = now_us
        self._behind_us = now_us()  # how far `clock` is behind

    def next_beat_us(self) -> int:
        return min(NEVER, self._clock.next_due_us() + self._behind_us)

    def keep_time(self) -> None:
        self._clock.run_until(self._now_us() - self._behind_us)

    def watch(self, change: int) -> None:
        pass


class HeartbeatsWhilePolling(Heartbeats):
    """For pika, which sends one every half timeout while its loop polls, and none while a handler blocks it.

    A month holds 86,400 of them. So pika is told to send none, and the last one is sent for it when a poll ends.
    """

    def __init__(self, session: Session, clock: Clock, now_us: Callable[[], int]) -> None:
        super().__init__(session, clock, now_us)
        self._polls = 0
        self._sent_us = now_us()

    def next_beat_us(self) -> int:
        return NEVER if self._polls else super().next_beat_us()

    def keep_time(self) -> None:
        timeout_us = self._session.heartbeat_s * 1_000_000
        if self._polls and timeout_us:
            beats = (self._now_us() - self._sent_us) // (timeout_us // 2)
            if beats:
                self._sent_us += beats * (timeout_us // 2)
                idle_us = self._sent_us - self._behind_us - self._clock.now_us
                self._behind_us += idle_us // timeout_us * timeout_us  # the broker looks once in each timeout
                self._clock.run_until(self._sent_us - self._behind_us)
                self._beat()
        super().keep_time()

    def watch(self, change: int) -> None:
        self._polls += change
        if change > 0 and 0 < self._session.heartbeat_s * 500_000 <= self._now_us() - self._sent_us:
            self._sent_us = self._now_us()  # one that is overdue
            self._beat()

    def _beat(self) -> None:
        if self._session.is_open and not self._session.blocked:
            self._session.receive(_HEARTBEAT)
