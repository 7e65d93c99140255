"""Plays a script on a real broker, in real time."""

import gc
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial

from rabbitsim.amqp import methods
from rabbitsim.core import NOT_FOUND
from rabbitsim.live.client_load import ClientLoad
from rabbitsim.live.declaring import CHANNEL, declare_in, delete_queues, open_channel
from rabbitsim.live.management import Missing
from rabbitsim.live.sandbox import Sandbox
from rabbitsim.live.verify import dropped
from rabbitsim.live.verify.chains import RealChains
from rabbitsim.live.verify.dropped import DropQueue
from rabbitsim.live.verify.publisher import RealPublisher
from rabbitsim.live.verify.record import Record, number_of
from rabbitsim.live.verify.script import Script
from rabbitsim.live.verify.timers import Timers
from rabbitsim.live.verify.workers import RealConsumers
from rabbitsim.live.wire import Connection, Refused, properties_of, pump
from rabbitsim.scenario.faults import Fault

TURN_S = 0.05
QUIET_S = 0.4  # after the last expected message, in case there are more
PATIENCE_S = 5.0  # at least, for one that is expected and does not come


@dataclass(frozen=True)
class Forecast:
    """What the simulation says of the run's length."""

    last_event_s: float
    endings: int
    """Of copies, that a client can see."""
    cut_short: bool
    """Whether `until` ends it with copies pending."""


