"""Places, releases and exports legal holds."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from memwarden.contract.provenance import class_named
from memwarden.contract.retention import can_be_held
from memwarden.contract.views import View
from memwarden.engine import reader, recheck
from memwarden.engine.purge import ended, holds_on, minimum_on
from memwarden.engine.transaction import EntryNotVisible, PrivilegedCall, Transaction
from memwarden.model.enums import EventName, State
from memwarden.model.errors import InvalidInput, WriteConflict
from memwarden.model.ids import new_id
from memwarden.model.privacy import BY_SERVICE, Hold, HoldExport
from memwarden.model.times import rfc3339, to_datetime
from memwarden.operations.privacy.similar_names import similar_to
from memwarden.operations.retention import erasure, steps
from memwarden.storage.tables import blocked_sources, due_dates, entries, holds_and_restrictions
from memwarden.storage.tables.entries import Row
from memwarden.storage.tables.holds_and_restrictions import Order
from memwarden.storage.tables.journal import HoldOrRestriction

_RULE = "handle:privacy"


def described(tx: Transaction, order: HoldOrRestriction, end: HoldOrRestriction | None = None) -> Hold:
    terms = order.terms
    narrow = "entry" in terms or "class_id" in terms
    return Hold(
        id=order.id,
        case=order.case,
        reason=order.reason,
        by=order.by,
        at=to_datetime(order.at),
        selectors={name: rfc3339(to_datetime(v)) if name in ("since", "until") else v for name, v in terms.items()},
        exempt_classes=[] if narrow else [name for name in tx.policy.classes if not can_be_held(tx.policy, name)],
        released_at=to_datetime(end.at) if end else None,
        released_by=end.by if end else None,
        release_reason=end.reason if end else None,
    )


def place(tx: Transaction, case: str, reason: str, terms: dict[str, Any]) -> Hold:
    db, classes = tx.db, [class_named(tx.policy, terms["class_id"]).id] if "class_id" in terms else []
    if "entry" in terms:
        row = entries.fetch_row(db, terms["entry"])
        if row is None or row.state == State.PURGED:
            raise EntryNotVisible("entry")
        classes.append(row.class_id)
    for name in classes:
        if not can_be_held(tx.policy, name):
            raise InvalidInput(f"Class '{name}' cannot be held: its retention rule has legal_hold_overrides: false.")
    if "source" in terms and (names := blocked_sources.stored_as(db, terms["source"])) and terms["source"] not in names:
        terms = terms | {"source": names[0]}  # the journal need not keep what a screen has taken out
    order = HoldOrRestriction(tx.now, db.tenant, new_id(), "hold", tx.principal.id, reason, terms, case)
    similar = similar_to(db, terms["subject"]) if "subject" in terms else []
    holds_and_restrictions.append(db, order)
    _record(tx, EventName.HOLD, order, case=case, reason=reason)
    return replace(described(tx, order), similar_subjects=similar)


def _record(tx: Transaction, name: EventName, order: HoldOrRestriction, **texts: str) -> None:
    """The texts go with the details of the hold's subject, so that their erasure reaches them."""
    erased, row = erasure.outlasts_subject(tx.db, order), entries.fetch_row(tx.db, order.terms.get("entry", ""))
    subject = None if erased else order.terms.get("subject") or tx.db.keyring.known_name(row.subject if row else None)
    details = {} if erased else tx.free_text(**texts)
    tx.record(name, rule=_RULE, subject=subject, facts={"hold": order.id}, details=details)


def _order(tx: Transaction, order_id: str, kind: str) -> Order:
    found = holds_and_restrictions.find(tx.db, order_id)
    if found is None or found.placed.kind != kind:
        raise EntryNotVisible("id")
    return found


def standing_order(tx: Transaction, order_id: str, kind: str) -> HoldOrRestriction:
    order, ended_by = _order(tx, order_id, kind)
    if ended_by:
        raise WriteConflict(f"id: the {kind} has been ended already.")
    return order


def order_to_end(tx: Transaction, order_id: str, kind: str) -> HoldOrRestriction:
    order = standing_order(tx, order_id, kind)
    if order.by == BY_SERVICE:
        raise InvalidInput(f"id: the {kind} came from the service. End it there, then run `memwarden sync`.")
    return order


def release(tx: Transaction, hold_id: str, reason: str) -> Hold:
    return end(tx, order_to_end(tx, hold_id, "hold"), tx.principal.id, reason)


def end(tx: Transaction, order: HoldOrRestriction, by: str, reason: str) -> Hold:
    db = tx.db
    due_dates.wake_those_on_hold(db, tx.now)
    holds_and_restrictions.append(db, HoldOrRestriction(tx.now, db.tenant, order.id, "end", by, reason))
    _record(tx, EventName.RELEASE, order, reason=reason)
    erasure.forget_wording(tx, order)
    return described(tx, *_order(tx, order.id, order.kind))


def preview_release(call: PrivilegedCall, hold_id: str) -> int:
    """How many entries nothing but this hold keeps from being destroyed."""
    call.note(EventName.INSPECT)
    with call.read() as tx:
        db, policy, order = tx.db, tx.policy, order_to_end(tx, hold_id, "hold")

        def would_go(row: Row) -> bool:
            if holds_on(db, policy, row, tx.now) != [order.id] or not entries.has_valid_mac(db, row):
                return False
            is_due = steps.next_step(db, policy, row, tx.now).action not in (None, "archive")
            return is_due and not minimum_on(db, policy, ended(db, policy, row, tx.now), tx.now)

        return sum(would_go(row) for row in entries.rows_where(db) if row.state != State.PURGED)


def export(call: PrivilegedCall, hold_id: str) -> HoldExport:
    def look(tx: Transaction) -> tuple[HoldExport, list[Row]]:
        order = standing_order(tx, hold_id, "hold")
        rows = [row for row in entries.rows_where(tx.db) if row.state != State.PURGED]
        rows = [row for row in rows if holds_on(tx.db, tx.policy, row, tx.now, [order])]
        found, unreadable = reader.read_rows(tx, rows, View.LEGAL_HOLD)
        result = HoldExport(hold=described(tx, order), at=to_datetime(tx.now), entries=found, unreadable=unreadable)
        return result, rows

    def record(tx: Transaction, found: tuple[HoldExport, list[Row]]) -> None:
        tx.record_rows(EventName.EXPORT, found[1], rule=_RULE, facts={"hold": hold_id})

    return recheck.recorded(call, look, lambda found: found[0].entries, record)[0]
