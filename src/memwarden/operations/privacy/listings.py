"""What a privacy officer looks up: receipts, subject requests and legal holds. Each look is recorded first."""

from __future__ import annotations

from memwarden.engine.transaction import PrivilegedCall
from memwarden.model.enums import EventName
from memwarden.model.privacy import Hold, Receipt, SubjectRequest
from memwarden.operations.privacy import legal_holds, receipts, similar_names, subject_requests
from memwarden.storage.tables import holds_and_restrictions


def receipt(call: PrivilegedCall, request_id: str) -> Receipt:
    call.note(EventName.INSPECT)
    return receipts.receipt(call, request_id)


def similar_subjects(call: PrivilegedCall, subject: str) -> list[str]:
    call.note(EventName.INSPECT)
    with call.read() as tx:
        return similar_names.similar_to(tx.db, subject)


def requests(call: PrivilegedCall, subject: str | None) -> list[SubjectRequest]:
    call.note(EventName.INSPECT)
    with call.read() as tx:
        return subject_requests.tracked(tx, subject)


def holds(call: PrivilegedCall) -> list[Hold]:
    call.note(EventName.INSPECT)
    with call.read() as tx:
        orders = holds_and_restrictions.every(tx.db)
        return [legal_holds.described(tx, order, end) for order, end in orders if order.kind == "hold"]
