"""An exchange's bindings in a tree of words, so that a look-up costs nothing for those that do not match."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from rabbitsim.core.messages.envelope import Table
from rabbitsim.core.rules.bindings import Binding, Bindings


@final
@mypyc_attr(acyclic=True)
class Branch(Bindings):
    def __init__(self, *, is_hash: bool) -> None:
        super().__init__()
        self.is_hash: Final = is_hash  # once reached, it goes on matching
        self.visit: i64 = -1
        # Two of the `children`, which spares looking them up for each word.
        self.star: Branch | None = None
        self.hash: Branch | None = None
        self.children = NO_CHILDREN

    def is_bare(self) -> bool:
        return self.is_empty() and not self.children

    def grow(self, word: str) -> Branch:
        if self.children is NO_CHILDREN:
            self.children = {}
        child = self.children.get(word)
        if child is None:
            child = self.children[word] = Branch(is_hash=word == "#")
            self._note(word, child)
        return child

    def prune(self, word: str) -> None:
        del self.children[word]
        self._note(word, None)

    def _note(self, word: str, child: Branch | None) -> None:
        if word == "*":
            self.star = child
        elif word == "#":
            self.hash = child


NO_CHILDREN: Final[dict[str, Branch]] = {}


@final
class Index:
    def __init__(self) -> None:
        self.root: Final = Branch(is_hash=False)
        self._visit: i64 = 0

    def add(self, binding: Binding, words: list[str]) -> None:
        branch = self.root
        for word in words:
            branch = branch.grow(word)
        branch.add(binding)

    def remove(self, binding: Binding, words: list[str]) -> None:
        trail = [self.root]
        for word in words:
            trail.append(trail[-1].children[word])
        trail[-1].remove(binding)
        while words and trail[-1].is_bare():
            trail.pop()
            trail[-1].prune(words.pop())

    def bindings(self) -> list[Binding]:
        branches = [self.root]
        for branch in branches:
            branches.extend(branch.children.values())
        return _in_order(branches)

    def by_topic(self, words: list[str]) -> list[Branch]:
        """Follow every pattern at once, word by word, so that no run of `#` makes the search exponential."""
        start: Branch = self.root
        skipped: i64 = 0
        while skipped < len(words) and len(start.children) == 1 and start.star is not None:
            start, skipped = start.star, skipped + 1
        ends: list[Branch] = []
        reached: list[Branch] = []  # by each word in turn; those from `first` on are by the latest
        first: i64 = 0
        self._visit += 1
        self._reach(start, reached, ends)
        for at in range(skipped, i64(len(words))):
            last: i64 = len(reached)
            if first == last:
                break
            self._visit += 1
            for place in range(first, last):
                branch = reached[place]
                if branch.is_hash:
                    self._reach(branch, reached, ends)
                self._reach(branch.children.get(words[at]), reached, ends)
                self._reach(branch.star, reached, ends)
            first = last
        return ends + reached[first:]

    def _reach(self, branch: Branch | None, reached: list[Branch], ends: list[Branch]) -> None:
        while branch is not None and branch.visit != self._visit:
            branch.visit = self._visit
            (ends if branch.is_hash and not branch.children else reached).append(branch)
            branch = branch.hash

    def by_headers(self, headers: Table) -> list[Binding]:
        """Those that may match. Their words are names and values in turn."""
        branches = [self.root]
        for branch in branches:
            for name in list(branch.children) if len(branch.children) <= len(headers) else list(headers):
                named = branch.children.get(name)
                if named is not None and name in headers:
                    exact = named.children.get(header_word(headers[name]))
                    if exact is not None:
                        branches.append(exact)
                    if named.star is not None and named.star is not exact:
                        branches.append(named.star)
        return _in_order(branches)


def header_word(value: object) -> str:
    """The same for values that match, and perhaps for others. A binding under `*` is tried on every value."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, int):
        return str(int(value))
    return value if isinstance(value, str) else "*"


def _in_order(branches: list[Branch]) -> list[Binding]:
    """Each binding once, in the order of their making."""
    found = [binding for branch in branches for binding in branch.listed()]
    return sorted(set(found), key=lambda binding: binding.serial) if len(found) > 1 else found
