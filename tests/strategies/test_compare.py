"""`compare`, in Python and on the command line."""

import json

import pytest

import rabbitsim
from rabbitsim.cli.main import main
from rabbitsim.study.comparing import variants
from strategies.shop import DELAYED, QUORUM, shop, started, timed

FEW = ["order-reminders", "--set", "publishers.shop.count=20", "--set", "broker.profile=ideal"]
GENERATED = ["shared-ttl", "queue-per-delay", "buckets", "ladder", "consumer-hold", "poller"]
WAIT = {"x-dead-letter-exchange": "orders", "x-dead-letter-routing-key": "due"}


def test_the_table_and_the_verdict():
    scenario = shop(timed([60, 3, 0.5]), exchanges={"orders": DELAYED}, expect=["late == 0"])
    comparison = rabbitsim.compare(scenario)
    table = comparison.table
    assert table.index.tolist() == ["x-delay", *GENERATED]
    assert table["late"].tolist() == [0, 2, 0, 0, 1, 0, 1]
    assert table["peak_queues"].tolist() == [1, 2, 4, 4, 29, 1, 1]
    assert table["writes_per_message"].tolist() == [2, 2, 2, 2, 10 / 3, 1, 1]
    assert table["versions"].tolist() == [["3.13", "4.2"]] + [["3.13", "4.2", "4.3"]] * 6
    assert comparison.meeting == ["x-delay", "buckets", "queue-per-delay", "consumer-hold"]
    assert comparison.recommended == "buckets" and "queue-per-delay (not replicated)" in comparison.conclusion
    assert "from 500 ms to 1 min" in comparison.skipped["fixed-ttl"]
    assert started(comparison.result("shared-ttl")) == [60, 60, 60]


def test_a_summary_is_that_of_a_run_with_the_strategy():
    overrides = {"publishers.shop.count": 50}
    comparison = rabbitsim.compare("order-reminders", ["ladder"], overrides)
    alone = rabbitsim.run("order-reminders", overrides | {"publishers.shop.delay_with": "ladder"})
    assert comparison.strategies == {"ladder": alone.summary}


def test_on_4_3_the_plugin_is_named_and_the_rest_run():
    comparison = rabbitsim.compare(shop(timed([5]), version="4.3", exchanges={"orders": DELAYED}))
    assert list(comparison.skipped) == ["x-delay"]
    assert comparison.table["max"].tolist() == [0] * 7


def test_the_plugin_is_tried_even_if_the_scenario_has_left_it():
    comparison = rabbitsim.compare(shop({**timed([5]), "delay_with": {"poller": {"every": "1min"}}}))
    assert comparison.table["max"][["x-delay", "poller"]].tolist() == [0, 55]
    assert comparison.table["early"].sum() == 0


@pytest.mark.parametrize(
    ("delay_with", "arguments", "own", "late"),
    [("expiration", WAIT, "expiration", 1), ("x-delay", WAIT | {"x-message-ttl": 90_000}, "as-written", 2)],
)
def test_a_wait_queue_of_the_scenarios_own_is_replaced(delay_with, arguments, own, late):
    publisher = {**timed([60, 3]), "exchange": "", "routing_key": "wait", "delay_with": delay_with}
    comparison = rabbitsim.compare(shop(publisher, queues={"work": {}, "wait": {"arguments": arguments}}))
    assert comparison.table["late"][[own, "x-delay", "ladder"]].tolist() == [late, 0, 0]
    assert comparison.table["lost"].sum() == 0
    assert "nsb.v2.delay-level-05" in str(comparison.result("ladder").explain(0))


def test_retries_leave_the_plugin_too():
    consumer = {"fail": {"attempts": 2}, "retry": {"delays": ["1s", "2s"]}}
    table = rabbitsim.compare(shop(timed([5]), consumer, version="4.3")).table
    assert table.index.tolist() == ["shared-ttl", "fixed-ttl", *GENERATED[1:]]
    assert table["max"].tolist() == [3] * 7
    only_retries = rabbitsim.compare(shop({}, consumer, version="4.3", queues={"work": QUORUM}))
    assert only_retries.trials["delayed-retry"].versions == ["4.3"]


