"""Puts a privacy officer's correction in an entry's place. It passes the screens and admission like any write."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from memwarden.contract.admission import (
    Admission,
    ScreenResult,
    admit_correction,
    decide_content,
    decide_quota,
    refusing_quarantine,
    screens_for,
)
from memwarden.contract.decisions import expired
from memwarden.contract.provenance import capped, corrected_label
from memwarden.contract.views import View
from memwarden.engine import echoes, endings, indexing, lineage, reader, recheck, tombstones, writer
from memwarden.engine.reader import Visible
from memwarden.engine.screener import Screener
from memwarden.engine.transaction import EntryNotVisible, PrivilegedCall, Transaction
from memwarden.engine.writer import NewEntry
from memwarden.model.draft import Draft, parse_draft
from memwarden.model.endings import endings_of
from memwarden.model.entry import Entry
from memwarden.model.enums import ANY, LIVE, EventName, State
from memwarden.model.errors import InvalidInput, WriteConflict
from memwarden.model.ids import new_id
from memwarden.model.label import Label
from memwarden.model.statement import Statement, check_whole, comparable, parse_statement
from memwarden.operations.privacy import subject_requests
from memwarden.storage.tables import blocked_sources
from memwarden.storage.tables.entries import Content, Row

_RULE = "handle:privacy"
_BESIDE_TEXT = ("speaker", "source", "tags", "metadata")
_STATED = ("attribute", "value")


class Correction(NamedTuple):
    draft: Draft  # only what the officer gave
    changed: Collection[str]  # the fields beside the text that the officer gave or emptied


class _Plan(NamedTuple):
    old: Row
    draft: Draft  # whole, and screened
    admission: Admission
    results: list[ScreenResult]


def parse(text: object, fields: Mapping[str, object]) -> Correction:
    """A field that is None is kept, and one that is empty is removed."""
    changed = {name: value for name, value in fields.items() if value is not None}
    given = {name: value for name, value in changed.items() if not (isinstance(value, str) and not value)}
    draft = parse_draft({"text": text, "origin": "operator"} | {name: given.get(name) for name in _BESIDE_TEXT})
    draft.statement = parse_statement(**{name: given.get(name) for name in _STATED})
    return Correction(draft, list(changed))


def _current(tx: Transaction, entry_id: str) -> Visible:
    found = reader.find(tx, entry_id, View.OFFICER)
    if found.label.state not in LIVE:
        raise EntryNotVisible("id")
    if found.label.superseded or expired(found.label.expires_at, tx.now):
        raise WriteConflict("id: the entry has expired or been superseded. Export the subject, and use a current one.")
    if found.label.class_id not in tx.policy.for_subject(found.label.subject).classes:
        raise InvalidInput("id: the policy no longer has this entry's class. Erase or revoke it instead.")
    return found


def _statement(was: Content, asked: Correction) -> Statement | None:
    """A claim keeps its topic and its period. Its value restates the wrong text, so it goes with that text."""
    if was.statement is None:
        if asked.draft.statement != Statement():
            raise InvalidInput("attribute: only a claim has an attribute and a value, and this entry is evidence.")
        return None
    changes = {name: getattr(asked.draft.statement, name) for name in _STATED if name in asked.changed}
    if asked.draft.text != was.text or changes.get("attribute", "") is None:
        changes.setdefault("value", None)
    statement = msgspec.structs.replace(was.statement, confidence=None, rationale=None, **changes)
    check_whole(statement)
    return statement


def _plan(tx: Transaction, entry_id: str, asked: Correction) -> _Plan:
    db, found = tx.db, _current(tx, entry_id)
    row, old, was, policy = found.row, found.label, found.content, tx.policy.for_subject(found.label.subject)
    label = corrected_label(policy, old)
    label = capped(label, label.trust, quotes_recall=echoes.holds_an_item(asked.draft.text))

    def screened(draft: Draft, under: Label) -> tuple[Draft, Sequence[ScreenResult]]:
        return Screener(db.keys).screen(0, draft, screens_for(policy, under), policy.screens_names)

    stored: dict[str, Any] = {"speaker": was.speaker, "tags": was.tags, "metadata": was.metadata}
    stored["source"] = db.keyring.optional_name(row.source)
    kept = {name: value for name, value in stored.items() if name not in asked.changed}
    whole = replace(asked.draft, statement=_statement(was, asked), **kept)
    draft, results = screened(whole, label)

    # What is kept has been let in before, unless it is still in quarantine: then it must not slip past the reviewer
    # on the officer's trust.
    restated = any(name in asked.changed for name in _STATED)
    unreviewed = screened(replace(asked.draft, statement=whole.statement if restated else None), label)[1]
    if old.state is State.CANDIDATE:
        unreviewed = [*unreviewed, *screened(replace(whole, text=""), old)[1]]
    refused = refusing_quarantine(unreviewed)
    blocked = asked.draft.source is not None and blocked_sources.is_blocked(db, asked.draft.source)
    decide_content(policy, [*results, *refused], source_blocked=blocked, depth=0).require()
    decide_quota(policy, "entry_bytes", len(draft.text.encode())).require()

    admission = admit_correction(policy, tx.principal, label, results, draft.source, tx.now)
    return _Plan(row, draft, admission, list(results))


def _carry_endings(tx: Transaction, wrong: list[Row], draft: Draft, correction: str) -> str | None:
    """Put the correction in the wrong claim's place among its attribute's values, and return its marks."""
    old, found = wrong[0], reader.find(tx, wrong[0].id, View.OFFICER)
    if draft.statement is None:
        return old.marks
    own = endings_of(old.marks)
    if comparable(draft.statement.attribute) != comparable(found.statement.attribute):
        return own._replace(links=frozenset()).written_into(old.marks)
    endings.pass_to(tx.db, old.subject, {row.id for row in wrong}, correction)
    if own.ended_at <= tx.now:  # it cites nothing, and the old evidence must stay outdated
        own = own._replace(overrules=own.overrules.union(found.content.evidence_ids))
    return own.written_into(old.marks)


def preview(call: PrivilegedCall, entry_id: str) -> list[Entry]:
    """What a correction would forget beside the wrong entry."""

    def look(tx: Transaction) -> list[Entry]:
        row = _current(tx, entry_id).row
        deleted = lineage.cascade(tx.db, [row, *lineage.earlier_versions(tx.db, row)]).deleted
        return reader.read_rows(tx, deleted[1:], View.OFFICER)[0]

    def record(tx: Transaction, found: list[Entry]) -> None:
        tx.record(EventName.REVIEW_READ, rule=_RULE, subject=ANY, entries=[entry.id for entry in found])

    return recheck.recorded(call, look, lambda found: found, record)


def correct(call: PrivilegedCall, entry_id: str, asked: Correction, case: subject_requests.Case) -> Entry:
    with call.read() as tx:
        first = _plan(tx, entry_id, asked)
        level = indexing.embedded_in(tx, first.admission.label)
    draft = first.draft
    [prepared] = indexing.prepare(call.runtime, [draft], embed=level)

    def commit(tx: Transaction) -> Entry:
        db, (old, again, admission, results) = tx.db, _plan(tx, entry_id, asked)
        label = admission.label
        if (again, label.state) != (draft, first.admission.label.state):
            raise WriteConflict("The entry or the policy changed meanwhile. Try again.")
        wrong, own_id = [old, *lineage.earlier_versions(db, old)], new_id()
        marks = _carry_endings(tx, wrong, draft, own_id)
        cascade = lineage.cascade(db, wrong)
        tombstones.tombstone(db, cascade, tx.now)
        tx.record_rows(EventName.DELETE_REQUESTED, cascade.deleted, rule=_RULE)

        content = writer.content_of(draft, results)
        content.held_for = admission.held_for
        new = NewEntry(admission, content, prepared, tx.principal.id, draft.source, id=own_id)
        new.conversation, new.at, new.deadline = db.keyring.optional_name(old.conversation), old.at, old.deadline
        new.version, new.marks = old.version + 1, marks
        [row] = writer.insert(tx, [new], charge_quotas=False)
        writer.count_screens(tx, results)
        facts = {"corrects": old.id} | ({"state": row.state, "held_for": content.held_for} if content.held_for else {})
        tx.record_rows(EventName.CREATE, [row], rule=_RULE, facts=facts)
        subject_requests.answered(tx, "correct", db.keyring.known_name(old.subject), case)
        return reader.find(tx, row.id, View.OFFICER).entry()

    return call.write_and_sync_journal(commit)
