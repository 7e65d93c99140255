"""A database table of messages that wait, and the scheduler that publishes them."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core import NEVER, UNSET, Message, Wheel
from rabbitsim.workload.address import publish
from rabbitsim.workload.column import Column
from rabbitsim.workload.connector import Connector
from rabbitsim.workload.publisher import Messages, Publisher
from rabbitsim.workload.publishing_client import PublishingClient
from rabbitsim.workload.totals import Totals

NAME: Final = "poller"


@final
class Poller(PublishingClient):
    """Polls at each multiple of `every_us`. Polls that would find nothing are skipped."""

    def __init__(self, connector: Connector, totals: Totals, every_us: i64, batch: i64) -> None:
        super().__init__(connector, totals)
        self.every_us: Final = every_us
        self.batch: Final = batch
        self._table: Final = Wheel()
        self._polled_us: i64 = UNSET
        self._left: i64 = 0  # of the batch in progress
        self._claimed: Message | None = None  # taken from the table, and waiting for its queue

    def insert(self, message: Message, delay_ms: i64) -> None:
        now_us, order = self.clock.now_us, self.clock.next_order()
        self._table.pack(message, now_us, now_us + 1000 * delay_ms, order)
        self.cluster.history.begin_delay(message)
        if message.traced:
            self.cluster.journal.hop(message, "delayed", NAME, str(delay_ms))
        if self._table.first_order == order and self._left == 0 and not self.is_waiting:
            self.schedule()

    def schedule(self) -> None:
        if self._claimed is not None:
            self.clock.arm(self, self.clock.now_us)
            return
        self._left = 0
        if self._table.count > 0:
            earliest_us = max(max(self._table.first_us, self.clock.now_us), self._polled_us + 1)
            # It comes last in its instant, so that it sees all the rows that are written then.
            self.clock.arm_in_order(self, earliest_us + -earliest_us % self.every_us, NEVER - 1)

    def fire(self) -> None:
        channel = self.channel
        if channel is None or not channel.is_open:
            self.is_waiting = True
            return
        if self._left == 0 and (self.is_waiting or self.clock.now_us % self.every_us == 0):
            self._left, self._polled_us = self.batch, self.clock.now_us
        while self._left > 0 and (self._claimed is not None or self._table.first_us <= self._polled_us):
            if self.is_held_back(channel):
                return
            message = self._claimed = self._claimed or self._table.take()
            if not channel.can_send(message):
                self.is_waiting = True
                return
            self._claimed = None
            self._left -= 1
            self.cluster.history.end_delay(message)
            self.cluster.journal.hop(message, "released", NAME)
            self.note_sending(channel, message, self._polled_us)
            publish(channel, message)
        self.schedule()

    def write_pending(self, end_us: i64) -> None:
        if self._claimed is not None:
            self.leave_unsent(self._claimed, self._polled_us, end_us)
        for due_us, message in self._table.contents():
            self.leave_unsent(message, due_us, end_us)


@final
class TableWriter(Publisher):
    """A publisher that writes to a poller's table, which it can do while the broker is down."""

    def __init__(
        self,
        connector: Connector,
        totals: Totals,
        messages: Messages,
        traced: i64,
        poller: Poller,
        delay_ms: Column,
    ) -> None:
        super().__init__(connector, totals, messages, traced)
        self.poller: Final = poller
        self.delay_ms: Final = delay_ms

    def connect(self) -> None:
        if self.slot < 0:
            self.schedule()

    def fire(self) -> None:
        delay_ms = self.delay_ms.at(self.sent)
        self.poller.insert(self.next_message(self.messages.address_of(self.sent)), delay_ms)
        self.sent += 1
        self.schedule()
