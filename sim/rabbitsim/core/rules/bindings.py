"""A binding, the headers that it matches, and sets of bindings."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from rabbitsim.core.messages.envelope import Table
from rabbitsim.core.rules.tables import same_value


@final
@mypyc_attr(acyclic=True)
class Binding:
    def __init__(self, source: str, destination: str, to_queue: bool, key: str, arguments: Table) -> None:
        self.source: Final = source
        self.destination: Final = destination
        self.to_queue: Final = to_queue
        self.key: Final = key
        self.arguments: Final = arguments
        self.serial: i64 = 0  # orders those of one exchange
        mode = str(arguments.get("x-match", "all")) if arguments else "all"
        self.reads_x_headers: Final[bool] = mode.endswith("-with-x")
        self.wants_all: Final[bool] = mode.startswith("all")

    def identity(self) -> object:
        """Equal for bindings that the broker takes for the same."""
        spelled = repr(sorted(self.arguments.items())) if self.arguments else ""
        return self.source, self.destination, self.to_queue, self.key, spelled

    def tested_headers(self) -> list[str]:
        return [
            name
            for name in self.arguments
            if not name.startswith("x-") or (name != "x-match" and self.reads_x_headers)
        ]

    def matches_headers(self, headers: Table) -> bool:
        wants_all = self.wants_all
        for name in self.tested_headers():
            value = self.arguments[name]
            if (name in headers and (value is None or same_value(value, headers[name]))) != wants_all:
                return not wants_all
        return wants_all


@mypyc_attr(acyclic=True)
class Bindings:
    """In the order of their making. Most keys and queues have only one, which needs no table."""

    def __init__(self) -> None:
        self._only: Binding | None = None
        self._several: dict[object, Binding] | None = None  # by identity

    def is_empty(self) -> bool:
        return self._only is None and not self._several

    def listed(self) -> list[Binding]:
        if self._several is not None:
            return list(self._several.values())
        return [] if self._only is None else [self._only]

    def find(self, like: Binding) -> Binding | None:
        if self._several is not None:
            return self._several.get(like.identity())
        return self._only if self._only is not None and self._only.identity() == like.identity() else None

    def add(self, binding: Binding) -> None:
        """One that it does not have."""
        if self._only is not None:
            self._several = {self._only.identity(): self._only}
            self._only = None
        if self._several is None:
            self._only = binding
        else:
            self._several[binding.identity()] = binding

    def remove(self, binding: Binding) -> None:
        """One that it has."""
        self._only = None
        if self._several is not None:
            del self._several[binding.identity()]
