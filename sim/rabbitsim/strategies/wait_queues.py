"""Permanent queues with no consumer, whose messages expire into the destination.

Their way in is a fanout or headers exchange, so the routing key is left for the destination to read.
"""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from rabbitsim.core import LONGEST_TTL_MS
from rabbitsim.scenario.sampling import Column, constant
from rabbitsim.scenario.scalars import MOST_ENTRIES, one_of
from rabbitsim.strategies.base import (
    DoesNotApply,
    Send,
    Ttl,
    Unrouted,
    refuse_longer,
    spelled,
)
from rabbitsim.strategies.job import Job
from rabbitsim.strategies.storage import InWaitQueues, Storage
from rabbitsim.topology import Topology
from rabbitsim.units import duration_us, format_duration
from rabbitsim.wording import exchange_phrase

BUCKET_HEADER = "delay-bucket"
MOST_EXACT_BUCKETS = 12
_ROUND_SIZES = (
    "100ms 200ms 500ms 1s 2s 5s 10s 30s 1min 2min 5min 10min 15min 30min 1h 2h 6h 12h 1d 2d 4d 7d 14d"
)
_ROUND_SIZES += " 30d 60d 90d 180d 365d 730d 1825d 3650d"
_SET_EXPIRATION = "Set the property `expiration` to the delay in milliseconds, as a string."


class Expiration(Unrouted):
    """The `expiration` property alone, for a topology that has a wait queue of its own."""

    name = "expiration"
    replaces_plugin = False

    def fitted(self, job: Job) -> Self:
        if job.retry:
            raise DoesNotApply("a retry would expire in the work queue itself; use shared-ttl")
        refuse_longer(job, LONGEST_TTL_MS)
        return self

    def expiration_ms(self, delay_ms: Column) -> Column:
        return delay_ms

    def instructions(self, job: Job) -> list[str]:
        return [_publish_to(job.exchange), _SET_EXPIRATION]


class SharedTtl(InWaitQueues):
    """`expiration` in one shared queue. Only its head expires, so a long delay blocks shorter ones."""

    name = "shared-ttl"

    def fitted(self, job: Job) -> Self:
        refuse_longer(job, LONGEST_TTL_MS)
        return self

    def declare(self, job: Job, topology: Topology) -> None:
        _add_wait_queue(topology, f"{job.name}.wait", self.storage(job), job.exchange, None)

    def rounded_ms(self, delay_ms: Column) -> Column:
        return np.sign(delay_ms)

    def send(self, job: Job, routing_key: str, delay_ms: int) -> Send:
        return Send(f"{job.name}.wait", routing_key)

    def expiration_ms(self, delay_ms: Column) -> Column:
        return np.where(delay_ms > 0, delay_ms, -1)

    def instructions(self, job: Job) -> list[str]:
        return [_publish_to(f"{job.name}.wait"), _SET_EXPIRATION]


class FixedTtl(InWaitQueues):
    """One queue whose TTL is the delay of every message."""

    name = "fixed-ttl"

    ttl_us: Ttl | None = Field(None, alias="ttl", description="By default, the one delay that messages have.")

    def fitted(self, job: Job) -> Self:
        if self.ttl_us is not None:
            return self
        refuse_longer(job, LONGEST_TTL_MS)
        shortest_ms = int(job.delay_ms.min(initial=job.longest_ms, where=job.delay_ms > 0))
        if shortest_ms != job.longest_ms:
            low, high = format_duration(shortest_ms / 1000), format_duration(job.longest_ms / 1000)
            raise DoesNotApply(
                f"it has one delay, and these run from {low} to {high}; give `ttl` to use one delay for all"
            )
        return self.model_copy(update={"ttl_us": shortest_ms * 1000})

    def declare(self, job: Job, topology: Topology) -> None:
        _add_wait_queue(topology, self._entry(job), self.storage(job), job.exchange, self._ttl_ms)

    def rounded_ms(self, delay_ms: Column) -> Column:
        # A publisher that gives a `ttl` and no delay at all is asking for the queue's.
        return constant(1) if self._ttl_ms and not delay_ms.any() else np.sign(delay_ms)

    def send(self, job: Job, routing_key: str, delay_ms: int) -> Send:
        return Send(self._entry(job), routing_key)

    def instructions(self, job: Job) -> list[str]:
        return [_publish_to(self._entry(job)), f"Every message waits {spelled(self._ttl_ms)}."]

    @property
    def waits_ms(self) -> list[int]:
        return [self._ttl_ms]

    @property
    def _ttl_ms(self) -> int:
        return (self.ttl_us or 0) // 1000

    def _entry(self, job: Job) -> str:
        return f"{job.name}.{spelled(self._ttl_ms)}"


