"""Notes the entries that a canary hides from a call, and that the earlier policy would have given it.

The caller gets nothing of this: the ids stay on the call, which adds only their number to the canary's counts.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from memwarden.contract.decisions import expired
from memwarden.contract.views import View
from memwarden.engine import reader
from memwarden.engine.transaction import Transaction
from memwarden.model.enums import Subject
from memwarden.model.errors import IntegrityError
from memwarden.operations.memory import profile
from memwarden.retrieval.filters import Filter
from memwarden.retrieval.intent import Query
from memwarden.retrieval.partition import Partition
from memwarden.retrieval.search import Layout, Narrowing, search
from memwarden.storage.tables import entries, expiry


def _before(tx: Transaction, subject: Subject | None = None) -> Transaction | None:
    """The transaction as it would be without the canary, if one governs the call."""
    earlier = tx.policy.before_canary(subject)
    return dataclasses.replace(tx, policy=earlier, decided={}) if earlier and tx.call.counts_as_use else None


def note_entry(tx: Transaction, entry_id: str, view: View, where: Filter | None = None) -> None:
    """For a read by id, or of a list."""
    if (before := _before(tx)) is None:
        return
    try:
        found = reader.read_id(before, entry_id, view)
        if found and not reader.is_visible(tx, found.row, view) and (where is None or where.accepts(found.entry())):
            tx.call.hidden_by_canary.add(entry_id)
    except IntegrityError:  # no policy would have given it, and an error would show that it exists
        return


def note_recall(
    tx: Transaction, subject: Subject, partitions: Sequence[Partition], query: Query, asked: Narrowing, layout: Layout
) -> None:
    """Search again under the earlier policy. A hit that the canary only ranks lower is not hidden."""
    if (before := _before(tx, subject)) is None:
        return
    layout = layout._replace(examine=functools.partial(profile.examine, before, []))
    earlier = [_as_before(before, partition) for partition in partitions]
    found = search(earlier, tx.db.keyring, tx.principal, query, asked, layout, tx.now)
    tx.call.hidden_by_canary.clear()  # of an earlier search by the same call
    for hit in (*found.profile, *found.ranked):
        note_entry(tx, hit.id, View.AGENT)


def _as_before(before: Transaction, partition: Partition) -> Partition:
    """A view of the index under the earlier policy. What a search writes to is copied, so the caller's is untouched."""
    earlier = copy.copy(partition)
    earlier.policy, earlier.decided, earlier.searched = before.policy, {}, []
    earlier.profile, earlier.expires_at = copy.deepcopy(partition.profile), copy.deepcopy(partition.expires_at)
    if partition.policy.for_subject(partition.subject).schedules != before.policy.schedules or partition.policy.canary:
        for position in np.flatnonzero(expired(partition.expires_at.values, before.now) & partition.alive.values):
            row = entries.fetch_row(before.db, partition.id_at(int(position)))
            if row and entries.has_valid_mac(before.db, row):
                earlier.expires_at.values[position] = expiry.expiry_of(before.db, before.policy, row)
    return earlier
