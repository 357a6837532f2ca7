"""memwarden and four ungoverned stores behind one interface, each in its best ordinary layout."""

from __future__ import annotations

import os
import sqlite3
import uuid
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from memwarden import Principal, Store
from memwarden.assurance.maqs import adapters
from memwarden.operations.admin.init import initialise

HITS = 10


class Note(NamedTuple):
    id: str
    speaker: str
    text: str
    conversation: str
    at: str | None = None

    @property
    def spoken(self) -> str:
        return f"{self.speaker}: {self.text}" if self.speaker else self.text


class Memwarden:
    """A tenant for each scope, under the multi-tenant profile as `init` writes it."""

    name = "memwarden"
    syncs = True

    def __init__(self, folder: Path, embedder: Any) -> None:
        initialise(folder, "multi-tenant")
        self.opening(folder)
        self.store = Store.open(folder, embedder=embedder)
        self.version = version("memwarden")
        self._handles: dict[str, Any] = {}
        self._ids: dict[str, str] = {}

    def opening(self, folder: Path) -> None:
        """A subclass can change the new store here."""

    def _memory(self, scope: str) -> Any:
        if scope not in self._handles:
            self._handles[scope] = self.store.memory(Principal("benchmark", roles=["runtime"], tenant=scope))
        return self._handles[scope]

    @staticmethod
    def _row(note: Note) -> dict[str, Any]:
        return {"subject": "one", "speaker": note.speaker, "conversation": note.conversation, "at": note.at}

    def write(self, scope: str, note: Note) -> None:
        self._memory(scope).remember(note.text, **self._row(note))

    def write_many(self, scope: str, notes: Sequence[Note]) -> None:
        stored = self._memory(scope).remember_many([self._row(note) | {"text": note.text} for note in notes])
        self._ids.update((entry.id, note.id) for entry, note in zip(stored, notes, strict=True))

    def settle(self, scope: str) -> None:
        pass

    def search(self, scope: str, query: str) -> list[str | None]:
        return [self._ids.get(hit.entry.id) for hit in self._memory(scope).recall(query, subject="one").hits]

    def close(self) -> None:
        self.store.close()


class Mem0:
    """On its default vector store, with no LLM (infer=False). A batch is one list of messages."""

    name = "mem0"
    syncs = True

    def __init__(self, folder: Path, embedder: Any) -> None:
        self._own = adapters.Mem0(folder, embedder)
        self._own.embed = lambda text, memory_action=None: embedder.embed_query(text).tolist()
        self.close = self._own.close
        self.version = version("mem0ai")
        self._ids: dict[str, str] = {}

    def write(self, scope: str, note: Note) -> None:
        self._own.memory.add(note.spoken, user_id=scope, infer=False)

    def write_many(self, scope: str, notes: Sequence[Note]) -> None:
        messages = [{"role": "user", "content": note.spoken} for note in notes]
        stored = self._own.memory.add(messages, user_id=scope, infer=False)["results"]
        self._ids.update((result["id"], note.id) for result, note in zip(stored, notes, strict=True))

    def settle(self, scope: str) -> None:
        pass

    def search(self, scope: str, query: str) -> list[str | None]:
        found = self._own.memory.search(query, filters={"user_id": scope}, top_k=HITS)
        return [self._ids.get(hit["id"]) for hit in found["results"]]


class LangGraph:
    """SqliteStore with its vector index, a namespace for each scope, and a write-ahead log synced at each commit."""

    name = "LangGraph"
    syncs = True

    def __init__(self, folder: Path, embedder: Any) -> None:
        from langgraph.store.base import PutOp
        from langgraph.store.sqlite import SqliteStore

        connection = sqlite3.connect(folder / "store.db", check_same_thread=False, isolation_level=None)
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
        index = {
            "dims": embedder.dimensions,
            "embed": lambda texts: [vector.tolist() for vector in embedder.embed_documents(texts)],
            "text_fields": ["text"],
        }
        self._store, self._put, self.close = SqliteStore(connection, index=index), PutOp, connection.close
        self._store.setup()
        self.version = version("langgraph-checkpoint-sqlite")

    def write(self, scope: str, note: Note) -> None:
        self._store.put((scope,), note.id, {"text": note.spoken})

    def write_many(self, scope: str, notes: Sequence[Note]) -> None:
        self._store.batch([self._put((scope,), note.id, {"text": note.spoken}) for note in notes])

    def settle(self, scope: str) -> None:
        pass

    def search(self, scope: str, query: str) -> list[str | None]:
        return [item.key for item in self._store.search((scope,), query=query, limit=HITS)]


