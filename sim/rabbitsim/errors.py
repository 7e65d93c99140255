"""The error that bad input raises, and the phrases that its messages share."""

import re
import reprlib
from collections.abc import Iterable
from pathlib import PurePath

HIDDEN = "***"
SECRET = "pass|secret|token|credential|api.?key|private.?key|authorization"
"""A pattern for part of the name of a key whose value must not be shown."""
_URL = r"[a-z0-9]{2}://?"  # as a path it has lost a slash
_IN_QUERY = rf"[?&][\w.-]{{0,40}}(?:{SECRET})[\w.-]{{0,40}}="
_ASSIGNED = rf"""(?:{SECRET})(?:word|wd)?["']?(?: ?= ?|: )"""
_PLACEHOLDER = "USER:PASSWORD"


class InputError(ValueError):
    """Input that cannot be used. The message gives the file, the place, the value and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))


def without_secrets(message: str) -> str:
    """With the login and the secret parameters of each URL hidden."""
    return re.sub(r"\S+", lambda word: _hidden(word[0], _IN_QUERY), message)


def is_secret(key: object) -> bool:
    return isinstance(key, str) and re.search(SECRET, key, re.IGNORECASE) is not None


def _hidden(text: str, secret: str) -> str:
    """People leave any character unescaped in a password, so all that could be a part of one goes."""
    if found := re.search(secret, text, re.IGNORECASE):
        text = text[: found.end()] + HIDDEN + text[max(found.end(), len(text.rstrip("'\":.,"))) :]
    found, end = re.search(_URL, text, re.IGNORECASE), text.rfind("@")
    if found and end > found.end() and text[found.end() : end] != _PLACEHOLDER:
        text = text[: found.end()] + HIDDEN + text[end:]
    return text


class _Brief(reprlib.Repr):
    """Secrets are hidden first, since a URL that is cut short can no longer be told."""

    def repr1(self, x: object, level: int) -> str:
        if isinstance(x, dict):
            x = {
                key: HIDDEN if is_secret(key) and isinstance(each, str | int) else each
                for key, each in x.items()
            }
        elif isinstance(x, str | bytes | PurePath):
            hidden = _hidden(str(x), f"{_IN_QUERY}|{_ASSIGNED}")
            x = x if hidden == str(x) else hidden
        return super().repr1(x, level)


_BRIEF = _Brief()
_BRIEF.maxstring = _BRIEF.maxother = 120
_BRIEF.maxlevel = 3


def shown(value: object) -> str:
    """A user's value for a message: quoted, without passwords, and cut short if it is long."""
    if isinstance(value, int) and value.bit_length() > 256:
        return "a huge number"
    return _BRIEF.repr(value)


def suggestion(word: object, choices: Iterable[object]) -> str:
    """A sentence that gives the nearest spelling of `word` or, if none is near, the choices."""
    from difflib import get_close_matches
    from unicodedata import normalize

    names = {str(choice).casefold(): str(choice) for choice in choices}
    if near := get_close_matches(str(word).casefold()[:255], names, n=1):
        name, accents = names[near[0]], ""
        if name != str(word) and normalize("NFC", name) == normalize("NFC", str(word)):
            accents = "The accents look the same, but are stored as other characters, so copy the name. "
        return f"{accents}Did you mean {shown(name)}?"
    if not names:
        return "There are none."
    listed = list(names.values())
    return f"Choose from: {', '.join(listed[:25])}{', ...' if len(listed) > 25 else '.'}"
