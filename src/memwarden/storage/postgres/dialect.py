"""The few forms in which the store's SQL, written for SQLite, differs in PostgreSQL."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

# Under `namespace` isolation, each tenant has these in a schema of its own.
NAMESPACED = ("bodies", "entry_keys")
WHOLE_STORE = "store"

_ONE_WAY_IN = {"store", "tenants", "tenant_keys", "detail_keys", "blocked_sources", "journal"}  # their keys
_TYPES = {"INTEGER": "BIGINT", "BLOB": "BYTEA", "TEXT": 'TEXT COLLATE "C"'}
_NEW_TABLE = re.compile(r"\s*CREATE TABLE (\w+) \(\s*(tenant )?")
# A session that has named no scope sees no row.
_IN_SCOPE = f"current_setting('memwarden.scope', true) IN ('{WHOLE_STORE}', 'tenant:' || tenant)"


class Statement(NamedTuple):
    text: bytes
    tables: frozenset[str]  # that it names
    is_query: bool  # it changes none of them
    has_one_plan: bool  # whatever its arguments. A plan that suits the average tenant can scan all of a large one.


@functools.lru_cache(maxsize=1_024)
def statement(sql: str) -> Statement:
    highest = 0

    def numbered(mark: re.Match[str]) -> str:
        nonlocal highest
        number = int(mark[1] or highest + 1)
        highest = max(highest, number)
        return f"${number}"

    sql = re.sub(r"\?(\d*)", numbered, sql)
    # As a join with the list, it can be planned as a scan of all the tenant's rows, and of the list for each.
    sql = re.sub(r"(?<!NOT) IN (\(SELECT (value|CAST\([\w ]+\)) FROM json_each\(\$\d+\)\))", r" = ANY(ARRAY\1)", sql)
    sql = re.sub(r"json_each\((\$\d+)\)", r"json_array_elements_text(\1::json)", sql)
    sql = re.sub(r"INDEXED BY \w+", "", sql).strip()
    tables = frozenset(re.findall(r"\b(?:FROM|JOIN|INTO|(?<!DO )UPDATE)\s+(\w+)", sql))
    only_inserts = sql.startswith("INSERT") and "SELECT" not in sql
    has_one_plan = (only_inserts or tables <= _ONE_WAY_IN) and not sql.startswith(("DECLARE", "FETCH"))
    return Statement(sql.encode(), tables, sql.startswith(("SELECT", "DECLARE", "FETCH")), has_one_plan)


def definition(sql: str, *, namespaced: bool) -> str:
    """A statement that makes or changes a table. One that begins with the tenant gets row-level security."""
    sql = re.sub(r"\b(INTEGER|BLOB|TEXT)\b", lambda name: _TYPES[name[1]], sql).replace("WITHOUT ROWID", "")
    table = _NEW_TABLE.match(sql)
    if not (table and table[2]):
        return sql
    apart = " PARTITION BY LIST (tenant)" if namespaced and table[1] in NAMESPACED else ""
    return f"{sql}{apart}; {enable_rls(table[1])}"


def enable_rls(table: str) -> str:
    """The statements that turn on row-level security. It is forced, so that it binds the table's owner too."""
    return (
        f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; "
        f"CREATE POLICY own_tenant ON {table} USING ({_IN_SCOPE})"
    )
