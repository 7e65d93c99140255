"""The kinds of single value in a scenario: how each is read, written back and shown to editors."""

import datetime
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from numbers import Integral, Real
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, WithJsonSchema

from rabbitsim.errors import InputError, suggestion
from rabbitsim.files.text import DEEPEST
from rabbitsim.files.yaml import SpelledFloat, SpelledInt, scalar
from rabbitsim.units import COLUMN_UNIT_US, UNIT_US, column_unit_named, duration_us, size_bytes

MOST_MESSAGES = 50_000_000
MOST_ENTRIES = 1000
"""In a list of which each entry costs a queue, or a table of random values."""
LONGEST_NAME_BYTES = 255
DAY_US = UNIT_US["d"]


def check_count(count: float) -> None:
    if count > MOST_MESSAGES:
        raise InputError(f"that makes {count:,.0f} messages, and the limit for a run is {MOST_MESSAGES:,}")


def text(value: Any) -> str:
    """A value that was meant as text, even if it looks like a number."""
    if isinstance(value, SpelledInt | SpelledFloat):
        return value.spelling
    if isinstance(value, bool) or not isinstance(value, str | Real):
        raise ValueError('expected text; put it in quotes, and write "" for none')
    return str(value)


def short_text(value: Any) -> str:
    name = text(value)
    if len(name.encode()) > LONGEST_NAME_BYTES:
        raise ValueError(f"AMQP allows at most {LONGEST_NAME_BYTES} bytes here")
    return name


def _number(value: Any) -> Any:
    if isinstance(value, str):
        value = int(value) if re.fullmatch("[0-9]{1,18}", value) else scalar(value)
    if isinstance(value, bool) or not (isinstance(value, Real) and value < 2**63 and not value <= -(2**63)):
        raise ValueError("expected a number, such as 8 or 1_000_000")
    return value


def _whole(value: Any) -> int:
    number = _number(value)
    if number != int(number):
        raise ValueError("expected a whole number")
    return int(number)


def _size(value: Any) -> Any:
    return size_bytes(value) if isinstance(value, str) and value[-1:].isalpha() else value


def _share(value: Any) -> Any:
    if isinstance(value, str) and value.endswith("%"):
        return _number(value[:-1].strip()) / 100
    return _number(value)


def _duration(value: Any) -> int:
    # In a file, 5000 is as likely to mean milliseconds as seconds.
    if isinstance(value, Real) and not isinstance(value, bool):
        return duration_us(str(value)) if value else 0
    return duration_us(value)


def _duration_text(micros: int) -> str:
    unit = next(unit for unit, size in reversed(UNIT_US.items()) if micros % size == 0)
    return f"{micros // UNIT_US[unit]}{unit}" if micros else "0s"


def _time_of_day(value: Any) -> int:
    found = re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?|24:00(?::00)?", str(value))
    if not found:
        raise ValueError("expected a time of day, such as 07:00 or 18:30:15")
    hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return ((hours * 60 + minutes) * 60 + seconds) * UNIT_US["s"] if found[1] else DAY_US


def _time_of_day_text(micros: int) -> str:
    minutes, seconds = divmod(micros // UNIT_US["s"], 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"


def _rate(value: Any) -> float:
    if value == 0:
        return 0.0
    amount, slash, period = (part.strip() for part in str(value).replace(" per ", "/").partition("/"))
    if not (slash and period):
        raise ValueError("a rate needs a unit, as in 500/s, 20/min or 1/5min")
    period_us = duration_us(f"1{period}" if period[0].isalpha() else period)
    count = _number(amount)
    if count < 0 or not period_us:
        raise ValueError("a rate is zero or more messages in a time above zero")
    return float(count * 1e6 / period_us)


def _rate_text(per_second: float) -> str:
    return f"{per_second!r}/s"


def plain(value: Any, depth: int = 0) -> Any:
    """A copy of `value` made only of what an AMQP field table can hold."""
    if depth > DEEPEST:
        raise ValueError(f"nesting is deeper than the limit of {DEEPEST} levels")
    if isinstance(value, Mapping):
        return {short_text(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if value is None or isinstance(value, bool | str | bytes | Decimal | datetime.date | datetime.timedelta):
        return value
    if isinstance(value, Integral) and -(2**63) <= int(value) < 2**63:
        return int(value)
    if isinstance(value, Real) and not isinstance(value, Integral) and math.isfinite(value):
        return float(value)
    raise ValueError("expected text, a number that fits in 64 bits, true, false, a list or a mapping")


def one_of(*choices: str) -> BeforeValidator:
    """Put beside a Literal, to answer a wrong word with the nearest right one."""

    def check(value: Any) -> Any:
        if not (isinstance(value, str) and value in choices):
            raise ValueError(f"unknown value. {suggestion(value, choices)}")
        return value

    return BeforeValidator(check)


def _with_unit(example: str) -> WithJsonSchema:
    """Text, or the number 0, which needs no unit."""
    return WithJsonSchema({"type": ["string", "integer"], "minimum": 0, "maximum": 0, "examples": [example]})


WHOLE = BeforeValidator(_whole)
_LOOSE_TEXT = WithJsonSchema({"type": ["string", "number"]})
_PERCENT = WithJsonSchema({"type": ["number", "string"]})

Text = Annotated[str, BeforeValidator(text), _LOOSE_TEXT]
Name = Annotated[str, BeforeValidator(short_text), _LOOSE_TEXT]
Whole = Annotated[int, WHOLE]
Number = Annotated[int | float, BeforeValidator(_number), WithJsonSchema({"type": "number"})]
Count = Annotated[int, Field(ge=0), WHOLE]
_SIZE = WithJsonSchema({"type": ["number", "string"], "examples": [200, "1kB"]})
Bytes = Annotated[Count, BeforeValidator(_size), _SIZE]
Weight = Annotated[float, Field(ge=0), BeforeValidator(_share), _PERCENT]
MeanBytes = Annotated[Weight, BeforeValidator(_size), _SIZE]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_share), _PERCENT]
Micros = Annotated[int, BeforeValidator(_duration), PlainSerializer(_duration_text), _with_unit("1h30min")]
TimeOfDay = Annotated[
    int, BeforeValidator(_time_of_day), PlainSerializer(_time_of_day_text), _with_unit("07:00")
]
PerSecond = Annotated[float, BeforeValidator(_rate), PlainSerializer(_rate_text), _with_unit("500/s")]
Unit = Annotated[str, AfterValidator(column_unit_named), WithJsonSchema({"enum": list(COLUMN_UNIT_US)})]
Plain = Annotated[Any, BeforeValidator(plain)]
PlainMapping = dict[Annotated[str, BeforeValidator(short_text)], Plain]

NodeNumber = Annotated[int, Field(ge=1), WHOLE]
