"""What `compare` recommends is safe, and what it exports only adds."""

import json
import re

import pytest

import rabbitsim
from rabbitsim.strategies import DoesNotApply, Send, registry
from strategies.shop import DELAYED, FAULTS, QUORUM, codes, outcomes, run, shop, started, timed

WEEK = {"publishers.reminders.count": 150, "publishers.timeouts.count": 50}
SECTIONS = ("parameters", "policies", "exchanges", "queues", "bindings")
WAITING = ["shared-ttl", "fixed-ttl", "buckets", "ladder"]


def exported(comparison, folder, name):
    comparison.export(folder)
    return json.loads((folder / f"{name}.json").read_text()), (folder / f"{name}.txt").read_text()


def through(name, count=2, **keys):
    """The scenario's topology is that of a definitions file."""
    publisher = {"exchange": "jobs", "routing_key": "k", **timed([5] * count)}
    return shop(
        publisher, version="3.13", exchanges={}, queues={}, bindings=[], definitions=FAULTS / name, **keys
    )


def test_two_publishers_on_one_exchange_get_no_duplicates_from_the_ladder():
    comparison = rabbitsim.compare(FAULTS / "ladder-duplicates.yaml", ["ladder"])
    assert (comparison.strategies["ladder"]["outcomes"]["acked"], comparison.meeting) == (20, ["ladder"])


def test_an_operator_policy_that_cuts_delays_short_rules_a_strategy_out():
    freed = {"ladder": {"clear_of": "operator-policies"}}
    comparison = rabbitsim.compare(
        FAULTS / "week.yaml", ["x-delay", "queue-per-delay", "ladder", freed, "poller"], WEEK
    )
    assert comparison.trials["queue-per-delay"].passed
    assert (comparison.meeting, comparison.recommended) == (["x-delay", "ladder.2", "poller"], "ladder.2")
    for name in ("queue-per-delay", "ladder"):
        assert re.search(
            f"{name} is ruled out.*early, by up to 5.*operator policy 'cap'", comparison.conclusion
        )
    assert "poller (needs a database table and a scheduler)" in comparison.conclusion


@pytest.mark.parametrize(
    ("strategy", "why"),
    [
        ({"buckets": {"sizes": ["3s"]}}, "2 messages were early, by up to 1.11 h"),
        ({"queue-per-delay": {"redeclare": False}}, "1 message was lost"),
        ("consumer-hold", "acknowledgement timeout took back"),
        ("twice", "2 messages were duplicated"),
        ("astray", "2 messages were lost"),
        ("for-ever", "2 messages were lost"),
    ],
    ids=str,
)
def test_an_unsafe_strategy_is_never_recommended(strategy, why, monkeypatch):
    monkeypatch.setattr(registry, "_added", {})
    for kind, ends, ttl in (
        ("twice", ["work", "work"], 4_000_000),
        ("astray", ["other"], 4_000_000),
        ("for-ever", ["work"], None),
    ):

        class Faulty(rabbitsim.Strategy):
            name = kind

            def declare(self, job, topology, ends=ends, ttl=ttl):
                topology.exchange("in", "fanout")
                for number, end in enumerate(ends):
                    onward = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": end}
                    topology.queue(f"wait{number}", onward | ({"x-message-ttl": ttl} if ttl else {}))
                    topology.bind("in", f"wait{number}")

            def send(self, job, routing_key, delay_ms):
                return Send("in", routing_key)

        rabbitsim.register_strategy(Faulty)
    scenario = shop(
        timed([4000, 4000], [0, 100]), queues={"work": {}, "other": {}}, expect=["published == 2"]
    )
    comparison = rabbitsim.compare(scenario, [strategy])
    [objection] = comparison.objections.values()
    assert re.search(why, objection)
    assert (comparison.meeting, comparison.passed, comparison.advice) == ([], False, "No strategy is safe")


