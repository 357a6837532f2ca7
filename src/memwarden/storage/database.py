"""What SQLite and PostgreSQL both give: snapshots for reading, and writes whose concurrent callers share a commit."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from memwarden.model import pacing
from memwarden.model.errors import MemwardenError, Unavailable
from memwarden.model.label import STORE_TENANT
from memwarden.storage.locks import forks

T = TypeVar("T")
NO_LIMIT = 2**63 - 1
Query = tuple[str, tuple[Any, ...]]  # SQL and its arguments
OnRollback = Callable[[str | None], None]  # gets the tenant, or None if the journal or any tenant may have been changed


class Rows(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...

    def __iter__(self) -> Iterator[Any]: ...

    def close(self) -> None: ...


class Connection(Protocol):
    """One transaction. Its SQL is what both databases accept, with the few exceptions in postgres/dialect.py.

    A server gets the statements only when rows are first read or at the commit, so an error can surface that late.
    """

    is_remote: bool  # each wait for rows is a round trip
    reaches_others: bool  # the job has locked the journal

    def execute(self, sql: str, arguments: Sequence[Any] = (), /) -> Rows: ...

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> object: ...

    def stream(self, sql: str, arguments: Sequence[Any] = (), /) -> Iterator[Any]:
        """For an answer that may be long, or left half read."""

    def ensure_tenant_partition(self, tenant: str) -> None:
        """Make room for a new tenant."""

    def lock_journal(self) -> None:
        """Until the commit, so that lines are committed in the order of their numbers."""

    def execute_keeping(self, sql: str, arguments: Sequence[Any], query: Query, row: tuple[Any, ...]) -> None:
        """Execute a change after which `query` gives `row`, unless something else has changed what it reads."""


def upsert(table: str, key: str, rest: str) -> str:
    """Takes the values of the key's columns and then the rest, each given as "a, b"."""
    marks = ", ".join("?" * len(f"{key},{rest}".split(",")))
    changes = ", ".join(f"{column} = excluded.{column}" for column in rest.split(", "))
    return f"INSERT INTO {table} ({key}, {rest}) VALUES ({marks}) ON CONFLICT ({key}) DO UPDATE SET {changes}"


class Job(Generic[T]):
    __slots__ = ("ahead", "done", "error", "result", "tenant", "withdrawn", "work")
    result: T

    def __init__(self, work: Callable[[Connection], T], tenant: str | None, ahead: Sequence[Query] = ()) -> None:
        self.work = work
        self.tenant = tenant  # None if it runs alone, and once it has reached beyond its tenant
        self.ahead = ahead
        self.done = False  # set last, when `result` or `error` is final
        self.withdrawn = False  # its caller has stopped waiting
        self.error: BaseException | None = None


class Lane:
    """Jobs that wait for the same commit. Whoever holds the lock commits for all of them."""

    def __init__(self) -> None:
        self.jobs: deque[Job[Any]] = deque()
        self.lock = threading.Lock()


class Standby(NamedTuple):
    synchronous: bool
    lag_seconds: float


class _DryRunDone(Exception):
    """Undoes a dry run."""


