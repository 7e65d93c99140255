"""A row for each copy of a message: the columns of the `messages` frame as arrays, whole or in groups."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from rabbitsim.core import OUTCOMES

Array = npt.NDArray[Any]
Integers = npt.NDArray[np.int64]
BLOCK_ROWS = 1 << 15


def outcome_code(outcome: str) -> int:
    return OUTCOMES.index(outcome) - 1


class Columns(NamedTuple):
    """One value for each copy, in the order of their messages."""

    arrays: dict[str, Array]
    names: dict[str, list[str]]
    """For the columns that hold codes. A code of -1 is no name."""
    ids: Any
    """By message number: a list, an Arrow array, or None."""
    revivals: Array | None = None
    """Copies share a number if they come from the same one that a crash brought back. The others have 0."""


class Rows:
    """Some of the rows, in their order. `rows["name"]` is a column; names are given as their codes."""

    def __init__(self, columns: Columns, index: Array | slice = slice(None)) -> None:
        self.columns = columns
        self._index = index
        self._taken: dict[str, Array] = {}

    def __getitem__(self, column: str) -> Array:
        if column not in self._taken:
            self._taken[column] = self.columns.arrays[column][self._index]
        return self._taken[column]

    def __len__(self) -> int:
        return len(self["outcome"])

    def blocks(self, *columns: str) -> Iterator[list[Array]]:
        """These columns, a few rows at a time: to get fresh memory for whole ones takes longer than to add them up."""
        index, count = self._index, len(self)
        for start in range(0, count, BLOCK_ROWS):
            block = slice(start, min(start + BLOCK_ROWS, count))
            chosen = block if isinstance(index, slice) else index[block]
            yield [self.columns.arrays[column][chosen] for column in columns]

    def sorted(self, column: str) -> Array:
        values = self.columns.arrays[column][self._index]
        if isinstance(self._index, slice):
            return np.sort(values)
        values.sort()  # it is a copy already
        return values

    def name(self, column: str, code: int) -> str:
        return self.columns.names[column][code]

    def ended(self, outcome: str) -> Array:
        mask: Array = self["outcome"] == outcome_code(outcome)
        return mask

    def chain_began(self) -> Array:
        """When the first ancestor of each was published."""
        every = self.columns.arrays
        if "first_ancestor" not in every:
            return self["published"]
        began: Array = every["published"][every["message"].searchsorted(self["first_ancestor"])]
        return began

    def revivals(self) -> Array:
        every = self.columns.revivals
        return np.zeros(len(self), np.int32) if every is None else every[self._index]

    def where(self, mask: Array) -> "Rows":
        return self if mask.all() else self._take(np.flatnonzero(mask))

    def none(self) -> "Rows":
        return Rows(self.columns, slice(0))

    def groups(self, codes: Array) -> Iterator[tuple[int, "Rows"]]:
        """The rows for each value in `codes`, from the least. Negative codes are left out."""
        if len(codes) == 0:
            return
        if codes.min() == codes.max():
            if codes[0] >= 0:
                yield int(codes[0]), self
            return
        order = np.argsort(codes, kind="stable")
        for part in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
            if codes[part[0]] >= 0:
                yield int(codes[part[0]]), self._take(part)

    def _take(self, positions: Array) -> "Rows":
        # A slice starts at the first row.
        return Rows(self.columns, positions if isinstance(self._index, slice) else self._index[positions])
