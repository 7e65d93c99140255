"""A scripted consumer: it works on one message at a time, and prefetched ones wait in its buffer."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.channel import ACK, Channel
from rabbitsim.core.client import Client
from rabbitsim.core.clock import Timer
from rabbitsim.core.envelope import Table
from rabbitsim.core.errors import AmqpError
from rabbitsim.core.message import UNSET, Message
from rabbitsim.core.node import Node
from rabbitsim.workload.column import Column

# A loop is endless once one message has come this often, or this many have failed while no copy ended.
ENDLESS_ATTEMPTS: Final = 100_000
STALLED_FAILURES: Final = 1_000_000


@final
class Crew:
    """What the workers of one consumer group share."""

    def __init__(
        self,
        node: Node,
        name: str,
        queue: str,
        prefetch: int,
        arguments: Table,
        service_us: Column | None,
        failures: Column | None,
        verdict: i64,
    ) -> None:
        self.node = node
        self.name = name
        self.queue = queue
        self.prefetch = prefetch
        self.arguments = arguments
        self.service_us = service_us  # None if messages carry it
        self.failures = failures  # how many attempts at each message fail
        self.verdict = verdict  # what it says of a failure
        self.gave_up = False
        self._closed: i64 = 0
        self._stalled: i64 = 0

    def fails(self, message: Message) -> bool:
        return self.failures is not None and i64(message.attempts) <= self.failures.at(i64(message.number))

    def is_endless(self, message: Message) -> bool:
        """Called at each failure."""
        node, attempts = self.node, i64(message.attempts)
        self._stalled = self._stalled + 1 if node.ledger.closed == self._closed else 0
        self._closed = node.ledger.closed
        open_copies = node.ledger.rows - node.ledger.closed
        if attempts >= ENDLESS_ATTEMPTS or self._stalled >= STALLED_FAILURES + 25 * open_copies:
            self.gave_up = True
            node.journal.report("endless-retry", self.queue, message, self.name, attempts)
            node.clock.halt()
        return self.gave_up


@final
class Ears(Client):
    def __init__(self, worker: Worker) -> None:
        self.worker = worker

    def on_deliver(self, consumer_tag: str, delivery_tag: i64, message: Message) -> None:
        self.worker.receive(delivery_tag, message)

    def on_cancel(self, consumer_tag: str) -> None:
        self.worker.lose_subscription()

    def on_close(self, error: AmqpError) -> None:
        self.worker.lose_subscription()


@final
class Worker(Timer):
    """Its buffer is its channel's open deliveries, which it answers in order."""

    def __init__(self, crew: Crew) -> None:
        super().__init__()
        self.crew = crew
        self.clock = crew.node.clock
        self.channel: Channel | None = None
        self.absences: i64 = 1  # reasons to stay away; not having started is one
        self._tag: i64 = 0  # of the message in hand
        self._must_reconnect = False

    def arrive(self) -> None:
        self.absences -= 1
        self.connect()

    def leave(self, crash: bool) -> None:
        """In good order it first finishes the message in hand."""
        self.absences += 1
        channel = self.channel
        if channel is None or not channel.is_open:
            return
        if crash or self._tag == 0:
            self.disconnect()
        else:
            channel.pause(True)
            self._must_reconnect = True

    def connect(self) -> None:
        crew = self.crew
        connected = self.channel is not None and self.channel.is_open
        if connected or self.absences > 0 or not crew.node.running or crew.queue not in crew.node.queues:
            return
        self.disconnect()
        channel = self.channel = crew.node.connect(crew.name).channel(Ears(self))
        channel.consumer_name = crew.name
        channel.basic_qos(0, crew.prefetch, False)
        channel.basic_consume(crew.queue, crew.name, False, False, crew.arguments)

    def disconnect(self) -> None:
        channel = self.channel
        self.channel = None
        self._tag = 0
        self._must_reconnect = False
        self.clock.disarm(self)
        if channel is not None:
            channel.connection.close()

    def lose_subscription(self) -> None:
        """Like a client library, it subscribes again as soon as its handler returns."""
        self._must_reconnect = True
        if self._tag == 0:
            self.clock.arm(self, self.clock.now_us)

    def receive(self, tag: i64, message: Message) -> None:
        if self._tag == 0:
            self._begin(tag, message)
        else:
            message.started_us = UNSET

    def _begin(self, tag: i64, message: Message) -> None:
        self._tag = tag
        message.started_us = max(self.clock.now_us, message.delivered_us)
        if message.traced:
            self.crew.node.journal.hop(message, "started", self.crew.name)
        column = self.crew.service_us
        service_us = message.service_us if column is None else column.at(i64(message.number))
        self.clock.arm(self, message.started_us + service_us)

    def fire(self) -> None:
        channel, tag = self.channel, self._tag
        if channel is None:
            return
        if self._must_reconnect:
            self._finish_and_reconnect(channel, tag)
        elif self._answer(channel, tag):
            self._tag = 0
            if channel.unacked.count > 0:
                following = channel.unacked.message(channel.unacked.oldest_tag)
                if following is not None:
                    self._begin(channel.unacked.oldest_tag, following)

    def _finish_and_reconnect(self, channel: Channel, tag: i64) -> None:
        if channel.unacked.consumer(tag) is None or self._answer(channel, tag):
            self.disconnect()
            self.connect()

    def _answer(self, channel: Channel, tag: i64) -> bool:
        """False if the run is to stop."""
        message = channel.unacked.message(tag)
        if message is None or not self.crew.fails(message):
            channel.settle(tag, ACK)
        elif self.crew.is_endless(message):
            return False
        else:
            channel.settle(tag, self.crew.verdict)
        return True
