"""Exported topologies on a real node. Opt in by setting RABBITSIM_RABBITMQ_4_2 to an installation."""

import base64
import json
import os
import subprocess
import time
import urllib.request
from pathlib import Path

import numpy as np
import pika
import pytest

import rabbitsim
from conformance.nodes import installation_of, running, wait_for
from rabbitsim.simulation import simulate
from strategies.destinations import DESTINATIONS, QUEUES, scenario_for
from strategies.shop import DELAYED, shop, timed

STRATEGIES = [
    "shared-ttl",
    {"fixed-ttl": {"ttl": "2s"}},
    "queue-per-delay",
    {"queue-per-delay": {"style": "laravel"}},
    {"buckets": {"sizes": ["1s", "3s"]}},
    {"ladder": {"queue_type": "quorum"}},
    {"ladder": {"style": "celery", "queue_type": "classic"}},
]
DELAYS_S = [1.5, 3, 2, 0, 1]
# Simulated times lie half a second or more apart.
EARLY_S, LATE_S = 0.02, 0.45


@pytest.fixture(scope="module")
def node():
    installation = installation_of("4.2")
    if installation is None:
        pytest.skip("RABBITSIM_RABBITMQ_4_2 is not set")
    with running(installation, int(os.environ.get("RABBITSIM_TEST_PORT", 0)) or None) as started:
        yield started


def api(node, method, path, body=None):
    login = "Basic " + base64.b64encode(b"guest:guest").decode()
    headers = {"Authorization": login, "Content-Type": "application/json"}
    request = urllib.request.Request(f"{node.management}/api/{path}", body, headers, method=method)
    with urllib.request.urlopen(request) as response:
        return json.loads(response.read() or "null")


def play(url, plan, queues, wait_s):
    """Send as planned, and give (message, queue, seconds after its publish) for each delivery."""
    arrived, sent_s = [], []
    count = len(plan.delay_ms)
    expirations_ms = np.broadcast_to(-1 if plan.expiration_ms is None else plan.expiration_ms, count)
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        for queue in queues:

            def note(channel, method, properties, body, queue=queue):
                arrived.append((int(body), queue, time.monotonic() - sent_s[int(body)]))

            channel.basic_consume(queue, note, auto_ack=True)
        sends = [plan.sends[index] for index in np.broadcast_to(plan.send, count)]
        for send in sends:
            if send.declare is not None:
                channel.queue_declare(send.routing_key, durable=True, arguments=send.declare)
                if send.exchange:
                    channel.queue_bind(send.routing_key, send.exchange, send.routing_key)
        for number, (send, expiration_ms) in enumerate(zip(sends, expirations_ms, strict=True)):
            expiration = None if expiration_ms < 0 else str(expiration_ms)
            properties = pika.BasicProperties(delivery_mode=2, headers=send.headers, expiration=expiration)
            sent_s.append(time.monotonic())
            channel.basic_publish(send.exchange, send.routing_key, str(number), properties)
        connection.sleep(wait_s)
    return sorted(arrived)


def assert_as_simulated(url, comparison, name, queues):
    variant = comparison.trials[name].variant
    plan = simulate(variant.scenario, variant.traffic).arrangement.publishers["shop"]
    rows = comparison.result(name).messages.query("outcome == 'acked'")
    expected = sorted(zip(rows["message"], rows["queue"], rows["started"], strict=True))
    real = play(url, plan, queues, rows["started"].max() + LATE_S)
    assert [each[:2] for each in real] == [each[:2] for each in expected], name
    errors_s = np.array([each[2] for each in real]) - [each[2] for each in expected]
    print(
        f"{name}: {len(real)} deliveries, {1000 * errors_s.min():.0f} to {1000 * errors_s.max():.0f} ms late"
    )
    assert errors_s.min() > -EARLY_S and errors_s.max() < LATE_S, name


@pytest.mark.parametrize("destination", DESTINATIONS)
def test_an_export_routes_and_delays_as_simulated(node, destination, tmp_path):
    comparison = rabbitsim.compare(scenario_for(destination, "poller", DELAYS_S), STRATEGIES)
    assert not comparison.skipped
    comparison.export(tmp_path)
    for name in comparison.trials:
        api(node, "PUT", "vhosts/trial", b"{}")
        try:
            api(node, "POST", "definitions/trial", (tmp_path / f"{name}.json").read_bytes())
            assert_as_simulated(node.url + "trial", comparison, name, QUEUES)
        finally:
            api(node, "DELETE", "vhosts/trial")


@pytest.mark.parametrize("name", ["ladder", "consumer-hold", "poller"])
def test_rabbitmqctl_imports_what_replaces_the_plugin(node, name, tmp_path):
    source = {"exchanges": [{"vhost": name, "name": "orders", "durable": True, **DELAYED}]}
    (tmp_path / "old.json").write_text(json.dumps(source))
    # With these two the client waits, so the broker has only to route.
    delays_s = DELAYS_S if name == "ladder" else [0, 0]
    comparison = rabbitsim.compare(
        shop(timed(delays_s), exchanges={}, definitions=tmp_path / "old.json"), [name]
    )
    comparison.export(tmp_path)
    command = [Path(node.installation, "bin/rabbitmqctl"), "import_definitions", tmp_path / f"{name}.json"]
    subprocess.run(command, env=node.environment(), check=True)
    wanted = len(json.loads(command[-1].read_text())["bindings"])

    def imported():
        return sum(each["vhost"] == name and each["source"] != "" for each in api(node, "GET", "bindings"))

    wait_for(lambda: imported() == wanted, "the import")
    api(node, "PUT", f"permissions/{name}/guest", b'{"configure": ".*", "write": ".*", "read": ".*"}')
    assert_as_simulated(node.url + name, comparison, name, ["work"])
