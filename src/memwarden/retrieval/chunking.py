"""Cuts text into sentences for excerpts and into passages for the index."""

from __future__ import annotations

import re
from collections.abc import Iterator

from memwarden.model import limits
from memwarden.model.pacing import give_way
from memwarden.model.patterns import later
from memwarden.retrieval.tokens import estimate_tokens as estimate_tokens

Span = tuple[int, int]

# Common tokenizers keep most words whole, and cut anything unusual into short pieces.
_ASCII_PIECE = later(r"[A-Za-z]?[a-z]?[aeiouy][a-z]{0,2}|[a-z]{2}|[\x00-\x1f!-\x7f]| (?= )")
_LONGEST_PIECE = 5
_UUID = later(r"[0-9a-f]{8}-(?:[0-9a-f]{4}-){3}[0-9a-f]{12}")
_PLAIN_WORD = later(r"(?<!\S)[A-Za-z]+(?![^\s.,;:!?])")
# Words that English text is seldom without, and that other languages seldom have.
_ENGLISH = frozenset("the and of you your that this with for it my she her his they have are from not what".split())  # noqa: SIM905
_WORDS_PER_ENGLISH_WORD = 20
_BLOCK = later(
    r"^[ \t]{0,8}(`{3,}|~{3,}).*?(?:\n[ \t]{0,8}\1[`~]*[ \t\r]*$|\Z)|(?:^[ \t]{0,8}\|[^\n]*(?:\n|\Z))+",
    re.MULTILINE | re.DOTALL,
)
_SENTENCE_END = later(
    r"""(?=[.!?…。！？।؟\n])(?:  # spares most characters the rest
        (?<!\b[A-Z])(?<!\b[DMJS]r)(?<!\bMs)(?<!\bMrs)(?<!\bSt)(?<!\bvs)(?<!\be\.g)(?<!\bi\.e)(?<!^\d)(?<!^\d\d)
        [.!?…]["'”’)\]]{0,3}(?=\s)
      | [。！？।؟]["”」』）]{0,3}
      | \n(?=[ \t\r]{0,16}(?:\n|[-*+\#>][ \#]|\d{1,4}[.)][ ]|[^\s:]{1,30}:[ ])))""",
    re.VERBOSE | re.MULTILINE,
)
_CHUNK = later(r"\S{1,40}")


def _surcharge(line: str) -> int:
    """Extra tokens for a line that is not English, whose words tokenizers cut into more pieces."""
    words = _PLAIN_WORD.findall(line.lower())
    english = _WORDS_PER_ENGLISH_WORD * sum(map(_ENGLISH.__contains__, words)) >= len(words)
    return 0 if english else sum(map(len, words)) // 4


def _embedder_tokens(text: str) -> int:
    """Errs much higher than `estimate_tokens`: an embedder has a small vocabulary, and drops what it has no room for.

    Stored passages were cut by this count, so a change would rank old and new entries differently.
    """
    spelt = _UUID.sub("0" * 36, text) if text.count("-") >= 4 else text
    count = len(_ASCII_PIECE.findall(spelt)) + sum(map(_surcharge, text.split("\n")))
    if not text.isascii():
        count += len(text.encode()) - len(text.encode("ascii", "ignore"))  # at worst, one token for each byte
    return count


def _tokens_if_it_fits(text: str) -> int | None:
    """None if it is more than a passage. A text that is far too long is not counted."""
    if len(text) - text.count(" ") > _LONGEST_PIECE * limits.PASSAGE_TOKENS:
        return None
    tokens = _embedder_tokens(text)
    return tokens if tokens <= limits.PASSAGE_TOKENS else None


def _trimmed(text: str, start: int, end: int) -> Iterator[Span]:
    piece = text[start:end]
    if piece.strip():
        yield start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip())


def _sentences(text: str, start: int, end: int) -> Iterator[Span]:
    for match in _SENTENCE_END.finditer(text, start, end):
        yield from _trimmed(text, start, match.end())
        start = match.end()
    yield from _trimmed(text, start, end)


def units(text: str) -> Iterator[Span]:
    """The pieces that may be quoted alone: sentences, list items, code blocks and tables."""
    start = 0
    for block in _BLOCK.finditer(text) if "```" in text or "~~~" in text or "|" in text else ():
        yield from _sentences(text, start, block.start())
        yield from _trimmed(text, *block.span())
        start = block.end()
    yield from _sentences(text, start, len(text))


def _measured(text: str) -> Iterator[tuple[int, int, int]]:
    for start, end in units(text):
        if (tokens := _tokens_if_it_fits(text[start:end])) is not None:
            yield start, end, tokens
        else:
            yield from ((*word.span(), _embedder_tokens(word[0])) for word in _CHUNK.finditer(text, start, end))


def passages(text: str) -> list[Span]:
    """Spans that cover the text, each short enough for the model to read to its end."""
    # A byte is at most one token, and a quarter more as a surcharge.
    short = len(text) <= limits.PASSAGE_TOKENS and (
        text.isascii() or 5 * len(text.encode()) <= 4 * limits.PASSAGE_TOKENS
    )
    if short or _tokens_if_it_fits(text) is not None:
        return [(0, len(text))]
    found: list[Span] = []
    used = 0
    for start, end, tokens in _measured(text):
        if found and used + tokens <= limits.PASSAGE_TOKENS:
            found[-1], used = (found[-1][0], end), used + tokens
        else:
            found.append((start, end))
            used = tokens
            give_way()
    return found or [(0, len(text))]
