"""Keywords. Words are stemmed; scripts that use no spaces are cut into overlapping pairs of characters.

A term is a 64-bit hash, kept only inside encrypted index records and in memory.
"""

from __future__ import annotations

import functools
import operator
import threading
import unicodedata
from hashlib import blake2b

import Stemmer

from memwarden.model import limits
from memwarden.model.patterns import later, later_unicode

# Stored in each index record; raise it when the terms of a text change. A change only adds terms, so that a query
# finds an older record as it did until that is rebuilt.
ANALYZER = 2
TERM_BYTES = 8

# English function words. "may" and "will" are also a month and names, so they stay searchable.
_STOP_WORDS = frozenset(
    """a about above after again all also am an and any are as at be because been before being below between both but
    by can could did do does doing down during each few for from further had has have having he her here hers herself
    him himself his how i if in into is it its itself just me more most my myself no nor not of off on once only or
    other our ours ourselves out over own same she should so some such than that the their theirs them themselves then
    there these they this those through to too under until up us very was we were what when where which while who whom
    whose why with would you your yours yourself yourselves s t d m ll re ve don didn doesn isn wasn aren weren haven
    hasn couldn wouldn shouldn""".split()  # noqa: SIM905
)
_STOP_CHARACTERS = frozenset("的了是在我你他她它们們吗嗎呢吧么麼什和与與这這那有个個")
_PART_WEIGHT = 0.3
_CACHED_CHARS = 32
_CACHED_WORDS = 65_536
_NAME_CHARS = 80
_NAME_CHARS_PER_WORD = 3  # at least, on average

_ASCII_TOKEN = later(r"[A-Za-z0-9]+(?:[-_./:@'][A-Za-z0-9]+)*(?:\+\+|#)?")
_ASCII_JOINER = later(r"[-_./:@'+#]+")
# Where a word begins inside a name: quota|Limit, HTTP|Server and utf8|Decode, but not in URLs.
_HUMP = later_unicode(r"(?<=\p{Ll}\d*)(?=\p{Lu})|(?<=[\p{Lu}\d])(?=\p{Lu}\p{Ll}{2})")
# Letters that Unicode does not take apart, as people type them on a keyboard that lacks them.
_PLAIN_LETTERS = str.maketrans(
    dict(zip("łøđðıħŧŋəɨʉё", "loddihtneiuе", strict=True)) | {"æ": "ae", "œ": "oe", "þ": "th"}
)
_UNSPACED = (
    r"\p{Han}",
    r"\p{Hiragana}",
    r"\p{Katakana}ー",
    r"\p{Hangul}",
    r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\p{Javanese}\p{Balinese}\p{Yi}",
)
_WORD = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{''.join(_UNSPACED)}]]+"
_RUN = "|".join(rf"[[{script}]--\p{{P}}]+" for script in _UNSPACED)
_TOKEN = later_unicode(rf"(?V1)(?P<run>{_RUN})|{_WORD}(?:[-_./:@']{_WORD})*(?:\+\+|#)?|\p{{Extended_Pictographic}}")
# Invisible characters, and the accents and vowel points that people often leave out when they type.
_OPTIONAL = later_unicode(r"[\p{Cf}\ufe00-\ufe0f\u0640]|(?<=[\p{Latin}\p{Greek}\p{Arabic}\p{Hebrew}])\p{Mn}+")
_HAN_OR_HANGUL = later_unicode(r"[\p{Han}\p{Hangul}]")
_HIRAGANA = later_unicode(r"\p{Hiragana}")

_UNUSED_HASH = blake2b(digest_size=TERM_BYTES)
_local = threading.local()  # a stemmer may not be shared between threads


def _hash(term: str) -> bytes:
    state = _UNUSED_HASH.copy()  # quicker than a new one
    state.update(term.encode())
    return state.digest()


_hash_of_character = functools.lru_cache(maxsize=4_096)(_hash)


def _stem(word: str) -> str:
    if not hasattr(_local, "stem"):
        _local.stem = Stemmer.Stemmer("english", 0).stemWord
    stem: str = _local.stem(word)
    return stem


def _stems(parts: list[str]) -> list[str]:
    acronyms = {part.casefold() for part in parts if len(part) > 1 and part.isupper()}  # US, IT, WHO
    words = [word for word in map(str.casefold, parts) if word not in _STOP_WORDS or word in acronyms]
    plain = [typed for word in words if not word.isascii() and (typed := word.translate(_PLAIN_LETTERS)) != word]
    return [_stem(word) for word in words + plain]


