"""Messages that wait for a set time, by the million, released in exact (due_us, order) order.

A message joins a bucket whose width is between 1/256 and 1/16 of its delay, and never moves again. Ring n
holds the buckets that are 16**n microseconds wide. A bucket is sorted when its first message is taken; by then
nothing more can join it, because it is much narrower than any delay of its ring.

For example a delay of 30 min goes to ring 6, with 16.8 s buckets. Adding is O(1), and taking is O(1) amortised
plus one comparison for each ring in use.
"""

from __future__ import annotations

from typing import Final, final

from librt.vecs import append, pop, vec
from mypy_extensions import i64

from rabbitsim.core.buffers import zeros
from rabbitsim.core.messages.message import Message
from rabbitsim.core.messages.shelf import Shelf
from rabbitsim.core.time.clock import NEVER

SLOTS: Final = 512  # a ring's messages span at most 257 buckets
RINGS: Final = 15
FEW: Final = 24  # up to here insertion beats a radix sort
WARM: Final = 32


@final
class Bucket(Shelf):
    def __init__(self) -> None:
        super().__init__()
        self.due_us = vec[i64]()
        self.first_us: i64 = NEVER
        self.first_order: i64 = 0
        self.last_us: i64 = 0

    def cut(self, from_order: i64, found: list[tuple[int, Message]]) -> i64:
        """Give up those that came last, and say how many. It must not be open."""
        size = count = i64(len(self.due_us))
        while count > 0 and self.order_at(count - 1) >= from_order:
            count -= 1
            self.due_us, due_us = pop(self.due_us)
            found.append((due_us, self.at(count)))
            self.drop_last()
        if self.first_order >= from_order:
            self.first_us = NEVER
            for index in range(count):
                if self.due_us[index] < self.first_us:
                    self.first_us, self.first_order = self.due_us[index], self.order_at(index)
        return size - count

    def ranking(self) -> vec[i64]:
        """Its indexes by due time. The sort is stable, which keeps ties in the order of scheduling."""
        count: i64 = len(self.due_us)
        if count <= FEW:
            return self._insertion_ranking(count)
        ranking = zeros(count)
        for index in range(count):
            ranking[index] = index
        bits = _bit_length(self.last_us - self.first_us)
        if bits == 0:
            return ranking
        widest = min(_bit_length(count), 12)
        passes = (bits + widest - 1) // widest
        width = (bits + passes - 1) // passes
        spare = zeros(count)
        for step in range(passes):
            self._radix_pass(ranking, spare, step * width, width)
            ranking, spare = spare, ranking
        return ranking

    def _insertion_ranking(self, count: i64) -> vec[i64]:
        ranking = vec[i64](capacity=count)
        for index in range(count):
            ranking = append(ranking, index)
            place = index
            while place > 0 and self.due_us[ranking[place - 1]] > self.due_us[index]:
                ranking[place] = ranking[place - 1]
                place -= 1
            ranking[place] = index
        return ranking

    def _radix_pass(self, source: vec[i64], target: vec[i64], shift: i64, width: i64) -> None:
        due_us, first_us = self.due_us, self.first_us
        mask: i64 = (1 << width) - 1
        starts = zeros(mask + 1)
        for time_us in due_us:
            starts[(time_us - first_us) >> shift & mask] += 1
        start: i64 = 0
        for digit in range(mask + 1):
            starts[digit], start = start, start + starts[digit]
        for index in source:
            digit = (due_us[index] - first_us) >> shift & mask
            start = starts[digit]
            target[start], starts[digit] = index, start + 1


