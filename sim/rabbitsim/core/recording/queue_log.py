"""What is recorded of one queue. The queue says what it did, and this works out what that means."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i32, i64

from rabbitsim.core.messages.envelope import REASONS
from rabbitsim.core.messages.message import UNSET, Message
from rabbitsim.core.recording import incidents
from rabbitsim.core.recording.history import QueueCounters
from rabbitsim.core.recording.recorder import Recorder
from rabbitsim.core.rules.settings import Settings
from rabbitsim.core.time.clock import NEVER

# Under a cost profile neighbours' deadlines can cross by the time that handling them takes.
CROSSING_US: Final = 10_000


@final
class QueueLog:
    def __init__(self, recorder: Recorder, vhost: str, name: str, *, priced: bool, ranks: bool) -> None:
        self.consumed = False  # until then, what it holds with a TTL and a dead-letter exchange is delayed
        self._name: Final = name
        self._recorder: Final = recorder
        self._counters = recorder.history.counters(vhost, name)
        self._priced: Final = priced
        self._ranks: Final = ranks  # it has priorities
        self._overlooked_us: i64 = 0
        self._slack_us: Final[i64] = CROSSING_US if priced else 0
        self._started_us: i64 = 0
        # The head that kept later messages from expiring, and until when.
        self._blocker: i64 = UNSET
        self._blocked_until_us: i64 = 0

    def declared(self) -> None:
        self._recorder.history.note_declared()

    def started(self) -> None:
        self._started_us = self._recorder.clock.now_us

    def deleted(self) -> None:
        """Late answers for its messages must not show in the counters of a new queue of its name."""
        if self._counters.ready + self._counters.unacked > 0:
            self.step(0, 0)
        self._recorder.history.note_deleted()
        self._counters = QueueCounters("", "", self._counters.number)
        self._counters.changed = True

    def step(self, ready: i64, unacked: i64) -> None:
        counters = self._counters
        counters.ready = ready
        counters.unacked = unacked
        self._recorder.history.note_change(counters)

    def arrived(self, message: Message) -> None:
        message.queue = self._counters.number
        message.enqueued_us = message.delivered_us = message.started_us = UNSET

    def enqueued(self, message: Message, ahead: i64) -> None:
        self._counters.entered += 1
        if message.traced:
            self._recorder.journal.hop(message, "enqueued", self._name, str(ahead))
        if self._ranks and message.priority < 0 and (header := message.envelope.priority_header()):
            self._recorder.journal.report(incidents.PRIORITY_HEADER, self._name, message, header)

    def refused(self, message: Message, settings: Settings, *, by_channel: bool) -> None:
        if by_channel:
            cause = incidents.PUBLISHED if settings.limited else incidents.LIMIT_LIFTED
        else:
            cause = incidents.DEAD_LETTER if message.envelope.just_died else incidents.DELAYED
        self._recorder.journal.report(incidents.REFUSED, self._name, message, cause)

    def reached_limit(self, message: Message, settings: Settings, *, closed_with: i64) -> None:
        """`closed_with` is the number of messages that came back together, if their channel has closed."""
        journal, name, limit = self._recorder.journal, self._name, settings.delivery_limit
        if closed_with > 1:
            journal.report(incidents.LIMIT_BY_CLOSE, name, message, limit=limit, held=closed_with)
        if i64(message.returns) <= limit:
            journal.report(incidents.COUNT_CARRIED, name, message, limit=limit)
        detail = incidents.DEFAULT_LIMIT if settings.delivery_limit_is_default else incidents.CHOSEN_LIMIT
        stay_us = self._recorder.clock.now_us - message.enqueued_us
        journal.report(incidents.DELIVERY_LIMIT, name, message, detail, duration_us=stay_us, limit=limit)

    def flagged(self, message: Message) -> None:
        """Its `redelivered` flag was set by a rule that can be wrong."""
        if not message.redelivered and message.delivered_us != UNSET:
            self._recorder.journal.report(incidents.REDELIVERED_UNSET, self._name, message)

    def backlog_overlooked(self) -> None:
        self._overlooked_us = self._recorder.clock.now_us

    def backlog_offered(self, messages: list[Message]) -> None:
        for message in messages:
            lag_us = self._recorder.clock.now_us - self._overlooked_us
            self._recorder.journal.note_lag(incidents.BACKLOG_OVERLOOKED, self._name, message, lag_us)

    def counting_death(self, message: Message) -> None:
        """A death is about to be written into its `x-death`."""
        envelope = message.envelope
        headers = envelope.own_headers
        published = headers.get("x-death") if headers and not envelope.deaths else None
        if isinstance(published, list):
            for death in published:
                if isinstance(death, dict) and death.get("queue") == self._name:
                    self._recorder.journal.report(incidents.DEATHS_REPLACED, self._name, message)
                    break

    def became_ready(self, message: Message, settings: Settings) -> None:
        if message.expires_us != NEVER and not self.consumed and settings.dead_letter_exchange is not None:
            self._begin_delay(message)

    def left(self, message: Message) -> None:
        """It is no longer ready, or no longer waits for a retry."""
        if message.delayed:
            self._counters.delayed -= 1
            self._recorder.history.end_delay(message)

    def awaits_retry(self, message: Message, delay_us: i64) -> None:
        self._begin_delay(message)
        if message.traced:
            self._recorder.journal.hop(message, "delayed", self._name, str(delay_us // 1000))

    def _begin_delay(self, message: Message) -> None:
        self._counters.delayed += 1
        self._recorder.history.begin_delay(message)

    def fetched(self, message: Message) -> None:
        late_us = self._recorder.clock.now_us - message.expires_us
        if late_us > self._slack_us and self._ranks:
            self._recorder.journal.report(
                incidents.DELIVERED_EXPIRED, self._name, message, duration_us=late_us
            )
        self._head_left(message, self._recorder.clock.now_us)

    def delivered(self, message: Message, consumer: i32) -> None:
        message.started_us = message.delivered_us
        message.consumer = consumer
        message.attempts += 1
        self._counters.delivered += 1
        if message.traced:
            self._recorder.journal.hop(
                message, "delivered", self._name, self._recorder.ledger.consumers.names[consumer]
            )

    def overflowed(self, message: Message, settings: Settings) -> None:
        self._recorder.journal.report(incidents.OVERFLOW, self._name, message, settings.overflow)

    def expired_with(self, message: Message, queue_type: str, renewed_us: i64) -> None:
        """The queue itself has expired, with this message in it."""
        self._recorder.journal.report(
            incidents.QUEUE_EXPIRED, self._name, message, queue_type, renewed_us=renewed_us
        )

    def died(self, message: Message, reason: i64) -> None:
        if message.traced:
            self._recorder.journal.hop(message, "died", self._name, REASONS[reason])

    def expired(self, message: Message) -> None:
        if message.delivered_us == UNSET:  # otherwise it is a consumer that kept it past its time
            if self._blocker != i64(message.number):
                self._waited_behind(message, self._blocker, self._blocked_until_us)
            if self._priced:
                free_us = max(message.expires_us, max(self._blocked_until_us, self._started_us))
                lag_us = self._recorder.clock.now_us - free_us
                self._recorder.journal.note_lag(incidents.QUEUE_OVERLOADED, self._name, message, lag_us)
        self._head_left(message, message.expires_us)

    def still_ready(self, messages: list[Message], end_us: i64) -> None:
        """A run ends, perhaps with expired messages behind a live head."""
        if messages and messages[0].expires_us > end_us:
            for message in messages:
                if message.delivered_us == UNSET:
                    self._waited_behind(message, i64(messages[0].number), end_us)

    def _waited_behind(self, message: Message, head: i64, until_us: i64) -> None:
        late_us = until_us - message.expires_us
        if late_us > self._slack_us:
            self._recorder.journal.report(
                incidents.HEAD_OF_LINE, self._name, message, duration_us=late_us, behind=head
            )

    def _head_left(self, message: Message, time_us: i64) -> None:
        if time_us > self._blocked_until_us:
            self._blocked_until_us = time_us
            self._blocker = i64(message.number)
