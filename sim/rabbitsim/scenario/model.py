"""A whole scenario."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from rabbitsim.errors import InputError, suggestion
from rabbitsim.files.document import Document, Keys
from rabbitsim.files.sections import Mistake, Section, readable_format
from rabbitsim.profiles.model import BUILT_IN
from rabbitsim.scenario.autoscale import MOST_WORKERS_IN_ALL
from rabbitsim.scenario.clients import Consumer, Publisher, Sending, file_path
from rabbitsim.scenario.expect import parse_expectation
from rabbitsim.scenario.faults import Fault
from rabbitsim.scenario.overrides import apply_overrides
from rabbitsim.scenario.scalars import MOST_ENTRIES, Count, Micros, Name, Text, Whole
from rabbitsim.scenario.topology import Binding, BrokerSettings, Exchange, Policy, Queue, VirtualHost
from rabbitsim.topology import Topology

FORMAT = 1


def _lines(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _answerable(line: str) -> str:
    parse_expectation(line).check_paths()
    return line


ExpectLine = Annotated[Text, AfterValidator(_answerable)]


def _must_name(keys: Keys, name: str, names: Mapping[str, object]) -> None:
    if name not in names:
        raise Mistake(keys, f"there is no such {keys[-1]}. {suggestion(name, names)}")


class Producer(NamedTuple):
    """A publisher, or an entry of a consumer's `publish` list."""

    keys: Keys
    settings: Sending
    vhost: str | None
    consumer: str | None


