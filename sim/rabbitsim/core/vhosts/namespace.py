"""The queues, exchanges, bindings and policies of one virtual host, from their declare to their delete."""

from __future__ import annotations

import base64
import hashlib
from typing import Final, final

from mypy_extensions import i32, i64

from rabbitsim.core.errors import ACCESS_REFUSED, NOT_FOUND, PRECONDITION_FAILED, AmqpError, named
from rabbitsim.core.messages.envelope import Envelope, Table
from rabbitsim.core.messages.message import Message
from rabbitsim.core.node import Node, has_majority
from rabbitsim.core.queues.classic import ClassicQueue
from rabbitsim.core.queues.dead_letters import KeptLetters
from rabbitsim.core.queues.declaration import Declaration
from rabbitsim.core.queues.direct_reply_to import REPLY_TO, ReplyQueue
from rabbitsim.core.queues.queue import Host, Queue
from rabbitsim.core.queues.quorum import QuorumQueue
from rabbitsim.core.recording.ledger import DELETED
from rabbitsim.core.routing.at_least_once import DeadLetterWorker
from rabbitsim.core.routing.dead_letters import DeadLetters
from rabbitsim.core.routing.delay_plugin import DelayPlugin
from rabbitsim.core.routing.exchange import Exchange, check_type
from rabbitsim.core.rules.bindings import Binding, Bindings
from rabbitsim.core.rules.options import CLASSIC, QUORUM
from rabbitsim.core.rules.policies import EXCHANGE, Policies, merged
from rabbitsim.core.rules.settings import Settings
from rabbitsim.core.vhosts import placement, refusals

NO_POLICY: Final[Table] = {}
BUILT_IN: Final = {
    "": "direct",
    "amq.direct": "direct",
    "amq.fanout": "fanout",
    "amq.headers": "headers",
    "amq.match": "headers",
    "amq.topic": "topic",
    "amq.rabbitmq.trace": "topic",
}


