"""Twelve reported ways in which delayed work goes wrong, each with a repaired twin that has no finding."""

import shlex

import pika
import pytest

import rabbitsim
from rabbitsim.core import cluster
from rabbitsim.profiles import load_profile
from rabbitsim.scenario import bundled
from rabbitsim.scenario.overrides import parse_value
from results.setups import PLUGIN, QUORUM, TO_WORK, codes, only, outcomes, play, sends

ALWAYS = {"fail": 1}


def three_reminders(**keys):
    return {f"after-{minutes}": sends(delay=f"{minutes}min", **keys) for minutes in (3, 60, 30)}


def test_a_long_message_holds_up_short_ones():
    result = play(
        queues={"wait": TO_WORK}, publishers=three_reminders(routing_key="wait", delay_with="expiration")
    )
    assert list(result.messages["started"] / 60) == [3, 60, 60]
    finding = only(result, "head-of-line-blocking")
    assert (finding.object, finding.count, finding.example) == ("wait", 1, 2)
    assert "1 of 3" in finding.evidence and "late by 30 min, behind message 1" in finding.evidence
    assert "ladder" in finding.remedy


def test_a_ladder_holds_up_nothing():
    result = play(publishers=three_reminders(delay_with="ladder"))
    assert list(result.messages["started"] / 60) == [3, 60, 30]
    assert codes(result) == []


def long_delays(**keys):
    return {str(ms): sends(exchange="later", delay=f"{ms}ms", **keys) for ms in (2**32 - 1, 2**32)}


def test_a_very_long_plugin_delay_is_no_delay():
    result = play(**PLUGIN, publishers=long_delays())
    assert list(result.messages["started"]) == [(2**32 - 1) / 1000, 0]
    finding = only(result, "delay-overflow")
    assert (finding.object, finding.count, finding.example) == ("later", 1, 1)
    assert "49.7 d early" in finding.evidence
    lateness = result.summary["lateness"]
    assert (result.summary["early"], lateness["min"], lateness["mean"]) == (1, -(2**32) / 1000, 0)


def test_a_ladder_holds_a_very_long_delay():
    result = play(**PLUGIN, publishers=long_delays(delay_with="ladder"))
    assert (outcomes(result), result.summary["early"], codes(result)) == ({"acked": 2}, 0, [])


def steady_reminders(tmp_path, **keys):
    """A hundredth of 1,200 a second, on a profile that was measured to a hundredth of a million."""
    reference = load_profile("reference")
    measured = reference.measured.model_dump() | {"messages_held": 10_000}
    reference.changed({}, measured=measured).save(tmp_path / "small.yaml")
    arrivals = {"burst": 12, "every": "1s"}
    shop = sends(count=12 * 16 * 60, exchange="later", delay="15min", arrivals=arrivals, **keys)
    return play(profile=str(tmp_path / "small.yaml"), **PLUGIN, publishers={"shop": shop})


def test_the_plugin_holds_too_many(tmp_path):
    result = steady_reminders(tmp_path)
    assert result.summary["peak_delayed"] == pytest.approx(10_800, abs=12)
    finding = only(result, "plugin-overloaded")
    assert finding.count == finding.details["peak_pending"] == result.summary["peak_delayed"]
    assert "README" in finding.evidence and "4.3" in finding.evidence
    assert "messages held at once" in result.summary["profile"]["out_of_range"][0]


@pytest.mark.skipif(cluster.__file__.endswith(".py"), reason="too slow interpreted")
def test_the_plugin_holds_over_a_million():
    shop = sends(
        count=1200 * 16 * 60, exchange="later", delay="15min", arrivals={"burst": 12, "every": "10ms"}
    )
    result = play(profile="reference", **PLUGIN, publishers={"shop": shop})
    assert only(result, "plugin-overloaded").count == pytest.approx(1_080_000, abs=50)


