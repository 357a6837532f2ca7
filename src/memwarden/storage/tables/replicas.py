"""What sync keeps: on the service, its replicas and their revisions; on a replica, its link and its copies.

These tables hold ids, counters, times and keyed tags.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from memwarden.storage.tables import entries
from memwarden.storage.tables.keyring import Name
from memwarden.storage.tenant import TenantDb


class Replica(NamedTuple):
    id: str
    owner: bytes  # a keyed tag of its principal's name
    lease: int  # the length of its longest lease
    lease_until: int
    synced_at: int
    position: int  # in the journal, up to which it has acknowledged
    owing: str = "[]"  # JSON: the earlier lines whose erasure it has not finished


class Link(NamedTuple):
    service: str
    run: str  # of the one sync that may go on
    leased_at: int
    lease_until: int
    erased_to: int  # this and the next are positions in the service's journal
    synced_to: int
    synced_at: int  # by the service's clock


class Copy(NamedTuple):
    """An entry that the service has, as it stood on the replica after its last sync."""

    id: str
    stamp: bytes = b""  # empty if it must be fetched
    change: int = 0
    pinned: int = 0


def _save(db: TenantDb, table: str, key: str, fields: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> None:
    changes = ", ".join(f"{name} = excluded.{name}" for name in fields if name != "id")
    sql = f"INSERT INTO {table} VALUES (?{', ?' * len(fields)}) ON CONFLICT ({key}) DO UPDATE SET {changes}"
    db.connection.executemany(sql, [(db.tenant, *row) for row in rows])


def replicas(db: TenantDb) -> list[Replica]:
    rows = db.connection.execute("SELECT * FROM replicas WHERE tenant = ? ORDER BY id", (db.tenant,))
    return [Replica._make(row[1:]) for row in rows]


def replica(db: TenantDb, replica_id: str) -> Replica | None:
    sql = "SELECT * FROM replicas WHERE tenant = ? AND id = ?"
    row = db.connection.execute(sql, (db.tenant, replica_id)).fetchone()
    return Replica._make(row[1:]) if row else None


def save_replica(db: TenantDb, known: Replica) -> None:
    _save(db, "replicas", "tenant, id", Replica._fields, [known])


def drop_replica(db: TenantDb, replica_id: str) -> None:
    db.connection.execute("DELETE FROM replicas WHERE tenant = ? AND id = ?", (db.tenant, replica_id))


def journal_position(db: TenantDb) -> int:
    db.take_last_steps()
    return int(db.connection.execute("SELECT coalesce(max(seq), 0) FROM journal").fetchone()[0])


def entries_after(db: TenantDb, after: str, subject: str | None) -> Iterator[entries.EncryptedEntry]:
    """The active entries in the order of their ids: all, or one subject's and the shared ones."""
    own = db.keyring.find(Name.SUBJECT, subject) if subject else None
    where, tokens = (" AND subject IN (?, ?)", (own or b"", b"")) if subject else ("", ())
    index = "entries_by_subject" if subject else "entries_by_id"
    sql = f"SELECT id FROM entries INDEXED BY {index} WHERE tenant = ? AND id > ? AND state = 'active'{where}"
    while ids := [
        entry_id for (entry_id,) in db.connection.execute(f"{sql} ORDER BY id LIMIT 1000", (db.tenant, after, *tokens))
    ]:
        found = {encrypted.row.id: encrypted for encrypted in entries.fetch_many(db, ids)}
        yield from (found[entry_id] for entry_id in ids if entry_id in found)
        after = ids[-1]


def vector(db: TenantDb, entry_id: str) -> tuple[int, dict[str, int]] | None:
    """The version and version vector of an entry that a replica sent."""
    sql = "SELECT version, vector FROM revisions WHERE tenant = ? AND id = ?"
    row = db.connection.execute(sql, (db.tenant, entry_id)).fetchone()
    return (row[0], json.loads(row[1])) if row else None


def save_vector(db: TenantDb, entry_id: str, version: int, counts: dict[str, int], now: int) -> None:
    fields = ("id", "version", "vector", "at")
    _save(db, "revisions", "tenant, id", fields, [(entry_id, version, json.dumps(counts), now)])


def drop_vectors(db: TenantDb, before: int) -> None:
    gone = "NOT EXISTS (SELECT 1 FROM entries e WHERE e.tenant = revisions.tenant AND e.id = revisions.id)"
    db.connection.execute(f"DELETE FROM revisions WHERE tenant = ? AND at < ? AND {gone}", (db.tenant, before))


def link(db: TenantDb) -> Link | None:
    row = db.connection.execute("SELECT * FROM sync_links WHERE tenant = ?", (db.tenant,)).fetchone()
    return Link._make(row[1:]) if row else None


def save_link(db: TenantDb, current: Link) -> None:
    _save(db, "sync_links", "tenant", Link._fields, [current])


def copies(db: TenantDb) -> dict[str, Copy]:
    rows = db.connection.execute("SELECT * FROM sync_copies WHERE tenant = ?", (db.tenant,))
    return {row[1]: Copy._make(row[1:]) for row in rows}


def copy(db: TenantDb, entry_id: str) -> Copy | None:
    sql = "SELECT * FROM sync_copies WHERE tenant = ? AND id = ?"
    row = db.connection.execute(sql, (db.tenant, entry_id)).fetchone()
    return Copy._make(row[1:]) if row else None


def save_copies(db: TenantDb, changed: Iterable[Copy]) -> None:
    _save(db, "sync_copies", "tenant, id", Copy._fields, changed)


def drop_copies(db: TenantDb, ids: Iterable[str]) -> None:
    sql = "DELETE FROM sync_copies WHERE tenant = ? AND id = ?"
    db.connection.executemany(sql, [(db.tenant, entry_id) for entry_id in ids])


def drop_requests(db: TenantDb, ids: Iterable[str]) -> None:
    sql = "DELETE FROM requests WHERE tenant = ? AND id = ?"
    db.connection.executemany(sql, [(db.tenant, request_id) for request_id in ids])
