"""The methods of a channel that declare, bind, purge and delete."""

from __future__ import annotations

from typing import Final

from mypy_extensions import i64

from rabbitsim.core.channels.base import BaseChannel, BaseConnection
from rabbitsim.core.channels.client import Client
from rabbitsim.core.channels.waiting import Blocked
from rabbitsim.core.errors import ACCESS_REFUSED, INTERNAL_ERROR, NOT_FOUND, AmqpError
from rabbitsim.core.messages.envelope import Table
from rabbitsim.core.queues.direct_reply_to import REPLY_ADDRESS, REPLY_TO
from rabbitsim.core.queues.queue import Queue
from rabbitsim.core.routing.exchange import Exchange
from rabbitsim.core.rules.bindings import Binding
from rabbitsim.core.vhosts.refusals import no_majority, refuse_default_exchange

METADATA_TIMEOUT_US: Final = 30_000_000


class Declaring(BaseChannel):
    def __init__(self, connection: BaseConnection, number: i64, client: Client) -> None:
        super().__init__(connection, number, client)
        self._last_queue = ""

    # Exchanges

    def exchange_declare(
        self,
        name: str,
        type: str,
        *,
        passive: bool = False,
        durable: bool = False,
        auto_delete: bool = False,
        internal: bool = False,
        arguments: Table | None = None,
    ) -> None:
        name = _one_line(name)
        if passive:
            refuse_default_exchange(name)
            self.namespace.exchange(name)
        else:
            if name not in self.namespace.exchanges:
                self._await_majority()
            self.namespace.add_exchange(
                Exchange(
                    name,
                    type,
                    durable=durable,
                    auto_delete=auto_delete,
                    internal=internal,
                    arguments=arguments or {},
                )
            )

    def exchange_delete(self, name: str, *, if_unused: bool = False) -> None:
        if name in self.namespace.exchanges:
            self._await_majority()
        self.namespace.delete_exchange_named(_one_line(name), if_unused=if_unused)

    def exchange_bind(self, destination: str, source: str, routing_key: str, arguments: Table) -> None:
        binding = _exchange_binding(destination, source, routing_key, arguments)
        self.namespace.exchange(binding.source)
        self.namespace.exchange(binding.destination)
        self._bind(binding)

    def exchange_unbind(self, destination: str, source: str, routing_key: str, arguments: Table) -> None:
        binding = _exchange_binding(destination, source, routing_key, arguments)
        self._await_majority()
        self.namespace.unbind(binding)

    # Queues

    def queue_declare(
        self,
        name: str,
        *,
        passive: bool = False,
        durable: bool = False,
        exclusive: bool = False,
        auto_delete: bool = False,
        arguments: Table | None = None,
    ) -> tuple[str, int, int]:
        name = _one_line(name)
        if name.startswith(REPLY_TO):
            if name != REPLY_TO and name not in self.namespace.router.reply_queues:
                if self.rules.replies_are_queued and REPLY_ADDRESS.fullmatch(name) is None:
                    raise AmqpError(
                        INTERNAL_ERROR, f"'{name}' is not a reply address that this node gave out"
                    )
                raise AmqpError(NOT_FOUND, f"no {self.namespace.named('queue', name)}")
            self._last_queue = name
            return name, 0, 1
        known = self.namespace.queues.get(name)
        if known is None and not passive:
            self._await_majority()
        elif known is not None and known.down and not known.answers_while_down():
            self._queue(name)
        if passive:
            queue = self.namespace.queue(name, self.connection)
        else:
            queue = self.namespace.add_queue(
                name,
                {} if arguments is None else arguments,
                self.node,
                self.connection,
                durable=durable,
                exclusive=exclusive,
                auto_delete=auto_delete,
            )
        if known is not None:
            queue.redeclared()
        else:
            self.work.declare(queue.work.costs.declare_ns)
        self._last_queue = queue.name
        ready, consumers = queue.counts()
        return queue.name, ready, consumers

    def queue_bind(self, queue: str, exchange: str, routing_key: str, arguments: Table) -> None:
        binding = self._binding(queue, exchange, routing_key, arguments)
        self.namespace.exchange(binding.source)
        self.namespace.queue(binding.destination, self.connection)
        self._bind(binding)

    def queue_unbind(self, queue: str, exchange: str, routing_key: str, arguments: Table) -> None:
        binding = self._binding(queue, exchange, routing_key, arguments)
        found = self.namespace.queues.get(binding.destination)
        if found is not None and found.bindings.find(binding) is not None:
            self.namespace.queue(binding.destination, self.connection)
            self._await_majority()
            self.namespace.unbind(binding)

    def queue_purge(self, queue: str) -> int:
        return self.namespace.purge(self._queue(queue))

    def queue_delete(self, queue: str, *, if_unused: bool = False, if_empty: bool = False) -> int:
        name = _one_line(self._queue_name(queue))
        if name not in self.namespace.queues:
            return 0
        found = self.namespace.queue(name, self.connection)
        found.check_delete(if_unused=if_unused, if_empty=if_empty)
        self._await_majority()
        ready = 0 if found.down else found.ready
        self.namespace.delete_queue(found)
        return ready

    def has_queue(self, name: str) -> bool:
        return name in self.namespace.queues

    def can_declare(self, name: str) -> bool:
        """False while that queue is down, or does not exist and no majority could add it."""
        queue = self.namespace.queues.get(name)
        return not (self.namespace.is_frozen() if queue is None else queue.down)

    def has_exchange(self, name: str) -> bool:
        return name in self.namespace.exchanges

    def _queue_name(self, name: str) -> str:
        """An empty name stands for the queue that this channel declared last."""
        if name == "" and self._last_queue == "":
            raise AmqpError(NOT_FOUND, "no previously declared queue")
        return name or self._last_queue

    def _queue(self, name: str) -> Queue:
        """One that this connection may use, and that is up."""
        queue = self.namespace.queue(self._queue_name(name), self.connection)
        if queue.down and not self.wait_for(queue):
            raise queue.absence()
        return queue

    def _await_majority(self) -> None:
        if self.namespace.is_frozen():
            if self.client.can_wait() and self.block(self.namespace, METADATA_TIMEOUT_US):
                raise Blocked
            raise no_majority()

    def _bind(self, binding: Binding) -> None:
        self._await_majority()
        self.namespace.bind(binding)

    def _binding(self, queue: str, exchange: str, routing_key: str, arguments: Table) -> Binding:
        name, exchange = _one_line(self._queue_name(queue)), _one_line(exchange)
        if self.rules.refuses_binding_replies and name.startswith(REPLY_TO + "."):
            raise AmqpError(ACCESS_REFUSED, "cannot bind or unbind to a volatile (direct reply-to) queue")
        refuse_default_exchange(exchange)
        return Binding(exchange, name, True, name if queue == routing_key == "" else routing_key, arguments)


def _one_line(name: str) -> str:
    return name.replace("\n", "").replace("\r", "")


def _exchange_binding(destination: str, source: str, routing_key: str, arguments: Table) -> Binding:
    destination, source = _one_line(destination), _one_line(source)
    refuse_default_exchange(destination)
    refuse_default_exchange(source)
    return Binding(source, destination, False, routing_key, arguments)
