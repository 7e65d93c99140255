"""Rules with no recording: 4.3 and the plugin as their source has them, and what a real run cannot reach."""

from collections import Counter

import pika
import pytest
import simpy
from generator import generate, observed
from pika.exceptions import ChannelClosedByBroker, ConnectionClosedByBroker
from recorder import play
from targets import Simulator

import rabbitsim
from rabbitsim.core.channels.publishing import delay_ms
from rabbitsim.core.messages.fields import Byte, Short
from rabbitsim.core.rules.tables import properties_size
from rabbitsim.core.rules.versions import VERSIONS
from rabbitsim.core.time.clock import NEVER

AT_LEAST_ONCE = {"dead_letter_strategy": "at-least-once", "overflow": "reject-publish"}


def start(version):
    broker = rabbitsim.Broker(simpy.Environment(), version=version)
    return broker, broker.connect().channel()


def declare(channel, name="q", queue_type="quorum", **arguments):
    table = {"x-" + key.replace("_", "-"): value for key, value in arguments.items()}
    channel.queue_declare(name, durable=True, arguments={"x-queue-type": queue_type, **table})


def ready(channel, name="q"):
    return channel.queue_declare(name, passive=True).method.message_count


def declare_delayed(channel):
    channel.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    channel.queue_bind("q", "later")
    return pika.BasicProperties(headers={"x-delay": 1000})


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"consumer_timeout": 1000}, 406),
        ({"queue_version": 1}, 406),
        ({"queue_master_locator": "random"}, 541),
    ],
)
def test_4_3_refuses_classic_arguments_that_4_2_takes(arguments, code):
    declare(start("4.2")[1], queue_type="classic", **arguments)
    with pytest.raises((ChannelClosedByBroker, ConnectionClosedByBroker)) as refusal:
        declare(start("4.3")[1], queue_type="classic", **arguments)
    assert refusal.value.reply_code == code


def test_4_3_allows_two_hashes_in_a_binding():
    _, channel = start("4.3")
    declare(channel)
    channel.queue_bind("q", "amq.topic", "#.a.#")
    with pytest.raises(ChannelClosedByBroker, match="at most 2"):
        channel.queue_bind("q", "amq.topic", "#.a.#.b.#")


@pytest.mark.parametrize(("version", "kept"), [("4.2", 4), ("4.3", 2)])
def test_4_3_counts_properties_towards_the_bytes_of_a_quorum_queue(version, kept):
    broker, channel = start(version)
    declare(channel)
    for _ in range(5):
        channel.basic_publish("", "q", b"12345", pika.BasicProperties(priority=1, type="t"))
    broker.set_policy("cap", "q", {"max-length-bytes": 20})
    assert ready(channel) == kept


def test_the_size_of_properties_is_that_on_the_wire():
    properties = {
        "type": "é",
        "priority": 1,
        "timestamp": 5,
        "headers": {"a": [1, 2**40, None], "b": {"c": True}},
    }
    assert properties_size(properties) == len(b"".join(pika.BasicProperties(**properties).encode()))


def test_on_4_3_a_message_that_awaits_its_retry_takes_up_room_and_is_purged():
    _, channel = start("4.3")
    declare(channel, max_length=1, delayed_retry_type="all", delayed_retry_min=60_000)
    channel.basic_publish("", "q", b"first")
    channel.basic_nack(channel.basic_get("q")[0].delivery_tag)
    channel.basic_publish("", "q", b"dropped")
    assert ready(channel) == 0
    assert channel.queue_purge("q").method.message_count == 1


@pytest.mark.parametrize(
    "definition",
    [
        {"delayed-retry-type": "all"},
        {"delayed-retry-min": 0},
        {"delayed-retry-min": 2, "delayed-retry-max": 1},
    ],
)
def test_4_3_checks_retry_policies(definition):
    with pytest.raises(rabbitsim.InputError, match="delayed-retry-m"):
        start("4.3")[0].set_policy("retry", ".*", definition)


def test_on_4_3_an_overdue_get_closes_its_channel():
    broker, channel = start("4.3")
    declare(channel, consumer_timeout=1000)
    channel.basic_publish("", "q", b"")
    channel.basic_get("q")
    broker.advance(1)
    with pytest.raises(ChannelClosedByBroker, match="timed out"):
        ready(channel)


def test_no_prefetch_means_2000_on_a_quorum_queue():
    _, channel = start("4.2")
    declare(channel)
    channel.basic_consume("q", lambda *_: None)
    for _ in range(2001):
        channel.basic_publish("", "q", b"")
    assert ready(channel) == 1


def test_the_plugin_keeps_a_message_that_was_rolled_back():
    broker, channel = start("4.2")
    declare(channel)
    delayed = declare_delayed(channel)
    channel.tx_select()
    channel.basic_publish("later", "", b"rolled back", delayed)
    channel.tx_rollback()
    channel.basic_publish("later", "", b"committed", delayed)
    channel.tx_commit()
    broker.advance(1)
    assert ready(channel) == 2


def test_released_messages_ignore_the_limit_of_a_quorum_queue():
    broker, channel = start("4.2")
    declare(channel, max_length=1, overflow="reject-publish")
    delayed = declare_delayed(channel)
    for _ in range(5):
        channel.basic_publish("later", "", b"", delayed)
    broker.advance(1)
    assert ready(channel) == 5


def test_the_plugin_does_not_read_a_signed_byte():
    assert [delay_ms({"x-delay": kind(100)}) for kind in (Byte, Short, float)] == [0, 100, 100]


@pytest.mark.parametrize("target", ["missing", "full"])
def test_a_dead_letter_that_is_stuck_for_good_keeps_no_run_alive(target):
    broker, channel = start("4.2")
    declare(channel, "full", "classic", max_length=0, overflow="reject-publish")
    declare(channel, message_ttl=5, dead_letter_exchange="", dead_letter_routing_key=target, **AT_LEAST_ONCE)
    channel.basic_publish("", "q", b"")
    broker.advance(1)
    declare(channel, "unrelated")
    broker.advance("10min")
    assert len(broker.cluster.vhost().queues["q"].held()) == 1
    assert broker.cluster.clock.next_due_us() == NEVER


def test_a_built_in_exchange_type_that_is_not_modelled_is_refused_by_name():
    with pytest.raises(ConnectionClosedByBroker, match=r"does not model.*x-local-random"):
        start("4.2")[1].exchange_declare("e", "x-local-random")


@pytest.mark.parametrize("version", VERSIONS)
def test_random_programs_leave_every_copy_accounted_for(version):
    for seed in range(100, 160):
        target = Simulator(version)
        play(observed(generate(seed, plugin=seed % 4 == 0)), target)
        cluster = target.broker.cluster
        queues = cluster.vhost().queues.values()
        places = Counter(message.row for queue in queues for message in queue.peek() + queue.held())
        places.update(each.message.row for each in cluster.delayed())
        assert set(places.values()) <= {1}, seed
        assert cluster.ledger.rows == cluster.ledger.closed + len(places), seed
        assert all(queue.ready == len(queue.peek()) for queue in queues), seed
        assert all(queue.unacked == queue.consumer_count() == 0 for queue in queues), seed
