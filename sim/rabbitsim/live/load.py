"""The load client: one publishing connection with no confirms, and one that acks each batch as it comes."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from rabbitsim.amqp import methods
from rabbitsim.amqp.output import OutputBuffer
from rabbitsim.errors import InputError
from rabbitsim.live.client_load import ClientLoad
from rabbitsim.live.declaring import CHANNEL, declare_in, delete_queues, open_channel, queue_fields
from rabbitsim.live.sandbox import Sandbox
from rabbitsim.live.wire import Connection, pump
from rabbitsim.scenario import Scenario
from rabbitsim.scenario.traffic import Stream, sample
from rabbitsim.topology import Queue

CHUNK_BYTES = 1 << 18
TICK_S = 0.001  # a paced publisher sends what has come due this often
STALL_S = 60.0
_NUMBER, _DELAY = b"\xfa\xfb\xfc\xfd", 0x7AFBFCFE  # stand in the template for each message's own


@dataclass(frozen=True)
class LoadTrial:
    """`figures` has the keys of a run in a file of measured loads."""

    figures: dict[str, float]
    limit: str | None = None
    """What held the broker back, if the client or the network did."""


def measure_load(box: Sandbox, scenario: Scenario) -> LoadTrial:
    """Play a scenario of one publisher and one consumer. One that starts late waits for the last publish."""
    declare_in(box, scenario.topology())
    with open_channel(box) as sender, open_channel(box) as receiver:
        load = _Load(box, scenario, sender, receiver)
        memory, cpu_s = _Growth(box), time.process_time()
        load.play()
        figures = load.figures() | memory.figures() | {"client_cpu_s": time.process_time() - cpu_s}
        delete_queues(receiver, list(scenario.queues))
    return LoadTrial(figures, load.limit())


def measure_declares(box: Sandbox, count: int, queue_type: str) -> LoadTrial:
    """Declare durable queues, one after another."""
    names = [f"declared-{number}" for number in range(count)]
    arguments = {"x-queue-type": queue_type}
    with open_channel(box) as link:
        network_s = count * _round_trip_s(link)
        memory, began_s = _Growth(box), time.perf_counter()
        for name in names:
            link.call(CHANNEL, methods.QUEUE_DECLARE, *queue_fields(Queue(name, arguments=arguments)))
        figures = {"declare_s": max(0, time.perf_counter() - began_s - network_s)} | memory.figures()
        delete_queues(link, names)
    return LoadTrial(figures)


def _round_trip_s(link: Connection) -> float:
    times_s = []
    for _ in range(5):
        began_s = time.perf_counter()
        link.call(CHANNEL, methods.BASIC_QOS, 0, 0, False)
        times_s.append(time.perf_counter() - began_s)
    return min(times_s)


class _Growth:
    def __init__(self, box: Sandbox) -> None:
        self._box = box
        self._before = box.guard.peak_bytes = box.node.memory()

    def figures(self) -> dict[str, float]:
        # A node keeps the memory that an earlier load freed, so resident memory alone can miss the growth.
        looks = self._box.guard.peak_bytes, self._box.node.memory()
        growth = max(look[key] - before for look in looks for key, before in self._before.items())
        return {"memory_idle_mb": self._before["rss"] / 1e6, "memory_growth_mb": max(0, growth) / 1e6}


class _Frames:
    """Encodes one message, and makes the others by filling in copies of it with NumPy."""

    def __init__(self, scenario: Scenario, stream: Stream, frame_max: int) -> None:
        [publisher] = scenario.publishers.values()
        self.to_plugin = publisher.exchange in scenario.exchanges
        self._count = len(stream.at_us)
        prioritised = any("x-max-priority" in queue.arguments for queue in scenario.queues.values())

        def encode(priority: int) -> bytes:
            properties: dict[str, Any] = {"delivery_mode": 2 if publisher.persistent else 1}
            properties |= {"priority": priority} if prioritised else {}
            properties |= {"headers": {"x-delay": _DELAY}} if self.to_plugin else {}
            outbox = OutputBuffer(frame_max)
            address = [0, publisher.exchange, stream.routes[0][0], False, False]
            body = _NUMBER.ljust(int(stream.size[0]), b"x")
            outbox.message(CHANNEL, methods.BASIC_PUBLISH, address, properties, body)
            return outbox.take()

        encoded = encode(0)
        self._template = np.frombuffer(encoded, np.uint8)
        self.per_chunk = max(1, CHUNK_BYTES // len(encoded))
        self._fields: list[tuple[int, Any]] = []
        self._vary(encoded.index(_NUMBER), np.arange(self._count), ">u4")
        if self.to_plugin:
            self._vary(encoded.index(_DELAY.to_bytes(4)), stream.delay_ms, ">u4")
        if prioritised:
            place = (self._template != np.frombuffer(encode(1), np.uint8)).argmax()
            self._vary(int(place), stream.priority, "u1")

    def between(self, start: int, stop: int) -> bytes:
        rows = np.tile(self._template, (stop - start, 1))
        for place, values in self._fields:
            rows[:, place : place + values.shape[1]] = values[start:stop]
        return rows.tobytes()

    def _vary(self, place: int, values: Any, layout: str) -> None:
        column = np.broadcast_to(0 if values is None else values, self._count).astype(layout)
        self._fields.append((place, column.view(np.uint8).reshape(self._count, -1)))


class _Load:
    def __init__(self, box: Sandbox, scenario: Scenario, sender: Connection, receiver: Connection) -> None:
        traffic = sample(scenario)
        [stream], [self._consumer] = traffic.streams.values(), scenario.consumers.values()
        self._box, self._sender, self._receiver = box, sender, receiver
        self._frames = _Frames(scenario, stream, sender.outbox.frame_max)
        self._count, self._at_s, self._due_s = len(traffic), traffic.published_us / 1e6, traffic.due_us / 1e6
        self._delay_s = self._due_s - self._at_s
        self._longest_delay_s, self._last_delay_s = float(self._delay_s.max()), 0.0
        self._round_trip_s = _round_trip_s(receiver)
        self._zero_s = self._publish_s = self._news_s = 0.0
        self._sent = self._acked = 0
        self._numbers: list[bytes] = []  # in order of arrival
        self._batches: list[tuple[float, int]] = []  # when each came, and its size
        self._client_load = ClientLoad()
        sender.on_method = self._on_answer
        receiver.on_message = lambda channel, header, body: self._numbers.append(body[:4])
        receiver.call(CHANNEL, methods.BASIC_QOS, 0, self._consumer.prefetch, False)

    def play(self) -> None:
        if not self._consumer.start_us:
            self._consume()
        self._zero_s = time.perf_counter()
        while self._acked < self._count or not self._publish_s:
            self._box.check()
            waited_s = pump([self._sender, self._receiver], self._publish())
            now_s = self._now_s()
            if fresh := len(self._numbers) - self._acked:
                self._acked += fresh
                self._batches.append((now_s, fresh))
                self._receiver.send(CHANNEL, methods.BASIC_ACK, self._acked, True)
                self._news_s = now_s
            self._client_load.add(waited_s, now_s)
            if now_s > self._news_s + self._longest_delay_s + STALL_S:
                raise InputError(
                    f"the broker delivered {self._acked:,} of {self._count:,} messages and then nothing for "
                    f"{STALL_S:.0f} s. Does it put limits or operator policies on new virtual hosts?"
                )

    def figures(self) -> dict[str, float]:
        times_s, sizes = zip(*self._batches, strict=True)
        figures = {"publish_s": self._publish_s, "drain_s": times_s[-1] - times_s[0]}
        if not self._consumer.start_us:
            lateness_s = (
                np.repeat(times_s, sizes) - self._due_s[np.frombuffer(b"".join(self._numbers), ">u4")]
            )
            figures |= {f"lateness_p{p}_s": float(np.percentile(lateness_s, p)) for p in (50, 90, 99, 100)}
        return figures

    def limit(self) -> str | None:
        windows = self._count / self._consumer.prefetch
        if windows > 2 and windows * self._round_trip_s > self.figures()["drain_s"] / 2:
            return f"the network's round trip of {self._round_trip_s * 1000:.1f} ms limited the consumer"
        return self._client_load.complaint()

    def _now_s(self) -> float:
        return time.perf_counter() - self._zero_s

    def _consume(self) -> None:
        fields = 0, self._consumer.queue, "load", False, False, False, False
        self._receiver.call(CHANNEL, methods.BASIC_CONSUME, *fields, {})

    def _publish(self) -> float:
        """Offer what is due, and say how long the loop may wait."""
        if self._sent == self._count or self._sender.backlog_bytes:
            return 0.1
        now_s = self._now_s()
        due = int(self._at_s.searchsorted(now_s, "right"))
        stop = min(due, self._sent + self._frames.per_chunk)
        if stop > self._sent:
            self._sender.write(self._frames.between(self._sent, stop))
            self._last_delay_s = float(self._delay_s[self._sent : stop].max())
            self._sent, self._news_s = stop, now_s
            self._note_delay()
        if stop == self._count:
            # A channel works in order, so its answer shows that it has taken the last publish.
            self._sender.send(CHANNEL, methods.BASIC_QOS, 0, 0, False)
        return 0 if stop < due else TICK_S

    def _note_delay(self) -> None:
        if self._frames.to_plugin:
            self._box.note_delay(self._last_delay_s)

    def _on_answer(self, channel: int, method: int, values: list[Any]) -> None:
        self._sender.raise_if_closing(channel, method, values)
        self._publish_s = self._news_s = self._now_s()
        self._note_delay()
        if self._consumer.start_us:
            self._consume()
