"""Policy patterns, which a broker matches with PCRE against the bytes of a name."""

from __future__ import annotations

import re
from collections.abc import Iterator
from importlib import import_module
from typing import Any, Final, final

# A pattern that runs into the step limit takes tens of milliseconds for one name. So after it has done that a few
# times it gets a low limit, and thousands of queues still load at once.
MOST_OVERRUNS: Final = 10
LOW_STEP_LIMIT: Final = 5_000

TOKEN: Final = re.compile(r"\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]|\{[\d, ]*\}|\(\?.|.", re.DOTALL)
# Options, comments, verbs, quoting, and escapes that take more characters.
HARD_TO_READ: Final = re.compile(r"\(\?[^:=!<>]|\(\*|\\[^\WdDwWsSbBAzZ]")
# What a broker's PCRE 8 reads otherwise than our PCRE2 does, among the quotes and escapes to be passed over.
SPELLING: Final = re.compile(
    r"\\Q.*?(?:\\E|\Z)"
    r"|\\x(?:\{0*(?P<long>[0-9a-fA-F]{1,4})\}|(?P<short>[0-9a-fA-F]{0,2}+))"
    r"|(?P<set>\\[dDwWsShHvV]|:\])-"
    r"|\\(?P<letter>[FiIjJmMOqTyY])"
    r"|(?P<brace>\{)(?=,)"
    r"|\\.",
    re.DOTALL,
)


@final
class Pattern:
    """Raises ValueError for one that is not valid."""

    def __init__(self, text: str, step_limit: int) -> None:
        self.text: Final = text
        self._unicode: Final = text.startswith("(*UTF")
        self._overruns = 0
        self._compiled = self._compile(step_limit)
        self.literals: Final = required_literals(text)

    def finds(self, name: str) -> bool:
        """As on a broker, running into the step limit counts as no match."""
        try:
            return self._compiled.search(name if self._unicode else _bytewise(name)) is not None
        except _pcre().LibraryError:
            self._overruns += 1
            if self._overruns == MOST_OVERRUNS:
                self._compiled = self._compile(LOW_STEP_LIMIT)
            return False

    def _compile(self, step_limit: int) -> Any:
        spelled = SPELLING.sub(_respelled, self.text if self._unicode else _bytewise(self.text))
        try:
            return _pcre().compile(f"(*LIMIT_MATCH={step_limit}){spelled}", jit=False)
        except _pcre().LibraryError as error:
            raise ValueError(str(error).rpartition("; ")[2]) from None


def _pcre() -> Any:
    """Only runs with policies pay for it. A compiled `import` fails once a test has restored `sys.modules`."""
    return import_module("pcre2")


def _bytewise(text: str) -> str:
    """One character for each byte. Erlang takes bytes for Latin-1, so some of them are letters."""
    return text.encode(errors="replace").decode("latin-1")


def _respelled(found: re.Match[str]) -> str:
    if found[0] in ("\\u", "\\U"):
        raise ValueError(f"PCRE does not support {found[0]}")
    if found.lastgroup in ("long", "short"):
        return "\\u" + found[found.lastgroup].zfill(4)
    if found["set"]:  # as in [\w-.], where the hyphen makes no range
        return f"{found['set']}\\-"
    return "\\{" if found["brace"] else found["letter"] or found[0]


def required_literals(pattern: str) -> list[str]:
    """Texts of which every name that matches has one. The empty text stands for what cannot be told."""
    return [""] if HARD_TO_READ.search(pattern) else _literals_of_group(iter(TOKEN.findall(pattern)))


def _literals_of_group(tokens: Iterator[str]) -> list[str]:
    """Reads to the end of the group. Each alternative gives the best of its parts: runs of text, and groups."""
    literals: list[str] = []
    parts, previous = [[""]], ""
    for token in tokens:
        if token == ")":
            break
        if token == "|":
            literals += max(parts, key=_shortest)
            parts = [[""]]
        elif token.startswith("("):
            inner = _literals_of_group(tokens)
            parts += [inner if token in ("(", "(?:") else [""], [""]]
        elif token[0] in "*?{":  # what came before may be absent
            if previous.startswith("("):
                parts[-2] = [""]
            parts[-1:] = [[parts[-1][0][:-1]], [""]]
        elif token[0] in "^$.+[" or (token[0] == "\\" and token[-1].isalnum()):
            parts.append([""])
        else:
            parts[-1][0] += token[-1]
        previous = token
    return literals + max(parts, key=_shortest)


def _shortest(literals: list[str]) -> int:
    return min([len(literal) for literal in literals])
