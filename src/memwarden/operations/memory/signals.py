"""Notes on entries what retention rules count from: an event, or an access."""

from __future__ import annotations

from collections.abc import Iterable

from memwarden.contract import retention
from memwarden.contract.decisions import decide_signal, subject_for
from memwarden.engine.transaction import Transaction
from memwarden.model.enums import ANY, LIVE, EventName, Subject
from memwarden.policy.policy import Action
from memwarden.policy.retention import Rule
from memwarden.storage.tables import entries, expiry
from memwarden.storage.tables.entries import Row
from memwarden.storage.tables.keyring import Name


def _rules(tx: Transaction, row: Row) -> list[Rule]:
    policy = expiry.for_subject(tx.db, tx.policy, row)
    return list(retention.matching(policy, expiry.facts_of(tx.db, row)))


def signal(tx: Transaction, event: str, asked: Subject | None, conversation: str | None) -> None:
    """It reaches entries that the caller cannot see too, so it tells the caller nothing."""
    from memwarden.engine import writer

    db, mark = tx.db, f"event:{event}"
    tx.authorise(Action.MUTATE)
    everyone = conversation is not None and not (asked or tx.principal.subject)
    subject = tx.call.subject = ANY if everyone else subject_for(tx.policy, tx.principal, asked, Action.RECALL)
    rule = tx.authorise(Action.MUTATE, subject)
    equal = {} if subject is ANY else {"subject": entries.subject_token(db, subject)}
    if conversation is not None:
        equal["conversation"] = db.keyring.find(Name.CONVERSATION, conversation) or b""
    rows = [
        row
        for row in entries.rows_where(db, **equal)
        if row.state in LIVE
        and entries.has_valid_mac(db, row)
        and mark not in expiry.marks_of(row.marks)
        and any(candidate.mark == mark for candidate in _rules(tx, row))
        and decide_signal(expiry.for_subject(db, tx.policy, row), tx.principal, row.class_id).allowed
    ]
    writer.mark(tx, rows, mark)
    db.count("signals_without_effect", not rows)
    ids = [row.id for row in rows]
    tx.record(EventName.SIGNAL, rule=rule, subject=subject, entries=ids, details={"event": event})


def accessed(tx: Transaction, ids: Iterable[str]) -> None:
    """Only entries whose rules read it are written to, so that other reads leave the index as it is."""
    if tx.policy.tracks_access and tx.call.counts_as_use:
        from memwarden.engine import writer

        rows = (row for entry_id in ids if (row := entries.fetch_row(tx.db, entry_id)))
        tracked = (
            row for row in rows if any(rule.trigger in ("last_accessed_at", "capacity") for rule in _rules(tx, row))
        )
        writer.note_access(tx, tracked)
