"""Plans on real nodes. Opt in as for tests/strategies/real.py; amqplib must be in NODE_PATH."""

import json
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pika
import pytest

import rabbitsim
from conformance.nodes import installation_of, wait_for
from definitions.parts import binding, exchange, export, policy, queue
from migrating.plans import PlanText
from strategies.real import api, entries, load, node_of
from strategies.shop import FAULTS

CLIENTS = ["pika", "The Java client", "amqplib"]
WAITS_MS = {
    "ladder": [0, 1000, 3000],
    "{buckets: {sizes: [1s, 3s]}}": [0, 1000, 3000],
    "{fixed-ttl: {ttl: 3s}}": [0, 3000, 3000],
    "shared-ttl": [0, 400, 2500],
    "{queue-per-delay: {step: 500ms}}": [0, 500, 2500],
}
LATE_MS = 900


def shell(node, plan, commands):
    """As the plan's first step sets the shell up."""
    prelude = plan.steps()["Prepare"][0].split("api GET")[0]
    prelude = prelude.replace("http://localhost:15672", node.management).replace("USER:SECRET", "guest:guest")
    prelude = prelude.replace("amqp://localhost:5672", f"amqp://127.0.0.1:{node.ports[0]}")
    done = subprocess.run(
        ["bash", "-e", "-c", prelude + commands],
        cwd=plan.folder,
        env=node.environment()
        | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), node.environment()["PATH"]])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def node():
    with node_of("3.13") as started:
        yield started


@pytest.mark.parametrize("strategy", WAITS_MS)
def test_each_snippet_delays_as_its_strategy_does(node, strategy, tmp_path):
    vhost = f"snippets-{list(WAITS_MS).index(strategy)}"
    later = exchange('la"ter', "x-delayed-message", delayed_type="topic")
    items = [later, queue("work", max_priority=9), binding('la"ter', "work", "a.*")]
    source = export(
        *(each | {"vhost": vhost} for each in items), vhosts=[{"name": vhost}], rabbit_version="3.13.7"
    )
    source["exchanges"][0]["auto_delete"] = False
    load(node, source)
    rabbitsim.migrate(source, strategy=strategy).save(tmp_path)
    plan = PlanText(tmp_path)
    shell(node, plan, plan.steps()["Import the additions"][0])
    arrived = {}

    def note(channel, method, properties, body):
        name, sent_ms = body.decode().rsplit(" ", 1)
        assert name not in arrived and (method.routing_key, properties.headers["own"]) == ("a.b", "kept")
        arrived[name] = time.time() * 1000 - int(sent_ms), properties.priority

    with pika.BlockingConnection(pika.URLParameters(node.url + vhost)) as connection:
        connection.channel().basic_consume("work", note, auto_ack=True)
        for client in CLIENTS:
            arrived.clear()
            sent = [(priority, delay_ms) for delay_ms in (0, 400, 2500) for priority in (1, 9)]
            words = [word for each in sent for word in ('la"ter', "a.b", str(each), *map(str, each))]
            with subprocess.Popen([*plan.sender(client), node.url + vhost, *words]) as process:
                while process.poll() is None:
                    connection.sleep(0.1)
            connection.sleep(3 + LATE_MS / 1000)
            assert process.returncode == 0 and len(arrived) == len(sent), client
            for number, each in enumerate(sent):
                waited_ms, priority = arrived[str(each)]
                assert -20 < waited_ms - WAITS_MS[strategy][number // 2] < LATE_MS and priority == each[0], (
                    client,
                    each,
                )


