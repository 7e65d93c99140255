"""A message as a test sees it."""

from dataclasses import dataclass
from typing import Any

from pika.spec import BasicProperties


@dataclass(frozen=True)
class HeldMessage:
    """A copy of a message that the broker holds. `due_in` is the seconds left of its `x-delay`."""

    body: bytes
    exchange: str
    routing_key: str
    properties: BasicProperties
    redelivered: bool = False
    due_in: float | None = None

    @property
    def headers(self) -> dict[str, Any]:
        """The headers, or an empty dict."""
        return self.properties.headers or {}
