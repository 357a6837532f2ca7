"""The audit log's tables: its events, what is kept of dropped ones, and the keys of their details.

Rows come back as they are stored. `audit/events.py` encrypts them, and checks their MACs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memwarden.model import limits
from memwarden.storage.database import NO_LIMIT, Connection, upsert
from memwarden.storage.tables.keyring import Name
from memwarden.storage.tenant import TenantDb


class StoredEvent(NamedTuple):
    """A row of the table events, in column order."""

    tenant: str
    epoch: int
    position: int
    id: str
    ref: bytes | None
    body: bytes
    mac: bytes
    details: bytes


def insert(db: TenantDb, events: Sequence[StoredEvent]) -> None:
    if events:
        db.last_event = events[-1].id
    db.connection.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)", events)


def _select(db: TenantDb, where: str, *arguments: object) -> Iterator[StoredEvent]:
    run = db.connection.stream if "ORDER BY" in where else db.connection.execute
    rows = run(f"SELECT * FROM events WHERE tenant = ? AND {where}", (db.tenant, *arguments))
    return map(StoredEvent._make, rows)


def in_epoch(db: TenantDb, epoch: int, start: int = 0, limit: int = NO_LIMIT) -> Iterator[StoredEvent]:
    return _select(db, "epoch = ? AND position >= ? ORDER BY position LIMIT ?", epoch, start, limit)


def latest_first(db: TenantDb) -> Iterator[StoredEvent]:
    return _select(db, "true ORDER BY epoch DESC, position DESC")


def at_position(db: TenantDb, epoch: int, position: int) -> StoredEvent | None:
    found = list(_select(db, "epoch = ? AND position = ?", epoch, position))
    return found[0] if found else None


def page_after(db: TenantDb, epoch: int, position: int) -> list[StoredEvent]:
    where = "(epoch, position) > (?, ?) ORDER BY epoch, position LIMIT ?"
    return list(_select(db, where, epoch, position, limits.PAGE_ROWS))


def before(db: TenantDb, epoch: int, position: int, limit: int) -> list[StoredEvent]:
    """The events that precede a position, latest first."""
    where = "tenant = ? AND (epoch, position) < (?, ?) ORDER BY epoch DESC, position DESC LIMIT ?"
    rows = db.connection.execute(f"SELECT * FROM events WHERE {where}", (db.tenant, epoch, position, limit))
    return list(map(StoredEvent._make, rows))


def with_id(db: TenantDb, event_id: str) -> list[StoredEvent]:
    return list(_select(db, "id = ?", event_id))


def with_ref(db: TenantDb, ref: str) -> list[StoredEvent]:
    return sorted(_select(db, "ref = ?", db.keyring.find(Name.REF, ref)))


def epochs(db: TenantDb) -> list[int]:
    sql = "SELECT DISTINCT epoch FROM events WHERE tenant = ? ORDER BY epoch"
    return [epoch for (epoch,) in db.connection.execute(sql, (db.tenant,))]


def body_at(connection: Connection, tenant: str, epoch: int, position: int) -> bytes | None:
    """An event's body, read without the tenant's keys. None if the event is missing or its body is not bytes."""
    sql = "SELECT body FROM events WHERE tenant = ? AND epoch = ? AND position = ?"
    row = connection.execute(sql, (tenant, epoch, position)).fetchone()
    return row[0] if row and type(row[0]) is bytes else None


def encrypted_start(db: TenantDb, epoch: int) -> bytes | None:
    """What stands in for the epoch's dropped events, or None if none were dropped."""
    sql = "SELECT sealed FROM log_starts WHERE tenant = ? AND epoch = ?"
    row = db.connection.execute(sql, (db.tenant, epoch)).fetchone()
    return (row[0] or b"") if row else None  # a damaged row must fail to decrypt, not look absent


def save_encrypted_start(db: TenantDb, epoch: int, encrypted: bytes) -> None:
    db.connection.execute(upsert("log_starts", "tenant, epoch", "sealed"), (db.tenant, epoch, encrypted))


def delete_before(db: TenantDb, epoch: int, position: int) -> int:
    """Delete the epoch's events before a position, and return their number."""
    sql = "DELETE FROM events WHERE tenant = ? AND epoch = ? AND position < ?"
    return db.connection.execute(sql, (db.tenant, epoch, position)).rowcount


def detail_key_periods(db: TenantDb) -> list[int]:
    sql = "SELECT DISTINCT period FROM detail_keys WHERE tenant = ?"
    return [period for (period,) in db.connection.execute(sql, (db.tenant,))]


def delete_detail_keys(db: TenantDb, period: int) -> None:
    db.connection.execute("DELETE FROM detail_keys WHERE tenant = ? AND period = ?", (db.tenant, period))
