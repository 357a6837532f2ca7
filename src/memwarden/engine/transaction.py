"""Runs one API call: opens its transactions, checks access, and logs a denial to the audit log.

A `Call` is one request by one principal. A `Transaction` is one database transaction of that call. It fixes the policy
and the time that every decision in it uses, and it is the only way to record an audit event for an operation.
"""

from __future__ import annotations

import copy
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeVar

from memwarden.audit import events
from memwarden.audit.events import Happening
from memwarden.contract.decisions import (
    Decision,
    decide_handle,
    decide_request,
    decide_whole_store,
    subject_for,
    tenant_of,
)
from memwarden.contract.replicas import needs_lease
from memwarden.contract.review import decide_reviewer, is_in_force
from memwarden.engine import telemetry
from memwarden.engine.active_policy import Drift
from memwarden.engine.lease import require_lease
from memwarden.engine.runtime import Runtime, log
from memwarden.engine.telemetry import meter
from memwarden.model import limits, pacing
from memwarden.model.enums import SHARED, EventName, Subject
from memwarden.model.errors import Denied, MemwardenError, NotFound, PolicyError
from memwarden.model.label import STORE_TENANT
from memwarden.model.metrics import series
from memwarden.model.principal import Grant, Principal, PrincipalWithGrants, grants_of
from memwarden.model.times import NEVER
from memwarden.policy.policy import Action, Policy
from memwarden.storage.read_ahead import NotRemembered, Offline, QueryList
from memwarden.storage.storage import Ahead
from memwarden.storage.tables import holds_and_restrictions, job_state, requests
from memwarden.storage.tables.entries import Row
from memwarden.storage.tenant import TenantDb, tenants

T = TypeVar("T")
THE_STORE = Principal("memwarden", roles=[])  # for retention and other work that nobody asked for
_DECIDING = series("policy_decision_seconds")
# Calls that begin while it is set run it in each of their transactions. It raises if their token has been revoked.
credential_check: ContextVar[Callable[[Transaction], None] | None] = ContextVar("credential_check", default=None)


class EntryNotVisible(Exception):
    """An entry that does not exist or may not be seen. The log is told which; the caller is not."""

    def __init__(self, argument: str, withheld: tuple[str, str] | None = None) -> None:
        self.argument = argument
        self.withheld = withheld  # the rule, and the entry's id


@dataclass(slots=True)
class Transaction:
    """One transaction of a call, with the policy and the time that all its decisions use."""

    call: Call
    db: TenantDb
    principal: Principal
    policy: Policy
    now: int
    drift: Drift | None
    decided: dict[object, Decision] = field(default_factory=dict)  # the reader's decisions, for rows with equal labels

    def authorise(self, action: Action, subject: Subject | None = None) -> str:
        """Raise unless the principal may make the request; return the rule that allows it."""
        began = meter.on and time.perf_counter()
        decision = decide_request(self.policy, self.principal, action, subject, self.now)
        if began:
            meter.time(_DECIDING, began)
        return decision.require().rule

    def authorise_reading(self, asked: Subject | None) -> tuple[Subject, str]:
        """The subject that the read is about, and the rule that allows it."""
        self.call.subject = asked or self.principal.subject
        self.authorise(Action.RECALL)  # first, so that a caller without access learns nothing of the policy
        subject = self.call.subject = subject_for(self.policy, self.principal, asked, Action.RECALL)
        return subject, self.authorise(Action.RECALL, subject)

    def count_for_canary(self, subject: Subject | None, measure: str) -> None:
        """A canary is a new policy on trial for some subjects. Too many denials or errors roll it back."""
        policy = self.policy.for_subject(subject)
        if self.call.counts_as_use and policy.previous and policy.trial_until == NEVER:
            self.db.count(f"trial:{policy.trial_id}:{measure}")
            self.call.weighs_on_canary = True

    def free_text(self, **texts: object) -> dict[str, object]:
        """Queries and reasons go into the audit log only if the policy says so."""
        return texts if self.policy.logs_free_text else {}

    def record(self, name: EventName, **fields: Any) -> str:
        """Append an event to the audit log, and return its id. It commits or fails with the transaction."""
        happenings = [Happening(name, self.call.operation, **fields)]
        if name is EventName.READ and any(grant.break_glass for grant in grants_of(self.principal)):
            happenings.append(replace(happenings[0], name=EventName.BREAK_GLASS, ref=None, facts=None, details={}))
            self.db.count("break_glass_reads")
            log.warning("Memory is being read under break-glass access.", extra={"alert": "break_glass"})
        return self._append(self.policy.for_subject(fields.get("subject")), happenings)

    def record_rows(self, name: EventName, rows: Sequence[Row] = (), **fields: Any) -> None:
        """Names subjects by their pseudonyms, since naming one here would bring back a name that was erased."""
        tokens = sorted({row.subject for row in rows if isinstance(row.subject, bytes)})  # a row may be damaged
        ids = [row.id for row in rows]
        self._append(self.policy, [Happening(name, self.call.operation, entries=ids, tokens=tokens, **fields)])

    def record_by_subject(self, name: EventName, rows: Iterable[Row], ids: Iterable[str], **fields: Any) -> None:
        """One event for each subject that the ids are about. `rows` has a row for each id."""
        tokens = {row.id: row.subject for row in rows}
        by_subject: dict[Subject, list[str]] = defaultdict(list)
        for entry_id in ids:
            by_subject[self.db.keyring.known_name(tokens[entry_id]) or SHARED].append(entry_id)
        for subject, own in by_subject.items():
            self.record(name, subject=subject, entries=own, **fields)

    def record_failure(self, rows: Sequence[Row], rule: str, why: str) -> None:
        self.record_rows(EventName.RETENTION_FAILURE, rows, rule=rule, facts={"why": why})
        self.db.count("retention_failures", len(rows))
        job_state.note(self.db.connection, failed_at=self.now)

    def _append(self, policy: Policy, happenings: list[Happening]) -> str:
        who = None if self.principal is THE_STORE else self.principal
        return events.record(self.db, who, policy.digest, self.now, happenings)[0]


