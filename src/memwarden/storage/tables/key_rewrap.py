"""Moves one tenant's keyring to a new tenant key, a batch at a time. Meanwhile both keys open."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from memwarden.crypto.encryption import DecryptionError, new_key, version_of
from memwarden.model import limits
from memwarden.storage.database import Connection
from memwarden.storage.tables.all_tenants import Head
from memwarden.storage.tenant import StoreKeys, TenantDb

# For each table: the columns of its key after the tenant, its encrypted column, and those that its context names.
_TABLES: list[tuple[str, tuple[str, ...], str, str, tuple[str, ...]]] = [
    ("entry_keys", ("id",), "wrapped", "entry key", ("id",)),
    ("detail_keys", ("subject", "period"), "wrapped", "detail key", ("subject", "period")),
    ("names", ("token",), "sealed", "name", ("kind", "token")),
    ("write_keys", ("lookup",), "sealed", "write key", ("entry",)),
    ("requests", ("id",), "sealed", "request", ("id",)),
]
_USES = {
    "source": ("SELECT source FROM entries", "SELECT source FROM blocked_sources"),
    "conversation": ("SELECT conversation FROM entries",),
    "subject": ("SELECT subject FROM entries", "SELECT subject FROM detail_keys", "SELECT subject FROM requests"),
    "ref": ("SELECT ref FROM events",),
}


class Cursor(NamedTuple):
    table: int = 0
    after: tuple[Any, ...] | None = None


def _tenant_key(db: TenantDb) -> tuple[int, bytes, bytes | None]:
    sql = "SELECT version, wrapped, previous FROM tenant_keys WHERE tenant = ?"
    found: tuple[int, bytes, bytes | None] = db.connection.execute(sql, (db.tenant,)).fetchone()
    return found


def has_begun(db: TenantDb) -> bool:
    _, wrapped, previous = _tenant_key(db)
    return previous is not None or version_of(wrapped) == db.epoch


def is_finished(keys: StoreKeys, head: Head, epoch: int) -> bool:
    """Raises if the tenant's key does not open."""
    keys.unwrap_tenant_key(head.tenant, head.version, head.wrapped)
    return head.previous is None and version_of(head.wrapped) == epoch


def carry_over(connection: Connection, keys: StoreKeys, heads: Sequence[Head], epoch: int) -> None:
    """Wrap the tenants' present keys under the epoch's. The keys stay the same, so no tenant's writer has to wait."""

    def rewrapped(head: Head) -> bytes:
        key = keys.unwrap_tenant_key(head.tenant, head.version, head.wrapped)
        return keys.wrap_tenant_key(key, head.tenant, head.version, epoch)

    connection.executemany(
        "UPDATE tenant_keys SET wrapped = ? WHERE tenant = ? AND wrapped = ?",
        [(rewrapped(head), head.tenant, head.wrapped) for head in heads if version_of(head.wrapped) != epoch],
    )


def begin(db: TenantDb, *, renew: bool) -> None:
    version, wrapped, _ = _tenant_key(db)
    key = new_key() if renew else db.keys.unwrap_tenant_key(db.tenant, version, wrapped)
    encrypted = db.keys.wrap_tenant_key(key, db.tenant, version + renew, db.epoch)
    sql = "UPDATE tenant_keys SET version = ?, wrapped = ?, previous = ? WHERE tenant = ?"
    db.connection.execute(sql, (version + renew, encrypted, wrapped if renew else None, db.tenant))


def drop_unused_names(db: TenantDb) -> None:
    """Delete the names that no row uses. Deleted before a rotation, they are unreadable once the old key is gone."""
    for kind, queries in _USES.items():
        unused = "".join(
            f" AND token NOT IN ({query} WHERE tenant = ?1 AND {query.split()[1]} IS NOT NULL)" for query in queries
        )
        db.connection.execute(f"DELETE FROM names WHERE tenant = ?1 AND kind = ?2{unused}", (db.tenant, kind))
    db.removed([], None)


def rewrap(db: TenantDb, cursor: Cursor) -> tuple[int, Cursor | None]:
    """Wrap one batch under the new key. Returns the number done, and the cursor for the next batch if there is one."""
    version, _, previous = _tenant_key(db)
    if previous is None:
        return 0, None
    count, room = 0, limits.ROTATION_ROWS
    while cursor.table < len(_TABLES):
        table, key, column, _, context = _TABLES[cursor.table]
        order, marks = ", ".join(key), ", ".join("?" * len(key))
        where = f" AND ({order}) > ({marks})" if cursor.after else ""
        where += f" AND substr({column}, 2, 4) != ?"  # what an interrupted run did is passed over quickly
        columns = ", ".join((column, *context, *key))
        sql = f"SELECT {columns} FROM {table} WHERE tenant = ?{where} ORDER BY {order} LIMIT ?"
        rows = db.connection.execute(sql, (db.tenant, *(cursor.after or ()), version.to_bytes(4), room)).fetchall()
        count += _update(db, cursor.table, rows)
        if len(rows) == room:
            return count, Cursor(cursor.table, tuple(rows[-1][-len(key) :]))
        cursor, room = Cursor(cursor.table + 1), room - len(rows)
    db.connection.execute("UPDATE tenant_keys SET previous = NULL WHERE tenant = ?", (db.tenant,))
    return count, None


def _update(db: TenantDb, number: int, rows: list[Any]) -> int:
    table, key, column, what, context = _TABLES[number]
    keyring, updates = db.keyring, []
    for encrypted, *fields in rows:
        named, place = fields[: len(context)], fields[len(context) :]
        try:
            plain = keyring.unwrap(encrypted, what, *named)
        except DecryptionError:  # it opened for nobody before, and `doctor` reports it; it must not stop an erasure
            db.count("keys_unreadable")
            continue
        lookup = [keyring.lookup(what, plain)] if table == "write_keys" else []
        lookup = [keyring.lookup(named[0], plain.decode())] if table == "names" else lookup
        updates.append((keyring.wrap(plain, what, *named), *lookup, db.tenant, *place))
    also = ", lookup = ?" if table in ("names", "write_keys") else ""
    where = " AND ".join(f"{name} = ?" for name in ("tenant", *key))
    db.connection.executemany(f"UPDATE {table} SET {column} = ?{also} WHERE {where}", updates)
    return len(updates)
