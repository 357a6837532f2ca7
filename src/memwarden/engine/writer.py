"""The one way by which an entry is stored, or its label or content is changed.

`insert` stores new entries. It takes each label from an `Admission`, which only `contract/` makes, so no operation can
choose its own trust, classification, scope or state. An agent's write, an import, a synced revision, a correction and
a summary all end here. `write_plans` is `insert` for an agent's writes, with their idempotency keys and audit events.

The other functions change a stored entry. Only `readmit` and `update_synced` change its trust, and they too take an
`Admission`, as does `redact`, which alone replaces a text. `tombstones.py` has the changes that withdraw an entry, and
`endings.py` those that end a claim.

Everything runs in the caller's transaction, so an entry and its audit event commit together.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from memwarden.contract.admission import Admission, ScreenResult
from memwarden.contract.retention import UNARCHIVED, stored_end
from memwarden.engine import endings, indexing, purge, quotas, reader
from memwarden.engine.reader import Visible
from memwarden.engine.transaction import Transaction
from memwarden.engine.write_plan import Planned
from memwarden.model.draft import Draft
from memwarden.model.endings import NO_ENDINGS, Endings, endings_of
from memwarden.model.entry import Entry
from memwarden.model.enums import EventName, Kind, State
from memwarden.model.ids import new_id
from memwarden.model.label import Label
from memwarden.model.statement import Statement, comparable
from memwarden.policy.policy import Policy
from memwarden.policy.retention import NEW_VERSION
from memwarden.retrieval import index_record
from memwarden.retrieval.index_record import Prepared
from memwarden.storage.tables import entries, expiry, journal, links
from memwarden.storage.tables.entries import Content, EncryptedEntry, Row, Support
from memwarden.storage.tables.keyring import Name, WriteKey
from memwarden.storage.tenant import TenantDb

_CLAIM, _EVIDENCE = Kind.CLAIM.value, Kind.EVIDENCE.value


class NewEntry(msgspec.Struct, gc=False):
    """What is to be stored. Times that are None become the time of the transaction."""

    admission: Admission
    content: Content
    prepared: Prepared  # its index record
    writer: str
    source: str | None = None
    conversation: str | None = None
    at: int | None = None
    created_at: int | None = None
    deadline: int | None = None  # the end that its writer asked for
    version: int = 1
    supersedes: str | None = None
    superseded_by: str | None = None
    pinned: bool = False
    marks: str | None = None  # the events that its retention counts from
    id: str = msgspec.field(default_factory=new_id)
    expires_at: int | None = None  # if the row is to keep another end than the label's
    due_at: int | None = None  # when the sweep must first look at it


class Written(NamedTuple):
    entry: Entry
    is_new: bool


def content_of(draft: Draft, screen_results: Iterable[ScreenResult] = ()) -> Content:
    content = Content(draft.text, sha256(draft.text.encode()).digest(), draft.speaker, draft.tags, draft.metadata)
    content.statement, content.findings = (
        draft.statement,
        tuple(map(":".join, screen_results)) if screen_results else (),
    )
    return content


def insert(tx: Transaction, new: Sequence[NewEntry], *, charge_quotas: bool = True) -> list[Row]:
    rows = _rows(tx, new)
    if charge_quotas:
        quotas.charge(tx, rows)
    entries.insert(tx.db, [(row, entry.content, entry.prepared.record) for row, entry in zip(rows, new, strict=True)])
    _link(tx, new)
    return rows


def insert_synced(tx: Transaction, new: NewEntry) -> Row:
    """Sync chooses the id, so this store may have the entry already, as a tombstone or as an earlier revision."""
    db, old = tx.db, entries.fetch(tx.db, new.id)
    if old is None:
        return insert(tx, [new])[0]
    [row], record = _rows(tx, [new]), new.prepared.record
    quotas.charge(tx, [row])
    purge.remove_rows(db, [old.row], tx.now, needs_rotation=False)
    if old.wrapped is None:
        entries.insert(db, [(row, new.content, record)])
    else:  # a legal hold has preserved it, and it keeps its key
        entries.insert_label(db, row)
        if old.body is None:
            entries.give_body(db, row, new.content, record)
        else:
            entries.rewrite(db, old._replace(row=row), content=new.content, material=record)
    _link(tx, [new])
    return row


def update_synced(tx: Transaction, old: EncryptedEntry, new: NewEntry) -> Row:
    """Give a live entry the service's newer revision. Its last access, and its place in the archive, stay."""
    [row] = _rows(tx, [new])
    kept = row._replace(accessed_at=old.row.accessed_at)
    kept = kept._replace(state=old.row.state) if old.row.state == State.ARCHIVED else kept
    changes = {name: value for name, value in kept._asdict().items() if name not in ("tenant", "id", "seq", "change")}
    entries.rewrite(tx.db, old, content=new.content, material=new.prepared.record, **changes)
    links.unlink_parents(tx.db, new.id)
    _link(tx, [new])
    return row


