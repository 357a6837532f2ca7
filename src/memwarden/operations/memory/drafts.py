"""Turns what a caller hands over (rows or a document) into drafts."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

from memwarden.model import limits
from memwarden.model.draft import Draft, parse_draft
from memwarden.model.errors import InvalidInput
from memwarden.model.pacing import paced

Placed = tuple[str, Draft]  # with its place, for errors


class ContentKeys:
    """Keys from a draft's content, and from how many equal drafts came before it."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._seen: Counter[bytes] = Counter()

    def give(self, draft: Draft) -> None:
        digest = draft.digest()
        same = sha256(digest + repr(draft.subject).encode()).digest()
        self._seen[same] += 1
        draft.key, draft.key_is_derived = f"{self._prefix}-{digest.hex()[:32]}-{self._seen[same]}", True


def numbered(given: object, field: str) -> Iterator[tuple[str, object]]:
    single = isinstance(given, str | bytes | Mapping) or getattr(given, "ndim", None) == 0  # as NumPy has them
    if single or not isinstance(given, Iterable):
        raise InvalidInput(f"{field}: expected a list of dicts, got {type(given).__name__}.")
    items = list(itertools.islice(given, limits.BATCH_ROWS + 1))
    if len(items) > limits.BATCH_ROWS:
        raise InvalidInput(f"{field}: too many; the limit is {limits.BATCH_ROWS:,} a call.")
    return ((f"{field}[{number}]", item) for number, item in enumerate(items))


def parsed(rows: Iterable[tuple[str, object]], field: str) -> list[Placed]:
    drafts, size = [], 0
    for place, row in paced(rows):
        try:
            drafts.append((place, draft := parse_draft(row)))
        except InvalidInput as error:
            raise InvalidInput(f"{place}: {error}") from None
        size += len(draft.text)
        if size > limits.BATCH_CHARS:
            raise InvalidInput(f"{field}: too much text; the limit is {limits.BATCH_CHARS:,} characters a call.")
    return drafts


def from_rows(rows: object) -> list[Placed]:
    return parsed(numbered(rows, "rows"), "rows")


def from_document(path: Path, shared: Mapping[str, Any]) -> list[Placed]:
    from memwarden.ingest.documents import read_document  # its libraries are an extra

    document = read_document(path)
    common = {**shared, "origin": "file", "source": shared["source"] or path.name}
    rows = [
        (f"page {number}", common | {"text": text, "metadata": {"page": number, "document": document.metadata}})
        for number, text in enumerate(document.pages, 1)
        if text.strip()
    ]
    if not rows:
        raise InvalidInput(f"{path} holds no text that could be read.")
    drafts, keys = parsed(rows, "path"), ContentKeys("page")
    for _, draft in drafts:
        keys.give(draft)
    return drafts
