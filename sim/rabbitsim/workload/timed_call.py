"""A function that is called at a set time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, final

from rabbitsim.core import Clock, Timer


@final
class TimedCall(Timer):
    def __init__(self, action: Callable[[], object], *, eventful: bool = True) -> None:
        super().__init__()
        self.eventful = eventful
        self.action: Final = action

    def fire(self) -> None:
        self.action()


def call_after(clock: Clock, after_us: int, action: Callable[[], object]) -> None:
    clock.arm(TimedCall(action), clock.now_us + after_us)
