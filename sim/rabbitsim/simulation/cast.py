"""Makes the compiled actors from a scenario and its traffic."""

from collections.abc import Callable

import numpy as np

from rabbitsim.core import channel as verdicts
from rabbitsim.core.channel import Channel
from rabbitsim.core.envelope import address
from rabbitsim.core.message import UNSET
from rabbitsim.core.node import Node
from rabbitsim.core.tables import LONGEST_TTL_MS
from rabbitsim.scenario import Scenario, sampling
from rabbitsim.scenario.traffic import Stream, Traffic, Work
from rabbitsim.simulation.declare import blaming, require
from rabbitsim.workload.column import Column, Tape
from rabbitsim.workload.publisher import Address, Publisher, Script
from rabbitsim.workload.worker import Crew, Worker

VERDICTS = {
    "requeue": verdicts.NACK_REQUEUE,
    "reject-requeue": verdicts.REJECT_REQUEUE,
    "reject": verdicts.REJECT,
}


def make_publisher(scenario: Scenario, name: str, traffic: Traffic, node: Node, traced: int) -> Publisher:
    stream = traffic.streams[name]
    settings, keys = scenario.publishers[name], ("publishers", name)
    require(scenario, (*keys, "exchange"), "exchange", settings.exchange, node.exchanges)
    if node.exchanges[settings.exchange].internal:
        raise scenario.error((*keys, "exchange"), "a client cannot publish to an internal exchange")
    if stream.size.max(initial=0) > node.rules.max_message_size:
        raise scenario.error((*keys, "size"), f"the broker takes at most {node.rules.max_message_size} bytes")
    delay_ms, expiration_ms = stream.delay_ms, stream.expiration_ms
    if settings.delay_with.name == "expiration" and delay_ms is not None:
        expiration_ms, delay_ms = np.maximum(delay_ms, 0), None
    if expiration_ms is not None and expiration_ms.max(initial=0) > LONGEST_TTL_MS:
        raise scenario.error(keys, "the broker refuses an expiration of more than ten years")
    prepare = _redeclaring(scenario, name, node)
    mode = 2 if settings.persistent else 1
    with blaming(scenario, *keys, "headers"):
        addresses = [
            Address(
                address(settings.exchange, key, {"delivery_mode": mode, "headers": headers}, b"", True),
                prepare,
            )
            for key, headers in stream.routes
        ]
    script = Script(
        len(stream.number),
        Tape(stream.number),
        Tape(stream.at_us),
        Tape(stream.route),
        addresses,
        _tape(delay_ms, 0),
        _tape(expiration_ms, UNSET),
        _tape(stream.priority, UNSET),
        Tape(stream.size),
        _tape(_carried_service_us(traffic, stream), 0),
    )
    return Publisher(node, name, script, traced)


def make_workers(scenario: Scenario, name: str, traffic: Traffic, node: Node) -> list[Worker]:
    settings, work = scenario.consumers[name], traffic.work[name]
    require(scenario, ("consumers", name, "queue"), "queue", settings.queue, node.queues)
    node.queues[settings.queue].consumed = True
    crew = Crew(
        node,
        name,
        settings.queue,
        settings.prefetch,
        {} if settings.priority is None else {"x-priority": settings.priority},
        None if work is _carried_work(traffic) else Column(work.service_us),
        None if work.failures is None else Column(work.failures),
        VERDICTS[settings.on_failure],
    )
    return [Worker(crew) for _ in range(settings.count)]


def _tape(values: sampling.Column | None, missing: int) -> Tape:
    return Tape([missing] if values is None else values)


def _carried_work(traffic: Traffic) -> Work | None:
    """Messages have room for one service time: that of the first consumer whose times vary."""
    return next((work for work in traffic.work.values() if len(work.service_us) > 1), None)


def _carried_service_us(traffic: Traffic, stream: Stream) -> sampling.Column | None:
    work = _carried_work(traffic)
    if work is None:
        return None
    return work.service_us if len(stream.number) == len(traffic) else work.service_us[stream.number]


def _redeclaring(scenario: Scenario, publisher: str, node: Node) -> Callable[[Channel], None] | None:
    """Declares queues as they are now, and binds them again if they had gone."""
    names = scenario.publishers[publisher].declare
    for index, name in enumerate(names):
        require(scenario, ("publishers", publisher, "declare", index), "queue", name, node.queues)
    queues = [(node.queues[name].declared, list(node.queues[name].bindings.values())) for name in names]

    def redeclare(channel: Channel) -> None:
        for queue, bindings in queues:
            gone = queue.name not in node.queues
            channel.queue_declare(queue.name, False, queue.durable, False, queue.auto_delete, queue.arguments)
            for binding in bindings if gone else ():
                if binding.source in node.exchanges:
                    channel.queue_bind(queue.name, binding.source, binding.key, binding.arguments)

    return redeclare if names else None
