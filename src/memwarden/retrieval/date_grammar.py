"""Reads mentions of times from the tokens of date_tokens.py. The rules are patterns over the tokens' symbols."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from memwarden.model.pacing import paced
from memwarden.retrieval import date_periods as kinds
from memwarden.retrieval.date_periods import Mention
from memwarden.retrieval.date_tokens import Stretch, Token

_LONGEST_MONTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_THIRDS_OF_MONTH = ((1, 10), (11, 20), (21, 31))
_THIRDS_OF_WEEK = ((0, 2), (1, 3), (3, 6))
_UNIT_DAYS = {"d": 1, "w": 7, "e": 7, "o": 30.44, "q": 91.3, "y": 365.25}
_LEEWAY_DAYS = {"d": 0, "w": 3, "e": 0, "o": 15, "q": 45, "y": 183}  # "two months ago" is no exact day
_CUES = frozenset("IFCB")
_TENSE_CHARS = 80
_SENTENCE_END = re.compile(r"[.!?\n]")
_FUTURE = re.compile(r"'ll\b|\b(?:will|going to|gonna|plan(?:s|ned|ning)?|due|scheduled)\b")
_PAST = re.compile(r"\b(?:did|was|were|had|went|got|saw|met|took|made|came|bought|ate|ran|told|said|\w\w+[^e\W]ed)\b")
_PRESENT = re.compile(r"'m\b|\b(?:am|is|are|have|do)\b")


class Found(NamedTuple):
    start: int
    end: int
    mention: Mention


class _Phrase(NamedTuple):
    """What a rule matched."""

    symbols: str
    tokens: list[Token]
    before: str  # the symbol before it, an article aside
    after: str  # the next two symbols
    language: str
    text: str

    def values(self, symbols: str) -> list[int]:
        return [token[1] for token in self.tokens if token[0] in symbols]

    def tense(self) -> int:
        """What the verbs of an English sentence say."""
        if self.language != "ENGLISH":
            return kinds.UNSAID
        start, end = self.tokens[0][2], self.tokens[-1][3]
        left = _SENTENCE_END.split(self.text[max(start - _TENSE_CHARS, 0) : start])[-1]
        sentence = f"{left} {_SENTENCE_END.split(self.text[end : end + _TENSE_CHARS])[0]}"
        if _PAST.search(sentence) and not _FUTURE.search(sentence):
            return kinds.UNSAID if self.before == "f" else kinds.PAST  # "I booked it for Friday"
        return kinds.FUTURE if _FUTURE.search(sentence) or _PRESENT.search(sentence) else kinds.UNSAID


def _in_some_year(phrase: _Phrase, first: int, last: int) -> Mention:
    if years := phrase.values("Y"):
        return kinds.DATE, years[0], first, last
    if which := phrase.values("LKJ"):
        if "y" in phrase.symbols:
            return kinds.IN_YEAR, which[0], first, last
        return kinds.YEARLY, max(kinds.LAST, min(which[0], kinds.NEXT)), first, last
    return kinds.YEARLY, kinds.FUTURE if phrase.tense() == kinds.FUTURE else kinds.UNSAID, first, last


def _days_of_month(phrase: _Phrase) -> tuple[int, int]:
    days, part = phrase.values("NO"), phrase.values("Pp")
    if days and "w" in phrase.symbols:  # the second week of May
        return 7 * days[0] - 6, min(7 * days[0], 31)
    return (days[0], max(days[0], days[-1])) if days else _THIRDS_OF_MONTH[part[0]] if part else (1, 31)


def _digits(phrase: _Phrase) -> Mention | None:
    year, day = divmod(phrase.values("Z")[0], 10_000)
    if day % 100 > _LONGEST_MONTHS[day // 100 - 1]:
        return None
    return (kinds.DATE, year, day, day) if day % 100 else (kinds.DATE, year, day + 1, day + 31)


def _month(phrase: _Phrase) -> Mention | None:
    month, (first, last) = phrase.values("Mm")[0], _days_of_month(phrase)
    in_range = phrase.after in ("RM", "Rm")
    if phrase.symbols == "m" and phrase.before not in _CUES and not in_range:
        return None
    may_be_verb = month == 5 and phrase.language == "ENGLISH" and phrase.after[:1] == "x"
    if may_be_verb and phrase.before in "x.," and (phrase.symbols == "Nm" or phrase.values("L") == [0]):
        return None  # "step 3 may fail", "this may help"
    if not 1 <= first <= _LONGEST_MONTHS[month - 1] or last > 31:
        return _in_some_year(phrase, 100 * month + 1, 100 * month + 31) if "Y" in phrase.symbols and last > 31 else None
    return _in_some_year(phrase, 100 * month + first, 100 * month + last)


def _last_week_of_month(phrase: _Phrase) -> Mention | None:
    month = 100 * phrase.values("Mm")[0]
    return _in_some_year(phrase._replace(tokens=phrase.tokens[2:]), month + 23, month + 31)


def _season(phrase: _Phrase) -> Mention | None:
    if phrase.symbols == "S" and phrase.before not in ("I", "C"):
        return None
    first, part = 3 + 3 * phrase.values("S")[0], phrase.values("Pp")  # as north of the equator
    first, last = (first + part[0], first + part[0]) if part else (first, first + 2)
    return _in_some_year(phrase, 100 * first + 1, 100 * last + 31)


def _part_of_year(phrase: _Phrase) -> Mention | None:
    months, number = 6 if {"h", "E"} & set(phrase.symbols) else 3, phrase.values("QEON")[0]
    has_year = "Y" in phrase.symbols or "y" in phrase.symbols
    # Alone, these are also a part of a match, a heading and a question's number.
    alone = phrase.before in _CUES | {"f", "c"} if "Q" in phrase.symbols else "q" in phrase.symbols
    if not 1 <= number * months <= 12 or not (has_year or alone or phrase.language == "EAST_ASIAN"):
        return None
    return _in_some_year(phrase, 100 * (months * (number - 1) + 1) + 1, 100 * months * number + 31)


def _year(phrase: _Phrase) -> Mention | None:
    years, part = phrase.values("Y"), phrase.values("Pp")
    if phrase.symbols == "Y" and phrase.before not in _CUES:
        return None
    if part:
        return _in_some_year(phrase, 400 * part[0] + 101, 400 * part[0] + 431)
    return _in_some_year(phrase, 101, 1231 + 1200 * max(years[-1] - years[0], 0) if years else 1231)


def _distance(phrase: _Phrase) -> Mention | None:
    """Three days ago, in two weeks."""
    unit = next(symbol for symbol in phrase.symbols if symbol in _UNIT_DAYS)
    sign, vague, counts = phrase.values("GHI")[-1], phrase.values("V"), phrase.values("Nn") or [1]
    may_be_duration = phrase.symbols[0] == "I" and "G" not in phrase.symbols and phrase.language == "ENGLISH"
    if may_be_duration and phrase.tense() != kinds.FUTURE:  # "I read it in two days"
        return None
    least, most = (2, vague[0]) if vague else (min(counts), max(counts))
    if unit == "e":
        return kinds.IN_WEEK, sign * least, 5, 6
    days, leeway = _UNIT_DAYS[unit], _LEEWAY_DAYS[unit]
    near, far = sign * (round(least * days) - leeway), sign * (round(most * days) + leeway)
    return kinds.DAYS, 0, min(near, far), max(near, far)


def _stretch(phrase: _Phrase) -> Mention | None:
    """The past three days, the next month."""
    if phrase.after[:1] == "F" and phrase.language == "ENGLISH":  # the last week of term
        return None
    unit, counts = next(symbol for symbol in phrase.symbols if symbol in _UNIT_DAYS), phrase.values("NnV")
    if unit == "d" and not counts:  # "the next day" counts from another day than today
        return None
    days = round(max(counts, default=1) * _UNIT_DAYS[unit])
    return (kinds.DAYS, 0, 0, days) if phrase.values("LKJ")[0] > 0 else (kinds.DAYS, 0, -days, 0)


def _week(phrase: _Phrase) -> Mention | None:
    days, part = phrase.values("W"), phrase.values("Pp")
    first, last = (days[0], days[0]) if days else _THIRDS_OF_WEEK[part[0]] if part else (0, 6)
    first, last = (5, 6) if "e" in phrase.symbols else (first, last)
    return kinds.IN_WEEK, phrase.values("LK")[0], first, last


def _weekday(phrase: _Phrase) -> Mention | None:
    days, which = phrase.values("W") or [5, 6], phrase.values("LKJ")
    first, last = days[0], days[-1] + 7 * (days[-1] < days[0])
    weekend = "e" in phrase.symbols
    if which and which[0]:
        if weekend or abs(which[0]) > 1:
            return kinds.IN_WEEK, which[0], first, last
        return kinds.WEEKLY, which[0], first, last
    any_weekend = phrase.before not in ("C", "c", "I", "f") or phrase.text[phrase.tokens[-1][3] - 1] == "s"
    if weekend and not which and any_weekend and phrase.language != "EAST_ASIAN":
        return None
    tense = phrase.tense()
    return (kinds.IN_WEEK, 0, first, last) if which and tense == kinds.UNSAID else (kinds.WEEKLY, tense, first, last)


def _relative_month(phrase: _Phrase) -> Mention | None:
    first, last = _days_of_month(phrase)
    return (kinds.IN_MONTH, (*phrase.values("LK"), 0)[0], first, last) if 1 <= first <= last <= 31 else None


def _relative_quarter(phrase: _Phrase) -> Mention | None:
    return kinds.MONTHS, 3, phrase.values("LK")[0], phrase.values("LK")[0]


def _day(phrase: _Phrase) -> Mention | None:
    return kinds.DAYS, 0, phrase.tokens[0][1], phrase.tokens[0][1]


_YEAR = "(?:I?Y|[LK]y|yK)"
_OF_YEAR = f"(?:,?[FI]?{_YEAR}y?)?"
_PART = "(?:PF?t?)?"
_DAYS = "[NO](?:[RA]t?[NO])?"
_COUNT = "(?:[Nn](?:R[Nn])?|V)"
# Of the rules that match at one place, the first counts.
_RULES: tuple[tuple[str, Callable[[_Phrase], Mention | None]], ...] = (
    ("Z", _digits),
    (f"LwF[Mm]{_OF_YEAR}", _last_week_of_month),
    (f"(?:W,?t?)?(?:{_DAYS}F?|OwF)[Mm]{_OF_YEAR}", _month),
    (f"{_YEAR}M(?:Nd?(?:RNd?)?|p)?", _month),
    (f"(?:W,?)?{_PART}[LKJ]?[Mm](?:t?{_DAYS}(?![woy])(?:d(?:RNd)?)?|p|K(?!y))?{_OF_YEAR}", _month),
    (f"{_YEAR}Sp?|{_PART}[LKJ]?S(?:K(?!y))?{_OF_YEAR}", _season),
    (f"{_YEAR}R?(?:[QE]|[ON][qh])|(?:[QE]|O[qh]|Nq(?!G))(?:Fty|{_OF_YEAR})", _part_of_year),
    (f"{_COUNT}[dweoqy]G|H{_COUNT}?[dweoqy]G?|I{_COUNT}[dwoy]G?|[woy]G", _distance),
    (f"[LKJ]{_COUNT}[dwoqy]|{_COUNT}K[dwoqy]|J[dwoqy]|(?<=t)L[dwoy]", _stretch),
    (f"(?:W,?F?|{_PART})(?:[LK]w|wK)(?:c?W|e)?", _week),
    ("[LKJ]?(?:W(?:RW)?|e)K?", _weekday),
    (f"(?:{_DAYS}F|{_PART})(?:[LK]o|oK)(?:Nd|p)?|PFto|op|(?<=ct)O(?![xdwoyqh])", _relative_month),
    ("[LK]q|qK", _relative_quarter),
    (f"{_PART}(?:Y(?:RY)?|(?<=B)YAY|[LK]y|yK)p?", _year),
    ("D", _day),
)


@functools.cache
def _pattern() -> re.Pattern[str]:
    """The symbols that it passes over at once begin no rule."""
    return re.compile("(?=[^x.,tFRAcfCB])(?:" + "|".join(f"({rule})" for rule, _ in _RULES) + ")")


def _range(one: Mention, other: Mention) -> Mention | None:
    """From the start of one date to the end of another. A year that only one of them has is that of both."""
    if one[0] == other[0] == kinds.DAYS and one[2] <= other[3]:
        return kinds.DAYS, 0, one[2], other[3]
    if max(one[0], other[0]) > kinds.YEARLY:
        return None
    wraps = other[3] < one[2]
    if other[0] == kinds.YEARLY:
        return one[0], one[1], one[2], other[3] + 1200 * wraps
    if one[0] == kinds.YEARLY:
        return other[0], other[1] - wraps, one[2], other[3] + 1200 * wraps
    last = other[3] + 1200 * (other[1] - one[1])
    return (one[0], one[1], one[2], last) if one[0] == other[0] and last >= one[2] else None


def read(stretch: Stretch, text: str) -> Iterator[Found]:
    tokens = stretch.tokens
    symbols = "".join([token[0] for token in tokens])
    held, held_end, between = None, 0, False
    for match in paced(_pattern().finditer(symbols)):
        start, end = match.span()
        before = symbols[max(start - 2, 0) : start].removesuffix("t")[-1:] or "."
        phrase = _Phrase(match[0], tokens[start:end], before, symbols[end : end + 2], stretch.language, text)
        link = symbols[held_end:start].rstrip("tI") if held else ""
        linked = link == "R" or (link == "A" and between)
        mention = _RULES[(match.lastindex or 0) - 1][1](phrase._replace(before="B") if linked else phrase)
        if not mention:
            continue
        if held and linked and (joined := _range(held.mention, mention)):
            held = Found(held.start, tokens[end - 1][3], joined)
        else:
            yield from [held] if held else []
            held = Found(tokens[start][2], tokens[end - 1][3], mention)
            between = start > 0 and tokens[start - 1][:2] == ("B", 1)
        held_end = end
    yield from [held] if held else []
