import nodes
import pytest
from differential import LIVE_VERSIONS, Verdict, case_of, compare, judge, recording, report
from generator import generate, observed
from recorder import Late, play
from shrinker import shrink
from targets import Simulator


@pytest.mark.parametrize(
    ("runs", "verdict"),
    [
        ([], Verdict.NOT_RUN),
        (["abc", "axc"], Verdict.SAME),
        (["axc", "abc"], Verdict.SAME_ON_A_REPEAT),
        (["axc", "ayc"], Verdict.RACE),
        (["axc", "axd"], Verdict.DIFFERENT),
        (["xbc", "abx", "abx"], Verdict.DIFFERENT),
    ],
)
def test_only_a_disagreement_among_real_runs_at_that_step_is_a_race(runs, verdict):
    assert judge(list("abc"), [list(run) for run in runs]).verdict is verdict


def test_a_case_groups_versions_and_leaves_out_one_that_races():
    runs = {"1": [["a"], ["a"]], "2": [["a"], ["b"]], "3": [["a"], ["a"]], "4": [["b"], ["b"]]}
    assert case_of("name", "about", [{}], runs)["expected"] == {"1,3": ["a"], "4": ["b"]}


def test_a_round_that_overruns_is_late():
    slow = observed([{"op": "basic_qos"}] * 40)
    play([{"op": "sleep", "until": 0}, *slow[:40]], Simulator("4.2"))
    with pytest.raises(Late):
        play([{"op": "sleep", "until": 0}, *slow], Simulator("4.2"))


def test_shrinking_keeps_just_what_two_versions_disagree_on():
    def differ(candidates):
        return [
            judge(play(steps, Simulator("4.2")), [play(steps, Simulator("4.3"))]).verdict is Verdict.DIFFERENT
            for steps in map(observed, candidates)
        ]

    actions = [
        {"op": "exchange_declare", "exchange": "e"},
        {"op": "queue_declare", "queue": "q", "auto_delete": True, "arguments": {"x-max-length": 1}},
        {"op": "basic_publish", "exchange": "e", "routing_key": "q", "body": "m"},
    ]
    assert shrink(actions, differ) == [{"op": "queue_declare", "queue": "q"}]


@pytest.mark.parametrize("version", ["3.13", "4.2", "4.3"])
def test_random_programs_are_repeatable_and_meet_only_the_errors_of_a_broker(version):
    for seed in range(40):
        steps = observed(generate(seed, plugin=seed % 4 == 0))
        results = play(steps, Simulator(version))
        errors = {result.get("error") for result in results if isinstance(result, dict)}
        assert errors <= {None, "channel", "connection", "nack", "unroutable", "policy"}, seed
        assert results == play(steps, Simulator(version)), seed


@pytest.mark.parametrize("version", LIVE_VERSIONS)
def test_random_programs_on_a_real_node(version, tmp_path):
    if not nodes.installation_of(version):
        pytest.skip("needs a real RabbitMQ: see docs/fidelity.md")
    seeds = range(100)
    programs = [observed(generate(seed)) for seed in seeds]
    with recording(version, tmp_path) as recorder:
        assert report(seeds, programs, compare(programs, version, recorder))
