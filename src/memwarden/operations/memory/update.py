"""Supersedes an entry, alone or with its repeats, and pins one."""

from __future__ import annotations

from dataclasses import replace

import msgspec

from memwarden.contract.admission import admit_together
from memwarden.contract.decisions import decide_mutate
from memwarden.contract.provenance import inherits_content
from memwarden.engine import reader, writer
from memwarden.engine.reader import Visible
from memwarden.engine.transaction import Call, Transaction
from memwarden.engine.write_plan import Planned, Planner, Replaced, with_location
from memwarden.model.draft import Draft
from memwarden.model.entry import Entry
from memwarden.model.errors import InvalidInput, WriteConflict
from memwarden.model.statement import Statement
from memwarden.operations.memory import claims, remember, repeats
from memwarden.policy.policy import Action
from memwarden.retrieval.filters import Filter
from memwarden.storage.tables.entries import Content, Row


def superseded() -> WriteConflict:
    return WriteConflict("id: the entry has been superseded. Read its history, and use the last version.")


def find_to_change(tx: Transaction, entry_id: str) -> Visible:
    """An entry that the caller may see and change. Its rule is the one that allows the change."""
    tx.authorise(Action.MUTATE)
    found = reader.find(tx, entry_id)
    tx.call.subject = found.label.subject
    found.rule = decide_mutate(tx.policy, tx.principal, found.label, tx.now).require().rule
    return found


def _statement(tx: Transaction, class_id: str, asked: Draft, old: Content) -> Statement | None:
    """A successor is on the same topic. Its value, period and confidence are its own."""
    if not (asked.statement or asked.evidence or old.statement):
        return None
    new, was = asked.statement or Statement(), old.statement or Statement()
    topic = {"about": new.about or was.about, "attribute": new.attribute or was.attribute}
    return claims.dated(tx, class_id, msgspec.structs.replace(new, **topic))


def require_other_evidence(asked: Draft, entry_id: str) -> None:
    if entry_id in asked.evidence_ids:
        raise InvalidInput("evidence: names the entry that is being replaced. Cite what shows it to be outdated.")


def _successor(
    planner: Planner, entry_id: str, asked: Draft, inherited: set[str], place: int = 0, like: Draft | None = None
) -> tuple[Planned, Row]:
    """With the row that it replaces. Its speaker is that of `like`, so that recall shows the two as one hit."""
    tx = planner.tx
    found = find_to_change(tx, entry_id)
    row, old, content = found.row, found.label, found.content
    kept = inherited if inherits_content(tx.policy, asked.origin, old) else set()
    draft = replace(
        asked,
        subject=old.subject,
        class_id=old.class_id,
        conversation=tx.db.keyring.optional_name(row.conversation),
        statement=_statement(tx, old.class_id, asked, content),
        **{name: getattr(content, name) for name in kept},
        speaker=like.speaker if like else content.speaker if asked.origin is old.origin else None,
    )
    evidence, replaced = claims.resolve(tx, asked.evidence), Replaced(row, old, content.depth)
    return planner.plan(asked, place, completed=draft, evidence=evidence, replaced=replaced), row


def supersede(
    call: Call, entry_id: str, asked: Draft, inherited: set[str], if_version: int | None, among: Filter | None
) -> Entry:
    """`inherited` names the fields of content that the caller left out, which the new version keeps.

    Each repeat that passes `among` gets a new version of its own. So it keeps its class, scope and lifetime, and is
    reinstated, exported and synced as any other entry is.
    """
    leads = repeats.search(call, entry_id, among) if among else None

    def plan(planner: Planner) -> list[Planned]:
        own, row = _successor(planner, entry_id, asked, inherited)
        if own.existing_entry:
            return [own]
        if row.superseded_by:
            raise superseded()
        if if_version not in (None, row.version):
            raise WriteConflict(f"if_version: the entry is at version {row.version}. Read it again.")
        plans = []
        for place, other in enumerate(repeats.find(planner.tx, entry_id, leads) if leads else (), 1):
            with with_location(repeats.A_REPEAT):
                require_other_evidence(asked, other)
                again = replace(asked, key=None, supersedes=other)
                plans.append(_successor(planner, other, again, inherited, place, own.draft)[0])
        plans.append(own)  # last, as the latest of equals leads a hit
        admissions = admit_together([planned.admission for planned in plans])
        return [
            msgspec.structs.replace(planned, admission=admission)
            for planned, admission in zip(plans, admissions, strict=True)
        ]

    return remember.store(call, plan)[-1].entry


def pin(tx: Transaction, entry_id: str, pinned: bool) -> Entry:
    found = find_to_change(tx, entry_id)
    if found.row.superseded_by:
        raise superseded()
    return writer.pin(tx, found, pinned=pinned)
