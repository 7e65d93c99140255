"""Work without end is stopped and named, and such a run never passes."""

from pathlib import Path

import pytest

import rabbitsim
from rabbitsim.cli.main import main
from rabbitsim.findings import Code
from results.setups import TO_WORK, only, outcomes, play, sends

INPUTS = Path(__file__).parent / "inputs"
POISON = INPUTS / "poison-cuts-the-run.yaml"


def evidence(result, code):
    return next(finding.evidence for finding in result.findings if finding.code == code)


def test_a_run_that_was_cut_short_fails_a_line_that_holds_so_far():
    result = rabbitsim.run(POISON)
    [verdict] = result.summary["expectations"]
    assert verdict["figure"] < verdict["bound"]
    assert (result.summary["cut_short"], verdict["passed"], result.passed) == (
        Code.ENDLESS_RETRY,
        False,
        False,
    )


def test_it_fails_with_no_expectations_too(capsys):
    assert main(["run", str(POISON), "--set", "expect=[]"]) == 1
    assert "CUT SHORT" in capsys.readouterr().out


def test_it_fails_in_a_sweep_and_a_sizing():
    count = "consumers.worker.count"
    assert not rabbitsim.sweep(POISON, {count: [1]}, overrides={"expect": []}, workers=1)["passed"].any()
    assert rabbitsim.size(POISON, count, [1, 2], workers=1).value is None


def test_it_fails_in_a_comparison():
    comparison = rabbitsim.compare(POISON, ["poller"], {"publishers.shop.delay": "1s", "expect": []})
    assert (comparison.passed, comparison.meeting) == (False, [])


def test_it_fails_as_a_test(pytester):
    pytester.makefile(".yaml", test_poison=POISON.read_text())
    run = pytester.runpytest_inprocess()
    run.assert_outcomes(failed=1)
    run.stdout.fnmatch_lines(["*cut short (endless-retry)*"])


def test_one_message_that_doubles_is_stopped_and_its_loop_is_named():
    result = rabbitsim.run(INPUTS / "one-message-storm.yaml")
    assert (result.summary["cut_short"], result.passed) == (Code.MESSAGE_STORM, False)
    assert result.summary["copies"] < 700_000
    assert "queues 'a', 'b', 'retry', and on each round an exchange" in evidence(result, Code.MESSAGE_STORM)


def test_so_is_a_storm_with_no_consumer():
    """Cycle detection would end it, after a copy for each order of the twelve queues."""
    names = [f"q{n}" for n in range(12)]
    result = play(
        exchanges={"all": {"type": "fanout"}},
        queues={name: {"x-message-ttl": 1000, "x-dead-letter-exchange": "all"} for name in names},
        bindings=[{"exchange": "all", "queue": name} for name in names],
        publishers={"app": {"exchange": "all"}},
    )
    assert (result.summary["cut_short"], result.summary["copies"] < 1_500_000) == (Code.MESSAGE_STORM, True)


def test_a_storm_within_one_instant_is_cut_short(monkeypatch):
    monkeypatch.setattr("rabbitsim.simulation.storms.MOST_DUPLICATES", 2000)
    names = [f"q{n}" for n in range(9)]
    result = play(
        exchanges={"all": {"type": "fanout"}},
        queues={name: {"x-message-ttl": 0, "x-dead-letter-exchange": "all"} for name in names},
        bindings=[{"exchange": "all", "queue": name} for name in names],
        publishers={"app": {"exchange": "all"}},
    )
    assert (result.summary["cut_short"], result.passed) == (Code.MESSAGE_STORM, False)
    assert "multiply without end in one instant" in only(result, Code.MESSAGE_STORM).evidence


def test_a_backlog_that_times_out_again_and_again_is_stopped():
    result = rabbitsim.run(INPUTS / "default-prefetch-backlog.yaml", {"publishers.p.count": 200_000})
    assert (result.summary["cut_short"], result.passed) == (Code.CONSUMER_TIMEOUT, False)
    assert result.summary["queues"]["q"]["delivered"] < 6_000_000
    assert "was stopped" in evidence(result, Code.CONSUMER_TIMEOUT)


def test_many_loops_beside_healthy_traffic_are_stopped():
    result = play(
        queues={"other": {}},
        publishers={"bad": sends(count=500), "good": sends("other", 100_000, arrivals={"every": "1s"})},
        consumers={"worker": {"queue": "work", "service": "1ms", "fail": 1}, "fine": {"queue": "other"}},
    )
    assert result.summary["cut_short"] == Code.ENDLESS_RETRY
    assert result.summary["queues"]["work"]["delivered"] < 2_500_000


