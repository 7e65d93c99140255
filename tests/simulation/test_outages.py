"""Heartbeats, alarms, lost connections and lost nodes in scenarios."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rabbitsim
from rabbitsim.findings import Code
from results.setups import PLUGIN, QUORUM, codes, only, outcomes, play, sends

EACH_SECOND = sends(count=10, arrivals={"every": "1s"})


def on_nodes(queue=None, app=None, worker=None, faults=(), nodes=3, version="4.2", **keys):
    return rabbitsim.run(
        {
            "broker": {"profile": "ideal", "nodes": nodes, "version": version},
            "queues": {"work": queue or {}},
            "publishers": {"app": EACH_SECOND | (app or {})},
            "consumers": {"worker": {"queue": "work", **(worker or {})}},
            "faults": list(faults),
        }
        | keys
    )


def counts(result):
    return tuple(result.summary[key] for key in ("redelivered", "processed_twice", "publishes_waited"))


@pytest.mark.parametrize("kind", ["stop_node", "crash_node"])
def test_with_confirms_a_publisher_waits_and_without_it_loses(kind):
    faults = [{"at": "2500ms", kind: {"node": 1, "for": "3s"}}]
    waiting = on_nodes({"arguments": QUORUM}, faults=faults, nodes=1)
    assert (outcomes(waiting), counts(waiting)) == ({"acked": 10}, (0, 0, 3))
    assert waiting.messages["lateness"].tolist()[2:7] == [0, 2.5, 1.5, 0.5, 0]
    assert "had waited 2.5 s for the broker" in waiting.explain(3)
    losing = on_nodes({"arguments": QUORUM}, {"confirms": False}, faults=faults, nodes=1)
    assert (outcomes(losing), only(losing, Code.PUBLISH_LOST).count) == ({"acked": 7, "lost": 3}, 3)


@pytest.mark.parametrize("queue", [{"node": 1}, {"node": 1, "arguments": QUORUM}])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"rolling_restart": "30s"}, "node 1 was stopped"),
        ({"stop_node": {"node": 1, "for": "30s"}}, "node 1 was stopped"),
        ({"crash_node": {"node": 1, "for": "30s"}}, "node 1 crashed"),
    ],
)
def test_work_that_an_outage_repeats_has_a_finding_and_a_story(queue, fault, cause):
    result = on_nodes(queue, {"count": 1}, {"node": 1, "service": "10s"}, [{"at": "5s", **fault}])
    (finding,) = (each for each in result.findings if each.code != Code.CONNECTION_LOST)
    story = result.explain(0)
    assert finding.count == result.summary["processed_twice"] == 1
    assert cause in finding.evidence
    assert f"0:00:05  {cause}, so the broker took it back" in story
    assert "0:00:10  consumer 'worker' finished the work" in story
    assert "finished a second time" in story


def test_clients_move_to_a_node_that_is_up():
    result = on_nodes({"node": 1}, {"node": 2}, {"node": 2}, [{"at": "2500ms", "crash_node": {"node": 2}}])
    assert (outcomes(result), result.summary["late"], codes(result)) == ({"acked": 10}, 0, [])


def test_a_classic_queue_is_down_with_its_node_and_a_quorum_queue_is_not():
    faults = [{"at": "2500ms", "stop_node": {"node": 2, "for": "1min"}}]
    assert on_nodes({"node": 2}, faults=faults).summary["lateness"]["max"] == 59.5
    assert on_nodes({"node": 2, "arguments": QUORUM}, faults=faults).summary["lateness"]["max"] == 0
    assert outcomes(on_nodes({"node": 2}, {"confirms": False}, faults=faults)) == {"acked": 3, "lost": 7}


def test_what_is_on_a_node_that_never_returns_is_lost():
    app = {"exchange": "later", "delay": "1min", "node": 3}
    result = on_nodes({"node": 1}, app, faults=[{"at": "4500ms", "stop_node": 3}], **PLUGIN)
    assert outcomes(result) == {"lost": 5, "acked": 5}


def test_queues_and_clients_are_spread_in_turn():
    result = on_nodes(
        queues={name: {} for name in ("work", "b", "c", "d")},
        publishers={name: sends(name) for name in ("b", "c", "d")},
        faults=[{"at": "1min", "stop_node": 1}],
    )
    assert result.messages["outcome"].tolist() == ["pending", "pending", "lost"]
    late = {"exchange": "later", "routing_key": "work", "delay": "1h"}
    result = on_nodes(
        publishers=dict.fromkeys("abc", late), faults=[{"at": "1min", "stop_node": 2}], **PLUGIN
    )
    assert result.messages["outcome"].tolist() == ["acked", "lost", "acked"]


def test_a_rolling_restart_takes_one_node_at_a_time():
    faults = [{"at": "500ms", "rolling_restart": "3s"}]
    for node, waited in ((1, [1, 2, 3]), (2, [4, 5, 6]), (3, [7, 8, 9])):
        rows = on_nodes({"node": node}, faults=faults).messages
        assert rows["message"][rows["lateness"] > 0].tolist() == waited
    assert on_nodes({"arguments": QUORUM}, faults=faults).summary["lateness"]["max"] < 1


def test_outages_of_one_node_may_overlap():
    faults = [{"at": "500ms", "stop_node": {"node": 1, "for": "20s"}}, {"at": "1s", "restart": "2s"}]
    assert on_nodes({"node": 1}, faults=faults).messages["started"][1] == 20.5


def test_work_in_hand_is_finished_and_then_done_again():
    result = on_nodes(
        app={"count": 2}, worker={"service": "10s"}, faults=[{"at": "5s", "drop_connections": {}}]
    )
    assert result.messages["finished"].tolist() == [20, 30]
    assert (counts(result), codes(result)) == ((2, 1, 0), [Code.CONNECTION_LOST])


def test_only_the_named_connections_are_dropped():
    faults = [{"at": "5s", "drop_connections": {"publisher": "app"}}]
    assert counts(on_nodes(app={"count": 2}, worker={"service": "10s"}, faults=faults)) == (0, 0, 0)


@pytest.mark.parametrize(("service", "found"), [("100s", []), ("150s", ["warning"])])
def test_a_silence_of_under_three_timeouts_may_pass(service, found):
    result = play(publishers={"app": sends()}, worker={"service": service, "heartbeat": "60s"})
    assert ([finding.severity for finding in result.findings], counts(result)) == (found, (0, 0, 0))


def test_a_handler_that_blocks_heartbeats_loses_its_message():
    consumers = {
        "slow": {"queue": "work", "service": "300s", "heartbeat": "60s"},
        "quick": {"queue": "work", "start": "1s"},
    }
    result = play(publishers={"app": sends()}, consumers=consumers)
    assert result.messages[["consumer", "started"]].to_numpy().tolist() == [["quick", 180]]
    assert (counts(result), codes(result)) == ((1, 1, 0), [Code.MISSED_HEARTBEATS])


def test_alone_it_never_gets_done():
    result = play(publishers={"app": sends()}, worker={"service": "300s", "heartbeat": "60s"})
    assert (result.summary["cut_short"], result.summary["processed_twice"]) == (Code.ENDLESS_RETRY, 1)
    assert "missed heartbeats" in result.findings[0].evidence


def test_a_crash_counts_against_all_that_were_prefetched():
    worker = {"prefetch": 10, "service": "1s", "fail": 1, "on_failure": "crash", "restart_after": "4s"}
    result = play(queues={"work": QUORUM}, publishers={"app": sends(count=10)}, worker=worker)
    assert (outcomes(result), result.messages["attempts"].max()) == ({"rejected": 10}, 21)
    assert result.messages["finished"].max() == 21 + 20 * 4
    assert "crashed" in result.explain(0)


def test_crashes_that_take_a_whole_backlog_back_are_stopped():
    result = play(
        publishers={"app": sends(count=20_000)}, worker={"service": "1s", "fail": 0.5, "on_failure": "crash"}
    )
    assert result.summary["cut_short"] == Code.CONNECTION_LOST


@pytest.mark.parametrize("profile", ["ideal", "reference"])
def test_a_memory_alarm_blocks_publishers(profile):
    result = play(
        profile=profile, publishers={"app": EACH_SECOND}, faults=[{"at": "2500ms", "memory_alarm": "3s"}]
    )
    assert result.messages["lateness"].tolist()[2:7] == pytest.approx([0, 2.5, 1.5, 0.5, 0], abs=0.1)
    assert (counts(result), only(result, Code.MEMORY_ALARM).count) == ((0, 0, 3), 3)


def test_it_blocks_the_acks_of_a_worker_that_publishes_a_retry():
    def finished(**worker):
        worker |= {"service": "1s", "fail": {"attempts": 1}}
        faults = [{"at": "500ms", "memory_alarm": "59500ms"}]
        result = play(publishers={"app": sends(count=2)}, worker=worker, faults=faults)
        return result.messages["finished"].round().tolist(), codes(result)

    assert finished() == ([3, 4], [])
    assert finished(retry={"delays": ["10s"], "delay_with": "fixed-ttl"}) == ([71, 72], [Code.MEMORY_ALARM])


def test_what_was_written_during_an_alarm_is_lost_with_its_connection():
    faults = [{"at": "2500ms", "memory_alarm": "4s"}, {"at": "5500ms", "drop_connections": "all"}]
    rows = on_nodes(app={"confirms": False}, faults=faults).messages
    assert rows["message"][rows["outcome"] == "lost"].tolist() == [3, 4, 5]
    assert (rows["lateness"].dropna() >= 0).all()
    assert outcomes(on_nodes(faults=faults)) == {"acked": 10}


def test_a_publisher_that_waits_for_ever_is_named():
    result = on_nodes({"node": 2}, faults=[{"at": "2500ms", "stop_node": 2}])
    assert (outcomes(result), only(result, Code.STILL_WAITING).count) == ({"acked": 3, "pending": 7}, 7)


def test_so_is_a_worker_that_an_alarm_still_blocks():
    worker = {"service": "1s", "publish": [{"routing_key": "work"}]}
    result = play(
        publishers={"app": sends()},
        worker=worker,
        faults=[{"at": "500ms", "memory_alarm": "1h"}],
        until="1min",
    )
    assert "still waiting for a memory alarm to end, after 59 s" in only(result, Code.STILL_WAITING).evidence


def test_an_ack_that_a_crash_undoes_is_work_done_twice():
    faults = [{"at": "2500ms", "crash_node": {"for": "1s"}}]
    result = on_nodes(
        app={"arrivals": "burst"}, worker={"service": "1s", "prefetch": 1}, faults=faults, nodes=1
    )
    # The message in hand, and those whose acks were not on disk.
    assert result.summary["processed_twice"] == 1 + (outcomes(result)["acked"] - 10) > 1
    assert Code.DUPLICATE_DELIVERY not in codes(result)


def crashed_after_release(place, paths):
    """Five messages leave `place` at 20 s for the queues `paths`, and a crash brings them back there."""
    to = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "work"}
    queues = {
        "work": {"arguments": QUORUM},
        "other": {"arguments": QUORUM},
        "detour": {"arguments": QUORUM | to | {"x-message-ttl": 10}},
        "wait": {"arguments": {"x-dead-letter-exchange": "all"}},
    }
    way = {
        "plugin": {"exchange": "later", "delay": "20s"},
        "wait": {"routing_key": "wait", "expiration": "20s"},
    }[place]
    five = sends(count=5, arrivals="burst") | way
    return on_nodes(
        nodes=1,
        version="3.13",
        queues=queues,
        exchanges={
            "all": {"type": "fanout"},
            "later": {"type": "x-delayed-message", "arguments": {"x-delayed-type": "fanout"}},
        },
        bindings=[{"exchange": each, "queue": queue} for each in ("all", "later") for queue in paths],
        publishers={"app": five},
        consumers={"worker": {"queue": "work"}, "second": {"queue": "other"}},
        faults=[{"at": "20100ms", "crash_node": {"for": "2s"}}],
    )


@pytest.mark.parametrize("place", ["plugin", "wait"])
@pytest.mark.parametrize("paths", [["work"], ["work", "other"], ["other", "work"]])
def test_copies_that_a_crash_brought_back_are_not_blamed_on_routing(place, paths):
    result = crashed_after_release(place, paths)
    assert outcomes(result) == {"acked": 10 * len(paths)}
    assert Code.REPEATED_AFTER_CRASH in codes(result)
    assert Code.DUPLICATE_DELIVERY not in codes(result)


@pytest.mark.parametrize("place", ["plugin", "wait"])
def test_a_crash_neither_hides_nor_adds_to_the_duplicates_of_routing(place):
    result = crashed_after_release(place, ["work", "detour"])
    (finding,) = (each for each in result.findings if each.code == Code.DUPLICATE_DELIVERY)
    assert (outcomes(result), finding.count) == ({"acked": 20}, 5)
    assert "Message 0 came 2 times" in finding.evidence


def test_a_copy_that_the_plugin_has_again_is_not_delayed_again():
    story = crashed_after_release("plugin", ["work"]).explain(0)
    assert "copy 1: held by 'later' for 20 s" in story
    assert "copy 2: held by 'later', and already due" in story


def test_the_summary_says_what_the_profile_has_not_measured():
    notes = on_nodes(broker={"nodes": 3}).summary["profile"]["out_of_range"]
    assert "measured on one node" in notes[0]


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ({"faults": [{"at": 0, "partition": [1, 2]}]}, "network partitions are not modelled"),
        (
            {"faults": [{"at": 0, "crash_node": {"node": 4}}]},
            "faults.0.crash_node.node = 4: the last node is number 3",
        ),
        ({"queue": {"node": 0}}, "queues.work.node"),
        ({"nodes": 8}, "broker.nodes"),
        ({"worker": {"heartbeat": "1500ms"}}, "whole seconds"),
        ({"faults": [{"at": 0, "drop_connections": {"consumer": "wroker"}}]}, "Did you mean 'worker'"),
    ],
)
def test_bad_input(keys, text):
    with pytest.raises(rabbitsim.InputError, match=text):
        on_nodes(**keys)


SECONDS = st.integers(0, 30_000).map("{}ms".format)


@st.composite
def troubled(draw):
    nodes = draw(st.sampled_from([1, 2, 3, 5]))
    absence = st.fixed_dictionaries({"for": SECONDS}, optional={"node": st.integers(1, nodes)})
    event = st.one_of(
        *(st.fixed_dictionaries({key: absence}) for key in ("stop_node", "crash_node")),
        *(st.fixed_dictionaries({key: SECONDS}) for key in ("restart", "rolling_restart", "memory_alarm")),
        st.just({"drop_connections": "all"}),
        *(st.just({key: {"consumer": "worker", "for": "3s"}}) for key in ("crash", "outage")),
        st.fixed_dictionaries({"crash_node": st.integers(1, nodes)}),
    )
    version = draw(st.sampled_from(["3.13", "4.2", "4.3"]))
    plugin = [] if version == "4.3" else [{"x-delay": {"exchange": "later"}}]
    strategy = st.sampled_from(
        [*plugin, "ladder", "shared-ttl", "queue-per-delay", "poller", "consumer-hold"]
    )
    queue = st.sampled_from([{}, {"arguments": QUORUM | {"x-delivery-limit": 1000}}])
    delayed = {"delay": {"uniform": [0, "9s"]}}
    return {
        "seed": draw(st.integers(0, 99)),
        "broker": {
            "version": version,
            "nodes": nodes,
            "profile": draw(st.sampled_from(["ideal", "reference"])),
        },
        "queues": {"work": draw(queue), "next": draw(queue)},
        "publishers": {
            "app": sends(count=40, arrivals={"poisson": "2/s"}, **delayed, delay_with=draw(strategy))
            | {"confirms": draw(st.booleans())}
        },
        "consumers": {
            "worker": {
                "queue": "work",
                "count": 2,
                "prefetch": draw(st.sampled_from([0, 1, 3])),
                "service": {"exponential": "700ms"},
                "heartbeat": draw(st.sampled_from([0, "1s"])),
                "fail": 0.2,
                "on_failure": draw(st.sampled_from(["requeue", "crash", "retry"])),
                "retry": {"delays": ["1s"] * 20, "delay_with": draw(strategy)},
                "publish": [{"routing_key": "next", **delayed, "delay_with": draw(strategy)}],
            },
            "last": {"queue": "next", "service": "100ms"},
        },
        "faults": [{"at": draw(SECONDS), **each} for each in draw(st.lists(event, max_size=4))],
    }


@settings(max_examples=120)
@given(troubled())
def test_every_copy_is_accounted_for_under_random_faults(scenario):
    result = rabbitsim.run(scenario)
    summary, rows, ended = result.summary, result.messages, outcomes(result)
    assert summary["cut_short"] is None
    assert sum(ended.values()) == summary["copies"]
    assert rows["message"].nunique() == summary["published"]
    assert set(ended) <= {"acked", "lost", "pending", "unroutable", "deleted"}
    # Nothing goes without a finding, and only a crash of a node makes a second copy.
    crashes = [fault["crash_node"] for fault in scenario["faults"] if "crash_node" in fault]
    gone = sum(ended.get(outcome, 0) for outcome in ("lost", "unroutable", "deleted"))
    assert gone == sum(finding.count for finding in result.findings if finding.code in LOSSES)
    assert crashes or summary["copies"] == summary["published"]
    assert Code.DUPLICATE_DELIVERY not in codes(result)
    repeats = {Code.PROCESSED_TWICE, Code.REPEATED_AFTER_CRASH, Code.CONNECTION_LOST, Code.MISSED_HEARTBEATS}
    assert not summary["processed_twice"] or repeats & set(codes(result))
    # Whatever has been acked has had its effect, and work ends once every node is back.
    acked = rows["message"][(rows["consumer"] == "worker") & (rows["outcome"] == "acked")]
    assert set(acked) <= set(rows["parent"].dropna())
    assert any(isinstance(crash, int) for crash in crashes) or "pending" not in ended


LOSSES = {code for code in Code if code.topic.name == "LOST"}


@pytest.mark.parametrize(("target_down_for", "outcome"), [("2min", "lost"), ("119s", "acked")])
def test_outages_that_end_together_lose_overdue_dead_letters(target_down_for, outcome):
    onward = {"x-message-ttl": 60_000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "due"}
    result = rabbitsim.run(
        {
            "broker": {"nodes": 3},
            "queues": {
                "wait": {"arguments": onward},
                "due": {"node": 2},
            },
            "publishers": {"app": sends(count=1, routing_key="wait")},
            "consumers": {"worker": {"queue": "due", "node": 3}},
            "faults": [
                {"at": "30s", "stop_node": {"node": 2, "for": target_down_for}},
                {"at": "30s", "stop_node": {"node": 1, "for": "2min"}},
            ],
        }
    )
    assert list(result.messages["outcome"]) == [outcome]


@pytest.mark.parametrize(("whose", "redelivered"), [("publisher", 0), ("consumer", 1)])
def test_a_publisher_and_a_consumer_of_one_name_are_dropped_apart(whose, redelivered):
    consumers = {"app": {"queue": "work", "service": "900ms"}}
    result = on_nodes(faults=[{"at": "2500ms", "drop_connections": {whose: "app"}}], consumers=consumers)
    assert result.summary["redelivered"] == redelivered


@pytest.mark.parametrize(
    "fault", [{"stop_node": {"for": "1s"}}, {"crash_node": {"for": "1s"}}, {"rolling_restart": "1s"}]
)
def test_a_transient_queue_that_went_with_its_node_is_named(fault):
    result = on_nodes({"durable": False}, faults=[{"at": "2500ms", **fault}], nodes=1, version="3.13")
    assert only(result, Code.UNROUTABLE).remedy == "Make the queue durable."
