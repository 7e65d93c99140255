"""Run unchanged pika code against the simulator: the `rabbitsim_broker` fixture, as context managers."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

# pytest imports this package on every run, so the rest waits until it is used.
if TYPE_CHECKING:
    from rabbitsim.testing.real import RealBroker
    from rabbitsim.testing.simulated import SimulatedBroker


@contextmanager
def simulated_broker(
    version: str = "4.2", profile: str | os.PathLike[str] = "ideal"
) -> Iterator[SimulatedBroker]:
    """Inside the block, every `pika.BlockingConnection` reaches a fresh simulator, and time is virtual."""
    from rabbitsim.testing.simulated import SimulatedBroker

    with SimulatedBroker.in_charge(version, profile) as broker:
        yield broker
        broker.settle()


@contextmanager
def real_broker(url: str, management: str | None = None) -> Iterator[RealBroker]:
    """Inside the block, every `pika.BlockingConnection` reaches a fresh virtual host of the broker at `url`."""
    from rabbitsim.testing.real import RealBroker

    with RealBroker.in_charge(url, management) as broker:
        yield broker
        broker.settle()
