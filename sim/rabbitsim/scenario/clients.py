"""The sections of a scenario that describe publishers and consumers."""

import codecs
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
    model_serializer,
    model_validator,
)

from rabbitsim.files.document import Keys
from rabbitsim.files.sections import Mistake, Section
from rabbitsim.scenario.autoscale import Autoscale, Workers
from rabbitsim.scenario.scalars import (
    MOST_ENTRIES,
    WHOLE,
    Count,
    Micros,
    Name,
    NodeNumber,
    PerSecond,
    PlainMapping,
    Share,
    Text,
    TimeOfDay,
    Weight,
    Whole,
    check_count,
    one_of,
    text,
)
from rabbitsim.scenario.values import (
    Durations,
    Failures,
    HeaderValues,
    Lifetimes,
    Moments,
    Names,
    Priorities,
    Sizes,
    Value,
)

MOST_PREFETCH = 65_535
LONGEST_HEARTBEAT_S = 65_535


def file_path(value: Any) -> Path:
    return Path(value if isinstance(value, os.PathLike) else text(value))


def _trace(value: Any) -> Any:
    pandas = sys.modules.get("pandas")
    return value if value is None or (pandas and isinstance(value, pandas.DataFrame)) else file_path(value)


def _trace_as_written(trace: Any) -> Any:
    return str(trace) if isinstance(trace, Path) else trace


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("unknown encoding; examples are utf-8, utf-16, cp1252 and gb18030") from None
    return codecs.lookup(name).name


def _timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("unknown time zone; examples are UTC, Europe/Berlin and Asia/Shanghai") from None
    return name


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _within_limit(count: int) -> int:
    check_count(count)
    return count


Messages = Annotated[Count, AfterValidator(_within_limit)]


class DelayWith(Section):
    """A delay strategy, written as its name or as `{name: {parameters}}`."""

    name: Name
    parameters: PlainMapping = Field(default_factory=dict)

    @classmethod
    def expand(cls, data: Any) -> Any:
        if isinstance(data, str):
            return {"name": data}
        if isinstance(data, cls) or (isinstance(data, Mapping) and "name" in data):
            return data
        if not (isinstance(data, Mapping) and len(data) == 1):
            raise ValueError("expected a strategy's name, or {name: {parameters}}")
        [(name, parameters)] = data.items()
        return {"name": name, "parameters": parameters}

    @model_serializer
    def _as_written(self) -> Any:
        return {self.name: self.parameters} if self.parameters else self.name


class Arrivals(Section):
    """When a publisher sends. The word `burst` alone means everything at once."""

    poisson: PerSecond | None = Field(None, description="At random, at this mean rate.")
    every_us: Micros | None = Field(None, alias="every", description="At this interval, from the start.")
    burst: Messages | None = Field(None, description="This many at each instant.")
    daily: dict[TimeOfDay, PerSecond] | None = Field(
        None, description="At random, at a rate that holds from each time of day until the next."
    )
    rates: (
        Annotated[Path, PlainValidator(file_path), PlainSerializer(str), WithJsonSchema({"type": "string"})]
        | None
    ) = Field(None, description="At random, at the rates in a Prometheus range query's answer or a CSV file.")
    scale: Annotated[Weight, Field(gt=0, le=1e9)] = Field(1, description="Multiplies `rates`.")
    series: Annotated[list[Text], BeforeValidator(_listed), Field(min_length=1)] | None = Field(
        None, description="The series of `rates` to add up; by default all."
    )
    query: Annotated[Text, Field(min_length=1, max_length=2000)] | None = Field(
        None, description="The PromQL query that gave `rates`. It tells their unit."
    )
    per_us: Micros | None = Field(None, alias="per", description="The time in which `rates` count messages.")
    max_gap_us: Micros = Field(
        300_000_000, alias="max_gap", description="The last rate holds through such a gap."
    )

    @classmethod
    def expand(cls, data: Any) -> Any:
        return {"every": 0} if isinstance(data, str) and data == "burst" else data

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.exactly_one("poisson", "daily", "rates", "every_us" if self.burst is None else "burst")
        self.at_most_one("poisson", "daily", "rates", "every_us")
        for key in self.given(*{"scale", "series", "query", "per_us", "max_gap_us"} & self.model_fields_set):
            if self.rates is None:
                raise Mistake([key], "this key goes with `rates`")
        if self.per_us == 0:
            raise Mistake(["per"], "it must be above zero")
        if self.burst == 0:
            raise Mistake(["burst"], "a burst has at least one message")
        if self.poisson == 0 or (self.daily is not None and not any(self.daily.values())):
            raise Mistake(self.given("poisson", "daily"), "a rate above zero is needed")
        return self

    @property
    def endless(self) -> bool:
        """Whether it goes on sending as time passes."""
        return bool(self.poisson or self.daily or self.every_us)


