"""Run unchanged AMQP clients against the simulator: the `rabbitsim_broker` fixture, as context managers."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

# pytest imports this package on every run, so the rest waits until it is used.
if TYPE_CHECKING:
    from rabbitsim.live.address import Address
    from rabbitsim.testing.real import RealBroker
    from rabbitsim.testing.simulated import SimulatedBroker


class SimulatorOnly(NotImplementedError):
    """A test asked a real broker for what only the simulator can offer. pytest skips such a test."""


@contextmanager
def simulated_broker(
    version: str = "4.2",
    profile: str | os.PathLike[str] = "ideal",
    *,
    vhost: str = "/",
    nodes: int = 1,
    metadata_store: str | None = None,
) -> Iterator[SimulatedBroker]:
    """Inside the block, every AMQP client reaches a fresh simulator, and time is virtual."""
    from rabbitsim.testing.simulated import SimulatedBroker

    with SimulatedBroker.in_charge(
        version=version, profile=profile, vhost=vhost, nodes=nodes, metadata_store=metadata_store
    ) as broker:
        yield broker
        broker._conclude()


def real_broker(
    url: str, management: str | None = None, *, vhost: str = "/"
) -> AbstractContextManager[RealBroker]:
    """Inside the block, every AMQP client reaches a fresh virtual host of the broker at `url`."""
    __tracebackhide__ = True  # pytest shows the arguments of the frames that it prints
    from rabbitsim.live.address import parse_address

    return _real_broker(parse_address(url, management), vhost)


@contextmanager
def _real_broker(address: Address, vhost: str) -> Iterator[RealBroker]:
    from rabbitsim.live.node import RealNode
    from rabbitsim.live.sandbox import to_stderr
    from rabbitsim.testing.real import RealBroker, notice

    node = RealNode.inspect(address)
    to_stderr(notice(node))
    with RealBroker.in_charge(node, to_stderr, vhost) as broker:
        yield broker
        broker._conclude()
