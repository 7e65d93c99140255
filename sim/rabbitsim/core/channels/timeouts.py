"""The acknowledgement timeout. One timer watches the oldest deliveries of every channel."""

from __future__ import annotations

from heapq import heappop, heappush
from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.channels.base import BaseChannel
from rabbitsim.core.channels.unacked import Subscription
from rabbitsim.core.errors import PRECONDITION_FAILED, AmqpError
from rabbitsim.core.messages.envelope import Table
from rabbitsim.core.queues.queue import Queue
from rabbitsim.core.recording import incidents
from rabbitsim.core.rules.versions import Rules
from rabbitsim.core.time.clock import NEVER, Clock, Timer

CONSUMER_TIMEOUT_US: Final = 30 * 60_000_000
TICK_US: Final = 60_000_000  # a channel looks at its oldest delivery once a minute
DOZE_US: Final = 1_000_000  # with none for this long it sleeps, and counts its minutes from when it wakes


@final
class AckTimeouts(Timer):
    def __init__(self, clock: Clock, rules: Rules) -> None:
        super().__init__()
        self.eventful = False
        self.clock: Final = clock
        self.rules: Final = rules
        self.default_us: i64 = CONSUMER_TIMEOUT_US
        self.stretch = 1.0  # how much longer on this clock a timeout takes
        self.channels: Final[dict[BaseChannel, None]] = {}  # the open ones of the whole cluster
        self._put_off_us: i64 = NEVER
        self._owes_look = False
        # A heap of (check_us, serial). An entry is void once its channel has closed, or has another `check_us`.
        self._checks: Final[list[tuple[int, int]]] = []
        self._watched: Final[dict[int, BaseChannel]] = {}  # by serial

    def timeout_us(self, queue: Queue, arguments: Table) -> i64:
        return queue.consumer_timeout_us(arguments, self.default_us)

    def watch(self, channel: BaseChannel, deadline_us: i64) -> None:
        if not self.rules.queues_time_consumers_out:
            deadline_us = max(deadline_us, channel.watch.woke_us + 1)
            deadline_us += (channel.watch.woke_us - deadline_us) % TICK_US
        if deadline_us < channel.watch.check_us:
            channel.watch.check_us = deadline_us
            self._watched[channel.watch.serial] = channel
            heappush(self._checks, (int(deadline_us), int(channel.watch.serial)))
            self._wake_by(deadline_us)

    def forget(self, channel: BaseChannel) -> None:
        """It has closed."""
        del self.channels[channel]
        self._unwatch(channel)

    def _unwatch(self, channel: BaseChannel) -> None:
        channel.watch.check_us = NEVER
        self._watched.pop(channel.watch.serial, None)

    def _next_channel(self) -> BaseChannel | None:
        """The one whose check comes first."""
        while self._checks:
            check_us, serial = self._checks[0]
            channel = self._watched.get(serial)
            if channel is not None and channel.watch.check_us == check_us:
                return channel
            heappop(self._checks)
        return None

    def _wake_by(self, due_us: i64) -> None:
        if due_us < self.due_us:
            self.clock.arm(self, due_us)

    def follow_policies(self, channel: BaseChannel) -> None:
        """A channel looks the timeout up at each check, while a queue keeps the one that a consumer came with."""
        if self.rules.queues_time_consumers_out:
            return
        for consumer in [*channel.consumers.values(), *channel.unacked.consumers(NEVER)]:
            consumer.timeout_us = self.timeout_us(consumer.queue, {})
            channel.watch.shortest_us = min(channel.watch.shortest_us, consumer.timeout_us)
        if channel.unacked.count > 0:
            self.watch(channel, self.clock.now_us + 1)

    def lapse(self) -> bool:
        while (channel := self._next_channel()) is not None:
            if channel.unacked.count > 0:
                return False
            self._unwatch(channel)
        self.due_us = NEVER
        return True

    def put_off(self, instant_us: i64) -> bool:
        """A channel's ticks drift late, so an ack at the very instant of one is in time.

        A tick at `instant_us` waits for the next call. True if one was waiting.
        """
        owed, self._owes_look = self._owes_look, False
        self._put_off_us = NEVER
        if owed:
            self.fire()
        self._put_off_us = instant_us
        return owed

    def fire(self) -> None:
        if self.clock.now_us == self._put_off_us and not self.rules.queues_time_consumers_out:
            self._owes_look = True
            return
        self.due_us = NEVER
        while (channel := self._next_channel()) is not None:
            if channel.watch.check_us > self.clock.now_us:
                self._wake_by(channel.watch.check_us)
                break
            self._unwatch(channel)
            if self.rules.queues_time_consumers_out:
                self._take_back_overdue(channel)
            else:
                self._close_if_overdue(channel)

    def _deadline_us(self, channel: BaseChannel, tag: i64) -> i64:
        consumer, message = channel.unacked.consumer(tag), channel.unacked.message(tag)
        assert consumer is not None
        if message is None:
            return self._after(consumer.orphaned_us, self.default_us)
        return self._after(message.delivered_us, consumer.timeout_us)

    def _after(self, delivered_us: i64, timeout_us: i64) -> i64:
        if self.stretch != 1.0:
            timeout_us = i64(min(float(timeout_us) * self.stretch, float(NEVER)))
        return min(delivered_us + timeout_us, NEVER)

    def _close_if_overdue(self, channel: BaseChannel) -> None:
        now_us = self.clock.now_us
        oldest = channel.unacked.consumer(channel.unacked.oldest_tag)
        if oldest is None:
            return
        is_tick = now_us > channel.watch.woke_us and (now_us - channel.watch.woke_us) % TICK_US == 0
        if is_tick and self._deadline_us(channel, channel.unacked.oldest_tag) <= now_us:
            for message in channel.unacked.messages_of(None):
                held_us = now_us - message.delivered_us
                channel.node.journal.report(
                    incidents.CONSUMER_TIMEOUT,
                    oldest.queue.name,
                    message,
                    duration_us=held_us,
                    timeout_us=oldest.timeout_us,
                )
            _time_out(channel, oldest.timeout_us)
            return
        earliest_us: i64 = NEVER
        for tag in range(channel.unacked.oldest_tag, channel.unacked.next_tag):
            if channel.unacked.consumer(tag) is not None:
                earliest_us = min(earliest_us, self._deadline_us(channel, tag))
                if _none_due_before(channel, tag, earliest_us):
                    break
        if earliest_us != NEVER:
            self.watch(channel, max(earliest_us, now_us + 1))

    def _take_back_overdue(self, channel: BaseChannel) -> None:
        now_us = self.clock.now_us
        queues: dict[str, Queue] = {}
        uncancellable: Subscription | None = None  # a get, or one that its client has cancelled
        watch = channel.watch
        watch.first_tag = max(watch.first_tag, channel.unacked.oldest_tag)
        for tag in range(watch.first_tag, channel.unacked.next_tag):
            consumer, message = channel.unacked.consumer(tag), channel.unacked.message(tag)
            if consumer is None or message is None or consumer.timeout_us == NEVER:
                watch.first_tag += i64(tag == watch.first_tag)
                continue
            held_us = now_us - message.delivered_us
            deadline_us = self._after(message.delivered_us, consumer.timeout_us)
            if now_us < deadline_us:
                self.watch(channel, deadline_us)
                if _none_due_before(channel, tag, watch.check_us):
                    break
                continue
            queue = queues[consumer.queue.name] = consumer.queue
            channel.node.journal.report(
                incidents.CONSUMER_TIMEOUT,
                queue.name,
                message,
                duration_us=held_us,
                timeout_us=consumer.timeout_us,
            )
            if consumer.subscribed:
                channel.cancel_unasked(consumer)
            elif not consumer.timed_out:
                uncancellable = consumer
            consumer.timed_out = True
            channel.unacked.withdraw(tag)
            queue.unacked -= 1
            queue.requeue([message], failed=False)
        if uncancellable is not None:
            _time_out(channel, uncancellable.timeout_us)
        for queue in queues.values():
            queue.run()


def _none_due_before(channel: BaseChannel, tag: i64, time_us: i64) -> bool:
    """Whether no delivery after this one can time out sooner."""
    message = channel.unacked.message(tag)
    return message is not None and message.delivered_us + channel.watch.shortest_us >= time_us


def _time_out(channel: BaseChannel, timeout_us: i64) -> None:
    channel.fail(
        AmqpError(
            PRECONDITION_FAILED,
            f"delivery acknowledgement on channel {channel.number} timed out. Timeout value used: "
            f"{timeout_us // 1000} ms. This timeout value can be configured, see consumers doc guide to learn more",
        )
    )
