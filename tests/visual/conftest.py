import pytest
from matplotlib.figure import Figure

import rabbitsim
from visual.cases import AWKWARD, SMALL_ORDERS, awkward_scenario


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()


@pytest.fixture(scope="session")
def orders():
    return rabbitsim.run("order-reminders", SMALL_ORDERS)


@pytest.fixture(scope="session")
def comparison():
    return rabbitsim.compare(
        "order-reminders", ["x-delay", "shared-ttl", {"poller": {"every": "5s"}}], SMALL_ORDERS
    )


@pytest.fixture(scope="session")
def reports(tmp_path_factory, comparison):
    """A folder of each kind, saved once, since drawing takes most of these tests' time."""
    folder = tmp_path_factory.mktemp("reports")
    rabbitsim.run(awkward_scenario()).save(folder / "run")
    comparison.save(folder / "compare")
    vary = {"consumers.worker.count": [1, 50], "description": AWKWARD[:2]}
    rabbitsim.sweep(awkward_scenario(), vary, replications=2, workers=1, out=folder / "sweep")
    return folder
