"""Exports, restricts and erases, and tracks each subject request against response_sla_days."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import msgspec

from memwarden.contract.views import STATES, View
from memwarden.engine import reader
from memwarden.engine.recheck import Basis
from memwarden.engine.transaction import PrivilegedCall, Transaction
from memwarden.model.entry import Entry
from memwarden.model.enums import EventName
from memwarden.model.errors import InvalidInput
from memwarden.model.ids import new_id
from memwarden.model.names import MASK, Names
from memwarden.model.privacy import Export, Receipt, SubjectRequest
from memwarden.model.times import DAY, NEVER, to_datetime
from memwarden.operations.privacy import mentions, receipts
from memwarden.operations.privacy.similar_names import similar_to
from memwarden.operations.retention import archive, erasure, replica_leases
from memwarden.storage.tables import entries, holds_and_restrictions, requests, searches
from memwarden.storage.tables.entries import Row
from memwarden.storage.tables.journal import HoldOrRestriction
from memwarden.storage.tables.keyring import Name
from memwarden.storage.tables.requests import Request, Search

_RULE = "handle:privacy"
_FIRST_YEAR = 2000  # an earlier one is a slip, such as 26 for 2026


class Case(NamedTuple):
    """What the officer says of a request."""

    reason: str = ""
    received_at: int | None = None
    reference: str = ""


def _request(tx: Transaction, kind: str, subject: str | None, case: Case) -> Request:
    """If no later erasure will take the names out of its reason and reference, they are masked now."""
    at = tx.now if case.received_at is None else case.received_at
    if at > tx.now:
        raise InvalidInput("received_at: is in the future.")
    if case.received_at is not None and to_datetime(at).year < _FIRST_YEAR <= to_datetime(tx.now).year:
        raise InvalidInput(f"received_at: is before the year {_FIRST_YEAR}. Write the year with four digits.")
    token, reason, reference = None, case.reason, case.reference
    if subject is not None:
        token = searches.token_for(tx.db, subject)
        if kind == "erase" or tx.db.keyring.known_name(token) is None:
            search = searches.latest(tx.db, subject) or Search()
            names = Names([subject, *search.aliases, *search.earlier], with_parts=True)
            reason, reference = names.mask(reason), names.mask(reference)
    due_at = min(at + tx.policy.response_days * DAY, NEVER)
    return Request(
        new_id(), kind, tx.principal.id, at, NEVER, reason, "open", token=token, due_at=due_at, reference=reference
    )


def _record(tx: Transaction, request: Request) -> None:
    erasure.record(tx, request, **(tx.free_text(reason=request.reason) if request.reason else {}))


def _done(tx: Transaction, request: Request) -> Request:
    request = msgspec.structs.replace(request, state="done", done_at=tx.now)
    requests.save(tx.db, request)
    _record(tx, request)
    return request


def answered(tx: Transaction, kind: str, subject: str | None, case: Case) -> Request:
    return _done(tx, _request(tx, kind, subject, case))


def _answered_export(tx: Transaction, subject: str, case: Case) -> Request:
    """Another download for the same request makes no second one."""
    new = _request(tx, "export", subject, case)

    def is_same(old: Request) -> bool:
        if (old.kind, old.token) != (new.kind, new.token) or (case.received_at is not None and old.at != new.at):
            return False
        return new.reference == old.shown_reference if new.reference else tx.now - (old.done_at or 0) < DAY

    earlier = requests.about(tx.db, [new.token] if new.token else [])  # without a pseudonym, nothing says whose it was
    return next(filter(is_same, reversed(earlier)), None) or _done(tx, new)


def tracked(tx: Transaction, subject: str | None = None) -> list[SubjectRequest]:
    search = None if subject is None else searches.row_for(tx.db, subject)
    named = None if subject is None else tx.db.keyring.find(Name.SUBJECT, subject)
    tokens = {token for token in (named, search.token if search else None) if token}
    return [
        SubjectRequest(
            id=request.id,
            kind=request.kind,
            subject_token=request.token.hex() if request.token else None,
            received_at=to_datetime(request.at),
            due_at=to_datetime(request.due_at),
            done_at=None if request.done_at is None else to_datetime(request.done_at),
            late=(request.done_at or tx.now) > request.due_at,
            reference=request.shown_reference,
            by=request.principal,
            reason=request.reason,
            subject=subject or tx.db.keyring.known_name(request.token),
        )
        for request in (requests.every(tx.db) if subject is None else requests.about(tx.db, tokens))
        if request.due_at is not None and (subject is None or request.token in tokens)
    ]


def export(call: PrivilegedCall, subject: str, case: Case) -> Export:
    def look(tx: Transaction) -> tuple[list[Row], list[Entry], list[str]]:
        token = tx.db.keyring.find(Name.SUBJECT, subject)
        rows = entries.rows_where(tx.db, subject=token) if token else []
        rows = [row for row in rows if row.state in STATES[View.OFFICER]]
        return rows, *reader.read_rows(tx, rows, View.OFFICER)

    with call.read() as tx:
        basis, first, similar = Basis.of(tx), look(tx), similar_to(tx.db, subject)

    def record(tx: Transaction) -> Export:
        rows, found, unreadable = first if basis.is_current(tx, first[1]) else look(tx)
        tx.record_rows(EventName.EXPORT, rows, rule=_RULE)
        orders, document = holds_and_restrictions.current(tx.db), tx.policy.document
        live = [line for line in orders.by_id.values() if line.kind == "restriction"]
        return Export(
            id=_answered_export(tx, subject, case).id,
            subject=subject,
            at=to_datetime(tx.now),
            entries=found,
            unreadable=unreadable,
            purposes={declared["class_id"]: declared["purpose"] for declared in document["memory_model"]["classes"]},
            lawful_basis=document["privacy"].get("lawful_basis"),
            restrictions=[{"id": line.id, **line.terms} for line in live if line.terms["subject"] == subject],
            similar_subjects=similar,
        )

    return call.write(record)


def restrict(call: PrivilegedCall, terms: dict[str, Any], case: Case) -> str:
    def run(tx: Transaction) -> tuple[str, list[str]]:
        tx.db.keyring.token(Name.SUBJECT, terms["subject"])  # it binds what may come, so the name is stored
        request, similar = answered(tx, "restrict", terms["subject"], case), similar_to(tx.db, terms["subject"])
        holds_and_restrictions.append(
            tx.db, HoldOrRestriction(tx.now, tx.db.tenant, request.id, "restriction", tx.principal.id, "", terms)
        )
        return request.id, similar

    made, similar = call.write_and_sync_journal(run)
    if similar:
        call.runtime.warn_once(
            f"Restriction {made} does not cover a subject with nearly the same name. See `similar_subjects`."
        )
    return made


def lift(tx: Transaction, order: HoldOrRestriction, reason: str) -> None:
    answered(tx, "lift", order.terms["subject"], Case(MASK if erasure.outlasts_subject(tx.db, order) else reason))
    holds_and_restrictions.append(tx.db, HoldOrRestriction(tx.now, tx.db.tenant, order.id, "end", tx.principal.id, ""))
    erasure.forget_wording(tx, order)


def _join_search(tx: Transaction, subject: str, token: bytes) -> tuple[int | None, list[str]]:
    """Close the search, and give the erasure all that was filed under the search's pseudonym."""
    row = searches.row_for(tx.db, subject)
    if row is None or row.search is None:
        return None, []
    search = msgspec.structs.replace(row.search, earlier=(*row.search.earlier, subject))
    for request in requests.about(tx.db, [row.token] if row.token else []):
        requests.save(tx.db, msgspec.structs.replace(request, token=token, search=request.search and search))
    return mentions.close(tx, subject, row.search)


def erase(call: PrivilegedCall, subject: str | None, case: Case) -> Receipt:
    """Without a subject, it erases the tenant."""

    def run(tx: Transaction) -> tuple[str, list[str]]:
        request, purged = _request(tx, "erase", subject, case), list[str]()
        if subject is not None:
            # An unknown subject gets a token that nothing has, and no name is stored for it.
            token = request.token or os.urandom(16)
            left, purged = _join_search(tx, subject, token)
            request = msgspec.structs.replace(request, token=token, mentions=left)
        purged += erasure.erase(tx, request)
        if subject is not None:
            replica_leases.give_notice(tx, request.id, subject)
        _record(tx, request)
        return request.id, purged

    similar = []
    if subject is not None:
        with call.read() as tx:
            similar = similar_to(tx.db, subject)
        mentions.catch_up(call, subject)
    request_id, purged = call.write_and_sync_journal(run)
    archive.tidy_after(call, purged)
    return receipts.receipt(call, request_id, similar)
