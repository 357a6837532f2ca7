"""Runs the jobs that are due (sweep, erasure, key rotation, backup, restore drill), and reports those overdue."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memwarden.audit import retention
from memwarden.engine import canary, clock
from memwarden.engine.lease import expiry_reason
from memwarden.engine.runtime import Runtime, Stop, never
from memwarden.engine.transaction import PrivilegedCall, Transaction, run_as_store
from memwarden.model import limits
from memwarden.model.enums import EventName
from memwarden.model.errors import InvalidInput, MemwardenError
from memwarden.model.label import STORE_TENANT
from memwarden.model.times import DAY, EARLIEST, SECOND, Duration, rfc3339, to_datetime
from memwarden.operations.admin import key_rotation, scheduled_consolidation
from memwarden.operations.backup import offsite_checkpoints, recovery_key
from memwarden.storage import keyring_copy, places
from memwarden.storage.object_store import Place, S3Path, can_reach, place, place_in
from memwarden.storage.tables import due_dates, holds_and_restrictions, job_state, key_epochs, stats
from memwarden.storage.tenant import tenants

if TYPE_CHECKING:
    from memwarden.operations.backup import backup

_GRACE = limits.OVERDUE_SECONDS * SECOND

_SWEPT = (
    *("purged", "archived", "summarised", "anonymised", "held", "retained", "postponed", "failed"),
    *("rotations", "keys_rewrapped", "events_dropped", "backups", "drills"),
)


class ScheduledJobs:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.policy, self.now = runtime.policy(), runtime.now()
        self.anchor = runtime.storage.anchor.load()
        with runtime.storage.database.read() as connection:
            self.state = job_state.read(connection)
            self.first_due = due_dates.earliest(connection)
            self.purged_at = key_epochs.first_unfinished_purge(connection, min(self.anchor.epoch_keys))
        self.keyring_copy = keyring_copy.recorded(runtime.storage.keys.store_id, self.anchor)
        last = place(self.state["backup_dir"]) if "backup_dir" in self.state else None
        # A folder that has gone may have been moved or unmounted, and nobody would look for backups in a new one.
        self._gone = last if isinstance(last, Path) and not can_reach(last) else None
        named = place_in("MEMWARDEN_BACKUP_DIR", runtime.storage.keys.store_id) or (None if self._gone else last)
        self.backup_dir = None if self.anchor.rehearsal_of else named

    def _late(self, noted_as: str, period: Duration | None, grace: int = 0) -> bool:
        """Is the job due? A last run in the future was noted under a wrong clock, so the job is then due too."""
        last = self.state.get(noted_as, min(self.state.get("began_at", self.now), self.now))
        return period is not None and (period.after(last) + grace <= self.now or self.now + _GRACE < last)

    def perform(self, stop: Stop, *, asked: bool) -> Counter[str]:
        """Run the jobs that are due. Unless `asked`, a rotation waits for half of purge_sla, to finish many purges."""
        runtime, policy, done = self._runtime, self.policy, Counter[str]()
        if self.first_due <= self.now:
            from memwarden.operations.retention import sweep

            done = sweep.sweep(runtime, stop)
        if asked or self._late("trimmed_at", Duration(micros=DAY)):
            done["events_dropped"] = self._trim(stop, note=not asked)
        if done["purged"]:
            runtime.storage.database.truncate_log()
        later = ScheduledJobs(runtime) if done.total() else self
        since = later.purged_at
        waited = since is not None and not since <= later.now < (since + policy.purge_sla.after(since)) // 2
        erasing = policy.rotates_to_erase and since is not None and (asked or waited)
        if erasing or len(self.anchor.epoch_keys) > 1 or self._late("rotated_at", policy.rotation_interval):
            count = rotate(runtime, stop, everyone=self._late("rotated_at", policy.rotation_interval), wait=asked)
            done.update(keys_rewrapped=count or 0, rotations=count is not None)
        key_rotation.finish_erasures(runtime)
        unmade = policy.backup_frequency is not None and "backup_at" not in self.state
        if self.backup_dir and not stop() and (unmade or self._late("backup_at", policy.backup_frequency)):
            back_up(runtime, self.backup_dir)
            done["backups"] += 1
        if self.backup_dir and not stop() and self._late("drill_at", policy.drill_interval):
            done["drills" if drill(runtime, self.backup_dir)["passed"] else "failed"] += 1
        hourly = Duration(micros=limits.LOCKED_CHECKPOINT_SECONDS * SECOND)
        if isinstance(self.backup_dir, S3Path) and not stop() and self._late("witnessed_at", hourly):
            offsite_checkpoints.publish(runtime.storage, policy, self.now, self.backup_dir)
            runtime.storage.database.write(functools.partial(job_state.note, witnessed_at=self.now))
        return +done

    def _trim(self, stop: Stop, *, note: bool) -> int:
        runtime, dropped = self._runtime, 0
        signed: dict[str, dict[int, int]] = defaultdict(dict)
        for stored in runtime.storage.ledger.checkpoints():
            signed[stored.tenant][stored.epoch] = stored.size

        def trim(tx: Transaction) -> int:
            earlier = tx.policy.on_trial_against(tx.now)
            shortened = earlier and earlier.log_retention != tx.policy.log_retention
            if shortened or holds_and_restrictions.current(tx.db).holds:  # the log is evidence too
                return 0
            count = retention.trim(tx.db, tx.policy.log_retention, signed[tx.db.tenant], tx.now)
            if count:
                tx.record_rows(EventName.AUDIT_TRIM, facts={"events": count})
            return count

        with runtime.storage.read(STORE_TENANT) as db:
            in_force = runtime.active_policy.in_force
            old = retention.with_old_events(db, lambda tenant: in_force(db, tenant).log_retention, signed, self.now)
        for tenant in old:
            more = True
            while more and not stop():
                dropped += (count := run_as_store(runtime, tenant, trim))
                more = count > 0
        if note and not stop():
            runtime.storage.database.write(functools.partial(job_state.note, trimmed_at=self.now))
        return dropped

    def overdue(self, only: str | None) -> Iterator[str]:
        policy, sweep_it = self.policy, "Run `memwarden sweep`."
        if self.first_due + _GRACE <= self.now:
            yield f"A sweep is overdue: work has been due since {rfc3339(to_datetime(self.first_due))}. {sweep_it}"
        if policy.rotates_to_erase and self.purged_at is not None and policy.purge_sla.after(self.purged_at) < self.now:
            yield f"Erasure is overdue: keys have not been rotated within purge_sla of a purge. {sweep_it}"
        if policy.unconfirmed and policy.trial_until <= self.now:
            yield canary.awaiting_confirmation(policy.unconfirmed)
        if self._late("rotated_at", policy.rotation_interval, _GRACE):
            yield "The declared key rotation is overdue. Run `memwarden rotate-keys`."
        if self._late("backup_at", policy.backup_frequency, _GRACE):
            yield "The declared backup is overdue. Run `memwarden backup DIR`; later ones then go there by themselves."
        if policy.backup_frequency and self._gone and not self.backup_dir:
            yield f"The folder of the last backup, {self._gone}, is gone, so none is made. Run `memwarden backup DIR`."
        if self._late("drill_at", policy.drill_interval, _GRACE):
            yield "The declared restore drill is overdue. Run `memwarden drill`."
        if self.keyring_copy and not can_reach(self.keyring_copy):
            yield keyring_copy.unreachable(self.keyring_copy)
        if self.now < self.state.get("failed_at", EARLIEST) + limits.RETRY_SECONDS * SECOND:
            yield "A retention rule is failing. `memwarden log events --name retention.failure --json` says why."
        if self.state.get("drill_passed") == 0:
            yield "The last restore drill failed. Run `memwarden drill` to see why."
        with self._runtime.storage.database.read() as connection:
            names = tenants(connection) if only is None else [only]
            bound = {*stats.tenants_with_open_requests(connection, only), *stats.synced_tenants(connection, only)}
            wrong_clock = clock.far_behind(connection, self._runtime.storage.keys, self._runtime.time.reading())
        if wrong_clock:
            yield wrong_clock
        yield from scheduled_consolidation.failures(policy, self.state, names)
        for tenant in sorted(bound):
            with self._runtime.storage.read(tenant) as db:
                from memwarden.operations.retention import erasure

                late = [request.id for request in erasure.open_erasures(db) if (request.due_at or 0) < self.now]
                expired = expiry_reason(db, policy, self.now)
            if expired:
                yield expired
            yield from (
                f"Erasure {erasure_id} is past response_sla_days. `memwarden receipt show` says why."
                for erasure_id in late
            )

    def copy_problems(self) -> Iterator[str]:
        copy, anchor = self.keyring_copy, self._runtime.storage.anchor
        if (
            copy
            and can_reach(copy)
            and keyring_copy.is_outdated(keyring_copy.read_head(copy, anchor.owned), self.anchor)
        ):
            yield f"The keyring copy {copy} is older than the anchor, and may undo erasures. Run `memwarden recover`."

    def risks(self) -> Iterator[str]:
        """Warnings about what has not failed yet."""
        storage = self._runtime.storage
        if self.policy.unconfirmed and self.now < self.policy.trial_until:
            yield canary.awaiting_confirmation(self.policy.unconfirmed)
        if source := self.anchor.rehearsal_of:
            yield f"This store is a rehearsal. Erasures in its source, {source}, do not reach it: delete it when done."
        elif storage.keys.store_id not in places.temporary_homes:
            yield from recovery_key.disk_risks(storage)
            yield from recovery_key.home_risks(storage)
        yield from storage.anchor.warnings()


def sweep_now(call: PrivilegedCall, *, clock_confirmed: bool) -> dict[str, int]:
    """Do all that is due. The counts are of the caller's tenant, if it names one."""
    from memwarden.operations.retention import sweep

    call.note(EventName.INSPECT)
    call.runtime.time.accept(confirmed=clock_confirmed)
    own = sweep.sweep(call.runtime, never, call.tenant) if call.tenant else None
    done = ScheduledJobs(call.runtime).perform(never, asked=True)
    call.runtime.check_canary()
    return {name: (done if own is None else own)[name] for name in _SWEPT}


