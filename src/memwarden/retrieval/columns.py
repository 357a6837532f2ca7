"""Append-only NumPy columns for the in-memory index, so that a write never rebuilds it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Value = TypeVar("Value", bound=Hashable)
Mask = NDArray[np.bool_]
Positions = NDArray[np.intp]
Scores = NDArray[np.float32]
_BULK_ROWS = 1_000  # more are likely to follow


def members_of(firsts: Positions, total: int, groups: Positions) -> Positions:
    """The rows of some groups, given where each group begins among so many rows."""
    starts = firsts.take(groups)
    counts = np.where(groups + 1 < len(firsts), firsts.take(groups + 1, mode="clip"), total) - starts
    return np.asarray((starts - counts.cumsum() + counts).repeat(counts) + np.arange(counts.sum()))


class GrowingArray:
    """An array with spare capacity at its end. `values` is the part that is in use."""

    def __init__(self, dtype: DTypeLike, *row_shape: int) -> None:
        self._buffer = np.empty((0, *row_shape), dtype)
        self.values: NDArray[Any] = self._buffer

    def extend(self, rows: ArrayLike) -> None:
        added = np.asarray(rows, self._buffer.dtype)
        size, needed = len(self.values), len(self.values) + len(added)
        if needed > len(self._buffer):
            spare = needed if len(added) >= _BULK_ROWS else needed // 4  # pages that are never written take no memory
            larger = np.empty((needed + spare, *self._buffer.shape[1:]), self._buffer.dtype)
            larger[:size] = self.values
            self._buffer = larger  # only now, so that an interrupt leaves the rows whole
        self._buffer[size:needed] = added
        self.values = self._buffer[:needed]


class CodedColumn(Generic[Value]):
    """A dictionary-encoded column: each distinct value is kept once, so a filter tests it once."""

    def __init__(self) -> None:
        self.distinct: list[Value | None] = [None]  # None is always code 0
        self._code_of: dict[Value | None, int] = {None: 0}
        self._codes = GrowingArray(np.intp)

    @property
    def codes(self) -> Positions:
        return self._codes.values

    def code_of(self, value: Value | None) -> int:
        code = self._code_of.get(value)
        if code is None:
            code = self._code_of[value] = len(self.distinct)
            self.distinct.append(value)
        return code

    def extend(self, values: Sequence[Value | None]) -> None:
        if values[0] == values[-1] and values.count(values[0]) == len(values):  # comparing is faster than hashing
            self._codes.extend(np.full(len(values), self.code_of(values[0])))
        else:
            codes = {value: self.code_of(value) for value in dict.fromkeys(values)}
            self._codes.extend(list(map(codes.__getitem__, values)))

    def extend_by_codes(self, codes: Sequence[int]) -> None:
        self._codes.extend(codes)

    def table(self, test: Callable[[Value | None], bool]) -> Mask:
        """The test's answer for each code."""
        return np.fromiter(map(test, self.distinct), np.bool_, len(self.distinct))

    def where(self, test: Callable[[Value | None], bool]) -> Mask:
        table = self.table(test)
        return table.take(self.codes) if table.any() else np.zeros(len(self.codes), np.bool_)

    def scrub(self, dead: Mask) -> None:
        """Let go of the values that only dead rows had."""
        doomed = np.setdiff1d(self.codes[dead], self.codes[~dead])
        self.codes[dead] = 0
        for code in doomed[doomed > 0].tolist():
            del self._code_of[self.distinct[code]]
            self.distinct[code] = None
