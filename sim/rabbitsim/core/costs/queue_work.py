"""What each step of a queue costs its process."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.costs.prices import QueueCosts
from rabbitsim.core.costs.process import Process
from rabbitsim.core.messages.message import Message


@final
class QueueWork:
    """A classic priority queue is a queue for each level, and most steps visit them all."""

    def __init__(
        self, process: Process, costs: QueueCosts, *, extra_levels: i64 = 0, durable: bool = False
    ) -> None:
        self.priced: Final = process.machine.priced
        self.process: Final = process
        self.machine: Final = process.machine
        self.costs: Final = costs
        sorting_ns: i64 = costs.priority_ns if extra_levels > 0 else 0
        levels_ns = sorting_ns + extra_levels * costs.write_ns_per_level
        self._transient_ns: Final[i64] = costs.transient_write_ns + levels_ns
        self._persistent_ns: Final[i64] = costs.write_ns + levels_ns if durable else self._transient_ns
        self._take_ns: Final[i64] = sorting_ns + extra_levels * costs.take_ns_per_level
        self._long_mailbox_ns: Final[i64] = (1 + extra_levels) * costs.long_mailbox_ns_per_level
        self._cache_limit: Final[i64] = (1 + extra_levels) * costs.cached_messages
        self._cached: i64 = 0
        self._pinned: i64 = 0
        self._pinned_bytes: i64 = 0
        process.machine.allocate(costs.queue_bytes)

    def close(self) -> None:
        self.catch_up()
        self.machine.allocate(-self.costs.queue_bytes)
        self.process.recipient = None

    def admits(self, message: Message, sender: Process | None) -> bool:
        return not self.priced or self.process.admits(message, sender)

    def defers(self) -> bool:
        return self.priced and self.process.defers()

    def write(self, message: Message, ready: i64) -> i64:
        """Gives the time at which the message is in the queue."""
        if not self.priced:
            return self.machine.clock.now_us
        self._write(message, ready)
        return message.handled_us

    def _write(self, message: Message, ready: i64) -> None:
        costs, size = self.costs, i64(message.size)
        cost_ns = self._persistent_ns if message.envelope.persistent else self._transient_ns
        cost_ns += costs.ns_per_kb * size >> 10
        waiting = self.process.mailbox.count - self.process.credit
        if waiting > 0:
            # Nothing holds back releases and dead letters, and a process slows as its mailbox grows.
            cost_ns += self._long_mailbox_ns * waiting // (waiting + self.machine.costs.long_mailbox)
        self.process.pause_if_due(costs.pauses, ready)
        self.process.handle(message, cost_ns)
        message.handled_us += costs.wait_us
        self._cached = min(self._cached, ready)  # messages also leave unread
        if self._cached < self._cache_limit:
            self._cached += 1
            self.machine.occupy(message, costs.message_bytes + costs.cached_message_bytes + size)
        else:
            self.machine.occupy(message, costs.message_bytes)

    def deliver(self, message: Message) -> None:
        if self.priced:
            self.process.handle(message, self.costs.deliver_ns + self._fetch_ns(message))

    def dead_letter(self, message: Message, *, expired: bool) -> None:
        self.machine.adopt(message)
        if self.priced:
            self._dead_letter(message, expired)

    def _dead_letter(self, message: Message, expired: bool) -> None:
        # A run of expiries keeps its messages in memory until the last is sent, and slows as they pile up.
        cost_ns = self.costs.dead_letter_ns + self._fetch_ns(message)
        if self._pinned > 0:
            cost_ns += self.costs.long_run_ns * self._pinned // (self._pinned + self.machine.costs.long_run)
        self.process.handle(message, cost_ns)
        if not expired:
            return
        message.handled_us += self.machine.costs.timer_us
        self._pinned += 1
        size = self.costs.dead_letter_bytes + i64(message.size)
        self._pinned_bytes += size
        self.machine.allocate(size)

    def catch_up(self) -> None:
        if self._pinned > 0:
            self.machine.allocate(-self._pinned_bytes)
            self._pinned = self._pinned_bytes = 0

    def _fetch_ns(self, message: Message) -> i64:
        if i64(message.footprint) > self.costs.message_bytes:
            self._cached = max(0, self._cached - 1)
            return self._take_ns
        return self._take_ns + self.costs.read_ns + (self.costs.ns_per_kb * i64(message.size) >> 10)
