"""A pool on the primary. Each tenant commits by itself, under a lock of its own.

Every write also shares the store's lock. Only one that runs alone, such as a change of policy, takes that for itself.
"""

from __future__ import annotations

import functools
import logging
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool, PoolTimeout

from memwarden.model import limits, pacing
from memwarden.model.errors import MemwardenError, PolicyError, Unavailable
from memwarden.model.label import STORE_TENANT
from memwarden.storage import schema
from memwarden.storage.database import Connection, Database, Job, Lane, OnRollback, Query, Rows, Standby
from memwarden.storage.postgres import dialect, schemas
from memwarden.storage.postgres.connection import PostgresConnection
from memwarden.storage.postgres.pipeline import Pipeline
from memwarden.storage.postgres.server import DIRECT_URL, NEEDS_DIRECT, SESSION_OPTIONS, Server, Session, explain
from memwarden.storage.sqlite import table_names

log = logging.getLogger("memwarden")

_SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"
# Its results tell one run of a server from another, and whether it waits for a standby.
_OPENING = """
SELECT pg_postmaster_start_time()::text, current_setting('synchronous_standby_names') != '',
       set_config('memwarden.scope', ?, true)
"""
_FOR_TENANT = f"{_OPENING}, pg_advisory_xact_lock_shared(?), pg_advisory_xact_lock(?)"
_ALONE = f"{_OPENING}, set_config('lock_timeout', ?, true), pg_advisory_xact_lock(?)"
_WRITERS = """
SELECT virtualtransaction FROM pg_locks
WHERE locktype = 'advisory' AND granted AND (classid::bigint << 32) + objid::bigint = ? AND objsubid = 1
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_NO_LEADER = f"{NEEDS_DIRECT}. Until then, every process runs the scheduled jobs, which is safe but wasteful."
_EXPORTED_TENANTS = 100  # whose tables are locked at once
_LEFT_FOR_READERS = 2  # connections of the pool
_FIRST_WAIT_MS = 100  # for the store's lock. Other writers queue behind whoever waits for it.
_NO_STANDBY = (
    "storage.replication.sync_mode: the policy says synchronous, and the server waits for no standby. "
    "Set its synchronous_standby_names."
)
# A standby replays the log of the whole server. A logical stream is connected to one database, and what only copies
# the log replays nothing. A role that may not see that much (the state is null) knows those tools by their names.
_STANDBYS = """
SELECT r.state IS NULL, sync_state IN ('sync', 'quorum'),
       CASE WHEN replay_lsn < pg_current_wal_flush_lsn() THEN extract(epoch FROM replay_lag) END
FROM pg_stat_replication r JOIN pg_stat_activity a USING (pid)
WHERE a.datid IS NULL
    AND (replay_lsn IS NOT NULL OR r.state IS NULL AND r.application_name NOT IN ('pg_receivewal', 'pg_basebackup'))