def _link(tx: Transaction, new: Sequence[NewEntry]) -> None:
    for entry in new:
        if entry.supersedes or entry.content.supports:
            links.link(tx.db, entry.id, supersedes=entry.supersedes, evidence=entry.content.evidence_ids)
    if without_vector := [entry.admission.label for entry in new if entry.prepared.embedder is None]:
        indexing.count_without_vector(tx, without_vector)


def _rows(tx: Transaction, new: Sequence[NewEntry]) -> list[Row]:
    db, now = tx.db, tx.now
    shared: dict[
        object, tuple[tuple[Any, ...], tuple[bytes | None, ...]]
    ] = {}  # most entries of a batch agree in these
    rows = []
    for entry in new:
        label = entry.admission.label
        named = label, entry.writer, entry.source, entry.conversation, entry.prepared.embedder
        labelled, pseudonyms = shared.get(named) or shared.setdefault(named, _columns(db, *named))
        seq, created_at = db.next_change(), now if entry.created_at is None else entry.created_at
        at = now if entry.at is None else entry.at
        expires_at = label.expires_at if entry.expires_at is None else entry.expires_at
        due_at = now if entry.due_at is None else entry.due_at
        kind = _CLAIM if entry.content.statement else _EVIDENCE
        # In the order of Row's fields. By name, this takes three times as long.
        identity = db.tenant, entry.id, seq, seq
        lineage = kind, entry.version, entry.supersedes, entry.superseded_by
        life = at, created_at, created_at, expires_at, entry.deadline, int(entry.pinned), now, entry.marks, b"", due_at
        fields: tuple[Any, ...] = identity + labelled + lineage + pseudonyms + life
        rows.append(Row(*fields))
    return rows


def _columns(
    db: TenantDb, label: Label, writer: str, source: str | None, conversation: str | None, embedder: str | None
) -> tuple[tuple[Any, ...], tuple[bytes | None, ...]]:
    """A row's fields from `subject` to `state`, and from `writer` to `embedder`."""
    subject, scope, token = (
        entries.subject_token(db, label.subject),
        entries.scope_token(db, label.scope),
        db.keyring.optional_token,
    )
    return (
        (
            subject,
            label.class_id,
            *map(str, (label.classification, label.origin, label.trust)),
            scope,
            str(label.state),
        ),
        (
            token(Name.PRINCIPAL, writer),
            token(Name.SOURCE, source),
            token(Name.CONVERSATION, conversation),
            token(Name.EMBEDDER, embedder),
        ),
    )


def write_plans(tx: Transaction, plans: list[Planned], prepared: dict[int, Prepared]) -> list[Written]:
    """Store what the plans call for, and record it. `prepared` has the index record of each new one, by position."""
    first_with: dict[WriteKey, int] = {}
    new: dict[int, NewEntry] = {}
    for number, plan in enumerate(plans):
        if not (plan.existing_entry or plan.key in first_with):
            new[number] = _from_plan(tx, plan, prepared[number])
            if plan.key or plan.claim_key:
                first_with.update((key, number) for key in (plan.key, plan.claim_key) if key)
    stored = {}
    for (number, entry), row in zip(new.items(), insert(tx, list(new.values())), strict=True):
        label, ends = entry.admission.label, expiry.expiry_of(tx.db, tx.policy, row)
        label = label if ends == label.expires_at else label._replace(expires_at=ends)
        stored[number] = reader.just_written(tx, row, label, entry.content)
    if first_with:
        tx.db.keyring.bind_write_keys((key, stored[number].id) for key, number in first_with.items())

    def outcome(number: int, plan: Planned) -> Entry:
        if plan.existing_entry and plan.marks:
            _add_marks(tx, plan.existing_entry.id, plan.marks)
        if plan.merges_into:
            _merge(tx, plan, plan.merges_into)
        if plan.replacement and plan.new_id:
            _end_others(tx, plan, plan.new_id)
        if plan.existing_entry and (plan.merges_into or plan.replacement):
            return reader.find(tx, plan.existing_entry.id).entry()
        return plan.existing_entry or stored[first_with[plan.key] if plan.key else number]

    written = [Written(outcome(number, plan), number in new) for number, plan in enumerate(plans)]
    tx.db.count("writes_in_other_language", sum(entry.prepared.misfits for entry in new.values()))
    tx.db.count("writes_quarantined", len(new) if tx.drift else 0)
    _record(tx, plans, written)
    for number, successor in stored.items():
        if (replaced := plans[number].replaces) and successor.state is State.ACTIVE:
            retire(tx, replaced, successor, plans[number].rule)
        if replaced and plans[number].marks_for_replaced:
            _add_marks(tx, replaced.id, plans[number].marks_for_replaced)
    return written


