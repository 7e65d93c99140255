"""Runs a scenario to its end."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from rabbitsim.broker import Broker
from rabbitsim.core.clock import NEVER
from rabbitsim.core.node import Node
from rabbitsim.profiles import Profile, load_profile
from rabbitsim.scenario import Scenario
from rabbitsim.scenario.traffic import Traffic, sample
from rabbitsim.simulation.declare import declare_topology
from rabbitsim.simulation.stage import Stage

Progress = Callable[[float], None]
"""Called now and then with the share of the run that is done."""

STEP_S = 0.05  # of real time; between steps progress is shown and Ctrl-C is noticed


@dataclass(frozen=True)
class Run:
    """A broker after its scenario. `node.write_pending()` completes the ledger."""

    scenario: Scenario
    traffic: Traffic
    profile: Profile
    node: Node
    end_us: int


def simulate(
    scenario: Scenario,
    traffic: Traffic | None = None,
    progress: Progress | None = None,
    traced: int | None = None,
    profile: Profile | None = None,
) -> Run:
    """Play `scenario`. The hops of message number `traced` are kept in the node's journal."""
    if profile is None:
        profile = load_profile(
            scenario.broker.profile, lambda text: scenario.error(("broker", "profile"), text)
        )
    broker = Broker(version=scenario.broker.version, profile=profile)
    node = broker.node
    if scenario.broker.consumer_timeout_us is not None:
        node.watchdog.default_us = scenario.broker.consumer_timeout_us
    declare_topology(scenario, node)
    if traffic is None:
        traffic = sample(scenario)
    stage = Stage(scenario, traffic, node, -1 if traced is None else traced)
    _play(broker, stage, NEVER - 1 if scenario.until_us is None else scenario.until_us, progress)
    stage.write_pending()
    ran_out = scenario.until_us is None or stage.gave_up()
    return Run(scenario, traffic, profile, node, node.clock.fired_us if ran_out else scenario.until_us or 0)


def _play(broker: Broker, stage: Stage, until_us: int, progress: Progress | None) -> None:
    clock, ledger = broker.node.clock, broker.node.ledger
    step_us = 1000
    while (due_us := clock.next_due_us()) <= until_us and not stage.gave_up():
        began_s = time.perf_counter()
        broker.advance_to_us(min(due_us + step_us, until_us))
        # Steps change no result. Their growth is bounded, since a burst can follow a quiet spell.
        step_us = max(1, min(2 * step_us, int(step_us * STEP_S / (time.perf_counter() - began_s + 1e-9))))
        if progress is not None:
            sent = sum(publisher.sent for publisher in stage.publishers)
            progress(int(sent + ledger.closed) / max(1, int(ledger.scripted + ledger.rows)))
