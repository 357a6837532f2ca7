"""Acts on the entries that are due, a batch to a transaction.

A row's `due_at` is never later than its next action, and may be earlier. So whatever might bring an action forward
only has to set it to now, and a sweep can be stopped, repeated or run twice at once.
"""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence

from memwarden.engine import purge, writer
from memwarden.engine.runtime import Runtime, Stop
from memwarden.engine.transaction import Transaction, run_as_store
from memwarden.model import limits
from memwarden.model.enums import WITHDRAWN, State
from memwarden.model.errors import IntegrityError, Unavailable
from memwarden.model.times import SECOND
from memwarden.operations.retention import archive, erasure, outdated, steps, summaries
from memwarden.policy.policy import Policy
from memwarden.policy.retention import Rule
from memwarden.storage.tables import due_dates, entries, expiry
from memwarden.storage.tables.entries import Row
from memwarden.storage.tenant import TenantDb

_RETRY = limits.RETRY_SECONDS * SECOND


def sweep(runtime: Runtime, stop: Stop, only: str | None = None) -> Counter[str]:
    done: Counter[str] = Counter()
    in_vain = None  # the last list, if none of its rows was still due
    while not stop():
        with runtime.storage.database.read() as connection:
            work = due_dates.work(connection, runtime.now(), only)
        if not work:
            break
        found = 0
        for tenant, seqs in work.items():
            for start in range(0, len(seqs), limits.SWEEP_ROWS):
                if stop():
                    return done
                batch = _sweep_rows(runtime, tenant, seqs[start : start + limits.SWEEP_ROWS])
                done, found = done + batch.done, found + batch.found
        if not found and work == in_vain:
            raise IntegrityError(
                "The index entries_due is damaged. Put back a good copy, then run `memwarden recover`."
            )
        in_vain = None if found else work
    return done


def _sweep_rows(runtime: Runtime, tenant: str, seqs: Sequence[int]) -> _Batch:
    batch = run_as_store(runtime, tenant, functools.partial(_Batch, seqs=seqs))
    if batch.purged and runtime.storage.keys.cold.in_use():
        overwrite = runtime.policy().overwrites
        runtime.write(tenant, functools.partial(archive.tidy, ids=batch.purged, overwrite=overwrite))
    for rule, rows in batch.to_replace:
        batch.done += summaries.replace(runtime, tenant, rule, rows)
    return batch


def overlooked(db: TenantDb, policy: Policy, now: int) -> list[Row]:
    """The rows that no sweep would look at when they end. No MAC covers `due_at`, so only this shows an edit."""
    soon = max(now + _RETRY, policy.undo_until)

    def is_late(row: Row) -> bool:
        ends = now if row.state in WITHDRAWN else expiry.expiry_of(db, policy, row)
        late = type(row.due_at) is not int or row.due_at > max(ends, soon)
        if not late or purge.holds_on(db, policy, row, now):
            return False
        kept = purge.minimum_on(db, policy, row, now)
        return kept is None or type(row.due_at) is not int or row.due_at > kept.until

    rows = (row for row in entries.each_row(db) if row.state != State.PURGED)
    return [row for row in rows if entries.has_valid_mac(db, row) and is_late(row)]


class _Batch:
    def __init__(self, tx: Transaction, seqs: Sequence[int]) -> None:
        self.done: Counter[str] = Counter()
        self.purged: list[str] = []
        self.to_replace: list[tuple[Rule, list[Row]]] = []
        self._tx = tx
        self._later: list[tuple[int, Row]] = []
        self._deleting: dict[str, list[Row]] = defaultdict(list)
        self._acting: dict[tuple[str, str], tuple[Rule, list[Row]]] = {}
        self._crowded: set[bytes | None] = set()  # subjects whose capacity to check, or None for the whole tenant

        rows, damaged, stubs = due_dates.still_due(tx.db, seqs, tx.now), [], []
        self.found = len(rows)
        for row in rows:
            if not entries.has_valid_mac(tx.db, row):
                damaged.append(row)
            elif row.state == State.PURGED:
                stubs.append(row)
            else:
                self._consider(row)
        entries.reschedule(tx.db, self._later)
        self._fail(damaged, "label", "the label was altered; run `memwarden doctor`")
        purge.clear_stubs(tx, stubs)
        self._act()
        for subject in self._crowded:
            _mark_least_used(tx, subject)

    def _consider(self, row: Row) -> None:
        db, policy, now = self._tx.db, self._tx.policy, self._tx.now
        step = steps.next_step(db, policy, row, now)
        if step.action is None or step.postponed:
            self._later.append((step.next_look, row))
            self.done["postponed"] += step.postponed
        elif step.rule is None:
            self._deleting[step.cause].append(row)
        else:  # until then no other sweep takes it up, and after a failure or a crash it is tried again
            self._later.append((min(step.next_look, now + _RETRY), row))
            self._acting.setdefault((step.cause, step.action), (step.rule, []))[1].append(row)
        if step.action is None and policy.tracks_access and steps.capacities(db, policy, row):
            self._crowded.add(None if policy.has_tenant_capacity else row.subject)

    def _act(self) -> None:
        tx = self._tx
        leaving = [row for rows in self._deleting.values() for row in rows if row.state not in WITHDRAWN]
        outdated.hand_over(tx, leaving + [row for _, rows in self._acting.values() for row in rows])
        for cause, rows in self._deleting.items():
            purged = purge.purge_entries(tx, rows, cause)
            self.purged += [row.id for row in purged]
            held = sum(bool(purge.holds_on(tx.db, tx.policy, row, tx.now)) for row in rows if len(purged) < len(rows))
            self.done.update(purged=len(purged), held=held, retained=len(rows) - len(purged) - held)
        for rule, rows in self._acting.values():
            free = purge.exclude_legal_holds(tx, rows, rule.id, rule.action)
            self.done["held"] += len(rows) - len(free)
            if rule.action != "archive":
                self.to_replace.append((rule, free))
                continue
            try:
                self.done["archived"] += len(archive.archive(tx, free, rule.id))
            except Unavailable as error:
                self._fail(free, rule.id, str(error))
        if "erasure" in self._deleting:
            erasure.settle(tx)
        if self.done["postponed"]:
            tx.db.count(f"trial:{tx.policy.trial_id}:deletions", self.done["postponed"])

    def _fail(self, rows: Sequence[Row], rule: str, why: str) -> None:
        if rows:
            entries.reschedule(self._tx.db, [(self._tx.now + _RETRY, row) for row in rows])
            self._tx.record_failure(rows, rule, why)
            self.done["failed"] += len(rows)


def _mark_least_used(tx: Transaction, subject: bytes | None) -> None:
    """Held entries are passed over: a hold must not end an entry's use."""
    equal = {"state": State.ACTIVE.value} | ({} if subject is None else {"subject": subject})
    for rule, surplus in list(steps.evictions(tx.db, tx.policy, entries.rows_where(tx.db, **equal), tx.now)):
        free = purge.exclude_legal_holds(tx, surplus, rule.id, "evict")
        # Read again, since an earlier rule or its hand-over may have changed the row.
        evicted = [row for chosen in free if (row := entries.fetch_row(tx.db, chosen.id))]
        writer.mark(tx, evicted, rule.mark or "")
        outdated.hand_over(tx, evicted)
