"""What went wrong, counted by kind, and the hops of the messages that are traced."""

from __future__ import annotations

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from rabbitsim.core.messages.message import UNSET, Message
from rabbitsim.core.recording.incidents import MEMORY_ALARM, Incident
from rabbitsim.core.time.clock import Clock

MOST_HOPS: Final = 100_000
NOTICEABLE_LAG_US: Final = 1_000_000


@final
class Journal:
    def __init__(self, clock: Clock, vhosts: list[str]) -> None:
        self.clock: Final = clock
        self._vhosts: Final = vhosts  # by number
        self.incidents: Final[dict[tuple[str, str, str, str], Incident]] = {}
        self._by_kind: Final[dict[str, list[Incident]]] = {}
        self._latest = Incident("", "")  # harm comes in runs, which then need no look-up
        self._latest_vhost: i64 = 0
        # Three of each for a hop. An object for each would take a tenth of the time of a client's message.
        self._numbers = vec[i64]()
        self._texts: Final[list[str]] = []

    @property
    def hops(self) -> list[tuple[int, int, int, str, str, str]]:
        """Each is (time_us, message number, row, event, place, detail)."""
        numbers, texts = self._numbers, self._texts
        return [
            (numbers[at], numbers[at + 1], numbers[at + 2], texts[at], texts[at + 1], texts[at + 2])
            for at in range(0, len(texts), 3)
        ]

    def report(
        self,
        kind: str,
        subject: str,
        message: Message,
        detail: str = "",
        *,
        duration_us: i64 = 0,
        behind: i64 = UNSET,
        renewed_us: i64 = UNSET,
        timeout_us: i64 = UNSET,
        limit: i64 = UNSET,
        held: i64 = UNSET,
    ) -> None:
        """Count harm to `message`. `incidents` has the kinds, and says which figures each one takes."""
        incident = self._latest
        if (
            incident.kind is not kind
            or incident.subject is not subject
            or incident.detail is not detail
            or self._latest_vhost != i64(message.vhost)
        ):
            self._latest_vhost = i64(message.vhost)
            incident = self._latest = self._incident(kind, subject, detail, self._vhosts[message.vhost])
        incident.count += 1
        if duration_us > incident.duration_us:
            incident.example = i64(message.number)
            incident.envelope = message.envelope.without_body()
            incident.attempts = i64(message.attempts)
            incident.at_us = self.clock.now_us
            incident.duration_us = duration_us
            incident.behind = behind
            incident.renewed_us = renewed_us
            incident.timeout_us = timeout_us
            incident.limit = limit
            incident.held = held
        if message.traced:
            self.hop(message, kind, subject, detail if behind == UNSET else str(behind))

    def note_lag(self, kind: str, subject: str, message: Message, lag_us: i64, detail: str = "") -> None:
        if lag_us > NOTICEABLE_LAG_US:
            self.report(kind, subject, message, detail, duration_us=lag_us)

    def note_alarm(self, publisher: str, message: Message, lag_us: i64) -> None:
        if lag_us > 0:
            self.report(MEMORY_ALARM, publisher, message, duration_us=lag_us)

    def report_silence(
        self, kind: str, connection: str, detail: str, vhost: str, silent_us: i64, timeout_us: i64
    ) -> None:
        """Count a connection's silence that harmed no message."""
        incident = self._incident(kind, connection, detail, vhost)
        incident.count += 1
        if silent_us > incident.duration_us:
            incident.at_us, incident.duration_us, incident.timeout_us = (
                self.clock.now_us,
                silent_us,
                timeout_us,
            )

    def _incident(self, kind: str, subject: str, detail: str, vhost: str) -> Incident:
        key = (kind, subject, detail, vhost)
        incident = self.incidents.get(key)
        if incident is None:
            incident = self.incidents[key] = Incident(kind, subject, detail, vhost)
            self._by_kind.setdefault(kind, []).append(incident)
        return incident

    def count(self, kind: str) -> int:
        return sum(incident.count for incident in self._by_kind.get(kind, []))

    def hop(self, message: Message, event: str, place: str, detail: str = "") -> None:
        """Note a step of a message, if it is traced."""
        if message.traced:
            self._write_hop(message, event, place, detail)

    def _write_hop(self, message: Message, event: str, place: str, detail: str) -> None:
        if self.has_room():
            time_us = max(self.clock.now_us, message.handled_us)
            self._numbers = append(self._numbers, time_us)
            self._numbers = append(append(self._numbers, i64(message.number)), i64(message.row))
            self._texts.append(event)
            self._texts.append(place)
            self._texts.append(detail)

    def has_room(self) -> bool:
        return len(self._texts) < 3 * MOST_HOPS
