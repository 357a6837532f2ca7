"""Brings a database to the current format: a backup first, then every step in one transaction."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from memwarden.audit import events
from memwarden.model.enums import EventName
from memwarden.model.label import STORE_TENANT
from memwarden.storage import backup_files, schema
from memwarden.storage.database import Connection, Database
from memwarden.storage.files import file_errors
from memwarden.storage.storage import Storage


class Upgrade(NamedTuple):
    steps: list[str]
    backup: Path | None


def upgrade(storage: Storage, now: int, *, dry_run: bool = False) -> Upgrade:
    def migrate(connection: Connection) -> list[str]:
        before = schema.stored_format(connection)
        steps = schema.migrate(connection, before)
        with storage.changing(connection, STORE_TENANT) as db:
            facts = {"from_format": before, "to_format": schema.current_format()}
            events.record(db, None, None, now, [events.Happening(EventName.UPGRADE, "upgrade", facts=facts)])
        return steps

    if storage.format == schema.current_format():
        return Upgrade([], None)
    with file_errors("upgrade the store"), storage.backend.locked():
        with storage.database.read() as connection:
            storage.format = schema.stored_format(connection)  # another process may have been first
        if storage.format == schema.current_format():
            return Upgrade([], None)
        if dry_run:
            return Upgrade(storage.database.dry_run(migrate), None)
        backup = back_up(storage.database, storage.backend.folder, storage.format)
        steps = storage.database.write(migrate, alone=True)
    storage.format = schema.current_format()
    return Upgrade(steps, backup)


def back_up(database: Database, folder: Path, stored_format: int) -> Path:
    backup = folder / f"before-upgrade-from-format-{stored_format}.db"
    with backup_files.writing(backup) as copy:
        database.export(copy, lambda table: True)
    return backup
