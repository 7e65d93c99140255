"""Consumers that publish."""

import tracemalloc
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rabbitsim
from rabbitsim.findings import Code
from rabbitsim.scenario import load_scenario
from rabbitsim.simulation import simulate
from results.setups import PLUGIN, QUORUM, codes, only, outcomes, play, sends

STRATEGIES = ["x-delay", "shared-ttl", "queue-per-delay", "buckets", "ladder", "consumer-hold", "poller"]


def pipeline(first=None, second=None, app=None, **keys):
    """app -> cancel -> refund -> notify, each with a queue and a consumer of its name."""
    return {
        "broker": {"profile": "ideal"},
        "queues": {"cancel": {}, "refund": {}, "notify": {}},
        "publishers": {"app": sends("cancel") | (app or {})},
        "consumers": {
            "cancel": {
                "queue": "cancel",
                "service": "1s",
                "publish": [{"routing_key": "refund", **(first or {})}],
            },
            "refund": {
                "queue": "refund",
                "service": "2s",
                "publish": [{"routing_key": "notify", **(second or {})}],
            },
            "notify": {"queue": "notify", "service": "3s"},
        },
    } | keys


def of(result, queue):
    return result.messages[result.messages["queue"] == queue]


def test_each_message_has_a_row_with_its_parent():
    result = rabbitsim.run(pipeline(app={"start": "10s"}))
    rows = result.messages
    assert rows["parent"].tolist() == [pd.NA, 0, 1]
    assert rows["publisher"].tolist() == ["app", "cancel", "refund"]
    assert rows[["published", "finished", "end_to_end"]].to_numpy().tolist() == [
        [10, 11, 1],
        [11, 13, 3],
        [13, 16, 6],
    ]
    summary = result.summary
    assert (summary["published"], summary["outcomes"]["acked"], summary["findings"]) == (3, 3, [])
    assert (summary["end_to_end"]["max"], summary["queues"]["refund"]["end_to_end"]["p50"]) == (6, 3)


def test_end_to_end_can_be_expected_without_a_chain():
    result = play(
        publishers={"app": sends(start="5s")}, worker={"service": "2s"}, expect=["end_to_end.max == 2s"]
    )
    assert result.passed


def test_end_to_end_leaves_out_chains_that_began_during_the_warm_up():
    scenario = {
        "broker": {"profile": "ideal"},
        "warmup": "10s",
        "queues": {"first": {}, "second": {}},
        "publishers": {"app": {"routing_key": "first", "count": 2, "arrivals": {"every": "30s"}}},
        "consumers": {
            "one": {"queue": "first", "start": "20s", "publish": [{"routing_key": "second"}]},
            "two": {"queue": "second", "service": "1s"},
        },
    }
    result = rabbitsim.run(scenario)
    assert result.messages["end_to_end"].max() == 21
    assert result.summary["queues"]["second"]["end_to_end"]["max"] == 1


def test_three_queues_in_a_row_agree_with_jackson():
    """Each is M/M/1 with the arrival rate of the first, so a message spends the sum of 1 / (mu - lambda)."""

    def mean_s(seed):
        scenario = pipeline(app={"count": 4000, "arrivals": {"poisson": "2/s"}}, seed=seed, warmup="1min")
        for consumer, rate in zip(scenario["consumers"].values(), (4, 5, 3), strict=True):
            consumer |= {"prefetch": 1, "service": {"exponential": f"{1e6 // rate:.0f}us"}}
        return rabbitsim.run(scenario).summary["queues"]["notify"]["end_to_end"]["mean"]

    means = [mean_s(seed) for seed in range(12)]
    assert stats.ttest_1samp(means, 1 / 2 + 1 / 3 + 1 / 1).pvalue > 0.001
    assert stats.sem(means) < 0.05


def test_feedback_agrees_with_jackson_and_is_no_endless_loop():
    """A message comes back with the chance 0.75, so it is worked on four times."""
    again = {"routing_key": {"choice": {"work": 3, "done": 1}}}
    result = play(queues={"done": {}}, publishers={"app": sends(count=5000)}, worker={"publish": [again]})
    assert (result.passed, codes(result), outcomes(result)["pending"]) == (True, [], 5000)
    assert outcomes(result)["acked"] / 5000 == pytest.approx(4, rel=0.06)


def test_only_a_success_publishes():
    scenario = pipeline(app={"count": 200})
    scenario["consumers"]["cancel"] |= {"fail": 0.5, "on_failure": "reject"}
    result = rabbitsim.run(scenario)
    cancels = of(result, "cancel")
    assert (
        of(result, "refund")["parent"].tolist() == cancels["message"][cancels["outcome"] == "acked"].tolist()
    )
    assert 60 < len(of(result, "refund")) < 140


def test_unless_obsolete():
    app = {"count": 4, "obsolete_after": "2s"}
    assert of(rabbitsim.run(pipeline({"unless": "obsolete"}, app=app)), "refund")["parent"].tolist() == [0, 1]
    assert len(of(rabbitsim.run(pipeline(app=app)), "refund")) == 4
    result = rabbitsim.run(pipeline({"obsolete_after": "1s"}, {"unless": "obsolete"}, app={"count": 3}))
    assert (of(result, "refund")["obsolete"].tolist(), len(of(result, "notify"))) == ([False, True, True], 1)


