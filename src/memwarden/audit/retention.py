"""The log's own retention: its oldest events go, and the roots of their subtrees stay, so the rest still verifies."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping

from memwarden.audit import checkpoints, events
from memwarden.audit.merkle import Frontier, leaf_hash
from memwarden.model import limits
from memwarden.model.times import DAY, Duration
from memwarden.storage.tables import all_tenants, log
from memwarden.storage.tenant import TenantDb

_EVENTS_AT_ONCE = 20_000


def _is_over(at: int, retention: Duration, now: int) -> bool:
    """Has the retention ended for the event's whole period? Events that share detail keys are dropped together."""
    return retention.after((events.period_of(at) + 1) * limits.DETAIL_KEY_DAYS * DAY) <= now


def trim(db: TenantDb, retention: Duration, signed: dict[int, int], now: int) -> int:
    """Drop a batch of the events that are past their retention, and return their number.

    `signed` has each epoch's checkpointed size. The last checkpointed event always stays.
    """
    dropped, oldest_kept = 0, now
    for epoch in events.epochs(db):
        start = events.start_of(db, epoch)
        tree, lost = Frontier(start.size, start.frontier), list(start.lost)
        for event in itertools.islice(events.in_epoch(db, epoch, start.size), _EVENTS_AT_ONCE + 1):
            if event.position != tree.size or not events.has_valid_mac(db, event):
                oldest_kept = 0  # the damage stays, for `verify` to report
                break
            body = events.open_body(db, event)
            full = tree.size - start.size == _EVENTS_AT_ONCE
            if full or tree.size + 1 >= signed.get(epoch, 0) or not _is_over(body.at, retention, now):
                oldest_kept = min(oldest_kept, body.at if full or tree.size + 1 < signed.get(epoch, 0) else now)
                break
            tree.add(leaf_hash(event.body))
            lost += [(head.epoch, head.size, head.root) for head in checkpoints.lost_heads(body)]
        if tree.size > start.size:
            events.save_start(db, epoch, events.Start(tree.size, tree.packed(), lost))
            dropped += log.delete_before(db, epoch, tree.size)
    for period in log.detail_key_periods(db) if dropped else ():
        if period < events.period_of(oldest_kept) and _is_over(period * limits.DETAIL_KEY_DAYS * DAY, retention, now):
            log.delete_detail_keys(db, period)
            db.removed([], now)
    return dropped


def with_old_events(
    db: TenantDb, retention_of: Callable[[str], Duration], signed: Mapping[str, Mapping[int, int]], now: int
) -> list[str]:
    """The tenants that have events to drop, from the first event of each signed epoch. `db` is the store's own."""
    places = [(tenant, epoch, 0) for tenant, sizes in signed.items() for epoch in sizes]
    found = (
        first.tenant
        for first in all_tenants.events_from(db.connection, places, 1)
        if events.has_valid_mac(db, first)
        and first.position + 1 < signed[first.tenant][first.epoch]
        and _is_over(events.open_body(db, first).at, retention_of(first.tenant), now)
    )
    return sorted(set(found))
