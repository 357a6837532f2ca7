"""Builds an entry's index record: the keywords, vectors and filter fields that the search index needs.

The record is stored as the part "material", encrypted under the entry's own key. It holds nothing from any other
entry's content, so destroying that key removes the entry from the index too.
"""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any, Protocol

import msgspec

from memwarden.model import limits
from memwarden.model.errors import Unavailable
from memwarden.model.pacing import give_way
from memwarden.model.statement import Statement, comparable
from memwarden.retrieval import chunking, dates, keywords, language, queries, text_features
from memwarden.retrieval.date_periods import Mention
from memwarden.retrieval.embedding import Embedder
from memwarden.screens.findings import Screen, redact


class Indexable(Protocol):
    text: str
    speaker: str | None
    tags: tuple[str, ...]
    metadata: dict[str, Any]
    statement: Statement | None

    @property
    def evidence_ids(self) -> list[str]: ...


class IndexedClaim(msgspec.Struct, array_like=True, gc=False):
    about: str  # `about`, `attribute` and `value` are normalised by `comparable`
    attribute: str
    value: str
    valid_from: int | None
    valid_until: int | None
    evidence: list[str]


class IndexRecord(msgspec.Struct, array_like=True, gc=False):
    """Stored as a MessagePack array, so the order of these fields is part of the stored format."""

    analyzer: int
    fingerprint: int  # equal for repeats
    speaker: str | None
    tags: tuple[str, ...]
    metadata: bytes  # MessagePack, opened only when a filter asks for it
    passages: list[tuple[int, int, int]]  # start, end, number of terms
    terms: bytes
    embedder: str | None
    vectors: bytes
    claim: IndexedClaim | None = None
    features: int = 0  # see text_features.py
    mentions: Sequence[Mention] = ()  # the times that it names


class Prepared(msgspec.Struct, frozen=True, gc=False):
    """An encoded index record, made ahead of the write so that no transaction waits for the embedder."""

    embedder: str | None
    record: bytes
    misfits: bool  # the text seems to be in a language that the embedder does not read


_encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(IndexRecord).decode


def _with_title(terms: bytes, title: bytes) -> bytes:
    """Each passage of a note is found by the words of its title. They do not count as repeats."""
    own = set(keywords.split_terms(terms))
    return terms + b"".join(term for term in dict.fromkeys(keywords.split_terms(title)) if term not in own)


class _Passages(msgspec.Struct, gc=False):
    texts: list[str]  # to embed
    spans: list[tuple[int, int, int]]
    terms: bytes


