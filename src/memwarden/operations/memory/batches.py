"""Stores many entries in one call: rows, the parts of chat messages, or the pages of a document."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from memwarden.contract.decisions import subject_for
from memwarden.engine.transaction import Call, Transaction
from memwarden.engine.write_plan import with_location, write_key
from memwarden.ingest.message_envelope import Fallback
from memwarden.model.entry import Entry
from memwarden.operations.memory import drafts, remember
from memwarden.operations.memory.message_drafts import Batch, MessageDraft
from memwarden.policy.policy import Action


def store(call: Call, placed: list[drafts.Placed], batch_key: str | None) -> list[Entry]:
    """Store all of the drafts or none. With `batch_key`, a draft without an idempotency key gets one made from it."""
    if batch_key is not None:
        for number, (_, draft) in enumerate(placed):
            draft.key = draft.key or f"{batch_key}#{number}"
    results = remember.remember(call, [draft for _, draft in placed], lambda number: placed[number][0])
    return [written.entry for written in results]


def count_fallbacks(call: Call, fallbacks: Mapping[Fallback, int]) -> None:
    def count(tx: Transaction) -> None:
        for fallback, times in fallbacks.items():
            tx.db.count(fallback.name, times)

    if fallbacks:
        call.write(count)


def _was_stored_apart(tx: Transaction, draft: MessageDraft) -> bool:
    """Whether one of a joined draft's blocks has an entry or a tombstone of its own."""
    subject = subject_for(tx.policy, tx.principal, draft.subject, Action.WRITE)

    def is_known(asked: MessageDraft) -> bool:
        key = write_key(tx.principal, subject, asked)
        return bool(key and tx.db.keyring.entry_for(key))

    others = [block for block in draft.blocks if block.key != draft.key]
    is_stored_joined = len(others) == len(draft.blocks) and is_known(draft)
    return not is_stored_joined and any(map(is_known, others))


def store_messages(call: Call, batch: Batch) -> list[Entry]:
    apart = set()
    if joined := [(number, *item) for number, item in enumerate(batch.placed) if item[1].key and item[1].blocks]:
        with call.read() as tx:
            tx.authorise(Action.WRITE)
            for number, place, draft in joined:
                with with_location(place):
                    apart |= {number} if _was_stored_apart(tx, draft) else set()
    placed: list[drafts.Placed] = [
        (place, stored)
        for number, (place, draft) in enumerate(batch.placed)
        for stored in (draft.blocks if number in apart else [draft])
    ]
    entries = store(call, placed, None)
    for fallback in batch.fallbacks:
        call.runtime.warn_once(fallback.value)
    count_fallbacks(call, batch.fallbacks)
    return entries


def store_document(new_call: Callable[[], Call], file: Path, shared: Mapping[str, Any]) -> list[Entry]:
    """`shared` has the arguments of `remember` that every page gets. Reading can take minutes, so no call is open."""
    with new_call() as call, call.read() as tx:
        tx.authorise(Action.WRITE)  # before the file is read
    pages = drafts.from_document(file, shared)
    with new_call() as call:
        return store(call, pages, None)