def test_what_goes_wrong_without_the_delay_too_is_not_held_against_a_strategy():
    publisher = {**timed([5] * 3, key=["due", "due", "typo"]), "routing_key": {"column": "key"}}
    consumer = {"fail": 1, "on_failure": "reject"}
    comparison = rabbitsim.compare(shop(publisher, consumer, exchanges={"orders": DELAYED}))
    assert comparison.table["safe"].all() and set(comparison.table["lost"]) == {3}


def test_what_is_safe_only_on_the_old_version_is_not_recommended():
    publisher = {"count": 50, "delay": "5min", "expiration": "30s"}
    scenario = shop(publisher, {"prefetch": 10}, "3.13", expect=["early == 0"])
    comparison = rabbitsim.compare(scenario, ["consumer-hold", "poller"])
    assert (comparison.meeting, comparison.recommended) == (["consumer-hold", "poller"], "poller")
    assert "not safe on RabbitMQ 4.3: 40 messages were lost" in repr(comparison)


@pytest.mark.parametrize(
    ("fail", "why"), [({"attempts": 30}, "it fails redelivered <= 20"), (1, "its run was cut short")]
)
def test_what_passes_only_on_the_old_version_is_not_recommended(fail, why):
    """On 4.3 `basic.nack` does not count towards the delivery limit."""
    queues = {"work": {"arguments": {"x-queue-type": "quorum"}}}
    scenario = shop({"count": 1, "delay": "1s"}, {"fail": fail}, queues=queues, expect=["redelivered <= 20"])
    comparison = rabbitsim.compare(scenario, ["poller"])
    assert (comparison.meeting, comparison.recommended) == (["poller"], None)
    assert f"On RabbitMQ 4.3, {why}" in repr(comparison)


def test_a_line_may_name_a_queue_of_another_virtual_host():
    lines = ["queues.far@other.copies == 0", "vhosts.other.queues.far.copies == 0"]
    scenario = shop({"delay": "1s"}, vhosts={"other": {"queues": {"far": {}}}}, expect=lines)
    assert rabbitsim.compare(scenario, ["poller"]).recommended == "poller"


def test_a_twin_takes_another_name_if_an_exchange_of_the_users_has_its_own(tmp_path):
    scenario = shop(
        timed([5]), exchanges={"orders": DELAYED, "orders.plain": {}}, queues={"work": {}, "other": {}}
    )
    scenario["bindings"].append({"exchange": "orders.plain", "queue": "other", "routing_key": "due"})
    comparison = rabbitsim.compare(scenario, ["buckets"])
    assert comparison.result("buckets").messages["queue"].tolist() == ["work"]
    assert "Publish to 'orders.plain.2'" in exported(comparison, tmp_path, "buckets")[1]


def test_the_steps_neither_delay_twice_nor_hand_a_queue_to_another_policy(tmp_path):
    policies = {"ha": {"pattern": ".*", "definition": {"ha-mode": "all"}}}
    exchanges = {"orders": DELAYED, "front": {"type": "fanout"}}
    scenario = shop(
        timed([5]) | {"exchange": "front"}, version="3.13", exchanges=exchanges, policies=policies
    )
    scenario["bindings"].append({"exchange": "front", "to_exchange": "orders"})
    text = exported(rabbitsim.compare(scenario, ["buckets"]), tmp_path, "buckets")[1]
    assert "Send no `x-delay`" in text and "Give it `queue-version: 2`" in text


def test_the_classic_queues_of_an_earlier_export_are_kept():
    scenario = shop({**timed([5]), "delay_with": "buckets"})
    scenario["queues"]["delay.orders.5s"] = {
        "arguments": {"x-message-ttl": 5000, "x-dead-letter-exchange": "orders"}
    }
    assert started(rabbitsim.run(scenario)) == [5]


def test_messages_that_still_wait_at_the_end_are_not_lost():
    comparison = rabbitsim.compare(shop(timed([5, 500]), until="1min"))
    assert comparison.table["safe"].all()


