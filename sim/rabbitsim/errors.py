"""The error that bad input raises, and the phrases that its messages share."""

import reprlib
from collections.abc import Iterable

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 120
_BRIEF.maxlevel = 3


class InputError(ValueError):
    """Input that cannot be used. The message gives the file, the place, the value and the remedy."""


def shown(value: object) -> str:
    """A user's value for a message: quoted, and cut short if it is long."""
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
