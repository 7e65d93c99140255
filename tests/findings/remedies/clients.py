"""What real clients meet."""

import contextlib

import pika

import rabbitsim
from findings.pairs import shows
from rabbitsim.core import fields
from rabbitsim.findings import Code
from results.setups import QUORUM, TO_WORK

TO_PARKED = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "parked"}
REPLY_TO = "amq.rabbitmq.reply-to"


class Client:
    """A pika channel on a new broker that has a queue `work` and, before 4.3, a delayed exchange that leads to it."""

    def __init__(self, version="4.2", work=None, later=None, **queues):
        self.broker = rabbitsim.Broker(version=version, profile="ideal")
        self.channel = self.connect()
        for name, arguments in {"work": work, "parked": None, **queues}.items():
            self.channel.queue_declare(name, durable=True, arguments=arguments)
        if version != "4.3":
            arguments = {"x-delayed-type": "direct", **(later or {})}
            self.channel.exchange_declare("later", "x-delayed-message", durable=True, arguments=arguments)
            self.channel.queue_bind("work", "later", "work")

    def connect(self):
        return self.broker.connect().channel()

    def send(self, key="work", exchange="", count=1, mandatory=False, delivery_mode=2, **properties):
        for _ in range(count):
            properties_ = pika.BasicProperties(delivery_mode=delivery_mode, **properties)
            self.channel.basic_publish(exchange, key, b"job", properties_, mandatory)

    def consume(self, handle, prefetch=1, channel=None, seconds=1):
        channel = channel or self.channel
        channel.basic_qos(prefetch_count=prefetch)
        tag = channel.basic_consume("work", lambda _, method, properties, body: handle(method, properties))
        channel.connection.sleep(seconds)
        return tag

    def result(self, after="1s"):
        self.broker.advance(after)
        return rabbitsim.Result.from_broker(self.broker)


@shows(Code.LOOKS_UNROUTABLE, "Publish a delayed message with `mandatory` off")
def a_mandatory_delayed_message(repaired):
    client = Client()
    client.send(exchange="later", headers={"x-delay": 500}, mandatory=not repaired)
    return client.result()


@shows(Code.LOOKS_UNROUTABLE, "Take the alternate exchange off")
def a_delayed_exchange_with_an_alternate(repaired):
    client = Client(later={} if repaired else {"alternate-exchange": "amq.fanout"})
    client.channel.queue_bind("parked", "amq.fanout")
    client.send(exchange="later", headers={"x-delay": 500})
    return client.result()


def asked(client):
    """The address for a direct reply."""
    asker = client.connect()
    asker.basic_consume(REPLY_TO, lambda *_: None, auto_ack=True)
    asker.basic_publish("", "work", b"?", pika.BasicProperties(reply_to=REPLY_TO))
    client.asker = asker
    return client.channel.basic_get("work", auto_ack=True)[1].reply_to


@shows(Code.LOOKS_UNROUTABLE, "Publish a direct reply with `mandatory` off")
def a_mandatory_direct_reply(repaired):
    client = Client("3.13")
    client.send(asked(client), mandatory=not repaired)
    return client.result()


@shows(Code.ROLLBACK_IGNORED, "Publish a delayed message only once you have decided")
def a_delayed_message_in_a_transaction(repaired):
    client = Client()
    client.channel.tx_select()
    client.send(exchange="later", headers={"x-delay": 500}, count=int(not repaired))
    client.send()
    client.channel.tx_rollback()
    return client.result()


@shows(Code.ROLLBACK_IGNORED, "Publish a direct reply only once you have decided")
def a_direct_reply_in_a_transaction_that_is_closed(repaired):
    client = Client("3.13")
    address = asked(client)
    client.channel.tx_select()
    client.send(address, count=int(not repaired))
    client.channel.close()
    return client.result()


@shows(Code.COMMIT_LOSES_MESSAGES, "Use publisher confirms instead", "was full")
def a_commit_to_a_full_quorum_queue(repaired):
    client = Client(work={**QUORUM, "x-max-length": 1, "x-overflow": "reject-publish"})
    client.channel.confirm_delivery() if repaired else client.channel.tx_select()
    for _ in range(3):
        with contextlib.suppress(pika.exceptions.NackError):
            client.send()
        repaired or client.channel.tx_commit()
    return client.result()


@shows(Code.COMMIT_LOSES_MESSAGES, "Use publisher confirms and `mandatory`", "had been deleted")
def a_commit_to_a_deleted_quorum_queue(repaired):
    client = Client("3.13", work=QUORUM)
    client.channel.confirm_delivery() if repaired else client.channel.tx_select()
    client.send(mandatory=repaired)
    client.connect().queue_delete("work")
    repaired or client.channel.tx_commit()
    return client.result()