def test_rounding_down_by_less_than_a_second_is_safe():
    comparison = rabbitsim.compare(shop(timed([1.9])), [{"ladder": {"style": "celery"}}])
    assert comparison.table.loc["ladder", ["early", "safe"]].tolist() == [1, True]


@pytest.mark.parametrize("strategy", [*WAITING, "queue-per-delay"])
def test_policies_are_kept_off_wait_queues_and_the_run_says_so(strategy):
    harmful = {"message-ttl": 1000, "expires": 2000, "dead-letter-routing-key": "dead"}
    policies = {"all": {"pattern": ".*", "definition": harmful}}
    result = run({**timed([8]), "delay_with": strategy}, policies=policies)
    assert started(result) == [8]
    assert "'delay.keep-clear' is added, to keep 'all' off" in result.summary["notes"][0]
    assert started(
        run({**timed([8]), "delay_with": {strategy: {"clear_of": "nothing"}}}, policies=policies)
    ) != [8]


def test_an_operator_policy_that_would_delete_wait_queues_is_a_refusal():
    operator = {"idle": {"pattern": ".*", "definition": {"expires": 604_800_000}}}
    with pytest.raises(DoesNotApply, match=r"operator policy 'idle' deletes a wait queue after 7 d"):
        run({**timed([8]), "delay_with": "buckets"}, operator_policies=operator)


@pytest.mark.parametrize("version", ["3.13", "4.3"])
def test_an_export_has_nothing_that_exists_and_names_the_ha_keys(version, tmp_path):
    comparison = rabbitsim.compare(FAULTS / "week.yaml", ["buckets"], WEEK | {"broker.version": version})
    additions, text = exported(comparison, tmp_path, "buckets")
    source = json.loads((FAULTS / "shop.json").read_text())
    assert "vhosts" not in additions and {each["vhost"] for each in additions["queues"]} == {"orders"}
    for section in SECTIONS[:4]:
        assert not {each["name"] for each in additions[section]} & {each["name"] for each in source[section]}
    assert {each["source"] for each in additions["bindings"]} <= {
        each["name"] for each in additions["exchanges"]
    }
    assert "NOT RECOMMENDED" in text
    assert "Policy 'work-dlx': ha-mode, ha-params." in text and "Policy 'retry-ttl': ha-mode." in text


def test_an_export_works_before_and_after_the_delayed_exchange_is_deleted(tmp_path):
    additions, text = exported(
        rabbitsim.compare(shop(timed([5, 70]), exchanges={"orders": DELAYED})), tmp_path, "buckets"
    )
    assert "import again" not in text and "Delete the delayed exchange 'orders'" in text
    additions["queues"].append({"vhost": "/", "name": "work", "durable": True})
    (tmp_path / "after.json").write_text(json.dumps(additions))
    assert {each.severity for each in rabbitsim.check(tmp_path / "after.json", version="4.3").findings} <= {
        "info"
    }
    by_hand = {"exchange": "delay.orders.buckets", "headers": {"delay-bucket": "70s"}}
    after = {"exchanges": {}, "queues": {}, "bindings": [], "definitions": tmp_path / "after.json"}
    assert started(run(by_hand, version="4.3", **after)) == [70]


@pytest.mark.parametrize("strategy", [*WAITING, {"ladder": {"style": "headers"}}], ids=str)
def test_once_an_export_is_imported_there_is_nothing_to_add(strategy, tmp_path):
    source = json.loads((FAULTS / "shop.json").read_text())
    source["policies"].append(
        {"vhost": "orders", "name": "short", "pattern": "", "definition": {"message-ttl": 9}}
    )
    publisher = {"exchange": "orders.delayed", "routing_key": "order.timeout", **timed([5])}
    scenario = {
        "broker": {"version": "3.13"},
        "definitions": tmp_path / "broker",
        "vhost": "orders",
        "publishers": {"shop": publisher},
    }
    for is_first in (True, False):
        scenario["definitions"].write_text(json.dumps(source))
        comparison = rabbitsim.compare(scenario, [strategy])
        additions, _ = exported(comparison, tmp_path, *comparison.trials)
        assert any(additions[section] for section in SECTIONS) == is_first
        source |= {section: source[section] + additions[section] for section in SECTIONS}


