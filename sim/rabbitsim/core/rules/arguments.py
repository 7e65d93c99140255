"""Checks the arguments of queues and consumers, and weighs them against a policy.

A `subject` is the queue as error texts name it.
"""

from __future__ import annotations

from rabbitsim.core.errors import INTERNAL_ERROR, NOT_IMPLEMENTED, PRECONDITION_FAILED, AmqpError
from rabbitsim.core.messages.envelope import Table
from rabbitsim.core.rules.options import (
    CLASSIC,
    CONSUMER_ARGUMENTS,
    MASTER_LOCATORS,
    QUEUE_ARGUMENTS,
    STREAM,
    Option,
)
from rabbitsim.core.rules.tables import choice_fault
from rabbitsim.core.rules.versions import Rules
from rabbitsim.core.time.clock import NEVER


def compared_arguments(queue_type: str, one: Table, other: Table, rules: Rules) -> list[str]:
    """The names in either table that a redeclare must repeat."""
    options = QUEUE_ARGUMENTS[rules.version]
    return [name for name in {**one, **other} if name in options and queue_type in options[name].queue_types]


def checked_queue_type(subject: str, arguments: Table, rules: Rules) -> str:
    """The type of a new queue, after refusing the arguments that it does not take."""
    options = QUEUE_ARGUMENTS[rules.version]
    queue_type = arguments.get("x-queue-type", CLASSIC)
    _refuse("x-queue-type", subject, options["x-queue-type"].fault(queue_type))
    if queue_type == STREAM:
        raise AmqpError(NOT_IMPLEMENTED, f"{subject} is a stream, which rabbitsim does not model")
    if "x-dead-letter-routing-key" in arguments and "x-dead-letter-exchange" not in arguments:
        _refuse("x-dead-letter-routing-key", subject, "routing_key_but_no_dlx_defined")
    _check(subject, queue_type, arguments, options)
    return str(queue_type)


def check_master_locator(subject: str, locator: object, rules: Rules, *, exclusive: bool) -> None:
    if not rules.allows_master_locator:
        raise AmqpError(
            INTERNAL_ERROR,
            f"Feature `queue_master_locator` is deprecated: on RabbitMQ {rules.version} "
            f"{subject} needs x-queue-leader-locator instead",
        )
    fault = choice_fault(locator, MASTER_LOCATORS.split("|"))
    if fault is not None and not exclusive and not rules.locators_are_merged:
        raise AmqpError(INTERNAL_ERROR, f"invalid arg 'x-queue-master-locator' for {subject}: {fault}")


def check_consumer_arguments(subject: str, queue_type: str, arguments: Table, rules: Rules) -> None:
    _check(subject, queue_type, arguments, CONSUMER_ARGUMENTS[rules.version])


def _check(subject: str, queue_type: str, arguments: Table, options: dict[str, Option]) -> None:
    for name, value in arguments.items():
        option = options.get(name)
        if option is None:
            continue
        if queue_type not in option.queue_types:
            reason = f"invalid arg '{name}' for {subject} of queue type rabbit_{queue_type}_queue"
            raise AmqpError(PRECONDITION_FAILED, reason)
        _refuse(name, subject, option.fault(value))


def _refuse(name: str, subject: str, fault: str | None) -> None:
    if fault is not None:
        raise AmqpError(PRECONDITION_FAILED, f"invalid arg '{name}' for {subject}: {fault}")


def lower_of(name: str, arguments: Table, policy: Table, default: int) -> int:
    """For limits, the lower of the argument and the policy holds. `name` is the argument's."""
    lowest: int | None = None
    for value in (arguments.get(name), _by_policy(name, policy)):
        if isinstance(value, int) and not isinstance(value, bool) and (lowest is None or value < lowest):
            lowest = value
    return default if lowest is None else max(-1, min(lowest, NEVER // 1000))


def text_of(name: str, arguments: Table, policy: Table) -> str | None:
    """For everything else, the argument wins."""
    value = arguments.get(name, _by_policy(name, policy))
    return value if isinstance(value, str) else None


def _by_policy(name: str, policy: Table) -> object:
    return policy.get(name.removeprefix("x-")) if policy else None
