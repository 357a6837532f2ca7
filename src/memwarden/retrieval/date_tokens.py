"""Finds the stretches of a text that may name a time, and turns each into tokens that are the same in every language.

Most texts name none, and cost one split and one look-up in a set. Only the words around a hit are read in Python.
"""

from __future__ import annotations

import functools
import re
import string
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from memwarden.model.pacing import give_way, paced
from memwarden.model.patterns import later
from memwarden.retrieval import date_words

_Meaning = tuple[tuple[str, int], ...]
Token = tuple[str, int, int, int]  # symbol, value, start, end

# The symbols. Besides these: M month, m month that is also another word, W weekday, S season, N number in digits,
# n number in words, O ordinal, Y year, Z date in digits, Q quarter, E half year, "," comma and "." other punctuation.
_SYMBOLS = {
    "day": ("d", 0), "week": ("w", 0), "weekend": ("e", 0), "month": ("o", 0), "quarter": ("q", 0), "year": ("y", 0),
    "half": ("h", 0), "yesterday": ("D", -1), "today": ("D", 0), "tomorrow": ("D", 1),
    "last-but-one": ("L", -2), "last": ("L", -1), "this": ("L", 0), "next": ("L", 1), "next-but-one": ("L", 2),
    "last~": ("K", -1), "next~": ("K", 1),  # with "~", the word may also follow its noun
    "early": ("P", 0), "mid": ("P", 1), "late": ("P", 2), "early~": ("p", 0), "mid~": ("p", 1), "late~": ("p", 2),
    "past": ("J", -1), "ago": ("G", -1), "later": ("G", 1), "before": ("H", -1), "hence": ("H", 1),
    "one": ("n", 1), "two": ("n", 2), "three": ("n", 3), "couple": ("V", 3), "few": ("V", 5),
    "first": ("O", 1), "second": ("O", 2), "in": ("I", 1), "of": ("F", 0), "during": ("C", 0), "on": ("c", 0),
    "for": ("f", 0), "the": ("t", 0), "to": ("R", 0), "and": ("A", 0), "from": ("B", 0), "between": ("B", 1),
    "x": ("x", 0),
}  # fmt: skip
_LISTS = {"months": ("M", 1), "weekdays": ("W", 0), "seasons": ("S", 0), "numbers": ("n", 1), "ordinals": ("O", 1)}
_TRIGGERS = frozenset("MmWSDdweoqyh")  # every mention has one of these, or digits
_DIGIT_TRIGGERS = (b"0000", b"q0", b"h0")
_REACH_BYTES = 36
_REACH_CHARS = 10  # in a script without spaces

_PUNCTUATION = string.punctuation.replace("_", "") + "\t\n\r\v\f"
_PLAIN = bytes.maketrans((_PUNCTUATION + string.digits).encode(), b" " * len(_PUNCTUATION) + b"0" * 10)
_WIDE_PUNCTUATION = later("[\xa0¡«»¿\u2000-\u206f\ud800-\udfff]")
_NARROW = {"’": "'", "–": "-", "\xa0": " ", "\u202f": " "}
_DIGITS = r"\d{4}([-/.])\d\d?\1\d\d?(?!\d)|\d\d?([-/.])\d\d?\2\d{4}(?!\d)|\d{4}-\d\d(?![\d-])"
_PIECE = later(rf"(?=[^ ])(?:[a-z]++(?= )|[^\W\d]++(?:'(?!s\b)|\w*+)|{_DIGITS}|\d+(?:[:.]\d+)+|\w+|'s\b|\S)")
_ORDINAL = later(r"(\d\d?)(?:st|nd|rd|th|er|e|º|ª|o)|([qh])([1-4])")
_EAST_ASIAN_TRIGGER = later(
    "[年月日天周週期拜季今昨晚春夏秋冬년월일주달늘밤해봄틀흘칠]|きのう|あした|おととい|あさって|어제|그제|그저께|모레|여름|가을|겨울|[분반]기|하루"
)
_NUMERALS = dict(zip("〇零一二两兩三四五六七八九", (0, 0, 1, 2, 2, 2, 3, 4, 5, 6, 7, 8, 9), strict=True))
_KOREAN_WORD_ENDS = "(?![가-힣])|(?=[에엔은는의도부까동전후초말중을이쯤였])"


class Stretch(NamedTuple):
    language: str
    tokens: list[Token]


class _Language(NamedTuple):
    phrases: dict[str, _Meaning]  # the words of a phrase are joined by spaces
    beginnings: frozenset[str]  # of the phrases of several words
    triggers: frozenset[bytes]
    common: frozenset[bytes]


def _spellings(phrase: str) -> set[str]:
    """The phrase with each of its endings, and as it is typed without accents."""
    forms = {phrase.replace("*", end) for end in date_words.RUSSIAN_ENDINGS.split("|")} if "*" in phrase else {phrase}
    if phrase.isascii() or phrase[0] > "\u1000":
        return forms
    if phrase[0] > "\u0400":
        return forms | {form.replace("ё", "е") for form in forms}
    return forms | {unicodedata.normalize("NFD", phrase).encode("ascii", "ignore").decode()}


