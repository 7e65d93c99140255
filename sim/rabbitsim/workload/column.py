"""Per-message values, as the compiled actors read them from int64 arrays. An array of length 1 is a constant."""

from __future__ import annotations

from typing import Any, Final, final

from librt.vecs import vec
from mypy_extensions import i64

WINDOW: Final = 2048


@final
class Column:
    """For reading in any order."""

    def __init__(self, values: Any) -> None:
        self._values: Final = vec[i64](values)
        self._mask: Final[i64] = 0 if len(self._values) == 1 else -1

    def at(self, index: i64) -> i64:
        index &= self._mask
        return self._values[index]


@final
class Window:
    """For reading from start to end. It copies only `WINDOW` values at a time, which stay in the cache."""

    def __init__(self, values: Any) -> None:
        self._values: Final = values
        self._shown = vec[i64]()
        self._mask: Final[i64] = 0 if len(values) == 1 else -1

    def move_to(self, start: i64) -> None:
        start &= self._mask
        self._shown = vec[i64](self._values[start : start + WINDOW])

    def at(self, offset: i64) -> i64:
        offset &= self._mask
        return self._shown[offset]
