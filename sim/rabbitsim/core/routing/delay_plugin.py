"""The delayed-message plugin: on each node, one process that stores and releases for every delayed exchange."""

from __future__ import annotations

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i32, i64

from rabbitsim.core.costs.plugin_work import PluginWork
from rabbitsim.core.costs.process import Recipient
from rabbitsim.core.messages.message import Message
from rabbitsim.core.messages.wheel import Wheel
from rabbitsim.core.node import Node
from rabbitsim.core.queues.enqueuer import Enqueuer
from rabbitsim.core.recording import incidents, node_faults
from rabbitsim.core.routing.exchange import Exchange
from rabbitsim.core.routing.plugin_log import PluginLog
from rabbitsim.core.time.clock import Timer


class Onward:
    """The router of a virtual host, as the plugin sees it."""

    def send_released(self, message: Message, exchange: Exchange, due_us: i64) -> None:
        raise NotImplementedError


@final
class DelayedExchanges:
    """Those that have held a message, in the whole cluster. A message can name one only by number."""

    def __init__(self) -> None:
        self.exchanges = vec[Exchange]()
        self.routers = vec[Onward]()
        self.stored: i64 = 0
        self.waiting: i64 = 0
        self.peak_waiting: i64 = 0

    def enrol(self, exchange: Exchange, router: Onward) -> None:
        exchange.plugin_number = i32(len(self.exchanges))
        self.exchanges = append(self.exchanges, exchange)
        self.routers = append(self.routers, router)


@final
class ReleaseTimer(Timer):
    def __init__(self, plugin: DelayPlugin) -> None:
        super().__init__()
        self.plugin: Final = plugin

    def fire(self) -> None:
        self.plugin.release_first()


@final
class DelayPlugin(Recipient):
    def __init__(self, node: Node, delayed: DelayedExchanges) -> None:
        self.node: Final = node
        self.clock: Final = node.clock
        self.history: Final = node.history
        self.wheel: Final = Wheel()
        self.work: Final = PluginWork(node.machine)
        self._log: PluginLog | None = None
        self._delayed: Final = delayed
        self._timer = Timer()

    def start(self) -> None:
        self._timer = ReleaseTimer(self)
        self.work.process.recipient = self
        self._arm()

    def stop(self) -> None:
        """Waiting messages survive, as far as they are on disk."""
        for message in self.work.process.stop():
            self.accept(message)
        if self._log is not None:
            if self.node.crashed:
                self._undo(self._log)
            self._log.write()
        self.clock.disarm(self._timer)

    def expect_crashes(self) -> None:
        self._log = PluginLog(self.clock)

    def _undo(self, log: PluginLog) -> None:
        """The plugin confirms before it writes, so a confirm saves no message."""
        log.catch_up()
        if not log.stored and not log.released:
            return
        now_us, latest = self.clock.now_us, self.wheel.cut(log.since_order)
        for message in log.released:
            self.node.revive(message, self.exchange_of(message).name, node_faults.IN_PLUGIN)
            first_us = min(now_us, self.wheel.first_us)
            self.wheel.pack(message, now_us, first_us, self.clock.next_order())
            self._note_stored(message, 0)
        for due_us, message in latest:
            if int(message.row) in log.stored:
                self._note_left(message)
                self.node.lose(
                    message, node_faults.NOT_ON_DISK, self.exchange_of(message).name, node_faults.IN_PLUGIN
                )
            else:
                self.wheel.pack(message, now_us, max(due_us, now_us), self.clock.next_order())

    def lose_for_good(self) -> None:
        while self.wheel.count > 0:
            message = self.wheel.take()
            self._note_left(message)
            self.node.lose(
                message, node_faults.NODE_GONE, self.exchange_of(message).name, node_faults.IN_PLUGIN
            )

    def contents(self) -> list[Message]:
        return [message for _, message in self.wheel.contents()] + self.work.process.mailbox.contents()

    def exchange_of(self, message: Message) -> Exchange:
        return self._delayed.exchanges[i64(message.exchange)]

    def receive(
        self, message: Message, exchange: Exchange, router: Onward, enqueuer: Enqueuer | None
    ) -> None:
        if exchange.plugin_number < 0:
            self._delayed.enrol(exchange, router)
        message.exchange = exchange.plugin_number
        if self._log is not None:
            self._log.store(message)
        if self.work.admits(message, None if enqueuer is None else enqueuer.process):
            self.accept(message)

    def accept(self, message: Message) -> None:
        now_us, order = self.clock.now_us, self.clock.next_order()
        due_us = self.work.store(message, now_us + message.delay_ms * 1000, self.wheel.count)
        self.wheel.pack(message, now_us, due_us, order)
        self._note_stored(message, message.delay_ms)
        if self.wheel.first_order == order:
            self._arm()

    def release_first(self) -> None:
        if not self.work.defers():
            self._release()
            self._arm()

    def resume(self) -> None:
        while self.wheel.first_us <= self.clock.now_us:
            if self.work.defers():
                return
            self._release()
        self._arm()

    def _arm(self) -> None:
        if self.wheel.count == 0:
            self.clock.disarm(self._timer)
        else:
            self.clock.arm_in_order(self._timer, self.wheel.first_us, self.wheel.first_order)

    def _release(self) -> None:
        due_us = self.wheel.first_us
        message = self.wheel.take()
        exchange = self.exchange_of(message)
        if self._log is not None:
            self._log.release(message)
        self.work.release(message, self.wheel.count)
        self._note_released(message, exchange, due_us)
        cause = -2 - i64(message.exchange)
        envelope = message.envelope.known_successor(cause)
        if envelope is None:
            envelope = message.envelope.released(message.delay_ms)
            message.envelope.remember(cause, envelope)
        message.envelope = envelope
        message.delay_ms = -message.delay_ms
        self._delayed.routers[i64(message.exchange)].send_released(message, exchange, due_us)

    def _note_stored(self, message: Message, delay_ms: i64) -> None:
        delayed = self._delayed
        delayed.stored += 1
        delayed.waiting += 1
        if delayed.waiting > delayed.peak_waiting:
            delayed.peak_waiting = delayed.waiting
        self.history.begin_delay(message)
        if message.traced:
            self.node.journal.hop(message, "delayed", self.exchange_of(message).name, str(delay_ms))

    def _note_left(self, message: Message) -> None:
        self._delayed.waiting -= 1
        self.history.end_delay(message)

    def _note_released(self, message: Message, exchange: Exchange, due_us: i64) -> None:
        self._note_left(message)
        if due_us < self.node.started_us:
            self.node.journal.note_lag(
                node_faults.LATE_RELEASE, exchange.name, message, self.node.started_us - due_us
            )
        if message.handled_us > due_us:
            lag_us = message.handled_us - max(due_us, self.node.started_us)
            self.node.journal.note_lag(incidents.PLUGIN_OVERLOADED, exchange.name, message, lag_us)
        if message.traced:
            self.node.journal.hop(message, "released", exchange.name)
