"""Copies values across the boundary between user code and the core, refusing what AMQP could not carry."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from numbers import Integral, Real
from typing import Any, Final

from pika import exceptions
from pika.spec import BasicProperties

from rabbitsim.core import fields

_NUMBER_LIMITS: Final = {"delivery_mode": 255, "priority": 255, "timestamp": 2**64 - 1}
_NO_PROPERTIES: Final[dict[str, Any]] = vars(BasicProperties())
_LONG: Final = 2**63
_SURELY_LONG: Final = 2**60  # a bound that compiled code compares quickly
_SURELY_SHORT: Final = 63  # characters that fit in 255 bytes whatever they are


def short_string(value: object, what: str) -> str:
    if type(value) is str and len(value) <= _SURELY_SHORT:
        return value
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, bytes):
        value = value.decode("utf-8", "surrogateescape")
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, but got {value!r}")
    if len(encoded := value.encode("utf-8", "surrogateescape")) > 255:
        raise exceptions.ShortStringTooLong(encoded)
    return str(value)


def unsigned(value: object, limit: int, what: str) -> int:
    if type(value) is not int:
        if isinstance(value, Enum):
            value = value.value
        if not isinstance(value, Integral):
            raise TypeError(f"{what} must be an int, but got {value!r}")
        value = int(value)
    if not 0 <= value <= limit:
        raise ValueError(f"{what} must be from 0 to {limit}, but got {value}")
    return value


def body_bytes(body: object) -> bytes:
    if type(body) is bytes:
        return body
    if isinstance(body, str):
        return body.encode()
    if isinstance(body, bytes | bytearray | memoryview):
        return bytes(body)
    raise TypeError(f"body must be bytes or str, not {type(body).__name__}")


def table(entries: object) -> dict[str, Any]:
    """A deep copy of a field table."""
    if entries is None:
        return {}
    if type(entries) is not dict:
        if not isinstance(entries, Mapping):
            raise TypeError(f"headers and arguments must be a dict, but got {entries!r}")
        entries = dict(entries)
    return {short_string(key, "a table's key"): _field(value) for key, value in entries.items()}


def _field(value: object) -> Any:
    if type(value) is str or (type(value) is int and -_SURELY_LONG < value < _SURELY_LONG):
        return value
    if type(value) is fields.Long:  # the broker wrote it
        return int(value)
    if value is None or isinstance(value, bool | bytes | Decimal):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Mapping):
        return table(value)
    if isinstance(value, list):
        return [_field(item) for item in value]
    if isinstance(value, datetime):
        return (value.astimezone(UTC) if value.tzinfo else value).replace(microsecond=0, tzinfo=UTC)
    if isinstance(value, Integral):  # NumPy's too
        if -_LONG <= int(value) < _LONG:
            return int(value)
    elif isinstance(value, Real) and math.isfinite(value):
        return float(value)
    raise exceptions.UnsupportedAMQPFieldException([], value)


def core_properties(properties: object) -> dict[str, Any]:
    """What is set in `properties`."""
    result: dict[str, Any] = {}
    if properties is None:
        return result
    if type(properties) is not BasicProperties and not isinstance(properties, BasicProperties):
        raise TypeError(f"properties must be a pika.BasicProperties, but got {properties!r}")
    for name, value in properties.__dict__.items():
        if value is None:
            continue
        if name == "headers":
            result[name] = table(value)
        elif name in _NUMBER_LIMITS:
            result[name] = unsigned(value, _NUMBER_LIMITS[name], name)
        elif name in _NO_PROPERTIES:
            result[name] = short_string(value, name)
    return result


def pika_properties(plain: dict[str, Any], headers: dict[str, Any] | None) -> BasicProperties:
    result: BasicProperties = object.__new__(BasicProperties)  # its constructor takes three times as long
    own = result.__dict__ = _NO_PROPERTIES.copy()
    own.update(plain)
    if headers is not None:
        own["headers"] = table(headers)
    return result
