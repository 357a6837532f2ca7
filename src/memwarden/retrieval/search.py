"""Searches partitions as one caller, and works out for the audit log which entries were withheld from it."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from memwarden.model import limits
from memwarden.model.enums import Trust
from memwarden.model.principal import Principal
from memwarden.retrieval import preselection, turns
from memwarden.retrieval.candidates import Candidates, candidates_of
from memwarden.retrieval.columns import Mask
from memwarden.retrieval.filters import Filter
from memwarden.retrieval.intent import Query
from memwarden.retrieval.partition import Partition
from memwarden.retrieval.profile import Examine, Examiner, Profile
from memwarden.retrieval.ranking import Matched, Ranked, Scoring, match
from memwarden.retrieval.shortlist import Room, ranked_profile, shortlist
from memwarden.retrieval.timeline import Timeline
from memwarden.retrieval.visibility import visibility
from memwarden.retrieval.weights import settings_of
from memwarden.storage.tables.keyring import Keyring


class Narrowing(NamedTuple):
    """What the caller asks for, within what it may see."""

    limit: int
    min_trust: Trust | None
    where: Filter
    valid_at: int | None


class Layout(NamedTuple):
    """What the block has beside the hits."""

    examine: Examine
    with_partners: bool = False
    profile: Room | None = None


class Found(NamedTuple):
    ranked: list[Ranked]
    profile: list[Ranked]
    outdated: set[str]
    inferred: set[str]  # the claims that an agent drew from the user's own words
    weak: bool
    without_vector: int  # of the entries that were searched
    deferred: int  # of those, the ones whose vectors are still to come
    damaged: list[str]
    withheld_counts: dict[str, int]  # by rule
    withheld_ids: dict[str, list[str]]  # by rule, those closest to the query
    narrowed_counts: dict[str, int]  # likewise, by the caller's own argument that left them out
    narrowed_ids: dict[str, list[str]]


def search(
    partitions: list[Partition],
    keyring: Keyring,
    principal: Principal,
    query: Query,
    asked: Narrowing,
    layout: Layout,
    now: int,
) -> Found:
    seen = [
        (partition, visibility(partition, principal, now))
        for partition in partitions
        if len(partition) or partition.damaged
    ]
    timeline = Timeline(
        [(partition, own.visible) for partition, own in seen], now if asked.valid_at is None else asked.valid_at
    )
    masked, damaged, withheld, narrowed = [], [], _LeftOut({}, {}), _LeftOut({}, {})
    for (partition, own), holds in zip(seen, timeline.holds, strict=True):
        mask = asked.where.narrow(holds, partition, keyring)
        left_out = {} if mask is holds else {"where": holds & ~mask}
        if asked.min_trust:
            trusted = partition.trust.values >= asked.min_trust.rank
            left_out["min_trust"], mask = mask & ~trusted, mask & trusted
        if left_out:
            narrowed.add(partition, {name: out for name, out in left_out.items() if out.any()}, query)
        withheld.add(partition, own.withheld, query)
        masked.append((partition, mask))
        damaged += own.damaged
    candidates, settings = candidates_of(masked), settings_of(partitions[0].policy)
    ranked, profile, weak, inferred = [], [], False, set[str]()
    if candidates.size and (query.text or layout.profile):
        examiner = Examiner(partitions, layout.examine)

        def score(these: Candidates, matched: Matched) -> Scoring:
            standing = functools.partial(examiner.states_standing, these)
            return Scoring(these, query, matched, timeline, standing, now, settings)

        matched = match(candidates, query, settings)
        quick = None
        if not layout.profile:  # which is ordered by the closeness of all its entries
            quick = preselection.rank(candidates, query, matched, score, asked.limit, now, settings)
        scoring = quick.scoring if quick else score(candidates, matched)
        chosen = quick.chosen if quick else scoring.best(asked.limit)
        weak = bool(chosen) and scoring.is_weak
        if layout.profile:
            members = Profile(candidates, timeline, partitions, examiner).members(scoring.closeness, settings)
            share = partitions[0].policy.for_subject(partitions[0].subject).profile_share
            hits, (listed, chosen) = chosen, shortlist(candidates, members, chosen, layout.profile, share)
            in_profile = {member.candidate for member in listed}
            if cut := [hit.best for hit in hits[len(chosen) :] if hit.best not in in_profile]:
                narrowed.counts["max_tokens"] = len(cut)
                narrowed.ids["max_tokens"] = list(map(candidates.id_of, cut[: limits.WITHHELD_IDS_PER_RULE]))
            profile = ranked_profile(candidates, scoring, listed)
            inferred = examiner.inferred(candidates, (member.candidate for member in listed))
        ranked = scoring.explain(chosen)
        if layout.with_partners:
            best = [quick.entries.item(choice.best) if quick else choice.best for choice in chosen]
            inferred |= examiner.inferred(candidates, best)
            for place, hit in enumerate(best):
                if partner := turns.partner(candidates, hit):
                    ranked[place] = ranked[place]._replace(partner=partner)
    lacking = candidates.without_vector, candidates.deferred
    return Found(ranked, profile, timeline.outdated, inferred, weak, *lacking, damaged, *withheld, *narrowed)


class _LeftOut(NamedTuple):
    """By the rule or the argument that left them out."""

    counts: dict[str, int]
    ids: dict[str, list[str]]

    def add(self, partition: Partition, masks: dict[str, Mask], query: Query) -> None:
        """The ids are of those that have most of the query's keywords; ties go to the newest."""
        if not masks:
            return
        matches = partition.postings.find(np.frombuffer(b"".join(query.terms), "<u8"))
        overlap = np.bincount(partition.owner.values.take(matches.passage), minlength=len(partition))
        for rule, mask in masks.items():
            positions = mask.nonzero()[0]
            order = overlap.take(positions) * len(mask) + positions
            order.partition(-(count := min(limits.WITHHELD_IDS_PER_RULE, len(order))))
            ids = [partition.id_at(place % len(mask)) for place in sorted(order[-count:].tolist(), reverse=True)]
            self.counts[rule] = self.counts.get(rule, 0) + len(positions)
            self.ids[rule] = (self.ids.get(rule, []) + ids)[: limits.WITHHELD_IDS_PER_RULE]
