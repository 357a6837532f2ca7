"""Rotates keys, which makes the wrapped keys in every old copy of the database useless.

The anchor holds two epoch keys from the first step to the last, and each step can be repeated. So a rotation that was
killed is finished by the next. A tenant's old key is never wrapped under the new epoch key.
"""

from __future__ import annotations

import functools
import time
import weakref
from collections.abc import Callable

from memwarden.contract.erasure import is_answered
from memwarden.engine.runtime import Runtime, Stop
from memwarden.engine.transaction import Transaction, run_as_store
from memwarden.model import limits
from memwarden.model.enums import EventName
from memwarden.model.errors import Unavailable
from memwarden.model.label import STORE_TENANT
from memwarden.storage import backup_files, keyring_copy
from memwarden.storage.tables import all_tenants, entries, job_state, key_epochs, key_rewrap, stats
from memwarden.storage.tables.all_tenants import Head
from memwarden.storage.tenant import StoreKeys, TenantDb

_PAUSE_SECONDS = 0.002  # between batches, for other processes' writes
# By tenant: how it stood when none of its erasures could be closed. They are looked at again when that has changed.
_unready: weakref.WeakKeyDictionary[Runtime, dict[str, object]] = weakref.WeakKeyDictionary()


def rotate(runtime: Runtime, stop: Stop, *, everyone: bool = False) -> int | None:
    """Run a rotation. Returns the number of keys wrapped again, or None if it was stopped.

    The caller holds the lock on keys. Unless it is for `everyone`, only tenants with a purge to finish get a new key.
    """
    storage, overwrite = runtime.storage, runtime.policy().overwrites
    storage.sync_journal()
    state = storage.anchor.begin_epoch()
    storage.keys.learn(state)
    oldest = min(state.epoch_keys)
    storage.database.write(functools.partial(key_epochs.set_current, epoch=state.epoch))
    storage.database.await_writers()  # from then on, no process wraps a new tenant's key under the old epoch key
    quiet, names = _sort_tenants(runtime, oldest, everyone)
    for start in range(0, len(quiet), limits.ROTATION_ROWS):
        if stop():
            return None
        page = quiet[start : start + limits.ROTATION_ROWS]
        storage.database.write(
            functools.partial(key_rewrap.carry_over, keys=storage.keys, heads=page, epoch=state.epoch)
        )
    count = 0
    for tenant in names:
        run_as_store(runtime, tenant, functools.partial(_replace_key, oldest=oldest, everyone=everyone), "rotate")
        cursor: key_rewrap.Cursor | None = key_rewrap.Cursor()
        while cursor:
            if stop():
                return None
            rewrap: Callable[[TenantDb], tuple[int, key_rewrap.Cursor | None]] = functools.partial(
                key_rewrap.rewrap, cursor=cursor
            )
            done, cursor = storage.write(tenant, rewrap)
            count += done
            time.sleep(_PAUSE_SECONDS if cursor else 0)
    _tidy_archive(runtime, names, overwrite)
    storage.sync_journal()
    storage.database.await_standbys()
    keyring_copy.write(storage.database, storage.anchor, storage.ledger, overwrite=overwrite)
    _verify_copy(runtime)
    storage.database.truncate_log()
    storage.anchor.end_epoch(state.epoch, overwrite=overwrite)

    def record(tx: Transaction) -> None:
        job_state.note(tx.db.connection, **({"rotated_at": tx.now} if everyone else {}))
        tx.record_rows(EventName.KEY_ROTATION, facts={"epoch": state.epoch, "keys": count, "every_tenant": everyone})

    run_as_store(runtime, STORE_TENANT, record, "rotate")
    finish_erasures(runtime)
    return count


