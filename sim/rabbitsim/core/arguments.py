"""Queue arguments and policy keys: one table of what they take and which queue types have them."""

from __future__ import annotations

from typing import Final, final

from rabbitsim.core.clock import NEVER
from rabbitsim.core.envelope import Table
from rabbitsim.core.errors import NOT_IMPLEMENTED, PRECONDITION_FAILED, AmqpError, named
from rabbitsim.core.tables import LONGEST_TTL_MS, choice_fault, integer_fault, type_name
from rabbitsim.core.versions import Rules

CLASSIC: Final = "classic"
QUORUM: Final = "quorum"
STREAM: Final = "stream"
LARGEST: Final = 2**64


@final
class Option:
    """An argument, named without its `x-`. `kind` is int, text, bool, any, or the choices joined by `|`."""

    def __init__(
        self, kind: str, types: str, least: int = 0, most: int = LARGEST, compared: bool = True
    ) -> None:
        self.kind = kind
        self.queue_types = types.split()
        self.least = least
        self.most = most
        self.compared = compared  # checked on declare, and compared on redeclare

    def fault(self, value: object) -> str | None:
        if self.kind == "int":
            return integer_fault(value, self.least, self.most)
        if self.kind in ("text", "bool"):
            wanted = "longstr" if self.kind == "text" else "bool"
            return None if type_name(value) == wanted else f"expected {wanted}, got {type_name(value)}"
        return None if self.kind == "any" else choice_fault(value, self.kind.split("|"))


BOTH: Final = "classic quorum"
OPTIONS: Final = {
    "expires": Option("int", BOTH, 1, LONGEST_TTL_MS),
    "message-ttl": Option("int", BOTH, 0, LONGEST_TTL_MS),
    "dead-letter-exchange": Option("text", BOTH),
    "dead-letter-routing-key": Option("text", BOTH),
    "dead-letter-strategy": Option("at-most-once|at-least-once", QUORUM),
    "max-length": Option("int", BOTH),
    "max-length-bytes": Option("int", BOTH),
    "max-in-memory-length": Option("int", QUORUM),
    "max-in-memory-bytes": Option("int", QUORUM),
    "max-priority": Option("int", CLASSIC, 0, 255),
    "overflow": Option("drop-head|reject-publish|reject-publish-dlx", BOTH),
    "queue-mode": Option("default|lazy", CLASSIC),
    "queue-version": Option("int", CLASSIC, 1, 2),
    "single-active-consumer": Option("bool", BOTH),
    "queue-type": Option("classic|quorum|stream", BOTH),
    "quorum-initial-group-size": Option("int", QUORUM, 1),
    "max-age": Option("text", STREAM),
    "stream-max-segment-size-bytes": Option("int", STREAM),
    "stream-filter-size-bytes": Option("int", STREAM),
    "initial-cluster-size": Option("int", STREAM, 1),
    "queue-leader-locator": Option("client-local|balanced|random|least-leaders", BOTH),
    "queue-master-locator": Option("any", CLASSIC, compared=False),
    "delivery-limit": Option("int", QUORUM, -LARGEST, compared=False),
}
DELAYED_RETRY_OPTIONS: Final = {
    "delayed-retry-type": Option("disabled|all|failed|returned", QUORUM, compared=False),
    "delayed-retry-min": Option("int", QUORUM, compared=False),
    "delayed-retry-max": Option("int", QUORUM, compared=False),
}


def option_for(key: str, rules: Rules) -> Option | None:
    option = OPTIONS.get(key)
    return DELAYED_RETRY_OPTIONS.get(key) if option is None and rules.has_delayed_retry else option


def compared_arguments(one: Table, other: Table) -> list[str]:
    """The names in either table that a redeclare must repeat."""
    known = [(name, OPTIONS.get(name[2:])) for name in {**one, **other} if name.startswith("x-")]
    return [name for name, option in known if option is not None and option.compared]


def check_arguments(queue: str, arguments: Table) -> None:
    """Refuse values that no queue type takes."""
    for name in compared_arguments(arguments, arguments):
        fault = OPTIONS[name[2:]].fault(arguments[name])
        if name == "x-dead-letter-routing-key" and "x-dead-letter-exchange" not in arguments:
            fault = "routing_key_but_no_dlx_defined"
        if fault is not None:
            raise AmqpError(PRECONDITION_FAILED, f"invalid arg '{name}' for {named('queue', queue)}: {fault}")


def checked_queue_type(queue: str, arguments: Table, rules: Rules) -> str:
    """The type of a new queue, after refusing the arguments of other types."""
    queue_type: str = arguments.get("x-queue-type", CLASSIC)
    if queue_type == STREAM:
        raise AmqpError(
            NOT_IMPLEMENTED, f"{named('queue', queue)} is a stream, which rabbitsim does not model"
        )
    for name in arguments:
        option = option_for(name[2:], rules) if name.startswith("x-") else None
        if option is not None and queue_type not in option.queue_types:
            reason = (
                f"invalid arg '{name}' for {named('queue', queue)} of queue type rabbit_{queue_type}_queue"
            )
            raise AmqpError(PRECONDITION_FAILED, reason)
    return queue_type


def lower_of(key: str, arguments: Table, policy: Table, default: int) -> int:
    """For limits, the lower of the argument and the policy holds."""
    lowest: int | None = None
    for value in (arguments.get("x-" + key), policy.get(key)):
        if isinstance(value, int) and not isinstance(value, bool) and (lowest is None or value < lowest):
            lowest = value
    return default if lowest is None else max(-1, min(lowest, NEVER // 1000))


def text_of(key: str, arguments: Table, policy: Table) -> str | None:
    """For everything else, the argument wins."""
    value = arguments.get("x-" + key, policy.get(key))
    return value if isinstance(value, str) else None
