"""Audit events as marks in the database's history: a copy that has an event has all that was committed before it."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from memwarden.storage.postgres.connection import PostgresConnection

_AT = """
SELECT tenant, epoch, position, id, body
FROM unnest(?::text[], ?::bigint[], ?::bigint[]) AS wanted (tenant, epoch, position)
JOIN events USING (tenant, epoch, position)
"""


class Place(NamedTuple):
    tenant: str
    epoch: int
    position: int


class Event(NamedTuple):
    id: str
    body: bytes


def events_at(transaction: PostgresConnection, places: Collection[Place]) -> dict[Place, Event]:
    """Those that exist, in one query however many tenants there are."""
    rows = transaction.execute(_AT, [list(column) for column in zip(*places, strict=True)]) if places else ()
    return {Place(*row[:3]): Event(*row[3:]) for row in rows}
