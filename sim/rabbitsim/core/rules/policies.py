"""Policies: which are valid, and which one applies to a queue or an exchange."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Final, final

from rabbitsim.core.errors import PRECONDITION_FAILED, AmqpError
from rabbitsim.core.messages.envelope import Table
from rabbitsim.core.rules.options import (
    BOTH,
    CLASSIC,
    PLUGIN_POLICY_KEYS,
    POLICY_KEYS,
    QUORUM,
    RETIRED_POLICY_KEYS,
    STREAM,
    Option,
)
from rabbitsim.core.rules.patterns import Pattern
from rabbitsim.core.rules.tables import integer_fault
from rabbitsim.core.rules.versions import Rules

EXCHANGE: Final = "exchange"
TARGETS: Final = {
    "all": [EXCHANGE, CLASSIC, QUORUM, STREAM],
    "exchanges": [EXCHANGE],
    "queues": [CLASSIC, QUORUM, STREAM],
    "classic_queues": [CLASSIC],
    "quorum_queues": [QUORUM],
    "streams": [STREAM],
}
AGE: Final = re.compile(r"0*[1-9][0-9]*[YMDhms]")
ANY_VALUE: Final = Option("any", BOTH)


def _operators(_: Any, operators: Any) -> Any:
    return operators


def _lower_limit(own: int, operators: int) -> int:
    """A negative limit is none."""
    return max(own, operators) if min(own, operators) < 0 else min(own, operators)


# The settings that an operator policy can have, and which value holds if the ordinary policy has one too.
OPERATOR_KEYS: Final[dict[str, Callable[[Any, Any], Any]]] = {
    "expires": min,
    "message-ttl": min,
    "max-length": min,
    "max-length-bytes": min,
    "max-in-memory-length": min,
    "max-in-memory-bytes": min,
    "delivery-limit": _lower_limit,
    "queue-version": _operators,
    "overflow": _operators,
    "target-group-size": max,
    "delayed-retry-type": _operators,
    "delayed-retry-min": max,
    "delayed-retry-max": min,
    "queue-master-locator": _operators,
    "ha-mode": _operators,
    "ha-params": _operators,
    "ha-sync-mode": _operators,
}


@final
class Policy:
    def __init__(
        self,
        name: str,
        pattern: str,
        definition: Table,
        priority: int | float,
        apply_to: str,
        rules: Rules,
        *,
        operator: bool = False,
        inherited: bool = False,
    ) -> None:
        """An `inherited` policy may have settings of other plugins and of older versions, which do nothing."""
        self.name: Final = name
        self.pattern: Final = pattern
        self.definition: Final = definition
        self.priority: Final = priority
        self.apply_to: Final = apply_to
        self.operator: Final = operator
        if apply_to not in TARGETS:
            raise _invalid(name, f"apply-to '{apply_to}' is not one of {', '.join(TARGETS)}")
        if not definition:
            raise _invalid(name, "no policy provided")
        if len(pattern.encode(errors="replace")) > rules.longest_pattern:
            raise _invalid(name, f"the pattern is longer than {rules.longest_pattern} bytes")
        try:
            self.matcher = Pattern(pattern, rules.pattern_step_limit)
        except ValueError as error:
            raise _invalid(name, f"the pattern {pattern!r} is not a regular expression: {error}") from None
        known, retired = POLICY_KEYS[rules.version], RETIRED_POLICY_KEYS[rules.version]
        self.retired_keys: Final = [key for key in definition if key in retired]
        self._options: Final[dict[str, Option]] = {}
        for key, value in definition.items():
            option = known.get(key)
            if option is None and inherited:
                # A retired setting still keeps the policy off the types of queue that never had it.
                option = ANY_VALUE if key in PLUGIN_POLICY_KEYS else retired.get(key)
            if option is None:
                raise _invalid(
                    name, f"'{key}' is not a recognised policy setting on RabbitMQ {rules.version}"
                )
            if operator and key not in OPERATOR_KEYS:
                raise _invalid(name, f"'{key}' is not a setting that an operator policy can have")
            fault = option.fault(value)
            if fault is not None:
                raise _invalid(name, f"{value!r} is not a valid {key}: {fault}")
            self._options[key] = option
        fault = _mirroring_fault(definition) or _retry_fault(definition)
        if "max-age" in definition and AGE.fullmatch(definition["max-age"]) is None:
            fault = f"{definition['max-age']!r} is not a valid max age, such as 7D"
        if fault is not None:
            raise _invalid(name, fault)
        self.identity: Final = (name, pattern, definition, priority, apply_to)

    def matches(self, name: str, kind: str) -> bool:
        """`kind` is a queue type or EXCHANGE."""
        return kind in TARGETS[self.apply_to] and self.matcher.finds(name)

    def unsupported_keys(self, kind: str) -> list[str]:
        """One of these makes the whole policy pass a queue by."""
        return [
            key
            for key, option in self._options.items()
            if kind != EXCHANGE and kind not in option.queue_types
        ]


class Policies(Mapping[str, Policy]):
    """The policies of a virtual host by name, in the order in which they were first set. A change makes a new one.

    They are indexed by the text that a name must contain. So a look-up costs the length of the name, plus the
    policies whose text it has; those with none, such as `.*`, are tried on every name.
    """

    def __init__(self, policies: Iterable[Policy] = ()) -> None:
        self._by_name: Final = {policy.name: policy for policy in policies}
        self._in_order: Final = list(self._by_name.values())
        self._by_literal: Final[dict[str, list[int]]] = {}
        for index, policy in enumerate(self._in_order):
            for literal in policy.matcher.literals:
                self._by_literal.setdefault(literal, []).append(index)
        self._lengths: Final = {len(literal) for literal in self._by_literal}

    def __getitem__(self, name: str) -> Policy:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def matching(self, name: str, kind: str) -> list[Policy]:
        """`kind` is a queue type or EXCHANGE."""
        found: set[int] = set()
        for length in self._lengths:
            for start in range(len(name) - length + 1 if length > 0 else 1):
                indexes = self._by_literal.get(name[start : start + length])
                if indexes is not None:
                    found.update(indexes)
        return [self._in_order[index] for index in sorted(found) if self._in_order[index].matches(name, kind)]

    def best(self, name: str, kind: str) -> Policy | None:
        """Policies do not merge: only the one of highest priority applies."""
        best: Policy | None = None
        for policy in self.matching(name, kind):
            if (best is None or policy.priority > best.priority) and not policy.unsupported_keys(kind):
                best = policy
        return best


def merged(policy: Policy | None, operator: Policy | None) -> Table:
    """An operator policy adds to the ordinary one."""
    definition = {} if policy is None else dict(policy.definition)
    for key, value in ({} if operator is None else operator.definition).items():
        definition[key] = OPERATOR_KEYS[key](definition[key], value) if key in definition else value
    return definition


def _mirroring_fault(definition: Table) -> str | None:
    mode, parameters = definition.get("ha-mode"), definition.get("ha-params")
    if mode == "all" and parameters is not None:
        return "ha-mode 'all' takes no ha-params"
    if mode == "exactly" and integer_fault(parameters, 1, 2**64) is not None:
        return "ha-mode 'exactly' needs a positive number as ha-params"
    if mode == "nodes" and not (isinstance(parameters, list) and parameters):
        return "ha-mode 'nodes' needs a list of nodes as ha-params"
    others = [key for key in definition if key.startswith("ha-")]
    return f"ha-mode must be specified to specify {others[0]}" if others and mode is None else None


def _retry_fault(definition: Table) -> str | None:
    kind, least = definition.get("delayed-retry-type", "disabled"), definition.get("delayed-retry-min")
    if least is None:
        return (
            None if kind == "disabled" else f"delayed-retry-min is required when delayed-retry-type is {kind}"
        )
    most = definition.get("delayed-retry-max", least)
    return (
        f"delayed-retry-max ({most}) must not be smaller than delayed-retry-min ({least})"
        if most < least
        else None
    )


def _invalid(name: str, reason: str) -> AmqpError:
    return AmqpError(PRECONDITION_FAILED, f"invalid policy '{name}': {reason}")
