"""The delayed retry of quorum queues, from RabbitMQ 4.3."""

from typing import Self

from rabbitsim.core import QUORUM, Rules
from rabbitsim.errors import shown
from rabbitsim.strategies.base import DoesNotApply, Unrouted, literal, spelled, unused_names
from rabbitsim.strategies.job import Job
from rabbitsim.topology import Policy, Topology


class DelayedRetry(Unrouted):
    """The consumer rejects with requeue, and the queue itself holds the message back."""

    name = "delayed-retry"

    def runs_on(self, rules: Rules) -> bool:
        return rules.has_delayed_retry

    def fitted(self, job: Job) -> Self:
        if job.retry is None:
            raise DoesNotApply("it delays only what a consumer gives back, never a first delivery")
        if job.queues[0].declared.type != QUORUM:
            raise DoesNotApply(f"it needs a quorum queue, and {shown(job.queues[0].name)} is classic")
        delays_ms = _delays_ms(job)
        least_ms = max(delays_ms[0], 1)
        linear_ms = [min(least_ms * count, max(delays_ms)) for count in range(1, len(delays_ms) + 1)]
        if job.retry.jitter or delays_ms != linear_ms or not delays_ms[0]:
            example = ", ".join(spelled(least_ms * count) for count in (1, 2, 3, 3))
            raise DoesNotApply(f"its delays have no jitter and grow in even steps to a cap, as in {example}")
        return self

    def declare(self, job: Job, topology: Topology) -> None:
        first_ms, last_ms = _delays_ms(job)[0], _delays_ms(job)[-1]
        definition: dict[str, object] = {
            "delayed-retry-type": "failed",
            "delayed-retry-min": first_ms,
            "delayed-retry-max": last_ms,
        }
        # Policies do not merge, and an export changes none. So a new one repeats the one that applies now.
        queue, rank = job.queues[0].name, 0
        if old := job.vhost.policies.best(queue, QUORUM):
            kept = {key: value for key, value in old.definition.items() if key not in old.retired_keys}
            if kept == kept | definition:
                return
            definition, rank = kept | definition, int(old.priority) + 1
        name = next(unused_names(f"retry.{queue}", job.written.policies))
        topology.add(Policy(name, f"^{literal(queue)}$", definition, rank, "queues"))

    def instructions(self, job: Job) -> list[str]:
        return [
            "Answer a failure with basic.reject and requeue. basic.nack counts as no failure, and is not delayed.",
            f"After {len(_delays_ms(job))} retries (see the header `x-delivery-count`), reject without requeue.",
        ]


def _delays_ms(job: Job) -> list[int]:
    assert job.retry
    return [-(-delay_us // 1000) for delay_us in job.retry.delays_us]
