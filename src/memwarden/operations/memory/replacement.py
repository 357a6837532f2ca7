"""Gathers the claims that a new one may end, for `contract/replacement.py` to compare."""

from __future__ import annotations

from typing import NamedTuple

from memwarden.contract import replacement
from memwarden.contract.provenance import claim_subject
from memwarden.contract.replacement import Outcome, Said, Side
from memwarden.contract.views import View
from memwarden.engine import grounds, reader
from memwarden.engine.reader import Visible
from memwarden.engine.searching import uses_index
from memwarden.engine.transaction import Call, Transaction
from memwarden.engine.write_plan import Planned
from memwarden.model.draft import Draft
from memwarden.model.endings import endings_of
from memwarden.model.enums import Kind
from memwarden.model.errors import IntegrityError, InvalidInput
from memwarden.model.statement import Statement, stated_value, topic_of
from memwarden.policy.policy import Action
from memwarden.storage.tables import entries


class Leads(NamedTuple):
    """The claims that the index had on a topic, and the tenant's change counter at that moment."""

    ids: list[str]
    change: int


@uses_index
def search(call: Call, asked: Draft) -> Leads:
    """Ask the index before the write begins, so that loading it holds up no writer."""
    with call.runtime.cache.tenant(call.tenant) as index, call.read() as tx:
        tx.authorise(Action.WRITE)
        labels = [reader.find(tx, entry_id, argument="evidence").label for entry_id in asked.evidence_ids]
        subject = claim_subject(tx.principal, labels)
        partition = index.load(tx.db, subject, tx.policy, None)[0]
        return Leads(partition.on_topic(topic_of(subject, asked.statement or Statement())), tx.db.change)


def on_topic(tx: Transaction, plan: Planned, leads: Leads) -> list[Visible]:
    """The claims on the new one's topic, oldest first. The index only proposes, and the reader decides again."""
    db, subject = tx.db, plan.label.subject
    topic = topic_of(subject, plan.draft.statement or Statement())
    if topic.attribute in tx.policy.multi_valued:
        return []
    ids = {*leads.ids, *entries.ids_altered_since(db, leads.change)}
    ids.update(encrypted.row.id for encrypted in entries.scan(db, "content", subject, after=leads.change))
    claims = []
    for encrypted in list(entries.fetch_many(db, sorted(ids))):
        try:
            found = reader.read(tx, encrypted, View.AGENT) if encrypted.row.kind == Kind.CLAIM else None
            claims += [found] if found and topic_of(found.label.subject, found.statement) == topic else []
        except IntegrityError:  # recall leaves it out too, and says so
            continue
    return sorted(claims, key=lambda found: found.row.seq)


def latest_quoting(tx: Transaction, said: Statement, spans: list[tuple[str, int, int]]) -> Said | None:
    """A claim is no quotation of anybody, so only plain evidence counts."""
    quoting = []
    for entry_id, start, end in spans if said.value is not None else ():
        try:
            found = reader.read_id(tx, entry_id, View.HISTORY)
            text = found.content.text if found and found.row.kind == Kind.EVIDENCE else ""
        except IntegrityError:  # what cannot be read shows nothing
            continue
        if found and text and replacement.is_quoted(said.value, text, start, end):
            quoting.append(grounds.said_of(found.row))
    return replacement.latest(quoting) if quoting else None


def _stored_side(tx: Transaction, tracer: grounds.Tracer, found: Visible, new: Side) -> Side:
    content, said, own = found.content, found.statement, tracer.of(found)
    spans = [
        span
        for support in (content.supports if own.said.is_after(new.grounds.said) else ())  # else it cannot end `new`
        if (cited := tracer.of_citations(found.label.origin, (span[0] for span in support.spans)))
        and replacement.strength(cited) == replacement.strength(own)
        for span in support.spans
    ]
    value, approved = stated_value(said.value, content.text), content.approved_by is not None
    quoted = latest_quoting(tx, said, spans)
    return Side(
        found.row.id, found.label, said, value, found.row.at, own, quoted, approved, endings_of(found.row.marks)
    )


def outcome(tx: Transaction, plan: Planned, claim_id: str, others: list[Visible]) -> Outcome:
    """What the planned claim does to the others, and they to it, if it is stored under this id."""
    draft, tracer, spans = plan.draft, grounds.Tracer(tx), [source.span for source in plan.evidence]
    said, own = draft.statement or Statement(), tracer.of_citations(plan.label.origin, (span[0] for span in spans))
    if own is None:
        raise IntegrityError("evidence: rests on an entry that is damaged. Run `memwarden doctor`.")
    at = own.said.at if draft.at is None else draft.at
    new = Side(
        claim_id, plan.label, said, stated_value(said.value, draft.text), at, own, latest_quoting(tx, said, spans)
    )
    sides = [_stored_side(tx, tracer, found, new) for found in others]
    if isinstance(draft.replaces, str):
        return replacement.end(tx.policy, tx.principal, new, sides[0], tx.now)
    return replacement.replace(tx.policy, tx.principal, new, sides, tx.now)


def to_end(tx: Transaction, plan: Planned, claim_id: str) -> Visible:
    found = reader.find(tx, claim_id, View.AGENT, "replaces")
    if found.row.kind != Kind.CLAIM:
        raise InvalidInput("replaces: names evidence, which is never ended. Name a claim, or supersede or forget it.")
    if found.label.subject != plan.label.subject:
        raise InvalidInput("replaces: names a claim about another subject than the evidence is about.")
    return found
