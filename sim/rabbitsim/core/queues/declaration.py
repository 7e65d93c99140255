"""What a queue was declared with."""

from __future__ import annotations

from typing import Final, final

from rabbitsim.core.messages.envelope import Table


@final
class Declaration:
    def __init__(
        self,
        name: str,
        type: str,
        arguments: Table,
        *,
        durable: bool,
        auto_delete: bool = False,
        owner: object = None,
    ) -> None:
        self.name: Final = name
        self.type: Final = type
        self.durable: Final = durable
        self.owner: Final = owner  # the connection of an exclusive queue, or else None
        self.auto_delete: Final = auto_delete
        self.arguments: Final = arguments
