"""Applies on a replica what the service says: holds, restrictions, erasures, and which entries leave or arrive."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable
from typing import NamedTuple

import msgspec

from memwarden.contract.admission import Admission, Provenance, admit, admit_received, decide_content, screens_for
from memwarden.contract.decisions import expired
from memwarden.contract.provenance import received_label
from memwarden.engine import endings, lineage, purge, reader, tombstones, writer
from memwarden.engine.lineage import Cascade
from memwarden.engine.screener import Screener
from memwarden.engine.transaction import Transaction
from memwarden.engine.writer import NewEntry
from memwarden.model.draft import Draft
from memwarden.model.endings import NO_ENDINGS, Endings, as_received, endings_of
from memwarden.model.enums import LIVE, SHARED, EventName, State
from memwarden.model.label import Label
from memwarden.model.names import MASK
from memwarden.model.privacy import BY_SERVICE
from memwarden.model.statement import Statement
from memwarden.model.times import DAY, NEVER
from memwarden.operations.privacy import legal_holds
from memwarden.operations.retention import erasure
from memwarden.operations.sync import messages, revisions
from memwarden.operations.sync.messages import Revision
from memwarden.operations.sync.replica import outgoing
from memwarden.policy.retention import NEW_VERSION
from memwarden.retrieval.index_record import Prepared
from memwarden.storage.tables import (
    blocked_sources,
    entries,
    expiry,
    holds_and_restrictions,
    journal,
    replicas,
    requests,
)
from memwarden.storage.tables.entries import Content, EncryptedEntry, Support
from memwarden.storage.tables.journal import HoldOrRestriction
from memwarden.storage.tables.keyring import Name
from memwarden.storage.tables.replicas import Copy
from memwarden.storage.tables.requests import Request

_RULE = "sync"


def service_orders(tx: Transaction) -> list[HoldOrRestriction]:
    return [line for line in holds_and_restrictions.current(tx.db).by_id.values() if line.by == BY_SERVICE]


def follow_orders(tx: Transaction, standing: Collection[messages.Standing]) -> None:
    db, ids = tx.db, {given.id for given in standing}
    for given in standing:
        if given.id not in holds_and_restrictions.current(db).by_id and not holds_and_restrictions.find(db, given.id):
            holds_and_restrictions.append(
                db, HoldOrRestriction(tx.now, db.tenant, given.id, given.kind, BY_SERVICE, "", given.terms)
            )
            name = EventName.HOLD if given.kind == "hold" else EventName.SYNC
            tx.record(name, rule=_RULE, facts={given.kind: given.id})
    for order in (line for line in service_orders(tx) if line.id not in ids):
        if order.kind == "hold":
            legal_holds.end(tx, order, BY_SERVICE, "")
        else:
            holds_and_restrictions.append(db, HoldOrRestriction(tx.now, db.tenant, order.id, "end", BY_SERVICE, ""))
            tx.record(EventName.SYNC, rule=_RULE, facts={"lifted": order.id})
            erasure.forget_wording(tx, order)


def erase(tx: Transaction, erased: messages.Erased) -> list[str]:
    """All that the replica has of the subject, sent or not, under the service's id for the erasure."""
    token = None if erased.subject is None else tx.db.keyring.find(Name.SUBJECT, erased.subject)
    if requests.fetch(tx.db, erased.id) or (erased.subject is not None and token is None):
        return []
    due_at = min(tx.now + tx.policy.response_days * DAY, NEVER)
    request = Request(erased.id, "erase", BY_SERVICE, tx.now, NEVER, "", "open", token=token, due_at=due_at)
    equal = {} if token is None else {"subject": token}
    ids = [row.id for row in entries.rows_where(tx.db, **equal) if row.state in LIVE]
    erasure.erase(tx, request, relayed=True)
    erasure.record(tx, request)
    return ids


def remove(tx: Transaction, ids: Collection[str]) -> list[str]:
    """Tombstone and purge. The service says which claims and versions go too, but for the replica's own summaries."""
    db = tx.db
    found = [row for entry_id in ids if (row := entries.fetch_row(db, entry_id)) and row.state != State.PURGED]
    made_here = [row for row in lineage.cascade(db, found).deleted if outgoing.is_made_here(tx, row)]
    rows = list({row.id: row for row in (*found, *made_here)}.values())
    replicas.drop_copies(db, ids)
    ended = tombstones.withdraw(db, Cascade(rows, []), State.TOMBSTONED, tx.now, relayed=True)
    if ended:
        journal.append_last(db, journal.Forgotten(tx.now, db.tenant, ended, up_to=db.change))
        tx.record_rows(EventName.DELETE_REQUESTED, rows, rule=_RULE)
    purge.purge_entries(tx, [row for entry_id in ended if (row := entries.fetch_row(db, entry_id))], _RULE)
    return ended


def wanted(tx: Transaction, shown: Iterable[messages.Listed], ended: outgoing.Ended) -> list[str]:
    """What has changed or is new, except what this store has ended by itself."""
    known = replicas.copies(tx.db)

    def is_wanted(listed: messages.Listed) -> bool:
        if listed.id not in known:
            return True
        row = entries.fetch_row(tx.db, listed.id) if known[listed.id].stamp != listed.stamp else None
        return row is not None and row.state in LIVE

    return [entry.id for entry in shown if entry.id not in ended.every and is_wanted(entry)]


class Admitted(NamedTuple):
    draft: Draft
    admission: Admission
    content: Content


