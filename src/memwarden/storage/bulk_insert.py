"""Inserts many rows into one table."""

from __future__ import annotations

import functools
import sqlite3
from collections.abc import Sequence
from itertools import chain, count
from typing import Any

from memwarden.storage.database import Connection

_ROWS_PER_STATEMENT = 32  # the widest table then stays below 999 parameters, which any SQLite takes


def insert_rows(connection: Connection, table: str, rows: Sequence[Sequence[Any]]) -> None:
    """Each row has a value for every column, and no two rows are equal.

    Most of SQLite's time would go into binding values, and most columns of a batch have only one. Those are bound once.
    """
    grouped = len(rows) - len(rows) % _ROWS_PER_STATEMENT if isinstance(connection, sqlite3.Connection) else 0
    if grouped:
        columns = list(zip(*rows[:grouped], strict=True))
        varies = tuple(column[0] != column[-1] or column.count(column[0]) < grouped for column in columns)
        shared = tuple(column[0] for column, own in zip(columns, varies, strict=True) if not own)
        varying = [column for column, own in zip(columns, varies, strict=True) if own]
        values, size = tuple(chain.from_iterable(zip(*varying, strict=True))), len(varying) * _ROWS_PER_STATEMENT
        groups = (shared + values[start : start + size] for start in range(0, len(values), size))
        connection.executemany(_for_group(table, varies), groups)
    if grouped < len(rows):
        connection.executemany(_for_row(table, len(rows[0])), rows[grouped:])


@functools.cache
def _for_row(table: str, width: int) -> str:
    return f"INSERT INTO {table} VALUES ({', '.join('?' * width)})"


@functools.lru_cache(maxsize=64)
def _for_group(table: str, varies: tuple[bool, ...]) -> str:
    """OR FAIL spares SQLite a journal for undoing the statement. After an error, the whole job is undone anyway."""
    shared, varying = count(1), count(1)
    columns = ", ".join(f"column{next(varying)}" if own else f"?{next(shared)}" for own in varies)
    rows = ", ".join([f"({', '.join('?' * sum(varies))})"] * _ROWS_PER_STATEMENT)
    return f"INSERT OR FAIL INTO {table} SELECT {columns} FROM (VALUES {rows})"
