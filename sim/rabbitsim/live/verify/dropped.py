"""A broker tells no client that it dropped a message. So queues with no dead-letter exchange are given ours."""

import re
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from rabbitsim.core import REJECT_PUBLISH
from rabbitsim.live.verify.script import Script
from rabbitsim.topology import Policy, Topology

NAME = "rabbitsim.dropped"
OUTCOME_OF_REASON = {
    "expired": "expired",
    "maxlen": "overflowed",
    "rejected": "rejected",
    "delivery_limit": "rejected",
}


@dataclass(frozen=True)
class DropQueue:
    queues: frozenset[str]
    """Those whose dead letters it gets."""
    refusing: frozenset[str]
    """Those that refuse a publish when full, which makes no dead letter."""
    sees_unroutable: bool
    """The plugin returns every mandatory message, so with it none is sent as such."""

    @classmethod
    def of(cls, script: Script) -> Self:
        settings = {name: queue.settings for name, queue in script.cluster.vhost().queues.items()}
        watched = [
            name
            for name, each in settings.items()
            if each.dead_letter_exchange is None and not each.at_least_once
        ]
        return cls(
            frozenset([] if _policies_may_redirect(script) else watched),
            frozenset(name for name, each in settings.items() if each.overflow == REJECT_PUBLISH),
            not any(exchange.delays for exchange in script.cluster.vhost().exchanges.values()),
        )

    def added_to(self, script: Script) -> Topology:
        """The topology to declare on the real broker."""
        topology = script.topology.with_items(script.topology.items())
        for name in self.queues:
            queue = topology.queues[name]
            topology.add(replace(queue, arguments=queue.arguments | {"x-dead-letter-exchange": NAME}))
        topology.exchange(NAME, "fanout")
        topology.queue(NAME, {"x-queue-type": "classic"})
        topology.bind(NAME, NAME)
        # Only the highest policy applies, so these keep the scenario's off our queue.
        rank = max((int(policy.priority) for policy in _all_policies(script)), default=0) + 1
        shield = Policy(NAME, f"^{re.escape(NAME)}$", {"max-length": 2**31}, rank, "queues")
        topology.add(shield)
        if topology.operator_policies:
            topology.add(replace(shield, operator=True))
        return topology

    def would_see(self, simulated: pd.DataFrame) -> "pd.Series[bool]":
        """For each simulated copy, whether a client could tell how it ended."""
        outcome, queue = simulated["outcome"], simulated["queue"]
        refused = (outcome == "overflowed") & queue.isin(self.refusing)
        dead = outcome.isin(set(OUTCOME_OF_REASON.values())) & queue.isin(self.queues) & ~refused
        return dead | outcome.isin(["acked", "pending", *["unroutable"] * self.sees_unroutable])


def _all_policies(script: Script) -> list[Policy]:
    later = [new.item(new.name) for fault in script.scenario.faults if (new := fault.set_policy)]
    return [*script.topology.policies.values(), *script.topology.operator_policies.values(), *later]


def _policies_may_redirect(script: Script) -> bool:
    """Our argument would override a dead-letter exchange that a policy brings later."""
    keys = {key for policy in _all_policies(script) for key in policy.definition}
    changes = any(fault.set_policy or fault.clear_policy for fault in script.scenario.faults)
    return changes and any(key.startswith("dead-letter") or key == "overflow" for key in keys)
