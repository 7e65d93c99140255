"""When a loop of deliveries counts as endless."""

from typing import Final

# One message has come this often, or this many have failed while no copy ended.
ENDLESS_ATTEMPTS: Final = 100_000
STALLED_FAILURES: Final = 1_000_000
# The same for work that the broker takes away before it is done, each time after a whole timeout.
WASTED_ATTEMPTS: Final = 100


class EndlessLoop(Exception):
    """Stops a run between two events. The journal has the diagnosis."""
