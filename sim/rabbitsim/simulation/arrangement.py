"""Sets a broker up for a scenario: its own topology, then what its delay strategies add."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter

import numpy as np

from rabbitsim.core import LONGEST_TTL_MS, STRICT_PRIORITIES, UNREADABLE_DELAY, Cluster, VirtualHost
from rabbitsim.core import delay_ms as read_x_delay_ms
from rabbitsim.errors import InputError, shown
from rabbitsim.files.document import Keys
from rabbitsim.findings import Finding
from rabbitsim.scenario import Scenario
from rabbitsim.scenario.capacity import BYTES_A_MESSAGE, check_memory, memory_bytes
from rabbitsim.scenario.clients import DelayWith, Retry
from rabbitsim.scenario.model import Producer
from rabbitsim.scenario.retries import retry_delays
from rabbitsim.scenario.route_table import RouteTable
from rabbitsim.scenario.sampling import Column, constant
from rabbitsim.scenario.traffic import Stream, Traffic
from rabbitsim.simulation.declare import Declared, blaming, declare_topology, require
from rabbitsim.simulation.switches import Leg, legs_of, switches_of
from rabbitsim.strategies import DoesNotApply, Job, Strategy
from rabbitsim.strategies.clients import Poller
from rabbitsim.strategies.job import URGENT_PRIORITY
from rabbitsim.strategies.planning import Plan, make_plan
from rabbitsim.strategies.plugin import XDelay
from rabbitsim.strategies.registry import make_strategy
from rabbitsim.strategies.setup import Setup
from rabbitsim.wording import listed


@dataclass(frozen=True)
class Plans:
    publishers: dict[str, Plan]
    """For each of the scenario's `producers`. For one that switches, that of its first messages."""
    retries: dict[str, tuple[Column, Plan]]
    """By consumer. The plan has an entry for each delay that a retry can have; those of retry k begin at `first[k]`."""
    switched: dict[str, list[tuple[Stream, Plan]]]
    """For each publisher that a fault switches: its messages in parts, each with its plan."""

    @property
    def plans(self) -> list[Plan]:
        later = [plan for legs in self.switched.values() for _, plan in legs[1:]]
        return [*self.publishers.values(), *later, *(plan for _, plan in self.retries.values())]

    def legs(self, producer: str, traffic: Traffic) -> list[tuple[Stream, Plan]]:
        return self.switched.get(producer) or [(traffic.streams[producer], self.publishers[producer])]


@dataclass(frozen=True)
class VhostArrangement(Plans):
    declared: Declared
    setup: Setup

    @property
    def changes(self) -> list[str]:
        plain = self.declared.made_plain
        how = "routes as a plain exchange" if len(plain) == 1 else "route as plain exchanges"
        note = f"Without the plugin, {listed(plain)} {how}. That is intended, since the messages now wait elsewhere."
        return [note] * bool(plain) + self.setup.changes


@dataclass(frozen=True)
class Arrangement(Plans):
    vhosts: dict[str, VhostArrangement]
    """Those that the scenario uses, its own first."""
    left_out: list[Finding]
    """Of the definitions file."""

    @property
    def changes(self) -> list[str]:
        """Sentences on each setting that the run has, and the scenario does not."""
        return [change for each in self.vhosts.values() for change in each.changes]


