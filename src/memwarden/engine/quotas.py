"""Counts live entries against the policy's quotas.

A stored count only rises, so it errs high and needs no care when an entry ends. It is made exact when it would refuse.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from memwarden.contract.admission import decide_quota
from memwarden.engine.transaction import Transaction
from memwarden.storage.database import NO_LIMIT
from memwarden.storage.tables import usage
from memwarden.storage.tables.entries import Row

_COLUMNS = {"entries_per_conversation": "conversation", "entries_per_source": "source", "entries_per_tenant": "tenant"}


def charge(tx: Transaction, rows: Sequence[Row]) -> None:
    """Before the rows are inserted."""
    added = Counter(
        (quota, value, value if isinstance(value, bytes) else b"")
        for quota, column in _COLUMNS.items()
        if tx.db.change + len(rows) > tx.policy.quotas.get(quota, NO_LIMIT)  # each stored entry has moved that counter
        for row in rows
        if (value := getattr(row, column)) is not None
    )
    counts = usage.stored_counts(tx.db, ((_COLUMNS[own[0]], *own[1:]) for own in added), tx.now) if added else ()
    for ((quota, value, token), more), stored in zip(added.items(), counts, strict=True):
        fits = decide_quota(tx.policy, quota, stored + more).allowed
        count = stored if fits else usage.count_entries(tx.db, _COLUMNS[quota], value, tx.now)
        decide_quota(tx.policy, quota, count + more).require()
        usage.store_count(tx.db, token, count + more)


def charge_pin(tx: Transaction, row: Row) -> None:
    decide_quota(tx.policy, "pins_per_subject", usage.count_pins(tx.db, row.subject, tx.now) + 1).require()
