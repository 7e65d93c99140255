import json
import runpy
import sys
from pathlib import Path

import pytest

from rabbitsim import InputError, bench
from rabbitsim.bench import orders
from rabbitsim.cli.main import main

ROOT = Path(__file__).resolve().parents[2]
TINY = ["bench", "--size=100", "--only=priority-1/100"]


def scaled(report, *factors):
    """With these times in place of each measurement's own."""
    measurements = [each.model_copy(update={"seconds": list(factors)}) for each in report.measurements]
    return report.model_copy(update={"measurements": measurements})


def test_the_frame_has_each_phase_with_its_latency_and_bytes(report):
    assert report.wrong_answers == {}
    timers = report.frame().query("suite == 'timer' and size == 100")
    assert set(zip(timers["subject"], timers["phase"], strict=True)) == {
        (subject, phase)
        for subject in ("rabbitsim", "heapq", "simpy")
        for phase in ("schedule", "hold", "fire")
    }
    assert ((timers["p50_ns"] <= timers["p99_ns"]) & (timers["p99_ns"] <= timers["worst_ns"])).all()
    assert timers.query("phase == 'schedule'")["bytes_each"].min() >= 16


@pytest.mark.skipif(sys.platform != "linux", reason="the bounds are Linux's")
def test_peak_memory_is_that_of_the_new_process(tmp_path):
    ballast = b"x" * 400_000_000
    figures = orders.Orders("orders", 10, tmp_path).probe("rabbitsim")["run"]
    assert 20 < figures["peak_mb"] < len(ballast) / 1e6


def test_a_saved_run_loads_again_and_has_a_plot_for_each_suite(report, tmp_path):
    report.save(tmp_path)
    assert bench.load(tmp_path) == report
    pictures = {path.stem: path.read_bytes()[:4] for path in tmp_path.glob("*.png")}
    assert pictures == dict.fromkeys(["timer", "priority", "end-to-end", "other"], b"\x89PNG")


def test_a_plot_shows_the_measured_rates(report):
    lines = {line.get_label(): list(line.get_ydata()) for line in report.plot("priority").axes[0].lines}
    rows = report.frame().query("suite == 'priority' and phase == 'push' and subject == 'heapq'")
    assert lines["heapq"] == list(rows["per_second"])
    with pytest.raises(InputError, match="Did you mean 'timer'"):
        report.plot("timers")


@pytest.mark.parametrize(
    ("now", "change"), [((2, 2.1), "slower"), ((0.5, 0.6), "faster"), ((1.06, 1.08), ""), ((1, 2, 3), "")]
)
def test_a_change_is_named_only_if_it_stands_out(report, now, change):
    changes = scaled(report, *now).compared_with(scaled(report, 0.95, 1, 1.05))
    assert len(changes) == len(report.measurements)
    assert set(changes["change"]) == {change}


def test_json_is_the_only_output(tmp_path, capsys):
    assert main([*TINY, "--json", "--out", str(tmp_path)]) == 0
    first = json.loads(capsys.readouterr().out)
    assert first == json.loads((tmp_path / "bench.json").read_text())
    assert first["format"] == 1
    assert {"python", "rabbitsim", "simpy"} <= set(first["versions"])
    assert first["machine"]["processor"]
    assert [goal["met"] for goal in first["goals"]] == [None]
    assert main([*TINY, "--json", "--compare", str(tmp_path / "bench.json")]) == 0
    assert len(json.loads(capsys.readouterr().out)["changes"]) == len(first["measurements"])


def test_the_tables_say_how_ours_is_driven_and_what_was_not_compared(report, tmp_path, capsys):
    (tmp_path / "earlier.json").write_text(json.dumps(report.to_dict()))
    assert main([*TINY, "--compare", str(tmp_path / "earlier.json")]) == 0
    printed = capsys.readouterr().out
    assert "compiled loop" in printed
    assert "nothing was compared" in printed
    assert ("This build is interpreted" in printed) != report.compiled


def test_goals_leaves_out_what_no_goal_rests_on():
    report = bench.run("priority-10", goals_only=True, size=100)
    assert {each.name for each in report.measurements} == {
        "priority-10/100/rabbitsim",
        "priority-10/100/heapq",
    }


@pytest.mark.parametrize(
    ("words", "content", "complaint"),
    [
        (["--only=timer-unifrom"], "", "Did you mean 'timer-uniform'"),
        (["--only=orders/1000000/heap"], "", "Did you mean 'orders/1000000/heapq'"),
        (["--size=5"], "", "from 100 to"),
        (["--out=file/below"], "", "not a folder"),
        (["--compare=absent"], "", "cannot read it"),
        (["--compare=file"], "{\n,", "line 2: not valid JSON"),
        (["--compare=file"], '{"format": 1, "published": 3}', "no measurements"),
        (["--compare=file"], '{"format": 2, "measurements": []}', "reads format 1"),
        (["--compare=file"], '{"format": 1, "measurements": []}', "required"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(words, content, complaint, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rabbitsim.bench.runner.Session", None)
    Path("file").write_text(content)
    assert main(["bench", *words]) == 2
    assert complaint in capsys.readouterr().err


def test_the_docs_take_their_figures_from_a_run(report, tmp_path):
    update = runpy.run_path(str(ROOT / "benchmarks" / "update_docs.py"))["update"]
    page, source = tmp_path / "docs" / "benchmarks.md", tmp_path / "bench.json"
    page.parent.mkdir()
    for name in ("docs/benchmarks.md", "README.md"):
        (tmp_path / name).write_bytes((ROOT / name).read_bytes())
    source.write_text(json.dumps(scaled(report, 7).to_dict()))
    update(source, page)
    once = page.read_text("utf-8")
    assert "| priority-10: speed against heapq, ours from a compiled loop | " in once
    assert (page.parent / "images" / "benchmarks.png").read_bytes()[:4] == b"\x89PNG"
    assert "## Method" in once
    assert "| A real pika client in the fixture | " in (tmp_path / "README.md").read_text("utf-8")
    update(source, page)
    assert page.read_text("utf-8") == once
