"""Whatever delays a message, its destination routes it as before."""

import json

import pytest

import rabbitsim
from strategies.destinations import DESTINATIONS, scenario_for
from strategies.shop import DELAYED, codes, outcomes, run, shop, started, timed

STRATEGIES = [
    {"x-delay": {"exchange": "front"}},
    "shared-ttl",
    "fixed-ttl",
    "queue-per-delay",
    {"queue-per-delay": {"style": "laravel"}},
    "buckets",
    {"ladder": {"queue_type": "classic"}},
    {"ladder": {"style": "celery", "queue_type": "classic"}},
    "consumer-hold",
    "poller",
]
WITHOUT_PLUGIN = STRATEGIES[1:]


def arrivals(result):
    acked = result.messages.query("outcome == 'acked'")
    return sorted(zip(acked["message"], acked["queue"], strict=True)), set(acked["started"])


@pytest.mark.parametrize("destination", DESTINATIONS)
def test_every_strategy_reaches_the_queues_that_an_undelayed_message_does(destination):
    expected, _ = arrivals(rabbitsim.run(scenario_for(destination, "x-delay", [0] * 5)))
    assert expected
    for strategy in STRATEGIES:
        assert arrivals(rabbitsim.run(scenario_for(destination, strategy, [5] * 5))) == (expected, {5}), (
            strategy
        )


@pytest.mark.parametrize("strategy", WITHOUT_PLUGIN, ids=str)
def test_a_delayed_exchange_becomes_plain_and_runs_on_4_3(strategy):
    result = run({**timed([7, 0]), "delay_with": strategy}, version="4.3", exchanges={"orders": DELAYED})
    assert started(result) == [7, 0]
    assert codes(result) == []


def test_an_imported_delayed_exchange_becomes_plain_too(tmp_path):
    definitions = {
        "exchanges": [{"name": "orders", "durable": True, **DELAYED}],
        "queues": [{"name": "work", "durable": True}],
        "bindings": [
            {"source": "orders", "destination": "work", "destination_type": "queue", "routing_key": "due"}
        ],
    }
    (tmp_path / "broker.json").write_text(json.dumps(definitions))
    own = {"exchanges": {}, "queues": {}, "bindings": [], "definitions": tmp_path / "broker.json"}
    result = run({**timed([7]), "delay_with": "ladder"}, version="4.3", **own)
    assert (started(result), codes(result)) == ([7], [])
    assert started(run(timed([7]), **own)) == [7]
    with pytest.raises(rabbitsim.InputError, match=r"publishers.shop.exchange.*left out.*4\.3"):
        run(timed([7]), version="4.3", **own)


def test_the_plugin_stays_while_another_publisher_needs_it():
    scenario = shop({**timed([7]), "delay_with": "ladder"}, exchanges={"orders": DELAYED})
    scenario["publishers"]["old"] = {"exchange": "orders", "routing_key": "due", **timed([9])}
    assert started(rabbitsim.run(scenario)) == [7, 9]


def test_two_exchanges_with_the_same_key_share_a_ladder_without_crossing():
    scenario = shop({**timed([3]), "delay_with": "ladder"})
    scenario["exchanges"]["orders.eu"] = {"type": "topic"}
    scenario["queues"]["other"] = {}
    scenario["bindings"].append({"exchange": "orders.eu", "queue": "other", "routing_key": "#"})
    scenario["publishers"]["eu"] = scenario["publishers"]["shop"] | {"exchange": "orders.eu"}
    assert rabbitsim.run(scenario).messages["queue"].tolist() == ["work", "other"]


@pytest.mark.parametrize("strategy", STRATEGIES, ids=str)
def test_a_rejected_message_is_dead_lettered_under_its_own_key(strategy):
    scenario = shop({**timed([3]), "delay_with": strategy}, {"fail": 1, "on_failure": "reject"})
    scenario["exchanges"]["dead"] = {}
    scenario["queues"] = {"work": {"arguments": {"x-dead-letter-exchange": "dead"}}, "parked": {}}
    scenario["bindings"].append({"exchange": "dead", "queue": "parked", "routing_key": "due"})
    assert rabbitsim.run(scenario).messages["queue"].tolist() == ["parked"]


def test_priorities_do_not_reorder_the_default_ladder():
    publisher = {**timed([4, 4, 4], [0, 1, 2], rank=[9, 1, 9]), "priority": {"column": "rank"}}
    assert started(run({**publisher, "delay_with": "ladder"})) == [4, 5, 6]
    assert started(run({**publisher, "delay_with": {"ladder": {"queue_type": "quorum"}}})) == [4, 6, 6]


@pytest.mark.parametrize("strategy", ["fixed-ttl", "queue-per-delay", "buckets", "ladder", "poller"])
def test_priority_still_counts_at_the_destination(strategy):
    publisher = {**timed([2] * 3, rank=[1, 1, 9]), "priority": {"column": "rank"}, "delay_with": strategy}
    queues = {"work": {"arguments": {"x-max-priority": 9}}}
    assert started(run(publisher, {"prefetch": 1, "service": "1s"}, queues=queues)) == [2, 4, 3]


def test_unroutable_messages_do_not_clog_the_default_ladder():
    publisher = {**timed([1] * 41, key=["typo"] * 40 + ["due"]), "routing_key": {"column": "key"}}
    consumer = {"fail": {"attempts": 1}, "retry": {"delays": ["1s"], "delay_with": "ladder"}}
    assert outcomes(run({**publisher, "delay_with": "ladder"}, consumer))[-1] == "acked"
