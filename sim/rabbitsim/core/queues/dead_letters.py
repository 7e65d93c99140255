"""Dead letters, as far as their queue is concerned. `routing` sends them on."""

from __future__ import annotations

from typing import Final

from mypy_extensions import i64

from rabbitsim.core.messages import envelope as reasons
from rabbitsim.core.messages.fifo import Fifo
from rabbitsim.core.messages.message import Message
from rabbitsim.core.recording.ledger import EXPIRED, OVERFLOWED, REJECTED
from rabbitsim.core.time.clock import Timer


class Outbox:
    """They wait here until their queue has finished its step, so that no queue is entered in the middle of one."""

    def __init__(self) -> None:
        self.letters: Final = Fifo()
        self._holds: i64 = 0

    def hold(self) -> None:
        """Keep dead letters back until `release`: what a client sent in one go reaches its queues before them."""
        self._holds += 1

    def release(self) -> None:
        self._holds -= 1
        self.flush()

    def flush(self) -> None:
        if self._holds > 0:
            return
        self._holds = 1
        while self.letters.count > 0:
            self.send_on(self.letters.pop())
        self._holds = 0

    def send_on(self, message: Message) -> None:
        raise NotImplementedError


class KeptLetters(Timer):
    """Those of a quorum queue under `at-least-once`, which count towards its limits until they are taken."""

    def __init__(self) -> None:
        super().__init__()
        self.count: i64 = 0
        self.size: i64 = 0

    def add(self, message: Message) -> None:
        raise NotImplementedError

    def contents(self) -> list[Message]:
        raise NotImplementedError

    def drain(self) -> list[Message]:
        raise NotImplementedError

    def forward(self) -> bool:
        """Send the letters that have not been tried. True if any was."""
        raise NotImplementedError

    def retry(self) -> None:
        raise NotImplementedError


def outcome_of(reason: i64) -> i64:
    """The outcome of a copy that died for this reason and went nowhere."""
    if reason == reasons.EXPIRED:
        return EXPIRED
    return OVERFLOWED if reason == reasons.MAXLEN else REJECTED
