"""The sections of a scenario that describe the broker and what is declared on it."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from rabbitsim.core.versions import rules_for
from rabbitsim.files.sections import Section
from rabbitsim.scenario.scalars import Micros, Name, Table, Text, Whole, one_of

_POLICY_TARGETS = ("all", "exchanges", "queues", "classic_queues", "quorum_queues", "streams")


def _known_version(version: str) -> str:
    rules_for(version)
    return version


class BrokerSettings(Section):
    """Which RabbitMQ to simulate, and how fast it is."""

    version: Annotated[Text, AfterValidator(_known_version)] = "4.2"
    profile: Text = Field("reference", description="`ideal`, `reference`, or the path of a cost profile.")
    consumer_timeout_us: Micros | None = Field(
        None,
        alias="consumer_timeout",
        description="The acknowledgement timeout, if not the broker's default.",
    )


class Exchange(Section):
    """An exchange to declare."""

    type: Name = "direct"
    durable: bool = True
    auto_delete: bool = False
    internal: bool = False
    arguments: Table = Field(default_factory=dict)


class Queue(Section):
    """A queue to declare."""

    durable: bool = True
    auto_delete: bool = False
    arguments: Table = Field(default_factory=dict)


class Binding(Section):
    """A binding from `exchange` to a queue or to another exchange."""

    exchange: Name
    queue: Name | None = None
    to_exchange: Name | None = None
    routing_key: Name = ""
    arguments: Table = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.exactly_one("queue", "to_exchange")
        return self


class Policy(Section):
    """A policy, as `rabbitmqctl set_policy` takes it."""

    pattern: Text
    definition: Table
    priority: Whole = 0
    apply_to: Annotated[str, one_of(*_POLICY_TARGETS)] = Field(
        "all", json_schema_extra={"enum": [*_POLICY_TARGETS]}
    )
