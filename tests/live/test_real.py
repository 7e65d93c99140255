"""On a disposable real node, if RABBITSIM_RABBITMQ_4_2 names an installation."""

import signal
import subprocess
import sys

import pytest

from conformance.nodes import installation_of, running
from live.plays import PLAYS, SCALE
from rabbitsim import InputError
from rabbitsim.calibration import load_scenario_for
from rabbitsim.live.address import parse_address
from rabbitsim.live.load import measure_load
from rabbitsim.live.node import RealNode
from rabbitsim.live.sandbox import Sandbox
from rabbitsim.live.verify.verification import verify
from rabbitsim.scenario import Scenario

WATERMARK_MB = 500


@pytest.fixture(scope="module")
def started():
    if (installation := installation_of("4.2")) is None:
        pytest.skip("RABBITSIM_RABBITMQ_4_2 is not set")
    with running(installation, config=f"vm_memory_high_watermark.absolute = {WATERMARK_MB}MB") as node:
        yield node


@pytest.fixture
def node(started):
    node = RealNode.inspect(parse_address(started.url, started.management))
    yield node
    assert [vhost["name"] for vhost in node.api.get("vhosts")] == ["/"]


@pytest.mark.parametrize("name", PLAYS)
def test_plays(node, name):
    keys, outcomes = PLAYS[name]
    report = verify(
        Scenario(broker={"profile": "ideal"}, **keys), node, SCALE / 4, print, lambda _: None
    ).report
    assert {name: count for name, count in report["outcomes"]["real"].items() if count} == outcomes
    assert report["outcomes"]["identical"]


def test_a_wrong_password(started):
    with pytest.raises(InputError, match="refused the login") as caught:
        RealNode.inspect(parse_address(started.url.replace(":guest@", ":hunter2@"), started.management))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_calibration(node, started, tmp_path, number):
    options = ["--url", started.url, "--management", started.management, "--out", tmp_path / "mine.yaml"]
    command = [sys.executable, "-m", "rabbitsim", "calibrate", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("round 1: classic"))
        process.send_signal(number)
        assert process.stderr.read().endswith("interrupted\n")
    assert not list(tmp_path.iterdir())


def test_the_guard_stops_a_load_before_the_alarm(node, started):
    load = {"mechanism": "direct", "count": 1_000_000, "queue_type": "quorum", "backlog_first": True}
    with pytest.raises(InputError, match="protect the broker"), Sandbox(node).opened(None) as box:
        measure_load(box, load_scenario_for(load))
    assert (
        "alarm"
        not in next(started.path("log").glob("*.log")).read_text().partition("Adding vhost 'rabbitsim")[2]
    )
