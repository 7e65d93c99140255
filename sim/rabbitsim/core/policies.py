"""Policies: which are valid, and which one applies to a queue or an exchange."""

from __future__ import annotations

import re
from typing import Final, final

from rabbitsim.core.arguments import CLASSIC, QUORUM, STREAM, Option, option_for
from rabbitsim.core.envelope import Table
from rabbitsim.core.errors import PRECONDITION_FAILED, AmqpError
from rabbitsim.core.versions import Rules

EXCHANGE: Final = "exchange"
TARGETS: Final = {
    "all": [EXCHANGE, CLASSIC, QUORUM, STREAM],
    "exchanges": [EXCHANGE],
    "queues": [CLASSIC, QUORUM, STREAM],
    "classic_queues": [CLASSIC],
    "quorum_queues": [QUORUM],
    "streams": [STREAM],
}
EVERY_TYPE: Final = "classic quorum stream"
ARGUMENTS_ONLY: Final = ["max-priority", "queue-type", "single-active-consumer", "quorum-initial-group-size"]
POLICY_OPTIONS: Final = {
    "alternate-exchange": Option("text", EVERY_TYPE),
    "consumer-timeout": Option("int", EVERY_TYPE),
    "queue-version": Option("int", EVERY_TYPE, 1, 2),
    "target-group-size": Option("int", QUORUM, 1),
}
MIRRORING_KEYS: Final = [
    "ha-mode",
    "ha-params",
    "ha-sync-mode",
    "ha-sync-batch-size",
    "ha-promote-on-shutdown",
    "ha-promote-on-failure",
]
MIRRORING: Final = Option("any", CLASSIC)


@final
class Policy:
    def __init__(
        self, name: str, pattern: str, definition: Table, priority: int, apply_to: str, rules: Rules
    ) -> None:
        self.name = name
        self.pattern = pattern
        self.definition = definition
        self.priority = priority
        self.apply_to = apply_to
        if apply_to not in TARGETS:
            raise _invalid(name, f"apply-to '{apply_to}' is not one of {', '.join(TARGETS)}")
        if not definition:
            raise _invalid(name, "no policy provided")
        try:
            self._matcher = re.compile(pattern)
        except re.error as error:
            raise _invalid(name, f"the pattern {pattern!r} is not a regular expression: {error}") from None
        self._options: dict[str, Option] = {}
        for key, value in definition.items():
            option = _policy_option(key, rules)
            if option is None:
                raise _invalid(
                    name, f"'{key}' is not a recognised policy setting on RabbitMQ {rules.version}"
                )
            fault = option.fault(value)
            if fault is not None:
                raise _invalid(name, f"{value!r} is not a valid {key}: {fault}")
            self._options[key] = option

    def matches(self, name: str, kind: str) -> bool:
        """`kind` is a queue type or EXCHANGE."""
        return kind in TARGETS[self.apply_to] and self._matcher.search(name) is not None

    def unsupported_keys(self, kind: str) -> list[str]:
        """One of these makes the whole policy pass a queue by."""
        return [
            key
            for key, option in self._options.items()
            if kind != EXCHANGE and kind not in option.queue_types
        ]


def policy_for(policies: dict[str, Policy], name: str, kind: str) -> Policy | None:
    """Policies do not merge: only the one of highest priority applies."""
    best: Policy | None = None
    for policy in policies.values():
        higher = best is None or policy.priority > best.priority
        if higher and policy.matches(name, kind) and not policy.unsupported_keys(kind):
            best = policy
    return best


def _policy_option(key: str, rules: Rules) -> Option | None:
    if key in MIRRORING_KEYS:
        return MIRRORING if rules.has_mirroring_policies else None
    return None if key in ARGUMENTS_ONLY else POLICY_OPTIONS.get(key) or option_for(key, rules)


def _invalid(name: str, reason: str) -> AmqpError:
    return AmqpError(PRECONDITION_FAILED, f"invalid policy '{name}': {reason}")
