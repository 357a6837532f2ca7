"""The inverted index, from terms to the passages that contain them.

It is a list of sorted runs of (term, passage). A new run is merged with those of a similar size, as in a log-structured
merge tree. It keeps no term frequencies, so repeating a word does not raise an entry's rank.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from memwarden.retrieval.columns import Mask

Terms = NDArray[np.uint64]
_SMALL_RUN = 4_096  # runs below this size always merge, which keeps their number low
_LARGE_RUN = 1 << 20  # and above this never, as merging takes several times their memory


class _Run(NamedTuple):
    terms: Terms
    passages: NDArray[np.int32]

    def take(self, which: NDArray[np.intp] | Mask) -> _Run:
        return _Run(self.terms[which], self.passages[which])


class Matches(NamedTuple):
    """The postings of some terms. `term` is a position in the list that was searched for."""

    term: NDArray[np.intp]
    passage: NDArray[np.intp]


class Postings:
    def __init__(self) -> None:
        self._runs: list[_Run] = []

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for run in self._runs for array in run)

    def add(self, terms: Terms, passages: NDArray[np.int32]) -> NDArray[np.int32]:
        """Takes one item for each occurrence, in the order of passages; returns a passage for each distinct pair."""
        if not len(terms):
            return passages
        run = _Run(terms, passages).take(np.argsort(terms, kind="stable"))
        differs = (run.terms[1:] != run.terms[:-1]) | (run.passages[1:] != run.passages[:-1])
        run = added = run.take(np.concatenate(([True], differs)))
        while self._runs and len(self._runs[-1].terms) <= min(max(2 * len(run.terms), _SMALL_RUN), _LARGE_RUN):
            pairs: Iterable[tuple[Any, Any]] = zip(self._runs.pop(), run, strict=True)
            joined = _Run._make(np.concatenate(pair) for pair in pairs)
            run = joined.take(np.argsort(joined.terms, kind="stable"))
        self._runs.append(run)
        return added.passages

    def find(self, terms: Terms) -> Matches:
        """A passage's postings come in the order of the terms, so scores add up alike however the runs have merged."""
        numbers, counts, found = list(range(len(terms))) * len(self._runs), [], []
        for known, passages in self._runs:
            for low, high in zip(
                known.searchsorted(terms).tolist(), known.searchsorted(terms, "right").tolist(), strict=True
            ):
                counts.append(high - low)
                found.append(passages[low:high])
        if not found:
            return Matches(np.empty(0, np.intp), np.empty(0, np.intp))
        return Matches(np.array(numbers).repeat(counts), np.concatenate(found, dtype=np.intp))

    def scrub(self, dead_passages: Mask) -> None:
        self._runs = [run.take(~dead_passages[run.passages]) for run in self._runs]