class Database(ABC):
    """An existing database. A transaction for STORE_TENANT sees every tenant.

    Both `read` and `write` take `ahead`: queries that the transaction will probably make. They change no result, but a
    server answers them in the round trip that begins the transaction.
    """

    driver_error: type[Exception]
    jobs_per_commit: int
    is_remote: bool
    turnstile: AbstractContextManager[object] = nullcontext()  # around each commit; jobs still join while it waits

    def __init__(self, on_rollback: OnRollback) -> None:
        self._on_rollback = on_rollback
        self._process = os.getpid()
        self._closed = False

    @property
    def closed(self) -> bool:
        return self._closed

    def check_usable(self) -> None:
        if self._closed:
            raise Unavailable("The store is closed. Open it again with Store.open.")
        if forks.process != self._process:
            raise Unavailable("The store was opened before this process forked. Open it in each process.")

    def write(
        self,
        work: Callable[[Connection], T],
        tenant: str = STORE_TENANT,
        *,
        alone: bool = False,
        ahead: Sequence[Query] = (),
    ) -> T:
        """Run `work` atomically and return once it is durable. It may run on another caller's thread.

        It may change its own tenant and the tables that have none. With `alone` it may change every tenant, and all
        other writers wait for it.
        """
        self.check_usable()
        job = Job(pacing.at_own_expense(work), None if alone else tenant, ahead)
        lane = self._lane(job.tenant)
        try:
            with pacing.Committing():
                lane.jobs.append(job)
                with lane.lock:
                    try:
                        self._commit_until(job, lane)
                    except BaseException:
                        self._on_rollback(None)
                        raise
        except BaseException:
            job.withdrawn = True
            raise
        if job.error is None:
            return job.result
        if isinstance(job.error, self.driver_error):
            raise self.explain(job.error) from None
        raise job.error

    def dry_run(self, work: Callable[[Connection], T]) -> T:
        """Run `work` alone for its result, and keep none of its changes."""
        results: list[T] = []

        def run_and_undo(connection: Connection) -> None:
            results.append(work(connection))
            raise _DryRunDone

        with suppress(_DryRunDone):
            self.write(run_and_undo, alone=True)
        return results[0]

    def _commit_until(self, own: Job[Any], lane: Lane) -> None:
        while not own.done:
            if not lane.jobs:  # another caller took it, and was interrupted
                raise Unavailable("The commit was interrupted, and may or may not have been made. Try again.")
            self.check_usable()
            with self.turnstile:
                taken = [lane.jobs.popleft() for _ in range(min(len(lane.jobs), self.jobs_per_commit))]
                if jobs := [job for job in taken if not job.withdrawn]:
                    self._commit(jobs, lane)

    def _commit(self, jobs: list[Job[Any]], lane: Lane) -> None:
        try:
            count = self._run(jobs)
            jobs, left = jobs[:count], jobs[count:]
            lane.jobs.extendleft(reversed(left))
        except Exception as error:  # noqa: BLE001 - raised by every caller in the batch
            for job in jobs:
                job.error = job.error or error
                self._on_rollback(job.tenant)
        for job in jobs:
            job.done = True

    def _work(self, connection: Connection, job: Job[Any]) -> None:
        connection.reaches_others = False
        try:
            job.result = job.work(connection)
        except BaseException:
            self._on_rollback(None if connection.reaches_others else job.tenant)  # while its locks are still held
            raise
        finally:
            job.tenant = None if connection.reaches_others else job.tenant

    def _succeeds(self, connection: Connection, job: Job[Any], outlasts: Callable[[], bool] = lambda: False) -> bool:
        """For one job among several. After the driver's error, `outlasts` says whether the others can go on."""
        try:
            self._work(connection, job)
        except Exception as error:  # raised again in the thread that sent the job
            if isinstance(error, self.driver_error) and not outlasts():
                raise
            job.error = error
        return job.error is None

    @abstractmethod
    def _lane(self, tenant: str | None) -> Lane: ...

    @abstractmethod
    def _run(self, jobs: list[Job[Any]]) -> int:
        """In one transaction, from which a job that fails is undone. Returns how many it ran; the rest come next."""

    @abstractmethod
    def await_writers(self) -> None:
        """Return when every write that began before the last commit has ended. It stops no other."""

    @abstractmethod
    def explain(self, error: Any) -> MemwardenError: ...

    @abstractmethod
    def read(self, tenant: str = STORE_TENANT, ahead: Sequence[Query] = ()) -> AbstractContextManager[Connection]:
        """One snapshot. It waits for no writer."""

    @abstractmethod
    def export(self, target: Connection, wanted: Callable[[str], bool], left_out: Sequence[str] = ()) -> None:
        """Give an empty SQLite database the store's tables, and fill the wanted ones from one snapshot.

        The bodies of entries in the classes that are `left_out` are never written to it.
        """

    @abstractmethod
    def truncate_log(self) -> bool:
        """Overwrite what was deleted, as far as this database can. False if a reader still needs it."""

    @abstractmethod
    def size_bytes(self) -> int: ...

    @abstractmethod
    def problems(self) -> Iterator[str]:
        """What a thorough look finds wrong with the database itself."""

    @abstractmethod
    def close(self) -> None: ...

    def leads(self) -> bool:
        """Should this process run the scheduled jobs? It is safe, though wasteful, for several to."""
        return True

    def isolation_problems(self, *, tenants: bool, namespaced: bool) -> Iterator[str]:
        return iter(())

    def standbys(self) -> list[Standby]:
        return []

    def await_standbys(self) -> None:
        """Return when each has applied all that is committed."""
        return