def _passages(item: Indexable, cuts: Sequence[chunking.Span], file: str | None) -> _Passages:
    prefix = f"{item.speaker}: " if item.speaker else ""
    title = keywords.text_terms(queries.index_title(item.metadata, file)) if item.metadata or file else b""
    texts, spans, found = [], [], []
    for start, end in cuts:
        text = prefix + item.text[start:end]
        terms = _with_title(keywords.text_terms(text), title) if title else keywords.text_terms(text)
        texts.append(text)
        found.append(terms)
        spans.append((start, end, len(terms) // keywords.TERM_BYTES))
        if start:
            give_way()
    return _Passages(texts, spans, b"".join(found))


def _record(item: Indexable, passages: _Passages, mentions: list[Mention]) -> IndexRecord:
    said, claim = item.statement, None
    same_when_repeated = f"{item.speaker or ''}\n{comparable(item.text)}".encode()
    if said:
        about, attribute, value = map(comparable, (said.about, said.attribute, said.value))
        claim = IndexedClaim(about, attribute, value, said.valid_from, said.valid_until, item.evidence_ids)
        same_when_repeated += f"\n{about}\n{attribute}\n{value}".encode()
    return IndexRecord(
        analyzer=keywords.ANALYZER,
        fingerprint=int.from_bytes(blake2b(same_when_repeated, digest_size=8).digest(), signed=True),
        speaker=item.speaker,
        tags=item.tags,
        metadata=_encode(item.metadata) if item.metadata else b"",
        passages=passages.spans,
        terms=passages.terms,
        embedder=None,
        vectors=b"",
        claim=claim,
        features=text_features.pack_features(item.text, passages.terms, names_a_date=bool(mentions)),
        mentions=mentions,
    )


def _describe(items: Sequence[Indexable], files: Sequence[str | None]) -> tuple[list[IndexRecord], list[_Passages]]:
    """The items' index records without vectors. Each step takes all of them, so its tables stay in the CPU's cache."""
    cuts = [chunking.passages(item.text) for item in items]
    passages = list(map(_passages, items, cuts, files))
    mentions = [dates.mentions(item.text) for item in items]
    return list(map(_record, items, passages, mentions)), passages


def _without_personal_data(texts: list[str]) -> list[str]:
    """Redact what is about to be embedded.

    The embedder may be someone else's service, and an address or a number adds no meaning to a vector.
    """
    from memwarden.screens.pii import is_possible
    from memwarden.screens.scan import scan

    return [redact(text, scan(text, [Screen.PERSONAL_DATA])) if is_possible(text) else text for text in texts]


def _add_vectors(records: list[IndexRecord], passages: list[_Passages], embedder: Embedder) -> None:
    texts = _without_personal_data([text for own in passages for text in own.texts])
    size = limits.EMBEDDING_BATCH_PASSAGES
    batches = [embedder.documents(texts[start : start + size]) for start in range(0, len(texts), size)]
    if len({batch.model for batch in batches}) > 1:
        raise Unavailable("the embedder returned vectors of different sizes")
    packed, start = b"".join(batch.vectors.tobytes() for batch in batches), 0
    model, dimensions = batches[0].model, batches[0].vectors.shape[1]
    for record in records:
        end = start + len(record.passages) * dimensions
        record.embedder, record.vectors, start = model, packed[start:end], end


def citing(record: IndexRecord, evidence: list[str]) -> bytes:
    """Encode the record with its claim's evidence replaced by these entry ids."""
    if record.claim:
        record.claim.evidence = evidence
    return _encode(record)


def prepare(
    items: Sequence[Indexable], embedder: Embedder | None, files: Sequence[str | None] = ()
) -> tuple[list[Prepared], Unavailable | None]:
    """Build an index record for each item. `files` names the file of each, for a note that states no title.

    If the embedder fails, the remaining items get keywords only, and the failure is returned with the records.
    """
    prepared: list[Prepared] = []
    failure: Unavailable | None = None
    for start in range(0, len(items), limits.EMBEDDING_BATCH_PASSAGES):
        give_way()
        group = items[start : start + limits.EMBEDDING_BATCH_PASSAGES]
        records, passages = _describe(group, files[start : start + len(group)] or [None] * len(group))
        if embedder and failure is None:
            try:
                _add_vectors(records, passages, embedder)
            except Unavailable as error:
                failure = error
        for record, item in zip(records, group, strict=True):
            misfits = bool(embedder and record.embedder and embedder.misfits(item.text))
            record.features |= text_features.UNREADABLE * misfits
            prepared.append(Prepared(record.embedder, _encode(record), misfits))
    return prepared, failure


def refreshed(old: IndexRecord, content: Indexable, file: str | None = None) -> bytes | None:
    """An earlier release's record as this one would make it, with the vectors that it has. None if it is current."""
    if old.analyzer >= keywords.ANALYZER:
        return None
    passages = _passages(content, [(start, end) for start, end, _ in old.passages], file)
    record = _record(content, passages, dates.mentions(content.text))
    record.embedder, record.vectors = old.embedder, old.vectors
    if language.reads_only_english(old.embedder) and language.is_not_english(content.text):
        record.features |= text_features.UNREADABLE
    return _encode(record)


def with_evidence(prepared: Prepared, evidence: list[str]) -> Prepared:
    return msgspec.structs.replace(prepared, record=citing(decode(prepared.record), evidence))
