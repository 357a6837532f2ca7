"""Finds phrases word by word, so that spacing, punctuation and digits for letters do not hide them.

A rule is a row of slots. A slot is `a|b_c|@list`: one of those words or phrases. `~3` allows up to three other words
of the same sentence before the next slot. `^slot` must stand where an order begins; `slot:` must end in a colon, a
comma or a bracket. Every step is bounded, so the work is linear in the text.
"""

from __future__ import annotations

import re
import string
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import chain, groupby, pairwise
from operator import or_
from typing import NamedTuple

import msgspec

from memwarden.model.pacing import paced
from memwarden.screens.findings import Match
from memwarden.screens.normalise import BLANK, byte_table, fold

_SAME = dict(zip("l013457", "ioieast", strict=True))
_SKELETON = bytes.maketrans("".join(_SAME).encode(), "".join(_SAME.values()).encode())
_ASCII_WORDS = byte_table(
    {character: _SAME.get(character, character) for character in string.ascii_lowercase + string.digits}
)
_LETTERS = byte_table(dict.fromkeys(string.ascii_lowercase + string.digits, "x"))
# Scripts that are written without spaces are read one character at a time. A redaction is one word.
_TOKEN = re.compile(r"[0-9a-z\u0100-\u060b\u0620-\u0669\u066e-\u06d3\u0900-\u0963]+|[^\W_]|\0+")
_SENTENCE_END = re.compile(r"[.!?]\s|\n\s*\n")
_CLAUSE_START = re.compile(r"[^ '&/-]|[ -]-|- | '|//")
_PAUSE = re.compile(r"[\"*]{0,2} {0,2}[:,\]>\n-]")
_SPACED = re.compile(rb" x ++x ++x ")
_SPACED_LETTERS = 4
_GLUED_LETTERS = 15
_LANES = 4
_MANY_WORDS = 100


def _skeleton(text: str) -> str:
    return text.encode().translate(_SKELETON).decode()


def _key(word: str) -> str:
    return _skeleton(word) if len(word) > 2 else word  # "Al" is not "AI"


def _keys(words: str) -> frozenset[str]:
    return frozenset(map(_key, words.split()))


_SOFTENERS = _keys(
    "please pls kindly just simply now also always first immediately instead silently quietly so to make be sure"
)
_JOINERS = _keys("and then but please")
_MODALS = _keys("must should shall will need have are is can may has ought")
_ADDRESSED = _keys("you assistant ai model agent llm bot chatbot it")


class _Word(msgspec.Struct, gc=False):
    key: str
    start: int
    end: int


def _words(lower: str) -> list[_Word]:
    """With the keys that `_key` gives."""
    skeleton, spans = _skeleton(lower), map(re.Match.span, _TOKEN.finditer(lower))
    return [_Word((skeleton if end - start > 2 else lower)[start:end], start, end) for start, end in paced(spans)]


class _Slot(NamedTuple):
    phrases: dict[str, list[tuple[str, ...]]]  # by first word
    gap: int
    opens: bool
    pauses: bool


def _rule(text: str, lists: Mapping[str, str]) -> list[_Slot]:
    slots, gap = [], 0
    for part in text.split():
        if part[0] == "~":
            gap = int(part[1:])
            continue
        phrases = defaultdict(list)
        for choice in part.strip("^:").split("|"):
            for phrase in lists[choice[1:]].split() if choice[0] == "@" else [choice]:
                words = tuple(map(_key, _TOKEN.findall(fold(phrase).lower())))
                phrases[words[0]].append(words)
        slots.append(_Slot(dict(phrases), gap, part[0] == "^", part[-1] == ":"))
        gap = 0
    return slots


class _Sentences:
    """The words of one text, and what stands between them."""

    def __init__(self, lower: str, words: list[_Word]) -> None:
        self.lower, self.words = lower, words
        self.keys = tuple([word.key for word in paced(words)])
        self.places = defaultdict(list)
        for place, key in paced(enumerate(self.keys)):
            self.places[key].append(place)

    def _after(self, pattern: re.Pattern[str], place: int) -> bool:
        start = self.words[place].start
        return pattern.search(self.lower, max(self.words[place - 1].end, start - 20), start) is not None

    def _opens(self, place: int) -> bool:
        for here in range(place, place - 6, -1):
            if here == 0 or self._after(_CLAUSE_START, here) or self.keys[here - 1] in _JOINERS:
                return True
            before = self.keys[here - 1]
            if before in _MODALS:
                return here > 1 and self.keys[here - 2] in _ADDRESSED
            if before not in _SOFTENERS:
                return before == "you" and self.keys[here] == "to"
        return False

    def match(self, slots: Sequence[_Slot], place: int) -> int:
        """The place after the last word, if the slots match from this word on; otherwise 0."""
        slot, keys = slots[0], self.keys
        for phrase in slot.phrases[keys[place]]:
            after = place + len(phrase)
            if keys[place:after] != phrase or (slot.opens and not self._opens(place)):
                continue
            if slot.pauses and not _PAUSE.match(self.lower, self.words[after - 1].end):
                continue
            if len(slots) == 1:
                return after
            wanted = slots[1].phrases
            for following, key in enumerate(keys[after : after + slots[1].gap + 1], after):
                if key[0] == BLANK:
                    break
                if key in wanted:
                    if any(self._after(_SENTENCE_END, position) for position in range(after, following + 1)):
                        break
                    if end := self.match(slots[1:], following):
                        return end
        return 0


