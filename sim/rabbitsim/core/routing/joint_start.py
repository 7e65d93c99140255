"""Nodes that start together. Real ones come up in any order, and overdue messages do not wait for their queue."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from rabbitsim.core.node import Node
from rabbitsim.core.queues.queue import Queue

SPREAD_US: Final = 1_000_000  # assumed: for how long one node is up before another


@final
class JointStart:
    """The worst order is taken: each node is the first, for the messages that it holds."""

    def __init__(self, at_us: i64) -> None:
        self.at_us: Final = at_us
        self.returned: Final[dict[Queue, list[Node]]] = {}  # with the nodes that started no later than each

    def is_over(self, now_us: i64) -> bool:
        return now_us >= self.at_us + SPREAD_US

    def is_too_early(self, holders: list[Node], target: Queue) -> bool:
        """Whether a message that is overdue on `holders` can move before `target` is back."""
        started = set(self.returned.get(target, []))
        return bool(started & set(holders)) and len(started & set(holders + target.replicas())) > 1