class Scenario(Section):
    """A topology, its traffic and what is expected of it.

    In Python it takes the keys and values of a scenario file as keyword arguments.
    """

    format: Annotated[Whole, readable_format(FORMAT)] = FORMAT
    name: Text = "scenario"
    description: Text = ""
    seed: Count = 1
    broker: BrokerSettings = Field(default_factory=BrokerSettings.model_construct)
    definitions: (
        Annotated[Path, PlainValidator(file_path), PlainSerializer(str), WithJsonSchema({"type": "string"})]
        | None
    ) = Field(None, description="A definitions file exported from RabbitMQ.")
    vhost: Text | None = Field(None, description="The virtual host of all that names no other.")
    until_us: Micros | None = Field(None, alias="until", description="End the run at this time.")
    warmup_us: Micros = Field(
        0, alias="warmup", description="Statistics leave out this first part of the run."
    )
    exchanges: dict[Name, Exchange] = Field(default_factory=dict)
    queues: dict[Name, Queue] = Field(default_factory=dict)
    bindings: list[Binding] = Field(default_factory=list)
    policies: dict[Name, Policy] = Field(default_factory=dict)
    operator_policies: dict[Name, Policy] = Field(default_factory=dict)
    vhosts: dict[Name, VirtualHost] = Field(default_factory=dict)
    publishers: dict[Name, Publisher] = Field(default_factory=dict)
    consumers: dict[Name, Consumer] = Field(default_factory=dict)
    faults: list[Fault] = Field(default_factory=list)
    expect: Annotated[list[ExpectLine], BeforeValidator(_lines)] = Field(default_factory=list)

    _document: Document = PrivateAttr()
    _folder: Path = PrivateAttr()

    def __init__(self, /, **data: Any) -> None:
        self._read(Document(data, "scenario"), Path.cwd())

    @classmethod
    def from_document(cls, document: Document, folder: Path) -> Self:
        """Validate `document`, whose paths are relative to `folder`."""
        scenario = cls.__new__(cls)
        scenario._read(document, folder)
        return scenario

    def overridden(self, overrides: Mapping[str, Any]) -> Self:
        """A copy with the values at some dotted paths replaced."""
        document = replace(self._document, data=self.to_dict())
        return self.from_document(apply_overrides(document, overrides), self._folder)

    def to_dict(self) -> dict[str, Any]:
        """The keys and values of a file for this scenario. Paths are absolute, and a DataFrame stays as it is."""
        return {"format": FORMAT} | self.model_dump(by_alias=True, exclude_unset=True)

    def file_slots(self) -> Iterator[tuple[object, str]]:
        """Each section and attribute that holds the path of an input."""
        if self.definitions is not None:
            yield self, "definitions"
        if os.path.isabs(self.broker.profile):
            yield self.broker, "profile"
        for publisher in self.publishers.values():
            if isinstance(publisher.trace, Path):
                yield publisher, "trace"
            if publisher.arrivals and publisher.arrivals.rates:
                yield publisher.arrivals, "rates"

    def input_files(self) -> list[Path]:
        """The files and folders that a run reads, besides the scenario's own."""
        return [Path(getattr(owner, name)) for owner, name in self.file_slots()]

    def topology(self) -> Topology:
        """What it declares itself, in its own virtual host."""
        return VirtualHost.model_construct(
            **{key: getattr(self, key) for key in VirtualHost.model_fields}
        ).topology()

    def producers(self) -> dict[str, Producer]:
        """All that publishes, the publishers first, by the name that results give it.

        That of a consumer's only message is the consumer's own. Several are `NAME.publish.0` and so on.
        """
        found = {
            name: Producer(("publishers", name), each, each.vhost, None)
            for name, each in self.publishers.items()
        }
        for consumer, settings in self.consumers.items():
            for index, publication in enumerate(settings.publish):
                name = consumer if len(settings.publish) == 1 else f"{consumer}.publish.{index}"
                while name in found:
                    name += ".publish"
                found[name] = Producer(
                    ("consumers", consumer, "publish", index), publication, settings.vhost, consumer
                )
        return found

    def with_producers(self, changed: Mapping[str, Sending]) -> Self:
        """A copy in which some of the `producers` have other settings."""
        publishers: dict[str, Sending] = {}
        lists: dict[str, list[Sending]] = {}
        for name, producer in self.producers().items():
            if producer.consumer is None:
                publishers[name] = changed.get(name, producer.settings)
            else:
                lists.setdefault(producer.consumer, []).append(changed.get(name, producer.settings))
        consumers = {
            name: self.consumers[name].model_copy(update={"publish": each}) for name, each in lists.items()
        }
        return self.model_copy(update={"publishers": publishers, "consumers": self.consumers | consumers})

    def _check_totals(self) -> None:
        workers = entries = 0
        for name, each in self.consumers.items():
            workers += each.autoscale.max if each.autoscale else each.count
            entries += len(each.publish)
            if workers > MOST_WORKERS_IN_ALL:
                text = f"with it the run has {workers:,} workers, and the limit is {MOST_WORKERS_IN_ALL:,}"
                raise Mistake(["consumers", name], text)
            if entries > MOST_ENTRIES:
                text = (
                    f"with it the run has {entries:,} entries of `publish`, and the limit is {MOST_ENTRIES:,}"
                )
                raise Mistake(["consumers", name, "publish"], text)

    def _node_keys(self) -> Iterator[tuple[Keys, int | None]]:
        sections: dict[Keys, Mapping[str, Publisher | Consumer | Queue]] = {
            ("publishers",): self.publishers,
            ("consumers",): self.consumers,
            ("queues",): self.queues,
            **{("vhosts", name, "queues"): vhost.queues for name, vhost in self.vhosts.items()},
        }
        for keys, section in sections.items():
            yield from (((*keys, name, "node"), each.node) for name, each in section.items())
        for index, fault in enumerate(self.faults):
            for key, downtime in (("stop_node", fault.stop_node), ("crash_node", fault.crash_node)):
                if downtime:
                    yield ("faults", index, key, "node"), downtime.node

    def vhost_keys(self) -> dict[Keys, str]:
        """Where a publisher, consumer or fault names a virtual host, and the name."""
        sections: dict[str, Iterable[tuple[str | int, Publisher | Consumer | Fault]]] = {
            "publishers": self.publishers.items(),
            "consumers": self.consumers.items(),
            "faults": enumerate(self.faults),
        }
        return {
            (section, key, "vhost"): each.vhost
            for section, entries in sections.items()
            for key, each in entries
            if each.vhost is not None
        }

    def error(self, keys: Keys, text: str) -> InputError:
        """An error that gives the file, line, key and value at `keys`, and then `text`."""
        return self._document.error(keys, text)

    def _read(self, document: Document, folder: Path) -> None:
        if not (isinstance(document.data, Mapping) and all(isinstance(key, str) for key in document.data)):
            raise document.error((), "a scenario is made of keys such as `queues:` and `publishers:`")
        if {"rabbit_version", "users"} & document.data.keys() or isinstance(
            document.data.get("vhosts"), list
        ):
            raise document.error((), "this is a definitions file; `rabbitsim init` writes a scenario for it")
        try:
            super().__init__(**document.data)
        except ValidationError as invalid:
            raise document.explain(invalid) from None
        self._document, self._folder = document, folder
        if self.definitions:
            self.definitions = self._anchored(self.definitions, "definitions")
        profile = self._anchored(Path(self.broker.profile), "broker", "profile")
        if self.broker.profile.lower() in BUILT_IN:
            self.broker.profile = self.broker.profile.lower()
        elif profile.suffix or os.path.isfile(profile):
            self.broker.profile = str(profile)
        for name, publisher in self.publishers.items():
            if isinstance(publisher.trace, Path):
                publisher.trace = self._anchored(publisher.trace, "publishers", name, "trace")
            if (arrivals := publisher.arrivals) and arrivals.rates:
                arrivals.rates = self._anchored(arrivals.rates, "publishers", name, "arrivals", "rates")

    def _anchored(self, path: Path, *keys: str) -> Path:
        path = Path(os.path.expanduser(path))
        # A path on the command line is first looked for where it was typed.
        if self._document.is_overridden(keys) and os.path.exists(path):
            return path.absolute()
        return self._folder / path

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.until_us is not None and self.warmup_us > self.until_us:
            raise Mistake(["warmup"], "it is longer than the run, which ends at `until`")
        for name, publisher in self.publishers.items():
            bounded = publisher.given("trace", "count", "stop_us") or self.until_us is not None
            if publisher.arrivals and publisher.arrivals.endless and not bounded:
                raise Mistake(["publishers", name, "arrivals"], "say when they end: add `count` or `stop`")
        self._check_totals()
        for keys, node in self._node_keys():
            if node is not None and node > self.broker.nodes:
                raise Mistake(
                    keys, f"the last node is number {self.broker.nodes}; for more, set `broker.nodes`"
                )
        for index, fault in enumerate(self.faults):
            if dropped := fault.drop_connections:
                for key, names in (("publisher", self.publishers), ("consumer", self.consumers)):
                    if (name := getattr(dropped, key)) is not None:
                        _must_name(["faults", index, "drop_connections", key], name, names)
            for key, sender in (("burst", fault.burst), ("switch", fault.switch)):
                if sender:
                    _must_name(["faults", index, key, "publisher"], sender.publisher, self.publishers)
            for key, downtime in (("outage", fault.outage), ("crash", fault.crash)):
                if downtime:
                    _must_name(["faults", index, key, "consumer"], downtime.consumer, self.consumers)
        return self
