import json

import pytest

from live.mocks import MB, PASSWORD
from rabbitsim.calibration import load_scenario_for
from rabbitsim.cli.main import main
from rabbitsim.live import calibrate
from rabbitsim.live.client_load import ClientLoad
from rabbitsim.live.load import LoadTrial, measure_load
from rabbitsim.live.node import RealNode
from rabbitsim.live.sandbox import Sandbox
from rabbitsim.profiles import load_profile
from rabbitsim.results.frame import messages_frame


@pytest.fixture
def brief(monkeypatch):
    """Two tiny loads, one of which needs the plugin."""
    for name, value in {"PROBE": 20, "FEWEST": 20, "MOST": 20, "DECLARES": {"quorum": 3}}.items():
        monkeypatch.setattr(calibrate, name, value)
    monkeypatch.setattr(calibrate, "LIGHT_LOADS", {})
    monkeypatch.setattr(calibrate, "LOADS", {name: calibrate.LOADS[name] for name in ("classic", "plugin")})


def test_it_writes_a_profile_that_says_what_was_not_measured(broker, brief, tmp_path, capsys):
    broker.has_plugin = False
    out, figures = tmp_path / "new/mine.yaml", tmp_path / "loads.jsonl"
    assert main(["calibrate", *broker.options, "--out", str(out), "--measurements", str(figures)]) == 0
    profile, reference = load_profile(out), load_profile("reference")
    assert (profile.name, profile.node.cores, profile.node.idle_mb, profile.node.watermark_mb) == (
        "mine",
        4,
        100,
        4100,
    )
    assert profile.plugin == reference.plugin
    assert "plugin.store_us" in profile.from_reference
    assert not {"channel.publish_us", "quorum.declare_us"} & set(profile.from_reference)
    names = [json.loads(line)["name"] for line in figures.read_text().splitlines()]
    assert names == ["declare quorum queues", "classic"]
    shown = "".join(capsys.readouterr())
    assert "no delay plugin" in shown
    assert PASSWORD not in shown + out.read_text() + figures.read_text()
    assert not broker.vhosts


def test_an_interruption_keeps_the_earlier_profile(broker, brief, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(calibrate, "measure_declares", interrupt)
    load_profile("reference").save(out := tmp_path / "mine.yaml")
    earlier = out.read_text()
    assert main(["calibrate", *broker.options, "--out", str(out)]) == 130
    assert [path.read_text() for path in tmp_path.iterdir()] == [earlier]
    assert not broker.vhosts


def test_an_unwritable_file_is_found_before_the_load(broker, tmp_path):
    assert main(["calibrate", *broker.options, "--out", str(tmp_path)]) == 2
    assert not broker.requests


def test_loads_fit_a_small_node_and_doubts_are_noted(broker, monkeypatch):
    counts, drains = [], iter(range(1000))

    def pretend(box, load):
        counts.append(load["count"])
        drain_s = 2 ** next(drains) if load.get("max_priority") == 255 else 1
        limit = "the client was busy" if load.get("persistent") is False else None
        return LoadTrial({"publish_s": 0.001, "drain_s": drain_s, "memory_growth_mb": 1}, limit)

    monkeypatch.setattr(calibrate, "_try", pretend)
    broker.figures["mem_limit"] = 500 * MB
    notes = calibrate.survey(RealNode.inspect(broker.address), print).notes
    assert max(counts) * calibrate.WORST_BYTES == 100 * MB
    assert len(notes) == 2
    assert "not the bottleneck in `classic, transient`" in notes[0]
    assert "No two runs of `255 priorities, backlog` agreed" in notes[1]


@pytest.mark.parametrize(
    "load",
    [
        {"mechanism": "plugin", "due_window_s": [0.2, 0.3], "rate": 2000, "max_priority": 10},
        {"mechanism": "queue-ttl", "delay_s": 0.2, "hops": 2, "size": 140_000, "persistent": False},
    ],
)
def test_the_load_client_sends_what_the_scenario_says(broker, load):
    scenario = load_scenario_for(load | {"count": 50})
    with Sandbox(RealNode.inspect(broker.address)).opened(None) as box:
        figures = measure_load(box, scenario).figures

    sent, meant = (
        broker.run_on_node(lambda: messages_frame(broker.node, None)),
        scenario.publishers["p"].trace,
    )
    assert sent["outcome"].tolist() == ["acked"] * 50
    assert sent["priority"].tolist() == meant["priority"].tolist()
    assert ((sent["started"] - sent["published"]) * 1000).round().ge(meant["delay_ms"]).all()
    assert 0 <= figures["lateness_p50_s"] <= figures["lateness_p100_s"]
    assert not broker.node.vhost().queues


@pytest.mark.parametrize(("waited_s", "complains"), [(0.01, True), (0.05, False)])
def test_a_client_that_hardly_waits_complains(waited_s, complains):
    meter = ClientLoad()
    for turn in range(1, 31):
        meter.add(waited_s if 10 < turn <= 20 else 0.09, turn / 10)
    assert (meter.complaint() is not None) == complains
