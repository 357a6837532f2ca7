"""Ranks a very large scope by scoring only the entries that are likely to matter.

They are chosen by their keyword scores and by the signs of their vectors, which are eight times less to read. Whatever
the best of them lead to is added: their conversations, repeats, rivals and links. Scores are then worked out as for a
small scope, from the whole vectors. Every choice here depends on the candidates alone, so hidden entries change none.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np

from memwarden.model.times import DAY
from memwarden.retrieval import text_features
from memwarden.retrieval.candidates import Candidates, Keywords
from memwarden.retrieval.claims import Node
from memwarden.retrieval.columns import Mask, Positions, Scores, members_of
from memwarden.retrieval.intent import Query
from memwarden.retrieval.kinds import Kinds
from memwarden.retrieval.ranking import Matched, Scoring, scaled, usual_boosts
from memwarden.retrieval.selection import Choice, top, with_repeats
from memwarden.retrieval.weights import Settings

EXACT_UP_TO = 200_000  # passages
_ENTRIES = 1_000  # from each group
_ENTRIES_PER_HIT = 20
_LEAST_DISTINCT = 0.2  # the share of them that must differ; otherwise, repeats may have crowded out the hits
_LARGEST_SHARE = 0.25  # of the candidates; scoring more is no faster than scoring all
_ROUNDS = 6


class Ranking(NamedTuple):
    scoring: Scoring
    chosen: list[Choice]
    entries: Positions  # the candidates that were scored; the other two count among these


class _Preselected(Candidates):
    """Some of the candidates. It notes which of all candidates its scoring has asked for."""

    def __init__(self, whole: Candidates, entries: Positions) -> None:
        super().__init__(whole.by_partition(entries), whole.size)
        self.keep(Kinds, Kinds(self, (whole.kept(Kinds), entries)))
        self._whole, self.has_claims = whole, whole.has_claims
        self.asked_for: list[Positions] = []

    def under(self, node: Node) -> Positions:
        self.asked_for.append(self._whole.under(node))
        return super().under(node)

    def with_ids(self, ids: Collection[str]) -> Positions:
        self.asked_for.append(self._whole.with_ids(ids))
        return super().with_ids(ids)


def _gains(candidates: Candidates, settings: Settings) -> tuple[Scores | float, Scores | float]:
    """What the keyword score and the cosine of each passage count for, as `Scoring` has it."""
    kinds = candidates.kept(Kinds)
    keyword: Scores | float = settings.keyword_weight
    vector: Scores | float = settings.vector_weight
    if candidates.variety is not None:
        vector = scaled(candidates.variety, vector)
    if candidates.without_vector:
        embedded = candidates.for_each_passage(candidates.gather(lambda p: p.embedded))
        vector = scaled(embedded.astype(np.float32), vector)
    if kinds.features_seen >= text_features.UNREADABLE:
        unreadable = candidates.for_each_passage(kinds.features >= text_features.UNREADABLE)
        keyword = scaled(np.where(unreadable, settings.keywords_alone, 1).astype(np.float32), keyword)
        vector = scaled((~unreadable).astype(np.float32), vector)
    return keyword, vector


def _minorities(candidates: Candidates) -> list[Mask]:
    """The best of each of these groups can be hits however many other entries match better."""
    kinds, trust = candidates.kept(Kinds), candidates.trust
    groups = [trust > 0, kinds.is_loose, ~kinds.is_assistant]
    return [group for group in groups if 0 < np.count_nonzero(group) < len(group)]


def _rough_scores(
    candidates: Candidates, query: Query, matched: Matched, now: int, settings: Settings
) -> Iterator[Scores]:
    """For all entries, and then for each group that competes apart."""
    keyword, vector = candidates.kept(_gains, settings)
    rough = scaled(matched.bm25, keyword)
    if matched.vector is not None:
        similarity = scaled(candidates.rough_cosines(matched.vector), vector)
        rough = np.add(similarity, rough, out=similarity)
    yield (rough := candidates.best_of_passages(rough))
    for group in (*candidates.kept(_minorities), matched.named):
        if group is not None:
            yield rough * group
    usual = Settings.trust_weight, Settings.freshness_weight
    if settings.by_class or (settings.trust_weight, settings.freshness_weight) != usual:  # its boosts may be large
        yield rough * candidates.kept(usual_boosts, now // DAY, query.intent.about_assistant, settings)[1]


def _united(pieces: list[Positions]) -> Positions:
    """In order, and each once. Faster than np.unique."""
    ordered = np.sort(np.concatenate(pieces))
    return ordered[np.diff(ordered, prepend=-1) > 0]


def _by_conversation(candidates: Candidates) -> tuple[Positions, Positions]:
    """The entries in the order of their conversations' numbers, and where each conversation begins in that order."""
    threads = candidates.kept(Kinds).threads
    counts = np.bincount(threads)
    return threads.argsort(kind="stable"), counts.cumsum() - counts