def test_each_step_before_the_upgrade_can_be_undone(node, tmp_path):
    later = exchange("later", "x-delayed-message", delayed_type="direct")
    queues = [queue("plain"), queue("ranked", max_priority=5), queue("transient", durable=False)]
    items = [
        later,
        *queues,
        *(binding("later", each["name"], "k") for each in queues),
        policy("ha", ".*", ha_mode="all"),
    ]
    source = export(
        *(each | {"vhost": "undo"} for each in items), vhosts=[{"name": "undo"}], rabbit_version="3.13.7"
    )
    source["exchanges"][0]["auto_delete"] = False
    load(node, source)
    for _ in range(3):
        message = {"properties": {}, "routing_key": "k", "payload": "", "payload_encoding": "string"}
        api(node, "POST", "exchanges", "undo", "later", "publish", body=message)

    def state():
        now = api(node, "GET", "definitions", "undo")
        return {
            *(
                line
                for name in ("queues", "exchanges", "bindings", "policies")
                for line in summarised(now[name])
            )
        }

    rabbitsim.migrate(source).save(tmp_path)
    plan = PlanText(tmp_path)
    (tmp_path / "replace_queues.py").write_text(plan.code("replace_queues.py"))
    steps = plan.steps()
    shell(node, plan, "api GET definitions > backup.json\n" + steps["Import the additions"][0])
    before = state()
    titles = ["Change the policies", "Declare queues again", "Delete the delayed exchanges and the plugin"]
    shell(node, plan, "".join(steps[title][0] for title in titles))
    assert {api(node, "GET", "queues", "undo", each["name"])["type"] for each in queues} == {"quorum"}
    shell(node, plan, "".join(steps[title][1] for title in reversed(titles)))
    assert state() == before
    with pika.BlockingConnection(pika.URLParameters(node.url + "undo")) as connection:
        declared = (connection.channel().queue_declare(each["name"], passive=True) for each in queues)
        assert [each.method.message_count for each in declared] == [3, 3, 3]


def test_a_message_whose_expiration_ends_while_the_script_holds_it_is_not_lost(node, tmp_path):
    items = [
        exchange("in", "fanout"),
        queue("work"),
        queue("wait", dlx="", key="work"),
        binding("in", "wait"),
        policy("ha", ".*", ha_mode="all"),
    ]
    source = export(
        *(each | {"vhost": "held"} for each in items), vhosts=[{"name": "held"}], rabbit_version="3.13.7"
    )
    source["exchanges"][0]["auto_delete"] = False
    load(node, source)
    rabbitsim.migrate(source).save(tmp_path)
    plan, sent = PlanText(tmp_path), []
    (tmp_path / "replace_queues.py").write_text(plan.code("replace_queues.py"))

    def send(channel):
        channel.basic_publish(
            "in", "", str(len(sent)), pika.BasicProperties(delivery_mode=2, expiration="2000")
        )
        sent.append(len(sent))

    publisher = Client(node.url + "held", lambda channel: channel.confirm_delivery(), send)
    shell(
        node,
        plan,
        "".join(plan.steps()[title][0] for title in ("Change the policies", "Declare queues again")),
    )
    publisher.stop()
    time.sleep(3)
    with pika.BlockingConnection(pika.URLParameters(node.url + "held")) as connection:
        channel = connection.channel()
        arrived = map(int, iter(lambda: channel.basic_get("work", auto_ack=True)[2], None))
        assert sorted(arrived) == sent and len(sent) > 100


class Client(threading.Thread):
    """It connects again and again, until it is stopped."""

    def __init__(self, url, prepare, step):
        super().__init__(daemon=True)
        self.url, self.prepare, self.step, self.stopping = url, prepare, step, False
        self.start()

    def run(self):
        while not self.stopping:
            with (
                suppress(pika.exceptions.AMQPError),
                pika.BlockingConnection(pika.URLParameters(self.url)) as link,
            ):
                self.prepare(channel := link.channel())
                while not self.stopping:
                    self.step(channel)
                    link.sleep(0.05)
            time.sleep(0.2)

    def stop(self):
        self.stopping = True
        self.join()


