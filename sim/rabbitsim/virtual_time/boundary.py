"""Puts all the stand-ins in place."""

from collections.abc import Iterator
from contextlib import contextmanager

from rabbitsim.virtual_time import clocks, loops, native_clients, polling, sockets, threads
from rabbitsim.virtual_time.network import Network
from rabbitsim.virtual_time.patching import Functions, replaced

_FUNCTIONS = Functions(
    [*clocks.FUNCTIONS, *sockets.FUNCTIONS, *polling.FUNCTIONS, *loops.FUNCTIONS, *native_clients.FUNCTIONS]
)
_METHODS = [*threads.METHODS, *sockets.METHODS, *polling.METHODS, *loops.METHODS, *native_clients.METHODS]


@contextmanager
def taken_over(network: Network) -> Iterator[None]:
    """Inside the block, the caller and the threads that it starts take turns, and AMQP goes to `network`."""
    outer, Network.active = Network.active, network
    _FUNCTIONS.replace()
    try:
        with replaced(_METHODS), network.scheduler.in_charge():
            yield
    finally:
        Network.active = outer
        restore_functions()


def restore_functions() -> None:
    """Remove the stand-ins for functions, unless a broker still needs them."""
    if Network.active is None:
        _FUNCTIONS.restore()