def test_a_wait_queue_holds_as_many(tmp_path):
    result = steady_reminders(tmp_path, delay_with="fixed-ttl")
    assert result.summary["peak_delayed"] == pytest.approx(10_800, abs=12)
    assert codes(result) == []


def one_urgent_message(prefetch):
    return play(
        queues={"work": {"x-max-priority": 10}},
        publishers={"bulk": sends(count=100, priority=0), "urgent": sends(priority=9, start="500ms")},
        worker={"service": "1s", "prefetch": prefetch},
    )


@pytest.mark.parametrize(
    ("prefetch", "started", "queued", "said"), [(0, 100, 0, "unlimited"), (10, 10, 0.5, "10")]
)
def test_priority_has_no_effect(prefetch, started, queued, said):
    result = one_urgent_message(prefetch)
    assert result.messages["started"].iloc[-1] == started
    wait = result.summary["priorities"]["9"]["wait"]
    assert (wait["queue"]["mean"], wait["buffer"]["mean"]) == (queued, started - 0.5 - queued)
    finding = only(result, "priority-ineffective")
    assert (finding.object, finding.count, finding.example) == ("work", 1, 100)
    assert f"prefetch was {said}" in finding.evidence and "in the consumer's buffer" in finding.evidence


def test_priority_works_with_a_prefetch_of_one():
    result = one_urgent_message(1)
    assert (result.messages["started"].iloc[-1], codes(result)) == (1, [])


def leased_wait_queue(kind, declare):
    return play(
        queues={"wait": {"x-message-ttl": 60_000, "x-expires": 120_000, **TO_WORK, **kind}},
        publishers={"app": sends("wait", 3, delay="60s", arrivals={"every": "50s"}, declare=declare)},
    )


@pytest.mark.parametrize(
    ("kind", "declare", "why"), [(QUORUM, ["wait"], "nor redeclaring"), ({}, [], "nobody redeclared")]
)
def test_the_delay_queue_is_deleted_with_messages_in_it(kind, declare, why):
    result = leased_wait_queue(kind, declare)
    assert list(result.messages["outcome"]) == ["acked", "acked", "deleted"]
    finding = only(result, "queue-expired-with-messages")
    assert (finding.object, finding.count, finding.example) == ("wait", 1, 2)
    assert 120 <= finding.details["expired_at"] <= 125
    assert "last counted as used at 0 s" in finding.evidence and why in finding.evidence


def test_a_redeclared_classic_delay_queue_stays():
    result = leased_wait_queue({}, ["wait"])
    assert (list(result.messages["started"]), codes(result)) == ([60, 110, 160], [])


def retry_loop(work_ttl, **keys):
    to_retry = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "retry"}
    queues = {"work": to_retry | work_ttl, "retry": {"x-message-ttl": 10_000, **TO_WORK}}
    return play(queues=queues, publishers={"app": sends()}, **keys)


def test_a_retry_loop_drops_messages():
    result = retry_loop({"x-message-ttl": 30_000}, consumers={})
    assert result.messages[["outcome", "enqueued", "finished"]].values.tolist() == [["expired", 30, 40]]
    assert "work > retry > work" in only(result, "dead-letter-cycle").evidence


def test_the_real_retry_loop_drops_messages(shared):
    publishers = {"app": sends("stock.deduct", exchange="stock.deduct.exchange")}
    result = play(definitions=shared / "definitions/shop-ttl-loop.json", publishers=publishers, consumers={})
    assert result.messages["finished"].tolist() == [40]
    assert only(result, "dead-letter-cycle").object == "stock.deduct.dlx.queue"


def test_a_rejected_message_circles_for_ever():
    result = retry_loop({"x-message-ttl": 30_000}, worker={**ALWAYS, "on_failure": "reject"}, until="1h")
    finding = only(result, "endless-retry")
    assert (outcomes(result), finding.object, finding.details["attempts"]) == ({"pending": 1}, "work", 361)


