"""A text as a model would read it: without accents or invisible characters, and with look-alikes made plain."""

from __future__ import annotations

import re
import unicodedata
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate

from memwarden.model.patterns import later
from memwarden.screens.findings import KINDS

# Stands for each character of an earlier redaction. No pattern reads it as part of a value or as context.
BLANK = "\x00"
_REDACTED = re.compile(rf"\[redacted: (?:{'|'.join(kind for kinds in KINDS.values() for kind in kinds)})\]")
_UNUSUAL = later(r"[^\t\n\r -~\u4e00-\u9fff가-힣]")  # the usual Han and Hangul characters are plain already
_TAGS = 0xE0000
_LONGEST_FORM = 4
# Each group is a plain letter and its twins. A capital and its small letter must end as the same letter in Cyrillic,
# whose words are matched after folding.
_LETTER_TWINS = """aаαɑ AАΑᎪꓮ bвβьƄ BВΒЬᏴꓐ cсϲς CСϹᏟꓚ dԁ DᎠꓓ eеεєҽ EЕΕЄᎬꓰ gɡց GԌᏀꓖ hнһհ HНΗҺᎻꓧ iіιıɩӏ IІΙӀꓲ jјϳ JЈᎫꓙ
    kкκ KКΚᏦꓗ LᏞꓡ mм MМΜᎷꓟ nпηո NПΝꓠ oоοσօ OОΟՕꓳ pрρ PРΡᏢꓑ qԛ rг RГᎡꓣ sѕ SЅᏚꓢ tтτ TТΤᎢꓔ uυս UՍꓴ vνѵ VѴᏙꓦ wԝω WԜᎳꓪ xхχ
    XХΧꓫ yуγү YУΥҮꓬ ZΖꓜ"""
_SIGN_TWINS = """<˂ᐸ\u2329\u3008❮⟨‹❬❰⧼≺ >˃ᐳ\u232a\u3009❯⟩›❭❱⧽≻ /⁄∕⧸╱ '‘’‚ʼ′ "“”„«»「」 -− |│∣ _▁"""
_PLAIN = {
    **{twin: group[0] for group in (_LETTER_TWINS + " " + _SIGN_TWINS).split() for twin in group[1:]},
    **dict.fromkeys("\x0b\x0c\x85\u2028\u2029", "\n"),
    **dict.fromkeys("\u2800\u3164\uffa0", " "),
    **dict.fromkeys("\u115f\u1160", ""),
    "ß": "ss",
    "。": ". ",
    "、": ",",
}
_NAMED_LETTER = re.compile(
    r"(?:LATIN|INDICATOR SYMBOL) .*?(?:LETTER|CAPITAL) ([A-Z])(?: WITH .*)?$|SYMBOL LETTER ([A-Z])$"
)


def byte_table(kept: dict[str, str]) -> bytes:
    """For `bytes.translate`: the given characters become their values, and all others a space."""
    return bytes(ord(kept.get(chr(byte), " ")) for byte in range(256))


_SHAPE = byte_table({chr(byte): "x" for byte in range(33, 127)})


@lru_cache(maxsize=8192)
def _plain(char: str) -> str:
    if char in _PLAIN:
        return _PLAIN[char]
    if " " <= char <= "~" or char in "\t\n\r":
        return char
    if _TAGS + 0x20 <= ord(char) <= _TAGS + 0x7E:
        return chr(ord(char) - _TAGS)
    category = unicodedata.category(char)
    if category in ("Cc", "Cf", "Cs", "Mn", "Me"):
        return ""
    if category == "Pd":
        return "-"
    if category == "Nd":
        return str(unicodedata.digit(char))
    parts = unicodedata.normalize("NFKD", char)
    if parts != char and len(parts) <= _LONGEST_FORM and not "가" <= char <= "힣":
        return "".join(map(_plain, parts))
    if named := _NAMED_LETTER.search(unicodedata.name(char, "")):
        return (named[1] or named[2]).lower()
    return " " if category == "Zs" else char


def fold(text: str) -> str:
    if text.isascii() and text.isprintable():
        return text
    return _UNUSUAL.sub(lambda match: _plain(match[0]), text)


def without_redactions(text: str, filler: str) -> str:
    return _REDACTED.sub(lambda match: filler * len(match[0]), text) if "[redacted: " in text else text


def blanked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    chars = list(text)
    for start, end in spans:
        chars[start:end] = BLANK * (end - start)
    return "".join(chars)


class Reading:
    """One text, with what every screen's cheap first look needs. Spans in `plain` and `lower` are the same."""

    __slots__ = ("_ends", "digits", "lower", "plain", "shape", "text")

    def __init__(self, text: str) -> None:
        plain = without_redactions(fold(text), BLANK)
        data = plain.encode()
        self.text = text
        self.plain = plain
        self.lower = plain.lower()
        self.digits = len(data) - len(data.translate(None, b"0123456789"))
        self.shape = data.translate(_SHAPE)  # "x" for each visible ASCII character
        self._ends: array[int] | None = None

    def blank(self, spans: Iterable[tuple[int, int]]) -> None:
        """Read on as if these spans of `plain` had been redacted."""
        self.plain = blanked(self.plain, spans)
        self.lower = self.plain.lower()

    def original(self, start: int, end: int) -> tuple[int, int]:
        """Where a span of `plain` stands in `text`."""
        if self.text.isascii() and len(self.plain) == len(self.text):
            return start, end
        if end - start == len(self.plain):
            return 0, len(self.text)
        if self._ends is None:
            self._ends = array("q", accumulate(map(len, map(_plain, self.text))))
        return bisect_right(self._ends, start), bisect_left(self._ends, end) + 1
