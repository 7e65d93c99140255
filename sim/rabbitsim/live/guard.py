"""Watches a broker's memory and disk while it is under load."""

import threading
import time
from collections.abc import Callable

from rabbitsim.live.node import RealNode

LONGEST_PAUSE_S = 0.5
FASTEST_GROWTH = 1e9  # bytes a second; the nearer the ceiling, the more often it looks
DISK_EVERY_S = 5.0  # as often as the node reports it
FAILURES_ALLOWED = 2


class Guard(threading.Thread):
    """Calls `stop_load` once if a limit is reached, or if it can no longer tell."""

    def __init__(self, node: RealNode, stop_load: Callable[[], None]) -> None:
        super().__init__(name="rabbitsim-guard", daemon=True)
        self.node = node
        self.reason: str | None = None
        self.peak_bytes = {"rss": 0, "erlang": 0}
        """The most that `node.memory()` has given. Replace it to start afresh."""
        self._stop_load = stop_load
        self._dismissed = threading.Event()
        self._disk_due_s = time.monotonic() + DISK_EVERY_S

    def dismiss(self) -> None:
        self._dismissed.set()

    def run(self) -> None:
        pause_s, failures = 0.0, 0
        while not self._dismissed.wait(pause_s):
            try:
                pause_s, reason = self._look()
                failures = 0
            except Exception as error:  # whatever it is, the load must not go on unwatched
                failures += 1
                reason = f"its memory cannot be watched: {error}" if failures > FAILURES_ALLOWED else None
            if reason and not self._dismissed.is_set():
                self.reason = f"stopped to protect the broker: {reason}"
                self._stop_load()
                return

    def _look(self) -> tuple[float, str | None]:
        """How long until the next look, and any reason to stop."""
        pause_s = LONGEST_PAUSE_S
        for name, limits in self.node.limits.items():
            memory = self.node.memory(name)
            if name == self.node.name:
                self.peak_bytes = {key: max(peak, memory[key]) for key, peak in self.peak_bytes.items()}
            used = max(memory.values())
            if used >= limits.memory_bytes:
                return 0, (
                    f"node {name} reached {used / 1e6:,.0f} MB, half way to its memory watermark of "
                    f"{limits.watermark_bytes / 1e6:,.0f} MB. Use fewer messages or a larger node."
                )
            pause_s = min(pause_s, max(0.1, (limits.memory_bytes - used) / FASTEST_GROWTH))
        return pause_s, self._disk_shortage()

    def _disk_shortage(self) -> str | None:
        if time.monotonic() < self._disk_due_s:
            return None
        self._disk_due_s = time.monotonic() + DISK_EVERY_S
        for node in self.node.api.get("nodes", columns="name,disk_free"):
            free, limits = node.get("disk_free"), self.node.limits.get(node["name"])
            if limits and isinstance(free, int) and free < limits.disk_free_bytes:
                return f"node {node['name']} has used half of its spare disk. Use fewer messages."
        return None