class Shop:
    """Traffic for shop.json. Every tenth cancellation fails once, and so goes round the shop's own retry queue."""

    # Each with the queues that get it. Shovels take `orders.audit` to "analytics", and `orders.iot-out` to "iot".
    ROUTES = (
        ("orders", "orders.delayed", "order.timeout", ["orders.cancel"]),
        ("orders", "orders.delayed", "order.remind", ["orders.reminders"]),
        ("orders", "orders.events", "order.refund", ["orders.refund", "analytics"]),
        ("orders", "notify", "", ["notify.email", "cache.invalidate"]),
        ("iot", "commands.delayed", "home.1.on", ["device.1"]),
        ("iot", "commands.delayed", "home.3.off", ["device.3"]),
    )

    def __init__(self, node):
        self.node, self.publish_delayed, self.failing = node, None, True
        self.expected, self.done, self.unconfirmed, self.redelivered = Counter(), Counter(), set(), Counter()
        self.due_s, self.early, self.rejected, self.sent = {}, [], set(), Counter()
        self.publishers = [
            Client(node.url + vhost, lambda channel: channel.confirm_delivery(), self._sender(vhost))
            for vhost in ("orders", "iot")
        ]
        self.start_consumers()

    def _sender(self, vhost):
        def send(channel):
            self.sent[vhost] += 1
            number, routes = self.sent[vhost], [route for route in self.ROUTES if route[0] == vhost]
            _, name, key, queues = routes[number % len(routes)]
            body, delay_ms = f"{vhost}-{number}", 500 + number * 7919 % 12_000 if "delayed" in name else 0
            properties = pika.BasicProperties(delivery_mode=2, priority=9 if number % 5 == 0 else 1)
            self.due_s[body] = time.time() + delay_ms / 1000
            self.unconfirmed.add(body)
            if delay_ms and self.publish_delayed:
                self.publish_delayed(channel, name, key, body, properties, delay_ms)
            else:
                properties.headers = {"x-delay": delay_ms} if delay_ms else None
                channel.basic_publish(name, key, body, properties)
            self.unconfirmed.remove(body)
            self.expected.update((body, each) for each in queues)

        return send

    def start_consumers(self):
        ends = {
            (vhost, name) for vhost, _, _, queues in self.ROUTES for name in queues if name != "analytics"
        }
        self.consumers = [
            Client(self.node.url + vhost, self._subscriber(name), lambda _: None) for vhost, name in ends
        ]

    def _subscriber(self, name):
        def handle(channel, method, properties, body):
            body = body.decode()
            self.early += [body] * (time.time() < self.due_s[body] - 0.02)
            if (
                self.failing
                and name == "orders.cancel"
                and int(body.split("-")[1]) % 40 == 0
                and body not in self.rejected
            ):
                self.rejected.add(body)
                self.expected[body, "analytics"] += 1
                channel.basic_reject(method.delivery_tag, requeue=False)
                return
            # An ack that was under way as the node stopped is not the plan's doing.
            again = method.redelivered and (body, name) in self.done
            (self.redelivered if again else self.done)[body, name] += 1
            channel.basic_ack(method.delivery_tag)

        return lambda channel: channel.basic_consume(name, handle)

    def is_owed(self):
        return any(key not in self.done for key in list(self.expected) if key[1] != "analytics")

    def count_analytics(self):
        def count(channel, method, properties, body):
            self.done[body.decode(), "analytics"] += 1
            channel.basic_ack(method.delivery_tag)

        with pika.BlockingConnection(pika.URLParameters(self.node.url + "analytics")) as connection:
            channel = connection.channel()
            channel.basic_qos(prefetch_count=1000)
            for name in ("shard.0", "shard.1"):
                channel.basic_consume(name, count)
            channel.basic_consume("events.log", count, arguments={"x-stream-offset": "first"})
            connection.sleep(10)


