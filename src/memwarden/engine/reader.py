"""The one way from a stored row to an entry.

An operation names a view, such as `View.AGENT`. The reader checks the row's MAC, builds its label, and asks the
contract whether that view shows it. Only then does it return a `Visible`, and only a `Visible` gives the content.

    if found := reader.read(tx, entries.fetch(tx.db, entry_id), View.REVIEWER):
        entry = found.entry()

The functions named `internal_` decide nothing. They are for the store's own work, such as a cascade or a summary, and
what they return is never given to a caller. Reading records no audit event: the operation does that before it returns.
"""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import msgspec

from memwarden.contract.decisions import Decision, expired
from memwarden.contract.views import ASKS_WHO_WROTE, IGNORES_DAMAGE, STATES, View, decide_view, refuse_state
from memwarden.engine.transaction import EntryNotVisible, Transaction
from memwarden.model import pacing
from memwarden.model.endings import endings_of
from memwarden.model.entry import Citation, Entry
from memwarden.model.enums import Kind, State, Subject
from memwarden.model.errors import IntegrityError
from memwarden.model.label import Label
from memwarden.model.principal import PrincipalWithGrants
from memwarden.model.statement import Statement
from memwarden.model.times import NEVER, to_datetime
from memwarden.policy.policy import Policy
from memwarden.retrieval import index_record
from memwarden.retrieval.index_record import IndexRecord
from memwarden.storage.tables import entries, holds_and_restrictions
from memwarden.storage.tables.entries import Content, EncryptedEntry, Row
from memwarden.storage.tables.expiry import expiry_of
from memwarden.storage.tables.keyring import Name
from memwarden.storage.tenant import TenantDb

_NO_CONTENT = Content("", b"")


class Visible:
    """An entry that the contract has allowed in some view, with the rule that allowed it.

    Its content is decrypted on first use, so that an entry whose content is damaged can still be forgotten.
    """

    __slots__ = ("_content", "_tx", "encrypted", "label", "row", "rule")

    def __init__(self, tx: Transaction, encrypted: EncryptedEntry, label: Label, rule: str) -> None:
        self._tx, self.encrypted, self.row, self.label, self.rule = tx, encrypted, encrypted.row, label, rule
        self._content: Content | None = None

    @property
    def content(self) -> Content:
        if self._content is None:
            self._content = entries.decrypt_without_mac_check(self._tx.db, self.encrypted)
        return self._content

    @property
    def statement(self) -> Statement:
        """What a claim asserts. Evidence asserts nothing."""
        return self.content.statement or Statement()

    def entry(self) -> Entry:
        return _to_entry(self._tx, self.row, self.label, self.content)

    def without_content(self) -> Entry:
        return _to_entry(self._tx, self.row, self.label, _NO_CONTENT)


def check_access(tx: Transaction, row: Row, view: View) -> tuple[Label | None, Decision]:
    """The contract's decision on a row, and the label if it allows. A row that was altered is never allowed."""
    states = STATES.get(view)
    if states is not None and row.state not in states:
        return None, refuse_state(tx.policy, row.state)
    valid = entries.has_valid_mac(tx.db, row)
    if not valid and view in IGNORES_DAMAGE:
        return None, refuse_state(tx.policy, row.state)
    label = entries.unverified_label(tx.db, row, expiry_of(tx.db, tx.policy, row) if valid else NEVER)
    wrote_it = view in ASKS_WHO_WROTE and is_writer(tx, row)
    # Rows share a decision if all fields but the last, the expiry, are equal, and both or neither have expired.
    question = view, label[:-1], wrote_it, expired(label.expires_at, tx.now)
    decision = tx.decided.get(question)
    if decision is None:
        principal = tx.principal
        if view is View.EXPORT:  # an officer's other views ignore restrictions
            principal = PrincipalWithGrants(principal, frozenset(), holds_and_restrictions.current(tx.db).restrictions)
        decision = tx.decided[question] = decide_view(view, tx.policy, principal, label, tx.now, wrote_it=wrote_it)
    if not valid and (decision.allowed or states is not None):
        raise entries.damaged(row, "label")
    return label if decision.allowed else None, decision


def is_writer(tx: Transaction, row: Row) -> bool:
    return row.writer == tx.db.keyring.find(Name.PRINCIPAL, tx.principal.id)


def is_visible(tx: Transaction, row: Row | None, view: View) -> bool:
    return row is not None and check_access(tx, row, view)[1].allowed


def read(tx: Transaction, encrypted: EncryptedEntry | None, view: View) -> Visible | None:
    if encrypted is None:
        return None
    pacing.give_way()
    label, decision = check_access(tx, encrypted.row, view)
    return None if label is None else Visible(tx, encrypted, label, decision.rule)


def read_id(tx: Transaction, entry_id: str | None, view: View) -> Visible | None:
    return read(tx, entries.fetch(tx.db, entry_id), view) if entry_id else None


def find(tx: Transaction, entry_id: str, view: View = View.HISTORY, argument: str = "id") -> Visible:
    """An entry that a caller has named. The caller gets the same error whether it is hidden or does not exist."""
    encrypted = entries.fetch(tx.db, entry_id)
    if encrypted is None:
        raise EntryNotVisible(argument)
    label, decision = check_access(tx, encrypted.row, view)
    if label is None:
        raise EntryNotVisible(argument, None if tx.call.is_privileged else (decision.rule, entry_id))
    return Visible(tx, encrypted, label, decision.rule)


