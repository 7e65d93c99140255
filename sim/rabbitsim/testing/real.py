"""The fixture's methods on a virtual host of a real broker, in real time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NoReturn

import pika
from pika.adapters.blocking_connection import BlockingChannel

from rabbitsim.broker.pika_io import in_vhost
from rabbitsim.errors import InputError, shown
from rabbitsim.live.management import Missing
from rabbitsim.live.node import RealNode
from rabbitsim.live.sandbox import Sandbox, Say
from rabbitsim.testing import SimulatorOnly
from rabbitsim.testing.fixture_broker import FixtureBroker
from rabbitsim.testing.messages import Counted, HeldMessage
from rabbitsim.testing.relay import Relay, wait_for_any
from rabbitsim.topology import Policy
from rabbitsim.units import Duration, duration_us
from rabbitsim.virtual_time.network import Call, Pipe
from rabbitsim.virtual_time.real import Real
from rabbitsim.virtual_time.stalls import Stalled
from rabbitsim.virtual_time.tasks import Ready, Task

__tracebackhide__ = True

SETTLE_S = 0.05  # for the broker and the workers to do what takes the simulator no time
_LOOK_EVERY_S = 0.005


def notice(node: RealNode) -> str:
    """What to tell the user before the first test."""
    return node.notice("a virtual host for each test", "what the test declares")


class _RealTimeline:
    """Threads take turns here too, so a worker is stopped in the same way."""

    stepping = False
    stalled = Stalled

    def __init__(self, sandbox: Sandbox, relays: list[Relay]) -> None:
        self.origin_s = Real.monotonic()
        self._sandbox = sandbox
        self._relays = relays

    def now_us(self) -> int:
        return round((Real.monotonic() - self.origin_s) * 1e6)

    def progress(self) -> object:
        return self.now_us()

    def finish_instant(self) -> bool:
        return False

    close_instant = finish_instant

    def pass_time(self, main: Task, waiting: list[Task], any_ready: Ready) -> None:
        self._sandbox.check()
        left_s = (min(task.until_us for task in waiting) - self.now_us()) / 1e6
        wait_for_any(self._relays, max(0, min(left_s, _LOOK_EVERY_S)))
        if main.horizon is not None and main.horizon.awaited:
            main.horizon.until_us = self.now_us()


class RealBroker(FixtureBroker):
    """Has the methods of `SimulatedBroker`. What a real broker cannot offer raises `SimulatorOnly`."""

    is_real = True

    def __init__(self, sandbox: Sandbox, vhost: str) -> None:
        self._relays: list[Relay] = []
        super().__init__(_RealTimeline(sandbox, self._relays), vhost)
        self.version = sandbox.node.series
        self._sandbox = sandbox
        self._used_vhost: str | None = None

    @classmethod
    @contextmanager
    def in_charge(cls, node: RealNode, say: Say, vhost: str = "/") -> Iterator[RealBroker]:
        """A fresh virtual host that every AMQP client in the process reaches."""
        with Sandbox(node, say).opened(None) as sandbox:
            broker = cls(sandbox, vhost)
            with broker._taking_over():
                yield broker

    @property
    def now(self) -> float:
        return self._scheduler.timeline.now_us() / 1e6

    def connect(
        self,
        parameters: pika.connection.Parameters | None = None,
        *,
        node: int | None = None,
        vhost: str | None = None,
    ) -> pika.BlockingConnection:
        if node not in (None, 1):
            _refuse("let a test choose a node")
        parameters = in_vhost(parameters, vhost, self.vhost)
        parameters.heartbeat = 0  # the test's own connections stay alive however it passes time
        return self._open_with_pika(parameters)

    def channel(self, name: str | None = None, *, node: int = 1, vhost: str | None = None) -> BlockingChannel:
        parameters = pika.ConnectionParameters(client_properties={"connection_name": name or ""})
        return self.connect(parameters, node=node, vhost=vhost or self.vhost).channel()

    def advance(self, duration: Duration) -> None:
        super().advance(duration_us(duration) / 1e6 + SETTLE_S)

    def ready(self, queue: str, *, vhost: str | None = None) -> Sequence[HeldMessage]:
        totals = self._look_up("queue", queue, vhost)
        if totals["type"] == "classic":
            return Counted(totals["messages_ready"], partial(self._peek, queue))
        # The management API's figures for other types are seconds old.
        with self.connect(vhost=self._used_vhost) as connection:
            count = connection.channel().queue_declare(queue, passive=True).method.message_count
        # Each look would count as a failed delivery, and the queue drops a message that has too many.
        return Counted(
            count or 0,
            partial(_refuse, f"show the messages of a {totals['type']} queue without changing them"),
        )

    def unacked(self, queue: str, *, vhost: str | None = None) -> Sequence[HeldMessage]:
        totals = self._look_up("queue", queue, vhost)
        if totals["type"] != "classic":
            _refuse(f"count the unacknowledged messages of a {totals['type']} queue in time")
        return Counted(totals["messages_unacknowledged"], partial(_refuse, "show unacknowledged messages"))

    def delayed(self, exchange: str | None = None, *, vhost: str | None = None) -> Sequence[HeldMessage]:
        if exchange is None:
            self._vhost_for(vhost)
            self.settle()
            count = self._sandbox.delayed()
        else:
            count = self._look_up("exchange", exchange, vhost).get("messages_delayed", 0)
        return Counted(count, partial(_refuse, "show delayed messages"))

    def set_policy(
        self,
        name: str,
        pattern: str,
        definition: Mapping[str, Any],
        priority: int = 0,
        apply_to: str = "all",
        *,
        vhost: str | None = None,
    ) -> None:
        self._vhost_for(vhost)
        self._sandbox.set_policy(Policy(name, pattern, dict(definition), priority, apply_to))
        self.settle()

    def clear_policy(self, name: str, *, vhost: str | None = None) -> None:
        self._vhost_for(vhost)
        with suppress(Missing):
            self._sandbox.clear_policy(name)
        self.settle()

    def load_definitions(self, *_: object, **__: object) -> NoReturn:
        _refuse("be given definitions by a test")

    def restart(self, node: int | None = None, **_: object) -> NoReturn:
        _refuse("be stopped or started by a test")

    stop = start = crash = restart

    def memory_alarm(self) -> NoReturn:
        _refuse("be given a memory alarm by a test")

    def reset(self) -> NoReturn:
        _refuse("be reset by a test")

    def drop_connections(self) -> None:
        for relay in self._relays:
            relay.close()
        self.settle()

    def result(self) -> NoReturn:
        _refuse("tell what happened to each message")

    @property
    def env(self) -> NoReturn:
        _refuse("run SimPy processes")

    def _look_up(self, kind: str, name: str, vhost: str | None) -> Any:
        self._vhost_for(vhost)
        self.settle()
        sandbox = self._sandbox
        try:
            return sandbox.node.api.get(
                f"{kind}s", sandbox.vhost, name, disable_stats="true", enable_queue_totals="true"
            )
        except Missing:
            raise InputError(f"there is no {kind} {shown(name)}") from None

    def _peek(self, queue: str) -> list[HeldMessage]:
        messages = []
        with self.connect(vhost=self._used_vhost) as connection:  # closing it requeues them
            channel: Any = connection.channel()
            try:
                while (got := channel.basic_get(queue))[0] is not None:
                    method, properties, body = got
                    messages.append(
                        HeldMessage(body, method.exchange, method.routing_key, properties, method.redelivered)
                    )
            except pika.exceptions.ChannelClosedByBroker as error:
                _refuse(f"show the messages of this queue ({error.reply_text})")
        return messages

    def _vhost_for(self, name: str | None) -> str:
        """The test's one virtual host stands for the first that is named. A second would share its queues."""
        name = self.vhost if name is None else name
        if self._used_vhost not in (None, name):
            error = SimulatorOnly(f"a real broker cannot give a test both {self._used_vhost!r} and {name!r}")
            self._failures.interrupt(error)
            raise error
        self._used_vhost = name
        return self._sandbox.vhost

    def _dial(self, call: Call) -> Pipe:
        try:
            relay = Relay(self._sandbox.node.address.amqp, self._vhost_for, self._scheduler.outside)
        except InputError as error:
            raise ConnectionRefusedError(str(error)) from None
        self._relays.append(relay)
        return relay

    def _holds_nothing_unacked(self) -> bool:
        return False


def _refuse(what: str) -> NoReturn:
    raise SimulatorOnly(f"a real broker cannot {what}")
