"""Keeps the user's policies away from what a strategy adds, and tells of those that still reach it.

A pattern such as `.*` also matches a wait queue, where a TTL ends delays early and `expires` deletes the queue.
Only one policy applies to an object, so one of higher priority that sets nothing of weight keeps the others away.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from rabbitsim.core import EXCHANGE, Policies
from rabbitsim.core import Policy as PolicyInForce
from rabbitsim.errors import shown
from rabbitsim.strategies.base import DoesNotApply, Strategy, literal, unused_names
from rabbitsim.topology import Exchange, Policy, Queue, Topology
from rabbitsim.units import format_duration
from rabbitsim.wording import counted, listed

KEEP_CLEAR = "delay.keep-clear"
# Every version takes it, in policies and operator policies, and no type of queue passes it by.
NO_SETTINGS = {"queue-version": 2}
_LONGEST_PATTERN_BYTES = 1000  # RabbitMQ 4.3 takes 1,024
_LIMITS = ("message-ttl", "expires", "max-length", "max-length-bytes")
_IN_QUEUES = (*_LIMITS, "overflow", "dead-letter-routing-key", "dead-letter-strategy")
_FEDERATION = ("federation-upstream", "federation-upstream-set")
_REMEDY = "If its owner agrees, give the strategy `clear_of: operator-policies`"


@dataclass
class Clearance:
    """Gathers, plan by plan, the policies that would reach what is added to `existing`."""

    existing: Topology
    in_force: tuple[Policies, Policies]
    """Its policies and its operator policies."""
    _effects: dict[PolicyInForce, dict[str, str]] = field(default_factory=dict)
    _kept_away: dict[tuple[bool, str], PolicyInForce] = field(default_factory=dict)
    _patterns: dict[bool, dict[str, None]] = field(default_factory=dict)

    @property
    def has_policies(self) -> bool:
        return bool(self.existing.policies or self.existing.operator_policies)

    @property
    def limits(self) -> list[str]:
        """What each policy that is left in force does to wait queues."""
        return [
            f"The {_named(policy)} {', and '.join(effects[key] for key in _LIMITS if key in effects)}."
            + f" {_REMEDY}." * policy.operator
            for policy, effects in self._effects.items()
        ]

    def admit(self, strategy: Strategy, added: Topology, pattern: str | None = None) -> None:
        """`pattern` covers all of `added`. It may raise `DoesNotApply`: an operator policy can delete queues."""
        if not self.has_policies:
            return
        items: list[Exchange | Queue] = [*added.exchanges.values(), *added.queues.values()]
        for item in items:
            if item.name in getattr(self.existing, item.section):
                continue
            for policy in self._reaching(item):
                if strategy.clear_of == "operator-policies" or (
                    strategy.clear_of == "policies" and not policy.operator
                ):
                    self._kept_away[policy.operator, policy.name] = policy
                    self._patterns.setdefault(policy.operator, {})[pattern or literal(item.name)] = None
                elif isinstance(item, Queue):
                    self._note(policy, item, refuse=strategy.clear_of != "nothing")

    def policies(self) -> Iterator[tuple[list[Policy], str]]:
        """The policies to add, and then the operator policies, each with a sentence on why."""
        for operator, patterns in self._patterns.items():
            others = self.existing.operator_policies if operator else self.existing.policies
            model = Policy(KEEP_CLEAR, "", NO_SETTINGS, 0, "queues" if operator else "all", operator)
            added = overriding(model, self._shortened(patterns), others)
            away = listed([policy.name for policy in self._kept_away.values() if policy.operator == operator])
            yield (
                added,
                f"The {_named(added[0])} is added, to keep {away} off the new queues and exchanges.",
            )

    def _reaching(self, item: Exchange | Queue) -> Iterator[PolicyInForce]:
        """Those that would change it now, or after an upgrade has removed the `ha-*` keys of some."""
        kind = EXCHANGE if isinstance(item, Exchange) else self.existing.queue_type(item)
        harmful = (*_FEDERATION, *(["alternate-exchange"] if kind == EXCHANGE else _IN_QUEUES))
        for policies in self.in_force:
            matching = policies.matching(item.name, kind)
            sure = [
                policy.priority
                for policy in matching
                if not (
                    policy.unsupported_keys(kind) or any(key.startswith("ha-") for key in policy.definition)
                )
            ]
            for policy in matching:
                if (
                    policy.priority >= max(sure, default=policy.priority)
                    and policy.definition.keys() & harmful
                ):
                    yield policy

    def _note(self, policy: PolicyInForce, queue: Queue, *, refuse: bool) -> None:
        for key in _LIMITS:
            value = policy.definition.get(key)
            if isinstance(value, int) and value < queue.arguments.get(f"x-{key}", value + 1):
                if key == "expires" and refuse:
                    raise DoesNotApply(
                        f"{_named(policy)} {_effect(key, value)}, with its messages. {_REMEDY}"
                    )
                self._effects.setdefault(policy, {})[key] = _effect(key, value)

    def _shortened(self, patterns: Collection[str]) -> Collection[str]:
        """With numbers left open, unless that would catch something of the user's."""
        loose = dict.fromkeys(re.sub("[0-9]+", "[0-9]+", each) for each in patterns)
        theirs = (*self.existing.queues, *self.existing.exchanges)
        return patterns if any(map(re.compile("|".join(loose)).fullmatch, theirs)) else loose


def overriding(model: Policy, patterns: Iterable[str], others: Mapping[str, Policy]) -> list[Policy]:
    """Policies like `model` that beat all `others` for these whole names. There are several if one is too long."""
    groups, room = [], 0
    for pattern in patterns:
        if (size := len(pattern.encode()) + 1) > room:
            groups.append([pattern])
            room = _LONGEST_PATTERN_BYTES - size
        else:
            groups[-1].append(pattern)
            room -= size
    priority = max((int(policy.priority) + 1 for policy in others.values()), default=0)
    names = unused_names(model.name, others)
    return [
        replace(model, name=next(names), pattern=f"^({'|'.join(each)})$", priority=priority)
        for each in groups
    ]


def _named(policy: Policy | PolicyInForce) -> str:
    return f"{'operator policy' if policy.operator else 'policy'} {shown(policy.name)}"


def _effect(key: str, value: int) -> str:
    if key == "message-ttl":
        return f"ends a stay in a wait queue after {format_duration(value / 1000)}, so longer delays can end early"
    if key == "expires":
        return f"deletes a wait queue after {format_duration(value / 1000)}"
    return f"limits each wait queue to {counted(value, 'message' if key == 'max-length' else 'byte')}"
