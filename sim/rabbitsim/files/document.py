"""Data from a user, with enough of its origin to say where a mistake is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from rabbitsim.errors import InputError, is_secret, shown, without_secrets

if TYPE_CHECKING:
    from pydantic import BaseModel

Keys = Sequence[str | int]
Model = TypeVar("Model", bound="BaseModel")


@dataclass(frozen=True, slots=True)
class Place:
    """The line that a value is on, and the places of the values inside it."""

    line: int
    inside: dict[str | int, "Place"] = field(default_factory=dict)


@dataclass(frozen=True)
class Document:
    """Plain data, the name of where it came from, and its lines if that was a file."""

    data: Any
    source: str
    place: Place | None = None
    overridden: tuple[Keys, ...] = ()

    def is_overridden(self, keys: Keys) -> bool:
        """Whether the value at `keys` came from an override and not from the source."""
        return any(tuple(keys[: len(path)]) == tuple(path) for path in self.overridden)

    def line(self, keys: Keys) -> int | None:
        """The line of the value at `keys` or, if it is absent, of the nearest one around it."""
        place = self.place
        if place is None or self.is_overridden(keys):
            return None
        for key in keys:
            if key not in place.inside:
                break
            place = place.inside[key]
        return place.line

    def error(self, keys: Keys, text: str) -> InputError:
        """An error that gives the file, line, key and value at `keys`, and then `text`."""
        where = self.source
        if self.is_overridden(keys):
            where += ", as overridden"
        elif line := self.line(keys):
            where += f", line {line}"
        value, depth = self._deepest(keys)
        subject = ".".join(without_secrets(str(key))[:120] for key in keys)
        if keys and depth == len(keys) and _is_quotable(value) and not is_secret(keys[-1]):
            subject += f" = {getattr(value, 'spelling', None) or shown(value)}"
        return InputError(": ".join(filter(None, [where, subject, text])))

    def validate(self, model: type[Model]) -> Model:
        """The data as a pydantic model. Models made of `files.sections.Section` get nearest spellings."""
        from pydantic import ValidationError

        try:
            return model.model_validate(self.data)
        except ValidationError as invalid:
            raise self.explain(invalid) from None

    def explain(self, invalid: Any) -> InputError:
        """The first few mistakes in a pydantic ValidationError about this data, one a line."""
        from rabbitsim.files.sections import mistakes

        found = []
        for keys, text, about_absence in mistakes(invalid):
            # A shorthand, such as `5s` for `{constant: 5s}`, adds keys that the user never wrote.
            found.append(str(self.error(keys if about_absence else keys[: self._deepest(keys)[1]], text)))
        return InputError("\n".join(list(dict.fromkeys(found))[:5]))

    def _deepest(self, keys: Keys) -> tuple[Any, int]:
        value = self.data
        for depth, key in enumerate(keys):
            in_list = isinstance(value, list | tuple) and isinstance(key, int) and key < len(value)
            if not (in_list or (isinstance(value, Mapping) and key in value)):
                return value, depth
            value = value[key]
        return value, len(keys)


def _is_quotable(value: object) -> bool:
    """A mapping with lists of mappings may be pasted definitions, which hold passwords."""
    if isinstance(value, dict):
        lists = (each for each in value.values() if isinstance(each, list))
        return not any(isinstance(entry, dict) for entries in lists for entry in entries)
    return isinstance(value, str | int | float | list)
