"""Exchanges, their bindings, and which bindings a message matches."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i32, i64

from rabbitsim.core.errors import NOT_IMPLEMENTED, PRECONDITION_FAILED, AmqpError
from rabbitsim.core.messages.envelope import Envelope, Table
from rabbitsim.core.routing.index import Index, header_word
from rabbitsim.core.rules.bindings import Binding
from rabbitsim.core.rules.tables import choice_fault, same_value
from rabbitsim.core.rules.versions import Rules

TYPES: Final = ["direct", "topic", "fanout", "headers"]
DELAYED: Final = "x-delayed-message"
MATCH_MODES: Final = ["all", "any", "all-with-x", "any-with-x"]


@final
class Exchange:
    def __init__(
        self, name: str, type: str, *, durable: bool, auto_delete: bool, internal: bool, arguments: Table
    ) -> None:
        self.name: Final = name
        self.type: Final = type
        self.durable: Final = durable
        self.auto_delete: Final = auto_delete
        self.internal: Final = internal
        self.arguments: Final = arguments
        self.delays: Final = type == DELAYED
        self.routes_as: Final[str] = _delayed_type(arguments) if type == DELAYED else type
        self.routes_nothing = False
        self.alternate: str | None = None
        self.plugin_number: i32 = -1
        self._index: Final = Index()
        self._bound: i64 = 0
        self._reads_x_headers = False

    def has_bindings(self) -> bool:
        return not self._index.root.is_bare()

    def bindings(self) -> list[Binding]:
        """In the order of their making."""
        return self._index.bindings()

    def bind(self, binding: Binding) -> None:
        self._bound += 1
        binding.serial = self._bound
        self._reads_x_headers = self._reads_x_headers or binding.reads_x_headers
        for words in self._paths(binding):
            self._index.add(binding, words)

    def unbind(self, binding: Binding) -> None:
        """The very one that `bind` was given."""
        for words in self._paths(binding):
            self._index.remove(binding, words)

    def _paths(self, binding: Binding) -> list[list[str]]:
        """Where it is in the index."""
        if self.routes_as == "direct":
            return [[binding.key]]
        if self.routes_as == "topic":
            return [_words(binding.key)]
        names = sorted(binding.tested_headers()) if self.routes_as == "headers" else []
        pairs = [[name, header_word(binding.arguments[name])] for name in names]
        return [[word for pair in pairs for word in pair]] if binding.wants_all or not pairs else pairs

    def check_binding(self, binding: Binding, rules: Rules) -> None:
        if self.routes_as == "headers":
            fault = choice_fault(binding.arguments.get("x-match", "all"), MATCH_MODES)
            if fault is not None:
                raise AmqpError(PRECONDITION_FAILED, f"Invalid x-match field value: {fault}")
        elif self.routes_as == "topic":
            hashes = _words(binding.key).count("#")
            if hashes > rules.most_topic_hashes:
                reason = f"uses {hashes} '#' wildcards, at most {rules.most_topic_hashes} are allowed"
                raise AmqpError(PRECONDITION_FAILED, f"Topic binding key '{binding.key}' {reason}")

    def matching(self, envelope: Envelope) -> list[Binding]:
        if self.routes_nothing:
            return []
        if self.routes_as == "fanout":
            return self._index.root.listed()
        if self.routes_as == "headers":
            # Those that the broker writes take long to build, and all begin with `x-`.
            headers = envelope.headers() if self._reads_x_headers else envelope.own_headers or {}
            return [
                binding for binding in self._index.by_headers(headers) if binding.matches_headers(headers)
            ]
        found: list[Binding] = []
        for key in envelope.keys:
            if self.routes_as == "topic":
                for branch in self._index.by_topic(_words(key)):
                    found.extend(branch.listed())
            elif (child := self._index.root.children.get(key)) is not None:
                found.extend(child.listed())
        return found


def _words(key: str) -> list[str]:
    return key.split(".") if key else []


def check_type(type: str, rules: Rules) -> None:
    if type in TYPES or (type == DELAYED and rules.has_delay_plugin):
        return
    if type in rules.unmodelled_exchange_types:
        raise AmqpError(NOT_IMPLEMENTED, f"rabbitsim does not model the exchange type '{type}'")
    hint = ": rabbitsim has no plugin but the delayed-message one" if type.startswith("x-") else ""
    if type == DELAYED:
        hint = f": RabbitMQ {rules.version} cannot run the delayed-message plugin"
    raise AmqpError(PRECONDITION_FAILED, f"unknown exchange type '{type}'{hint}")


def _delayed_type(arguments: Table) -> str:
    return next((type for type in TYPES if same_value(type, arguments.get("x-delayed-type"))), "")


def check_delayed_type(arguments: Table) -> None:
    if _delayed_type(arguments) == "":
        reason = f"Invalid argument, 'x-delayed-type' must be an existing exchange type: {', '.join(TYPES)}"
        raise AmqpError(PRECONDITION_FAILED, reason)