def _from_plan(tx: Transaction, plan: Planned, prepared: Prepared) -> NewEntry:
    draft, label, old = plan.draft, plan.admission.label, plan.replaces
    policy = tx.policy.for_subject(label.subject)
    content = content_of(draft, plan.screen_results)
    content.key, content.request, content.depth = draft.key, plan.request, plan.depth
    content.held_for, content.supports = plan.admission.held_for, (_support(plan),) if plan.evidence else ()
    deadline = old.deadline if old else draft.ttl.after(tx.now) if draft.ttl else None
    return NewEntry(
        plan.admission,
        content,
        prepared,
        tx.principal.id,
        draft.source,
        draft.conversation,
        draft.at,
        deadline=deadline,
        version=old.version + 1 if old else 1,
        supersedes=old.id if old else None,
        pinned=bool(old and old.pinned),
        marks=_first_marks(tx, plan) if old or plan.replacement or plan.marks or draft.key_is_derived else None,
        id=plan.new_id or new_id(),
        expires_at=stored_end(policy, label, deadline, tx.now),
        due_at=label.expires_at if policy.classes[label.class_id].only_ages else None,
    )


def _first_marks(tx: Transaction, plan: Planned) -> str | None:
    """A claim that arrives late, or is a new version, may have ended already."""
    names = [*([purge.LASTING_KEY] if plan.draft.key_is_derived else []), *plan.marks]
    marks = json.dumps(dict.fromkeys(names, 0)) if names else None
    own = plan.replacement.own if plan.replacement else passed_on(tx, plan.replaces, plan.draft.statement)
    return marks if own == NO_ENDINGS else own.written_into(marks)


def passed_on(tx: Transaction, old: Row | None, said: Statement | None) -> Endings:
    """The endings that a claim's new version keeps: new words do not undo an end, but a new value does."""
    if not (old and said) or endings_of(old.marks) == NO_ENDINGS:
        return NO_ENDINGS
    same = said.value is None or comparable(said.value) == comparable(reader.find(tx, old.id).statement.value)
    return endings_of(old.marks) if same else NO_ENDINGS


def _end_others(tx: Transaction, plan: Planned, claim_id: str) -> None:
    changed = plan.replacement.changed if plan.replacement else {}
    for entry_id, own in changed.items():
        endings.store(tx.db, reader.find(tx, entry_id).row, own)
    if changed:
        facts = {"ending": claim_id}
        tx.record(EventName.UPDATE, rule=plan.rule, subject=plan.label.subject, entries=list(changed), facts=facts)


def _support(plan: Planned) -> Support:
    return Support(tuple(source.span for source in plan.evidence), plan.request)


def _merge(tx: Transaction, plan: Planned, claim: Visible) -> None:
    add_evidence(tx, claim, [_support(plan)])
    tx.db.keyring.bind_write_keys([(plan.key, claim.row.id)] if plan.key else [])
    facts = {"merged": [source.span[0] for source in plan.evidence]}
    tx.record(EventName.UPDATE, rule=plan.rule, subject=plan.label.subject, entries=[claim.row.id], facts=facts)


def count_screens(tx: Transaction, results: Iterable[ScreenResult]) -> None:
    for name in {f"{result.screen}_{result.action}" for result in results}:
        tx.db.count(name)


