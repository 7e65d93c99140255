"""Rules of clusters and crashes that no recording holds: waits, times, 4.3, and what was measured."""

import pytest
from pika import BasicProperties
from pika.exceptions import AMQPConnectionError, ChannelClosedByBroker, NackError, StreamLostError

from rabbitsim import Broker, Result
from rabbitsim.errors import InputError

PERSISTENT = BasicProperties(delivery_mode=2)
QUORUM = {"x-queue-type": "quorum"}


def with_queue(arguments=None, version="4.2", nodes=3):
    broker = Broker(version=version, nodes=nodes)
    broker.channel().queue_declare("q", durable=True, arguments=arguments)
    return broker


def confirming(broker, node):
    channel = broker.connect(node=node).channel()
    channel.confirm_delivery()
    return channel


def later(broker, seconds, action):
    broker.env.timeout(seconds).callbacks.append(lambda _: action())


def queue(broker, name="q"):
    return broker.cluster.vhost().queues[name]


def bodies(broker):
    return [message.envelope.body for message in queue(broker).peek()]


def test_virtual_hosts_are_kept_apart():
    broker = Broker()
    shop, bank = broker.connect(vhost="shop").channel(), broker.connect(vhost="bank").channel()
    shop.queue_declare("q", durable=True)
    bank.basic_publish("", "q", b"not for the shop")
    with pytest.raises(ChannelClosedByBroker, match="no queue 'q' in vhost 'bank'"):
        bank.basic_get("q")
    assert shop.basic_get("q") == (None, None, None)


@pytest.mark.parametrize(
    ("act", "text"),
    [
        (lambda: Broker(nodes=8), "from 1 to 7"),
        (lambda: Broker(nodes=2.5), "whole number"),
        (lambda: Broker().crash(node=2), "has only node 1"),
        (lambda: Broker(nodes=3).stop(node=0), "the nodes 1 to 3"),
        (lambda: Broker(nodes=3).partition(), "partitions are not modelled"),
    ],
)
def test_what_does_not_exist_is_refused_by_name(act, text):
    with pytest.raises(InputError, match=text):
        act()


def test_a_crash_resets_only_the_connections_of_its_node():
    broker = with_queue(QUORUM)
    one, two = broker.connect(node=1).channel(), broker.connect(node=2).channel()
    broker.crash(node=1)
    with pytest.raises(StreamLostError):
        one.queue_declare("q", passive=True)
    with pytest.raises(AMQPConnectionError):
        broker.connect(node=1)
    assert two.queue_declare("q", passive=True).method.message_count == 0


@pytest.mark.parametrize("has_published", [False, True])
def test_a_confirm_waits_for_the_election(has_published):
    broker = with_queue(QUORUM)
    channel = confirming(broker, 2)
    if has_published:
        channel.basic_publish("", "q", b"before")
    broker.crash(node=1)
    channel.basic_publish("", "q", b"during")
    assert (broker.now, bodies(broker)[-1]) == (0.3, b"during")


def test_without_a_majority_a_known_channel_waits_and_a_new_one_is_nacked():
    broker = with_queue(QUORUM)
    known, new = confirming(broker, 3), confirming(broker, 3)
    known.basic_publish("", "q", b"before")
    broker.crash(node=1)
    broker.crash(node=2)
    with pytest.raises(NackError):
        new.basic_publish("", "q", b"nacked")
    assert broker.now == 65
    later(broker, 35, lambda: broker.start(node=1))
    known.basic_publish("", "q", b"late")
    assert (broker.now, bodies(broker)) == (100, [b"before", b"late"])


def test_a_simpy_channel_is_told_at_once_that_there_is_no_confirm():
    broker = with_queue(QUORUM)
    channel = broker.channel(node=3)
    channel.confirm_delivery()
    broker.crash(node=1)
    channel.basic_publish("", "q", b"taken by the new leader")
    broker.crash(node=2)
    with pytest.raises(NackError):
        channel.basic_publish("", "q", b"refused")
    assert len(bodies(broker)) == 1


