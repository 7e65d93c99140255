import math
import random
from datetime import timedelta

import numpy as np
import pytest
import simpy
from pandas.testing import assert_frame_equal

from clients.topologies import delayed_exchange, publish_later, ready_count, ttl_queue
from rabbitsim import Broker, InputError
from rabbitsim.results.frame import messages_frame


@pytest.fixture
def broker():
    return Broker(simpy.Environment())


@pytest.mark.parametrize("duration", [1800, 1800.0, "30min", timedelta(minutes=30)])
def test_advance_includes_the_last_instant(broker, duration):
    channel = broker.channel()
    delayed_exchange(channel)
    publish_later(channel, 1800, "on time")
    publish_later(channel, 1800.001, "too late")
    broker.advance(duration)
    assert (broker.env.now, broker.now, ready_count(channel)) == (1800, 1800, 1)


def test_advance_includes_the_users_events_at_the_last_instant(broker):
    def process():
        for _ in range(3):
            yield broker.env.timeout(0.1)  # adds up to a little more than 0.3

    done = broker.env.process(process())
    broker.advance(0.3)
    assert done.processed


def test_many_small_advances_do_not_drift(broker):
    for _ in range(1000):
        broker.advance(0.1)
    assert broker.env.now == 100


def test_env_run_until_leaves_nothing_due_behind(broker):
    channel = broker.channel()
    ttl_queue(channel, 30)
    channel.basic_publish("", "waiting", "m")
    broker.env.run(until=29.999)
    assert ready_count(channel) == 0
    broker.env.run(until=30)
    assert ready_count(channel) == 1


@pytest.mark.parametrize("start", [0, 12.5, np.int64(7), -100, 1_700_000_000.25])
def test_env_run_ends_by_itself_from_any_start(start):
    env = simpy.Environment(start)
    broker = Broker(env)
    channel = broker.channel()
    delayed_exchange(channel)
    publish_later(channel, 60)
    seen = []
    channel.basic_consume("due", lambda *_: seen.append((env.now, broker.now)), auto_ack=True)
    env.run()
    assert seen == [(start + 60, 60)]


@pytest.mark.parametrize("brokers", [1, 3])
@pytest.mark.parametrize("step_s", [2, 1 / 3, 2 / 3, 1e-7])
def test_env_run_ends_when_the_work_does_and_not_at_the_ack_timeout(brokers, step_s):
    env = simpy.Environment()

    def worker(channel):
        method, _, _ = yield channel.receive("due")
        for _ in range(4):
            yield env.timeout(step_s)
        channel.basic_ack(method.delivery_tag)

    for _ in range(brokers):
        channel = Broker(env).channel()
        ttl_queue(channel, 60)
        channel.basic_publish("", "waiting", "m")
        env.process(worker(channel))
    env.run()
    assert env.now == pytest.approx(60 + 4 * step_s, abs=1e-6)


def test_a_process_may_sleep_for_ever_and_count_in_numpy(broker):
    channel = broker.channel()
    delayed_exchange(channel)

    def process():
        yield broker.env.timeout(np.int64(3))
        publish_later(channel, 5)
        yield broker.env.timeout(math.inf)

    broker.env.process(process())
    broker.advance(8)
    assert ready_count(channel) == 1


def test_an_earlier_timer_supersedes_the_wake_up(broker):
    channel = broker.channel()
    delayed_exchange(channel)
    seen = []
    channel.basic_consume("due", lambda *_: seen.append(broker.env.now), auto_ack=True)
    for seconds in (30, 20, 10, 0.5, 0.25):
        publish_later(channel, seconds)
    broker.env.run()
    assert seen == [0.25, 0.5, 10, 20, 30]


@pytest.mark.parametrize("by_ttl", [False, True])
def test_two_brokers_share_an_environment(by_ttl):
    env = simpy.Environment()
    seen = []
    for seconds in (20, 10):
        channel = Broker(env).channel()
        if by_ttl:
            ttl_queue(channel, seconds)
            channel.basic_publish("", "waiting", "m")
        else:
            delayed_exchange(channel)
            publish_later(channel, seconds)
        channel.basic_consume("due", lambda *_: seen.append(env.now), auto_ack=True)
    env.run()
    assert seen == [10, 20]


def busy_model(seed):
    """Timers that user code sees, timers that it does not, and many ties."""
    rng, env, log = random.Random(seed), simpy.Environment(), []
    broker = Broker(env)
    setup = broker.channel()
    dead_letters = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "due"}
    delayed_exchange(setup, **{"x-max-priority": 3})
    delayed_exchange(setup, "unseen", **{"x-message-ttl": 3000, "x-max-length": 4}, **dead_letters)

    def publisher():
        for number in range(80):
            queue = rng.choice(["due", "unseen", "unseen"])
            publish_later(setup, rng.randrange(80) / 2, str(number), queue, priority=rng.randrange(4))
            yield env.timeout(rng.choice([0, 0, 0.5, 1]))

    def worker(name, pause):
        channel = broker.channel()
        channel.basic_qos(prefetch_count=1)
        while True:
            delivery = channel.receive("due")
            if delivery not in (yield delivery | env.timeout(4)):
                log.append((env.now, name, "idle", ready_count(channel, "unseen")))
                continue
            method, _, body = delivery.value
            log.append((env.now, name, body))
            yield env.timeout(pause)
            channel.basic_ack(method.delivery_tag)

    env.process(publisher())
    env.process(worker("quick", 0))
    env.process(worker("slow", 1.5))
    return broker, log