def test_a_plan_is_carried_out_under_traffic_through_an_upgrade(tmp_path):
    if (newer := installation_of("4.2")) is None:
        pytest.skip("no installation of RabbitMQ 4.2 is given")
    with node_of("3.13") as node:
        plugins = ["rabbitmq-plugins", "enable", "rabbitmq_shovel", "rabbitmq_consistent_hash_exchange"]
        subprocess.run(plugins, env=node.environment(), check=True, capture_output=True)
        load(node, json.loads((FAULTS / "shop.json").read_text()))
        migration = rabbitsim.migrate(api(node, "GET", "definitions"))
        migration.save(tmp_path)
        plan, shop = PlanText(tmp_path), Shop(node)
        steps = {title: commands for title, (commands, _) in plan.steps().items()}
        assert len(migration.to_settle) == 1 and not migration.harms
        time.sleep(10)
        shell(node, plan, steps.pop("Prepare").split("\n")[2])
        before = entries(node)
        shell(node, plan, steps.pop("Import the additions"))
        assert before < entries(node)

        holds = steps.pop("Wait until the plugin is empty")
        assert int(shell(node, plan, holds)) > 0
        exec(plan.code("pika"), snippet := {})
        shop.publish_delayed = snippet["publish_delayed"]
        assert not steps.pop("Move the publishers")
        wait_for(lambda: int(shell(node, plan, holds)) == 0, "emptying the plugin")

        shell(node, plan, steps.pop("Change the policies"))
        for consumer in shop.consumers:
            consumer.stop()
        (tmp_path / "replace_queues.py").write_text(plan.code("replace_queues.py"))
        assert (
            shell(node, plan, steps.pop("Declare queues again")).count("replaced ")
            == migration.counts()["queues declared again"]
            >= 9
        )
        shop.start_consumers()
        time.sleep(10)
        shop.failing = False  # the plan asks for a time when the shop's own retry queue is empty

        shovel = api(node, "GET", "parameters", "shovel", "orders", "to-iot-delayed")
        shovel["value"]["dest-exchange"] = "commands.delayed.plain"
        api(node, "PUT", "parameters", "shovel", "orders", "to-iot-delayed", body=shovel)
        shell(node, plan, steps.pop("Delete the delayed exchanges and the plugin"))

        shell(node, plan, steps.pop("Upgrade to RabbitMQ 4.2"))
        wait_for(
            lambda: not api(node, "GET", "queues", "orders", "orders.retry.30s")["messages"], "the retries"
        )
        node.stop()
        node.installation = str(newer)
        node.start()
        shell(node, plan, steps.pop("Upgrade to RabbitMQ 4.3"))  # as far as it goes without a 4.3
        assert not steps and api(node, "GET", "overview")["rabbitmq_version"].startswith("4.2")
        time.sleep(15)

        for publisher in shop.publishers:
            publisher.stop()
        deadline = time.monotonic() + 240  # a wait queue tries a dead letter again after three minutes
        while time.monotonic() < deadline and shop.is_owed():
            time.sleep(2)
        print({each["name"]: each["messages"] for each in api(node, "GET", "queues") if each.get("messages")})
        shop.count_analytics()
        for consumer in shop.consumers:
            consumer.stop()
        done = Counter({key: count for key, count in shop.done.items() if key[0] not in shop.unconfirmed})
        print(f"{done.total()} copies, {len(shop.rejected)} retried, {len(shop.unconfirmed)} unconfirmed")
        print(f"{shop.redelivered.total()} were delivered again since their ack was cut off")
        assert (shop.expected - done, done - shop.expected, shop.early) == (Counter(), Counter(), [])

        ended = api(node, "GET", "definitions")
        assert rabbitsim.check(ended, "4.3").passed
        for section in ("queues", "exchanges", "bindings", "policies"):
            assert summarised(ended[section]) == summarised(migration.definitions[section]), section


def summarised(section):
    def plain(entry):
        arguments = {
            key: value
            for key, value in entry.get("arguments", {}).items()
            if (key, value) != ("x-queue-type", "classic")
        }
        keys = ("vhost", "name", "durable", "source", "destination", "routing_key", "pattern", "definition")
        return json.dumps([arguments, *map(entry.get, keys)], sort_keys=True)

    return sorted(map(plain, section))
