"""The acknowledgement timeout. One timer watches the oldest deliveries of every channel."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, final

from mypy_extensions import i64

from rabbitsim.core.arguments import QUORUM, lower_of
from rabbitsim.core.clock import NEVER, Timer
from rabbitsim.core.envelope import Table
from rabbitsim.core.errors import PRECONDITION_FAILED, AmqpError

if TYPE_CHECKING:
    from rabbitsim.core.channel import Channel
    from rabbitsim.core.node import Node
    from rabbitsim.core.queue import Queue

TICK_US: Final = 60_000_000  # a channel looks at its oldest delivery once a minute


@final
class Watchdog(Timer):
    def __init__(self, node: Node) -> None:
        super().__init__()
        self.node = node
        self.default_us: i64 = 30 * 60_000_000

    def timeout_us(self, queue: Queue, consumer_arguments: Table) -> i64:
        timeout_us = queue.settings.consumer_timeout_us
        if self.node.rules.queues_time_consumers_out:
            if queue.declared.type != QUORUM:
                return NEVER
            own_ms = lower_of("consumer-timeout", consumer_arguments, {}, -1)
            if own_ms >= 0:
                return own_ms * 1000
        return self.default_us if timeout_us == NEVER else timeout_us

    def watch(self, channel: Channel, deadline_us: i64) -> None:
        if not self.node.rules.queues_time_consumers_out:
            deadline_us += TICK_US - (deadline_us - channel.opened_us) % TICK_US
        if deadline_us < self.due_us:
            self.node.clock.arm(self, deadline_us)

    def lapse(self) -> bool:
        for channel in self.node.channels():
            if channel.unacked.count > 0:
                return False
        self.due_us = NEVER
        return True

    def fire(self) -> None:
        self.due_us = NEVER
        for channel in self.node.channels():
            if self.node.rules.queues_time_consumers_out:
                self._take_back_overdue(channel)
            else:
                self._close_if_overdue(channel)

    def _close_if_overdue(self, channel: Channel) -> None:
        now_us = self.node.clock.now_us
        tag = channel.unacked.oldest_tag
        consumer = channel.unacked.consumer(tag)
        oldest = None if consumer is None else channel.unacked.message(tag)
        if consumer is None or oldest is None or consumer.timeout_us == NEVER:
            return
        deadline_us = oldest.delivered_us + consumer.timeout_us
        if deadline_us >= now_us or (now_us - channel.opened_us) % TICK_US != 0:
            self.watch(channel, max(deadline_us, now_us))
            return
        for message in channel.unacked.messages_of(None):
            held_us = now_us - message.delivered_us
            self.node.journal.report(
                "consumer-timeout", consumer.queue.name, message, "", held_us, consumer.timeout_us
            )
        channel.fail(
            AmqpError(
                PRECONDITION_FAILED,
                f"delivery acknowledgement on channel {channel.number} timed out. Timeout value used: "
                f"{consumer.timeout_us // 1000} ms. This timeout value can be configured, "
                "see consumers doc guide to learn more",
            )
        )

    def _take_back_overdue(self, channel: Channel) -> None:
        now_us = self.node.clock.now_us
        queues: dict[str, Queue] = {}
        for tag in channel.unacked.tags_of(None):
            consumer, message = channel.unacked.consumer(tag), channel.unacked.message(tag)
            if consumer is None or message is None or consumer.timeout_us == NEVER:
                continue
            held_us = now_us - message.delivered_us
            if held_us < consumer.timeout_us:
                self.watch(channel, message.delivered_us + consumer.timeout_us)
                continue
            queue = queues[consumer.queue.name] = consumer.queue
            self.node.journal.report(
                "consumer-timeout", queue.name, message, "", held_us, consumer.timeout_us
            )
            if consumer.subscribed:
                channel.cancel_unasked(consumer)
            channel.unacked.withdraw(tag)
            queue.tally.unacked -= 1
            queue.take_back([message], False)
        for queue in queues.values():
            queue.run()
