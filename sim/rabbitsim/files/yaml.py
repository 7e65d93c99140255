"""Read YAML as its writer meant it, with line numbers and within limits.

Keys are always text. `no`, `007`, `07:00` and dates are text too. Tags are refused, so a file can only hold data.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from rabbitsim.errors import InputError, shown
from rabbitsim.files.document import Document, Place
from rabbitsim.files.text import DEEPEST, read_bytes

LIMIT_MB = 5
MOST_VALUES = 500_000

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_WHOLE = r"[-+]?(?:0|[1-9](?:_?[0-9]){0,40})"
_INTEGER = re.compile(_WHOLE)
_FLOAT = re.compile(rf"(?:{_WHOLE}(?:\.[0-9]*)?|[-+]?\.[0-9]+)(?:[eE][-+]?[0-9]{{1,2}})?")
_JSON_ESCAPE = re.compile(rb"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class SpelledInt(int):
    """A number such as `1_0` that keeps its spelling, in case it was meant as a name."""

    spelling: str


class SpelledFloat(float):
    """A number such as `1.10` that keeps its spelling, in case it was meant as a name."""

    spelling: str


def scalar(text: str) -> Any:
    """What `text` means when it is written without quotes."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for pattern, plain, spelled in ((_INTEGER, int, SpelledInt), (_FLOAT, float, SpelledFloat)):
        if pattern.fullmatch(text):
            if str(plain(text)) == text:
                return plain(text)
            number = spelled(text)
            number.spelling = text
            return number
    return text


def read_yaml(path: Path) -> Document:
    """The one YAML document in the file."""
    data = read_bytes(path, LIMIT_MB)
    if path.suffix.lower() == ".json":
        data = _JSON_ESCAPE.sub(_as_yaml_escape, data)
    return parse_yaml(data, str(path))


def _as_yaml_escape(found: re.Match[bytes]) -> bytes:
    """JSON is YAML, except that it writes a character such as an emoji as two escapes."""
    return b"\\U%08x" % ord(json.loads(b'"%b"' % found[1])) if found[1] else found[0]


def parse_yaml(text: str | bytes, source: str) -> Document:
    """The one YAML document in `text`. `source` names it in errors."""
    try:
        node = _Builder(yaml.parse(text, _LOADER), source).document()
    except yaml.MarkedYAMLError as error:
        raise InputError(f"{source}, {_complaint(error, text)}") from None
    except (yaml.reader.ReaderError, UnicodeError) as error:
        before = text[: getattr(error, "position", 0)]
        line = (before.encode(errors="replace") if isinstance(before, str) else before).count(b"\n") + 1
        raise InputError(
            f"{source}, line {line}: a control character, or another encoding than UTF-8 or UTF-16; "
            "save the file as plain text in UTF-8"
        ) from None
    return Document(node.value, source, node.place)


def _complaint(error: yaml.MarkedYAMLError, text: str | bytes) -> str:
    line, column = (
        (error.problem_mark.line + 1, error.problem_mark.column + 1) if error.problem_mark else (1, 1)
    )
    # The parser often notices a mistake only on a later line, or at the end of the file.
    began = error.context_mark.line + 1 if error.context_mark else line
    context = f" {error.context} that began on line {began}" if began != line else ""
    lines = (text if isinstance(text, str) else text.decode(errors="ignore").replace("\0", "")).split("\n")
    quoted = "".join(f" at {shown(each.strip())}" for each in lines[line - 1 : line] if each.strip())
    return (
        f"line {line}, column {column}: not valid YAML{quoted}: {error.problem}{context}. Indent with plain spaces, "
        "not tabs, put a space after each colon, and put quotes around a value that starts with # or *"
    )


@dataclass(slots=True)
class _Node:
    value: Any
    place: Place
    # Both are as if every alias were written out.
    values: int = 1
    height: int = 0


class _Builder:
    """Builds values from the parser's events, so that limits apply before anything large exists."""

    def __init__(self, events: Iterator[Any], source: str) -> None:
        self.events = events
        self.source = source
        self.anchors: dict[str, _Node] = {}
        self.values = 0

    def document(self) -> _Node:
        found = _Node(None, Place(1))
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self.node(next(self.events), 0)
                if found.value is None:
                    found = node
                elif node.value is not None:
                    raise self.error(event, "a second YAML document starts here; keep one in a file")
        return found

    def error(self, event: Any, text: str) -> InputError:
        return InputError(f"{self.source}, line {event.start_mark.line + 1}: {text}")

    def node(self, event: Any, depth: int) -> _Node:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.error(event, f"*{event.anchor} names no earlier anchor; if it is text, quote it")
            node = self.anchors[event.anchor]
            self.count(event, node.values, depth + node.height)
            return node
        self.count(event, 1, depth)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self.error(event, f"the tag {shown(event.tag)} is not allowed; a file holds only data")
        before = self.values
        node = _Node(None, Place(event.start_mark.line + 1))
        if isinstance(event, yaml.ScalarEvent):
            node.value = event.value if event.style or event.tag else scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            self.fill_list(node, depth + 1)
        else:
            self.fill_mapping(node, depth + 1)
        node.values += self.values - before
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def count(self, event: Any, values: int, depth: int) -> None:
        self.values += values
        if depth > DEEPEST:
            raise self.error(event, f"nesting is deeper than the limit of {DEEPEST} levels")
        if self.values > MOST_VALUES:
            raise self.error(
                event, f"more than the limit of {MOST_VALUES:,} values, with aliases written out"
            )

    def fill_list(self, node: _Node, depth: int) -> None:
        node.value = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            item = self.node(event, depth)
            node.place.inside[len(node.value)] = item.place
            node.value.append(item.value)
            node.height = max(node.height, item.height + 1)

    def fill_mapping(self, node: _Node, depth: int) -> None:
        node.value = {}
        lines: dict[str, int] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self.error(event, "a key must be plain text; quote it")
            key = event.value
            if key in lines:
                raise self.error(
                    event, f"the key {shown(key)} is repeated, after line {lines[key]}; keep one"
                )
            lines[key] = self.node(event, depth).place.line
            item = self.node(next(self.events), depth)
            node.height = max(node.height, item.height + 1)
            if key == "<<" and not event.style:
                self.merge(node, item, event)
            else:
                node.value[key] = item.value
                node.place.inside[key] = Place(lines[key], item.place.inside)

    def merge(self, node: _Node, item: _Node, event: Any) -> None:
        several = isinstance(item.value, list)
        sources = (
            zip(item.value, item.place.inside.values(), strict=True)
            if several
            else [(item.value, item.place)]
        )
        for mapping, place in sources:
            if not isinstance(mapping, dict):
                raise self.error(event, "`<<` merges mappings only")
            for key, value in mapping.items():
                node.value.setdefault(key, value)
                node.place.inside.setdefault(key, place.inside[key])
