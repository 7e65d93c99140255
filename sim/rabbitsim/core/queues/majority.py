"""What clients see of a quorum queue's Raft group: it works while it has a leader, and that takes a majority."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.errors import INTERNAL_ERROR, AmqpError
from rabbitsim.core.messages.message import Message
from rabbitsim.core.node import Node, has_majority
from rabbitsim.core.queues.declaration import Declaration
from rabbitsim.core.queues.enqueuer import Confirm, Enqueuer
from rabbitsim.core.queues.queue import Host, Queue
from rabbitsim.core.recording import node_faults
from rabbitsim.core.rules.settings import Settings
from rabbitsim.core.time.clock import Timer

ELECTION_US: Final = 300_000
COMMAND_TIMEOUT_US: Final = 65_000_000  # the net tick time, and five seconds


@final
class Unsent:
    """A message that waits for a leader: with its `enqueuer`, or else in the log of a leader that has no majority."""

    def __init__(self, message: Message, enqueuer: Enqueuer | None, confirm: Confirm | None) -> None:
        self.message: Final = message
        self.enqueuer: Final = enqueuer
        self.confirm: Final = confirm


@final
class Answer:
    """A reject or a return that waits for a leader."""

    def __init__(self, messages: list[Message], *, requeue: bool, failed: bool, closing: bool) -> None:
        self.messages: Final = messages
        self.requeue: Final = requeue
        self.failed: Final = failed
        self.closing: Final = closing


@final
class Election(Timer):
    def __init__(self, queue: QueueWithMembers) -> None:
        super().__init__()
        self.queue: Final = queue

    def fire(self) -> None:
        self.queue.hurry()


class QueueWithMembers(Queue):
    """Its `node` is that of its leader, or of the last one."""

    def __init__(
        self, host: Host, members: list[Node], declared: Declaration, settings: Settings, top_level: i64
    ) -> None:
        super().__init__(host, members[0], declared, settings, top_level)
        self._members: Final = members
        self._election: Election | None = None
        self._leader_lives = True
        self._unsent: list[Unsent] = []
        self._answers: list[Answer] = []
        for node in members:
            node.members += 1

    def knows(self, enqueuer: Enqueuer) -> bool:
        """Whether it has published here before."""
        raise NotImplementedError

    def replicas(self) -> list[Node]:
        return list(self._members)

    def held(self) -> list[Message]:
        return super().held() + self._waiting()

    def _waiting(self) -> list[Message]:
        messages = [unsent.message for unsent in self._unsent]
        for answer in self._answers:
            messages += answer.messages
        return messages

    def discard(self) -> list[Message]:
        for node in self._members:
            node.members -= 1
        self._call_off_election()
        return super().discard() + self.drain_waiting()

    def drain_waiting(self) -> list[Message]:
        messages = self._waiting()
        for unsent in self._unsent:
            if unsent.confirm is not None:
                unsent.confirm.answer(accepted=False)
        self._unsent, self._answers = [], []
        return messages

    # Losing and electing a leader

    def lose_nodes(self) -> None:
        self._leader_lives = self._leader_lives and self.node.running
        majority = has_majority(self._members)
        if self._leader_lives and majority:
            return
        self.stop()
        self.set_down(True)
        self._unsent += [Unsent(message, None, None) for message in self.work.process.stop()]
        if not majority:
            self._call_off_election()
        elif self._election is None:
            self._election = Election(self)
            self.clock.arm(self._election, self.clock.now_us + ELECTION_US)
        self.finish_step()

    def _call_off_election(self) -> None:
        if self._election is not None:
            self.clock.disarm(self._election)
            self._election = None

    def hurry(self) -> None:
        if self._election is not None:
            self._choose_leader()
            self.start()

    def regain_nodes(self) -> bool:
        """The election is over by the time a node has started."""
        returns = self.down and has_majority(self._members)
        if returns:
            self._choose_leader()
        return returns

    def _choose_leader(self) -> None:
        self._call_off_election()
        if not self._leader_lives:
            # A member that has stayed up is asked first, and has the longest log.
            running = [node for node in self._members if node.running]
            self.move_to(min(running, key=lambda node: (node.started_us, node.leaders)))
        self._leader_lives = True
        self.set_down(False)

    def start(self) -> None:
        answers, self._answers = self._answers, []
        for answer in answers:
            if answer.requeue:
                self.requeue(answer.messages, failed=answer.failed, closing=answer.closing)
            else:
                self.reject(answer.messages[0], failed=answer.failed)
        super().start()
        waiting, self._unsent = self._unsent, []
        for unsent in waiting:
            if unsent.enqueuer is not None and not unsent.enqueuer.is_open:
                self.lose_while_down(unsent.message, unsent.enqueuer, node_faults.ELECTION)
            elif self.work.admits(unsent.message, None):
                self.accept(unsent.message)
            if unsent.confirm is not None:
                unsent.confirm.answer(accepted=True)

    def _is_hopeless(self) -> bool:
        return 2 * len([node for node in self._members if not node.gone]) <= len(self._members)

    def lose_for_good(self) -> None:
        if self._is_hopeless():
            for message in self.drain() + self.drain_waiting():
                self.node.lose(message, node_faults.NODE_GONE, self.name, node_faults.NO_MAJORITY)
            self.finish_step()

    # While it has no leader

    def receive_while_down(self, message: Message, enqueuer: Enqueuer | None) -> bool:
        """A channel sends again to the next leader. Nobody does that for a released message or a dead letter."""
        electing = self._election is not None
        resent = enqueuer is not None and (electing or enqueuer.insistent or self.knows(enqueuer))
        taken = resent or (enqueuer is None and self._leader_lives)
        if not taken or self._is_hopeless():
            detail = node_faults.ELECTION if electing else node_faults.NO_MAJORITY
            self.lose_while_down(message, enqueuer, detail)
            return False
        confirm = None if enqueuer is None or enqueuer.insistent else enqueuer.put_off()
        self._unsent.append(Unsent(message, None if self._leader_lives else enqueuer, confirm))
        return True

    def put_off(self, answer: Answer) -> None:
        self._answers.append(answer)
        self.lose_for_good()

    def delays_publish(self, enqueuer: Enqueuer) -> bool:
        return not self.knows(enqueuer)

    def has_a_member_up(self) -> bool:
        return any(node.running for node in self._members)

    def has_no_leader_in_sight(self) -> bool:
        return self.down and not self._leader_lives and self._election is None

    def patience_us(self) -> i64:
        return COMMAND_TIMEOUT_US if self.has_a_member_up() else 0

    def absence(self) -> AmqpError:
        return AmqpError(INTERNAL_ERROR, f"{self.subject()} has no leader: most of its members are down")

    def answers_while_down(self) -> bool:
        return self._election is None

    def counts(self) -> tuple[int, int]:
        return super().counts() if self._leader_lives else (0, 0)
