"""A SQLite file: any number of readers, and one writer."""

from __future__ import annotations

import functools
import os
import sqlite3
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from memwarden.model import limits
from memwarden.model.errors import IntegrityError, MemwardenError, Unavailable
from memwarden.model.label import STORE_TENANT
from memwarden.storage import schema
from memwarden.storage.database import Connection, Database, Job, Lane, OnRollback, Query
from memwarden.storage.locks import forks, pin

_DAMAGE = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_ERROR}
_IDLE_CONNECTIONS = 4


class FileConnection(sqlite3.Connection):
    reusable = True
    is_remote = False
    reaches_others = False

    @functools.cached_property
    def streams(self) -> weakref.WeakSet[sqlite3.Cursor]:
        return weakref.WeakSet()

    def stream(self, sql: str, arguments: Sequence[Any] = (), /) -> Iterator[Any]:
        self.streams.add(cursor := self.execute(sql, arguments))
        return cursor

    def ensure_tenant_partition(self, tenant: str) -> None:
        """Tenants share the tables."""

    def lock_journal(self) -> None:
        self.reaches_others = True  # there is one writer, so nothing needs a lock

    def execute_keeping(self, sql: str, arguments: Sequence[Any], query: Query, row: tuple[Any, ...]) -> None:
        self.execute(sql, arguments)


def connect(uri: str) -> FileConnection:
    connection = sqlite3.connect(
        uri,
        uri=True,
        timeout=limits.LOCK_WAIT_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        factory=FileConnection,
    )
    # A damaged text column must fail its own row's MAC, not the query that passes over it.
    connection.text_factory = functools.partial(str, encoding="utf-8", errors="replace")
    return connection


def in_memory() -> FileConnection:
    return connect("file::memory:")


def check_schema(connection: FileConnection) -> None:
    """Python cannot decode a damaged name, nor SQLite's message about one, and would raise UnicodeDecodeError."""
    try:
        sound = all(
            sql.isascii() for (sql,) in connection.execute("SELECT sql || '' FROM sqlite_schema WHERE sql > ''")
        )
    except UnicodeDecodeError:
        sound = False
    if not sound:
        error = sqlite3.DatabaseError("malformed database schema")
        error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
        raise error


def table_names(connection: Connection) -> list[str]:
    """All that hold a store's data."""
    sql = "SELECT name FROM main.sqlite_schema WHERE type = 'table' AND name != 'store'"
    return [name for (name,) in connection.execute(sql)]