class Call:
    """A call on the agent's handle. Use it as a context manager."""

    is_privileged = False  # to entries that the agent's rules would hide
    counts_as_use = True  # an evaluation's reads renew no retention, and weigh on no canary

    def __init__(self, runtime: Runtime, principal: Principal, operation: str, ref: str | None = None) -> None:
        self.runtime = runtime
        self.principal = principal
        self.operation = operation
        self.tenant = tenant_of(principal)
        self.ref = ref
        self.subject: Subject | None = None
        self.weighs_on_canary = False
        self.hidden_by_canary: set[str] = set()  # entries that the earlier policy would have given it
        self._check_credential = credential_check.get()
        self._watched = False  # the policy file is compared once a call

    def _check_preconditions(self, tx: Transaction) -> None:
        """Drift is a policy file that differs from the applied policy. A lease is a replica's leave to serve."""
        if tx.drift and tx.drift.terminates:
            raise PolicyError(str(tx.drift))
        require_lease(tx.db, tx.policy, tx.now)

    def _begin(self, db: TenantDb) -> Transaction:
        policy, now = self.runtime.active_policy.in_force(db), self.runtime.now()
        principal = self._with_grants(db, policy, now) if policy.uses_grants or db.holds_seq else self.principal
        drift, self._watched = self.runtime.active_policy.drift(policy, now, watch=not self._watched), True
        return Transaction(self, db, principal, policy, now, drift)

    def cached_policy(self, now: int) -> Policy | None:
        """The policy last seen in force, if the file is watched and still says the same. It spares a transaction."""
        policy = self.runtime.active_policy.last_known()
        if policy is None or not policy.watches_file:
            return None
        self._watched = True
        return None if self.runtime.active_policy.drift(policy, now) else policy

    def _with_grants(self, db: TenantDb, policy: Policy, now: int) -> Principal:
        """The principal with what reviewers have granted it, and the restrictions that subjects have asked for."""
        is_asked = policy.uses_grants and not isinstance(db.connection, Offline)
        granted = requests.active(db, "granted", now, self.principal.id) if is_asked else ()
        starts = (
            (Grant(given.class_id, given.subject, given.kind == "break-glass"), given.granted_at or 0)
            for given in granted
            if given.class_id
        )
        grants = {grant for grant, start in starts if is_in_force(policy, grant, start, now)}
        restrictions = holds_and_restrictions.current(db).restrictions
        return (
            PrincipalWithGrants(self.principal, frozenset(grants), restrictions)
            if grants or restrictions
            else self.principal
        )

    def enter(self, db: TenantDb) -> Transaction:
        tx = self._begin(db)
        if self._check_credential:
            self._check_credential(tx)
        self._check_preconditions(tx)
        return tx

    def guess(self, prepare: Callable[[Transaction], T], *, finding_nothing: bool = False) -> T | None:
        """Spare a database server a transaction: run `prepare` on the tenant as it was last seen, with no grants.

        The result is a proposal, which the commit must check. It is None if `prepare` has to ask the database, unless
        its queries are to find nothing; and if it fails, as only a real transaction may refuse the caller.
        """
        db = self.runtime.storage.remembered(self.tenant)
        if db is None:
            return None
        try:
            tx = copy.copy(self).enter(db)  # what is cached for the call must not come from a guess
            return prepare(replace(tx, db=db.on(QueryList())) if finding_nothing else tx)
        except (NotRemembered, MemwardenError):
            return None

    def _read_ahead(self, more: Ahead | None, db: TenantDb) -> None:
        policy = self.runtime.active_policy.last_known()
        if not self.is_privileged and (policy is None or policy.uses_grants):
            requests.active(db, "granted", self.runtime.time.seen, self.principal.id)
        if more:
            more(db)

    @contextmanager
    def read(self, tenant: str | None = None, ahead: Ahead | None = None) -> Iterator[Transaction]:
        """`ahead` makes queries that the transaction will make. A server then answers them in its first round trip."""
        pacing.give_way()
        tenant = self.tenant if tenant is None else tenant
        with self.runtime.storage.read(tenant, partial(self._read_ahead, ahead)) as db:
            yield self.enter(db)

    def write(
        self,
        work: Callable[[Transaction], T],
        tenant: str | None = None,
        ahead: Ahead | None = None,
        *,
        alone: bool = False,
    ) -> T:
        """Only a write that runs `alone` may change other tenants. Every other writer waits for it."""
        tenant = self.tenant if tenant is None else tenant
        return self.runtime.write(
            tenant, lambda db: work(self.enter(db)), partial(self._read_ahead, ahead), alone=alone
        )

    def write_and_sync_journal(self, work: Callable[[Transaction], T], *, alone: bool = False) -> T:
        """A write that adds to the journal. Before it returns, the anchor and the keyring copy have the new line."""
        self.runtime.storage.verify_location()
        result = self.write(work, alone=alone)
        safe_at = time.monotonic() + limits.LIST_RECHECK_SECONDS
        self.runtime.storage.sync_journal(strict=True)
        pacing.before_waiting()
        time.sleep(max(0, safe_at - time.monotonic()))  # by then, every open `list` checks its page again
        return result

    def __enter__(self) -> Self:
        self._timing = telemetry.begin(self.operation)
        try:
            self.runtime.calling.add(threading.get_ident())
            self.runtime.check_healthy()
        except BaseException as error:
            self._end(error)
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        try:
            self._finish(error)
        except BaseException as instead:
            error = instead
            raise
        finally:
            self._end(error)

    def _end(self, error: BaseException | None) -> None:
        self.runtime.calling.discard(threading.get_ident())
        if error is not None and not isinstance(error, Exception):
            # An interrupt can strand a context manager, with its lock or transaction, in a frame of the traceback,
            # which a notebook keeps. Emptying the frames closes it now.
            traceback.clear_frames(error.__traceback__)
        if self._timing:
            self._timing.end(error)

    def _finish(self, error: BaseException | None) -> None:
        if error is not None and not isinstance(error, Exception):
            return  # an interrupt waits for no lock
        self.runtime.report_drift()
        if isinstance(error, Denied):
            # A tenant that the policy does not admit gets no log of its own.
            self._record_refusal(STORE_TENANT if error.rule == "tenant" else self.tenant, error.rule, None)
        elif isinstance(error, EntryNotVisible):
            rule, entry_id = error.withheld or ("not-found", None)
            self._record_refusal(self.tenant, rule, entry_id and {"withheld": {rule: [entry_id]}})
        if self.hidden_by_canary:
            self.runtime.write(self.tenant, self._count_hidden)
        if self.weighs_on_canary or self.hidden_by_canary:
            self.runtime.check_canary()
        if isinstance(error, EntryNotVisible):
            raise NotFound(f"{error.argument}: there is nothing by that id that this principal may see.") from None

    def _count_hidden(self, db: TenantDb) -> None:
        if (policy := self.runtime.policy_of(db)).before_canary():
            db.count(f"trial:{policy.trial_id}:hidden", len(self.hidden_by_canary))

    def _record_refusal(self, tenant: str, rule: str, details: object) -> None:
        def record(db: TenantDb) -> None:
            db.count("refusals")
            subject = self.subject if tenant == self.tenant else None
            tx = self._begin(db)
            if rule != "not-found" and not details and not self.is_privileged:
                tx.count_for_canary(subject, "errors" if rule.endswith(":error") else "denials")
            tx.record(EventName.DENIED, rule=rule, subject=subject, ref=self.ref, details=details or {})

        self.runtime.write(tenant, record)


