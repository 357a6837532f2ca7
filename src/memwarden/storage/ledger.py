"""The growing part of the anchor: a copy of the journal, and each log's latest signed checkpoint."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, Protocol

from memwarden.model.errors import Unavailable
from memwarden.storage.database import Connection
from memwarden.storage.files import create_file, sync_folder
from memwarden.storage.schema import run_script
from memwarden.storage.sqlite import SQLite

_FORMAT = 1
CHECKPOINTS_TABLE = """
CREATE TABLE checkpoints (
    tenant TEXT NOT NULL, epoch INTEGER NOT NULL, size INTEGER NOT NULL, last_leaf BLOB NOT NULL,
    frontier BLOB NOT NULL, note BLOB NOT NULL, signature BLOB NOT NULL, PRIMARY KEY (tenant, epoch)
) WITHOUT ROWID
"""
_TABLES = f"""
CREATE TABLE journal (seq INTEGER PRIMARY KEY, kind TEXT NOT NULL, sealed BLOB NOT NULL);
CREATE INDEX journal_by_kind ON journal (kind, seq);
{CHECKPOINTS_TABLE};
PRAGMA user_version = {_FORMAT}
"""
# Of these kinds the journal is the only record, so every line of them must be in the database.
GUARDED_KINDS = ("order", "token")  # holds and restrictions, and revoked service tokens
_GUARDED = f"""
SELECT * FROM journal WHERE kind IN {GUARDED_KINDS} AND seq > ? UNION
SELECT * FROM journal WHERE seq = (SELECT max(seq) FROM journal) UNION
SELECT * FROM journal WHERE seq = (SELECT max(seq) FROM journal WHERE kind = 'policy')
"""


class Line(NamedTuple):
    seq: int
    kind: str
    encrypted: bytes


class StoredCheckpoint(NamedTuple):
    tenant: str
    epoch: int
    size: int
    last_leaf: bytes
    frontier: bytes  # the roots of the tree's full subtrees, from which hashing goes on
    note: bytes
    signature: bytes


class Compared(NamedTuple):
    """How far this process has compared the anchor's journal with the database's."""

    seq: int = 0
    counts: tuple[int, ...] = (0,) * len(GUARDED_KINDS)  # of the lines of each of those kinds up to there


class Ledger(Protocol):
    compared: Compared

    def lines(self) -> list[Line]: ...

    def guarded(self, after: int = 0) -> list[Line]:
        """The lines whose absence shows a rollback: the last, the last policy, and the `GUARDED_KINDS` after a line."""

    def add(self, lines: Sequence[Line]) -> None:
        """Add the lines, except those that another process has added."""

    def replace_lines(self, lines: Sequence[Line]) -> None: ...

    def checkpoints(self, tenant: str | None = None) -> list[StoredCheckpoint]:
        """The checkpoints, ordered by tenant and then epoch."""

    def latest(self, tenants: Collection[str] | None = None) -> dict[str, StoredCheckpoint]:
        """The checkpoint of the newest epoch, for each of these tenants or for all."""

    def advance(self, checkpoints: list[StoredCheckpoint]) -> None:
        """Save the checkpoints, except where another process has saved a later one."""

    def close(self) -> None: ...


class FileLedger:
    """A SQLite file without a write-ahead log, so that at rest the one file is all of it."""

    def __init__(self, path: Path) -> None:
        self._database = SQLite(path)
        self.compared = Compared()
        with self._database.read() as connection:
            newer = connection.execute("PRAGMA user_version").fetchone()[0] > _FORMAT
        if newer:
            self.close()
            raise Unavailable(f"{path} was written by a newer memwarden. Upgrade the package.")

    @staticmethod
    def create(path: Path) -> None:
        staged = path.with_suffix(".new")
        for leftover in path.parent.glob(f"{staged.name}*"):
            leftover.unlink()
        create_file(staged, b"")
        with closing(SQLite(staged)) as database:
            database.write(lambda connection: run_script(connection, _TABLES))
        staged.rename(path)
        sync_folder(path.parent)

    def _select(self, sql: str, *arguments: object) -> list[Line]:
        with self._database.read() as connection:
            return [Line._make(row) for row in connection.execute(sql, arguments)]

    def lines(self) -> list[Line]:
        return self._select("SELECT * FROM journal ORDER BY seq")

    def guarded(self, after: int = 0) -> list[Line]:
        return self._select(_GUARDED, after)

    def add(self, lines: Sequence[Line], *, replacing: bool = False) -> None:
        def save(connection: Connection) -> None:
            if replacing:
                connection.execute("DELETE FROM journal")
            connection.executemany("INSERT OR IGNORE INTO journal VALUES (?, ?, ?)", lines)

        self._database.write(save)

    def replace_lines(self, lines: Sequence[Line]) -> None:
        self.add(lines, replacing=True)

    def close(self) -> None:
        self._database.close()

    def checkpoints(self, tenant: str | None = None) -> list[StoredCheckpoint]:
        return self._checkpoints(None if tenant is None else [tenant])

    def latest(self, tenants: Collection[str] | None = None) -> dict[str, StoredCheckpoint]:
        return {stored.tenant: stored for stored in self._checkpoints(tenants)}

    def _checkpoints(self, tenants: Collection[str] | None) -> list[StoredCheckpoint]:
        among = "WHERE tenant IN (SELECT value FROM json_each(?))"
        where, arguments = ("", ()) if tenants is None else (among, (json.dumps(list(tenants)),))
        with self._database.read() as connection:
            rows = connection.execute(f"SELECT * FROM checkpoints {where} ORDER BY tenant, epoch", arguments)
            return [StoredCheckpoint(*row) for row in rows]

    def advance(self, checkpoints: list[StoredCheckpoint]) -> None:
        def save(connection: Connection) -> None:
            connection.executemany(
                "INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (tenant, epoch) DO UPDATE SET "
                "size = excluded.size, last_leaf = excluded.last_leaf, frontier = excluded.frontier, "
                "note = excluded.note, signature = excluded.signature WHERE excluded.size > size",
                checkpoints,
            )

        if checkpoints:
            self._database.write(save)
