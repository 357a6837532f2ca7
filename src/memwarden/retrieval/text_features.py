"""Packs the features of an entry's text that ranking uses into one number, which its index record stores.

Bit 0 says that it mentions a time. Bits 2 to 4 are the share of its sentences that are questions. Bit 8 says that it
states something in the first person, and bit 9 that its embedder cannot read it. Older records may have other bits set.
"""

from __future__ import annotations

import math

import numpy as np

from memwarden.model.patterns import later
from memwarden.retrieval import keywords

_TIME_WORDS = """yesterday today tonight tomorrow ago recently last next week weekend month year monday tuesday
    wednesday thursday friday saturday sunday january february april june july august september october november
    december"""
_TIME_TERMS = frozenset(memoryview(keywords.text_terms(_TIME_WORDS)).cast("q"))
_SENTENCE_END = later(r"[.!?](?=\s|$)|[。！？؟]")
# I, my, we and our. A wish or a request is in the first person too, and tells nothing. The pattern begins with a set
# of characters, which the engine finds faster than the edge of a word.
_FIRST_PERSON = later(
    r"[IiMmWwOo我](?<!\w[^我])"
    r"(?:(?<=我)|(?:(?<=[Ii])|y(?<=[Mm]y)|e(?<=[Ww]e)|ur(?<=[Oo]ur))\b"
    r"(?! was wondering| wonder| need| want| would|['’]d))"
    r"[^.!?\n。！？]{0,400}+(?![?？])"
)
_FIRST_PERSON_CHARS = 2_000
_LEVELS = 7
UNREADABLE = 1 << 9
KNOWN = 2 * UNREADABLE - 1

# What each value says.
_VALUES = np.arange(KNOWN + 1)
TELLS_TIME = (_VALUES & 1).astype(np.float32)
QUESTIONS = ((_VALUES >> 2 & _LEVELS) / _LEVELS).astype(np.float32)  # the share of its sentences
FIRST_PERSON = (_VALUES >> 8 & 1).astype(np.float32)


def pack_features(text: str, found: bytes, *, names_a_date: bool) -> int:
    """`found` is the text's terms."""
    questions = 0
    if ("?" in text or "？" in text or "؟" in text) and (ends := _SENTENCE_END.findall(text)):
        questions = math.ceil(_LEVELS * sum(end in "?？؟" for end in ends) / len(ends))
    tells_time = names_a_date or not _TIME_TERMS.isdisjoint(memoryview(found).cast("q"))
    return tells_time | questions << 2 | (_FIRST_PERSON.search(text, 0, _FIRST_PERSON_CHARS) is not None) << 8
