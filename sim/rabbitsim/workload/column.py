"""Per-message values, as the compiled actors read them."""

from __future__ import annotations

from typing import Any, final

from librt.vecs import vec
from mypy_extensions import i64


@final
class Column:
    """Made from an int64 array. One of length 1 is a constant."""

    def __init__(self, values: Any) -> None:
        self._values = vec[i64](values)
        self._mask: i64 = 0 if len(self._values) == 1 else -1

    def at(self, index: i64) -> i64:
        return self._values[index & self._mask]