def _entries(table: str) -> Iterator[tuple[str, _Meaning]]:
    for line in re.split(r";|\n(?! )", table.strip()):
        name, _, phrases = (part.strip() for part in line.partition(":"))
        if name in _LISTS:
            symbol, start = _LISTS[name]
            for value, group in enumerate(phrases.split(","), start):
                for phrase in group.strip().split("|"):
                    yield phrase.rstrip("?"), ((symbol.lower() if symbol == "M" and "?" in phrase else symbol, value),)
        elif name != "common":
            meaning = tuple(("n", int(word)) if word.isdigit() else _SYMBOLS[word] for word in name.split())
            yield from ((phrase, meaning) for phrase in phrases.split("|"))


def _language(table: str) -> _Language:
    phrases, beginnings, triggers = {}, set[str](), set[bytes]()
    for phrase, meaning in _entries(table):
        for form in _spellings(phrase):
            words = [form] if form.isalpha() else [piece[0] for piece in _PIECE.finditer(form) if piece[0] != "-"]
            phrases[" ".join(words)] = meaning
            beginnings.update(" ".join(words[:count]) for count in range(1, len(words)))
            if any(symbol in _TRIGGERS for symbol, _ in meaning):
                triggers.add(max(reversed(form.encode().translate(_PLAIN).split()), key=len))
    common = table.partition("common:")[2].encode().split()
    return _Language(phrases, frozenset(beginnings), frozenset(triggers), frozenset(common))


@functools.cache
def _languages() -> tuple[dict[str, _Language], frozenset[bytes], frozenset[bytes]]:
    """Each language, and the triggers and the common words of them all."""
    names = ("ENGLISH", "SPANISH", "FRENCH", "GERMAN", "PORTUGUESE", "ITALIAN", "RUSSIAN")
    languages = {name: _language(getattr(date_words, name)) for name in names}
    triggers = frozenset(_DIGIT_TRIGGERS).union(*(language.triggers for language in languages.values()))
    return languages, triggers, frozenset[bytes]().union(*(language.common for language in languages.values()))


@functools.cache
def _east_asian() -> tuple[dict[str, _Meaning], re.Pattern[str]]:
    phrases = dict(_entries(date_words.EAST_ASIAN))
    for before, offset in (("上", -1), ("这", 0), ("這", 0), ("本", 0), ("下", 1)):  # 上周五 is in last week
        for phrase, meaning in list(phrases.items()):
            if meaning and meaning[0][0] == "W" and phrase[0] in "周週星礼":
                phrases[before + phrase] = (("L", offset), ("w", 0), *meaning)
    words = (
        f"{phrase}(?:{_KOREAN_WORD_ENDS})" if phrase in "주달일전후초말봄" else phrase
        for phrase in sorted(phrases, key=len, reverse=True)
    )
    number = rf"(?P<number>\d+|[{''.join(_NUMERALS)}十]+)(?: ?(?P<unit>[年년月월]))?"
    return phrases, re.compile(rf"{_DIGITS}|\d+(?:[:.]\d+)+|{'|'.join(words)}|{number}|(?P<other>\S)")


def _digit_date(piece: str) -> int:
    """Year * 10,000 + month * 100 + day, or 0 if the digits are no date or could be two."""
    parts = [int(part) for part in re.split("[-/.]", piece)]
    year, month, day = (*parts, 0)[:3]
    if year < 100:
        year, month, day = day, month, year
        if "." not in piece and day <= 12:  # 3/4/2026 is in March in one country, and in April in the next
            if month <= 12 and month != day:
                return 0
            month, day = day, month
    valid = 1900 <= year < 2100 and 1 <= month <= 12 and day <= 31 and (day or len(parts) == 2)
    return year * 10_000 + month * 100 + day if valid else 0


def _unlisted(match: re.Match[str]) -> tuple[str, int]:
    piece = match[0]
    if piece.isdecimal():
        value = int(piece) if len(piece) <= 4 else 0
        return ("Y" if 1900 <= value < 2100 else "N" if 0 < value < 1000 else "x"), value
    if len(piece) == 1 and not piece.isalpha():
        return ("," if piece == "," else "R" if piece in "-~" else "."), 0
    if match[1] or match[2] or piece[4:5] == "-":
        value = _digit_date(piece)
        return ("Z" if value else "x"), value
    if ordinal := _ORDINAL.fullmatch(piece):
        return ("O", int(ordinal[1])) if ordinal[1] else ("Q" if ordinal[2] == "q" else "E", int(ordinal[3]))
    return "x", 0


