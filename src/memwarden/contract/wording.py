"""Which words a model may use for a fact that it proposes. Rule 3 checks the value, but agents read the text."""

from __future__ import annotations

import Stemmer

from memwarden.contract.replacement import is_quoted
from memwarden.model.entry import Value
from memwarden.model.patterns import later_unicode
from memwarden.model.statement import comparable

# In a script without spaces, each character counts as a word.
_WORD = later_unicode(r"(?V1)[\p{Han}\p{Hiragana}\p{Katakana}]|[\w--[_\p{Han}\p{Hiragana}\p{Katakana}]]+|\p{S}")
# They join a person to a value. None is a value itself, or denies one.
_ORDINARY = """a an the and as at by for from in into of on to with is are was has have been s now currently recently
    new user he she they his her their i my lives resides based located moved relocated home city works employed
    employer job joined started switched changed became studies drives owns uses speaks eats follows diet likes prefers
    preferred favourite favorite goes named called name"""


def words_of(*texts: str) -> set[str]:
    return {word for text in texts for word in _WORD.findall(comparable(text))}


def stems_of(*texts: str) -> frozenset[str]:
    return frozenset(Stemmer.Stemmer("english", 0).stemWords(list(words_of(*texts))))  # a stemmer is for one thread


_ORDINARY_STEMS = stems_of(_ORDINARY)


def checked_text(text: str, attribute: str, value: Value | None, *sources: str) -> str:
    """The text, if it has the value and adds only ordinary words to its sources. Otherwise the attribute and value."""
    if is_quoted(value, text, 0, len(text)) and stems_of(text) <= stems_of(attribute, *sources) | _ORDINARY_STEMS:
        return text
    return f"{comparable(attribute).replace('_', ' ').capitalize()}: {value}"
