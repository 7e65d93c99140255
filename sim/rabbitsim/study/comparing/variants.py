"""A scenario as it would be under another delay strategy, with the same messages."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rabbitsim.core import NEVER, Cluster
from rabbitsim.scenario import Scenario
from rabbitsim.scenario.clients import DelayWith, Retry
from rabbitsim.scenario.route_table import distinct_pairs
from rabbitsim.scenario.sampling import constant
from rabbitsim.scenario.traffic import Stream, Traffic
from rabbitsim.scenario.values import Names
from rabbitsim.simulation.arrangement import chosen_strategies, retries_of
from rabbitsim.simulation.declare import blaming, declare_topology
from rabbitsim.strategies import DoesNotApply
from rabbitsim.strategies.base import NoDelay, spelled
from rabbitsim.strategies.registry import strategy_kinds
from rabbitsim.study.comparing.own_waits import Onward, onward_from_own_wait
from rabbitsim.wording import exchange_phrase

AS_WRITTEN = "as-written"
# Past these, nobody would run the strategy as it comes, and simulating it would take most of the time.
MOST_DELAY_QUEUES = 50_000
MOST_REDELIVERIES = 20_000_000


@dataclass(frozen=True)
class Variant:
    scenario: Scenario
    traffic: Traffic
    notes: list[str]


class Variants:
    """A strategy takes over every publisher's delay, and the retries that use the plugin.

    If no publisher has a delay, it takes over all retries.
    """

    def __init__(self, scenario: Scenario, traffic: Traffic) -> None:
        self.chosen = {strategy.name for strategy in chosen_strategies(scenario).values()}
        self.as_written = scenario
        self.scenario = scenario.model_copy(
            update={"faults": [each for each in scenario.faults if not each.switch]}
        )
        self.traffic = traffic
        self.cluster = Cluster(scenario.broker.rules)
        self.has_plugin = self.cluster.rules.has_delay_plugin
        declare_topology(scenario, self.cluster, lambda _: not self.has_plugin)
        self.producers = scenario.producers()
        self.publishers = {
            name: p.settings for name, p in self.producers.items() if p.settings.given("delay", "due")
        }
        self.retries = {
            name: retry
            for name, retry in retries_of(scenario).items()
            if not self.publishers or retry.delay_with.name == "x-delay"
        }
        if not (self.publishers or self.retries):
            text = "there is no delay to compare; give a publisher `delay` or `due`, or a consumer `retry`"
            raise scenario.error((), text)
        self.meeting_plugin: set[str] = set()
        self.own_waits: dict[str, Onward] = {}
        for name, publisher in self.publishers.items():
            with blaming(scenario, *self.producers[name].keys, "headers"):
                if self._meets_plugin(name):
                    self.meeting_plugin.add(name)
                elif onward := onward_from_own_wait(
                    scenario,
                    publisher,
                    traffic.streams[name].routes,
                    self.cluster.vhost(self.producers[name].vhost),
                ):
                    self.own_waits[name] = onward

    def names(self) -> list[str]:
        """The strategies that are worth trying or naming."""
        used = {publisher.delay_with.name for publisher in self.publishers.values()}
        unused = [] if self.own_waits and used == {"expiration"} else ["expiration"]
        unused += [NoDelay.name, *(["delayed-retry"] if self.publishers else [])]
        switches = self.scenario.faults != self.as_written.faults
        stands_apart = switches or len(used) > 1 or (self.own_waits and used != {"expiration"})
        return [AS_WRITTEN] * bool(stands_apart) + [name for name in strategy_kinds() if name not in unused]

    def notes(self) -> list[str]:
        """What holds for every strategy that replaces the scenario's own."""
        return [
            f"In place of the wait queue of publisher {name!r}, a strategy delivers to "
            f"{exchange_phrase(onward.exchange)}, where that queue dead-letters."
            for name, onward in self.own_waits.items()
            if onward.exchange is not None
        ]

    def undelayed(self) -> Variant:
        """The same messages, each due as it is published, and sent straight to its destination."""
        none = DelayWith(name=NoDelay.name)
        publishers, streams, tables = {}, dict(self.traffic.streams), dict(self.traffic.tables)
        for name, publisher in self.publishers.items():
            if name not in self.own_waits:
                publishers[name] = publisher.model_copy(update={"delay_with": none})
            elif (onward := self.own_waits[name]).exchange is not None:
                publishers[name] = publisher.model_copy(
                    update={"delay_with": none, **self._bypass(name, onward)}
                )
                streams[name] = self._bypassing(name)
            if name in tables and name in publishers:
                streams[name] = replace(streams[name], delay_ms=constant(0))
                tables[name] = replace(tables[name], due_us=None)
        consumers = dict(self.scenario.consumers)
        for name, retry in self.retries.items():
            moved = retry.model_copy(update={"delay_with": none})
            consumers[name] = consumers[name].model_copy(update={"retry": moved})
        scenario = self.scenario.model_copy(update={"consumers": consumers, "expect": []})
        traffic = replace(self.traffic, streams=streams, tables=tables, due_us=self.traffic.published_us)
        return Variant(scenario.with_producers(publishers), traffic, [])

    def variant(self, choice: DelayWith) -> Variant:
        if choice.name == AS_WRITTEN:
            return Variant(self.as_written, self.traffic, [])
        notes: list[str] = []
        self._refuse_futile(choice)
        publishers, streams = {}, dict(self.traffic.streams)
        consumers = dict(self.scenario.consumers)
        for name, publisher in self.publishers.items():
            changes: dict[str, Any] = {"delay_with": self._kept(choice, publisher.delay_with)}
            if name in self.own_waits and choice.name != "expiration":
                changes |= self._bypass(name, self.own_waits[name])
                streams[name] = self._bypassing(name)
            if choice.name == "x-delay" and not (
                changes["delay_with"].parameters or name in self.meeting_plugin
            ):
                front = f"delay.{changes.get('exchange', publisher.exchange) or 'default'}"
                changes["delay_with"] = DelayWith(name="x-delay", parameters={"exchange": front})
            publishers[name] = publisher.model_copy(update=changes)
        for name, retry in self.retries.items():
            moved = retry.model_copy(update={"delay_with": self._for_retry(choice, name, retry, notes)})
            consumers[name] = consumers[name].model_copy(update={"retry": moved})
        scenario = self.scenario.model_copy(update={"consumers": consumers}).with_producers(publishers)
        variant = Variant(scenario, replace(self.traffic, streams=streams), notes)
        return self._with_fewer_queues(variant) if choice == DelayWith(name="queue-per-delay") else variant

    def _kept(self, choice: DelayWith, own: DelayWith) -> DelayWith:
        """A sender that uses the strategy already keeps its parameters."""
        return own if own.name == choice.name and not choice.parameters else choice

    def _for_retry(self, choice: DelayWith, name: str, retry: Retry, notes: list[str]) -> DelayWith:
        varied = retry.jitter or len(set(retry.delays_us)) > 1
        if self.publishers and (choice.name == "expiration" or (choice.name == "fixed-ttl" and varied)):
            notes.append(f"The retries of {name!r} go through buckets.")
            return DelayWith(name="buckets")
        return self._kept(choice, retry.delay_with)

    def _bypass(self, name: str, onward: Onward) -> dict[str, Any]:
        if onward.exchange is None:
            raise DoesNotApply(
                f"the messages of {name!r} wait in queues of its own, which lead to several destinations or none; "
                "point the publisher at where they should end up"
            )
        changes: dict[str, Any] = {"exchange": onward.exchange, "declare": []}
        return (
            changes
            if onward.routing_key is None
            else changes | {"routing_key": Names.model_validate(onward.routing_key)}
        )

    def _bypassing(self, name: str) -> Stream:
        stream, key = self.traffic.streams[name], self.own_waits[name].routing_key
        return stream if key is None else replace(stream, routes=stream.routes.with_key(key))

    def _meets_plugin(self, name: str) -> bool:
        exchange = self.publishers[name].exchange
        routes = self.traffic.streams[name].routes
        vhost = self.cluster.vhost(self.producers[name].vhost)
        return any(
            vhost.route(exchange, key, own, delayed=True).delays for key, own in routes.kinds(vhost)[1]
        )

    def _refuse_futile(self, choice: DelayWith) -> None:
        if choice.name == "x-delay" and not self.has_plugin:
            raise DoesNotApply(f"RabbitMQ {self.cluster.rules.version} cannot run the delayed-message plugin")
        if choice.name == "expiration" and (
            others := [n for n in self.publishers if n not in self.own_waits]
        ):
            raise DoesNotApply(f"publisher {others[0]!r} has no wait queue of its own; shared-ttl adds one")
        if choice.name == "consumer-hold" and (count := self._redeliveries()) > MOST_REDELIVERIES:
            raise DoesNotApply(
                f"the delays are longer than the acknowledgement timeout, which would redeliver about {count:,} times"
            )

    def _redeliveries(self) -> int:
        found = (self.cluster.vhost(c.vhost).queues.get(c.queue) for c in self.scenario.consumers.values())
        consumed, default_us = list(filter(None, found)), self.cluster.consumer_timeout_us
        if not consumed:
            return 0
        due_us = np.minimum(self.traffic.due_us, self.scenario.until_us or NEVER)
        timeout_us = max(min(queue.consumer_timeout_us(default_us) for queue in consumed), 1)
        return int(((due_us - self.traffic.published_us).clip(0) // timeout_us).sum())

    def _with_fewer_queues(self, variant: Variant) -> Variant:
        exact = self._queue_count(variant.traffic, 1)
        if exact <= MOST_DELAY_QUEUES or "queue-per-delay" in self.chosen:
            return variant
        for step_ms in (1000, 60_000, 3_600_000):
            if self._queue_count(variant.traffic, step_ms) <= MOST_DELAY_QUEUES:
                step = spelled(step_ms)
                rounded = self.variant(DelayWith(name="queue-per-delay", parameters={"step": step}))
                rounded.notes.append(
                    f"Delays are rounded up to {step}; exact ones would make {exact:,} queues."
                )
                return rounded
        raise DoesNotApply(f"it would make {exact:,} queues, and rounding the delays does not help enough")

    def _queue_count(self, traffic: Traffic, step_ms: int) -> int:
        """Counted for publishers, and an upper bound for retries."""
        count = 0
        for name in self.publishers:
            stream = traffic.streams[name]
            if stream.delay_ms is not None:
                count += len(distinct_pairs(stream.route, -(-stream.delay_ms // step_ms))[1])
        for name, retry in self.retries.items():
            failing = len(traffic) * traffic.work[name].failing_share
            count += sum(
                min(int(failing), 1 + int(2 * retry.jitter * us / 1000 / step_ms)) for us in retry.delays_us
            )
        return count
