import json

import pytest
import yaml

from rabbitsim import InputError, plot_sweep
from rabbitsim.cli.main import main
from rabbitsim.study.sweeps import pool
from rabbitsim.study.sweeps.size import size
from rabbitsim.study.sweeps.sweep import sweep

COUNT = "consumers.clerk.count"


def burst(messages):
    """With n consumers the last message starts after (messages - 1) // n seconds, so a tenth as many are needed."""
    return {
        "broker": {"profile": "ideal"},
        "queues": {"work": {}},
        "publishers": {"app": {"routing_key": "work", "count": messages, "arrivals": "burst"}},
        "consumers": {"clerk": {"queue": "work", "prefetch": 1, "service": "1s"}},
        "expect": ["lateness.max < 10s"],
    }


@pytest.mark.parametrize(("messages", "least"), [(10, 1), (11, 2), (80, 8), (81, 9), (221, 23)])
def test_the_least_count_is_found(messages, least):
    sizing = size(burst(messages), COUNT, workers=1)
    assert sizing.value == least and len(sizing.frame) <= 10


def test_given_values_are_tried_from_the_least():
    assert size(burst(50), COUNT, [20, 4, 6, -1], workers=1).value == 6
    assert size(burst(50), COUNT, range(3, 1000), workers=1).value == 5
    assert size(burst(50), "consumers.clerk.service", ["1s", "200ms", "1ms"], workers=1).value == "200ms"
    unmet = size(burst(500), COUNT, range(1, 21), workers=1)
    assert (unmet.value, unmet.passed, unmet.frame[COUNT].max()) == (None, False, 20)


def test_the_search_ends_where_the_setting_does():
    sizing = size(burst(20), "consumers.clerk.prefetch", workers=1)
    assert sizing.value is None
    assert [(*each["settings"].values(), each["error"]) for each in sizing.table.points[-1:]] == [
        (65535, None)
    ]


def test_every_replication_must_pass(desk):
    frame = sweep(desk, {COUNT: range(1, 5)}, replications=4, workers=1)
    assert size(desk, COUNT, replications=4, workers=1).value == frame[COUNT][frame["passed"]].min()


def test_spare_cores_change_nothing(monkeypatch, performed):
    alone = size(burst(51), COUNT, workers=1)
    runs_alone, start = len(performed), pool.Pool.__init__
    monkeypatch.setattr(pool.Pool, "__init__", lambda self, _: start(self, 1) or setattr(self, "width", 4))
    assert size(burst(51), COUNT).to_dict() == alone.to_dict() and len(performed) > 2 * runs_alone


def test_bad_input():
    with pytest.raises(InputError, match="needs an `expect:` line"):
        size(burst(1) | {"expect": []}, COUNT, workers=1)
    with pytest.raises(InputError, match="Did you mean 'count'"):
        size(burst(1), "consumers.clerk.cout", workers=1)


def test_the_command(tmp_path, capsys):
    (tmp_path / "burst.yaml").write_text(yaml.safe_dump(burst(30)))
    words = ["size", str(tmp_path / "burst.yaml"), "--workers", "1", "--vary"]
    assert main([*words, COUNT, "--json"]) == 0 and json.loads(capsys.readouterr().out)["value"] == 3
    assert main([*words, COUNT]) == 0 and "is 3.\nWith 3 workers" in capsys.readouterr().out
    assert main([*words, f"{COUNT}=1,2"]) == 1


SCALED = {
    "broker": {"profile": "ideal"},
    "queues": {"work": {}},
    "publishers": {"app": {"routing_key": "work", "count": 120}},
    "consumers": {
        "clerk": {
            "queue": "work",
            "prefetch": 1,
            "service": "1s",
            "autoscale": {"min": 2, "max": 50, "backlog_per_worker": 10, "startup": "20s"},
        }
    },
    "expect": ["lateness.max < 35s"],
}
RULE, COST = "consumers.clerk.autoscale", "consumers.clerk.worker_seconds"


@pytest.mark.parametrize(
    ("key", "line", "least"), [("max", "< 35s", 6), ("min", "< 10s", 12), ("min", "< 1h", 0)]
)
def test_an_autoscalers_bounds_are_searched_within_each_other(key, line, least):
    sizing = size(SCALED | {"expect": [f"lateness.max {line}"]}, f"{RULE}.{key}", workers=1)
    assert sizing.value == least
    assert COST in sizing.to_dict()["chosen"]


