"""memwarden beside mem0, LangGraph's SQLite store, Chroma and LanceDB, in one run and with the same vectors.

Usage: python benchmarks/peers.py [--locomo DIR] [--chart FILE.svg] [--fraction 0.1]

Needs the extra `benchmarks`, and a Python that loads SQLite extensions, such as Debian's. The stores take turns in
short rounds, so that a change in the machine's load meets all of them.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import sqlite3
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import contenders
import numpy as np
from contenders import Note
from numpy.typing import NDArray
from store import ENTRIES_PER_CONVERSATION, ROWS_PER_BATCH, WORDS_PER_ENTRY, WORDS_PER_QUERY, english_sentences, seconds

from memwarden.retrieval.local_model import DefaultModel

ROUNDS = 10
RECALL = "Median recall, {:,} in scope, ms"
TENANTS = "Median recall, {:,} tenants of {:,}, ms"
SINGLE = "Single writes a second"
BULK = "Bulk writes a second"
QUALITY = "Evidence recall@10, LoCoMo"
EMBEDDED = ", with embedding"
WARMING = " and Ada"

Figures = dict[str, dict[str, float]]  # by measure, then by store


class Vectors:
    """The default model's vectors. Each text is embedded once, ahead of the timing, unless `live` is set."""

    def __init__(self) -> None:
        self._model = DefaultModel().get()
        self.name, self.dimensions, self.live = self._model.name, self._model.dimensions, False
        self._made: dict[str, NDArray[np.float32]] = {}
        self.timing = False

    def embed_documents(self, texts: Sequence[str]) -> list[NDArray[np.float32]]:
        if new := list(texts) if self.live else [text for text in texts if text not in self._made]:
            if self.timing and not self.live:
                sys.exit("A store asked for a vector that was not made beforehand, so its time would be unfair.")
            self._made.update(zip(new, self._model.embed_documents(new), strict=True))
        return [self._made[text] for text in texts]

    def embed_query(self, text: str) -> NDArray[np.float32]:
        return self.embed_documents([text])[0]


class Writer:
    """Notes and queries, whose vectors are made at once."""

    def __init__(self, vectors: Vectors) -> None:
        self._vectors, self._numbers = vectors, itertools.count()

    def notes(self, count: int) -> list[Note]:
        notes = [
            Note(f"n{number}", ("Ada", "Ben")[number % 2], text, f"talk-{number // ENTRIES_PER_CONVERSATION}")
            for text, number in zip(english_sentences(count, WORDS_PER_ENTRY), self._numbers, strict=False)
        ]
        self._vectors.embed_documents([note.spoken for note in notes])
        return notes

    def queries(self, count: int) -> list[str]:
        queries = english_sentences(count, WORDS_PER_QUERY)
        self._vectors.embed_documents(queries + [query + WARMING for query in queries])
        return queries


@contextmanager
def opened(kinds: Sequence[type], vectors: Vectors) -> Iterator[list[Any]]:
    # In the working folder: the temporary one may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=Path.cwd()) as folder, ExitStack() as stack:
        os.environ["MEMWARDEN_HOME"] = str(Path(folder, "home"))
        stores = []
        for number, kind in enumerate(kinds):
            (own := Path(folder, str(number))).mkdir()
            stores.append(kind(own, vectors))
            stack.callback(stores[-1].close)
        yield stores


