import os
import signal
import socket
import threading
import time
import traceback

import pytest

from live.mocks import MB, PASSWORD, TOKEN, mock_broker
from rabbitsim import InputError
from rabbitsim.live import guard, node, sandbox
from rabbitsim.live.address import parse_address
from rabbitsim.live.node import RealNode
from rabbitsim.live.sandbox import Sandbox


@pytest.fixture(autouse=True)
def watchful(monkeypatch):
    monkeypatch.setattr(guard, "LONGEST_PAUSE_S", 0.01)
    monkeypatch.setattr(guard, "DISK_EVERY_S", 0)
    monkeypatch.setattr(node, "STATISTICS_S", 0)


def opened(broker, say=print):
    return Sandbox(RealNode.inspect(broker.address), say).opened("two queues")


def refusal(address):
    """The message, once the traceback is known to be clean even with its variables shown."""
    with pytest.raises(InputError) as caught, Sandbox(RealNode.inspect(address)).opened(None):
        pass
    shown = "".join(traceback.TracebackException.from_exception(caught.value, capture_locals=True).format())
    assert PASSWORD not in shown
    assert TOKEN not in shown
    return str(caught.value)


def test_it_knows_the_node(broker):
    real = RealNode.inspect(broker.address)
    assert (real.series, real.cores, real.watermark_bytes, real.has_plugin) == ("4.2", 4, 4100 * MB, True)
    assert real.ceiling_bytes == 2100 * MB
    assert {request[0] for request in broker.requests} == {"GET"}


def test_it_speaks_before_it_creates_and_leaves_nothing(broker):
    said = []
    with opened(broker, lambda text: said.append((text, set(broker.vhosts)))) as box:
        assert broker.vhosts == {box.vhost}
    [(notice, existing)] = said
    assert not existing
    assert all(words in notice for words in (box.vhost, "two queues", "whole node", "2,100 MB"))
    assert not broker.vhosts
    assert all(request[2] == box.vhost for request in broker.requests if request[0] != "GET")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("during", ["PUT", "work", "DELETE"])
def test_a_signal_at_any_stage_leaves_nothing(broker, number, during):
    def interrupt(stage):
        if stage in (during, "DELETE"):  # the second is the impatient user's
            os.kill(os.getpid(), number)
            time.sleep(0.02)

    earlier = signal.signal(number, signal.SIG_DFL)
    broker.on_request = lambda verb, path: interrupt(verb)
    try:
        with pytest.raises(KeyboardInterrupt), opened(broker):
            interrupt("work")
        assert signal.getsignal(number) == signal.SIG_DFL
    finally:
        signal.signal(number, earlier)
    assert not broker.vhosts


def test_an_error_in_the_work_leaves_nothing(broker):
    with pytest.raises(ZeroDivisionError), opened(broker):
        raise ZeroDivisionError
    assert not broker.vhosts


def test_a_virtual_host_that_cannot_be_removed_is_named(broker):
    broker.replies["DELETE", "vhosts"] = 500, {"reason": f"no {PASSWORD} or {TOKEN}"}, {}
    assert refusal(broker.address).endswith(f"rabbitmqctl delete_vhost {broker.vhosts.pop()}")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda broker: setattr(broker, "memory", 2100 * MB), "reached 2,100 MB"),
        (lambda broker: broker.figures.update(disk_free=4000 * MB), "spare disk"),
        (lambda broker: broker.replies.update({("GET", "nodes"): (500, {}, {})}), "cannot be watched"),
    ],
)
def test_the_guard_ends_a_load_that_never_asks(broker, change, words):
    with pytest.raises(InputError, match=words), opened(broker) as box:
        change(broker)
        box.guard.join(5)
        left = set(broker.vhosts)
    assert not left


def test_the_guard_lets_a_load_below_the_ceiling_be(broker):
    with opened(broker) as box:
        broker.memory = 2099 * MB
        while box.guard.peak_bytes["rss"] < broker.memory:
            time.sleep(0.01)
        assert broker.vhosts


def test_it_waits_for_messages_of_unknown_delay(broker):
    counts = [2, 1, 0]
    broker.delayed = lambda: counts.pop(0)
    with opened(broker):
        pass
    assert not counts


def test_it_says_what_it_left_in_the_plugin(broker, monkeypatch, capsys):
    monkeypatch.setattr(sandbox, "PLUGIN_PATIENCE_S", 0.01)
    broker.delayed = lambda: 7
    with opened(broker):
        pass
    assert "keeps 7 messages" in capsys.readouterr().out
    assert not broker.vhosts


def test_it_removes_the_virtual_host_before_it_waits_out_known_delays(broker):
    existing = []
    with (
        pytest.raises(KeyboardInterrupt),
        opened(broker, lambda _: existing.append(len(broker.vhosts))) as box,
    ):
        due_s = time.monotonic() + 0.3
        box.note_delay(0.3)
        raise KeyboardInterrupt
    assert time.monotonic() >= due_s
    assert existing == [0, 0]


def test_a_redirect_is_not_followed(broker):
    with mock_broker() as other:
        broker.replies["GET", "overview"] = 307, None, {"Location": f"{other.management}/api/overview"}
        assert "redirect" in refusal(broker.address)
        assert not other.requests


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda broker: broker.tags.clear(), "administrator"),
        (lambda broker: broker.figures.pop("mem_limit"), "no memory watermark"),
        (lambda broker: broker.figures.update(mem_alarm=True), "no room"),
        (lambda broker: setattr(broker, "memory", 3500 * MB), "no room"),
        (lambda broker: broker.replies.update({("GET", "overview"): (200, b"<html>", {})}), "JSON"),
        (lambda broker: broker.replies.update({("GET", "overview"): (200, [], {})}), "as RabbitMQ's does"),
        (lambda broker: broker.replies.update({("GET", "nodes"): (200, ["x"], {})}), "as RabbitMQ's does"),
        (lambda broker: broker.replies.update({("PUT", "vhosts"): (400, {"reason": "limit"}, {})}), "limit"),
        (lambda broker: setattr(broker, "url", broker.url.replace("operator", "other")), "refused the login"),
    ],
)
def test_an_unfit_broker_is_refused(broker, change, words):
    change(broker)
    assert words in refusal(broker.address)
    assert not broker.vhosts


def test_ports_that_are_swapped(broker):
    with socket.create_server(("127.0.0.1", 0)) as web:

        def answer():
            with web.accept()[0] as link:
                link.recv(8)
                link.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

        threading.Thread(target=answer).start()
        amqp = f"amqp://u:{PASSWORD}@127.0.0.1:{web.getsockname()[1]}"
        assert "not an AMQP 0-9-1 listener" in refusal(parse_address(amqp, broker.management))
    assert "cannot be reached" in refusal(parse_address(broker.url, broker.url.replace("amqp", "http")))


def test_ports_on_which_nothing_listens(broker):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        place = f"u:{PASSWORD}@127.0.0.1:{held.getsockname()[1]}"
        assert "Check the host and port" in refusal(parse_address(f"amqp://{place}", broker.management))
        assert "rabbitmq_management" in refusal(parse_address(broker.url, f"http://{place}"))
