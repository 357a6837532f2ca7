"""Single writes beside LangGraph's SQLite store, and what a cheaper commit could gain. Embedding time is excluded.

Usage: python benchmarks/single_writes.py

It needs what peers.py needs. Only the first two rows are stores that one could use; the others bound the gain.
"""

from __future__ import annotations

import os
import sqlite3
import statistics
from contextlib import closing
from pathlib import Path
from typing import Any

from compare import DEFAULT_MODEL
from contenders import LangGraph, Memwarden
from peers import Writer, bulk_rate, in_turns, opened
from store import ReadyVectors

from memwarden.storage.sqlite import SQLite

ENTRIES = 10_000
WRITES = 2_000


def altered(title: str, *, script: str = "", setting: str = "") -> type:
    """memwarden after `script` has run on its empty database, and with `setting` on the connection that writes."""

    class Altered(Memwarden):
        name = title

        def opening(self, folder: Path) -> None:
            with closing(sqlite3.connect(folder / ".uai" / "store" / "memory.db")) as connection:
                connection.executescript(script)

        def settle(self, scope: str) -> None:
            database = self.store._runtime.storage.database
            assert isinstance(database, SQLite)
            for connection in database._idle:
                connection.executescript(setting)

    return Altered


class UnsyncedLangGraph(LangGraph):
    name = "LangGraph, without syncing"

    def settle(self, scope: str) -> None:
        self._store.conn.execute("PRAGMA synchronous = OFF")


INDEXES = ("entries_due", "bodies_by_id", "events_by_id", "events_in_order")
KINDS = (
    LangGraph,
    Memwarden,
    altered("memwarden, without four of its six indexes", script="".join(f"DROP INDEX {name};" for name in INDEXES)),
    altered(
        "memwarden, with pages of 1 KiB",
        script="PRAGMA journal_mode = DELETE; PRAGMA page_size = 1024; VACUUM; PRAGMA journal_mode = WAL",
    ),
    altered("memwarden, with a quarter of the checkpoints", setting="PRAGMA wal_autocheckpoint = 4000"),
    altered("memwarden, without syncing", setting="PRAGMA synchronous = OFF"),
    UnsyncedLangGraph,
)


def main() -> None:
    os.environ["LANGSMITH_TRACING"] = "false"
    vectors: Any = ReadyVectors()
    vectors.name = DEFAULT_MODEL
    writer = Writer(vectors)
    with opened(KINDS, vectors) as stores:
        bulk_rate(stores, writer.notes(ENTRIES))
        for store in stores:
            store.settle("scope")
        times = in_turns(stores, lambda store: store.write, [("scope", note) for note in writer.notes(WRITES)])
    print("| | Writes a second | Against LangGraph | Median, ms |\n|---|---|---|---|")
    for name, own in times.items():
        share = sum(times[LangGraph.name]) / sum(own)
        print(f"| {name} | {len(own) / sum(own):,.0f} | {share:.2f} | {1000 * statistics.median(own):.2f} |")


if __name__ == "__main__":
    main()
