"""Scores the visible entries for a query. docs/recall.md describes each signal.

An entry's own score is its BM25 score plus its vector similarity. Lifts are added to that, such as from its
conversation or a date in the query. Boosts, such as trust, then multiply the sum. Which signals apply depends on the
kind of entry and on what the query wants.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from memwarden.model import limits
from memwarden.model.enums import ShownAs, Trust
from memwarden.model.label import Label
from memwarden.model.times import DAY
from memwarden.retrieval import neighbours, speakers, text_features, time_signals
from memwarden.retrieval.candidates import Candidates, Keywords
from memwarden.retrieval.chunking import Span
from memwarden.retrieval.claims import citing
from memwarden.retrieval.columns import Mask, Positions, Scores
from memwarden.retrieval.intent import Query
from memwarden.retrieval.kinds import LONG_TERMS, Kinds
from memwarden.retrieval.selection import Choice, Selector, top
from memwarden.retrieval.timeline import Timeline
from memwarden.retrieval.weights import Settings

_LEAST_BEST = 0.3  # what a date's lift is a share of, when no word matches
_FULL_TERMS, _USUAL_TERMS = 24, 14  # of a turn


class Ranked(NamedTuple):
    id: str
    score: float
    reasons: dict[str, float]  # they add up to the score
    passage: Span
    repeats: list[str]  # some of the ids
    corroboration: int
    dispute: list[str]  # the ids of it and of the claims that contradict it, most trusted first
    shown_as: ShownAs = ShownAs.HIT
    partner: tuple[str, ShownAs] | None = None  # the turn that is shown with it
    stays_in_profile: bool = False  # even if it is a hit too


class Matched(NamedTuple):
    """What a query comes to, by the statistics of all candidates."""

    bm25: Scores  # of each passage
    keywords: Keywords
    named: Mask | None  # the entries of the speakers whom it names
    vector: NDArray[np.int8] | None


def match(candidates: Candidates, query: Query, settings: Settings) -> Matched:
    named = speakers.named_in(candidates, query)
    vector = speakers.without_their_voice(candidates, query, named, settings)
    return Matched(*candidates.bm25(query.terms, settings.bm25_k1, settings.bm25_b), named, vector)


def _graph(candidates: Candidates, relevance: Scores, strong: Positions, settings: Settings) -> Scores:
    """The score that the best hits pass to the claims that cite them, or that continue their relation."""
    lift = np.zeros_like(relevance)
    for source in strong[: settings.followed_hits].tolist():
        claim = candidates.claim_of(source)
        for node in (citing(candidates.id_of(source)), *(claim.leads_to if claim else ())):
            targets = candidates.under(node)
            if len(targets) <= limits.LINKS_FOLLOWED:
                lift[targets] = np.maximum(
                    lift[targets], settings.graph_share * (relevance[source] - relevance[targets])
                )
    return lift


def _only_answer(kinds: Kinds, own: Scores, seq: NDArray[np.int64], settings: Settings) -> list[int]:
    """The assistant's best turn, if nobody else states anything that matches much better. A long one must lead."""
    stated = own * (kinds.questions < 1)
    others = (stated * ~kinds.is_assistant).max()
    return [
        turn
        for turn in top(stated * kinds.is_assistant, seq, 1).tolist()
        if own[turn] >= others * (settings.long_answer_lead if kinds.terms[turn] > LONG_TERMS else settings.answer_lead)
    ]


def _weight(candidates: Candidates, settings: Settings, name: str) -> Any:
    """A ranking setting: one number, or an array with one for each entry if some class overrides it."""
    default = getattr(settings, name, 0.0)
    if not any(name in own for own in settings.by_class.values()):
        return np.float32(default)

    def of(label: Label | None) -> float:
        own = settings.by_class.get(label.class_id, {}).get(name, default) if label else default
        return float(own.get(label.origin, 0) if label and isinstance(own, dict) else own)

    return candidates.gather(lambda p: np.array(list(map(of, p.label.distinct)), np.float32)[p.label.codes])


def _reranked(seq: NDArray[np.int64], logits: Mapping[int, float], settings: Settings) -> Scores:
    """The reranker's lift. It is never negative, so an entry does not gain by not having been reranked."""
    lift, read = np.zeros(len(seq), np.float32), np.isin(seq, list(logits))
    tempered = np.array([logits[number] for number in seq[read].tolist()]) / settings.reranker_temperature
    lift[read] = settings.reranker_weight * (1 + np.tanh(tempered / 2)) / 2
    return lift


