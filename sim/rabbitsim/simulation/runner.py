"""Runs a scenario to its end."""

import calendar
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rabbitsim.broker import Broker
from rabbitsim.build import warn_if_slow
from rabbitsim.collector import collecting_afterwards
from rabbitsim.core import NEVER, ROW_FIELDS, AmqpError, Cluster, incidents
from rabbitsim.findings import Finding
from rabbitsim.profiles import Profile, load_profile
from rabbitsim.scenario import Scenario
from rabbitsim.scenario.traffic import Traffic, sample
from rabbitsim.simulation.arrangement import Arrangement, Arranger
from rabbitsim.simulation.clients import Clients
from rabbitsim.simulation.faults import FaultInjector
from rabbitsim.simulation.storms import StormInAnInstant, StormWatch
from rabbitsim.simulation.time_columns import TimeColumns
from rabbitsim.simulation.workforce import Workforce
from rabbitsim.strategies import DoesNotApply
from rabbitsim.topology import Simulated, Topology, declare
from rabbitsim.workload.chains import Chains
from rabbitsim.workload.limits import RunCutShort
from rabbitsim.workload.timed_call import call_after
from rabbitsim.workload.totals import Totals

Progress = Callable[[float], None]
"""Called now and then with the share of the run that is done."""
Operator = Callable[[Cluster, Clients], None]
"""Called before the run, to schedule what a person does during it."""

STEP_S = 0.05  # of real time; between steps progress is shown and Ctrl-C is noticed


@dataclass(frozen=True)
class Run:
    """A broker after its scenario. `cluster.write_pending()` completes the ledger."""

    scenario: Scenario
    traffic: Traffic
    """With the messages that consumers published."""
    profile: Profile
    cluster: Cluster
    end_us: int
    workforces: dict[str, Workforce]
    """By consumer."""
    arrangement: Arrangement
    cut_short: str | None
    """If it was stopped because its work had no end, the code of the finding that says why."""
    still_blocked: dict[str, int]
    """Each sender that the memory alarm held at the end, and the first message that it may not have sent."""
    totals: Totals
    chains: Chains
    time_columns: TimeColumns
    storm: Finding | None = None
    """One that the run was stopped before."""

    @property
    def findings(self) -> list[Finding]:
        """What was left out of the definitions file, and the `storm`."""
        return [*self.arrangement.left_out, *filter(None, [self.storm])]


@collecting_afterwards()
def simulate(
    scenario: Scenario,
    traffic: Traffic | None = None,
    progress: Progress | None = None,
    traced: int | None = None,
    profile: Profile | None = None,
    planned: tuple[Topology, Arrangement] | None = None,
    operator: Operator | None = None,
) -> Run:
    """Play `scenario`. The hops of message number `traced` are kept in the cluster's journal.

    With `planned`, nothing is planned, and its topology takes the place of the scenario's.
    """
    play = partial(_simulate, scenario, traffic, progress, traced, profile, planned, operator)
    try:
        return play(NEVER - 1 if scenario.until_us is None else scenario.until_us)
    except StormInAnInstant as storm:
        at_us, finding = storm.at_us, storm.finding
    return replace(play(at_us - 1), cut_short=incidents.MESSAGE_STORM, storm=finding)


