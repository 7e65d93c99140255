"""At-least-once dead-lettering: a quorum queue keeps each dead letter until every target has taken it.

The broker tries again every three minutes. Here a retry is set only once it might go differently, so that a run
with a letter that is stuck for good still ends.
"""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.messages.fifo import Fifo
from rabbitsim.core.messages.message import Message
from rabbitsim.core.queues.dead_letters import KeptLetters
from rabbitsim.core.queues.enqueuer import Enqueuer
from rabbitsim.core.queues.queue import Queue
from rabbitsim.core.recording import incidents, node_faults
from rabbitsim.core.routing.dead_letters import DeadLetters
from rabbitsim.core.routing.router import Route

RETRY_US: Final = 180_000_000
MOST_STUCK: Final = 32


@final
class Letter:
    def __init__(self, message: Message) -> None:
        self.message: Final = message
        self.taken_by: Final[list[str]] = []
        self.offered_us: i64 = -RETRY_US


@final
class DeadLetterWorker(KeptLetters):
    """It enters itself in `awaiting_route`, by its queue's name, while it has letters that are stuck."""

    def __init__(
        self, queue: Queue, dead_letters: DeadLetters, awaiting_route: dict[str, DeadLetterWorker]
    ) -> None:
        super().__init__()
        self.queue: Final = queue
        self.clock: Final = queue.clock
        self._dead_letters: Final = dead_letters
        self._awaiting_route: Final = awaiting_route
        self.waiting: Final = Fifo()
        self._stuck: list[Letter] = []
        self._stuck_since_us: i64 = 0
        self._enqueuer = Enqueuer(queue.clock.next_order())
        self._busy = False

    def add(self, message: Message) -> None:
        self.waiting.push(message)
        self.count += 1
        self.size += self.queue.size_of(message)

    def contents(self) -> list[Message]:
        return [letter.message for letter in self._stuck] + self.waiting.contents()

    def drain(self) -> list[Message]:
        messages = [letter.message for letter in self._stuck] + self.waiting.drain()
        self._stuck = []
        self._enqueuer = Enqueuer(self.clock.next_order())  # the next leader starts a new worker
        self.count = self.size = 0
        self.clock.disarm(self)
        return messages

    def forward(self) -> bool:
        if self._busy or self.waiting.count == 0 or len(self._stuck) == MOST_STUCK:
            return False
        self._busy = True
        while self.waiting.count > 0 and len(self._stuck) < MOST_STUCK:
            message = self.waiting.pop()
            route = self._route(message)
            if len(route.delays) == 0 and len(route.queues) > 0 and not self._is_refused(message, route):
                self._release(message, route)
            else:
                if not self._stuck:
                    self._stuck_since_us = self.clock.now_us
                self._offer(Letter(message), route, first=True)
        self._busy = False
        return True

    def schedule_retry(self) -> None:
        now_us = self.clock.now_us
        if self.slot < 0 and self._stuck and self.queue.running:
            self.clock.arm(self, now_us + RETRY_US - (now_us - self._stuck_since_us) % RETRY_US)

    def hopes_for(self, target: Queue) -> bool:
        """Whether a queue that refused a letter has room for one now. If so a retry is set."""
        for letter in self._stuck:
            if target.name not in letter.taken_by and not target.is_full(letter.message, self._enqueuer):
                self.schedule_retry()
                return True
        return not self._stuck

    def fire(self) -> None:
        self.retry()
        self.queue.run()

    def retry(self) -> None:
        letters, self._stuck = self._stuck, []
        too_soon = False
        self._busy = True
        for letter in letters:
            if letter.offered_us + RETRY_US > self.clock.now_us:
                self._stuck.append(letter)
                too_soon = True
            else:
                self._offer(letter, self._route(letter.message), first=False)
        self._busy = False
        if too_soon:
            self.schedule_retry()

    def _route(self, message: Message) -> Route:
        settings = self.queue.settings
        self.queue.node.machine.adopt(message)  # it may have died under an earlier leader
        message.envelope = message.envelope.readdressed(
            settings.dead_letter_exchange or "", settings.dead_letter_key
        )
        return self._dead_letters.route(message)

    def _is_refused(self, message: Message, route: Route) -> bool:
        refused = False
        for index in range(len(route.queues)):
            refused = route.queues[index].is_full(message, self._enqueuer) or refused
        return refused

    def _release(self, message: Message, route: Route) -> None:
        self.count -= 1
        self.size -= self.queue.size_of(message)
        self._dead_letters.send(message, route, self._enqueuer)

    def _offer(self, letter: Letter, route: Route, *, first: bool) -> None:
        router, message = self._dead_letters.router, letter.message
        left = route.to([queue for queue in route.queues if queue.name not in letter.taken_by])
        if len(left.queues) > 0:
            letter.offered_us = self.clock.now_us
        if (len(left.queues) > 0 and not self._is_refused(message, left)) or (
            letter.taken_by and route.start is not None and route.leads_nowhere() and route.cycles is None
        ):
            self._release(message, left)
            return
        self._stuck.append(letter)
        self._awaiting_route[self.queue.name] = self
        journal = self.queue.node.journal
        if first and route.leads_nowhere():
            self._dead_letters.report(message, route)
        for queue in left.queues:
            full = queue.is_full(message, self._enqueuer)
            if not full or (queue.settings.dead_letters_refusals and not queue.down):
                queue.receive(router.copy(message), self._enqueuer)
            if full:
                queue.tell_of_room(self, self.hopes_for)
                if first:
                    kind = node_faults.STUCK_DEAD_LETTER if queue.down else incidents.DEAD_LETTER_STUCK
                    journal.report(kind, self.queue.name, message, queue.name)
            else:
                letter.taken_by.append(queue.name)
        # The plugin takes a message without saying so, which leaves the letter stuck as well.
        for exchange in route.delays:
            journal.report(incidents.DEAD_LETTER_UNCONFIRMED, self.queue.name, message, exchange.name)
            router.delay(router.copy(message), exchange, None)
