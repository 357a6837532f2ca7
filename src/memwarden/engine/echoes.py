"""Recognises recalled text that comes back, so that it gains no trust, corroboration or life."""

from __future__ import annotations

import functools
import json

from memwarden.contract.views import View
from memwarden.engine import reader, short_ids
from memwarden.engine.transaction import Call, Transaction
from memwarden.model.draft import Draft
from memwarden.model.entry import Entry
from memwarden.model.enums import SHARED, Origin
from memwarden.model.label import Label
from memwarden.retrieval import compact_echoes, prompt_block

_ITEM = "<entry id="
_EMPTY: tuple[object, ...] = ("", [], {})


def _may_quote(text: str) -> bool:
    return _ITEM in text or ("[" in text and compact_echoes.HEAD.search(text) is not None)


def is_possible(call: Call, text: str) -> bool:
    return _may_quote(text) or call.runtime.shown.find(call.principal, text) is not None


def _visible_entry(tx: Transaction, entry_id: str) -> Entry | None:
    found = reader.read_id(tx, entry_id, View.HISTORY)
    return found.entry() if found else None


def without_blocks(tx: Transaction, text: str) -> tuple[str, Entry | None]:
    """What is new in the text, and the first entry that it repeats. Only what the caller may see is recognised."""
    if not _may_quote(text):
        return text, None
    find = functools.cache(functools.partial(_visible_entry, tx))
    whole_ids = short_ids.matching(tx, compact_echoes.short_ids(text))
    echoed: list[Entry] = []

    def find_short(short_id: str) -> list[Entry]:
        return [entry for entry_id in whole_ids.get(short_id, ()) if (entry := find(entry_id))]

    def stripped(value: object) -> object:
        if isinstance(value, dict):
            return {name: rest for name, inner in value.items() if (rest := stripped(inner)) not in _EMPTY}
        if isinstance(value, list):
            return [rest for inner in value if (rest := stripped(inner)) not in _EMPTY]
        if not isinstance(value, str):
            return value
        rest, first = prompt_block.strip(value, find)
        rest, first_compact = compact_echoes.strip(rest, find_short)
        echoed.extend(filter(None, (first, first_compact)))
        return rest

    try:  # a tool's result often wraps the block in JSON
        left = stripped(json.loads(text))
        rest = "" if left in _EMPTY else left if isinstance(left, str) else json.dumps(left, ensure_ascii=False)
        rest.encode()
    except (ValueError, RecursionError):
        rest = str(stripped(text))
    return (rest, echoed[0]) if echoed else (text, None)


def holds_an_item(text: str) -> bool:
    """Such a text repeats an entry that has gone or is hidden, or it forges one."""
    return (_ITEM in text and prompt_block.has_item(text)) or compact_echoes.has_item(text)


def repeated_hit(tx: Transaction, label: Label, draft: Draft) -> Entry | None:
    """The entry whose whole text a model is handing back, if this process has lately recalled it to the caller."""
    own_key = draft.key and not draft.key_is_derived
    if draft.origin is not Origin.AGENT or own_key or draft.tags or draft.metadata or draft.ttl:
        return None
    entry_id = tx.call.runtime.shown.find(tx.principal, draft.text)
    entry = _visible_entry(tx, entry_id) if entry_id else None
    if entry is None or entry.superseded_by or entry.text != draft.text.strip():
        return None
    same = draft.class_id in (None, entry.class_id) and draft.classification in (None, entry.classification)
    return (
        entry
        if same and draft.scope.to_dict() in ({}, entry.scope) and entry.subject in (label.subject, SHARED)
        else None
    )
