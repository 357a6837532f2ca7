"""Takes entries out of every read. This is the first step of destroying one; `purge.py` is the second.

A tombstone is a row in the state `tombstoned` or `rejected`. It keeps its key and content until it is purged, but no
agent's view shows it. A forget, a revocation and an erasure are also added to the journal, which is kept outside the
database too, so that a restore or an old copy of the database cannot undo them. A rejection is not
journalled: an old copy has the entry in quarantine again.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

from memwarden.contract.import_sync import may_return
from memwarden.engine import endings, lineage, purge
from memwarden.engine.lineage import Cascade
from memwarden.engine.transaction import Transaction
from memwarden.model.enums import WITHDRAWN, EventName, State
from memwarden.policy.retention import NEW_VERSION
from memwarden.storage.tables import blocked_sources, entries, expiry, journal
from memwarden.storage.tables.entries import Row
from memwarden.storage.tenant import TenantDb

_RETURNED = "returned "  # a stored mark, followed by the id that the entry had when it was first dropped


def is_tombstone(db: TenantDb, row: Row) -> bool:
    return row.state in (State.TOMBSTONED, State.PURGED) and entries.has_valid_mac(db, row)


def withdraw(db: TenantDb, cascade: Cascade, state: State, at: int, *, relayed: bool = False) -> list[str]:
    """Give the cascade's entries this state, without a line in the journal, and return the ids that changed.

    If it is `relayed` by sync, the service also says what becomes of the claims that they had ended.
    """
    for encrypted, content in cascade.partly_supported:
        entries.rewrite(db, encrypted, content=content)
    rows = [entries.sanitise_corrupt_row(db, row, at) for row in cascade.deleted if not is_tombstone(db, row)]
    entries.update_many(db, [row._replace(state=state.value, modified_at=at, due_at=at) for row in rows])
    if not relayed:
        endings.forget(db, cascade)
    return [row.id for row in rows]


def tombstone(
    db: TenantDb, cascade: Cascade, now: int, *, revoked: bool = False, dropped: bool = False
) -> tuple[list[str], list[str]]:
    """Forget, revoke or drop the cascade's entries. Returns their ids, and the ids of the entries that were reinstated.

    Run it in `Call.write_and_sync_journal`, which copies the journal's new line out of the database.
    """
    ids, revoked = withdraw(db, cascade, State.TOMBSTONED, now), revoked or dropped
    returned = (row for row in cascade.deleted if _RETURNED in str(row.marks) and entries.has_valid_mac(db, row))
    barred = [] if dropped else [_first_id(row) for row in returned]
    line = journal.Forgotten(now, db.tenant, ids, revoked, dropped=dropped, barred=barred)
    journal.append_last(db, line)
    return ids, reinstate(db, cascade) if revoked else []


def _first_id(row: Row) -> str:
    marks = expiry.marks_of(row.marks)
    return next((mark.removeprefix(_RETURNED) for mark in marks if mark.startswith(_RETURNED)), row.id)


class Returns:
    """Tells what `import --sync` dropped from what a person forgot. It asks the journal, which no restore undoes."""

    def __init__(self) -> None:
        self._read_to, self._dropped, self._barred = 0, set[str](), set[str]()

    def mark_for(self, db: TenantDb, row: Row) -> str | None:
        """If the tombstone's content may be imported again, the mark that the new entry must carry."""
        if not is_tombstone(db, row):
            return None
        for line in journal.forgotten(db, self._read_to):
            if isinstance(record := journal.open_line(db.keys, line), journal.Forgotten):
                self._dropped.update(record.entries if record.dropped else ())
                self._barred.update(record.barred)
            self._read_to = line.seq
        first, erased = _first_id(row), purge.ERASURE in (row.marks or "")
        allowed = may_return(dropped=row.id in self._dropped, forgotten_later=first in self._barred, erased=erased)
        return _RETURNED + first if allowed else None


def reinstate(db: TenantDb, cascade: Cascade) -> list[str]:
    """Make current again what the withdrawn entries had replaced, unless a later version or claim is still in use."""
    restored = endings.reinstate(db, cascade)
    for row in cascade.deleted:
        old = entries.fetch_row(db, row.supersedes) if row.supersedes else None
        if old is None or (old.superseded_by, old.state) != (row.id, State.ACTIVE):
            continue
        later = lineage.later_versions(db, old)
        if entries.has_valid_mac(db, old) and all(version.state in (*WITHDRAWN, State.PURGED) for version in later):
            marks = {name: at for name, at in expiry.marks_of(old.marks).items() if name != NEW_VERSION}
            restored.append(entries.update(db, old, superseded_by=None, marks=json.dumps(marks)).id)
    return restored


def erase(tx: Transaction, rows: Sequence[Row], erasure: journal.Erasure, up_to: int | None) -> tuple[int, list[Row]]:
    """Tombstone the rows, and purge at once those that no legal hold or minimum retention keeps.

    Returns how many still had content, and those that were purged. `up_to` is set for an erasure that came by sync.
    """
    db, marked = tx.db, _marked_erased(tx.db, rows, erasure.id, tx.now)
    unpurged = [row for row in marked if row.state != State.PURGED]
    ids = [row.id for row in unpurged]
    journal.append_last(db, journal.Forgotten(tx.now, db.tenant, ids, False, erasure, up_to))
    tx.record_rows(EventName.DELETE_REQUESTED, unpurged, rule="erasure", facts={"request": erasure.id})
    kept = {row.id for row in unpurged if purge.is_preserved(db, tx.policy, row, tx.now)}
    entries.update_many(db, [row for row in marked if row.id in kept or row.state == State.PURGED])
    return len(unpurged), purge.purge_entries(tx, unpurged, "erasure")  # the purge stores the other rows


def erase_again(db: TenantDb, rows: Sequence[Row], erasure_id: str, at: int) -> None:
    """Repeat an erasure from the journal on a restored database. The next sweep purges the rows."""
    entries.update_many(db, _marked_erased(db, rows, erasure_id, at))


def _marked_erased(db: TenantDb, rows: Sequence[Row], erasure_id: str, at: int) -> list[Row]:
    sound = (entries.sanitise_corrupt_row(db, row, at) for row in rows)
    mark = purge.ERASURE + erasure_id
    marked = (row._replace(marks=expiry.marked(row, mark, at), modified_at=at, due_at=at) for row in sound)
    return [
        row._replace(source=None) if row.state == State.PURGED else row._replace(state=State.TOMBSTONED.value)
        for row in marked
    ]


def block(db: TenantDb, source: str, blocked: bool, now: int) -> None:
    """Refuse later writes from a source, or accept them again. It is journalled, so that a restore keeps it."""
    blocked_sources.set_blocked(db, source, blocked)
    journal.append_last(db, journal.SourceBlocked(now, db.tenant, source, blocked))
