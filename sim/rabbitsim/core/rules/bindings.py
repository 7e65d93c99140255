"""A binding, and the headers that it matches."""

from __future__ import annotations

from typing import Final, final

from rabbitsim.core.messages.envelope import Table
from rabbitsim.core.rules.tables import same_value


@final
class Binding:
    def __init__(self, source: str, destination: str, to_queue: bool, key: str, arguments: Table) -> None:
        self.source: Final = source
        self.destination: Final = destination
        self.to_queue: Final = to_queue
        self.key: Final = key
        self.arguments: Final = arguments
        spelled = repr(sorted(arguments.items())) if arguments else ""
        self.identity: Final[object] = (source, destination, to_queue, key, spelled)
        mode = str(arguments.get("x-match", "all"))
        self.reads_x_headers: Final[bool] = mode.endswith("-with-x")
        self._wants_all: Final[bool] = mode.startswith("all")

    def matches_headers(self, headers: Table) -> bool:
        wants_all = self._wants_all
        for name, value in self.arguments.items():
            if name.startswith("x-") and (name == "x-match" or not self.reads_x_headers):
                continue
            if (name in headers and (value is None or same_value(value, headers[name]))) != wants_all:
                return not wants_all
        return wants_all
