"""How a scenario file spells the broker and what is declared on it. `Scenario.topology` gives what it means."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from rabbitsim.core import MOST_NODES, Rules, rules_for
from rabbitsim.errors import InputError
from rabbitsim.files.sections import Mistake, Section
from rabbitsim.scenario.scalars import Micros, Name, NodeNumber, Number, PlainMapping, Text, one_of
from rabbitsim.topology import Topology, model

_STORES = ("khepri", "mnesia")
_POLICY_TARGETS = ("all", "exchanges", "queues", "classic_queues", "quorum_queues", "streams")


def _known_version(version: str) -> str:
    return rules_for(version).version


class BrokerSettings(Section):
    """Which RabbitMQ to simulate, and how fast it is."""

    version: Annotated[Text, AfterValidator(_known_version)] = "4.2"
    profile: Text = Field("reference", description="`ideal`, `reference`, or the path of a cost profile.")
    nodes: Annotated[NodeNumber, Field(le=MOST_NODES)] = Field(1, description="The size of the cluster.")
    consumer_timeout_us: Micros | None = Field(
        None,
        alias="consumer_timeout",
        description="The acknowledgement timeout, if not the broker's default.",
    )
    metadata_store: Annotated[str, one_of(*_STORES)] | None = Field(
        None,
        description="`mnesia` for a 4.2 node that was upgraded and has not moved to Khepri.",
        json_schema_extra={"enum": [*_STORES, None]},
    )

    @property
    def rules(self) -> Rules:
        return rules_for(self.version, self.metadata_store)

    @model_validator(mode="after")
    def _check_store(self) -> Self:
        try:
            rules_for(self.version, self.metadata_store)
        except InputError as error:
            raise Mistake(["metadata_store"], str(error)) from None
        return self


class Exchange(Section):
    """An exchange to declare."""

    type: Name = "direct"
    durable: bool = True
    auto_delete: bool = False
    internal: bool = False
    arguments: PlainMapping = Field(default_factory=dict)


class Queue(Section):
    """A queue to declare."""

    durable: bool = True
    auto_delete: bool = False
    arguments: PlainMapping = Field(default_factory=dict)
    node: NodeNumber | None = Field(None, description="Where it, or its leader, lives.")

    @model_validator(mode="before")
    @classmethod
    def _check_misplaced(cls, data: Any) -> Any:
        for key in data if isinstance(data, Mapping) else ():
            if key == "type" or str(key).startswith("x-"):
                argument = "x-queue-type" if key == "type" else key
                raise Mistake([key], f"unknown key; write it as `arguments: {{{argument}: ...}}`")
        return data


class Binding(Section):
    """A binding from `exchange` to a queue or to another exchange."""

    exchange: Name
    queue: Name | None = None
    to_exchange: Name | None = None
    routing_key: Name = ""
    arguments: PlainMapping = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.exactly_one("queue", "to_exchange")
        return self

    def item(self) -> model.Binding:
        to_queue, destination = self.queue is not None, self.queue or self.to_exchange or ""
        return model.Binding(self.exchange, destination, to_queue, self.routing_key, self.arguments)


class Policy(Section):
    """A policy, as `rabbitmqctl set_policy` takes it."""

    pattern: Text
    definition: PlainMapping
    priority: Number = 0
    apply_to: Annotated[str, one_of(*_POLICY_TARGETS)] = Field(
        "all", json_schema_extra={"enum": [*_POLICY_TARGETS]}
    )

    @classmethod
    def expand(cls, data: Any) -> Any:
        # RabbitMQ's own spelling, as in a policy pasted from a definitions file.
        if isinstance(data, Mapping) and "apply_to" not in data:
            return {"apply_to" if key == "apply-to" else key: value for key, value in data.items()}
        return super().expand(data)

    def item(self, name: str, operator: bool = False) -> model.Policy:
        return model.Policy(name, self.pattern, self.definition, self.priority, self.apply_to, operator)


class VirtualHost(Section):
    """What to declare in one virtual host."""

    exchanges: dict[Name, Exchange] = Field(default_factory=dict)
    queues: dict[Name, Queue] = Field(default_factory=dict)
    bindings: list[Binding] = Field(default_factory=list)
    policies: dict[Name, Policy] = Field(default_factory=dict)
    operator_policies: dict[Name, Policy] = Field(default_factory=dict)

    def topology(self) -> Topology:
        return Topology(
            {name: model.Exchange(name, **dict(each)) for name, each in self.exchanges.items()},
            {
                name: model.Queue(name, each.durable, each.auto_delete, each.arguments)
                for name, each in self.queues.items()
            },
            [each.item() for each in self.bindings],
            {name: each.item(name) for name, each in self.policies.items()},
            {name: each.item(name, operator=True) for name, each in self.operator_policies.items()},
        )
