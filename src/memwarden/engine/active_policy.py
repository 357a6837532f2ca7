"""The policy in force, which is the recorded one, and whether the file has drifted from it."""

from __future__ import annotations

import json
import os
import threading
from pathlib import Path
from typing import NamedTuple

from memwarden.model.errors import PolicyError, Unavailable
from memwarden.policy.files import read_bytes
from memwarden.policy.findings import Unreadable
from memwarden.policy.gate import CheckedPolicy, require_policy
from memwarden.policy.policy import Policy
from memwarden.storage.tables import due_dates, journal, usage
from memwarden.storage.tenant import TenantDb

UNUSABLE = "missing or invalid"
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)  # a pipe must not hang a call


class Drift(NamedTuple):
    recorded: str
    found: str  # the file's digest, or UNUSABLE
    terminates: bool

    def __str__(self) -> str:
        what = f"is {UNUSABLE} (`memwarden validate` says why)" if self.found == UNUSABLE else "has changed"
        action = "memory is stopped" if self.terminates else "new entries are quarantined as candidates"
        return (
            f"Policy drift: the file {what}, so {action}. "
            "Put the file back, or review the change with `memwarden plan` and record it with `memwarden apply`."
        )


class _Recorded(NamedTuple):
    version: tuple[int | None, int]
    record: journal.PolicyApplied
    policy: Policy
    by_tenant: dict[str, Policy]  # those in a canary


def _policies(record: journal.PolicyApplied, seq: int) -> tuple[Policy, dict[str, Policy]]:
    policy = Policy(json.loads(record.document))
    policy.previous = Policy(json.loads(record.earlier)) if record.earlier else None
    policy.trial_until, policy.trial_id, policy.unconfirmed = record.trial_until, seq, record.unconfirmed
    policy.file_digests |= {record.rolled_back} if record.rolled_back else set()
    if not (record.canary and record.earlier):
        return policy, {}
    rest = Policy(json.loads(record.earlier))
    rest.file_digests = policy.file_digests = frozenset([rest.digest, policy.digest])
    rest.trial_until, rest.trial_id = record.trial_until, seq
    if record.canary.subjects:
        rest.canary = policy, frozenset(record.canary.subjects)
        rest.tracks_access |= policy.tracks_access
        rest.has_tenant_capacity |= policy.has_tenant_capacity
        rest.uses_grants |= policy.uses_grants
    return rest, dict.fromkeys(record.canary.tenants, policy)


class ActivePolicy:
    def __init__(self, file: Path, checked: CheckedPolicy) -> None:
        self.file = file
        self._recorded: _Recorded | None = None
        self._lock = threading.Lock()
        self._digest = checked.digest
        self._bytes = b""
        self._validated_at: int | None = None
        self._drift: Drift | None = None
        self._unreported: list[Drift] = []

    def in_force(self, db: TenantDb, tenant: str | None = None) -> Policy:
        """For the transaction's tenant, unless another is named."""
        # After a transaction is undone, the same line number may hold another policy.
        known, version = self._recorded, (db.policy_seq, db.keys.rollbacks)
        if known is None or known.version != version:
            record = journal.applied(db.connection, db.keys)
            same = known and (known.record, known.version[0]) == (record, db.policy_seq)
            policies = known[2:] if known and same else _policies(record, db.policy_seq or 0)
            known = self._recorded = _Recorded(version, record, *policies)
        return known.by_tenant.get(db.tenant if tenant is None else tenant, known.policy)

    def last_known(self) -> Policy | None:
        return self._recorded.policy if self._recorded and not self._recorded.record.canary else None

    def drift(self, policy: Policy, now: int, *, watch: bool = True) -> Drift | None:
        with self._lock:
            since = self._validated_at
            due = since is None or not since <= now < policy.revalidation.after(since)
            if due or (watch and policy.watches_file) or self._digest not in policy.file_digests:
                self._look(now, due)
            drift = (
                None if self._digest in policy.file_digests else Drift(policy.digest, self._digest, policy.terminates)
            )
            if drift and drift != self._drift:
                self._unreported.append(drift)
            self._drift = drift
            return drift

    def _look(self, now: int, due: bool) -> None:
        # An unusable file is tried again each time, as what it lacks may be a signature kept beside it.
        try:
            if due or self._digest == UNUSABLE or not _holds(self.file, self._bytes):
                self._digest = UNUSABLE  # first, so that an interrupt cannot leave new bytes with the old verdict
                self._bytes, self._validated_at = read_bytes(self.file), now
                self._digest = require_policy(self.file).digest
        except (Unreadable, PolicyError, OSError):
            self._digest = UNUSABLE

    def require_approved(self, in_force: Policy, checked: CheckedPolicy) -> None:
        """Whoever can edit the file must not be able to drop the need to sign it."""
        if in_force.signature_required:
            from memwarden.policy.tools.signing import verify
            from memwarden.policy.tools.signing_keys import trust_from

            verify(self.file, checked.document, trust_from())

    def take_unreported(self) -> list[Drift]:
        if not self._unreported:
            return []
        with self._lock:
            taken, self._unreported = self._unreported, []
        return taken


def _holds(file: Path, content: bytes) -> bool:
    """Bytes are compared, not times: two saves can share a timestamp. This runs at every call, so it is bare."""
    descriptor = os.open(file, _READ_FLAGS)
    try:
        return os.read(descriptor, len(content) + 1) == content
    finally:
        os.close(descriptor)


def require_screens(policy: Policy) -> None:
    try:
        if policy.screens_names:
            from memwarden.screens.person_names import require_names

            require_names()
    except Unavailable as error:
        raise PolicyError(f"The policy declares extensions.memwarden.screens.names. {error}") from None


def record_policy(db: TenantDb, applied: journal.PolicyApplied, *, reschedule: bool = False) -> None:
    db.policy_seq = journal.append(db.connection, db.keys, applied)
    usage.reset(db.connection)  # nothing was counted while a quota was off
    if reschedule:
        due_dates.wake_all(db.connection, applied.at)