def _record(tx: Transaction, plans: list[Planned], written: list[Written]) -> None:
    """One event for each subject, rule and outcome. A write that stored nothing but returned an entry is a read."""
    groups: dict[tuple[Any, ...], list[str]] = defaultdict(list)
    for plan, (entry, is_new) in zip(plans, written, strict=True):
        outcome = (entry.state, entry.findings, *plan.admission[1:]) if is_new else (entry.state,)
        groups[is_new, entry.subject, plan.rule, outcome].append(entry.id)
        if plan.screen_results:
            count_screens(tx, (result for result in plan.screen_results if is_new or result.screen == "echo"))
        if is_new and plan.admission.failed_rules:
            tx.db.count("promotion_rules_failed", len(plan.admission.failed_rules))
    for (is_new, subject, rule, outcome), ids in groups.items():
        names = ("state", "findings", "held_for", "promoted_by", "failed_rules")
        facts = {name: value for name, value in zip(names, outcome, strict=False) if value}
        # What a screen found says something of the content, so it goes into the encrypted details.
        details = {"findings": facts.pop("findings")} if "findings" in facts else {}
        name = EventName.CREATE if is_new else EventName.READ
        tx.record(name, rule=rule, subject=subject, entries=ids, facts=facts, details=details)


def retire(tx: Transaction, replaced: Row, successor: Entry, rule: str) -> None:
    """Mark an entry as superseded by an active one."""
    marks = expiry.marked(replaced, NEW_VERSION, tx.now)
    entries.update(tx.db, replaced, superseded_by=successor.id, marks=marks, due_at=tx.now)
    facts = {"superseded_by": successor.id}
    tx.record(EventName.UPDATE, rule=rule, subject=successor.subject, entries=[replaced.id], facts=facts)


def add_evidence(tx: Transaction, claim: Visible, supports: Iterable[Support]) -> None:
    """The claim gains evidence, and no trust or lifetime."""
    content, entry_id = claim.content, claim.row.id
    content.supports += tuple(supports)
    record = reader.internal_index_record(tx.db, entries.fetch(tx.db, entry_id, "material") or claim.encrypted)
    entries.rewrite(tx.db, claim.encrypted, content=content, material=index_record.citing(record, content.evidence_ids))
    links.link(tx.db, entry_id, supersedes=None, evidence=content.evidence_ids)


class Redaction(NamedTuple):
    row: Row
    admission: Admission
    content: Content
    prepared: Prepared


def redact(tx: Transaction, redactions: Sequence[Redaction]) -> None:
    """Give entries a new content under a new key, and destroy the old. Run it in `Call.write_and_sync_journal`."""
    db, mark, rows = tx.db, purge.REDACTION + new_id(), [redaction.row for redaction in redactions]
    purge.purge_texts(tx, rows)
    entries.insert_keys_and_bodies(db, [(new.row, new.content, new.prepared.record) for new in redactions])
    for row, _, _, prepared in redactions:
        embedder = db.keyring.optional_token(Name.EMBEDDER, prepared.embedder)
        entries.update(db, row, embedder=embedder, marks=expiry.marked(row, mark, tx.now))
    indexing.count_without_vector(tx, (new.admission.label for new in redactions if new.prepared.embedder is None))
    journal.append_last(db, journal.Redacted(tx.now, db.tenant, mark, [row.id for row in rows]))


def move_citations(tx: Transaction, claim: Visible, supports: tuple[Support, ...]) -> None:
    """The claim cites the same words of evidence that has been redacted."""
    claim.content.supports = supports
    entries.rewrite(tx.db, claim.encrypted, content=claim.content)


def pin(tx: Transaction, found: Visible, *, pinned: bool) -> Entry:
    if pinned and not found.row.pinned:
        quotas.charge_pin(tx, found.row)
    row = entries.update(tx.db, found.row, pinned=int(pinned), due_at=tx.now)
    tx.record(
        EventName.UPDATE, rule=found.rule, subject=found.label.subject, entries=[row.id], facts={"pinned": pinned}
    )
    return reader.just_written(tx, row, found.label, found.content)


