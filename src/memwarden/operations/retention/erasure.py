"""Erases a subject or a whole tenant, and knows how far each erasure has come."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import msgspec

from memwarden.contract.erasure import Progress, deadline, is_answered
from memwarden.engine import endings, purge, tombstones
from memwarden.engine.transaction import Transaction
from memwarden.model.enums import EventName, State
from memwarden.model.names import MASK, Names
from memwarden.model.times import NEVER
from memwarden.operations.retention import replica_leases
from memwarden.storage.tables import deletion, entries, holds_and_restrictions, journal, replicas, requests
from memwarden.storage.tables.entries import SHARED_TOKEN, Row
from memwarden.storage.tables.keyring import Name
from memwarden.storage.tables.replicas import Replica
from memwarden.storage.tables.requests import Request
from memwarden.storage.tenant import TenantDb


def _rows(db: TenantDb, token: bytes | None) -> list[Row]:
    return entries.rows_where(db) if token is None else entries.rows_where(db, subject=token)


def erase(tx: Transaction, request: Request, *, relayed: bool = False) -> list[str]:
    """Returns the ids that were purged. A request without a token is for everyone; a `relayed` one came by sync."""
    db = tx.db
    rows = _rows(db, request.token)
    erasure = journal.Erasure(request.id, request.token, db.change, request.at, request.due_at or NEVER)
    replicas.drop_copies(db, [row.id for row in rows] if relayed else ())
    total, purged = tombstones.erase(tx, rows, erasure, db.change if relayed else None)
    requests.save(db, msgspec.structs.replace(request, total=total))
    settle(tx, about=request.token)
    return [row.id for row in purged]


def replay(db: TenantDb, record: journal.Forgotten, erasure: journal.Erasure) -> list[str]:
    """An older database may also hold entries of the subject that had been purged before the erasure."""
    named = set(record.entries)

    def erased(row: Row) -> bool:
        return (row.id in named and record.covers(row.seq)) or (
            row.seq <= erasure.change and row.created_at <= record.at
        )

    rows = [row for row in _rows(db, erasure.token) if erased(row) and erasure.id not in (row.marks or "")]
    tombstones.erase_again(db, rows, erasure.id, record.at)
    request = requests.fetch(db, erasure.id)
    if rows or request is None:
        fields = {"token": erasure.token, "due_at": erasure.due_at, "total": len(record.entries)}
        request = request or Request(erasure.id, "erase", "memwarden", erasure.received_at, NEVER, "")
        requests.save(db, msgspec.structs.replace(request, state="open", done_at=None, left=None, epoch=0, **fields))
    return [row.id for row in rows if row.state != State.PURGED]


def open_erasures(db: TenantDb, about: bytes | None = None) -> list[Request]:
    """All, or those that can have taken entries of one subject."""
    if about is None:
        return requests.active(db, "open", 0)
    return [request for request in requests.about(db, [about, SHARED_TOKEN], unclosed=True) if request.state == "open"]


def remaining(db: TenantDb, request: Request) -> list[Row]:
    return [row for row in _rows(db, request.token) if row.state != State.PURGED and request.id in (row.marks or "")]


def settle(tx: Transaction, about: bytes | None = None) -> None:
    """Note what each open erasure has left, and when it is due. With nothing left, names and audit details go too."""
    db = tx.db
    for request in open_erasures(db, about):
        if request.left == 0:
            continue
        kept = [purge.minimum_on(db, tx.policy, row, tx.now) for row in remaining(db, request)]
        left, retained_until = len(kept), [found.until if found else None for found in kept]
        due_at = deadline(tx.policy, request.due_at, retained_until, tx.now, moved=request.deadline_moved)
        if not left:  # the name stays if something has been stored under it since
            rows = _rows(db, request.token)
            endings.clear(db, (row for row in rows if row.state == State.PURGED))
            newer = any(row.state != State.PURGED for row in rows)
            _forget_names(db, request.token, tx.now, keep_name=newer)
            request = requests.fetch(db, request.id) or request
        if (left, due_at) != (request.left, request.due_at):
            moved = request.deadline_moved or due_at != request.due_at
            settled = msgspec.structs.replace(request, left=left, epoch=db.epoch, due_at=due_at, deadline_moved=moved)
            requests.save(db, settled)
            if due_at != request.due_at:  # reports read the deadline from the log
                record(tx, settled)


def _forget_names(db: TenantDb, token: bytes | None, now: int, *, keep_name: bool) -> None:
    """Of one subject, or with None of all. The record of each request stays, without the names."""
    rows = requests.every(db) if token is None else requests.about(db, [token])
    own = [request for request in rows if request.kind != holds_and_restrictions.WORDING]
    name = db.keyring.known_name(token)
    searched = (alias for request in own if request.search for alias in request.search.aliases + request.search.earlier)
    known = [*searched, *filter(None, [name])]
    mask = Names(known, with_parts=True).mask if token else _blank
    for request in own:
        if request.due_at is not None and request.token:  # that of a tenant's erasure is about nobody
            unnamed = msgspec.structs.replace(request, reason=mask(request.reason), reference=mask(request.reference))
            requests.save(db, unnamed)
    for order in () if keep_name else holds_and_restrictions.ended_about(db, None if token is None else name or ""):
        if token is None or "subject" in order.placed.terms:
            holds_and_restrictions.reword(db, order, mask, unname=True)
        else:  # it may be about anyone, so only whole names go
            holds_and_restrictions.reword(db, order, Names(known).mask, unname=False)
    replicas.drop_requests(db, [request.id for request in own if request.due_at is None])
    deletion.delete_audit_detail_keys(db, token)
    if not keep_name:
        deletion.delete_subject_names(db, token)
    db.removed([], now)


def _blank(text: str) -> str:
    return text and MASK


def forget_wording(tx: Transaction, order: journal.HoldOrRestriction) -> None:
    """For an order that has just ended: it needed its subject's name, and may have outlasted their erasure."""
    if outlasts_subject(tx.db, order) and (ended := holds_and_restrictions.find(tx.db, order.id)):
        holds_and_restrictions.reword(tx.db, ended, _blank, unname=True)
        tx.db.removed([], tx.now)


