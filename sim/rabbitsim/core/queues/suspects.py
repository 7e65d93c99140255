"""The consumers of a crashed node. A quorum queue only suspects that they are gone, since it may be a partition.

It takes their messages back, at once or after a timeout. When the node returns it serves them again for a moment,
until it hears that they have ended. That counts as a failed delivery for every message within their prefetch.
"""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.messages.message import Message
from rabbitsim.core.node import Node, has_majority
from rabbitsim.core.queues.consumers import Consumer, Outlet
from rabbitsim.core.queues.declaration import Declaration
from rabbitsim.core.queues.majority import QueueWithMembers
from rabbitsim.core.queues.queue import Host
from rabbitsim.core.recording import node_faults
from rabbitsim.core.rules.arguments import lower_of
from rabbitsim.core.rules.settings import Settings
from rabbitsim.core.time.clock import Timer

DISCONNECTED_TIMEOUT_MS: Final = 60_000


@final
class Suspects(Timer):
    """Those of one node."""

    def __init__(self, queue: QueueWithSuspects) -> None:
        super().__init__()
        self.queue: Final = queue
        self.prefetch: Final[dict[Outlet, int]] = {}  # added over the consumers of each channel
        self.consumers: i64 = 0
        self.messages: list[Message] = []
        self.has_turn = False  # one of them is the single active consumer
        self.noticed = False  # the queue has had a leader since the crash
        self.logged = False  # a leader with no majority saw the crash
        self.noticed_us: i64 = 0
        self.since_us: Final[i64] = queue.clock.now_us

    def fire(self) -> None:
        self.queue.take_back_from(self, failed=False)


class QueueWithSuspects(QueueWithMembers):
    def __init__(
        self, host: Host, members: list[Node], declared: Declaration, settings: Settings, top_level: i64
    ) -> None:
        super().__init__(host, members, declared, settings, top_level)
        self._suspects: dict[Node, Suspects] = {}
        # Of consumers that were cancelled before the crash. Nobody suspects those, until a new leader looks at all.
        self._stranded: list[tuple[Node, list[Message]]] = []

    def take_next(self) -> Message | None:
        raise NotImplementedError

    def held(self) -> list[Message]:
        messages = super().held()
        for suspects in self._suspects.values():
            messages += suspects.messages
        for _, stranded in self._stranded:
            messages += stranded
        return messages

    def drain_waiting(self) -> list[Message]:
        messages = super().drain_waiting()
        for suspects in self._suspects.values():
            self.clock.disarm(suspects)
            messages += suspects.messages
        for _, stranded in self._stranded:
            messages += stranded
        self._suspects, self._stranded = {}, []
        return messages

    def counts(self) -> tuple[int, int]:
        ready, consumers = super().counts()
        if self.single_active is None and self._leader_lives:
            consumers += len(self._stranded) + sum([each.consumers for each in self._suspects.values()])
        return ready, consumers

    def _on(self, node: Node) -> Suspects:
        if node not in self._suspects:
            self._suspects[node] = Suspects(self)
        return self._suspects[node]

    def unsubscribe(self, consumer: Consumer) -> None:
        if consumer.channel.node.crashed:
            suspects = self._on(consumer.channel.node)
            suspects.consumers += 1
            suspects.prefetch[consumer.channel] = (
                suspects.prefetch.get(consumer.channel, 0) + consumer.prefetch
            )
            if self.single_active is not None and self.single_active.holder is consumer:
                suspects.has_turn = True
        super().unsubscribe(consumer)

    def elect(self) -> None:
        if not any(each.has_turn for each in self._suspects.values()):
            super().elect()

    def lose_channel(self, channel: Outlet, messages: list[Message]) -> None:
        if channel.node.crashed:
            self._on(channel.node).messages += messages
            self.lose_for_good()
        else:
            super().lose_channel(channel, messages)

    def keeps_for_cancelled(self, channel: Outlet, messages: list[Message]) -> bool:
        if (
            not channel.node.crashed
            or self.single_active is not None
            or self.rules.waits_for_disconnected_consumers
        ):
            return False
        self._stranded.append((channel.node, messages))
        if has_majority(self._members):
            for message in messages:
                self.node.journal.report(node_faults.STRANDED, self.name, message)
        return True

    def cleared(self, consumer: Consumer) -> None:
        if consumer.channel.node.crashed and consumer.tag == "":  # a get, which is counted as a consumer
            self._on(consumer.channel.node).consumers += 1

    def start(self) -> None:
        for node, messages in self._stranded:
            if node.running:
                self.requeue(messages, failed=True, closing=True)
        self._stranded = [each for each in self._stranded if not each[0].running]
        self.check_on_nodes()
        super().start()

    def check_on_nodes(self) -> None:
        for node, suspects in list(self._suspects.items()):
            if self.down:
                suspects.logged = self._leader_lives
            elif node.running:
                del self._suspects[node]
                self._dismiss(suspects)
            elif not suspects.noticed:
                suspects.noticed = True
                suspects.noticed_us = self.clock.now_us
                self._suspect(suspects)

    def _suspect(self, suspects: Suspects) -> None:
        if self.rules.waits_for_disconnected_consumers:
            key = "x-consumer-disconnected-timeout"
            timeout_ms = lower_of(key, self.declared.arguments, self.settings.policy, DISCONNECTED_TIMEOUT_MS)
            self.clock.arm(suspects, self.clock.now_us + 1000 * timeout_ms)
        else:
            self.take_back_from(suspects, failed=True)

    def take_back_from(self, suspects: Suspects, *, failed: bool) -> None:
        messages, suspects.messages, suspects.has_turn = suspects.messages, [], False
        self.requeue(messages, failed=failed, closing=True)
        self.elect()
        self.run()

    def _dismiss(self, suspects: Suspects) -> None:
        self.clock.disarm(suspects)
        replaced = self.single_active is not None and self.single_active.holder is not None
        # A node that starts together with the one that restores the majority is never missed.
        missed = suspects.noticed and (
            suspects.logged
            or suspects.noticed_us < self.clock.now_us
            or suspects.since_us == self.clock.now_us
        )
        for prefetch in suspects.prefetch.values() if missed and not replaced else []:
            while len(suspects.messages) < prefetch and (message := self.take_next()) is not None:
                suspects.messages.append(message)
            messages, suspects.messages = suspects.messages, []
            self.requeue(messages, failed=True, closing=True)
        self.take_back_from(suspects, failed=True)
