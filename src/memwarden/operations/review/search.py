"""A reviewer's search. It decrypts entries from the newest back, a bounded number in a call, and so needs no index."""

from __future__ import annotations

import base64
import functools
import json
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import Stemmer

from memwarden.contract.views import View
from memwarden.crypto.encryption import DecryptionError
from memwarden.engine import reader, recheck
from memwarden.engine.reader import Visible
from memwarden.engine.transaction import PrivilegedCall, Transaction
from memwarden.model import limits
from memwarden.model.endings import endings_of
from memwarden.model.entry import Entry
from memwarden.model.enums import Origin, State
from memwarden.model.errors import IntegrityError, InvalidInput
from memwarden.model.names import spelling, words_of
from memwarden.model.review import Matches, SearchState
from memwarden.model.sources import Sources
from memwarden.operations.review.trace import record_reading
from memwarden.storage.database import NO_LIMIT
from memwarden.storage.tables import blocked_sources, entries, latest_rows
from memwarden.storage.tables.entries import Row
from memwarden.storage.tables.keyring import Name

EXAMINED_ROWS = 10_000  # in one call
PAGE_ENTRIES = 1_000  # the most that one call returns
WORDS = 32
_POSITION = struct.Struct(">q")
_STORED_STATES = {
    None: (State.ACTIVE, State.CANDIDATE),
    SearchState.ACTIVE: (State.ACTIVE,),
    SearchState.REPLACED: (State.ACTIVE,),
    SearchState.CANDIDATE: (State.CANDIDATE,),
    SearchState.ARCHIVED: (State.ARCHIVED,),
}


class Query(NamedTuple):
    words: Sequence[str]  # as `words_of` gives them
    subject: str | None
    sources: Sources | None
    origin: Origin | None
    state: SearchState | None
    since: int
    until: int


def _finder(word: str) -> Callable[[str], bool]:
    """A word matches those that begin with it, and its other English forms. Scripts without spaces match anywhere."""
    if not word.isascii():
        return lambda text: word in text
    stem = Stemmer.Stemmer("english").stemWord
    root = stem(word)
    start = root[: max(3, len(root) - 1)]  # a stem may end otherwise than its words: "polici"
    similar = re.compile(rf"(?<![a-z0-9])(?:{re.escape(start)}|{re.escape(word)})[a-z0-9]*")
    return lambda text: any(own.startswith(word) or stem(own) == root for own in similar.findall(text))


def _searched_text(found: Visible) -> str:
    content, said = found.content, found.statement
    metadata = json.dumps(content.metadata, ensure_ascii=False) if content.metadata else None
    parts = content.text, content.speaker, *content.tags, metadata, said.attribute, said.value
    return " ".join(words_of(" ".join(str(part) for part in parts if part is not None)))


def _has_state(tx: Transaction, found: Visible, state: SearchState | None) -> bool:
    if state not in (SearchState.ACTIVE, SearchState.REPLACED):
        return True
    replaced = found.label.superseded or endings_of(found.row.marks).ended_at <= tx.now
    return replaced == (state is SearchState.REPLACED)


def _rows(tx: Transaction, query: Query, before: int) -> list[Row]:
    among: dict[str, Sequence[object]] = {"state": [state.value for state in _STORED_STATES[query.state]]}
    if query.origin:
        among["origin"] = [query.origin.value]
    if query.subject:
        wanted = spelling(query.subject)
        alike = (name for name in tx.db.keyring.names(Name.SUBJECT) if spelling(name) == wanted)
        among["subject"] = [tx.db.keyring.find(Name.SUBJECT, name) for name in alike]
    return latest_rows.before(tx.db, before, EXAMINED_ROWS, among, query.since, query.until)


def _matching(tx: Transaction, query: Query, rows: list[Row]) -> Iterator[tuple[Row, Entry | None]]:
    """Each row that matches with its entry, and each that is damaged without one."""
    view = View.ARCHIVE if query.state is SearchState.ARCHIVED else View.REVIEWER
    finders = [_finder(word) for word in query.words]
    if sources := query.sources:
        includes = functools.cache(
            lambda token: blocked_sources.include(tx.db, sources, tx.db.keyring.known_name(token))
        )
        rows = [row for row in rows if includes(row.source)]
    for start in range(0, len(rows), limits.PAGE_ROWS):
        page = entries.fetch_many(tx.db, [row.id for row in rows[start : start + limits.PAGE_ROWS]])
        for encrypted in sorted(page, key=lambda encrypted: -entries.written_order(encrypted.row)):
            try:
                found = reader.read(tx, encrypted, view)
                if found and _has_state(tx, found, query.state):
                    text = _searched_text(found) if finders else ""
                    if all(finds(text) for finds in finders):
                        yield found.row, found.entry()
            except IntegrityError:  # counted in Matches.damaged
                yield encrypted.row, None


def search(call: PrivilegedCall, query: Query, limit: int, cursor: str | None) -> Matches:
    # The cursor is encrypted, since a row's number would tell how many entries are above the reviewer's clearance.
    cipher, context = call.runtime.storage.keys.journal, (call.runtime.storage.keys.store_id, "search", call.tenant)
    try:
        [before] = _POSITION.unpack(cipher.decrypt(base64.urlsafe_b64decode(cursor), context)) if cursor else [NO_LIMIT]
    except (ValueError, DecryptionError):
        raise InvalidInput("cursor: is not the cursor of an earlier search. Leave it out to start again.") from None

    def look(tx: Transaction) -> Matches:
        rows, found, damaged = _rows(tx, query, before), list[Entry](), 0
        rest = rows[-1].seq if len(rows) == EXAMINED_ROWS else None
        for row, entry in _matching(tx, query, rows):
            if len(found) == limit:
                rest = row.seq + 1
                break
            found += [entry] if entry else []
            damaged += entry is None
        following = None if rest is None else base64.urlsafe_b64encode(cipher.encrypt(_POSITION.pack(rest), context))
        return Matches(entries=found, cursor=following.decode() if following else None, damaged=damaged)

    return recheck.recorded(
        call, look, lambda found: found.entries, lambda tx, found: record_reading(tx, found.entries)
    )
