"""Finds a person's standing statements: what they say of themselves that stays true after the conversation.

A linear classifier scores each clause by its words and grammar, and a sentence counts as its best clause does. It is
fitted to English by benchmarks/fit_standing.py. For six other languages there are patterns for the commonest forms.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from memwarden.model import limits
from memwarden.retrieval import chunking, clauses
from memwarden.retrieval.chunking import Span

# By feature, what it adds to the log-odds, in hundredths, that a clause is standing and that it is a rule.
Model = Mapping[str, tuple[int, int]]
WEIGHTS_FILE = "standing_weights.txt"
# A miss is worse than a false entry, so two of the bars are below even odds.
_DOUBTFUL, _LIKELY, _RULE = -40, 40, -100


class Weight(IntEnum):
    """How much a statement matters when the query does not say."""

    HINT = 1  # one choice or reaction, or a sentence that the classifier is unsure of
    TRAIT = 2  # who they are, and what they like
    RULE = 3  # what would harm them, or how they want to be answered


class Standing(NamedTuple):
    span: Span
    weight: Weight


_IN_OTHER_LANGUAGES = {
    Weight.RULE: re.compile(
        r"\b(?:soy|estoy|je suis|ich bin|sono|sou) (?:\w+ )?"
        r"(?:al+[eé]rgi[ckqs]|v[eé]g[eaé]|cel[ií]ac|diab[eé]t|intol[eé]ran)"
        r"|\b(?:no (?:como|puedo comer)|je ne mange (?:pas|plus)|ich esse kein|non mangio|não como|ich vertrage)"
        r"|我.{0,12}(?:过敏|過敏|不吃|不能吃|吃素|素食)|以后.{0,6}(?:请|回答|不要)|请叫我"
    ),
    Weight.TRAIT: re.compile(
        r"\b(?:me llamo|vivo (?:en|a|in|em)|trabajo (?:en|como)|prefiero|me (?:gustan?|encantan?)|odio|preferisco"
        r"|je m'appelle|j'habite|je travaille|je préfère|j'aime|je n'aime|je déteste|mi chiamo|lavoro come|mi piace"
        r"|ich (?:heiße|wohne|lebe|arbeite|mag|hasse|bevorzuge)|meu nome é|moro em|trabalho (?:em|como)|prefiro)\b"
        r"|我(?:很|最|比较|一直|从)?不?(?:喜欢|喜歡|讨厌|討厭|住在|叫)|我是一[名个位]|我在.{1,12}工作"
    ),
}


@functools.cache
def fitted() -> Model:
    from importlib import resources

    lines = resources.files(__package__).joinpath(WEIGHTS_FILE).read_text(encoding="utf-8").splitlines()
    return {feature: (int(standing), int(rule)) for standing, rule, feature in (line.split(" ", 2) for line in lines)}


def weight_of(sentence: str, model: Model) -> Weight | None:
    lower = sentence.lower()
    found = [weight for weight, pattern in _IN_OTHER_LANGUAGES.items() if pattern.search(lower)]
    for features in clauses.features(sentence):
        standing, rule = map(sum, zip((0, 0), *filter(None, map(model.get, features)), strict=True))
        if standing >= _DOUBTFUL:
            found.append(Weight.RULE if rule >= _RULE else Weight.TRAIT if standing >= _LIKELY else Weight.HINT)
    return max(found, default=None)


def statements(text: str) -> list[Standing]:
    """The sentences that are standing statements. A long text is mostly pasted, so only its start is read."""
    start = text[: limits.STANDING_CHARS].replace("’", "'")
    sentences = ((span, start[slice(*span)]) for span in chunking.units(start))
    quotable = ((span, own) for span, own in sentences if len(own) <= limits.STATEMENT_CHARS and own[0] not in "`~|>")
    return [Standing(span, weight) for span, sentence in quotable if (weight := weight_of(sentence, fitted()))]
