"""Classic queues."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.errors import ACCESS_REFUSED, INTERNAL_ERROR, PRECONDITION_FAILED, AmqpError
from rabbitsim.core.messages.envelope import EXPIRED, Table
from rabbitsim.core.messages.message import Message
from rabbitsim.core.node import Node
from rabbitsim.core.queues.consumers import Consumer
from rabbitsim.core.queues.declaration import Declaration
from rabbitsim.core.queues.enqueuer import Enqueuer
from rabbitsim.core.queues.home_node import QueueOnOneNode
from rabbitsim.core.queues.queue import Host
from rabbitsim.core.queues.redelivered_flag import RedeliveredFlag
from rabbitsim.core.queues.single_active import SingleActiveConsumer
from rabbitsim.core.rules.settings import Settings
from rabbitsim.core.time.clock import NEVER


@final
class ClassicQueue(QueueOnOneNode):
    def __init__(self, host: Host, node: Node, declared: Declaration, settings: Settings) -> None:
        super().__init__(host, node, declared, settings, int(declared.arguments.get("x-max-priority", 0)))
        if declared.arguments.get("x-single-active-consumer") is True:
            self.single_active = SingleActiveConsumer(by_priority=True, contested=False)
        self.guarded = settings.limited
        self._may_expire = False  # some message has had a TTL
        self._may_be_transient = False  # some message has not been persistent
        self._counts_failures: Final = node.rules.counts_failures
        self._overlooked: Consumer | None = None  # active, but the backlog has not been offered to it
        self._flag: RedeliveredFlag | None = None

    def spawn(self) -> None:
        self.spawn_with(self.node.machine.costs.classic, extra_levels=self.top_level)

    def check_consumer(self, *, exclusive: bool, global_prefetch: bool) -> None:
        taken = len(self.consumers) == 1 and next(iter(self.consumers)).exclusive
        if taken or (exclusive and (len(self.consumers) > 0 or self.single_active is not None)):
            raise AmqpError(ACCESS_REFUSED, f"{self.subject()} in exclusive use")

    def check_delete(self, *, if_unused: bool, if_empty: bool) -> None:
        if self.down and not self.node.crashed and not self.rules.deletes_stopped_queues:
            raise AmqpError(INTERNAL_ERROR, f"cannot delete {self.subject()}: its node is stopped")
        if if_empty and (self.ready > 0 or (self.down and self.node.crashed)):
            raise AmqpError(PRECONDITION_FAILED, f"{self.subject()} not empty")
        if if_unused and self.consumers:
            raise AmqpError(PRECONDITION_FAILED, f"{self.subject()} in use")

    def consumer_timeout_us(self, arguments: Table, default_us: i64) -> i64:
        if self.rules.queues_time_consumers_out:
            return NEVER
        return super().consumer_timeout_us(arguments, default_us)

    def is_full(self, message: Message, enqueuer: Enqueuer | None) -> bool:
        arriving = 1 + self.work.process.mailbox.count
        return self.down or (not self.settings.drops_head and self._over_limit(arriving, i64(message.size)))

    def accept(self, message: Message) -> None:
        self.stamp(message)
        if self.write_buffer is not None:
            self.write_buffer.add(message)
        if message.expires_us != NEVER:
            self._may_expire = True
        if not message.envelope.persistent:
            self._may_be_transient = True
        consumer = self.line.take() if self.store.count == 0 else None
        if consumer is not None:
            self.line.join(consumer)
            if self._flag is not None:
                self._pass_through(consumer, message)
            self.hand_over(consumer, message)
        elif self._overlooked is not None and self._overlooked.has_room():
            self._pass_through(self._overlooked, message)
            self.hand_over(self._overlooked, message)
        elif self.settings.ttl_us == 0 and self.settings.dead_letter_exchange is None:
            self._wake()
            self.dead_letter(message, EXPIRED)
        else:
            if self._overlooked is not None:
                self._wake()
            message.redelivered = self._counts_failures and message.failures > 0
            level = self._level(message)
            if not message.envelope.persistent:
                message.paged = self.store.head(level) is not None
            if self._flag is not None:
                self._flag.add(message, level)
            self.store.push(message, level)
            self.count_in(message)
            # Entering a queue that already has a head sets no timer, even by overtaking it.
            if self.settings.limited and self._trim():
                if self.store.count > 1 or message.expires_us != NEVER:
                    self._expire_head()
            elif self.store.count == 1:
                self._expire_head()
        self.finish_step()

    def get(self, *, no_ack: bool) -> Message | None:
        self.renew_lease()
        return None if self.store.count == 0 else self._fetch()

    def requeue(self, messages: list[Message], *, failed: bool, closing: bool = False) -> None:
        self._wake()
        if closing:
            self.renew_lease()
        for message in messages[::-1]:
            message.redelivered = True
            if failed and self._counts_failures:
                message.failures += 1
            self.store.restore(message, self._level(message))
            self.count_in(message)
        self._trim()
        self._expire_head()

    def run(self) -> None:
        while self.store.count > 0 and self.line.first is not None and not self.must_wait():
            consumer = self.line.take()
            if consumer is None:
                break
            self.line.join(consumer)
            self.hand_over(consumer, self._fetch())
        self.finish_step()

    def resume(self) -> None:
        self._expire_head()
        self.run()

    def start(self) -> None:
        self._drop_excess()  # before it reads its overflow mode
        self.leased_us = NEVER
        self.guarded = self.settings.limited
        super().start()

    def configure(self, settings: Settings) -> None:
        """The new limits are enforced before the new overflow mode is read."""
        old = self.settings
        super().configure(settings)
        self.update_mirrors()
        if self.down:
            return
        self.guarded = settings.limited
        if old.drops_head or settings.drops_head:
            self._drop_excess()
        if self.expiry_timer is not None:
            self.clock.disarm(self.expiry_timer)
        self.renew_lease()
        self.resume()

    def subscribe(self, consumer: Consumer) -> None:
        # A tag that is used again loses its turn, starts with full credit, and earns more from its old messages.
        if consumer.in_line:
            self.line.leave(consumer)
        consumer.prefetch = min(consumer.prefetch + consumer.unacked, NEVER)
        self._wake()
        super().subscribe(consumer)

    def unsubscribe(self, consumer: Consumer) -> None:
        succeeded = self.single_active is not None and self.single_active.holder is consumer
        super().unsubscribe(consumer)
        if succeeded and self.single_active is not None and not self.rules.cancel_wakes_queue:
            self._overlooked = self.single_active.holder
            if self._overlooked is not None:
                self._overlooked.active = False
                self.log.backlog_overlooked()

    def after_cancel(self) -> None:
        if self.rules.cancel_wakes_queue:
            self._expire_head()
        self.run()

    def _wake(self) -> None:
        if self._overlooked is not None:
            self.log.backlog_offered(self.peek())
            self.activate(self._overlooked)
            self._overlooked = None

    def drain(self) -> list[Message]:
        if self.write_buffer is not None:
            self.write_buffer.write()
        return [self._pop() for _ in range(self.store.count)]

    def keep_all(self) -> bool:
        if self._may_be_transient or not self.declared.durable:
            return False
        if self._counts_failures:
            for message in self.peek():
                message.redelivered = message.failures > 0
        return True

    def keep_only(self, kept: list[Message], *, clean: bool) -> None:
        if not clean:
            self._flag = None
        elif len(kept) < self.ready and self.rules.redelivered_flag_can_stick:
            levels: dict[int, list[Message]] = {}
            for message in self.peek():
                levels.setdefault(self._level(message), []).append(message)
            for level, messages in levels.items():
                self._watch_flag().restart(messages, level, one_by_one=self.rules.reads_index_one_by_one)
        for message in self.store.drain():
            self.count_out(message)
        for message in kept:
            if not clean:
                message.redelivered = True
                if self._counts_failures and message.failures == 0:
                    message.failures = 1
            elif self._counts_failures:
                message.redelivered = message.failures > 0
            self.store.push(message, self._level(message))
            self.count_in(message)

    def _watch_flag(self) -> RedeliveredFlag:
        flag = self._flag
        if flag is None:
            flag = self._flag = RedeliveredFlag()
            for message in self.peek():
                if not message.redelivered:
                    flag.add(message, self._level(message))
        return flag

    def _pass_through(self, consumer: Consumer, message: Message) -> None:
        if not consumer.no_ack:
            flag = self._watch_flag()
            flag.add(message, self._level(message))
            flag.take(message, self._level(message))

    def redeclared(self) -> None:
        self.renew_lease()

    def _level(self, message: Message) -> i64:
        return max(0, min(i64(message.priority), self.top_level))

    def _pop(self) -> Message:
        message = self.store.pop(self.store.top_level())
        self.count_out(message)
        if self._flag is not None:
            message.redelivered = self._flag.take(message, self._level(message))
        return message

    def _fetch(self) -> Message:
        # The check comes after the taking, so a message that overtook the head is delivered even if expired.
        message = self._pop()
        if self._flag is not None:
            self.log.flagged(message)
        if self._may_expire:
            self.log.fetched(message)
            self._expire_head()
        return message

    def _expire_head(self) -> None:
        if not self._may_expire:
            return
        while self.store.count > 0:
            head = self.store.head(self.store.top_level())
            assert head is not None
            if head.expires_us > self.clock.now_us:
                if head.expires_us != NEVER and self.running:
                    self.wake_by(head.expires_us)
                break
            if self.must_wait():
                return
            self.expire(self._pop())
        self.work.catch_up()

    def _over_limit(self, extra_messages: i64, extra_bytes: i64) -> bool:
        return (
            self.store.count + extra_messages > self.settings.max_length
            or self.ready_bytes + extra_bytes > self.settings.max_bytes
        )

    def _trim(self) -> bool:
        settings = self.settings
        return settings.limited and settings.drops_head and self._drop_excess()

    def _drop_excess(self) -> bool:
        dropped = False
        while self._over_limit(0, 0):
            self.overflow(self._pop())
            dropped = True
        return dropped
