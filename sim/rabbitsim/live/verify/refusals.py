"""What cannot be played on a real broker, or should not be."""

import math

import numpy as np

from rabbitsim.errors import InputError, shown
from rabbitsim.files.document import Keys
from rabbitsim.live.node import RealNode
from rabbitsim.live.verify.dropped import NAME
from rabbitsim.live.verify.player import Forecast
from rabbitsim.live.verify.script import Script
from rabbitsim.simulation import Run
from rabbitsim.strategies.clients import ConsumerHold, Poller
from rabbitsim.strategies.planning import Plan
from rabbitsim.units import format_duration

LONGEST_S = 3600
SUGGESTED_S = 60
MOST_MESSAGES = 2_000_000
MOST_BYTES = 10**9
# A connection has 2,047 channels by default, and a worker may need two while it reconnects.
MOST_WORKERS = 1000
MOST_CONSUMERS = 200
MOST_QUEUES = 5000
_BEYOND_A_VHOST = (
    "restart_us",
    "stop_node",
    "crash_node",
    "rolling_restart_us",
    "drop_connections",
    "memory_alarm_us",
)


def refuse_unplayable(script: Script, node: RealNode) -> None:
    scenario, arrangement = script.scenario, script.arrangement
    for index, fault in enumerate(scenario.faults):
        for key in fault.given(*_BEYOND_A_VHOST):
            text = f"verify cannot play a {key}, which would act outside its virtual host. Remove this fault."
            raise scenario.error(("faults", index, key), text)
        if fault.switch:
            text = "verify cannot play a switch. Verify the scenario once with each `delay_with`."
            raise scenario.error(("faults", index, "switch"), text)
    for name, consumer in scenario.consumers.items():
        if consumer.heartbeat_us or consumer.on_failure == "crash":
            key = "heartbeat" if consumer.heartbeat_us else "on_failure"
            text = "verify cannot play a worker that loses its connection, since its workers share one"
            raise scenario.error(("consumers", name, key), text)
    if scenario.broker.consumer_timeout_us is not None:
        text = "verify cannot set this for a whole node. Give the queue an `x-consumer-timeout` instead."
        raise scenario.error(("broker", "consumer_timeout"), text)
    producers = scenario.producers()
    plans: list[tuple[Keys, Plan]] = [
        (producers[name].keys, plan) for name, plan in arrangement.publishers.items()
    ]
    for producer in producers.values():
        if producer.consumer is not None and producer.settings.due:
            raise scenario.error(
                (*producer.keys, "due"), "verify cannot play this in a consumer. Give a `delay`."
            )
    plans += [(("consumers", name, "retry"), plan) for name, (_, plan) in arrangement.retries.items()]
    for keys, plan in plans:
        if isinstance(plan.strategy, ConsumerHold | Poller):
            text = f"verify cannot play {plan.strategy.name}, in which a client does the waiting and not the broker."
            raise scenario.error((*keys, "delay_with"), text)
    for name, exchange in script.cluster.vhost().exchanges.items():
        if exchange.delays and not node.has_plugin:
            raise InputError(
                f"exchange {shown(name)} needs the delay plugin, which {node.address.amqp} does not have. "
                "Enable it, or delay in another way, as with --set publishers.NAME.delay_with=ladder"
            )
    if NAME in (item.name for item in script.topology.items()):
        raise InputError(f"verify needs the name {shown(NAME)} for itself. Rename that in the scenario.")
    for name, consumer in scenario.consumers.items():
        if consumer.autoscale:
            text = f"verify cannot play an autoscaler. Give a fixed number, as with --set consumers.{name}.count=10"
            raise scenario.error(("consumers", name, "autoscale"), text)
        if consumer.count > MOST_WORKERS:
            raise scenario.error(
                ("consumers", name, "count"), f"verify plays at most {MOST_WORKERS:,} workers"
            )
    streams = script.traffic.streams.values()
    size = sum(
        int(np.broadcast_to(each.size, len(each.number)).sum()) for each in streams if len(each.number)
    )
    _at_most(len(script.traffic), MOST_MESSAGES, "messages")
    _at_most(size, MOST_BYTES, "bytes of bodies")
    _at_most(len(scenario.consumers), MOST_CONSUMERS, "consumers")


def refuse_excess(script: Script, run: Run, node: RealNode, forecast: Forecast, factor: float) -> float:
    """Going by the simulated `run`. Returns how long the real one should take."""
    _at_most(len(run.traffic), MOST_MESSAGES, "messages")
    _at_most(run.cluster.history.peak_queues, MOST_QUEUES, "queues at a time")
    if (costs := run.cluster.costs) is not None:
        growth = int(max(each.highest_bytes for each in run.cluster.nodes) - costs.idle_bytes)
        if growth > (room := node.ceiling_bytes - node.memory()["rss"]):
            raise InputError(
                f"the simulation needs {growth / 1e6:,.0f} MB, and the node can spare {room / 1e6:,.0f} MB while "
                "staying far below its memory watermark. Use fewer messages."
            )
    end_s = (script.scenario.until_us or 0) / 1e6 if forecast.cut_short else forecast.last_event_s
    length_s = max(end_s, _plugin_empty_s(run))
    if length_s > LONGEST_S:
        raise InputError(
            f"the real run would take {format_duration(length_s)}, and the limit is {format_duration(LONGEST_S)}. "
            f"Divide its times, as with --scale {math.ceil(factor * length_s / SUGGESTED_S)}"
        )
    return length_s


def _plugin_empty_s(run: Run) -> float:
    """Messages cannot be taken out of the plugin, so those that are left at `until` must be waited for."""
    return max((each.due_us for each in run.cluster.delayed()), default=0) / 1e6


def _at_most(count: int, most: int, what: str) -> None:
    if count > most:
        raise InputError(f"the scenario has {count:,} {what}, and verify plays at most {most:,}. Use --set.")
