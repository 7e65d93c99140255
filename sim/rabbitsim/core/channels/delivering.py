"""The part of a channel that opens deliveries and settles them."""

from __future__ import annotations

from typing import Final, cast

from mypy_extensions import i64

from rabbitsim.core.channels import batches
from rabbitsim.core.channels.base import BaseConnection
from rabbitsim.core.channels.client import Client
from rabbitsim.core.channels.declaring import Declaring
from rabbitsim.core.channels.timeouts import DOZE_US, AckTimeouts
from rabbitsim.core.channels.unacked import Subscription
from rabbitsim.core.channels.verdicts import ACK, NACK, NACK_REQUEUE, REJECT, REJECT_REQUEUE
from rabbitsim.core.costs.process import Recipient
from rabbitsim.core.messages.message import UNSET, Message
from rabbitsim.core.queues.consumers import Consumer
from rabbitsim.core.recording.ledger import ACKED
from rabbitsim.core.time.clock import NEVER


class Delivering(Declaring):
    def __init__(
        self, connection: BaseConnection, number: i64, client: Client, timeouts: AckTimeouts
    ) -> None:
        super().__init__(connection, number, client)
        self.timeouts: Final = timeouts
        self._paused = False
        self._global_prefetch: i64 = NEVER
        self._global_used: i64 = 0
        self._busy_us = connection.node.clock.now_us

    def pause(self, paused: bool) -> None:
        """Stop or resume deliveries, for a client that is not reading."""
        self._paused = paused
        self.restricted = paused or self._global_prefetch != NEVER or self.is_blocked()
        if not paused:
            self._offer_all()

    def has_room(self, consumer: Consumer) -> bool:
        """A global prefetch holds up auto-ack consumers too, but reaches no quorum queue."""
        if self._paused or self.is_blocked():
            return False
        return (
            self._global_used < self._global_prefetch
            or not cast(Subscription, consumer).queue.obeys_global_prefetch()
        )

    def _offer_all(self) -> None:
        consumers = sorted(self.consumers.values(), key=lambda consumer: consumer.left_line)
        for consumer in consumers:
            if consumer.unacked < consumer.prefetch:
                consumer.queue.offer(consumer)
        for consumer in consumers:
            consumer.queue.run()

    def set_prefetch(self, consumer_tag: str, prefetch: i64) -> None:
        """For a scripted client that stands in for one that raises a global prefetch as it goes."""
        self.consumers[consumer_tag].prefetch = prefetch

    def follow_policies(self) -> None:
        self.timeouts.follow_policies(self)

    # Delivering

    def deliver(self, consumer: Consumer, message: Message) -> None:
        subscription = cast(Subscription, consumer)
        subscription.served = True
        if self.restricted and not consumer.no_ack and subscription.queue.obeys_global_prefetch():
            self._global_used += 1
        self.client.on_deliver(consumer.tag, self._open_delivery(subscription, message), message)

    def deliver_reply(self, consumer: Consumer, message: Message) -> None:
        self._hand_out(cast(Subscription, consumer), message)
        self.node.finish(message, ACKED)
        tag = self.unacked.skip() if self.rules.replies_are_queued else self.unacked.next_tag
        self.client.on_deliver(consumer.tag, tag, message)

    def _hand_out(self, consumer: Subscription, message: Message) -> None:
        if message.delivered_us != UNSET:
            self.node.history.redelivered += 1
        message.delivered_us = self.work.deliver(message)
        consumer.queue.log.delivered(message, consumer.number)

    def _open_delivery(self, consumer: Subscription, message: Message) -> i64:
        self._hand_out(consumer, message)
        if consumer.no_ack:
            consumer.queue.let_go(message)
            self.node.finish(message, ACKED)
            return self.unacked.skip()
        consumer.unacked += 1
        consumer.queue.unacked += 1
        now_us = message.delivered_us
        if now_us - self._busy_us > DOZE_US and self.unacked.count == 0:
            self.watch.woke_us = now_us
        if now_us + consumer.timeout_us < self.watch.check_us:
            self.timeouts.watch(self, now_us + consumer.timeout_us)
        return self.unacked.add(consumer, message)

    # What a scripted client asks, so that it needs no buffer of its own

    def unacked_count(self) -> i64:
        return self.unacked.count

    def oldest_tag(self) -> i64:
        return self.unacked.oldest_tag

    def awaits_answer(self, tag: i64) -> bool:
        return self.unacked.consumer(tag) is not None

    def message(self, tag: i64) -> Message | None:
        """That of an open delivery. None if its queue took it back or has gone."""
        return self.unacked.message(tag)

    # Settling

    def settle(self, tag: i64, verdict: i64) -> None:
        """Answer one open delivery."""
        if self.restricted:
            self.settle_all([tag], verdict)
            return
        consumer = self.unacked.consumer(tag)
        assert consumer is not None
        message = self._close_delivery(consumer, tag, verdict)
        if message is not None:
            consumer.queue.requeue([message], failed=verdict == REJECT_REQUEUE)
        consumer.queue.run()

    def settle_all(self, tags: list[int], verdict: i64) -> None:
        """A queue hears of each consumer's messages together, and delivers again in between."""
        requeue = verdict in (NACK_REQUEUE, REJECT_REQUEUE)
        self.namespace.outbox.hold()
        freed: i64 = 0
        for consumer, held in batches.on_answer(self.unacked, tags):
            queue = consumer.queue
            freed += len(held) if consumer.tag else 0
            for batch in [[tag] for tag in held] if requeue and queue.settings.requeues_last else [held]:
                messages = self._close_all(consumer, batch, verdict)
                if messages:
                    queue.requeue(messages, failed=verdict == REJECT_REQUEUE)
                queue.run()
        if self._global_prefetch != NEVER:
            self._global_used -= freed if self._global_used != 0 else 0
            self.pause(self._paused)
        self.namespace.outbox.release()

    def _close_all(self, consumer: Subscription, tags: list[int], verdict: i64) -> list[Message]:
        if verdict in (NACK, REJECT) and consumer.queue.rejection_levels() > 0:
            tags = batches.by_priority(self.unacked, tags, consumer.queue.rejection_levels())
        return [
            message for tag in tags if (message := self._close_delivery(consumer, tag, verdict)) is not None
        ]

    def hand_back(self, tag: i64) -> Message | None:
        """Ack a delivery whose copy goes on, because the client will publish it again."""
        message = self.unacked.withdraw(tag)
        consumer = self.unacked.consumer(tag)
        if message is not None and consumer is not None:
            consumer.queue.unacked -= 1
            consumer.queue.let_go(message)
            self.node.machine.release(message)
        self.settle(tag, ACK)
        return message

    def _close_delivery(self, consumer: Subscription, tag: i64, verdict: i64) -> Message | None:
        """Gives the message if it is to be requeued."""
        queue = consumer.queue
        message = self.unacked.remove(tag)
        consumer.unacked -= 1
        self._busy_us = self.clock.now_us
        if consumer.active:
            queue.offer(consumer)
        elif consumer.unacked == 0:
            queue.cleared(consumer)
        if message is None:
            return None
        queue.unacked -= 1
        if verdict == ACK:
            queue.let_go(message)
            self.node.finish(message, ACKED)
            return None
        requeue = verdict in (NACK_REQUEUE, REJECT_REQUEUE)
        if message.traced:
            self.node.journal.hop(message, "requeued" if requeue else "rejected", queue.name)
        if requeue:
            return message
        queue.reject(message, failed=verdict == REJECT)
        return None

    def unacked_from(self, queue: Recipient | None) -> list[Message]:
        return self.unacked.messages_of(queue)

    def withdraw_from(self, queue: Recipient) -> list[Message]:
        messages = self.unacked.messages_of(queue)
        for tag in self.unacked.tags_of(queue):
            consumer, message = self.unacked.consumer(tag), self.unacked.withdraw(tag)
            if consumer is not None and message is not None:
                consumer.orphaned_us = min(consumer.orphaned_us, message.delivered_us)
                consumer.queue.unacked -= 1
        return messages
