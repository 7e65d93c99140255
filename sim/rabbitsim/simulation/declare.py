"""Declares a scenario's topology. What the broker refuses is a mistake in the scenario."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rabbitsim.core.channel import Channel
from rabbitsim.core.client import Client
from rabbitsim.core.errors import AmqpError
from rabbitsim.core.node import Node
from rabbitsim.errors import suggestion
from rabbitsim.files.document import Keys
from rabbitsim.scenario import Scenario


@contextmanager
def blaming(scenario: Scenario, *keys: str | int) -> Iterator[None]:
    """Turn the broker's refusal into bad input at `keys`."""
    try:
        yield
    except AmqpError as error:
        raise scenario.error(keys, f"RabbitMQ {scenario.broker.version} refuses this: {error.text}") from None


def require(scenario: Scenario, keys: Keys, kind: str, name: str, names: Iterable[str]) -> None:
    if name not in names:
        declared = [known for known in names if known and not known.startswith("amq.")]
        raise scenario.error(keys, f"no such {kind} is declared. {suggestion(name, declared)}")


def declare_topology(scenario: Scenario, node: Node) -> None:
    connection = node.connect("setup")
    channel = connection.channel(Client())
    for name, policy in scenario.policies.items():
        with blaming(scenario, "policies", name):
            node.set_policy(name, policy.pattern, policy.definition, policy.priority, policy.apply_to)
    for name, exchange in scenario.exchanges.items():
        with blaming(scenario, "exchanges", name):
            flags = exchange.durable, exchange.auto_delete, exchange.internal
            channel.exchange_declare(name, exchange.type, False, *flags, exchange.arguments)
    for name, queue in scenario.queues.items():
        if not name:
            raise scenario.error(("queues", name), "a queue needs a name")
        with blaming(scenario, "queues", name):
            channel.queue_declare(name, False, queue.durable, False, queue.auto_delete, queue.arguments)
    _bind(scenario, node, channel)
    connection.close()


def _bind(scenario: Scenario, node: Node, channel: Channel) -> None:
    for index, binding in enumerate(scenario.bindings):
        keys = ("bindings", index)
        require(scenario, (*keys, "exchange"), "exchange", binding.exchange, node.exchanges)
        with blaming(scenario, *keys):
            if binding.queue is not None:
                require(scenario, (*keys, "queue"), "queue", binding.queue, node.queues)
                channel.queue_bind(binding.queue, binding.exchange, binding.routing_key, binding.arguments)
            elif binding.to_exchange is not None:
                require(scenario, (*keys, "to_exchange"), "exchange", binding.to_exchange, node.exchanges)
                channel.exchange_bind(
                    binding.to_exchange, binding.exchange, binding.routing_key, binding.arguments
                )