@pytest.mark.parametrize("seed", range(12))
def test_running_ahead_and_stepping_agree(seed):
    (stepped, stepped_log), (ahead, ahead_log), (sliced, sliced_log) = (busy_model(seed) for _ in range(3))
    stepped.env.run(until=120.25)
    ahead.advance(120.25)
    for _ in range(37):
        sliced.advance(3.25)
    assert sum(isinstance(entry[2], bytes) for entry in stepped_log) == 80
    assert stepped_log == ahead_log == sliced_log
    for broker in (ahead, sliced):
        assert_frame_equal(
            messages_frame(broker.cluster, None), messages_frame(stepped.cluster, None), check_exact=True
        )


def test_advance_spends_no_simpy_event_on_timers_that_nobody_sees():
    class Counting(simpy.Environment):
        steps = 0

        def step(self):
            self.steps += 1
            super().step()

    broker = Broker(Counting())
    channel = broker.channel()
    delayed_exchange(channel)
    for seconds in range(1, 501):
        publish_later(channel, seconds)
    broker.advance(500)
    assert ready_count(channel) == 500
    assert broker.env.steps < 10


@pytest.mark.parametrize("seed", range(6))
def test_sparing_a_delivery_its_own_event_changes_no_order(seed):
    def log_of(watched):
        """An event with a second callback always goes through SimPy's heap."""
        rng, env, log = random.Random(seed), simpy.Environment(), []
        broker = Broker(env)
        setup = broker.channel()
        delayed_exchange(setup)

        def worker(name, channel):
            channel.basic_qos(prefetch_count=1)
            while True:
                delivery = channel.receive("due")
                if watched:
                    delivery.callbacks.append(lambda _: None)
                method, _, body = yield delivery
                log.append((env.now, name, body))
                yield env.timeout(rng.choice([0, 1]))
                channel.basic_ack(method.delivery_tag)

        for number in range(60):
            publish_later(setup, rng.randrange(1, 80) / 2, str(number))
            env.timeout(rng.randrange(40)).callbacks.append(lambda _: log.append((env.now, "tick")))
        for name in "abc":
            env.process(worker(name, broker.channel()))
        steps = 0
        while env.peek() < math.inf:
            env.step()
            steps += 1
        return log, steps

    (spared, fewer), (plain, more) = log_of(watched=False), log_of(watched=True)
    assert (len(spared), spared) == (120, plain)
    assert fewer < more


def test_env_run_goes_on_after_stopping_at_a_delivery(broker):
    channel = broker.channel()
    delayed_exchange(channel)
    for seconds in (5, 9):
        publish_later(channel, seconds, str(seconds))
    for seconds in (5, 9):
        assert (int(broker.env.run(channel.receive("due"))[2]), broker.env.now) == (seconds, seconds)


def test_advance_raises_a_processs_own_exception(broker):
    error = ValueError("mine")

    def process():
        yield broker.env.timeout(1)
        raise error

    broker.env.process(process())
    with pytest.raises(ValueError) as raised:
        broker.advance(2)
    assert raised.value is error


def test_advance_inside_a_process_says_what_to_yield(broker):
    def process():
        yield broker.env.timeout(1)
        broker.advance(1)

    broker.env.process(process())
    with pytest.raises(RuntimeError, match=r"yield env\.timeout"):
        broker.env.run()


def test_a_policy_applies_until_it_is_cleared(broker):
    channel = broker.channel()
    channel.queue_declare("due", durable=True)
    broker.set_policy("cap", "^due$", {"max-length": 1})
    for body in "ab":
        channel.basic_publish("", "due", body)
    assert ready_count(channel) == 1
    broker.clear_policy("cap")
    channel.basic_publish("", "due", "c")
    assert ready_count(channel) == 2


def test_a_policy_may_hold_numpys_numbers(broker):
    channel = broker.channel()
    channel.queue_declare("due", durable=True)
    broker.set_policy("cap", "^due$", {"max-length": np.int64(1)}, np.int64(5))
    for _ in range(3):
        channel.basic_publish("", "due", "m")
    assert ready_count(channel) == 1


def test_starting_a_running_broker_changes_nothing(broker):
    broker.channel().queue_declare("brief", durable=True, arguments={"x-expires": 10_000})
    broker.advance(9)
    broker.start()
    broker.advance(1)
    assert "brief" not in broker.cluster.vhost().queues


def test_definitions_are_declared_and_what_is_left_out_is_said(broker):
    queues = [
        {
            "name": name,
            "vhost": "/",
            "durable": True,
            "auto_delete": False,
            "arguments": {"x-queue-type": kind},
        }
        for name, kind in (("due", "quorum"), ("log", "stream"))
    ]
    with pytest.warns(UserWarning, match="'log'.*stream"):
        findings = broker.load_definitions({"queues": queues})
    assert [finding.object for finding in findings] == ["log"]
    assert list(broker.cluster.vhost().queues) == ["due"]


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda broker: Broker(broker.env, version="5.0"), "3.13, 4.2, 4.3"),
        (lambda broker: Broker("4.2"), "simpy.Environment"),
        (lambda broker: broker.advance(-1), "negative"),
        (lambda broker: broker.advance("soon"), "not a duration"),
        (lambda broker: broker.set_policy("p", ".*", {"max-length": "many"}), "policy 'p'"),
        (lambda broker: broker.set_policy("p", ".*", '{"max-length": 1}'), "must be a dict"),
        (lambda broker: broker.set_policy("p", None, {"max-length": 1}), "the pattern is .* must be text"),
        (lambda broker: broker.set_policy("p", ".*", {"max-length": 1}, "1"), "must be a whole number"),
        (lambda broker: broker.set_policy("p", ".*", {1: 1}), "not what JSON holds"),
    ],
)
def test_bad_input_is_named(broker, call, text):
    with pytest.raises(InputError, match=text):
        call(broker)
