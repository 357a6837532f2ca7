"""A partition's vectors, one for each passage, and the two scans over them: an exact one, and one of sign bits."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import simsimd
from numpy.typing import DTypeLike, NDArray

from memwarden.model.limits import MIB
from memwarden.retrieval.columns import GrowingArray, Mask, Positions, Scores

_BYTES_PER_THREAD = 16 * MIB  # less than this is not worth a thread
_MOST_THREADS = 4
_ROWS_AT_ONCE = 16_384
_SHIFT = 128

Scan = Callable[[NDArray[np.uint8], NDArray[Any]], None]  # fills the second with a number for each row of the first


class Vectors:
    """They are kept shifted into unsigned bytes, which SimSIMD multiplies nearly twice as fast on AVX2."""

    def __init__(self, dimensions: int) -> None:
        self._shifted = GrowingArray(np.uint8, dimensions)
        self._excess = GrowingArray(np.float64)  # what shifting a query adds to its product with each
        self.inverse_norms = GrowingArray(np.float32)
        self.signs = GrowingArray(np.uint8, -(-dimensions // 8))  # made on first use, as only a large search needs them

    @property
    def values(self) -> NDArray[np.uint8]:
        return self._shifted.values

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self._excess.values.nbytes + self.signs.values.nbytes

    def extend(self, added: NDArray[np.int8]) -> None:
        self._shifted.extend(shifted := _shift(added))
        _products(np.ones_like(shifted[:1]), shifted, sums := np.empty(len(added)))
        self._excess.extend(_SHIFT * (sums - _SHIFT * added.shape[1]))
        squares = np.asarray(simsimd.dot(added, added)).reshape(len(added))
        self.inverse_norms.extend(1 / np.sqrt(np.maximum(squares, 1)))

    def take(self, passages: Positions) -> NDArray[np.int8]:
        return (self.values.take(passages, axis=0) ^ np.uint8(_SHIFT)).view(np.int8)

    def dots(self, query: NDArray[np.int8], passages: Positions | slice) -> Scores:
        """The exact dot product of the query and each given passage. No other vector affects it."""
        shifted = _shift(query)
        products = _compare(functools.partial(_products, shifted), self.values, passages, np.float64)  # exact
        products -= self._excess.values[passages]
        products -= _SHIFT * sum(shifted.tobytes())
        return products.astype(np.float32)

    def rough_cosines(self, query: NDArray[np.int8], passages: Positions | slice) -> Scores:
        """Estimates from the signs alone. No other vector affects them either."""
        for start in range(len(self.signs.values), len(self.values), _ROWS_AT_ONCE):
            self.signs.extend(np.packbits(self.values[start : start + _ROWS_AT_ONCE] > _SHIFT, axis=1))
        return _compare(functools.partial(_estimates, query), self.signs.values, passages, np.float32)

    def scrub(self, dead: Mask) -> None:
        for column in (self._shifted, self._excess, self.inverse_norms, self.signs):
            column.values[dead[: len(column.values)]] = 0


def _shift(vectors: NDArray[np.int8]) -> NDArray[np.uint8]:
    return vectors.view(np.uint8) ^ np.uint8(_SHIFT)


def _products(query: NDArray[np.uint8], rows: NDArray[np.uint8], out: NDArray[Any]) -> None:
    simsimd.cdist(query, rows, "dot", dtype="uint8", out=out[None])


def _estimates(query: NDArray[np.int8], rows: NDArray[np.uint8], out: NDArray[Any]) -> None:
    """Each sign that differs stands for an equal share of half a turn. Near a right angle, the cosine is a line."""
    simsimd.cdist(np.packbits(query > 0, axis=1), rows, "hamming", dtype="bin8", out=out[None])
    out *= -math.pi / query.size
    out += math.pi / 2


def _compare(scan: Scan, rows: NDArray[np.uint8], wanted: Positions | slice, dtype: DTypeLike) -> NDArray[Any]:
    if not isinstance(wanted, slice) and 4 * len(wanted) < len(rows):
        rows, wanted = rows.take(wanted, axis=0), slice(None)
    out, threads = np.empty(len(rows), dtype), rows.nbytes // _BYTES_PER_THREAD
    if threads < 2 or (threads := min(threads, os.cpu_count() or 1, _MOST_THREADS)) < 2:
        scan(rows, out)
    else:
        first, *rest = zip(np.array_split(rows, threads), np.array_split(out, threads), strict=True)
        with ThreadPoolExecutor(threads - 1) as pool:  # SimSIMD's own threads do not survive a fork
            others = [pool.submit(scan, *piece) for piece in rest]
            scan(*first)
            for other in others:
                other.result()
    return out if isinstance(wanted, slice) else out.take(wanted)