"""
_WITHOUT_RLS = """
SELECT relname FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = 'tenant' AND a.attnum = 1
WHERE relnamespace = current_schema()::regnamespace AND relname = ANY(?) AND NOT row_security_active(c.oid)
"""


@dataclass
class _Kept:
    """What lasts as long as a session of the pool."""

    pipeline: Pipeline
    checked_run: str | None = None  # of the server, on which the guard passed


def _scope(tenant: str | None) -> str:
    return f"tenant:{tenant}" if tenant else dialect.WHOLE_STORE


class Postgres(Database):
    driver_error = psycopg.Error
    jobs_per_commit = 32  # PostgreSQL slows down past 64 savepoints
    is_remote = True

    def __init__(self, server: Server, on_rollback: OnRollback, *, synchronous: bool) -> None:
        super().__init__(on_rollback)
        self._server = server
        self._synchronous = synchronous
        self._lanes: weakref.WeakValueDictionary[str | None, Lane] = weakref.WeakValueDictionary()
        self._lanes_lock = threading.Lock()
        self._turns = queue.SimpleQueue[None]()  # one for each commit that may be under way
        for _ in range(limits.SERVER_CONNECTIONS - _LEFT_FOR_READERS):
            self._turns.put(None)
        self._leader: Session | None = None
        self._leader_lock = threading.Lock()
        self._guard: Callable[[PostgresConnection], None] | None = None
        self._kept: weakref.WeakKeyDictionary[Session, _Kept] = weakref.WeakKeyDictionary()
        self._store_lock = server.lock_number("store")
        with server.transaction() as session:
            [(self.namespaced,)] = session.execute("SELECT relkind = 'p' FROM pg_class WHERE oid = 'bodies'::regclass")
            if synchronous and session.execute("SHOW synchronous_standby_names").fetchone() == ("",):
                raise PolicyError(_NO_STANDBY)
            if self.namespaced:
                schemas.admit_dumps(session)
        if not server.has_sessions:
            log.warning("%s", _NO_LEADER)
        elif server.is_pooled:
            try:  # at once, so that a wrong address shows, and a restore sees this process
                self._leader = server.connect(server.client_name)
            except psycopg.Error as error:
                raise explain(error, DIRECT_URL) from None
        self._pool = ConnectionPool(
            server.conninfo,
            connection_class=Session,
            kwargs=SESSION_OPTIONS | {"application_name": server.pool_name},
            configure=server.prepare,
            min_size=1,
            max_size=limits.SERVER_CONNECTIONS,
            reconnect_timeout=1,  # then the next caller tries afresh, so no long back-off outlasts an outage
            num_workers=2,
            open=True,
        )

    def __str__(self) -> str:
        return f"PostgreSQL, database {self._server.place[1]}, schema {self._server.schema}"

    def explain(self, error: psycopg.Error) -> MemwardenError:
        return explain(error)

    def guard(self, check: Callable[[PostgresConnection], None]) -> None:
        """From now on, `check` must pass on each session, and again if a pooler leads it to another run of a server.

        Its snapshot begins with its first query.
        """
        self._guard = check

    def _open(self, transaction: PostgresConnection, begin: str, opening: Query) -> Rows:
        transaction.execute(begin)
        if transaction.session.is_pooled:
            transaction.execute(self._server.local_settings)
        return transaction.execute(*opening)

    def _begin(self, transaction: PostgresConnection, begin: str, opening: Query, ahead: Sequence[Query]) -> None:
        """One round trip, unless the guard has to run."""
        kept = self._kept[transaction.session]
        while True:
            if self._guard and kept.checked_run is None:
                checked = self._open(transaction, _SNAPSHOT, (_OPENING, (dialect.WHOLE_STORE,)))
                self._guard(transaction)
                kept.checked_run = checked.fetchone()[0]
                transaction.execute("COMMIT")
            opened = self._open(transaction, begin, opening)
            transaction.read_ahead(ahead)
            transaction.send(limits.SERVER_LOCK_SECONDS + limits.SERVER_SECONDS)
            run, awaits_standby = opened.fetchone()[:2]
            if self._synchronous and not awaits_standby:  # as a newly promoted primary may not
                raise Unavailable(_NO_STANDBY)
            if not self._guard or run == kept.checked_run:
                return
            kept.checked_run = None
            transaction.rollback()

    @contextmanager
    def _transaction(self, begin: str, opening: Query, ahead: Sequence[Query]) -> Iterator[PostgresConnection]:
        pacing.before_waiting()
        # After a restart or a promotion every idle session is dead, which shows before any work is done.
        for spare in reversed(range(limits.SERVER_CONNECTIONS + 1)):
            try:
                session = self._pool.getconn(limits.SERVER_SECONDS)
            except PoolTimeout:
                raise psycopg.OperationalError("no primary answers, or every connection is busy") from None
            kept = self._kept.get(session) or self._kept.setdefault(session, _Kept(Pipeline(session)))
            transaction = PostgresConnection(self._server, session, kept.pipeline, namespaced=self.namespaced)
            began = time.monotonic()
            try:
                try:
                    self._begin(transaction, begin, opening, ahead)
                except psycopg.OperationalError:
                    if session.closed and spare and time.monotonic() < began + 1:
                        continue
                    raise
                yield transaction
                transaction.commit()
                return
            finally:
                self._give_back(transaction)

    def _give_back(self, transaction: PostgresConnection) -> None:
        session = transaction.session
        try:
            transaction.rollback()
        except psycopg.Error:  # closing undoes it too, and the caller gets the error that came first
            session.close()
        finally:
            transaction.detach()
            self._pool.putconn(session)

    @contextmanager
    def read(self, tenant: str = STORE_TENANT, ahead: Sequence[Query] = ()) -> Iterator[PostgresConnection]:
        self.check_usable()
        try:
            with self._transaction(_SNAPSHOT, (_OPENING, (_scope(tenant),)), ahead) as snapshot:
                yield snapshot
        except psycopg.Error as error:
            raise explain(error) from None

    def _lane(self, tenant: str | None) -> Lane:
        with self._lanes_lock:
            return self._lanes.get(tenant) or self._lanes.setdefault(tenant, Lane())

    def await_writers(self) -> None:
        deadline, writers = time.monotonic() + limits.SERVER_LOCK_SECONDS, set(self._ask(_WRITERS, self._store_lock))
        while writers:
            if time.monotonic() > deadline:
                raise Unavailable("A long write is still under way in another process. Try again when it has ended.")
            time.sleep(0.02)
            writers.intersection_update(self._ask(_WRITERS, self._store_lock))

    def _alone(self, stack: ExitStack, ahead: Sequence[Query]) -> PostgresConnection:
        """Waits out long writes without the lock, and then asks for it briefly, so that no tenant queues behind one."""
        deadline, wait_ms = time.monotonic() + limits.SERVER_LOCK_SECONDS, _FIRST_WAIT_MS
        while True:
            self.await_writers()
            opening = _ALONE, (dialect.WHOLE_STORE, str(wait_ms), self._store_lock)
            try:
                transaction = stack.enter_context(self._transaction(_WRITE, opening, ahead))
            except psycopg.errors.LockNotAvailable:
                if time.monotonic() > deadline:
                    raise
                wait_ms *= 2
            else:
                transaction.execute(f"SET LOCAL lock_timeout = '{limits.SERVER_LOCK_SECONDS}s'")
                return transaction

    def _run(self, jobs: list[Job[Any]]) -> int:
        """Writers wait here, not for the pool, where a long wait means an outage."""
        taken: list[None] = []
        try:
            taken.extend(map(self._turns.get, [True]))  # one built-in call, which no interrupt can split
            return self._run_in_turn(jobs)
        finally:
            if taken:
                self._turns.put(None)

    def _run_in_turn(self, jobs: list[Job[Any]]) -> int:
        tenant, ahead = jobs[0].tenant, [query for job in jobs for query in job.ahead]
        with ExitStack() as stack:
            if tenant is None:
                transaction = self._alone(stack, ahead)
            else:
                opening = _FOR_TENANT, (_scope(tenant), self._store_lock, self._server.lock_number("tenant", tenant))
                transaction = stack.enter_context(self._transaction(_WRITE, opening, ahead))
            if len(jobs) == 1:
                self._work(transaction, jobs[0])
                return 1
            for count, job in enumerate(jobs, 1):
                saved = transaction.execute("SAVEPOINT job")
                if not self._succeeds(transaction, job, functools.partial(transaction.can_return_to, saved)):
                    transaction.return_to("job")
                    if isinstance(job.error, psycopg.Error):  # until then, the server takes nothing else
                        transaction.send()
                elif transaction.reaches_others:  # other tenants wait for the journal's lock until the commit
                    return count
        return len(jobs)

    def export(self, target: Connection, wanted: Callable[[str], bool], left_out: Sequence[str] = ()) -> None:
        target.execute("BEGIN")
        with self.read() as source:
            schema.create(target, *source.execute("SELECT id, format, epoch FROM store").fetchone())
            names = [tenant for (tenant,) in source.execute("SELECT tenant FROM tenants")]
            pages = (names[start : start + _EXPORTED_TENANTS] for start in range(0, len(names), _EXPORTED_TENANTS))
            by_tenants = [(f"WHERE tenant IN ({', '.join('?' * len(page))})", page) for page in pages]
            for table in filter(wanted, table_names(target)):
                marks = ", ".join("?" for _ in target.execute(f"PRAGMA table_info({table})"))
                for where, arguments in by_tenants if self.namespaced and table in dialect.NAMESPACED else [("", [])]:
                    source.execute("SAVEPOINT part")
                    classes = left_out if table == "bodies" else ()
                    also = f"{'AND' if where else 'WHERE'} {schema.outside_classes(len(classes))}" if classes else ""
                    rows = source.stream(f"SELECT * FROM {table} {where} {also}", (*arguments, *classes))
                    target.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
                    # Lets go of the tenants' tables, as the server has room for only so many locks.
                    source.execute("ROLLBACK TO part")
                    source.execute("RELEASE part")
        target.execute("COMMIT")

    def truncate_log(self) -> bool:
        """Old rows stay until a vacuum, and in archived WAL. Rotation is what makes them unreadable."""
        return True

    def _ask(self, sql: str, *arguments: object) -> list[Any]:
        with self.read() as connection:
            return connection.execute(sql, arguments).fetchall()

    def size_bytes(self) -> int:
        return int(self._ask("SELECT pg_database_size(current_database())")[0][0])

    def problems(self) -> Iterator[str]:
        if not self._server.has_sessions:
            yield _NO_LEADER
        for (name,) in self._ask(
            "SELECT name FROM pg_settings WHERE name IN ('fsync', 'full_page_writes') AND setting = 'off'"
        ):
            yield f"PostgreSQL runs with {name} off, so a power loss can take acknowledged writes. Turn it on."

    def isolation_problems(self, *, tenants: bool, namespaced: bool) -> Iterator[str]:
        if tenants and (without_rls := self._ask(_WITHOUT_RLS, schemas.store_tables())):
            yield (
                f"access_control.tenant_isolation: Row-level security does not bind this role on {without_rls[0][0]}. "
                "Connect as the database's owner, with a role that is no superuser and lacks BYPASSRLS."
            )
        if namespaced and not self.namespaced:
            yield (
                "access_control.tenant_isolation: The store was made without a schema for each tenant. "
                "Declare row; or back up, and restore under this file."
            )

    def leads(self) -> bool:
        """The first to ask leads, until its session ends."""
        with self._leader_lock:
            self.check_usable()
            if not self._server.has_sessions:
                return True
            try:
                self._leader = self._leader or self._server.connect(self._server.client_name)
                # Taking a lock that the session holds already succeeds.
                taken = self._leader.execute("SELECT pg_try_advisory_lock($1)", [self._server.lock_number("leader")])
                return taken.fetchone() == (True,)
            except psycopg.Error as error:
                self._resign()
                log.warning("No process is known to run the store's scheduled jobs: %s", explain(error))
                return False

    def _resign(self) -> None:
        if self._leader:
            self._leader.close()
        self._leader = None

    def standbys(self) -> list[Standby]:
        rows = self._ask(_STANDBYS)
        if any(hidden for hidden, _, _ in rows):
            raise Unavailable(
                "Something streams from the server, and this role may not see whether it is a standby. Have the "
                "server's administrator run: GRANT pg_read_all_stats TO the role."
            )
        return [Standby(synchronous, float(lag or 0)) for _, synchronous, lag in rows]

    def await_standbys(self) -> None:
        [(written,)] = self._ask("SELECT pg_current_wal_flush_lsn()::text")
        behind = f"{_STANDBYS} AND replay_lsn < ?::pg_lsn"
        deadline = time.monotonic() + limits.STANDBY_WAIT_SECONDS
        while self.standbys() and self._ask(behind, written):
            if time.monotonic() > deadline:
                raise Unavailable("A standby has not applied the new keys, so the old one is kept. Let it catch up.")
            time.sleep(0.05)

    def close(self) -> None:
        if os.getpid() != self._process:
            return  # the parent's sessions are not ours to close
        with self._lanes_lock:
            self._closed, lanes = True, list(self._lanes.values())
        for lane in lanes:
            with lane.lock:  # a commit that is under way ends first
                pass
        with self._leader_lock:
            self._resign()
            self._pool.close()
