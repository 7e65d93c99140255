import pytest

from rabbitsim import bench


@pytest.fixture(scope="session")
def report():
    """A real run of a part of each suite. Its times are whatever they are."""
    only = [
        "timer-uniform",
        "priority-10",
        "pika",
        *(f"orders/100/{name}" for name in ("rabbitsim-csv", "heapq")),
    ]
    return bench.run(only, size=100)
