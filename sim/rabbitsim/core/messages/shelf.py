"""Messages that are put aside for a long time, in the order of their coming."""

from __future__ import annotations

from typing import Final, cast

from librt.vecs import append, vec
from mypy_extensions import i16, i32, i64, u8

from rabbitsim.core.buffers import zeros
from rabbitsim.core.messages.envelope import Envelope
from rabbitsim.core.messages.message import UNSET, Message

WORDS: Final = 9  # of a packed message
BLOCK_BITS: Final = 6
BLOCK_MESSAGES: Final = 1 << BLOCK_BITS
EMPTY_BLOCK: Final = zeros(BLOCK_MESSAGES * WORDS)
LINE_WORDS: Final = 8  # of a cache line
LOW_HALF: Final = 0xFFFFFFFF


class Shelf:
    """A packed message is its envelope and a few words beside those of its neighbours.

    As objects, a million messages would be spread over twice the memory, and each would be a cache miss.
    """

    def __init__(self) -> None:
        self._items: Final[list[object]] = []  # a message, the envelope of a packed one, or None once taken
        self._blocks = vec[vec[i64]]()
        self.has_objects = False  # whole messages, or envelopes that only one message has

    def put(self, message: Message) -> None:
        self._items.append(message)
        self.has_objects = True

    def pack(self, message: Message) -> None:
        """`take` gives an equal message, which need not be the same object."""
        if message.queue != UNSET or message.consumer != UNSET or message.failures != 0:
            self.put(message)  # its past would take as many words again
            return
        index: i64 = len(self._items)
        self._items.append(message.envelope)
        if not message.envelope.shared:
            self.has_objects = True
        block, at = _place(index)
        while len(self._blocks) <= block:
            self._blocks = append(self._blocks, EMPTY_BLOCK[:])
        words = self._blocks[block]
        words[at] = message.order
        words[at + 1] = message.delay_ms
        words[at + 2] = message.expiration_ms
        words[at + 3] = message.handled_us
        words[at + 4] = message.seed
        words[at + 5] = i64(message.number) | i64(message.payload) << 32
        words[at + 6] = i64(message.row) | i64(message.size) << 32
        words[at + 7] = i64(message.vhost) | i64(message.footprint) << 32
        small = i64(message.priority - UNSET) << 16 | i64(message.node) << 8 | i64(message.traced)
        words[at + 8] = small | i64(message.exchange) << 32

    def take(self, index: i64) -> Message:
        message = self.at(index)
        self._items[index] = None
        return message

    def drop_last(self) -> None:
        self._items.pop()

    def has(self, index: i64) -> bool:
        return self._items[index] is not None

    def at(self, index: i64) -> Message:
        item = self._items[index]
        if isinstance(item, Message):
            return item
        block, at = _place(index)
        words = self._blocks[block]
        numbers, sizes, homes, small = words[at + 5], words[at + 6], words[at + 7], words[at + 8]
        message = Message(
            cast(Envelope, item),
            i32(numbers & LOW_HALF),
            i32(sizes & LOW_HALF),
            i32(sizes >> 32),
            i16((small >> 16 & 0xFFFF) + UNSET),
        )
        message.order = words[at]
        message.delay_ms = words[at + 1]
        message.expiration_ms = words[at + 2]
        message.handled_us = words[at + 3]
        message.seed = words[at + 4]
        message.payload = i32(numbers >> 32)
        message.vhost = i32(homes & LOW_HALF)
        message.footprint = i32(homes >> 32)
        message.node = u8(small >> 8 & 0xFF)
        message.traced = small & 1 != 0
        message.exchange = i32(small >> 32)
        return message

    def order_at(self, index: i64) -> i64:
        item = self._items[index]
        block, at = _place(index)
        return item.order if isinstance(item, Message) else self._blocks[block][at]

    def sweep(self) -> i64:
        """Read from each of its own cache lines in turn, which is far quicker than in the order of their use."""
        warmth: i64 = 0
        for index in range(i64(0), i64(len(self._items)), LINE_WORDS):
            warmth += i64(self.has(index))
        for words in self._blocks:
            for at in range(i64(0), i64(len(words)), LINE_WORDS):
                warmth ^= words[at]
        return warmth

    def touch(self, index: i64) -> i64:
        item = self._items[index]
        return item.touch() if isinstance(item, Message) else cast(Envelope, item).touch()


def _place(index: i64) -> tuple[i64, i64]:
    """The block of a packed message, and its first word there."""
    return index >> BLOCK_BITS, (index & (BLOCK_MESSAGES - 1)) * WORDS
