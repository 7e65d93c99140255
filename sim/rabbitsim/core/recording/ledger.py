"""One fixed-width row for each copy of a message, written when the copy ends."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, final

from librt.vecs import append, extend, vec
from mypy_extensions import i32, i64, u8

from rabbitsim.core.buffers import zeros
from rabbitsim.core.messages.message import Message

# Outcomes, as indexes into OUTCOMES. Zero marks a row that has not been written.
ACKED: Final = 1
EXPIRED: Final = 2
REJECTED: Final = 3
OVERFLOWED: Final = 4
UNROUTABLE: Final = 5
DELETED: Final = 6
LOST: Final = 7
PENDING: Final = 8
OUTCOMES: Final = [
    "",
    "acked",
    "expired",
    "rejected",
    "overflowed",
    "unroutable",
    "deleted",
    "lost",
    "pending",
]

# The fields of `Ledger.table` and `Ledger.origins`, as NumPy's `frombuffer` takes them. `queue` indexes
# `History.queues`, and the other names `Ledger`'s `Names`. Indexes and times that were never reached are -1.
ROW_FIELDS: Final = [
    *[(name, "i4") for name in ("message", "attempts", "queue", "consumer")],
    *[(name, "i8") for name in ("enqueued_us", "delivered_us", "started_us", "finished_us")],
]
ORIGIN_FIELDS: Final = [(name, "i8") for name in ("published_us", "due_us", "priority", "publisher", "vhost")]
ROW_WORDS: Final = 6
LOW_HALF: Final = 0xFFFFFFFF
STAGED_ROWS: Final = 128


@final
class Names:
    """Numbers for names, so that rows hold only integers."""

    def __init__(self) -> None:
        self.names: Final[list[str]] = []
        self._numbers: Final[dict[str, int]] = {}

    def number(self, name: str) -> i32:
        known = self._numbers.get(name)
        if known is None:
            known = self._numbers[name] = len(self.names)
            self.names.append(name)
        return known


@final
class Ledger:
    def __init__(self) -> None:
        self._words = vec[i64]()
        self._outcomes = vec[u8]()
        self._staged: Final = zeros(STAGED_ROWS * ROW_WORDS)
        # Each is a row's number, and its outcome in the low byte.
        self._staged_places: Final = zeros(STAGED_ROWS)
        self._staged_count: i64 = 0
        self._warmth: i64 = 0
        self._on_growth: Callable[[], None] | None = None
        self.rows: i64 = 0
        self.closed: i64 = 0
        self.scripted: i64 = 0  # messages below this number come from a script, which knows their origins
        self.origins = vec[i64]()  # of the messages that clients published, with the `ORIGIN_FIELDS`
        self.ids: Final[list[str | None]] = []
        # By row, for a copy that a crash brought back and those routed from it: the row that came back.
        self.revivals: Final[dict[int, int]] = {}
        self.publishers: Final = Names()
        self.consumers: Final = Names()
        self.vhosts: Final = Names()

    def reserve(self, count: i64) -> None:
        """Before anything is published: keep row n for the first copy of scripted message n."""
        assert self.rows == 0
        self._words = zeros(count * ROW_WORDS)
        self._outcomes = vec[u8](bytes(count))
        self.rows = self.scripted = count

    def watch_growth(self, listener: Callable[[], None]) -> None:
        """Call it each time that the rows have grown by about a quarter. It must not call the broker."""
        self._on_growth = listener

    def new_row(self) -> i32:
        if self.rows * ROW_WORDS == len(self._words):
            self._words = extend(self._words, zeros(ROW_WORDS * (16 + (self.rows >> 2))))
            if self._on_growth is not None:
                self._on_growth()
        self._outcomes = append(self._outcomes, 0)
        self.rows += 1
        return i32(self.rows - 1)

    def branch(self, message: Message) -> Message:
        """A further copy, for routing."""
        row = self.new_row()
        if self.revivals and int(message.row) in self.revivals:
            self.revivals[int(row)] = self.revivals[int(message.row)]
        return message.branch(row)

    def revive(self, snapshot: Message) -> None:
        snapshot.row = self.new_row()
        self.revivals[int(snapshot.row)] = int(snapshot.row)

    def new_message(
        self, published_us: i64, due_us: i64, priority: i64, publisher: i64, vhost: i64, id: str | None
    ) -> i32:
        """Note a client's publish and give its number."""
        origins = append(append(append(self.origins, published_us), due_us), priority)
        self.origins = append(append(origins, publisher), vhost)
        self.ids.append(id)
        return i32(self.scripted + len(self.ids) - 1)

    def write(self, message: Message, outcome: i64, finished_us: i64) -> None:
        words = self._staged
        at = self._staged_count * ROW_WORDS
        words[at] = i64(message.number) | (i64(message.attempts) << 32)
        words[at + 1] = (i64(message.queue) & LOW_HALF) | (i64(message.consumer) << 32)
        words[at + 2] = message.enqueued_us
        words[at + 3] = message.delivered_us
        words[at + 4] = message.started_us
        words[at + 5] = finished_us
        self._staged_places[self._staged_count] = i64(message.row) << 8 | outcome
        self._staged_count += 1
        if self._staged_count == STAGED_ROWS:
            self._flush()

    def table(self) -> vec[i64]:
        """A buffer of `rows` rows with the `ROW_FIELDS`, and perhaps spare ones after them."""
        self._flush()
        return self._words

    def outcomes(self) -> vec[u8]:
        """A buffer with a byte for each row."""
        self._flush()
        return self._outcomes

    def _flush(self) -> None:
        """Rows end in no order. Placing many at once lets the cache misses overlap."""
        words, outcomes, staged, places = self._words, self._outcomes, self._staged, self._staged_places
        warmth: i64 = 0
        for index in range(self._staged_count):
            at = (places[index] >> 8) * ROW_WORDS
            warmth ^= words[at] ^ words[at + ROW_WORDS - 1]
        self._warmth = warmth
        for index in range(self._staged_count):
            row, start = places[index] >> 8, index * ROW_WORDS
            at, outcomes[row] = row * ROW_WORDS, u8(places[index] & 0xFF)
            words[at], words[at + 1], words[at + 2] = staged[start], staged[start + 1], staged[start + 2]
            words[at + 3], words[at + 4], words[at + 5] = (
                staged[start + 3],
                staged[start + 4],
                staged[start + 5],
            )
        self._staged_count = 0
