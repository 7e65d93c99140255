"""Reads what the broker interprets in a client's publish."""

from __future__ import annotations

import math
import re
from datetime import datetime
from functools import lru_cache
from typing import Final

from mypy_extensions import i16, i32, i64

from rabbitsim.core.channels.base import BaseConnection
from rabbitsim.core.errors import PRECONDITION_FAILED, AmqpError
from rabbitsim.core.messages.envelope import REASONS, Death, Envelope, Keys, Table, address
from rabbitsim.core.messages.fields import Byte, Timestamp
from rabbitsim.core.messages.message import LONGEST_DELAY_MS, UNREADABLE_DELAY, UNSET, Message
from rabbitsim.core.rules.tables import LONGEST_TTL_MS, integer_fault
from rabbitsim.core.rules.versions import Rules
from rabbitsim.core.time.clock import NEVER

INTEGER: Final = re.compile(r"[+-]?[0-9]{1,255}")
LAST_TIME_S: Final = 253_402_300_800  # the end of the year 9999
FARTHEST_MS: Final = NEVER // 4000


def check_size(size: int, rules: Rules) -> None:
    if size > rules.max_message_size:
        reason = f"message size {size} is larger than configured max size {rules.max_message_size}"
        raise AmqpError(PRECONDITION_FAILED, reason)


def checked_envelope(
    exchange: str, routing_key: str, properties: Table, body: bytes, connection: BaseConnection
) -> Envelope:
    rules = connection.node.rules
    check_size(len(body), rules)
    user = properties.get("user_id")
    if user is not None and user != connection.user:
        reason = f"user_id property set to '{user}' but authenticated user was '{connection.user}'"
        raise AmqpError(PRECONDITION_FAILED, reason)
    headers: Table | None = properties.get("headers")
    keys = _shared_keys(routing_key)
    plain = _shared_table(*[item for item in properties.items() if item[0] != "headers"])
    if "expiration" in plain:
        plain = {**plain, "expiration": str(expiration_ms(plain))}
    if not rules.trusts_published_deaths or not headers or not isinstance(headers.get("x-death"), list):
        return address(exchange, keys, plain, headers, body, False)
    deaths = [death for entry in headers["x-death"] if (death := _published_death(entry)) is not None]
    headers = {**headers, "x-death": [death.table() for death in deaths]}
    envelope = address(exchange, keys, plain, headers, body, False)
    envelope.deaths = deaths
    return envelope


# Most of a client's messages have the same few keys and properties, and one copy for all stays in the cache.
@lru_cache(maxsize=1024)
def _shared_keys(routing_key: str) -> Keys:
    return (routing_key,)


@lru_cache(maxsize=1024)
def _shared_table(*items: tuple[str, object]) -> Table:
    return dict(items)


def _published_death(entry: object) -> Death | None:
    """None for an entry that is incomplete."""
    if not isinstance(entry, dict):
        return None
    queue, exchange, keys = entry.get("queue"), entry.get("exchange"), entry.get("routing-keys")
    time, count = entry.get("time"), entry.get("count")
    if isinstance(time, datetime):
        time = int(time.timestamp())
    if (
        not isinstance(queue, str)
        or not isinstance(exchange, str)
        or not isinstance(keys, list)
        or entry.get("reason") not in REASONS
        or not isinstance(time, int)
        or not isinstance(count, int)
        or not 0 <= time < LAST_TIME_S
        or abs(count) >= NEVER
    ):
        return None
    expiration = expiration_ms({"expiration": entry.get("original-expiration")})
    death = Death(
        queue, REASONS.index(entry["reason"]), exchange, [str(key) for key in keys], time, expiration
    )
    death.count = count
    return death


def new_message(envelope: Envelope, connection: BaseConnection) -> Message:
    node, properties = connection.node, envelope.plain
    given = properties.get("priority")
    priority: i64 = UNSET if given is None else given
    delay = delay_ms(envelope.own_headers)
    expiration = expiration_ms(properties)
    now_us = node.clock.now_us
    # A client does not say when it wants the message; only `x-delay` shows it.
    due_us = now_us + 1000 * max(delay, 0)
    id = properties.get("message_id")
    number = node.ledger.new_message(
        now_us,
        due_us,
        priority,
        connection.number(),
        i64(connection.namespace.number),
        None if id is None else str(id),
    )
    message = Message(envelope, number, node.ledger.new_row(), i32(len(envelope.body)), i16(priority))
    message.vhost = connection.namespace.number
    node.machine.adopt(message)
    message.delay_ms = delay
    message.expiration_ms = expiration
    message.traced = node.journal.has_room()
    return message


def expiration_ms(properties: Table) -> i64:
    text = properties.get("expiration")
    if text is None:
        return UNSET
    is_integer = isinstance(text, str) and INTEGER.fullmatch(text) is not None
    fault = (
        integer_fault(int(text), 0, LONGEST_TTL_MS)
        if is_integer
        else "no_integer: expected whole milliseconds"
    )
    if fault is not None:
        raise AmqpError(PRECONDITION_FAILED, f"invalid expiration '{text}': {fault}")
    return int(text)


def is_delayed(envelope: Envelope) -> bool:
    """Whether a delayed exchange would hold it."""
    delay = delay_ms(envelope.own_headers)
    return 0 < delay <= LONGEST_DELAY_MS or delay == UNREADABLE_DELAY


def delay_ms(headers: Table | None) -> i64:
    """The `x-delay` header as the plugin reads it, or 0."""
    value: object = 0 if headers is None else headers.get("x-delay", 0)
    if type(value) is int and -FARTHEST_MS < value < FARTHEST_MS:
        return value
    if value is None:
        return UNREADABLE_DELAY
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    if isinstance(value, str):
        if INTEGER.fullmatch(value) is None:
            return UNREADABLE_DELAY
    elif (
        isinstance(value, bool | Byte | Timestamp)
        or not isinstance(value, int | float)
        or not math.isfinite(value)
    ):
        return 0  # the plugin's list of number types lacks the signed byte
    whole: int = int(value)
    return max(-FARTHEST_MS, min(whole, FARTHEST_MS))