def in_turns(stores: list[Any], work: Callable[[Any], Callable[..., object]], calls: Sequence[tuple[Any, ...]]) -> Any:
    """Each store's seconds for each call."""
    times, size = defaultdict(list), -(-len(calls) // ROUNDS)
    for start, store in itertools.product(range(0, len(calls), size), stores):
        times[store.name] += [seconds(work(store), *arguments) for arguments in calls[start : start + size]]
    return times


def median_ms(stores: list[Any], asked: list[tuple[str, str]]) -> dict[str, float]:
    for store, (scope, query) in itertools.product(stores, dict(asked).items()):  # warms every scope
        if not store.search(scope, query + WARMING):
            sys.exit(f"{store.name} found nothing, so its time would mean nothing.")
    return {name: 1000 * statistics.median(own) for name, own in in_turns(stores, lambda s: s.search, asked).items()}


def single_rate(stores: list[Any], notes: list[Note]) -> dict[str, float]:
    times = in_turns(stores, lambda store: store.write, [("scope", note) for note in notes])
    return {name: len(own) / sum(own) for name, own in times.items()}


def bulk_rate(stores: list[Any], notes: list[Note]) -> dict[str, float]:
    batches = [("scope", notes[start : start + ROWS_PER_BATCH]) for start in range(0, len(notes), ROWS_PER_BATCH)]
    return {name: len(notes) / sum(own) for name, own in in_turns(stores, lambda s: s.write_many, batches).items()}


def one_scope(writer: Writer, vectors: Vectors, notes: list[Note]) -> Figures:
    count = len(notes)
    asked = [("scope", query) for query in writer.queries(count // 50)]
    singles, more_singles, more = (writer.notes(count // part) for part in (10, 50, 10))
    with opened(contenders.ALL, vectors) as stores:
        print("; ".join(f"{store.name} {store.version}" + " (no sync)" * (not store.syncs) for store in stores))
        vectors.timing = True
        figures = {BULK: bulk_rate(stores, notes)}
        for store in stores:
            store.settle("scope")
        figures[RECALL.format(count)] = median_ms(stores, asked)
        vectors.live = True
        figures[RECALL.format(count) + EMBEDDED] = median_ms(stores, asked[: len(asked) // 2])
        vectors.live = False
        figures[SINGLE] = single_rate(stores, singles)
        vectors.live = True
        figures[SINGLE + EMBEDDED] = single_rate(stores, more_singles)
        figures[BULK + EMBEDDED] = bulk_rate(stores, more)
        vectors.live = vectors.timing = False
    return figures


def many_tenants(writer: Writer, vectors: Vectors, notes: list[Note], tenants: int) -> Figures:
    """Without mem0, whose default store reads every tenant's entries for each search."""
    scopes, size = [f"tenant-{number:03}" for number in range(tenants)], len(notes) // 10
    asked = list(zip(itertools.cycle(scopes), writer.queries(10 * tenants)))
    with opened([kind for kind in contenders.ALL if kind is not contenders.Mem0], vectors) as stores:
        for (number, scope), store in itertools.product(enumerate(scopes), stores):
            store.write_many(scope, notes[number % 10 * size :][:size])
            store.settle(scope)
        vectors.timing = True
        figures = {TENANTS.format(tenants, size): median_ms(stores, asked)}
        vectors.live = True
        figures[TENANTS.format(tenants, size) + EMBEDDED] = median_ms(stores, asked[: 3 * tenants])
        vectors.live = vectors.timing = False
    return figures


def locomo(folder: Path, vectors: Vectors) -> Figures:
    """Each dialogue has stores of its own."""
    turns, questions = (
        [json.loads(line) for line in (folder / name).read_text(encoding="utf-8").splitlines()]
        for name in ("memories.jsonl", "questions.jsonl")
    )
    shares = defaultdict(list)
    for scope in dict.fromkeys(turn["subject"] for turn in turns):
        own = [turn for turn in turns if turn["subject"] == scope]
        notes = [Note(*(turn[name] for name in ("key", "speaker", "text", "conversation", "at"))) for turn in own]
        with opened(contenders.ALL, vectors) as stores:
            for store in stores:
                store.write_many(scope, notes)
                store.settle(scope)
                for question in (question for question in questions if question["subject"] == scope):
                    expected = set(question["expected"])
                    shares[store.name].append(
                        len(expected & set(store.search(scope, question["query"]))) / len(expected)
                    )
    return {QUALITY: {name: statistics.fmean(own) for name, own in shares.items()}}


def shown(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def show(figures: Figures) -> Figures:
    for measure, by_store in figures.items():
        print(f"| {measure} | {' | '.join(shown(by_store.get(kind.name)) for kind in contenders.ALL)} |", flush=True)
    return figures


def draw(figures: Figures, file: Path) -> None:
    import matplotlib

    matplotlib.use("svg")
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "memwarden", "font.size": 9})
    drawn = {measure: own for measure, own in figures.items() if not measure.endswith(EMBEDDED)}
    figure, panels = pyplot.subplots(len(drawn), figsize=(7, 1.45 * len(drawn)), layout="constrained")
    for panel, (measure, own) in zip(panels, drawn.items(), strict=True):
        colours = ["#1f6feb" if name == "memwarden" else "#9aa4af" for name in own]
        panel.bar_label(panel.barh(list(own), list(own.values()), color=colours), map(shown, own.values()), padding=3)
        panel.set_title(f"{measure} ({'less' if measure.endswith('ms') else 'more'} is better)", loc="left")
        panel.invert_yaxis()
        panel.set_xticks([])
        panel.margins(x=0.1)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(file, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--locomo", type=Path, help="a folder with memories.jsonl and questions.jsonl")
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--fraction", type=float, default=1, help="of the entries and tenants, for a quick look")
    asked = parser.parse_args()
    if not hasattr(sqlite3.Connection, "enable_load_extension"):
        sys.exit("LangGraph's store needs a Python that loads SQLite extensions, such as Debian's.")
    os.environ.update(LANGSMITH_TRACING="false", ANONYMIZED_TELEMETRY="False", HF_HUB_DISABLE_TELEMETRY="1")
    writer = Writer(vectors := Vectors())
    notes = writer.notes(int(10_000 * asked.fraction))
    figures = one_scope(writer, vectors, notes)
    print(f"| | {' | '.join(kind.name for kind in contenders.ALL)} |\n|{'---|' * (1 + len(contenders.ALL))}")
    figures = show(figures) | show(many_tenants(writer, vectors, notes, int(100 * asked.fraction)))
    if asked.locomo:
        figures |= show(locomo(asked.locomo, vectors))
    if asked.chart:
        draw(figures, asked.chart)


if __name__ == "__main__":
    main()
