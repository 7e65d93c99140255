"""A scripted publisher."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i16, i32, i64

from rabbitsim.core.channel import Channel
from rabbitsim.core.client import Client
from rabbitsim.core.clock import NEVER, Timer
from rabbitsim.core.envelope import Envelope
from rabbitsim.core.errors import AmqpError
from rabbitsim.core.ledger import PENDING
from rabbitsim.core.message import UNSET, Message
from rabbitsim.core.node import Node
from rabbitsim.core.process import SLICE_US, Process
from rabbitsim.workload.column import Tape

LAST: Final = NEVER // 2  # publishes come after the other events of their instant, in order of number


@final
class Address:
    """Where messages go, and what their sender does on its channel before each one."""

    def __init__(self, envelope: Envelope, prepare: Callable[[Channel], None] | None) -> None:
        self.envelope = envelope
        self.prepare = prepare


@final
class Script:
    """One publisher's messages, in the order of sending. `address` indexes `addresses`."""

    def __init__(
        self,
        count: i64,
        number: Tape,
        at_us: Tape,
        address: Tape,
        addresses: list[Address],
        delay_ms: Tape,
        expiration_ms: Tape,
        priority: Tape,
        size: Tape,
        service_us: Tape,
    ) -> None:
        self.count = count
        self.number = number
        self.at_us = at_us
        self.address = address
        self.addresses = vec[Address](addresses)
        self.delay_ms = delay_ms
        self.expiration_ms = expiration_ms
        self.priority = priority
        self.size = size
        self.service_us = service_us

    def message(self, index: i64, address: Address) -> Message:
        number = i32(self.number.at(index))
        message = Message(
            address.envelope, number, number, i32(self.size.at(index)), i16(self.priority.at(index))
        )
        message.delay_ms = self.delay_ms.at(index)
        message.expiration_ms = self.expiration_ms.at(index)
        message.service_us = self.service_us.at(index)
        return message


@final
class Publisher(Timer):
    """Offers one message at a time. While the broker is down or holds it back, the rest wait."""

    def __init__(self, node: Node, name: str, script: Script, traced: i64) -> None:
        super().__init__()
        self.node = node
        self.clock = node.clock
        self.name = name
        self.script = script
        self.traced = traced
        self.sent: i64 = 0
        self.channel: Channel | None = None
        self._held_us: i64 = UNSET  # since when
        self._alarmed = False
        self._relieved_us: i64 = UNSET  # when the latest memory alarm ended
        self._waited_for = ""

    def connect(self) -> None:
        """At the start, and after a restart."""
        self.channel = self.node.connect(self.name).channel(Client())
        self._held_us = UNSET
        self._arm()

    def write_pending(self) -> None:
        """Rows for the messages that it was never let send."""
        script = self.script
        for index in range(self.sent, script.count):
            message = script.message(index, script.addresses[script.address.at(index)])
            self.node.ledger.write(message, PENDING, UNSET)

    def fire(self) -> None:
        channel = self.channel
        if channel is None or not channel.is_open:
            return
        if channel.process is not None and self._is_held_back(channel, channel.process):
            return
        address = self.script.addresses[self.script.address.at(self.sent)]
        message = self.script.message(self.sent, address)
        message.traced = i64(message.number) == self.traced
        self.sent += 1
        if channel.process is not None:
            self._note_lag(message)
        publish(channel, address, message)
        self._arm()

    def _arm(self) -> None:
        if self.sent < self.script.count:
            at_us = max(self.script.at_us.at(self.sent), self.clock.now_us)
            self.clock.arm_in_order(self, at_us, LAST + self.script.number.at(self.sent))

    def _note_lag(self, message: Message) -> None:
        at_us = max(self.script.at_us.at(self.sent - 1), self.node.started_us)
        if at_us <= self._relieved_us:
            self.node.journal.report("memory-alarm", self.name, message, "", self.clock.now_us - at_us)
        elif at_us < self.clock.now_us:
            self.node.note_lag(
                "flow-control", self.name, message, self.clock.now_us - at_us, self._waited_for
            )

    def _is_held_back(self, channel: Channel, process: Process) -> bool:
        machine, now_us = process.machine, self.clock.now_us
        if self._held_us != UNSET:
            machine.blocked_us += now_us - self._held_us
            if self._alarmed:
                machine.alarm_us += now_us - self._held_us
                self._alarmed = False
                self._relieved_us = now_us
            self._held_us = UNSET
            process.begin_turn()
        behind = channel.waits_for
        if machine.in_alarm():
            self._alarmed = True
            machine.on_relief.append(self)
        elif behind is not None:
            self._waited_for = behind.name
            if not behind.is_flooded():
                channel.waits_for = None
                return False
            self.clock.arm(self, max(behind.due_us, now_us + SLICE_US))
        elif process.saturated():
            self.clock.arm(self, process.next_turn_us())
        else:
            return False
        self._held_us = now_us
        return True


def publish(channel: Channel, address: Address, message: Message) -> None:
    if address.prepare is not None:
        address.prepare(channel)
    try:
        channel.send(message, False)
    except AmqpError:
        # Its exchange has gone. The copy has ended as unroutable, and a real client would reopen its channel.
        return
