"""A node's topology as a definitions file."""

from typing import Any

from rabbitsim.core.node import Node
from rabbitsim.core.topology import BUILT_IN


def definitions_of(node: Node, vhost: str = "/") -> dict[str, Any]:
    """What `rabbitmqctl import_definitions` and the management interface take."""
    topology = node.topology
    sections: dict[str, list[dict[str, Any]]] = {
        "policies": [
            {
                "name": policy.name,
                "pattern": policy.pattern,
                "apply-to": policy.apply_to,
                "definition": policy.definition,
                "priority": policy.priority,
            }
            for policy in topology.policies.values()
        ],
        "exchanges": [
            {
                "name": exchange.name,
                "type": exchange.type,
                "durable": exchange.durable,
                "auto_delete": exchange.auto_delete,
                "internal": exchange.internal,
                "arguments": exchange.arguments,
            }
            for exchange in node.exchanges.values()
            if exchange.name not in BUILT_IN
        ],
        "queues": [
            {
                "name": queue.name,
                "durable": queue.declared.durable,
                "auto_delete": queue.declared.auto_delete,
                # Stated, so that the importing virtual host's default does not change it.
                "arguments": {**queue.declared.arguments, "x-queue-type": queue.declared.type},
            }
            for queue in node.queues.values()
        ],
        "bindings": [
            {
                "source": binding.source,
                "destination": binding.destination,
                "destination_type": "queue" if binding.to_queue else "exchange",
                "routing_key": binding.key,
                "arguments": binding.arguments,
            }
            for exchange in node.exchanges.values()
            for binding in exchange.bindings.values()
        ],
    }
    definitions = {
        name: [{"vhost": vhost, **entry} for entry in entries] for name, entries in sections.items()
    }
    # Naming a virtual host resets its description, so the one that every broker has is left alone.
    host = {"name": vhost, "metadata": {"default_queue_type": topology.default_queue_type}}
    return {"rabbit_version": node.rules.release, "vhosts": [] if vhost == "/" else [host], **definitions}
