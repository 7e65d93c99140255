"""A clock that stands still until `advance`, which goes from timer to timer and lets clients answer in between."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from typing import NamedTuple

from rabbitsim.core import Channel, Cluster
from rabbitsim.errors import InputError, shown
from rabbitsim.serve.clients import Clients
from rabbitsim.serve.pacer import TURN_S
from rabbitsim.units import Duration, duration_us

_LONGEST_WAIT_S = 3600
# These libraries have written a publish when their call returns. Others, such as amqplib, write it some time later.
_WRITE_AT_ONCE = ("Pika Python Client Library", "py-amqp", "AMQPLib")  # the last is PHP's
_JAVA = ("RabbitMQ", "Java")
_IN_FLIGHT_S = 0.003


class Waits(NamedTuple):
    """In real seconds."""

    patience_s: float = 1.0
    """For an answer to a delivery."""
    quiet_s: float = 0.02
    """For what may follow an answer, such as the publish of a retry."""


class Unanswered(NamedTuple):
    at: float
    connection: str
    messages: int


def real_seconds(given: Duration, what: str) -> float:
    seconds = duration_us(given) / 1e6
    if seconds > _LONGEST_WAIT_S:
        raise InputError(f"{what} is real time, and at most an hour; this is {shown(given)}")
    return seconds


class Interrupted(Exception):
    """The broker was reset or shut down in the middle of an `advance`."""


class ManualClock:
    """It has the methods of a `Pacer`, but only fires what is due at the present instant."""

    def __init__(self, cluster: Cluster, clients: Clients) -> None:
        self._cluster = cluster
        self._clock = cluster.clock
        self._clients = clients
        self._one_at_a_time = asyncio.Lock()
        self._stopped = False
        self._next_tags: dict[Channel, int] = {}  # earlier deliveries have had their wait

    def catch_up(self) -> None:
        self._clock.run_until(self._clock.now_us)

    rearm = catch_up

    def stop(self) -> None:
        self._stopped = True
        self._clients.stir()

    async def advance(self, by_us: int, waits: Waits) -> list[Unanswered]:
        """Gives the deliveries that the clock left behind, because their patience ran out."""
        async with self._one_at_a_time:
            clock, stirred = self._clock, self._clients.stirred
            until_us = clock.now_us + by_us
            left_behind = await self._let_clients_answer(waits, self._unwritten_s(waits))
            turn_ends_s = time.perf_counter() + TURN_S
            while (due_us := clock.next_due_us()) <= until_us:
                clock.run_until(due_us)
                if stirred.is_set() or time.perf_counter() > turn_ends_s:
                    left_behind += await self._let_clients_answer(waits, 0)
                    turn_ends_s = time.perf_counter() + TURN_S
            clock.run_until(until_us)
            return left_behind

    def _unwritten_s(self, waits: Waits) -> float:
        """How long to allow for a publish that the test has made, and that its library has yet to write."""
        products = [client.session.login.client_properties for client in self._clients]
        if all(
            (each.get("product"), each.get("platform")) == _JAVA or each.get("product") in _WRITE_AT_ONCE
            for each in products
        ):
            return min(waits.quiet_s, _IN_FLIGHT_S)
        return waits.quiet_s

    async def _let_clients_answer(self, waits: Waits, at_least_s: float) -> list[Unanswered]:
        """Wait until new deliveries are answered and all is quiet, or until patience runs out.

        Patience starts again whenever the consumers' backlog is smaller than before. So a long backlog is worked
        through, while a message that is requeued for ever holds the clock only once.
        """
        clients = self._clients
        began_s = progress_s = time.perf_counter()
        least_backlog = self._backlog()
        quiet_s = at_least_s
        while True:
            await asyncio.sleep(0)  # deliveries go out, and other requests get their turn
            await clients.read_what_was_sent()
            if self._stopped:
                raise Interrupted
            clients.stirred.clear()
            now_s = time.perf_counter()
            if (backlog := self._backlog()) < least_backlog:
                least_backlog, progress_s = backlog, now_s
            if any(channel.next_tag != self._next_tags.get(channel, 1) for channel in self._channels()):
                quiet_s = waits.quiet_s
            until_s = progress_s + max(waits.patience_s, quiet_s)
            if not any(any(self._open_tags(channel)) for channel in self._channels()):
                until_s = min(until_s, max(began_s + at_least_s, clients.stirred_s + quiet_s))
            if now_s >= until_s:
                break
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(until_s - now_s):
                    await clients.stirred.wait()
        left_behind = self._unanswered()
        self._next_tags = {channel: channel.next_tag for channel in self._channels()}
        return left_behind

    def _open_tags(self, channel: Channel) -> Iterator[int]:
        """Of the deliveries that have not had their wait, newest first."""
        first = max(self._next_tags.get(channel, 1), channel.oldest_tag())
        return filter(channel.awaits_answer, reversed(range(first, channel.next_tag)))

    def _unanswered(self) -> list[Unanswered]:
        return [
            Unanswered(int(self._clock.now_us) / 1e6, client.session.name, messages)
            for client in self._clients
            if (
                messages := sum(
                    1 for channel in client.session.channels.values() for _ in self._open_tags(channel)
                )
            )
        ]

    def _channels(self) -> list[Channel]:
        return [channel for client in self._clients for channel in client.session.channels.values()]

    def _backlog(self) -> int:
        queues = {
            (client.session.vhost, consumer.queue)
            for client in self._clients
            for channel in client.session.channels.values()
            for consumer in channel.consumer_views()
        }
        views = (self._cluster.vhost(vhost).queues.get(name) for vhost, name in queues)
        return sum(queue.ready + queue.unacked for queue in views if queue is not None)
