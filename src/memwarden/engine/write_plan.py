"""Takes an agent's draft through the screens and the contract, to the write that would follow. It changes nothing.

`Planner.plan` builds the label, screens the content, and has the contract admit the result and allow the principal to
write it. `engine/writer.py` then stores the plan.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import msgspec

from memwarden.contract.admission import (
    Admission,
    Provenance,
    Screening,
    ScreenResult,
    admit,
    decide_content,
    decide_quota,
    is_embedded,
    may_be_outside,
    screens_for,
)
from memwarden.contract.decisions import decide_write, subject_for
from memwarden.contract.provenance import capped, derived_label, first_label, label_request
from memwarden.contract.replacement import Outcome
from memwarden.contract.views import View
from memwarden.engine import echoes, reader
from memwarden.engine.purge import tombstone_end
from memwarden.engine.reader import Visible
from memwarden.engine.screener import Screener
from memwarden.engine.transaction import Transaction
from memwarden.model.draft import Draft
from memwarden.model.entry import Entry
from memwarden.model.enums import GONE, SHARED, Subject, Trust
from memwarden.model.errors import Denied, IntegrityError, InvalidInput, WriteConflict
from memwarden.model.label import Label
from memwarden.model.principal import Principal
from memwarden.policy.policy import Action
from memwarden.storage.tables import blocked_sources, entries
from memwarden.storage.tables.entries import Row
from memwarden.storage.tables.keyring import WriteKey

ECHO = ScreenResult("echo", "recalled", "drop")


class Source(NamedTuple):
    """A span of evidence that the caller may see."""

    span: tuple[str, int, int]
    label: Label
    depth: int
    source: str | None
    at: int


class Replaced(NamedTuple):
    """The entry that a draft supersedes."""

    row: Row
    label: Label
    depth: int


class _Precedent(NamedTuple):
    """What the contract said of a draft whose content changed nothing. It holds for others that ask for the same."""

    screening: Screening
    screens_names: bool
    admission: Admission
    rule: str


class Planned(msgspec.Struct, gc=False):
    """A write that the contract has allowed."""

    draft: Draft  # as screened
    admission: Admission
    screen_results: Sequence[ScreenResult]
    rule: str
    key: WriteKey | None
    request: bytes | None  # the digest of what was asked, if there is a key
    evidence: Sequence[Source]
    depth: int
    replaces: Row | None
    existing_entry: Entry | None  # what is returned in place of a new entry
    claim_key: WriteKey | None = None  # by which an equal claim finds this one
    merges_into: Visible | None = None  # an equal claim, which gains the evidence
    new_id: str | None = None  # of a claim, which the links of `replacement` name
    replacement: Outcome | None = None
    marks: Sequence[str] = ()  # for the entry's row, whether it is new or not
    marks_for_replaced: Sequence[str] = ()

    @property
    def label(self) -> Label:
        return self.admission.label

    @property
    def is_embedded(self) -> bool:
        return is_embedded(self.label)


@contextmanager
def with_location(place: str) -> Iterator[None]:
    """Say which row or line an error is about."""
    try:
        yield
    except (InvalidInput, WriteConflict, Denied) as error:
        error.args = (f"{place}: {error}",)
        raise


def key_conflict() -> WriteConflict:
    return WriteConflict("key: was already used for other content. Use a new key, or supersede the first entry.")


def _stored_under(tx: Transaction, key: WriteKey, request: bytes | None) -> Entry | None:
    """What an earlier write with the same idempotency key stored, if that still counts."""
    entry_id = tx.db.keyring.entry_for(key)
    if not entry_id:
        return None
    encrypted = entries.fetch(tx.db, entry_id)
    if encrypted is None:
        raise IntegrityError(
            f"Entry {entry_id} was written with this key, and its row is gone. Run `memwarden doctor`."
        )
    if reader.internal_label(tx.db, tx.policy, encrypted.row).state in GONE:
        # The content is not compared: a conflict would tell the caller something about what was forgotten.
        lasts = tx.now < tombstone_end(tx.policy, encrypted.row)
        return reader.tombstone_of(tx, encrypted.row, key[0] or SHARED) if lasts else None
    if (found := reader.read(tx, encrypted, View.RETRY)) is None:
        return None
    if request not in (found.content.request, *(support.request for support in found.content.supports)):
        raise key_conflict()
    return found.entry()


class Planner:
    """Plans the writes of one transaction. Rows with the same label share one decision."""

    def __init__(self, tx: Transaction, screener: Screener) -> None:
        tx.authorise(Action.WRITE)
        self.tx = tx
        self._screener = screener
        self._rules: dict[Label, str] = {}
        self._precedents: dict[object, _Precedent] = {}
        self._reads_source = bool(tx.policy.promotions or tx.policy.canary)  # a promotion rule may
        self._blocked: Callable[[str], bool] | None = None

    def plan(
        self,
        asked: Draft,
        place: int = 0,
        *,
        completed: Draft | None = None,
        evidence: Sequence[Source] = (),
        replaced: Replaced | None = None,
        ceiling: Trust = Trust.VERIFIED,
    ) -> Planned:
        """`completed` is `asked` with what it takes from its evidence, or from the entry that it replaces.

        Neither its origin nor a promotion rule gives it more trust than `ceiling`.
        """
        tx, draft = self.tx, completed or asked
        derived = bool(evidence or replaced)
        # Unless a screen finds something, the contract reads only the label of such a draft, and perhaps its source.
        is_plain = not (derived or echoes.is_possible(tx.call, draft.text))
        question = label_request(draft), ceiling, self._reads_source and draft.source
        if is_plain and (precedent := self._precedents.get(question)):
            screening, screens_names, admission, rule = precedent
            if not self._screener.screen(place, draft, screening, screens_names)[1]:
                tx.call.subject = admission.label.subject
                planned = Planned(draft, admission, (), rule, None, None, (), 0, None, None)
                return self._checked(planned, asked)

        policy, principal, now = tx.policy, tx.principal, tx.now
        subject = tx.call.subject = subject_for(policy, principal, draft.subject, Action.WRITE)
        policy = policy.for_subject(subject)
        label, depth = first_label(policy, tx.db.tenant, subject, draft, now), 0
        if derived:
            cited = [source.label for source in evidence]
            label = derived_label(label, cited, replaced and replaced.label, replaced and replaced.row.deadline)
            depth = max([replaced.depth if replaced else 0, *(source.depth + 1 for source in evidence)])

        # An echo is recalled text that an agent writes back. It is dropped, so that it cannot pass for new evidence.
        new_text, echoed = (draft.text, None) if is_plain else echoes.without_blocks(tx, draft.text)
        if derived and not new_text:
            raise InvalidInput("text: holds only recalled entries. Say what is new, and cite them as evidence.")
        echo = echoed if not new_text else None if derived or is_plain else echoes.repeated_hit(tx, label, draft)
        draft = replace(draft, text=new_text) if echoed else draft
        quotes_recall = not is_plain and echoes.holds_an_item(draft.text)
        label = capped(label, ceiling, quotes_recall=quotes_recall)
        outside = quotes_recall or any(may_be_outside(source.label, source.depth) for source in evidence)
        screening = screens_for(policy, label, relays_outside=outside)
        draft, screen_results = self._screener.screen(place, draft, screening, policy.screens_names)

        provenance = Provenance(draft.source, [source.source for source in evidence])
        admission = admit(
            policy,
            principal,
            label,
            screen_results,
            provenance,
            now,
            drift=bool(tx.drift),
            replaced=replaced and replaced.label,
            ceiling=ceiling,
        )
        rule = self._rule(admission.label)
        if is_plain and not screen_results:
            self._precedents[question] = _Precedent(screening, policy.screens_names, admission, rule)
        replaces = replaced.row if replaced else None
        planned = Planned(draft, admission, screen_results, rule, None, None, evidence, depth, replaces, None)
        if self._checked(planned, asked).existing_entry is None and (echoed or echo):
            planned.screen_results, planned.existing_entry = [ECHO, *screen_results], echo
        return planned

    def _checked(self, planned: Planned, asked: Draft) -> Planned:
        """Add the idempotency key and what it stored before, and have the contract allow the content."""
        tx, draft, results = self.tx, planned.draft, planned.screen_results
        if asked.key and (key := write_key(tx.principal, planned.label.subject, asked)):
            planned.key, planned.request = key, asked.digest()
            planned.existing_entry = _stored_under(tx, key, planned.request)
            # A retry stores nothing, so it is not refused for what the screens have learned to find since.
            results = () if planned.existing_entry else results
        blocked = draft.source is not None and self._is_blocked(draft.source)
        if blocked or results or planned.depth:
            decide_content(tx.policy, results, source_blocked=blocked, depth=planned.depth).require()
        if "entry_bytes" in tx.policy.quotas:
            decide_quota(tx.policy, "entry_bytes", len(draft.text.encode())).require()
        return planned

    def _rule(self, label: Label) -> str:
        rule, tx = self._rules.get(label), self.tx
        if rule is None:
            rule = self._rules[label] = decide_write(tx.policy, tx.principal, label, tx.now).require().rule
        return rule

    def _is_blocked(self, source: str) -> bool:
        self._blocked = self._blocked or blocked_sources.blocker(self.tx.db)
        return self._blocked(source)


def write_key(principal: Principal, subject: Subject, draft: Draft) -> WriteKey | None:
    named = subject if isinstance(subject, str) else None
    return (named, principal.id, principal.purpose, draft.key) if draft.key else None