class TraceFormat(Section):
    """What settles a trace that could be read in more than one way."""

    encoding: Annotated[Text, AfterValidator(_encoding)] = "utf-8"
    separator: Annotated[str, Field(pattern=r"^[\t -!#-~]$")] | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["day-first", "month-first", "year-first"] | None = None
    timezone: Annotated[Text, AfterValidator(_timezone)] | None = Field(
        None, description="The zone of timestamps that have none, and of times of day."
    )
    clock_change: Literal["before", "after"] | None = Field(
        None, description="Which offset a local time has if it came twice or never, as the clocks changed."
    )
    skip_rows: Count = Field(0, description="Lines to skip at the top of the file.")


class Sending(Section):
    """What a message says, where it goes and how it is delayed."""

    exchange: Name = ""
    routing_key: Names = Field(default_factory=lambda: Names.model_construct(constant=""))
    delay: Durations | None = None
    due: Moments | None = Field(None, description="When each message is due, in place of `delay`.")
    delay_with: DelayWith = Field(default_factory=lambda: DelayWith.model_construct(name="x-delay"))
    obsolete_at: Moments | None = Field(None, description="From then on the message is no longer needed.")
    obsolete_after: Lifetimes | None = Field(None, description="The same, counted from publishing.")
    priority: Priorities | None = None
    size: Sizes = Field(default_factory=lambda: Sizes.model_construct(constant=128))
    expiration: Durations | None = Field(None, description="The message's own time to live.")
    headers: dict[Name, HeaderValues] = Field(default_factory=dict)
    persistent: bool = True
    declare: list[Name] = Field(default_factory=list, description="Queues to redeclare before each publish.")

    def values(self) -> dict[tuple[str, ...], Value[Any]]:
        """Every per-message value that is set, by its keys."""
        found: dict[tuple[str, ...], Value[Any]] = {(key,): v for key, v in self if isinstance(v, Value)}
        return found | {("headers", name): value for name, value in self.headers.items()}

    def columns(self) -> dict[tuple[str, ...], Value[Any]]:
        """The values that name a column of a trace, by their keys."""
        return {keys: value for keys, value in self.values().items() if value.column is not None}

    @model_validator(mode="after")
    def _check_message(self) -> Self:
        self.at_most_one("delay", "due")
        self.at_most_one("obsolete_at", "obsolete_after")
        if self.expiration and self.delay_with.name == "expiration" and self.given("delay", "due"):
            raise Mistake(["expiration"], "`delay_with: expiration` already sets it to the delay; keep one")
        return self


