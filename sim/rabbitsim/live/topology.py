"""Declares a scenario's own exchanges, queues, bindings and policies on a real broker."""

from rabbitsim.amqp import methods
from rabbitsim.live.sandbox import Sandbox
from rabbitsim.live.wire import Connection
from rabbitsim.scenario import Scenario
from rabbitsim.scenario.topology import Binding, Queue

CHANNEL = 1


def declare(box: Sandbox, scenario: Scenario) -> None:
    for name, policy in scenario.policies.items():
        box.set_policy(name, policy.pattern, policy.definition, policy.priority, policy.apply_to)
    with open_channel(box) as link:
        for name, exchange in scenario.exchanges.items():
            flags = False, exchange.durable, exchange.auto_delete, exchange.internal, False
            link.call(CHANNEL, methods.EXCHANGE_DECLARE, 0, name, exchange.type, *flags, exchange.arguments)
        for name, queue in scenario.queues.items():
            link.call(CHANNEL, methods.QUEUE_DECLARE, *queue_fields(name, queue))
        for binding in scenario.bindings:
            method = methods.EXCHANGE_BIND if binding.queue is None else methods.QUEUE_BIND
            link.call(CHANNEL, method, *binding_fields(binding))


def delete_queues(link: Connection, names: list[str]) -> None:
    for name in names:
        link.call(CHANNEL, methods.QUEUE_DELETE, 0, name, False, False, False)


def open_channel(box: Sandbox) -> Connection:
    """A connection on which CHANNEL is open."""
    link = box.connect()
    link.call(CHANNEL, methods.CHANNEL_OPEN, "")
    return link


def queue_fields(name: str, queue: Queue) -> list[object]:
    return [0, name, False, queue.durable, False, queue.auto_delete, False, queue.arguments]


def binding_fields(binding: Binding) -> list[object]:
    destination = binding.to_exchange if binding.queue is None else binding.queue
    return [0, destination, binding.exchange, binding.routing_key, False, binding.arguments]
