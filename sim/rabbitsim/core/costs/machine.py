"""The cores and the memory of one node."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i32, i64, u8

from rabbitsim.core.costs.prices import FREE, Costs
from rabbitsim.core.messages.message import Message
from rabbitsim.core.recording.history import NodeCounters
from rabbitsim.core.time.clock import Clock, Timer

SLICE_US: Final = 500


@final
class Machine(NodeCounters):
    """Without `costs` nothing is `priced`: no work takes time, and no message takes memory."""

    def __init__(self, clock: Clock, costs: Costs | None, peers: list[Machine]) -> None:
        prices = FREE if costs is None else costs
        super().__init__(prices.idle_bytes)
        self.clock: Final = clock
        self.costs: Final = prices
        self.priced: Final = costs is not None
        self.free_us: i64 = 0  # when the cores will have done all the work given to them
        self.carry_ns: i64 = 0
        self.highest_bytes: i64 = prices.idle_bytes
        self.alarm_us: i64 = 0  # the part of `blocked_us` under a memory alarm
        self.on_relief: Final[list[Timer]] = []  # fired when the alarm ends
        self._alarm_forced = False
        self.alarm_was_forced = False  # now or earlier
        self._place: Final[u8] = len(peers)
        self._peers: Final = peers  # the cluster's machines
        peers.append(self)

    def in_alarm(self) -> bool:
        return self._alarm_forced or (self.priced and self.used_bytes >= self.costs.watermark_bytes)

    def alarmed_peer(self) -> Machine | None:
        """An alarm on any node, this one included, blocks the publishers of all."""
        for machine in self._peers:
            if machine.in_alarm():
                return machine
        return None

    def force_alarm(self, on: bool) -> None:
        self._alarm_forced = on
        self.alarm_was_forced = self.alarm_was_forced or on
        self._relieve(0)

    def adopt(self, message: Message) -> None:
        """The message is now on this node."""
        if message.node != self._place:
            self._move(message)

    def _move(self, message: Message) -> None:
        if message.footprint != 0:
            self._peers[message.node].occupy(message, 0)
        message.node = self._place

    def release(self, message: Message) -> None:
        if self.priced:
            self.occupy(message, 0)

    def occupy(self, message: Message, footprint: i64) -> None:
        self.adopt(message)
        self.allocate(footprint - i64(message.footprint))
        message.footprint = i32(footprint)

    def allocate(self, size: i64) -> None:
        self.used_bytes += size
        if self.used_bytes > self.peak_bytes:
            self.peak_bytes = self.used_bytes
            self.highest_bytes = max(self.highest_bytes, self.used_bytes)
        elif len(self.on_relief) > 0:
            self._relieve(SLICE_US)

    def _relieve(self, after_us: i64) -> None:
        if not self.in_alarm():
            for timer in self.on_relief:
                self.clock.arm(timer, self.clock.now_us + after_us)
            self.on_relief.clear()
