"""The real world: sockets, child processes and threads that take no turns. Time stands still for their answers."""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rabbitsim.virtual_time.real import Real

if TYPE_CHECKING:
    from rabbitsim.virtual_time.tasks import Ready, Task

PATIENCE_S = 5.0  # real seconds; what takes longer is taken to be about other business
# An event loop watches its idle connections too, so after a read nothing shows whether more is to come.
REST_OF_ANSWER_S = 0.25
_PAUSE_S = 0.0005
_TCPS_LISTEN = b"\x01"


@dataclass
class _Peer:
    """What is known of the other end of a file descriptor."""

    inode: int
    ports: tuple[int, ...] | None  # of both ends; None if it is no connection to a server
    patience_s: float = PATIENCE_S
    give_up_s: float | None = None  # counted from when time first stood still for it
    was_asked: bool = False


class Outside:
    """Knows whether an answer is on its way."""

    def __init__(self) -> None:
        self.arrivals: list[Ready] = []  # each is true once a thread has joined in, or is not going to
        self._peers: dict[int, _Peer] = {}
        self._served_ports: set[int] = set()  # their servers take turns, and answer on virtual time
        self._jobs: list[tuple[Ready, float]] = []

    def expect(self, finished: Ready) -> None:
        """Keep time still for a job in another process."""
        self._jobs.append((finished, Real.monotonic() + PATIENCE_S))

    def note_request(self, fd: int) -> None:
        self.note_traffic(fd, PATIENCE_S).was_asked = True

    def note_traffic(self, fd: int, patience_s: float) -> _Peer:
        peer = self._peer(fd)
        peer.patience_s, peer.give_up_s, peer.was_asked = patience_s, None, False
        return peer

    def forget(self, fd: int) -> None:
        """It is closed. Where sockets have no inode, nothing else would show that the number is used again."""
        self._peers.pop(fd, None)

    def is_elsewhere(self, fd: int) -> bool:
        """Whether the other end takes no turns."""
        return self._is_server(self._peer(fd))

    def is_awaited(self, waiting: list[Task]) -> bool:
        if self._jobs:
            self._jobs = [job for job in self._jobs if Real.monotonic() < job[1] and not job[0]()]
        awaited = bool(self._jobs)
        for peer in self._servers(waiting):
            if peer.give_up_s is None:
                peer.give_up_s = Real.monotonic() + peer.patience_s
            awaited = awaited or Real.monotonic() < peer.give_up_s
        return awaited

    def owes_answer(self, waiting: list[Task]) -> bool:
        return any(peer.was_asked for peer in self._servers(waiting))

    def await_arrivals(self) -> None:
        give_up_s = Real.monotonic() + PATIENCE_S
        while not all(arrived() for arrived in self.arrivals) and Real.monotonic() < give_up_s:
            Real.sleep(_PAUSE_S / 10)
        self.arrivals.clear()

    def pause(self) -> None:
        """Let a moment of real time pass."""
        Real.sleep(_PAUSE_S)

    def _servers(self, waiting: list[Task]) -> Iterable[_Peer]:
        """The other ends, outside this process's turns, of the sockets that tasks are waiting for."""
        peers = [self._peer(fd) for task in waiting for fd in task.real_fds]
        return filter(self._is_server, peers)

    def _is_server(self, peer: _Peer) -> bool:
        return peer.ports is not None and self._served_ports.isdisjoint(peer.ports)

    def _peer(self, fd: int) -> _Peer:
        inode = 0  # on Windows a socket has none
        with suppress(OSError):
            inode = os.fstat(fd).st_ino
        peer = self._peers.get(fd)
        if peer is None or peer.inode != inode:
            peer = self._peers[fd] = _Peer(inode, None)
            with suppress(OSError):  # it is no socket
                peer.ports = self._ports(fd)
        return peer

    def _ports(self, fd: int) -> tuple[int, ...] | None:
        view = socket.SocketType(fileno=fd)
        try:
            ends = [view.getsockname()]
            if _is_listening(view):
                self._served_ports.update(end[1] for end in ends if isinstance(end, tuple))
                return None
            with suppress(OSError):  # it is still connecting
                ends.append(view.getpeername())
        finally:
            view.detach()
        is_pair = not any(ends)  # as an event loop has, to wake itself
        return None if is_pair else tuple(end[1] for end in ends if isinstance(end, tuple))


def _is_listening(sock: socket.SocketType) -> bool:
    if sys.platform == "darwin":  # it refuses SO_ACCEPTCONN, but the first byte of this is the state of TCP
        with suppress(OSError):
            return sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONNECTION_INFO, 1) == _TCPS_LISTEN
        return False
    return bool(sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))
