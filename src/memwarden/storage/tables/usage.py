"""Counts and sizes of entries for quotas and capacity, and counts of what a policy on trial has done."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence

from memwarden.storage.database import Connection, upsert
from memwarden.storage.tenant import TenantDb

_COUNT = "SELECT count(*) FROM entries WHERE tenant = ? AND state IN ('active', 'candidate') AND expires_at > ? AND {}"


def count_entries(db: TenantDb, column: str, value: object, now: int) -> int:
    return int(db.connection.execute(_COUNT.format(f"{column} = ?"), (db.tenant, now, value)).fetchone()[0])


def count_pins(db: TenantDb, subject: bytes, now: int) -> int:
    sql = _COUNT.format("subject = ? AND pinned = 1 AND state = 'active' AND superseded_by IS NULL")
    return int(db.connection.execute(sql, (db.tenant, now, subject)).fetchone()[0])


def stored_bytes(db: TenantDb, ids: Sequence[str]) -> dict[str, int]:
    """The size of each entry's two encrypted bodies, if the database has them."""
    where = "tenant = ? AND id IN (SELECT value FROM json_each(?))"
    sql = f"SELECT id, length(material) + length(content) FROM bodies INDEXED BY bodies_by_id WHERE {where}"
    return dict(db.connection.execute(sql, (db.tenant, json.dumps(list(ids)))))


def stored_counts(db: TenantDb, wanted: Iterable[tuple[str, object, bytes]], now: int) -> list[int]:
    """For each column, value and token: the stored count, or else the exact one. A server gets them asked at once."""
    sql = f"SELECT coalesce((SELECT entries FROM usage WHERE tenant = ? AND token = ?), ({_COUNT}))"
    asked = [
        db.connection.execute(sql.format(f"{column} = ?"), (db.tenant, token, db.tenant, now, value))
        for column, value, token in wanted
    ]
    return [int(rows.fetchall()[0][0]) for rows in asked]


def store_count(db: TenantDb, token: bytes, count: int) -> None:
    db.connection.execute(upsert("usage", "tenant, token", "entries"), (db.tenant, token, count))


def reset(connection: Connection) -> None:
    connection.execute("DELETE FROM usage")


def counters_of_all_tenants(connection: Connection, prefix: str) -> dict[str, int]:
    """Summed, and by their names without the prefix."""
    rows = connection.execute("SELECT name, sum(value) FROM counters WHERE name LIKE ? GROUP BY name", (f"{prefix}%",))
    return {name.removeprefix(prefix): int(count) for name, count in rows}
