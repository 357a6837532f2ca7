"""Counts what a call asks of the database and of Vault, so that growth shows without a clock."""

import functools
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest import mock

from memwarden.crypto.encryption import Cipher
from memwarden.storage.postgres.pipeline import Pipeline
from memwarden.storage.sqlite import FileConnection
from memwarden.storage.vault.client import Vault


@contextmanager
def counted():
    """Gives `asked` (SQLite's statements, or PostgreSQL's round trips), `rows` returned, `vault` and `decrypted`."""
    counts = Counter()

    def on_sqlite(real, connection, sql, *arguments):
        own = not sql.startswith("PRAGMA") and "sqlite_schema" not in sql  # connections are made as threads need them
        counts["asked"] += own
        cursor = real(connection, sql, *arguments)
        cursor.row_factory = lambda _, row: counts.update(rows=own) or row
        return cursor

    def on_postgres(real, pipeline, batch, *arguments, **options):
        real(pipeline, batch, *arguments, **options)
        counts.update(asked=1, rows=sum(len(queued.rows) for queued in batch))

    def adding_to(name, real, *arguments, **options):
        counts[name] += 1
        return real(*arguments, **options)

    watched = [
        (FileConnection, "execute", on_sqlite),
        (FileConnection, "executemany", on_sqlite),
        (Pipeline, "send", on_postgres),
        (Vault, "_asking", functools.partial(adding_to, "vault")),
        (Cipher, "decrypt", functools.partial(adding_to, "decrypted")),
    ]
    with ExitStack() as patches:
        for owner, name, wrapper in watched:
            call = functools.partial(wrapper, getattr(owner, name))
            patches.enter_context(mock.patch.object(owner, name, lambda *a, call=call, **k: call(*a, **k)))
        yield counts
