"""Fetches from a database server at once what would otherwise cost a round trip for each entry."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence

from memwarden.storage.tables.entries import EncryptedEntry, Row
from memwarden.storage.tenant import TenantDb

# For PostgreSQL alone. Not joins, for which it may read all of a tenant's rows while it has no statistics.
_WITH_PARENTS = """
SELECT e.*, (SELECT wrapped FROM entry_keys k WHERE k.tenant = ?1 AND k.id = e.id),
       (SELECT content FROM bodies b WHERE b.tenant = ?1 AND b.id = e.id)
FROM entries e WHERE e.tenant = ?1 AND e.id = ANY(ARRAY(
    SELECT unnest(ARRAY(SELECT parent FROM lineage WHERE tenant = ?1 AND child = value) || value) FROM json_each(?2)
))
"""


def with_parents(db: TenantDb, ids: Sequence[str]) -> None:
    """The entries, those that they cite or supersede, and their names. They are kept until any entry changes."""
    if db.connection.is_remote and ids:
        for fields in db.connection.execute(_WITH_PARENTS, (db.tenant, json.dumps(ids))):
            db.preloaded[fields[1]] = EncryptedEntry(Row._make(fields[:-2]), *fields[-2:])
        names_of(db, (encrypted.row for encrypted in db.preloaded.values()))


def names_of(db: TenantDb, rows: Iterable[Row]) -> None:
    if db.connection.is_remote:
        used = ((row.subject, row.scope, row.writer, row.source, row.conversation, row.embedder) for row in rows)
        db.keyring.preload_names({token for tokens in used for token in tokens if token})
