import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from scipy import stats

import rabbitsim
from rabbitsim import InputError
from rabbitsim.cli.main import main
from rabbitsim.simulation import runner
from rabbitsim.study.sweeps.axes import parse_axis
from rabbitsim.study.sweeps.sweep import sweep

COUNT = "consumers.clerk.count"


def test_each_run_is_the_scenario_with_its_settings_and_seed(desk):
    vary = {COUNT: np.array([1, 3]), "consumers.clerk.service": ["100ms", {"exponential": "200ms"}]}
    runs = sweep(desk, vary, replications=2, per_run=True, workers=1)
    assert runs[COUNT].tolist() == [1] * 4 + [3] * 4 and runs["replication"].tolist() == [0, 1] * 4
    assert runs["consumers.clerk.service"].unique().tolist() == ["100ms", "{exponential: 200ms}"]
    alone = rabbitsim.run(desk, {COUNT: 3, "consumers.clerk.service": {"exponential": "200ms"}, "seed": 8})
    assert runs.iloc[-1][["lateness.p99", "passed"]].tolist() == [
        alone.summary["lateness"]["p99"],
        alone.passed,
    ]


def test_intervals_are_students(desk):
    options = {"replications": 5, "confidence": 0.9, "workers": 1}
    values = sweep(desk, per_run=True, **options)["lateness.mean"]
    [point] = sweep(desk, **options).to_dict("records")
    expected = values.mean(), *stats.t.interval(0.9, 4, values.mean(), stats.sem(values))
    assert [point[f"lateness.mean{end}"] for end in ("", "_low", "_high")] == pytest.approx(expected)
    assert sweep(desk, workers=1)["lateness.mean_low"].isna().all()


def test_points_share_their_random_numbers(desk):
    runs = sweep(desk, {COUNT: [100, 200]}, replications=3, per_run=True, workers=1)
    durations = runs.pivot(index="replication", columns=COUNT, values="duration")
    assert durations[100].equals(durations[200]) and durations[100].is_unique


def test_the_warm_up_is_left_out_of_the_timings(desk):
    late = {"consumers.clerk.start": "5s", COUNT: 100}
    assert sweep(desk, overrides=late, workers=1)["lateness.max"][0] > 4
    assert sweep(desk, overrides=late, warmup="6s", workers=1)["lateness.max"][0] == 0


def test_all_cores_give_what_one_gives(desk):
    desk["publishers"]["table"] = {
        "routing_key": "work",
        "trace": pd.DataFrame({"at": [1, 2]}),
        "at": {"column": "at", "unit": "s"},
    }
    vary = {COUNT: [1, 2, -1], "broker.profile": ["ideal", "reference"]}
    assert_frame_equal(*(sweep(desk, vary, replications=2, workers=n) for n in (1, None)), check_exact=True)


def test_the_speed_of_the_machine_changes_nothing(desk, monkeypatch):
    # Long enough for the acknowledgement timeout to be checked soon after the last message.
    desk["publishers"]["app"]["delay"] = {"uniform": ["1min", "30min"]}
    frames = []
    for step_s in (1e-5, 1e3):
        monkeypatch.setattr(runner, "STEP_S", step_s)
        frames.append(sweep(desk, {"publishers.app.delay_with": ["ladder"]}, replications=3, workers=1))
    assert_frame_equal(*frames, check_exact=True)


def test_a_failed_point_leaves_the_others(desk):
    frame = sweep(desk, {COUNT: [-1, 2], "consumers.clerk.queue": ["work", "wrok"]}, workers=1)
    assert frame["error"].notna().tolist() == [True, True, False, True]
    assert frame["replications"].tolist() == [0, 0, 1, 0] and frame["outcomes.acked"][2] == 200
    assert "Did you mean 'work'" in frame["error"][3]


SCRIPT = """
import json, os, sys
import rabbitsim
from rabbitsim.strategies import register_strategy
from rabbitsim.strategies.clients import ConsumerHold

@register_strategy
class Mine(ConsumerHold):
    name = "mine"

@register_strategy
class Fatal(ConsumerHold):
    name = "fatal"

    def model_post_init(self, context):
        os._exit(9)

print("started")
vary = {"publishers.app.delay_with": ["mine", "fatal"]}
frame = rabbitsim.sweep(json.loads(sys.argv[1]), vary, overrides={"publishers.app.delay": "1s"}, workers=2)
print(frame["outcomes.acked"][0], frame["error"][1])
"""