class Buckets(InWaitQueues):
    """A few queues with fixed TTLs. Each delay is rounded to one of them."""

    name = "buckets"

    sizes_us: list[Ttl] | None = Field(
        None,
        max_length=MOST_ENTRIES,
        alias="sizes",
        min_length=1,
        description="By default, the delays if few, or else round sizes.",
    )
    round: Annotated[Literal["up", "down", "nearest"], one_of("up", "down", "nearest")] = "up"
    expiration: bool = Field(False, description="Also send the exact delay as `expiration`.")

    def fitted(self, job: Job) -> Self:
        if self.sizes_us is None or self.expiration:
            refuse_longer(job, LONGEST_TTL_MS)
        return self.model_copy(update={"sizes_us": sorted(set(self.sizes_us or _covering_us(job.delay_ms)))})

    def declare(self, job: Job, topology: Topology) -> None:
        topology.exchange(f"{job.name}.buckets", "headers")
        for size_ms in self.waits_ms:
            label = spelled(size_ms)
            topology.queue(f"{job.name}.{label}", self.storage(job).arguments(job.exchange, size_ms))
            topology.bind(f"{job.name}.buckets", f"{job.name}.{label}", "", {BUCKET_HEADER: label})

    def rounded_ms(self, delay_ms: Column) -> Column:
        sizes_ms = np.array([0, *self.waits_ms])
        above: Column = sizes_ms[np.searchsorted(sizes_ms, delay_ms).clip(max=len(sizes_ms) - 1)]
        if self.round == "up":
            return above
        below: Column = sizes_ms[np.searchsorted(sizes_ms, delay_ms, side="right") - 1]
        return below if self.round == "down" else np.where(delay_ms - below < above - delay_ms, below, above)

    def send(self, job: Job, routing_key: str, delay_ms: int) -> Send:
        return Send(f"{job.name}.buckets", routing_key, {BUCKET_HEADER: spelled(delay_ms)})

    def expiration_ms(self, delay_ms: Column) -> Column | None:
        return np.where(self.rounded_ms(delay_ms) > 0, delay_ms, -1) if self.expiration else None

    def instructions(self, job: Job) -> list[str]:
        way = "to the nearest" if self.round == "nearest" else f"{self.round} to one"
        return [
            _publish_to(f"{job.name}.buckets"),
            f"Round the delay {way} of {', '.join(map(spelled, self.waits_ms))}, "
            f"and send that text in the header `{BUCKET_HEADER}`.",
            *([f"No delay can be longer than {spelled(self.waits_ms[-1])}."] if self.waits_ms else []),
            *([_SET_EXPIRATION] if self.expiration else []),
        ]

    @property
    def waits_ms(self) -> list[int]:
        return [size_us // 1000 for size_us in self.sizes_us or ()]


def _covering_us(delay_ms: Column) -> list[int]:
    distinct_us = np.unique(delay_ms[delay_ms > 0]) * 1000
    if len(distinct_us) <= MOST_EXACT_BUCKETS:
        return list(distinct_us.tolist())
    sizes_us = [duration_us(size) for size in _ROUND_SIZES.split()]
    first, last = np.searchsorted(sizes_us, distinct_us[[0, -1]])
    return sizes_us[first : last + 1]


def _add_wait_queue(
    topology: Topology, name: str, storage: Storage, destination: str, ttl_ms: int | None
) -> None:
    topology.exchange(name, "fanout")
    topology.queue(name, storage.arguments(destination, ttl_ms))
    topology.bind(name, name)


def _publish_to(exchange: str) -> str:
    return f"Publish to {exchange_phrase(exchange)} with the usual routing key."
