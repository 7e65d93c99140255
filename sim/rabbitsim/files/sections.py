"""The base of models for hand-written files, and pydantic's complaints in plain words."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from rabbitsim.errors import suggestion
from rabbitsim.files.document import Keys

_PHRASES = {
    "missing": "this key is required",
    "extra_forbidden": "unknown key",
    "model_type": "expected keys and values here",
    "dict_type": "expected keys and values here",
    "list_type": "expected a list here",
    "tuple_type": "expected a list here",
    "string_type": "expected text; put it in quotes",
    "bool_type": "expected true or false",
    "bool_parsing": "expected true or false",
}


class Mistake(ValueError):
    """Raised in a validator to blame a key inside the section being validated."""

    def __init__(self, keys: Keys, text: str) -> None:
        super().__init__(keys, text)
        self.keys = keys
        self.text = text


class Section(BaseModel):
    """A mapping in a file. An unknown key is refused with the nearest spelling."""

    model_config = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)
    shorthand: ClassVar[str | None] = None
    """The key that a value stands for when it is written in place of the mapping."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        """The full form of whatever short forms this section allows."""
        if cls.shorthand and not isinstance(data, Mapping | cls):
            return {cls.shorthand: data}
        return {} if data is None else data

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        data = cls.expand(data)
        if not isinstance(data, Mapping):
            return data
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        for key in data:
            if key not in fields:
                raise Mistake([key], f"unknown key. {suggestion(key, fields)}")
        # A heading with nothing under it is an empty list or mapping.
        return {key: v for key, v in data.items() if v is not None or not fields[key].default_factory}

    def given(self, *names: str) -> list[str]:
        """Those of the fields `names` that have a value, as the file spells them."""
        fields = type(self).model_fields
        return [fields[name].alias or name for name in names if getattr(self, name) is not None]

    def at_most_one(self, *names: str) -> None:
        if len(given := self.given(*names)) > 1:
            raise Mistake([given[1]], f"it cannot be used together with `{given[0]}`; keep one")

    def exactly_one(self, *names: str) -> None:
        self.at_most_one(*names)
        if not self.given(*names):
            fields = type(self).model_fields
            raise ValueError(f"give one of: {', '.join(fields[name].alias or name for name in names)}")


def readable_format(known: int) -> AfterValidator:
    """Put beside the type of a file's `format` key."""

    def check(version: int) -> int:
        if version != known:
            raise ValueError(f"this rabbitsim reads format {known}; a later one needs a newer rabbitsim")
        return version

    return AfterValidator(check)


def mistakes(invalid: ValidationError) -> Iterator[tuple[Keys, str, bool]]:
    """Each mistake's keys and text, and whether it is that the last key is absent."""
    for error in invalid.errors(include_url=False)[:50]:
        keys, cause = error["loc"], error.get("ctx", {}).get("error")
        if isinstance(cause, Mistake):
            yield (*keys, *cause.keys), cause.text, False
        elif cause is not None:
            yield keys, str(cause), False
        else:
            text = _PHRASES.get(error["type"]) or error["msg"].replace("Input should", "it should")
            yield keys, text, error["type"] == "missing"