def readmit(
    tx: Transaction, found: Visible, admission: Admission, prepared: Prepared | None = None, **linked: Any
) -> Entry:
    """Give a stored entry the state and trust of a new admission, such as a reviewer's approval.

    The content is stored as `found` now has it. `linked` can change its `supersedes`, `superseded_by` and `version`.
    """
    db, label, content = tx.db, admission.label, found.content
    content.held_for = admission.held_for
    if prepared:
        linked["embedder"] = db.keyring.optional_token(Name.EMBEDDER, prepared.embedder)
        indexing.count_without_vector(tx, [label] if prepared.embedder is None else [])
    if "supersedes" in linked:
        links.unlink_parents(db, found.row.id)
        links.link(db, found.row.id, supersedes=linked["supersedes"], evidence=content.evidence_ids)
    admitted = {"state": label.state.value, "trust": label.trust.value, "due_at": tx.now}
    row = entries.rewrite(
        db, found.encrypted, content=content, material=prepared.record if prepared else None, **admitted, **linked
    )
    return reader.just_written(tx, row, label, content)


def reindex(tx: Transaction, encrypted: EncryptedEntry, prepared: Prepared) -> None:
    reader.internal_content(tx.db, encrypted)  # raises: a row that was altered meanwhile must not get a fresh MAC
    embedder = tx.db.keyring.optional_token(Name.EMBEDDER, prepared.embedder)
    entries.rewrite(tx.db, encrypted, material=prepared.record, embedder=embedder)


def replace_index_records(db: TenantDb, made: Sequence[tuple[EncryptedEntry, bytes]]) -> None:
    """The entries do not count as changed. Call `reload_indexes` after the last ones."""
    entries.replace_material(db, made)


def set_archived(tx: Transaction, rows: Sequence[Row]) -> None:
    """Move the encrypted bodies to the cold tier. The caller has left out what a legal hold covers."""
    entries.move_to_cold_tier(tx.db, rows)
    entries.update_many(tx.db, [row._replace(state=State.ARCHIVED.value, due_at=tx.now) for row in rows])


def set_unarchived(tx: Transaction, row: Row) -> Row:
    entries.warm(tx.db, row)
    # A damaged one comes back as it is, and recall and `doctor` report it.
    refreshed = indexing.refreshed_records(tx.db, list(entries.fetch_many(tx.db, [row.id], "material")))
    replace_index_records(tx.db, refreshed.made)
    marks = expiry.marked(row, UNARCHIVED, tx.now)
    return entries.update(tx.db, row, state=State.ACTIVE.value, marks=marks, due_at=tx.now)


def mark(tx: Transaction, rows: Sequence[Row], name: str) -> None:
    """Note an event that a retention rule counts from, and have the next sweep look at the rows."""
    entries.update_many(tx.db, [row._replace(marks=expiry.marked(row, name, tx.now), due_at=tx.now) for row in rows])


def _add_marks(tx: Transaction, entry_id: str, names: Sequence[str]) -> None:
    if (row := entries.fetch_row(tx.db, entry_id)) and entries.has_valid_mac(tx.db, row):
        entries.update(tx.db, row, marks=json.dumps({**expiry.marks_of(row.marks), **dict.fromkeys(names, 0)}))


def unmark(tx: Transaction, rows: Sequence[Row], name: str) -> None:
    for row in rows:
        others = {mark: at for mark, at in expiry.marks_of(row.marks).items() if mark != name}
        entries.update(tx.db, row, marks=json.dumps(others))


def note_access(tx: Transaction, rows: Iterable[Row]) -> None:
    entries.update_many(tx.db, [row._replace(accessed_at=max(tx.now, row.accessed_at)) for row in rows])


def keep_expiry_times(db: TenantDb, outgoing: Policy, incoming: Policy, now: int) -> None:
    """Store the expiry times that only the outgoing policy gave, so that a more generous one extends nothing."""
    entries.update_many(db, with_kept_expiry(db, outgoing, incoming, now))


def with_kept_expiry(db: TenantDb, outgoing: Policy, incoming: Policy, now: int) -> list[Row]:
    """The rows that `keep_expiry_times` changes, as it would store them."""
    changed = []
    for row in entries.each_row(db):
        if entries.has_valid_mac(db, row) and (ends := expiry.expiry_of(db, outgoing, row)) < row.expires_at:
            is_final = ends <= now or not outgoing.tracks_access  # an access may still move it
            if is_final and ends < expiry.expiry_of(db, incoming, row):
                changed.append(row._replace(expires_at=ends))
    return changed