def test_a_wide_fan_out_with_retries_is_no_storm():
    names = [f"q{n}" for n in range(40)]
    to_wait = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "wait"}
    result = play(
        exchanges={"all": {"type": "fanout"}},
        queues={"work": to_wait, "wait": {"x-message-ttl": 1000, **TO_WORK}, **{name: {} for name in names}},
        bindings=[{"exchange": "all", "queue": name} for name in ["work", *names]],
        publishers={"app": {"exchange": "all", "count": 15_000}},
        worker={"fail": 0.5, "on_failure": "reject"},
    )
    assert (result.passed, outcomes(result)) == (True, {"acked": 15_000, "pending": 600_000})


@pytest.mark.parametrize("queue_type", ["quorum", "classic"])
def test_held_tasks_block_a_worker(queue_type):
    path = INPUTS / "held-tasks-block-a-worker.yaml"
    result = rabbitsim.run(path, {"queues.tasks.arguments.x-queue-type": queue_type})
    assert result.summary["lateness"]["max"] == pytest.approx(20 * 60, abs=1)
    assert only(result, Code.PREFETCH_HELD).count == 20
    assert rabbitsim.run(path, {"until": "1min"}).summary["finding_counts"][Code.PREFETCH_HELD] == 20
    assert rabbitsim.run(path, {"consumers.worker.prefetch": 5}).findings == []


def test_a_storm_is_stopped_before_the_round_that_would_pass_the_limit(monkeypatch):
    """Its rounds have 3,000, 6,000 and 10,500 copies."""
    monkeypatch.setattr("rabbitsim.simulation.storms.MOST_DUPLICATES", 500)
    overrides = {"publishers.app.count": 1000}
    result = rabbitsim.run(INPUTS / "retry-storm.yaml", overrides)
    assert result.summary["cut_short"] == Code.MESSAGE_STORM and result.summary["copies"] < 6500
    assert (
        rabbitsim.run(INPUTS / "retry-storm.yaml", overrides | {"until": "9s"}).summary["cut_short"] is None
    )


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ({"consumers": {f"c{n}": {"queue": "q", "count": 100_000} for n in range(11)}}, "1,100,000 workers"),
        ({"consumers.w.publish": [{"routing_key": "q"}] * 1001}, "1,001 entries of `publish`"),
        ({"consumers.w.retry": {"delays": ["1s"] * 1001}}, "at most 1000"),
        ({"publishers.p.delay_with": {"buckets": {"sizes": ["1s"] * 1001}}}, "at most 1000"),
        (
            {
                "consumers.w.autoscale": {
                    "backlog_per_worker": 1,
                    "every": "1ms",
                    "schedule": [{"at": 0, "for": "1ms", "every": "2ms", "min": 9}],
                }
            },
            "at least 1min",
        ),
    ],
)
def test_input_past_a_limit_is_refused(keys, text):
    scenario = {
        "queues": {"q": {}},
        "publishers": {"p": {"routing_key": "q"}},
        "consumers": {"w": {"queue": "q"}},
    }
    with pytest.raises(rabbitsim.InputError, match=text):
        rabbitsim.run(scenario, keys)


@pytest.mark.parametrize("by", ["publisher", "consumer"])
def test_a_fan_out_that_does_not_fit_in_memory_is_refused(by, monkeypatch):
    for module in ("scenario.capacity", "simulation.arrangement"):
        monkeypatch.setattr(f"rabbitsim.{module}.memory_bytes", lambda: 1e8)
    names, fan = [f"q{n}" for n in range(100)], {"exchange": "amq.fanout"}
    scenario = {
        "broker": {"profile": "ideal"},
        "queues": {name: {} for name in ["first", *names]},
        "bindings": [fan | {"queue": name} for name in names],
        "publishers": {"p": {"count": 10_000, **(fan if by == "publisher" else {"routing_key": "first"})}},
        "consumers": {"w": {"queue": "first", "publish": [fan]}},
    }
    text = (
        "exchange = 'amq.fanout': that makes 1,000,000 copies" if by == "publisher" else "copies, which need"
    )
    with pytest.raises(rabbitsim.InputError, match=text):
        rabbitsim.run(scenario)