def admitted(tx: Transaction, screener: Screener, place: int, revision: Revision) -> Admitted:
    """Under the replica's own classes and screens, which can only tighten the service's label."""
    draft = revisions.draft_of(revision)
    subject = draft.subject or SHARED
    policy = tx.policy.for_subject(subject)
    stated = Label(
        tenant=tx.db.tenant,
        subject=subject,
        class_id=revision.class_id,
        classification=revision.classification,
        origin=revision.origin,
        trust=revision.trust,
        scope=draft.scope,
        state=State.ACTIVE,
        superseded=revision.superseded_by is not None,
        expires_at=revision.expires_at,
    )
    label = received_label(policy, stated, min(revision.created_at, tx.now))
    draft, results = screener.screen(place, draft, screens_for(policy, label), policy.screens_names)
    blocked = draft.source is not None and blocked_sources.is_blocked(tx.db, draft.source)
    decide_content(policy, results, source_blocked=blocked, depth=revision.depth).require()
    own = admit(policy, tx.principal, label, results, Provenance(draft.source, ()), tx.now, drift=False, replaced=None)
    here = entries.fetch_row(tx.db, revision.id)
    let_in = bool(revision.approved_by or (here and here.state in (State.ACTIVE, State.ARCHIVED)))

    content = writer.content_of(draft, results)
    content.supports, content.depth = tuple(Support(tuple(spans)) for spans in revision.supports), revision.depth
    content.findings = tuple(dict.fromkeys([*revision.findings, *content.findings]))
    content.approved_by, content.approved_at = revision.approved_by, revision.approved_at
    return Admitted(draft, admit_received(own, revision.trust, revision.held_for, was_let_in=let_in), content)


def store(
    tx: Transaction, revision: Revision, stamp: bytes, arrival: Admitted, prepared: Prepared, ended: outgoing.Ended
) -> bool:
    """False if nothing was stored."""
    db, old, copy = tx.db, entries.fetch(tx.db, revision.id), replicas.copy(tx.db, revision.id)
    live = old if old and old.row.state in LIVE else None
    if copy and (live is None or outgoing.is_amended(live.row, copy)):  # changed here during the sync
        return False
    if live is None and expired(arrival.admission.label.expires_at, tx.now):
        replicas.save_copies(db, [Copy(revision.id, stamp)])
        return False
    if old and _was_redacted(tx, old, arrival.content):
        _redact(tx, old, arrival, prepared)
        live = live and entries.fetch(db, revision.id)
    new = revisions.new_entry(tx, revision, *arrival, prepared)
    new, before = (_keeping_own(tx, live, new), endings_of(live.row.marks)) if live else (new, NO_ENDINGS)
    if arrival.content.statement:
        new.marks = as_received(_with_own_verdicts(tx, revisions.endings_in(revision), before, ended), new.marks)
    row = writer.update_synced(tx, live, new) if live else writer.insert_synced(tx, new)
    if endings_of(row.marks) != before:
        endings.doubt_summaries(db, row, before)
    tx.record_rows(EventName.UPDATE if live else EventName.CREATE, [row], rule=_RULE, facts={"state": row.state})
    replicas.save_copies(db, [Copy(row.id, stamp, db.change, row.pinned)])
    return True


def _was_redacted(tx: Transaction, old: EncryptedEntry, new: Content) -> bool:
    """Has the service taken a name out of what this replica has?"""

    def masked(content: Content) -> list[str]:
        said = content.statement or Statement()
        fields = content.text, content.speaker, content.tags, content.metadata, *msgspec.structs.astuple(said)
        return [shown for shown in map(repr, fields) if MASK in shown]

    now_masked = masked(new)
    has_text = now_masked and old.wrapped and (old.body or tx.db.cold.get(old.row.id))
    return bool(has_text) and now_masked != masked(reader.internal_content(tx.db, old))


def _redact(tx: Transaction, old: EncryptedEntry, arrival: Admitted, prepared: Prepared) -> None:
    """Destroy the old text here too. If a hold here refuses that, the sync takes the entry out of use, and says so."""
    was, content = reader.internal_content(tx.db, old), arrival.content
    kept = msgspec.structs.replace(content, request=was.request)  # not its `key`, which may have the name
    writer.redact(tx, [writer.Redaction(old.row, arrival.admission, kept, prepared)])


def _with_own_verdicts(tx: Transaction, stated: Endings, own: Endings, ended: outgoing.Ended) -> Endings:
    """The service's endings. A claim that a reviewer has withdrawn here ends nothing here."""

    def is_withdrawn(claim_id: str) -> bool:
        row = entries.fetch_row(tx.db, claim_id)
        revoked = claim_id in ended.every and claim_id not in ended.forgotten
        return revoked or (row is not None and row.state == State.REJECTED)

    links = frozenset(link for link in stated.links if not is_withdrawn(link.claim))
    return Endings(links, stated.overrules | own.overrules)


def _keeping_own(tx: Transaction, old: EncryptedEntry, new: NewEntry) -> NewEntry:
    """The writer's idempotency key, and what retention has noted here, stay."""
    db, was, content = tx.db, reader.internal_content(tx.db, old), new.content
    content.key, content.request = was.key, was.request
    requested = {support.spans: support for support in was.supports}
    content.supports = tuple(requested.get(support.spans, support) for support in content.supports)
    later = entries.fetch_row(db, old.row.superseded_by or "")
    if later and later.state == State.ACTIVE and replicas.copy(db, later.id) is None:  # written during the sync
        new.superseded_by = later.id
    marks = {**expiry.marks_of(new.marks), **expiry.marks_of(old.row.marks)}
    if new.superseded_by is None:
        marks.pop(NEW_VERSION, None)
    new.marks = json.dumps(marks)
    return new