def test_a_redelivery_publishes_again():
    result = rabbitsim.run(pipeline(faults=[{"at": "500ms", "drop_connections": "all"}]))
    assert of(result, "refund")[["parent", "published"]].to_numpy().tolist() == [[0, 1], [0, 2]]
    assert (result.summary["redelivered"], result.summary["processed_twice"]) == (1, 1)


def test_a_worker_that_dies_in_its_work_has_published_nothing():
    result = rabbitsim.run(pipeline(faults=[{"at": "500ms", "crash": {"consumer": "cancel", "for": "1s"}}]))
    assert (len(of(result, "refund")), result.summary["processed_twice"]) == (1, 0)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("when", [{"delay": "1min"}, {"due": "61s"}])
def test_a_delay_under_each_strategy(strategy, when):
    how = {"x-delay": {"exchange": "later"}} if strategy == "x-delay" else strategy
    how = {"buckets": {"sizes": ["1min", "2min"]}} if strategy == "buckets" else how
    result = rabbitsim.run(pipeline({**when, "delay_with": how}))
    assert of(result, "refund")[["due", "started"]].to_numpy().tolist() == [[61, 61]]
    assert (result.summary["end_to_end"]["max"], codes(result)) == (66, [])


def test_due_at_a_time_of_day():
    morning = {"due": {"time_of_day": "07:00"}, "delay_with": "ladder"}
    result = rabbitsim.run(pipeline(morning, app={"count": 2, "arrivals": {"every": "10h"}}))
    assert of(result, "refund")["started"].tolist() == [7 * 3600, 31 * 3600]


def test_values_are_drawn_for_each_message():
    first = {"priority": {"choice": {1: 1, 5: 3}}, "delay": {"uniform": ["1s", "9s"]}, "delay_with": "poller"}
    refunds = of(rabbitsim.run(pipeline(first, app={"count": 500})), "refund")
    assert (refunds["priority"] == 5).mean() == pytest.approx(0.75, abs=0.08)
    assert stats.kstest(refunds["due"] - refunds["published"], stats.uniform(1, 8).cdf).pvalue > 0.001


def test_a_column_is_read_from_the_row_of_the_first_ancestor():
    trace = pd.DataFrame(
        {
            "at": [20, 0],
            "order": ["b", "a"],
            "rank": [7, 3],
            "work": [5, 4],
            "wait": [9, 8],
            "paid": [0.5, 99],
        }
    )
    seconds = {name: {"column": name, "unit": "s"} for name in ("at", "work", "wait", "paid")}
    last = {"priority": {"column": "rank"}, "delay": seconds["wait"], "delay_with": "poller"}
    scenario = pipeline(second=last | {"obsolete_at": seconds["paid"]})
    scenario["publishers"]["app"] = {
        "routing_key": "cancel",
        "trace": trace,
        "at": seconds["at"],
        "id": {"column": "order"},
    }
    scenario["consumers"]["notify"]["service"] = seconds["work"]
    result = rabbitsim.run(scenario)
    columns = ["id", "priority", "started", "finished", "obsolete"]
    assert of(result, "notify")[columns].to_numpy().tolist() == [
        ["a", 3, 11, 15, False],
        ["b", 7, 32, 37, True],
    ]
    assert result.explain(id="b").startswith("Message 1 (id b)")


def test_a_column_needs_a_trace():
    with pytest.raises(rabbitsim.InputError, match=r"consumers.cancel.publish.0.priority.column.*no trace"):
        rabbitsim.run(pipeline({"priority": {"column": "rank"}}))


def test_a_mistake_is_found_at_its_key():
    with pytest.raises(rabbitsim.InputError, match=r"consumers.refund.publish.0.exchange = 'evnts'"):
        rabbitsim.run(pipeline(second={"exchange": "evnts"}))


def test_several_messages_and_a_fan_out():
    scenario = pipeline(exchanges={"both": {"type": "fanout"}})
    scenario["bindings"] = [{"exchange": "both", "queue": name} for name in ("refund", "notify")]
    scenario["consumers"]["cancel"]["publish"] = [{"exchange": "both"}, {"routing_key": "nowhere"}]
    result = rabbitsim.run(scenario)
    assert result.messages[["message", "publisher", "outcome"]].to_numpy().tolist() == [
        [0, "app", "acked"],
        [1, "cancel.publish.0", "acked"],
        [1, "cancel.publish.0", "acked"],
        [2, "cancel.publish.1", "unroutable"],
        [3, "refund", "acked"],
    ]
    assert only(result, Code.UNROUTABLE).example == 2


