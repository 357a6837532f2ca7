"""A million entries, asked by subject and as one scope, with embedding time excluded.

Usage: python benchmarks/scale.py [ENTRIES [FOLDER]]

A subject has 100 entries, written far apart. Each measurement runs in a new process. A FOLDER is kept, and used again.
To measure another checkout, put its folder src on PYTHONPATH and give it a FOLDER of its own.
"""

from __future__ import annotations

import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray
from store import DIMENSIONS, ROWS_PER_BATCH, WORDS_PER_QUERY, rows, seconds, sentences

from memwarden import ANY, Principal, Store

AGENT = Principal("benchmark", roles=["runtime"])
ENTRIES_PER_SUBJECT = 100
ENTRIES_IN_A_ROW = 10
QUERIES = 50
FILLED = "filled.txt"  # says with how many entries


class DistinctVectors:
    """Random vectors, made before they are timed. No two are equal, so no query has an easy nearest neighbour.

    As with a real model, they share a direction, and vary much more in some directions than in others.
    """

    name = "distinct"
    dimensions = DIMENSIONS

    def __init__(self) -> None:
        fixed, variances = np.random.default_rng(2), 1 / np.arange(10, 10 + DIMENSIONS)
        rotation = np.linalg.qr(fixed.standard_normal((DIMENSIONS, DIMENSIONS)))[0]
        self._shape = (np.sqrt(variances / variances.mean())[:, None] * rotation).astype(np.float32)
        self._shared = 0.5 * fixed.standard_normal(DIMENSIONS, np.float32)
        self._documents = self._made(0, 0)
        self._queries: dict[str, NDArray[np.float32]] = {}

    def _made(self, count: int, seed: int | None) -> NDArray[np.float32]:
        return np.random.default_rng(seed).standard_normal((count, DIMENSIONS), np.float32) @ self._shape + self._shared

    def prepare_documents(self, count: int, seed: int | None = None) -> None:
        self._documents = self._made(count, seed)

    def prepare_queries(self, texts: list[str]) -> None:
        self._queries = dict(zip(texts, self._made(len(texts), 1), strict=True))

    def embed_documents(self, texts: Sequence[str]) -> NDArray[np.float32]:
        own, self._documents = np.split(self._documents, [len(texts)])
        return own

    def embed_query(self, text: str) -> NDArray[np.float32]:
        return self._queries[text]


def fill(folder: Path, count: int) -> None:
    subprocess.run([sys.executable, "-m", "memwarden", "init", "-C", folder], check=True, stdout=subprocess.DEVNULL)
    subjects, spent, embedder = count // ENTRIES_PER_SUBJECT, 0.0, DistinctVectors()
    with Store.open(folder, embedder=embedder) as store:
        for start in range(0, count, ROWS_PER_BATCH):
            turns = (number // ENTRIES_IN_A_ROW for number in range(start, start + ROWS_PER_BATCH))
            batch = [
                row | {"subject": f"s{turn % subjects}", "conversation": f"talk-{turn}"}
                for row, turn in zip(rows(ROWS_PER_BATCH, ""), turns, strict=True)
            ]
            embedder.prepare_documents(ROWS_PER_BATCH, seed=ROWS_PER_BATCH + start)
            spent += seconds(store.memory(AGENT).remember_many, batch)
    print(f"  bulk writes a second       {count / spent:8,.0f}")
    (folder / FILLED).write_text(str(count), encoding="utf-8")


def by_subject(folder: Path, count: int) -> None:
    embedder, queries = DistinctVectors(), sentences(QUERIES, WORDS_PER_QUERY)
    embedder.prepare_queries(queries)
    started = time.perf_counter()
    with Store.open(folder, embedder=embedder) as store:
        print(f"  open                       {time.perf_counter() - started:8.2f} s    target 0.5")
        step = max(1, count // ENTRIES_PER_SUBJECT // QUERIES)
        asked = enumerate(queries)
        times = [1000 * seconds(store.memory(AGENT).recall, query, subject=f"s{n * step}") for n, query in asked]
    print(f"  a subject's first recall   {statistics.median(times):8.1f} ms   target 20; the slowest {max(times):.1f}")


def timed(work: Callable[..., object], *arguments: object, **options: object) -> tuple[float, float]:
    """Milliseconds on the clock, and of processor time."""
    began = time.process_time()
    return 1000 * seconds(work, *arguments, **options), 1000 * (time.process_time() - began)


def report(title: str, times: list[tuple[float, float]]) -> None:
    clock, processor = map(statistics.median, zip(*times, strict=True))
    print(f"  {title:26} {clock:8.1f} ms   processor {processor:.1f}; the slowest {max(times)[0]:.1f}", flush=True)


def share_of_exact_hits(memory: Any, queries: list[str]) -> None:
    try:
        from memwarden.retrieval import preselection
    except ImportError:
        print("  this version always searches exactly")
        return

    def hits() -> list[set[str]]:
        return [{hit.entry.id for hit in memory.recall(query, subject=ANY).hits} for query in queries]

    with mock.patch.object(preselection, "EXACT_UP_TO", sys.maxsize):
        exact = hits()
    found = sum(len(own & wanted) for own, wanted in zip(hits(), exact, strict=True))
    print(f"  share of the exact top ten {found / sum(map(len, exact)):9.1%}     target 99%")


def as_one_scope(folder: Path, count: int) -> None:
    embedder, (first, *queries) = DistinctVectors(), sentences(1 + 4 * QUERIES, WORDS_PER_QUERY)
    embedder.prepare_queries([first, *queries])
    with Store.open(folder, embedder=embedder) as store:
        memory = store.memory(AGENT)
        clock, processor = timed(memory.recall, first, subject=ANY)
        each = f"{1000 * clock / count:.1f} µs an entry; processor {1000 * processor / count:.1f}"
        print(f"  first recall of all        {clock / 1000:8.1f} s    {each}", flush=True)
        report("recall of all, median", [timed(memory.recall, query, subject=ANY) for query in queries[: 2 * QUERIES]])
        times = []
        for query, row in zip(queries[-QUERIES:], rows(QUERIES, "s0"), strict=True):
            embedder.prepare_documents(1)
            memory.remember(**row)
            times.append(timed(memory.recall, query, subject=ANY))
        report("the same, after each write", times)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"  peak memory                {peak:8,.0f} MiB  target 1,536", flush=True)
        share_of_exact_hits(memory, queries)


def apart(work: Callable[[Path, int], None], folder: Path, count: int) -> None:
    process = multiprocessing.get_context("spawn").Process(target=work, args=(folder, count))
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(process.exitcode)


def main() -> None:
    count = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    # In the working folder: the temporary one may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=Path.cwd()) as temporary:
        folder = Path(sys.argv[2] if sys.argv[2:] else temporary).absolute()
        folder.mkdir(exist_ok=True)
        os.environ["MEMWARDEN_HOME"] = str(folder / "home")
        is_used, filled = (folder / ".uai").exists(), folder / FILLED
        if is_used and not (filled.exists() and filled.read_text(encoding="utf-8") == str(count)):
            sys.exit(f"{folder} has a store that was not filled with {count:,} entries. Give another folder.")
        print(f"{count:,} entries of {count // ENTRIES_PER_SUBJECT:,} subjects", flush=True)
        for work in (fill, by_subject, as_one_scope)[is_used:]:
            apart(work, folder, count)


if __name__ == "__main__":
    main()
