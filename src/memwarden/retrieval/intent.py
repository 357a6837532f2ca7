"""Reads what kind of answer a query wants, which decides the ranking signals that apply to it.

The cues are English, with the commonest of a few other languages. A query that has none is ranked by the rest.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memwarden.retrieval import dates, keywords, queries
from memwarden.retrieval.date_periods import DATE, YEARLY, Period

_ABOUT_SELF = re.compile(r"\b(?:i|my|me|we|our|ich|mein\w*|je|mon|mes|yo|mis?|eu|meu|minha)\b|我|私|내 ")
_SAID = r"said|told|gave|wrote|made|sent|drew|chose|put|came|found|\w{3,}ed"
_WORDS = r"answer|reply|response|suggestion|recommendation|advice|list|explanation|example|code|solution|idea"
_ABOUT_ASSISTANT = re.compile(
    rf"\b(?:you|the assistant)(?:'d|'ve)? (?:had |have |\w+ly )?(?:{_SAID})\b|\b(?:did|didn't|had|have) you\b"
    rf"|\byour (?:\w+ )?(?:{_WORDS})s?\b|\bremind me (?:of|what|which|who|how|about|where)\b(?! (?:i|my)\b)"
    r"|\b(?:our|previous|earlier|last) (?:\w+ )?(?:conversation|chat|discussion)s?\b"
    r"|\bwe (?:\w+ )?(?:discuss|talk|went over|cover|came up)|你.{0,6}(?:说|說|推荐|建议|提到|给)[过的了]"
)
_FOR_ADVICE = re.compile(
    r"\b(?:recomm?end|recomiend|suggest|sugier|advi[cs]e|conseill|empfeh|empfiehl|tips?\b|ideas?\b|help me)"
    r"|\b(?:should|could|can) (?:i|we)\b|\b(?:some|the best|a good|any good)\b.*\?|推荐|推薦|建议|おすすめ"
)
# What a person asked is part of the answer to these.
_FOR_A_QUESTION = re.compile(r"\b(?:ask(?:s|ed|ing)?|questions?|summar(?:y|i[sz]e)|recap|(?:bring|brought) up)\b")
_OF_THE_PAST = re.compile(r"\bdid\b|\b(?:wh\w+|how)(?: \w+){0,3}? (?:was|were)\b")  # "What did she suggest?"
# A query that has no other words beside its date only names a time.
_ANY_EVENT = """happened go going went get got anything events talk say said discuss tell planned scheduled see
    summarise summarize recap passiert war ist pasó qué que hice passé s'est
    发生了什么事情 我做了什么 干了什么 哪些 有什么安排"""
_OTHER_TERMS = 1  # with no more than so many, the words of a relative date would outweigh them
_RELATIVE_DATE_WEIGHT = 0.1


class Intent(NamedTuple):
    about_self: bool = False  # the asker's own life
    about_assistant: bool = False  # what the assistant said
    for_advice: bool = False
    for_a_question: bool = False
    asks_when: bool = False
    for_present: float = 0  # from 0 to 1
    periods: tuple[Period, ...] = ()
    only_a_time: bool = False
    mostly_a_time: bool = False


class Query(NamedTuple):
    text: str  # what is embedded: the question, without what was pasted or wrapped around it
    terms: Mapping[bytes, float]
    intent: Intent
    vector: NDArray[np.int8] | None = None
    reranked: Mapping[int, float] | None = None  # the reranker's logits, by the entry's `seq`


@functools.cache
def _any_event() -> frozenset[bytes]:
    return frozenset(keywords.query_terms(_ANY_EVENT))


def read(prompt: str, asked_at: datetime) -> Query:
    text = queries.focus(prompt.strip())
    terms, lower, mentions = keywords.query_terms(text), text.lower().replace("’", "'"), dates.mentions(text)
    rest = dates.without_dates(text) if mentions else text
    other_terms = keywords.query_terms(rest) if mentions else terms
    topics = sum(weight == 1 and term not in _any_event() for term, weight in other_terms.items() if mentions)
    about_assistant = bool(_ABOUT_ASSISTANT.search(lower))
    intent = Intent(
        about_self=bool(_ABOUT_SELF.search(lower)),
        about_assistant=about_assistant,
        for_advice=not about_assistant and bool(_FOR_ADVICE.search(lower[:2_000])) and not _OF_THE_PAST.search(lower),
        for_a_question=bool(_FOR_A_QUESTION.search(lower)),
        asks_when=dates.asks_when(text),
        for_present=dates.asks_for_present(text),
        periods=tuple(period for mention in mentions for period in dates.periods(mention, asked_at, asked=True)),
        only_a_time=bool(mentions) and not topics,
        mostly_a_time=bool(mentions) and topics <= _OTHER_TERMS,
    )
    if intent.mostly_a_time and all(mention[0] not in (DATE, YEARLY) for mention in mentions):
        # An old entry that says "last weekend" means another weekend.
        terms = {term: weight * (term in other_terms or _RELATIVE_DATE_WEIGHT) for term, weight in terms.items()}
        text = " ".join(rest.split()) if any(map(str.isalpha, rest)) else text
    return Query(text, terms, intent)
