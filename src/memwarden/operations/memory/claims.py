"""Makes a claim from evidence, or adds the evidence to an equal claim. Either may end other claims."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from memwarden.contract.provenance import claim_class, claim_subject
from memwarden.contract.views import View
from memwarden.engine import reader
from memwarden.engine.reader import Visible
from memwarden.engine.transaction import Call, Transaction
from memwarden.engine.write_plan import Planned, Planner, Source
from memwarden.model import limits
from memwarden.model.draft import Draft
from memwarden.model.endings import EndingKind, endings_of
from memwarden.model.entry import Entry
from memwarden.model.ids import new_id
from memwarden.model.statement import Cited, Statement, check_whole, comparable, span_in
from memwarden.model.times import NEVER
from memwarden.operations.memory import remember, replacement
from memwarden.storage.tables.keyring import WriteKey


class Claimed(NamedTuple):
    """A stored claim, and what storing it did to others."""

    entry: Entry
    is_new: bool
    ended: Sequence[str] = ()  # the ids of the claims that it ended
    possibly_ended: Sequence[str] = ()  # and of the one that it only proposes to end
    refusals: Sequence[str] = ()  # why it did not end a claim that it contradicts or names; they hold no content


def resolve(tx: Transaction, evidence: Sequence[Cited]) -> list[Source]:
    return list(
        dict.fromkeys(source_of(tx, reader.find(tx, cited.id, argument="evidence"), cited) for cited in evidence)
    )


def source_of(tx: Transaction, found: Visible, cited: Cited) -> Source:
    span = found.row.id, *span_in(found.content.text, cited)
    return Source(span, found.label, found.content.depth, tx.db.keyring.optional_name(found.row.source), found.row.at)


def dated(tx: Transaction, class_id: str, statement: Statement) -> Statement:
    """With the class's review date, unless it has one. Whole days, so that both plans of a call agree."""
    check_whole(statement)
    memory_class = tx.policy.classes.get(class_id)
    if statement.review_at is not None or memory_class is None:
        return statement
    return msgspec.structs.replace(statement, review_at=memory_class.next_review(tx.now))


def claim(call: Call, asked: Draft) -> Claimed:
    leads = replacement.search(call, asked) if asked.replaces is True else None
    before: list[Visible] = []  # the claims that it was compared with, as the last plan found them
    plans: list[Planned] = []

    def plan(planner: Planner) -> list[Planned]:
        tx = planner.tx
        evidence = resolve(tx, asked.evidence)
        labels = [source.label for source in evidence]
        subject = claim_subject(tx.principal, labels)
        class_id = asked.class_id or claim_class(tx.policy.for_subject(subject), labels)
        statement = dated(tx, class_id, asked.statement or Statement())
        at = max(source.at for source in evidence) if asked.at is None else asked.at
        draft = replace(asked, subject=subject, class_id=class_id, statement=statement, at=at)
        plans[:] = [planned := planner.plan(asked, completed=draft, evidence=evidence)]
        if planned.existing_entry is None:
            if isinstance(asked.replaces, str):
                before[:] = [replacement.to_end(tx, planned, asked.replaces)]
            elif leads:
                before[:] = replacement.on_topic(tx, planned, leads)
            _settle(tx, planned, before)
        return plans

    written = remember.store(call, plan)[0]
    outcome = plans[0].replacement
    if outcome is None:
        return Claimed(*written)
    changes = [(old.row.id, endings_of(old.row.marks), outcome.changed.get(old.row.id)) for old in before]
    current = [(old_id, was, now) for old_id, was, now in changes if now and not was.first]
    ended = [old_id for old_id, _, now in current if now.first]
    doubted = [
        old_id
        for old_id, was, now in current
        if any(link.kind is EndingKind.PROPOSED for link in now.links - was.links)
    ]
    return Claimed(*written, ended, doubted, outcome.refusals)


def _settle(tx: Transaction, plan: Planned, others: list[Visible]) -> None:
    """Work out whether the claim is new, and what it ends."""
    plan.claim_key, plan.new_id = key_of(plan), new_id()
    if others:
        plan.replacement = replacement.outcome(tx, plan, plan.new_id, others)
    keyed = reader.read_id(tx, tx.db.keyring.entry_for(plan.claim_key), View.AGENT)
    # The key names only the last of equal claims, and a value can come back.
    equals = [*filter(None, [keyed]), *(found for found in others if _says_the_same(found, plan))]
    for equal in equals:
        if _joins(plan, equal):
            plan.existing_entry, plan.new_id = equal.entry(), equal.row.id
            if others:  # without its evidence, the stored claim has gained no right to end anything
                has_evidence = plan.merges_into or _has_support(equal, plan)
                plan.replacement = replacement.outcome(tx, plan, equal.row.id, others) if has_evidence else None
            return


def _says_the_same(found: Visible, plan: Planned) -> bool:
    entry, draft = found.entry(), plan.draft
    stored = replace(draft, text=entry.text, source=entry.source, tags=entry.tags, metadata=entry.metadata)
    return key_of(msgspec.structs.replace(plan, draft=replace(stored, statement=found.statement))) == plan.claim_key


def key_of(plan: Planned) -> WriteKey:
    """Equal for claims that say the same under the same label. No principal has the empty id."""
    label, said = plan.label, plan.draft.statement or Statement()
    about, attribute, value = map(comparable, (said.about, said.attribute, said.value))
    same = Draft(
        comparable(plan.draft.text),
        label.origin,
        class_id=label.class_id,
        source=plan.draft.source,
        scope=label.scope,
        classification=label.classification,
        tags=plan.draft.tags,
        metadata=plan.draft.metadata,
        statement=Statement(about, attribute, value, said.valid_from, said.valid_until),
    )
    named = label.subject if isinstance(label.subject, str) else None
    return named, "", None, f"{label.trust} {label.state} {same.digest().hex()}"


def _has_support(claim: Visible, plan: Planned) -> bool:
    spans = {source.span for source in plan.evidence}
    return any(set(support.spans) == spans for support in claim.content.supports)


def _joins(plan: Planned, equal: Visible) -> bool:
    """Is the stored claim returned in place of a new one? If it is to gain the evidence, the plan is told."""
    content = equal.content
    if equal.label._replace(expires_at=0) != plan.label._replace(expires_at=0):
        return False
    if _has_support(equal, plan):
        return True
    # A value that was true twice is two claims.
    ends = plan.replacement.own.ended_at if plan.replacement else NEVER
    if endings_of(equal.row.marks).ended_at != ends:
        return False
    if sum(len(support.spans) for support in content.supports) + len(plan.evidence) > limits.EVIDENCE_ENTRIES:
        return False
    # Deeper evidence may itself rest on this claim, and the two would then hold each other up for ever.
    if plan.depth <= content.depth:
        plan.merges_into = equal
    return True
