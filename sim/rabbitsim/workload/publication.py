"""A message that a consumer publishes after each success: one entry of its `publish` list."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i16, i32, i64

from rabbitsim.core import Channel, Message
from rabbitsim.workload.address import Address, AddressBook, publish_from_worker
from rabbitsim.workload.chains import Chains
from rabbitsim.workload.column import Column
from rabbitsim.workload.distributions import index_below, next_seed
from rabbitsim.workload.etas import Etas
from rabbitsim.workload.limits import Limits
from rabbitsim.workload.poller import Poller

NEVER_OBSOLETE: Final = (1 << 63) - 1


@final
class Values:
    """A table of what the message can be. It has an entry for each first ancestor if `by_origin`, or else at random.

    `obsolete_us` counts from publishing if `obsolete_after`, or else from time zero.
    """

    def __init__(
        self,
        entries: i64,
        *,
        by_origin: bool,
        salt: i64,
        priority: Column,
        size: Column,
        delay_ms: Column,
        obsolete_us: Column,
        obsolete_after: bool,
        unless_obsolete: bool,
    ) -> None:
        self.priority: Final = priority
        self.size: Final = size
        self.delay_ms: Final = delay_ms
        self._entries: Final = entries
        self._by_origin: Final = by_origin
        self._salt: Final = salt
        self._obsolete_us: Final = obsolete_us
        self._obsolete_after: Final = obsolete_after
        self._unless_obsolete: Final = unless_obsolete

    def follows(self, chains: Chains, parent: i64, started_us: i64) -> bool:
        return not self._unless_obsolete or started_us < chains.obsolete_at_us(parent)

    def seed(self, attempt: i64) -> i64:
        return next_seed(attempt ^ self._salt)

    def entry(self, chains: Chains, parent: i64, seed: i64) -> i64:
        if self._by_origin:
            return chains.origin(parent)
        return index_below(self._entries, seed) if self._entries > 1 else 0

    def record(
        self,
        chains: Chains,
        parent: i64,
        sender: i64,
        seed: i64,
        entry: i64,
        now_us: i64,
        delay_ms: i64,
        *,
        pauses: bool,
    ) -> None:
        obsolete_at_us = self._obsolete_us.at(entry)
        if self._obsolete_after and obsolete_at_us != NEVER_OBSOLETE:
            obsolete_at_us += now_us
        chains.add(
            parent,
            sender=sender,
            published_us=now_us,
            due_us=now_us + 1000 * delay_ms,
            obsolete_at_us=obsolete_at_us,
            priority=max(self.priority.at(entry), 0),
            seed=seed,
            pauses=pauses,
        )


@final
class Publication:
    """`plan_now` takes the place of the columns where the delay depends on the time of publishing.

    From an entry and that time it gives the address, the wanted delay, the `x-delay` and the expiration.
    """

    def __init__(
        self,
        values: Values,
        *,
        sender: i64,
        chains: Chains,
        limits: Limits,
        address: Column,
        addresses: AddressBook,
        x_delay_ms: Column,
        expiration_ms: Column,
        plan_now: Callable[[int, int], tuple[Address, int, int, int]] | None,
        poller: Poller | None,
        etas: Etas | None,
    ) -> None:
        self._values: Final = values
        self._sender: Final = sender
        self._chains: Final = chains
        self._limits: Final = limits
        self._address: Final = address
        self._addresses: Final = addresses
        self._x_delay_ms: Final = x_delay_ms
        self._expiration_ms: Final = expiration_ms
        self._plan_now: Final = plan_now
        self._poller: Final = poller
        self._etas: Final = etas

    def send(self, channel: Channel, parent: Message, attempt: i64, started_us: i64) -> bool:
        """False if the broker cannot take it now. `attempt` is the seed of the work that has succeeded."""
        values, chains, parent_number = self._values, self._chains, i64(parent.number)
        if not values.follows(chains, parent_number, started_us):
            return True
        now_us, seed = channel.clock.now_us, values.seed(attempt)
        entry = values.entry(chains, parent_number, seed)
        address = self._addresses.at(self._address.at(entry))
        delay_ms, x_delay_ms = values.delay_ms.at(entry), self._x_delay_ms.at(entry)
        expiration_ms, priority = self._expiration_ms.at(entry), values.priority.at(entry)
        if self._plan_now is not None:
            address, delay_ms, x_delay_ms, expiration_ms = self._plan_now(entry, now_us)
        ledger, number = self._limits.ledger, chains.next_number
        message = Message(
            address.envelope, i32(number), i32(ledger.rows), i32(values.size.at(entry)), i16(priority)
        )
        message.prepare(address.envelope, x_delay_ms, expiration_ms)
        if self._poller is None and not address.is_taken(channel, message):
            return False
        self._limits.check_loop(parent)
        ledger.new_row()
        pauses = delay_ms > 0 and self._limits.has_end
        values.record(chains, parent_number, self._sender, seed, entry, now_us, delay_ms, pauses=pauses)
        message.script(seed, parent.payload)
        if parent.traced:
            message.trace()
        if self._etas is not None:
            self._etas.put(number, now_us + 1000 * delay_ms)
        if self._poller is not None:
            self._poller.insert(message, max(delay_ms, 0))
        else:
            publish_from_worker(channel, address, message)
        return True