def rotate(runtime: Runtime, stop: Stop, *, everyone: bool, wait: bool = True) -> int | None:
    anchor = runtime.storage.anchor
    if not wait and anchor.keys_are_locked():
        return None
    with anchor.keys_locked():
        # One that was cut short may have passed tenants that now need a new key.
        if len(anchor.load().epoch_keys) > 1 and key_rotation.rotate(runtime, stop) is None:
            return None
        return key_rotation.rotate(runtime, stop, everyone=everyone)


def back_up(runtime: Runtime, folder: Place, *, keyring_copy_lost: bool = False) -> backup.Made:
    def note_failure(tx: Transaction) -> None:
        tx.db.count("backups_failed")
        job_state.note(tx.db.connection, backup_failed=1)

    try:
        return _back_up(runtime, folder, keyring_copy_lost)
    except MemwardenError:
        run_as_store(runtime, STORE_TENANT, note_failure, "backup")
        raise


def _back_up(runtime: Runtime, folder: Place, keyring_copy_lost: bool) -> backup.Made:
    from memwarden.operations.backup import backup

    anchor = runtime.storage.anchor
    if anchor.load().rehearsal_of:
        raise InvalidInput("This store is a rehearsal, and makes no backups: they would mix with those of its source.")
    with anchor.keys_locked():
        if (
            keyring_copy_lost
            and (copy := keyring_copy.recorded(anchor.store_id, anchor.load()))
            and not can_reach(copy)
        ):
            facts = {"keyring_copy_lost": True}
            run_as_store(
                runtime, STORE_TENANT, lambda tx: tx.record_rows(EventName.BACKUP, facts=facts), "declare_lost"
            )
            anchor.change(keyring_copy=None, strays=(bytes(copy),))
        if len(runtime.storage.anchor.load().epoch_keys) > 1:
            key_rotation.rotate(runtime, never)
        return backup.back_up(runtime, folder)


