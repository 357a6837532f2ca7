"""The operator's handle."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Collection
from typing import Any

from memwarden.engine.runtime import Runtime
from memwarden.engine.transaction import PrivilegedCall
from memwarden.model import limits, validation
from memwarden.model.errors import InvalidInput
from memwarden.model.principal import Principal
from memwarden.operations.admin import doctor, listings, manual_jobs, policy_rollout, reindex, scheduled_jobs, status
from memwarden.policy.plans import Plan


class Maintenance:
    """The operator's handle: it changes the policy, runs jobs and checks the store. Get one from `Store.maintenance`.

    It acts on the principal's tenant, or on the whole store if the principal names none. The principal needs a role
    that the policy gives this handle, `operator` by default, and must not be limited to a subject.

    Besides the errors that it lists, any method can raise `Unavailable` if the store is closed or cannot reach one of
    its parts, and `IntegrityError` if stored data is damaged.
    """

    def __init__(self, runtime: Runtime, principal: Principal) -> None:
        self._call = functools.partial(PrivilegedCall, runtime, principal, "maintenance")

    def plan(self, candidate: str | os.PathLike[str] | None = None) -> Plan:
        """Show how a policy file differs from the recorded policy, and what it would do, without applying it.

        Args:
            candidate: The file to compare. The default is the project's own policy file.

        Returns:
            The changes, their effects on stored entries, and the recorded calls that would be decided differently.

        Raises:
            InvalidInput: An argument cannot be used.
            Denied: The principal may not use this handle, or names a tenant.
            PolicyError: The file is missing or invalid, lacks a required signature, or cannot govern this store.

        Examples:
            >>> maintenance.plan().changes
            []
        """
        file = None if candidate is None else validation.path(candidate)
        with self._call("plan", whole_store=True) as call:
            return policy_rollout.plan(call, file)

    def apply(
        self,
        *,
        digest: str | None = None,
        canary_tenants: Collection[str] = (),
        canary_subjects: Collection[str] = (),
        max_errors: int = 5,
        max_denials: int = 20,
        max_deletions: int = 100,
        max_hidden: int = 20,
    ) -> Plan:
        """Put the project's policy file in force, in every process.

        If you name tenants or subjects, the rollout is a canary: it governs only those, and rolls itself back when it
        passes one of the maximums. If a policy for everyone ends more entries than its `confirm_purge` setting allows,
        they are not destroyed until you call `confirm_purge`.

        Args:
            digest: A plan's `digest`. The file is applied only if it is still the one that was planned.
            canary_tenants: The tenants that a canary governs.
            canary_subjects: The subjects that a canary governs.
            max_errors: The most calls under a canary in which a condition may fail to evaluate.
            max_denials: The most calls that a canary may deny.
            max_deletions: The most entries that a canary may end early.
            max_hidden: The most hits that a canary may hide, of those that the earlier policy would have given.

        Returns:
            The plan that was applied.

        Raises:
            InvalidInput: An argument cannot be used, or the canary would change nothing or does not fit the tenancy.
            Denied: The principal may not use this handle, or names a tenant.
            PolicyError: The file is missing or invalid, lacks a required signature, or cannot govern this store.
            WriteConflict: The file or the policy changed after the plan was made, a canary of another version is
                running, or a canary was asked for while a purge waits for a confirmation.
        """
        expected = validation.optional_name(digest, "digest")
        most = {"max_errors": max_errors, "max_denials": max_denials, "max_deletions": max_deletions}
        most["max_hidden"] = max_hidden
        for name, count in most.items():
            if type(count) is not int or not 0 <= count < 2**63:
                raise InvalidInput(f"{name}: expected a whole number from 0 up.")
        names = validation.names(canary_tenants, "canary_tenants", limits.FILTER_VALUES)
        subjects = validation.names(canary_subjects, "canary_subjects", limits.FILTER_VALUES)
        with self._call("apply", whole_store=True) as call:
            return policy_rollout.apply(call, expected, policy_rollout.canary_for(names, subjects, most))

    def confirm_purge(self, *, digest: str | None = None, reason: str = "By hand.") -> int:
        """Let the sweep destroy the entries that the policy in force has ended, once its rollback window has closed.

        Args:
            digest: The digest of the policy that you reviewed. The purge is confirmed only if it is still in force.
            reason: Why, for the audit log.

        Returns:
            The number of entries that were found to wait when the policy was applied.

        Raises:
            InvalidInput: An argument cannot be used.
            Denied: The principal may not use this handle, or names a tenant.
            WriteConflict: No purge waits for a confirmation, or another policy is in force.
        """
        expected, why = validation.optional_name(digest, "digest"), validation.reason(reason)
        with self._call("confirm_purge", whole_store=True) as call:
            return policy_rollout.confirm_purge(call, expected, why)

    def rollback_policy(self, *, reason: str = "By hand.") -> str:
        """Bring back the policy that was in force before the last `apply`. The file is left as it is.

        Args:
            reason: Why, for the audit log.

        Returns:
            The digest of the policy that is in force again.

        Raises:
            InvalidInput: An argument cannot be used.
            Denied: The principal may not use this handle, or names a tenant.
            WriteConflict: There is nothing to roll back, the rollback window has closed, or the store has moved since.
        """
        why = validation.reason(reason)
        with self._call("rollback", whole_store=True) as call:
            return policy_rollout.rollback(call, why)

    def versions(self) -> list[dict[str, Any]]:
        """List every policy that has been in force.

        Returns:
            A dict for each, oldest first, with `digest`, `document_version`, `at`, `by`, `document` and `how`, which is
                `open`, `apply`, `canary` or `rollback`.

        Raises:
            Denied: The principal may not use this handle, or names a tenant.
        """
        with self._call("versions", whole_store=True) as call:
            return policy_rollout.versions(call)

    def classes(self) -> list[dict[str, Any]]:
        """List the classes of the policy in force.

        Returns:
            A dict for each class, with its fields from the policy file and its `utility`, `roles`, `screens` and
                `retention` rules.

        Raises:
            Denied: The principal may not use this handle.
        """
        with self._call("classes") as call:
            return policy_rollout.classes_in_force(call)

    def sweep(self, *, accept_clock: bool = False) -> dict[str, int]:
        """Run every scheduled job that is due, and finish every erasure that can be finished.

        Args:
            accept_clock: Confirms that the clock is right, although it is years ahead of the last time that the store
                saw, or months behind.

        Returns:
            Counts of what was done, such as `purged`, `archived`, `held` (kept by a legal hold), `retained` (kept by a
                minimum retention) and `failed`. They are the tenant's own if the principal names one.

        Raises:
            InvalidInput: An argument cannot be used.
            Denied: The principal may not use this handle.
            Unavailable: The clock is far off, and `accept_clock` was not given.

        Examples:
            >>> maintenance.sweep()["failed"]
            0
        """
        confirmed = validation.flag(accept_clock, "accept_clock")
        with self._call("sweep") as call:
            return scheduled_jobs.sweep_now(call, clock_confirmed=confirmed)

    def rotate_keys(self) -> int:
        """Replace the store's epoch key and every tenant's key, and wrap the keys below them again.

        Returns:
            The number of keys that were wrapped again.

        Raises:
            Denied: The principal may not use this handle, or names a tenant.
        """
        with self._call("rotate_keys", whole_store=True) as call:
            return manual_jobs.rotate_keys(call)

    def backup(self, to: str | os.PathLike[str], *, keyring_copy_lost: bool = False) -> dict[str, Any]:
        """Back up the data, replace the keyring copy, and remove outdated backups.

        Args:
            to: A folder, or an `s3://BUCKET/PREFIX` address. Over HTTP, leave it out: the service uses its
                `MEMWARDEN_BACKUP_DIR`.
            keyring_copy_lost: Confirms that an earlier keyring copy that cannot be reached is gone for good.

        Returns:
            Where the `data` and the `keyring_copy` were written, the backups that were `removed`, and the
                `left_out_classes`, whose content the policy keeps out of backups.

        Raises:
            InvalidInput: An argument cannot be used, or the store is a rehearsal.
            Denied: The principal may not use this handle, or names a tenant.
            Unavailable: The destination or the keyring copy cannot be reached.
        """
        lost = validation.flag(keyring_copy_lost, "keyring_copy_lost")
        with self._call("backup", whole_store=True) as call:
            return manual_jobs.back_up(call, to, keyring_copy_lost=lost)

    def drill(self, backup: str | os.PathLike[str] | None = None) -> dict[str, Any]:
        """Restore a backup into a temporary folder, read all of it, and record whether it met the policy's targets.

        Args:
            backup: A backup, or a folder or `s3://` address whose latest backup to use. The default is where backups
                go. Over HTTP, leave it out.

        Returns:
            Whether the drill `passed`, its `problems`, the `backup` and its `age_seconds`, the `seconds` taken,
                `rto_met`, `rpo_met`, and how many entries were `left_out` as they are in `left_out_classes`.
                `warnings` says if any of those are held or retained. A backup that cannot be restored is reported
                here, and is not an error.

        Raises:
            InvalidInput: `backup` cannot be used, or it was left out and no place for backups is known.
            Denied: The principal may not use this handle, or names a tenant.
        """
        with self._call("drill", whole_store=True) as call:
            return manual_jobs.drill(call, backup)

    def reindex(self, *, progress: Callable[[int], object] | None = None, replace: bool = True) -> int:
        """Index again the entries that lack a vector from the current embedder. It can be stopped and run again.

        Args:
            progress: A function that is called after each page, with the number of entries that were looked at. Over
                HTTP it is called once, with the result.
            replace: Whether to replace vectors that another model made. If not, and there are any, nothing is done.

        Returns:
            The number of entries that were indexed.

        Raises:
            InvalidInput: An argument cannot be used.
            Denied: The principal may not use this handle.
            WriteConflict: `replace` is false, and entries have another model's vectors.
            Unavailable: The embedder failed. What was done so far is kept.
            IntegrityError: Some entries could not be read. The others were indexed.
        """
        if progress is not None and not callable(progress):
            raise InvalidInput(f"progress: expected a function, got {type(progress).__name__}.")
        with self._call("reindex") as call:
            return reindex.reindex(call, progress or (lambda count: None), validation.flag(replace, "replace"))

    def status(self) -> dict[str, Any]:
        """Describe the store: where its parts are, what it holds, and what needs attention.

        Returns:
            JSON values that include `entries` (counts by state, and `expired` for those that wait for the sweep),
                `vectors_pending` (entries whose embedding was deferred and is still to come), `counters`, `drift` of
                the policy file, `overdue` jobs, `warnings`, and under `declarations` what is done about each thing that
                the policy declares.

        Raises:
            Denied: The principal may not use this handle.

        Examples:
            >>> _ = memory.remember("Keeps bees.", subject="dana")
            >>> maintenance.status()["entries"]
            {'active': 1}
        """
        with self._call("status") as call:
            return status.status(call)

    def tenants(self) -> list[dict[str, Any]]:
        """List the tenants, with how many entries each has. A principal that names a tenant is shown only that one.

        Returns:
            In the order of their names: the `tenant`, its `entries` that have not been forgotten or erased, and how
                many of those are `quarantined`. Under a single-tenant policy the list is empty.

        Raises:
            Denied: The principal may not use this handle.
        """
        with self._call("tenants") as call:
            return listings.tenants(call)

    def doctor(self) -> list[str]:
        """Read the whole store, and report what is wrong with it.

        What a lost disk would cost, and entries in a language that the embedder does not read, are logged as warnings.

        Returns:
            The first 20 problems, each as a message. An empty list means that the store is healthy.

        Raises:
            Denied: The principal may not use this handle.
        """
        with self._call("doctor") as call:
            return doctor.doctor(call)
