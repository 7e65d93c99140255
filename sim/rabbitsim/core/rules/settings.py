"""The settings in force for a queue, from its arguments and its policy."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from rabbitsim.core.messages.envelope import Table
from rabbitsim.core.rules.arguments import lower_of, text_of
from rabbitsim.core.rules.options import QUORUM
from rabbitsim.core.rules.versions import Rules
from rabbitsim.core.time.clock import NEVER

DROP_HEAD: Final = "drop-head"
REJECT_PUBLISH: Final = "reject-publish"
REJECT_PUBLISH_DLX: Final = "reject-publish-dlx"


@final
@mypyc_attr(acyclic=True)
class Settings:
    """Limits that are not set are NEVER."""

    def __init__(self, queue_type: str, arguments: Table, policy: Table, rules: Rules) -> None:
        quorum = queue_type == QUORUM
        self.policy: Final = policy
        self.ttl_us: Final[i64] = _duration_us("x-message-ttl", arguments, policy)
        overruled = quorum and rules.quorum_policy_sets_expiry and "expires" in policy
        self.expires_us: Final[i64] = _duration_us("x-expires", {} if overruled else arguments, policy)
        self.consumer_timeout_us: Final[i64] = _duration_us("x-consumer-timeout", arguments, policy)
        self.max_length: Final[i64] = lower_of("x-max-length", arguments, policy, NEVER)
        self.max_bytes: Final[i64] = lower_of("x-max-length-bytes", arguments, policy, NEVER)
        self.limited: Final[bool] = self.max_length != NEVER or self.max_bytes != NEVER
        overflow = (
            (policy.get("overflow") if quorum else None)
            or text_of("x-overflow", arguments, policy)
            or DROP_HEAD
        )
        self.overflow: Final[str] = DROP_HEAD if quorum and overflow == REJECT_PUBLISH_DLX else overflow
        self.drops_head: Final[bool] = self.overflow == DROP_HEAD
        self.dead_letters_refusals: Final[bool] = self.overflow == REJECT_PUBLISH_DLX
        self.dead_letter_exchange: Final = text_of("x-dead-letter-exchange", arguments, policy)
        self.dead_letter_key: Final = text_of("x-dead-letter-routing-key", arguments, policy)
        self.at_least_once = False
        self.delivery_limit: i64 = NEVER
        self.delivery_limit_is_default = False
        self.requeues_last = False
        self.retry_type = "disabled"
        self.retry_min_us: i64 = 0
        self.retry_max_us: i64 = 0
        if quorum:
            self._read_quorum_settings(arguments, policy, rules)

    def _read_quorum_settings(self, arguments: Table, policy: Table, rules: Rules) -> None:
        strategy = text_of("x-dead-letter-strategy", arguments, policy)
        self.at_least_once = (
            strategy == "at-least-once" and not self.drops_head and self.dead_letter_exchange is not None
        )
        given = (arguments.get("x-delivery-limit"), policy.get("delivery-limit"))
        limits = [int(value) for value in given if isinstance(value, int) and not isinstance(value, bool)]
        if rules.delivery_limit_can_be_lifted:
            limits = [limit for limit in limits if limit >= 0] or [NEVER for _ in limits]
        self.delivery_limit_is_default = not limits
        limit: int = min(limits) if limits else rules.default_delivery_limit
        self.delivery_limit = max(0, min(limit, NEVER))
        unreadable = not limits and given[0] is not None  # no limit, but it counts as having one
        self.requeues_last = (
            self.delivery_limit == NEVER and rules.unlimited_requeue_goes_last and not unreadable
        )
        least_ms = lower_of("x-delayed-retry-min", arguments, policy, 0)
        if rules.has_delayed_retry and least_ms > 0:
            kind = policy.get("delayed-retry-type") or text_of("x-delayed-retry-type", arguments, policy)
            most_ms = lower_of("x-delayed-retry-max", arguments, policy, 0)
            self.retry_type = kind or "disabled"
            self.retry_min_us = 1000 * least_ms
            self.retry_max_us = 1000 * (most_ms if most_ms > 0 else least_ms)


def _duration_us(name: str, arguments: Table, policy: Table) -> i64:
    duration_ms = lower_of(name, arguments, policy, NEVER)
    return NEVER if duration_ms >= NEVER // 1000 else 1000 * max(duration_ms, 0)
