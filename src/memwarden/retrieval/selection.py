"""Chooses the hits from the scored entries.

Repeats of one text collapse into one hit. Trusted hits are moved up into a run of untrusted ones, so that a flood
cannot bury them. Claims that contradict each other (rivals) are returned together.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memwarden.model import limits
from memwarden.retrieval.candidates import Candidates
from memwarden.retrieval.columns import Mask, Positions, Scores

_TABLE_SIZE = 1 << 14
_BLOCK = 1 << 15  # fingerprints, which fit in the processor's cache
_FEW = 100  # scores, which are sorted faster than narrowed down
_UNTRUSTED_IN_A_ROW = 2
_SHARE_TO_JUMP = 0.4  # a trusted hit needs this share of an untrusted hit's score to move ahead of it


class Choice(NamedTuple):
    best: int
    repeats: list[int]
    score: float
    lifted_by: str | None = None  # why the score is not its own
    dispute: tuple[int, ...] = ()  # it and the claims that contradict it, most trusted first


def top(scores: Scores, seq: NDArray[np.int64], count: int) -> Positions:
    """The positions of the `count` best entries that score above 0, in order. Ties go to the later write."""
    cut = 0.0
    if len(scores) > count + _FEW:
        # The k-th best score of a sample is a lower bound for the k-th best of all, and far cheaper to find.
        sample = scores[:: math.isqrt(len(scores) // (8 * count)) or 1].copy()
        sample.partition(-count)
        cut = sample.item(-count)
    chosen = (scores >= cut if cut > 0 else scores > 0).nonzero()[0]
    if len(chosen) > count + _FEW:
        rest = scores.take(chosen)
        ordered = rest.copy()
        ordered.partition(-count)
        chosen = chosen[rest >= ordered.item(-count)]
    return chosen.take(np.lexsort((seq.take(chosen), scores.take(chosen)))[: -count - 1 : -1])


def _repeated(candidates: Candidates) -> NDArray[np.int64]:
    """The fingerprints that occur more than once, in order."""
    ordered = np.sort(candidates.fingerprints)
    return ordered[1:][ordered[1:] == ordered[:-1]]  # type: ignore[no-any-return]


def _any_trusted(candidates: Candidates) -> bool:
    return bool(candidates.trust.any())


def _among(fingerprints: NDArray[np.int64], wanted: list[int]) -> Positions:
    """The positions of the wanted fingerprints. Faster than np.isin: a table of low bits rules out nearly all."""
    table = np.zeros(_TABLE_SIZE, np.bool_)
    table[np.array(wanted) & (_TABLE_SIZE - 1)] = True
    blocks = (fingerprints[start : start + _BLOCK] for start in range(0, len(fingerprints), _BLOCK))
    near, exact = np.concatenate([table.take(own & (_TABLE_SIZE - 1)) for own in blocks]).nonzero()[0], set(wanted)
    return near[[fingerprint in exact for fingerprint in fingerprints[near].tolist()]]


def _are_unique(candidates: Candidates, entries: Positions) -> bool:
    """False if that is not known."""
    if not candidates.is_reused:
        return False
    if not len(repeated := candidates.kept(_repeated)):
        return True
    own = candidates.fingerprints.take(entries)
    return not np.count_nonzero(repeated.take(repeated.searchsorted(own), mode="clip") == own)


def with_repeats(candidates: Candidates, entries: Positions) -> Positions:
    if not len(entries) or _are_unique(candidates, entries):
        return entries
    return _among(candidates.fingerprints, candidates.fingerprints.take(entries).tolist())


class Selector:
    def __init__(self, candidates: Candidates, scores: Scores, own: Scores) -> None:
        self._candidates = candidates
        self._scores, self._own = scores, own
        self._seq, self._trust, self._fingerprints = candidates.seq, candidates.trust, candidates.fingerprints

    def choose(self, limit: int) -> list[Choice]:
        chosen = self._distinct(limit)
        if (
            self._candidates.kept(_any_trusted)
            and sum([not self._trust.item(choice.best) for choice in chosen]) > _UNTRUSTED_IN_A_ROW
        ):
            chosen = self._interleaved(chosen, self._distinct(limit, self._trust > 0))
        return (self._with_contradictions(chosen) if self._candidates.has_claims else chosen)[:limit]

    def _distinct(self, limit: int, leaders: Mask | None = None) -> list[Choice]:
        """The best groups of repeats. Each is led by its most trusted member and ranks as that member does."""
        seq, trust, fingerprints, scores = self._seq, self._trust, self._fingerprints, self._scores
        running = scores if leaders is None else scores * leaders
        best = top(running, seq, limit)
        if _are_unique(self._candidates, best):
            return [
                Choice(hit, [], score) for hit, score in zip(best.tolist(), scores.take(best).tolist(), strict=True)
            ]
        running = running.copy()
        groups: dict[int, list[int]] = {}
        while True:
            best_fingerprints = fingerprints[best].tolist()
            if fresh := [fingerprint for fingerprint in best_fingerprints if fingerprint not in groups]:
                members = _among(fingerprints, fresh)
                members = members[scores[members] > 0]
                members = members[np.lexsort((-seq[members], -scores[members], -trust[members]))]
                for member, fingerprint in zip(members.tolist(), fingerprints[members].tolist(), strict=True):
                    group = groups.setdefault(fingerprint, [])
                    if group:
                        running[member] = 0
                    group.append(member)
            if running[best].all():
                return [
                    Choice(lead, rest, float(scores[lead]))
                    for lead, *rest in map(groups.__getitem__, best_fingerprints)
                ]
            best = top(running, seq, limit)

    def _interleaved(self, chosen: list[Choice], trusted: list[Choice]) -> list[Choice]:
        """Break up each run of untrusted hits with the next trusted one, if that scores well enough."""
        placed: dict[int, Choice] = {}
        waiting, in_a_row = trusted[::-1], 0
        for choice in chosen:
            if choice.best in placed:
                continue
            while waiting and waiting[-1].best in placed:
                waiting.pop()
            if self._trust[choice.best]:
                in_a_row = -1
            elif in_a_row >= _UNTRUSTED_IN_A_ROW and waiting and self._may_jump(waiting[-1].best, choice.best):
                placed[waiting[-1].best] = waiting[-1]._replace(score=choice.score, lifted_by="diversity")
                in_a_row = 0
            placed[choice.best] = choice
            in_a_row += 1
        return list(placed.values())

    def _may_jump(self, trusted: int, untrusted: int) -> bool:
        """The own scores count too, since a flood can earn lifts by its time alone."""
        return any(0 < scores[trusted] >= _SHARE_TO_JUMP * scores[untrusted] for scores in (self._scores, self._own))

    def _with_contradictions(self, chosen: list[Choice]) -> list[Choice]:
        """A rival ranks with the hit that it contradicts, and before it if it has more trust.

        Of the rivals with less trust only the first does, or they could crowd out all else. The rest get spare room.
        """
        placed: dict[int, Choice] = {}  # by fingerprint
        spare: dict[int, Choice] = {}
        lifted_lower = False
        for choice in chosen:
            dispute = self._dispute(choice.best)
            for member in dispute or (choice.best,):
                own = choice if member == choice.best else Choice(member, [], choice.score, "conflict")
                lower = bool(self._trust[member] < self._trust[choice.best])
                room = spare if lower and lifted_lower else placed
                room.setdefault(int(self._fingerprints[member]), own._replace(dispute=dispute))
                lifted_lower |= lower
        least = min((choice.score for choice in placed.values()), default=0)
        return [*placed.values(), *(choice._replace(score=least) for key, choice in spare.items() if key not in placed)]

    def _dispute(self, hit: int) -> tuple[int, ...]:
        """The hit and the claims that give its topic another value, most trusted first; or () if there is none."""
        claim = self._candidates.claim_of(hit)
        if claim is None or claim.topic is None:
            return ()
        others = self._candidates.under(claim.topic)
        by_value = {claim.value: hit}
        for other in others[np.lexsort((-self._seq[others], -self._trust[others]))].tolist():
            if len(by_value) <= limits.RIVALS and (rival := self._candidates.claim_of(other)):
                by_value.setdefault(rival.value, other)
        return tuple(sorted(by_value.values(), key=lambda member: -self._trust[member])) if len(by_value) > 1 else ()
