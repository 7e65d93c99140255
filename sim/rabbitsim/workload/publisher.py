"""A scripted publisher."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i16, i32, i64

from rabbitsim.core import NEVER, AmqpError, Channel, Message
from rabbitsim.workload.address import Address, AddressBook, publish
from rabbitsim.workload.column import WINDOW, Window
from rabbitsim.workload.connector import Connector, connection_of
from rabbitsim.workload.publishing_client import PublishingClient
from rabbitsim.workload.totals import Totals

WARM: Final = 32
CACHED_ADDRESSES: Final = 2000
SOCKET_BYTES: Final = 2_500_000  # what a client can write before the broker reads it
FRAME_BYTES: Final = 100  # of a publish, besides its body
LAST: Final = 1 << 59  # publishes come after the other events of their instant, in order of number


@final
class Messages:
    """One publisher's messages, in the order of sending. `address` indexes `addresses`."""

    def __init__(
        self,
        *,
        count: i64,
        number: Window,
        at_us: Window,
        address: Window,
        addresses: AddressBook,
        delay_ms: Window,
        expiration_ms: Window,
        priority: Window,
        size: Window,
        seed: Window,
        payload: Window,
    ) -> None:
        self.count: Final = count
        self._number: Final = number
        self._at_us: Final = at_us
        self._address: Final = address
        self._addresses: Final = addresses
        self._delay_ms: Final = delay_ms
        self._expiration_ms: Final = expiration_ms
        self._priority: Final = priority
        self._size: Final = size
        self._seed: Final = seed
        self._payload: Final = payload
        self._windows: Final = [
            number,
            at_us,
            address,
            delay_ms,
            expiration_ms,
            priority,
            size,
            seed,
            payload,
        ]
        self._start: i64 = -1  # of the windows
        self._warmth: i64 = 0

    def _offset(self, index: i64) -> i64:
        """Where a message is in the windows, which it may have to move."""
        if index & -WINDOW != self._start:
            self._move_to(index & -WINDOW)
        return index & (WINDOW - 1)

    def _move_to(self, start: i64) -> None:
        self._start = start
        for window in self._windows:
            window.move_to(start)

    def number_of(self, index: i64) -> i64:
        return self._number.at(self._offset(index))

    def time_us(self, index: i64) -> i64:
        return self._at_us.at(self._offset(index))

    def size_of(self, index: i64) -> i64:
        return self._size.at(self._offset(index))

    def address_of(self, index: i64) -> Address:
        offset = self._offset(index)
        if index & (WARM - 1) == 0 and self._addresses.count() > CACHED_ADDRESSES:
            # Reading the next ones in one tight loop lets their cache misses overlap.
            for ahead in range(offset, offset + min(WARM, self.count - index)):
                self._warmth ^= self._addresses.touch(self._address.at(ahead))
        return self._addresses.at(self._address.at(offset))

    def message(self, index: i64, address: Address) -> Message:
        at = self._offset(index)
        number = i32(self._number.at(at))
        message = Message(
            address.envelope, number, number, i32(self._size.at(at)), i16(self._priority.at(at))
        )
        message.prepare(address.envelope, self._delay_ms.at(at), self._expiration_ms.at(at))
        message.script(self._seed.at(at), i32(self._payload.at(at)))
        return message


class Publisher(PublishingClient):
    """Offers one message at a time. While the broker holds it back, the rest wait.

    With confirms they also wait while the broker or one of their queues is down. Without, they are lost.
    """

    def __init__(self, connector: Connector, totals: Totals, messages: Messages, traced: i64) -> None:
        super().__init__(connector, totals)
        self.messages: Final = messages
        self.traced: Final = traced
        self.sent: i64 = 0
        self._confirms: Final = connector.confirms
        self._next_us: i64 = NEVER  # when the next message is meant to go, once it is scheduled
        self._unread: i64 = 0  # the messages before this one were written to a connection that has gone

    def first_unsent(self) -> int:
        return self.messages.number_of(self.sent)

    def write_pending(self, end_us: i64) -> None:
        messages = self.messages
        if self.sent < messages.count:
            address = messages.address_of(self.sent)  # a row does not say where the message was going
            for index in range(self.sent, messages.count):
                self.leave_unsent(messages.message(index, address), messages.time_us(index), end_us)

    def on_forced_close(self, error: AmqpError) -> None:
        if not self._confirms and (self.backpressure.alarmed or self.slot >= 0):
            self._unread = self._first_unwritten()
        super().on_forced_close(error)

    def _first_unwritten(self) -> i64:
        messages, index = self.messages, self.sent
        room: i64 = SOCKET_BYTES
        while index < messages.count and messages.time_us(index) < self.clock.now_us and room > 0:
            room -= messages.size_of(index) + FRAME_BYTES
            index += 1
        return index

    def fire(self) -> None:
        channel = self.channel
        assert channel is not None
        if self._next_us > self.clock.now_us:
            self.schedule()  # the end of an alarm has woken it for a connection that has gone
            return
        if not channel.is_open or self.sent < self._unread:
            self._miss(channel)
            return
        if self.is_held_back(channel):
            return
        address = self.messages.address_of(self.sent)
        message = self.next_message(address)
        if self._confirms and not address.is_up(channel, message):
            self.is_waiting = True
            return
        self.note_sending(channel, message, self._next_us)
        self.sent += 1
        address.prepare(channel)
        publish(channel, message)
        self.schedule()

    def _miss(self, channel: Channel) -> None:
        if self._confirms:
            self.is_waiting = True
            return
        connection_of(channel).lose(self.next_message(self.messages.address_of(self.sent)))
        self.sent += 1
        self.schedule()

    def next_message(self, address: Address) -> Message:
        message = self.messages.message(self.sent, address)
        if i64(message.number) == self.traced:
            message.trace()
        return message

    def schedule(self) -> None:
        self._next_us = NEVER
        if self.sent < self.messages.count:
            self._next_us = self.messages.time_us(self.sent)
            at_us = max(self._next_us, self.clock.now_us)
            self.clock.arm_in_order(self, at_us, LAST + self.messages.number_of(self.sent))