class PrivilegedCall(Call):
    """A call on a privileged handle. Every transaction checks the role, and drift stops none."""

    is_privileged = True

    def __init__(
        self, runtime: Runtime, principal: Principal, handle: str, operation: str, *, whole_store: bool = False
    ) -> None:
        super().__init__(runtime, principal, operation)
        self.handle = handle
        self._decide = (
            decide_reviewer if handle in ("review", "privacy") else decide_whole_store if whole_store else decide_handle
        )

    def _check_preconditions(self, tx: Transaction) -> None:
        self._decide(tx.policy, self.principal, self.handle).require()
        if needs_lease(self.handle, self.operation):
            require_lease(tx.db, tx.policy, tx.now)

    def _with_grants(self, db: TenantDb, policy: Policy, now: int) -> Principal:
        return self.principal

    def note(self, name: EventName, **fields: Any) -> None:
        self.write(lambda tx: tx.record(name, rule=f"handle:{self.handle}", **fields))

    def tenants(self) -> list[str]:
        """The principal's tenant, or every one if it names none."""
        with self.read() as tx:
            return [self.tenant] if self.principal.tenant else tenants(tx.db.connection)


def run_as_store(runtime: Runtime, tenant: str, work: Callable[[Transaction], T], operation: str = "sweep") -> T:
    """A write that the store makes by itself. No role is checked, and neither drift nor an expired lease stops it."""
    call = Call(runtime, THE_STORE, operation)

    def run(db: TenantDb) -> T:
        return work(Transaction(call, db, THE_STORE, runtime.policy_of(db), runtime.now(), None))

    return runtime.write(tenant, run)
