"""Joins the entries that one caller may see, from several partitions, into flat arrays for ranking.

Ranking reads nothing else, so a hidden entry cannot affect any score. A "candidate" here is a position in these arrays;
it has nothing to do with the entry state of that name.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import simsimd
from numpy.typing import NDArray

from memwarden.retrieval.chunking import Span
from memwarden.retrieval.claims import Claim, Node
from memwarden.retrieval.columns import GrowingArray, Mask, Positions, Scores, members_of
from memwarden.retrieval.partition import Partition
from memwarden.retrieval.postings import Matches, Terms

T = TypeVar("T")
Column = Callable[[Partition], NDArray[Any] | GrowingArray]
_VIEWS_KEPT = 4  # for each partition
_BYTES_EMPTY, _BYTES_PER_PASSAGE = 6_000, 140  # with all that `kept` can hold, for the memory cap


class Keywords(NamedTuple):
    """Which of the query's terms matched where."""

    term: Positions
    entry: Positions  # for each of those
    shares: Scores  # each term's share of a full match


def _joined(pieces: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _rows(column: NDArray[Any], rows: Positions | slice) -> NDArray[Any]:
    return column if isinstance(rows, slice) else column.take(rows, axis=0)


class _Visible:
    """The entries of one partition at some sorted positions, and their passages."""

    def __init__(self, partition: Partition, positions: Positions, first_passage: int) -> None:
        self._partition = weakref.ref(partition)  # which keeps this, and must be freed as soon as it is dropped
        self.positions, passages = positions, len(partition.owner.values)
        self.entries: Positions | slice = slice(None) if len(positions) == len(partition) else positions
        self.passages = self.entries
        if passages > len(partition) > len(positions):
            self.passages = members_of(partition.first_passage.values, passages, positions)
        self.first_passage = first_passage
        self.last_passage = first_passage + (passages if isinstance(self.passages, slice) else len(self.passages))

    @functools.cached_property
    def mask(self) -> Mask:
        mask = np.zeros(len(self.partition), np.bool_)
        mask[self.entries] = True
        return mask

    @functools.cached_property
    def _places(self) -> Positions:
        """Of each passage among all visible ones; -1 if it is hidden."""
        places = np.full(len(self.partition.owner.values), -1)
        places[self.passages] = np.arange(self.first_passage, self.last_passage)
        return places

    @property
    def partition(self) -> Partition:
        return self._partition()  # type: ignore[return-value]

    def matches(self, terms: Terms) -> Matches:
        found = self.partition.postings.find(terms)
        if isinstance(self.passages, slice):
            return Matches(found.term, found.passage + self.first_passage) if self.first_passage else found
        places = self._places.take(found.passage)
        keep = places >= 0
        return Matches(found.term[keep], places[keep])


def candidates_of(masked: list[tuple[Partition, Mask]]) -> Candidates:
    """Searches share them for as long as the partitions and the masks stay the same."""
    if not masked:
        return Candidates([])
    known: list[Candidates] = masked[0][0].searched
    for place, candidates in enumerate(known):
        if candidates.are_of(masked):
            candidates.is_reused = True
            known.insert(0, known.pop(place))
            return candidates
    candidates = Candidates([(partition, mask.nonzero()[0]) for partition, mask in masked])
    candidates.made_from = [(partition.version, mask) for partition, mask in masked]
    known[:] = candidates, *known[: _VIEWS_KEPT - 1]
    return candidates


class Candidates:
    """Its arrays, and those that `kept` returns, serve later searches too and must not be written to."""

    def __init__(self, placed: Iterable[tuple[Partition, Positions]], total: int | None = None) -> None:
        """`total` is how many entries the search may return, if these are only some of them."""
        self.made_from: list[tuple[int, Mask]] = []  # each partition's version and mask
        self._parts: list[_Visible] = []
        self.passages = 0
        for partition, positions in placed:
            if len(positions):
                self._parts.append(part := _Visible(partition, positions, self.passages))
                self.passages = part.last_passage
        self.size = sum(len(part.positions) for part in self._parts)
        self.total = total or self.size
        self.has_claims = any(part.partition.claims.at for part in self._parts)
        self.nbytes = _BYTES_EMPTY + _BYTES_PER_PASSAGE * sum(len(part.partition.owner.values) for part in self._parts)
        self.is_reused = False  # until then, a table that only speeds up later searches is not worth making
        self._kept: dict[object, tuple[object, Any]] = {}
        self._starts: Positions | None = None  # where each entry's passages begin, if any has several
        if self.passages > self.size:
            firsts = _joined([np.diff(p.partition.owner.values[p.passages], prepend=-1) > 0 for p in self._parts])
            self._starts, self._owner = firsts.nonzero()[0], firsts.cumsum() - 1

    def are_of(self, masked: list[tuple[Partition, Mask]]) -> bool:
        if len(masked) != len(self.made_from):
            return False
        for (partition, mask), (version, own) in zip(masked, self.made_from, strict=False):
            if partition.version != version or (mask is not own and not np.array_equal(mask, own)):
                return False
        return True

    def kept(self, make: Callable[..., T], *given: object) -> T:
        """The result of `make(self, *given)`, which is worked out again only for other arguments."""
        known = self._kept.get(make)
        if known is None or known[0] != given:
            known = self._kept[make] = given, make(self, *given)
        return known[1]

    def keep(self, make: Callable[..., T], made: T) -> None:
        """Have `kept(make)` return this."""
        self._kept[make] = (), made

    @property
    def partitions(self) -> list[Partition]:
        return [part.partition for part in self._parts]

    def gather(self, read: Column) -> NDArray[Any]:
        """A column of the partitions, for the visible entries."""
        columns = [(read(part.partition), part.entries) for part in self._parts]
        return _joined([_rows(own.values if isinstance(own, GrowingArray) else own, rows) for own, rows in columns])

    def _of_passages(self, read: Callable[[Partition], GrowingArray]) -> NDArray[Any]:
        return _joined([_rows(read(part.partition).values, part.passages) for part in self._parts])

    @functools.cached_property
    def seq(self) -> NDArray[np.int64]:
        return self.gather(lambda p: p.seq)

    @functools.cached_property
    def at(self) -> NDArray[np.int64]:
        return self.gather(lambda p: p.at)

    @functools.cached_property
    def trust(self) -> NDArray[np.int8]:
        return self.gather(lambda p: p.trust)

    @functools.cached_property
    def fingerprints(self) -> NDArray[np.int64]:
        return self.gather(lambda p: p.fingerprint)

    @functools.cached_property
    def without_vector(self) -> int:
        return self.size and self.size - int(np.count_nonzero(self.gather(lambda p: p.embedded)))

    @functools.cached_property
    def deferred(self) -> int:
        return self.without_vector and int(np.count_nonzero(self.gather(lambda p: p.deferred)))

    @functools.cached_property
    def variety(self) -> Scores | None:
        """Of each passage; None if none is stuffed with repeats."""
        variety = self._of_passages(lambda p: p.variety)
        return variety if variety.min() < 1 else None

    @functools.cached_property
    def _inverse_norms(self) -> Scores:
        return self._of_passages(lambda p: p.vectors.inverse_norms)

    @functools.cached_property
    def _spans(self) -> NDArray[np.int32]:
        return self._of_passages(lambda p: p.span)

    def threads(self) -> Positions:
        """A number for each entry's conversation; 0 for none."""
        pieces, offset = [], 0
        for part in self._parts:
            codes = part.partition.thread.codes[part.entries]
            pieces.append(np.where(codes > 0, codes + offset, 0) if offset else codes)
            offset += len(part.partition.thread.distinct)
        return _joined(pieces)

    def _gains(self, k1: float, b: float) -> Scores:
        """What a match is worth in each passage, by its length and variety."""
        lengths = self._of_passages(lambda p: p.length)
        mean = max(int(lengths.sum()) / len(lengths), 1.0)
        gains: Scores = np.multiply(lengths, k1 * b / mean, dtype=np.float32)
        gains += 1 + k1 * (1 - b)
        np.divide(k1 + 1, gains, out=gains)
        return gains if self.variety is None else gains * self.variety

    def bm25(self, weights: Mapping[bytes, float], k1: float, b: float) -> tuple[Scores, Keywords]:
        """Each visible passage's BM25 score, as a share of that of an average passage which has every term."""
        terms = np.frombuffer(b"".join(weights), "<u8")
        found = [part.matches(terms) for part in self._parts]
        term, passage = found[0] if len(found) == 1 else map(np.concatenate, zip(*found, strict=True))
        counted = zip(np.bincount(term, minlength=len(terms)).tolist(), weights.values(), strict=True)
        idf = [math.log((self.passages + 1) / (count + 0.5)) * weight for count, weight in counted]
        full_match = sum(idf)
        shares, scores = np.array([own / full_match for own in idf], np.float32), np.zeros(self.passages, np.float32)
        np.add.at(scores, passage, shares.take(term))
        scores *= self.kept(Candidates._gains, k1, b)
        return scores, Keywords(term, passage if self._starts is None else self._owner.take(passage), shares)

    def cosines(self, query: NDArray[np.int8] | None) -> Scores:
        """Between the query and each visible passage."""
        if query is None:
            return np.zeros(self.passages, np.float32)
        cosines = _joined([part.partition.vectors.dots(query, part.passages) for part in self._parts])
        cosines *= self._inverse_norms
        cosines *= max(float(simsimd.dot(query[0], query[0])), 1) ** -0.5  # type: ignore[arg-type]
        return cosines

    def rough_cosines(self, query: NDArray[np.int8]) -> Scores:
        return _joined([part.partition.vectors.rough_cosines(query, part.passages) for part in self._parts])

    def for_each_passage(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self._starts is None else values.take(self._owner)

    def passages_of(self, entries: Positions) -> Positions:
        return entries if self._starts is None else members_of(self._starts, self.passages, entries)

    def best_of_passages(self, scores: Scores) -> Scores:
        """Turn passage scores into entry scores: an entry scores as its best passage does."""
        return scores if self._starts is None else np.maximum.reduceat(scores, self._starts)

    def having(self, keywords: Keywords, entries: Positions) -> tuple[Mask, Positions]:
        """A matrix that says which query terms these entries contain, and each one's row in it. They may repeat."""
        rows = np.zeros(self.size, np.int32)  # the first row is for all others
        rows[entries] = np.arange(1, len(entries) + 1)
        has = np.zeros((len(entries) + 1, len(keywords.shares)), np.bool_)
        has[rows.take(keywords.entry), keywords.term] = True
        return has, rows.take(entries)  # type: ignore[return-value]

    def by_partition(self, entries: Positions) -> Iterator[tuple[Partition, Positions]]:
        """Each partition, and the positions of its own among the sorted entries."""
        offset = 0
        for part in self._parts:
            start, end = entries.searchsorted((offset, offset + len(part.positions))).tolist()
            yield part.partition, part.positions[entries[start:end] - offset]
            offset += len(part.positions)

    def masks_of(self, entries: Positions) -> Iterator[tuple[Partition, Mask]]:
        for partition, positions in self.by_partition(np.sort(entries)):
            mask = np.zeros(len(partition), np.bool_)
            mask[positions] = True
            yield partition, mask

    def vectors(self, entries: Positions) -> NDArray[np.int8]:
        """Of the first passage of each of the sorted entries."""
        return _joined([p.vectors.take(p.first_passage.values[own]) for p, own in self.by_partition(entries)])

    def locate(self, candidate: int) -> tuple[Partition, int]:
        for part in self._parts:
            if candidate < len(part.positions):
                return part.partition, part.positions.item(candidate)
            candidate -= len(part.positions)
        raise IndexError(candidate)

    def length_of(self, candidate: int) -> int:
        """In characters."""
        partition, position = self.locate(candidate)
        firsts, spans = partition.first_passage.values, partition.span.values
        return int(spans[firsts[position + 1] - 1 if position + 1 < len(firsts) else -1, 1])

    def mask_of(self, partition: Partition) -> Mask:
        return next(part.mask for part in self._parts if part.partition is partition)

    def with_ids(self, ids: Collection[str]) -> Positions:
        """Those of the entries that are candidates, in order."""
        pieces, offset = [], 0
        for part in self._parts:
            known = (position for entry_id in ids if (position := part.partition.position_of(entry_id)) is not None)
            positions = np.array(sorted(known), np.intp)
            pieces.append(offset + part.positions.searchsorted(positions[part.mask[positions]]))
            offset += len(part.positions)
        return np.concatenate(pieces)

    def id_of(self, candidate: int) -> str:
        partition, position = self.locate(candidate)
        return partition.id_at(position)

    def ids_of(self, entries: Positions) -> list[str]:
        if len(self._parts) > 1:
            return list(map(self.id_of, entries.tolist()))
        [part] = self._parts
        return list(map(bytes.decode, part.partition.ids.values.take(part.positions.take(entries)).tolist()))

    def claim_of(self, candidate: int) -> Claim | None:
        partition, position = self.locate(candidate)
        return partition.claims.at.get(position)

    def under(self, node: Node) -> Positions:
        """The visible claims on a topic, or at a node of the graph."""
        pieces, offset = [], 0
        for part in self._parts:
            positions = np.array(part.partition.claims.under.get(node, ()), np.intp)
            pieces.append(offset + part.positions.searchsorted(positions[part.mask[positions]]))
            offset += len(part.positions)
        return np.concatenate(pieces)

    def best_passages(self, entries: list[int], scores: Callable[[slice], Scores]) -> list[Span]:
        """The span of each entry's passage that scores best."""
        passages = entries
        if (starts := self._starts) is not None:
            ends = [starts.item(entry + 1) if entry + 1 < self.size else self.passages for entry in entries]
            passages = [
                start + int(scores(slice(start, end)).argmax()) if end - start > 1 else start
                for start, end in zip(starts.take(entries).tolist(), ends, strict=True)
            ]
        return list(map(tuple, self._spans.take(passages, axis=0).tolist()))
