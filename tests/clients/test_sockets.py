"""The finer points of sockets on virtual time, on which client libraries rely."""

import asyncio
import select
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import kombu
import pika
import pytest

import amqp
from rabbitsim.testing import simulated_broker
from rabbitsim.virtual_time import network


def test_a_loop_that_reads_without_blocking_lets_time_pass(rabbitsim_broker):
    connection = amqp.Connection("rabbit.invalid")
    connection.connect()
    channel, seen = connection.channel(), []
    channel.queue_declare("jobs", durable=True)
    channel.basic_consume("jobs", callback=lambda _: seen.append(rabbitsim_broker.now))
    threading.Timer(2, lambda: rabbitsim_broker.channel().basic_publish("", "jobs", "1")).start()
    for _ in range(10_000):
        with suppress(TimeoutError):
            connection.drain_events(timeout=0)
            break
    assert seen == [2]


def test_small_writes_to_the_tests_own_server_take_no_virtual_time(rabbitsim_broker):
    def answer(server):
        with server.accept()[0] as peer, peer.makefile("rb") as requests:
            while requests.read(2):
                peer.send(b"o")
                peer.send(b"k")

    with socket.create_server(("127.0.0.1", 0)) as server:
        rabbitsim_broker.start_worker(answer, server)
        with socket.create_connection(server.getsockname(), 5) as client, client.makefile("rb") as answers:
            for _ in range(50):
                client.send(b"h")
                client.send(b"i")
                assert answers.read(2) == b"ok"
    assert rabbitsim_broker.now == 0


