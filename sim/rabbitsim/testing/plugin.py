"""The pytest plugin. pytest imports it on every run, so it imports the simulator only when a test asks."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from rabbitsim.errors import InputError

if TYPE_CHECKING:
    from rabbitsim.testing.real import RealBroker
    from rabbitsim.testing.simulated import SimulatedBroker

__tracebackhide__ = True

_FIXTURE = "rabbitsim_broker"
_BROKER: pytest.StashKey[SimulatedBroker | RealBroker] = pytest.StashKey()
_SETTINGS = ("version", "profile")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("rabbitsim")
    group.addoption(
        "--rabbitsim-version",
        metavar="VERSIONS",
        help="the RabbitMQ version that rabbitsim_broker simulates; 4.2,4.3 runs each test on both",
    )
    group.addoption(
        "--rabbitsim-url",
        metavar="URL",
        help="put this real broker behind rabbitsim_broker, with a fresh virtual host for each test",
    )
    group.addoption(
        "--rabbitsim-management",
        metavar="URL",
        help="that broker's management API (default: the same host, port 15672)",
    )
    parser.addini("rabbitsim_version", "the default for --rabbitsim-version", default="4.2")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "rabbitsim(version, profile): set up the rabbitsim_broker fixture")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if _FIXTURE not in metafunc.fixturenames:
        return
    versions = _versions(metafunc.definition)
    if len(versions) > 1 and not (metafunc.config.getoption("rabbitsim_url")):
        metafunc.parametrize("rabbitsim_version", versions)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """What a worker does with the test's last message counts too, and as a failure, not a teardown error."""
    yield
    if _BROKER in item.stash:
        item.stash[_BROKER].settle()


@pytest.fixture
def rabbitsim_version(request: pytest.FixtureRequest) -> str:
    """The RabbitMQ version that `rabbitsim_broker` simulates."""
    return _versions(request.node)[0]


@pytest.fixture
def rabbitsim_broker(
    request: pytest.FixtureRequest, rabbitsim_version: str
) -> Iterator[SimulatedBroker | RealBroker]:
    """A fresh broker on virtual time, which every `pika.BlockingConnection` reaches."""
    from rabbitsim.testing.simulated import SimulatedBroker

    settings = _settings(request.node)
    with SimulatedBroker.in_charge(rabbitsim_version, settings.get("profile", "ideal")) as broker:
        request.node.stash[_BROKER] = broker
        yield broker
        del request.node.stash[_BROKER]


def _settings(node: pytest.Item) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for marker in node.iter_markers("rabbitsim"):  # the closest first
        if marker.args or not marker.kwargs.keys() <= set(_SETTINGS):
            raise InputError(f"{node.nodeid}: the rabbitsim marker takes the keywords {', '.join(_SETTINGS)}")
        settings = {**marker.kwargs, **settings}
    return settings


def _versions(node: pytest.Item) -> list[str]:
    config = node.config
    default = config.getoption("rabbitsim_version") or config.getini("rabbitsim_version")
    chosen = _settings(node).get("version", default)
    versions = chosen if isinstance(chosen, list | tuple) else str(chosen).split(",")
    return [str(version).strip() for version in versions]
