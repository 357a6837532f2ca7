"""Where the time of a recall, a single write and a bulk write goes, with embedding time excluded.

Usage: python benchmarks/stages.py

Each stage is timed without the stages that it calls. The timers add a few percent.
"""

from __future__ import annotations

import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from store import ROWS_PER_BATCH, WORDS_PER_QUERY, ReadyVectors, rows, sentences

from memwarden import Principal, Store
from memwarden.engine import screener, transaction, write_plan, writer
from memwarden.operations.admin.init import initialise
from memwarden.operations.memory import recall
from memwarden.retrieval import index_record
from memwarden.storage import sqlite
from memwarden.storage.storage import Storage
from memwarden.storage.tables import entries

STAGES: dict[str, list[tuple[Any, str]]] = {
    "ranking": [(recall, "search")],
    "fetching, checking and decrypting the hits": [(recall, "_open")],
    "screens": [(screener.Screener, "screen"), (index_record, "_without_personal_data")],
    "the contract's decision and the label": [(write_plan.Planner, "plan"), (writer, "insert")],
    "keywords and packing the vector": [(index_record, "prepare")],
    "encrypting and inserting": [(entries, "insert")],
    "the audit event": [(transaction.Transaction, "record")],
    "commit and sync": [(sqlite.SQLite, "_run")],
}
REST = "the rest: arguments, the policy in force, the answer"
spent: dict[str, float] = defaultdict(float)
running = [REST]


def timed(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*arguments: Any, **options: Any) -> Any:
        running.append(stage)
        began = time.perf_counter()
        try:
            return function(*arguments, **options)
        finally:
            took = time.perf_counter() - began
            spent[running.pop()] += took
            spent[running[-1]] -= took

    return wrapper


def report(title: str, work: Callable[[Any], object], cases: Iterable[Any]) -> None:
    inputs = list(cases)
    spent.clear()
    began = time.perf_counter()
    for one in inputs:
        work(one)
    total = time.perf_counter() - began
    spent[REST] += total
    print(f"{title}: {1000 * total / len(inputs):.2f} ms")
    for stage, seconds in sorted(spent.items(), key=lambda pair: -pair[1]):
        print(f"  {seconds / total:4.0%} {stage}")


def main() -> None:
    for stage, places in STAGES.items():
        for owner, name in places:
            setattr(owner, name, timed(stage, getattr(owner, name)))
    write = Storage.write
    Storage.write = lambda own, tenant, work, *rest, **options: write(own, tenant, timed(REST, work), *rest, **options)
    # In the working folder: the temporary one may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=Path.cwd()) as folder:
        os.environ["MEMWARDEN_HOME"] = str(Path(folder, "home"))
        initialise(Path(folder), "local")
        with Store.open(folder, embedder=ReadyVectors()) as store:
            memory = store.memory(Principal("benchmark", roles=["runtime"]))
            batches = [list(rows(ROWS_PER_BATCH, subject)) for subject in ["1,000"] + ["10,000"] * 10]
            report(f"A batch of {ROWS_PER_BATCH:,}", memory.remember_many, batches)
            for subject in ("1,000", "10,000"):
                memory.recall("warm", subject=subject)
                queries = sentences(500, WORDS_PER_QUERY)
                report(f"A recall among {subject}", lambda query, of=subject: memory.recall(query, subject=of), queries)
            report("A single write", lambda row: memory.remember(**row), rows(1_000, "10,000"))


if __name__ == "__main__":
    main()
