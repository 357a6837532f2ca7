"""Puts the profile in order: pinned entries, then claims and standing statements by how much they bear on the query.

What an entry has for the profile is worked out from its content the first time that it is needed, and is kept with the
index as spans and hashes. So it needs nothing in the stored index record, and the profile itself is never stored.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from memwarden.model import limits
from memwarden.model.endings import NO_ENDINGS, Ending, EndingKind
from memwarden.model.enums import SHARED, ShownAs
from memwarden.retrieval.candidates import Candidates
from memwarden.retrieval.chunking import Span
from memwarden.retrieval.columns import Mask, Positions, Scores
from memwarden.retrieval.partition import Partition
from memwarden.retrieval.profile_facts import NOTHING, UNREAD, ProfileFacts, Sentence
from memwarden.retrieval.standing import Weight
from memwarden.retrieval.timeline import Timeline
from memwarden.retrieval.weights import Settings

Examine = Callable[[list[str]], Mapping[str, ProfileFacts]]
_RESTATED_SHARE = 0.6  # of a sentence's keywords; a claim that has so many says the same


class Member(NamedTuple):
    candidate: int
    span: Span
    shown_as: ShownAs
    stays: bool  # in the profile, even if it is a hit too
    is_spare: bool = False  # another member says its main point, so it only gets room that the hits leave


class Examiner:
    """Has entries read for the profile, each once."""

    def __init__(self, searched: Sequence[Partition], examine: Examine) -> None:
        self._examine, self._promotions = examine, sum(partition.promotions for partition in searched)

    def read(self, partition: Partition, wanted: Mask) -> None:
        column = partition.profile
        if column.promotions != self._promotions:  # a claim enters the profile when its evidence is promoted
            column.weight.values[[position for position in partition.claims.at if position not in column.facts]] = (
                UNREAD
            )
            column.promotions = self._promotions
        positions = (wanted & (column.weight.values == UNREAD)).nonzero()[0].tolist()
        for start in range(0, len(positions), limits.PAGE_ROWS):
            page = {partition.id_at(position): position for position in positions[start : start + limits.PAGE_ROWS]}
            for entry_id, facts in self._examine(list(page)).items():
                column.note(page[entry_id], facts)

    def states_standing(self, candidates: Candidates, which: Positions) -> Scores:
        """For each of these candidates: 1 if it could enter a profile, a half if only as a hint, and otherwise 0."""
        for partition, wanted in candidates.masks_of(which):
            self.read(partition, wanted)
        return np.asarray(candidates.gather(lambda p: p.profile.weight)[which].clip(0, Weight.TRAIT) / 2, np.float32)

    def inferred(self, candidates: Candidates, which: Iterable[int]) -> set[str]:
        """The ids of the claims among these candidates that an agent drew from the user's own words."""
        claims = [candidate for candidate in which if candidates.claim_of(candidate)] if candidates.has_claims else []
        for partition, wanted in candidates.masks_of(np.array(claims, np.intp)) if claims else ():
            self.read(partition, wanted)
        located = map(candidates.locate, claims)
        return {p.id_at(position) for p, position in located if p.profile.facts.get(position, NOTHING).is_inferred}


def _whose(partition: Partition, pinned_only: bool) -> Mask:
    """A subject's profile takes the pinned shared entries. Across subjects, only what is shared has a profile."""
    if pinned_only:
        return partition.pinned.values
    if partition.subject == SHARED or isinstance(partition.subject, str):
        return partition.alive.values
    return partition.label.where(lambda label: label is not None and label.subject is SHARED)


def _was_stated(partition: Partition, visible: Mask, claim: ProfileFacts) -> bool:
    """Is the claim's value in a standing statement that it cites? A model could give any word as an old value."""
    positions = (partition.position_of(entry_id) for entry_id, _, _ in claim.cited)
    cited = (partition.profile.facts.get(own) for own in positions if own is not None and visible[own])
    return any(claim.value <= sentence.terms for facts in cited if facts for sentence in facts.sentences)


