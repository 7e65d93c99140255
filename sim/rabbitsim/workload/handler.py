"""A scripted consumer's own code: how long each attempt takes, and whether it fails."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.workload.chains import Chains
from rabbitsim.workload.distributions import Distribution, next_seed, share

# Each use of an attempt's seed scrambles it with a number of its own.
FAILURE: Final = 1
JITTER: Final = 2


class Handler:
    """`salt` tells this consumer's draws from those of others."""

    def __init__(
        self,
        salt: i64,
        service_us: Distribution,
        failure_chance: float,
        failing_attempts: Distribution | None,
    ) -> None:
        self._salt: Final = salt
        self.service_us: Final = service_us
        self._failure_chance: Final = failure_chance
        self._failing_attempts: Final = failing_attempts
        self.can_fail: Final[bool] = failure_chance > 0.0 or failing_attempts is not None
        self._failures_left: Final[dict[int, int]] = {}  # by message, once it has failed

    def attempt(self, seed: i64, number: i64) -> i64:
        """The seed of an attempt at a copy. The copy keeps it, so that the next attempt is another."""
        return next_seed(seed ^ self._salt)

    def fails(self, attempt: i64, number: i64, origin: i64) -> bool:
        """Ask once for each attempt that is finished. A trace's row is that of the first ancestor, `origin`."""
        seed = next_seed(attempt ^ FAILURE)
        if self._failing_attempts is None:
            return share(seed) < self._failure_chance
        left = self._failures_left.get(number)
        if left is None:
            left = self._failing_attempts.draw(seed, origin)
        if left > 0:
            self._failures_left[number] = left - 1
        return left > 0


@final
class RepeatableHandler(Handler):
    """Draws by how often it has met the message, which a consumer on a real broker can also tell."""

    def __init__(
        self,
        salt: i64,
        service_us: Distribution,
        failure_chance: float,
        failing_attempts: Distribution | None,
        chains: Chains,
    ) -> None:
        super().__init__(salt, service_us, failure_chance, failing_attempts)
        self._chains: Final = chains
        self._seeds: Final[dict[int, int]] = {}

    def attempt(self, seed: i64, number: i64) -> i64:
        attempt = super().attempt(self._seeds.get(number, self._chains.seed(number)), number)
        self._seeds[number] = attempt
        return attempt