def _sort_tenants(runtime: Runtime, oldest: int, everyone: bool) -> tuple[list[Head], list[str]]:
    """The tenants that keep their key, and the names of those that may need a new one.

    Every purge that is dated to the old epoch has been committed by now. A later one waits for the next rotation.
    """
    with runtime.storage.database.read() as connection:
        heads, asked = all_tenants.heads(connection), set(stats.tenants_with_open_requests(connection, None))
    quiet = [
        head
        for head in heads.values()
        if head.is_sound and not (everyone or head.purged_epoch >= oldest or head.previous or head.tenant in asked)
    ]
    return quiet, sorted(heads.keys() - {head.tenant for head in quiet})


def _replace_key(tx: Transaction, oldest: int, everyone: bool) -> None:
    """Wrap the tenant's key under the new epoch key. If an entry was purged since epoch `oldest`, make a new key first.

    A tenant without a purge can keep its key, because old copies hold nothing of it that should be gone.
    """
    from memwarden.operations.retention import erasure

    db = tx.db
    erasure.settle(tx)
    if not key_rewrap.has_begun(db):
        # The requests are encrypted, and a receipt must not rest on a column that anyone can edit.
        erasures = (erasure.progress(request, ()) for request in erasure.open_erasures(db))
        purged = [db.purged_epoch, *(progress.epoch for progress in erasures if progress.is_purged)]
        renew = everyone or max(purged) >= oldest
        if renew:
            key_rewrap.drop_unused_names(db)
        key_rewrap.begin(db, renew=renew)


def _tidy_archive(runtime: Runtime, names: list[str], overwrite: bool) -> None:
    """Remove the archive files of purged entries, which a crash can leave behind."""
    for tenant in names:
        if listed := set(runtime.storage.keys.cold.of_tenant(tenant).ids()):
            with runtime.storage.read(tenant) as db:
                listed.difference_update(entries.ids_with_keys(db))
        if listed:
            from memwarden.operations.retention import archive

            runtime.write(tenant, functools.partial(archive.tidy, ids=listed, overwrite=overwrite))


def _verify_copy(runtime: Runtime) -> None:
    """The old epoch key is destroyed only when the copy has been seen to open without it."""
    anchor = runtime.storage.anchor
    path = keyring_copy.place_of(anchor.store_id, anchor.load())
    with backup_files.reading(path, "a keyring copy") as copy:
        state = keyring_copy.anchor_state_in(copy, anchor)
        keys = StoreKeys(anchor.store_id, state, runtime.storage.keys.cold)
        epoch = key_epochs.current(copy)
        for head in all_tenants.heads(copy).values():
            if not key_rewrap.is_finished(keys, head, epoch):
                raise Unavailable("The rotation is not finished: a key is still wrapped by an old one. Run it again.")


def finish_erasures(runtime: Runtime) -> None:
    """Close the erasures that are answered. A read comes first, so that a tenant with none costs no write."""
    oldest = min(runtime.storage.anchor.load().epoch_keys)
    with runtime.storage.read(STORE_TENANT) as db:
        asked = stats.tenants_with_open_requests(db.connection, None)
        heads = all_tenants.heads(db.connection, asked) if asked else {}
    states = {name: (oldest, db.policy_seq, head.change, head.removals, head.log_epoch) for name, head in heads.items()}
    unready = _unready.setdefault(runtime, {})
    if not (waiting := [tenant for tenant, state in states.items() if unready.get(tenant) != state]):
        return
    from memwarden.operations.retention import erasure, replica_leases

    def close(tx: Transaction) -> None:
        erasure.settle(tx)
        erasure.finish(tx, oldest)

    for tenant in waiting:
        with runtime.storage.read(tenant) as db:
            policy, now = runtime.policy_of(db), runtime.now()
            # Replicas are left out here: `erasure.finish` looks at them, and waits for those that may still serve.
            erasures = (erasure.progress(request, ()) for request in erasure.open_erasures(db))
            ready = any(progress.left is None or is_answered(policy, progress, oldest, now) for progress in erasures)
            ready = ready or bool(replica_leases.spent_notices(db, policy, now))
            if not ready and not replica_leases.notices(db):  # a replica or the time can end one of those
                unready[tenant] = states[tenant]
        if ready:
            run_as_store(runtime, tenant, close)