def require(tx: Transaction, encrypted: EncryptedEntry, view: View) -> Visible:
    """Raises `Denied` with the rule. It is for a caller that may know that the entry exists, as an import may."""
    label, decision = check_access(tx, encrypted.row, view)
    decision.require()
    assert label
    return Visible(tx, encrypted, label, decision.rule)


def read_rows(tx: Transaction, rows: Iterable[Row], view: View) -> tuple[list[Entry], list[str]]:
    """The entries that the view shows, oldest first, and the ids of those that are damaged."""
    found, damaged = [], []
    for row in sorted(rows, key=entries.written_order):
        try:
            if visible := read(tx, entries.fetch(tx.db, row.id) or EncryptedEntry(row, None, None), view):
                found.append(visible.entry())
        except IntegrityError:
            damaged.append(row.id)
    return found, damaged


def describe(tx: Transaction, row: Row, view: View) -> Entry | None:
    """For tracing lineage: the entry, without its content where the view does not show it. None if it is damaged."""
    try:
        encrypted = entries.fetch(tx.db, row.id)
        if visible := read(tx, encrypted, view):
            return visible.entry()
        row = encrypted.row if encrypted else row
        return _to_entry(
            tx, row, internal_label(tx.db, tx.policy, row)._replace(expires_at=row.expires_at), _NO_CONTENT
        )
    except IntegrityError:  # the caller counts it as damaged
        return None


def just_written(tx: Transaction, row: Row, label: Label, content: Content) -> Entry:
    """Returns to a caller what it has just stored, even if it could not recall it, or a `Visible` that it changed."""
    return _to_entry(tx, row, label, content)


def tombstone_of(tx: Transaction, row: Row, subject: Subject) -> Entry:
    """The answer to a retried write whose entry has been forgotten. It has no content, source or conversation."""
    label = internal_label(tx.db, tx.policy, row)._replace(state=State.TOMBSTONED, subject=subject)
    return _to_entry(tx, row._replace(source=None, conversation=None), label, _NO_CONTENT)


def internal_label(db: TenantDb, policy: Policy, row: Row) -> Label:
    if not entries.has_valid_mac(db, row):
        raise entries.damaged(row, "label")
    return entries.unverified_label(db, row, expiry_of(db, policy, row))


def internal_content(db: TenantDb, encrypted: EncryptedEntry) -> Content:
    return entries.decrypt_content(db, encrypted)


def internal_index_record(db: TenantDb, encrypted: EncryptedEntry) -> IndexRecord:
    """Of an entry that was fetched with the part "material"."""
    return index_record.decode(entries.decrypt_part(db, encrypted, "material"))


def _linked(tx: Transaction, entry_id: str | None) -> Row | None:
    """An entry names another only to a caller that may see the other."""
    row = entries.fetch_row(tx.db, entry_id) if entry_id else None
    if row is None or not entries.has_valid_mac(tx.db, row):
        return None
    return row if tx.call.is_privileged or is_visible(tx, row, View.HISTORY) else None


def _moment(micros: int | None) -> datetime | None:
    return None if micros is None else to_datetime(micros)


def _claim_fields(tx: Transaction, row: Row, said: Statement, content: Content) -> dict[str, Any]:
    ending = endings_of(row.marks).first
    cited = {entry_id: own for entry_id in content.evidence_ids if (own := _linked(tx, entry_id))}
    spans = dict.fromkeys(span for support in content.supports for span in support.spans if span[0] in cited)
    return msgspec.structs.asdict(said) | {
        "evidence": tuple(cited),
        "citations": tuple(Citation(*span, tx.db.keyring.optional_name(cited[span[0]].source)) for span in spans),
        "depth": content.depth,
        "ended_at": to_datetime(ending.at) if ending else None,
        "ended_by": ending.claim if ending and _linked(tx, ending.claim) else None,
        **{name: _moment(getattr(said, name)) for name in ("valid_from", "valid_until", "review_at")},
    }


def _to_entry(tx: Transaction, row: Row, label: Label, content: Content) -> Entry:
    name = tx.db.keyring.optional_name
    created_at = to_datetime(row.created_at)
    return Entry(
        id=row.id,
        text=content.text,
        subject=label.subject,
        tenant=row.tenant or None,
        class_id=row.class_id,
        kind=Kind.CLAIM if row.kind == "claim" else Kind.EVIDENCE,
        state=label.state,
        trust=label.trust,
        classification=label.classification,
        origin=label.origin,
        scope=label.scope.to_dict() if row.scope else {},
        source=name(row.source),
        conversation=name(row.conversation),
        speaker=content.speaker,
        writer=tx.db.keyring.name(row.writer),
        key=content.key,
        tags=content.tags,
        metadata=content.metadata,
        version=row.version,
        supersedes=row.supersedes if row.supersedes and _linked(tx, row.supersedes) else None,
        superseded_by=row.superseded_by if row.superseded_by and _linked(tx, row.superseded_by) else None,
        at=created_at if row.at == row.created_at else to_datetime(row.at),
        created_at=created_at,
        modified_at=created_at if row.modified_at == row.created_at else to_datetime(row.modified_at),
        retention_until=to_datetime(label.expires_at),
        checksum_sha256=content.checksum.hex(),
        embedder=name(row.embedder),
        pinned=bool(row.pinned),
        findings=content.findings,
        held_for=content.held_for,
        approved_by=content.approved_by,
        approved_at=_moment(content.approved_at),
        **(_claim_fields(tx, row, content.statement, content) if content.statement else {}),
    )
