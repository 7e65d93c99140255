"""A scenario as it goes on the wire, with every time divided by one factor.

Definitions and delay strategies are first turned into plain exchanges, queues and publishes. So the ladder's
levels, say, shrink like any other TTL, and the simulator and the real broker get the very same script.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np

from rabbitsim.core import LONGEST_DELAY_MS, PLUGIN_POLICY_KEYS, Cluster
from rabbitsim.errors import InputError
from rabbitsim.files.sections import Section
from rabbitsim.scenario import Scenario
from rabbitsim.scenario.faults import Fault
from rabbitsim.scenario.sampling import Column
from rabbitsim.scenario.traffic import Traffic, sample
from rabbitsim.simulation import Run, simulate
from rabbitsim.simulation.arrangement import Arrangement, Arranger
from rabbitsim.strategies.planning import Plan
from rabbitsim.topology import Item, Policy, Queue, Topology, describe
from rabbitsim.workload.distributions import Divided
from rabbitsim.workload.publication import NEVER_OBSOLETE

_TIMES_MS = {"message-ttl", "expires", "consumer-timeout", "delayed-retry-min", "delayed-retry-max"}
S = TypeVar("S", bound=Section)


@dataclass(frozen=True)
class Script:
    """`topology` replaces the scenario's own. `cluster` has it declared at full size, and has seen no message."""

    scenario: Scenario
    topology: Topology
    traffic: Traffic
    arrangement: Arrangement
    cluster: Cluster

    @classmethod
    def of(cls, scenario: Scenario, factor: float) -> Self:
        cluster = Cluster(scenario.broker.rules)
        arranger = Arranger(scenario, cluster)
        traffic = sample(scenario)
        arrangement = arranger.plan(traffic)
        if len(arrangement.vhosts) > 1:
            text = "verify plays one virtual host. Name it with the scenario's own `vhost`, and remove the others."
            raise scenario.error(next(iter(scenario.vhost_keys()), ("vhosts",)), text)
        topology = describe(cluster.vhost())
        if any(each.definition.keys() & set(PLUGIN_POLICY_KEYS) for each in topology.policies.values()):
            text = "verify cannot play policies for other plugins. Remove them from a copy."
            raise scenario.error(("definitions",), text)
        scale = _Scale(factor)
        scaled = topology.with_items(map(scale.item, topology.items()))
        return cls(
            scale.scenario(scenario), scaled, scale.traffic(traffic), scale.arrangement(arrangement), cluster
        )

    def simulate(self) -> Run:
        """With the scaled plans: planning afresh would give them their full size."""
        run = simulate(self.scenario, self.traffic, planned=(self.topology, self.arrangement))
        if run.cut_short:
            raise InputError(
                f"the work has no end ({run.cut_short}), so the real run would not end. See `rabbitsim run`."
            )
        return run


class _Scale:
    def __init__(self, factor: float) -> None:
        self.factor = factor

    def item(self, item: Item) -> Item:
        if isinstance(item, Policy):
            return replace(item, definition=self._table(item.definition))
        return replace(item, arguments=self._table(item.arguments)) if isinstance(item, Queue) else item

    def scenario(self, scenario: Scenario) -> Scenario:
        """Its publishers keep their own times, which only `sample` reads."""
        return self._section(
            scenario,
            consumers={name: self._section(each) for name, each in scenario.consumers.items()},
            faults=[self._fault(fault) for fault in scenario.faults],
        )

    def traffic(self, traffic: Traffic) -> Traffic:
        published_us, obsolete_at_us = self._us(traffic.published_us), traffic.obsolete_at_us
        return replace(
            traffic,
            published_us=published_us,
            due_us=published_us + 1000 * self._ms((traffic.due_us - traffic.published_us) // 1000),
            obsolete_at_us=None if obsolete_at_us is None else self._unless_never(obsolete_at_us),
            tables={
                name: replace(each, obsolete_us=self._unless_never(each.obsolete_us))
                for name, each in traffic.tables.items()
            },
            streams={
                name: replace(each, at_us=self._us(each.at_us)) for name, each in traffic.streams.items()
            },
            work={
                name: replace(each, service_us=Divided(each.service_us, self.factor), repeatable=True)
                for name, each in traffic.work.items()
            },
        )

    def arrangement(self, arrangement: Arrangement) -> Arrangement:
        return replace(
            arrangement,
            publishers={name: self._plan(plan) for name, plan in arrangement.publishers.items()},
            retries={name: (first, self._plan(plan)) for name, (first, plan) in arrangement.retries.items()},
        )

    def _plan(self, plan: Plan) -> Plan:
        x_delay_ms, expiration_ms = plan.x_delay_ms, plan.expiration_ms
        if x_delay_ms is not None:  # one that is too long for the plugin must stay so
            x_delay_ms = np.where(x_delay_ms > LONGEST_DELAY_MS, x_delay_ms, self._ms(x_delay_ms))
        if expiration_ms is not None:
            expiration_ms = np.where(expiration_ms < 0, expiration_ms, self._ms(expiration_ms))
        sends = [
            send._replace(declare=send.declare and self._table(send.declare)) for send in plan.exact.sends
        ]
        job = replace(plan.job, delay_ms=self._ms(plan.delay_ms))
        return replace(
            plan,
            job=job,
            given=plan.exact._replace(sends=sends),
            x_delay_ms=x_delay_ms,
            expiration_ms=expiration_ms,
        )

    def _fault(self, fault: Fault) -> Fault:
        policy = fault.set_policy
        return self._section(
            fault,
            outage=fault.outage and self._section(fault.outage),
            crash=fault.crash and self._section(fault.crash),
            set_policy=policy and self._section(policy, definition=self._table(policy.definition)),
        )

    def _section(self, section: S, **changes: Any) -> S:
        times = {key: round(value / self.factor) for key, value in section if key.endswith("_us") and value}
        return section.model_copy(update=times | changes)

    def _table(self, table: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: int(self._ms(value))
            if key.removeprefix("x-") in _TIMES_MS and isinstance(value, int)
            else value
            for key, value in table.items()
        }

    def _us(self, times_us: Column) -> Column:
        return np.rint(times_us / self.factor).astype(np.int64)

    def _unless_never(self, times_us: Column) -> Column:
        never = times_us == NEVER_OBSOLETE
        return np.where(never, NEVER_OBSOLETE, self._us(np.where(never, 0, times_us)))

    def _ms(self, times_ms: Any) -> Column:
        """Rounded up, so that no wait becomes none and no chain of waits ends early."""
        scaled: Column = np.ceil(np.divide(times_ms, self.factor)).astype(np.int64)
        return scaled
