"""The copies that should have been worked on by the end of a run, and were not."""

import numpy as np

from rabbitsim.records.destinations import Home, destinations
from rabbitsim.records.record import Record
from rabbitsim.records.rows import Array, Integers, Rows
from rabbitsim.scenario import Scenario
from rabbitsim.simulation import Run


def on_their_way(rows: Rows, record: Record, scenario: Scenario) -> Array:
    """Which copies are pending, and not parked in a queue that nobody is meant to consume."""
    passes_on = np.append(record.timeline.highest("delayed") > 0, True)  # the last stands for no queue
    mask: Array = rows.ended("pending") & (passes_on | _consumed(record, scenario))[rows["queue"]]
    return mask


def bound_for(rows: Rows, record: Record, run: Run) -> dict[Home, Integers]:
    """For each consumed queue, the positions of the overdue rows that have yet to reach it."""
    if not rows.ended("pending").any():
        return {}
    arrived = _consumed(record, run.scenario)[rows["queue"]]
    return destinations(run, rows, _overdue(rows, record, run.scenario) & ~arrived)


def with_overdue(rows: Rows, record: Record, scenario: Scenario) -> Rows | None:
    """All the rows, as if each overdue copy had been done at the end: its times are the least that they can be.

    None if there is no such copy.
    """
    end_s, consumed = record.timeline.end_us / 1e6, _consumed(record, scenario)
    if not (rows.ended("pending").any() and consumed.any()):
        return None
    overdue = _overdue(rows, record, scenario)
    if not overdue.any():
        return None
    arrays = dict(rows.columns.arrays)

    def fill(column: str, where: Array, seconds: Array | float) -> None:
        arrays[column] = np.where(where & np.isnan(rows[column]), seconds, rows[column])

    arrived = overdue & consumed[rows["queue"]]
    fill("delivered", arrived, end_s)
    fill("started", arrived & ~np.isnan(rows["delivered"]), end_s)
    fill("lateness", overdue, np.round(end_s - rows["due"], 6))
    if "end_to_end" in arrays:
        fill("end_to_end", overdue, np.round(end_s - rows.chain_began(), 6))
    if record.bound_for:  # such a row moves to its queue, and is one row for each if there are several
        moved = np.concatenate(list(record.bound_for.values()))
        stays = np.setdiff1d(np.arange(len(rows)), moved)
        numbers = {home: number for number, home in enumerate(record.timeline.homes)}
        queues = [np.full(len(each), numbers[home]) for home, each in record.bound_for.items()]
        taken = np.concatenate([stays, moved])
        order = np.argsort(taken, kind="stable")
        arrays = {name: column[taken[order]] for name, column in arrays.items()}
        arrays["queue"] = np.concatenate([rows["queue"][stays], *queues])[order]
    return Rows(rows.columns._replace(arrays=arrays))


def _overdue(rows: Rows, record: Record, scenario: Scenario) -> Array:
    end_s = record.timeline.end_us / 1e6
    mask: Array = on_their_way(rows, record, scenario) & (rows["due"] < end_s) & (rows["published"] <= end_s)
    return mask


def _consumed(record: Record, scenario: Scenario) -> Array:
    """By queue number, whether the scenario has a consumer for it. The last stands for no queue."""
    wanted = {(each.vhost or record.default_vhost, each.queue) for each in scenario.consumers.values()}
    return np.array([*(home in wanted for home in record.timeline.homes), False])
