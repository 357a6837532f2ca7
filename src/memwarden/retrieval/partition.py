"""The in-memory index of one subject's entries, or of a whole tenant's. It holds no text.

Rows are only added. An entry that changes is marked dead, and added again if it still exists.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from typing import Any

import numpy as np
import simsimd
from numpy.typing import NDArray

from memwarden.contract.profile import may_state_standing
from memwarden.contract.replacement import PEOPLE
from memwarden.model.endings import endings_of
from memwarden.model.enums import Origin, State, Subject
from memwarden.model.errors import IntegrityError
from memwarden.model.label import Label
from memwarden.model.limits import MIB
from memwarden.model.statement import Topic
from memwarden.model.times import DAY, NEVER, to_datetime
from memwarden.policy.policy import Policy
from memwarden.retrieval import dates, index_record, text_features
from memwarden.retrieval.claims import Claims, node_of
from memwarden.retrieval.columns import CodedColumn, GrowingArray, Mask, Positions, Scores
from memwarden.retrieval.index_record import IndexRecord
from memwarden.retrieval.keywords import TERM_BYTES
from memwarden.retrieval.postings import Postings
from memwarden.retrieval.profile_facts import UNREAD, ProfileColumn
from memwarden.storage.tables import deferred, entries
from memwarden.storage.tables.entries import EncryptedEntry, Row
from memwarden.storage.tables.expiry import expiry_of
from memwarden.storage.tenant import TenantDb

_BYTES_PER_ENTRY = 160  # the columns below, for the memory cap
_BYTES_PER_CLAIM = 800
_BYTES_PER_POSITION = 150
_MOST_TERMS = 10_000
_LEAST_VARIETY = 0.67  # ordinary text repeats fewer than a third of its keywords
_BYTES_EMPTY = 8_192
_BYTES_PER_THREAD = 16 * MIB  # of vectors; less than this is not worth a thread
_MOST_THREADS = 4
_versions = itertools.count()


class Voice(IntEnum):
    """Whose words an entry is, for ranking."""

    OTHER = 0
    PERSON = 1
    AGENT = 2
    ASSISTANT = 3  # an agent, with a speaker that says so


def _voice(label: Label, item: IndexRecord) -> Voice:
    if item.claim or label.origin is not Origin.AGENT:
        return Voice.PERSON if label.origin in PEOPLE and not item.claim else Voice.OTHER
    return Voice.ASSISTANT if (item.speaker or "").lower() == "assistant" else Voice.AGENT


class Partition:
    def __init__(self, subject: Subject, policy: Policy, model: str | None) -> None:
        self.subject = subject
        self.policy = policy
        self.model = model
        self._dimensions = int(model.rpartition("/")[2]) if model else 0
        self.damaged: dict[str, Label | None] = {}  # by id, with the label that the row states
        self.decided: dict[Hashable, Any] = {}  # what `visibility` has worked out for recent callers
        self.searched: list[Any] = []  # the latest `Candidates`, which may cover the shared entries too
        self.version = next(_versions)  # no other state of any partition has the same
        self.dead = 0
        self.promotions = 0  # rows that came back with more trust than their origin gives
        self._unscrubbed = False
        self._labels: dict[tuple[object, ...], Label] = {}
        self._row_bytes = _BYTES_EMPTY
        self._positions: dict[bytes, int] = {}
        self._located = 0  # how many rows that table covers

        # One row for each entry
        self.ids = GrowingArray("S36")
        self.alive = GrowingArray(np.bool_)
        self.embedded = GrowingArray(np.bool_)
        self.deferred = GrowingArray(np.bool_)  # its vector is still to come
        self.seq = GrowingArray(np.int64)
        self.at = GrowingArray(np.int64)
        self.day = GrowingArray(np.float32)  # of `at`
        self.expires_at = GrowingArray(np.int64)
        self.trust = GrowingArray(np.int8)
        self.pinned = GrowingArray(np.bool_)
        self.fingerprint = GrowingArray(np.int64)
        self.features = GrowingArray(np.uint16)
        self.voice = GrowingArray(np.int8)
        self.terms = GrowingArray(np.int16)  # how many, up to a limit
        self.first_passage = GrowingArray(np.intp)
        self.label = CodedColumn[Label]()  # without its expiry, which would make every label distinct
        self.kind = CodedColumn[str]()
        self.source = CodedColumn[bytes]()
        self.thread = CodedColumn[tuple[bytes, bytes]]()  # subject and conversation
        self.speaker = CodedColumn[str]()
        self.tags = CodedColumn[tuple[str, ...]]()
        self.metadata = CodedColumn[bytes]()
        self.claims = Claims()
        self.profile = ProfileColumn()
        self._mentioned = GrowingArray(np.int64, 3)  # a position, and a period that its entry names

        # One row for each passage
        self.owner = GrowingArray(np.intp)
        self.span = GrowingArray(np.int32, 2)
        self.length = GrowingArray(np.int32)
        self.variety = GrowingArray(np.float32)  # 1, or less for a passage that is stuffed with repeats
        self.vectors = GrowingArray(np.int8, self._dimensions)
        self.inverse_norm = GrowingArray(np.float32)
        self.postings = Postings()

    def __len__(self) -> int:
        return len(self.seq.values)

    @property
    def nbytes(self) -> int:
        size = self._row_bytes + _BYTES_PER_POSITION * self._located + self.profile.nbytes
        return size + sum([kept.nbytes for kept in (*self.decided.values(), *self.searched)])

    def id_at(self, position: int) -> str:
        return self.ids.values.item(position).decode()  # type: ignore[no-any-return]

    def position_of(self, entry_id: str) -> int | None:
        """Where the entry is, if it is alive. The table is built on first use, as only ended claims need it."""
        if (start := self._located) < len(self):
            self._positions.update(zip(self.ids.values[start:].tolist(), itertools.count(start)))
            self._located = len(self)
        position = self._positions.get(entry_id.encode())
        return position if position is not None and self.alive.values[position] else None

    def where_mentioned(self, test: Callable[[NDArray[np.int64]], Mask]) -> Mask:
        """The entries that name a period which passes the test. It gets rows of a position, a start and an end."""
        naming, mentioned = np.zeros(len(self), np.bool_), self._mentioned.values
        naming[mentioned[test(mentioned), 0]] = True
        return naming

    def on_topic(self, topic: Topic) -> list[str]:
        """The ids of the claims on a single-valued topic, whoever may see them."""
        positions = self.claims.under.get(node_of(topic), ())
        return [self.id_at(position) for position in positions if self.alive.values[position]]

    def with_fingerprint(self, fingerprint: int, subject: Subject) -> list[str]:
        """The ids of the entries that repeat one another, whoever may see them."""
        same = (self.fingerprint.values == _repeat_key(fingerprint, subject)) & self.alive.values
        return [self.id_at(position) for position in np.flatnonzero(same).tolist()]

    def add(self, db: TenantDb, found: Sequence[EncryptedEntry]) -> None:
        """Decrypt the rows' index records and append them. A row that fails its checks is listed in `damaged`."""
        opened: list[tuple[Row, Label, IndexRecord]] = []
        for encrypted in found:
            row, label = encrypted.row, None
            if row.state not in (State.ACTIVE, State.CANDIDATE) and entries.has_valid_mac(db, row):
                continue
            try:
                label = self._label(db, row)
                opened.append((row, label, index_record.decode(entries.decrypt_part(db, encrypted, "material"))))
            except IntegrityError:
                self.damaged[row.id] = label
        self._changed()
        if opened:
            self._append(db, *zip(*opened, strict=True))

    def _changed(self) -> None:
        self.version = next(_versions)
        self.searched.clear()

    def _label(self, db: TenantDb, row: Row) -> Label:
        stated = (row.subject, row.class_id, row.classification, row.origin, row.trust, row.scope, row.state)
        key = (*stated, row.superseded_by is None)
        label = self._labels.get(key)
        if label is None:
            label = self._labels[key] = entries.unverified_label(db, row, NEVER)
        return label

    def _append(self, db: TenantDb, rows: Sequence[Row], labels: Sequence[Label], items: Sequence[IndexRecord]) -> None:
        first_entry, first_passage = len(self), len(self.owner.values)
        counts = np.array([len(item.passages) for item in items])
        usable = [self.model is not None and item.embedder == self.model for item in items]
        self.ids.extend([row.id for row in rows])
        self.alive.extend(np.ones(len(rows)))
        self.embedded.extend(usable)
        self.deferred.extend([bool(row.marks and deferred.mark_of(row)) for row in rows])
        self.seq.extend([row.seq for row in rows])
        self.at.extend([row.at for row in rows])
        self.day.extend(self.at.values[first_entry:] // DAY)
        self.expires_at.extend([expiry_of(db, self.policy, row) for row in rows])
        self.fingerprint.extend(
            [_repeat_key(i.fingerprint, label.subject) for i, label in zip(items, labels, strict=True)]
        )
        self.features.extend([item.features & text_features.KNOWN for item in items])
        self.voice.extend([_voice(label, item) for label, item in zip(labels, items, strict=True)])
        self.terms.extend([min(len(item.terms) // TERM_BYTES, _MOST_TERMS) for item in items])
        if mentioned := [
            (position, *period)
            for position, (row, item) in enumerate(zip(rows, items, strict=True), first_entry)
            for mention in item.mentions
            for period in dates.periods(mention, to_datetime(row.at))
        ]:
            self._mentioned.extend(mentioned)
        self.trust.extend([label.trust.rank for label in labels])
        self.pinned.extend([row.pinned for row in rows])
        self.profile.weight.extend(
            [UNREAD * self._may_be_profiled(*entry) for entry in zip(rows, labels, items, strict=True)]
        )
        self.promotions += sum(
            row.change > row.seq and label.trust > self.policy.first_trust[label.origin]
            for row, label in zip(rows, labels, strict=True)
        )
        self.first_passage.extend(first_passage + np.cumsum(counts) - counts)
        self.label.extend(labels)
        self.kind.extend(row.kind for row in rows)
        self.source.extend(row.source for row in rows)
        self.thread.extend((row.subject, row.conversation) if row.conversation else None for row in rows)
        self.speaker.extend(item.speaker for item in items)
        self.tags.extend(item.tags for item in items)
        self.metadata.extend(item.metadata for item in items)
        for position, (row, item, label) in enumerate(zip(rows, items, labels, strict=True), first_entry):
            if item.claim:
                self.claims.add(
                    position, label.subject, item.claim, item.fingerprint, endings_of(row.marks), self.policy
                )

        passages = np.array([passage for item in items for passage in item.passages])
        self.owner.extend(np.repeat(np.arange(first_entry, first_entry + len(rows)), counts))
        self.span.extend(passages[:, :2])
        self.length.extend(passages[:, 2])
        distinct = self.postings.add(
            np.frombuffer(b"".join(item.terms for item in items), "<u8"),
            np.repeat(np.arange(first_passage, first_passage + len(passages), dtype=np.int32), passages[:, 2]),
        )
        counted = np.bincount(distinct - first_passage, minlength=len(passages))
        self.variety.extend(np.minimum(np.maximum(counted, 1) / np.maximum(passages[:, 2], 1) / _LEAST_VARIETY, 1) ** 2)
        if self._dimensions:
            packed = b"".join(
                item.vectors if fits else bytes(self._dimensions * len(item.passages))
                for item, fits in zip(items, usable, strict=True)
            )
            vectors = np.frombuffer(packed, np.int8).reshape(-1, self._dimensions)
            self.vectors.extend(vectors)
            self.inverse_norm.extend(_inverse_norms(vectors))
        self._row_bytes += _BYTES_PER_ENTRY * len(rows) + self._dimensions * len(passages) + 24 * len(mentioned)
        self._row_bytes += 12 * len(distinct) + sum(len(i.metadata) + _BYTES_PER_CLAIM * bool(i.claim) for i in items)

    def _may_be_profiled(self, row: Row, label: Label, item: IndexRecord) -> bool:
        is_turn = bool(row.conversation or item.speaker)
        return bool(row.pinned or item.claim) or may_state_standing(self.policy, label, is_turn=is_turn)

    def remove(self, ids: Sequence[str], seqs: Sequence[int]) -> None:
        for entry_id in ids:
            self.damaged.pop(entry_id, None)
        self._mark_dead(np.isin(self.seq.values, seqs))

    def mark_damaged(self, entry_id: str) -> None:
        which = (self.ids.values == entry_id.encode()) & self.alive.values
        if which.any():
            self.damaged[entry_id] = self.label.distinct[self.label.codes[which][0]]
            self._mark_dead(which)

    def _mark_dead(self, which: Mask) -> None:
        self.dead += int(np.count_nonzero(which & self.alive.values))
        self.alive.values[which] = False
        self._unscrubbed = True
        self._changed()

    def scrub(self) -> None:
        """Clear the keywords, vectors and fields that dead rows still have in memory."""
        self.searched.clear()  # also if only the shared entries have changed
        if not self._unscrubbed:
            return
        dead = ~self.alive.values
        dead_passages = dead[self.owner.values]
        self.postings.scrub(dead_passages)
        self.claims.scrub(dead)
        self.profile.scrub(dead)
        self._mentioned.values[dead[self._mentioned.values[:, 0]], 1:] = 0
        self.fingerprint.values[dead] = self.features.values[dead] = self.terms.values[dead] = 0
        if self._dimensions:
            self.vectors.values[dead_passages] = 0
        for column in (self.speaker, self.tags, self.metadata):
            column.scrub(dead)
        self._unscrubbed = False

    def dots(self, query: NDArray[np.int8], passages: Positions | slice) -> Scores:
        """The exact dot product of the query and each given passage. No other vector affects it."""
        vectors = self.vectors.values
        if isinstance(passages, slice):
            return _dots(query, vectors)
        if 4 * len(passages) < len(vectors):
            return _dots(query, vectors.take(passages, axis=0))
        return _dots(query, vectors).take(passages)


def _repeat_key(fingerprint: int, subject: Subject) -> int:
    return hash((fingerprint, subject))


def _scan(query: NDArray[np.int8], vectors: NDArray[np.int8]) -> Scores:
    return np.asarray(simsimd.cdist(query, vectors, "dot", out_dtype="float32"))[0]  # type: ignore[no-any-return]


def _dots(query: NDArray[np.int8], vectors: NDArray[np.int8]) -> Scores:
    threads = vectors.nbytes // _BYTES_PER_THREAD
    if threads < 2 or (threads := min(threads, os.cpu_count() or 1, _MOST_THREADS)) < 2:
        return _scan(query, vectors)
    with ThreadPoolExecutor(threads) as pool:  # SimSIMD's own threads do not survive a fork
        return np.concatenate(list(pool.map(_scan, itertools.repeat(query), np.array_split(vectors, threads))))


def _inverse_norms(vectors: NDArray[np.int8]) -> Scores:
    squares = np.einsum("ij,ij->i", vectors, vectors, dtype=np.int32)
    return np.asarray(1 / np.sqrt(np.maximum(squares, 1)), np.float32)