class Scoring:
    """The score of each candidate, and its parts.

    `lifts` and `boosts` hold the signals with their weights applied. `states_standing` says which of some candidates
    have a standing statement.
    """

    def __init__(
        self,
        candidates: Candidates,
        query: Query,
        matched: Matched,
        timeline: Timeline,
        states_standing: Callable[[Positions], Scores],
        now: int,
        settings: Settings,
    ) -> None:
        self._candidates, self._query, self._settings = candidates, query, settings
        self._kinds, self._seq = kinds, seq = candidates.kept(Kinds), candidates.seq
        self._bm25, self._keywords, named, vector = matched
        intent = query.intent

        self._added, relevant = self._matches(vector)
        self.own = own = unboosted = self._added["keyword"] + self._added["vector"]
        self._best = own.item(own.argmax())
        self._favoured: Mask | None = None  # the entries that lifts and boosts apply to, if not all
        if kinds.any_assistant and not intent.about_assistant:
            self._favoured = ~kinds.is_assistant
            discount = settings.assistant_discount_about_self if intent.about_self else settings.assistant_discount
            self._added["assistant"] = lost = -discount * own * kinds.is_assistant
            spared = [] if intent.for_advice else _only_answer(kinds, own, seq, settings)
            self.own = own = own + lost  # even a spared turn passes on no more than the rest
            lost[spared], self._favoured[spared] = 0, True
            unboosted += lost
        else:
            unboosted = own.copy()
        self.strong = strong = top(own, seq, settings.strong_hits)

        self.lifts = self._lifts(relevant, strong, states_standing)
        if candidates.has_claims:
            self.lifts["graph"] = _graph(candidates, own, strong, settings)
        if query.reranked:
            self.lifts["reranker"] = _reranked(seq, query.reranked, settings)
        for lift in self.lifts.values():
            unboosted += lift
        self._added |= self.lifts
        self._unboosted = unboosted

        # In whole days, so that a repeated query gets the same scores.
        self.boosts, factor = candidates.kept(usual_boosts, now // DAY, intent.about_assistant, settings)
        if asked := self._asked_boosts(named):
            self.boosts = asked | self.boosts
            factor = np.maximum(sum(self.boosts.values(), np.float32(1)), 0)
        self.scores: Scores = unboosted * factor

        if intent.for_present or intent.for_advice:
            matches = self.scores, self._similarity, self._keywords
            self._add(time_signals.newer_leads(candidates, kinds, *matches, intent, settings))
        if timeline.outdated:
            self._add(time_signals.for_what_changed(candidates, self.scores, timeline, settings))

    def _add(self, changes: dict[str, Scores]) -> None:
        self._added |= changes
        self.scores = sum(changes.values(), self.scores)

    def _if_favoured(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self._favoured is None else values * self._favoured

    def _matches(self, vector: NDArray[np.int8] | None) -> tuple[dict[str, Scores], Mask]:
        """The keyword and vector scores, and which entries either makes relevant.

        Both are on absolute scales, so that a small store's noise is not stretched into a match.
        """
        candidates, settings = self._candidates, self._settings
        self._cosines = candidates.cosines(vector)
        cosine = candidates.best_of_passages(self._cosines)
        relevant = cosine >= settings.similarity_floor
        if candidates.variety is not None:
            self._cosines *= candidates.variety
            cosine = candidates.best_of_passages(self._cosines)
        keyword = scaled(candidates.best_of_passages(self._bm25), settings.keyword_weight)
        self._similarity = scaled(np.maximum(cosine, 0), settings.vector_weight)
        if vector is None:
            keyword = keyword * settings.keywords_alone
        elif self._kinds.features_seen >= text_features.UNREADABLE:
            unreadable = self._kinds.features >= text_features.UNREADABLE
            keyword = np.where(unreadable, keyword * settings.keywords_alone, keyword)
            self._similarity[unreadable] = relevant[unreadable] = False
        relevant[self._keywords.entry] = True
        return {"keyword": keyword, "vector": self._similarity * relevant}, relevant

    def _lifts(
        self, relevant: Mask, strong: Positions, states_standing: Callable[[Positions], Scores]
    ) -> dict[str, Scores]:
        candidates, kinds, settings, intent = self._candidates, self._kinds, self._settings, self._query.intent
        own, best, weights = self.own, self._best, settings.weights
        liftable = in_reach = self._if_favoured(relevant)
        if kinds.any_chat and settings.vector_weight:
            # In a chat, what a person adds to a strong hit often shares little with the query.
            faint = self._similarity >= settings.vector_weight * settings.similarity_floor / 2
            in_reach = liftable | (faint & kinds.in_chat & ~kinds.is_assistant)
        lifts = neighbours.in_conversation(
            candidates, own, in_reach, strong, self._keywords, settings, any_reply=intent.about_assistant
        )
        dated = own
        if intent.periods:
            signals = time_signals.in_periods(candidates, intent, settings)
            stake: NDArray[Any] | float = best
            if intent.only_a_time:
                liftable = liftable | self._if_favoured(signals["date"] + signals["named date"] > 0)
                best = max(best, _LEAST_BEST)
                stake = best * settings.mostly_a_time
            elif intent.mostly_a_time:  # the time chooses among the entries on the topic
                stake = np.minimum(own / settings.on_topic_share, best) * settings.mostly_a_time
            lifts |= {name: signal * liftable * (stake * weights[name]) for name, signal in signals.items()}
            dated = own + sum(lifts[name] for name in signals)
        if kinds.any_loose:
            lifts |= neighbours.in_time(candidates, dated * liftable, best, settings)
        if intent.for_advice:
            read = top(self._if_favoured(own), self._seq, settings.standing_entries)
            lifts["standing"] = np.zeros_like(own)
            lifts["standing"][read] = states_standing(read) * (best * weights["standing"])
        if kinds.any_question and not intent.for_a_question:
            lost = kinds.questions * (liftable & kinds.is_turn) * (best * weights["questions"])
            lifts["questions"] = np.maximum(lost, (settings.least_kept - 1) * own)
        return lifts

    def _asked_boosts(self, named: Mask | None) -> dict[str, Scores]:
        """Those that depend on the query."""
        weights, boosts = self._settings.weights, {}
        if named is not None:
            boosts["speaker"] = named.astype(np.float32) * weights["speaker"]
        if self._query.intent.asks_when:
            boosts["time"] = self._if_favoured((text_features.TELLS_TIME * weights["time"]).take(self._kinds.features))
        return boosts

    @property
    def closeness(self) -> Scores:
        """To the query, with no floor: for ordering entries that are shown whether or not they match."""
        return np.asarray(self._added["keyword"] + self._similarity, np.float32)

    @property
    def is_weak(self) -> bool:
        """Does even the closest entry have little in common with the query? One in a period that it only names has."""
        settings = self._settings
        if self._query.intent.only_a_time and any(self.lifts[name].any() for name in ("date", "named date")):
            return False
        weights = settings.keyword_weight + settings.vector_weight
        if self._query.vector is None or not settings.vector_weight:
            return self._best < settings.weak_below_by_keywords * weights
        closest = self._similarity.item(self._similarity.argmax())
        return self._best < settings.weak_below * weights and closest < self._candidates.kept(_weak_floor, settings)

    def best(self, limit: int) -> list[Choice]:
        return Selector(self._candidates, self.scores, self.own).choose(limit)

    def _passage_scores(self, own: slice) -> Scores:
        return self._settings.keyword_weight * self._bm25[own] + self._settings.vector_weight * self._cosines[own]

    def explain(self, chosen: Sequence[Choice], spans: Sequence[Span] = ()) -> list[Ranked]:
        """Each with its given span, or else with its best passage."""
        candidates, hits = self._candidates, [choice.best for choice in chosen]
        best, names = np.array(hits, np.intp), (*self._added, *self.boosts)
        parts = [values.take(best) for values in (*self._added.values(), *self.boosts.values())]
        table = np.array([*parts, [choice.score for choice in chosen]], np.float64)
        table[len(self._added) : -1] *= self._unboosted.take(best)
        located = candidates.ids_of(best), spans or candidates.best_passages(hits, self._passage_scores)
        ranked: list[Ranked] = []
        for choice, values, entry_id, span in zip(chosen, table.round(6).T.tolist(), *located, strict=True):
            hit, repeats, score, lifted_by, dispute = choice
            reasons = dict(itertools.compress(zip(names, values), values))  # noqa: B905 (the last is the score)
            if lifted_by:
                reasons[lifted_by] = round(score - self.scores.item(hit), 6)
            cited = list(map(candidates.id_of, repeats[: limits.CITED_REPEATS])) if repeats else []
            rivals = list(map(candidates.id_of, dispute)) if dispute else []
            ranked.append(Ranked(entry_id, values[-1], reasons, span, cited, len(repeats), rivals))
        return ranked


def scaled(scores: Scores, weight: Scores | float) -> Scores:
    return scores if not isinstance(weight, np.ndarray) and weight == 1 else scores * weight


def _weak_floor(candidates: Candidates, settings: Settings) -> float:
    """Among more entries, one comes closer by chance."""
    floors = float(np.interp(math.log10(candidates.total), *settings.weak_floors))
    return floors * settings.similarity_floor * settings.vector_weight


def usual_boosts(
    candidates: Candidates, today: int, about_assistant: bool, settings: Settings
) -> tuple[dict[str, Scores], Scores]:
    """The boosts that any query gives, and their factor. As they multiply, none makes an irrelevant entry a hit."""
    kinds, weight, boosts = candidates.kept(Kinds), functools.partial(_weight, candidates, settings), {}
    turns = kinds.is_turn & ~kinds.is_assistant
    if turns.any():
        length = (np.minimum(kinds.terms, _FULL_TERMS) - _USUAL_TERMS).astype(np.float32)
        boosts["substance"] = length * turns * (settings.weights["substance"] / _FULL_TERMS)
        if text_features.FIRST_PERSON[kinds.features_seen] and not about_assistant:
            first_person = text_features.FIRST_PERSON * settings.weights["first person"]
            boosts["first person"] = first_person.take(kinds.features) * turns
    days_old = np.maximum(today - candidates.gather(lambda p: p.day), 0)
    boosts["trust"] = weight("trust_weight") / Trust.VERIFIED.rank * candidates.trust.astype(np.float32)
    boosts["freshness"] = weight("freshness_weight") / (1 + days_old / weight("freshness_half_life_days"))
    if np.ndim(authority := weight("authority")):
        boosts["authority"] = authority
    return boosts, np.maximum(sum(boosts.values(), np.float32(1)), 0)