@final
class Namespace(Host):
    def __init__(self, name: str, plugins: list[DelayPlugin]) -> None:
        dead_letters = DeadLetters(plugins)
        super().__init__(name, dead_letters)
        node = plugins[0].node
        self.number: Final[i32] = node.ledger.vhosts.number(name)
        self.rules: Final = node.rules
        self.nodes: Final = [plugin.node for plugin in plugins]
        self.router: Final = dead_letters.router
        self.exchanges: Final = dead_letters.router.exchanges
        self.queues: Final = dead_letters.router.queues
        self.policies = Policies()
        self.operator_policies = Policies()
        self.default_queue_type = CLASSIC
        self._dead_letters: Final = dead_letters
        self._awaiting_route: Final[dict[str, DeadLetterWorker]] = {}  # by queue
        self._exclusive: Final[dict[object, dict[str, Queue]]] = {}  # by owner
        self._inbound: Final[dict[str, Bindings]] = {}  # by destination exchange
        self._applied: Final[dict[str, object]] = {}  # the identity of each queue's policies
        self._generated: i64 = 0
        for each, type in BUILT_IN.items():
            self.exchanges[each] = Exchange(
                each,
                type,
                durable=True,
                auto_delete=False,
                internal=each == "amq.rabbitmq.trace",
                arguments={},
            )

    def generate_name(self, prefix: str) -> str:
        """Shaped like the broker's random names, but the same in every run."""
        self._generated += 1
        digest = hashlib.sha256(str(self._generated).encode()).digest()
        return prefix + base64.urlsafe_b64encode(digest).decode()[:22]

    def clear(self) -> None:
        """Back to what a new virtual host has."""
        for queue in list(self.queues.values()):
            self.delete_queue(queue)
        for name in [name for name in self.exchanges if name not in BUILT_IN]:
            if name in self.exchanges:
                self.delete_exchange(self.exchanges[name])
        for bindings in list(self._inbound.values()):
            for binding in bindings.listed():
                self.unbind(binding)
        self.policies = Policies()
        self.operator_policies = Policies()
        self.default_queue_type = CLASSIC
        self.apply_policies()

    def is_frozen(self) -> bool:
        """Whether the topology cannot change, for want of a majority."""
        return self.rules.metadata_needs_majority and not has_majority(self.nodes)

    def named(self, kind: str, name: str) -> str:
        return named(kind, name, self.name)

    def _changed(self) -> None:
        self.router.forget()
        if self._awaiting_route:
            for worker in self._awaiting_route.values():
                worker.schedule_retry()
            self._awaiting_route.clear()

    # Exchanges

    def exchange(self, name: str) -> Exchange:
        exchange = self.exchanges.get(name)
        if exchange is None:
            raise AmqpError(NOT_FOUND, f"no {self.named('exchange', name)}")
        return exchange

    def add_exchange(self, exchange: Exchange) -> None:
        """Declare it, or check that an equal one exists."""
        check_type(exchange.type, self.rules)
        refusals.refuse_default_exchange(exchange.name)
        subject = self.named("exchange", exchange.name)
        existing = self.exchanges.get(exchange.name)
        if existing is not None:
            refusals.require_same_exchange(exchange, existing, subject)
            return
        refusals.check_new_exchange(exchange, subject)
        if exchange.delays and exchange.routes_as == "topic":
            exchange.routes_nothing = self.rules.delayed_topic_routes_nothing
        self.exchanges[exchange.name] = exchange
        self._apply_exchange_policy(exchange)
        self._changed()

    def delete_exchange_named(self, name: str, *, if_unused: bool) -> None:
        refusals.refuse_default_exchange(name)
        if name.startswith("amq."):
            raise AmqpError(ACCESS_REFUSED, f"deletion of system {self.named('exchange', name)} not allowed")
        exchange = self.exchanges.get(name)
        if exchange is not None:
            if if_unused and exchange.has_bindings():
                raise AmqpError(PRECONDITION_FAILED, f"{self.named('exchange', name)} in use")
            self.delete_exchange(exchange)

    def delete_exchange(self, exchange: Exchange) -> None:
        del self.exchanges[exchange.name]
        for binding in exchange.bindings():
            exchange.unbind(binding)
            self._bindings_to(binding).remove(binding)
        if exchange.name in self._inbound:
            for binding in self._inbound[exchange.name].listed():
                self.unbind(binding)
            self._inbound.pop(exchange.name, None)
        self._changed()

    # Bindings

    def bind(self, binding: Binding) -> None:
        source, others = self.exchange(binding.source), self._bindings_to(binding)
        source.check_binding(binding, self.rules)
        if others.find(binding) is None:
            source.bind(binding)
            others.add(binding)
            self._changed()

    def unbind(self, like: Binding) -> None:
        if like.destination in (self.queues if like.to_queue else self._inbound):
            others = self._bindings_to(like)
            binding = others.find(like)
            if binding is not None:
                self._unbind(binding, others)

    def _unbind(self, binding: Binding, others: Bindings) -> None:
        source = self.exchanges[binding.source]
        source.unbind(binding)
        others.remove(binding)
        self._changed()
        if source.auto_delete and not source.has_bindings():
            self.delete_exchange(source)

    def _bindings_to(self, binding: Binding) -> Bindings:
        if binding.to_queue:
            return self.queues[binding.destination].bindings
        return self._inbound.setdefault(binding.destination, Bindings())

    # Queues

    def any_queue(self, name: str) -> Queue:
        queue = self.queues.get(name)
        if queue is None:
            raise AmqpError(NOT_FOUND, f"no {self.named('queue', name)}")
        return queue

    def queue(self, name: str, connection: object) -> Queue:
        """One that this connection may use."""
        queue = self.any_queue(name)
        if queue.declared.owner is not None and queue.declared.owner is not connection:
            raise refusals.locked(queue.subject())
        return queue

    def add_queue(
        self,
        name: str,
        arguments: Table,
        node: Node,
        connection: object,
        *,
        durable: bool,
        exclusive: bool,
        auto_delete: bool,
    ) -> Queue:
        """Declare it by way of `node`, or check that an equal one exists."""
        durable = durable and not exclusive
        if self.default_queue_type != CLASSIC and durable and not auto_delete:
            arguments = {"x-queue-type": self.default_queue_type, **arguments}
        if name == "":
            refusals.check_server_named(arguments.get("x-queue-type", CLASSIC))
            name = self.generate_name("amq.gen-")
        else:
            refusals.refuse_reserved("queue", name)
        if name in self.queues:
            queue = self.queue(name, connection)
            declared = queue.declared
            # A publisher may declare before every message.
            if (
                exclusive
                or declared.owner is not None
                or arguments is not declared.arguments
                or durable != declared.durable
                or auto_delete != declared.auto_delete
            ):
                refusals.require_same_queue(
                    declared,
                    queue.subject(),
                    arguments,
                    self.rules,
                    durable=durable,
                    exclusive=exclusive,
                    auto_delete=auto_delete,
                )
            return queue
        type = refusals.new_queue_type(
            self.named("queue", name),
            arguments,
            self.rules,
            durable=durable,
            exclusive=exclusive,
            auto_delete=auto_delete,
        )
        return self._create(
            Declaration(
                name,
                type,
                arguments,
                durable=durable,
                auto_delete=auto_delete,
                owner=connection if exclusive else None,
            ),
            node,
        )

    def _create(self, declared: Declaration, node: Node) -> Queue:
        settings = self._settings(declared)
        if declared.type == QUORUM:
            members = placement.members(declared, settings, node, self.named("queue", declared.name))
            queue: Queue = QuorumQueue(self, members, declared, settings)
        else:
            queue = ClassicQueue(self, placement.home_node(declared, settings, node), declared, settings)
        self.queues[queue.name] = queue
        if declared.owner is not None:
            self._exclusive.setdefault(declared.owner, {})[queue.name] = queue
        queue.log.declared()
        queue.open()
        self._changed()
        return queue

    def exists(self, queue: Queue) -> bool:
        return self.queues.get(queue.name) is queue

    def purge(self, queue: Queue) -> int:
        messages = queue.purge()
        for message in messages:
            queue.node.finish(message, DELETED)
        queue.run()
        return len(messages)

    def move_messages(self, queue: Queue, exchange: str) -> None:
        queue.renew_lease()
        for message in queue.drain():
            old = message.envelope
            envelope = Envelope(exchange, (old.routing_key,), old.plain, old.own_headers, old.body, False)
            envelope.inherit_stand_in(old)
            message.prepare(envelope, message.delay_ms, message.expiration_ms)
            self.router.send_released(message, self.exchange(exchange), self.nodes[0].clock.now_us)
        queue.run()

    def delete_queue(self, queue: Queue) -> None:
        for message in self._remove(queue):
            queue.node.finish(message, DELETED)

    def lose_queue(self, queue: Queue) -> None:
        """It does not outlast the stop of its node."""
        for message in self._remove(queue):
            queue.lose_on_restart(message)

    def delete_exclusive_queues(self, owner: object) -> None:
        for queue in list(self._exclusive.get(owner, {}).values()):
            if not queue.down:
                self.delete_queue(queue)

    def _remove(self, queue: Queue) -> list[Message]:
        for consumer in list(queue.consumers):
            consumer.channel.cancel_unasked(consumer)
        messages = queue.discard()
        if queue.unacked > 0:
            for channel in self.channels:
                messages += channel.withdraw_from(queue)
        for binding in queue.bindings.listed():
            self._unbind(binding, queue.bindings)
        del self.queues[queue.name]
        self._applied.pop(queue.name, None)
        if queue.declared.owner is not None:
            del self._exclusive[queue.declared.owner][queue.name]
            if not self._exclusive[queue.declared.owner]:
                del self._exclusive[queue.declared.owner]
        queue.log.deleted()
        self._changed()
        return messages

    def dead_letter_worker(self, queue: Queue) -> KeptLetters:
        return DeadLetterWorker(queue, self._dead_letters, self._awaiting_route)

    def open_reply_address(self, node: Node) -> ReplyQueue:
        queue = ReplyQueue(self, node, self.generate_name(REPLY_TO + "."))
        self.router.reply_queues[queue.address] = queue
        return queue

    def close_reply_address(self, address: str) -> None:
        del self.router.reply_queues[address]
        self.router.forget()

    # Policies

    def apply_policies(self) -> None:
        for exchange in self.exchanges.values():
            self._apply_exchange_policy(exchange)
        self._changed()
        self.outbox.hold()
        for queue in list(self.queues.values()):
            before = self._applied.get(queue.name)
            settings = self._settings(queue.declared)
            if self._applied.get(queue.name) != before:
                queue.configure(settings)
        self.outbox.release()
        for channel in self.channels:
            channel.follow_policies()

    def _settings(self, declared: Declaration) -> Settings:
        policy = self.policies.best(declared.name, declared.type)
        operator = self.operator_policies.best(declared.name, declared.type)
        if policy is None and operator is None:
            self._applied.pop(declared.name, None)
            return Settings(declared.type, declared.arguments, NO_POLICY, self.rules)
        self._applied[declared.name] = [
            None if each is None else each.identity for each in (policy, operator)
        ]
        return Settings(declared.type, declared.arguments, merged(policy, operator), self.rules)

    def _apply_exchange_policy(self, exchange: Exchange) -> None:
        if exchange.name != "":
            policy = self.policies.best(exchange.name, EXCHANGE)
            by_policy = None if policy is None else policy.definition.get("alternate-exchange")
            exchange.alternate = exchange.arguments.get("alternate-exchange", by_policy)
