"""What holds for every client: nothing escapes, threads take turns, and real I/O takes no virtual time."""

import asyncio
import socket
import ssl
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import aio_pika
import pika
import pytest

from clients import apps
from rabbitsim import Escaped, Stalled
from rabbitsim.testing import simulated_broker
from rabbitsim.virtual_time import network, outside

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

HEADER = b"AMQP\x00\x00\x09\x01"
HEARTBEAT = b"\x08\x00\x00\x00\x00\x00\x00\xce"
LOCK_FROM_IMPORT = threading.Lock()


@pytest.fixture
def broker(rabbitsim_broker):
    rabbitsim_broker.channel().queue_declare("jobs", durable=True)
    return rabbitsim_broker


def connect(heartbeat=60):
    return pika.BlockingConnection(pika.ConnectionParameters("rabbit.invalid", heartbeat=heartbeat))


def consume(on_message, heartbeat=60):
    while True:
        with suppress(pika.exceptions.AMQPConnectionError):
            channel = connect(heartbeat).channel()
            channel.basic_consume("jobs", on_message)
            channel.start_consuming()


# Nothing escapes


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def received(listener):
    with listener.accept()[0] as peer:
        return peer.recv(100)


@pytest.mark.parametrize("port", [5672, 5671])
def test_a_client_that_we_do_not_know_reaches_the_broker_on_the_usual_ports(broker, port):
    sock = socket.create_connection(("rabbit.invalid", port))
    with (
        ssl.create_default_context().wrap_socket(sock, server_hostname="x") if port == 5671 else sock as link
    ):
        link.sendall(HEADER)
        assert b"rabbitsim" in link.makefile("rb").read(400)
        link.settimeout(7)
        with pytest.raises(TimeoutError):
            while link.recv(1000):
                pass
    assert broker.now == 7


def test_on_another_port_it_fails_the_test_even_if_it_swallows_the_error(listener):
    with pytest.raises(Escaped, match="Only ports 5672 and 5671"), simulated_broker():  # noqa: SIM117
        with socket.create_connection(listener.getsockname()) as sock, suppress(Exception):
            sock.sendall(HEADER)
    assert received(listener) == b""


@pytest.mark.parametrize(("data", "usual_port"), [(HEARTBEAT, False), (b"encrypted", True)])
def test_a_connection_from_before_the_test_cannot_be_written_to(listener, monkeypatch, data, usual_port):
    if usual_port:
        monkeypatch.setattr(network, "AMQP_PORTS", listener.getsockname()[1:])
    with socket.create_connection(listener.getsockname()) as sock:  # noqa: SIM117
        with pytest.raises(Escaped, match="opened before"), simulated_broker():
            sock.send(data)
    assert received(listener) == b""


@pytest.mark.parametrize("kind", [apps.PikaBlocking, apps.PyAmqp])
def test_nor_can_one_that_a_library_opened(kind):
    from live.mocks import mock_broker

    with mock_broker() as mock:
        channel = kind(None, url=mock.url).connect().channel()
        with pytest.raises(Escaped, match="opened before"), simulated_broker(), suppress(Exception):
            channel.queue_declare("q", durable=True)


# Turns


def test_a_consumer_thread_with_a_pool_repeats_exactly():
    def run():
        order = []

        def work(channel, tag, body):
            time.sleep(int(body) % 3)
            order.append((body, broker.now))
            channel.connection.add_callback_threadsafe(partial(channel.basic_ack, tag))

        with simulated_broker() as broker, ThreadPoolExecutor(3) as pool:
            channel = broker.channel()
            channel.queue_declare("jobs", durable=True)
            hand_over = lambda own, method, _, body: pool.submit(work, own, method.delivery_tag, body)  # noqa: E731
            threading.Thread(target=consume, args=[hand_over]).start()
            for number in range(12):
                channel.basic_publish("", "jobs", str(number))
            broker.wait_until(lambda: len(order) == 12 and not broker.unacked("jobs"))
        return tuple(order)

    assert len({run() for _ in range(5)}) == 1


def test_a_lock_from_before_the_test_takes_turns_too(broker):
    def work():
        with LOCK_FROM_IMPORT:
            time.sleep(10)
        return broker.now

    workers = [broker.start_worker(work) for _ in range(3)]
    assert not LOCK_FROM_IMPORT.acquire(timeout=5)
    broker.advance(60)
    assert [worker.result for worker in workers] == [10, 20, 30]