def _terms_as_written(token: str) -> bytes:
    """The parts of a token such as eu-west-2, and the whole, so that the exact form ranks first."""
    parts = [part for part in _ASCII_JOINER.split(token) if part]
    terms = _stems(parts)
    if parts != [token] and "'" not in token:
        terms.append(token.casefold())
    return b"".join(map(_hash, terms))


def _inner_terms(token: str) -> bytes:
    """The words inside a name such as resolveTenantQuota. A key or a hash, whose case is random, has none."""
    if token.islower() or token.istitle() or token.isupper():
        return b""
    words = []
    for part in _ASCII_JOINER.split(token):
        inner = _HUMP.split(part) if len(part) <= _NAME_CHARS else []
        if len(inner) > 1 and len(part) >= _NAME_CHARS_PER_WORD * len(inner):
            words += [word for word in inner if len(word) > 1]
    return b"".join(map(_hash, _stems(words)))


def _word_terms(token: str) -> bytes:
    if token.isascii() and token.isalpha() and (token.islower() or token.istitle()):  # as most are
        word = token.lower()
        return b"" if word in _STOP_WORDS else _hash(_stem(word))
    return _terms_as_written(token) + _inner_terms(token)


_common_word_terms = functools.lru_cache(maxsize=_CACHED_WORDS)(_word_terms)


def _cached_word_terms(token: str) -> bytes:
    return _common_word_terms(token) if len(token) < _CACHED_CHARS else _word_terms(token)


def _normalise(text: str) -> str:
    decomposed = unicodedata.normalize("NFKD", text.replace("’", "'"))
    return unicodedata.normalize("NFC", _OPTIONAL.sub("", decomposed))


def _run_terms(run: str) -> tuple[list[bytes], list[bytes]]:
    """For a run of a script without spaces: its character pairs, and the single characters that can be words."""
    if len(run) == 1:
        return ([] if _HIRAGANA.match(run) else [_hash(run)]), []
    pairs = list(map(_hash, map(operator.add, run, run[1:])))
    singles = (
        [_hash_of_character(one) for one in run if one not in _STOP_CHARACTERS] if _HAN_OR_HANGUL.match(run) else []
    )
    return pairs, singles


def _terms_in_any_script(text: str) -> bytes:
    found: list[bytes] = []
    for match in _TOKEN.finditer(_normalise(text)):
        if match["run"]:
            pairs, singles = _run_terms(match["run"])
            found += pairs + singles
        else:
            found.append(_cached_word_terms(match[0]))
    return b"".join(found)


class _Words(dict[str, bytes]):
    """The terms of what stands between two spaces. It keeps single short words, and so no phrase of any text."""

    def __missing__(self, word: str) -> bytes:
        if not word.isascii():
            return _terms_in_any_script(word)
        tokens = [word] if word.isalpha() else _ASCII_TOKEN.findall(word)
        terms = _word_terms(word) if tokens == [word] else b"".join(map(self.__getitem__, tokens))
        if len(tokens) < 2 and len(word) < _CACHED_CHARS:
            if len(self) >= _CACHED_WORDS:
                self.clear()
            self[word] = terms
        return terms


_words = _Words()


def text_terms(text: str) -> bytes:
    """The hash of every occurrence of every term in the text, concatenated."""
    return b"".join(map(_words.__getitem__, text.split()))  # no token holds a space


def split_terms(terms: bytes) -> list[bytes]:
    """Cut the result of `text_terms` into single hashes."""
    return [terms[start : start + TERM_BYTES] for start in range(0, len(terms), TERM_BYTES)]


def query_terms(query: str) -> dict[bytes, float]:
    """Each distinct term with its weight. Repeating a word adds nothing."""
    weights: dict[bytes, float] = {}
    if query.isascii():
        tokens = [(token, False) for token in _ASCII_TOKEN.findall(query)]
    else:
        tokens = [(match[0], bool(match["run"])) for match in _TOKEN.finditer(_normalise(query))]
    for token, is_run in tokens:
        if is_run:
            whole, parts = _run_terms(token)
            parts = parts if len(whole) > 1 else []  # two characters are one word; a longer run may hold words of one
        else:
            found = _cached_word_terms(token)
            if len(found) <= TERM_BYTES and token.islower():
                weights |= {found: 1.0} if found else {}
                continue
            terms = split_terms(found)
            written = len(terms) - len(_inner_terms(token)) // TERM_BYTES
            whole, parts = terms[:written], terms[written:]
        weights.update(dict.fromkeys(whole, 1.0))
        for part in parts:
            weights.setdefault(part, _PART_WEIGHT)
    return dict(list(weights.items())[-limits.QUERY_TERMS :])
