"""Write rates and recall latency through the public API, with embedding time excluded and every call synced.

Usage: python benchmarks/store.py [ENTRIES ...]
"""

from __future__ import annotations

import functools
import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import simsimd
from numpy.typing import NDArray

from memwarden import Principal, Store

DIMENSIONS = 384
WORDS_PER_ENTRY = 24
WORDS_PER_QUERY = 6
VOCABULARY = 20_000
ENTRIES_PER_CONVERSATION = 20
ROWS_PER_BATCH = 1_000
SINGLE_WRITES = 2_000
QUERIES = 300

random = np.random.default_rng(1)
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprtvz" for vowel in "aeiou"]
WORDS = np.array(["".join(parts) for parts in random.choice(SYLLABLES, (VOCABULARY, 3))])
# Zipf's law from the 20th rank on: the commonest words of a language are stop words, and never reach the index.
FREQUENCIES = 1 / np.arange(20, 20 + VOCABULARY)


class ReadyVectors:
    """Hands out vectors that were made beforehand."""

    name = "ready"
    dimensions = DIMENSIONS

    def __init__(self) -> None:
        shared_direction = 0.5 * random.standard_normal(DIMENSIONS)  # unrelated sentences are not orthogonal either
        self._pool = (random.standard_normal((20_000, DIMENSIONS)) + shared_direction).astype(np.float32)
        self._next = 0

    def embed_documents(self, texts: Sequence[str]) -> NDArray[np.float32]:
        self._next = (self._next + len(texts)) % (len(self._pool) - len(texts))
        return self._pool[self._next : self._next + len(texts)]

    def embed_query(self, text: str) -> NDArray[np.float32]:
        return self.embed_documents([text])[0]


def sentences(count: int, length: int) -> list[str]:
    return [" ".join(words) for words in random.choice(WORDS, (count, length), p=FREQUENCIES / FREQUENCIES.sum())]


@functools.cache
def _english_words() -> NDArray[np.str_]:
    """The default model's vocabulary, which lists its words from the commonest down."""
    from huggingface_hub import hf_hub_download

    tokenizer = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")).read_text(encoding="utf-8")
    known = json.loads(tokenizer)["model"]["vocab"]
    return np.array([word for word in known if len(word) > 1 and word.isascii() and word.isalpha()])


def english_sentences(count: int, length: int) -> list[str]:
    """English words by Zipf's law."""
    shares = 1 / np.arange(3, 3 + len(_english_words()))
    return [" ".join(words) for words in random.choice(_english_words(), (count, length), p=shares / shares.sum())]


def rows(count: int, subject: str) -> Iterator[dict[str, str]]:
    for number, text in enumerate(sentences(count, WORDS_PER_ENTRY)):
        conversation = f"talk-{number // ENTRIES_PER_CONVERSATION}"
        yield {"text": text, "subject": subject, "conversation": conversation, "speaker": "ab"[number % 2] * 3}


def seconds(work: Callable[..., object], *arguments: object, **options: object) -> float:
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def bare_commits_per_second(folder: Path) -> float:
    with closing(sqlite3.connect(folder / "bare.db", isolation_level=None)) as bare:
        bare.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE rows (body BLOB)")
        insert = "INSERT INTO rows VALUES (randomblob(800))"
        return SINGLE_WRITES / sum(seconds(bare.execute, insert) for _ in range(SINGLE_WRITES))


def bare_scan_ms(count: int) -> float:
    vectors = random.integers(-127, 127, (count, DIMENSIONS), np.int8)
    return 1000 * statistics.median(seconds(simsimd.cdist, vectors[:1], vectors, "dot") for _ in range(30))


def measure(folder: Path, count: int) -> None:
    subprocess.run([sys.executable, "-m", "memwarden", "init", "-C", folder], check=True, stdout=subprocess.DEVNULL)
    with Store.open(folder, embedder=ReadyVectors()) as store:
        memory = store.memory(Principal("benchmark", roles=["runtime"]))
        bulk = list(rows(count, "one"))
        batches = (bulk[start : start + ROWS_PER_BATCH] for start in range(0, count, ROWS_PER_BATCH))
        bulk_rate = count / sum(seconds(memory.remember_many, batch) for batch in batches)
        first, *queries = sentences(1 + QUERIES, WORDS_PER_QUERY)
        first_load = seconds(memory.recall, first, subject="one")
        times = sorted(1000 * seconds(memory.recall, query, subject="one") for query in queries)
        single_rate = SINGLE_WRITES / sum(seconds(memory.remember, **row) for row in list(rows(SINGLE_WRITES, "one")))
    median, bare_rate, scan = statistics.median(times), bare_commits_per_second(folder), bare_scan_ms(count)
    print(f"{count:,} entries in scope")
    print(f"  recall, median          {median:8.2f} ms   {median / scan:.1f} times a bare vector scan ({scan:.2f} ms)")
    print(f"  recall, 95th percentile {times[int(0.95 * QUERIES)]:8.2f} ms")
    print(f"  first recall            {first_load:8.2f} s")
    print(f"  single writes a second  {single_rate:8,.0f}      {single_rate / bare_rate:.2f} of bare SQLite commits")
    print(f"  bulk writes a second    {bulk_rate:8,.0f}")


def main() -> None:
    for count in map(int, sys.argv[1:] or ["10000", "100000"]):
        # In the working folder: the temporary one may be in memory, where a sync costs nothing.
        with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=".") as folder:
            os.environ["MEMWARDEN_HOME"] = str(Path(folder, "home").absolute())
            measure(Path(folder), count)


if __name__ == "__main__":
    main()
