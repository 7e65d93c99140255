"""The one description of what is declared in a virtual host. It holds also what a simulated broker would refuse."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from rabbitsim.core import CLASSIC, Table


@dataclass(frozen=True)
class Exchange:
    section: ClassVar[str] = "exchanges"
    name: str
    type: str = "direct"
    durable: bool = True
    auto_delete: bool = False
    internal: bool = False
    arguments: Table = field(default_factory=dict)


@dataclass(frozen=True)
class Queue:
    section: ClassVar[str] = "queues"
    name: str
    durable: bool = True
    auto_delete: bool = False
    arguments: Table = field(default_factory=dict)


@dataclass(frozen=True)
class Binding:
    section: ClassVar[str] = "bindings"
    source: str
    destination: str
    to_queue: bool = True
    routing_key: str = ""
    arguments: Table = field(default_factory=dict)

    @property
    def name(self) -> str:
        """A binding has no name, so it goes by its destination."""
        return self.destination

    @property
    def ends(self) -> tuple[tuple[str, str], tuple[str, str]]:
        """The section and name of its source, and of its destination."""
        return ("exchanges", self.source), ("queues" if self.to_queue else "exchanges", self.destination)

    @property
    def identity(self) -> tuple[object, ...]:
        return *self.ends, self.routing_key, repr(sorted(self.arguments.items()))


@dataclass(frozen=True)
class Policy:
    name: str
    pattern: str
    definition: Table
    priority: int | float = 0
    apply_to: str = "all"
    operator: bool = False

    @property
    def section(self) -> str:
        return "operator_policies" if self.operator else "policies"


@dataclass(frozen=True)
class Parameter:
    """A shovel, a federation upstream or another runtime parameter. It is carried along and has no effect."""

    component: str
    name: str
    value: Any = field(repr=False)
    had_credentials: bool = False
    """They have been taken out of `value`, so it may not work as it stands."""


Item = Exchange | Queue | Binding | Policy


@dataclass
class Topology:
    """What is declared, or is to be declared, in one virtual host."""

    exchanges: dict[str, Exchange] = field(default_factory=dict)
    queues: dict[str, Queue] = field(default_factory=dict)
    bindings: list[Binding] = field(default_factory=list)
    policies: dict[str, Policy] = field(default_factory=dict)
    operator_policies: dict[str, Policy] = field(default_factory=dict)
    default_queue_type: str | None = None
    """None leaves that of the virtual host as it is."""
    about: Table = field(default_factory=dict)
    """The rest of the virtual host's entry in a definitions file: its description, tags and limits."""
    parameters: list[Parameter] = field(default_factory=list)

    def add(self, item: Item) -> None:
        """Add an item, in place of any of its kind and name."""
        if isinstance(item, Binding):
            self.bindings.append(item)
        else:
            getattr(self, item.section)[item.name] = item

    def exchange(self, name: str, type: str, arguments: Table | None = None) -> None:
        """Add a durable exchange."""
        self.add(Exchange(name, type, arguments=arguments or {}))

    def queue(self, name: str, arguments: Table | None = None) -> None:
        """Add a durable queue."""
        self.add(Queue(name, arguments=arguments or {}))

    def bind(self, exchange: str, queue: str, routing_key: str = "", arguments: Table | None = None) -> None:
        """Bind a queue to an exchange."""
        self.add(Binding(exchange, queue, True, routing_key, arguments or {}))

    def bind_exchange(
        self, source: str, destination: str, routing_key: str = "", arguments: Table | None = None
    ) -> None:
        """Bind an exchange to another."""
        self.add(Binding(source, destination, False, routing_key, arguments or {}))

    def items(self) -> Iterator[Item]:
        """Everything, in an order in which it can be declared."""
        yield from self.policies.values()
        yield from self.operator_policies.values()
        yield from self.exchanges.values()
        yield from self.queues.values()
        yield from self.bindings

    def with_items(self, items: Iterable[Item]) -> Self:
        """The same virtual host, with these items in place of its own."""
        other = replace(self, exchanges={}, queues={}, bindings=[], policies={}, operator_policies={})
        for item in items:
            other.add(item)
        return other

    def without(self, other: "Topology") -> "Topology":
        """The items that `other` lacks, or has in another form."""
        bound = {binding.identity for binding in other.bindings}

        def is_new(item: Item) -> bool:
            if isinstance(item, Binding):
                return item.identity not in bound
            return bool(getattr(other, item.section).get(item.name) != item)

        return Topology(default_queue_type=self.default_queue_type).with_items(filter(is_new, self.items()))

    def queue_type(self, queue: Queue) -> str:
        """The type that it asks for or, where that can apply, the default of the virtual host."""
        default = self.default_queue_type if queue.durable and not queue.auto_delete else None
        return str(queue.arguments.get("x-queue-type", default or CLASSIC))
