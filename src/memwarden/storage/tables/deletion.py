"""The statements that delete an entry's key, bodies and row, and a subject's names. `engine/purge.py` decides when."""

from __future__ import annotations

from collections.abc import Sequence

from memwarden.storage.tables.entries import Row
from memwarden.storage.tenant import TenantDb


def _for_each(db: TenantDb, sql: str, rows: Sequence[Row]) -> None:
    db.connection.executemany(sql, [(db.tenant, row.id) for row in rows])


def delete_keys_and_bodies(db: TenantDb, rows: Sequence[Row]) -> None:
    _for_each(db, "DELETE FROM entry_keys WHERE tenant = ? AND id = ?", rows)
    delete_bodies(db, rows)


def delete_bodies(db: TenantDb, rows: Sequence[Row]) -> None:
    _for_each(db, "DELETE FROM bodies WHERE tenant = ? AND id = ?", rows)


def delete_idempotency_keys(db: TenantDb, rows: Sequence[Row]) -> None:
    _for_each(db, "DELETE FROM write_keys INDEXED BY write_keys_by_entry WHERE tenant = ? AND entry = ?", rows)


def delete_rows(db: TenantDb, rows: Sequence[Row], now: int) -> None:
    """With their links. A purged row that stayed only as their parent becomes due, so that the sweep removes it."""
    derived = [row for row in rows if row.kind == "claim" or row.supersedes]
    sql = (
        "UPDATE entries INDEXED BY entries_by_id SET due_at = ?3 WHERE tenant = ?1 AND state = 'purged' "
        "AND id IN (SELECT parent FROM lineage INDEXED BY lineage_by_child WHERE tenant = ?1 AND child = ?2)"
    )
    db.connection.executemany(sql, [(db.tenant, row.id, now) for row in derived])
    _for_each(db, "DELETE FROM lineage INDEXED BY lineage_by_child WHERE tenant = ? AND child = ?", derived)
    db.connection.executemany(
        "DELETE FROM entries WHERE tenant = ? AND seq = ?", [(db.tenant, row.seq) for row in rows]
    )


def delete_audit_detail_keys(db: TenantDb, subject: bytes | None) -> None:
    """Of one subject's events, or with None of the whole tenant's."""
    where, own = ("true", ()) if subject is None else ("subject = ?", (subject,))
    db.connection.execute(f"DELETE FROM detail_keys WHERE tenant = ? AND {where}", (db.tenant, *own))


def delete_subject_names(db: TenantDb, subject: bytes | None) -> None:
    where, own = ("kind IN ('subject', 'ref')", ()) if subject is None else ("token = ?", (subject,))
    db.connection.execute(f"DELETE FROM names WHERE tenant = ? AND {where}", (db.tenant, *own))
