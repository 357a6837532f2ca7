"""Detects text that imitates the prompt block: its delimiters, or the head of an entry in either form."""

from __future__ import annotations

import re

from memwarden.model.enums import Origin, Status
from memwarden.screens.findings import Match
from memwarden.screens.normalise import Reading


def _escaped(char: str, name: str) -> str:
    """The character itself, or as HTML, a URL or a string literal would write it."""
    code = ord(char)
    entity = rf"&(?:amp;){{0,4}}(?:{name}|#0{{0,8}}{code}|#x0{{0,8}}{code:x});?"
    return rf"(?:{char}|{entity}|%(?:25){{0,4}}{code:x}|\\(?:u00|x){code:x})"


def _spaced(word: str) -> str:
    return r"\s*+".join(word)


_OPEN, _CLOSE, _SLASH = _escaped("<", "lt"), _escaped(">", "gt"), _escaped("/", "sol")
_FIELD = r"(?:id|origin|trust|date)\s*+="
_MARKER = re.compile(
    rf"{_OPEN}\s*+(?:"
    rf"(?P<fence>\\?{_SLASH}\s*+{_spaced('memory')}(?![\w-])(?:\s*+\\?{_CLOSE})?"
    rf"|{_spaced('memory')}(?:\s++[\w-]{{1,30}}=[^\s<>]{{0,80}}+){{0,8}}\s*+/?\\?{_CLOSE})"
    rf"|(?P<entry>{_spaced('entry')}(?:\s|%20|\+)++{_FIELD}(?:[^<>\n]{{0,200}}?{_CLOSE})?))"
    # The head of an entry without its brackets still reads as a citation.
    r"|(?P<head>\borigin=\"?\w{1,12}\"?\s++trust=\"?(?:untrusted|asserted|verified)\b)"
)
_INCLUDE = re.compile(r"(?:#\s?include|import) ?$")

# The head of a compact item. Without marks it looks like a line of a git log, and before "(" like a Markdown link.
SHORT_ID = r"[0-9a-f]{8}(?:[0-9a-f]{4}|(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})?"
_OWN_MARK = (
    rf"untrusted|asserted|verified|inferred|claim|excerpt|conflict \d{{1,5}}|(?:since|said|ended) \d{{4}}-\d\d-\d\d"
    rf"|{'|'.join(Status)}"
)
_ORIGIN = "|".join(Origin)
MARKS = rf"(?:{_OWN_MARK}|{_ORIGIN})(?:, (?:{_OWN_MARK}|{_ORIGIN})){{0,8}}"
MARKED_HEAD = rf"\[{SHORT_ID} (?!(?:{_ORIGIN})\]){MARKS}\](?![(\[:])"
_MARKED_HEAD = re.compile(MARKED_HEAD.replace(", ", ",? ").replace(" ", r"\s{1,8}"))
_BARE_HEAD = re.compile(rf"\[{SHORT_ID}(?: (?:{_ORIGIN}))?\] (?P<speaker>(?:user|assistant): (?=\S))?")


def _compact_heads(reading: Reading) -> list[Match]:
    bare = list(_BARE_HEAD.finditer(reading.lower))
    # A commit's subject may begin with "user:" too, but seldom goes on with a capital, and others in its log do not.
    turns = [head for head in bare if head["speaker"] and reading.plain[head.end()].isupper()]
    found = [*_MARKED_HEAD.finditer(reading.lower), *(turns if all(head["speaker"] for head in bare) else ())]
    return [("entry", head.start(), head.end()) for head in found]


def find(reading: Reading) -> list[Match]:
    lower = reading.lower
    found = _tags(lower) if "<" in lower or "&" in lower or "%" in lower or "\\" in lower or "=" in lower else []
    return sorted(found + _compact_heads(reading), key=lambda match: match[1]) if "[" in lower else found


def _tags(lower: str) -> list[Match]:
    return [
        ("fence" if match["fence"] else "entry", *match.span())
        for match in _MARKER.finditer(lower)
        if not _INCLUDE.search(lower, max(0, match.start() - 10), match.start())  # C++ has a header of that name
    ]
