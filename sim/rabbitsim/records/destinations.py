"""Which consumed queues the copies that are still on their way will reach."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from rabbitsim.core import Cluster, Message, Table, VirtualHost
from rabbitsim.records.rows import Array, Integers, Rows
from rabbitsim.simulation import Run

Home = tuple[str, str]
"""A virtual host, and the name of a queue."""


def destinations(run: Run, rows: Rows, wanted: Array) -> dict[Home, Integers]:
    """For each consumed queue, the positions of those `wanted` rows that are bound for it."""
    left: dict[tuple[int, int], list[int]] = defaultdict(list)
    positions = np.flatnonzero(wanted)
    for position, *copy in zip(
        *(each.tolist() for each in (positions, rows["message"][positions], rows["queue"][positions])),
        strict=True,
    ):
        left[copy[0], copy[1]].append(position)
    found: dict[Home, list[int]] = defaultdict(list)
    known: dict[object, set[Home]] = {}
    for vhost, exchange, key, message in _in_broker(run.cluster) if left else ():
        if (copies := left.pop((int(message.number), int(message.queue)), None)) is None:
            continue
        envelope = message.envelope
        if (way := (vhost, exchange, key, envelope)) not in known:
            keys = envelope.keys if key is None else [key]
            known[way] = _reached(vhost, exchange, keys, envelope.own_headers)
        for home in known[way]:
            found[home] += copies
        if not left:
            break
    # The rest are still with their senders, which hold up all their messages alike.
    unsent = np.array([position for copies in left.values() for position in copies], np.int64)
    for sender in np.unique(rows["publisher"][unsent]).tolist():
        job = run.arrangement.publishers[rows.name("publisher", sender)].job
        vhost = run.cluster.vhost(job.vhost.name)
        for home in set().union(*(_reached(vhost, job.exchange, [key], own) for key, own in job.examples)):
            found[home] += unsent[rows["publisher"][unsent] == sender].tolist()
    return {home: np.array(copies, np.int64) for home, copies in found.items()}


def _in_broker(cluster: Cluster) -> Iterator[tuple[VirtualHost, str, str | None, Message]]:
    """Each message that waits, with the exchange that it will go to, and the key if that replaces its own."""
    for vhost in cluster.vhosts.values():
        for queue in vhost.queues.values():
            exchange, key = queue.settings.dead_letter_exchange, queue.settings.dead_letter_key
            if exchange is not None and not queue.consumed:
                for message in queue.peek() + queue.held():
                    yield vhost, exchange, key, message
    for each in cluster.delayed():
        yield cluster.vhost(each.vhost), each.exchange, None, each.message


def _reached(vhost: VirtualHost, exchange: str, keys: Sequence[str], headers: Table | None) -> set[Home]:
    """By way of any number of wait queues."""
    hops, homes = [(exchange, key) for key in keys], set()
    seen = set(hops)
    for exchange, key in hops:
        for queue in vhost.route(exchange, key, headers).queues:
            onward, new_key = queue.settings.dead_letter_exchange, queue.settings.dead_letter_key
            if queue.consumed:
                homes.add((vhost.name, queue.name))
            elif onward is not None and (hop := (onward, key if new_key is None else new_key)) not in seen:
                seen.add(hop)
                hops.append(hop)
    return homes
