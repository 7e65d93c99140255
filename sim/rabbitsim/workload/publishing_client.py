"""What publishes on a connection of its own, and can be held back."""

from __future__ import annotations

from typing import Final

from mypy_extensions import i64

from rabbitsim.core import PENDING, UNSET, AmqpError, Backpressure, Channel, Client, Message, Timer, incidents
from rabbitsim.workload.connector import Connector, connection_of
from rabbitsim.workload.totals import Totals


class PublishingClient(Timer):
    def __init__(self, connector: Connector, totals: Totals) -> None:
        super().__init__()
        self.connector: Final = connector
        self.cluster: Final = connector.cluster
        self.clock: Final = connector.cluster.clock
        self.name: Final = connector.name
        self.backpressure: Final = Backpressure(connector.name)
        self.channel: Channel | None = None  # the latest
        self.is_waiting = False  # for a node, a queue or the end of a memory alarm
        self._resumed_us: i64 = UNSET
        self._totals: Final = totals
        self._node: Final = connector.next_node()

    def connect(self) -> None:
        """At the start, and whenever a connection, a node or a queue has come or gone."""
        if self.channel is None or not self.channel.is_open:
            channel = self.connector.open(Client(), self._node)
            if channel is not None:
                connection_of(channel).listen(on_forced_close=self.on_forced_close)
                self.channel = channel
        if self.slot < 0 and not self.backpressure.alarmed:
            self.schedule()

    def on_forced_close(self, error: AmqpError) -> None:
        self.backpressure.end(self.clock.now_us)
        self.clock.disarm(self)

    def is_held_back(self, channel: Channel) -> bool:
        if not self.backpressure.holds(channel, self):
            return False
        self.is_waiting = self.is_waiting or self.backpressure.alarmed
        return True

    def note_sending(self, channel: Channel, message: Message, meant_us: i64) -> None:
        if self.is_waiting:
            self.is_waiting = False
            self._resumed_us = self.clock.now_us
        if meant_us < self._resumed_us:
            self._totals.publishes_waited += 1
            self.cluster.journal.hop(message, "waited", self.name, str(self._resumed_us - meant_us))
        self.backpressure.note_lag(channel, message, meant_us)

    def leave_unsent(self, message: Message, meant_us: i64, end_us: i64) -> None:
        self.cluster.ledger.write(message, PENDING, UNSET)
        if self.is_waiting:
            cause = incidents.FOR_ALARM if self.backpressure.alarmed else incidents.FOR_OUTAGE
            self.connector.report_waiting(message, cause, max(end_us - meant_us, 0))

    def schedule(self) -> None:
        """Arm itself for its next message, if there is one."""
        raise NotImplementedError

    def first_unsent(self) -> int:
        return 0

    def write_pending(self, end_us: i64) -> None:
        """Give rows to the messages that it has not sent."""
        raise NotImplementedError
