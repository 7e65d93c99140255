"""Exceptions that asyncio and its clients only log, and pika connections that threads share."""

import asyncio
import threading
import time
import warnings
from functools import partial

import aio_pika
import aiormq
import pika
import pytest
from faststream.rabbit import RabbitBroker, RabbitQueue
from pika.adapters.asyncio_connection import AsyncioConnection

from rabbitsim.testing import simulated_broker

pytestmark = pytest.mark.filterwarnings("ignore:.* is deprecated")
URL = "amqp://rabbit.invalid/"


def fill(broker, count=3):
    channel = broker.channel()
    channel.queue_declare("q", durable=True)
    for _ in range(count):
        channel.basic_publish("", "q", b"x")


def run(worker, *arguments):
    """How many messages are left, ready and unacknowledged."""
    with simulated_broker() as broker:
        fill(broker)
        broker.start_worker(worker, *arguments)
        broker.advance(60)
        return len(broker.ready("q")), len(broker.unacked("q"))


async def open_queue():
    connection = await aio_pika.connect_robust(URL)
    return connection, await (await connection.channel()).declare_queue("q", durable=True)


async def with_callback(handle):
    _connection, queue = await open_queue()
    await queue.consume(handle)
    await asyncio.Future()


async def with_kept_tasks(handle):
    _connection, queue = await open_queue()
    tasks = []
    async for message in queue.iterator():
        tasks.append(asyncio.create_task(handle(message)))


async def with_aiormq(handle):
    connection = await aiormq.connect(URL)
    await (await connection.channel()).basic_consume("q", handle)
    await asyncio.Future()


async def with_pika(handle):
    def on_channel(channel):
        channel.basic_consume("q", lambda *delivery: handle(delivery))

    _connection = AsyncioConnection(on_open_callback=lambda it: it.channel(on_open_callback=on_channel))
    await asyncio.Future()


async def with_timer(handle):
    asyncio.get_running_loop().call_later(5, handle, None)
    await asyncio.Future()


async def with_executor(handle):
    asyncio.get_running_loop().run_in_executor(None, handle, None)
    await asyncio.Future()


def crash_at_once(message):
    raise KeyError("bug")


async def crash(message):
    await asyncio.sleep(1)
    raise KeyError("bug")


@pytest.mark.parametrize(
    ("worker", "handle"),
    [
        *((worker, crash) for worker in (with_callback, with_kept_tasks, with_aiormq)),
        *(
            (worker, crash_at_once)
            for worker in (with_callback, with_aiormq, with_pika, with_timer, with_executor)
        ),
    ],
)
def test_an_exception_that_escapes_fails_the_test(worker, handle):
    with pytest.raises(KeyError, match="bug") as caught:
        run(worker, handle)
    assert f"in the worker {worker.__name__}" in caught.value.__notes__[0]


def test_stopping_the_worker_does_not_hide_a_failed_task():
    with pytest.raises(KeyError, match="bug"), simulated_broker() as broker:
        fill(broker)
        worker = broker.start_worker(with_kept_tasks, crash)
        broker.advance(5)
        worker.stop()


def test_the_tests_own_loop_counts_too():
    async def test():
        connection, queue = await open_queue()
        async with connection:
            await queue.consume(crash)
            await asyncio.sleep(60)

    with pytest.raises(KeyError, match="bug"), simulated_broker() as broker:
        fill(broker)
        asyncio.run(test())


def test_a_client_error_that_the_test_catches_and_a_proxys_hang_up_are_no_failures():
    async def proxy():
        raise ConnectionResetError

    async def test():
        kept = [asyncio.create_task(proxy())]
        connection = await aio_pika.connect(URL)
        with pytest.raises(aio_pika.exceptions.ChannelClosed) as caught:
            await (await connection.channel()).declare_queue("amq.reserved")
        await connection.close()
        return kept, caught

    with simulated_broker():
        kept, _ = asyncio.run(test())
    assert isinstance(kept[0].exception(), ConnectionResetError)


async def in_process(error, message):
    async with message.process():
        await asyncio.sleep(1)
        raise error("on purpose")


@pytest.mark.parametrize("worker", [with_callback, with_kept_tasks])
def test_raising_in_process_rejects_unless_it_is_an_assertion(worker):
    assert run(worker, partial(in_process, ValueError)) == (0, 0)
    with pytest.raises(AssertionError, match="on purpose"):
        run(worker, partial(in_process, AssertionError))


def test_a_handler_may_reject_and_raise_again():
    async def handle(message):
        try:
            await crash(message)
        except KeyError:
            await message.channel.basic_nack(message.delivery.delivery_tag, requeue=False)
            raise

    assert run(with_aiormq, handle) == (0, 0)


def test_a_task_that_is_awaited_later_is_the_codes_own_business():
    async def handle(message):
        task = asyncio.create_task(crash(message))
        await asyncio.sleep(30)
        with pytest.raises(KeyError):
            await task
        await message.ack()

    assert run(with_callback, handle) == (0, 0)


def test_an_exception_that_the_client_also_keeps_may_be_caught():
    async def worker():
        connection = await aio_pika.connect(URL)
        with pytest.raises(aio_pika.exceptions.ChannelClosed):
            await (await connection.channel()).declare_queue("amq.reserved")
        with pytest.raises(KeyError):
            async with connection:
                await (await (await connection.channel()).get_queue("q")).get()
                raise KeyError("caught")
        await asyncio.Future()

    assert run(worker) == (3, 0)


def test_a_framework_deals_with_its_handlers_exceptions():
    async def worker():
        client = RabbitBroker(URL, logger=None)

        @client.subscriber(RabbitQueue("q", durable=True))
        async def handle(body: bytes):
            raise KeyError("rejected")

        await client.start()
        await asyncio.Future()

    assert run(worker) == (0, 0)


async def ack_late(message):
    await asyncio.sleep(1)
    await message.ack()


@pytest.mark.rabbitsim(explore=True)
@pytest.mark.parametrize("worker", [with_callback, with_kept_tasks])
@pytest.mark.parametrize("handle", [ack_late, partial(in_process, ValueError)])
def test_a_lost_connection_is_no_bug_of_the_handler(rabbitsim_broker, worker, handle):
    fill(rabbitsim_broker, 1)
    rabbitsim_broker.start_worker(worker, handle)
    rabbitsim_broker.advance(0.5)
    rabbitsim_broker.drop_connections()
    rabbitsim_broker.advance(60)
    assert not rabbitsim_broker.unacked("q")


def test_a_connection_error_of_another_service_is_a_bug():
    async def handle(message):
        raise ConnectionRefusedError("the database")

    with pytest.raises(ConnectionRefusedError):
        run(with_callback, handle)


def ack_in_threads(call):
    connection = pika.BlockingConnection()
    channel = connection.channel()

    def work(tag):
        time.sleep(5)
        call(connection, partial(channel.basic_ack, tag))

    def handle(channel, method, properties, body):
        threading.Thread(target=work, args=[method.delivery_tag]).start()

    channel.basic_consume("q", handle)
    consumer = threading.Thread(target=channel.start_consuming)  # handing it over is fine
    consumer.start()
    consumer.join()


def test_threads_that_share_a_pika_connection_get_one_warning():
    with pytest.warns(RuntimeWarning, match="not thread-safe") as caught:
        run(ack_in_threads, lambda connection, ack: ack())
    assert [each.filename for each in caught if each.category is RuntimeWarning] == [__file__]


def test_the_safe_way_gets_none():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        assert run(ack_in_threads, pika.BlockingConnection.add_callback_threadsafe) == (0, 0)
    assert not [each for each in caught if "thread-safe" in str(each.message)]
