"""Counters over time, in a bounded number of bins.

Bins start 1 ms wide and double in width whenever BINS of them have passed, so a run of any length has a few
thousand at most. A row is written only for what changed, at the end of its bin.
"""

from __future__ import annotations

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i32, i64, mypyc_attr

from rabbitsim.core.messages.message import Message
from rabbitsim.core.time.clock import Clock, Timer

BINS: Final = 512
QUEUE_COLUMNS: Final = [
    "start_us",
    "queue",
    "ready",
    "peak_ready",
    "unacked",
    "delayed",
    "entered",
    "delivered",
]
NODE_COLUMNS: Final = [
    "start_us",
    "delayed",
    "peak_delayed",
    "memory_bytes",
    "peak_memory_bytes",
    "blocked_us",
]


@final
@mypyc_attr(acyclic=True)
class QueueCounters:
    """Those of one queue name. They outlive the queue and go on if it is declared again."""

    def __init__(self, vhost: str, name: str, number: i32) -> None:
        self.vhost: Final = vhost
        self.name: Final = name
        self.number: Final = number
        self.ready: i64 = 0
        self.unacked: i64 = 0
        self.delayed: i64 = 0
        self.entered: i64 = 0
        self.delivered: i64 = 0
        self.peak_ready: i64 = 0  # within the current bin
        self.changed = False


class NodeCounters:
    """Those of one node. Only a cost profile moves them."""

    def __init__(self, idle_bytes: i64) -> None:
        self.used_bytes = idle_bytes
        self.peak_bytes = idle_bytes  # within the current bin
        self.blocked_us: i64 = 0  # time for which publishers were held back, added over publishers


@final
class History(Timer):
    def __init__(self, clock: Clock) -> None:
        super().__init__()
        self.clock: Final = clock
        self.nodes: Final[list[NodeCounters]] = []
        self.queues: Final[list[QueueCounters]] = []  # by the number that rows give
        self.last_accepted_us: i64 = 0  # when the latest publish was taken
        self.redelivered: i64 = 0  # deliveries of messages that had been requeued
        self.delayed: i64 = 0  # held by the plugin, a wait queue, a delayed retry or a script
        self.queue_rows = vec[i64]()
        self.node_rows = vec[i64]()
        self.queues_declared: i64 = 0
        self.peak_queues: i64 = 0
        self._queue_count: i64 = 0
        self._by_name: Final[dict[str, dict[str, QueueCounters]]] = {}  # by virtual host, then by queue
        self._peak_delayed: i64 = 0
        self._changed: Final[list[QueueCounters]] = []
        self._start_us: i64 = 0
        self._width_us: i64 = 1000
        self.due_us = 1000

    def counters(self, vhost: str, name: str) -> QueueCounters:
        named = self._by_name.setdefault(vhost, {})
        counters = named.get(name)
        if counters is None:
            counters = named[name] = QueueCounters(vhost, name, len(self.queues))
            self.queues.append(counters)
        return counters

    def vhosts(self) -> list[str]:
        """Those that have had a queue."""
        return list(self._by_name)

    def homes(self) -> list[tuple[str, str]]:
        """The virtual host and the name of each queue, by its number."""
        return [(each.vhost, each.name) for each in self.queues]

    def note_declared(self) -> None:
        self.queues_declared += 1
        self._queue_count += 1
        self.peak_queues = max(self.peak_queues, self._queue_count)

    def note_deleted(self) -> None:
        self._queue_count -= 1

    def note_change(self, counters: QueueCounters) -> None:
        if counters.ready > counters.peak_ready:
            counters.peak_ready = counters.ready
        if not counters.changed:
            counters.changed = True
            self._changed.append(counters)

    def begin_delay(self, message: Message) -> None:
        message.delayed = True
        self.delayed += 1
        if self.delayed > self._peak_delayed:
            self._peak_delayed = self.delayed

    def end_delay(self, message: Message) -> None:
        message.delayed = False
        self.delayed -= 1

    def fire(self) -> None:
        self.flush()
        now_us = self.clock.now_us
        while now_us >= BINS * self._width_us:
            self._width_us *= 2
        self._start_us = now_us - now_us % self._width_us
        self.due_us = self._start_us + self._width_us

    def flush(self) -> None:
        """Write the rows of the current bin. A bin that is read before its end gets more than one."""
        rows = self.queue_rows
        for counters in self._changed:
            rows = append(append(append(rows, self._start_us), i64(counters.number)), counters.ready)
            rows = append(append(append(rows, counters.peak_ready), counters.unacked), counters.delayed)
            rows = append(append(rows, counters.entered), counters.delivered)
            counters.peak_ready = counters.ready
            counters.changed = False
        self.queue_rows = rows
        self._changed.clear()
        rows = append(append(append(self.node_rows, self._start_us), self.delayed), self._peak_delayed)
        self._peak_delayed = self.delayed
        # Each node has a watermark of its own, so memory is that of the fullest.
        used_bytes: i64 = 0
        peak_bytes: i64 = 0
        blocked_us: i64 = 0
        for node in self.nodes:
            used_bytes = max(used_bytes, node.used_bytes)
            peak_bytes = max(peak_bytes, node.peak_bytes)
            blocked_us += node.blocked_us
            node.peak_bytes = node.used_bytes
        self.node_rows = append(append(append(rows, used_bytes), peak_bytes), blocked_us)