class Publication(Sending):
    """A message that a consumer publishes after each success, before the ack."""

    unless: Annotated[Literal["obsolete"], one_of("obsolete")] | None = Field(
        None, description="Not if the message that it worked on was obsolete."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.obsolete_at and self.obsolete_at.time_of_day:
            raise Mistake(
                ["obsolete_at"], "a consumer's message takes no time of day here; use `obsolete_after`"
            )
        return self


class Publisher(Sending, TraceFormat):
    """A source of messages: generated ones, or one for each row of a trace."""

    vhost: Name | None = Field(None, description="Its virtual host, if not the scenario's own.")
    trace: Annotated[
        Any, PlainValidator(_trace), PlainSerializer(_trace_as_written), WithJsonSchema({"type": "string"})
    ] = Field(
        None, description="A file of CSV, JSON lines or Parquet, a Parquet folder or, in Python, a DataFrame."
    )
    count: Messages | None = None
    arrivals: Arrivals | None = None
    start_us: Micros = Field(0, alias="start", description="When `arrivals` begin.")
    stop_us: Micros | None = Field(None, alias="stop", description="When `arrivals` end.")
    at: Moments | None = Field(None, description="When each message is published, in place of `arrivals`.")
    id: Names | None = None
    confirms: bool = Field(
        True, description="Wait for the broker and send again. Without, what it does not take is lost."
    )
    node: NodeNumber | None = Field(None, description="The node that it tries first.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        for rivals in (
            ("at", "arrivals"),
            ("trace", "count"),
            ("at", "stop_us"),
            ("trace", "stop_us"),
        ):
            self.at_most_one(*rivals)
        if self.at and self.start_us:
            raise Mistake(["start"], "it cannot be used together with `at`; keep one")
        if self.stop_us is not None and self.stop_us < self.start_us:
            raise Mistake(["stop"], "it is before `start`")
        if self.id and self.id.column is None:
            raise Mistake(["id"], "an id comes from the trace; write {column: NAME}")
        if self.trace is None:
            for keys in self.columns():
                raise Mistake([*keys, "column"], "a column needs `trace:` in the same publisher")
        elif not self.given("at", "arrivals"):
            raise Mistake(
                ["trace"], "say when each row is published, with `at: {column: NAME}` or `arrivals`"
            )
        return self


class Retry(Section):
    """How a consumer tries a failed message again. After the last delay, it rejects the message."""

    delays_us: list[Micros] = Field(alias="delays", min_length=1, max_length=MOST_ENTRIES)
    jitter: Share = Field(0, description="Each delay varies by up to this share, either way.")
    delay_with: DelayWith = Field(default_factory=lambda: DelayWith.model_construct(name="x-delay"))


class Consumer(Section):
    """A group of identical workers on one queue."""

    vhost: Name | None = Field(None, description="Its virtual host, if not the scenario's own.")
    queue: Name
    count: Workers = 1
    autoscale: Autoscale | None = None
    prefetch: Annotated[int, Field(ge=0, le=MOST_PREFETCH), WHOLE] = Field(
        0, description="For each worker; 0 is no limit."
    )
    service: Durations = Field(default_factory=lambda: Durations.model_construct(constant=0))
    start_us: Micros = Field(0, alias="start")
    priority: Whole | None = Field(None, description="The consumer's `x-priority`.")
    fail: Failures | None = None
    on_failure: Annotated[
        Literal["requeue", "reject-requeue", "reject", "retry", "crash"],
        one_of("requeue", "reject-requeue", "reject", "retry", "crash"),
    ] = Field("requeue", description="`retry` is the default where there is a `retry` section.")
    retry: Retry | None = None
    restart_after_us: Micros = Field(
        0, alias="restart_after", description="How long a worker is down after `on_failure: crash`."
    )
    heartbeat_us: Micros = Field(
        0, alias="heartbeat", description="The timeout of a client that sends no heartbeats while it works."
    )
    node: NodeNumber | None = Field(None, description="The node that its workers try first.")
    publish: list[Publication] = Field(default_factory=list, description="Messages that follow each success.")

    def columns(self) -> dict[Keys, Any]:
        """The values that name a column of the message's trace, by their keys."""
        attempts = self.fail and self.fail.attempts
        values: dict[Keys, Any] = {
            ("service",): self.service,
            ("fail",): self.fail,
            ("fail", "attempts"): attempts,
        }
        for index, publication in enumerate(self.publish):
            values |= {("publish", index, *keys): value for keys, value in publication.columns().items()}
        return {keys: value for keys, value in values.items() if value and value.column is not None}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.autoscale and "count" in self.model_fields_set:
            raise Mistake(
                ["count"], "with `autoscale`, its `min` and `max` set the number of workers; keep one"
            )
        if self.retry and "on_failure" not in self.model_fields_set:
            self.on_failure = "retry"
        if self.on_failure == "retry" and not self.retry:
            raise Mistake(["on_failure"], "add the delays, as in `retry: {delays: [1s, 10s]}`")
        if self.restart_after_us and self.on_failure != "crash":
            raise Mistake(["restart_after"], "this key goes with `on_failure: crash`")
        if self.heartbeat_us % 1_000_000 or self.heartbeat_us > LONGEST_HEARTBEAT_S * 1_000_000:
            raise Mistake(["heartbeat"], f"AMQP takes whole seconds, up to {LONGEST_HEARTBEAT_S:,}")
        return self
