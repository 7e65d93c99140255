from pika import BasicProperties

from findings.pairs import shows
from rabbitsim import Broker, Result
from rabbitsim.findings import Code

PERSISTENT = BasicProperties(delivery_mode=2)
QUORUM = {"x-queue-type": "quorum"}
AT_LEAST_ONCE = {**QUORUM, "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}


def delaying(repaired, queue_node, publisher_node, target=None):
    """One confirmed message that is due in a minute: in the plugin, or in a quorum wait queue."""
    broker = Broker(nodes=3)
    broker.channel(node=queue_node).queue_declare("due", durable=True, arguments=target)
    channel = broker.channel(node=publisher_node)
    channel.confirm_delivery()
    if repaired:
        onward = {"x-message-ttl": 60_000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "due"}
        channel.queue_declare("wait", durable=True, arguments=AT_LEAST_ONCE | onward)
        channel.basic_publish("", "wait", b"", PERSISTENT)
    else:
        channel.exchange_declare(
            "later", "x-delayed-message", durable=True, arguments={"x-delayed-type": "direct"}
        )
        channel.queue_bind("due", "later")
        channel.basic_publish(
            "later", "due", b"", BasicProperties(delivery_mode=2, headers={"x-delay": 60_000})
        )
    return broker


def after_an_outage(broker, node):
    broker.stop(node=node)
    broker.advance(120)
    broker.start(node=node)
    broker.advance(600)
    return Result.from_broker(broker)


@shows(Code.QUEUE_DOWN, "Delay in quorum queues that dead-letter with")
def a_release_while_the_queue_is_down(repaired):
    broker = delaying(repaired, queue_node=1, publisher_node=2, target=QUORUM if repaired else None)
    result = after_an_outage(broker, 1)
    assert broker.cluster.vhost().queues["due"].ready == repaired
    return result


@shows(Code.DEAD_LETTERS_STUCK, "Make 'due' a quorum queue")
def a_dead_letter_for_a_queue_that_is_down(repaired):
    broker = delaying(True, queue_node=1, publisher_node=2, target=QUORUM if repaired else None)
    result = after_an_outage(broker, 1)
    assert broker.cluster.vhost().queues["due"].ready == 1
    return result


@shows(Code.DELAYED_ON_A_DOWN_NODE, "Delay in quorum queues on three nodes")
def a_release_that_waits_for_its_node(repaired):
    return after_an_outage(delaying(repaired, queue_node=1, publisher_node=2), 2)


@shows(Code.NODE_NEVER_RETURNED, "Keep messages, delayed ones too, in quorum queues")
def a_delayed_message_on_a_lost_node(repaired):
    broker = delaying(repaired, queue_node=1, publisher_node=2)
    broker.advance(10)
    broker.crash(node=2, for_good=True)
    broker.advance(60)
    assert broker.cluster.vhost().queues["due"].ready == repaired
    return Result.from_broker(broker)


@shows(Code.LOST_IN_CRASH, "Turn on publisher confirms")
def a_publish_just_before_a_crash(repaired):
    broker = Broker()
    channel = broker.channel()
    channel.queue_declare("jobs", durable=True)
    if repaired:
        channel.confirm_delivery()
    channel.basic_publish("", "jobs", b"", PERSISTENT)
    broker.crash()
    return Result.from_broker(broker)


@shows(Code.LOST_IN_CRASH, "Delay in quorum queues")
def a_confirmed_delay_just_before_a_crash(repaired):
    broker = delaying(repaired, queue_node=1, publisher_node=2)
    broker.crash(node=2)
    broker.start(node=2)
    broker.advance(600)
    assert broker.cluster.vhost().queues["due"].ready == repaired
    return Result.from_broker(broker)


@shows(Code.REPEATED_AFTER_CRASH, "A quorum queue writes at once")
def an_ack_just_before_a_crash(repaired):
    broker = Broker()
    channel = broker.channel()
    channel.queue_declare("jobs", durable=True, arguments=QUORUM if repaired else {})
    channel.confirm_delivery()
    for _ in range(2):
        channel.basic_publish("", "jobs", b"", PERSISTENT)
    channel.basic_ack(channel.basic_get("jobs")[0].delivery_tag)
    broker.crash()
    return Result.from_broker(broker)


@shows(Code.UNSYNCED_MIRROR_PROMOTED, "Set `ha-sync-mode: automatic`")
def a_crash_after_the_mirrors_have_restarted(repaired):
    broker = Broker(version="3.13", nodes=3)
    broker.set_policy("ha", "", {"ha-mode": "all", "ha-sync-mode": "automatic" if repaired else "manual"})
    channel = broker.channel()
    channel.queue_declare("jobs", durable=True)
    channel.basic_publish("", "jobs", b"", PERSISTENT)
    broker.restart(node=2)
    broker.restart(node=3)
    broker.crash(node=1)
    return Result.from_broker(broker)


@shows(Code.STRANDED_BY_A_CRASH, "Close the channel after you cancel a consumer")
def a_cancelled_consumer_on_a_crashed_node(repaired):
    broker = Broker(nodes=3)
    broker.channel(node=2).queue_declare("jobs", durable=True, arguments=QUORUM)
    channel = broker.channel(node=1)
    channel.basic_publish("", "jobs", b"")
    channel.receive("jobs")
    broker.advance(1)
    channel.basic_cancel(channel.consumer_tags[0])
    if repaired:
        channel.close()
    broker.crash(node=1)
    broker.start(node=1)
    assert broker.cluster.vhost().queues["jobs"].ready == repaired
    return Result.from_broker(broker)
