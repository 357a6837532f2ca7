"""Puts an edited policy file in force, for all or as a canary, and takes it back."""

from __future__ import annotations

import dataclasses
import json
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from memwarden.engine.active_policy import record_policy, require_screens
from memwarden.engine.canary import awaiting_confirmation, roll_back
from memwarden.engine.runtime import log
from memwarden.engine.transaction import PrivilegedCall, Transaction
from memwarden.engine.writer import keep_expiry_times
from memwarden.model.entry import as_json
from memwarden.model.enums import EventName
from memwarden.model.errors import InvalidInput, PolicyError, WriteConflict
from memwarden.model.times import NEVER, rfc3339, to_datetime
from memwarden.operations.admin import policy_impact, preflight
from memwarden.policy.declarations import require_provided
from memwarden.policy.gate import CheckedPolicy, require_policy
from memwarden.policy.load import digest
from memwarden.policy.plans import Plan
from memwarden.policy.policy import Policy
from memwarden.policy.tools.diff import Change, describe
from memwarden.storage.tables import entries, journal
from memwarden.storage.tables.journal import Canary, PolicyApplied
from memwarden.storage.tenant import TenantDb, tenants


def _tenant_dbs(tx: Transaction) -> list[TenantDb]:
    connection, keys = tx.db.connection, tx.db.keys
    return [
        tx.db if tenant == tx.db.tenant else TenantDb.enter(connection, keys, tenant, create=False)
        for tenant in tenants(connection)
    ]


def _checked(tx: Transaction, file: Path | None) -> tuple[CheckedPolicy, Policy, Policy]:
    """Return the checked file, the policy in force outside any canary, and the file's policy."""
    active_policy = tx.call.runtime.active_policy
    old, checked = Policy(tx.policy.document), require_policy(file or active_policy.file)
    require_provided(checked.document)
    if file is None:
        active_policy.require_approved(old, checked)
    require_screens(new := Policy(checked.document))
    return checked, old, new


def _changes(tx: Transaction, old: Policy, new: Policy) -> list[Change]:
    stored = sum((Counter(entries.count_by(db, "class_id")) for db in _tenant_dbs(tx)), Counter[str]())
    if stored and new.multi_tenant != old.multi_tenant:
        raise PolicyError("subject.tenancy cannot change once a store has entries. Make a new store, and import them.")
    return describe(old.document, new.document) + [
        Change(f"memory_model.classes[{name}]", f"Its {count:,} entries stay stored, and nobody can read them.", False)
        for name, count in stored.items()
        if name in old.classes and name not in new.classes
    ]


def plan(call: PrivilegedCall, file: Path | None) -> Plan:
    """Compare `file`, or else the project's policy file, with the recorded policy."""
    call.note(EventName.INSPECT)
    with call.read() as tx:
        return _plan(tx, file)


def _fallback(tx: Transaction, old: Policy) -> Policy:
    """What a rollback of the next policy brings back. No further edit gets past a purge that is not confirmed."""
    return tx.policy.previous if tx.policy.unconfirmed and tx.policy.previous else old


def _keeps_expiry(tx: Transaction, old: Policy, new: Policy) -> bool:
    """While a policy can be rolled back, its expiry times are not final, so a second edit can correct them."""
    return old.schedules != new.schedules and not (tx.policy.previous and tx.now < tx.policy.undo_until)


def _plan(tx: Transaction, file: Path | None = None) -> Plan:
    _, old, new = _checked(tx, file)
    dbs = _tenant_dbs(tx) if old.digest != new.digest else []
    replayed, flips = policy_impact.flips(dbs, old, new)
    new.previous = fallback = _fallback(tx, old)
    new.trial_until = fallback.rollback_window.after(tx.now)
    # A policy that is itself on trial still has its postponed work ahead.
    baseline = fallback if tx.policy.unconfirmed or tx.policy.trial_until == NEVER else tx.policy
    is_same = baseline.schedules == new.schedules and baseline.undo_until <= tx.now
    impact = policy_impact.impact(
        [] if is_same else dbs, baseline, new, tx.now, keeps_expiry=_keeps_expiry(tx, old, new)
    )
    waits = any(policy.purge_threshold.is_passed(impact.ended, impact.stored) for policy in (fallback, new))
    return Plan(
        recorded_digest=old.digest,
        digest=new.digest,
        changes=_changes(tx, old, new),
        effects=impact.effects,
        replayed=replayed,
        flips=flips,
        rollback_until=to_datetime(new.trial_until) if dbs else None,
        unconfirmed=impact.ended if waits else 0,
    )


def canary_for(tenant_names: tuple[str, ...], subjects: tuple[str, ...], maximums: dict[str, int]) -> Canary | None:
    """A rollout is a canary only if it names the tenants or subjects that it is limited to."""
    return Canary(tenant_names, subjects, **maximums) if tenant_names or subjects else None