def _spaced_tokens(text: str, start: int, end: int, name: str, language: _Language) -> list[Token]:
    phrases, beginnings = language.phrases, language.beginnings
    pieces = list(_PIECE.finditer(text, start, end))
    tokens: list[Token] = []
    taken = 0
    for index, match in paced(enumerate(pieces)):
        if index < taken:
            continue
        word = phrase = match[0]
        if word not in phrases and word not in beginnings and word.isalpha():  # as most are
            tokens.append(("x", 0, match.start(), match.end()))
            continue
        meaning, (first, last), ahead = phrases.get(word), match.span(), index + 1
        while phrase in beginnings and ahead < len(pieces):
            following, ahead = pieces[ahead], ahead + 1
            if following[0] != "-":
                phrase += " " + following[0]
                if phrase in phrases:
                    meaning, last, taken = phrases[phrase], following.end(), ahead
        if meaning is not None:
            for symbol, value in meaning:
                tokens.append((symbol, value, first, last))
        elif word.isalpha():
            tokens.append(("x", 0, first, last))
        else:
            before = tokens[-1][0] if tokens and tokens[-1][3] == first else ""
            shortened = before == "m" and first - tokens[-1][2] <= 4 and text[last + 1 : last + 2].isdigit()
            if word == "." and (shortened or (before == "N" and name == "GERMAN")):
                continue  # Feb. 3 and 3. Februar
            if word != "-" or before != "P":  # mid-March
                tokens.append((*_unlisted(match), first, last))
    return tokens


def _numeral(number: str) -> int:
    if len(number) > 4 or number.isdecimal():
        return int(number) if len(number) <= 4 else 0
    tens, ten, units = number.partition("十")
    if ten:
        return 10 * _NUMERALS.get(tens, 1) + _NUMERALS.get(units, 0)
    return int("".join(str(_NUMERALS[digit]) for digit in number)) if len(number) == 4 else _NUMERALS[number[-1]]


def _east_asian_tokens(text: str, start: int, end: int) -> list[Token]:
    phrases, pattern = _east_asian()
    tokens: list[Token] = []
    for match in pattern.finditer(text, start, end):
        meaning = None if match["other"] else phrases.get(match[0])
        if match["number"]:
            value, unit = _numeral(match["number"]), match["unit"] or ""
            meaning = (("N" if 0 < value < 1000 else "x", value),)
            if unit in ("月", "월"):
                meaning = (("M" if 1 <= value <= 12 else "x", value),)
            elif unit:
                meaning = (("I", 1), ("Y", value)) if 1900 <= value < 2100 else (*meaning, ("y", 0))
        tokens += [(*one, *match.span()) for one in ((_unlisted(match),) if meaning is None else meaning)]
    return tokens


def _merged(spans: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    start = end = 0
    for first, last in spans:
        if first > end:
            yield from [(start, end)] if end else []
            start = first
        end = max(end, last)
    yield from [(start, end)] if end else []


def _around(plain: bytes, hits: Iterable[bytes]) -> Iterator[tuple[int, int]]:
    """The stretches around each hit, cut between words, as positions in the text."""
    spans = []
    for hit in hits:
        give_way()
        needle, at = b" %b " % hit, -1
        while (at := plain.find(needle, at + 1)) >= 0:
            start = plain.find(b" ", max(at - _REACH_BYTES, 0))
            end = at + len(needle) + _REACH_BYTES
            spans.append((start, plain.rfind(b" ", 0, end)))
    done = chars = 0
    for start, end in _merged(sorted(spans)) if len(spans) > 1 else spans:
        first = chars + len(plain[done:start].decode())
        done, chars = end, first + len(plain[start:end].decode())
        yield first, chars - 1  # `plain` has one more space at its start


def lowered(text: str) -> str:
    """The text in lower case and with ASCII punctuation. Each character stays where it was."""
    if text.isascii():
        return text.lower()
    return _WIDE_PUNCTUATION.sub(lambda match: _NARROW.get(match[0], '"'), text.replace("İ", "I").lower())


def stretches(text: str) -> Iterator[Stretch]:
    """`text` comes from `lowered`. A stretch may be given once for each language that it could be in."""
    languages, triggers, common = _languages()
    if not text.isascii():
        hits = (match.start() for match in _EAST_ASIAN_TRIGGER.finditer(text))
        for start, end in _merged((max(at - _REACH_CHARS, 0), at + _REACH_CHARS) for at in hits):
            yield Stretch("EAST_ASIAN", _east_asian_tokens(text, start, end))
    plain = b" %b " % text.encode().translate(_PLAIN)
    words = plain.split()
    if not (found := triggers.intersection(words)):
        return
    digits, names = found.intersection(_DIGIT_TRIGGERS), ["ENGLISH"]
    if digits or not found <= languages["ENGLISH"].triggers or not text.isascii() or b" the " not in plain:
        distinct = common.intersection(words)
        votes = {name: len(language.common & distinct) for name, language in languages.items()}
        most = max(votes.values())
        likely = [name for name in languages if votes[name] == most or name == "RUSSIAN"]
        names = [name for name in likely if name != "ENGLISH" and (votes[name] or found & languages[name].triggers)]
        names.insert(0 if votes["ENGLISH"] == most else len(names), "ENGLISH")
    for name in names:
        if own := found & languages[name].triggers | digits:
            for start, end in _around(plain, own):
                yield Stretch(name, _spaced_tokens(text, start, end, name, languages[name]))
