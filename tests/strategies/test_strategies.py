"""The times, names and limits of each strategy."""

import pytest

import rabbitsim
from rabbitsim.strategies import Send, registry
from strategies.shop import DELAYED, QUORUM, codes, outcomes, run, started, timed


def through(strategy, delays_s, at_s=None, consumer=None, **keys):
    return run({**timed(delays_s, at_s), "delay_with": strategy}, consumer, **keys)


def used_queues(result):
    return {name for name, figures in result.summary["queues"].items() if figures["entered"]} - {"work"}


@pytest.mark.parametrize(
    ("strategy", "delays_s", "expected_s"),
    [
        ("shared-ttl", [180, 3600, 1800, 0], [180, 3600, 3600, 0]),
        ({"fixed-ttl": {"ttl": "10s"}}, [1, 60], [10, 10]),
        ({"fixed-ttl": {"ttl": "10s"}}, [0, 0], [10, 10]),
        ("fixed-ttl", [0, 0], [0, 0]),
        ("queue-per-delay", [5.234, 0.001], [5.234, 0.001]),
        ({"queue-per-delay": {"digits": 2}}, [5.234, 0.099, 1], [5.3, 0.099, 1]),
        ({"queue-per-delay": {"step": "1min"}}, [1, 60, 61], [60, 60, 120]),
        ({"queue-per-delay": {"style": "laravel"}}, [5.234], [6]),
        ("buckets", [7, 11.5], [7, 11.5]),
        ("buckets", list(range(3, 16)), [5] * 3 + [10] * 5 + [30] * 5),
        ({"buckets": {"sizes": ["30s", "5s"]}}, [1, 5, 6, 99], [5, 5, 30, 30]),
        ({"buckets": {"sizes": ["5s", "30s"], "round": "down"}}, [1, 5, 29, 99], [0, 5, 5, 30]),
        ({"buckets": {"sizes": ["5s", "30s"], "round": "nearest"}}, [2, 3, 17, 18, 99], [0, 5, 5, 30, 30]),
        ({"buckets": {"sizes": ["5s", "30s"], "expiration": True}}, [20, 10, 2], [20, 20, 2]),
        ("ladder", [0.2, 1800, 2**28 - 1], [1, 1800, 2**28 - 1]),
        ({"ladder": {"style": "celery"}}, [0.2, 1.9, 1800], [0, 1, 1800]),
        ("consumer-hold", [60, 0.5, 0], [60, 0.5, 0]),
        ({"poller": {"every": "10s"}}, [0, 0, 1, 10, 11], [0, 0, 10, 10, 20]),
        ({"poller": {"batch": 2}}, [1] * 5, [1, 1, 2, 2, 3]),
        ({"poller": {"batch": 2, "repeat": True}}, [1] * 5, [1] * 5),
    ],
    ids=str,
)
def test_when_messages_start(strategy, delays_s, expected_s):
    assert started(through(strategy, delays_s)) == expected_s


@pytest.mark.parametrize(
    ("strategy", "names"),
    [
        ("ladder", {f"nsb.v2.delay-level-{level}" for level in ("10", "09", "08", "03")}),
        ({"ladder": {"style": "celery"}}, {f"celery_delayed_{level}" for level in (10, 9, 8, 3)}),
        ("queue-per-delay", {"delay_orders_due_1800000_delay"}),
        ({"queue-per-delay": {"style": "laravel"}}, {"due.delay.1800000"}),
    ],
    ids=lambda value: str(sorted(value) if isinstance(value, set) else value),
)
def test_the_libraries_names(strategy, names):
    assert used_queues(through(strategy, [1800])) == names


@pytest.mark.parametrize(
    ("parameters", "last"),
    [({}, "acked"), ({"redeclare": False}, "deleted"), ({"queue_type": "quorum"}, "deleted")],
)
def test_only_redeclaring_a_classic_queue_keeps_it(parameters, last):
    result = through({"queue-per-delay": {"style": "laravel", **parameters}}, [60] * 3, [0, 50, 100])
    assert outcomes(result) == ["acked", "acked", last]


def test_a_queue_that_has_expired_is_declared_and_bound_again():
    result = through("queue-per-delay", [1, 1], [0, 100])
    assert started(result) == [1, 101]
    assert (result.summary["queues_created"], result.summary["peak_queues"]) == (3, 2)


@pytest.mark.parametrize("strategy", ["shared-ttl", "queue-per-delay", "ladder", "consumer-hold", "poller"])
def test_what_waits_at_the_end_is_pending_and_was_counted(strategy):
    result = through(strategy, [1, 600, 600], until="1min")
    assert outcomes(result) == ["acked", "pending", "pending"]
    assert result.messages["started"].isna().tolist() == [False, True, True]
    assert result.summary["peak_delayed"] == 3
    assert result.broker["delayed"].iloc[-1] == 2


@pytest.mark.parametrize("strategy", ["fixed-ttl", "queue-per-delay", "ladder", "consumer-hold", "poller"])
def test_waiting_messages_outlast_a_restart(strategy):
    result = through(strategy, [16, 16], [0, 30], faults=[{"at": "10s", "restart": "10s"}])
    assert started(result) == [20, 46]
    assert result.summary["peak_delayed"] == 1


def test_a_poller_takes_rows_while_the_broker_is_down():
    assert started(through("poller", [1, 30], [0, 5], faults=[{"at": "2s", "restart": "10s"}])) == [1, 35]


