"""The column due_at of the table entries, which says when the sweep must next look at a row."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence

from memwarden.model import limits
from memwarden.model.times import NEVER
from memwarden.storage.database import Connection
from memwarden.storage.tables.entries import Row
from memwarden.storage.tenant import TenantDb

_LISTED_BATCHES = 100


def earliest(connection: Connection) -> int:
    found = connection.execute("SELECT min(due_at) FROM entries").fetchone()[0]
    return found if type(found) is int else NEVER


def work(connection: Connection, now: int, only: str | None) -> dict[str, list[int]]:
    """The rows that have been due longest, as each tenant's `seq`s. No tenant then has to search among the others'."""
    where, own = ("", ()) if only is None else ("AND tenant = ?", (only,))
    sql = f"SELECT tenant, seq FROM entries INDEXED BY entries_due WHERE due_at <= ? {where} ORDER BY due_at LIMIT ?"
    found = defaultdict(list)
    for tenant, seq in connection.execute(sql, (now, *own, _LISTED_BATCHES * limits.SWEEP_ROWS)):
        found[tenant].append(seq)
    return found


def still_due(db: TenantDb, seqs: Sequence[int], now: int) -> list[Row]:
    """`+ 0` keeps the database from using the index of every tenant's due dates."""
    listed = "seq IN (SELECT CAST(value AS BIGINT) FROM json_each(?))"
    sql = f"SELECT * FROM entries WHERE tenant = ? AND {listed} AND due_at + 0 <= ? ORDER BY due_at + 0, seq"
    return list(map(Row._make, db.connection.execute(sql, (db.tenant, json.dumps(seqs, default=repr), now))))


def tenants_with_ends(connection: Connection, by: int, only: str | None = None) -> list[str]:
    """The tenants that have a row of `due_or_on_hold` that is not purged. In no other has an entry ended by then."""
    where, own = ("", ()) if only is None else ("AND tenant = ?3", (only,))
    ended = "state != 'purged' AND (due_at <= ?1 OR due_at = ?2 OR expires_at <= ?1)"
    rows = connection.execute(f"SELECT DISTINCT tenant FROM entries WHERE {ended} {where}", (by, NEVER, *own))
    return [tenant for (tenant,) in rows]


def due_or_on_hold(db: TenantDb, by: int) -> list[Row]:
    """A row whose action waits for a legal hold is never due, and one that is retained is due long after its end."""
    sql = "SELECT * FROM entries INDEXED BY entries_due WHERE due_at {} ? AND tenant = ?"
    queries = ((sql.format("<="), by), (sql.format("="), NEVER))
    rows = [row for query, at in queries for row in db.connection.execute(query, (at, db.tenant))]
    retained = "SELECT * FROM entries WHERE tenant = ?1 AND expires_at <= ?2 AND due_at > ?2 AND due_at < ?3"
    return list(map(Row._make, [*rows, *db.connection.execute(retained, (db.tenant, by, NEVER))]))


def wake_those_on_hold(db: TenantDb, now: int) -> None:
    sql = "UPDATE entries INDEXED BY entries_due SET due_at = ? WHERE due_at = ? AND tenant = ?"
    db.connection.execute(sql, (now, NEVER, db.tenant))


def wake_all(connection: Connection, now: int) -> None:
    connection.execute("UPDATE entries SET due_at = ?1 WHERE due_at > ?1", (now,))
