"""What storing and releasing cost the delay plugin's process."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.buffers import zeros
from rabbitsim.core.costs.machine import Machine
from rabbitsim.core.costs.process import PLUGIN_CREDIT, Process
from rabbitsim.core.messages.message import Message

TIE_SLOTS: Final = 1 << 15
MOST_TIES: Final = 255  # no longer list was measured


@final
class PluginWork:
    def __init__(self, machine: Machine) -> None:
        self.priced: Final = machine.priced
        self.process: Final = Process(machine, None, "plugin", takes_turns=True, credit=PLUGIN_CREDIT)
        self._machine: Final = machine
        # due_ms << 8 | count, for the latest millisecond seen at each slot
        self._ties: Final = zeros(TIE_SLOTS if machine.priced else 0)

    def admits(self, message: Message, sender: Process | None) -> bool:
        return not self.priced or self.process.admits(message, sender)

    def defers(self) -> bool:
        return self.priced and self.process.defers()

    def store(self, message: Message, due_us: i64, held: i64) -> i64:
        """Gives the due time, which counts from when the process gets to the message."""
        return self._store(message, due_us, held) if self.priced else due_us

    def _store(self, message: Message, due_us: i64, held: i64) -> i64:
        """Its table keeps a list for each millisecond, and a new entry is compared with all on its list."""
        process, machine = self.process, self._machine
        due_us += max(max(process.free_us, message.handled_us) - machine.clock.now_us, 0)
        due_ms = due_us // 1000
        slot = due_ms & (TIE_SLOTS - 1)
        entry = self._ties[slot]
        ties: i64 = entry & MOST_TIES if entry >> 8 == due_ms else 0
        self._ties[slot] = due_ms << 8 | (ties + i64(ties < MOST_TIES))
        costs, size = machine.costs, i64(message.size)
        process.handle(
            message, costs.store_ns + ties * costs.store_ns_per_tie + (costs.store_ns_per_kb * size >> 10)
        )
        machine.occupy(message, costs.plugin_bytes + size)
        if held < costs.plugin_heap_messages:
            machine.allocate(costs.plugin_heap_bytes)
        return due_us

    def release(self, message: Message, held: i64) -> None:
        if self.priced:
            costs = self._machine.costs
            self.process.pause_if_due(costs.plugin_pauses, held)
            self.process.handle(message, costs.release_ns)
            message.handled_us += costs.timer_us
            if held < costs.plugin_heap_messages:
                self._machine.allocate(-costs.plugin_heap_bytes)
