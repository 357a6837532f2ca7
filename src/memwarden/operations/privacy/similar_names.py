"""Finds the subjects whose name differs from a given one only in letter case, spacing, punctuation or accents."""

from __future__ import annotations

from memwarden.model.enums import State
from memwarden.model.names import spelling
from memwarden.storage.tables import entries
from memwarden.storage.tables.keyring import Name
from memwarden.storage.tenant import TenantDb


def similar_to(db: TenantDb, subject: str) -> list[str]:
    """Those that have an entry which is not purged."""
    wanted = spelling(subject)
    names = (name for name in db.keyring.names(Name.SUBJECT) if name != subject and spelling(name) == wanted)
    rows = {name: entries.rows_where(db, subject=db.keyring.find(Name.SUBJECT, name)) for name in names}
    return sorted(name for name, own in rows.items() if any(row.state != State.PURGED for row in own))
