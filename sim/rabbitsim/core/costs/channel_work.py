"""What each step of a channel costs its process."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.costs.machine import Machine
from rabbitsim.core.costs.process import Process
from rabbitsim.core.messages.message import Message


@final
class ChannelWork:
    def __init__(self, machine: Machine) -> None:
        self.priced: Final = machine.priced
        self.process: Final = Process(machine)
        self._clock: Final = machine.clock
        self._costs: Final = machine.costs

    def publish(self, message: Message) -> i64:
        """Gives the time at which the message is taken."""
        return self._handle(message, self._costs.publish_ns) if self.priced else self._clock.now_us

    def deliver(self, message: Message) -> i64:
        """Gives the time at which the consumer has the message."""
        if not self.priced:
            return self._clock.now_us
        message.handled_us = self._handle(message, self._costs.deliver_ns) + self._costs.latency_us
        return message.handled_us

    def declare(self, cost_ns: i64) -> None:
        self.process.spend(cost_ns)

    def _handle(self, message: Message, cost_ns: i64) -> i64:
        self.process.handle(message, cost_ns + (self._costs.channel_ns_per_kb * i64(message.size) >> 10))
        return message.handled_us