def _likely_strong(candidates: Candidates, matched: Matched, entries: Positions, settings: Settings) -> Positions:
    if not len(entries):
        return entries
    these = Candidates(candidates.by_partition(entries))
    keyword = settings.keyword_weight * matched.bm25.take(candidates.passages_of(entries))
    own = these.best_of_passages(keyword) + settings.vector_weight * these.best_of_passages(
        these.cosines(matched.vector)
    )
    return entries.take(top(own, these.seq, settings.strong_hits * 3 // 2))


def _narrowed(matched: Matched, candidates: Candidates, entries: Positions) -> Matched:
    is_in = np.zeros(candidates.size, np.bool_)
    is_in[entries] = True
    term, entry, shares = matched.keywords
    own = is_in.take(entry).nonzero()[0]
    keywords = Keywords(term.take(own), entries.searchsorted(entry.take(own)), shares)
    named = None if matched.named is None else matched.named.take(entries)
    return Matched(matched.bm25.take(candidates.passages_of(entries)), keywords, named, matched.vector)


def rank(
    candidates: Candidates,
    query: Query,
    matched: Matched,
    score: Callable[[Candidates, Matched], Scoring],
    limit: int,
    now: int,
    settings: Settings,
) -> Ranking | None:
    """None if every candidate has to be scored. That includes a query with a date, which can lift any entry."""
    if candidates.passages <= EXACT_UP_TO or query.intent.periods:
        return None
    wanted, count = [], max(_ENTRIES, _ENTRIES_PER_HIT * limit)
    for rough in _rough_scores(candidates, query, matched, now, settings):
        best = top(rough, candidates.seq, count)
        if len(best) == count and len(set(candidates.fingerprints.take(best).tolist())) < _LEAST_DISTINCT * count:
            return None
        wanted.append(best)
    if query.reranked:
        wanted.append(np.isin(candidates.seq, list(query.reranked)).nonzero()[0])
    kinds = candidates.kept(Kinds)
    is_whole = np.zeros(kinds.thread_count, np.bool_)  # by conversation

    def new_turns(strong: Positions) -> Positions:
        threads = kinds.threads.take(strong)
        if is_whole.take(threads := threads[threads > 0]).all():
            return threads[:0]
        is_whole[threads] = True
        if not candidates.is_reused:
            return is_whole.take(kinds.threads).nonzero()[0]
        order, firsts = candidates.kept(_by_conversation)
        return order.take(members_of(firsts, len(order), _united([threads])))

    entries = _united(wanted)
    entries = _united([entries, new_turns(_likely_strong(candidates, matched, entries, settings))])  # saves a round
    for _ in range(_ROUNDS):
        if not 0 < len(entries) <= _LARGEST_SHARE * candidates.size:
            return None
        preselected = _Preselected(candidates, entries)
        scoring = score(preselected, _narrowed(matched, candidates, entries))
        chosen = scoring.best(limit)
        hits = entries.take(np.array([choice.best for choice in chosen], np.intp))
        wanted = [with_repeats(candidates, hits), new_turns(entries.take(scoring.strong)), *preselected.asked_for]
        if len(more := _united([entries, *wanted])) == len(entries):
            return Ranking(scoring, chosen, entries)
        entries = more
    return None
