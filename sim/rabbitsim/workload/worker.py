"""A scripted consumer: it works on one message at a time, and prefetched ones wait in its buffer."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core import ACK, UNSET, AmqpError, Channel, Client, Message, Timer, incidents
from rabbitsim.workload.connector import connection_of
from rabbitsim.workload.consumer_group import ConsumerGroup
from rabbitsim.workload.heartbeats import Heartbeats

# How far a worker is with the message in hand. Once it has an outcome, it may have to wait for the broker.
WORKING: Final = 0
FAILED: Final = 1
SUCCEEDED: Final = 2


@final
class WorkerCallbacks(Client):
    def __init__(self, worker: Worker) -> None:
        self.worker: Final = worker

    def on_deliver(self, consumer_tag: str, delivery_tag: i64, message: Message) -> None:
        self.worker.receive(delivery_tag, message)

    def on_cancel(self, consumer_tag: str) -> None:
        self.worker.lose_subscription()

    def on_close(self, error: AmqpError) -> None:
        self.worker.lose_subscription()


class Worker(Timer):
    """Its buffer is its channel's open deliveries, which it answers in order.

    As a client library does, it hears of a lost channel or connection only when its handler returns.
    """

    def __init__(self, group: ConsumerGroup) -> None:
        super().__init__()
        self.group: Final = group
        self.clock: Final = group.cluster.clock
        self.channel: Channel | None = None
        self.tag: i64 = 0  # of the message in hand
        self.disconnected_us: i64 = 0
        self._node: Final = group.connector.next_node()
        self._is_running = False
        self._must_reconnect = False
        self._down_until_us: i64 = 0  # after a crash
        self._heartbeats: Heartbeats | None = None
        self._message: Message | None = None
        self._attempt: i64 = 0  # its seed
        self._started_us: i64 = 0
        self._progress: i64 = WORKING
        self._published: i64 = 0  # of the group's publications
        self._has_waited = False  # with the next of them
        self._waiting_since_us: i64 = 0
        self._spare: Channel | None = None  # for them, when its own has gone

    def start(self) -> None:
        self._is_running = True
        self.connect()

    def stop_taking(self) -> None:
        if self.channel is not None and self.channel.is_open:
            self.channel.pause(True)

    def stop(self, *, crash: bool) -> None:
        """In good order it first finishes the message in hand."""
        self._is_running = False
        if crash or self.tag == 0:
            self.disconnect()
        else:
            self.stop_taking()
            self._must_reconnect = True

    def connect(self) -> None:
        """Called whenever that may have become possible."""
        group = self.group
        if self.tag != 0:
            self._wake()
        elif self.channel is None and self._is_running and group.connector.can_consume(group.queue):
            if self.clock.now_us < self._down_until_us:
                self.clock.arm(self, self._down_until_us)
            elif (channel := group.connector.open(WorkerCallbacks(self), self._node)) is not None:
                self._subscribe(channel)

    def _subscribe(self, channel: Channel) -> None:
        group, self.channel = self.group, channel
        connection_of(channel).listen(on_forced_close=self._on_forced_close, on_unblocked=self._on_unblocked)
        if group.heartbeat_us > 0:
            self._heartbeats = Heartbeats(connection_of(channel), self.clock, group.heartbeat_us)
        self.set_prefetch(channel)
        channel.basic_consume(group.queue, group.name, arguments=group.arguments)

    def set_prefetch(self, channel: Channel) -> None:
        channel.basic_qos(prefetch_count=self.group.prefetch)

    def disconnect(self) -> None:
        channel, self.channel = self.channel, None
        self._put_down()
        self._must_reconnect = False
        self.clock.disarm(self)
        if self._heartbeats is not None:
            self.clock.disarm(self._heartbeats)
            self._heartbeats = None
        if channel is not None:
            self.disconnected_us = self.clock.now_us
            connection_of(channel).close()

    def lose_subscription(self) -> None:
        self._must_reconnect = True
        self._wake()

    def _on_forced_close(self, error: AmqpError) -> None:
        self.lose_subscription()

    def _on_unblocked(self) -> None:
        self.clock.disarm(self)
        self.fire()

    def _wake(self) -> None:
        if self.tag == 0 or self._progress != WORKING:
            self.clock.arm(self, self.clock.now_us)

    def receive(self, tag: i64, message: Message) -> None:
        if self.tag == 0:
            self.begin(tag, message)
        else:
            message.begin_work(UNSET)

    def begin(self, tag: i64, message: Message) -> None:
        group = self.group
        self.tag = tag
        self._message = message
        started_us = self._started_us = max(self.clock.now_us, message.delivered_us)
        message.begin_work(started_us)
        if message.traced:
            group.cluster.journal.hop(message, "started", group.name)
        attempt = self._attempt = group.handler.attempt(message.seed, i64(message.number))
        message.script(attempt, message.payload)
        end_us = started_us + group.service_us(message, attempt)
        self.clock.arm(self, end_us)
        if self._heartbeats is not None:
            self._heartbeats.fall_silent(started_us, end_us)

    def begin_next(self, channel: Channel) -> None:
        if channel.unacked_count() > 0:
            following = channel.message(channel.oldest_tag())
            if following is not None:
                self.begin(channel.oldest_tag(), following)

    def fire(self) -> None:
        channel, message = self.channel, self._message
        if channel is None:
            self.connect()
            return
        if message is not None:
            if not self._finish(channel, message):
                return
            self._put_down()
        if self._must_reconnect:
            self.group.limits.check_taken_back()
            self.disconnect()
            self.connect()
        else:
            self.begin_next(channel)

    def report_if_waiting(self, end_us: i64) -> None:
        channel, message = self._spare or self.channel, self._message
        if self._has_waited and channel is not None and message is not None:
            cause = incidents.FOR_ALARM if connection_of(channel).blocked else incidents.FOR_OUTAGE
            self.group.connector.report_waiting(message, cause, end_us - self._waiting_since_us)

    def _put_down(self) -> None:
        self.tag = self._published = 0
        self._message = None
        self._progress = WORKING
        self._has_waited = False
        if self._spare is not None:
            connection_of(self._spare).close()
            self._spare = None

    def _finish(self, channel: Channel, message: Message) -> bool:
        """False if it must wait for the broker. It is then called again."""
        group = self.group
        if self._progress == WORKING:
            self._progress = FAILED if group.fails(message, self._attempt) else SUCCEEDED
            if self._progress == FAILED:
                group.limits.count_failure(message, group.queue, group.name)
        if self._progress == FAILED:
            return self._answer_failure(channel, message)
        while self._published < len(group.publications):
            if not self._note_publish(self._publish_next(channel, message)):
                return False
            self._published += 1
        is_own = not self._must_reconnect or self._still_has(channel, message)
        if group.totals.count_success(message, acked=is_own):
            outage = group.totals.taken_back_by.get(int(message.row), "")
            group.cluster.journal.report(incidents.PROCESSED_TWICE, group.queue, message, outage)
        if is_own:
            channel.settle(self.tag, ACK)
        else:
            group.cluster.journal.hop(message, "unacknowledged", group.name)
        return True

    def _answer_failure(self, channel: Channel, message: Message) -> bool:
        group = self.group
        is_own = not self._must_reconnect or self._still_has(channel, message)
        if group.crashes:
            if message.traced:
                group.cluster.journal.hop(message, "crashed", group.name)
            self._down_until_us = self.clock.now_us + group.restart_us
            self._must_reconnect = True
            connection_of(channel).drop()
            return True
        return not is_own or self._note_publish(
            group.answer_failure(channel, self.tag, message, self._attempt)
        )

    def _still_has(self, channel: Channel, message: Message) -> bool:
        """Whether the broker has left the message in hand with this worker."""
        if channel.awaits_answer(self.tag):
            if channel.message(self.tag) is not None:
                return True
            channel.settle(self.tag, ACK)
        self.group.limits.count_wasted(message, self.group.queue, self.group.name)
        return False

    def _publish_next(self, channel: Channel, message: Message) -> bool:
        """Work that is finished has its effects, even if its ack can no longer be sent."""
        if not channel.is_open:
            if self._spare is None or not self._spare.is_open:
                self._spare = self.group.connector.open(Client(), self._node)
            if self._spare is None:
                return False
            channel = self._spare
            connection_of(channel).listen(
                on_forced_close=self._on_forced_close, on_unblocked=self._on_unblocked
            )
        return self.group.publications[self._published].send(
            channel, message, self._attempt, self._started_us
        )

    def _note_publish(self, is_sent: bool) -> bool:
        if not is_sent and not self._has_waited:
            self.group.totals.publishes_waited += 1
            self._waiting_since_us = self.clock.now_us
        self._has_waited = not is_sent
        return is_sent
