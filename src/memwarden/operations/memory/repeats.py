"""Finds an entry's repeats: the entries that recall collapses into one hit with it, for this caller."""

from __future__ import annotations

from typing import NamedTuple

from memwarden.contract.views import View
from memwarden.engine import reader
from memwarden.engine.searching import uses_index
from memwarden.engine.transaction import Call, Transaction
from memwarden.model.endings import endings_of
from memwarden.model.errors import IntegrityError
from memwarden.model.label import Label
from memwarden.model.times import EARLIEST, NEVER
from memwarden.policy.policy import Action
from memwarden.retrieval.filters import Filter
from memwarden.storage.tables import entries
from memwarden.storage.tables.entries import EncryptedEntry

A_REPEAT = "a repeat of the entry"  # what an error about one begins with


class Leads(NamedTuple):
    """The entries that the index took for repeats, and the tenant's change counter at that moment."""

    ids: list[str]
    change: int
    where: Filter  # as in the recall that showed the hit


class _Current(NamedTuple):
    label: Label
    fingerprint: int
    valid_from: int
    valid_until: int


def _current(tx: Transaction, encrypted: EncryptedEntry | None) -> _Current | None:
    """Of an entry, with its index record, that recall could show to the caller."""
    try:
        if (found := reader.read(tx, encrypted, View.AGENT)) is None:
            return None
        label, indexed = found.label, reader.internal_index_record(tx.db, found.encrypted)
    except IntegrityError:  # recall leaves it out too, and says so
        return None
    start, end = (indexed.claim.valid_from, indexed.claim.valid_until) if indexed.claim else (None, None)
    end = min(NEVER if end is None else end, endings_of(found.row.marks).ended_at)
    return _Current(label, indexed.fingerprint, EARLIEST if start is None else start, end)


def _passes(tx: Transaction, entry_id: str, where: Filter) -> bool:
    try:
        return where.accepts(reader.find(tx, entry_id).entry())
    except IntegrityError:  # as above
        return False


@uses_index
def search(call: Call, entry_id: str, where: Filter) -> Leads:
    """Ask the index before the write begins, so that loading it holds up no writer."""
    with call.runtime.cache.tenant(call.tenant) as index, call.read() as tx:
        own = _current(tx, entries.fetch(tx.db, entry_id, "material"))
        if own is None:
            return Leads([], 0, where)  # if it is current by the time of the write, all its subject's entries are tried
        tx.authorise(Action.MUTATE)
        partition = index.load(tx.db, own.label.subject, tx.policy, None)[0]
        return Leads(partition.with_fingerprint(own.fingerprint, own.label.subject), tx.db.change, where)


def find(tx: Transaction, entry_id: str, leads: Leads) -> list[str]:
    """Oldest first. The index only proposes: the reader decides again, also on what changed since the search."""
    db = tx.db
    own = _current(tx, entries.fetch(db, entry_id, "material"))
    if own is None:
        return []
    # Claims are one hit only at a time when both hold: now, or else the nearest time at which this one does.
    moment = min(max(tx.now, own.valid_from), own.valid_until - 1)
    ids = {*leads.ids, *entries.ids_altered_since(db, leads.change)}
    ids.update(encrypted.row.id for encrypted in entries.scan(db, "material", own.label.subject, after=leads.change))
    rows = [
        encrypted.row
        for other_id in ids - {entry_id}
        if (encrypted := entries.fetch(db, other_id, "material"))
        and (other := _current(tx, encrypted))
        and (other.label.subject, other.fingerprint) == (own.label.subject, own.fingerprint)
        and other.valid_from <= moment < other.valid_until
        and _passes(tx, other_id, leads.where)
    ]
    return [row.id for row in sorted(rows, key=entries.written_order)]