@shows(Code.REDELIVERED_FLAG_WRONG, "Publish only persistent messages")
def a_flag_that_a_restart_has_stopped(repaired):
    client = Client()
    client.send(delivery_mode=2 if repaired else 1)
    client.send()
    client.broker.restart()
    channel = client.connect()
    for _ in range(2):
        method, _, _ = channel.basic_get("work")
        channel.basic_nack(method.delivery_tag)
    assert method.redelivered == repaired
    return client.result()


def retried(version, headers_for):
    """A consumer sends its message through a wait queue three times."""
    client = Client(version, wait={"x-message-ttl": 100, **TO_WORK})
    attempts = []

    def handle(method, properties):
        attempts.append(method)
        client.send("wait", headers=headers_for(properties.headers or {}), count=int(len(attempts) < 4))
        client.channel.basic_ack(method.delivery_tag)

    client.send()
    client.consume(handle)
    return client.result()


def own_count(headers):
    return {"attempts": headers.get("attempts", 0) + 1}


@shows(Code.DEATH_COUNT_RESET, "Count the attempts in a header of your own")
def counting_by_x_death(repaired):
    return retried("4.2", own_count if repaired else dict)


@shows(Code.DEAD_LETTER_CYCLE, "Leave the `x-death` header out")
def copying_x_death_on_3_13(repaired):
    client = Client("3.13", work=TO_PARKED | {"x-message-ttl": 10}, wait={"x-message-ttl": 100, **TO_WORK})
    client.send()
    client.broker.advance("1s")
    _, properties, _ = client.channel.basic_get("parked", auto_ack=True)
    client.send("wait", headers={} if repaired else properties.headers)
    return client.result()


@shows(Code.DELAY_NEGATED, "Set a new `x-delay`")
def copying_x_delay(repaired):
    client = Client()
    client.send(exchange="later", headers={"x-delay": 500})
    client.broker.advance("1s")
    _, properties, _ = client.channel.basic_get("work", auto_ack=True)
    client.send(exchange="later", headers={"x-delay": 500} if repaired else properties.headers)
    return client.result()


@shows(Code.DELAY_IGNORED, "integer of 16 bits or more")
def an_x_delay_in_a_byte(repaired):
    client = Client()
    delay = fields.Short(100) if repaired else fields.Byte(100)
    channel = client.broker.cluster.connect("amqplib").channel(
        rabbitsim.core.Client()
    )  # pika has no such types
    channel.basic_publish("later", "work", {"headers": {"x-delay": delay}}, b"job")
    return client.result()


def forgetful(version, repaired):
    client = Client(version)
    client.send(count=5)
    client.consume(
        lambda method, _: (
            (repaired or method.delivery_tag != 3) and client.channel.basic_ack(method.delivery_tag)
        )
    )
    return client.result("1h")


@shows(Code.CONSUMER_STALLED, "Ack or reject every message", "is stuck on message 2")
def a_message_that_is_never_answered(repaired):
    return forgetful("4.3", repaired)


@shows(Code.CONSUMER_TIMEOUT, "Ack or reject every message", "the consumer never answered for it")
def a_message_that_is_never_answered_on_4_2(repaired):
    return forgetful("4.2", repaired)


def handed_over(repaired, wakes):
    client = Client("3.13", work={"x-single-active-consumer": True})
    first, second = client.connect(), client.connect()
    client.send(count=3)
    tag = client.consume(lambda *_: None, channel=first)
    client.consume(lambda method, _: second.basic_ack(method.delivery_tag), channel=second)
    first.basic_cancel(tag)
    first.basic_ack(1)
    repaired and first.close()
    second.connection.sleep(10)
    wakes and not repaired and first.close()
    second.connection.sleep(1)
    return client.result()


@shows(Code.BACKLOG_NOT_HANDED_OVER, "close its channel when it cancels", "2 messages waited")
def a_backlog_that_still_waits(repaired):
    return handed_over(repaired, wakes=False)


@shows(Code.BACKLOG_NOT_HANDED_OVER, "close its channel when it cancels", "2 messages waited")
def a_backlog_that_waited(repaired):
    return handed_over(repaired, wakes=True)


def crashing(prefetch):
    """The first of ten jobs kills its worker, which is started again."""
    client = Client(work=QUORUM | TO_PARKED)
    client.send(message_id="poison")
    client.send(count=9)
    for _ in range(25):
        channel, held = client.connect(), []
        client.consume(lambda *delivery, held=held: held.append(delivery), prefetch, channel)
        if held and held[0][1].message_id != "poison":
            channel.basic_ack(0, multiple=True)
        channel.connection.close()
    return client.result()


@shows(Code.DELIVERY_LIMIT, "Set the prefetch to 1", "Each lost connection counts against all 10")
def a_crash_with_others_prefetched(repaired):
    return crashing(1 if repaired else 10)
