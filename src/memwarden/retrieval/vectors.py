"""A partition's vectors, one for each passage, and the two scans over them: an exact one, and one of sign bits."""

from __future__ import annotations

import functools
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numpy as np
import simsimd
from numpy.typing import ArrayLike, NDArray

from memwarden.model.limits import MIB
from memwarden.retrieval.columns import GrowingArray, Mask, Positions, Scores

_BYTES_PER_THREAD = 16 * MIB  # less than this is not worth a thread
_MOST_THREADS = 4
_ROWS_AT_ONCE = 16_384

Metric = Literal["dot", "hamming"]


class Vectors(GrowingArray):
    def __init__(self, dimensions: int) -> None:
        super().__init__(np.int8, dimensions)
        self.inverse_norms = GrowingArray(np.float32)
        self.signs = GrowingArray(np.uint8, -(-dimensions // 8))  # made on first use, as only a large search needs them

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.signs.values.nbytes

    def extend(self, rows: ArrayLike) -> None:
        super().extend(added := np.asarray(rows, np.int8))
        squares = np.asarray(simsimd.dot(added, added)).reshape(len(added))
        self.inverse_norms.extend(1 / np.sqrt(np.maximum(squares, 1)))

    def dots(self, query: NDArray[np.int8], passages: Positions | slice) -> Scores:
        """The exact dot product of the query and each given passage. No other vector affects it."""
        return _compare("dot", query, self.values, passages)

    def differing_signs(self, query: NDArray[np.int8], passages: Positions | slice) -> Scores:
        """In how many dimensions each given passage has another sign than the query. It grows with their angle."""
        for start in range(len(self.signs.values), len(self.values), _ROWS_AT_ONCE):
            self.signs.extend(np.packbits(self.values[start : start + _ROWS_AT_ONCE] > 0, axis=1))
        return _compare("hamming", np.packbits(query > 0, axis=1), self.signs.values, passages)

    def scrub(self, dead: Mask) -> None:
        self.values[dead] = self.inverse_norms.values[dead] = 0
        self.signs.values[dead[: len(self.signs.values)]] = 0


def _compare(metric: Metric, query: NDArray[Any], rows: NDArray[Any], wanted: Positions | slice) -> Scores:
    if isinstance(wanted, slice):
        return _shared_scan(metric, query, rows)
    if 4 * len(wanted) < len(rows):
        return _shared_scan(metric, query, rows.take(wanted, axis=0))
    return _shared_scan(metric, query, rows).take(wanted)


def _scan(metric: Metric, query: NDArray[Any], rows: NDArray[Any]) -> Scores:
    dtype: Literal["int8", "bin8"] = "int8" if metric == "dot" else "bin8"
    return np.asarray(simsimd.cdist(query, rows, metric, dtype=dtype, out_dtype="float32"))[0]  # type: ignore[no-any-return]


def _shared_scan(metric: Metric, query: NDArray[Any], rows: NDArray[Any]) -> Scores:
    threads = rows.nbytes // _BYTES_PER_THREAD
    if threads < 2 or (threads := min(threads, os.cpu_count() or 1, _MOST_THREADS)) < 2:
        return _scan(metric, query, rows)
    scan, (first, *rest) = functools.partial(_scan, metric, query), np.array_split(rows, threads)
    with ThreadPoolExecutor(threads - 1) as pool:  # SimSIMD's own threads do not survive a fork
        others = pool.map(scan, rest)
        return np.concatenate([scan(first), *others])