@pytest.mark.parametrize(("version", "queue"), [("4.2", {}), ("4.3", {}), ("3.13", QUORUM)])
def test_held_messages_use_up_a_prefetch_that_celery_does_not_raise(version, queue):
    keys = {"consumer": {"prefetch": 2}, "version": version, "queues": {"work": queue}}
    assert started(through("consumer-hold", [60, 1], **keys)) == [60, 1]
    assert started(through("consumer-hold", [60, 60, 1], **keys)) == [60, 60, 60]


def test_a_holding_worker_looks_past_its_prefetch_up_to_a_limit():
    keys = {"consumer": {"prefetch": 1}, "version": "3.13"}
    assert started(through("consumer-hold", [60, 60, 1], **keys)) == [60, 60, 1]
    assert started(through({"consumer-hold": {"limit": 2}}, [60, 60, 1], **keys)) == [60, 60, 60]


def test_holding_trips_the_acknowledgement_timeout():
    result = through("consumer-hold", [4000] * 4, consumer={"count": 2})
    assert started(result) == [4000] * 4
    assert result.messages["attempts"].min() >= 3
    assert codes(result) == ["consumer-timeout"]
    assert result.summary["peak_delayed"] == 4
    assert codes(through("consumer-hold", [4000], version="4.3")) == []


def test_a_publishers_own_x_delay_header_is_sent_as_written():
    assert started(run({"headers": {"x-delay": "2500"}}, exchanges={"orders": DELAYED})) == [2.5]
    with pytest.raises(rabbitsim.InputError, match=r"headers.x-delay.*whole number"):
        run({"headers": {"x-delay": "soon"}}, exchanges={"orders": DELAYED})


@pytest.mark.parametrize(
    ("strategy", "keys", "text"),
    [
        ("lader", {}, "no such strategy. Did you mean 'ladder'"),
        ({"poller": {"evry": "1s"}}, {}, "delay_with.poller.evry.*Did you mean 'every'"),
        ({"poller": {"every": 5}}, {}, "poller.every = 5.*no unit"),
        ({"poller": {"batch": 0}}, {}, "poller.batch = 0"),
        ({"ladder": {"style": "celeri"}}, {}, "Did you mean 'celery'"),
        ({"buckets": {"sizes": ["1s", "0s"]}}, {}, r"sizes.1.*from 1ms"),
        ("fixed-ttl", {}, "from 1 s to 2 s; give `ttl`"),
        ("ladder", timed([2**28]), "at most 3,107 d"),
        ({"ladder": {"style": "celery"}}, {"routing_key": "k" * 200}, "AMQP allows 255"),
        ({"ladder": {"style": "celery"}}, {"headers": {"CC": ["x"]}}, "CC and BCC"),
        ("shared-ttl", {"expiration": "1h"}, "one of their own"),
        ("delayed-retry", {}, "never a first delivery"),
    ],
    ids=str,
)
def test_mistakes_are_located(strategy, keys, text):
    with pytest.raises(rabbitsim.InputError, match=text) as refusal:
        run({**timed([1, 2]), **keys, "delay_with": strategy})
    assert "publishers.shop.delay_with" in str(refusal.value)


def test_a_name_that_is_taken_is_refused():
    with pytest.raises(rabbitsim.InputError, match=r"delay_with.*inequivalent arg 'type'"):
        through("queue-per-delay", [1], exchanges={"orders": {}, "delays": {"type": "fanout"}})


def test_a_users_own_strategy(monkeypatch):
    monkeypatch.setattr(registry, "_added", {})

    @rabbitsim.register_strategy
    class Twice(rabbitsim.Strategy):
        name = "twice"
        half_ms: int = 500

        def declare(self, job, topology):
            for name, onward in (("first", "second"), ("second", job.exchange)):
                topology.exchange(name, "fanout")
                topology.queue(name, {"x-message-ttl": self.half_ms, "x-dead-letter-exchange": onward})
                topology.bind(name, name)

        def send(self, job, routing_key, delay_ms):
            return Send("first", routing_key)

    assert started(through({"twice": {"half_ms": 1500}}, [1])) == [3]
    assert "twice" in rabbitsim.compare("order-reminders", overrides={"publishers.shop.count": 3}).strategies
    Twice.name = "../ladder"
    with pytest.raises(rabbitsim.InputError, match="needs a `name`"):
        rabbitsim.register_strategy(Twice)


def test_an_installed_package_adds_a_strategy(monkeypatch, tmp_path):
    (tmp_path / "shop_delays.py").write_text(
        "from rabbitsim.strategies.wait_queues import FixedTtl\nclass Own(FixedTtl):\n    name = 'own'\n"
    )
    (package := tmp_path / "shop_delays-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: shop-delays\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[rabbitsim.strategies]\nown = shop_delays:Own\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_added", {})
    registry._register_installed.cache_clear()
    assert started(through("own", [7])) == [7]


def test_a_ttl_with_a_unit_is_told_how_to_be_written():
    with pytest.raises(rabbitsim.InputError, match="times are in milliseconds"):
        rabbitsim.run({"queues": {"wait": {"arguments": {"x-message-ttl": "30s"}}}})


def test_declaring_the_topology_takes_none_of_the_runs_time():
    result = through("ladder", [0], broker={"profile": "reference"})
    assert result.summary["lateness"]["max"] < 0.01
