"""Users' own code on the broker: SimPy processes, and pika in memory or over TCP."""

import asyncio
import re
import subprocess
import sys
import time
from collections.abc import Generator
from typing import Any

import numpy as np
import pika
import simpy

from rabbitsim.bench.serve import serving
from rabbitsim.bench.workload import Stopwatch, Workload, require
from rabbitsim.broker import Broker
from rabbitsim.scenario.sampling import Column
from rabbitsim.testing import simulated_broker

Process = Generator[simpy.Event, Any, None]
TIMEOUT_S = 30 * 60
PREFETCH = 100
_DEAD_LETTERS: dict[str, Any] = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "overdue"}


def orders_through_channels(work: Any) -> Column:
    """The SimPy model's publisher and workers, with a `Broker` in place of its processes and store."""
    published_us, delay_us, priority, service_us = work.rows()
    started_us = [0] * len(published_us)
    env = simpy.Environment()
    broker = Broker(env)
    channel = broker.channel()
    channel.exchange_declare("reminders", "x-delayed-message", arguments={"x-delayed-type": "direct"})
    channel.queue_declare("due", durable=True, arguments={"x-max-priority": 10})
    channel.queue_bind("due", "reminders", "remind")

    def publisher() -> Process:
        for n, at_us in enumerate(published_us):
            yield env.timeout(max(0, at_us / 1e6 - env.now))
            properties = pika.BasicProperties(priority=priority[n], headers={"x-delay": delay_us[n] // 1000})
            channel.basic_publish("reminders", "remind", b"%d" % n, properties)

    def worker() -> Process:
        own = broker.channel()
        own.basic_qos(prefetch_count=1)
        while True:
            method, _, body = yield own.receive("due")
            n = int(body)
            started_us[n] = round(env.now * 1e6)
            yield env.timeout(service_us[n] / 1e6)
            own.basic_ack(method.delivery_tag)

    env.process(publisher())
    for _ in range(work.workers):
        env.process(worker())
    env.run()
    return np.array(started_us)


class Pika(Workload):
    """Publish everything, then consume and ack it."""

    def repeat(self, subject: str, watch: Stopwatch) -> None:
        with simulated_broker() as broker:
            self.exchange(broker.connect(), watch, other_process=False)

    def exchange(self, connection: Any, watch: Stopwatch, other_process: bool) -> None:
        sent = [b"%0128d" % number for number in range(self.size)]
        received = []

        def on_message(channel: Any, method: Any, _: Any, body: bytes) -> None:
            received.append(body)
            channel.basic_ack(method.delivery_tag)
            if len(received) == len(sent):
                channel.stop_consuming()

        with connection, watch.timing(self.size, other_process=other_process):
            channel = connection.channel()
            channel.queue_declare("jobs", durable=True)
            for body in sent:
                channel.basic_publish("", "jobs", body)
            channel.basic_qos(prefetch_count=PREFETCH)
            channel.basic_consume("jobs", on_message)
            channel.start_consuming()
        require(received == sent, "the bodies that arrived are not those that were sent")


class Served(Pika):
    def repeat(self, subject: str, watch: Stopwatch) -> None:
        with serving("--speed", "1") as (url, _):
            self.exchange(pika.BlockingConnection(pika.URLParameters(url)), watch, other_process=True)


class TimeoutTest(Workload):
    """A whole test of a 30-minute timeout, as the fixture runs it, with a pika publisher and worker."""

    timeout_s = TIMEOUT_S

    def repeat(self, subject: str, watch: Stopwatch) -> None:
        cancelled = []

        def cancel(channel: Any, method: Any, _: Any, body: bytes) -> None:
            time.sleep(1)
            cancelled.append(body)
            channel.basic_ack(method.delivery_tag)

        def worker() -> None:
            channel = _timeout_channel(self.timeout_s)
            channel.basic_consume("overdue", cancel)
            channel.start_consuming()

        with watch.timing(1), simulated_broker() as broker:
            broker.start_worker(worker)
            _timeout_channel(self.timeout_s).basic_publish("", "unpaid", b"order")
            broker.advance(self.timeout_s)
            early = list(cancelled)
            broker.advance(1)
        require((early, cancelled) == ([], [b"order"]), "the order was not cancelled 1 s after its timeout")


class MonthTest(TimeoutTest):
    """The same for 30 days, with heartbeats on."""

    timeout_s = 30 * 86_400


class AioPikaTest(Workload):
    def repeat(self, subject: str, watch: Stopwatch) -> None:
        import aio_pika

        async def test(broker: Broker) -> float:
            async with await aio_pika.connect_robust() as connection:
                channel = await connection.channel()
                overdue = await channel.declare_queue("overdue", durable=True)
                await channel.declare_queue("unpaid", durable=True, arguments=_DEAD_LETTERS)
                await channel.default_exchange.publish(
                    aio_pika.Message(b"order", expiration=TIMEOUT_S), "unpaid"
                )
                async with overdue.iterator() as messages:
                    await (await anext(messages)).ack()
                return broker.now

        with watch.timing(1), simulated_broker() as broker:
            cancelled_s = asyncio.run(test(broker))
        require(cancelled_s == TIMEOUT_S, "the order was not cancelled after 30 min")


class CeleryTest(Workload):
    def repeat(self, subject: str, watch: Stopwatch) -> None:
        from celery import Celery

        def cancel() -> None:
            cancelled.append(broker.now)

        cancelled: list[float] = []
        with watch.timing(1), simulated_broker() as broker:
            app = Celery(broker="amqp://", set_as_current=False)
            task = app.task(name="cancel", shared=False)(cancel)
            broker.start_celery(app)
            task.apply_async(countdown=TIMEOUT_S)
            broker.advance(TIMEOUT_S)
        require(cancelled == [TIMEOUT_S], "the task did not run after 30 min")


class WaitUntil(Workload):
    """A condition that counts a queue's messages, which come one at each instant."""

    def repeat(self, subject: str, watch: Stopwatch) -> None:
        with simulated_broker() as broker:
            channel = broker.channel()
            channel.queue_declare("overdue", durable=True)
            channel.queue_declare("unpaid", durable=True, arguments=_DEAD_LETTERS)
            for number in range(self.size):
                channel.basic_publish("", "unpaid", b"", pika.BasicProperties(expiration=str(number + 1)))
            with watch.timing(self.size):
                broker.wait_until(lambda: len(broker.ready("overdue")) == self.size)
            require(broker.now == self.size / 1000, "the wait did not end with the last message")


_EXPLORED = """
import time, pika, pytest

began = []

def work(done):
    channel = pika.BlockingConnection().channel()
    for method, _, body in channel.consume("jobs"):
        done.add(body)
        channel.basic_ack(method.delivery_tag)

@pytest.mark.rabbitsim(explore=True)
def test_explored(rabbitsim_broker):
    began.append(time.perf_counter())
    channel, done = rabbitsim_broker.channel(), set()
    channel.queue_declare("jobs", durable=True)
    for number in range(5):
        channel.basic_publish("", "jobs", str(number), pika.BasicProperties(delivery_mode=2))
    rabbitsim_broker.start_worker(work, done)
    assert len(done) == 5

def test_afterwards():
    print("explored", len(began) - 1, time.perf_counter() - began[1])
"""


class Exploring(Workload):
    """One run of a small pika test under `explore=True`, with pytest's own work."""

    def repeat(self, subject: str, watch: Stopwatch) -> None:
        (self.folder / "test_explored.py").write_text(_EXPLORED)
        command = [sys.executable, "-m", "pytest", "-s", "-p", "no:cacheprovider", "test_explored.py"]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        figures = re.search(r"explored (\d+) (\S+)", done.stdout)
        require(done.returncode == 0 and figures is not None, "exploring did not pass a correct worker")
        assert figures is not None
        watch.record(1, "run", float(figures[2]) / int(figures[1]))


def _timeout_channel(timeout_s: int) -> Any:
    channel = pika.BlockingConnection().channel()
    channel.queue_declare("overdue", durable=True)
    channel.queue_declare(
        "unpaid", durable=True, arguments={"x-message-ttl": timeout_s * 1000, **_DEAD_LETTERS}
    )
    return channel
