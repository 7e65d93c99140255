"""What classic and quorum queues have in common: counting, consumers, handing over, and the `x-expires` lease."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.costs.prices import QueueCosts
from rabbitsim.core.costs.process import Process
from rabbitsim.core.costs.queue_work import QueueWork
from rabbitsim.core.errors import named
from rabbitsim.core.messages.envelope import EXPIRED, MAXLEN, REASON_COUNT, REJECTED, Table
from rabbitsim.core.messages.message import NO_COUNT, UNSET, Message
from rabbitsim.core.node import Node
from rabbitsim.core.queues.consumers import Consumer, Outlet, RoundRobin
from rabbitsim.core.queues.dead_letters import KeptLetters, Outbox, outcome_of
from rabbitsim.core.queues.declaration import Declaration
from rabbitsim.core.queues.enqueuer import Enqueuer
from rabbitsim.core.queues.queue_type import QueueType
from rabbitsim.core.queues.single_active import SingleActiveConsumer
from rabbitsim.core.queues.store import PriorityStore
from rabbitsim.core.queues.write_buffer import WriteBuffer
from rabbitsim.core.recording import incidents, node_faults
from rabbitsim.core.recording.ledger import OVERFLOWED
from rabbitsim.core.recording.queue_log import QueueLog
from rabbitsim.core.rules.bindings import Bindings
from rabbitsim.core.rules.settings import Settings
from rabbitsim.core.time.clock import NEVER, Timer

# Shared by the queues that have never had a consumer, of which there can be a million.
NO_CONSUMERS: Final[dict[Consumer, None]] = {}
NO_LINE: Final = RoundRobin()


class Host:
    """A virtual host, as its queues see it."""

    def __init__(self, name: str, outbox: Outbox) -> None:
        self.name = name
        self.outbox: Final = outbox
        self.channels: Final[dict[Outlet, None]] = {}
        self.queues_down: i64 = 0

    def delete_queue(self, queue: Queue) -> None:
        raise NotImplementedError

    def close_reply_address(self, address: str) -> None:
        raise NotImplementedError

    def dead_letter_worker(self, queue: Queue) -> KeptLetters:
        raise NotImplementedError


@final
class ExpiryTimer(Timer):
    def __init__(self, queue: Queue) -> None:
        super().__init__()
        self.queue: Final = queue

    def fire(self) -> None:
        self.queue.resume()


@final
class LeaseTimer(Timer):
    def __init__(self, queue: Queue) -> None:
        super().__init__()
        self.queue: Final = queue

    def fire(self) -> None:
        self.queue.end_lease()


class Queue(QueueType):
    """The rules are here and in the queue types. `work` charges for each step, and `log` records it."""

    def __init__(
        self, host: Host, node: Node, declared: Declaration, settings: Settings, top_level: i64
    ) -> None:
        self.host: Final = host
        self.node = node
        self.rules: Final = node.rules
        self.clock: Final = node.clock
        self.outbox: Final = host.outbox
        self.work = node.idle_work
        self.log: Final = QueueLog(
            node.recorder, host.name, declared.name, priced=node.machine.priced, ranks=top_level > 0
        )
        self.declared: Final = declared
        self.name: Final = declared.name
        self.settings = settings
        self.settings_number: i64 = node.clock.next_order()
        self.bindings: Final = Bindings()
        self.top_level: Final = top_level
        self.store: Final = PriorityStore(top_level)
        self.ready: i64 = 0
        self.ready_bytes: i64 = 0
        self.unacked: i64 = 0
        self.consumers = NO_CONSUMERS
        self.line = NO_LINE
        self.single_active: SingleActiveConsumer | None = None
        self.guarded = True  # it may be full or down
        self.running = True
        self.down = False  # out of reach, because of a node that is not running
        self.expiry_timer: Timer | None = None
        self.leased_us: i64 = 0
        self.write_buffer: WriteBuffer | None = None
        self._entered: i64 = 0
        self._lease_timer: Timer | None = None
        self._awaiting_room: dict[object, Callable[[Queue], bool]] | None = None

    # What it holds

    def purge(self) -> list[Message]:
        return self.drain()

    def size_of(self, message: Message) -> i64:
        """What it adds towards `max-length-bytes`."""
        return i64(message.size)

    def peek(self) -> list[Message]:
        """The ready messages, by priority and age."""
        return self.store.contents()

    def held(self) -> list[Message]:
        """Messages that are here but neither ready nor with a consumer."""
        return self.work.process.mailbox.contents()

    # Towards a channel

    def rejection_levels(self) -> i64:
        """The top priority by which messages that are rejected together are dead-lettered."""
        return self.top_level

    def consumer_timeout_us(self, arguments: Table, default_us: i64) -> i64:
        own_us = self.settings.consumer_timeout_us
        return default_us if own_us == NEVER else own_us

    def commit_target(self, namesake: Queue | None) -> Queue | None:
        """Where a message goes that was routed here before the commit. `namesake` now has this queue's name."""
        return self if namesake is self else None

    # When nodes come and go

    def outlasts_its_node(self) -> bool:
        return self.declared.durable

    def lose_channel(self, channel: Outlet, messages: list[Message]) -> None:
        """Take back what a channel held at its end. `run` follows."""
        self.requeue(messages, failed=True, closing=True)

    def replicas(self) -> list[Node]:
        """The nodes that have a copy of it."""
        return [self.node]

    def lose_on_restart(self, message: Message) -> None:
        declared = self.declared
        kept = declared.durable and not (declared.auto_delete and message.envelope.persistent)
        detail = incidents.TRANSIENT_MESSAGE if kept else incidents.TRANSIENT_QUEUE
        self.node.lose(message, incidents.LOST_ON_RESTART, self.name, detail)

    def lose_while_down(self, message: Message, enqueuer: Enqueuer | None, why: str) -> None:
        if enqueuer is None:
            kind = node_faults.DEAD_LETTER if message.envelope.just_died else node_faults.RELEASE
        else:
            kind = node_faults.NACKED if enqueuer.wants_confirms else node_faults.UNCONFIRMED_PUBLISH
        self.node.lose(message, kind, self.name, why)

    def set_down(self, down: bool) -> None:
        if down != self.down:
            self.down = down
            self.guarded = self.guarded or down
            self.host.queues_down += 1 if down else -1
            self.node.peers.announce_change()

    def move_to(self, node: Node) -> None:
        """Its mailbox must be empty."""
        self.node.leaders -= 1
        self.node = node
        self.work.close()
        self.spawn()

    # Starting and stopping

    def subject(self) -> str:
        """As error texts name it."""
        return named("queue", self.name, self.host.name)

    def open(self) -> None:
        """Begin to work, after the declare."""
        self.spawn()
        self.renew_lease()

    def spawn_with(self, costs: QueueCosts, *, extra_levels: i64 = 0) -> None:
        machine = self.node.machine
        self.node.leaders += 1
        self.work = self.node.idle_work
        if machine.priced:
            process = Process(machine, self, self.name)
            self.work = QueueWork(process, costs, extra_levels=extra_levels, durable=self.declared.durable)

    def stop(self) -> None:
        """Cease to work, until `start`."""
        self.running = False
        for timer in (self.expiry_timer, self._lease_timer, self.work.process):
            if timer is not None:
                self.clock.disarm(timer)

    def start(self) -> None:
        self.running = True
        self.log.started()
        self.leased_us = min(self.leased_us, self.clock.now_us)
        self.watch_lease()
        self.resume()

    def discard(self) -> list[Message]:
        """Cease for good, and give up every message that no consumer has."""
        self.stop()
        messages = self.drain() + self.work.process.stop()
        self.work.close()
        self.node.leaders -= 1
        self.set_down(False)
        # These refer back to the queue, which would otherwise wait for the cycle collector.
        self.expiry_timer = self._lease_timer = None
        self._awaiting_room = None
        return messages

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        self.settings_number = self.clock.next_order()

    # Messages coming and going

    def receive(self, message: Message, enqueuer: Enqueuer | None) -> bool:
        """The one way in. False if the queue refuses it."""
        self.log.arrived(message)
        if self.guarded:
            if self.down:
                return self.receive_while_down(message, enqueuer)
            if self.is_full(message, enqueuer):
                self._refuse(message, enqueuer)
                return False
        if (
            self.write_buffer is not None
            and enqueuer is not None
            and enqueuer.wants_confirms
            and message.envelope.persistent
        ):
            self.write_buffer.ask_for_confirm()
        if self.work.admits(message, None if enqueuer is None else enqueuer.process):
            self.accept(message)
        return True

    def _refuse(self, message: Message, enqueuer: Enqueuer | None) -> None:
        if self.settings.dead_letters_refusals:
            self.overflow(message)
            self.finish_step()
        else:
            self.log.refused(message, self.settings, by_channel=enqueuer is not None)
            self.node.finish(message, OVERFLOWED)

    def tell_of_room(self, asker: object, satisfied: Callable[[Queue], bool]) -> None:
        """Call `satisfied` after each step, until it says yes."""
        if self._awaiting_room is None:
            self._awaiting_room = {}
        self._awaiting_room[asker] = satisfied

    def stamp(self, message: Message) -> None:
        """Begin the message's stay."""
        now_us = self.work.write(message, self.ready)
        self._entered += 1
        message.order = self._entered
        message.enqueued_us = now_us
        message.returns = 0
        message.redelivered = False
        ttl_us = self.settings.ttl_us
        if message.expiration_ms >= 0:
            ttl_us = min(ttl_us, message.expiration_ms * 1000)
        message.expires_us = min(now_us + ttl_us, NEVER)
        self.log.enqueued(message, self.ready)

    def count_in(self, message: Message) -> None:
        self.ready += 1
        self.ready_bytes += i64(message.size)
        self.log.became_ready(message, self.settings)

    def count_out(self, message: Message) -> None:
        self.ready -= 1
        self.ready_bytes -= i64(message.size)
        self.log.left(message)

    def let_go(self, message: Message) -> None:
        """The message is done with here, and is neither ready nor unacknowledged any more."""
        if self.write_buffer is not None:
            self.write_buffer.remove(message, self.ready + self.unacked)

    def must_wait(self) -> bool:
        """Whether the queue is stopped or its process has no time just now."""
        return not self.running or self.work.defers()

    def hand_over(self, consumer: Consumer, message: Message) -> None:
        self.work.deliver(message)
        consumer.channel.deliver(consumer, message)

    def finish_step(self) -> None:
        self.log.step(self.ready, self.unacked)
        if self._awaiting_room is not None:
            self._announce_room(self._awaiting_room)
        if self.outbox.letters.count > 0:
            self.outbox.flush()

    def _announce_room(self, askers: dict[object, Callable[[Queue], bool]]) -> None:
        left = {asker: satisfied for asker, satisfied in askers.items() if not satisfied(self)}
        self._awaiting_room = left or None

    def reject(self, message: Message, *, failed: bool) -> None:
        if failed and self.rules.counts_failures:
            message.failures += 1
        self.dead_letter(message, REJECTED)

    def overflow(self, message: Message) -> None:
        self.log.overflowed(message, self.settings)
        self.dead_letter(message, MAXLEN)

    def expire(self, message: Message) -> None:
        """The head's time to live is over. No other message is looked at."""
        self.log.expired(message)
        self.dead_letter(message, EXPIRED)

    def dead_letter(self, message: Message, reason: i64) -> None:
        if message.enqueued_us != UNSET:
            self.let_go(message)
        exchange = self.settings.dead_letter_exchange
        if exchange is None:
            self.log.died(message, reason)
            self.node.finish(message, outcome_of(reason))
            return
        self.work.dead_letter(message, expired=reason == EXPIRED)
        self.log.died(message, reason)
        self._record_death(message, reason, exchange)
        if self.settings.at_least_once:
            self.keep_dead_letter(message)
        else:
            self.outbox.letters.push(message)

    def _record_death(self, message: Message, reason: i64, exchange: str) -> None:
        cause = REASON_COUNT * self.settings_number + reason
        envelope = message.envelope.known_successor(cause)
        if envelope is None:
            self.log.counting_death(message)
            time_s = self.clock.epoch_s + self.clock.now_us // 1_000_000
            key = self.settings.dead_letter_key
            envelope = message.envelope.dead(self.name, reason, exchange, key, time_s, message.expiration_ms)
            message.envelope.remember(cause, envelope)
            # Until a second message comes this way. Otherwise a loop would keep every envelope that it has made.
            envelope.shared = False
        else:
            envelope.shared = True
        message.envelope = envelope
        message.expiration_ms = UNSET
        message.counts = NO_COUNT

    def wake_by(self, due_us: i64) -> None:
        """Have the one expiry timer fire no later than this."""
        timer = self.expiry_timer
        if timer is None:
            timer = self.expiry_timer = ExpiryTimer(self)
        if timer.slot < 0 or due_us < timer.due_us:
            self.clock.arm(timer, due_us)

    # Consumers

    def consumer_count(self) -> int:
        return len(self.consumers)

    def counts(self) -> tuple[int, int]:
        """The messages and consumers that a declare is told of."""
        return self.ready, self.consumer_count()

    def unacked_messages(self) -> list[Message]:
        return [message for channel in self.host.channels for message in channel.unacked_from(self)]

    def enrol(self, consumer: Consumer) -> None:
        if self.consumers is NO_CONSUMERS:
            self.consumers, self.line = {}, RoundRobin()
        self.consumers[consumer] = None

    def subscribe(self, consumer: Consumer) -> None:
        self.log.consumed = consumer.subscribed = True
        self.enrol(consumer)
        if self.single_active is None:
            self.activate(consumer)
        else:
            self.single_active.join(consumer)
            self.elect()
        self.renew_lease()
        self.run()

    def unsubscribe(self, consumer: Consumer) -> None:
        """The caller goes on to `run` the queue, or deletes it if it is `abandoned`."""
        del self.consumers[consumer]
        consumer.subscribed = consumer.active = False
        if self.single_active is not None:
            self.single_active.leave(consumer)
            self.elect()
        self.renew_lease()

    def abandoned(self) -> bool:
        return self.declared.auto_delete and not self.consumers

    def elect(self) -> None:
        successor = None if self.single_active is None else self.single_active.elect()
        if successor is not None:
            self.activate(successor)

    def activate(self, consumer: Consumer) -> None:
        consumer.active = True
        self.offer(consumer)

    def after_cancel(self) -> None:
        self.run()

    def offer(self, consumer: Consumer) -> None:
        """The consumer may have room again."""
        if consumer.active and not consumer.in_line:
            self.line.join(consumer)

    # The lease

    def renew_lease(self) -> None:
        self.leased_us = self.clock.now_us if self.running else NEVER
        self.watch_lease()

    def lease_end_us(self) -> i64:
        return self.leased_us + self.settings.expires_us

    def watch_lease(self) -> None:
        timer = self._lease_timer
        if self.settings.expires_us != NEVER and self.running and self.consumer_count() == 0:
            if timer is None:
                timer = self._lease_timer = LeaseTimer(self)
            self.clock.arm(timer, self.lease_end_us())
        elif timer is not None:
            self.clock.disarm(timer)

    def end_lease(self) -> None:
        for message in self.peek():
            self.log.expired_with(message, self.declared.type, self.leased_us)
        self.host.delete_queue(self)