class Arranger:
    """The two steps are apart, so that a mistake in the topology is found before the traffic is sampled."""

    def __init__(self, scenario: Scenario, cluster: Cluster) -> None:
        self.scenario = scenario
        self._cluster = cluster
        self._producers, self._switches = scenario.producers(), switches_of(scenario)
        self._chosen = chosen_strategies(scenario)
        self._declared, self._left_out = declare_topology(scenario, cluster, self._leaves_plugin)
        for name, consumer in scenario.consumers.items():
            self._require(("consumers", name, "queue"), consumer.queue, consumer.vhost, attrgetter("queues"))
        for producer in self._producers.values():
            keys, exchange = (*producer.keys, "exchange"), producer.settings.exchange
            self._require(keys, exchange, producer.vhost, attrgetter("exchanges"))
            if cluster.vhost(producer.vhost).exchanges[exchange].internal:
                raise scenario.error(keys, "a client cannot publish to an internal exchange")

    def plan(self, traffic: Traffic) -> Arrangement:
        vhosts, legs = {}, defaultdict[str, list[Leg]](list)
        for name, stream in traffic.streams.items():
            producer = self._producers[name]
            whole = Leg(name, (*producer.keys, "delay_with"), stream)
            legs[self._cluster.vhost(producer.vhost).name] += legs_of(whole, self._switches.get(name, []))
        retrying = defaultdict[str, dict[str, Retry]](dict)
        for name, retry in retries_of(self.scenario).items():
            retrying[self._cluster.vhost(self.scenario.consumers[name].vhost).name][name] = retry
        for name, declared in self._declared.items():
            planner = _Planner(
                self.scenario, self._producers, self._cluster.vhost(name), declared, self._chosen
            )
            vhosts[name] = planner.plan(traffic, legs[name], retrying[name])
        publishers = ChainMap(*(each.publishers for each in vhosts.values()))
        retries = ChainMap(*(each.retries for each in vhosts.values()))
        self._check_fan_out(traffic, publishers)
        return Arrangement(
            {name: publishers[name] for name in traffic.streams},
            {name: retries[name] for name in retries_of(self.scenario)},
            {name: legs for each in vhosts.values() for name, legs in each.switched.items()},
            vhosts,
            self._left_out,
        )

    def _check_fan_out(self, traffic: Traffic, plans: Mapping[str, Plan]) -> None:
        queues = max(len(vhost.queues) for vhost in self._cluster.vhosts.values())
        if len(traffic) * queues * BYTES_A_MESSAGE < memory_bytes():
            return
        copies = 0.0
        for name in self.scenario.publishers:
            job, stream = plans[name].job, traffic.streams[name]
            if len(stream.number):
                kind, examples = job.routes.kinds(job.vhost)
                widths = np.array([len(job.vhost.route(job.exchange, *each).queues) for each in examples])
                copies += len(stream.number) * widths[kind[stream.route]].mean()
            try:
                check_memory(copies, "copies")
            except InputError as error:
                raise self.scenario.error(("publishers", name, "exchange"), str(error)) from None

    def _require(
        self, keys: Keys, name: str, vhost: str | None, names_in: Callable[[VirtualHost], Collection[str]]
    ) -> None:
        here = self._cluster.vhost(vhost)
        others = [each.name for each in self._cluster.vhosts.values() if name in names_in(each)]
        if others and here.name not in others:
            text = f"virtual host {shown(here.name)} has no such {keys[-1]}. It is in {listed(others)}: set `vhost`"
            raise self.scenario.error(keys, text)
        require(self.scenario, keys, str(keys[-1]), name, names_in(here), self._left_out)

    def _leaves_plugin(self, vhost: VirtualHost) -> bool:
        """Whether a strategy takes over, and no publisher is left that relies on a delayed exchange."""
        uses = self._uses_by_vhost[vhost.name]
        return any(replaces for replaces, _ in uses) and not any(relies for _, relies in uses)

    @cached_property
    def _uses_by_vhost(self) -> dict[str, list[tuple[bool, bool]]]:
        """For each way of delaying, whether it replaces the plugin, and whether it relies on a delayed exchange."""
        uses = defaultdict[str, list[tuple[bool, bool]]](list)
        for name, producer in self._producers.items():
            delays = producer.settings.given("delay", "due")
            for keys in ((*producer.keys, "delay_with"), *(keys for _, keys in self._switches.get(name, ()))):
                strategy = self._chosen[keys]
                relies = strategy == XDelay() if delays else "x-delay" in producer.settings.headers
                uses[self._cluster.vhost(producer.vhost).name].append((strategy.replaces_plugin, relies))
        for name in retries_of(self.scenario):
            strategy = self._chosen["consumers", name, "retry", "delay_with"]
            uses[self._cluster.vhost(self.scenario.consumers[name].vhost).name].append(
                (strategy.replaces_plugin, False)
            )
        return uses


