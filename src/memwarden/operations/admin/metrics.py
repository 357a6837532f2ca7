"""A store's figures, and the alerts that they fire."""

from __future__ import annotations

import itertools
import math
import threading
import time
import weakref
from dataclasses import dataclass, field
from datetime import date

from memwarden.contract.monitoring import decide_monitor
from memwarden.contract.replicas import longest_lease
from memwarden.engine.active_policy import UNUSABLE
from memwarden.engine.runtime import Runtime
from memwarden.engine.telemetry import histogram, meter
from memwarden.engine.transaction import PrivilegedCall
from memwarden.model import limits
from memwarden.model.alerts import Alert, AlertEvaluator, at_zero
from memwarden.model.enums import EventName, State
from memwarden.model.label import STORE_TENANT
from memwarden.model.metrics import Values, series
from memwarden.model.principal import Principal
from memwarden.model.times import DAY, SECOND, to_datetime
from memwarden.operations.admin.entry_counts import AGE_DAYS, GROWTH_DAYS, Count, Counts
from memwarden.operations.retention.backlog import backlog
from memwarden.policy.lint import review_due
from memwarden.policy.policy import DEFAULT_HANDLE_ROLES, Policy
from memwarden.storage.tables import job_state, stats

_NAMED_COUNTERS = {
    "memory_evictions_total": "entries_purged",
    "memory_denials_total": "refusals",
    "memory_degraded_recalls_total": "recalls_degraded",
}


@dataclass(frozen=True)
class Figures:
    values: Values
    alerts: list[Alert]  # that are firing
    entries: dict[tuple[str, str], int] = field(default_factory=dict)  # by class and state
    ages: list[tuple[int | None, int]] = field(default_factory=list)  # each bracket's last day, and its entries
    growth: list[tuple[date, int]] = field(default_factory=list)  # of those stored now, how many were by that day
    in_use: int = 0  # the active entries that have not expired, ended or been replaced

    def value(self, name: str) -> float:
        return self.values.get(series(name), math.nan)


class _Kept:
    """What is kept from one measurement of a store to the next."""

    def __init__(self) -> None:
        self.counts = Counts()
        self._alerts, self._lock = AlertEvaluator(), threading.Lock()

    def firing(self, values: Values) -> list[Alert]:
        with self._lock:
            return self._alerts.firing(values, time.monotonic())


_kept: weakref.WeakKeyDictionary[Runtime, _Kept] = weakref.WeakKeyDictionary()


class _MonitoringCall(PrivilegedCall):
    def __init__(self, runtime: Runtime, principal: Principal, operation: str, *handles: str) -> None:
        super().__init__(runtime, principal, "metrics", operation)
        self._decide = lambda policy, principal, handle: decide_monitor(policy, principal, handles)


def figures(runtime: Runtime, principal: Principal) -> Figures:
    """Measure the principal's tenant, or the whole store if it names none. Any privileged role may ask."""
    with _MonitoringCall(runtime, principal, "overview", *DEFAULT_HANDLE_ROLES) as call:
        call.note(EventName.INSPECT)
        return measure(runtime, principal.tenant)


def scrape(runtime: Runtime, principal: Principal) -> Values:
    """Measure for a scraper. It comes every few seconds and sees only counts, so only a refusal is recorded."""
    with _MonitoringCall(runtime, principal, "metrics", "maintenance", "audit") as call:
        with call.read():
            pass
        return measure(runtime, principal.tenant).values


