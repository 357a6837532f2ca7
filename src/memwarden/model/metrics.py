"""Every metric, with its type and meaning. No label is a tenant, a subject or a caller's text."""

from __future__ import annotations

from typing import NamedTuple


class Series(NamedTuple):
    name: str
    labels: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        """Write the series as a PromQL selector."""
        matchers = ",".join(f'{label}="{value}"' for label, value in self.labels)
        return f"{self.name}{{{matchers}}}" if matchers else self.name


def series(name: str, /, **labels: str) -> Series:
    return Series(name, tuple(labels.items()))


Values = dict[Series, float]  # NaN where there is nothing to measure

METRICS = {
    # The standard's names
    "policy_load_success": ("gauge", "1 if the policy file is there and valid."),
    "memory_entries_total": ("gauge", "Entries, by class and state."),
    "memory_archival_backlog": ("gauge", "Entries that are due for the archive and under no legal hold."),
    "memory_deletion_backlog": ("gauge", "Entries that are due for purging, and neither held nor retained."),
    "replication_lag_seconds": ("gauge", "How far replication is behind; NaN without any."),
    "backup_restore_success_rate": ("gauge", "The share of all backups and drills that succeeded; NaN before any."),
    "dsr_open_requests": ("gauge", "Subject requests that are not finished."),
    # Entries
    "memory_entries_stored": ("gauge", "Entries that are not purged."),
    "memory_entry_age_seconds": ("histogram", "Their ages. It describes the present, so take no rate of it."),
    "memory_review_backlog": ("gauge", "Quarantined entries that wait for a reviewer."),
    "memory_sweep_backlog": ("gauge", "Entries that the sweep has yet to look at."),
    "memory_purge_unconfirmed": ("gauge", "Entries that a new policy ended, whose purge waits for a confirmation."),
    "memory_deletion_overdue_seconds": ("gauge", "How far the oldest unfinished deletion is past purge_sla."),
    "memory_count_age_seconds": ("gauge", "The age of the oldest count that waits to be taken again."),
    "memory_quota_utilisation_ratio": ("gauge", "The fullest tenant's share of entries_per_tenant; NaN without it."),
    "dsr_overdue_requests": ("gauge", "Unfinished subject requests that are past response_sla_days."),
    # Lasting counters
    "memory_evictions_total": ("counter", "Entries purged, for any reason."),
    "memory_denials_total": ("counter", "Calls that the contract refused, or that named no visible entry."),
    "memory_degraded_recalls_total": ("counter", "Recalls answered in a reduced way, such as by keyword only."),
    "memory_store_events_total": ("counter", "Every counter that `memwarden status` shows."),
    # The policy and its scheduled jobs
    "policy_file_missing": ("gauge", "1 if the policy file is gone."),
    "policy_file_invalid": ("gauge", "1 if the policy file is invalid or lacks its signatures."),
    "policy_file_changed": ("gauge", "1 if the policy file is valid but not the one in force."),
    "policy_review_overdue_seconds": ("gauge", "How far the policy is past its review date."),
    "replication_lag_limit_seconds": ("gauge", "The policy's max_replication_lag_seconds; NaN without replication."),
    "backup_overdue_seconds": ("gauge", "How far the declared backup is past its time and an hour's grace."),
    "backup_last_failed": ("gauge", "1 if the last backup failed."),
    "restore_drill_last_failed": ("gauge", "1 if the last restore drill failed."),
    # Not shown to a principal with a tenant
    "memory_store_up": ("gauge", "1 if the store answered."),
    "memory_storage_bytes": ("gauge", "The space that the database uses."),
    "memory_cache_bytes": ("gauge", "The size of the search index, in all workers."),
    "memory_call_seconds": ("histogram", "This service's calls on a handle, by operation."),
    "memory_call_errors_total": ("counter", "Those that raised, by the error's class."),
    "policy_decision_seconds": ("histogram", "The time that the contract took to allow or deny a request."),
    "memory_http_request_seconds": ("histogram", "This service's HTTP requests, by route."),
    "memory_http_responses_total": ("counter", "Its responses, by status code."),
    "memory_heavy_calls_total": ("counter", "Calls that were large or slow enough to give way to others."),
    "memory_logged_alerts_total": ("counter", "Alerts that this service logged as they happened, by event."),
    "memory_webhook_deliveries_total": ("counter", "Webhook messages, by outcome: sent, failed or dropped."),
    "memory_worker_failures_total": ("counter", "Workers that ended unasked, or failed to start in another's place."),
}
