"""The entries whose embedding was deferred, and the queues that say where to look for them.

Such an entry has a mark in its row, which names the embedder that it waits for and says whether it is a user's turn.
A queue is a row of `chores` for one tenant and one mark, and exists only while entries may be waiting.
"""

from __future__ import annotations

from hashlib import sha256
from typing import NamedTuple

from memwarden.storage.database import Connection
from memwarden.storage.tables import job_state
from memwarden.storage.tables.entries import Row
from memwarden.storage.tables.expiry import marks_of
from memwarden.storage.tenant import TenantDb

MARK = "deferred:"
OF_USERS = ":user"  # at the end of a mark
_LEASE = "lease of "
STATES = ("active", "archived")  # from which an entry can come to be recalled
_WAITING = f"tenant = ? AND seq > ? AND embedder IS NULL AND state IN {STATES} AND marks LIKE ?"


def mark_for(embedder: str | None) -> str:
    """With None, any embedder will do."""
    return MARK + (sha256(embedder.encode(errors="replace")).hexdigest()[:8] if embedder else "any")


def mark_of(row: Row) -> str | None:
    """The row's mark, if it is waiting. Its MAC must have been checked."""
    if row.embedder or MARK not in (row.marks or ""):
        return None
    return next((name for name in marks_of(row.marks) if name.startswith(MARK)), None)


class Queue(NamedTuple):
    mark: str
    tenant: str
    after: int  # no entry up to this seq waits

    @property
    def name(self) -> str:
        return f"{self.mark} {self.tenant}"

    @property
    def is_of_users(self) -> bool:
        return self.mark.endswith(OF_USERS)


def queues(connection: Connection) -> list[Queue]:
    """Those of users' turns come first."""
    sql = f"SELECT name, number FROM chores WHERE substr(name, 1, {len(MARK)}) = '{MARK}' ORDER BY name"
    found = ((name.partition(" "), after) for name, after in connection.execute(sql).fetchall())
    usable = (Queue(mark, tenant, after) for (mark, _, tenant), after in found if type(after) is int)
    return sorted(usable, key=lambda queue: not queue.is_of_users)


def enqueue(db: TenantDb, mark: str, after: int) -> None:
    sql = (
        "INSERT INTO chores VALUES (?, ?, NULL) "
        "ON CONFLICT (name) DO UPDATE SET number = excluded.number WHERE chores.number > excluded.number"
    )
    db.connection.execute(sql, (Queue(mark, db.tenant, after).name, after))


def advance(db: TenantDb, queue: Queue, after: int) -> None:
    """Unless the queue has been moved back meanwhile."""
    sql = "UPDATE chores SET number = ? WHERE name = ? AND number = ?"
    db.connection.execute(sql, (after, queue.name, queue.after))


def drop(db: TenantDb, queue: Queue) -> None:
    db.connection.execute("DELETE FROM chores WHERE name = ? AND number = ?", (queue.name, queue.after))


def lease(connection: Connection, queue: Queue) -> int | None:
    """When the process that is working on the queue last said so."""
    row = connection.execute("SELECT number FROM chores WHERE name = ?", (_LEASE + queue.name,)).fetchone()
    return row[0] if row and type(row[0]) is int else None


def set_lease(connection: Connection, queue: Queue, at: int | None) -> None:
    if at is None:
        connection.execute("DELETE FROM chores WHERE name = ?", (_LEASE + queue.name,))
    else:
        job_state.note(connection, **{_LEASE + queue.name: at})


def waiting(db: TenantDb, mark: str, after: int, limit: int) -> list[Row]:
    sql = f"SELECT * FROM entries WHERE {_WAITING} ORDER BY seq LIMIT ?"
    return list(map(Row._make, db.connection.execute(sql, (db.tenant, after, f'%"{mark}"%', limit))))


def count(db: TenantDb, queue: Queue) -> int:
    sql = f"SELECT count(*) FROM entries WHERE {_WAITING}"
    return int(db.connection.execute(sql, (db.tenant, queue.after, f'%"{queue.mark}"%')).fetchone()[0])
