"""Which stored names stand for one source, and the sources that a reviewer has blocked.

A screen may redact a source, and differently from class to class. What is left then ends in a keyed hash of the
original. Sources are compared by those hashes, so a match depends neither on the policy nor on the detectors.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from memwarden.model.sources import Match, Sources
from memwarden.storage.tables.keyring import Name
from memwarden.storage.tenant import StoreKeys, TenantDb

_HASH = re.compile(r" #([0-9a-f]{16})(?= #|$)")  # a source that was redacted twice has two
_MANY = "\x1f"  # stored between "site" or "prefix" and its name. No source holds a control character.


def _hash(keys: StoreKeys, source: str) -> str:
    return keys.labels.tag(("source", source))[1:9].hex()


def with_source_tag(keys: StoreKeys, source: str, redacted: str) -> str:
    """Two sources must not become one by redaction, or revoking either would take both."""
    return source if redacted == source else f"{redacted} #{_hash(keys, source)}"


def identity(keys: StoreKeys, source: str) -> set[str]:
    """Two names stand for the same source if these overlap."""
    return {_hash(keys, source), *(_HASH.findall(source) if "[redacted: " in source else ())}


def are_same(keys: StoreKeys, one: str, other: str) -> bool:
    may_differ = "[redacted: " in one or "[redacted: " in other
    return one == other or (may_differ and not identity(keys, one).isdisjoint(identity(keys, other)))


def include(db: TenantDb, sources: Sources, source: str | None) -> bool:
    if source is None:
        return False
    return are_same(db.keys, sources.name, source) if sources.by is Match.SOURCE else sources.include(source)


def name_of(sources: Sources) -> str:
    """The name under which a block of these sources is stored and journalled."""
    return sources.name if sources.by is Match.SOURCE else f"{sources.by}{_MANY}{sources.name}"


def sources_of(stored: str) -> Sources:
    by, is_many, name = stored.partition(_MANY)
    return Sources(Match(by), name) if is_many else Sources(Match.SOURCE, stored)


def stored_as(db: TenantDb, source: str) -> list[str]:
    """The tenant's names for the source."""
    return sorted(name for name in db.keyring.names(Name.SOURCE) if are_same(db.keys, source, name))


def blocked(db: TenantDb) -> list[str]:
    rows = db.connection.execute("SELECT source FROM blocked_sources WHERE tenant = ?", (db.tenant,)).fetchall()
    return [db.keyring.name(row[0]) for row in rows]


def blocker(db: TenantDb) -> Callable[[str], bool]:
    """Tells whether a source is blocked. It reads the blocks once, for a batch of writes."""
    names = blocked(db)
    digests = {digest for name in names for digest in identity(db.keys, name)}
    wide = [sources for sources in map(sources_of, names) if sources.by is not Match.SOURCE]

    def is_one(source: str) -> bool:
        return not digests.isdisjoint(identity(db.keys, source)) or any(sources.include(source) for sources in wide)

    return is_one if names else lambda source: False


def is_blocked(db: TenantDb, source: str) -> bool:
    return blocker(db)(source)


def set_blocked(db: TenantDb, source: str, blocked: bool) -> None:
    add = "INSERT INTO blocked_sources VALUES (?, ?) ON CONFLICT DO NOTHING"
    sql = add if blocked else "DELETE FROM blocked_sources WHERE tenant = ? AND source = ?"
    db.connection.execute(sql, (db.tenant, db.keyring.token(Name.SOURCE, source)))
