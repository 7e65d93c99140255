"""The delays that a consumer's retries can have. A strategy plans each of them before the run."""

import numpy as np

from rabbitsim.scenario.model import Scenario
from rabbitsim.scenario.sampling import Column, whole_ms
from rabbitsim.scenario.traffic import Traffic

FEWEST_VALUES = 1024
VALUES_FOR_EACH_RETRY = 8  # so that two retries seldom have the same delay only for want of another
MOST_VALUES = 16_000_000  # for all the delays of a consumer


def retry_delays(scenario: Scenario, consumer: str, traffic: Traffic) -> tuple[Column, Column]:
    """Where the delays of each retry begin, with their end after the last; and the delays in milliseconds.

    With jitter they are every millisecond of the range or, if that is many more than can be used, even steps.
    """
    retry = scenario.consumers[consumer].retry
    assert retry
    sharing = sum(bool(each.retry and each.retry.jitter) for each in scenario.consumers.values()) or 1
    expected = len(traffic) * traffic.work[consumer].failing_share / sharing
    most = max(FEWEST_VALUES, min(int(VALUES_FOR_EACH_RETRY * expected), MOST_VALUES // len(retry.delays_us)))
    parts = []
    for delay_us in retry.delays_us:
        width_us = 2 * retry.jitter * delay_us
        count = min(most, 1 + int(width_us // 1000))
        parts.append(delay_us + np.rint(width_us * ((np.arange(count) + 0.5) / count - 0.5)).astype(np.int64))
    return np.cumsum([0, *map(len, parts)]), whole_ms(np.concatenate(parts))
