"""What holds a publisher back under a cost profile: a memory alarm, a queue that is behind, or its own channel."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.channels.base import BaseChannel
from rabbitsim.core.costs.machine import SLICE_US, Machine
from rabbitsim.core.messages.message import UNSET, Message
from rabbitsim.core.recording import incidents
from rabbitsim.core.time.clock import Timer


@final
class Backpressure:
    """That on one scripted publisher, over all the channels that it has in turn."""

    def __init__(self, name: str) -> None:
        self.name: Final = name
        self.alarmed = False  # it is waiting for a memory alarm to end
        self._machine: Machine | None = None
        self._held_us: i64 = UNSET  # since when
        self._relieved_us: i64 = UNSET  # when the latest memory alarm ended
        self._waited_for = ""

    def holds(self, channel: BaseChannel, timer: Timer) -> bool:
        """Whether the publisher must wait. If so, `timer` fires when it should ask again."""
        watched = channel.work.priced or channel.node.machine.alarm_was_forced
        return watched and self._holds(channel, timer)

    def _holds(self, channel: BaseChannel, timer: Timer) -> bool:
        process, clock = channel.work.process, channel.clock
        if self._held_us != UNSET:
            self.end(clock.now_us)
            process.begin_turn()
        behind = process.waits_for
        alarmed = process.machine.alarmed_peer()
        if alarmed is not None:
            self.alarmed = True
            alarmed.on_relief.append(timer)
        elif behind is not None:
            self._waited_for = behind.name
            if not behind.is_flooded():
                process.waits_for = None
                return False
            clock.arm(timer, max(behind.due_us, clock.now_us + SLICE_US))
        elif channel.work.priced and process.saturated():
            clock.arm(timer, process.next_turn_us())
        else:
            return False
        self._machine = process.machine
        self._held_us = clock.now_us
        return True

    def end(self, now_us: i64) -> None:
        """Count the time for which it has been held back. A stop of the broker or of the run also ends a hold."""
        machine = self._machine
        if machine is None or self._held_us == UNSET:
            return
        machine.blocked_us += now_us - self._held_us
        if self.alarmed:
            machine.alarm_us += now_us - self._held_us
            self.alarmed = False
            self._relieved_us = now_us
        self._held_us = UNSET

    def note_lag(self, channel: BaseChannel, message: Message, meant_us: i64) -> None:
        """It is about to publish a message that was meant for this time."""
        if channel.work.priced or meant_us <= self._relieved_us:
            message.vhost = channel.namespace.number
            at_us, journal = max(meant_us, channel.node.started_us), channel.node.journal
            lag_us = channel.clock.now_us - at_us
            if at_us <= self._relieved_us:
                journal.note_alarm(self.name, message, lag_us)
            else:
                journal.note_lag(incidents.FLOW_CONTROL, self.name, message, lag_us, self._waited_for)
