"""The messages that consumers have published, and where each one came from."""

from __future__ import annotations

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from rabbitsim.workload.column import Column

# The fields of `Chains.table`, as NumPy's `frombuffer` takes them. `origin` is the first ancestor.
CHILD_FIELDS: Final = [
    *[(name, "i8") for name in ("published_us", "due_us", "obsolete_at_us", "seed")],
    *[(name, "i4") for name in ("parent", "origin", "depth", "hurried", "sender", "priority")],
]
WORDS: Final = 7
OBSOLETE_AT: Final = 2
SEED: Final = 3
ANCESTORS: Final = 4
DEPTHS: Final = 5
SENDER: Final = 6
LOW_HALF: Final = 0xFFFFFFFF


@final
class Chains:
    """Their numbers follow those of the `scripted` messages, which the columns describe.

    A message's depth is the number of its ancestors. `hurried` counts them only back to a planned pause.
    """

    def __init__(self, scripted: i64, obsolete_at_us: Column, seeds: Column) -> None:
        self.scripted: Final = scripted
        self.next_number = scripted
        self.table = vec[i64]()
        self._obsolete_at_us: Final = obsolete_at_us
        self._seeds: Final = seeds

    def add(
        self,
        parent: i64,
        *,
        sender: i64,
        published_us: i64,
        due_us: i64,
        obsolete_at_us: i64,
        priority: i64,
        seed: i64,
        pauses: bool,
    ) -> None:
        depths = self._word(parent, DEPTHS) if parent >= self.scripted else 0
        depths = (depths & LOW_HALF) + 1 if pauses else depths + 1 + (1 << 32)
        ancestors = parent | (self.origin(parent) << 32)
        table = append(append(append(append(self.table, published_us), due_us), obsolete_at_us), seed)
        self.table = append(append(append(table, ancestors), depths), sender | (priority << 32))
        self.next_number += 1

    def origin(self, number: i64) -> i64:
        return number if number < self.scripted else self._word(number, ANCESTORS) >> 32

    def obsolete_at_us(self, number: i64) -> i64:
        return self._obsolete_at_us.at(number) if number < self.scripted else self._word(number, OBSOLETE_AT)

    def seed(self, number: i64) -> i64:
        """As it was published."""
        return self._seeds.at(number) if number < self.scripted else self._word(number, SEED)

    def depth(self, child: i64) -> i64:
        return self._word(child, DEPTHS) & LOW_HALF

    def hurried(self, child: i64) -> i64:
        return self._word(child, DEPTHS) >> 32

    def loop_of(self, child: i64) -> list[int]:
        """The senders of its nearest ancestors that form a loop, in their order."""
        senders: list[int] = []
        while child >= self.scripted:
            sender = self._word(child, SENDER) & LOW_HALF
            if sender in senders:
                return senders[senders.index(sender) :][::-1]
            senders.append(sender)
            child = self._word(child, ANCESTORS) & LOW_HALF
        return senders[::-1]

    def _word(self, child: i64, field: i64) -> i64:
        return self.table[(child - self.scripted) * WORDS + field]