class Player:
    def __init__(self, script: Script, drop_queue: DropQueue, box: Sandbox, forecast: Forecast) -> None:
        self.record = Record()
        self.chains = script.traffic.chains()
        self.notes: list[str] = []
        self._script, self._drop_queue, self._box, self._forecast = script, drop_queue, box, forecast
        self._topology = drop_queue.added_to(script)
        self._timers = Timers()
        self._operations: list[Future[None]] = []
        self._news, self._news_s = (0, 0, 0), 0.0

    def play(self, progress: Callable[[float], None]) -> None:
        declare_in(self._box, self._topology)
        with ExitStack() as self._stack:
            self._operator = self._stack.enter_context(ThreadPoolExecutor(1))
            self._set_up()
            # The garbage collector's pass over the encoded messages would show as lateness.
            gc.disable()
            self._stack.callback(gc.enable)
            self._run(progress)
            self._sweep()

    def _set_up(self) -> None:
        script, box, enter = self._script, self._box, self._stack.enter_context
        mandatory = self._drop_queue.sees_unroutable
        self._publisher = RealPublisher(
            script, self._topology, box, enter(open_channel(box)), self.record, mandatory
        )
        following = RealChains(script, self.chains, self._publisher)
        self._groups = {
            name: RealConsumers(
                name, script, enter(box.connect()), self._publisher, following, self._timers, self.record
            )
            for name in script.scenario.consumers
        }
        self._links = [self._publisher.link, *(group.link for group in self._groups.values())]
        self._collect([dropped.NAME], self._on_dead_letter)
        for group in self._groups.values():
            self._timers.at(group.settings.start_us / 1e6, group.arrive)
        for fault in script.scenario.faults:
            self._timers.at(fault.at_us / 1e6, partial(self._inject, fault))
        # As in the simulator, what is set for time zero comes before the first publish.
        self._timers.run_due()
        while any(group.unconfirmed for group in self._groups.values()):
            pump(self._links, TURN_S)
        for operation in self._operations:
            operation.result()

    def _run(self, progress: Callable[[float], None]) -> None:
        timers, client_load, look_s = self._timers, ClientLoad(), 0.0
        until_us = self._script.scenario.until_us
        until_s = float("inf") if until_us is None else until_us / 1e6
        timers.at(until_s, lambda: None)
        timers.start()
        while timers.read_s() < until_s:
            self._attend()
            wait_s = min(self._publisher.send_due(timers), timers.until_next_s(), TURN_S)
            client_load.add(pump(self._links, wait_s), timers.now_s)
            if timers.now_s >= look_s:
                look_s = timers.now_s + 2 * TURN_S
                progress(min(timers.now_s / (self._forecast.last_event_s + QUIET_S), 1))
                if self._is_over():
                    break
        if complaint := client_load.complaint():
            self.notes.append(f"The real times may be too long: {complaint}. Try a smaller scale.")

    def _attend(self) -> None:
        self._timers.run_due()
        for group in self._groups.values():
            group.attend()

    def _quiet_s(self) -> float:
        self._box.check()
        news = (
            self._publisher.sent,
            len(self.record.rows),
            sum(group.deliveries for group in self._groups.values()),
        )
        if news != self._news or not all(group.is_idle for group in self._groups.values()):
            self._news, self._news_s = news, self._timers.now_s
        return self._timers.now_s - self._news_s

    def _is_over(self) -> bool:
        forecast, now_s = self._forecast, self._timers.now_s
        quiet_s = min(self._quiet_s(), now_s - forecast.last_event_s)
        if forecast.cut_short:
            return False
        if now_s > 10 * forecast.last_event_s + 60:
            self.notes.append("The real run was cut off after ten times as long as the simulated one.")
            return True
        complete = len(self.record.rows) >= forecast.endings
        return self._publisher.is_done and quiet_s > (
            QUIET_S if complete else max(PATIENCE_S, forecast.last_event_s / 4)
        )

    def _sweep(self) -> None:
        """Count what is pending by taking it all, from the queues and, as it comes due, from the plugin."""
        self.record.closed = True
        for operation in self._operations:
            operation.result()
        for number in range(self._publisher.sent, len(self._script.traffic)):
            self.record.add(number, "pending")
        for group in self._groups.values():
            for worker in group.workers:
                group.wake(worker)
        self._attend()
        # Its answer follows all that was published.
        self._publisher.link.call(CHANNEL, methods.BASIC_QOS, 0, 0, False)
        names = [*self._script.topology.queues, *self._publisher.declared]
        self._collect(list(dict.fromkeys(names)), self._on_leftover)
        self._news_s = self._timers.read_s()
        while self._quiet_s() < QUIET_S:
            if self._quiet_s() > QUIET_S / 2 and self._box.awaits_plugin():
                self._news_s = self._timers.now_s
            pump(self._links, TURN_S)
            self._attend()

    def _collect(self, queues: list[str], on_message: Callable[[int, bytes, bytes], None]) -> None:
        link = self._stack.enter_context(self._box.connect())
        link.on_message = on_message
        self._links.append(link)
        link.call(CHANNEL, methods.CHANNEL_OPEN, "")
        # Consuming from a queue that has gone would close the channel, so each is first looked for on another.
        link.call(CHANNEL + 1, methods.CHANNEL_OPEN, "")
        for name in queues:
            if _if_there(link, CHANNEL + 1, methods.QUEUE_DECLARE, 0, name, True, *[False] * 4, {}):
                link.call(CHANNEL, methods.BASIC_CONSUME, 0, name, "", False, True, False, False, {})

    def _on_leftover(self, channel: int, header: bytes, body: bytes) -> None:
        self.record.add(number_of(header, body), "pending")

    def _on_dead_letter(self, channel: int, header: bytes, body: bytes) -> None:
        reason = properties_of(header)["headers"]["x-death"][0]["reason"]
        outcome = dropped.OUTCOME_OF_REASON[reason]
        self.record.add(number_of(header, body), outcome, finished_s=self._timers.read_s())

    def _inject(self, fault: Fault) -> None:
        if downtime := fault.outage or fault.crash:
            group = self._groups[downtime.consumer]
            group.leave(fault.crash is not None)
            if downtime.for_us is not None:
                self._timers.at((fault.at_us + downtime.for_us) / 1e6, group.arrive)
        elif not fault.burst:  # which is part of the traffic
            self._operations.append(self._operator.submit(self._operate, fault))

    def _operate(self, fault: Fault) -> None:
        """On another thread, because it waits for the broker."""
        box = self._box
        if new := fault.set_policy:
            box.set_policy(new.item(new.name))
        elif fault.clear_policy is not None:
            with suppress(Missing):
                box.clear_policy(fault.clear_policy)
        else:
            with open_channel(box) as link:
                if fault.delete is not None:
                    delete_queues(link, [fault.delete])
                else:
                    _if_there(link, CHANNEL, methods.QUEUE_PURGE, 0, fault.purge, False)


def _if_there(link: Connection, channel: int, method: int, *values: object) -> bool:
    """Call a method on a queue that may have gone. The channel is open afterwards."""
    try:
        link.call(channel, method, *values)
    except Refused as refusal:
        if refusal.code != NOT_FOUND:
            raise
        link.call(channel, methods.CHANNEL_OPEN, "")
        return False
    return True
