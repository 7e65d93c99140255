"""Serial processes that share a node's cores and memory. Under `ideal` they are given no work.

A timer for every hand-over would cost more than the rest of the simulation. So a process that is nearly idle does
its work at once and stamps the message with the time at which that work ends. Once it is a SLICE ahead of the
clock it is saturated: arrivals wait in its mailbox, and it goes on slice by slice, taking turns on the cores.
The broker's state therefore changes up to a slice early, while the times on messages carry the full cost.
"""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.costs.machine import SLICE_US, Machine
from rabbitsim.core.costs.prices import Pauses
from rabbitsim.core.messages.fifo import Fifo
from rabbitsim.core.messages.message import Message
from rabbitsim.core.time.clock import Timer

# Publishes that a channel may have in one mailbox before flow control stops it.
QUEUE_CREDIT: Final = 400
PLUGIN_CREDIT: Final = 40
NO_MAIL: Final = Fifo()  # shared by the processes that have never been behind


class Recipient:
    """A place that messages are handed to: a queue or the delay plugin."""

    def accept(self, message: Message) -> None:
        raise NotImplementedError

    def resume(self) -> None:
        """Go on with work that was put off for want of time."""
        raise NotImplementedError


@final
class Process(Timer):
    def __init__(
        self,
        machine: Machine,
        recipient: Recipient | None = None,
        name: str = "",
        *,
        takes_turns: bool = False,
        credit: i64 = QUEUE_CREDIT,
    ) -> None:
        super().__init__()
        self.machine: Final = machine
        self.clock: Final = machine.clock
        self.recipient = recipient
        self.name = name  # for findings
        # Flow control: a process that is behind with what this one sent.
        self.waits_for: Process | None = None
        self.mailbox = NO_MAIL
        self.free_us: i64 = 0
        self.credit: Final = credit
        self._carry_ns: i64 = 0
        self._granted_us: i64 = -1
        self._since_pause: i64 = 0
        # Whether the mailbox and the recipient's own work take turns; otherwise its own work comes first.
        self._takes_turns: Final = takes_turns
        self._mail_first = False

    def saturated(self) -> bool:
        now_us = self.clock.now_us
        if self.free_us > now_us + SLICE_US:
            return True
        return self.machine.free_us > now_us + SLICE_US and self._granted_us != now_us

    def is_flooded(self) -> bool:
        """Whether a publisher that flow control has stopped must go on waiting."""
        return self.slot >= 0 and self.mailbox.count >= self.credit >> 1

    def next_turn_us(self) -> i64:
        return max(self.free_us, self.machine.free_us)

    def begin_turn(self) -> None:
        self._granted_us = self.clock.now_us

    def defers(self) -> bool:
        """Whether the recipient must put off its work. If so it will be resumed."""
        if not self.saturated():
            return False
        if self.slot < 0:
            self.clock.arm(self, self.next_turn_us())
        return True

    def admits(self, message: Message, sender: Process | None) -> bool:
        """Whether the recipient can have the message at once. If not it is left in the mailbox."""
        if self.slot < 0 and not self.defers():
            return True
        if sender is not None and self.mailbox.count >= self.credit:
            sender.waits_for = self
        if self.mailbox is NO_MAIL:
            self.mailbox = Fifo()
        self.mailbox.push(message)
        self.machine.occupy(message, self.machine.costs.mailbox_bytes + i64(message.size))
        return False

    def stop(self) -> list[Message]:
        """Gives what was still in the mailbox."""
        self.clock.disarm(self)
        return self.mailbox.drain()

    def spend(self, cost_ns: i64) -> i64:
        """Do some work, and give the time at which it ends."""
        machine = self.machine
        now_us = self.clock.now_us
        own_ns = self._carry_ns + cost_ns
        own_us = own_ns // 1000
        self._carry_ns = own_ns - own_us * 1000
        self.free_us = max(self.free_us, now_us) + own_us
        shared_ns = machine.carry_ns + (cost_ns * machine.costs.core_share >> 10)
        shared_us = shared_ns // 1000
        machine.carry_ns = shared_ns - shared_us * 1000
        machine.free_us = max(machine.free_us, now_us) + shared_us
        return max(self.free_us, machine.free_us)

    def handle(self, message: Message, cost_ns: i64) -> None:
        message.handled_us = max(self.spend(cost_ns), message.handled_us + cost_ns // 1000)

    def pause_if_due(self, pauses: Pauses, held: i64) -> None:
        """Call it before the work on a message. The more messages the process holds, the longer it stops.

        One that is behind does not: the costs were measured on busy ones, and include their pauses.
        """
        now_us = self.clock.now_us
        if self._granted_us == now_us:
            return
        self._since_pause += 1
        if self._since_pause == pauses.every:
            self._since_pause = 0
            longer_us = pauses.more_when_full_us * held // (held + self.machine.costs.half_full)
            self.free_us = max(self.free_us, now_us) + pauses.shortest_us + longer_us

    def fire(self) -> None:
        recipient = self.recipient
        assert recipient is not None
        self.begin_turn()
        self._mail_first = self._takes_turns and not self._mail_first
        if not self._mail_first:
            recipient.resume()
        while self.mailbox.count > 0 and not self.defers():
            recipient.accept(self.mailbox.pop())
        if self._mail_first:
            recipient.resume()