def test_an_unguarded_script_with_its_own_strategies_survives_a_dying_worker(desk, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py", json.dumps(desk)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.stdout.startswith("started\n200.0 its worker died"), done.stderr


@pytest.mark.parametrize("kept", [False, True])
def test_an_interrupted_sweep_goes_on(desk, tmp_path, cache, performed, kept):
    def interrupt(share):
        if share >= 0.5:
            raise KeyboardInterrupt

    options = {"replications": 2, "workers": 1, "out": tmp_path / "out" if kept else None}
    with pytest.raises(KeyboardInterrupt):
        sweep(desk, {COUNT: [1, 2, 3]}, progress=interrupt, **options)
    [checkpoint] = (options["out"] or cache).iterdir()
    checkpoint.write_bytes(checkpoint.read_bytes()[:-20])  # the third of three runs was cut short
    performed.clear()
    resumed = sweep(desk, {COUNT: [1, 2, 3]}, **options)
    assert len(performed) == 4 and checkpoint.exists() == kept
    assert_frame_equal(resumed, sweep(desk, {COUNT: [1, 2, 3]}, replications=2, workers=1), check_exact=True)


def test_a_stored_run_with_an_impossible_figure_is_made_again(desk, tmp_path, performed):
    sweep(desk, workers=1, out=tmp_path / "out")
    checkpoint = tmp_path / "out/runs.jsonl"
    checkpoint.write_text(checkpoint.read_text().replace('"duration": ', '"duration": Infinity, "was": '))
    sweep(desk, workers=1, out=tmp_path / "out")
    assert len(performed) == 2


def test_no_result_of_other_inputs_is_used_again(traced, tmp_path, performed):
    def new_runs(**overrides):
        performed.clear()
        sweep(traced, overrides=overrides, workers=1, out=tmp_path / "out")
        return len(performed)

    assert [new_runs(), new_runs(), new_runs(seed=8), new_runs(until="1s"), new_runs()] == [1, 0, 1, 1, 0]
    trace = Path(traced["publishers"]["app"]["trace"])
    before = trace.stat()
    trace.write_text(trace.read_text().replace("4.9", "9.9"))
    os.utime(trace, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert new_runs() == 1
    definitions = tmp_path / "definitions.json"
    for queues in ([], [{"name": "other"}]):
        definitions.write_text(json.dumps({"queues": queues}))
        assert new_runs(definitions=definitions) == 1
    frames = [pd.DataFrame({"at": [*range(100), middle, *range(100)]}) for middle in (1, 1, 2)]
    assert [new_runs(**{"publishers.app.trace": frame}) for frame in frames] == [1, 0, 1]


def test_a_file_that_changes_meanwhile_is_not_mixed_in(traced):
    trace = Path(traced["publishers"]["app"]["trace"])
    frame = sweep(traced, {COUNT: [1, 2]}, workers=1, progress=lambda _: trace.write_text("at\n1\n"))
    assert frame["published"][0] == 50 and "changed during" in frame["error"][1]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"vary": {"consumers.clrk.count": [1, 2]}}, "Did you mean 'clerk'"),
        ({"vary": {COUNT: "1,2"}}, "must be a list"),
        ({"vary": {COUNT: []}}, "needs from 1"),
        ({"vary": {COUNT: range(10**12)}}, "needs from 1"),
        ({"vary": {COUNT: range(1000), "seed": range(1000)}}, "too many"),
        ({"replications": 0}, "whole number"),
        ({"confidence": 95}, "between 0 and 1"),
        ({"figures": ["lateness.p98"]}, "Did you mean"),
        ({"scheduler": "tcp://127.0.0.1:1"}, "cannot be used together"),
    ],
)
def test_bad_input(desk, options, complaint):
    with pytest.raises(InputError, match=complaint):
        sweep(desk, workers=1, **options)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1, 2,4", [1, 2, 4]),
        ("2..8:3", [2, 5, 8]),
        ("1s,'a,b',{uniform: [1s, 2s]}", ["1s", "a,b", {"uniform": ["1s", "2s"]}]),
    ],
)
def test_values_on_the_command_line(text, values):
    assert list(parse_axis(f"a.b={text}")[1]) == values


@pytest.mark.parametrize("text", ["1,000", "1,,2", "", "5..1", "{a: 1,2"])
def test_unclear_values_are_refused(text):
    with pytest.raises(InputError):
        parse_axis(f"a.b={text}")


@given(st.text("a.=,0129_:[]{}'\" -\\", max_size=14))
def test_any_option_gives_values_or_a_named_error(text):
    try:
        _, values = parse_axis("a=" + text)
    except InputError as error:
        assert str(error)
    else:
        assert len(values) > 0


def test_the_command(desk, tmp_path, capsys):
    (tmp_path / "desk.yaml").write_text(yaml.safe_dump(desk))
    words = ["sweep", str(tmp_path / "desk.yaml"), "--workers", "1", "--replications", "2"]
    vary = ["--vary", f"{COUNT}=1,8", "--vary", "description==1+1"]
    assert main([*words, *vary, "--figure", "queues.work.peak_depth", "--json", "--out", str(tmp_path)]) == 0
    document = json.loads(capsys.readouterr().out)
    assert document == json.loads((tmp_path / "sweep.json").read_text())
    assert [point["passed"] for point in document["points"]] == [False, True]
    saved = pd.read_csv(tmp_path / "sweep.csv")
    assert saved["description"][0] == "'=1+1" and saved["queues.work.peak_depth"][0] > 10
    assert main([*words, "--vary", f"{COUNT}=1"]) == 1
    assert "not lateness.p99 < 1s in 2 of 2" in capsys.readouterr().out
    assert [main([*words, "--vary", f"{COUNT}{values}"]) for values in ("=8,-1", "=-1", "")] == [1, 2, 2]
