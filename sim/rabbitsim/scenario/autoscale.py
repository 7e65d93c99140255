"""The section of a consumer that scales its workers on the depth of its queue."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from rabbitsim.files.sections import Mistake, Section
from rabbitsim.scenario.scalars import WHOLE, Micros

MOST_CONSUMERS = 100_000
MOST_WORKERS_IN_ALL = 1_000_000
SHORTEST_POLL_US = 1000
SHORTEST_REPEAT_US = 60_000_000

Workers = Annotated[int, Field(ge=0, le=MOST_CONSUMERS), WHOLE]


class StepUp(Section):
    """The most that is added in each period: the greater of the two. The word `kubernetes` gives these defaults."""

    workers: Workers = 4
    percent: Annotated[int, Field(ge=0, le=1_000_000), WHOLE] = 100
    per_us: Micros = Field(15_000_000, alias="per")

    @classmethod
    def expand(cls, data: Any) -> Any:
        if isinstance(data, str | int | float) and data != "kubernetes":
            raise ValueError("write `kubernetes`, or a limit such as {workers: 4, percent: 100, per: 15s}")
        return {} if data == "kubernetes" else data

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.workers or self.percent):
            raise Mistake(["workers"], "with this and `percent` at 0, no worker could be added")
        return self


class Scheduled(Section):
    """A time during which the autoscaler wants at least `min` workers, as with KEDA's cron trigger."""

    at_us: Micros = Field(alias="at")
    for_us: Micros = Field(alias="for")
    min: Workers
    every_us: Micros | None = Field(None, alias="every", description="It comes again at this interval.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.every_us is not None and self.every_us <= self.for_us:
            raise Mistake(["every"], "it must be longer than `for`")
        if self.every_us is not None and self.every_us < SHORTEST_REPEAT_US:
            raise Mistake(["every"], "it must be at least 1min, as in cron")
        return self


class Autoscale(Section):
    """A number of workers that follows the depth of the queue, in place of `count`."""

    min: Workers = 0
    max: Annotated[int, Field(ge=1, le=MOST_CONSUMERS), WHOLE] = 100
    backlog_per_worker: float = Field(
        ge=0.001, le=1e9, description="It wants one worker for this many messages."
    )
    every_us: Micros = Field(30_000_000, alias="every", description="How often it looks at the queue.")
    startup_us: Micros = Field(0, alias="startup", description="The time until a new worker subscribes.")
    cooldown_us: Micros = Field(
        300_000_000, alias="cooldown", description="It keeps the most workers that it wanted in this time."
    )
    include_unacked: bool = Field(False, description="Count unacknowledged messages as well as ready ones.")
    step_up: StepUp | None = Field(None, description="A limit on how fast it adds workers.")
    grace_us: Micros | None = Field(
        None, alias="grace", description="A worker that goes is killed if its message takes longer than this."
    )
    schedule: list[Scheduled] = Field(default_factory=list, description="Times with a higher `min`.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.every_us < SHORTEST_POLL_US:
            raise Mistake(["every"], "it must be at least 1ms")
        if self.min > self.max:
            raise Mistake(["min"], f"it is above `max`, which is {self.max:,}")
        for index, entry in enumerate(self.schedule):
            if entry.min > self.max:
                raise Mistake(["schedule", index, "min"], f"it is above `max`, which is {self.max:,}")
            if entry.for_us < self.every_us:
                text = "it is shorter than the autoscaler's `every`, so a poll could miss it"
                raise Mistake(["schedule", index, "for"], text)
        return self

    @property
    def reaction_us(self) -> int:
        """The longest time from a backlog to the first new worker."""
        return self.every_us + self.startup_us
