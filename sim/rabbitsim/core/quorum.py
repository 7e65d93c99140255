"""Quorum queues, on one node."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, final

from mypy_extensions import i64

from rabbitsim.core.clock import NEVER, Timer
from rabbitsim.core.consumers import Consumer
from rabbitsim.core.envelope import DELIVERY_LIMIT
from rabbitsim.core.message import Message
from rabbitsim.core.queue import Declaration, Queue
from rabbitsim.core.settings import Settings
from rabbitsim.core.store import Fifo
from rabbitsim.core.versions import HIGH_AND_NORMAL, STRICT_PRIORITIES
from rabbitsim.core.wheel import Wheel

if TYPE_CHECKING:
    from rabbitsim.core.node import Node

TOP_PRIORITY: Final = 31
DEFAULT_PRIORITY: Final = 4
RETURNED: Final = -1  # as a level: the line of returned messages
DEAD_LETTER_RETRY_US: Final = 180_000_000
DEAD_LETTER_PREFETCH: Final = 32


@final
class DeadLetterRetry(Timer):
    def __init__(self, queue: QuorumQueue) -> None:
        super().__init__()
        self.queue = queue

    def fire(self) -> None:
        self.queue.retry_dead_letters()


@final
class QuorumQueue(Queue):
    def __init__(self, node: Node, declared: Declaration, settings: Settings) -> None:
        priorities = node.rules.quorum_priorities
        top_level: i64 = (
            TOP_PRIORITY if priorities == STRICT_PRIORITIES else i64(priorities == HIGH_AND_NORMAL)
        )
        super().__init__(node, declared, settings, top_level)
        self._priorities = priorities
        self._returned = Fifo()
        self._retrying: Wheel | None = None
        self._turn: i64 = 0  # of every three messages taken, the third may be a normal one
        self._may_expire = False
        self._full = False
        self._leaving: list[Consumer] = []  # cancelled, but counted while they hold messages
        # At-least-once dead letters: those not yet tried, and those that no queue has taken.
        self._dead = Fifo()
        self._stuck: list[Message] = []
        self._dead_bytes: i64 = 0
        self._retry_timer: Timer | None = None

    def refuses(self, message: Message) -> bool:
        if self._full:
            self.turn_away(message)
        return self._full

    def accept(self, message: Message) -> None:
        self.stamp(message)
        if message.expires_us != NEVER:
            self._may_expire = True
        if not self.node.rules.counts_failures:
            message.failures = 0
        message.counts_returns = self.node.rules.counts_failures
        self.store.push(message, self._level(message))
        self.count_in(message)
        self.run()

    def get(self) -> Message | None:
        self.renew_lease()
        self._expire_heads()
        return None if self.tally.ready == 0 else self._fetch()

    def take_back(self, messages: list[Message], failed: bool) -> None:
        settings = self.settings
        for message in messages:
            message.redelivered = True
            message.returns += 1
            if failed or not self.node.rules.counts_failures:
                message.failures += 1
            if i64(message.failures) > settings.delivery_limit:
                detail = "default" if settings.delivery_limit_is_default else "set"
                stay_us = self.clock.now_us - message.enqueued_us
                self.node.journal.report(
                    "delivery-limit", self.name, message, detail, stay_us, settings.delivery_limit
                )
                self.dead_letter(message, DELIVERY_LIMIT)
            elif settings.retry_type in ("all", "failed" if failed else "returned"):
                self._retry_later(message)
            elif settings.delivery_limit == NEVER and self.node.rules.unlimited_requeue_goes_last:
                self.store.push(message, 0)
                self.count_in(message)
            else:
                self._returned.push(message)
                self.count_in(message)

    def run(self) -> None:
        while (
            self._expire_heads()
            and self.tally.ready > 0
            and self.line.first is not None
            and not self.must_wait()
        ):
            consumer = self.line.take()
            if consumer is None:
                break
            self.hand_over(consumer, self._fetch())
            if consumer.has_room():
                self.line.join(consumer)
        if self._dead.count > 0:
            self._forward_dead_letters()
        if self.settings.limited or self._full:
            self._enforce_limits()
        if len(self._leaving) > 0:
            self._leaving = [consumer for consumer in self._leaving if consumer.unacked > 0]
            if not self._leaving:
                self.renew_lease()
        self.finish_step()

    def resume(self) -> None:
        retrying = self._retrying
        if retrying is not None:
            while retrying.first_us <= self.clock.now_us:
                message = retrying.take()
                self.end_delay(message)
                self._returned.push(message)
                self.count_in(message)
            if retrying.count > 0:
                self.wake_by(retrying.first_us)
        self.run()

    def drain(self) -> list[Message]:
        messages = self._returned.drain() + self.store.drain()
        for message in messages:
            self.count_out(message)
        if self._retrying is not None:
            for _, message in self._retrying.contents():
                self.end_delay(message)
                messages.append(message)
            self._retrying = None
        messages += self._stuck + self._dead.drain()
        self._stuck = []
        self._dead_bytes = 0
        return messages

    def peek(self) -> list[Message]:
        return self._returned.contents() + self.store.contents()

    def held(self) -> list[Message]:
        retrying = [] if self._retrying is None else [message for _, message in self._retrying.contents()]
        return super().held() + retrying + self._stuck + self._dead.contents()

    def consumer_count(self) -> int:
        return len(self.consumers) + len(self._leaving)

    def unsubscribe(self, consumer: Consumer) -> None:
        if consumer.unacked > 0:
            self._leaving.append(consumer)
        super().unsubscribe(consumer)

    def stop(self) -> None:
        super().stop()
        if self._retry_timer is not None:
            self.clock.disarm(self._retry_timer)

    def start(self) -> None:
        super().start()
        self.retry_dead_letters()

    # Order

    def _level(self, message: Message) -> i64:
        priority = i64(message.priority)
        if self._priorities == STRICT_PRIORITIES:
            return DEFAULT_PRIORITY if priority < 0 else min(priority, TOP_PRIORITY)
        return i64(self._priorities == HIGH_AND_NORMAL and priority > DEFAULT_PRIORITY)

    def _next_level(self) -> i64:
        if self._returned.count > 0:
            return RETURNED
        if self._priorities == HIGH_AND_NORMAL and self._turn == 2:
            high, normal = self.store.head(1), self.store.head(0)
            if high is not None and normal is not None and normal.order < high.order:
                return 0
        return self.store.top_level()

    def _expiry_us(self, level: i64) -> i64:
        head = self._returned.at(0) if level == RETURNED else self.store.head(level)
        return NEVER if head is None else head.expires_us

    def _pop(self, level: i64) -> Message:
        if level == RETURNED:
            message = self._returned.pop()
        else:
            message = self.store.pop(level)
            self._turn = 0 if self._turn == 2 else self._turn + 1
        self.count_out(message)
        return message

    def _fetch(self) -> Message:
        message = self._pop(self._next_level())
        self.note_head_left(message, self.clock.now_us)
        return message

    def _expire_heads(self) -> bool:
        """False if there was no time to finish."""
        while self._may_expire and self.tally.ready > 0:
            level = self._next_level()
            if self._priorities == STRICT_PRIORITIES:
                for other in self.store.occupied_levels():
                    if self._expiry_us(other) < self._expiry_us(level):
                        level = other
            expires_us = self._expiry_us(level)
            if expires_us > self.clock.now_us:
                if expires_us != NEVER and self.running:
                    self.wake_by(expires_us)
                break
            if self.must_wait():
                return False
            self.expire(self._pop(level))
        if self.work is not None:
            self.work.catch_up()
        return True

    def _retry_later(self, message: Message) -> None:
        delay_us = min(self.settings.retry_min_us * max(1, i64(message.failures)), self.settings.retry_max_us)
        now_us = self.clock.now_us
        if self._retrying is None:
            self._retrying = Wheel()
        self._retrying.add(message, now_us, now_us + delay_us, self.clock.next_order())
        self.begin_delay(message)
        if message.traced:
            self.node.journal.hop(message, "delayed", self.name, str(delay_us // 1000))
        if self.running:
            self.wake_by(now_us + delay_us)

    # Limits

    def _exceeds(self, percent: i64) -> bool:
        length = self.tally.ready + self._dead.count + len(self._stuck)
        size = self.ready_bytes + self._dead_bytes
        return length > _share(self.settings.max_length, percent) or size > _share(
            self.settings.max_bytes, percent
        )

    def _enforce_limits(self) -> None:
        if self.settings.drops_head:
            self._full = False
            while self.tally.ready > 0 and self._exceeds(100):
                self.overflow(self._pop(self._next_level()))
            self._expire_heads()
        else:
            # Publishers are told only once the limit is passed, and let in again well below it.
            self._full = self._exceeds(80 if self._full else 100)

    # At-least-once dead-lettering

    def keep_dead_letter(self, message: Message) -> None:
        self._dead.push(message)
        self._dead_bytes += i64(message.size)

    def _forward_dead_letters(self) -> None:
        dead_letters = self.node.dead_letters
        while self._dead.count > 0 and len(self._stuck) < DEAD_LETTER_PREFETCH:
            message = self._dead.pop()
            route = dead_letters.route(message)
            if route.leads_nowhere():
                dead_letters.report(message, route)
                self._stuck.append(message)
                self.node.topology.stuck_queues[self.name] = self
            else:
                self._dead_bytes -= i64(message.size)
                dead_letters.outbox.push(message)

    def schedule_retry(self) -> None:
        """The topology has changed, so the next periodic retry may succeed. The futile ones are skipped."""
        if self._retry_timer is None:
            self._retry_timer = DeadLetterRetry(self)
        if self._retry_timer.slot < 0 and self.running:
            self.clock.arm(self._retry_timer, self.clock.now_us + DEAD_LETTER_RETRY_US)

    def retry_dead_letters(self) -> None:
        for message in self._stuck + self._dead.drain():
            self._dead.push(message)
        self._stuck = []
        self.run()


def _share(limit: i64, percent: i64) -> i64:
    return limit if limit > NEVER // 1000 - 1 else limit * percent // 100
