"""Caches the in-memory search indexes (partitions), keeps them in step with the database, and caps their memory."""

from __future__ import annotations

import itertools
import os
import threading
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from memwarden.model import limits, pacing
from memwarden.model.enums import ANY, SHARED, Subject
from memwarden.model.errors import IntegrityError, InvalidInput
from memwarden.policy.policy import Policy
from memwarden.retrieval.partition import Partition
from memwarden.storage.database import NO_LIMIT
from memwarden.storage.tables import entries, preload
from memwarden.storage.tables.entries import EncryptedEntry, Page
from memwarden.storage.tables.keyring import Name
from memwarden.storage.tenant import TenantDb, rollback_detected

T = TypeVar("T")
Read = Callable[[str], AbstractContextManager[TenantDb]]  # begins a snapshot of a tenant

_CHUNK_ROWS = 1_024
_DEAD_ROWS_KEPT = 1_024
_CHANGES_READ_AHEAD = 256
_ROWS_UNDER_LOCK = 1_000  # a larger partition is built while the tenant's other callers go on
_may_interrupt = ContextVar("may_interrupt", default=False)


class _NotLoaded(Exception):
    """Takes a search out of its lock and its snapshot, so that `Cache.searching` can build what it lacks."""

    def __init__(self, subject: Subject, large: list[Subject], policy: Policy, model: str | None) -> None:
        super().__init__()
        self.subject, self.large, self.policy, self.model = subject, large, policy, model


def _chunks(db: TenantDb, found: Iterable[EncryptedEntry]) -> Iterator[list[EncryptedEntry]]:
    rest = iter(found)
    while chunk := list(itertools.islice(rest, _CHUNK_ROWS)):
        preload.names_of(db, (encrypted.row for encrypted in chunk))
        yield chunk
        if len(chunk) == _CHUNK_ROWS:
            pacing.give_way()


def _announced(lock: threading.Lock) -> threading.Lock:
    """For a `with` statement that may have to wait."""
    if lock.locked():
        pacing.before_waiting()
    return lock


