"""Makes the scripted publishers and consumers from a scenario, its traffic and its plans."""

from bisect import bisect_left
from collections.abc import Callable, Collection
from functools import lru_cache, partial
from itertools import cycle

import numpy as np

from rabbitsim.core import CLASSIC, NACK_REQUEUE, NEVER, REJECT, REJECT_REQUEUE, UNSET, Cluster
from rabbitsim.scenario import Scenario, sampling
from rabbitsim.scenario.traffic import Stream, Traffic
from rabbitsim.simulation.addresses import Addresses
from rabbitsim.simulation.arrangement import Arrangement
from rabbitsim.simulation.scaling import make_pool, start_autoscalers
from rabbitsim.simulation.worker_pool import WorkerPool
from rabbitsim.strategies import clients
from rabbitsim.strategies.delayed_retry import DelayedRetry
from rabbitsim.strategies.planning import Plan, plan_delay, plan_send
from rabbitsim.workload.address import Address
from rabbitsim.workload.column import Column, Window
from rabbitsim.workload.connector import Connector
from rabbitsim.workload.consumer_group import CRASH, ConsumerGroup
from rabbitsim.workload.distributions import ByMessage
from rabbitsim.workload.eta_worker import EtaWorker, Holding
from rabbitsim.workload.etas import Etas
from rabbitsim.workload.limits import Limits
from rabbitsim.workload.poller import NAME, Poller, TableWriter
from rabbitsim.workload.publication import Publication
from rabbitsim.workload.publisher import Messages, Publisher
from rabbitsim.workload.retry import Republishing, Retries
from rabbitsim.workload.timed_call import call_after
from rabbitsim.workload.totals import Totals
from rabbitsim.workload.worker import Worker

_QueueIn = tuple[str, str]  # a virtual host, and the name of a queue

VERDICTS = {
    "requeue": NACK_REQUEUE,
    "reject-requeue": REJECT_REQUEUE,
    "reject": REJECT,
    "retry": REJECT,  # after the last
    "crash": CRASH,
}


