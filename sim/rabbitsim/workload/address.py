"""Where a scripted message is sent, and what is declared before it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from rabbitsim.core import CLASSIC, AmqpError, Binding, Channel, Declaration, Envelope, Message, Table
from rabbitsim.workload.connector import connection_of

NO_ARGUMENTS: Final[Table] = {}


@final
class Redeclaration:
    """A queue that a sender declares before it publishes, and binds if it had gone."""

    def __init__(
        self, queue: Declaration, bindings: list[Binding], once: bool, on_return: Callable[[str], None] | None
    ) -> None:
        self.queue = queue
        self.bindings: Final = bindings
        self.once: Final = once
        self.on_return: Final = on_return
        self._spent = False

    def run(self, channel: Channel) -> None:
        if self._spent or not channel.can_declare(self.queue.name):
            return
        self._spent = self.once
        queue = self.queue
        existed = channel.has_queue(queue.name)
        channel.queue_declare(
            queue.name, durable=queue.durable, auto_delete=queue.auto_delete, arguments=queue.arguments
        )
        if existed:
            return
        for binding in self.bindings:
            if channel.has_exchange(binding.source):
                channel.queue_bind(queue.name, binding.source, binding.key, binding.arguments)
        if self.on_return is not None:
            self.on_return(queue.name)


def on_demand(exchange: str, queue: str, arguments: Table, *, once: bool) -> Redeclaration:
    """Of a durable queue that is bound under its own name."""
    declaration = Declaration(queue, arguments.get("x-queue-type", CLASSIC), arguments, durable=True)
    return Redeclaration(
        declaration, [Binding(exchange, queue, True, queue, NO_ARGUMENTS)] if exchange else [], once, None
    )


@final
class Address:
    def __init__(self, envelope: Envelope, redeclarations: list[Redeclaration]) -> None:
        self.envelope: Final = envelope
        self._redeclarations: Final = redeclarations if redeclarations else None

    def is_up(self, channel: Channel, message: Message) -> bool:
        """Whether every queue that it declares, and every one that the message goes to, can be reached."""
        if self._redeclarations is not None:
            for redeclaration in self._redeclarations:
                if not channel.can_declare(redeclaration.queue.name):
                    return False
        return channel.can_send(message)

    def is_taken(self, channel: Channel, message: Message) -> bool:
        """For a worker, whose connection a memory alarm blocks at its first publish."""
        return self.is_up(channel, message) and connection_of(channel).admits_publish()

    def prepare(self, channel: Channel) -> None:
        if self._redeclarations is not None:
            for redeclaration in self._redeclarations:
                redeclaration.run(channel)


def publish_from_worker(channel: Channel, address: Address, message: Message) -> None:
    """After `is_taken`."""
    address.prepare(channel)
    publish(channel, message)
    connection_of(channel).note_if_held_back(message)


@final
class AddressBook:
    """One that is not shared is made when it is needed and then dropped, since there can be one for each message."""

    def __init__(self, shared: list[Address | None], make: Callable[[int], Address]) -> None:
        self._shared: Final = vec[Address | None](shared)
        self._make: Final = make

    def at(self, index: i64) -> Address:
        address = self._shared[index]
        return self._make(index) if address is None else address

    def touch(self, index: i64) -> i64:
        """Read from its envelope, if it has one."""
        address = self._shared[index]
        return i64(0) if address is None else address.envelope.route_epoch

    def count(self) -> i64:
        return len(self._shared)


def publish(channel: Channel, message: Message) -> None:
    try:
        channel.send(message)
    except AmqpError:
        # Its exchange has gone. The copy has ended as unroutable, and a real client would reopen its channel.
        return
