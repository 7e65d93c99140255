"""A virtual host, as its operator sees it. Refusals are raised as `AmqpError`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rabbitsim.core.messages.envelope import Table, address
from rabbitsim.core.messages.message import Message
from rabbitsim.core.routing.exchange import Exchange
from rabbitsim.core.routing.vocabulary import Vocabulary
from rabbitsim.core.rules.bindings import Binding
from rabbitsim.core.rules.policies import Policies, Policy
from rabbitsim.core.vhosts.namespace import Namespace
from rabbitsim.core.vhosts.refusals import refuse_default_exchange
from rabbitsim.core.vhosts.views import ExchangeView, QueueView, Views


class Destinations(NamedTuple):
    queues: list[QueueView]
    delays: list[ExchangeView]
    """The delayed exchanges that would hold the message."""


class VirtualHost:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._homes: Mapping[str, int] | None = None
        self.name = namespace.name
        self.rules = namespace.rules
        self.queues: Mapping[str, QueueView] = Views(namespace.queues, QueueView)
        self.exchanges: Mapping[str, ExchangeView] = Views(namespace.exchanges, ExchangeView)

    @property
    def policies(self) -> Policies:
        return self._namespace.policies

    @property
    def operator_policies(self) -> Policies:
        return self._namespace.operator_policies

    @property
    def default_queue_type(self) -> str:
        return self._namespace.default_queue_type

    def set_default_queue_type(self, type: str) -> None:
        self._namespace.default_queue_type = type

    def route(
        self, exchange: str, routing_key: str, headers: Table | None = None, *, delayed: bool = False
    ) -> Destinations:
        """Where a publish would go: with an `x-delay` if `delayed`, or else with none or after it."""
        envelope = address(exchange, (routing_key,), {}, headers, b"", False)
        route = self._namespace.router.explore(envelope, None, delayed)
        return Destinations(list(map(QueueView, route.queues)), list(map(ExchangeView, route.delays)))

    def vocabulary(self) -> Vocabulary:
        """As the topology stands."""
        return self._namespace.router.vocabulary()

    def declare_exchange(
        self,
        name: str,
        type: str,
        *,
        durable: bool = True,
        auto_delete: bool = False,
        internal: bool = False,
        arguments: Table | None = None,
    ) -> None:
        self._namespace.add_exchange(
            Exchange(
                name,
                type,
                durable=durable,
                auto_delete=auto_delete,
                internal=internal,
                arguments=arguments or {},
            )
        )

    def spread_queues(self, homes: Mapping[str, int]) -> None:
        """From now on `declare_queue` takes the nodes in turn, but for the queues that have one in `homes`."""
        self._homes = homes

    def declare_queue(
        self,
        name: str,
        *,
        durable: bool = True,
        auto_delete: bool = False,
        arguments: Table | None = None,
        node: int | None = None,
    ) -> QueueView:
        """As a client of that node would: by default the first, or as `spread_queues` has said."""
        namespace = self._namespace
        if node is None:
            node = 1 if self._homes is None else self._homes.get(name, len(namespace.queues) + 1)
        return QueueView(
            namespace.add_queue(
                name,
                arguments or {},
                namespace.nodes[(node - 1) % len(namespace.nodes)],
                None,
                durable=durable,
                exclusive=False,
                auto_delete=auto_delete,
            )
        )

    def bind(self, binding: Binding) -> None:
        namespace = self._namespace
        refuse_default_exchange(binding.source)
        namespace.exchange(binding.source)
        if binding.to_queue:
            namespace.any_queue(binding.destination)
        else:
            refuse_default_exchange(binding.destination)
            namespace.exchange(binding.destination)
        namespace.bind(binding)

    def unbind(self, binding: Binding) -> None:
        self._namespace.unbind(binding)

    def delete_exchange(self, name: str) -> None:
        self._namespace.exchange(name)
        self._namespace.delete_exchange_named(name, if_unused=False)

    def delete_queue(self, name: str) -> None:
        self._namespace.delete_queue(self._namespace.any_queue(name))

    def purge(self, queue: str) -> int:
        return self._namespace.purge(self._namespace.any_queue(queue))

    def move_messages(self, queue: str, exchange: str) -> None:
        """As a client that publishes each ready message there, without its `x-death`. It stays the same copy."""
        self._namespace.move_messages(self._namespace.any_queue(queue), exchange)

    def set_policies(self, policies: Iterable[Policy]) -> None:
        """Add or replace these, of either kind. Every queue is looked at once, however many they are."""
        self._keep_policies([*self.policies.values(), *self.operator_policies.values(), *policies])

    def clear_policy(self, name: str, *, operator: bool = False) -> None:
        both = [*self.policies.values(), *self.operator_policies.values()]
        self._keep_policies([each for each in both if (each.name, each.operator) != (name, operator)])

    def _keep_policies(self, policies: list[Policy]) -> None:
        self._namespace.policies = Policies([each for each in policies if not each.operator])
        self._namespace.operator_policies = Policies([each for each in policies if each.operator])
        self._namespace.apply_policies()

    def claim(self, message: Message) -> None:
        """For the records: a scripted message that has not been sent was meant for this virtual host."""
        message.vhost = self._namespace.number

    def expect_consumers(self, queue: str) -> None:
        """For the records: messages with a TTL in this queue are work that waits, and not delayed."""
        self._namespace.any_queue(queue).log.consumed = True
