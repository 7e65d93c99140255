"""The nodes of a cluster: places where queues, delayed messages and connections live."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.costs.machine import Machine
from rabbitsim.core.costs.prices import FREE
from rabbitsim.core.costs.process import Process
from rabbitsim.core.costs.queue_work import QueueWork
from rabbitsim.core.messages.message import Message
from rabbitsim.core.recording import node_faults
from rabbitsim.core.recording.ledger import LOST, OUTCOMES
from rabbitsim.core.recording.recorder import Recorder
from rabbitsim.core.rules.versions import Rules
from rabbitsim.core.time.clock import Clock, Timer


@final
class Peers(Timer):
    """All the nodes, and those who want to know when one of them, or a queue, comes or goes."""

    def __init__(self, clock: Clock) -> None:
        super().__init__()
        self.nodes: Final[list[Node]] = []
        self.listeners: Final[dict[object, Callable[[], object]]] = {}
        self.may_crash = False  # only then is track kept of what is not yet on disk
        self._clock: Final = clock

    def running(self) -> list[Node]:
        return [node for node in self.nodes if node.running]

    def announce_change(self) -> None:
        """They hear of it in this instant, once the broker has finished its step. So they may call it."""
        if self.listeners and self.slot < 0:
            self._clock.arm(self, self._clock.now_us)

    def fire(self) -> None:
        for listener in list(self.listeners.values()):
            listener()


@final
class Node:
    def __init__(self, peers: Peers, rules: Rules, recorder: Recorder, machine: Machine) -> None:
        number = len(peers.nodes) + 1
        self.peers: Final = peers
        self.number: Final = number  # from 1
        self.name: Final = f"rabbit@node{number}"
        self.rules: Final = rules
        self.machine: Final = machine
        self.clock: Final = recorder.clock
        self.recorder: Final = recorder
        self.ledger: Final = recorder.ledger
        self.journal: Final = recorder.journal
        self.history: Final = recorder.history
        self.running = True
        self.crashed = False  # it is down, and did not shut down cleanly
        self.gone = False  # it is down for good
        self.started_us: i64 = 0
        self.leaders: i64 = 0  # how many queues live or are led here
        self.members: i64 = 0  # how many quorum queues have a member here
        self.idle_work: Final = QueueWork(Process(machine), FREE.classic)  # all queues share it under `ideal`
        recorder.history.nodes.append(machine)
        peers.nodes.append(self)

    def revive(self, snapshot: Message, subject: str, detail: str) -> Message:
        """A crash has brought back a copy that had gone on its way. It is a new one."""
        self.ledger.revive(snapshot)
        self.journal.report(node_faults.REPEATED, subject, snapshot, detail)
        return snapshot

    def lose(self, message: Message, kind: str, subject: str, detail: str = "") -> None:
        """End a copy as lost. `kind` is that of the incident."""
        self.journal.report(kind, subject, message, detail)
        self.finish(message, LOST)

    def finish(self, message: Message, outcome: i64) -> None:
        """The one end of every copy."""
        self.machine.release(message)
        self.ledger.write(message, outcome, max(self.clock.now_us, message.handled_us))
        self.ledger.closed += 1
        if message.traced:
            self.journal.hop(message, "finished", "", OUTCOMES[outcome])


def has_majority(nodes: list[Node]) -> bool:
    return 2 * len([node for node in nodes if node.running]) > len(nodes)
