"""Exchanges, their bindings, and which bindings a message matches."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i32, i64, mypyc_attr

from rabbitsim.core.errors import NOT_IMPLEMENTED, PRECONDITION_FAILED, AmqpError
from rabbitsim.core.messages.envelope import Envelope, Table
from rabbitsim.core.rules.bindings import Binding, Bindings
from rabbitsim.core.rules.tables import choice_fault, same_value
from rabbitsim.core.rules.versions import Rules

TYPES: Final = ["direct", "topic", "fanout", "headers"]
DELAYED: Final = "x-delayed-message"
MATCH_MODES: Final = ["all", "any", "all-with-x", "any-with-x"]


@final
@mypyc_attr(acyclic=True)
class Branch(Bindings):
    """A node of the index of binding keys. Lookups cost nothing for the bindings that do not match."""

    def __init__(self, *, is_hash: bool) -> None:
        super().__init__()
        self.is_hash: Final = is_hash  # once reached, it goes on matching
        self.children = NO_CHILDREN
        self.visit: i64 = -1

    def is_bare(self) -> bool:
        return self.is_empty() and not self.children

    def grow(self, word: str) -> Branch:
        if self.children is NO_CHILDREN:
            self.children = {}
        child = self.children.get(word)
        if child is None:
            child = self.children[word] = Branch(is_hash=word == "#")
        return child


NO_CHILDREN: Final[dict[str, Branch]] = {}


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
        self._root: Final = Branch(is_hash=False)
        self._visit: i64 = 0
        self._bound: i64 = 0
        self._reads_x_headers = False

    def has_bindings(self) -> bool:
        return not self._root.is_bare()

    def bindings(self) -> list[Binding]:
        """In the order of their making."""
        branches = [self._root]
        for branch in branches:
            branches.extend(branch.children.values())
        return sorted([each for branch in branches for each in branch.listed()], key=lambda each: each.serial)

    def bind(self, binding: Binding) -> None:
        self._bound += 1
        binding.serial = self._bound
        self._reads_x_headers = self._reads_x_headers or binding.reads_x_headers
        branch = self._root
        for word in self._path(binding.key):
            branch = branch.grow(word)
        branch.add(binding)

    def unbind(self, binding: Binding) -> None:
        """The very one that `bind` was given."""
        words = self._path(binding.key)
        trail = [self._root]
        for word in words:
            trail.append(trail[-1].children[word])
        trail[-1].remove(binding)
        while words and trail[-1].is_bare():
            trail.pop()
            del trail[-1].children[words.pop()]

    def check_binding(self, binding: Binding, rules: Rules) -> None:
        if self.routes_as == "headers":
            fault = choice_fault(binding.arguments.get("x-match", "all"), MATCH_MODES)
            if fault is not None:
                raise AmqpError(PRECONDITION_FAILED, f"Invalid x-match field value: {fault}")
        elif self.routes_as == "topic":
            hashes = self._path(binding.key).count("#")
            if hashes > rules.most_topic_hashes:
                reason = f"uses {hashes} '#' wildcards, at most {rules.most_topic_hashes} are allowed"
                raise AmqpError(PRECONDITION_FAILED, f"Topic binding key '{binding.key}' {reason}")

    def matching(self, envelope: Envelope) -> list[Binding]:
        if self.routes_nothing:
            return []
        if self.routes_as == "fanout":
            return self._root.listed()
        if self.routes_as == "headers":
            # Those that the broker writes take long to build, and all begin with `x-`.
            headers = envelope.headers() if self._reads_x_headers else envelope.own_headers or {}
            return [binding for binding in self._root.listed() if binding.matches_headers(headers)]
        found: list[Binding] = []
        for key in envelope.keys:
            if self.routes_as == "topic":
                for branch in self._topic_ends(self._path(key)):
                    found.extend(branch.listed())
            elif (child := self._root.children.get(key)) is not None:
                found.extend(child.listed())
        return found

    def _path(self, key: str) -> list[str]:
        if self.routes_as == "direct":
            return [key]
        return key.split(".") if key and self.routes_as == "topic" else []

    def _topic_ends(self, words: list[str]) -> list[Branch]:
        """Follow every pattern at once, word by word, so that no run of `#` makes the search exponential."""
        ends: list[Branch] = []
        reached: list[Branch] = []  # by each word in turn; those from `first` on are by the latest
        first: i64 = 0
        self._visit += 1
        self._reach(self._root, reached, ends)
        for word in words:
            last: i64 = len(reached)
            if first == last:
                break
            self._visit += 1
            for place in range(first, last):
                branch = reached[place]
                if branch.is_hash:
                    self._reach(branch, reached, ends)
                self._reach(branch.children.get(word), reached, ends)
                self._reach(branch.children.get("*"), reached, ends)
            first = last
        return ends + reached[first:]

    def _reach(self, branch: Branch | None, reached: list[Branch], ends: list[Branch]) -> None:
        while branch is not None and branch.visit != self._visit:
            branch.visit = self._visit
            (ends if branch.is_hash and not branch.children else reached).append(branch)
            branch = branch.children.get("#")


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
