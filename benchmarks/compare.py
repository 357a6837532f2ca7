"""This checkout beside another: bulk writes, single writes and recall in one run, with embedding time excluded.

Usage: python benchmarks/compare.py OTHER/src [--texts memories.jsonl ...] [--entries 10000] [--cpu]

Each checkout runs in a process of its own, with a new store under the multi-tenant profile. The two get the same rows,
and take turns in short rounds, so that a change in the machine's load meets both. The rows are the made-up words of
store.py, then the English words of peers.py, and then those of each file given.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from store import ROWS_PER_BATCH, WORDS_PER_ENTRY, WORDS_PER_QUERY, ReadyVectors, english_sentences, rows, sentences

from memwarden import Principal, Store

CALLS_PER_ROUND = 50
DEFAULT_MODEL = "all-MiniLM-L6-v2"  # under this name, each text's language is checked, as it is with the real model

Rows = list[dict[str, Any]]


def serve(folder: str, model: str) -> None:
    """Reads rounds of calls, and answers with the wall-clock and processor seconds of each call."""
    os.environ["MEMWARDEN_HOME"] = str(Path(folder, "home"))
    init = [sys.executable, "-m", "memwarden", "init", "-C", folder, "--profile", "multi-tenant"]
    subprocess.run(init, check=True, stdout=subprocess.DEVNULL)
    vectors = ReadyVectors()
    vectors.name = model
    with Store.open(folder, embedder=vectors) as store:
        memory = store.memory(Principal("benchmark", roles=["runtime"], tenant="benchmark"))
        for line in sys.stdin:
            method, calls = json.loads(line)
            times = []
            for arguments in calls:
                began = time.perf_counter(), time.process_time()
                getattr(memory, method)(**arguments)
                times.append((time.perf_counter() - began[0], time.process_time() - began[1]))
            print(json.dumps(times), flush=True)


def in_turns(sides: list[subprocess.Popen[str]], method: str, calls: Rows, size: int, cpu: bool) -> list[list[float]]:
    times: list[list[float]] = [[] for _ in sides]
    for start in range(0, len(calls), size):
        for side, own in zip(sides, times, strict=True):
            print(json.dumps([method, calls[start : start + size]]), file=side.stdin, flush=True)
            own += [pair[cpu] for pair in json.loads(side.stdout.readline() or sys.exit("A store has failed."))]
    return times


def compare(sources: list[Path], model: str, given: Rows, queries: list[str], cpu: bool) -> None:
    bulk, singles = given[len(given) // 11 :], given[: len(given) // 11]
    with ExitStack() as stack:
        sides = []
        for source in sources:
            # In the working folder: the temporary one may be in memory, where a sync costs nothing.
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=".benchmark-", dir=Path.cwd()))
            command = [sys.executable, "-c", "import compare, sys; compare.serve(*sys.argv[1:])", folder, model]
            variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (source, Path(__file__).parent)))}
            side = subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            sides.append(stack.enter_context(side))
        in_turns(sides, "remember", [{"text": "The first write loads the screens.", "subject": "other"}], 1, cpu)
        batches = [{"rows": bulk[start : start + ROWS_PER_BATCH]} for start in range(0, len(bulk), ROWS_PER_BATCH)]
        ours, theirs = (len(bulk) / sum(own) for own in in_turns(sides, "remember_many", batches, 1, cpu))
        print(f"| Bulk writes a second | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f} |")
        asked = [{"query": query, "subject": "one"} for query in queries]
        times = in_turns(sides, "recall", asked, CALLS_PER_ROUND, cpu)
        ours, theirs = (1000 * statistics.median(own) for own in times)
        print(f"| Median recall among {len(bulk):,}, ms | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f} |")
        ours, theirs = (len(own) / sum(own) for own in in_turns(sides, "remember", singles, CALLS_PER_ROUND, cpu))
        print(f"| Single writes a second | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f} |", flush=True)


def workloads(files: list[Path], count: int) -> Iterator[tuple[str, str, Rows, list[str]]]:
    """A title, the embedder's name, the rows and the queries."""
    made_up, asked = list(rows(count, "one")), count // 30
    yield "Made-up words", ReadyVectors.name, made_up, sentences(asked, WORDS_PER_QUERY)
    texts = english_sentences(count, WORDS_PER_ENTRY)
    english = [row | {"text": text} for row, text in zip(made_up, texts, strict=True)]
    yield "English words", DEFAULT_MODEL, english, english_sentences(asked, WORDS_PER_QUERY)
    for file in files:
        lines = map(json.loads, file.read_text(encoding="utf-8").splitlines()[:count])
        own = [{name: line.get(name) for name in ("text", "speaker", "conversation", "at")} for line in lines]
        queries = [" ".join(row["text"].split()[:WORDS_PER_QUERY])[:100] for row in own[:asked]]
        yield file.parent.name, DEFAULT_MODEL, [row | {"subject": "one"} for row in own], queries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the folder src of the other checkout")
    parser.add_argument("--texts", type=Path, nargs="+", default=[], help="files of rows in the import format")
    parser.add_argument("--entries", type=int, default=10_000)
    parser.add_argument("--cpu", action="store_true", help="compare processor time, which suits a busy machine")
    asked = parser.parse_args()
    if not (asked.other / "memwarden" / "__init__.py").is_file():
        parser.error(f"{asked.other} has no package memwarden. Give the folder src of a checkout.")
    sources = [Path(__file__).parents[1] / "src", asked.other.absolute()]
    print("| | This checkout | The other | Times as fast |\n|---|---|---|---|")
    for title, *workload in workloads(asked.texts, asked.entries + asked.entries // 10):
        print(f"| **{title}** | | | |")
        compare(sources, *workload, asked.cpu)


if __name__ == "__main__":
    main()
