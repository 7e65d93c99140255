"""A consumer's retries: it acks a failed message and publishes it again with a delay."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core import REJECT_REQUEUE, Channel, Cluster, Envelope, Message, Table
from rabbitsim.workload.address import Address, AddressBook, publish_from_worker
from rabbitsim.workload.column import Column
from rabbitsim.workload.distributions import index_below, next_seed
from rabbitsim.workload.etas import Etas
from rabbitsim.workload.handler import JITTER
from rabbitsim.workload.poller import Poller

DROPPED_HEADERS: Final = ["x-delay", "CC"]
FIRST_CAUSE: Final = -(1 << 32)  # for the cache of an envelope's successors; the core's causes are above it


def retry_entry(first: Column, earlier: i64, attempt: i64) -> i64:
    start = first.at(earlier)
    return start + index_below(first.at(earlier + 1) - start, next_seed(attempt ^ JITTER))


class Retries:
    """Left to the queue, which may have a delayed retry of its own."""

    def __init__(self, most: i64) -> None:
        self.most: Final = most

    def send(self, channel: Channel, tag: i64, message: Message, earlier: i64, attempt: i64) -> bool:
        """Retry a delivery that has been retried `earlier` times. False if the broker cannot take that now."""
        channel.settle(tag, REJECT_REQUEUE)
        return True


@final
class Republishing(Retries):
    """The other columns have an entry for each delay that a retry can have. Those of retry k begin at `first[k]`."""

    def __init__(
        self,
        cluster: Cluster,
        *,
        most: i64,
        serial: i64,
        first: Column,
        address: Column,
        addresses: AddressBook,
        delay_ms: Column,
        x_delay_ms: Column,
        expiration_ms: Column,
        poller: Poller | None,
        etas: Etas | None,
    ) -> None:
        super().__init__(most)
        self._cluster: Final = cluster
        self._first_cause: Final[i64] = FIRST_CAUSE * (1 + serial)
        self._first: Final = first
        self._address: Final = address
        self._addresses: Final = addresses
        self._delay_ms: Final = delay_ms
        self._x_delay_ms: Final = x_delay_ms
        self._expiration_ms: Final = expiration_ms
        self._poller: Final = poller
        self._etas: Final = etas

    def send(self, channel: Channel, tag: i64, message: Message, earlier: i64, attempt: i64) -> bool:
        cluster, entry = self._cluster, retry_entry(self._first, earlier, attempt)
        index, delay_ms = self._address.at(entry), self._delay_ms.at(entry)
        address = self._addresses.at(index)
        envelope = self._readdressed(message.envelope, address, index)
        x_delay_ms, expiration_ms = self._x_delay_ms.at(entry), self._expiration_ms.at(entry)
        if self._poller is None:
            trial = Message(envelope, message.number, message.row, message.size, message.priority)
            trial.prepare(envelope, x_delay_ms, expiration_ms)
            if not address.is_taken(channel, trial):
                return False
        channel.hand_back(tag)
        if message.traced:
            cluster.journal.hop(message, "retried", channel.consumer_name, str(delay_ms))
        message.prepare(envelope, x_delay_ms, expiration_ms)
        if self._etas is not None:
            self._etas.put(i64(message.number), cluster.clock.now_us + 1000 * delay_ms)
        if self._poller is not None:
            self._poller.insert(message, delay_ms)
        else:
            publish_from_worker(channel, address, message)
        return True

    def _readdressed(self, old: Envelope, address: Address, index: i64) -> Envelope:
        """It keeps its properties and its own headers, and loses the broker's record of deaths."""
        new = old.known_successor(self._first_cause - index)
        if new is None:
            to = address.envelope
            own: Table = old.own_headers or {}
            headers = {name: value for name, value in own.items() if name not in DROPPED_HEADERS}
            headers.update(to.own_headers or {})
            new = Envelope(to.exchange, to.keys, old.plain, headers, old.body, old.shared)
            new.inherit_stand_in(old)
            old.remember(self._first_cause - index, new)
        return new