class _Planner:
    """For the publishers and retries of one virtual host."""

    def __init__(
        self,
        scenario: Scenario,
        producers: dict[str, Producer],
        vhost: VirtualHost,
        declared: Declared,
        strategies: dict[Keys, Strategy],
    ) -> None:
        self.scenario = scenario
        self._producers = producers
        self._vhost = vhost
        self._declared = declared
        self._strategies = strategies
        self._setup = Setup(declared.written, vhost)

    def plan(self, traffic: Traffic, legs: list[Leg], retrying: dict[str, Retry]) -> VhostArrangement:
        peers: list[Job] = []
        later = [
            constant(0) if (each := traffic.streams[name].priority) is None else each
            for name in traffic.tables
        ]
        setup, urgent = (
            self._setup,
            np.concatenate([each >= URGENT_PRIORITY for each in (traffic.priority, *later)]),
        )
        # 3.13 has no priorities in quorum queues, but the way from there to 4.3 leads through 4.2.
        mixed = self._vhost.rules.quorum_priorities != STRICT_PRIORITIES and bool(
            urgent.any() and not urgent.all()
        )
        for leg in legs:
            with self._applying(leg.keys):
                setup.prepare(self._strategies[leg.keys], self._producers[leg.producer].settings.exchange)
        make_job = partial(
            Job, vhost=self._vhost, written=setup.with_additions, mixed_priorities=mixed, peers=peers
        )
        jobs = [(leg, self._job(leg, make_job)) for leg in legs]
        retry_jobs = {
            name: self._retry_job(name, retry, traffic, make_job) for name, retry in retrying.items()
        }
        peers += [job for leg, job in jobs if leg.stream.delay_ms is not None]
        peers += [job for _, job in retry_jobs.values()]
        plans: list[tuple[Keys, Plan]] = []
        parts: dict[str, list[tuple[Stream, Plan]]] = {}
        for leg, job in jobs:
            plans.append((leg.keys, self._plan(leg, job)))
            parts.setdefault(leg.producer, []).append((leg.stream, plans[-1][1]))
        retries = {}
        for name, (first, job) in retry_jobs.items():
            with self._applying(keys := ("consumers", name, "retry", "delay_with")):
                retries[name] = first, make_plan(self._strategies[keys], job, constant(0))
            plans.append((keys, retries[name][1]))
        publishers = {name: each[0][1] for name, each in parts.items()}
        switched = {name: each for name, each in parts.items() if len(each) > 1}
        arrangement = VhostArrangement(publishers, retries, switched, self._declared, setup)
        for step in (setup.add, setup.check_sends):
            for place, plan in plans:
                with self._applying(place):
                    step(plan)
        setup.finish()
        return arrangement

    def _job(self, leg: Leg, make_job: partial[Job]) -> Job:
        name, at, stream = leg
        publisher, keys = self._producers[name].settings, self._producers[name].keys
        strategy, routes = self._strategies[at], stream.routes
        if stream.delay_ms is not None and not isinstance(strategy, XDelay):
            routes = routes.without("x-delay")
        if stream.size.max(initial=0) > self._vhost.rules.max_message_size:
            most = self._vhost.rules.max_message_size
            raise self.scenario.error((*keys, "size"), f"the broker takes at most {most} bytes")
        if stream.expiration_ms is not None and stream.expiration_ms.max(initial=0) > LONGEST_TTL_MS:
            raise self.scenario.error((*keys, "expiration"), "the broker refuses one of more than ten years")
        return make_job(
            exchange=self._setup.destination(strategy, publisher.exchange),
            usual_exchange=publisher.exchange,
            routes=routes,
            delay_ms=constant(0) if stream.delay_ms is None else stream.delay_ms,
            urgent=None if stream.priority is None else stream.priority >= URGENT_PRIORITY,
        )

    def _plan(self, leg: Leg, job: Job) -> Plan:
        name, at, stream = leg
        publisher, keys = self._producers[name].settings, self._producers[name].keys
        strategy = self._strategies[at]
        with self._applying(at), blaming(self.scenario, *keys, "headers"):
            if publisher.declare and isinstance(strategy, Poller):
                raise DoesNotApply("the publisher would write to a table, so it could not `declare` queues")
            plan = make_plan(strategy, job, stream.route)
            if stream.delay_ms is None:
                plan = replace(plan, x_delay_ms=None, expiration_ms=None)
            if plan.expiration_ms is None:
                plan = replace(plan, expiration_ms=stream.expiration_ms)
            elif stream.expiration_ms is not None:
                raise DoesNotApply(
                    "it sends the delay as `expiration`, and the messages have one of their own"
                )
        return self._with_own_x_delay(plan, keys) if "x-delay" in job.routes.headers else plan

    def _with_own_x_delay(self, plan: Plan, keys: Keys) -> Plan:
        """An `x-delay` among the publisher's headers is sent as it is written."""
        places, values = plan.job.routes.headers["x-delay"]
        own = places[plan.route]
        has_own = np.array([value is not None for value in values], bool)[own]
        written = np.array([read_x_delay_ms({"x-delay": value}) for value in values], np.int64)[own]
        if (has_own & (written == UNREADABLE_DELAY)).any():
            text = "the plugin closes the connection on text that is not a whole number of milliseconds"
            raise self.scenario.error((*keys, "headers", "x-delay"), text)
        planned = 0 if plan.x_delay_ms is None else plan.x_delay_ms
        return replace(plan, x_delay_ms=np.where(has_own, written, planned))

    def _retry_job(
        self, name: str, retry: Retry, traffic: Traffic, make_job: partial[Job]
    ) -> tuple[Column, Job]:
        first, delay_ms = retry_delays(self.scenario, name, traffic)
        routes = RouteTable.of_key(self.scenario.consumers[name].queue)
        job = make_job(exchange="", usual_exchange="", routes=routes, delay_ms=delay_ms, retry=retry)
        return first, job

    @contextmanager
    def _applying(self, keys: Keys) -> Iterator[None]:
        try:
            yield
        except DoesNotApply as refusal:
            name = self._strategies[keys].name
            located = self.scenario.error(keys, f"{name} does not apply: {refusal.reason}")
            raise DoesNotApply(refusal.reason, str(located)) from None


def arrange(scenario: Scenario, traffic: Traffic, cluster: Cluster) -> Arrangement:
    """Declare on a fresh cluster all that the scenario needs, and plan how each message is sent."""
    return Arranger(scenario, cluster).plan(traffic)


def chosen_strategies(scenario: Scenario) -> dict[Keys, Strategy]:
    """By the keys of each `delay_with`: of publishers, of retries and of `switch` faults."""
    choices: dict[Keys, DelayWith] = {
        (*producer.keys, "delay_with"): producer.settings.delay_with
        for producer in scenario.producers().values()
    }
    for name, retry in retries_of(scenario).items():
        choices["consumers", name, "retry", "delay_with"] = retry.delay_with
    for index, fault in enumerate(scenario.faults):
        if fault.switch:
            choices["faults", index, "switch", "delay_with"] = fault.switch.delay_with

    def error(at: Keys, keys: Keys, text: str) -> InputError:
        return scenario.error((*at, *keys), text)

    return {at: make_strategy(choice, partial(error, at)) for at, choice in choices.items()}


def retries_of(scenario: Scenario) -> dict[str, Retry]:
    consumers = scenario.consumers.items()
    return {name: each.retry for name, each in consumers if each.retry and each.on_failure == "retry"}