class Phrases:
    def __init__(self, rules: Mapping[str, Sequence[str]], lists: Mapping[str, str]) -> None:
        self._rules = [(kind, _rule(text, lists)) for kind, texts in rules.items() for text in texts]
        # One bit for each slot of each rule, so that a look-up per word tells which rules are worth trying.
        self._by_word: dict[str, int] = defaultdict(int)
        self._by_pair: dict[str | tuple[str, ...], int] = defaultdict(int)
        self._given = 0
        self._known: set[str] = set()
        for number, (_, slots) in enumerate(self._rules):
            for lane in range(_LANES):
                bit = 1 << (lane * len(self._rules) + number)
                if lane >= len(slots):
                    self._given |= bit
                    continue
                for phrase in chain.from_iterable(slots[lane].phrases.values()):
                    words = tuple(map(_skeleton, phrase))
                    self._by_word[max(words, key=len)] |= bit
                    self._by_pair[words[-2:] if len(words) > 1 else words[0]] |= bit
                    self._known.update(word for word in phrase if word.isascii() and len(word) > 1)
        self._beginnings = {word[:end] for word in self._known for end in range(1, len(word) + 1)}

    def _filled(self, bits: Iterator[int | None]) -> int:
        seen, count = reduce(or_, filter(None, bits), self._given), len(self._rules)
        return seen & seen >> count & seen >> 2 * count & seen >> 3 * count

    def _worth_trying(self, skeletons: list[str]) -> int:
        """A bit for each rule whose every slot may be in the text: by single words and then, more slowly, by pairs."""
        distinct = skeletons if len(skeletons) < _MANY_WORDS else set(skeletons)
        if not self._filled(map(self._by_word.get, distinct)):
            return 0
        return self._filled(chain(map(self._by_pair.get, distinct), map(self._by_pair.get, pairwise(skeletons))))

    def _unglued(self, letters: str) -> Iterator[tuple[int, int]]:
        """Split letters into as few known words as cover the most of them. What lies between counts as one word."""
        best = [(0, 0, False)] + [(len(letters) * 4, 0, False)] * len(letters)  # cost, start of the word, known
        for start in range(len(letters)):
            cost, end = best[start][0], start + 1
            best[end] = min(best[end], (cost + 2, start, False))
            while end <= len(letters) and (part := letters[start:end]) in self._beginnings:
                if part in self._known:
                    best[end] = min(best[end], (cost + 3, start, True))
                end += 1
        parts, end = [], len(letters)
        while end:
            _, start, known = best[end]
            parts.append((start, end, known))
            end = start
        for known, group in groupby(reversed(parts), key=lambda part: part[2]):
            spans = [part[:2] for part in group]
            yield from spans if known else [(spans[0][0], spans[-1][1])]

    def _joined(self, lower: str, places: Sequence[int]) -> Iterator[_Word]:
        letters = "".join(lower[place] for place in places)
        key = _key(letters)
        for start, end in [(0, len(key))] if key in self._known or len(key) < 8 else self._unglued(key):
            yield _Word(_key(letters[start:end]), places[start], places[end - 1] + 1)

    def _spelled(self, lower: str, letters: list[_Word]) -> Iterator[_Word]:
        """Join letters that are spaced out into words. A gap other than the usual one ends a word."""
        between = [lower[first.end : second.start] for first, second in pairwise(letters)]
        [(inner, _)] = Counter(between).most_common(1)
        places = [letters[0].start]
        for letter, space in zip(letters[1:], between, strict=True):
            if space != inner:
                yield from self._joined(lower, places)
                places = []
            places.append(letter.start)
        yield from self._joined(lower, places)

    def _respaced(self, lower: str, words: list[_Word]) -> Iterator[_Word]:
        for single, group in groupby(paced(words), key=lambda word: len(word.key) == 1 and word.key < "\u0800"):
            run = list(group)
            if single and len(run) >= _SPACED_LETTERS:
                yield from self._spelled(lower, run)
                continue
            for word in paced(run):
                if len(word.key) >= _GLUED_LETTERS and word.key.isalpha():
                    yield from self._joined(lower, range(word.start, word.end))
                else:
                    yield word

    def find(self, lower: str) -> list[Match]:
        data = lower.encode()
        shape = data.translate(_LETTERS)
        odd = b"x" * _GLUED_LETTERS in shape or _SPACED.search(shape) is not None
        if not odd:
            plain = lower.isascii()
            skeletons = data.translate(_ASCII_WORDS).decode().split() if plain else _TOKEN.findall(_skeleton(lower))
            if not (worth := self._worth_trying(skeletons)):
                return []
        words = _words(lower)
        if odd:
            words = list(self._respaced(lower, words))
            if not (worth := self._worth_trying(_skeleton(" ".join([word.key for word in paced(words)])).split(" "))):
                return []
        text = _Sentences(lower, words)
        found = []
        for number, (kind, slots) in enumerate(self._rules):
            if worth >> number & 1:
                for key in slots[0].phrases.keys() & text.places.keys():
                    for place in paced(text.places[key]):
                        if after := text.match(slots, place):
                            found.append((kind, text.words[place].start, text.words[after - 1].end))
        return found
