"""Statements over every tenant's rows at once, for checkpoints, backups, restores and moves. They need no keys."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from memwarden.model.enums import LIVE
from memwarden.storage.database import Connection
from memwarden.storage.sqlite import FileConnection
from memwarden.storage.tables.entries import Row
from memwarden.storage.tables.log import StoredEvent

_HAS_NO_KEY = "NOT EXISTS (SELECT 1 FROM entry_keys k WHERE k.tenant = {0}.tenant AND k.id = {0}.id)"
_HEADS = """
SELECT t.tenant, change, log_epoch, log_size, removals, purged_epoch, purged_at, version, wrapped, previous
FROM tenants t LEFT JOIN tenant_keys k ON k.tenant = t.tenant
"""
# Each form makes its database walk the index once for each place, where a plain join might read every event.
_EVENTS_ON_SQLITE = """
SELECT e.* FROM json_each(?1) w CROSS JOIN events e ON e.rowid IN (
    SELECT rowid FROM events WHERE tenant = json_extract(w.value, '$[0]') AND epoch = json_extract(w.value, '$[1]')
    AND position >= json_extract(w.value, '$[2]') ORDER BY position LIMIT ?2
)
"""
_EVENTS_ON_POSTGRES = """
SELECT e.* FROM json_array_elements(?1::json) w, LATERAL (
    SELECT * FROM events WHERE tenant = w ->> 0 AND epoch = (w ->> 1)::bigint AND position >= (w ->> 2)::bigint
    ORDER BY position LIMIT ?2
) e
"""


class Head(NamedTuple):
    """A tenant's counters and its wrapped key. Any value may be damaged."""

    tenant: str
    change: int
    log_epoch: int
    log_size: int
    removals: int
    purged_epoch: int
    purged_at: int
    version: int
    wrapped: bytes
    previous: bytes | None

    @property
    def is_sound(self) -> bool:
        return set(map(type, self[1:-2])) == {int}


def heads(connection: Connection, among: Collection[str] | None = None) -> dict[str, Head]:
    """Of these tenants, or of all."""
    named = "WHERE t.tenant IN (SELECT value FROM json_each(?))"
    where, arguments = ("", ()) if among is None else (named, (json.dumps(list(among), ensure_ascii=False),))
    return {row[0]: Head._make(row) for row in connection.execute(f"{_HEADS} {where}", arguments)}


def events_from(connection: Connection, places: Sequence[tuple[str, int, int]], most: int) -> Iterator[StoredEvent]:
    """Up to `most` events from each tenant, epoch and position on. In practice they come in order, but check that."""
    sql = _EVENTS_ON_SQLITE if isinstance(connection, FileConnection) else _EVENTS_ON_POSTGRES
    return map(StoredEvent._make, connection.stream(sql, (json.dumps(places, ensure_ascii=False), most)))


def count_rows(connection: Connection, table: str) -> int:
    return int(connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0])


def has_entries(connection: Connection) -> bool:
    return bool(connection.execute("SELECT 1 FROM entries LIMIT 1").fetchall())


def count_lost(connection: Connection) -> int:
    """Count the entries that a restore found with a key but no body."""
    return int(connection.execute("SELECT count(*) FROM entries WHERE state = 'lost'").fetchone()[0])


def count_lost_in(connection: Connection, classes: Sequence[str]) -> int:
    sql = "SELECT class_id, count(*) FROM entries WHERE state = 'lost' GROUP BY class_id"
    return sum(count for class_id, count in connection.execute(sql).fetchall() if class_id in classes)


def entry_ids(connection: Connection) -> Iterator[tuple[str, int, str]]:
    """The tenant, sequence number and id of every entry."""
    return connection.stream("SELECT tenant, seq, id FROM entries")


def live_rows(connection: Connection, now: int) -> Iterator[Row]:
    """The rows of live entries that have not expired."""
    sql = f"SELECT * FROM entries WHERE state IN ({', '.join('?' * len(LIVE))}) AND expires_at > ?"
    return map(Row._make, connection.stream(sql, (*(state.value for state in LIVE), now)))


def rows_of(connection: Connection, tenant: str) -> Iterator[Row]:
    return map(Row._make, connection.execute("SELECT * FROM entries WHERE tenant = ?", (tenant,)))


def without_bodies(connection: Connection) -> list[tuple[str, str, str, str]]:
    """The tenant, id, state and class of each entry that should have bodies, and has none in the database."""
    sql = (
        "SELECT e.tenant, e.id, e.state, e.class_id FROM entries e LEFT JOIN bodies b USING (tenant, id) "
        "WHERE b.id IS NULL AND e.state NOT IN ('purged', 'lost')"
    )
    return connection.execute(sql).fetchall()


def add_bodies(connection: Connection, tenant: str, entry_id: str, bodies: tuple[bytes, bytes]) -> None:
    connection.execute("INSERT INTO bodies VALUES (?, ?, ?, ?)", (tenant, entry_id, *bodies))


def has_key(connection: Connection, tenant: str, entry_id: str) -> bool:
    sql = "SELECT 1 FROM entry_keys WHERE tenant = ? AND id = ?"
    return connection.execute(sql, (tenant, entry_id)).fetchone() is not None


def delete_entries_without_keys(connection: Connection) -> list[tuple[str, str]]:
    """Delete the rows and bodies that no key opens. Returns the tenant and id of those not marked as purged."""
    sql = f"SELECT tenant, id FROM entries WHERE state != 'purged' AND {_HAS_NO_KEY.format('entries')}"
    unmarked = connection.execute(sql).fetchall()
    for table in ("entries", "bodies"):
        connection.execute(f"DELETE FROM {table} WHERE {_HAS_NO_KEY.format(table)}")
    return unmarked


def delete_dangling_links(connection: Connection) -> None:
    connection.execute("DELETE FROM lineage WHERE (tenant, child) NOT IN (SELECT tenant, id FROM entries)")


def wrapped_tenant_keys(connection: Connection) -> list[tuple[str, Any, Any, Any]]:
    """Each tenant, the version of its key, that key wrapped, and the one before it. Any value may be damaged."""
    return connection.execute("SELECT tenant, version, wrapped, previous FROM tenant_keys").fetchall()


def last_changes(connection: Connection) -> dict[str, int]:
    """Each tenant's change counter."""
    return dict(connection.execute("SELECT tenant, change FROM tenants").fetchall())


def advance_change_counter(connection: Connection, tenant: str, change: int) -> None:
    """Raise the counter to at least `change`. A tenant without a row gets one."""
    connection.execute("INSERT INTO tenants VALUES (?, 0, 1, 0, 0, 0, 0) ON CONFLICT DO NOTHING", (tenant,))
    connection.execute("UPDATE tenants SET change = ?1 WHERE tenant = ?2 AND change < ?1", (change, tenant))


def write_positions(connection: Connection) -> set[tuple[str, int, int, int]]:
    """Each tenant with its change counter and the end of its audit log. Every write moves one of them."""
    return set(connection.execute("SELECT tenant, change, log_epoch, log_size FROM tenants"))
