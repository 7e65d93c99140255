"""What the delay plugin has done and not yet written to disk.

It logs its stores and releases through a buffer that is written two seconds after its first entry, or when full.
"""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.messages.message import Message
from rabbitsim.core.time.clock import Clock

WRITE_AFTER_US: Final = 2_000_000
BUFFER_BYTES: Final = 64 * 1024
STORE_BYTES: Final = 700  # beside the body
RELEASE_BYTES: Final = 300


@final
class PluginLog:
    def __init__(self, clock: Clock) -> None:
        self.stored: set[int] = set()  # by row
        self.released: list[Message] = []  # as they still are on disk
        self.since_order: i64 = 0  # all that is `stored` was scheduled from here on
        self._clock: Final = clock
        self._size: i64 = 0
        self._since_us: i64 = 0

    def store(self, message: Message) -> None:
        self.catch_up()
        self.stored.add(int(message.row))
        self._grow(STORE_BYTES + i64(message.size))

    def release(self, message: Message) -> None:
        self.catch_up()
        if int(message.row) in self.stored:
            self.stored.remove(int(message.row))
        else:
            self.released.append(message.snapshot())
        self._grow(RELEASE_BYTES)

    def catch_up(self) -> None:
        if self._size > 0 and self._clock.now_us - self._since_us >= WRITE_AFTER_US:
            self.write()

    def _grow(self, size: i64) -> None:
        if self._size == 0:
            self._since_us, self.since_order = self._clock.now_us, self._clock.scheduled
        self._size += size
        if self._size >= BUFFER_BYTES:
            self.write()

    def write(self) -> None:
        self.stored, self.released, self._size = set(), [], 0
