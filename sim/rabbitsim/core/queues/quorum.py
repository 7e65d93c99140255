"""Quorum queues."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64, u8

from rabbitsim.core.errors import INTERNAL_ERROR, NOT_IMPLEMENTED, RESOURCE_LOCKED, AmqpError
from rabbitsim.core.messages.envelope import DELIVERY_LIMIT, REJECTED, Table
from rabbitsim.core.messages.fifo import Fifo
from rabbitsim.core.messages.message import ONE_COUNT, TWO_COUNTS, Message
from rabbitsim.core.messages.wheel import Wheel
from rabbitsim.core.node import Node
from rabbitsim.core.queues.consumers import Consumer, Outlet
from rabbitsim.core.queues.dead_letters import KeptLetters, outcome_of
from rabbitsim.core.queues.declaration import Declaration
from rabbitsim.core.queues.enqueuer import Enqueuer
from rabbitsim.core.queues.majority import Answer
from rabbitsim.core.queues.queue import Host, Queue
from rabbitsim.core.queues.reject_publish import RejectPublish
from rabbitsim.core.queues.single_active import SingleActiveConsumer
from rabbitsim.core.queues.suspects import QueueWithSuspects
from rabbitsim.core.rules.arguments import lower_of
from rabbitsim.core.rules.settings import Settings
from rabbitsim.core.rules.tables import properties_size
from rabbitsim.core.rules.versions import HIGH_AND_NORMAL, STRICT_PRIORITIES, Rules
from rabbitsim.core.time.clock import NEVER

TOP_PRIORITY: Final = 31
DEFAULT_PRIORITY: Final = 4
RETURNED: Final = -1  # as a level: the line of returned messages
MOST_PREFETCH: Final = 2000  # what "no limit" means
TICK_US: Final = 5_000_000  # how often the queue looks at its lease


@final
class QuorumQueue(QueueWithSuspects):
    def __init__(self, host: Host, members: list[Node], declared: Declaration, settings: Settings) -> None:
        node = members[0]
        priorities = node.rules.quorum_priorities
        top_level: i64 = (
            TOP_PRIORITY if priorities == STRICT_PRIORITIES else i64(priorities == HIGH_AND_NORMAL)
        )
        super().__init__(host, members, declared, settings, top_level)
        if declared.arguments.get("x-single-active-consumer") is True:
            ranked = node.rules.quorum_ranks_consumers
            self.single_active = SingleActiveConsumer(by_priority=ranked, contested=ranked)
        self._priorities: Final = priorities
        self._returned: Final = Fifo()
        self._retrying: Wheel | None = None
        self._turn: i64 = 0  # of every three messages taken, the third may be a normal one
        self._may_expire = False
        self._counts: Final[u8] = TWO_COUNTS if node.rules.counts_failures else ONE_COUNT
        self._reject_publish: Final = RejectPublish(node.clock)
        self._lingering: i64 = 0  # cancelled consumers and gets, which are counted while they hold messages
        self._channels: Final[dict[Outlet, int]] = {}  # how many of its consumers each has
        self._shares_channels = False  # some channel has had two of its consumers
        self._kept: KeptLetters | None = None
        self._started_us: i64 = node.clock.now_us
        self._weighs_properties = _needs_property_sizes(node.rules, settings)
        self._other_bytes: i64 = 0  # of properties, and of messages that wait for a retry

    def spawn(self) -> None:
        self.spawn_with(self.node.machine.costs.quorum)

    def knows(self, enqueuer: Enqueuer) -> bool:
        return self._reject_publish.number in enqueuer.known_since

    def forget(self, enqueuer: Enqueuer) -> None:
        self._reject_publish.forget(enqueuer)

    def is_full(self, message: Message, enqueuer: Enqueuer | None) -> bool:
        if enqueuer is None:
            return False
        if self.down and not self.knows(enqueuer) and not self.has_a_member_up():
            return True
        return self._reject_publish.stops(enqueuer)

    def accept(self, message: Message) -> None:
        self.stamp(message)
        message.order = self.clock.next_order()
        if message.expires_us != NEVER:
            self._may_expire = True
            if message.expires_us == message.enqueued_us:
                message.expires_us += 1000  # so that a waiting consumer gets it
        message.counts = self._counts
        message.redelivered = message.failures > 0
        self.store.push(message, self._level(message))
        self._count_ready(message)
        self.run()

    def get(self, *, no_ack: bool) -> Message | None:
        if self.single_active is not None:
            raise AmqpError(
                RESOURCE_LOCKED,
                f"cannot obtain access to locked {self.subject()}. basic.get operations "
                "are not supported by quorum queues with single active consumer",
            )
        self.renew_lease()
        message = self.take_next()
        if no_ack:
            self._expire_heads()
        return message

    def reject(self, message: Message, *, failed: bool) -> None:
        if self.down:
            self.put_off(Answer([message], requeue=False, failed=failed, closing=False))
            return
        rules = self.rules
        if failed if rules.counts_failures else rules.dead_letters_keep_failures:
            message.failures += 1
        self.dead_letter(message, REJECTED)

    def requeue(self, messages: list[Message], *, failed: bool, closing: bool = False) -> None:
        if self.down:
            self.put_off(Answer(messages, requeue=True, failed=failed, closing=closing))
            return
        settings, rules = self.settings, self.rules
        for message in messages:
            message.redelivered = True
            message.returns += 1
            if failed if rules.counts_failures else closing and rules.dead_letters_keep_failures:
                message.failures += 1
            if i64(message.failures if rules.counts_failures else message.returns) > settings.delivery_limit:
                self.log.reached_limit(message, settings, closed_with=len(messages) if closing else 0)
                self.dead_letter(message, DELIVERY_LIMIT)
            elif settings.retry_type in ("all", "failed" if failed else "returned"):
                self._retry_later(message)
            elif settings.requeues_last and not closing:
                message.order = self.clock.next_order()
                self.store.push(message, 0)
                self._count_ready(message)
            else:
                self._returned.push(message)
                self._count_ready(message)

    def run(self) -> None:
        if self._shares_channels and self.ready > 1:
            self._deal()
        while (
            self._expire_heads() and self.ready > 0 and self.line.first is not None and not self.must_wait()
        ):
            consumer = self.line.take()
            if consumer is None:
                break
            self.hand_over(consumer, self._fetch())
            if consumer.has_room():
                self.line.join(consumer)
        if self.settings.limited and not self.down:
            self._enforce_limits()
        self.finish_step()
        if self._kept is not None and self.running and self._kept.forward():
            self.run()

    def _deal(self) -> None:
        """Consumers take turns, but each is sent its share in one piece, which shows in a channel's tags."""
        shares: dict[Consumer, list[Message]] = {}
        while self._expire_heads() and self.ready > 0 and not self.must_wait():
            consumer = self.line.take()
            if consumer is None:
                break
            shares.setdefault(consumer, []).append(self._fetch())
            consumer.unacked += 1
            if consumer.has_room():
                self.line.join(consumer)
        by_tag = self.rules.quorum_orders_consumers_by_tag
        for consumer in sorted(shares, key=lambda each: (each.tag if by_tag else "", each.serial)):
            consumer.unacked -= len(shares[consumer])
            for message in shares[consumer]:
                self.hand_over(consumer, message)
            if consumer.has_room():
                self.offer(consumer)

    def resume(self) -> None:
        retrying = self._retrying
        if retrying is not None:
            while retrying.first_us <= self.clock.now_us:
                message = retrying.take()
                self._end_retry_delay(message)
                self._returned.push(message)
                self._count_ready(message)
            if retrying.count > 0:
                self.wake_by(retrying.first_us)
        self.run()

    def purge(self) -> list[Message]:
        return self.drain() if self.rules.purge_takes_dead_letters else self._drain_live()

    def drain(self) -> list[Message]:
        return self._drain_live() + ([] if self._kept is None else self._kept.drain())

    def _drain_live(self) -> list[Message]:
        messages = self._returned.drain() + self.store.drain()
        for message in messages:
            self.count_out(message)
        for message in self._awaiting_retry():
            self.log.left(message)
            messages.append(message)
        self._retrying = None
        self._other_bytes = self._turn = 0
        return messages

    def peek(self) -> list[Message]:
        return self._returned.contents() + self.store.contents()

    def held(self) -> list[Message]:
        dead = [] if self._kept is None else self._kept.contents()
        return super().held() + self._awaiting_retry() + dead

    def keep_dead_letter(self, message: Message) -> None:
        if self._kept is None:
            self._kept = self.host.dead_letter_worker(self)
        self._kept.add(message)

    def stop(self) -> None:
        super().stop()
        if self._kept is not None:
            self.clock.disarm(self._kept)

    def start(self) -> None:
        self._started_us = self.clock.now_us
        if self._kept is not None:
            for message in self._kept.drain():  # nobody remembers which queues have had a letter
                self._kept.add(message)
        super().start()

    def configure(self, settings: Settings) -> None:
        super().configure(settings)
        rules, kept = self.rules, self._kept
        if kept is not None and not settings.at_least_once:
            self._kept = None
            for message in kept.drain():
                self.node.finish(message, outcome_of(message.envelope.deaths[0].reason))
        elif kept is not None and self.running:
            kept.retry()
        if self._weighs_properties != _needs_property_sizes(rules, settings):
            self._weighs_properties = not self._weighs_properties
            self._other_bytes = 0
            for message in self.peek() + self._awaiting_retry():
                self._other_bytes += self.size_of(message)
            self._other_bytes -= self.ready_bytes
            if self._kept is not None:
                self._kept.size = sum([self.size_of(message) for message in self._kept.contents()])
        if not settings.limited:
            self._reject_publish.ease(low=rules.lifting_a_limit_admits_publishers, may_open=True)
        if rules.policy_renews_quorum_lease:
            self.renew_lease()
        else:
            self.watch_lease()
        self.resume()

    # Towards a channel

    def check_consumer(self, *, exclusive: bool, global_prefetch: bool) -> None:
        if global_prefetch:
            raise AmqpError(NOT_IMPLEMENTED, f"{self.subject()} does not support global qos")

    def check_delete(self, *, if_unused: bool, if_empty: bool) -> None:
        if if_unused or if_empty:
            flag = "if-unused" if if_unused else "if-empty"
            reason = f"queue.delete operations with {flag} flag set are not supported by quorum queues"
            raise AmqpError(NOT_IMPLEMENTED, f"cannot delete {self.subject()}. {reason}")

    def check_getter(self, channel: Outlet, enqueuer: Enqueuer, last_seen: Node) -> None:
        """A channel asks the leader that it last saw, and hears of a new one only if it publishes or consumes."""
        told = self.knows(enqueuer) or channel in self._channels or len(channel.unacked_from(self)) > 0
        if self.has_no_leader_in_sight() or not (last_seen.running or told):
            raise AmqpError(INTERNAL_ERROR, f"Cannot get a message from {self.subject()}: nodedown")

    def obeys_global_prefetch(self) -> bool:
        return False

    def acks_on_delivery(self) -> bool:
        return False

    def rejection_levels(self) -> i64:
        return 0

    def consumer_timeout_us(self, arguments: Table, default_us: i64) -> i64:
        own_ms = lower_of("x-consumer-timeout", arguments, {}, -1)
        if self.rules.queues_time_consumers_out and own_ms >= 0:
            return own_ms * 1000
        return super().consumer_timeout_us(arguments, default_us)

    def commit_target(self, namesake: Queue | None) -> Queue | None:
        """A channel addresses it by name, so a new one of its type will do."""
        return namesake if namesake is not None and namesake.declared.type == self.declared.type else None

    def refusal_fails_commit(self) -> bool:
        """Its refusal comes while the commit is still being sent, and the channel forgets it."""
        return False

    # Consumers

    def consumer_count(self) -> int:
        if self.single_active is None:
            return len(self.consumers) + self._lingering
        return int(self.single_active.holder is not None) + self._lingering

    def subscribe(self, consumer: Consumer) -> None:
        if consumer.prefetch == NEVER:
            consumer.prefetch = MOST_PREFETCH
        if consumer.unacked > 0:
            self._lingering -= 1
        self._shares_channels = self._shares_channels or consumer.channel in self._channels
        self._channels[consumer.channel] = self._channels.get(consumer.channel, 0) + 1
        super().subscribe(consumer)

    def unsubscribe(self, consumer: Consumer) -> None:
        others = self._channels.pop(consumer.channel) - 1
        if others > 0:
            self._channels[consumer.channel] = others
        if consumer.unacked > 0:
            self.linger(consumer)
        super().unsubscribe(consumer)

    def linger(self, consumer: Consumer) -> None:
        self._lingering += 1
        self.watch_lease()

    def cleared(self, consumer: Consumer) -> None:
        super().cleared(consumer)
        if consumer.subscribed:
            self.elect()
        else:
            self._lingering -= 1
            self.renew_lease()

    def lease_end_us(self) -> i64:
        end_us = max(super().lease_end_us(), self.clock.now_us + 1)
        return end_us + (self._started_us - end_us) % TICK_US

    # Order

    def _level(self, message: Message) -> i64:
        priority = i64(message.priority)
        if self._priorities == STRICT_PRIORITIES:
            return i64(DEFAULT_PRIORITY) if priority < 0 else min(priority, TOP_PRIORITY)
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
        return i64(NEVER) if head is None else head.expires_us

    def _pop(self, level: i64) -> Message:
        if level == RETURNED:
            message = self._returned.pop()
        else:
            message = self.store.pop(level)
            self._turn = (self._turn + 1) % 3
        self.count_out(message)
        if self._weighs_properties:
            self._other_bytes -= properties_size(message.envelope.properties())
        return message

    def _count_ready(self, message: Message) -> None:
        self.count_in(message)
        if self._weighs_properties:
            self._other_bytes += properties_size(message.envelope.properties())

    def take_next(self) -> Message | None:
        self._expire_heads()
        return None if self.ready == 0 else self._fetch()

    def _fetch(self) -> Message:
        message = self._pop(self._next_level())
        self.log.fetched(message)
        return message

    def _expire_heads(self) -> bool:
        """False if there was no time to finish."""
        while self._may_expire and self.ready > 0:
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
        self.work.catch_up()
        return True

    def _retry_later(self, message: Message) -> None:
        delay_us = min(self.settings.retry_min_us * max(1, i64(message.failures)), self.settings.retry_max_us)
        now_us = self.clock.now_us
        if self._retrying is None:
            self._retrying = Wheel()
        self._retrying.add(message, now_us, now_us + delay_us, self.clock.next_order())
        self.log.awaits_retry(message, delay_us)
        self._other_bytes += self.size_of(message)
        if self.running:
            self.wake_by(now_us + delay_us)

    def _end_retry_delay(self, message: Message) -> None:
        self.log.left(message)
        self._other_bytes -= self.size_of(message)

    def _awaiting_retry(self) -> list[Message]:
        return [] if self._retrying is None else [message for _, message in self._retrying.contents()]

    # Limits

    def size_of(self, message: Message) -> i64:
        extra: i64 = properties_size(message.envelope.properties()) if self._weighs_properties else 0
        return i64(message.size) + extra

    def _exceeds(self, percent: i64) -> bool:
        length, size = self.ready, self.ready_bytes + self._other_bytes
        if self._retrying is not None:
            length += self._retrying.count
        if self._kept is not None:
            length += self._kept.count
            size += self._kept.size
        settings = self.settings
        return length > _share(settings.max_length, percent) or size > _share(settings.max_bytes, percent)

    def _enforce_limits(self) -> None:
        drops_head = self.settings.drops_head
        if self._exceeds(100):
            if not drops_head:
                self._reject_publish.shut()
                return
            self._drop_excess()
        if self._reject_publish.stopped_until >= 0:
            self._reject_publish.ease(low=not self._exceeds(80), may_open=not drops_head)

    def _drop_excess(self) -> None:
        dropped: list[Message] = []
        while self.ready > 0 and self._exceeds(100):
            dropped.append(self._pop(self._next_level()))
        if self.rules.quorum_drops_newest_first:
            dropped.reverse()
        for message in dropped:
            self.overflow(message)
        self._expire_heads()


def _needs_property_sizes(rules: Rules, settings: Settings) -> bool:
    return rules.quorum_counts_properties and settings.max_bytes != NEVER


def _share(limit: i64, percent: i64) -> i64:
    return limit if limit > NEVER // 1000 - 1 else limit * percent // 100