def test_a_condition_is_taken_back_only_when_it_is_free(broker):
    condition = threading.Condition()

    def notify():
        time.sleep(5)
        with condition:
            condition.notify()
            time.sleep(5)

    broker.start_worker(notify)
    with condition:
        assert (condition.wait(1), condition.wait(60), broker.now) == (False, True, 10)


def test_a_pool_serves_one_test_after_another():
    with ThreadPoolExecutor(2) as pool:
        pool.submit(int).result()  # it has a thread from before any test
        for _ in range(3):
            with simulated_broker() as broker:
                jobs = [pool.submit(lambda: (time.sleep(600), broker.now)[1]) for _ in range(3)]
                assert [job.result() for job in jobs] == [600, 600, 1200]
        assert pool.submit(int).result(5) == 0


def test_workers_have_their_own_thread_locals(broker):
    local = threading.local()
    local.name = "test"
    assert broker.start_worker(lambda: vars(local)).result == {}


def test_a_saved_sleep_is_virtual(broker):
    from clients.topologies import pause

    pause(600)
    assert broker.now == 600


@pytest.mark.parametrize("library", ["pika", "aio-pika"])
def test_stop_is_a_kill(broker, library):
    unwound = []

    def on_message(channel, method, *_):
        try:
            time.sleep(100)
        finally:
            unwound.append(True)
            channel.basic_ack(method.delivery_tag)

    async def consume_async():
        channel = await (await aio_pika.connect_robust("amqp://rabbit.invalid/")).channel()
        async for message in await channel.get_queue("jobs"):
            try:
                await asyncio.sleep(100)
            finally:
                unwound.append(True)
                await message.ack()

    worker = (
        broker.start_worker(consume, on_message) if library == "pika" else broker.start_worker(consume_async)
    )
    broker.channel().basic_publish("", "jobs", "1")
    broker.advance(50)
    worker.stop()
    assert (worker.is_alive, unwound) == (False, [True])
    broker.advance(60)
    assert [message.redelivered for message in broker.ready("jobs")] == [True]


# Real I/O


class Slow(BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.05)
        self.send_response(200)
        self.end_headers()
        time.sleep(0.05)
        self.wfile.write(b"paid")

    def log_message(self, *_):
        pass


@contextmanager
def http_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Slow) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server.server_address
        finally:
            server.shutdown()


def ask(address):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open("http://{}:{}/".format(*address), timeout=30) as response:
        return response.read()


async def ask_async(address):
    async with asyncio.timeout(30):
        reader, writer = await asyncio.open_connection(*address)
        writer.write(b"GET / HTTP/1.0\r\n\r\n")
        answer = await reader.read()
        writer.close()
        return answer[-4:]


@pytest.mark.parametrize("asking", [ask, ask_async])
def test_a_real_server_answers_in_no_virtual_time(asking):
    with http_server() as address, simulated_broker() as broker:
        worker = broker.start_worker(asking, address)
        broker.wait_until(lambda: worker.result)
        assert (worker.result, broker.now) == (b"paid", 0)
        assert (ask(address), asyncio.run(ask_async(address)), broker.now) == (b"paid", b"paid", 0)


def test_sockets_are_told_apart_where_they_have_no_inode(monkeypatch):
    monkeypatch.setattr(outside, "os", SimpleNamespace(fstat=lambda _: SimpleNamespace(st_ino=0)))
    with http_server() as address, simulated_broker() as broker:
        for _ in range(3):  # these leave their numbers for the connection to the server
            left, right = socket.socketpair()
            with left, right:
                left.send(b"a"), right.send(b"b")
        worker = broker.start_worker(ask, address)
        broker.advance(60)
        assert worker.result == b"paid"


@pytest.mark.parametrize("asking", [ask, ask_async])
def test_a_server_that_the_test_starts_takes_turns(asking):
    with simulated_broker() as broker, http_server() as address:
        worker = broker.start_worker(asking, address)
        broker.wait_until(lambda: worker.result)
        assert (worker.result, broker.now) == (b"paid", 0.1)


def test_a_child_process_of_an_event_loop_takes_no_virtual_time(broker):
    async def run():
        child = await asyncio.create_subprocess_exec("sleep", "0.1")
        return await asyncio.wait_for(child.wait(), 30)

    assert (asyncio.run(run()), broker.now) == (0, 0)


# Heartbeats, alarms and stalls


