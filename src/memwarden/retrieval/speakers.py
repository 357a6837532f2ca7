"""Finds the entries of the speakers whom a query names, and takes their manner of speaking out of its vector."""

from __future__ import annotations

import functools

import numpy as np
from numpy.typing import NDArray

from memwarden.retrieval.candidates import Candidates
from memwarden.retrieval.columns import Mask
from memwarden.retrieval.intent import Query
from memwarden.retrieval.keywords import split_terms, text_terms
from memwarden.retrieval.weights import Settings

_ROLES = ("user", "human", "assistant", "agent", "ai", "model", "system", "tool")  # they are no names


@functools.lru_cache(maxsize=4_096)
def _name_terms(speaker: str | None) -> list[bytes]:
    return [] if (speaker or "").lower() in _ROLES else split_terms(text_terms(speaker or ""))


def _all_name_terms(candidates: Candidates) -> set[bytes]:
    speakers = (speaker for partition in candidates.partitions for speaker in partition.speaker.distinct)
    return {term for speaker in speakers for term in _name_terms(speaker)}


def named_in(candidates: Candidates, query: Query) -> Mask | None:
    """None if the query names nobody who has a visible entry."""

    def is_named(speaker: str | None) -> bool:
        return any(query.terms.get(term) == 1 for term in _name_terms(speaker))

    if candidates.kept(_all_name_terms).isdisjoint(query.terms):
        return None
    named = candidates.gather(lambda partition: partition.speaker.where(is_named))
    return named if named.any() else None


def without_their_voice(
    candidates: Candidates, query: Query, named: Mask | None, settings: Settings
) -> NDArray[np.int8] | None:
    """The query's vector, less a share of the average vector of the speakers that it names.

    A name in a query pulls its vector towards everything that this speaker says, and most of all towards greetings.
    """
    if query.vector is None or named is None:
        return query.vector
    theirs = named.nonzero()[0]
    if len(theirs) > (count := settings.voice_entries):
        seq = candidates.seq.take(theirs)
        # The last ones are nearly always the latest, which leaves little to sort.
        late = (seq >= seq[-count:].min()).nonzero()[0]
        theirs = np.sort(theirs[late[seq[late].argsort()[-count:]]])
    centroid = candidates.vectors(theirs).sum(axis=0, dtype=np.int32).astype(np.float64)  # in integers, so in any order
    share = settings.voice_share * len(theirs) / count
    rest = query.vector - share * (query.vector[0] * centroid).sum() / max((centroid * centroid).sum(), 1) * centroid
    return np.asarray(np.rint(rest * (127 / max(np.abs(rest).max(), 1))), np.int8)
