"""Makes entries' index records, and sends the embedder only what it may be sent."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

from memwarden.contract.admission import is_embedded
from memwarden.contract.decisions import expired
from memwarden.contract.review import KEPT_FROM_EMBEDDER, is_restricted_for_embedder, may_leave_for_embedder
from memwarden.engine import reader
from memwarden.engine.runtime import Runtime
from memwarden.engine.transaction import Call, Transaction
from memwarden.model.enums import Classification, Origin, State, Subject
from memwarden.model.errors import IntegrityError
from memwarden.model.label import Label
from memwarden.retrieval import index_record, keywords
from memwarden.retrieval.index_record import Indexable, Prepared
from memwarden.storage.tables import deferred, entries, holds_and_restrictions
from memwarden.storage.tables.entries import EncryptedEntry, Row
from memwarden.storage.tables.expiry import expiry_of
from memwarden.storage.tenant import TenantDb

if TYPE_CHECKING:
    from memwarden.engine.write_plan import Planned

HOW_VECTORS_FOLLOW = (
    "The vectors are made while a program with the same model has the store open, such as `memwarden serve`; "
    "`memwarden reindex` makes them now."
)


class DeferringCall(Call):
    """A call whose new entries are stored without vectors, which follow in the background."""

    def __enter__(self) -> Self:
        self.mark = deferred.mark_for(self.runtime.embedder.name())
        return super().__enter__()


def defer(tx: Transaction, plans: Sequence[Planned]) -> None:
    """If the call defers embedding, mark the new entries that are to have a vector, and queue them."""
    if isinstance(tx.call, DeferringCall):
        new = (plan for plan in plans if not plan.existing_entry and is_embedded(plan.label))
        waiting = [plan for plan in new if may_embed(tx, plan.label.subject, plan.label.classification)]
        for plan in waiting:
            # In an imported chat only the speaker tells. It decides no more than the order.
            by_user = plan.label.origin == Origin.USER or plan.draft.speaker == Origin.USER
            plan.marks = (*plan.marks, tx.call.mark + deferred.OF_USERS * by_user)
        for mark in sorted({plan.marks[-1] for plan in waiting}):
            deferred.enqueue(tx.db, mark, tx.db.change)


def is_deferred(plan: Planned) -> bool:
    return any(name.startswith(deferred.MARK) for name in plan.marks)


def may_embed(tx: Transaction, subject: Subject | None, classification: Classification) -> bool:
    if not tx.call.runtime.embedder.is_hosted:
        return True
    return not _is_restricted(tx, subject, classification) and may_leave_for_embedder(tx.policy, classification)


def _is_restricted(tx: Transaction, subject: Subject | None, classification: Classification) -> bool:
    restrictions = holds_and_restrictions.current(tx.db).restrictions
    return bool(restrictions and is_restricted_for_embedder(restrictions.by_subject.get(subject, ()), classification))


def may_be_sent(tx: Transaction, row: Row) -> bool:
    """May a stored entry's text go to the embedder? Not if it cannot be recalled."""
    if not entries.has_valid_mac(tx.db, row):
        return True  # opening it reports the damage
    current = row.state == State.ACTIVE and row.origin != Origin.SYSTEM and not row.superseded_by
    if not current or expired(expiry_of(tx.db, tx.policy, row), tx.now):
        return False
    subject = tx.db.keyring.known_name(row.subject) if tx.call.runtime.embedder.is_hosted else None
    return may_embed(tx, subject, Classification(row.classification))


def unless_restricted(tx: Transaction, subject: Subject | None, level: Classification | None) -> Classification | None:
    """None in place of the level if the subject's restriction keeps the text from a hosted embedder."""
    return None if level and tx.call.runtime.embedder.is_hosted and _is_restricted(tx, subject, level) else level


def embedded_as(label: Label) -> Classification | None:
    """What `prepare` needs to know of an entry: its classification, or None if it is to have no vector."""
    return label.classification if is_embedded(label) else None


def embedded_in(tx: Transaction, label: Label) -> Classification | None:
    """As `embedded_as`, under the restrictions that are in force."""
    return unless_restricted(tx, label.subject, embedded_as(label))


def prepare(runtime: Runtime, items: Sequence[Indexable], *, embed: Classification | None) -> list[Prepared]:
    """Make index records. Call it outside any transaction, as an embedder can be slow."""
    if embed and runtime.embedder.is_hosted and not may_leave_for_embedder(runtime.policy(), embed):
        runtime.warn_once(f"Entries that are {embed} are stored without vectors: {KEPT_FROM_EMBEDDER}.")
        embed = None
    prepared, failure = index_record.prepare(items, runtime.embedder if embed else None)
    if failure:
        runtime.warn_once(f"Entries are stored without vectors, until `memwarden reindex`: {failure}.")
    return prepared


def prepare_for(call: Call, items: Sequence[Indexable], *, embed: Classification | None) -> list[Prepared]:
    return prepare(call.runtime, items, embed=None if isinstance(call, DeferringCall) else embed)


def count_without_vector(tx: Transaction, labels: Iterable[Label]) -> None:
    """What is deferred, or kept from the embedder by the policy, is counted apart, as it is no outage."""
    lacking = "writes_deferred" if isinstance(tx.call, DeferringCall) else "writes_without_vector"
    failures = Counter(may_embed(tx, label.subject, label.classification) for label in labels if is_embedded(label))
    for failed, count in failures.items():
        tx.db.count(lacking if failed else "writes_kept_from_embedder", count)


class Refreshed(NamedTuple):
    made: list[tuple[EncryptedEntry, bytes]]  # each stale entry, with its new index record
    damaged: dict[str, IntegrityError]  # by entry id


def imported_file(db: TenantDb, row: Row | None) -> str | None:
    """The first release gave an imported note no title, so its file's name stands in for one."""
    return db.keyring.known_name(row.source) if row and row.origin == Origin.IMPORT else None


def refreshed_records(db: TenantDb, found: Sequence[EncryptedEntry]) -> Refreshed:
    """Today's index records for the entries that have an earlier release's. `found` has the part "material"."""
    result, stale = Refreshed([], {}), {}
    for encrypted in found:
        try:
            if (record := reader.internal_index_record(db, encrypted)).analyzer < keywords.ANALYZER:
                stale[encrypted.row.id] = encrypted, record
        except IntegrityError as error:
            result.damaged[encrypted.row.id] = error
    for with_content in list(entries.fetch_many(db, list(stale))):
        encrypted, record = stale[with_content.row.id]
        try:
            if made := index_record.refreshed(
                record, reader.internal_content(db, with_content), imported_file(db, encrypted.row)
            ):
                result.made.append((encrypted, made))
        except IntegrityError as error:
            result.damaged[encrypted.row.id] = error
    return result
