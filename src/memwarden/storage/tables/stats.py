"""Counts for monitoring, from the clear columns. `only` is one tenant, or None for all."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from memwarden.model.times import DAY, NEVER, SECOND
from memwarden.storage.database import Connection
from memwarden.storage.tables.entries import Row


class Head(NamedTuple):
    tenant: str
    change: int
    removals: int
    purged_epoch: int
    purged_at: int


class Group(NamedTuple):
    class_id: str
    state: str
    bracket: int  # how many of the given ages its entries have passed
    day: int  # since 1970, on which they were stored
    entries: int
    created_seconds: int  # summed


def _own(only: str | None) -> tuple[str, tuple[str, ...]]:
    return ("true", ()) if only is None else ("tenant = ?", (only,))


def heads(connection: Connection, only: str | None) -> list[Head]:
    where, own = _own(only)
    return [
        Head._make(row)
        for row in connection.execute(f"SELECT {', '.join(Head._fields)} FROM tenants WHERE {where}", own)
    ]


def groups(connection: Connection, tenant: str, now: int, ages: Sequence[int], first_day: int) -> list[Group]:
    """Reads every label of the tenant. Days before `first_day` count as that day."""
    bracket = " ".join(f"WHEN created_at >= {now - age:d} THEN {number}" for number, age in enumerate(ages))
    day = f"CASE WHEN created_at < {first_day * DAY:d} THEN {first_day:d} ELSE created_at / {DAY} END"
    sql = (
        f"SELECT class_id, state, CASE {bracket} ELSE {len(ages)} END, {day}, count(*), sum(created_at / {SECOND}) "
        "FROM entries WHERE tenant = ? GROUP BY 1, 2, 3, 4"
    )
    return [Group._make((*row[:2], *map(int, row[2:]))) for row in connection.execute(sql, (tenant,))]


def perhaps_out_of_use(connection: Connection, tenant: str, until: int, safe_after: Mapping[str, int]) -> Iterator[Row]:
    """The active entries and candidates that may have been replaced, or may have ended or expired by `until`.

    `safe_after` gives, for a class whose entries only age, the time of storing after which none has expired by then.
    """
    safe = " OR ".join(["false", *["class_id = ? AND created_at > ?"] * len(safe_after)])
    sql = (
        "SELECT * FROM entries WHERE tenant = ? AND state IN ('active', 'candidate') "
        f"AND (superseded_by IS NOT NULL OR marks IS NOT NULL OR expires_at <= ? OR NOT ({safe}))"
    )
    return map(Row._make, connection.stream(sql, (tenant, until, *itertools.chain(*safe_after.items()))))


def count_by_state(connection: Connection, only: str | None) -> dict[str, Counter[str]]:
    """For each tenant that has rows."""
    where, own = _own(only)
    found: dict[str, Counter[str]] = defaultdict(Counter)
    sql = f"SELECT tenant, state, count(*) FROM entries WHERE {where} GROUP BY 1, 2"
    for tenant, state, count in connection.execute(sql, own):
        found[tenant][state] = count
    return found


def count_current(connection: Connection, only: str | None, now: int) -> dict[str, int]:
    """Count the current entries by origin."""
    where, own = _own(only)
    current = "state = 'active' AND superseded_by IS NULL AND origin != 'system' AND expires_at > ?"
    sql = f"SELECT origin, count(*) FROM entries WHERE {current} AND {where} GROUP BY 1"
    return dict(connection.execute(sql, (now, *own)))


def counters(connection: Connection, only: str | None) -> dict[str, int]:
    where, own = _own(only)
    sql = f"SELECT name, sum(value) FROM counters WHERE {where} GROUP BY name"
    return {name: int(value) for name, value in connection.execute(sql, own) if not name.startswith("trial:")}


def count_due(connection: Connection, only: str | None, now: int) -> int:
    where, own = _own(only)
    sql = f"SELECT count(*) FROM entries INDEXED BY entries_due WHERE due_at <= ? AND {where}"
    return int(connection.execute(sql, (now, *own)).fetchone()[0])


def first_due(connection: Connection, only: str | None, until: int, limit: int) -> Iterator[Row]:
    where, own = _own(only)
    sql = (
        f"SELECT * FROM entries INDEXED BY entries_due WHERE due_at <= ? AND state != 'purged' AND {where} "
        "ORDER BY due_at LIMIT ?"
    )
    return map(Row._make, connection.execute(sql, (until, *own, limit)))


def tenants_with_open_requests(connection: Connection, only: str | None) -> list[str]:
    """The tenants with an open subject request, which is the kind that never expires."""
    where, own = _own(only)
    sql = f"SELECT tenant FROM requests WHERE open_until >= ? AND {where}"
    return sorted({tenant for (tenant,) in connection.execute(sql, (NEVER, *own))})


def synced_tenants(connection: Connection, only: str | None) -> list[str]:
    """The tenants of which this store is an edge replica."""
    where, own = _own(only)
    return [tenant for (tenant,) in connection.execute(f"SELECT tenant FROM sync_links WHERE {where}", own)]


def last_syncs(connection: Connection, only: str | None, leased_after: int) -> list[int]:
    """When each edge replica last synced, or when this store did if it is one."""
    where, own = _own(only)
    replicas = f"SELECT synced_at FROM replicas WHERE lease_until > ? AND {where}"
    sql = f"{replicas} UNION ALL SELECT synced_at FROM sync_links WHERE synced_at > 0 AND {where}"
    return [at for (at,) in connection.execute(sql, (leased_after, *own, *own))]
