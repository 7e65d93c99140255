"""What a durable classic queue has done and not yet written to disk, which a crash undoes.

It writes when a publisher wants a confirm, when it has been idle for a while, and when the buffer is full. Since
4.0 a queue that becomes empty deletes its file, which needs no write.
"""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.messages.message import Message
from rabbitsim.core.rules.versions import Rules
from rabbitsim.core.time.clock import Clock

LONG_SLEEP_US: Final = 11_000_000


@final
class WriteBuffer:
    def __init__(self, clock: Clock, rules: Rules, last_order: i64) -> None:
        self.written_order = last_order  # later messages are not on disk
        self.removed: list[Message] = []  # as they still are on disk
        self._clock: Final = clock
        self._rules: Final = rules
        self._idle_us = rules.idle_before_writing_us
        self._last_order = last_order
        self._busy_us: i64 = clock.now_us
        self._confirms: i64 = 0  # that are asked for, of messages that are yet to be added

    def ask_for_confirm(self) -> None:
        self._confirms += 1

    def add(self, message: Message) -> None:
        self.catch_up()
        self._last_order = message.order
        if self._confirms > 0 and message.envelope.persistent:
            self._confirms -= 1
            self.write()
        elif self._last_order - self.written_order >= self._rules.most_unwritten:
            self.write()

    def remove(self, message: Message, left: i64) -> None:
        self.catch_up()
        if (left == 0 and self._rules.empty_queue_is_written) or 2 * len(
            self.removed
        ) >= self._rules.most_unwritten:
            self.write()
        elif message.envelope.persistent and message.order <= self.written_order:
            self.removed.append(message.snapshot())

    def catch_up(self) -> None:
        gap_us = self._clock.now_us - self._busy_us
        if gap_us >= self._idle_us:
            self.write()
            if self._rules.writes_on_hibernating:
                self._back_off(gap_us)
        self._busy_us = self._clock.now_us

    def _back_off(self, gap_us: i64) -> None:
        """A process that is woken soon waits longer before it hibernates again: by chance, up to twice as long."""
        if gap_us > LONG_SLEEP_US:
            self._idle_us = max(self._idle_us // 2, self._rules.idle_before_writing_us)
        self._idle_us += self._idle_us // 2

    def write(self) -> None:
        self.written_order = self._last_order
        if self.removed:
            self.removed = []