def _simulate(
    scenario: Scenario,
    traffic: Traffic | None,
    progress: Progress | None,
    traced: int | None,
    profile: Profile | None,
    planned: tuple[Topology, Arrangement] | None,
    operator: Operator | None,
    until_us: int,
) -> Run:
    if profile is None:
        profile = load_profile(
            scenario.broker.profile, lambda text: scenario.error(("broker", "profile"), text)
        )
    broker = Broker(
        version=scenario.broker.version,
        nodes=scenario.broker.nodes,
        profile=profile,
        metadata_store=scenario.broker.metadata_store,
    )
    cluster = broker.cluster
    if planned is None:
        arranger = Arranger(scenario, cluster)
        traffic = sample(scenario) if traffic is None else traffic
        arrangement = arranger.plan(traffic)
    else:
        assert traffic is not None
        topology, arrangement = planned
        cluster.set_default_vhost(next(iter(arrangement.vhosts)))
        declare(topology, Simulated(cluster.vhost(), inherited=True))
    if traffic.origin is not None:
        cluster.clock.set_epoch(calendar.timegm(traffic.origin.utctimetuple()))
    warn_if_slow(len(traffic))
    time_columns = TimeColumns(0 if traffic.tables else len(traffic))
    cluster.forget_work()
    cluster.ledger.reserve(len(traffic))
    cluster.ledger.watch_growth(StormWatch(cluster).on_growth)
    clients = Clients(scenario, traffic, arrangement, cluster, -1 if traced is None else traced)
    clients.start()
    FaultInjector(scenario, cluster, clients, arrangement.left_out).schedule()
    if operator is not None:
        operator(cluster, clients)
    if scenario.until_us is not None:  # the run lasts this long, even if nothing else happens
        call_after(cluster.clock, scenario.until_us, lambda: None)
    cut_short = None
    try:
        _play(broker, clients, until_us, progress)
        if scenario.until_us is not None:
            clients.limits.report_open_loop()
    except RunCutShort as stop:
        cut_short = str(stop)
    except AmqpError as error:  # queues that are declared on demand meet the broker only now
        reason = f"RabbitMQ {cluster.rules.version} refuses what a sender declares: {error.text}"
        raise DoesNotApply(reason, str(scenario.error((), reason))) from None
    end_us = cluster.clock.fired_us
    still_blocked = clients.still_blocked()
    clients.close(end_us)
    cluster.report_overdue(end_us)
    if traffic.tables:
        traffic = traffic.followed_by(clients.chains)
    elif any("end_to_end" in line for line in scenario.expect):
        traffic = replace(traffic, first_ancestor=np.arange(len(traffic)))
    _refuse_unreadable(traffic, cluster)
    return Run(
        scenario,
        traffic,
        profile,
        cluster,
        end_us,
        {name: pool.workforce(end_us) for name, pool in clients.consumers.items()},
        arrangement,
        cut_short,
        still_blocked,
        clients.totals,
        clients.chains,
        time_columns,
    )


def _refuse_unreadable(traffic: Traffic, cluster: Cluster) -> None:
    """Only the run shows whether a consumer gets messages whose trace lacks a column that it needs."""
    for name, work in traffic.work.items():
        if work.unreadable and name in cluster.ledger.consumers.names:
            cluster.write_pending()
            rows = np.frombuffer(memoryview(cluster.ledger.table()), ROW_FIELDS, cluster.ledger.rows)
            numbers = rows["message"][rows["consumer"] == cluster.ledger.consumers.number(name)]
            if traffic.first_ancestor is not None:
                numbers = traffic.first_ancestor[numbers]
            senders = np.broadcast_to(traffic.publisher, len(traffic))[numbers]
            for publisher, error in work.unreadable.items():
                if (senders == publisher).any():
                    raise error


def _play(broker: Broker, clients: Clients, until_us: int, progress: Progress | None) -> None:
    clock, ledger = broker.cluster.clock, broker.cluster.ledger
    step_us = 1000
    while (due_us := clock.next_due_us()) <= until_us:
        began_s = time.perf_counter()
        broker.advance_to_us(min(due_us + step_us, until_us))
        # Steps change no result. Their growth is bounded, since a burst can follow a quiet spell.
        step_us = max(1, min(2 * step_us, int(step_us * STEP_S / (time.perf_counter() - began_s + 1e-9))))
        if progress is not None:
            sent = sum(publisher.sent for publisher in clients.publishers)
            progress(int(sent + ledger.closed) / max(1, int(ledger.scripted + ledger.rows)))
