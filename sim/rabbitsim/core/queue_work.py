"""What each step of a queue costs its process."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.costs import QueueCosts
from rabbitsim.core.message import Message
from rabbitsim.core.process import Process

CACHED: Final = 2048  # a queue keeps about this many messages in memory and reads the rest from disk
COSTLY_LEVELS: Final = 32  # reads and memory grow little with further levels


@final
class QueueWork:
    def __init__(self, process: Process, costs: QueueCosts, extra_levels: i64, durable: bool) -> None:
        self.process = process
        self.machine = process.machine
        self.costs = costs
        levels_ns = extra_levels * costs.write_ns_per_level
        self._transient_ns: i64 = costs.transient_write_ns + levels_ns
        self._persistent_ns: i64 = costs.write_ns + levels_ns if durable else self._transient_ns
        self._read_ns: i64 = costs.read_ns + min(extra_levels, COSTLY_LEVELS) * costs.read_ns_per_level
        self._long_mailbox_ns: i64 = (1 + extra_levels) * costs.long_mailbox_ns_per_level
        self._bytes: i64 = (
            costs.message_bytes + min(extra_levels, COSTLY_LEVELS) * costs.message_bytes_per_level
        )
        self._pinned_bytes: i64 = 0
        self._on_disk: i64 = 0

    def write(self, message: Message, ready: i64) -> None:
        cost_ns = self._persistent_ns if message.envelope.persistent else self._transient_ns
        cost_ns += self.costs.write_ns_per_kb * i64(message.size) >> 10
        waiting = self.process.mailbox.count
        if waiting > 0:
            # Nothing holds back releases and dead letters, and a process slows as its mailbox grows.
            cost_ns += self._long_mailbox_ns * waiting // (waiting + self.machine.costs.long_mailbox)
        self.process.handle(message, cost_ns)
        if ready >= CACHED:
            self._on_disk += 1
        self.machine.occupy(message, self._bytes)

    def deliver(self, message: Message) -> None:
        self.process.handle(message, self.costs.deliver_ns + self._fetch_ns())

    def dead_letter(self, message: Message) -> None:
        self.process.handle(message, self.costs.dead_letter_ns + self._fetch_ns())
        # A run of expiries keeps its messages in memory until the last is sent.
        size = self.costs.dead_letter_bytes + i64(message.size)
        self._pinned_bytes += size
        self.machine.allocate(size)

    def catch_up(self) -> None:
        if self._pinned_bytes > 0:
            self.machine.allocate(-self._pinned_bytes)
            self._pinned_bytes = 0

    def forget(self) -> None:
        self._on_disk = 0
        self.catch_up()

    def _fetch_ns(self) -> i64:
        if self._on_disk == 0:
            return 0
        self._on_disk -= 1
        return self._read_ns
