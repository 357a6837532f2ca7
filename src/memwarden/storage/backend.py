"""Where a project's database and anchor are: the policy says of what kind, and the environment gives the address."""

from __future__ import annotations

import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from memwarden.model import limits
from memwarden.model.errors import Unavailable
from memwarden.policy.declarations import POSTGRES_NAMES
from memwarden.policy.definitions import KMS_NAMES
from memwarden.storage.anchor import Anchor, FileAnchor
from memwarden.storage.cold_tier import ColdTier
from memwarden.storage.database import Connection, Database, OnRollback
from memwarden.storage.files import create_file, is_there, locked, make_folder, sync_folder
from memwarden.storage.network import needing
from memwarden.storage.sqlite import SQLite


class Needs(NamedTuple):
    """What a policy asks of the storage."""

    postgres: bool = False
    vault: bool = False
    namespaced: bool = False
    synchronous: bool = False
    minimum_tls: str | None = None

    @classmethod
    def of(cls, document: Mapping[str, Any]) -> Needs:
        storage, security = document["storage"], document["security"]
        replication, transit = storage["replication"], security["encryption_in_transit"]
        return cls(
            postgres=storage["primary_store"]["kind"] in POSTGRES_NAMES,
            vault=security["key_management"]["provider"] in KMS_NAMES,
            namespaced=document["access_control"].get("tenant_isolation") == "namespace",
            synchronous=replication["enabled"] and replication["sync_mode"] == "synchronous",
            minimum_tls=transit.get("minimum", "TLS1.2") if transit["required"] else None,
        )


def database_path(project: Path) -> Path:
    return (project / ".uai" / "store").resolve() / "memory.db"


def relocated(named: bytes, old_database: Path, new_database: Path) -> bytes:
    """Where a remembered place is after the project has moved: inside it, or beside it if it moved along."""
    path = Path(os.fsdecode(named))
    if not all(database.is_absolute() and len(database.parents) > 2 for database in (old_database, new_database)):
        return named
    old, new = old_database.parents[2], new_database.parents[2]
    if not path.is_absolute() or path.anchor != old.anchor:
        return named
    moved = Path(os.path.normpath(new / os.path.relpath(path, old)))
    inside = Path(os.path.normpath(path)).is_relative_to(old)
    return bytes(moved) if is_there(moved) and (inside or not is_there(path)) else named


class Backend(ABC):
    path: Path  # what the anchor records of the database; absolute only for a file
    set_aside: str | None = None  # where `building` put the database that it replaced

    def __init__(self, project: Path, needs: Needs) -> None:
        self.folder = database_path(project).parent
        self.needs = needs

    def anchor(self, store_id: str) -> Anchor:
        if not self.needs.vault:
            return FileAnchor(store_id, self.folder)
        with needing("vault"):
            from memwarden.storage.vault.anchor import VaultAnchor
        anchor = VaultAnchor(store_id, self.locked, self.needs.minimum_tls)
        anchor.owned = self.folder if self.folder.is_dir() else None
        return anchor

    def cold(self, store_id: str) -> ColdTier:
        return ColdTier.of(self.folder, store_id)

    def hide_from_git(self) -> None:
        """A service's project may be read-only, and then nothing is put there."""
        if self.folder.is_dir() or os.access(self.folder.parent, os.W_OK):
            make_folder(self.folder)
            create_file(self.folder / ".gitignore", b"*\n", 0o644)

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def open(self, on_rollback: OnRollback = lambda tenant: None) -> Database: ...

    @abstractmethod
    def locked(self, name: str = "lock", seconds: float = limits.LOCK_WAIT_SECONDS) -> AbstractContextManager[None]:
        """Keep other processes from changing the store's set-up meanwhile."""

    @abstractmethod
    def building(self, *, keep_old: bool) -> AbstractContextManager[SQLite]:
        """An empty database, which takes the store's place when it is whole. The caller holds the lock."""

    def require_unused(self) -> None:
        """Before a store on a server is replaced or moved, raise if another process has it open."""
        return

    def install(self, source: Connection) -> None:
        """Take over the rows of a SQLite database."""
        raise NotImplementedError


class FileBackend(Backend):
    def __init__(self, project: Path, needs: Needs, path: Path | None = None) -> None:
        super().__init__(project, needs)
        self.path = path or database_path(project)
        self.folder = self.path.parent

    def exists(self) -> bool:
        return self.path.exists()

    def open(self, on_rollback: OnRollback = lambda tenant: None) -> SQLite:
        return SQLite(self.path, on_rollback)

    def locked(self, name: str = "lock", seconds: float = limits.LOCK_WAIT_SECONDS) -> AbstractContextManager[None]:
        make_folder(self.folder)
        return locked(self.folder, name, seconds)

    @contextmanager
    def building(self, *, keep_old: bool) -> Iterator[SQLite]:
        self._discard_staged()
        create_file(staged := self.path.with_name("new-memory.db"), b"")
        try:
            with closing(SQLite(staged)) as database:
                yield database
                database.use_write_ahead_log()
            if keep_old:
                self.put_aside("before-restore")
            if Path(f"{self.path}-wal").exists():  # SQLite would apply it to the new file
                raise Unavailable(f"Another process has {self.path} open. Stop it and try again; nothing was changed.")
            staged.replace(self.path)
            sync_folder(self.folder)
        finally:
            self._discard_staged()

    def _discard_staged(self) -> None:
        for leftover in self.folder.glob("new-*.db*"):
            leftover.unlink()

    def put_aside(self, stem: str) -> None:
        """Keep the database under another name. The next rotation makes it unreadable.

        It is linked, not moved, so that its own name is never missing.
        """
        path = self.path
        aside = next(name for n in itertools.count(1) if not (name := path.with_name(f"{stem}-{n}.db")).exists())
        if path.exists():
            os.link(path, aside)
            self.set_aside = str(aside)
        for suffix in ("-wal", "-shm"):
            if Path(f"{path}{suffix}").exists():
                Path(f"{path}{suffix}").replace(f"{aside}{suffix}")
        sync_folder(self.folder)