def drill(runtime: Runtime, given: Place | None) -> dict[str, Any]:
    from memwarden.operations.backup import rehearsal

    policy, now, folder = runtime.policy(), runtime.now(), given or ScheduledJobs(runtime).backup_dir
    if folder is None:
        raise InvalidInput("There is no backup to try. Run `memwarden backup DIR` first, or name the folder.")
    found: dict[str, Any] = {"backup": None, "seconds": None, "age_seconds": None, "rto_met": None, "rpo_met": None}
    found |= {"left_out": 0, "left_out_classes": [], "warnings": []}
    try:
        with runtime.storage.anchor.keys_locked():
            restored, problems, seconds = rehearsal.drill(runtime.storage, folder, now)
    except MemwardenError as error:  # a backup that cannot be restored is the drill's finding
        problems = [str(error)]
    else:
        found = {
            "backup": restored.backup,
            "seconds": round(seconds, 3),
            "age_seconds": (now - restored.made_at) // SECOND,
            "rto_met": policy.rto and now + seconds * SECOND <= policy.rto.after(now),
            "rpo_met": policy.rpo and now <= policy.rpo.after(restored.made_at),
            "left_out": restored.left_out,
            "left_out_classes": restored.left_out_classes,
            "warnings": restored.notes,
        }
    found["passed"] = not problems and False not in (found["rto_met"], found["rpo_met"])

    def record(tx: Transaction) -> None:
        job_state.note(tx.db.connection, drill_at=now, drill_passed=int(found["passed"]))
        tx.db.count("drills_passed" if found["passed"] else "drills_failed")
        tx.record_rows(EventName.DRILL, facts=found | {"backup": None}, details={"problems": problems})

    run_as_store(runtime, STORE_TENANT, record, "drill")
    return found | {"problems": problems}
