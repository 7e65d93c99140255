"""The broker behind the fixture."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

import pika

from rabbitsim.broker import Broker, Stalled
from rabbitsim.broker.values import pika_properties
from rabbitsim.core import Clock, Message
from rabbitsim.errors import InputError, shown, suggestion
from rabbitsim.testing import libraries
from rabbitsim.testing.fixture_broker import FixtureBroker
from rabbitsim.testing.messages import Counted, HeldMessage
from rabbitsim.virtual_time.clocks import Calendar, thawed
from rabbitsim.virtual_time.network import Call, Pipe
from rabbitsim.virtual_time.patching import replaced
from rabbitsim.virtual_time.pipes import Heartbeats, HeartbeatsWhilePolling, SessionPipe
from rabbitsim.virtual_time.timeline import VirtualTimeline

if TYPE_CHECKING:
    from rabbitsim.amqp.session import Session
    from rabbitsim.results.result import Result

__tracebackhide__ = True


class SimulatedBroker(FixtureBroker, Broker):
    """A `Broker` that every AMQP client in the process reaches, and that shows what it holds."""

    is_real = False

    def __init__(self, calendar: Calendar, vhost: str = "/", **settings: Any) -> None:
        Broker.__init__(self, calendar, **settings)
        self._timeline = VirtualTimeline(calendar, self._driver, self._stalls, self.cluster)
        self.cluster.set_default_vhost(self._vhost_name(vhost))
        FixtureBroker.__init__(self, self._timeline, vhost)
        self._next_node: int | None = None
        self._counted: weakref.WeakValueDictionary[int, Counted] | None = None
        calendar.on_new_date = self._set_date

    @classmethod
    @contextmanager
    def in_charge(cls, **settings: Any) -> Iterator[SimulatedBroker]:
        """A fresh broker that has taken over the sockets and the clocks."""
        calendar = Calendar()
        broker = cls(calendar, **settings)
        with calendar.in_charge(), replaced(libraries.QUIET_PIKA), broker._taking_over():
            broker._set_date(time.time())
            yield broker

    def advance_to_us(self, until_us: int) -> None:
        self.advance(max(0, until_us - self._driver.sync()) / 1e6)

    def ready(self, queue: str, *, vhost: str | None = None) -> Sequence[HeldMessage]:
        """The messages that wait in `queue`, in the order in which they would be delivered."""
        found = self._look_up("queue", queue, vhost)
        return self._messages(found.ready, lambda: list(map(_held, found.peek())))

    def unacked(self, queue: str, *, vhost: str | None = None) -> Sequence[HeldMessage]:
        """The messages of `queue` that were delivered and are not yet acknowledged."""
        found = self._look_up("queue", queue, vhost)
        return self._messages(found.unacked, lambda: list(map(_held, found.unacked_messages())))

    def delayed(self, exchange: str | None = None, *, vhost: str | None = None) -> Sequence[HeldMessage]:
        """The messages that `x-delayed-message` exchanges, or the one named, hold back; the next due first."""
        if exchange is None:
            self.settle()
        else:
            self._look_up("exchange", exchange, vhost)
        name, now_us = self._vhost_name(vhost), self._driver.sync()

        def fetch() -> list[HeldMessage]:
            return [
                _held(each.message, (each.due_us - now_us) / 1e6)
                for each in self.cluster.delayed()
                if each.vhost == name and exchange in (None, each.exchange)
            ]

        users = [
            (v.name, e.name)
            for v in self.cluster.vhosts.values()
            for e in v.exchanges.values()
            if e.has_delayed
        ]
        is_all = bool(users) and all(
            user in ((name, exchange), (name, exchange or user[1])) for user in users
        )
        return self._messages(self.cluster.in_plugin, fetch) if is_all else fetch()

    def result(self) -> Result:
        """What has happened to each message so far, as from a scenario."""
        with thawed():  # pandas crashes when it is imported under freezegun
            import_module("pandas")
            from rabbitsim.results.result import Result

        self.settle()
        return Result.from_broker(self)

    def _messages(self, count: int, fetch: Callable[[], list[HeldMessage]]) -> Sequence[HeldMessage]:
        if self._counted is None:
            return fetch()
        messages = Counted(count, fetch)
        self._counted[id(messages)] = messages
        return messages

    def _holds(self, condition: Callable[[], object]) -> bool:
        """A condition is tried at every instant, so messages are copied only if it looks at them or keeps them."""
        outer, self._counted = self._counted, weakref.WeakValueDictionary()
        try:
            return bool(condition())
        finally:
            kept, self._counted = self._counted, outer
            for messages in kept.values():
                messages.copy()

    def _look_up(self, kind: str, name: str, vhost: str | None) -> Any:
        self.settle()
        everywhere = {each.name: getattr(each, f"{kind}s") for each in self.cluster.vhosts.values()}
        known: Mapping[str, Any] = everywhere.get(vhost := self._vhost_name(vhost), {})
        if name in known:
            return known[name]
        if other := next((each for each, there in everywhere.items() if name in there), None):
            raise InputError(
                f"there is no {kind} {shown(name)} in the virtual host {shown(vhost)}, but there is one in "
                f"{shown(other)}. Pass vhost={shown(other)} here or in the rabbitsim marker, or set "
                "rabbitsim_vhost in pytest's configuration."
            )
        raise InputError(f"there is no {kind} {shown(name)}. {suggestion(name, known)}".strip())

    def _set_date(self, zero_s: float) -> None:
        self.cluster.clock.set_epoch(round(zero_s + self._driver.origin_s))

    def _open(self, parameters: pika.connection.Parameters, node: int | None) -> pika.BlockingConnection:
        self._next_node = node
        try:
            return self._open_with_pika(parameters)
        finally:
            self._next_node = None

    def _dial(self, call: Call) -> Pipe:
        clock = Clock()
        session = self._new_session(self._next_node, clock)
        is_the_tests = call.task is self._scheduler.main
        session.kept_alive = is_the_tests
        session.survives_reset = call.task.process is None and not libraries.declares_again_on_reconnect(
            call.package
        )
        kind = HeartbeatsWhilePolling if call.package == "pika" else Heartbeats
        heartbeats = kind(session, clock, self._timeline.now_us)
        if not (is_the_tests and kind is HeartbeatsWhilePolling):
            self._timeline.heartbeats[heartbeats] = None
        pipe = self._new_pipe(session, call)
        pipe.watch = heartbeats.watch  # type: ignore[method-assign]
        return pipe

    def _new_pipe(self, session: Session, call: Call) -> SessionPipe:
        return SessionPipe(session, self._driver, self._stalls, self._end_loop)

    def _end_loop(self, error: Stalled) -> None:
        self._failures.interrupt(error)
        if process := self._network.task().process:
            self._kill(process)

    def _holds_nothing_unacked(self) -> bool:
        return not any(
            queue.unacked for vhost in self.cluster.vhosts.values() for queue in vhost.queues.values()
        )


def _held(message: Message, due_in: float | None = None) -> HeldMessage:
    envelope = message.envelope
    properties = pika_properties(envelope.plain, message.headers())
    return HeldMessage(
        envelope.body, envelope.exchange, envelope.routing_key, properties, message.redelivered, due_in
    )
