"""`--rabbitsim-url`. The tests that start a node are opt-in: set RABBITSIM_RABBITMQ_4_2."""

import socket

import pytest

import rabbitsim.testing.real  # noqa: F401  (else pytester unloads half of what an inner run imports)
from clients.topologies import delayed_exchange, publish_later
from conformance.nodes import installation_of, running
from live.mocks import PASSWORD, mock_broker
from rabbitsim.live.address import parse_address
from rabbitsim.live.management import Management
from rabbitsim.testing import SimulatorOnly, real_broker

BOTH = """
import time
from contextlib import suppress
import pika
import pytest
from rabbitsim.testing import SimulatorOnly

def open_channel():
    channel = pika.BlockingConnection(pika.URLParameters("amqp://app:x@rabbit.invalid/")).channel()
    channel.queue_declare("due", durable=True)
    timeout = {"x-message-ttl": 1000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "due"}
    channel.queue_declare("unpaid", durable=True, arguments=timeout)
    return channel

def consume(handle):
    def on_message(channel, method, properties, body):
        handle(body)
        channel.basic_ack(method.delivery_tag)

    channel = open_channel()
    channel.basic_consume("due", on_message)
    channel.start_consuming()

def test_timeout(rabbitsim_broker):
    broker, done = rabbitsim_broker, []
    broker.start_worker(consume, lambda body: (time.sleep(1), done.append(body)))
    open_channel().basic_publish("", "unpaid", "1")
    assert [message.body for message in broker.ready("unpaid")] == [b"1"]
    assert broker.unacked("due") == broker.delayed() == []
    broker.advance(1.1)
    assert (len(broker.ready("unpaid")), len(broker.unacked("due"))) == (0, 1)
    broker.wait_until(lambda: done, timeout=5)
    assert not broker.unacked("due")

def test_stop(rabbitsim_broker):
    worker = rabbitsim_broker.start_worker(consume, lambda body: time.sleep(600))
    open_channel().basic_publish("", "due", "1")
    rabbitsim_broker.settle()
    worker.stop()
    assert rabbitsim_broker.ready("due")[0].redelivered

def test_idle_worker_ends(rabbitsim_broker):
    worker = rabbitsim_broker.start_worker(consume, print)
    worker.stop()
    assert not worker.is_alive

def test_policy(rabbitsim_broker):
    channel = rabbitsim_broker.channel()
    channel.queue_declare("q", durable=True, arguments={"x-queue-type": "quorum"})
    rabbitsim_broker.set_policy("ttl", "^q$", {"message-ttl": 700})
    channel.confirm_delivery()
    channel.basic_publish("", "q", "1")
    assert len(rabbitsim_broker.ready("q")) == 1
    rabbitsim_broker.advance(1)
    assert len(rabbitsim_broker.ready("q")) == 0

def test_looking_harms_nothing(rabbitsim_broker):
    channel = rabbitsim_broker.channel()
    channel.queue_declare("q", durable=True, arguments={"x-queue-type": "quorum", "x-delivery-limit": 1})
    channel.confirm_delivery()
    channel.basic_publish("", "q", "1")
    for _ in range(3):
        with suppress(SimulatorOnly):
            assert rabbitsim_broker.ready("q")[0].body == b"1"
    method, _, body = channel.basic_get("q")
    assert (body, method.redelivered) == (b"1", False)

def test_failing_worker(rabbitsim_broker):
    rabbitsim_broker.start_worker(consume, lambda body: 1 / 0)
    open_channel().basic_publish("", "due", "1")

def test_restart(rabbitsim_broker):
    rabbitsim_broker.restart()

@pytest.mark.rabbitsim(version="4.3")
def test_other_version(rabbitsim_broker):
    assert rabbitsim_broker.version == "4.3"
"""


def test_the_file_passes_on_the_simulator(pytester):
    pytester.makepyfile(BOTH)
    pytester.runpytest().assert_outcomes(passed=7, failed=1)


def test_the_same_file_passes_on_a_real_broker_and_leaves_nothing(pytester):
    installation = installation_of("4.2")
    if installation is None:
        pytest.skip("RABBITSIM_RABBITMQ_4_2 is not set")
    pytester.makepyfile(BOTH)
    with running(installation) as node:
        options = ["--rabbitsim-url", node.url, "--rabbitsim-management", node.management]
        result = pytester.runpytest_subprocess("-q", *options)
        vhosts = Management(parse_address(node.url, node.management).management).get("vhosts")
    result.assert_outcomes(passed=5, failed=1, skipped=2)
    result.stdout.fnmatch_lines(["*will create a virtual host for each test*", "E*ZeroDivisionError*"])
    assert [vhost["name"] for vhost in vhosts] == ["/"]


def test_an_unreachable_broker_is_a_usage_error_without_the_password(pytester):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"amqp://me:hunter2@127.0.0.1:{unused.getsockname()[1]}"
        result = pytester.runpytest("--rabbitsim-url", url)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*--rabbitsim-url:*127.0.0.1*"])
    assert "hunter2" not in result.stdout.str() + result.stderr.str()


def test_the_option_gives_each_test_a_virtual_host_and_never_shows_the_password(pytester):
    pytester.makepyfile(BOTH)
    with mock_broker() as broker:
        options = ["--rabbitsim-url", broker.url, "--rabbitsim-management", broker.management]
        result = pytester.runpytest("--showlocals", "-k", "failing or idle or restart or other", *options)
    result.assert_outcomes(passed=1, failed=1, skipped=2)
    assert len({request[2] for request in broker.requests if request[:2] == ("PUT", "vhosts")}) == 3
    assert broker.vhosts == set()
    assert PASSWORD not in result.stdout.str() + result.stderr.str()


def test_the_context_manager_counts_delayed_messages_but_cannot_show_them(capsys):
    with mock_broker() as mock, real_broker(mock.url, mock.management) as broker:
        assert "will create a virtual host" in capsys.readouterr().err
        channel = broker.channel()
        delayed_exchange(channel)
        publish_later(channel, 3600)
        broker.wait_until(broker.delayed, timeout=10)
        assert len(broker.delayed()) == 1
        with pytest.raises(SimulatorOnly):
            broker.delayed()[0]
        mock.delayed = lambda: 0  # or leaving would wait for the message
    assert channel.is_closed