def test_a_failed_look_up_is_raised_by_the_await(rabbitsim_broker, monkeypatch):
    def unknown(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    async def main():
        look_up = asyncio.get_running_loop().getaddrinfo("rabbit.invalid", 5672)
        with pytest.raises(socket.gaierror):
            await look_up

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    asyncio.run(main())


@pytest.mark.parametrize(("steps", "answered"), [(8, False), (200, True)])
def test_an_answer_comes_after_a_loops_next_steps_but_also_to_a_busy_loop(rabbitsim_broker, steps, answered):
    async def main():
        reader, writer = await asyncio.open_connection("rabbit.invalid", 5672)
        writer.write(b"AMQP\x00\x00\x09\x01")
        answer = asyncio.ensure_future(reader.read(1))
        for _ in range(steps):
            await asyncio.sleep(0)
        assert answer.done() == answered
        assert await answer == b"\x01"
        writer.close()

    asyncio.run(main())
    assert rabbitsim_broker.now == 0


def test_kombu_can_delete_a_queue_that_it_consumes_from(rabbitsim_broker):
    queue = kombu.Queue("jobs")
    with kombu.Connection("amqp://rabbit.invalid") as connection, connection.Consumer(queue) as consumer:
        assert queue(consumer.channel).delete() == 0


@pytest.mark.skipif(not hasattr(select, "epoll"), reason="needs epoll")
def test_an_epoll_object_from_before_the_test_serves_the_broker_and_its_old_files():
    waker, woken = socket.socketpair()
    with waker, woken, select.epoll() as poller:
        poller.register(woken, select.EPOLLIN)
        with simulated_broker() as broker, socket.create_connection(("rabbit.invalid", 5672)) as client:
            poller.register(client, select.EPOLLIN)
            assert (poller.poll(2), broker.now) == ([], 2)
            client.sendall(b"AMQP\x00\x00\x09\x01")
            assert poller.poll(2) == [(client.fileno(), select.EPOLLIN)]
            poller.unregister(client)
            threading.Timer(1, waker.send, [b"!"]).start()
            assert (poller.poll(2), broker.now) == ([(woken.fileno(), select.EPOLLIN)], 3)


@pytest.mark.parametrize("is_amqp_port", [True, False])
def test_a_socket_of_the_c_type_as_gevent_has_cannot_escape(monkeypatch, is_amqp_port):
    with socket.create_server(("127.0.0.1", 0)) as server:
        if is_amqp_port:
            monkeypatch.setattr(network, "AMQP_PORTS", server.getsockname()[1:])
        client = socket.SocketType()
        why = "cannot be simulated" if is_amqp_port else "not the test's broker"
        with pytest.raises(network.Escaped, match=why), simulated_broker():
            client.connect(server.getsockname())
            client.send(b"AMQP\x00\x00\x09\x01")
        client.close()


def test_pikas_gevent_connection_is_refused():
    class GeventConnection(pika.SelectConnection):
        pass

    with pytest.raises(network.Escaped, match="through gevent"), simulated_broker():
        GeventConnection(pika.ConnectionParameters("rabbit.invalid"))


NATIVE_CLIENT = """
reached = []

class Connection:
    def __init__(self):
        self.connect()
    def connect(self):
        reached.append("connect")
    def publish(self):
        reached.append("publish")

class AsyncEventbus:
    def __new__(cls):
        reached.append("connect")
        return super().__new__(cls)
    publish = Connection.publish
"""
NATIVE_TEST = """
import pytest
from rabbitsim import Escaped
from rabbitsim.testing import simulated_broker

with pytest.raises(Escaped, match="through {client}"), simulated_broker():
    from {module} import {kind}, reached  # for the first time
    try:
        {kind}()
    except Exception:
        pass
assert not reached
older = {kind}()
with pytest.raises(Escaped, match="through {client}"), simulated_broker():
    {use}
older.publish()
assert reached == ["connect", "publish"]
"""


@pytest.mark.parametrize(
    ("client", "module", "kind", "use"),
    [
        ("librabbitmq.*pyamqp://", "_librabbitmq", "Connection", "older.publish()"),
        ("amqp_rs", "amqp_rs", "AsyncEventbus", "older.publish()"),
        ("uamqp", "uamqp", "Connection", "Connection()"),
    ],
)
def test_a_client_with_sockets_of_its_own_is_refused_by_name(tmp_path, client, module, kind, use):
    (tmp_path / f"{module}.py").write_text(NATIVE_CLIENT)
    (tmp_path / "app.py").write_text(NATIVE_TEST.format(client=client, module=module, kind=kind, use=use))
    done = subprocess.run([sys.executable, tmp_path / "app.py"], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.fixture
def client(rabbitsim_broker):
    with socket.create_connection(("rabbit.invalid", 5672)) as client:
        yield client


def test_a_peek_leaves_the_bytes_to_be_read(client):
    client.sendall(b"no AMQP!")  # the answer is the right header
    buffer = bytearray(6)
    assert client.recv(4, socket.MSG_PEEK) == b"AMQP"
    assert (client.recv_into(buffer, 0, socket.MSG_PEEK), buffer) == (6, b"AMQP\x00\x00")
    assert client.recvfrom(100) == (b"AMQP\x00\x00\x09\x01", None)
    assert client.recv(1, socket.MSG_PEEK) == b""


@pytest.mark.skipif(not hasattr(socket, "MSG_DONTWAIT"), reason="needs MSG_DONTWAIT")
def test_dontwait_does_not_wait(rabbitsim_broker, client):
    with pytest.raises(BlockingIOError):
        client.recv(1, socket.MSG_DONTWAIT)
    assert rabbitsim_broker.now == 0


@pytest.mark.parametrize("peek", [0, socket.MSG_PEEK])
def test_waitall_waits_for_every_byte_or_the_end(rabbitsim_broker, client, peek):
    client.sendall(b"AMQP\x00\x00\x09\x01")
    start = client.recv(10_000, socket.MSG_PEEK)
    threading.Timer(2, client.shutdown, [socket.SHUT_RDWR]).start()
    assert (client.recv(10_000, socket.MSG_WAITALL | peek), rabbitsim_broker.now) == (start, 2)
    assert client.recv(10_000) == (start if peek else b"")


def test_other_flags_are_refused_by_name(client):
    with pytest.raises(NotImplementedError, match="MSG_OOB"):
        client.recv(1, socket.MSG_OOB)
    with pytest.raises(NotImplementedError, match="MSG_OOB"):
        client.send(b"!", socket.MSG_OOB)


def test_a_thread_that_reads_on_past_the_end_lets_time_pass(rabbitsim_broker):
    done = threading.Event()

    def read_on():  # as rabbitpy does
        with socket.create_connection(("rabbit.invalid", 5672)) as client:
            client.sendall(b"no AMQP!")
            for _ in range(100_000):
                client.recv(100)
                if done.is_set():
                    return rabbitsim_broker.now

    threading.Timer(0.1, done.set).start()
    worker = rabbitsim_broker.start_worker(read_on)
    rabbitsim_broker.advance(1)
    assert worker.result == pytest.approx(0.1, abs=0.01)