@pytest.mark.parametrize(("work_s", "heartbeat", "runs"), [(300, 60, 2), (80, 60, 1), (300, 0, 1)])
def test_a_handler_that_blocks_its_heartbeats_runs_again(broker, work_s, heartbeat, runs):
    started = []

    def on_message(channel, method, *_):
        started.append(broker.now)
        time.sleep(0 if method.redelivered else work_s)
        channel.basic_ack(method.delivery_tag)

    broker.start_worker(consume, on_message, heartbeat)
    broker.advance("30d")
    broker.channel().basic_publish("", "jobs", "1")
    broker.advance(1000)
    assert (len(started), broker.ready("jobs"), broker.unacked("jobs")) == (runs, [], [])


def test_so_does_one_that_blocks_its_event_loop(broker):
    class Blocking(apps.AioPika):
        def attempt(self):
            time.sleep(0 if self.attempts else 300)
            return super().attempt()

        def queues(self):
            return {"jobs": None}

    app = Blocking(broker)
    app.start()
    app.send()
    broker.advance(600)
    assert len(app.attempts) == 2


@pytest.mark.parametrize("passing", ["advance", "sleep"])
def test_the_tests_own_connections_stay_alive(broker, passing):
    pass_time = broker.advance if passing == "advance" else time.sleep
    channel = connect(5).channel()

    async def use_aio_pika():
        async with await aio_pika.connect("amqp://rabbit.invalid/") as connection:
            own = await connection.channel()
            pass_time(3600)
            await own.default_exchange.publish(aio_pika.Message(b"1"), "jobs")

    asyncio.run(use_aio_pika())
    assert channel.basic_get("jobs")[2] == b"1"


@pytest.mark.parametrize("kind", [apps.PikaBlocking, apps.PikaAsyncio, apps.AioPika, apps.Celery])
def test_idle_workers_do_not_hide_an_endless_wait(rabbitsim_broker, kind):
    kind(rabbitsim_broker).start()
    for wait in (threading.Event().wait, partial(rabbitsim_broker.wait_until, bool)):
        with pytest.raises(Stalled, match="would never end"):
            wait()


def test_an_endless_await_fails_and_a_long_one_does_not(broker):
    async def wait(awaitable):
        async with await aio_pika.connect_robust("amqp://rabbit.invalid/"):
            await awaitable

    asyncio.run(wait(asyncio.sleep(7200)))
    with pytest.raises(Stalled, match="would never end"):
        asyncio.run(wait(asyncio.Event().wait()))


def test_an_alarm_blocks_a_publisher_until_it_ends(broker):
    with broker.memory_alarm():
        worker = broker.start_worker(apps.PikaBlocking(broker).send)
        broker.advance(600)
        assert (worker.is_alive, broker.ready("jobs")) == (True, [])
    assert (len(broker.ready("jobs")), worker.is_alive) == (1, False)


def test_reconnecting_without_a_pause_does_not_stop_the_clock(broker):
    seen = []
    broker.start_worker(consume, lambda *_: seen.append(broker.now))
    broker.stop()
    broker.advance(10)
    broker.start()
    broker.channel().basic_publish("", "jobs", "1")
    broker.advance(1)
    assert len(seen) == 1


def test_a_dropped_connection_fails_at_its_next_use(broker):
    channel = connect().channel()
    broker.drop_connections()
    with pytest.raises(pika.exceptions.StreamLostError):
        channel.basic_publish("", "jobs", "1")


def test_a_condition_that_counts_messages_copies_none(broker, monkeypatch):
    from rabbitsim.testing import simulated

    copies, kept = [], []
    monkeypatch.setattr(simulated, "_held", copies.append)
    channel = broker.connect().channel()
    broker.start_worker(lambda: [(time.sleep(1), channel.basic_publish("", "jobs", "1")) for _ in range(20)])
    broker.wait_until(lambda: len(broker.ready("jobs")) == 10)
    assert copies == []
    broker.wait_until(lambda: kept.append(broker.ready("jobs")) or len(kept) == 3)
    assert [len(list(messages)) for messages in kept] == [10, 11, 12]


def test_it_works_with_nothing_but_select_as_on_windows():
    code = """
import select
for name in dir(select):
    if "poll" in name.lower():
        delattr(select, name)
import asyncio, pika
from rabbitsim.testing import simulated_broker
with simulated_broker() as broker:
    channel = pika.BlockingConnection().channel()
    channel.queue_declare("q", durable=True)
    worker = broker.start_worker(lambda: next(pika.BlockingConnection().channel().consume("q"))[2])
    asyncio.run(asyncio.sleep(1800))
    channel.basic_publish("", "q", "1")
    broker.settle()
    assert (worker.result, broker.now) == (b"1", 1800)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
