"""Whoever hands a queue a message and wants to know whether it was taken."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.costs.process import Process


@final
class Confirm:
    """The answer to one publish, which goes out when every queue has given its own."""

    def __init__(self) -> None:
        self.on_answer: Callable[[bool], None] | None = None
        self._waiting: i64 = 1  # the publisher's part ends when it has been to every queue
        self._accepted = True

    def expect(self) -> None:
        self._waiting += 1

    def answer(self, *, accepted: bool) -> None:
        self._accepted = self._accepted and accepted
        self._waiting -= 1
        if self._waiting == 0 and self.on_answer is not None:
            self.on_answer(self._accepted)


@final
class Enqueuer:
    """A channel, or the worker that sends at-least-once dead letters."""

    def __init__(self, number: i64, process: Process | None = None) -> None:
        self.number: Final = number
        self.process: Final = process  # that flow control can stop
        self.is_open = True
        self.wants_confirms = process is None
        self.insistent: Final = (
            process is None
        )  # the worker, which would send a letter again until it is taken
        self.known_since: Final[dict[int, int]] = {}  # by `RejectPublish`
        self.batch: dict[int, bool] | None = None  # a batch is on its way before any word comes back
        self.confirm: Confirm | None = None  # of the publish in progress, if a queue has put off its answer

    def put_off(self) -> Confirm:
        """For a queue that can answer the publish in progress only later."""
        if self.confirm is None:
            self.confirm = Confirm()
        self.confirm.expect()
        return self.confirm

    def when_answered(self, on_answer: Callable[[bool], None] | None, *, accepted: bool) -> None:
        """End a publish that has a `confirm`. `accepted` is what the other queues said."""
        confirm, self.confirm = self.confirm, None
        assert confirm is not None
        confirm.on_answer = on_answer
        confirm.answer(accepted=accepted)