class TenantIndex:
    """One tenant's partitions, by subject.

    Use it only inside `Cache.tenant`, which locks it, and with a database snapshot that began after the lock was taken.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.partitions: dict[Subject, Partition] = {}
        self.touched: list[Subject] = []
        self.written: set[Subject] = set()  # by this process since the last refresh; a hint, changed without the lock
        self._change = 0
        self._removals = 0
        self._loaded: dict[bytes, Subject] = {}  # by pseudonym, as an erased subject's name can no longer be looked up

    def refresh(self, db: TenantDb) -> None:
        """Apply what any process has written or changed."""
        if db.change < self._change:
            raise rollback_detected("its change counter went backwards while it was open")
        self.written.clear()
        if (db.change, db.removals) != self.counters and self.partitions:
            try:
                self._remove(db)
                most = _CHANGES_READ_AHEAD if db.change - self._change <= _CHANGES_READ_AHEAD else NO_LIMIT
                self._apply(db, entries.altered_since(db, self._change, most), replacing=True)
                self._apply(db, entries.scan(db, "material", ANY, after=self._change, limit=most), replacing=False)
            except BaseException:
                self.partitions.clear()  # half of an update must not be applied twice
                raise
        self._change, self._removals = db.change, db.removals

    @property
    def counters(self) -> tuple[int, int]:
        """The tenant's changes and removals that it reflects."""
        return self._change, self._removals

    def read_ahead(self, db: TenantDb) -> None:
        """The queries of a `refresh` that has little to apply."""
        if self.partitions:
            list(entries.altered_since(db, self._change, _CHANGES_READ_AHEAD))
            list(entries.scan(db, "material", ANY, after=self._change, limit=_CHANGES_READ_AHEAD))

    def loaded(self, db: TenantDb, subject: Subject, policy: Policy, model: str | None) -> list[Partition] | None:
        """As `load`, but as they are. None if one is missing, or is known to be out of date."""
        subjects = searched(subject)
        is_behind = db.change > self._change if subject is ANY else not self.written.isdisjoint(subjects)
        found = [self.partitions[own] for own in subjects if self.has(own, policy, model)]
        if is_behind or db.removals != self._removals or len(found) < len(subjects):
            return None
        self.touched += subjects
        return found

    def _remove(self, db: TenantDb) -> None:
        removed = db.removed_since(self._removals) if db.removals != self._removals else []
        if removed is None:
            self.partitions.clear()
        routed: dict[Subject, list[tuple[bytes, int, str]]] = defaultdict(list)
        for row in removed or ():
            routed[ANY].append(row)
            routed[self._subject(db, row[0])].append(row)
        for subject, rows in routed.items():
            if (partition := self.partitions.get(subject)) is not None:
                partition.remove([row[2] for row in rows], [row[1] for row in rows])
                self._drop_if_mostly_dead(subject, partition)

    def _subject(self, db: TenantDb, token: bytes) -> Subject:
        """The subject that a pseudonym stands for. For an erased subject, drop its partition and return ""."""
        name = db.keyring.known_name(token) if token else SHARED
        if name is None:
            self.touched.append(gone := self._loaded.pop(token, ""))
            self.partitions.pop(gone, None)
        elif name in self.partitions:
            self._loaded[token] = name
        return name or ""

    def _drop_if_mostly_dead(self, subject: Subject, partition: Partition) -> None:
        self.touched.append(subject)
        if partition.dead > max(_DEAD_ROWS_KEPT, len(partition) // 2):
            del self.partitions[subject]

    def _apply(self, db: TenantDb, found: Iterable[EncryptedEntry], *, replacing: bool) -> None:
        for chunk in _chunks(db, found):
            routed: dict[Subject, list[EncryptedEntry]] = defaultdict(list, {ANY: chunk})
            for encrypted in chunk:
                try:
                    routed[self._subject(db, encrypted.row.subject)].append(encrypted)
                except IntegrityError:  # its subject is unknown; a full reload finds and reports the row
                    self.partitions.clear()
            for subject, own in routed.items():
                if (partition := self.partitions.get(subject)) is None:
                    continue
                if replacing:
                    partition.remove([encrypted.row.id for encrypted in own], [encrypted.row.seq for encrypted in own])
                partition.add(db, Page.of(own))
                self._drop_if_mostly_dead(subject, partition)

    def load(self, db: TenantDb, subject: Subject, policy: Policy, model: str | None) -> list[Partition]:
        """The partitions that a recall about the subject searches, brought up to date.

        If `model` is None, vectors are not needed, so a partition that was built for any model will do.
        """
        self.refresh(db)
        subjects = searched(subject)
        self.touched += subjects
        if missing := [own for own in subjects if not self.has(own, policy, model)]:
            for own in missing:
                self.partitions.pop(own, None)
            if _may_interrupt.get() and (large := [own for own in missing if _is_large(db, own)]):
                raise _NotLoaded(subject, large, policy, model)
            for own in missing:
                self.build(db, own, policy, model)
        return [self.partitions[own] for own in subjects]

    def has(self, subject: Subject, policy: Policy, model: str | None) -> bool:
        partition = self.partitions.get(subject)
        return partition is not None and partition.policy is policy and model in (None, partition.model)

    def build(self, db: TenantDb, subject: Subject, policy: Policy, model: str | None) -> None:
        """In the snapshot of the last `refresh`."""
        partition = Partition(subject, policy, model)
        for page in entries.scan_pages(db, "material", subject, _CHUNK_ROWS):
            preload.names_of(db, (page[place].row for place in range(len(page))))
            partition.add(db, page)
            if len(page) == _CHUNK_ROWS:
                pacing.give_way()
        self.partitions[subject] = partition
        if isinstance(subject, str) and (token := db.keyring.find(Name.SUBJECT, subject)):
            self._loaded[token] = subject

    def adopt(self, db: TenantDb, other: TenantIndex) -> None:
        """Take over the partitions of an index that was built in an earlier snapshot."""
        self.refresh(db)
        other.refresh(db)
        for partition in other.partitions.values():
            partition.scrub()  # upkeep may have come and gone since an erasure
        self._loaded |= other._loaded
        self.partitions |= other.partitions


def _is_large(db: TenantDb, subject: Subject) -> bool:
    return db.change > _ROWS_UNDER_LOCK and entries.has_more_than(db, subject, _ROWS_UNDER_LOCK)


def searched(subject: Subject) -> list[Subject]:
    """The subjects that a recall searches: a named subject comes with the shared entries."""
    return [subject, SHARED] if isinstance(subject, str) else [subject]


class Cache:
    """Every tenant's index. Above MEMWARDEN_CACHE_MIB, it evicts the least recently used partitions."""

    def __init__(self) -> None:
        setting = os.environ.get("MEMWARDEN_CACHE_MIB", "").strip() or str(limits.CACHE_MIB)
        if not setting.isdecimal():
            raise InvalidInput("MEMWARDEN_CACHE_MIB: expected a whole number of mebibytes.")
        self._cap = int(setting) * limits.MIB
        self._lock = threading.Lock()
        self._tenants: dict[str, TenantIndex] = {}
        self._sizes: OrderedDict[tuple[str, Subject], int] = OrderedDict()  # least recently used first
        self._building = weakref.WeakValueDictionary[tuple[str, Subject], threading.Lock]()
        self.nbytes = 0

    def tenants(self) -> list[str]:
        with self._lock:
            return [tenant for tenant, index in self._tenants.items() if index.partitions]

    def note_written(self, tenant: str, subjects: Iterable[Subject]) -> None:
        if (index := self._tenants.get(tenant)) and index.partitions:
            index.written.update(subject for subject in subjects if subject in index.partitions)

    @contextmanager
    def tenant(self, tenant: str) -> Iterator[TenantIndex]:
        with self._lock:
            index = self._tenants.setdefault(tenant, TenantIndex())
        with _announced(index.lock):
            try:
                yield index
            finally:
                self._account(tenant, index)

    def searching(self, tenant: str, read: Read, search: Callable[[], T]) -> T:
        """Run a function that calls `TenantIndex.load`. If that lacks a large partition, build it and run it again.

        Meanwhile this holds no lock of the tenant's, and other callers that lack the same partition hold no snapshot.
        """
        token = _may_interrupt.set(True)
        try:
            return search()
        except _NotLoaded as missing:
            asked, large, policy, model = missing.subject, missing.large, missing.policy, missing.model
        finally:
            _may_interrupt.reset(token)
        for subject in large:
            with self._lock:
                index = self._tenants.setdefault(tenant, TenantIndex())
                building = self._building.setdefault((tenant, subject), threading.Lock())
            with _announced(building):
                if index.has(subject, policy, model):
                    continue
                built = TenantIndex()
                with read(tenant) as db:
                    built.refresh(db)
                    built.build(db, subject, policy, model)
                with read(tenant) as db:  # so that little is left to apply under the lock
                    built.refresh(db)
                with self.tenant(tenant) as index, read(tenant) as db:
                    index.touched += searched(asked)
                    index.adopt(db, built)
        return search()  # which builds under the lock what has been evicted or outdated since, and so always ends

    def _account(self, tenant: str, index: TenantIndex) -> None:
        """Evict down to the cap, but never what was just used: a partition larger than the cap still has to serve."""
        touched = {(tenant, subject): index.partitions.get(subject) for subject in index.touched}
        index.touched.clear()
        with self._lock:
            try:
                for key, partition in touched.items():
                    self.nbytes -= self._sizes.pop(key, 0)
                    if partition is not None:
                        self._sizes[key] = size = partition.nbytes
                        self.nbytes += size
                while touched and self.nbytes > self._cap and self._sizes:
                    key = next(iter(self._sizes))
                    if key in touched or not self._evict(key, index):
                        return
            except BaseException:  # an interrupt can leave `nbytes` different from the sum of the sizes
                self.nbytes = sum(self._sizes.values())
                raise

    def _evict(self, key: tuple[str, Subject], locked: TenantIndex) -> bool:
        other, taken = self._tenants.get(key[0], locked), list[bool]()  # after `clear`, it may be gone
        try:
            if other is not locked:
                taken.extend(map(other.lock.acquire, [False]))  # one built-in call, which no interrupt can split
                if not taken[0]:
                    return False
            if key[0] in self._tenants:
                other.partitions.pop(key[1], None)
            self.nbytes -= self._sizes.pop(key)
            return True
        finally:
            if taken == [True]:
                other.lock.release()

    def clear(self) -> None:
        with self._lock:
            self._tenants.clear()
            self._sizes.clear()
            self.nbytes = 0
