"""Each shortcut on the way to an index record gives what the long way would, since stored records depend on it."""

import itertools
import random
import re

from memwarden.model import limits
from memwarden.retrieval import chunking, date_grammar, keywords
from memwarden.screens import normalise, pii
from memwarden.screens.scan import scan

PIECES = [
    *("the", "The", "US", "bees", "Keeps", "don't", "it’s", "eu-west-2", "C++", "resolveTenantQuota", "x" * 40),
    *("café", "e\u0301", "\u0301", "Łódź", "İ", "ﬁ", "´", "\u200b", "蜜蜂", "の", "🐝", "2026", "4111" * 4, "10.1.2.3"),
    *("dana", "@", "%40", "[at]", "(at)", "example.org", "::", *" " * 12, *"\n\t\xa0\u3000\x1c.,-_/'#"),
]


def texts(count, most_pieces):
    chance = random.Random(1)
    return ["".join(chance.choices(PIECES, k=chance.randrange(1, most_pieces))) for _ in range(count)]


def test_a_text_has_the_same_terms_word_by_word_as_whole():
    assert [text for text in texts(3_000, 12) if keywords.text_terms(text) != keywords._terms_in_any_script(text)] == []


def test_a_text_is_called_too_long_for_a_passage_only_if_it_is():
    edges = ["Beast " * count for count in range(limits.PASSAGE_TOKENS - 2, limits.PASSAGE_TOKENS + 2)]
    for text in [*edges, *texts(300, 400)]:
        tokens = chunking._embedder_tokens(text)
        assert chunking._tokens_if_it_fits(text) == (tokens if tokens <= limits.PASSAGE_TOKENS else None)


def test_no_text_with_personal_data_is_passed_over():
    addresses = [f"dana{sign}example.org" for sign in ("@", "%40", " [at] ", "(at)", "＠")]
    personal = [text for text in addresses + texts(3_000, 12) if scan(text, ["personal_data"])]
    assert personal[:5] == addresses and len(personal) > 50
    assert all(map(pii.is_possible, personal))


def test_folding_passes_over_no_character_that_it_would_change():
    every = "".join(map(chr, range(0x10000)))
    passed_over = normalise._UNUSUAL.sub("", every)
    assert "蜜" in passed_over and "".join(map(normalise._plain, passed_over)) == passed_over


def test_no_rule_for_dates_begins_with_a_symbol_that_is_passed_over():
    unguarded = re.compile("|".join(rule for rule, _ in date_grammar._RULES))
    symbols = sorted(set(re.findall("[A-Za-z,]", unguarded.pattern)) | {"x", "."})
    rows = map("".join, itertools.product(symbols, repeat=3))
    assert [row for row in rows if unguarded.match(row) and not date_grammar._pattern().match(row)] == []
