"""What a migration cannot decide from a definitions file, and what it carries over without understanding it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from rabbitsim.core import DELAYED, STREAM, TYPES, ExchangeView
from rabbitsim.strategies.twins import UNROUTABLE
from rabbitsim.study.migrating.traffic import Entrances
from rabbitsim.study.migrating.vhost_plan import VhostPlan
from rabbitsim.topology import Parameter, Topology
from rabbitsim.topology.entries import table_of


def carried_over(topology: Topology) -> Iterator[str]:
    for name, queue in topology.queues.items():
        if topology.queue_type(queue) == STREAM:
            yield f"Stream {name!r}"
    for name, exchange in topology.exchanges.items():
        if exchange.type not in (*TYPES, DELAYED):
            yield f"Exchange {name!r}, of type {exchange.type!r}"
    for parameter in topology.parameters:
        yield f"{_named(parameter)}" + ", without its credentials" * parameter.had_credentials
    for name, policy in topology.policies.items():
        if any(key.startswith("federation") for key in policy.definition):
            yield f"The federation settings of policy {name!r}"


def shovel_points(topology: Topology, hosts: dict[str, Entrances]) -> Iterator[str]:
    """An address does not tell whether it is of this broker, so its virtual host and the exchange's name decide."""
    for parameter in topology.parameters:
        settings = parameter.value if isinstance(parameter.value, dict) else {}
        for end in ("src", "dest") if parameter.component == "shovel" else ():
            exchange = str(settings.get(f"{end}-exchange") or _exchange_in(settings.get(f"{end}-address")))
            named = _vhosts_in(settings.get(f"{end}-uri")) & hosts.keys()
            for vhost in sorted(name for name in named or hosts if exchange in hosts[name].behind):
                place = f"exchange {exchange!r} in virtual host {vhost!r}"
                twin = hosts[vhost].twins.is_delayed(exchange) and hosts[vhost].twins.name(exchange)
                repoint = (
                    f" Change its `{end}-exchange` to {twin!r} before that exchange is deleted."
                    if twin
                    else ""
                )
                if end == "dest":
                    yield (
                        f"{_named(parameter)} feeds the delayed {place}. Without the plugin, an `x-delay` in its "
                        "messages is ignored, so their publishers must delay them before the shovel."
                        + repoint
                    )
                elif repoint:
                    yield f"{_named(parameter)} reads from the delayed {place}.{repoint}"


def queue_limit_points(plan: VhostPlan) -> Iterator[str]:
    """An export gives the limit as a parameter, or in the entry of the virtual host."""
    tables = [each.value for each in plan.before.parameters if each.component == "vhost-limits"]
    tables.append(table_of(plan.before.about.get("limits")))
    limits = [each.get("max-queues") for each in tables if isinstance(each, dict)]
    limit = min((each for each in limits if isinstance(each, int) and each >= 0), default=None)
    # The script holds the messages of each queue in another, and tries each declaration on one more.
    needed = len(plan.during.queues) + len(plan.replaced_queues) + bool(plan.replaced_queues)
    if limit is not None and needed > max(limit, len(plan.before.queues)):
        yield (
            f"Its limit `max-queues` is {limit:,}, and the plan needs {needed:,} queues, besides the exclusive ones "
            "of clients. Raise it with `rabbitmqctl set_vhost_limits`, and in definitions.json."
        )


def shovelled_deaths(plan: VhostPlan, entrances: Entrances) -> Iterator[str]:
    vhost = entrances.vhost
    if not (plan.retirements and vhost.rules.trusts_published_deaths):
        return
    passed = {each for onward in entrances.behind.values() for each in onward}
    ends = {each.destination for name in passed for each in vhost.exchanges[name].bindings if each.to_queue}
    for parameter in plan.before.parameters:
        if (
            parameter.component == "shovel"
            and isinstance(parameter.value, dict)
            and str(parameter.value.get("src-queue")) in ends
        ):
            yield (
                f"{_named(parameter)} reads delayed messages, which will have `x-death` from their wait. RabbitMQ 3.13 "
                "can then drop one that is dead-lettered back to a queue, as a cycle. Check for a retry loop behind it."
            )


def delay_points(plan: VhostPlan, entrances: Entrances) -> Iterator[str]:
    vhost, delayed = entrances.vhost, {way.exchange for way in plan.retirements}
    dead_lettering_to = defaultdict(list)
    for name, queue in vhost.queues.items():
        dead_lettering_to[queue.settings.dead_letter_exchange].append(name)
    for name in sorted(delayed):
        if feeders := dead_lettering_to[name]:
            yield (
                f"These queues dead-letter to the delayed exchange {name!r}: {', '.join(map(repr, feeders))}. The "
                "plugin delays such a message if it has `x-delay`, and the twin does not. If you rely on that, have "
                "the consumer publish the message again with a delay."
            )
        if (alternate := vhost.exchanges[name].alternate) is not None:
            yield (
                f"The plugin gives {alternate!r}, the alternate exchange of {name!r}, a copy of every delayed message "
                "at once. The twin gives it only those that have no route. Check that nothing needs those copies."
            )
        if (policy := vhost.policies.best(name, "exchange")) and any(
            "federation" in key for key in policy.definition
        ):
            yield f"Policy {policy.name!r} federates the delayed exchange {name!r}. Decide whether its twin needs that."
    if not delayed:
        return
    ranked = {each.job.usual_exchange for each in plan.publishers if each.job.urgent is not None}
    for name in entrances.behind:
        if name not in delayed and any(
            each.destination not in delayed or each.to_queue for each in vhost.exchanges[name].bindings
        ):
            yield (
                f"Exchange {name!r} leads to a delayed exchange, and also to other places, which get a message at "
                f"once. A message that waits in front of {name!r} is late for those too. If that matters, publish two."
            )
        if entrances.uses_priorities(name) and name not in ranked:
            yield f"The queues behind {name!r} have priorities, and your scenario sends none. Add them, if you do."
    # From any other entrance, messages pass the delayed exchange itself until it is deleted.
    passed = {
        each for name, onward in entrances.behind.items() for each in onward if not {name, each} <= delayed
    }
    if UNROUTABLE in plan.during.exchanges and (
        dropping := sorted(n for n in passed if _may_drop(vhost.exchanges[n]))
    ):
        yield (
            f"A delayed message passes these exchanges, which drop one that no binding matches: "
            f"{', '.join(map(repr, dropping))}. It would stay in its wait queue, and 32 of them block all the others. "
            f"If that can happen, give them the alternate exchange {UNROUTABLE!r} by a policy."
        )


def _may_drop(exchange: ExchangeView) -> bool:
    catches_all = (
        exchange.routes_as == "fanout" or (exchange.routes_as, each.key) == ("topic", "#")
        for each in exchange.bindings
    )
    return exchange.alternate is None and not any(catches_all)


def _named(parameter: Parameter) -> str:
    return f"{parameter.component.capitalize() or 'Parameter'} {parameter.name!r}"


def _exchange_in(address: Any) -> str:
    """Of AMQP 1.0, such as `/exchanges/NAME/KEY`."""
    _, kind, name, *_ = [*str(address).split("/"), "", ""]
    return unquote(name) if kind in ("exchange", "exchanges") else ""


def _vhosts_in(uris: Any) -> set[str]:
    paths = (
        str(uri).partition("://")[2].partition("?")[0].partition("/")[2]
        for uri in (uris if isinstance(uris, list) else [uris])
    )
    return {unquote(path) or "/" for path in paths}