def outlasts_subject(db: TenantDb, order: journal.HoldOrRestriction) -> bool:
    return order.token is not None and db.keyring.find(Name.SUBJECT, order.terms.get("subject", "")) is None


def progress(request: Request, owing: Iterable[Replica]) -> Progress:
    """`owing` are the replicas that have not acknowledged the erasure."""
    return Progress(request.left, request.epoch, request.state == "open", [replica.lease_until for replica in owing])


def finish(tx: Transaction, oldest_epoch: int) -> None:
    """Close the erasures that have reached their last step, here and on every replica that may still serve."""
    replica_leases.tidy(tx)
    owing = replica_leases.unacknowledged(tx.db)
    for request in open_erasures(tx.db):
        if is_answered(tx.policy, progress(request, owing.get(request.id, ())), oldest_epoch, tx.now):
            requests.save(tx.db, done := msgspec.structs.replace(request, state="done", done_at=tx.now))
            record(tx, done)


def record(tx: Transaction, request: Request, **details: object) -> None:
    """The details go with the subject's, except those of an erasure, which the caller gives without the names."""
    name = None if request.kind == "erase" else tx.db.keyring.known_name(request.token)
    facts: dict[str, Any] = {"request": request.id, "kind": request.kind, "state": request.state}
    facts |= {"received_at": request.at, "due_at": request.due_at, "subject": request.token and request.token.hex()}
    facts |= {"deadline_moved": True} if request.deadline_moved else {}
    if name is not None:
        tx.record(EventName.SUBJECT_REQUEST, rule="handle:privacy", subject=name, facts=facts, details=details)
        return
    tx.record_rows(EventName.SUBJECT_REQUEST, rule="handle:privacy", facts=facts, details=details)