@pytest.mark.parametrize("strategy", ["buckets", "ladder"])
def test_a_stream_behind_the_delayed_exchange_keeps_its_messages(strategy, tmp_path):
    ends = [
        {"source": "jobs", "destination": name, "destination_type": "queue", "routing_key": "k"}
        for name in ("work", "log")
    ]
    queues = [
        {"name": "work", "durable": True},
        {"name": "log", "durable": True, "arguments": {"x-queue-type": "stream"}},
    ]
    source = {"exchanges": [{"name": "jobs", "durable": True, **DELAYED}], "queues": queues, "bindings": ends}
    (tmp_path / "broker").write_text(json.dumps(source))
    additions, _ = exported(rabbitsim.compare(through(tmp_path / "broker"), [strategy]), tmp_path, strategy)
    assert [each["destination"] for each in additions["bindings"] if each["source"] == "jobs.plain"] == [
        "work",
        "log",
    ]
    assert any(each["arguments"]["x-dead-letter-exchange"] == "jobs.plain" for each in additions["queues"])


def test_an_export_never_guesses_the_virtual_host(tmp_path):
    named, _ = exported(rabbitsim.compare(through("one-vhost-3.13.json", vhost="prod")), tmp_path, "ladder")
    assert {each["vhost"] for each in named["queues"]} == {"prod"}
    nameless, text = exported(rabbitsim.compare(through("one-vhost-3.13.json")), tmp_path, "ladder")
    assert not any("vhost" in each for section in SECTIONS for each in nameless[section])
    assert "/api/definitions/VHOST" in text and "rabbitmqctl import" not in text


def test_an_export_leaves_the_virtual_host_and_its_policies_alone(tmp_path):
    additions, _ = exported(
        rabbitsim.compare(through("rabbitmqctl-3.13.json", vhost="prod")), tmp_path, "ladder"
    )
    assert ("vhosts" not in additions, additions["policies"], additions["parameters"]) == (True, [], [])
    assert all({"durable", "auto_delete"} <= each.keys() for each in additions["exchanges"])


def test_a_delayed_retry_gets_a_policy_of_its_own(tmp_path):
    consumer = {"fail": {"attempts": 1}, "retry": {"delays": ["1s"]}}
    policies = {"own": {"pattern": "^work$", "definition": {"max-length": 9}}}
    comparison = rabbitsim.compare(shop({}, consumer, "4.3", queues={"work": QUORUM}, policies=policies))
    [policy] = exported(comparison, tmp_path, "delayed-retry")[0]["policies"]
    assert (policy["name"], policy["priority"], policy["definition"]["max-length"]) == ("retry.work", 1, 9)
    assert "not `expiration` or `x-death`" in (tmp_path / "ladder.txt").read_text()


@pytest.mark.parametrize("strategy", WAITING)
def test_wait_queues_are_replicated_whatever_the_priorities(strategy, tmp_path):
    publisher = {**timed([4] * 6, list(range(6)), rank=[9, 1, 9, 9, 1, 1]), "priority": {"column": "rank"}}
    comparison = rabbitsim.compare(shop(publisher), [strategy])
    additions, text = exported(comparison, tmp_path, strategy)
    assert {each["arguments"]["x-queue-type"] for each in additions["queues"]} == {"quorum"}
    assert started(comparison.result(strategy)) == [4, 5, 6, 7, 8, 9]
    assert re.search(r"priority 5 or more.*\.urgent", text)


