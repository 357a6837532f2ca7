"""Keeps an open store from using an older copy of its PostgreSQL database, such as a promoted standby that lagged.

Each connection is checked before its first use, and again if it reaches another server, as one through a pooler can.
What the database must have is read before the database is, so that a concurrent write cannot look like a loss.
"""

from __future__ import annotations

import functools
from typing import cast

from memwarden.audit import checkpoints, events
from memwarden.audit.merkle import leaf_hash
from memwarden.model.errors import IntegrityError
from memwarden.storage.postgres.connection import PostgresConnection
from memwarden.storage.postgres.database import Postgres
from memwarden.storage.postgres.history import Place, events_at
from memwarden.storage.storage import Storage
from memwarden.storage.tables import journal, key_epochs
from memwarden.storage.tenant import TenantDb, rollback_detected


def guard(storage: Storage) -> None:
    cast(Postgres, storage.database).guard(functools.partial(_require_current, storage))


def _require_current(storage: Storage, snapshot: PostgresConnection) -> None:
    own = {Place(tenant, *event[:2]): event.id for tenant, event in storage.acknowledged_events().items()}
    oldest_key = min(storage.anchor.load().epoch_keys)
    lines = storage.ledger.guarded(storage.ledger.compared.seq)
    latest = {stored.tenant: stored for stored in storage.ledger.checkpoints()}
    signed = {Place(stored.tenant, stored.epoch, stored.size - 1): stored for stored in latest.values()}

    if lacking := journal.first_lacking(snapshot, lines):
        raise rollback_detected(f"it lacks line {lacking.seq} of the journal")
    if key_epochs.is_before(snapshot, oldest_key):
        raise rollback_detected("its keys have been rotated since")
    found = events_at(snapshot, {*signed, *own})
    for place, stored in signed.items():
        if place not in found or leaf_hash(found[place].body) != stored.last_leaf:
            # Raises, unless a recovery has recorded the loss.
            checkpoints.following(TenantDb.enter(snapshot, storage.keys, place.tenant, create=False), stored, now=0)
    for place, event_id in own.items():
        if place in found and found[place].id == event_id:
            continue
        db = TenantDb.enter(snapshot, storage.keys, place.tenant, create=False)
        if place.position >= events.start_of(db, place.epoch).size:  # or the log's retention dropped it
            raise IntegrityError(
                f"The database has lost calls that this process acknowledged: it lacks {events.place(*place)}. It may "
                "be an old copy, or a standby that lagged. Go back to the latest database if you have it; otherwise "
                "run `memwarden recover`, and then open the store again."
            )