def apply(call: PrivilegedCall, expected_digest: str | None, canary: Canary | None) -> Plan:
    with call.read() as tx:  # the forecast reads much, and must not keep writers waiting
        planned = _plan(tx)
        incoming, planned_under = _checked(tx, None)[2], tx.db.policy_seq
    if canary:  # it purges nothing early until it is applied for everyone
        planned = dataclasses.replace(planned, rollback_until=None, unconfirmed=0)
    preflight.require(call.runtime.storage, incoming)

    def record(tx: Transaction) -> None:
        checked, old, new = _checked(tx, None)
        if (old.digest, new.digest) != (planned.recorded_digest, expected_digest or planned.digest):
            raise WriteConflict("The policy or its file changed again after the plan was made. Review a new plan.")
        if tx.db.policy_seq != planned_under and (planned.unconfirmed or tx.policy.unconfirmed):
            raise WriteConflict("A purge was confirmed or held back after the plan was made. Review a new plan.")
        _changes(tx, old, new)
        if canary and (old.digest == new.digest or old.multi_tenant != new.multi_tenant):
            raise InvalidInput("A canary needs a file that differs from the policy in force, with the same tenancy.")
        if canary and canary.tenants and not old.multi_tenant:
            raise InvalidInput("canary_tenants: the policy is single-tenant. Name subjects instead.")
        if old.digest == new.digest:
            if tx.policy.trial_until == NEVER:
                raise WriteConflict("A canary of another version is running. Run `memwarden rollback` to end it.")
            return
        if canary and tx.policy.unconfirmed:
            raise WriteConflict("A purge waits for a confirmation. Run `memwarden confirm-purge` or `rollback` first.")
        for db in _tenant_dbs(tx) if _keeps_expiry(tx, old, new) else ():
            keep_expiry_times(db, old, new, tx.now)
            db.save()
        fallback = _fallback(tx, old)
        until = NEVER if canary else fallback.rollback_window.after(tx.now)
        documents = json.dumps(checked.document), json.dumps(fallback.document)
        applied = PolicyApplied(tx.now, documents[0], tx.principal.id, documents[1], until, canary)
        applied.unconfirmed = planned.unconfirmed
        record_policy(tx.db, applied, reschedule=old.schedules != new.schedules or tx.policy.undo_until > tx.now)
        facts = {"to": new.digest, "loosens": planned.loosens} | ({"canary": True} if canary else {})
        facts |= {"unconfirmed": planned.unconfirmed} if planned.unconfirmed else {}
        tx.record(
            EventName.POLICY_APPLY,
            rule="handle:maintenance",
            facts=facts,
            details={"changes": as_json(planned.changes)},
        )

    call.write_and_sync_journal(record, alone=True)
    if planned.unconfirmed:
        log.warning("%s", awaiting_confirmation(planned.unconfirmed), extra={"alert": "purge_unconfirmed"})
    return planned


def confirm_purge(call: PrivilegedCall, expected_digest: str | None, reason: str) -> int:
    def record(tx: Transaction) -> int:
        applied = journal.applied(tx.db.connection, tx.db.keys)
        if not applied.unconfirmed:
            raise WriteConflict("No purge waits for a confirmation.")
        if expected_digest not in (None, tx.policy.digest):
            raise WriteConflict("digest: another policy is in force now. Run `memwarden status` to see what waits.")
        confirmed = msgspec.structs.replace(applied, at=tx.now, by=tx.principal.id, unconfirmed=0, confirms=True)
        record_policy(tx.db, confirmed, reschedule=True)
        facts, details = {"entries": applied.unconfirmed}, {"reason": reason}
        tx.record(EventName.PURGE_CONFIRM, rule="handle:maintenance", facts=facts, details=details)
        return applied.unconfirmed

    return call.write_and_sync_journal(record, alone=True)


def rollback(call: PrivilegedCall, reason: str) -> str:
    return call.write_and_sync_journal(lambda tx: roll_back(tx.db, tx.principal, reason, tx.now), alone=True)


def versions(call: PrivilegedCall) -> list[dict[str, Any]]:
    call.note(EventName.INSPECT)
    with call.read() as tx:
        return _versions(tx)


def _versions(tx: Transaction) -> list[dict[str, Any]]:
    found = []
    for line in journal.lines(tx.db.connection, kind="policy"):
        if isinstance(record := journal.open_line(tx.db.keys, line), PolicyApplied) and not record.confirms:
            document = json.loads(record.document)
            how = (
                "rollback"
                if record.rolled_back
                else "canary"
                if record.canary
                else "apply"
                if record.earlier
                else "open"
            )
            when = {"at": rfc3339(to_datetime(record.at)), "by": record.by, "how": how}
            found.append(
                {
                    "digest": digest(document),
                    "document_version": document["document_version"],
                    **when,
                    "document": document,
                }
            )
    return found


def classes_in_force(call: PrivilegedCall) -> list[dict[str, Any]]:
    call.note(EventName.INSPECT)
    with call.read() as tx:
        return classes(tx.policy)


def classes(policy: Policy) -> list[dict[str, Any]]:
    own = {rule["rule_id"]: rule for rule in policy.document["lifecycle"]["retention_rules"]}
    added = {
        rule["id"]: rule for rule in policy.document.get("extensions", {}).get("memwarden", {}).get("retention", [])
    }
    found = [
        {
            **spec,
            "utility": (memory_class := policy.classes[spec["class_id"]]).utility,
            "roles": {action.value: sorted(roles) for action, roles in memory_class.roles.items()},
            "screens": memory_class.screens,
            "retention": [
                own[spec["retention_rule"]],
                *(added[r.id] for r in memory_class.retention if not r.of_class),
            ],
        }
        for spec in policy.document["memory_model"]["classes"]
    ]
    return list(json.loads(json.dumps(found)))
