"""Per-message values: a constant, a distribution, or a column of the message's trace."""

from collections import Counter
from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

from pydantic import BeforeValidator, Field, field_validator, model_validator

from rabbitsim.files.sections import Mistake, Section
from rabbitsim.files.yaml import scalar
from rabbitsim.scenario.scalars import (
    Bytes,
    Count,
    MeanBytes,
    Micros,
    Name,
    Plain,
    Share,
    TimeOfDay,
    Unit,
    Weight,
    text,
)
from rabbitsim.units import LONGEST_US

T = TypeVar("T")
HIGHEST_PRIORITY = 255
LARGEST_BODY = 512 << 20


def _column(value: Any) -> str | int:
    if type(value) is not int:
        return text(value)
    if value < 1:
        raise ValueError("columns count from 1")
    return value


ColumnName = Annotated[str | int, BeforeValidator(_column)]


class CountSpread(Section):
    """The mean and standard deviation of the numbers drawn."""

    mean: Weight
    sd: Weight


class SizeSpread(CountSpread):
    """The mean and standard deviation of the sizes drawn."""

    mean: MeanBytes
    sd: MeanBytes


class DurationSpread(Section):
    """The mean and standard deviation of the durations drawn."""

    mean: Micros
    sd: Micros


S = TypeVar("S", CountSpread, DurationSpread)


class Value(Section, Generic[T]):
    """A constant, a weighted choice, or a column of the trace."""

    shorthand = "constant"
    kinds: ClassVar[tuple[str, ...]] = ("constant", "choice", "column")

    constant: T | None = None
    choice: dict[T, Weight] | None = Field(None, description="Values and their weights.")
    column: ColumnName | None = Field(
        None, description="A name in the header or, with none, a number from 1."
    )
    default: T | None = Field(None, description="Used for an empty cell of `column`.")

    @field_validator("choice", mode="before")
    @classmethod
    def _equally_likely(cls, choice: Any) -> Any:
        is_list = isinstance(choice, list | tuple) and all(isinstance(each, Hashable) for each in choice)
        return Counter(choice) if is_list else choice

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.exactly_one(*self.kinds)
        if self.choice is not None and not sum(self.choice.values()):
            raise Mistake(["choice"], "give at least one value with a weight above zero")
        if self.column is None:
            for key in self.given(*{"default", "unit", "elapsed"} & set(type(self).model_fields)):
                raise Mistake([key], "this key goes with `column`")
        return self


class Ranged(Value[T], Generic[T]):
    """A value that may also be spread evenly over a range."""

    kinds = (*Value.kinds, "uniform")

    uniform: tuple[T, T] | None = Field(None, description="The least and the greatest value.")

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        bounds: Any = self.uniform
        if bounds and bounds[0] > bounds[1]:
            raise Mistake(["uniform"], "put the smaller value first")
        return self


class Quantity(Ranged[T], Generic[T, S]):
    """A value that may come from any of the distributions."""

    kinds = (*Ranged.kinds, "exponential", "normal", "lognormal")

    exponential: T | None = Field(None, description="The mean.")
    normal: S | None = None
    lognormal: S | None = None

    @model_validator(mode="after")
    def _check_mean(self) -> Self:
        if self.lognormal and not self.lognormal.mean:
            raise Mistake(["lognormal", "mean"], "it must be above zero")
        return self


class Names(Value[Name]):
    """A routing key for each message."""


class HeaderValues(Value[Plain]):
    """A header's value for each message."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        # Keys are read as text, but here `{choice: {1: 0.9}}` means the number.
        if isinstance(data, Mapping) and isinstance(choice := data.get("choice"), Mapping):
            return {**data, "choice": {_typed(key): weight for key, weight in choice.items()}}
        return super().expand(data)


def _typed(key: Any) -> Any:
    meant = scalar(key) if isinstance(key, str) else key
    return meant if type(meant) in (int, float, bool) else key


class Counts(Quantity[Count, CountSpread]):
    """A whole number for each message."""

    most: ClassVar[int] = 2**31

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        means = [spread.mean for spread in (self.normal, self.lognormal) if spread]
        stated = [self.constant, self.default, self.exponential, *means, *(self.uniform or self.choice or ())]
        if any(number is not None and number > self.most for number in stated):
            raise ValueError(f"the most that is allowed is {self.most:,}")
        return self


class Priorities(Counts):
    """A priority from 0 to 255 for each message."""

    most = HIGHEST_PRIORITY


class Sizes(Counts):
    """A body size in bytes for each message."""

    most = LARGEST_BODY

    constant: Bytes | None = None
    choice: dict[Bytes, Weight] | None = None
    default: Bytes | None = None
    uniform: tuple[Bytes, Bytes] | None = None
    exponential: Bytes | None = None
    normal: SizeSpread | None = None
    lognormal: SizeSpread | None = None


class Durations(Quantity[Micros, DurationSpread]):
    """A length of time for each message. In Python, its values are microseconds."""

    most: ClassVar[int] = LONGEST_US

    unit: Unit | None = Field(None, description="The unit of the numbers in `column`.")


class Lifetimes(Durations):
    """A length of time for each message, which for some is endless."""

    never: Share = Field(0, description="The share of messages for which the time never comes.")


class TimesOfDay(Ranged[TimeOfDay]):
    """A time of day for each message."""

    kinds = ("constant", "choice", "uniform")

    column: None = None


class Moments(Durations):
    """An instant for each message: a time since time zero, a column of times, or a time of day."""

    kinds = (*Durations.kinds, "time_of_day")

    time_of_day: TimesOfDay | None = Field(None, description="The next time that the clock shows this.")
    elapsed: bool | None = Field(None, description="The numbers in `column` are not Unix times.")

    @classmethod
    def expand(cls, data: Any) -> Any:
        if isinstance(data, str) and ":" in data:
            raise ValueError("write a time of day as {time_of_day: 07:00}, and a time since time zero as 7h")
        return super().expand(data)


class Failures(Section):
    """Which attempts to handle a message fail."""

    probability: Share | None = Field(None, description="The chance that each attempt fails.")
    attempts: Counts | None = Field(None, description="How many attempts fail before one succeeds.")
    column: ColumnName | None = Field(None, description="How many attempts fail; true means all of them.")

    @classmethod
    def expand(cls, data: Any) -> Any:
        if isinstance(data, Real | str):
            return {"probability": int(data) if isinstance(data, bool) else data}
        return data

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.exactly_one("probability", "attempts", "column")
        return self
