"""Finds a person's names in a text by whole words, whatever the letter case, accents or punctuation, and masks them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from memwarden.model.patterns import later

MASK = "[redacted]"
Span = tuple[int, int]

_PHONE_DIGITS = 7  # from this many on, digits match however they are grouped
_PART_CHARS = 3  # the shortest word of a name that is masked by itself in an officer's notes
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "ħ": "h", "æ": "ae", "œ": "oe"})
# Latin, Greek and Cyrillic accents, and Hebrew and Arabic points. In other scripts a mark is part of the spelling.
_ACCENTS = later("[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f]")
# Thai, Lao, Burmese, Khmer, Korean, Japanese and Chinese do not set a name off with spaces.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_IS_UNSPACED = later(f"[{_UNSPACED}]")


class _Folding(dict[int, str]):
    """For `str.translate`: a letter or digit in its plainest form, nothing for what is invisible, else a space."""

    def __missing__(self, code: int) -> str:
        plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", chr(code)).casefold()))
        kinds = [(char, unicodedata.category(char)) for char in plain.translate(_PLAIN_LETTERS)]
        is_symbol = unicodedata.category(chr(code))[0] == "S"  # "™" must not join the word before it
        found = " " if is_symbol else "".join(c if kind[0] in "LNM" else " " for c, kind in kinds if kind != "Cf")
        self[code] = found
        return found


_FOLDING = _Folding({0: "\0"})


def words_of(name: str) -> list[str]:
    return name.translate(_FOLDING).split()


def spelling(name: str) -> str:
    """Equal for names that differ only in letter case, spacing, punctuation or accents."""
    return "".join(words_of(name)) or name.strip()


def contains(name: str, typed: str) -> bool:
    """For a search box: is each typed word part of the name?"""
    own, words = spelling(name), words_of(typed)
    return all(word in own for word in words) if words else typed.strip() in name


def _pattern(words: Sequence[str]) -> re.Pattern[str]:
    joined = "".join(words)
    if (joined.isdecimal() and len(joined) >= _PHONE_DIGITS) or all(map(_IS_UNSPACED.match, joined)):
        body = " *".join(map(re.escape, joined))
    else:
        body = " +".join(map(re.escape, words))
    before = "" if _IS_UNSPACED.match(joined[0]) else f"(?<![^ {_UNSPACED}])"
    return re.compile(before + body + ("" if _IS_UNSPACED.match(joined[-1]) else f"(?![^ {_UNSPACED}])"))


class Names:
    """The names of one person."""

    def __init__(self, names: Iterable[str], *, with_parts: bool = False) -> None:
        """`with_parts` also finds each longer word by itself, such as a surname."""
        spelt = {tuple(words_of(name)) for name in names}
        if with_parts:
            spelt |= {(word,) for words in spelt for word in words if len(word) >= _PART_CHARS and word.isalpha()}
        self._patterns = [_pattern(words) for words in spelt if words]

    def spans(self, text: str) -> list[Span]:
        """Where the names stand, in order. Those that overlap are one span."""
        searched = text.replace(MASK, " " + "\0" * (len(MASK) - 2) + " ")  # no name is in a mask, or spans one
        folded = searched.translate(_FOLDING)
        found = sorted(match.span() for pattern in self._patterns for match in pattern.finditer(folded))
        if not found:
            return []
        places = [*(at for at, char in enumerate(searched) for _ in _FOLDING[ord(char)]), len(text)]
        spans: list[Span] = []
        for first, after in found:
            start, end = places[first], max(places[after], places[after - 1] + 1)  # with any accent that follows
            if spans and start < spans[-1][1]:
                start, end = spans[-1][0], max(end, spans.pop()[1])
            spans.append((start, end))
        return spans

    def mask(self, text: str) -> str:
        parts: list[str] = []
        done = 0
        for start, end in self.spans(text):
            parts += text[done:start], MASK
            done = end
        return "".join(parts) + text[done:]

    def mask_value(self, value: Any) -> Any:
        """A JSON value with the names masked in its strings, keys and whole numbers."""
        if isinstance(value, dict):
            masked: dict[str, Any] = {}
            for key, inner in value.items():
                name = self.mask(key)
                while name != key and (name in masked or name in value):
                    name += "_"
                masked[name] = self.mask_value(inner)
            return masked
        if isinstance(value, list | tuple):
            return type(value)(map(self.mask_value, value))
        if type(value) is int:
            return MASK if self.spans(str(value)) else value
        return self.mask(value) if isinstance(value, str) else value


def moved(span: Span, masked: Sequence[Span]) -> Span:
    """Where a span of a text is once the `masked` spans have been replaced. It takes in a mask that it touched."""

    def place(at: int, inside: int) -> int:
        shift = 0
        for start, end in masked:
            if at <= start:
                break
            if at < end:
                return start + shift + inside
            shift += len(MASK) - (end - start)
        return at + shift

    return place(span[0], 0), place(span[1], len(MASK))
