"""What only the scripted clients can count."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core import Message


@final
class Totals:
    def __init__(self) -> None:
        self.processed_twice: i64 = 0
        self.publishes_waited: i64 = 0  # for a broker that was down, or in a memory alarm
        self.taken_back_by: Final[dict[int, str]] = {}  # by row, the outage that took it from a worker
        self._finished: Final[dict[int, int]] = {}  # by row, how often the work was finished

    def count_success(self, message: Message, *, acked: bool) -> bool:
        """True if this is the second time that its work is finished."""
        if acked and i64(message.attempts) == 1:
            return False
        earlier = self._finished.get(int(message.row), 0)
        self.processed_twice += i64(earlier == 1)
        self._finished[int(message.row)] = earlier + 1
        return earlier == 1
