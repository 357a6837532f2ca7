"""Guesses whether a text is not in English. In doubt it says no, because a yes turns off search by meaning."""

from __future__ import annotations

import string
from collections.abc import Callable

from memwarden.model.patterns import later_unicode

MISFIT = "to be in English, which alone the embedder reads; set MEMWARDEN_MODEL=multilingual, then `memwarden reindex`"

_SAMPLE_CHARS = 400
_LEAST_WORDS = 4
_LEAST_FOREIGN = 3
_PIECES_PER_WORD = 2.25
_WORD = later_unicode(r"""(?<![^\s"“„«¿¡(])\p{L}[\p{L}\p{M}'’]*(?=[.,;:!?"”»)]*(?:\s|$))""")
_LATIN = later_unicode(r"\p{Latin}+")
_OTHER_LETTER = later_unicode(r"(?V1)[\p{L}--\p{Latin}]")
_LETTERS_PER_WORD = 3  # between an ideograph, which is a word, and an alphabet
# Function words of English alone, and of German, Dutch, the Romance and Nordic languages, Finnish and Indonesian alone.
_ENGLISH = frozenset(
    """the and you your that this with it she his they have are from not what when where who how which does did would
    were been their there about i'm it's""".split()  # noqa: SIM905
)
_OTHER = frozenset(
    """der die das den dem und ist ich sie er wir ein eine nicht mit von zu im auf für wo wie hat het een en ik je niet
    op te zijn le la les un une des du de et est elle il pas que qui dans sur pour avec au ne el los las y es una del
    con por para se su mi lo al o os um uma em da na não di che è non per ha och att är på og det som yang dan
    ini itu saya untuk tidak dengan dari ke pada atau adalah akan voor geen wordt bij naar ikke inte ei ja kann
    wird""".split()  # noqa: SIM905
)
_OTHER_BYTES = frozenset(word.encode() for word in _OTHER)
_LOWER_LETTERS = bytes(ord(chr(byte).lower() if chr(byte) in string.ascii_letters else " ") for byte in range(256))


def reads_only_english(model_name: str | None) -> bool:
    """The default model is often used through another library, under a name that contains its own."""
    return "all-minilm-" in (model_name or "").lower()


def is_not_english(text: str, pieces: Callable[[str], int] | None = None) -> bool:
    """`pieces` gives the number of tokens into which an English tokenizer cuts a word. Without it, less is noticed."""
    text = text[:_SAMPLE_CHARS]
    if text.isascii() and (pieces is None or text.count(",") >= 2):  # then only another language's words can tell
        runs = text.encode().translate(_LOWER_LETTERS).split()
        if _OTHER_BYTES.isdisjoint(runs) or (not pieces and sum(map(_OTHER_BYTES.__contains__, runs)) < _LEAST_FOREIGN):
            return False
    if not text.isascii() and len(_OTHER_LETTER.findall(text)) > _LETTERS_PER_WORD * len(_LATIN.findall(text)) + 1:
        return True
    words = _WORD.findall(text)
    if len(words) < _LEAST_WORDS or 10 * sum(word.lower() in _ENGLISH for word in words) >= len(words):
        return False
    # A word with a capital may be a name, which says nothing either way.
    telling = [word.lower() for word in words if word.islower() or word.lower() in _OTHER]
    foreign = sum(word in _OTHER or not word.isascii() or (pieces is not None and pieces(word) > 1) for word in telling)
    if foreign < _LEAST_FOREIGN or 2 * foreign <= len(telling):
        return False
    if not text.isascii() or not _OTHER.isdisjoint(telling):
        return True
    # Rare words are the only sign, and English jargon has them too: "pytest asyncio fixture teardown", or a list.
    is_sentence = len(words) > _LEAST_WORDS and text.count(",") < 2
    return is_sentence and pieces is not None and sum(map(pieces, telling)) > _PIECES_PER_WORD * len(telling)