class _Past:
    """What a partition's visible claims say about its standing statements. It looks only at those that bear on one."""

    def __init__(self, partition: Partition, visible: Mask, holds: Mask) -> None:
        self._partition, self._visible, self.holds = partition, visible, holds
        self.proposals: set[str] = set()
        self.overruled: set[str] = set()
        for position in partition.profile.contesting(partition.claims.endings):
            if visible[position]:
                endings = partition.claims.endings[position]
                self.proposals.update(link.claim for link in endings.of_kind(EndingKind.PROPOSED))
                self.overruled |= endings.overrules

    def _ended(self, positions: Iterable[int]) -> Iterator[tuple[ProfileFacts, Ending]]:
        for position in positions:
            if self._visible[position] and not self.holds[position]:
                facts = self._partition.profile.facts.get(position)
                if facts and (first := self._partition.claims.endings.get(position, NO_ENDINGS).first):
                    yield facts, first

    def outdates(self, entry_id: str, at: int, sentence: Sentence) -> bool:
        """Is it what an ended claim cited, or does it name that claim's value up to the time of the change?"""
        partition, (start, end) = self._partition, sentence.span
        if not partition.claims.endings:
            return False
        for claim, _ in self._ended(partition.claims.citing(entry_id)):
            # A claim may cite a whole turn, of which a rule is a part that has not changed.
            spans = _cited_in(claim, entry_id, sentence)
            if any(sentence.weight < Weight.RULE or (start <= span[0] and span[1] <= end) for span in spans):
                return True
        by_value = partition.profile.by_value
        named = (position for term in sentence.terms if term in by_value for position in by_value[term])
        return any(
            claim.value <= sentence.terms
            and (at < ending.at or entry_id == ending.evidence)
            and _was_stated(partition, self._visible, claim)
            for claim, ending in self._ended(named)
        )

    def claims_on(self, entry_id: str) -> list[ProfileFacts]:
        """Those in the profile that cite the entry."""
        partition = self._partition
        citing = (partition.profile.facts.get(own) for own in partition.claims.citing(entry_id) if self.holds[own])
        return [facts for facts in citing if facts and facts.weight]


def _cited_in(claim: ProfileFacts, entry_id: str, sentence: Sentence) -> list[Span]:
    start, end = sentence.span
    return [(first, last) for cited, first, last in claim.cited if cited == entry_id and first < end and start < last]


def _is_drawn_from(claim: ProfileFacts, entry_id: str, sentence: Sentence) -> bool:
    """Does the claim cite the sentence, and take from it its value or, if it has none, most of its keywords?"""
    shares_most = len(claim.terms & sentence.terms) >= _RESTATED_SHARE * len(claim.terms) > 0
    return (claim.value <= sentence.terms if claim.value else shares_most) and bool(
        _cited_in(claim, entry_id, sentence)
    )


def _is_restated(claims: list[ProfileFacts], sentence: Sentence) -> bool:
    """Claims in the profile stand in for the sentence that they cite, but never for a rule: they may misread it."""
    said = frozenset[bytes]().union(*(facts.terms for facts in claims))
    covered = len(sentence.terms & said) >= _RESTATED_SHARE * len(sentence.terms)
    return bool(said) and covered and sentence.weight < Weight.RULE


