"""A database together with its anchor."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

from memwarden.model.errors import IntegrityError, Unavailable
from memwarden.model.ids import new_id
from memwarden.storage import keyring_copy, schema
from memwarden.storage.anchor import AnchorState
from memwarden.storage.backend import Backend, FileBackend
from memwarden.storage.backend_factory import backend_of, needs_of
from memwarden.storage.database import Connection, Query
from memwarden.storage.files import file_errors, is_there
from memwarden.storage.ledger import Ledger
from memwarden.storage.object_store import Place
from memwarden.storage.read_ahead import Offline, QueryList
from memwarden.storage.sqlite import SQLite
from memwarden.storage.tables import job_state, journal
from memwarden.storage.tenant import StoreKeys, TenantDb, anchor_is_older, head_query, rollback_detected

T = TypeVar("T")

log = logging.getLogger("memwarden")
_UNREACHABLE_COPY_SECONDS = 60  # between looks, as each may wait for a timeout
_TENANTS_ACKNOWLEDGED = 1_024
Ahead = Callable[[TenantDb], object]  # makes queries that a transaction will make too


class Acknowledged(NamedTuple):
    """The last event of a tenant that this process committed. A copy that has it has all that came before it."""

    epoch: int
    position: int
    id: str


@contextmanager
def new_database(
    backend: Backend, rehearsal_of: str | None = None, *, store_id: str | None = None
) -> Iterator[tuple[SQLite, StoreKeys]]:
    """An empty store with a new id and anchor. It takes its place last, so a crash leaves no half-made store.

    The caller holds the backend's lock, and has closed any database that is to be replaced by the time it leaves.
    """
    store_id = store_id or new_id()
    keys = StoreKeys(store_id, backend.anchor(store_id).create(backend.path, rehearsal_of), backend.cold(store_id))
    with backend.building(keep_old=False) as database:
        database.write(lambda connection: schema.create(connection, store_id))
        yield database, keys


def _require_nothing_left_behind(backend: Backend) -> None:
    file = backend.folder / "memory.db"
    if backend.needs.postgres and file.exists():
        raise Unavailable(f"The policy declares PostgreSQL, and the store is still {file}. Run `memwarden move`.")


def create_store(backend: Backend, store_id: str | None = None) -> bool:
    """Make a store unless there is one, and say whether it was made."""
    with file_errors("create the store"), backend.locked():
        if backend.exists():
            return False
        _require_nothing_left_behind(backend)
        backend.hide_from_git()
        for leftover in (backend.folder / "memory.db-wal", backend.folder / "memory.db-shm"):
            if leftover.exists():
                raise IntegrityError(
                    f"{backend.folder / 'memory.db'} is gone, but {leftover.name} is still there. Put the database "
                    "back, or move that file away to start an empty store."
                )
        with new_database(backend, store_id=store_id):
            pass
    return True


class Storage:
    """Opening creates nothing, and checks only that the keys fit. `verify_location` checks that it is the original."""

    keys: StoreKeys

    def __init__(self, project: Path, *, backend: Backend | None = None, database: Path | None = None) -> None:
        self.backend = backend = backend or (
            FileBackend(project, needs_of(project), database) if database else backend_of(project)
        )
        self._files: dict[str, os.stat_result] = {}
        with file_errors("open the store"), ExitStack() as opened:
            if not backend.exists():
                _require_nothing_left_behind(backend)
                raise Unavailable(
                    f"There is no store at {backend.path}. If it was lost, put your copy back or run "
                    "`memwarden recover`. `memwarden init` makes an empty one, and keeps the policy file."
                )
            self.database = backend.open(self._drop_cached)
            opened.callback(self.database.close)
            with self.database.read() as connection:
                store_id, self.format = schema.identity(connection, self.database)
            if isinstance(self.database, SQLite):
                self._files = {
                    str(file): file.stat() for file in (backend.path, Path(f"{backend.path}-wal")) if file.exists()
                }
                if len(self._files) > 1:
                    self.database.pin_log()
            self.anchor = backend.anchor(store_id)
            state = self.anchor.load()
            self.anchored_at = _place(state)
            self.keys = StoreKeys(store_id, state, backend.cold(store_id), self.anchor.load)
            self._copied: tuple[object, int] = None, 0  # the keyring copy, and how far its journal is known to go
            self._copy_seen: object = None  # the file, when it last named this store
            self._copy_failed_at: float | None = None
            self._stopped: IntegrityError | None = None
            self._ledger: Ledger | None = None
            self._anchored_line = 0  # the last of the journal that this process has seen in the anchor
            self._acknowledged: dict[str, Acknowledged] = {}  # by tenant, the latest to be served last
            self._acknowledging = threading.Lock()
            opened.pop_all()

    def _drop_cached(self, tenant: str | None) -> None:
        self.keys.drop_cached(tenant)

    @property
    def ledger(self) -> Ledger:
        if self._ledger is None:
            self.database.check_usable()  # or a call that outlasts `close` would open it again
            if not self.anchor.has_ledger():
                raise IntegrityError(
                    f"Part of the anchor is missing: its ledger, in {self.anchor.place}. Put it back, or run "
                    "`memwarden recover` to make it anew from the database, which then has to be taken on trust."
                )
            self._ledger = self.anchor.open_ledger()
        return self._ledger

    def replication_lag(self) -> float | None:
        """The seconds by which the slowest standby trails; None if there is none."""
        return max((standby.lag_seconds for standby in self.database.standbys()), default=None)

    def is_original(self) -> bool:
        return is_same_place(self.backend.path, self.anchored_at)

    def verify_location(self) -> AnchorState:
        """Raise unless the open database is still the one that the anchor names."""
        with file_errors("find the database"):
            self.anchored_at = _place(state := self.anchor.load())
            if not self.is_original():
                raise wrong_place(self.backend.path, self.anchored_at)
        self._check_files()
        return state

    def _check_files(self) -> None:
        """A commit to a file that no longer has its name is lost."""
        for file, opened in self._files.items():
            try:
                same = os.path.samestat(os.stat(file), opened)  # noqa: PTH116 - at every commit, so bare
            except OSError:
                same = False
            if not same and not (self.database.closed and file.endswith("-wal")):  # closing folds the log in
                raise IntegrityError(f"{file} was moved, replaced or deleted while it was open. Open the store again.")

    def sync_journal(self, *, strict: bool = False) -> None:
        """Copy new lines to the anchor and the keyring copy, and check that neither shows this database to be out of
        date. Unless `strict`, a copy that cannot be reached is left for `doctor` to report.
        """
        state = self.verify_location()
        if not strict:  # a call waits for a strict one, and the heartbeat counts soon enough
            journal.recount(self.database, self.ledger)
        last = self._anchored_line = journal.copy_to_anchor(self.database, self.ledger, self.keys)
        self.check_anchor(state)
        failed_at = self._copy_failed_at
        try:
            if copy := keyring_copy.recorded(self.keys.store_id, state):
                resting = failed_at is not None and time.monotonic() < failed_at + _UNREACHABLE_COPY_SECONDS
                if resting and not strict and not isinstance(copy, Path) and self._copied == (copy, last):
                    return
                self._sync_copy(copy, state, last)
        except Unavailable as error:
            if strict:
                raise Unavailable(
                    "The change is committed, but the keyring copy could not be updated, so a restore could undo it. "
                    f"Repeat the call. {error}"
                ) from None
            if failed_at is None:
                log.warning("The keyring copy could not be checked or updated: %s", error)
            self._copy_failed_at = time.monotonic()
        except IntegrityError as error:
            self._stopped = error
            raise
        else:
            self._copy_failed_at = self._stopped = None

    def _sync_copy(self, copy: Place, state: AnchorState, last: int) -> None:
        seen = _version_of(copy) if isinstance(copy, Path) else None
        if seen is None or (self._copied, self._copy_seen) != ((copy, last), seen):
            known = self._copied[1] if self._copied[0] == copy else 0
            keyring_copy.append_journal(copy, self.database, state, self.anchor.owned, known)
            self._copied, self._copy_seen = (copy, last), seen

    def check_anchor(self, state: AnchorState) -> None:
        """An erasure that was dated to an earlier epoch would be called complete, and a revoked key be used again."""
        with self.database.read() as connection:
            epoch = connection.execute("SELECT max(epoch) FROM store").fetchone()[0]
            changes = job_state.read(connection, "recovery_changes").get("recovery_changes", 0)
        if epoch in state.epoch_keys and changes <= state.recovery_changes:
            return
        latest = self.anchor.load()  # another process may have changed both meanwhile
        if changes > latest.recovery_changes:
            raise anchor_is_older("the recovery key has been changed since")
        if type(epoch) is int and epoch > latest.epoch:
            raise anchor_is_older("the keys have been rotated since")
        if epoch not in range(min(state.epoch_keys), latest.epoch + 1):
            raise rollback_detected("its keys have been rotated since")

    def remembered(self, tenant: str) -> TenantDb | None:
        """On a server, the tenant as this process last saw it. Its queries raise NotRemembered."""
        seen = self.keys.last_seen.get(tenant)
        return seen and seen.on(Offline())

    def _ahead(self, tenant: str, ahead: Ahead | None) -> list[Query]:
        if not self.database.is_remote:
            return []
        listed = QueryList()
        if ahead and (seen := self.keys.last_seen.get(tenant)):
            ahead(seen.on(listed))
        return [head_query(tenant), *listed.queries]

    def _enter(self, connection: Connection, tenant: str, anchored_line: int, *, create: bool) -> TenantDb:
        """`anchored_line` is from before the transaction began, so that a concurrent forget cannot look like a loss."""
        db = TenantDb.enter(connection, self.keys, tenant, create=create)
        if db.journal_seq < anchored_line:
            raise rollback_detected(f"it lacks line {anchored_line} of the journal")
        return db

    @contextmanager
    def read(self, tenant: str, ahead: Ahead | None = None) -> Iterator[TenantDb]:
        anchored_line = self._anchored_line
        with self.database.read(tenant, self._ahead(tenant, ahead)) as connection:
            db = self._enter(connection, tenant, anchored_line, create=False)
            if connection.is_remote:
                self.keys.last_seen[tenant] = db.on(None)
            yield db

    @contextmanager
    def changing(self, connection: Connection, tenant: str) -> Iterator[TenantDb]:
        """A tenant within a write that has begun."""
        db = TenantDb.enter(connection, self.keys, tenant, create=True)
        yield db
        db.save()

    def write(
        self, tenant: str, work: Callable[[TenantDb], T], ahead: Ahead | None = None, *, alone: bool = False
    ) -> T:
        def run(connection: Connection) -> tuple[T, TenantDb]:
            db = self._enter(connection, tenant, anchored_line, create=True)
            result = work(db)
            db.save()
            if connection.is_remote:  # a rollback drops it
                self.keys.last_seen[tenant] = db.on(None)
            return result, db

        if self._stopped:
            raise IntegrityError(*self._stopped.args)
        anchored_line = self._anchored_line
        result, db = self.database.write(run, tenant, alone=alone, ahead=self._ahead(tenant, ahead))
        self._check_files()
        if db.last_event and self.database.is_remote:
            self._acknowledge(tenant, Acknowledged(db.log_epoch, db.log_size - 1, db.last_event))
        return result

    def _acknowledge(self, tenant: str, event: Acknowledged) -> None:
        with self._acknowledging:
            self._acknowledged[tenant] = max(event, self._acknowledged.pop(tenant, event))
            if len(self._acknowledged) > _TENANTS_ACKNOWLEDGED:
                del self._acknowledged[next(iter(self._acknowledged))]

    def acknowledged_events(self) -> dict[str, Acknowledged]:
        with self._acknowledging:
            return self._acknowledged.copy()

    def close_ledger(self) -> None:
        if self._ledger is not None:
            self._ledger.close()
            self._ledger = None

    def close(self) -> None:
        self.database.close()
        self.close_ledger()


def is_same_place(one: Path, other: Path) -> bool:
    return one == other or (is_there(one.parent) and is_there(other.parent) and one.parent.samefile(other.parent))


def wrong_place(here: Path, anchored_at: Path) -> IntegrityError:
    return IntegrityError(
        f"This database is at {here}, but its anchor says {anchored_at}. If it was moved, run "
        "`memwarden adopt --move`. A copy becomes a store of its own by `memwarden adopt --fork`."
    )


def _place(state: AnchorState) -> Path:
    return Path(os.fsdecode(state.database))


def _version_of(file: Path) -> object:
    try:
        found = file.stat()
    except OSError:  # the caller then opens it, and says why it cannot
        return None
    return found.st_ino, found.st_mtime_ns, found.st_size
