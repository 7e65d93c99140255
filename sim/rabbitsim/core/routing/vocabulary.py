"""What a virtual host can tell apart in routing keys and headers.

Messages that differ in nothing else go the same way, so a script can give them one envelope.
"""

from __future__ import annotations

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from rabbitsim.core.messages.envelope import PRIORITY_HEADERS
from rabbitsim.core.routing.exchange import Exchange
from rabbitsim.core.rules.tables import field_size

READ_BY_BROKER: Final = {"CC", "BCC", "x-delay", "x-death", *PRIORITY_HEADERS}


@final
class Phrase:
    """The keys that have the same known words in the same places, up to here."""

    def __init__(self) -> None:
        self.known: Final[dict[str, Phrase]] = {}
        self.unknown: Phrase | None = None
        self.kind: i64 = -1  # of those that end here


@final
class Vocabulary:
    """Sorts distinct values into kinds, numbered from 0. It gives the kind of each, and an example of each kind."""

    def __init__(self, exchanges: list[Exchange], queues: list[str]) -> None:
        self._keys: Final = {"", *queues}
        self._words: Final[set[str]] = {"*", "#"}
        self._header_values: Final[dict[str, set[object]]] = {}
        for exchange in exchanges:
            for binding in exchange.bindings():
                if exchange.routes_as == "direct":
                    self._keys.add(binding.key)
                elif exchange.routes_as == "topic":
                    self._words.update(binding.key.split("."))
                elif exchange.routes_as == "headers":
                    for name, value in binding.arguments.items():
                        self._header_values.setdefault(name, set()).add(_comparable(value))

    def sort_keys(self, keys: list[str]) -> tuple[vec[i64], list[str]]:
        """The longest key stands for its kind, since there is a limit to what a sender can put in front of it."""
        root, kinds, sizes = Phrase(), vec[i64](capacity=len(keys)), vec[i64]()
        examples: list[str] = []
        for key in keys:
            phrase = Phrase() if key in self._keys else self._phrase(root, key)
            size: i64 = len(key.encode(errors="surrogateescape"))
            if phrase.kind < 0:
                phrase.kind = len(examples)
                examples.append(key)
                sizes = append(sizes, size)
            elif size > sizes[phrase.kind]:
                examples[phrase.kind], sizes[phrase.kind] = key, size
            kinds = append(kinds, phrase.kind)
        return kinds, examples

    def _phrase(self, phrase: Phrase, key: str) -> Phrase:
        for word in key.split("."):
            if word in self._words:
                longer = phrase.known.get(word)
                if longer is None:
                    longer = phrase.known[word] = Phrase()
            else:
                longer = phrase.unknown
                if longer is None:
                    longer = phrase.unknown = Phrase()
            phrase = longer
        return phrase

    def sort_header(self, name: str, values: list[object]) -> tuple[vec[i64], list[object]]:
        """None is a header that is left out. The size of the others counts towards a quorum queue's byte limit."""
        if name in READ_BY_BROKER:
            return vec[i64](range(len(values))), values
        named, kinds = self._header_values.get(name, set()), vec[i64](capacity=len(values))
        by_size: dict[int, int] = {}
        examples: list[object] = []
        for value in values:
            kind = len(examples)
            if value is not None and not (len(named) > 0 and _comparable(value) in named):
                kind = by_size.setdefault(field_size(value), kind)
            if kind == len(examples):
                examples.append(value)
            kinds = append(kinds, kind)
        return kinds, examples


def _comparable(value: object) -> object:
    """Equal for values that match, and perhaps for others."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return None if isinstance(value, list | dict) else value
