"""Measures a real broker with a set of short loads, and fits a profile to them."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from rabbitsim.calibration import Load, Measurement, fit, load_scenario_for
from rabbitsim.calibration.loads import agree
from rabbitsim.live.load import LoadTrial, measure_declares, measure_load
from rabbitsim.live.node import RealNode
from rabbitsim.live.sandbox import Sandbox, Say
from rabbitsim.profiles import Profile, load_profile

PROBE = 10_000
FEWEST, MOST = 500, 400_000
WORST_BYTES = 10_000  # of memory, for one message of any of these loads
MEMORY_WEIGHT = 0.3  # growth on a node that was in use before is only a lower bound
_QUORUM, _BACKLOG, _LARGE = {"queue_type": "quorum"}, {"backlog_first": True}, {"size": 4096}
_DIRECT, _TTL = {"mechanism": "direct"}, {"mechanism": "queue-ttl", "delay_s": 2.5}
_WINDOW = {"mechanism": "plugin", "due_window_s": [3, 3.5]}

# Each load has as many messages as a plain classic queue passes in so many seconds on this broker.
LOADS: dict[str, tuple[float, dict[str, Any]]] = {
    "classic": (2.5, _DIRECT),
    "classic, transient": (2.5, _DIRECT | {"persistent": False}),
    "classic, 4 kB": (1, _DIRECT | _LARGE),
    "classic, backlog": (2, _DIRECT | _BACKLOG),
    "quorum": (2, _DIRECT | _QUORUM),
    "quorum, 4 kB": (0.6, _DIRECT | _QUORUM | _LARGE),
    "quorum, backlog": (2, _DIRECT | _QUORUM | _BACKLOG),
    "10 priorities, backlog": (1, _DIRECT | _BACKLOG | {"max_priority": 10}),
    "255 priorities, backlog": (0.2, _DIRECT | _BACKLOG | {"max_priority": 255}),
    "TTL, quorum": (1.5, _TTL | _QUORUM),
    "TTL, classic": (1.5, _TTL),
    "TTL into 10 priorities": (0.4, _TTL | {"max_priority": 10}),
    "plugin": (1.2, {"mechanism": "plugin", "delay_s": 2.5}),
    "plugin, due together": (0.8, _WINDOW),
    "plugin, due together, 4 kB": (0.4, _WINDOW | _LARGE),
}
# Steady loads, at no more than a sixth of that pace. Their lateness shows the broker's waits and pauses.
LIGHT_LOADS: dict[str, dict[str, Any]] = {
    "classic, light": _DIRECT,
    "quorum, light": _DIRECT | _QUORUM,
    "TTL, light": _TTL,
    "plugin, light": {"mechanism": "plugin", "delay_s": 2.5},
}
LIGHT_RATE, LIGHT_S = 3000, 5
DECLARES = {"classic": 400, "quorum": 100}


@dataclass(frozen=True)
class Survey:
    """What was measured, and what the user should know of it."""

    node: RealNode
    idle_bytes: int
    measurements: list[Measurement]
    notes: list[str]


def survey(node: RealNode, say: Say) -> Survey:
    """Run each load twice, and a third time if the two disagree."""
    idle_bytes = node.memory()["rss"]
    most = max(FEWEST, min(MOST, (node.ceiling_bytes - idle_bytes) // 2 // WORST_BYTES))
    contents = (
        f"up to {max(DECLARES.values())} queues and {most:,} messages at a time, "
        "sent as fast as the broker takes them for a few minutes"
    )
    with Sandbox(node, say).opened(contents) as box:
        loads = _loads(_pace(box, min(PROBE, most)), most, node.has_plugin)
        trials: dict[str, list[LoadTrial]] = {name: [] for name in loads}
        # In rounds, so that a passing disturbance does not spoil both runs of one load.
        for round_number in (1, 2, 3):
            for name, load in loads.items():
                if round_number < 3 or not _steady(trials[name]):
                    say(f"round {round_number}: {name} ({load['count']:,})")
                    trials[name].append(_try(box, load))
    measurements: list[Measurement] = [
        {"name": name, "load": load, "runs": [_typical(trials[name])]} for name, load in loads.items()
    ]
    return Survey(node, idle_bytes, measurements, _notes(node, trials))


def profile_of(surveyed: Survey, name: str, progress: Callable[[], object] = lambda: None) -> Profile:
    node = surveyed.node
    settings: dict[str, float] = {
        "node.cores": node.cores,
        "node.idle_mb": round(surveyed.idle_bytes / 1e6),
        "node.watermark_mb": round(node.watermark_bytes / 1e6),
    }
    base = load_profile("reference").changed(
        settings, name=name, hardware=node.describe(), notes=surveyed.notes
    )
    return fit(surveyed.measurements, base, node.series, MEMORY_WEIGHT, progress)


def _pace(box: Sandbox, count: int) -> float:
    """Messages a second through a plain classic queue. The first runs also warm the node up."""
    return max(count / _try(box, _DIRECT | {"count": count}).figures["publish_s"] for _ in range(3))


def _loads(pace: float, most: int, has_plugin: bool) -> dict[str, Load]:
    loads: dict[str, Load] = {
        f"declare {kind} queues": {"mechanism": "declare", "count": count, "queue_type": kind}
        for kind, count in DECLARES.items()
    }
    for name, (seconds, load) in LOADS.items():
        if has_plugin or load["mechanism"] != "plugin":
            count = max(FEWEST, min(most, int(round(pace * seconds, -2))))
            # All are published well before the first is due.
            rate = {"rate": count / (0.8 * load["due_window_s"][0])} if "due_window_s" in load else {}
            loads[name] = load | {"count": count} | rate
    light_rate = min(LIGHT_RATE, round(pace / 6) or 1)
    for name, load in LIGHT_LOADS.items():
        if has_plugin or load["mechanism"] != "plugin":
            loads[name] = load | {"count": min(most, light_rate * LIGHT_S), "rate": light_rate}
    return loads


def _try(box: Sandbox, load: Load) -> LoadTrial:
    if load["mechanism"] == "declare":
        return measure_declares(box, load["count"], load["queue_type"])
    return measure_load(box, load_scenario_for(load))


def _steady(trials: list[LoadTrial]) -> bool:
    """Whether the middle run has a neighbour that agrees with it, on each time."""
    for figure in ("publish_s", "drain_s"):
        values = sorted(trial.figures.get(figure, 0) for trial in trials)
        if not any(agree(figure, one, other) for one, other in pairwise(values)):
            return False
    return True


def _typical(trials: list[LoadTrial]) -> dict[str, float]:
    figures = {key: statistics.median(trial.figures[key] for trial in trials) for key in trials[0].figures}
    figures["memory_growth_mb"] = max(trial.figures["memory_growth_mb"] for trial in trials)
    return {key: round(value, 4) for key, value in figures.items()}


def _notes(node: RealNode, trials: dict[str, list[LoadTrial]]) -> list[str]:
    notes = [
        f"The broker was not the bottleneck in `{name}`: {limits[0]}. It may be faster than this profile says."
        for name, runs in trials.items()
        if (limits := [trial.limit for trial in runs if trial.limit])
    ]
    if erratic := [f"`{name}`" for name, runs in trials.items() if not _steady(runs)]:
        notes.append(f"No two runs of {', '.join(erratic)} agreed within 1.5x. Was the machine busy?")
    if not node.has_plugin:
        notes.append("The broker has no delay plugin, so the plugin's costs are taken from `reference`.")
    if len(node.limits) > 1:
        notes.append(
            "The broker is a cluster, which is simulated as one node of the speed that was measured."
        )
    return notes
