"""The in-memory index of one subject's entries, or of a whole tenant's. It holds no text.

Rows are only added. An entry that changes is marked dead, and added again if it still exists.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memwarden.model.endings import endings_of
from memwarden.model.enums import State, Subject
from memwarden.model.errors import IntegrityError
from memwarden.model.label import Label
from memwarden.model.statement import Topic
from memwarden.model.times import DAY, NEVER, to_datetime
from memwarden.policy.policy import Policy
from memwarden.retrieval import dates, index_record, label_facts, text_features
from memwarden.retrieval.claims import Claims, node_of
from memwarden.retrieval.columns import CodedColumn, GrowingArray, Mask
from memwarden.retrieval.index_record import IndexRecord
from memwarden.retrieval.label_facts import Voice
from memwarden.retrieval.postings import Postings
from memwarden.retrieval.profile_facts import UNREAD, ProfileColumn
from memwarden.retrieval.vectors import Vectors
from memwarden.storage.tables import deferred, entries
from memwarden.storage.tables.entries import EncryptedEntry, Page, Row
from memwarden.storage.tables.expiry import expiry_of
from memwarden.storage.tenant import TenantDb

_BYTES_PER_ENTRY = 160  # the columns below, for the memory cap
_BYTES_PER_CLAIM = 800
_BYTES_PER_POSITION = 150
_MOST_TERMS = 10_000
_LEAST_VARIETY = 0.67  # ordinary text repeats fewer than a third of its keywords
_BYTES_EMPTY = 8_192
_INDEXED = frozenset((State.ACTIVE.value, State.CANDIDATE.value))
_stated = operator.attrgetter(
    "subject", "class_id", "classification", "origin", "trust", "scope", "state", "superseded_by"
)
_row_numbers = operator.attrgetter("seq", "change", "at", "created_at", "expires_at", "pinned")
_item_numbers = operator.attrgetter("fingerprint", "features")
_versions = itertools.count()


def _table(rows: Iterable[tuple[int, ...]], count: int) -> NDArray[np.int64]:
    return np.fromiter(itertools.chain.from_iterable(rows), np.int64).reshape(count, -1)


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
        self._label_codes: dict[Hashable, int] = {}
        self._by_label = GrowingArray(label_facts.FACTS)
        self._by_label.extend(np.zeros(1, label_facts.FACTS))  # for code 0, which no entry has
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
        self.vectors = Vectors(self._dimensions)
        self.postings = Postings()

    def __len__(self) -> int:
        return len(self.seq.values)

    @property
    def nbytes(self) -> int:
        size = self._row_bytes + _BYTES_PER_POSITION * self._located + self.profile.nbytes
        size += self._mentioned.values.nbytes + self.vectors.nbytes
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
        same = (self.fingerprint.values == fingerprint ^ hash(subject)) & self.alive.values
        return [self.id_at(position) for position in np.flatnonzero(same).tolist()]

    def add(self, db: TenantDb, page: Page) -> None:
        """Decrypt the rows' index records and append them. A row that fails its checks is listed in `damaged`."""
        self._changed()
        if not _INDEXED.issuperset(page.columns.state):
            kept = [
                fields
                for place, (fields, state) in enumerate(zip(page.fields, page.columns.state, strict=True))
                if state in _INDEXED or not entries.has_valid_mac(db, page[place].row)
            ]
            if not kept:
                return
            page = Page(kept)
        codes: list[int] = []
        for _, alike in itertools.groupby(zip(*_stated(page.columns), strict=True)):
            codes += [self._label(db, page[len(codes)].row)] * len(list(alike))
        records = entries.decrypt_page(db, page, "material") if all(codes) else None
        if records is None:
            opened = [self._open_alone(db, page[place], code) for place, code in enumerate(codes)]
            if not (records := list(filter(None, opened))):
                return
            page, codes = Page(list(itertools.compress(page.fields, opened))), list(itertools.compress(codes, opened))
        self._append(db, page, codes, list(map(index_record.decode, records)))

    def _open_alone(self, db: TenantDb, encrypted: EncryptedEntry, code: int) -> bytes | None:
        try:
            record = entries.decrypt_part(db, encrypted, "material") if code else None
        except IntegrityError:
            record = None
        if record is None:
            self.damaged[encrypted.row.id] = self.label.distinct[code]
        return record

    def _changed(self) -> None:
        self.version = next(_versions)
        self.searched.clear()

    def _label(self, db: TenantDb, row: Row) -> int:
        """The code of the label that the row states, or 0 if it states none that makes sense."""
        key = _stated(row)[:-1], row.superseded_by is None
        if (code := self._label_codes.get(key)) is None:
            try:
                label = entries.unverified_label(db, row, NEVER)
            except IntegrityError:  # the row is listed as damaged
                return 0
            if (code := self.label.code_of(label)) == len(self._by_label.values):
                self._by_label.extend([label_facts.of(label, self.policy)])
            self._label_codes[key] = code
        return code

    def _append(self, db: TenantDb, page: Page, codes: list[int], items: list[IndexRecord]) -> None:
        first, count, rows = len(self), len(page), page.columns
        self.label.extend_by_codes(codes)
        facts = self._by_label.values.take(self.label.codes[first:])
        seq, change, at, created_at, expires_at, pinned = _table(_row_numbers(rows), 6)
        fingerprint, features = _table(map(_item_numbers, items), count).T
        self.ids.extend(rows.id)
        self.alive.extend(np.ones(count, np.bool_))
        self.embedded.extend([item.embedder == self.model for item in items] if self.model else [False] * count)
        self.deferred.extend(np.zeros(count, np.bool_))
        for place in itertools.compress(range(count), rows.marks):
            self.deferred.values[first + place] = bool(deferred.mark_of(page[place].row))
        self.seq.extend(seq)
        self.at.extend(at)
        self.day.extend(at // DAY)
        expires_at = np.minimum(expires_at, created_at + np.minimum(facts["lifetime"], NEVER - created_at))
        for place in (facts["lifetime"] == label_facts.DEPENDS).nonzero()[0].tolist():
            expires_at[place] = expiry_of(db, self.policy, page[place].row)
        self.expires_at.extend(expires_at)
        self.fingerprint.extend(fingerprint ^ facts["subject"])
        self.features.extend(features & text_features.KNOWN)
        self.trust.extend(facts["trust"])
        self.pinned.extend(pinned)
        self.promotions += int(np.count_nonzero((change > seq) & facts["is_promoted"]))
        self.kind.extend(rows.kind)
        self.source.extend(rows.source)
        self.thread.extend([pair if pair[1] else None for pair in zip(rows.subject, rows.conversation, strict=True)])
        self.speaker.extend(speakers := [item.speaker or None for item in items])
        self.tags.extend([item.tags for item in items])
        self.metadata.extend(metadata := [item.metadata for item in items])

        voice, is_turn = facts["voice"], (self.thread.codes[first:] | self.speaker.codes[first:]) > 0
        for speaker in set(speakers):
            if speaker and speaker.lower() == "assistant":
                theirs = self.speaker.codes[first:] == self.speaker.code_of(speaker)
                voice[theirs & (voice == Voice.AGENT.value)] = Voice.ASSISTANT
        may_be_profiled = np.where(is_turn, facts["turn_may_stand"], facts["note_may_stand"]) | (pinned != 0)
        for place, said in [(place, item.claim) for place, item in enumerate(items) if item.claim]:
            voice[place], may_be_profiled[place] = Voice.OTHER, True
            subject = self.label.distinct[codes[place]].subject  # type: ignore[union-attr]
            endings = endings_of(rows.marks[place])
            self.claims.add(first + place, subject, said, items[place].fingerprint, endings, self.policy)
            self._row_bytes += _BYTES_PER_CLAIM
        self.voice.extend(voice)
        self.profile.weight.extend(may_be_profiled * UNREAD)
        self._row_bytes += _BYTES_PER_ENTRY * count + sum(map(len, metadata))
        self._append_mentions(first, rows.at, items)
        self._append_passages(first, items)

    def _append_mentions(self, first: int, at: Sequence[int], items: list[IndexRecord]) -> None:
        said = [(place, (mention, at[place] // DAY)) for place, item in enumerate(items) for mention in item.mentions]
        periods = {key: dates.periods(key[0], to_datetime(key[1] * DAY)) for key in {key for _, key in said}}
        if mentioned := [(first + place, *period) for place, key in said for period in periods[key]]:
            self._mentioned.extend(mentioned)

    def _append_passages(self, first: int, items: list[IndexRecord]) -> None:
        first_passage, nested = len(self.owner.values), [item.passages for item in items]
        counts = np.fromiter(map(len, nested), np.intp, len(items))
        starts, count = counts.cumsum() - counts, sum(map(len, nested))
        passages = _table(itertools.chain.from_iterable(nested), count).T
        lengths = passages[2]
        self.first_passage.extend(first_passage + starts)
        self.terms.extend(np.minimum(np.add.reduceat(lengths, starts), _MOST_TERMS))
        self.owner.extend(np.arange(first, first + len(items)).repeat(counts))
        self.span.extend(passages[:2].T)
        self.length.extend(lengths)
        distinct = self.postings.add(
            np.frombuffer(b"".join([item.terms for item in items]), "<u8"),
            np.arange(first_passage, first_passage + count, dtype=np.int32).repeat(lengths),
        )
        counted = np.bincount(distinct - first_passage, minlength=count)
        self.variety.extend(np.minimum(np.maximum(counted, 1) / np.maximum(lengths, 1) / _LEAST_VARIETY, 1) ** 2)
        if size := self._dimensions:
            own = [item.vectors if item.embedder == self.model else bytes(size * len(item.passages)) for item in items]
            self.vectors.extend(np.frombuffer(b"".join(own), np.int8).reshape(-1, size))
        self._row_bytes += 12 * len(distinct)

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
        self._changed()
        self.dead += int(np.count_nonzero(which & self.alive.values))
        self.alive.values[which] = False
        self._unscrubbed = True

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
            self.vectors.scrub(dead_passages)
        for column in (self.speaker, self.tags, self.metadata):
            column.scrub(dead)
        self._unscrubbed = False
