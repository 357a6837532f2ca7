"""Ranking by time: the periods that a query names, and what is true now."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from memwarden.model.times import DAY
from memwarden.retrieval import text_features
from memwarden.retrieval.candidates import Candidates, Keywords
from memwarden.retrieval.columns import Mask, Scores
from memwarden.retrieval.intent import Intent
from memwarden.retrieval.kinds import Kinds
from memwarden.retrieval.selection import top
from memwarden.retrieval.timeline import Timeline
from memwarden.retrieval.weights import Settings

_FAR_DAYS = 60
_NAMED_DAYS = 8  # an entry that names a longer time than this and than the query's does not date anything
_STEP = 0.001  # enough to order entries that take one score


def in_periods(candidates: Candidates, intent: Intent, settings: Settings) -> dict[str, Scores]:
    """The signals "date", "near date" and "named date", from 0 to 1."""
    at, periods = candidates.at, intent.periods
    first, last = int(at.min()) - _FAR_DAYS * DAY, int(at.max()) + _FAR_DAYS * DAY
    inside, apart = np.zeros(len(at), np.bool_), np.full(len(at), np.inf, np.float32)
    for start, end in (period for period in periods if period[0] < last and period[1] > first):
        inside |= (at >= start) & (at < end + DAY)  # people speak of a thing a little later
        np.minimum(apart, np.maximum(np.maximum(start - at, at - end), 0), out=apart, casting="unsafe")

    def naming(mentioned: NDArray[np.int64]) -> Mask:
        _, starts, ends = mentioned.T
        overlaps = [
            (starts < end) & (ends > start) & (ends - starts <= max(_NAMED_DAYS * DAY, end - start))
            for start, end in periods
        ]
        return np.asarray(np.any(overlaps, axis=0))

    named = candidates.gather(lambda p: p.where_mentioned(naming))
    near = np.exp(apart / np.float32(-settings.near_days * DAY))
    if intent.only_a_time:  # an entry that tells of that time says more than one that was only stored then
        inside[named] = near[named] = True
    else:
        named = named & ~inside
    return {"date": inside.astype(np.float32), "near date": near, "named date": named.astype(np.float32)}


def for_what_changed(
    candidates: Candidates, scores: Scores, timeline: Timeline, settings: Settings
) -> dict[str, Scores]:
    """Outdated evidence gives its score to what is true now, and keeps a share, so it always ranks below that."""
    outdated, current = np.zeros((2, len(scores)), np.float32)
    stale, seq = candidates.with_ids(timeline.outdated), candidates.seq
    outdated[stale] = (settings.outdated_share - 1) * scores[stale]
    for entry in stale[top(scores[stale], seq[stale], settings.strong_hits)].tolist():
        newer = candidates.with_ids(set(timeline.current_for(candidates.id_of(entry))) - timeline.outdated)
        current[newer] = np.maximum(current[newer], scores[entry] - scores[newer])
    return {"outdated": outdated, "current": current}


def newer_leads(
    candidates: Candidates,
    kinds: Kinds,
    scores: Scores,
    similarity: Scores,
    keywords: Keywords,
    intent: Intent,
    settings: Settings,
) -> dict[str, Scores]:
    """For a question about the present, a statement goes ahead of an older one on the same thing that matches as well.

    It only reorders the first few hits, and never lifts an entry above a more trusted one.
    """
    first = np.sort(top(scores, candidates.seq, settings.reordered_hits))
    if len(first) < 2:
        return {}
    own, at, trust = scores[first], candidates.at[first], candidates.trust[first]
    share = settings.lead_share_when_stated if intent.for_present == 1 or intent.for_advice else settings.lead_share
    states = ~kinds.is_assistant[first] & (text_features.QUESTIONS[kinds.features[first]] < 1)
    apart = kinds.is_loose[first] | (kinds.threads[first] != kinds.threads[first, None])
    # A row for each older entry, and a column for each that may go ahead of it.
    ahead = states & apart & (at > at[:, None]) & (own >= share * own[:, None]) & (trust >= trust[:, None])
    if not ahead.any():
        return {}
    has = candidates.having(keywords, first)[0][1:]
    same = (has >= has[:, None]).all(axis=2)  # by the query's words
    has_vector = candidates.gather(lambda p: p.embedded)[first] & (kinds.features[first] < text_features.UNREADABLE)
    if has_vector.any():
        vectors = candidates.vectors(first).astype(np.float32)
        lengths = np.linalg.norm(vectors, axis=1)
        alike = vectors @ vectors.T >= settings.same_thing_cosine * lengths * lengths[:, None]
        if not intent.for_advice:  # "I must phone my doctor" has the words of "Who is my doctor?", and not its meaning
            alike &= kinds.is_turn[first] | (similarity[first] >= settings.lead_similarity * similarity[first, None])
        same = np.where(has_vector & has_vector[:, None], alike & (same | intent.for_advice), same)
    ahead &= same
    lift, newness = np.zeros_like(scores), 1 + _STEP * (1 + (at > at[:, None]).sum(axis=0))
    lift[first] = np.maximum((ahead * own[:, None]).max(axis=0) * newness - own, 0)
    return {"newer": lift}
