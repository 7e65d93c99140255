"""The ledger's rows and the origins of their messages, as columns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from rabbitsim.core import ORIGIN_FIELDS, OUTCOMES, ROW_FIELDS, Cluster, Ledger
from rabbitsim.records.naming import Naming
from rabbitsim.records.rows import Columns, Integers, Rows
from rabbitsim.scenario.traffic import Traffic
from rabbitsim.simulation.time_columns import MANY_ROWS, TIMES, TimeColumns

BLOCK_ROWS = 16_384  # the ledger is turned into columns a cache-sized block at a time


@dataclass(frozen=True)
class _Origins:
    """What is known of each message, by number, when it is published. An array of length 1 is a constant."""

    published_us: Integers
    due_us: Integers
    priority: Integers
    publisher: Integers
    publishers: list[str]
    ids: Any
    obsolete_at_us: Integers | None


def read_rows(
    cluster: Cluster,
    traffic: Traffic | None,
    vhost_of: Mapping[str, str] | None = None,
    time_columns: TimeColumns | None = None,
) -> Rows:
    """One row for each copy, as things stand. `traffic` is None for a broker that clients used.

    `vhost_of` has the virtual host of each scripted client.
    """
    cluster.write_pending()
    ledger = cluster.ledger
    origins = _client_origins(ledger) if traffic is None else _scripted_origins(traffic)
    table = np.frombuffer(memoryview(ledger.table()), ROW_FIELDS, ledger.rows)
    outcome = np.frombuffer(memoryview(ledger.outcomes()), np.int8) - np.int8(1)
    count = len(table)
    branched = count > len(origins.published_us)
    revivals = None
    if branched:
        order = np.argsort(table["message"], kind="stable")
        table, outcome = table.take(order), outcome[order]
        revivals = _revivals(ledger)[order] if ledger.revivals else None
    number = table["message"].astype(np.int64) if branched else np.arange(count)

    def by_copy(values: Integers) -> Integers:
        return np.broadcast_to(values, count) if len(values) == 1 else values[number] if branched else values

    published_us, due_us = by_copy(origins.published_us), by_copy(origins.due_us)
    obsolete_at_us = None if origins.obsolete_at_us is None else by_copy(origins.obsolete_at_us)
    naming = Naming.of(cluster)
    queues, consumers = naming.labels(cluster.history.homes()), ledger.consumers.names
    times = (time_columns or TimeColumns()).take(count)
    queue, consumer = _codes(count, queues), _codes(count, consumers)
    attempts, obsolete = np.empty(count, np.int32), np.zeros(count, bool)

    def convert(start: int) -> None:
        rows = slice(start, start + BLOCK_ROWS)
        block, seconds = table[rows], times[:, rows]
        started_us = block["started_us"]
        attempts[rows], queue[rows], consumer[rows] = block["attempts"], block["queue"], block["consumer"]
        seconds[0], seconds[1] = published_us[rows], due_us[rows]
        for index in range(2, 6):
            seconds[index] = block[f"{TIMES[index]}_us"]
        seconds[6] = seconds[4] - seconds[1]
        if seconds[2:6].min() < 0:
            seconds[6, started_us < 0] = np.nan
            seconds[2:6][seconds[2:6] < 0] = np.nan
        seconds /= 1e6
        if obsolete_at_us is not None:
            obsolete[rows] = (started_us >= 0) & (started_us >= obsolete_at_us[rows])

    # Beside clients' code, threads may be on virtual time.
    _each(convert, range(0, count, BLOCK_ROWS), two_cores=traffic is not None and count >= MANY_ROWS)
    if count and outcome.min() < 0:
        raise AssertionError(f"the copy in row {outcome.argmin()} has no outcome")
    publisher = _codes(count, origins.publishers)
    publisher[:] = by_copy(origins.publisher)
    arrays = {
        "message": number,
        "publisher": publisher,
        "queue": queue,
        "consumer": consumer,
        "priority": by_copy(origins.priority).astype(np.int16),
        "attempts": attempts,
        **dict(zip(TIMES, times, strict=True)),
        "obsolete": obsolete,
        "outcome": outcome,
    }
    if traffic is not None and traffic.first_ancestor is not None:
        ancestor = by_copy(traffic.first_ancestor)
        if traffic.parent is not None:
            arrays |= {"parent": by_copy(traffic.parent), "first_ancestor": ancestor}
        # From whole microseconds, as `lateness` is.
        end_to_end = arrays["end_to_end"] = np.frombuffer(bytearray(8 * count))
        for start in range(0, count, BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            end_to_end[rows] = (np.rint(times[5, rows] * 1e6) - origins.published_us[ancestor[rows]]) / 1e6
    names = {"publisher": origins.publishers, "queue": queues, "consumer": consumers, "outcome": OUTCOMES[1:]}
    if naming.several:
        # A copy never leaves the virtual host that its message was published in.
        if traffic is None:
            given, chosen = (
                ledger.vhosts.names,
                by_copy(np.frombuffer(memoryview(ledger.origins), ORIGIN_FIELDS)["vhost"]),
            )
        else:
            given, chosen = (
                [(vhost_of or {}).get(name, naming.home) for name in origins.publishers],
                publisher,
            )
        codes = {name: code for code, name in enumerate(naming.vhosts)}
        arrays["vhost"] = np.array([codes.get(name, -1) for name in given], np.int32)[chosen]
        names["vhost"] = naming.vhosts
    return Rows(
        Columns(arrays, {column: list(each) for column, each in names.items()}, origins.ids, revivals)
    )


def _revivals(ledger: Ledger) -> npt.NDArray[np.int32]:
    by_row = np.zeros(ledger.rows, np.int32)
    by_row[list(ledger.revivals)] = list(ledger.revivals.values())
    return by_row


def _each(work: Callable[[int], None], starts: range, *, two_cores: bool) -> None:
    """NumPy lets other threads run while it works."""
    if not two_cores:
        for start in starts:
            work(start)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, starts))


def _scripted_origins(traffic: Traffic) -> _Origins:
    return _Origins(
        traffic.published_us,
        traffic.due_us,
        traffic.priority,
        traffic.publisher,
        list(traffic.streams),
        traffic.ids,
        traffic.obsolete_at_us,
    )


def _client_origins(ledger: Ledger) -> _Origins:
    origins = np.frombuffer(memoryview(ledger.origins), ORIGIN_FIELDS)
    published_us, due_us, priority, publisher = (
        origins[name] for name in ("published_us", "due_us", "priority", "publisher")
    )
    ids = list(ledger.ids) if any(ledger.ids) else None
    return _Origins(
        published_us, due_us, np.maximum(priority, 0), publisher, ledger.publishers.names, ids, None
    )


def _codes(count: int, names: list[str]) -> npt.NDArray[np.signedinteger[Any]]:
    return np.empty(count, np.min_scalar_type(-len(names) - 2))