def test_explain_follows_the_chain_both_ways(tmp_path):
    rabbitsim.run(pipeline(app={"count": 2})).save(tmp_path)
    result = rabbitsim.load(tmp_path)
    story = result.explain(2)
    assert story.hops["message"].unique().tolist() == [0, 2, 4]
    assert "It followed from message 0" in story
    assert "It led to 1 more message. The chain took 6 s from end to end." in story


def test_the_flow_picture_follows_the_chain():
    flows = rabbitsim.run(pipeline(app={"count": 5}))._flows
    names = [f"{place.kind} {place.name}" for place in flows.places]
    links = {
        (names[link.source], names[link.target], link.messages, link.second_hand) for link in flows.links
    }
    stops = [
        "publisher app",
        *(f"{kind} {name}" for name in ("cancel", "refund", "notify") for kind in ("queue", "consumer")),
    ]
    assert links == {(one, other, 5, False) for one, other in pairwise(stops)}


def test_compare_takes_over_a_delay_in_the_middle_of_a_chain():
    scenario = pipeline(
        {"delay": {"uniform": ["1s", "1min"]}, "obsolete_after": "30s"},
        {"unless": "obsolete"},
        app={"count": 40, "arrivals": {"every": "10s"}},
        expect=["queues.refund.lateness.max < 8s"],
    )
    comparison = rabbitsim.compare(
        scenario, ["x-delay", "ladder", "shared-ttl", {"ladder": {"style": "celery"}}]
    )
    assert all(trial.safe for trial in comparison.trials.values())
    assert set(comparison.meeting) == {"x-delay", "ladder", "ladder.2"}


def test_compare_sees_a_loss_in_the_middle_of_a_chain():
    cap = {"pattern": "^delay", "definition": {"max-length": 1}, "apply_to": "queues"}
    scenario = pipeline({"delay": "1min"}, app={"count": 5}, operator_policies={"cap": cap})
    trials = rabbitsim.compare(scenario, ["poller", "fixed-ttl"]).trials
    assert (trials["poller"].safe, trials["fixed-ttl"].safe) == (True, False)


def test_a_loop_of_services_is_stopped_and_named():
    result = rabbitsim.run(pipeline(second={"routing_key": "cancel"}))
    assert (result.summary["cut_short"], result.passed) == (Code.SERVICE_LOOP, False)
    assert only(result, Code.SERVICE_LOOP).details["loop"] == "'cancel' -> 'refund' -> 'cancel'"


def test_a_loop_that_pauses_and_multiplies_is_stopped():
    again = {"exchange": "later", "routing_key": "work", "delay": "1min"}
    result = play(**PLUGIN, publishers={"app": sends()}, worker={"publish": [again] * 4}, until="1d")
    assert result.summary["cut_short"] == Code.SERVICE_LOOP
    assert result.summary["published"] < 1_000_000


def test_a_job_that_schedules_itself_runs_to_the_end():
    again = {"exchange": "later", "routing_key": "work", "delay": "1s"}
    result = play(**PLUGIN, publishers={"app": sends()}, worker={"publish": [again]}, until="30h")
    assert (result.passed, codes(result), outcomes(result)) == (True, [], {"acked": 108_001, "pending": 1})


def test_a_worker_waits_with_its_ack_until_the_next_queue_is_back():
    scenario = pipeline(
        broker={"profile": "ideal", "nodes": 3}, faults=[{"at": 0, "stop_node": {"node": 3, "for": "1min"}}]
    )
    scenario["queues"] = {
        "cancel": {"arguments": QUORUM, "node": 1},
        "refund": {"node": 3},
        "notify": {"node": 1},
    }
    result = rabbitsim.run(scenario)
    assert np.array_equal(result.messages["finished"], [60, 62, 65])
    assert result.summary["publishes_waited"] == 1


@pytest.mark.parametrize(("copies", "found"), [(2, [Code.SERVICE_LOOP]), (1, [])])
def test_a_loop_that_multiplies_is_named_and_gets_no_advice_on_workers(copies, found):
    consumers = {
        "x": {"queue": "a", "service": "1s", "publish": [{"routing_key": "b"}] * copies},
        "y": {"queue": "b", "service": "1s", "publish": [{"routing_key": "a"}]},
    }
    scenario = {"queues": {"a": {}, "b": {}}, "publishers": {"app": {"routing_key": "a"}}, "until": "90s"}
    result = rabbitsim.run(scenario | {"consumers": consumers})
    assert [each.code for each in result.findings] == found
    assert all(each.details["growth"] == pytest.approx(2**0.5) for each in result.findings)


def test_a_consumer_that_gets_nothing_takes_no_memory_for_what_it_could_publish():
    def peak_bytes(publish):
        scenario = {
            "queues": {"busy": {}, "idle": {}},
            "publishers": {"shop": {"routing_key": "busy", "count": 20_000, "arrivals": {"every": "1ms"}}},
            "consumers": {"clerk": {"queue": "busy"}, "idler": {"queue": "idle", "publish": publish}},
        }
        tracemalloc.start()
        try:
            assert simulate(load_scenario(scenario)).cluster.ledger.closed == 20_000
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes([{"routing_key": "busy"}] * 3) < peak_bytes([]) + 3e6
