"""What a strategy is asked to do."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from rabbitsim.core import QueueView, VirtualHost
from rabbitsim.scenario.clients import Retry
from rabbitsim.scenario.route_table import RouteTable
from rabbitsim.scenario.sampling import Column
from rabbitsim.topology import Topology

URGENT_PRIORITY = 5
"""From here up, a message overtakes the others in a quorum queue of RabbitMQ 4.0 to 4.2."""


@dataclass(frozen=True, eq=False)
class Job:
    """The messages of one publisher, or the retries of one consumer, and where they must end up."""

    exchange: str
    """The destination: the publisher's exchange or, if that is a delayed one, its plain twin.

    Retries go to the default exchange, with their queue's name as the key.
    """
    usual_exchange: str
    """The exchange as the publisher names it."""
    routes: RouteTable
    """The distinct pairs of routing key and headers."""
    delay_ms: Column
    """Each message's delay, or one for all."""
    vhost: VirtualHost
    """The virtual host with the scenario's own topology, to be read and not changed."""
    written: Topology
    """That topology as it is written, with what is not simulated."""
    peers: list["Job"] = field(repr=False)
    """Every job of the scenario that has delays, including this one."""
    retry: Retry | None = None
    """The consumer's settings, if these are retries."""
    mixed_priorities: bool = False
    """Whether the scenario has urgent messages and others, on a version where that blocks expiry."""
    urgent: npt.NDArray[np.bool_] | None = None
    """Which of a publisher's messages are urgent."""
    lane: str = ""
    """What sets apart the names of the queues for urgent messages."""
    memo: dict[object, Any] = field(default_factory=dict, init=False, repr=False)
    """For what a strategy works out about the job."""

    @property
    def name(self) -> str:
        """A stem for the names of what is declared for it, such as `delay.orders` or `retry.work`."""
        if self.retry:
            return f"retry.{self.routing_keys[0]}"
        return f"delay.{self.usual_exchange or 'default'}{self.lane}"

    @cached_property
    def routing_keys(self) -> list[str]:
        return self.routes.distinct_keys()

    @cached_property
    def examples(self) -> RouteTable:
        """A route of each kind that the virtual host can tell apart, with the longest key of that kind."""
        return self.routes.kinds(self.vhost)[1]

    @cached_property
    def longest_ms(self) -> int:
        return int(self.delay_ms.max(initial=0))

    @property
    def has_extra_keys(self) -> bool:
        return any("CC" in headers or "BCC" in headers for _, headers in self.examples)

    @cached_property
    def targets(self) -> list[list[QueueView]]:
        """For each kind of route, the queues that it leads to."""
        return [self.vhost.route(self.exchange, key, own).queues for key, own in self.examples]

    @cached_property
    def queues(self) -> list[QueueView]:
        """Every queue that a message goes to."""
        return list(dict.fromkeys(queue for queues in self.targets for queue in queues))

    @cached_property
    def always_routed(self) -> bool:
        """Whether each message has a queue to go to that will not go away, or else an alternate exchange."""
        has_fallback = self.vhost.exchanges[self.exchange].alternate is not None
        return all(
            any(
                has_fallback or (queue.declared.durable and not queue.declared.auto_delete)
                for queue in queues
            )
            for queues in self.targets
        )
