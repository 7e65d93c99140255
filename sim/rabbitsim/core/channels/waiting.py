"""A channel that waits, as for a queue whose node has crashed. It takes no calls and delivers nothing meanwhile."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.node import Node
from rabbitsim.core.time.clock import Timer


class Blocked(Exception):
    """The call has done nothing. Make it again when `Client.on_unblocked` says so."""


@final
class Wait(Timer):
    """`retry` is called whenever a node or a queue comes or goes, and when the time is up."""

    def __init__(self, node: Node, retry: Callable[[], None]) -> None:
        super().__init__()
        self.active = False
        self._node: Final = node
        self._retry: Final = retry
        self._reason: object = None

    def goes_on(self, reason: object, patience_us: i64) -> bool:
        """Begin to wait for `reason`, or go on waiting. False if the time is up."""
        clock = self._node.clock
        due_us = self.due_us if reason is self._reason else clock.now_us + patience_us
        if due_us <= clock.now_us:
            self._reason = None
            return False
        self._reason = reason
        self.active = True
        self._node.peers.listeners[self] = self.fire
        clock.arm(self, due_us)
        return True

    def end(self) -> None:
        self.active = False
        self._node.peers.listeners.pop(self, None)
        self._node.clock.disarm(self)

    def fire(self) -> None:
        if self.active:
            self.end()
            self._retry()
            if not self.active:
                self._reason = None