def test_a_call_waits_for_a_crashed_classic_queue_and_other_channels_go_on():
    broker = with_queue()
    connection = broker.connect(node=2)
    broker.crash(node=1)
    with pytest.raises(ChannelClosedByBroker, match="due to timeout"):
        connection.channel().basic_get("q")
    assert broker.now == 62
    later(broker, 10, lambda: broker.start(node=1))
    assert connection.channel().basic_get("q") == (None, None, None)
    assert broker.now == 72


def test_a_channel_that_only_gets_does_not_hear_of_a_new_leader():
    broker = with_queue(QUORUM)
    stale = broker.channel(node=2)
    stale.basic_get("q")
    broker.crash(node=1)
    broker.advance(5)
    assert broker.channel(node=2).basic_get("q") == (None, None, None)
    with pytest.raises(Exception, match="nodedown"):
        stale.basic_get("q")


@pytest.mark.parametrize(
    ("version", "timeout_ms", "back_at"), [("4.2", None, 0), ("4.3", None, 60), ("4.3", 5000, 5)]
)
def test_when_a_crashed_nodes_consumer_loses_its_messages(version, timeout_ms, back_at):
    timeout = {"x-consumer-disconnected-timeout": timeout_ms} if timeout_ms else {}
    broker = with_queue(QUORUM | timeout, version)
    broker.channel(node=2).basic_consume("q")
    broker.channel().basic_publish("", "q", b"held")
    broker.crash(node=2)
    if back_at:
        broker.advance(back_at - 0.001)
        assert queue(broker).ready == 0
        broker.advance(0.001)
    [message] = queue(broker).peek()
    assert message.failures == (version == "4.2")


@pytest.mark.parametrize(("version", "idle_s"), [("3.13", 0.2), ("4.2", 1)])
@pytest.mark.parametrize("idle_for_long_enough", [False, True])
def test_an_unconfirmed_publish_is_written_when_its_queue_is_idle(version, idle_s, idle_for_long_enough):
    broker = with_queue(version=version, nodes=1)
    broker.channel().basic_publish("", "q", b"m", PERSISTENT)
    broker.advance(idle_s if idle_for_long_enough else idle_s - 0.001)
    broker.crash()
    assert bodies(broker) == [b"m"] * idle_for_long_enough


@pytest.mark.parametrize(("version", "comes_again"), [("3.13", True), ("4.2", False)])
def test_the_ack_that_empties_a_queue(version, comes_again):
    broker = with_queue(version=version, nodes=1)
    channel = confirming(broker, 1)
    channel.basic_publish("", "q", b"m", PERSISTENT)
    channel.basic_ack(channel.basic_get("q")[0].delivery_tag)
    channel.queue_declare("q", passive=True)
    broker.crash()
    assert bodies(broker) == [b"m"] * comes_again


def test_what_the_plugin_had_not_written():
    broker = with_queue(nodes=1)
    sure, careless = confirming(broker, 1), broker.channel()
    sure.exchange_declare("later", "x-delayed-message", durable=True, arguments={"x-delayed-type": "fanout"})
    sure.queue_bind("q", "later")
    delayed = BasicProperties(delivery_mode=2, headers={"x-delay": 60_000})
    careless.basic_publish("later", "", b"written", delayed)
    broker.advance(2)
    careless.basic_publish("later", "", b"lost", delayed)
    sure.basic_publish("later", "", b"confirmed, and lost", delayed)
    broker.crash()
    broker.start()
    broker.advance(60)
    assert bodies(broker) == [b"written"]
    (finding,) = [each for each in Result.from_broker(broker).findings if each.code == "lost-in-crash"]
    assert finding.count == 2 and "confirms do not help" in finding.evidence


