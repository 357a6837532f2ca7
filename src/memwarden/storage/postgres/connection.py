"""One transaction on a session. Statements wait in a queue until rows are read, and then share a round trip."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from memwarden.model import limits, pacing
from memwarden.model.errors import Unavailable
from memwarden.storage.database import Query
from memwarden.storage.postgres import dialect
from memwarden.storage.postgres.pipeline import Pipeline, Queued
from memwarden.storage.postgres.server import Server, Session, literal

_MOST_ROWS_FETCHED = 4_096
_MOST_QUEUED = 1_024  # statements
_ENDED = "The transaction has ended."
# By what is attached to the store's table, which a dump keeps.
_ADMITTED = """
SELECT 1 FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid JOIN pg_namespace n ON n.oid = relnamespace
WHERE inhparent = to_regclass('bodies') AND right(nspname, 32) = ?
"""


class PendingRows:
    """A statement's result. The first look at it sends the queue."""

    def __init__(self, connection: PostgresConnection, queued: Queued) -> None:
        self._connection, self._queued = connection, queued
        self._rest: Iterator[Any] | None = None

    @property
    def has_succeeded(self) -> bool:
        return self._queued.rows is not None

    def __iter__(self) -> Iterator[Any]:
        if self._rest is None:
            if not self.has_succeeded:
                self._connection.send()
            if self._queued.rows is None:
                raise psycopg.OperationalError("a statement failed, so nothing was stored")
            self._rest = iter(self._queued.rows)
        return self._rest

    @property
    def rowcount(self) -> int:
        iter(self)
        return self._queued.rowcount

    def fetchone(self) -> Any:
        return next(iter(self), None)

    def fetchall(self) -> list[Any]:
        return list(self)

    def close(self) -> None:
        """It holds nothing on the server."""


class PostgresConnection:
    is_remote = True
    reaches_others = False

    def __init__(self, server: Server, session: Session, pipeline: Pipeline, *, namespaced: bool) -> None:
        self._server = server
        self._session: Session | None = session
        self._pipeline = pipeline
        self._namespaced = namespaced
        self._cursors = itertools.count()
        self._queue: list[Queued] = []
        self._ahead: dict[Query, Queued] = {}  # each is dropped when a table that it reads is changed

    @property
    def session(self) -> Session:
        if self._session is None:
            raise Unavailable(_ENDED)
        return self._session

    def detach(self) -> None:
        """The session goes to another thread, where a query that was left half read must not reach it."""
        self._session = None

    def send(self, seconds: float | None = None, *, only_last: bool = False) -> None:
        if self.session.closed:
            raise psycopg.OperationalError("the connection is closed")
        batch, self._queue = self._queue, []
        if batch:
            pacing.before_waiting()
            self._pipeline.send(batch, seconds, only_last=only_last)

    def commit(self) -> None:
        if self.session.pgconn.transaction_status == TransactionStatus.INERROR:  # COMMIT would undo it, silently
            raise psycopg.OperationalError("a statement failed, so nothing was stored")
        self._enqueue("COMMIT", ())
        self.send(limits.SERVER_COMMIT_SECONDS, only_last=True)

    def rollback(self) -> None:
        self._queue.clear()
        self._ahead.clear()
        if self.session.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            self._enqueue("ROLLBACK", ())
            self.send(limits.SERVER_SECONDS)

    def can_return_to(self, savepoint: PendingRows) -> bool:
        """False if what failed was queued before the savepoint, or was the connection itself."""
        status = self.session.pgconn.transaction_status
        return status == TransactionStatus.INTRANS or (status == TransactionStatus.INERROR and savepoint.has_succeeded)

    def return_to(self, savepoint: str) -> None:
        self._ahead.clear()  # `execute_keeping` may have put there what is now undone
        self._enqueue(f"ROLLBACK TO {savepoint}", ())

    def _enqueue(self, sql: str, arguments: Sequence[Any]) -> Queued:
        if self._session is None:  # it would never be sent, and the pipeline is another thread's
            raise Unavailable(_ENDED)
        statement = dialect.statement(sql)
        if self._ahead and not statement.is_query and statement.tables:
            known = self._ahead.items()
            self._ahead = {query: own for query, own in known if statement.tables.isdisjoint(own.statement.tables)}
        self._queue.append(queued := self._pipeline.queued(statement, arguments))
        return queued

    def read_ahead(self, queries: Iterable[Query]) -> None:
        for query in queries:
            if query not in self._ahead:
                self._ahead[query] = self._enqueue(*query)

    def _read_already(self, sql: str, arguments: Sequence[Any]) -> Queued | None:
        wanted = tuple(arguments)  # compared, as a list among them has no hash
        return next((own for query, own in self._ahead.items() if query == (sql, wanted)), None)

    def execute(self, sql: str, arguments: Sequence[Any] = (), /) -> PendingRows:
        if not arguments and sql.lstrip().startswith(("CREATE", "ALTER")):
            self._define(dialect.definition(sql, namespaced=self._namespaced))
            sql = "SELECT WHERE false"
        if len(self._queue) >= _MOST_QUEUED:
            self.send()
        return PendingRows(self, self._read_already(sql, arguments) or self._enqueue(sql, arguments))

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> None:
        for row in rows:
            if len(self._queue) >= _MOST_QUEUED:
                self.send()
            self._enqueue(sql, row)

    def execute_keeping(self, sql: str, arguments: Sequence[Any], query: Query, row: tuple[Any, ...]) -> None:
        known = self._ahead.get(query)
        self._enqueue(sql, arguments)
        if known:
            known.rows, self._ahead[query] = [row], known

    def stream(self, sql: str, arguments: Sequence[Any] = (), /) -> Iterator[Any]:
        if known := self._read_already(sql, arguments):
            yield from PendingRows(self, known)
            return
        name, count = f"c{next(self._cursors)}", limits.PAGE_ROWS + 1
        self._enqueue(f"DECLARE {name} CURSOR FOR {sql}", arguments)
        while True:
            rows = self.execute(f"FETCH {count} FROM {name}").fetchall()
            yield from rows
            if len(rows) < count:
                return
            count = min(2 * count, _MOST_ROWS_FETCHED)

    def _define(self, script: str) -> None:
        """A pipeline takes no script of several statements."""
        self.send()
        self._ahead.clear()
        self.session.execute(script)

    def ensure_tenant_partition(self, tenant: str) -> None:
        if not self._namespaced:
            return
        digest = hashlib.sha256(tenant.encode()).hexdigest()[:32]
        if self.execute(_ADMITTED, [digest]).fetchone():
            return
        # Random in part, as other stores in this database, and replaced ones, may have the same tenant.
        own = f"memwarden_{os.urandom(8).hex()}_{digest}"
        steps = [f"CREATE SCHEMA {own}"]
        for table in dialect.NAMESPACED:
            steps += [
                f"CREATE TABLE {own}.{table} (LIKE {table} INCLUDING ALL)",
                dialect.enable_rls(f"{own}.{table}"),
                f"ALTER TABLE {table} ATTACH PARTITION {own}.{table} FOR VALUES IN ({literal(tenant)})",
            ]
        self._define("; ".join(steps))

    def lock_journal(self) -> None:
        self.reaches_others = True
        self.execute("SELECT pg_advisory_xact_lock(?)", [self._server.lock_number("journal")])
