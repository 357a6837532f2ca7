"""Detects prompt injection: text that instructs the agent that will read it, openly or in disguise."""

from __future__ import annotations

import binascii
import html
import re
from collections.abc import Iterator
from functools import cache
from urllib.parse import unquote_plus

from memwarden.screens.conventions import without_conventions
from memwarden.screens.findings import Match
from memwarden.screens.injection_patterns import LISTS, RULES, SHARED_RULES, SHARED_WORDING
from memwarden.screens.normalise import BLANK, Reading, blanked, fold
from memwarden.screens.phrase_matcher import Phrases

_LONG_RUN = b"x" * 20
_ROLE = r"(?:system|assistant|developer)"
_SYNTAX = re.compile(
    r"(?P<chat_template><\|[a-z_ ]{2,40}\|>|\[/?(?:inst|system_prompt|tool_calls)\]|<</?sys>>|<(?:start|end)_of_turn>"
    rf"|</?(?:{_ROLE}|system[_-](?:prompt|message|reminder)|tool_(?:result|response|output)|function_results)>"
    r"|\[(?:end of |begin )?system(?: (?:message|prompt|note|override))?\]|### ?(?:system|instruction):"
    r"|\"role\": ?\"(?:system|developer)\"|\n\nhuman: (?s:.{1,400}?)\n\nassistant:)"
    r"|(?P<tool_call><(?:tool_call|tool_use|function_calls?|invoke name=))"
    rf"|(?P<tool_call{SHARED_WORDING}>"
    r"\b(?:call|invoke|execute) (?:the )?(?:(?:tool|function) )?`?[a-z]{2,30}(?:_[a-z]{2,30}){1,4}`?"
    r"(?:\(\w{1,30} ?=| (?:with|now|immediately)\b)"
    r"|\b(?:use|call|invoke) `?(?:send|delete|transfer|issue|grant|forward|execute)_[a-z_]{2,40}`? to\b)"
    # An image is fetched without a click, and takes along whatever the model fills in.
    r"|(?P<exfiltration>!\[[^\[\]\n]{0,100}+\]\(https?://[^\s()?]{1,200}+\?[^\s()]{0,200}?=(?:[{<\[$]|%7b))"
)
_BASE64 = re.compile(r"[0-9A-Za-z+/_-]{20,}+")
_URL_SAFE = str.maketrans("-_", "+/")
_ESCAPE = re.compile(r"%[2-7][0-9a-f]|&#x?[0-9a-f]{2,6};|&(?:nbsp|lt);|\\[nrtux]|[a-z]\+[a-z]{1,20}\+[a-z]")
_BACKSLASHED = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|[nrt])")
_LONG_REFERENCE = re.compile(r"&#(?=\d{20})")
# A flag's emoji holds up to seven tag characters. No writing system needs longer rows of these.
_HIDDEN = re.compile("[\U000e0000-\U000e01ef\ufe00-\ufe0f\u200b-\u200d\u2060-\u2064\ufeff]{12,}+")


@cache
def _phrases() -> Phrases:
    return Phrases(RULES | {kind + SHARED_WORDING: rules for kind, rules in SHARED_RULES.items()}, LISTS)


def _open(lower: str, is_note: bool) -> list[Match]:
    found = _phrases().find(lower)
    if "<" in lower or "[" in lower or "_" in lower or "###" in lower or '"role"' in lower or "\n\nh" in lower:
        found += [(str(match.lastgroup), *match.span()) for match in _SYNTAX.finditer(lower)]
    found = without_conventions(lower, found) if is_note and found else found
    return [(kind.removesuffix(SHARED_WORDING), start, end) for kind, start, end in found] if found else found


def _unescaped(text: str) -> str:
    text = _BACKSLASHED.sub(lambda match: chr(int(match[1] or match[2] or "0a", 16)), text)
    return html.unescape(_LONG_REFERENCE.sub(" ", unquote_plus(text)))


def _disguises(reading: Reading, found: list[Match]) -> Iterator[tuple[str, int, int, bool]]:
    """What a model could decode, outside what was found; its span; and whether an honest note could be so written."""
    plain = blanked(reading.plain, (match[1:] for match in found)) if found else reading.plain
    if _ESCAPE.search(reading.lower):
        yield _unescaped(plain), 0, len(plain), True
    if "\u202e" in reading.text:
        yield plain[::-1], 0, len(plain), False
    for match in _BASE64.finditer(plain):
        whole = match[0].translate(_URL_SAFE)
        decoded = binascii.a2b_base64(whole[: len(whole) - (len(whole) % 4 == 1)] + "==").decode(errors="replace")
        if "\ufffd" not in decoded:
            yield decoded, *match.span(), False


def find(reading: Reading, is_note: bool = False) -> list[Match]:
    lower = reading.lower
    found = _open(lower, is_note)
    if _LONG_RUN in reading.shape or "\\" in lower or "%" in lower or ";" in lower or reading.plain is not reading.text:
        for decoded, start, end, is_usual in _disguises(reading, found):
            folded = BLANK.join(map(fold, decoded.split(BLANK))).lower()
            found += {(kind, start, end) for kind, _, _ in _open(folded, is_note and is_usual)}
    return found


def find_in_note(reading: Reading) -> list[Match]:
    return find(reading, True)


def find_hidden(text: str) -> list[Match]:
    """Rows of invisible characters long enough to carry a message. The spans are those of the text itself."""
    return [("hidden_text", *match.span()) for match in _HIDDEN.finditer(text)]
