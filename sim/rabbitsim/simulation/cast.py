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
from rabbitsim.scenario.traffic import Stream, Traffic
from rabbitsim.simulation.declare import blaming, require
from rabbitsim.workload.column import Column
from rabbitsim.workload.publisher import Address, Publisher, Script
from rabbitsim.workload.worker import Crew, Worker

VERDICTS = {
    "requeue": verdicts.NACK_REQUEUE,
    "reject-requeue": verdicts.REJECT_REQUEUE,
    "reject": verdicts.REJECT,
}


def make_publisher(scenario: Scenario, name: str, stream: Stream, node: Node, traced: int) -> Publisher:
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
        Column(stream.number),
        Column(stream.at_us),
        Column(stream.route),
        addresses,
        _column(delay_ms, 0),
        _column(expiration_ms, UNSET),
        _column(stream.priority, UNSET),
        Column(stream.size),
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
        Column(work.service_us),
        None if work.failures is None else Column(work.failures),
        VERDICTS[settings.on_failure],
    )
    return [Worker(crew) for _ in range(settings.count)]


def _column(values: sampling.Column | None, missing: int) -> Column:
    return Column([missing] if values is None else values)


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
