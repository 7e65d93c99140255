"""A worker that keeps messages unacknowledged until they are due, as Celery does with an ETA."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i32, i64

from rabbitsim.core import (
    NEVER,
    UNSET,
    Channel,
    Cluster,
    Fifo,
    Message,
    Timer,
    VirtualHost,
    Wheel,
    address,
    incidents,
)
from rabbitsim.workload.consumer_group import ConsumerGroup
from rabbitsim.workload.etas import Etas
from rabbitsim.workload.worker import Worker

MOST_PREFETCH: Final = 65535  # above it, Celery asks for no limit
NOTICEABLE_US: Final = 1_000_000


@final
class EtaTimer(Timer):
    def __init__(self, worker: EtaWorker) -> None:
        super().__init__()
        self.worker: Final = worker

    def fire(self) -> None:
        self.worker.release()


@final
class Holding:
    """What the holding workers of one queue share. `limit` is the most messages that each one takes."""

    def __init__(
        self, cluster: Cluster, queue: str, etas: Etas, limit: i64, *, raises_prefetch: bool
    ) -> None:
        self.etas: Final = etas
        self.limit: Final = limit
        self.raises_prefetch: Final = raises_prefetch
        self._cluster: Final = cluster
        self._queue: Final = queue
        # The latest time during which a worker stood idle, with its prefetch used up by messages that were not due.
        self._blocked: i64 = 0
        self._blocked_from_us: i64 = 0
        self._blocked_until_us: i64 = 0
        self._consumer = ""
        self._prefetch: i64 = 0

    def begin_block(self, consumer: str, prefetch: i64) -> None:
        now_us = self._cluster.clock.now_us
        if self._blocked == 0 and now_us - self._blocked_until_us > NOTICEABLE_US:
            self._blocked_from_us = now_us
        self._blocked += 1
        self._consumer, self._prefetch = consumer, prefetch

    def end_block(self) -> None:
        self._blocked -= 1
        self._blocked_until_us = self._cluster.clock.now_us

    def report_if_kept_waiting(self, message: Message) -> None:
        """For a message that has been ready until now."""
        until_us = self._cluster.clock.now_us if self._blocked > 0 else self._blocked_until_us
        from_us = max(max(self.etas.at(i64(message.number)), message.enqueued_us), self._blocked_from_us)
        if until_us - from_us > NOTICEABLE_US and not message.redelivered:
            self._cluster.journal.report(
                incidents.PREFETCH_HELD,
                self._queue,
                message,
                self._consumer,
                duration_us=until_us - from_us,
                limit=self._prefetch,
            )

    def close(self, vhost: VirtualHost) -> None:
        for message in vhost.queues[self._queue].peek() if self._queue in vhost.queues else []:
            self.report_if_kept_waiting(message)


@final
class EtaWorker(Worker):
    """The broker still owns each message, so a ticket waits in its place, with the delivery tag as `row`."""

    def __init__(self, group: ConsumerGroup, holding: Holding) -> None:
        super().__init__(group)
        self._holding: Final = holding
        self._prefetch: i64 = NEVER  # as the broker has it
        self._is_blocked = False
        self._waiting = Wheel()
        self._due = Fifo()
        self._counted: i64 = 0  # among the history's delayed messages
        self._blank: Final = Message(address("", ("",), {}, None, b"", False), 0, 0, 0, 0)
        self._timer = Timer()

    def set_prefetch(self, channel: Channel) -> None:
        self._prefetch = self._wanted_prefetch()
        count = 0 if self._prefetch == NEVER else self._prefetch
        channel.basic_qos(prefetch_count=count, global_qos=self._holding.raises_prefetch)

    def _wanted_prefetch(self) -> i64:
        raised: i64 = self._waiting.count if self._holding.raises_prefetch else 0
        wanted = min(i64(self.group.prefetch or NEVER) + raised, self._holding.limit)
        return i64(NEVER) if wanted > MOST_PREFETCH else wanted

    def start(self) -> None:
        if self.channel is None:
            self._forget()
            self._timer = EtaTimer(self)
        super().start()

    def disconnect(self) -> None:
        self._forget()
        if not self._is_running:
            self._timer = Timer()  # a worker that has gone leaves no cycle
        super().disconnect()

    def lose_subscription(self) -> None:
        self._forget()
        super().lose_subscription()

    def receive(self, tag: i64, message: Message) -> None:
        now_us, eta_us = self.clock.now_us, self._holding.etas.at(i64(message.number))
        self._holding.report_if_kept_waiting(message)
        if eta_us <= now_us and self.tag == 0 and self._due.count == 0:
            self.begin(tag, message)
            return
        message.begin_work(UNSET)
        ticket = Message(self._blank.envelope, message.number, i32(tag), 0, 0)
        if eta_us <= now_us:
            self._due.push(ticket)
            return
        order = self.clock.next_order()
        self._waiting.add(ticket, now_us, eta_us, order)
        if message.traced:
            self.group.cluster.journal.hop(
                message, "delayed", self.group.name, str((eta_us - now_us) // 1000)
            )
        # The prefetch can change only when the broker has finished its step. And a message that is redelivered is
        # counted a moment later, when its former worker has heard of the loss.
        if message.redelivered or self._wanted_prefetch() != self._prefetch:
            self._wake_by(now_us)
        else:
            self._recount()
            self._wake_by(eta_us)

    def release(self) -> None:
        channel = self.channel
        assert channel is not None
        while self._waiting.first_us <= self.clock.now_us:
            ticket = self._waiting.take()
            message = channel.message(i64(ticket.row))
            if message is not None and message.traced:
                self.group.cluster.journal.hop(message, "released", self.group.name)
            self._due.push(ticket)
        self._recount()
        self._wake_by(self._waiting.first_us)
        if self.tag == 0:
            self.begin_next(channel)
        if self._wanted_prefetch() != self._prefetch:
            self.set_prefetch(channel)

    def begin_next(self, channel: Channel) -> None:
        if self._due.count > 0:
            tag = i64(self._due.pop().row)
            message = channel.message(tag)
            if message is not None:
                self.begin(tag, message)

    def _wake_by(self, due_us: i64) -> None:
        if due_us != NEVER and (self._timer.slot < 0 or due_us < self._timer.due_us):
            self.clock.arm(self._timer, due_us)

    def _recount(self) -> None:
        is_blocked = self._waiting.count >= self._wanted_prefetch()
        if is_blocked and not self._is_blocked:
            self._holding.begin_block(self.group.name, self._waiting.count)
        elif self._is_blocked and not is_blocked:
            self._holding.end_block()
        self._is_blocked = is_blocked
        history = self.group.cluster.history
        while self._counted < self._waiting.count:
            self._counted += 1
            history.begin_delay(self._blank)
        while self._counted > self._waiting.count:
            self._counted -= 1
            history.end_delay(self._blank)

    def _forget(self) -> None:
        self.clock.disarm(self._timer)
        self._waiting = Wheel()
        self._due = Fifo()
        self._recount()