def overdue_on_node_1(way, target_node, profile="ideal"):
    """All nodes are down. Node 1 holds one message that is overdue, and one that is not."""
    broker = Broker(nodes=3, profile=profile)
    broker.channel(node=target_node).queue_declare("q", durable=True)
    channel = broker.channel(node=1)
    if way == "plugin":
        channel.exchange_declare(
            "later", "x-delayed-message", durable=True, arguments={"x-delayed-type": "fanout"}
        )
        channel.queue_bind("q", "later")
    else:
        onward = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"}
        safe = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
        kinds = {"classic": {}, "quorum": QUORUM, "at-least-once": QUORUM | safe}
        channel.queue_declare("wait", durable=True, arguments=onward | kinds[way])
    for body, ms in (b"overdue", 60_000), (b"not yet", 120_500):
        if way == "plugin":
            channel.basic_publish(
                "later", "", body, BasicProperties(delivery_mode=2, headers={"x-delay": ms})
            )
        else:
            channel.basic_publish("", "wait", body, BasicProperties(delivery_mode=2, expiration=str(ms)))
    broker.advance(10)
    broker.stop()
    broker.advance(110)
    return broker


@pytest.mark.parametrize("profile", ["ideal", "reference"])
@pytest.mark.parametrize(
    ("way", "target_node", "lost"),
    [
        ("plugin", 2, True),
        ("classic", 2, True),
        ("quorum", 1, True),
        ("plugin", 1, False),
        ("classic", 1, False),
        ("at-least-once", 2, False),
    ],
)
def test_overdue_messages_when_nodes_start_together(way, target_node, lost, profile):
    broker = overdue_on_node_1(way, target_node, profile)
    broker.start()
    broker.advance(600)
    assert bodies(broker) == [b"overdue", b"not yet"][lost:]
    told = [each.evidence for each in Result.from_broker(broker).findings if each.code == "queue-down"]
    assert ["start together" in evidence for evidence in told] == [True] * lost


@pytest.mark.parametrize("way", ["plugin", "classic"])
@pytest.mark.parametrize(("order", "lost"), [([2, 1, 3], False), ([1, 2, 3], True)])
def test_overdue_messages_when_nodes_start_in_turn(way, order, lost):
    broker = overdue_on_node_1(way, 2)
    for node in order:
        broker.start(node=node)
    broker.advance(600)
    assert bodies(broker) == [b"overdue", b"not yet"][lost:]


def test_a_node_that_is_lost_for_good():
    broker = with_queue()
    confirming(broker, 2).basic_publish("", "q", b"m", PERSISTENT)
    broker.crash(node=1, for_good=True)
    assert list(Result.from_broker(broker).messages["outcome"]) == ["lost"]
    with pytest.raises(InputError, match="lost for ever"):
        broker.start(node=1)


def test_where_queues_are_placed():
    broker = Broker(nodes=5)
    channel = broker.channel(node=4)
    channel.queue_declare("local", durable=True, arguments=QUORUM)
    channel.queue_declare("wide", durable=True, arguments=QUORUM | {"x-quorum-initial-group-size": 7})
    channel.queue_declare("balanced", durable=True, arguments={"x-queue-leader-locator": "balanced"})
    assert queue(broker, "local").replicas == [4, 1, 2]
    assert sorted(queue(broker, "wide").replicas) == [1, 2, 3, 4, 5]
    assert queue(broker, "balanced").replicas == [1]


def test_a_rolling_restart_loses_what_manual_mirrors_never_had():
    left = {}
    for mode in ("manual", "automatic"):
        broker = with_queue(version="3.13")
        broker.set_policy(
            "ha", "", {"ha-mode": "all", "ha-sync-mode": mode, "ha-promote-on-shutdown": "always"}
        )
        confirming(broker, 1).basic_publish("", "q", b"m", PERSISTENT)
        for node in (1, 2, 3):
            broker.restart(node=node)
        left[mode] = bodies(broker)
    assert left == {"manual": [], "automatic": [b"m"]}


def test_a_new_leader_delays_a_kept_dead_letter_on_its_own_node():
    keeps = {"x-overflow": "reject-publish", "x-dead-letter-strategy": "at-least-once"}
    broker = with_queue(QUORUM | keeps | {"x-dead-letter-exchange": "later", "x-message-ttl": 1000})
    channel = broker.channel(node=2)
    channel.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "direct"})
    channel.basic_publish("", "q", b"m", BasicProperties(headers={"x-delay": 60_000}))
    broker.advance(5)
    broker.crash(1, for_good=True)
    broker.advance(5)
    assert [each.node for each in broker.cluster.delayed()] == [queue(broker).node]