@final
class Ring:
    def __init__(self, shift: i64) -> None:
        self.shift: Final = shift
        self.count: i64 = 0
        self.first_us: i64 = NEVER
        self.first_order: i64 = 0
        self.buckets: Final = vec[Bucket | None]([None] * SLOTS)
        self.open = Bucket()
        self.ranking = vec[i64]()
        self.taken: i64 = 0
        self.warmth: i64 = 0

    def enter(self, due_us: i64, order: i64) -> Bucket:
        """The bucket in which the caller must put a message that is due then."""
        slot = (due_us >> self.shift) & (SLOTS - 1)
        bucket = self.buckets[slot]
        if bucket is None:
            bucket = Bucket()
            self.buckets[slot] = bucket
        bucket.due_us = append(bucket.due_us, due_us)
        self.count += 1
        if due_us > bucket.last_us:
            bucket.last_us = due_us
        if due_us < bucket.first_us:
            bucket.first_us = due_us
            bucket.first_order = order
            if due_us < self.first_us:
                self.first_us = due_us
                self.first_order = order
        return bucket

    def take(self) -> Message:
        if self.taken == len(self.ranking):
            self._open_next()
        bucket = self.open
        if bucket.has_objects and self.taken & (WARM - 1) == 0:
            self._warm()
        message = bucket.take(self.ranking[self.taken])
        self.taken += 1
        self.count -= 1
        self._look_ahead()
        return message

    def cut(self, from_order: i64, found: list[tuple[int, Message]]) -> None:
        for slot in range(i64(SLOTS)):
            bucket = self.buckets[slot]
            if bucket is not None:
                self.count -= bucket.cut(from_order, found)
                if len(bucket.due_us) == 0:
                    self.buckets[slot] = None
        left, self.ranking, self.taken = self.ranking[self.taken :], vec[i64](), 0
        for index in left:
            if self.open.order_at(index) < from_order:
                self.ranking = append(self.ranking, index)
            else:
                found.append((self.open.due_us[index], self.open.take(index)))
                self.count -= 1
        self._look_ahead()

    def _look_ahead(self) -> None:
        if self.taken == len(self.ranking):
            self._find_next()
        else:
            index = self.ranking[self.taken]
            self.first_us = self.open.due_us[index]
            self.first_order = self.open.order_at(index)

    def _open_next(self) -> None:
        slot = (self.first_us >> self.shift) & (SLOTS - 1)
        bucket = self.buckets[slot]
        assert bucket is not None
        self.buckets[slot] = None
        self.open = bucket
        self.ranking = bucket.ranking()
        self.warmth = bucket.sweep()
        self.taken = 0

    def _find_next(self) -> None:
        slot = self.first_us >> self.shift
        self.first_us = NEVER
        while self.count > 0:
            bucket = self.buckets[slot & (SLOTS - 1)]
            if bucket is not None:
                self.first_us = bucket.first_us
                self.first_order = bucket.first_order
                return
            slot += 1

    def _warm(self) -> None:
        """Read the next messages in one tight loop, so that their cache misses overlap."""
        bucket, ranking = self.open, self.ranking
        end = min(self.taken + WARM + 1, len(ranking))
        warmth: i64 = 0
        # The shorter a loop, the more of its misses overlap. So one finds their pages, and the next the rest.
        for place in range(self.taken, end):
            warmth += i64(bucket.has(ranking[place]))
        for place in range(self.taken, end):
            warmth ^= bucket.touch(ranking[place])
        self.warmth = warmth


@final
class Wheel:
    def __init__(self) -> None:
        self.count: i64 = 0
        self.first_us: i64 = NEVER
        self.first_order: i64 = 0
        self._since_us: i64 = 0  # nothing is due before this; delays are measured from it
        self._rings: Final = vec[Ring | None]([None] * RINGS)
        self._used = vec[Ring]()
        self._first: Ring | None = None

    def add(self, message: Message, now_us: i64, due_us: i64, order: i64) -> None:
        """`order` must rise from call to call."""
        message.order = order
        self._enter(now_us, due_us, order).put(message)

    def pack(self, message: Message, now_us: i64, due_us: i64, order: i64) -> None:
        """As `add`, for a message that nobody else holds. What comes back is equal to it, and perhaps another."""
        message.order = order
        self._enter(now_us, due_us, order).pack(message)

    def _enter(self, now_us: i64, due_us: i64, order: i64) -> Bucket:
        if self.count == 0:
            self._since_us = now_us
        level: i64 = 0
        rest = (due_us - self._since_us) >> 8
        while rest > 0:
            rest >>= 4
            level += 1
        ring = self._rings[level]
        if ring is None:
            ring = Ring(4 * level)
            self._rings[level] = ring
            self._used = append(self._used, ring)
        self.count += 1
        if due_us < self.first_us:
            self.first_us = due_us
            self.first_order = order
            self._first = ring
        return ring.enter(due_us, order)

    def take(self) -> Message:
        """The first message. Call it at or after `first_us`."""
        first = self._first
        assert first is not None
        self._since_us = self.first_us
        message = first.take()
        self.count -= 1
        self._find_first()
        return message

    def cut(self, from_order: i64) -> list[tuple[int, Message]]:
        """Remove those of this `order` and later, and give each with its `due_us`. It costs little for the others."""
        found: list[tuple[int, Message]] = []
        for ring in self._used:
            ring.cut(from_order, found)
        self.count -= len(found)
        self._find_first()
        return sorted(found, key=lambda entry: (entry[0], entry[1].order))

    def _find_first(self) -> None:
        self.first_us = NEVER
        for ring in self._used:
            if ring.first_us <= self.first_us and (
                ring.first_us < self.first_us or ring.first_order < self.first_order
            ):
                self._first = ring
                self.first_us = ring.first_us
                self.first_order = ring.first_order

    def contents(self) -> list[tuple[int, Message]]:
        """Every (due_us, message), in no particular order."""
        found: list[tuple[int, Message]] = []
        for ring in self._used:
            for bucket in [ring.open, *ring.buckets]:
                if bucket is not None:
                    for index in range(i64(len(bucket.due_us))):
                        if bucket.has(index):
                            found.append((bucket.due_us[index], bucket.at(index)))
        return found


def _bit_length(value: i64) -> i64:
    bits: i64 = 0
    while value >> bits > 0:
        bits += 1
    return bits