def measure(runtime: Runtime, only: str | None = None) -> Figures:
    """Measure the tenant `only`, or the whole store. It checks no role, so the caller must have done that."""
    runtime.check_healthy()
    kept, storage, now = _kept.setdefault(runtime, _Kept()), runtime.storage, runtime.now()
    policy = runtime.policy()
    with storage.database.read() as connection:
        heads, counters = stats.heads(connection, only), stats.counters(connection, only)
    count = kept.counts.of(storage, policy, heads, now)
    plain = _policy(runtime, policy, now) | _backups(runtime, policy, now) | _backlog(runtime, policy, heads, only, now)
    plain |= _replication(runtime, policy, only, now)
    plain |= {name: counters.get(counter, 0) for name, counter in _NAMED_COUNTERS.items()}
    values = _entries(count, policy, now) | {series(name): value for name, value in plain.items()}
    values |= at_zero("memory_store_events_total")
    values |= {series("memory_store_events_total", event=name): value for name, value in counters.items()}
    if only is None:
        values |= _process(runtime, up=True) | {series("memory_storage_bytes"): storage.database.size_bytes()}
    days = range(now // DAY - GROWTH_DAYS + 1, now // DAY + 1)
    before = sum(entries for day, entries in count.days.items() if day < days[0])
    totals = itertools.accumulate(count.days[day] for day in days)
    return Figures(
        values=values,
        alerts=kept.firing(values) if only is None else AlertEvaluator().firing(values, 0),
        entries=dict(count.entries),
        in_use=count.in_use[State.ACTIVE],
        ages=[(last, count.brackets[number]) for number, last in enumerate((*AGE_DAYS, None))],
        growth=[(to_datetime(day * DAY).date(), before + total) for day, total in zip(days, totals, strict=True)],
    )


def while_down(runtime: Runtime) -> Figures:
    """Return the figures that are known while the store cannot be read."""
    values = _process(runtime, up=False)
    return Figures(values, _kept.setdefault(runtime, _Kept()).firing(values))


def note_cache_size(runtime: Runtime) -> None:
    meter.set(series("memory_cache_bytes"), runtime.cache.nbytes)


def _process(runtime: Runtime, *, up: bool) -> Values:
    note_cache_size(runtime)
    return meter.values() | {series("memory_store_up"): up}


def _past(deadline: int, now: int) -> float:
    return max(0, now - deadline) / SECOND


def _entries(count: Count, policy: Policy, now: int) -> Values:
    entries = {(name, state.value): 0 for name in policy.classes for state in State} | dict(count.entries)
    stored = count.brackets.total()
    brackets = (count.brackets[number] for number in range(len(AGE_DAYS) + 1))
    bounds, ages = (days * DAY // SECOND for days in AGE_DAYS), stored * (now // SECOND) - count.created_seconds
    return {
        **{series("memory_entries_total", class_id=name, state=state): n for (name, state), n in entries.items()},
        **histogram(series("memory_entry_age_seconds"), bounds, brackets, ages),
        series("memory_entries_stored"): stored,
        series("memory_review_backlog"): count.in_use[State.CANDIDATE],
        series("memory_count_age_seconds"): count.age_seconds,
        series("memory_quota_utilisation_ratio"): count.fullest / (policy.quotas.get("entries_per_tenant") or math.nan),
    }


def _policy(runtime: Runtime, policy: Policy, now: int) -> dict[str, float]:
    drift, missing = runtime.active_policy.drift(policy, now), not runtime.active_policy.file.exists()
    unusable = missing or (drift is not None and drift.found == UNUSABLE)
    return {
        "policy_load_success": not unusable,
        "policy_file_missing": missing,
        "policy_file_invalid": unusable and not missing,
        "policy_file_changed": drift is not None and not unusable,
        "policy_review_overdue_seconds": _past(review_due(policy.document), now),
    }


def _replication(runtime: Runtime, policy: Policy, only: str | None, now: int) -> dict[str, float]:
    declared = policy.document["storage"]["replication"]
    lags = [] if (standbys := runtime.storage.replication_lag()) is None else [standbys]
    if longest_lease(policy) is not None:
        # A replica that has been away for longer than tombstones last starts afresh, so it is behind no more.
        given_up = now - (policy.tombstone_ttl.after(now) - now)
        with runtime.storage.database.read() as connection:
            lags += [_past(at, now) for at in stats.last_syncs(connection, only, given_up)]
    return {
        "replication_lag_seconds": max(lags, default=math.nan),
        "replication_lag_limit_seconds": declared["max_replication_lag_seconds"] if declared["enabled"] else math.nan,
    }


def _backups(runtime: Runtime, policy: Policy, now: int) -> dict[str, float]:
    with runtime.storage.database.read() as connection:
        noted, counters = job_state.read(connection), stats.counters(connection, STORE_TENANT)
    passed = counters.get("backups_made", 0) + counters.get("drills_passed", 0)
    failed = counters.get("backups_failed", 0) + counters.get("drills_failed", 0)
    every, last = policy.backup_frequency, noted.get("backup_at", noted.get("began_at", 0))
    return {
        "backup_restore_success_rate": passed / (passed + failed or math.nan),
        "backup_overdue_seconds": _past(every.after(last) + limits.OVERDUE_SECONDS * SECOND, now) if every else 0,
        "backup_last_failed": bool(noted.get("backup_failed")),
        "restore_drill_last_failed": noted.get("drill_passed") == 0,
    }


def _backlog(runtime: Runtime, policy: Policy, heads: list[stats.Head], only: str | None, now: int) -> dict[str, float]:
    owed = backlog(runtime, only, now)
    deadlines = [owed.first_deadline]
    if policy.rotates_to_erase:  # a purge is finished when the key of its epoch is gone
        oldest = min(runtime.storage.anchor.load().epoch_keys)
        deadlines += [policy.purge_sla.after(head.purged_at) for head in heads if head.purged_epoch >= oldest]
    return {
        "memory_archival_backlog": owed.to_archive,
        "memory_deletion_backlog": owed.to_delete,
        "memory_purge_unconfirmed": policy.unconfirmed,
        "memory_sweep_backlog": owed.due,
        "memory_deletion_overdue_seconds": _past(min(deadlines), now),
        "dsr_open_requests": owed.open_requests,
        "dsr_overdue_requests": owed.late_requests,
    }
