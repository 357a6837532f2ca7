"""Keeps a count of each tenant's entries, and takes it again when it is out of date, at a bounded cost."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from memwarden.engine.transaction import PrivilegedCall
from memwarden.model.endings import endings_of
from memwarden.model.enums import State
from memwarden.model.times import DAY, SECOND
from memwarden.policy.policy import Policy
from memwarden.storage.storage import Storage
from memwarden.storage.tables import due_dates, entries, stats
from memwarden.storage.tables.entries import Row
from memwarden.storage.tables.expiry import expiry_of
from memwarden.storage.tenant import TenantDb

AGE_DAYS = (1, 7, 30, 90, 365)
GROWTH_DAYS = 30
ROWS_PER_SECOND = 5_000  # that counting again may read, on average
BURST_ROWS = 50_000  # and at once, unless one tenant has more
TENANT_ROWS = 50  # what entering a tenant is charged
AGEING_SECONDS = 900  # until a tenant that has not changed is counted again, as its entries grow older


@dataclass
class Count:
    entries: Counter[tuple[str, str]] = field(default_factory=Counter)  # by class and state
    in_use: Counter[str] = field(default_factory=Counter)  # by state, without what is expired, replaced or ended
    # The rest leave out what is purged.
    brackets: Counter[int] = field(default_factory=Counter)
    days: Counter[int] = field(default_factory=Counter)
    created_seconds: int = 0
    fullest: int = 0  # the most active entries and candidates of one tenant
    age_seconds: float = 0

    def add(self, other: Count) -> None:
        self.entries.update(other.entries)
        self.in_use.update(other.in_use)
        self.brackets.update(other.brackets)
        self.days.update(other.days)
        self.created_seconds += other.created_seconds
        self.fullest = max(self.fullest, other.fullest)


class _Taken(NamedTuple):
    head: stats.Head
    at: int
    counted: Count
    policy: str  # its digest
    good_until: int  # when an entry next expires or ends, or the ages are out of date


def _perhaps_out_of_use(db: TenantDb, policy: Policy, now: int, until: int) -> Iterator[Row]:
    safe_after = {  # with a margin, as months differ in length
        name: until - (own.delete_after.after(now) - now) + 4 * DAY * bool(own.delete_after.months)
        for name, own in policy.classes.items()
        if own.only_ages and not policy.canary
    }
    return stats.perhaps_out_of_use(db.connection, db.tenant, until, safe_after)


def by_state(call: PrivilegedCall) -> Counter[str]:
    """Active entries and candidates that have expired count as `expired`, though their rows keep the state."""
    only = call.principal.tenant or None
    with call.read() as tx:
        stored = stats.count_by_state(tx.db.connection, only)
        # While a policy can be rolled back, the sweep puts off what it has ended.
        unswept = due_dates.tenants_with_ends(tx.db.connection, max(tx.now, tx.policy.undo_until), only)
    for tenant in unswept:
        with call.read(tenant) as tx:
            db, policy, now = tx.db, tx.policy, tx.now
            rows = (row for row in _perhaps_out_of_use(db, policy, now, now) if entries.has_valid_mac(db, row))
            expired = Counter(row.state for row in rows if expiry_of(db, policy, row) <= now)
            stored[tenant] = Counter(entries.count_by(db, "state")) - expired + Counter(expired=expired.total())
    return sum(stored.values(), Counter[str]())


def _out_of_use(db: TenantDb, policy: Policy, now: int) -> tuple[Counter[str], int]:
    """An entry keeps its state when it expires: until a sweep, or longer under a hold. Returns `good_until` too."""
    found, good_until = Counter[str](), now + AGEING_SECONDS * SECOND
    for row in _perhaps_out_of_use(db, policy, now, good_until):
        is_current = entries.has_valid_mac(db, row) and not row.superseded_by
        end = min(expiry_of(db, policy, row), endings_of(row.marks).ended_at) if is_current else now
        if end <= now:
            found[row.state] += 1
        else:
            good_until = min(good_until, end)
    return found, good_until


def _take(storage: Storage, policy: Policy, head: stats.Head, now: int) -> _Taken:
    count, ages = Count(), [days * DAY for days in AGE_DAYS]
    with storage.read(head.tenant) as db:
        groups = stats.groups(db.connection, head.tenant, now, ages, now // DAY - GROWTH_DAYS)
        out_of_use, good_until = _out_of_use(db, policy, now)
    for group in groups:
        count.entries[group.class_id, group.state] += group.entries
        if group.state != State.PURGED:
            count.brackets[group.bracket] += group.entries
            count.days[group.day] += group.entries
            count.created_seconds += group.created_seconds
        if group.state in (State.ACTIVE, State.CANDIDATE):
            count.fullest += group.entries
            count.in_use[group.state] += group.entries
    count.in_use -= out_of_use
    return _Taken(head, now, count, policy.digest, good_until)


class Counts:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._taken: dict[str, _Taken] = {}
        self._allowance, self._allowed_at = float(BURST_ROWS), time.monotonic()

    def of(self, storage: Storage, policy: Policy, heads: list[stats.Head], now: int) -> Count:
        """Add up the tenants' counts. A first count is always taken; stale ones, oldest first, within the allowance."""
        total = Count()
        with self._lock:
            since, self._allowed_at = self._allowed_at, time.monotonic()
            self._allowance = min(BURST_ROWS, self._allowance + (self._allowed_at - since) * ROWS_PER_SECOND)
            for head in heads:
                if head.tenant not in self._taken:
                    self._taken[head.tenant] = _take(storage, policy, head, now)
            for head in sorted(heads, key=lambda head: self._taken[head.tenant].at):
                taken = self._taken[head.tenant]
                if (taken.head, taken.policy) != (head, policy.digest) or not taken.at <= now < taken.good_until:
                    if self._allowance > 0:
                        taken = self._taken[head.tenant] = _take(storage, policy, head, now)
                        self._allowance -= TENANT_ROWS + taken.counted.entries.total()
                    total.age_seconds = max(total.age_seconds, (now - taken.at) / SECOND)
                total.add(taken.counted)
        return total
