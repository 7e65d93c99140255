"""Tables of what queue arguments, consumer arguments and policy keys take, and which queue types have them."""

from __future__ import annotations

from typing import Final, final

from rabbitsim.core.rules.tables import LONGEST_TTL_MS, choice_fault, integer_fault, type_name
from rabbitsim.core.rules.versions import VERSIONS, Rules

CLASSIC: Final = "classic"
QUORUM: Final = "quorum"
STREAM: Final = "stream"
BOTH: Final = "classic quorum"
LARGEST: Final = 2**64
OVERFLOWS: Final = "drop-head|reject-publish|reject-publish-dlx"
STRATEGIES: Final = "at-most-once|at-least-once"
LOCATORS: Final = "client-local|balanced|random|least-leaders"
MASTER_LOCATORS: Final = "client-local|min-masters|random"
# Valid only while the federation, sharding or deduplication plugin is enabled.
PLUGIN_POLICY_KEYS: Final = [
    "federation-upstream",
    "federation-upstream-set",
    "shards-per-node",
    "routing-key",
    "x-message-deduplication",
    "x-cache-size",
    "x-cache-ttl",
    "x-cache-persistence",
]


@final
class Option:
    """`kind` is int, text, bool, any, or the choices joined by `|`."""

    def __init__(self, kind: str, types: str, least: int = 0, most: int = LARGEST) -> None:
        self.kind: Final = kind
        self.queue_types: Final = types.split()
        self.least: Final = least
        self.most: Final = most

    def fault(self, value: object) -> str | None:
        if self.kind == "int":
            return integer_fault(value, self.least, self.most)
        if self.kind in ("text", "bool"):
            wanted = "longstr" if self.kind == "text" else "bool"
            return None if type_name(value) == wanted else f"expected {wanted}, got {type_name(value)}"
        return None if self.kind == "any" else choice_fault(value, self.kind.split("|"))


def _shared_options() -> dict[str, Option]:
    return {
        "dead-letter-exchange": Option("text", BOTH),
        "dead-letter-routing-key": Option("text", BOTH),
        "dead-letter-strategy": Option(STRATEGIES, QUORUM),
        "max-length": Option("int", BOTH),
        "max-length-bytes": Option("int", BOTH),
        "max-in-memory-length": Option("int", QUORUM),
        "max-in-memory-bytes": Option("int", QUORUM),
        "overflow": Option(OVERFLOWS, BOTH),
        "queue-mode": Option("default|lazy", CLASSIC),
        "max-age": Option("text", STREAM),
        "stream-max-segment-size-bytes": Option("int", STREAM),
        "initial-cluster-size": Option("int", STREAM),
    }


def _queue_arguments(rules: Rules) -> dict[str, Option]:
    options = _shared_options()
    options["expires"] = Option("int", BOTH, 1, LONGEST_TTL_MS)
    options["message-ttl"] = Option("int", BOTH, 0, LONGEST_TTL_MS)
    options["max-priority"] = Option("int", CLASSIC, 0, 255)
    options["queue-version"] = Option("int", CLASSIC, rules.oldest_queue_version, 2)
    options["single-active-consumer"] = Option("bool", BOTH)
    options["queue-type"] = Option("classic|quorum|stream", BOTH)
    options["quorum-initial-group-size"] = Option("int", QUORUM, 1)
    options["delivery-limit"] = Option("any", QUORUM)
    options["queue-master-locator"] = Option("any", CLASSIC)
    options["queue-leader-locator"] = (
        Option(LOCATORS + "|min-masters", BOTH) if rules.locators_are_merged else Option(LOCATORS, QUORUM)
    )
    if not rules.checks_queue_mode:
        options["queue-mode"] = Option("any", CLASSIC)
    if rules.knows_stream_filter_size:
        options["stream-filter-size-bytes"] = Option("int", STREAM)
    if rules.queues_time_consumers_out:
        options["consumer-timeout"] = options["consumer-disconnected-timeout"] = Option("int", QUORUM)
    if rules.has_delayed_retry:
        for part in ("type", "min", "max"):
            options["delayed-retry-" + part] = Option("any", QUORUM)
    return {"x-" + key: option for key, option in options.items()}


def _consumer_arguments(rules: Rules) -> dict[str, Option]:
    options = {
        "x-priority": Option("int", BOTH, -(2**63), 2**63 - 1),
        "x-stream-offset": Option("any", STREAM),
    }
    if rules.has_mirroring_policies:
        options["x-cancel-on-ha-failover"] = Option("bool", CLASSIC)
    if rules.refuses_stream_filters:
        options["x-stream-filter"] = options["x-stream-match-unfiltered"] = Option("any", STREAM)
    if rules.queues_time_consumers_out:
        options["x-consumer-timeout"] = Option("int", QUORUM)
    return options


def _policy_keys(rules: Rules) -> dict[str, Option]:
    """Here the queue types are those that the key does not put off."""
    options = _shared_options()
    options["expires"] = Option("int", BOTH, 1)
    options["message-ttl"] = options["consumer-timeout"] = Option("int", BOTH)
    options["alternate-exchange"] = Option("text", BOTH)
    options["queue-version"] = Option("int", BOTH, 1, 2)
    options["stream-filter-size-bytes"] = Option("int", BOTH, 16, 255)
    options["target-group-size"] = Option("int", QUORUM, 1)
    options["delivery-limit"] = Option("int", QUORUM, -LARGEST if rules.delivery_limit_can_be_lifted else 0)
    options["queue-leader-locator"] = Option(LOCATORS, BOTH if rules.locators_are_merged else QUORUM)
    if rules.allows_master_locator:
        options["queue-master-locator"] = Option(
            LOCATORS + "|min-masters" if rules.locators_are_merged else MASTER_LOCATORS, CLASSIC
        )
    if rules.has_mirroring_policies:
        options["ha-mode"] = Option("all|exactly|nodes", CLASSIC)
        options["ha-params"] = Option("any", CLASSIC)
        options["ha-sync-mode"] = Option("automatic|manual", CLASSIC)
        options["ha-sync-batch-size"] = Option("int", BOTH, 1)
        for event in ("shutdown", "failure"):
            options["ha-promote-on-" + event] = Option("always|when-synced", CLASSIC)
    if rules.queues_time_consumers_out:
        options["consumer-disconnected-timeout"] = Option("int", BOTH)
    if rules.has_delayed_retry:
        options["delayed-retry-type"] = Option("disabled|all|failed|returned", BOTH)
        options["delayed-retry-min"] = options["delayed-retry-max"] = Option("int", BOTH, 1)
    return options


# By version.
QUEUE_ARGUMENTS: Final = {version: _queue_arguments(Rules(version)) for version in VERSIONS}
CONSUMER_ARGUMENTS: Final = {version: _consumer_arguments(Rules(version)) for version in VERSIONS}
POLICY_KEYS: Final = {version: _policy_keys(Rules(version)) for version in VERSIONS}
# What a node that was upgraded can still have in its policies, though it would refuse to set it.
RETIRED_POLICY_KEYS: Final = {
    version: {
        key: option
        for older in VERSIONS[:index]
        for key, option in POLICY_KEYS[older].items()
        if key not in POLICY_KEYS[version]
    }
    for index, version in enumerate(VERSIONS)
}