def test_what_would_swamp_a_broker_is_rounded_or_named(monkeypatch):
    monkeypatch.setattr(variants, "MOST_DELAY_QUEUES", 2)
    comparison = rabbitsim.compare(shop(timed([0.1, 0.2, 0.3, 2e10, 2e10])), ["consumer-hold", "poller"])
    assert "redeliver about 22,222,222 times" in comparison.skipped["consumer-hold"]
    trial = rabbitsim.compare(shop(timed([0.1, 0.2, 0.3])), ["queue-per-delay"]).trials["queue-per-delay"]
    assert trial.row["peak_queues"] == 2
    assert "rounded up to 1s" in trial.remarks[0]


@pytest.mark.parametrize("queue", ["queues.delay.orders.wait", 'queues["delay.orders.wait"]'])
def test_an_expectation_may_name_a_queue_that_only_one_strategy_has(queue):
    scenario = shop(timed([5]), expect=[f"{queue}.entered == 1"])
    assert rabbitsim.compare(scenario, ["shared-ttl", "poller"]).meeting == ["shared-ttl"]
    with pytest.raises(rabbitsim.InputError, match=r"expect\.0"):
        rabbitsim.compare(scenario, ["poller"])


def test_the_command(tmp_path, capsys):
    picked = "ladder,fixed-ttl,poller,{poller: {every: 1min}}"
    assert main(["compare", *FEW, "--strategies", picked, "--json", "--out", str(tmp_path)]) == 0
    document = json.loads(capsys.readouterr().out)
    assert list(document["strategies"]) == ["ladder", "poller", "poller.2"]
    assert document["strategies"]["ladder"]["outcomes"]["acked"] == 20
    assert (document["meeting"], list(document["skipped"])) == (["ladder", "poller"], ["fixed-ttl"])
    assert json.loads((tmp_path / "comparison.json").read_text()) == document
    assert main(["compare", *FEW, "--strategies", "shared-ttl"]) == 1
    assert capsys.readouterr().out.endswith("No safe strategy meets the expectations.\n")


@pytest.mark.parametrize(
    ("strategies", "text"),
    [
        ("lader", "Did you mean 'ladder'"),
        ("", "at least one"),
        ("fixed-ttl", "no strategy applies"),
        ("{", "--strategies"),
    ],
)
def test_bad_choices(strategies, text, capsys):
    assert main(["compare", *FEW, "--strategies", strategies]) == 2
    assert text in capsys.readouterr().err


def test_a_scenario_with_no_delay_is_refused():
    with pytest.raises(rabbitsim.InputError, match="no delay to compare"):
        rabbitsim.compare(shop({}))


def test_real_reminders(shared):
    publisher = {
        "trace": shared / "traces" / "olist_orders_sample.csv",
        "at": {"column": "order_purchase_timestamp"},
        "due": {"column": "order_estimated_delivery_date"},
    }
    scenario = shop(publisher, exchanges={"orders": DELAYED})
    plugin, shared_ttl, ladder = rabbitsim.compare(
        scenario, ["x-delay", "shared-ttl", "ladder"]
    ).strategies.values()
    assert (plugin["early"], plugin["late"]) == (91, 0)
    assert (shared_ttl["early"], shared_ttl["late"]) == (0, 7892)
    assert (shared_ttl["lateness"]["p50"], shared_ttl["lateness"]["max"]) == (2_592_000, 8_812_800)
    assert (ladder["early"], ladder["late"], ladder["writes"]) == (0, 0, 87_965 + 8000)


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ({"delay_with": "lader"}, "Did you mean 'ladder'"),
        ({"headers": {"CC": "x"}}, "headers.*array of routing keys"),
    ],
)
def test_the_scenarios_own_mistakes_are_not_passed_over(keys, text):
    with pytest.raises(rabbitsim.InputError, match=text):
        rabbitsim.compare(shop(timed([1]) | keys))


def test_a_queue_that_the_broker_refuses_on_demand_is_a_reason():
    laravel = {"queue-per-delay": {"style": "laravel"}}
    comparison = rabbitsim.compare(shop(timed([1]) | {"routing_key": "amq.x"}), [laravel, "poller"])
    assert "reserved prefix" in comparison.skipped["queue-per-delay"]


def test_a_note_of_several_strategies_is_told_once():
    comparison = rabbitsim.compare("delayed-exchange", ["x-delay", "ladder", "shared-ttl"])
    (line,) = [line for line in repr(comparison).splitlines() if "plain exchange" in line]
    assert line.startswith("For ladder, shared-ttl: ") and "That is intended" in line
