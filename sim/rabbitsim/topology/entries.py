"""The shape of each kind of entry in a definitions file, with the defaults that a broker's import gives."""

import math
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from rabbitsim.core import POLICY_KEYS, QUEUE_ARGUMENTS
from rabbitsim.errors import shown
from rabbitsim.files.text import DEEPEST
from rabbitsim.topology.model import Binding, Exchange, Item, Policy, Queue
from rabbitsim.topology.remarks import Slip

Entry = dict[str, Any]

ARGUMENTS = tuple({name: None for names in QUEUE_ARGUMENTS.values() for name in names})
SECTIONS = ("exchanges", "queues", "bindings", "policies")
# Each key's type and default. One without a default is required.
_FIELDS: dict[str, dict[str, tuple[type, Any]]] = {
    "exchanges": {
        "name": (str, None),
        "type": (str, None),
        "durable": (bool, True),
        "auto_delete": (bool, False),
        "internal": (bool, False),
        "arguments": (dict, {}),
    },
    "queues": {
        "name": (str, None),
        "type": (str, ""),
        "durable": (bool, True),
        "auto_delete": (bool, False),
        "arguments": (dict, {}),
    },
    "bindings": {
        "source": (str, None),
        "destination": (str, None),
        "destination_type": (str, "queue"),
        "routing_key": (str, ""),
        "arguments": (dict, {}),
    },
    "policies": {
        "name": (str, None),
        "pattern": (str, None),
        "definition": (dict, None),
        "priority": (int, 0),
        "apply-to": (str, "all"),
    },
}
_FIELDS["operator_policies"] = _FIELDS["policies"]
_TYPE_NAMES = {str: "text", bool: "true or false", int: "a number", dict: "an object"}


class Malformed(ValueError):
    """An entry that no broker imports."""


def item_of(section: str, entry: Mapping[str, Any]) -> Item:
    """Raises `Malformed`."""
    full = _complete(section, entry)
    if section == "exchanges":
        return Exchange(**full)
    if section == "queues":
        del full["type"]  # as a broker does
        if full["arguments"].get("x-queue-type") == "undefined":  # as some brokers export it
            del full["arguments"]["x-queue-type"]
        return Queue(**full)
    if section == "bindings":
        return Binding(to_queue=full.pop("destination_type") == "queue", **full)
    return Policy(apply_to=full.pop("apply-to"), operator=section == "operator_policies", **full)


def table_of(value: Any) -> Any:
    """Erlang keeps some tables as lists of pairs, and `rabbitmqctl` writes them so."""
    if isinstance(value, list) and all(
        isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str) for pair in value
    ):
        return dict(value)
    return value


def _complete(section: str, entry: Mapping[str, Any]) -> Entry:
    """The entry with every key of its kind, and no others."""
    full = {}
    for key, (kind, default) in _FIELDS[section].items():
        value = table_of(entry.get(key)) if kind is dict else entry.get(key)
        if value is None:
            if default is None:
                raise Malformed(f"it has no `{key}`")
            value = default
        elif kind is int and type(value) is float:
            if not math.isfinite(value):
                raise Malformed(f"`{key}` must be a number that JSON can hold, and is {shown(value)}")
            value = int(value) if value.is_integer() else value
        elif type(value) is not kind:
            raise Malformed(f"`{key}` must be {_TYPE_NAMES[kind]}, and is {shown(value)}")
        elif kind is dict or (isinstance(value, str) and not value.isascii()):
            _check_value(key, value, 0)
        full[key] = dict(value) if isinstance(value, dict) else value
    if full.get("destination_type", "queue") not in ("queue", "exchange"):
        raise Malformed(
            f"`destination_type` must be queue or exchange, and is {shown(full['destination_type'])}"
        )
    return full


def _check_value(key: str, value: object, depth: int) -> None:
    if value is None:
        raise Malformed(f"`{key}` is null")
    if depth > DEEPEST:
        raise Malformed(f"`{key}` is nested more than {DEEPEST} deep")
    if isinstance(value, dict):
        for name, inner in value.items():
            _check_value(name, inner, depth + 1)
    elif isinstance(value, list):
        for inner in value:
            _check_value(key, inner, depth + 1)
    elif isinstance(value, str) and value.encode(errors="replace").decode() != value:
        raise Malformed(f"`{key}` is not valid Unicode")


def slips(section: str, entry: Mapping[str, Any]) -> Iterator[tuple[Slip, Entry]]:
    """What a broker would ignore or trip over, though the meaning of the entry is plain."""
    fields = _FIELDS[section]
    for key, value in entry.items():
        if key not in fields:
            if key != "vhost" and (meant := misspelling_of(key, (*fields, "vhost"))):
                yield "misspelt-key", {"key": key, "meant": meant}
        elif value is None and key != "type":
            yield "null-key", {"key": key}
    if section == "bindings" and "destination_type" not in entry:
        yield "no-destination-type", {}


@lru_cache(maxsize=1024)
def misspelling_of(key: str, known: tuple[str, ...]) -> str | None:
    near = get_close_matches(str(key)[:100].lower(), known, n=1, cutoff=0.85)
    return near[0] if near else None


def name_of(section: str, entry: Mapping[str, Any]) -> str:
    """The object that findings about the entry name. For a binding that is its destination."""
    name = entry.get("destination" if section == "bindings" else "name")
    return name if isinstance(name, str) else ""


def is_topology_key(key: str) -> bool:
    known = key in SECTIONS or any(key in fields for fields in _FIELDS.values())
    return known or key in ARGUMENTS or any(key in keys for keys in POLICY_KEYS.values())
