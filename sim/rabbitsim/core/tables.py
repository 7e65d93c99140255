"""Checks on the values of argument tables, with the broker's words for them."""

from __future__ import annotations

from datetime import datetime
from decimal import Decimal
from typing import Final

from rabbitsim.core.envelope import Table
from rabbitsim.core.errors import PRECONDITION_FAILED, AmqpError

LONGEST_TTL_MS: Final = 315_360_000_000
_TYPE_NAMES: Final[list[tuple[type, str]]] = [
    (bool, "bool"),
    (int, "long"),
    (str, "longstr"),
    (bytes, "binary"),
    (float, "double"),
    (Decimal, "decimal"),
    (datetime, "timestamp"),
    (list, "array"),
    (dict, "table"),
]


def type_name(value: object) -> str:
    for kind, name in _TYPE_NAMES:
        if isinstance(value, kind):
            return name
    return "void"


def same_value(one: object, other: object) -> bool:
    """Equality that does not take True for 1."""
    return one == other and isinstance(one, bool) == isinstance(other, bool)


def integer_fault(value: object, least: int, most: int) -> str | None:
    if isinstance(value, bool) or not isinstance(value, int):
        return f"expected integer, got {type_name(value)}"
    if value < least:
        return f"{{value_{'zero' if value == 0 else 'negative'},{value}}}"
    return f"{{value_too_large,{value}}}: the most is {most}" if value > most else None


def choice_fault(value: object, choices: list[str]) -> str | None:
    return None if value in choices else f"expected one of {', '.join(choices)}, got {value!r}"


def require_same_flag(name: str, received: object, current: object, subject: str) -> None:
    if received != current:
        raise _inequivalent(name, subject, f"'{_spelled(received)}'", f"'{_spelled(current)}'")


def require_same_argument(name: str, received: Table, current: Table, subject: str) -> None:
    new, old = received.get(name), current.get(name)
    if same_value(new, old):
        return
    if type_name(new) == type_name(old):
        require_same_flag(name, new, old, subject)
    raise _inequivalent(name, subject, _described(new), _described(old))


def _inequivalent(name: str, subject: str, received: str, current: str) -> AmqpError:
    reason = f"inequivalent arg '{name}' for {subject}: received {received} but current is {current}"
    return AmqpError(PRECONDITION_FAILED, reason)


def _spelled(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _described(value: object) -> str:
    return "none" if value is None else f"the value '{_spelled(value)}' of type '{type_name(value)}'"
