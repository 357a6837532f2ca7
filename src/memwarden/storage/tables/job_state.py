"""What the scheduled jobs remember between runs, such as the time of the last backup. The table is `chores`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from memwarden.storage.database import Connection, upsert

_MARK = "until:"
_IN_BYTES = ("backup_dir", "seen_at")


def _rows(connection: Connection, names: Sequence[str] = ()) -> list[tuple[str, Any, bool]]:
    """Each name and value, and whether the value is of the name's type."""
    where = f"WHERE name IN ({', '.join('?' * len(names))})" if names else ""
    rows = [
        (name, number if str(name).startswith(_MARK) else place or number)
        for name, number, place in connection.execute(f"SELECT * FROM chores {where}", names)
    ]
    return [
        (name, value, (type(name), type(value)) == (str, bytes if name in _IN_BYTES else int)) for name, value in rows
    ]


def read(connection: Connection, *names: str) -> dict[str, Any]:
    """These facts or all, leaving out any that is damaged. Opening the store reports those."""
    return {name: value for name, value, sound in _rows(connection, names) if sound}


def drop_damaged(connection: Connection) -> int:
    damaged = [(name,) for name, _, sound in _rows(connection) if not sound]
    connection.executemany("DELETE FROM chores WHERE name = ?", damaged)
    return len(damaged)


def is_marked(connection: Connection, name: str) -> bool:
    return connection.execute("SELECT 1 FROM chores WHERE name = ?", (_MARK + name,)).fetchone() is not None


def mark(connection: Connection, name: str, until: int, now: int) -> None:
    """Keep the name at least until then, and drop those whose time is over."""
    _drop_lapsed_marks(connection, now)
    note(connection, **{_MARK + name: until})


def _drop_lapsed_marks(connection: Connection, now: int) -> None:
    connection.execute(f"DELETE FROM chores WHERE substr(name, 1, {len(_MARK)}) = ? AND number <= ?", (_MARK, now))


def mark_if_new(connection: Connection, name: str, until: int, now: int) -> bool:
    """As `mark`. Of all who try, in any process, one gets True."""
    _drop_lapsed_marks(connection, now)
    sql = "INSERT INTO chores VALUES (?, ?, NULL) ON CONFLICT DO NOTHING"
    return connection.execute(sql, (_MARK + name, until)).rowcount == 1


def attach(connection: Connection, name: str, attachment: bytes) -> None:
    connection.execute("UPDATE chores SET place = ? WHERE name = ?", (attachment, _MARK + name))


def attachment_of(connection: Connection, name: str) -> bytes | None:
    """What is kept with a mark, which may be empty. None if there is no such mark."""
    row = connection.execute("SELECT place FROM chores WHERE name = ?", (_MARK + name,)).fetchone()
    return None if row is None else row[0] or b""


def unmark(connection: Connection, name: str) -> None:
    connection.execute("DELETE FROM chores WHERE name = ?", (_MARK + name,))


def note(connection: Connection, **values: int | bytes) -> None:
    rows = [(name, None, value) if isinstance(value, bytes) else (name, value, None) for name, value in values.items()]
    connection.executemany(upsert("chores", "name", "number, place"), rows)