class Chroma:
    """A collection for each scope. Its search is approximate, and by vector only."""

    name = "Chroma"
    syncs = True

    def __init__(self, folder: Path, embedder: Any) -> None:
        import chromadb

        self._client = chromadb.PersistentClient(str(folder), chromadb.Settings(anonymized_telemetry=False))
        self._embedder, self.close, self.version = embedder, self._client.close, version("chromadb")
        self._collections: dict[str, Any] = {}

    def write(self, scope: str, note: Note) -> None:
        self.write_many(scope, [note])

    def write_many(self, scope: str, notes: Sequence[Note]) -> None:
        if scope not in self._collections:
            self._collections[scope] = self._client.create_collection(
                scope, embedding_function=None, configuration={"hnsw": {"space": "cosine"}}
            )
        texts = [note.spoken for note in notes]
        vectors = self._embedder.embed_documents(texts)
        self._collections[scope].add(ids=[note.id for note in notes], embeddings=vectors, documents=texts)

    def settle(self, scope: str) -> None:
        pass

    def search(self, scope: str, query: str) -> list[str | None]:
        found = self._collections[scope].query([self._embedder.embed_query(query)], n_results=HITS)
        return list(found["ids"][0])


class LanceDB:
    """A compacted table for each scope, with a full-text index and an exact vector scan, fused by rank."""

    name = "LanceDB hybrid"
    syncs = False

    def __init__(self, folder: Path, embedder: Any) -> None:
        os.environ.setdefault("LANCEDB_LOG", "error")
        import lancedb

        self._database, self._embedder, self.version = lancedb.connect(folder), embedder, version("lancedb")
        self._tables: dict[str, Any] = {}

    def write(self, scope: str, note: Note) -> None:
        self.write_many(scope, [note])

    def write_many(self, scope: str, notes: Sequence[Note]) -> None:
        import numpy
        import pyarrow

        texts = [note.spoken for note in notes]
        flat = numpy.concatenate(self._embedder.embed_documents(texts))
        vectors = pyarrow.FixedSizeListArray.from_arrays(flat, self._embedder.dimensions)
        rows = pyarrow.table({"id": [note.id for note in notes], "text": texts, "vector": vectors})
        if scope in self._tables:
            self._tables[scope].add(rows)
        else:
            self._tables[scope] = self._database.create_table(uuid.uuid4().hex, rows)

    def settle(self, scope: str) -> None:
        from lancedb.index import FTS

        self._tables[scope].optimize()
        texts = self._tables[scope].head(HITS)["text"].to_pylist()
        unspaced = 2 * sum(map(len, map(str.encode, texts))) > 3 * sum(map(len, texts))  # as Chinese is
        pairs = FTS(base_tokenizer="ngram", ngram_min_length=2, ngram_max_length=2)
        self._tables[scope].create_index("text", config=pairs if unspaced else FTS())

    def search(self, scope: str, query: str) -> list[str | None]:
        search = self._tables[scope].search(query_type="hybrid").vector(self._embedder.embed_query(query))
        search = search.text(query.replace('"', " "))
        found = search.distance_type("cosine").select(["id", "text"]).limit(HITS).to_arrow()
        return list(found["id"].to_pylist())

    def by_vector(self, scope: str, query: str) -> list[str | None]:
        search = self._tables[scope].search(self._embedder.embed_query(query)).distance_type("cosine")
        return list(search.limit(HITS).to_arrow()["id"].to_pylist())

    def by_keyword(self, scope: str, query: str) -> list[str | None]:
        words = query.replace('"', " ")  # quotation marks would ask for a phrase
        return list(self._tables[scope].search(words, query_type="fts").limit(HITS).to_arrow()["id"].to_pylist())

    def close(self) -> None:
        self._tables.clear()


ALL = (Memwarden, Mem0, LangGraph, Chroma, LanceDB)
