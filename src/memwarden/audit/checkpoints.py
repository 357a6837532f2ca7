"""Signed checkpoints. They live in the anchor, out of reach of whoever can edit the database."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from memwarden.audit import events
from memwarden.audit.merkle import Frontier, leaf_hash
from memwarden.model.enums import EventName
from memwarden.model.errors import IntegrityError
from memwarden.model.times import rfc3339, to_datetime
from memwarden.storage.database import NO_LIMIT, Connection
from memwarden.storage.ledger import StoredCheckpoint
from memwarden.storage.storage import Storage
from memwarden.storage.tables import all_tenants
from memwarden.storage.tenant import StoreKeys, TenantDb, rollback_detected

_KIND = "memwarden.checkpoint/1"


class Head(msgspec.Struct, frozen=True):
    """The first `size` events of an epoch."""

    epoch: int
    size: int
    root: str


class Note(Head, frozen=True):
    """The fields of a checkpoint that its signature covers."""

    kind: str
    store: str
    tenant: str
    signed_at: str

    @property
    def head(self) -> Head:
        return Head(self.epoch, self.size, self.root)


def open_note(keys: StoreKeys, note: bytes, signature: bytes) -> Note | None:
    """The note, if this store signed it."""
    return msgspec.json.decode(note, type=Note) if keys.signer.accepts(signature, note) else None


def checked_head(keys: StoreKeys, stored: StoredCheckpoint) -> Head:
    note = open_note(keys, stored.note, stored.signature)
    root = Frontier(stored.size, stored.frontier).root().hex()
    if note is None or (note.tenant, note.head) != (stored.tenant, Head(stored.epoch, stored.size, root)):
        raise IntegrityError(
            f"The anchor's checkpoint of {events.place(stored.tenant, stored.epoch)} is damaged. "
            "Put back a good copy of the anchor's ledger.db."
        )
    return note.head


def export(keys: StoreKeys, stored: StoredCheckpoint) -> dict[str, Any]:
    return {
        "note": stored.note.decode(),
        "signature": stored.signature.hex(),
        "public_key": keys.signer.public_key.hex(),
    }


def holds(db: TenantDb, stored: StoredCheckpoint) -> bool:
    """Does the log still have the checkpoint's last event? Events have random ids, so no other history does."""
    last = events.at_position(db, stored.epoch, stored.size - 1)
    return last is not None and events.has_valid_mac(db, last) and leaf_hash(last.body) == stored.last_leaf


def lost_heads(body: events.Body) -> list[Head]:
    """The checkpoints that a recovery gave up."""
    if body.name != EventName.RECOVER or not body.facts:
        return []
    return msgspec.convert(body.facts.get("lost", []), list[Head])


def _check_reaches(db: TenantDb, latest: StoredCheckpoint) -> None:
    if db.log_epoch == latest.epoch and db.log_size >= latest.size and holds(db, latest):
        return
    # A recovery that committed and stopped before it could sign its new epoch.
    first = events.at_position(db, db.log_epoch, 0) if db.log_epoch > latest.epoch else None
    if first and events.has_valid_mac(db, first):
        named = lost_heads(events.open_body(db, first))
        if holds(db, latest) or checked_head(db.keys, latest) in named:
            return
    raise rollback_detected(f"it lacks {events.place(latest.tenant, latest.epoch, latest.size - 1)}, which was signed")


def following(db: TenantDb, latest: StoredCheckpoint | None, now: int) -> StoredCheckpoint | None:
    """Sign the log as it is now, or return None if `latest` already covers it.

    Only events with a valid MAC are ever signed.
    """
    start = events.start_of(db, db.log_epoch)
    tree = Frontier(start.size, start.frontier)
    if latest:
        _check_reaches(db, latest)
        if latest.epoch == db.log_epoch and latest.size >= start.size:
            tree = Frontier(latest.size, latest.frontier)
    if tree.size == db.log_size:
        return None
    if latest:
        checked_head(db.keys, latest)
    leaf = _extend(db.keys, tree, events.in_epoch(db, db.log_epoch, tree.size))
    if tree.size != db.log_size:
        raise IntegrityError(
            f"The audit log was altered: {events.place(db.tenant, db.log_epoch, tree.size)} is missing or "
            "does not match its MAC. `memwarden recover` records this and begins a new epoch."
        )
    return _signed(db.keys, db.tenant, db.log_epoch, tree, leaf, now)