def test_a_loop_that_only_rejections_enter_outlasts_an_outage():
    result = retry_loop({}, worker={"start": "1h", "fail": {"attempts": 2}, "on_failure": "reject"})
    assert (result.messages["started"].tolist(), codes(result)) == ([3620], [])


@pytest.mark.parametrize(("arguments", "received"), [({"x-message-ttl": 900_000}, "'900000'"), ({}, "none")])
def test_changing_a_delay_breaks_start_up(arguments, received):
    broker = rabbitsim.Broker()
    channel = broker.connect().channel()
    channel.queue_declare("wait", durable=True, arguments={"x-message-ttl": 1_800_000})
    channel.basic_publish("", "wait", b"job")
    with pytest.raises(pika.exceptions.ChannelClosedByBroker) as refusal:
        channel.queue_declare("wait", durable=True, arguments=arguments)
    assert refusal.value.reply_code == 406
    for part in ("inequivalent arg 'x-message-ttl'", "queue 'wait'", f"received {received}", "'1800000'"):
        assert part in refusal.value.reply_text
    assert outcomes(rabbitsim.Result.from_broker(broker)) == {"pending": 1}


def test_a_delay_set_by_policy_can_change():
    broker = rabbitsim.Broker()
    channel = broker.connect().channel()
    channel.queue_declare("work", durable=True)
    for ttl_ms in (1_800_000, 900_000):
        broker.set_policy("delay", "^wait$", {"message-ttl": ttl_ms})
        channel.queue_declare("wait", durable=True, arguments=TO_WORK)
    channel.basic_publish("", "wait", b"job")
    broker.advance("15min")
    assert channel.basic_get("work", auto_ack=True)[2] == b"job"
    assert codes(rabbitsim.Result.from_broker(broker)) == []


def countdown(version, kind, strategy="consumer-hold"):
    task = sends(delay="60min", delay_with=strategy)
    return play(version, queues={"work": kind}, publishers={"app": task}, until="2h")


@pytest.mark.parametrize(("version", "kind", "action"), [("4.2", {}, "closes"), ("4.3", QUORUM, "cancels")])
def test_a_held_message_trips_the_consumer_timeout(version, kind, action):
    result = countdown(version, kind)
    finding = only(result, "consumer-timeout")
    assert result.messages["attempts"].tolist() == [finding.count + 1]
    assert finding.details["timeout"] == 1800 <= finding.details["held"] <= 1860
    assert f"RabbitMQ {version}" in finding.evidence and action in finding.evidence


@pytest.mark.parametrize(("version", "strategy"), [("4.3", "consumer-hold"), ("4.2", "fixed-ttl")])
def test_a_countdown_that_no_timeout_watches(version, strategy):
    result = countdown(version, {}, strategy)
    assert (result.messages[["started", "attempts"]].values.tolist(), codes(result)) == ([[3600, 1]], [])


def poison(version, arguments, on_failure, service="10ms", **keys):
    return play(
        version,
        queues={"work": QUORUM | arguments, "parked": {}},
        publishers={"app": sends()},
        worker={**ALWAYS, "on_failure": on_failure, "service": service},
        **keys,
    )


PARKING = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "parked"}


def test_the_default_delivery_limit_discards_work():
    result = poison("4.2", {}, "reject-requeue")
    assert result.messages[["outcome", "attempts", "finished"]].values.tolist() == [["rejected", 21, 0.21]]
    evidence = only(result, "delivery-limit").evidence
    assert "never set" in evidence and "210 ms" in evidence


def test_before_the_default_limit_the_message_stays():
    result = poison("3.13", {}, "reject-requeue", until="1s")
    assert (outcomes(result), codes(result)) == ({"pending": 1}, ["endless-retry"])


def test_a_dead_letter_exchange_keeps_what_the_limit_removes():
    result = poison("4.2", PARKING, "reject-requeue")
    assert (result.messages["queue"].tolist(), codes(result)) == (["parked"], [])


