"""One copy of a published message, on its way through the broker."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i16, i32, i64, mypyc_attr, u8

from rabbitsim.core.messages.envelope import Envelope, Table
from rabbitsim.core.messages.fields import Long
from rabbitsim.core.time.clock import NEVER

UNSET: Final = -1
LONGEST_DELAY_MS: Final = 2**32 - 1
UNREADABLE_DELAY: Final = -(1 << 60)  # an `x-delay` that is null, or a string that is not a number
# With 62 bits, machine integers that wrap and Python's that do not give the same results.
SEED_MASK: Final = (1 << 62) - 1

# Which headers tell of earlier deliveries.
NO_COUNT: Final = 0
ONE_COUNT: Final = 1
TWO_COUNTS: Final = 2


@final
@mypyc_attr(acyclic=True, free_list_len=1)  # keeps millions of messages out of the cycle collector
class Message:
    # Narrow fields keep a message small, since millions are held.
    def __init__(self, envelope: Envelope, number: i32, row: i32, size: i32, priority: i16) -> None:
        self.order: i64 = 0  # its place in the queue or wheel that holds it
        self.envelope = envelope
        self.delay_ms: i64 = 0  # its `x-delay`
        self.expiration_ms: i64 = UNSET
        self.expires_us: i64 = NEVER
        self.handled_us: i64 = 0  # under a cost profile, when the work done on it so far ends
        self.enqueued_us: i64 = UNSET
        self.delivered_us: i64 = UNSET
        self.started_us: i64 = UNSET
        self.seed: i64 = 0  # from which scripted consumers draw what happens to this copy
        self.payload: i32 = 0  # a scripted message's body: a cell of its trace that consumers read
        self.number: Final = number
        self.row = row
        self.size: Final = size
        self.vhost: i32 = 0  # set when it is published; no copy leaves its virtual host
        self.footprint: i32 = 0  # bytes of its node's memory
        self.queue: i32 = UNSET
        self.consumer: i32 = UNSET
        self.exchange: i32 = UNSET  # the delayed exchange that holds it
        self.attempts: i32 = 0
        self.failures: i32 = 0  # the broker's delivery count
        self.returns: i32 = 0  # how often its quorum queue got it back
        self.priority: Final = priority
        self.node: u8 = 0  # where it is, counted from 0
        self.redelivered = False
        self.paged = False  # a transient message that its classic queue wrote to disk
        self.counts: u8 = NO_COUNT
        self.delayed = False  # counted among the messages that wait for their time
        self.traced = False

    def branch(self, row: i32) -> Message:
        """A further copy, with the same past. From here on each has luck of its own."""
        copy = Message(self.envelope, self.number, row, self.size, self.priority)
        self._pass_on(copy)
        spread = (self.seed * 0x2545F4914F6CDD1D) & SEED_MASK
        copy.seed, self.seed = spread ^ 1, spread ^ 2
        return copy

    def snapshot(self) -> Message:
        """As it is on a disk. It has no row unless a crash brings it back."""
        copy = Message(self.envelope, self.number, UNSET, self.size, self.priority)
        self._pass_on(copy)
        copy.order = self.order
        copy.expires_us = self.expires_us
        copy.enqueued_us = self.enqueued_us
        copy.queue = self.queue
        copy.exchange = self.exchange
        return copy

    def _pass_on(self, copy: Message) -> None:
        copy.vhost = self.vhost
        copy.node = self.node
        copy.delay_ms = self.delay_ms
        copy.expiration_ms = self.expiration_ms
        copy.handled_us = self.handled_us
        copy.seed = self.seed
        copy.payload = self.payload
        copy.attempts = self.attempts
        copy.failures = self.failures
        copy.consumer = self.consumer
        copy.traced = self.traced

    def place(self, order: i64) -> None:
        """For whoever keeps it in a store of their own."""
        self.order = order

    def begin_work(self, at_us: i64) -> None:
        """A scripted consumer says when its work on the message began: UNSET while it is in its buffer."""
        self.started_us = at_us

    def prepare(self, envelope: Envelope, delay_ms: i64, expiration_ms: i64) -> None:
        """For a scripted client that is about to publish it, for the first time or again."""
        self.envelope = envelope
        self.delay_ms = delay_ms
        self.expiration_ms = expiration_ms
        self.failures = 0

    def script(self, seed: i64, payload: i32) -> None:
        self.seed = seed
        self.payload = payload

    def trace(self) -> None:
        self.traced = True

    def asks_for_delay(self) -> bool:
        return (0 < self.delay_ms <= LONGEST_DELAY_MS) or self.delay_ms == UNREADABLE_DELAY

    def touch(self) -> i64:
        """Read from each cache line of the message."""
        return self.order + self.enqueued_us + i64(self.size) + i64(self.traced)

    def routing_key(self) -> str:
        """For the records. Only a traced message is worth telling from those that it shares its envelope with."""
        return self.envelope.address_of(int(self.number))[0] if self.traced else self.envelope.routing_key

    def properties(self) -> Table:
        """As a consumer sees them."""
        return self.envelope.properties(self.headers())

    def headers(self) -> Table | None:
        """As a consumer sees them. Those that the broker writes are built only here."""
        envelope = self.envelope
        acquired: i32 = 0 if self.counts == NO_COUNT else self.returns or self.failures
        if acquired == 0 and not envelope.has_died:
            return envelope.own_headers
        headers = envelope.headers()
        if acquired > 0:
            headers["x-acquired-count" if self.counts == TWO_COUNTS else "x-delivery-count"] = Long(acquired)
        if self.counts == TWO_COUNTS and self.failures > 0:
            headers["x-delivery-count"] = Long(self.failures)
        return headers