def _extend(keys: StoreKeys, tree: Frontier, later: Iterable[events.StoredEvent]) -> bytes:
    """Add events up to the first that is missing or altered, and return the last leaf."""
    leaf = b""
    for event in later:
        if event.position != tree.size or not events.is_authentic(keys, event):
            break
        tree.add(leaf := leaf_hash(event.body))
    return leaf


def _signed(keys: StoreKeys, tenant: str, epoch: int, tree: Frontier, leaf: bytes, now: int) -> StoredCheckpoint:
    signed_at = rfc3339(to_datetime(now))
    note = msgspec.json.encode(Note(epoch, tree.size, tree.root().hex(), _KIND, keys.store_id, tenant, signed_at))
    return StoredCheckpoint(tenant, epoch, tree.size, leaf, tree.packed(), note, keys.signer.sign(note))


def _continued(
    keys: StoreKeys,
    head: all_tenants.Head,
    latest: StoredCheckpoint | None,
    log: Iterator[events.StoredEvent],
    now: int,
) -> StoredCheckpoint | None:
    """The checkpoint of a sound log that is given from its last signed event on. None leaves it to `following`."""
    tree = Frontier(0, b"")
    if latest:
        last = next(log)
        if (last.epoch, last.position + 1) != (latest.epoch, latest.size) or not events.is_authentic(keys, last):
            return None
        if leaf_hash(last.body) != latest.last_leaf:
            return None
        if latest.size == head.log_size:
            return latest
        checked_head(keys, latest)
        tree = Frontier(latest.size, latest.frontier)
    leaf = _extend(keys, tree, log)
    return _signed(keys, head.tenant, head.log_epoch, tree, leaf, now) if leaf and tree.size == head.log_size else None


def following_each(
    connection: Connection,
    keys: StoreKeys,
    latest: Mapping[str, StoredCheckpoint],
    only: Collection[str] | None,
    now: int,
) -> list[StoredCheckpoint]:
    """As `following`, for some tenants or all, in two queries. Only an unusual log is then looked at by itself."""
    heads = all_tenants.heads(connection, only)
    left, fresh, places = {*latest, *heads}, [], []
    for tenant, head in heads.items():
        if not head.is_sound:
            continue
        keys.unwrap_tenant_key(tenant, head.version, head.wrapped)  # raises for a key from before a rotation
        if tenant in latest or head.log_size:
            places.append((tenant, head.log_epoch, latest[tenant].size - 1 if tenant in latest else 0))
        else:
            left.remove(tenant)
    found = all_tenants.events_from(connection, places, NO_LIMIT)
    for tenant, log in itertools.groupby(found, lambda event: event.tenant):
        if tenant in left and (new := _continued(keys, heads[tenant], latest.get(tenant), log, now)):
            left.remove(tenant)
            fresh += [] if new is latest.get(tenant) else [new]
    dbs = (TenantDb.enter(connection, keys, tenant, create=False) for tenant in sorted(left))
    return fresh + [new for db in dbs if (new := following(db, latest.get(db.tenant), now))]


def sign(storage: Storage, now: int, only: Collection[str] | None = None) -> None:
    """Bring the checkpoints of some tenants, or of all, up to date. Raises if a log is behind its checkpoint."""
    if only is not None and not only:
        return
    storage.verify_location()
    # The anchor is read before the database, which it only ever trails.
    latest = storage.ledger.latest(only)
    with storage.database.read() as connection:
        fresh = following_each(connection, storage.keys, latest, only, now)
    storage.ledger.advance(fresh)