@pytest.mark.parametrize("service", ["0s", "10ms"])
def test_on_4_3_the_delivery_limit_never_triggers(service):
    result = poison("4.3", {"x-delivery-limit": 4, **PARKING}, "requeue", service)
    finding = only(result, "endless-retry")
    assert (finding.object, finding.count, finding.example) == ("work", 1, 0)
    assert f"{result.messages['attempts'][0]:,} times" in finding.evidence
    assert "4.3" in finding.evidence and "4.2 ends a loop of nacks after 5" in finding.evidence


@pytest.mark.parametrize(("version", "on_failure"), [("4.2", "requeue"), ("4.3", "reject-requeue")])
def test_a_counted_failure_reaches_the_limit(version, on_failure):
    result = poison(version, {"x-delivery-limit": 4, **PARKING}, on_failure)
    assert (result.messages[["queue", "attempts"]].values.tolist(), codes(result)) == ([["parked", 5]], [])


def retries(jitter, count):
    retry = {"delays": ["1s", "2s", "4s"], "jitter": jitter, "delay_with": "queue-per-delay"}
    return play(
        publishers={"app": sends(count=count, arrivals={"every": "1ms"})},
        worker={"fail": {"attempts": 3}, "retry": retry},
    )


def test_jitter_creates_a_queue_for_each_retry():
    result = retries(0.1, 10_000)
    finding = only(result, "queue-explosion")
    assert 1390 < finding.count <= 1403
    assert finding.details["created"] == result.summary["queues_created"] - 1
    assert finding.details["peak_alive"] == result.summary["peak_queues"]
    assert "declares" in finding.evidence and "at most 99 ms of lateness" in finding.remedy


def test_retries_without_jitter_need_three_queues():
    result = retries(0, 300)
    assert (result.summary["queues_created"], outcomes(result), codes(result)) == (4, {"acked": 300}, [])


def two_subscribers(way_back):
    to_wait = {"x-dead-letter-exchange": "waiting"}
    return play(
        exchanges={"events": {"type": "topic"}, "waiting": {"type": "fanout"}},
        queues={"A": {}, "B": to_wait, "wait": {"x-message-ttl": 10_000, **way_back}},
        bindings=[
            *({"exchange": "events", "queue": queue, "routing_key": "order.*"} for queue in "AB"),
            {"exchange": "waiting", "queue": "wait"},
        ],
        publishers={"shop": sends("order.created", exchange="events")},
        consumers={"a": {"queue": "A"}, "b": {"queue": "B", "fail": {"attempts": 2}, "on_failure": "reject"}},
    )


def test_one_subscribers_retry_reaches_every_subscriber():
    result = two_subscribers({"x-dead-letter-exchange": "events"})
    assert sorted(result.messages.query("queue == 'A'")["started"]) == [0, 10, 20]
    finding = only(result, "duplicate-delivery")
    assert (finding.object, finding.count, finding.details["caused_by"]) == ("A", 2, "B")
    assert 'default exchange ""' in finding.remedy


def test_a_retry_returned_by_queue_name_reaches_only_that_queue():
    result = two_subscribers({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "B"})
    assert (result.messages[["queue", "started"]].values.tolist(), codes(result)) == (
        [["B", 20], ["A", 0]],
        [],
    )


@pytest.mark.parametrize(
    "name", ["priority-prefetch", "expiring-delay-queue", "retry-cycle", "poison-message", "retry-duplicates"]
)
def test_the_repair_that_a_bundled_pitfall_names_works(name):
    [line] = [line for line in bundled()[name].read_text().splitlines() if "Repair it" in line]
    settings = [word.split("=") for word in shlex.split(line.partition("Repair it")[2]) if "=" in word]
    assert settings
    assert codes(rabbitsim.run(name, {path: parse_value(value) for path, value in settings})) == []
