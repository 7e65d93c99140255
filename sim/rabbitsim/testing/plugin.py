"""The pytest plugin. pytest imports it on every run, so it imports the simulator only when a test asks.

It has no hook wrappers: each spelling of those is refused by some release of pluggy.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

from rabbitsim.errors import InputError
from rabbitsim.testing import SimulatorOnly

if TYPE_CHECKING:
    from rabbitsim.live.node import RealNode
    from rabbitsim.testing.exploring.trial import FaultTrial
    from rabbitsim.testing.real import RealBroker
    from rabbitsim.testing.simulated import SimulatedBroker

__tracebackhide__ = True
pytest_plugins = ["rabbitsim.testing.scenario_files"]

_FIXTURE = "rabbitsim_broker"
_BROKER: pytest.StashKey[SimulatedBroker | RealBroker] = pytest.StashKey()
_REAL_NODE: pytest.StashKey[RealNode] = pytest.StashKey()
_TRIAL: pytest.StashKey[FaultTrial] = pytest.StashKey()
_SETTINGS = ("version", "profile", "vhost", "nodes", "metadata_store", "explore", "seed")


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
    group.addoption(
        "--rabbitsim-fault",
        metavar="NAME",
        help="run the tests that have explore=True once, with the fault that a failure has named",
    )
    parser.addini("rabbitsim_version", "the default for --rabbitsim-version", default="4.2")
    parser.addini("rabbitsim_vhost", "the virtual host that rabbitsim_broker's methods look at", default="/")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"rabbitsim({', '.join(_SETTINGS)}): set up the rabbitsim_broker fixture"
    )


def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if (name := config.getoption("rabbitsim_fault")) is not None:
        from rabbitsim.testing.exploring.faults import Fault

        try:
            Fault.named(name)
        except InputError as error:
            raise pytest.UsageError(f"--rabbitsim-fault: {error}") from None
    if config.getoption("rabbitsim_url") is None:
        return
    from rabbitsim.live.address import parse_address
    from rabbitsim.live.node import RealNode
    from rabbitsim.testing.real import notice

    try:
        address = parse_address(config.getoption("rabbitsim_url"), config.getoption("rabbitsim_management"))
        node = config.stash[_REAL_NODE] = RealNode.inspect(address)
    except InputError as error:
        raise pytest.UsageError(f"--rabbitsim-url: {error}") from None
    _say(config, notice(node))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if _FIXTURE not in metafunc.fixturenames:
        return
    versions = _versions(metafunc.definition)
    if len(versions) > 1 and _REAL_NODE not in metafunc.config.stash:
        metafunc.parametrize("rabbitsim_version", versions)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    if _FIXTURE not in getattr(item, "fixturenames", ()) or _REAL_NODE in item.config.stash:
        return None
    settings = _settings(item)
    if not settings.get("explore"):
        return None
    from rabbitsim.testing.exploring.runs import explore

    explore(item, nextitem, _TRIAL, settings["explore"], settings.get("seed", 0))
    return True


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reports = terminalreporter.stats.get("passed", [])
    lines = [
        f"{r.nodeid}: {text}"
        for r in reports
        for name, text in r.user_properties
        if name == "rabbitsim explored"
    ]
    if lines:
        terminalreporter.section("rabbitsim explored")
        terminalreporter.line("\n".join(lines))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """The broker comes before the test's other fixtures, so that what they connect to is the broker."""
    names: list[str] = getattr(item, "fixturenames", [])
    if _FIXTURE in names:
        definitions = item._fixtureinfo.name2fixturedefs  # type: ignore[attr-defined]
        scopes = [definitions[name][-1].scope if name in definitions else "" for name in names]
        if scopes[names.index(_FIXTURE)] == "function":
            names.insert(scopes.index("function"), names.pop(names.index(_FIXTURE)))


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """What a worker does with the test's last message counts too, and as a failure, not a teardown error."""
    if _BROKER in item.stash:
        item.stash[_BROKER]._conclude()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    if call.when != "teardown" and call.excinfo is not None and call.excinfo.errisinstance(SimulatorOnly):
        reason = f"{item.name}: {call.excinfo.value}"
        call.excinfo = pytest.CallInfo.from_call(partial(pytest.skip, reason), call.when).excinfo


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item: pytest.Item) -> None:
    """A `monkeypatch` that outlives the broker puts back what it found, which was a virtual clock."""
    if _FIXTURE in getattr(item, "fixturenames", ()):
        from rabbitsim.virtual_time.boundary import restore_functions

        restore_functions()


@pytest.fixture
def rabbitsim_version(request: pytest.FixtureRequest) -> str:
    """The RabbitMQ version behind `rabbitsim_broker`."""
    versions = _versions(request.node)
    node = request.config.stash.get(_REAL_NODE, None)
    if node is not None and (node.series in versions or "version" not in _settings(request.node)):
        return node.series
    return versions[0]


@pytest.fixture
def rabbitsim_broker(
    request: pytest.FixtureRequest, rabbitsim_version: str
) -> Iterator[SimulatedBroker | RealBroker]:
    """A fresh broker on virtual time, which every AMQP client reaches."""
    with _in_charge(request, str(rabbitsim_version)) as broker:
        request.node.stash[_BROKER] = broker
        yield broker
        del request.node.stash[_BROKER]


def _in_charge(
    request: pytest.FixtureRequest, version: str
) -> AbstractContextManager[SimulatedBroker | RealBroker]:
    node = request.config.stash.get(_REAL_NODE, None)
    settings = {
        "vhost": request.config.getini("rabbitsim_vhost"),
        **_settings(request.node),
        "version": version,
    }
    explores, _ = settings.pop("explore", False), settings.pop("seed", 0)
    if _TRIAL in request.node.stash:
        from rabbitsim.testing.exploring.trial import BrokerOnTrial

        return BrokerOnTrial.in_charge(trial=request.node.stash[_TRIAL], **settings)
    if node is None:
        from rabbitsim.testing.simulated import SimulatedBroker

        return SimulatedBroker.in_charge(**settings)
    if version != node.series:
        pytest.skip(f"this test is for RabbitMQ {version}, and the broker is {node.version}")
    if explores:
        pytest.skip("this test explores faults, which only the simulator can make")
    if settings.get("nodes", 1) != 1 or settings.get("metadata_store"):
        pytest.skip("this test chooses its broker's nodes or metadata store, which only the simulator allows")
    from rabbitsim.testing.real import RealBroker

    return RealBroker.in_charge(node, partial(_say, request.config), settings["vhost"])


def _say(config: pytest.Config, text: str) -> None:
    if reporter := config.pluginmanager.get_plugin("terminalreporter"):
        reporter.write_line(text)


def _settings(node: pytest.Item) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for marker in node.iter_markers("rabbitsim"):  # the closest first
        if marker.args or not marker.kwargs.keys() <= set(_SETTINGS):
            raise InputError(f"{node.nodeid}: the rabbitsim marker takes the keywords {', '.join(_SETTINGS)}")
        settings = {**marker.kwargs, **settings}
    if not isinstance(budget := settings.get("explore", False), int) or budget < 0:
        raise InputError(f"{node.nodeid}: explore is True, or the most faults to try, not {budget!r}")
    return settings


def _versions(node: pytest.Item) -> list[str]:
    config = node.config
    default = config.getoption("rabbitsim_version") or config.getini("rabbitsim_version")
    chosen = _settings(node).get("version", default)
    versions = chosen if isinstance(chosen, list | tuple) else str(chosen).split(",")
    return [str(version).strip() for version in versions]
