"""Makes a store whole again from the newest of its parts, without undoing an erasure or hiding what was lost."""

from __future__ import annotations

import os
from contextlib import ExitStack
from pathlib import Path

from memwarden.model.enums import State
from memwarden.model.errors import IntegrityError, Unavailable
from memwarden.model.principal import Principal
from memwarden.operations.admin import upgrade
from memwarden.operations.backup import backup, histories, repair, restore, restore_keys, survey
from memwarden.operations.backup.histories import History
from memwarden.operations.backup.repair import Recovery
from memwarden.operations.backup.survey import Found, Parts, PartStatus
from memwarden.storage import schema
from memwarden.storage.anchor import FileAnchor
from memwarden.storage.backend import relocated
from memwarden.storage.backend_factory import backend_of
from memwarden.storage.database import Connection
from memwarden.storage.files import file_errors
from memwarden.storage.object_store import Place, place, place_in
from memwarden.storage.storage import is_same_place, wrong_place
from memwarden.storage.tables import all_tenants
from memwarden.storage.tenant import TenantDb, tenants


def recover(
    project: Path,
    principal: Principal,
    now: int,
    *,
    dry_run: bool = False,
    ignore_other_owner: bool = False,
    move: bool = False,
) -> Recovery:
    """Repair the store from its newest parts.

    With `move`, the operator confirms that the database on a server, which the anchor names, is gone.
    """
    backend = backend_of(project)
    with file_errors("recover the store"), ExitStack() as stack:
        store_id = survey.store_at(backend)
        if not dry_run:
            stack.enter_context(backend.anchor(store_id).keys_locked())
        parts = stack.enter_context(survey.surveyed(project, backend, store_id))
        if not parts.states:
            parts.anchor.load()  # raises, with what to do
        if parts.found is None and backend.exists():
            raise IntegrityError(" ".join(parts.notes))
        history = parts.history()
        result = _findings(parts, history, ignore_other_owner, move)
        if parts.is_taken and ignore_other_owner:
            history = history._replace(branch=())
        file = _later_backup(parts)
        if file and _has_every_entry(parts):
            result.notes.append(f"The backup {file} has later events of the log. To keep them, `restore` it instead.")
            file = None
        if file:
            result.restored_from = str(file)
        elif parts.found:
            _repair_in_place(project, parts, parts.found, history, result, principal, now, dry_run)
    if file and not dry_run:
        done = restore.restore(project, file, principal, now, recovery=result)
        result.entries_lost, result.held_lost, result.set_aside = done.lost, done.held_lost, done.set_aside
        result.retained_lost, result.notes = done.retained_lost, done.notes
        result.redacted_lost = done.redacted_lost
    return result


def _findings(parts: Parts, history: History, ignore_other_owner: bool, move: bool) -> Recovery:
    statuses = parts.statuses(history)
    result = Recovery(parts={name: status.value for name, status in statuses.items()})
    result.ledger_rebuilt = parts.ledger is None
    result.other_owner = list(histories.describe(history.branch))
    result.other_owner_ignored = bool(history.branch) and parts.is_taken and ignore_other_owner
    result.recovery_key_dropped = parts.recovery_key_is_unknown
    # A missing part may have known more. Otherwise the anchor vouches, or else the other two vouch for each other.
    agreed = statuses["database"] == statuses["keyring copy"] == PartStatus.CURRENT
    result.unproven = PartStatus.MISSING in statuses.values() or not (
        statuses["anchor"] == PartStatus.CURRENT or agreed
    )
    if statuses["anchor"] == PartStatus.CURRENT and isinstance(parts.anchor, FileAnchor):
        result.recovery_file_rewritten = not parts.anchor.recovery_file_is_current()
    named = Path(os.fsdecode(parts.states[0].database))
    if parts.found and not is_same_place(parts.backend.path, named):
        may_be_there = parts.found.backend is not parts.backend if named.is_absolute() else not move
        if parts.anchored and may_be_there:
            raise wrong_place(parts.backend.path, named)
        result.moved_from = str(named)
    return result


def _later_backup(parts: Parts) -> Place | None:
    """The newest backup that the keyring copy can restore, if it has more than the database."""
    if parts.found and not parts.copy_is_ahead():
        return None
    copy = parts.require_copy()
    named = copy.notes.get("backup_dir")
    moved = named and place(relocated(named, Path(os.fsdecode(copy.state.database)), parts.backend.path))
    folder = place_in("MEMWARDEN_BACKUP_DIR") or moved
    own = parts.found.notes.get("backups", 0) if parts.found else 0
    listed = backup.backups_in(folder, parts.anchor.store_id) if folder else []
    later = [candidate for candidate in listed if own < backup.number_of(candidate) <= copy.backups]
    if not (later or parts.found):
        raise Unavailable(
            f"The database {parts.backend.path} is missing, and {folder or 'MEMWARDEN_BACKUP_DIR'} holds no backup "
            "that the keyring copy serves. Put the database back, or set MEMWARDEN_BACKUP_DIR to a folder that does."
        )
    return later[-1] if later else None


def _has_every_entry(parts: Parts) -> bool:
    if parts.found is None or parts.copy is None:
        return False
    with parts.found.database.read() as data:
        return restore_keys.covers(data, parts.copy.connection)


def _repair_in_place(
    project: Path,
    parts: Parts,
    found: Found,
    history: History,
    result: Recovery,
    principal: Principal,
    now: int,
    dry_run: bool,
) -> None:
    """A later keyring copy gives the database its keys, and says what has been purged since."""
    copy = parts.copy if parts.copy_is_ahead() else None
    state = parts.state_that_opens(copy.connection) if copy else parts.state_of_database()
    if state is None:
        found_so = "; ".join(f"the {name} is {status}" for name, status in result.parts.items())
        raise IntegrityError(
            f"No key that is at hand opens the database, so nothing was changed: {found_so}. Set "
            "MEMWARDEN_RECOVERY_KEY, or put back the anchor or the keyring copy that goes with this database. Failing "
            "that, `memwarden restore DIR` brings back what a backup holds."
        )
    keys = parts.keys(state)
    with found.database.read() as data:
        stored_format = schema.stored_format(data)

    def run(data: Connection) -> None:
        schema.migrate(data, stored_format)
        result.keyring_replaced, purged, lost_before = copy is not None, [], all_tenants.count_lost(data)
        if copy:
            purged = restore_keys.apply_copy(data, copy, keys, now)
        repair.repair(data, keys, history, principal, now, purged, result)
        result.entries_lost = max(0, all_tenants.count_lost(data) - lost_before) + len(result.redacted_lost)
        for tenant in tenants(data) if result.entries_lost else ():
            db = TenantDb.enter(data, keys, tenant, create=False)
            result.redacted_lost += restore_keys.redacted_without_text(db)
            for row, held in repair.preserved_without_body(db, repair.recorded_policy(data, keys), now):
                if row.state == State.LOST:
                    (result.held_lost if held else result.retained_lost).append(row.id)
        if parts.copy and not copy and (parts.is_taken or not restore_keys.covers(data, parts.copy.connection)):
            result.entries_lost += len(restore_keys.unknown_to(data, parts.copy.connection, keys, now))
        repair.note_settings(data, parts, state)

    if dry_run:
        found.database.dry_run(run)
        return
    if stored_format != schema.current_format():
        upgrade.back_up(found.database, parts.backend.folder, stored_format)
    found.database.write(run, alone=True)
    repair.take_over(project, parts, state, history.signed, now)
