"""Measures what an entry and a recall take in PostgreSQL and in memory, and calculates a large deployment from that.

    python benchmarks/sizing.py --service-ms MS --database-ms MS [--chat LONGMEMEVAL_FOLDER] [--entries 20000]

The two times are the processor time of one recall, from `benchmarks/service.py recalls --postgres`. PostgreSQL is
started here, from the programs on PATH. The vectors are random, and of the default model's size.
"""

from __future__ import annotations

import argparse
import gc
import itertools
import math
import os
import tempfile
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from recall_sets import read
from served import postgres_server
from store import ROWS_PER_BATCH, WORDS_PER_QUERY, ReadyVectors, rows, sentences

from memwarden import Principal, Store
from memwarden.model.times import system_clock
from memwarden.policy.load import POLICY_PATH
from memwarden.policy.templates import render

AGENT = Principal("benchmark", roles=["runtime"], tenant="tenant-0")
ENTRIES_PER_SUBJECT = 1_000
RECALLS = 3_000

# What is calculated, and what is assumed for it.
ENTRIES, RECALLS_A_SECOND = 10**9, 10_000
LOG_DAYS, ACTIVE_SHARE, INDEX_COPIES, BUSY_SHARE, BYTES_PER_DATABASE = 30, 0.05, 2, 0.5, 4e12


class Costs(NamedTuple):
    """In bytes."""

    text: float
    entry: float
    entry_wal: float
    index: float
    event: float
    event_wal: float


def growth(server: Any, project: Path, work: Callable[[Store], int]) -> tuple[float, float]:
    """For each unit of work: of all tables with their indexes, and of the write-ahead log."""

    def totals() -> tuple[int, int]:
        server.sql("VACUUM")
        return server.sql("SELECT pg_database_size('memory'), (pg_current_wal_lsn() - '0/0')::bigint")[0]

    before = totals()
    with Store.open(project, embedder=ReadyVectors()) as store:
        count = work(store)
    after = totals()
    return (after[0] - before[0]) / count, (after[1] - before[1]) / count


def measure(given: list[dict[str, Any]], queries: list[str]) -> Costs:
    subjects = sorted({row["subject"] for row in given})

    def write(store: Store) -> int:
        for start in range(0, len(given), ROWS_PER_BATCH):
            store.memory(AGENT).remember_many(given[start : start + ROWS_PER_BATCH])
        return len(given)

    def recall(store: Store, count: int = RECALLS) -> int:
        for query, subject in itertools.islice(zip(itertools.cycle(queries), itertools.cycle(subjects)), count):
            if not store.memory(AGENT).recall(query, subject=subject).hits:
                raise SystemExit("A recall found nothing, so its event is smaller than usual.")
        return count

    with postgres_server() as server, tempfile.TemporaryDirectory() as folder:
        os.environ.update(MEMWARDEN_HOME=str(Path(folder, "home")), MEMWARDEN_DATABASE_URL=server.url())
        (file := (project := Path(folder)) / POLICY_PATH).parent.mkdir()
        policy = render("multi-tenant", name="benchmark", now=system_clock())
        file.write_text(policy.replace("kind: sqlite", "kind: postgres"))
        Store.create(project).close()
        entry, event = growth(server, project, write), growth(server, project, recall)
        with Store.open(project, embedder=ReadyVectors()) as store:
            store.memory(AGENT).recall("warm", subject="nobody")
            tracemalloc.start()
            recall(store, 20 * len(subjects))
            gc.collect()
            index = tracemalloc.get_traced_memory()[0] / len(given)
            tracemalloc.stop()
    return Costs(sum(len(row["text"].encode()) for row in given) / len(given), *entry, index, *event)


def calculated(costs: Costs, service_ms: float, database_ms: float) -> dict[str, str]:
    stored, log = ENTRIES * costs.entry, RECALLS_A_SECOND * 86_400 * LOG_DAYS * costs.event
    return {
        "Entries on disk": f"{stored / 1e12:.1f} TB",
        "Audit log on disk": f"{log / 1e12:.0f} TB",
        "Stores": f"{math.ceil((stored + log) / BYTES_PER_DATABASE)}",
        "Write-ahead log of the recalls": f"{RECALLS_A_SECOND * costs.event_wal / 1e6:.0f} MB a second",
        "Memory for indexes": f"{ENTRIES * ACTIVE_SHARE * costs.index * INDEX_COPIES / 1e9:,.0f} GB",
        "Cores for services": f"{math.ceil(RECALLS_A_SECOND * service_ms / 1000 / BUSY_SHARE)}",
        "Cores for PostgreSQL": f"{math.ceil(RECALLS_A_SECOND * database_ms / 1000 / BUSY_SHARE)}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--service-ms", type=float, required=True)
    parser.add_argument("--database-ms", type=float, required=True)
    parser.add_argument("--chat", type=Path)
    parser.add_argument("--entries", type=int, default=20_000)
    asked = parser.parse_args()
    subjects = range(asked.entries // ENTRIES_PER_SUBJECT)
    short = [row for number in subjects for row in rows(ENTRIES_PER_SUBJECT, f"subject-{number}")]
    found = {"Short entries": measure(short, sentences(500, WORDS_PER_QUERY))}
    if asked.chat:
        queries = [question["query"] for question in read(asked.chat, "questions")]
        found["Chat turns"] = measure(read(asked.chat, "memories"), queries)
    print("| Measured, in bytes |", " | ".join(found), "|")
    for place, name in enumerate(Costs._fields):
        print(f"| {name} |", " | ".join(f"{costs[place]:,.0f}" for costs in found.values()), "|")
    tables = [calculated(costs, asked.service_ms, asked.database_ms) for costs in found.values()]
    print("\n| Calculated |", " | ".join(found), "|")
    for name in tables[0]:
        print(f"| {name} |", " | ".join(table[name] for table in tables), "|")


if __name__ == "__main__":
    main()
