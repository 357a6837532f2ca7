"""Finds, locks and fills a store's schema."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from memwarden.model import limits
from memwarden.model.errors import IntegrityError, MemwardenError, Unavailable
from memwarden.storage import schema
from memwarden.storage.backend import Backend, Needs
from memwarden.storage.database import Connection, OnRollback
from memwarden.storage.files import create_file
from memwarden.storage.postgres import dialect, schemas
from memwarden.storage.postgres.connection import PostgresConnection
from memwarden.storage.postgres.database import Postgres
from memwarden.storage.postgres.pipeline import Pipeline
from memwarden.storage.postgres.server import Server, Session
from memwarden.storage.sqlite import SQLite, table_names


class PostgresBackend(Backend):
    def __init__(self, project: Path, needs: Needs, url: str) -> None:
        super().__init__(project, needs)
        self._server = Server(url, needs.minimum_tls)
        cluster, database = self._server.place
        self.path = Path(f"postgres:{cluster}", database, self._server.schema)

    def exists(self) -> bool:
        with self._server.transaction() as session:
            return "store" in schemas.own_tables(session, self._server.schema)

    def open(self, on_rollback: OnRollback = lambda tenant: None) -> Postgres:
        return Postgres(self._server, on_rollback, synchronous=self.needs.synchronous)

    @contextmanager
    def locked(self, name: str = "lock", seconds: float = limits.LOCK_WAIT_SECONDS) -> Iterator[None]:
        """The lock is an open transaction's, which a pooler keeps on one session. That holds no snapshot."""
        number, deadline = self._server.lock_number("set-up", name), time.monotonic() + seconds
        with self._server.transaction() as session:
            while session.execute(f"SELECT pg_try_advisory_xact_lock({number})").fetchone() != (True,):
                if time.monotonic() >= deadline:
                    raise Unavailable(f"Another process holds the store's {name}. Try again when it has finished.")
                time.sleep(0.05)
            yield

    def require_unused(self) -> None:
        in_use = "SELECT 1 FROM pg_stat_activity WHERE application_name = $1 AND datname = current_database()"
        deadline = time.monotonic() + 1  # a session that was just closed is listed a moment longer
        with self._server.session() as session:
            while session.execute(in_use, [self._server.client_name]).fetchone():
                if time.monotonic() > deadline:
                    raise Unavailable("The store is open in another process. Stop every one; nothing was changed.")
                time.sleep(0.05)

    @contextmanager
    def building(self, *, keep_old: bool) -> Iterator[SQLite]:
        with tempfile.TemporaryDirectory(prefix="memwarden-") as folder:
            create_file(staged := Path(folder, "memory.db"), b"")
            with closing(SQLite(staged)) as database:
                yield database
                with database.read() as source:
                    self.install(source)

    def install(self, source: Connection) -> None:
        """Load a SQLite database into a schema beside the store's, and move its tables over when they are whole."""
        name = self._server.schema
        with self._server.session() as session:
            schemas.discard_staged(session, name)
            try:
                staged = schemas.stage(session, name)
                self._load(source, session)
                self.set_aside = schemas.put_in_place(session, staged, name)
            except MemwardenError:
                schemas.discard_staged(session, name)
                raise

    def _load(self, source: Connection, session: Session) -> None:
        target = PostgresConnection(self._server, session, Pipeline(session), namespaced=self.needs.namespaced)
        with session.transaction():
            schema.create(target, *source.execute("SELECT id, format, epoch FROM store").fetchone())
            target.send()
        tenants = source.execute("SELECT tenant FROM tenants").fetchall()
        for (tenant,) in tenants:
            target.ensure_tenant_partition(tenant)
        for table in table_names(source):
            apart = self.needs.namespaced and table in dialect.NAMESPACED
            _copy(source, session, table, tenants if apart else [()])


def _copy(source: Connection, session: Session, table: str, parts: list[tuple[str, ...]]) -> None:
    """A transaction for each part, as one over every tenant's table would need too many locks."""
    expected = source.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
    if not expected:
        return
    copied = 0
    session.execute(f"ALTER TABLE {table} NO FORCE ROW LEVEL SECURITY")  # COPY does not work under it
    for part in parts:
        with (cursor := session.cursor()).copy(f"COPY {table} FROM STDIN") as copy:
            for row in source.stream(f"SELECT * FROM {table}{' WHERE tenant = ?' if part else ''}", part):
                copy.write_row(row)
        copied += cursor.rowcount
    session.execute(f"ALTER TABLE {table} FORCE ROW LEVEL SECURITY")
    if copied != expected:
        raise IntegrityError(f"The table {table} holds rows of no tenant, so nothing was changed.")
