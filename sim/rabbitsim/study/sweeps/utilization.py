"""How busy a run's workers were, and whether they would keep up if its traffic went on."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rabbitsim.units import format_duration
from rabbitsim.wording import counted

if TYPE_CHECKING:
    from rabbitsim.results.result import Result

NO_RESERVE = 0.9  # a few thousand random messages cannot tell this from 100%
COMFORTABLE = 0.8
AT_ONCE_S = 1.0
MOST_TOLD = 5

Utilization = dict[str, Any]


def measure(result: "Result") -> dict[str, Utilization]:
    """By consumer. `busy` is the work that came, over what its workers can do in the time in which it came."""
    assert result.scenario is not None
    found = {}
    for code, rows in result.rows.groups(result.rows["consumer"]):
        name, took = rows.name("consumer", code), rows["finished"] - rows["started"]
        consumer, took = result.scenario.consumers.get(name), took[took >= 0]
        if consumer is None or not took.any():
            continue
        workers = result.summary["consumers"][name]["peak_workers"]
        due, attempts = rows["due"], rows["attempts"]
        seconds = float(due.max() - due.min())
        busy = at_end = None
        if seconds >= AT_ONCE_S:
            share = float(took.mean()) / (workers * seconds)
            last = int(attempts[due > due.max() - seconds / 4].sum())
            # Less three standard deviations, since a quarter has few messages.
            busy, at_end = share * int(attempts.sum()), 4 * share * max(0, last - 3 * math.sqrt(last))
        found[name] = {
            "workers": workers,
            "seconds": seconds,
            "busy": busy,
            "overloaded_at_end": at_end is not None and at_end > 1,
            "can_grow": consumer.autoscale is not None and workers < consumer.autoscale.max,
        }
    return found


def busiest(runs: Sequence[Mapping[str, Utilization]]) -> dict[str, Utilization]:
    """Each consumer in the replication in which it had most to do, the busiest first."""
    every = sorted((item for run in runs for item in run.items()), key=lambda item: -(item[1]["busy"] or 0))
    found: dict[str, Utilization] = {}
    for name, each in every:
        found.setdefault(name, each)
    return found


def descriptions(consumers: Mapping[str, Utilization]) -> Iterator[str]:
    for name, each in list(consumers.items())[:MOST_TOLD]:
        subject = f"With {counted(each['workers'], 'worker')}, {name!r}"
        if each["busy"] is None:
            yield f"{subject} gets all its messages at once, so this is an answer for one burst."
        else:
            during = format_duration(each["seconds"])
            yield f"{subject} is {min(each['busy'], 1):.0%} busy, on average over the {during} in which messages come."


def warnings(consumers: Mapping[str, Utilization]) -> Iterator[str]:
    for name, each in consumers.items():
        busy = each["busy"]
        if busy is None or each["can_grow"] or (busy < NO_RESERVE and not each["overloaded_at_end"]):
            continue
        stops = f"only because the traffic stops after {format_duration(each['seconds'])}"
        longer = "If yours lasts longer, size with more of it"
        if busy < NO_RESERVE:
            yield f"This answer holds {stops}: at the end, {name!r} gets more work than it can do. {longer}."
        else:
            enough = math.ceil(each["workers"] * busy / COMFORTABLE)
            yield (
                f"This answer {'holds' if busy > 1 else 'may hold'} {stops}: {name!r} gets {busy:.0%} of the work "
                f"that it can do. {longer}. To be about {COMFORTABLE:.0%} busy, it needs {enough:,} workers."
            )