@pytest.mark.parametrize(
    ("strategy", "reason"),
    [
        ("queue-per-delay", "would expire with messages in it"),
        ({"buckets": {"queue_type": "classic"}}, "`queue_type` says so"),
        ({"ladder": {"style": "celery"}}, "differ in priority"),
    ],
    ids=str,
)
def test_the_text_says_why_wait_queues_are_not_replicated(strategy, reason, tmp_path):
    publisher = {**timed([4, 4], rank=[9, 1]), "priority": {"column": "rank"}}
    comparison = rabbitsim.compare(shop(publisher), [strategy])
    assert re.search(
        f"not replicated, because.*{reason}", exported(comparison, tmp_path, *comparison.trials)[1]
    )


@pytest.mark.parametrize("strategy", WAITING)
def test_messages_with_no_route_hold_up_no_others(strategy):
    publisher = {**timed([1] * 41, key=["typo"] * 40 + ["due"]), "routing_key": {"column": "key"}}
    assert outcomes(run({**publisher, "delay_with": strategy}))[-1] == "acked"


def test_a_policy_gives_a_twin_no_alternate_exchange():
    publisher = {**timed([1] * 41, key=["typo"] * 40 + ["due"]), "routing_key": {"column": "key"}}
    policies = {"rest": {"pattern": "plain", "definition": {"alternate-exchange": "amq.fanout"}}}
    scenario = shop({**publisher, "delay_with": "buckets"}, exchanges={"orders": DELAYED}, policies=policies)
    scenario["bindings"].append({"exchange": "amq.fanout", "queue": "work"})
    assert outcomes(rabbitsim.run(scenario)) == ["expired"] * 40 + ["acked"]


def test_a_twin_can_keep_the_messages_that_have_no_route():
    publisher = {**timed([1] * 41, key=["typo"] * 40 + ["due"]), "routing_key": {"column": "key"}}
    keeping = {"buckets": {"unroutable": "keep"}}
    result = run({**publisher, "delay_with": keeping}, exchanges={"orders": DELAYED})
    assert result.messages["queue"].tolist() == ["delay.unroutable"] * 40 + ["work"]


def test_a_librarys_names_have_only_that_librarys_arguments(tmp_path):
    choices = [{"ladder": {"style": style, "queue_type": "classic"}} for style in ("celery", "nservicebus")]
    comparison = rabbitsim.compare(
        shop(timed([5])), [*choices, {"queue-per-delay": {"queue_type": "quorum"}}]
    )
    assert exported(comparison, tmp_path, "ladder")[0]["queues"][1]["arguments"] == {
        "x-queue-type": "classic",
        "x-overflow": "reject-publish",
        "x-message-ttl": 2000,
        "x-dead-letter-exchange": "celery_delayed_0",
    }
    assert "nsb.v2" not in (tmp_path / "ladder.2.json").read_text()
    assert "delay_orders_due_5000_delay.quorum" in comparison.strategies["queue-per-delay"]["queues"]


def test_a_ladder_that_the_library_uses_is_left_to_it():
    exchanges = {"orders": {}, "celery_delayed_delivery": {"type": "topic"}}
    scenario = shop({**timed([5]), "delay_with": {"ladder": {"style": "celery"}}}, exchanges=exchanges)
    scenario["queues"]["tasks"] = {}
    scenario["bindings"].append(
        {"exchange": "celery_delayed_delivery", "queue": "tasks", "routing_key": "#.due"}
    )
    result = rabbitsim.run(scenario)
    assert (result.messages["queue"].tolist(), codes(result)) == (["work"], [])


def test_the_report_gives_a_shared_finding_once(tmp_path):
    publisher = {**timed([5] * 40), "priority": {"choice": {1: 1, 2: 1}}}
    scenario = shop(publisher, {"service": "1s"}, queues={"work": {"arguments": {"x-max-priority": 5}}})
    comparison = rabbitsim.compare(scenario, ["buckets", "poller"])
    assert all(each["finding_counts"]["priority-ineffective"] for each in comparison.strategies.values())
    comparison.save(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert page.count("<strong>priority-ineffective</strong>") == 1
    assert page.index("<h1>") < page.index("<img") < page.index("<table>")
