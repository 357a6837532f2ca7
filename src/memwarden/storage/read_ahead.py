"""Stand-ins for a connection, with which a call works out what it can before it asks a database server anything."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from memwarden.storage.database import Query


class NotRemembered(Exception):
    """The work needs the database after all."""


class Offline:
    is_remote = True

    def execute(self, sql: str, arguments: Sequence[Any] = (), /) -> NoReturn:
        raise NotRemembered

    stream = execute


class _NoRows(list[Any]):
    def fetchone(self) -> None:
        return None

    def fetchall(self) -> list[Any]:
        return self


class QueryList:
    """Notes each query, and finds no rows. So it must not be given to code that would cache their absence."""

    is_remote = True

    def __init__(self) -> None:
        self.queries: list[Query] = []

    def execute(self, sql: str, arguments: Sequence[Any] = (), /) -> _NoRows:
        self.queries.append((sql, tuple(arguments)))
        return _NoRows()

    def stream(self, sql: str, arguments: Sequence[Any] = (), /) -> Iterator[Any]:
        return iter(self.execute(sql, arguments))
