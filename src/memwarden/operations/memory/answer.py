"""Makes the answer to a recall from what was ranked and opened: the block, and a hit for each entry in it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from memwarden.model import limits
from memwarden.model.endings import Ending, EndingKind, endings_of
from memwarden.model.entry import Citation, Entry, Hit
from memwarden.model.enums import Format, Kind, ShownAs, Status, Subject
from memwarden.model.principal import Principal
from memwarden.model.times import NEVER, to_micros
from memwarden.policy.policy import Policy
from memwarden.retrieval import chunking, compact_block, prompt_block
from memwarden.retrieval.chunking import Span
from memwarden.retrieval.intent import Query
from memwarden.retrieval.packing import Form, Packer, Wanted
from memwarden.retrieval.prompt_block import BlockItem
from memwarden.retrieval.ranking import Ranked
from memwarden.retrieval.search import Found, Narrowing
from memwarden.storage.tables.entries import Row

_FORMS: dict[Format, Form] = {Format.ENTRIES: prompt_block, Format.COMPACT: compact_block}


class Request(NamedTuple):
    query: str
    subject: Subject | None
    narrowing: Narrowing
    max_tokens: int | None
    asked_at: datetime | None = None
    format: Format = Format.ENTRIES
    with_profile: bool = False


@dataclass
class Snapshot:
    """What was ranked and opened, and what must still hold when the answer is recorded."""

    found: Found
    subject: Subject
    profile_share: float
    policy: Policy
    principal: Principal  # with the grants that it had
    change: tuple[int, int]
    now: int
    opened: dict[str, Entry] = field(default_factory=dict)
    rows: dict[str, Row] = field(default_factory=dict)
    first_expiry: int = NEVER
    is_opened: bool = False

    def ranked_ids(self) -> list[str]:
        """The hits, and the entries that come with them."""
        ranked = *self.found.profile, *self.found.ranked
        return list(
            {own: None for hit in ranked for own in (hit.id, *hit.repeats, *hit.dispute, *(hit.partner or ())[:1])}
        )

    def rests_on(self, row: Row, expires_at: int) -> None:
        self.rows[row.id] = row
        self.first_expiry = min(self.first_expiry, expires_at)

    def proposed_ends(self, entry_id: str) -> list[Ending]:
        """The latest, if a model has proposed to end the claim."""
        row = self.rows[entry_id]
        return endings_of(row.marks).of_kind(EndingKind.PROPOSED)[-1:] if row.marks else []

    def status(self, entry: Entry) -> Status | None:
        if entry.kind is Kind.EVIDENCE:
            return Status.OUTDATED if entry.id in self.found.outdated else None
        valid_until = to_micros(entry.valid_until, "valid_until") if entry.valid_until else None
        return endings_of(self.rows[entry.id].marks).status(valid_until, self.now)


class Answer(NamedTuple):
    hits: list[Hit]
    shown: list[Entry]  # all that the block quotes
    text: str
    conflicts: list[tuple[str, ...]]
    omitted: list[str]


def _conflicts(ranked: list[Ranked]) -> list[tuple[str, ...]]:
    """Hits on one topic share a rival, and so end in one group."""
    groups: list[dict[str, None]] = []
    for hit in ranked:
        if hit.dispute:
            group = next((group for group in groups if not group.keys().isdisjoint(hit.dispute)), None)
            if group is None:
                groups.append(group := {})
            group.update(dict.fromkeys(hit.dispute))
    return [tuple(group) for group in groups]


def _closing(text: str) -> Span:
    """The part of a turn that a reply answers: the sentences at its end, up to its last question."""
    start = max(0, len(text) - limits.STANDING_CHARS)
    units = [(start + begin, start + end) for begin, end in chunking.units(text[start:])] or [(0, len(text))]
    if len(text) <= limits.ANSWERED_CHARS:
        return 0, len(text)
    last = next((unit for unit in reversed(units) if text[unit[1] - 1] in "?？؟"), units[-1])
    return next((begin for begin, _ in units if last[1] - begin <= limits.ANSWERED_CHARS), last[0]), last[1]


class _Items:
    def __init__(self, snapshot: Snapshot, conflicts: list[tuple[str, ...]]) -> None:
        self._snapshot = snapshot
        self._conflict = {entry_id: number for number, ids in enumerate(conflicts, 1) for entry_id in ids}

    def _item(self, entry_id: str, span: Span, shown_as: ShownAs) -> BlockItem:
        entry = self._snapshot.opened[entry_id]
        # The profile quotes only the sentences that are not outdated.
        status = None if shown_as is ShownAs.STANDING and entry.kind is Kind.EVIDENCE else self._snapshot.status(entry)
        order, is_inferred = self._snapshot.rows[entry_id].seq, entry_id in self._snapshot.found.inferred
        return BlockItem(entry, span, self._conflict.get(entry_id, 0), status, shown_as, order, is_inferred)

    def wanted(self, ranked: Ranked) -> Wanted:
        return Wanted(self._item(ranked.id, ranked.passage, ranked.shown_as), list(self._companions(ranked)))

    def _companions(self, ranked: Ranked) -> Iterator[BlockItem]:
        opened = self._snapshot.opened
        if ranked.partner:
            yield self._item(ranked.partner[0], _closing(opened[ranked.partner[0]].text), ranked.partner[1])
        for link in self._snapshot.proposed_ends(ranked.id):
            citations = opened[link.claim].citations if link.claim in opened and link.evidence in opened else ()
            for cited in [cited for cited in citations if cited.entry_id == link.evidence][:1]:
                shown_as = ShownAs.PROPOSED_END if ranked.shown_as.in_profile else ShownAs.HIT
                yield self._item(link.evidence, _sentences_around(opened[link.evidence].text, cited), shown_as)


def _sentences_around(text: str, cited: Citation) -> Span:
    """A model chose the quotation, and could have left out a "not"."""
    around = [unit for unit in chunking.units(text) if unit[0] < cited.end and cited.start < unit[1]]
    return (around[0][0], around[-1][1]) if around else (cited.start, cited.end)


def _hit(ranked: Ranked | None, shown: BlockItem, beside: list[BlockItem], snapshot: Snapshot) -> Hit:
    entry = shown.entry
    others = [snapshot.opened[other] for other in ranked.repeats] if ranked else []
    return Hit(
        entry=entry,
        score=ranked.score if ranked else 0.0,
        reasons=ranked.reasons if ranked else {},
        citations=[
            Citation(entry.id, *shown.span, entry.source),
            *(Citation(other.id, 0, len(other.text), other.source) for other in others),
            *(citation for citation in entry.citations if citation.entry_id in snapshot.rows),
            *(Citation(item.entry.id, *item.span, item.entry.source) for item in beside),
        ],
        corroboration=ranked.corroboration if ranked else 0,
        status=shown.status,
        shown_as=shown.shown_as,
    )


def assemble(snapshot: Snapshot, request: Request, query: Query, count_tokens: Callable[[str], int]) -> Answer:
    found, form = snapshot.found, _FORMS[request.format]
    conflicts = _conflicts([*found.ranked, *found.profile])
    items, packer = _Items(snapshot, conflicts), Packer(form, query.terms, request.max_tokens, count_tokens)
    profile, hits = list(map(items.wanted, found.profile)), list(map(items.wanted, found.ranked))
    most = (request.max_tokens or 0) / limits.CONTEXT_HITS_AT_LEAST if request.with_profile else math.inf
    packer.add_profile(profile, snapshot.profile_share)
    packer.add_hits(hits, {member.id for member in found.profile if member.stays_in_profile}, most)
    packer.add_profile(profile)
    chosen, text = packer.finish()
    shown = {item.entry.id: item for item in chosen}

    ranked = {hit.id: hit for hit in (*found.profile, *found.ranked)}
    companions = {wanted.item.entry.id: wanted.companions for wanted in (*profile, *hits)}
    if request.with_profile:  # every entry of the block is a hit
        listed = sorted(shown.values(), key=lambda item: not item.shown_as.in_profile)
    else:
        listed = [shown[hit.id] for hit in found.ranked if hit.id in shown]
    answered = []
    for item in listed:
        beside = [shown[other.entry.id] for other in companions.get(item.entry.id, ()) if other.entry.id in shown]
        answered.append(_hit(ranked.get(item.entry.id), item, beside, snapshot))
    omitted = [entry_id for entry_id in ranked if entry_id not in shown]
    return Answer(answered, [item.entry for item in shown.values()], text, conflicts, omitted)