class SQLite(Database):
    driver_error = sqlite3.Error
    jobs_per_commit = 256
    is_remote = False

    def __init__(self, path: Path, on_rollback: OnRollback = lambda tenant: None) -> None:
        self._pinned: int | None = None
        super().__init__(on_rollback)
        self.path = path
        self._writers = Lane()
        self._idle: list[FileConnection] = []
        if forks.unsafe:
            raise Unavailable("This process was forked during a transaction. Start it with the spawn method instead.")
        try:
            forks.begin(self)
            # Never lent, so that dropping another is never the last close, which would fold in the write-ahead log.
            self._keeper = self._connect()
            forks.open.add(self)
        except sqlite3.Error as error:
            raise self.explain(error) from error
        finally:
            forks.busy.discard(self)
            forks.wake()

    def __del__(self) -> None:
        """The connections of a store that nobody closed close themselves; a bare descriptor does not."""
        self._unpin()

    def pin_log(self) -> None:
        """Keep every other process from deleting the write-ahead log, whatever becomes of this one's locks."""
        self._pinned = pin(self.path)

    def __str__(self) -> str:
        return str(self.path)

    def _connect(self) -> FileConnection:
        connection = connect(f"{self.path.as_uri()}?mode=rw")
        # SQLite falls back to reading, and such a connection must not outlast the cause.
        connection.reusable = os.access(self.path, os.W_OK)
        try:
            check_schema(connection)
            for setting in (
                "synchronous = EXTRA",
                "fullfsync = ON",
                "secure_delete = ON",
                "trusted_schema = OFF",
                "cache_size = -32768",
            ):
                connection.execute(f"PRAGMA {setting}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def explain(self, error: sqlite3.Error) -> MemwardenError:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE:
            return IntegrityError(
                f"{self.path} is damaged or is not a memwarden database ({error}). "
                "Put back a good copy, then run `memwarden recover`."
            )
        return Unavailable(f"{self.path} cannot be used ({error}). Check free space, permissions and other processes.")

    @contextmanager
    def _lent(self) -> Iterator[FileConnection]:
        """The one last used: a commit empties the page cache of every other connection."""
        use, connection = object(), None
        try:
            forks.begin(use)
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self._connect()
            yield connection
            while connection.streams:  # one left half read would keep its snapshot into the next transaction
                connection.streams.pop().close()
            # Not after a failure, when a traceback can keep a half-read query alive, and with it an old snapshot.
            if connection.reusable and len(self._idle) < _IDLE_CONNECTIONS:
                kept, connection = connection, None
                self._idle.append(kept)
                if self._closed:  # meanwhile
                    self._close_idle()
        finally:
            try:
                if connection is not None:
                    try:
                        connection.rollback()
                    finally:
                        connection.close()
            finally:
                forks.busy.discard(use)
                forks.wake()

    @contextmanager
    def read(self, tenant: str = STORE_TENANT, ahead: Sequence[Query] = ()) -> Iterator[FileConnection]:
        self.check_usable()
        try:
            with self._lent() as connection:
                connection.execute("BEGIN")
                yield connection
                connection.execute("ROLLBACK")
        except sqlite3.Error as error:
            raise self.explain(error) from error

    def _lane(self, tenant: str | None) -> Lane:
        return self._writers

    def await_writers(self) -> None:
        """There is one at a time."""

    def _run(self, jobs: list[Job[Any]]) -> int:
        with self._lent() as connection:
            try:
                connection.execute("BEGIN IMMEDIATE")
                if len(jobs) == 1:
                    self._work(connection, jobs[0])
                else:
                    for job in jobs:
                        connection.execute("SAVEPOINT job")
                        if not self._succeeds(connection, job):
                            connection.execute("ROLLBACK TO job")
                            connection.reusable = False
                        connection.execute("RELEASE job")
                connection.execute("COMMIT")
            except BaseException:
                connection.rollback()  # at once, as an interrupt can put off the end of `_lent`
                raise
        return len(jobs)

    def use_write_ahead_log(self) -> None:
        try:
            self._keeper.execute("PRAGMA journal_mode = WAL")
        except sqlite3.Error as error:
            raise self.explain(error) from error

    def truncate_log(self) -> bool:
        self.check_usable()
        try:
            with self._writers.lock, self._lent() as connection:
                connection.reusable = False  # it gets another timeout
                connection.execute("PRAGMA busy_timeout = 100")
                return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
        except sqlite3.Error as error:
            raise self.explain(error) from error

    def export(self, target: Connection, wanted: Callable[[str], bool], left_out: Sequence[str] = ()) -> None:
        """SQLite does all the copying, so other threads run on."""
        target.execute("ATTACH ? AS source", (f"{self.path.as_uri()}?mode=ro",))
        target.execute("BEGIN")
        schema.create(target, *target.execute("SELECT id, format, epoch FROM source.store").fetchone())
        for table in filter(wanted, table_names(target)):
            classes = left_out if table == "bodies" else ()
            where = f"WHERE {schema.outside_classes(len(classes), 'source.entries')}" if classes else ""
            target.execute(f"INSERT INTO main.{table} SELECT * FROM source.{table} {where}", classes)
        target.execute("COMMIT")
        target.execute("DETACH source")

    def fill_from(self, source: FileConnection) -> None:
        source.backup(self._keeper)

    def size_bytes(self) -> int:
        with self.read() as connection:
            names = ("page_count", "freelist_count", "page_size")
            pages, free, size = (connection.execute(f"PRAGMA {name}").fetchone()[0] for name in names)
        return int((pages - free) * size)

    def problems(self) -> Iterator[str]:
        with self.read() as connection:
            sound = connection.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",)
        if not sound:
            yield "SQLite finds the database damaged. Put back a good copy, then run `memwarden recover`."

    def close(self) -> None:
        if os.getpid() != self._process:
            return  # the parent's connections, and its locks, are not ours to close
        with self._writers.lock:
            self._closed = True
            try:
                forks.begin(self)
                self._unpin()  # first, so that the last process can fold the log in
                self.release()
            finally:
                forks.busy.discard(self)
                forks.wake()

    def _close_idle(self) -> None:
        with suppress(IndexError):  # a call that ends may be doing the same
            while True:
                self._idle.pop().close()

    def release(self) -> None:
        self._close_idle()
        self._keeper.close()
        self._unpin()
        forks.open.discard(self)

    def _unpin(self) -> None:
        descriptor, self._pinned = self._pinned, None
        if descriptor is not None:
            os.close(descriptor)