class Clients:
    def __init__(
        self, scenario: Scenario, traffic: Traffic, arrangement: Arrangement, cluster: Cluster, traced: int
    ) -> None:
        self._scenario = scenario
        self._traffic = traffic
        self._arrangement = arrangement
        self._cluster = cluster
        self._producers = scenario.producers()
        self.totals = Totals()
        self.chains = traffic.chains()
        self.limits = self._limits()
        self._addresses = Addresses(scenario, cluster, arrangement.left_out, self._on_return)
        self._nodes = cycle(range(1, scenario.broker.nodes + 1))
        self._pollers: dict[tuple[str, int, int], Poller] = {}
        self._etas = self._first_etas()
        self._holdings = self._held_queues()
        self._payload = _payload(traffic)
        self.publishers = [
            self._publisher(name, *leg, traced)
            for name in scenario.publishers
            for leg in arrangement.legs(name, traffic)
        ]
        publications: dict[str, list[Publication]] = {name: [] for name in scenario.consumers}
        for sender, (name, producer) in enumerate(self._producers.items()):
            if producer.consumer is not None:
                publications[producer.consumer].append(self._publication(name, sender))
        self.consumers = {name: self._consumer(name, publications[name]) for name in scenario.consumers}
        self._pools: dict[_QueueIn, list[WorkerPool]] = {}
        for name, pool in self.consumers.items():
            self._pools.setdefault(self._queue_of(name), []).append(pool)
        self.senders = [*self.publishers, *self._pollers.values()]

    def start(self) -> None:
        for sender in self.senders:
            sender.connect()
        for name, pool in self.consumers.items():
            call_after(self._cluster.clock, self._scenario.consumers[name].start_us, pool.start)
        start_autoscalers(self._scenario, self.consumers, self._cluster.clock)

    def reconnect(self) -> None:
        """A connection, a node or a queue has come or gone."""
        for sender in self.senders:
            sender.connect()
        for pool in self.consumers.values():
            pool.connect()

    def close(self, end_us: int) -> None:
        """Account for what is still going on at the end."""
        for sender in self.senders:
            sender.write_pending(end_us)
            sender.backpressure.end(end_us)
        for pool in self.consumers.values():
            pool.report_waiting(end_us)
        for (vhost, _), holding in self._holdings.items():
            holding.close(self._cluster.vhost(vhost))

    def still_blocked(self) -> dict[str, int]:
        """Each sender that the memory alarm holds, and the first message that it may not have sent."""
        return {each.name: each.first_unsent() for each in self.senders if each.backpressure.alarmed}

    def consumers_of(self, vhost: str, queues: Collection[str]) -> list[WorkerPool]:
        return [pool for queue in queues for pool in self._pools.get((vhost, queue), ())]

    def follow_declaration(self, vhost: str, queue: str) -> None:
        """Somebody else has declared a queue anew, and differently."""
        self._addresses.follow_declaration(vhost, queue)
        self._on_return(vhost, queue)

    def _on_return(self, vhost: str, queue: str) -> None:
        """A publisher has declared a queue that had gone."""
        for pool in self.consumers_of(vhost, [queue]):
            self._cluster.vhost(vhost).expect_consumers(queue)
            pool.connect()

    def _queue_of(self, consumer: str) -> _QueueIn:
        settings = self._scenario.consumers[consumer]
        return self._cluster.vhost(settings.vhost).name, settings.queue

    def _connector(self, name: str, vhost: str | None, node: int | None, confirms: bool = True) -> Connector:
        next_node = partial(next, self._nodes if node is None else cycle([node]))
        return Connector(self._cluster, name, self._cluster.vhost(vhost).name, next_node, confirms=confirms)

    def _limits(self) -> Limits:
        services = {
            sender: (producer.consumer, self._scenario.consumers[producer.consumer].queue)
            for sender, producer in enumerate(self._producers.values())
            if producer.consumer is not None
        }
        return Limits(self._cluster, self.chains, services, has_end=self._scenario.until_us is not None)

    def _publisher(self, name: str, stream: Stream, plan: Plan, traced: int) -> Publisher:
        settings, payload = self._scenario.publishers[name], None
        if self._payload is not None:
            is_all = len(stream.number) == len(self._traffic)
            payload = self._payload.values if is_all else self._payload.values[stream.number]
        address, addresses = self._addresses.of_plan(
            plan, self._producers[name], partial(bisect_left, stream.number)
        )
        messages = Messages(
            count=len(stream.number),
            number=Window(stream.number),
            at_us=Window(stream.at_us),
            address=Window(address),
            addresses=addresses,
            delay_ms=Window(_or(plan.x_delay_ms, 0)),
            expiration_ms=Window(_or(plan.expiration_ms, UNSET)),
            priority=Window(_or(stream.priority, UNSET)),
            size=Window(stream.size),
            seed=Window(stream.seed),
            payload=Window(_or(payload, 0)),
        )
        connector = self._connector(name, settings.vhost, settings.node, settings.confirms)
        if poller := self._poller(plan):
            return TableWriter(connector, self.totals, messages, traced, poller, Column(plan.delay_ms))
        return Publisher(connector, self.totals, messages, traced)

    def _publication(self, name: str, sender: int) -> Publication:
        plan, stream, table = (
            self._arrangement.publishers[name],
            self._traffic.streams[name],
            self._traffic.tables[name],
        )
        entry_of = self.chains.origin if table.by_origin else None
        address, addresses = self._addresses.of_plan(plan, self._producers[name], entry_of)
        return Publication(
            table.values(stream.priority, stream.size, plan.delay_ms),
            sender=sender,
            chains=self.chains,
            limits=self.limits,
            address=Column(address),
            addresses=addresses,
            x_delay_ms=Column(_or(plan.x_delay_ms, 0)),
            expiration_ms=Column(_or(plan.expiration_ms, UNSET)),
            plan_now=None if table.due_us is None else self._planning_until_due(name),
            poller=self._poller(plan),
            etas=self._etas if _holds(plan) else None,
        )

    def _planning_until_due(self, name: str) -> Callable[[int, int], tuple[Address, int, int, int]]:
        plan, stream, table = (
            self._arrangement.publishers[name],
            self._traffic.streams[name],
            self._traffic.tables[name],
        )
        make = self._addresses.maker(plan, self._producers[name])
        route, own_expiration_ms = Column(stream.route), Column(_or(stream.expiration_ms, UNSET))
        urgent = np.broadcast_to(False if plan.job.urgent is None else plan.job.urgent, table.rows)

        @lru_cache(4096)
        def address_for(route: int, rounded_ms: int, is_urgent: bool) -> Address:
            return make(plan_send(plan, route, rounded_ms, urgent=is_urgent), True)

        def plan_now(row: int, now_us: int) -> tuple[Address, int, int, int]:
            delay_ms = table.until_due_ms(row, now_us)
            rounded_ms, x_delay_ms, expiration_ms = plan_delay(plan, max(delay_ms, 0))
            address = address_for(route.at(row), rounded_ms, bool(urgent[row]))
            return (
                address,
                delay_ms,
                x_delay_ms or 0,
                own_expiration_ms.at(row) if expiration_ms is None else expiration_ms,
            )

        return plan_now

    def _consumer(self, name: str, publications: list[Publication]) -> WorkerPool:
        settings, work = self._scenario.consumers[name], self._traffic.work[name]
        self._cluster.vhost(settings.vhost).expect_consumers(settings.queue)
        group = ConsumerGroup(
            self._connector(name, settings.vhost, settings.node),
            queue=settings.queue,
            prefetch=settings.prefetch,
            arguments={} if settings.priority is None else {"x-priority": settings.priority},
            heartbeat_us=settings.heartbeat_us,
            handler=work.handler(self.chains),
            service_in_payload=work.service_us is self._payload,
            on_failure=VERDICTS[settings.on_failure],
            restart_us=settings.restart_after_us,
            retries=self._retries(name),
            publications=publications,
            chains=self.chains,
            limits=self.limits,
            totals=self.totals,
        )
        holding = self._holdings.get(self._queue_of(name))
        return make_pool(
            settings, group, partial(EtaWorker, group, holding) if holding else partial(Worker, group)
        )

    def _retries(self, name: str) -> Retries | None:
        if name not in self._arrangement.retries:
            return None
        first, plan = self._arrangement.retries[name]
        if isinstance(plan.strategy, DelayedRetry):
            return Retries(len(first) - 1)
        address, addresses = self._addresses.of_plan(plan, None)
        return Republishing(
            self._cluster,
            most=len(first) - 1,
            serial=list(self._arrangement.retries).index(name),
            first=Column(first),
            address=Column(address),
            addresses=addresses,
            delay_ms=Column(plan.delay_ms),
            x_delay_ms=Column(_or(plan.x_delay_ms, 0)),
            expiration_ms=Column(_or(plan.expiration_ms, UNSET)),
            poller=self._poller(plan),
            etas=self._etas if _holds(plan) else None,
        )

    def _first_etas(self) -> Etas:
        arrangement, traffic = self._arrangement, self._traffic
        if not any(map(_holds, arrangement.plans)):
            return Etas([])
        eta_us = np.zeros(len(traffic), np.int64)
        for name in self._scenario.publishers:
            for stream, plan in arrangement.legs(name, traffic):
                if _holds(plan):
                    eta_us[stream.number] = traffic.due_us[stream.number]
        return Etas(eta_us)

    def _held_queues(self) -> dict[_QueueIn, Holding]:
        """For each queue whose workers hold messages until they are due."""
        limits: dict[_QueueIn, int] = {}
        for plan in self._arrangement.plans:
            if isinstance(plan.strategy, clients.ConsumerHold):
                for queue in plan.job.queues:
                    key = queue.vhost, queue.name
                    limits[key] = min(limits.get(key, NEVER), plan.strategy.limit or NEVER)
        cluster, consumed = self._cluster, set(map(self._queue_of, self._scenario.consumers))
        may_raise = cluster.rules.clients_use_global_prefetch
        return {
            (vhost, queue): Holding(
                cluster,
                queue,
                self._etas,
                limit,
                raises_prefetch=may_raise and cluster.vhost(vhost).queues[queue].type == CLASSIC,
            )
            for (vhost, queue), limit in limits.items()
            if (vhost, queue) in consumed
        }

    def _poller(self, plan: Plan) -> Poller | None:
        """Senders with the same settings share a table."""
        if not isinstance(plan.strategy, clients.Poller):
            return None
        settings = plan.strategy.every_us, NEVER if plan.strategy.repeat else plan.strategy.batch
        vhost = plan.job.vhost.name
        poller = Poller(self._connector(NAME, vhost, 1), self.totals, *settings)
        return self._pollers.setdefault((vhost, *settings), poller)


def _payload(traffic: Traffic) -> ByMessage | None:
    """The first column of service times in a trace. Messages carry it, which spares every reader a cache miss."""
    columns = (work.service_us for work in traffic.work.values())
    fitting = (
        c for c in columns if isinstance(c, ByMessage) and len(c.values) > 1 and c.values.max() < 2**31
    )
    return next(fitting, None)


def _holds(plan: Plan) -> bool:
    return isinstance(plan.strategy, clients.ConsumerHold)


def _or(values: sampling.Column | None, missing: int) -> sampling.Column:
    return sampling.constant(missing) if values is None else values
