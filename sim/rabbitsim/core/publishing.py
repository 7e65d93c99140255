"""Reads what the broker interprets in a client's publish."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, Final

from mypy_extensions import i16, i32, i64

from rabbitsim.core.clock import NEVER
from rabbitsim.core.envelope import Envelope, Table
from rabbitsim.core.errors import PRECONDITION_FAILED, AmqpError
from rabbitsim.core.message import UNREADABLE_DELAY, UNSET, Message
from rabbitsim.core.tables import LONGEST_TTL_MS, integer_fault

if TYPE_CHECKING:
    from rabbitsim.core.connection import Connection

INTEGER: Final = re.compile(r"[+-]?[0-9]{1,255}")
FARTHEST_MS: Final = NEVER // 4000


def check_publish(envelope: Envelope, connection: Connection) -> None:
    size, largest = len(envelope.body), connection.node.rules.max_message_size
    if size > largest:
        raise AmqpError(
            PRECONDITION_FAILED, f"message size {size} is larger than configured max size {largest}"
        )
    user = envelope.properties.get("user_id")
    if user is not None and user != connection.user:
        reason = f"user_id property set to '{user}' but authenticated user was '{connection.user}'"
        raise AmqpError(PRECONDITION_FAILED, reason)
    expiration_ms(envelope.properties)


def new_message(envelope: Envelope, connection: Connection) -> Message:
    node, properties = connection.node, envelope.properties
    given = properties.get("priority")
    priority: i64 = UNSET if given is None else given
    delay = delay_ms(properties)
    expiration = expiration_ms(properties)
    now_us = node.clock.now_us
    # A client does not say when it wants the message; only `x-delay` shows it.
    due_us = now_us + 1000 * max(delay, 0)
    id = properties.get("message_id")
    number = node.ledger.new_message(
        now_us, due_us, priority, connection.number(), None if id is None else str(id)
    )
    message = Message(envelope, number, node.ledger.new_row(), i32(len(envelope.body)), i16(priority))
    message.delay_ms = delay
    message.expiration_ms = expiration
    message.traced = node.journal.has_room()
    return message


def expiration_ms(properties: Table) -> i64:
    text = properties.get("expiration")
    if text is None:
        return UNSET
    is_integer = isinstance(text, str) and INTEGER.fullmatch(text) is not None
    fault = integer_fault(int(text), 0, LONGEST_TTL_MS) if is_integer else "no_integer"
    if fault is not None:
        raise AmqpError(PRECONDITION_FAILED, f"invalid expiration '{text}': {fault}")
    return int(text)


def delay_ms(properties: Table) -> i64:
    """The `x-delay` header as the plugin reads it, or 0."""
    headers = properties.get("headers")
    value = headers.get("x-delay") if headers else None
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    if isinstance(value, str):
        if INTEGER.fullmatch(value) is None:
            return UNREADABLE_DELAY
    elif isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        return 0
    whole: int = int(value)
    return max(-FARTHEST_MS, min(whole, FARTHEST_MS))
