"""Read-only views of queues and exchanges. They show the present state, and are equal if they show the same thing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from rabbitsim.core.messages.message import Message
from rabbitsim.core.queues.consumers import Consumer
from rabbitsim.core.queues.declaration import Declaration
from rabbitsim.core.queues.queue import Queue
from rabbitsim.core.routing.exchange import Exchange
from rabbitsim.core.rules.bindings import Binding
from rabbitsim.core.rules.settings import Settings
from rabbitsim.core.time.clock import NEVER

View = TypeVar("View")


class ConsumerView(NamedTuple):
    """A consumer as it stands now. A `prefetch` of 0 is no limit."""

    tag: str
    queue: str
    prefetch: int
    priority: int
    unacked: int
    no_ack: bool
    exclusive: bool
    active: bool
    arguments: Mapping[str, Any]


def consumer_view(consumer: Consumer, queue: Queue) -> ConsumerView:
    return ConsumerView(
        consumer.tag,
        queue.name,
        0 if consumer.prefetch == NEVER else consumer.prefetch,
        consumer.priority,
        consumer.unacked,
        consumer.no_ack,
        consumer.exclusive,
        consumer.active,
        MappingProxyType(consumer.arguments or {}),
    )


@dataclass(frozen=True, slots=True)
class QueueView:
    _queue: Queue

    @property
    def name(self) -> str:
        return self._queue.name

    @property
    def vhost(self) -> str:
        return self._queue.host.name

    @property
    def type(self) -> str:
        return self._queue.declared.type

    @property
    def node(self) -> int:
        """Where it, or its leader, lives."""
        return self._queue.node.number

    @property
    def replicas(self) -> list[int]:
        """The nodes that have a copy of it: a quorum queue's members, or a classic queue's node and its mirrors."""
        return [node.number for node in self._queue.replicas()]

    @property
    def running(self) -> bool:
        return self._queue.running

    @property
    def declared(self) -> Declaration:
        return self._queue.declared

    @property
    def settings(self) -> Settings:
        """What is in force, from its arguments and policies."""
        return self._queue.settings

    @property
    def top_level(self) -> int:
        """The highest of the priority levels that it tells apart, counted from 0."""
        return self._queue.top_level

    @property
    def bindings(self) -> list[Binding]:
        return self._queue.bindings.listed()

    @property
    def ready(self) -> int:
        return self._queue.ready

    @property
    def ready_bytes(self) -> int:
        return self._queue.ready_bytes

    @property
    def unacked(self) -> int:
        return self._queue.unacked

    @property
    def consumed(self) -> bool:
        """Whether it has had a consumer, or is known to get one."""
        return self._queue.log.consumed

    @property
    def consumers(self) -> list[ConsumerView]:
        return [consumer_view(each, self._queue) for each in self._queue.consumers]

    def consumer_count(self) -> int:
        """As `queue.declare-ok` gives it."""
        return self._queue.consumer_count()

    def consumer_timeout_us(self, default_us: int) -> int:
        return self._queue.consumer_timeout_us({}, default_us)

    def peek(self) -> list[Message]:
        """The ready messages, by priority and age."""
        return self._queue.peek()

    def held(self) -> list[Message]:
        """Messages that are here but neither ready nor with a consumer."""
        return self._queue.held()

    def unacked_messages(self) -> list[Message]:
        return self._queue.unacked_messages()


@dataclass(frozen=True, slots=True)
class ExchangeView:
    _exchange: Exchange

    @property
    def name(self) -> str:
        return self._exchange.name

    @property
    def type(self) -> str:
        return self._exchange.type

    @property
    def routes_as(self) -> str:
        """Its type or, for a delayed exchange, its `x-delayed-type`."""
        return self._exchange.routes_as

    @property
    def routes_nothing(self) -> bool:
        """Whether none of its bindings has any effect, as for a delayed topic exchange under Khepri."""
        return self._exchange.routes_nothing

    @property
    def delays(self) -> bool:
        return self._exchange.delays

    @property
    def has_delayed(self) -> bool:
        """Whether the plugin has held a message for it."""
        return self._exchange.plugin_number >= 0

    @property
    def durable(self) -> bool:
        return self._exchange.durable

    @property
    def auto_delete(self) -> bool:
        return self._exchange.auto_delete

    @property
    def internal(self) -> bool:
        return self._exchange.internal

    @property
    def arguments(self) -> Mapping[str, Any]:
        return MappingProxyType(self._exchange.arguments)

    @property
    def alternate(self) -> str | None:
        """By its argument or its policy."""
        return self._exchange.alternate

    @property
    def bindings(self) -> list[Binding]:
        """Those of which it is the source."""
        return self._exchange.bindings()


class Views(Mapping[str, View]):
    """By name, in the order of declaring."""

    def __init__(self, things: Mapping[str, Any], view: Callable[[Any], View]) -> None:
        self._things = things
        self._view = view

    def __getitem__(self, name: str) -> View:
        return self._view(self._things[name])

    def __contains__(self, name: object) -> bool:
        return name in self._things

    def __iter__(self) -> Iterator[str]:
        return iter(self._things)

    def __len__(self) -> int:
        return len(self._things)