def test_the_cheapest_value_that_passes():
    sizing = size(SCALED, f"{RULE}.backlog_per_worker", [5, 10, 20, 40], minimize=COST, workers=1)
    # Two workers do 40 messages while the others start. Six need 14 s for the rest, and three 27 s.
    assert sizing.value == sizing.to_dict()["value"] == 20
    assert sizing.frame[COST].tolist() == [24 * 24, 12 * 27, 6 * 34, 3 * 47]
    ax = plot_sweep(sizing.frame, "lateness.max", x=COST)
    assert {text.get_text(): text.xy for text in ax.texts}["20"] == (6 * 34, 33)


@pytest.mark.parametrize(
    ("values", "figure", "said"), [(None, COST, "list the values"), ([5], "consumers.clerk.cost", "has no")]
)
def test_mistakes_in_minimizing(values, figure, said):
    with pytest.raises(InputError, match=said):
        size(SCALED, f"{RULE}.backlog_per_worker", values, minimize=figure, workers=1)


def steady(arrivals, limit="2s", **publisher):
    """Each message is 50 ms of work."""
    return burst(1) | {
        "publishers": {"app": {"routing_key": "work", "arrivals": arrivals, **publisher}},
        "consumers": {"clerk": {"queue": "work", "prefetch": 1, "service": "50ms"}},
        "expect": [f"lateness.max < {limit}"],
    }


def test_an_answer_that_holds_only_because_the_traffic_stops_has_a_warning(tmp_path, capsys):
    path = tmp_path / "s.yaml"
    path.write_text(yaml.safe_dump(steady({"every": "9ms"}, count=1001)))
    assert main(["size", str(path), "--vary", COUNT, "--workers", "1"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "With 5 workers, 'clerk' is 100% busy" in text
    assert "holds only because the traffic stops after 9 s: 'clerk' gets 111%" in text and "7 workers" in text


def test_an_answer_with_a_reserve_or_for_a_burst_has_none():
    sizing = size(steady({"every": "20ms"}, "100ms", count=501), COUNT, workers=1)
    assert (sizing.value, sizing.warnings) == (3, [])
    assert sizing.to_dict()["utilization"]["clerk"]["busy"] == pytest.approx(2.5 / 3, rel=0.01)
    sizing = size(burst(50), COUNT, workers=1)
    assert (sizing.utilization["clerk"]["busy"], sizing.warnings) == (None, [])


def test_traffic_that_ends_on_its_peak_has_a_warning(tmp_path):
    (tmp_path / "r.csv").write_text("time,rate\n0,2\n10,2\n20,2\n30,40\n")
    sizing = size(steady({"rates": tmp_path / "r.csv"}, "20s"), COUNT, workers=1)
    assert sizing.value == 1 and "at the end, 'clerk' gets more work" in sizing.warnings[0]


def test_every_study_shows_the_notes_of_its_runs(tmp_path, capsys):
    rows = "".join(f"{60 * minute},{'' if 2 <= minute < 10 else 0.1}\n" for minute in range(12))
    (tmp_path / "r.csv").write_text("time,rate\n" + rows)
    path, note = tmp_path / "s.yaml", "r.csv has no value for 8 min"
    path.write_text(yaml.safe_dump(steady({"rates": "r.csv"}, delay="1s")))
    for command, *options in (
        ["size", "--vary", COUNT, "--workers", "1"],
        ["sweep", "--vary", f"{COUNT}=1,2", "--workers", "1"],
        ["compare", "--strategies", "ladder,shared-ttl"],
    ):
        main([command, str(path), *options])
        assert " ".join(capsys.readouterr().out.split()).count(note) == 1
        main([command, str(path), *options, "--json"])
        assert note in json.loads(capsys.readouterr().out)["notes"][0]
    assert note in repr(size(path, COUNT, workers=1))
    frame = sweep(path, {"publishers.app.arrivals.max_gap": ["1min", "1h"]}, workers=1, out=tmp_path / "out")
    assert [note in each for each in frame["notes"]] == [True, False]
    assert f"max_gap=1min: {note}" in (tmp_path / "out/report.html").read_text()
