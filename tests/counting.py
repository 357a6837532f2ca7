"""Counts what a call asks of the database, the anchor and the keyring copy, so that growth shows without a clock."""

import functools
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest import mock

from memwarden.storage.postgres.connection import PostgresConnection
from memwarden.storage.sqlite import FileConnection
from memwarden.storage.vault.client import Vault


@contextmanager
def counted():
    """Gives the statements, the requests to Vault, and the rows that SQLite returned.

    Connections are made as threads happen to need them, so what sets one up is left out.
    """
    counts = Counter()

    def on_sqlite(real, connection, sql, *arguments):
        own = not sql.startswith("PRAGMA") and "sqlite_schema" not in sql
        counts["statements"] += own
        cursor = real(connection, sql, *arguments)
        cursor.row_factory = lambda _, row: counts.update(rows=own) or row
        return cursor

    def adding_to(name, real, *arguments, **options):
        counts[name] += 1
        return real(*arguments, **options)

    watched = [
        (FileConnection, ("execute", "executemany"), on_sqlite),
        (PostgresConnection, ("execute", "executemany", "stream"), functools.partial(adding_to, "statements")),
        (Vault, ("_asking",), functools.partial(adding_to, "vault")),
    ]
    with ExitStack() as patches:
        for owner, names, wrapper in watched:
            for name in names:
                call = functools.partial(wrapper, getattr(owner, name))
                patches.enter_context(mock.patch.object(owner, name, lambda *a, call=call, **k: call(*a, **k)))
        yield counts