class Profile:
    def __init__(
        self, candidates: Candidates, timeline: Timeline, searched: Sequence[Partition], examiner: Examiner
    ) -> None:
        self._candidates, self._timeline, self._own = candidates, timeline, searched[0]
        self._pasts: dict[Partition, _Past] = {}
        for partition in filter(len, searched):
            visible, holds = timeline.masks_of(partition)
            examiner.read(partition, visible & _whose(partition, partition is not self._own))
            self._pasts[partition] = _Past(partition, visible, holds)

    def members(self, closeness: Scores, settings: Settings) -> Iterator[Member]:
        """In order of priority and without repeats, with the spare ones last."""
        candidates = self._candidates
        seen: set[object] = set()
        spare = []
        for candidate in self._in_order(closeness, settings):
            partition, position = candidates.locate(candidate)
            claim = partition.claims.at.get(position)
            same = (claim.topic, claim.value) if claim and claim.topic else partition.fingerprint.values[position]
            if same not in seen and (member := self._member(candidate, partition, position)):
                seen.add(same)
                if member.is_spare:
                    spare.append(member)
                else:
                    yield member
        yield from spare

    def _in_order(self, closeness: Scores, settings: Settings) -> list[int]:
        """After the pinned entries, at least every second place is a rule's, however much else resembles the query."""
        gather = self._candidates.gather
        weights = gather(lambda p: np.maximum(p.profile.weight.values, 0) * _whose(p, p is not self._own))
        members: Positions = weights.nonzero()[0]
        pinned = gather(lambda p: p.pinned)[members]
        priority = closeness[members] + np.array((0, *settings.profile_priorities))[weights[members]]
        at, seq = self._candidates.at[members], self._candidates.seq[members]
        members = members[np.lexsort((-seq, -at, -priority, ~pinned))]
        first, rest = np.split(members, [np.count_nonzero(pinned)])
        places, is_rule = np.arange(len(rest), dtype=float), weights[rest] == Weight.RULE
        places[is_rule] = np.minimum(places[is_rule], np.arange(np.count_nonzero(is_rule)) + 0.5)
        return [*first.tolist(), *rest[places.argsort(kind="stable")].tolist()]

    def _member(self, candidate: int, partition: Partition, position: int) -> Member | None:
        facts, entry_id, past = partition.profile.facts[position], partition.id_at(position), self._pasts[partition]
        if entry_id in past.proposals:  # the turn that it quotes is shown instead
            return None
        if partition.pinned.values[position] and entry_id not in self._timeline.outdated:
            return Member(candidate, (0, facts.length), ShownAs.PINNED, True)
        if facts.is_whole:
            is_spare = facts.weight == Weight.RULE and self._repeats_a_rule(partition, position, facts)
            return Member(candidate, (0, facts.length), ShownAs.CLAIM, True, is_spare)
        if not (run := self._best_run(partition, position)):
            return None
        is_rule, claims = any(sentence.weight is Weight.RULE for sentence in run), past.claims_on(entry_id)
        is_spare = not is_rule and all(any(_is_drawn_from(claim, entry_id, own) for claim in claims) for own in run)
        return Member(candidate, (run[0].span[0], run[-1].span[1]), ShownAs.STANDING, is_rule, is_spare)

    def _best_run(self, partition: Partition, position: int) -> list[Sentence]:
        """The standing statements to quote from an entry, with no outdated one between them."""
        facts, entry_id, past = partition.profile.facts[position], partition.id_at(position), self._pasts[partition]
        runs, at, claims = [list[Sentence]()], int(partition.at.values[position]), past.claims_on(entry_id)
        overruled = entry_id in past.overruled and entry_id in self._timeline.outdated
        for sentence in facts.sentences:
            if past.outdates(entry_id, at, sentence) or (overruled and not self._is_apart(sentence, facts)):
                runs.append([])
            elif not (claims and _is_restated(claims, sentence)):
                too_long = runs[-1] and sentence.span[1] - runs[-1][0].span[0] > limits.STATEMENT_CHARS
                runs += [[]] if too_long else []
                runs[-1].append(sentence)
        if len(runs) == 1:
            return runs[0]
        return max(runs, key=lambda run: (max((sentence.weight for sentence in run), default=0), len(run)))

    @staticmethod
    def _is_apart(sentence: Sentence, facts: ProfileFacts) -> bool:
        """Which part of a turn an overruled claim cited is not kept, so a rule beside another statement stays."""
        return sentence.weight is Weight.RULE and len(facts.sentences) > 1

    def _repeats_a_rule(self, partition: Partition, position: int, claim: ProfileFacts) -> bool:
        """Is the claim drawn from a rule that the profile quotes? One that is contested has more to say."""
        for entry_id, _, _ in claim.cited:
            own = partition.position_of(entry_id)
            facts = None if own is None or own in partition.claims.at else partition.profile.facts.get(own)
            if own is None or not facts or facts.weight < Weight.RULE or not self._pasts[partition].holds[own]:
                continue
            rules = (sentence for sentence in self._best_run(partition, own) if sentence.weight is Weight.RULE)
            if any(_is_drawn_from(claim, entry_id, rule) for rule in rules):
                topic = partition.claims.at[position].topic
                has_rivals = topic is not None and len(self._candidates.under(topic)) > 1
                return not has_rivals and position not in partition.claims.endings
        return False
