"""A very large scope is ranked from a preselection. Here the limits are lowered, so that a few hundred entries are."""

import random

import pytest
from support import agent, heartbeat, texts

from memwarden import SHARED
from memwarden.retrieval import preselection

WORDS = [first + second for first in ("ka", "mo", "ti", "ru", "be", "zo") for second in ("lan", "vek", "dor", "pim")]
PRESELECTED = 40


@pytest.fixture
def memory(store):
    """Six hundred entries that have two words of the query "quorvex gym hours", and none of the third."""
    memory, chance = store.memory(agent(subject="dana")), random.Random(1)
    memory.remember_many(
        {"text": f"Quorvex gym {' '.join(chance.sample(WORDS, 3 + n % 4))}.", "conversation": f"talk-{n // 3}"}
        for n in range(600)
    )
    return memory


@pytest.fixture
def both_ways(monkeypatch):
    """Asks with and without a preselection, and checks that the first hits are equal. The others nearly tie."""
    rank, rankings = preselection.rank, []
    monkeypatch.setattr(preselection, "rank", lambda *given: rankings.append(rank(*given)) or rankings[-1])
    monkeypatch.setattr(preselection, "_ENTRIES", PRESELECTED)
    monkeypatch.setattr(preselection, "_ENTRIES_PER_HIT", 1)
    monkeypatch.setattr(preselection, "_LARGEST_SHARE", 0.5)

    def ask(memory, query, *, first=1, is_preselected=True, **options):
        answers = []
        for most in (100, 10**6, 100):  # the last uses what the others have kept
            monkeypatch.setattr(preselection, "EXACT_UP_TO", most)
            answers.append(memory.recall(query, **{"limit": 4} | options))
        assert [ranking is not None for ranking in rankings[-3:]] == [is_preselected, False, is_preselected]
        quick, exact, again = ((answer.hits[:first], answer.conflicts, answer.weak) for answer in answers)
        assert quick == exact == again
        return answers[0]

    return ask


def test_it_finds_by_the_signs_of_vectors_what_shares_no_keyword(memory, both_ways):
    entry = memory.remember("To be or not to be.")  # stop words, which the embedder reads
    [hit] = both_ways(memory, "to be or not").hits
    assert (hit.entry.id, "keyword" in hit.reasons) == (entry.id, False)


def test_it_finds_a_passage_of_a_long_entry_among_the_shared_ones(store, memory, both_ways):
    text = "".join(f"Then came x{n} and y{n}. " for n in range(150)) + "The Quorvex gym hours are six to ten."
    hidden = {"text": text, "subject": SHARED, "scope": ["billing"]}
    store.memory(agent()).remember_many([hidden, {"text": text, "subject": SHARED}, {**hidden, "text": "Gym."}])
    answer = both_ways(memory, "quorvex gym hours", max_tokens=400)
    assert answer.hits[0].entry.text == text
    assert "six to ten" in answer.text


@pytest.mark.parametrize("layout", ["entries", "compact"])
def test_a_reply_that_does_not_match_comes_with_its_question(memory, both_ways, layout):
    for speaker, text in (("Ada", "Which hours suit?"), ("Ben", "Evenings.")):
        memory.remember(text, conversation="planning", speaker=speaker)
    assert "Evenings." in both_ways(memory, "hours suit", first=2, format=layout).text


def test_a_rival_that_does_not_match_comes_with_the_claim_that_it_contradicts(memory, both_ways):
    evidence = memory.remember("Seen on a sign.")
    for text, value in (("Quorvex gym hours are long.", "long"), ("Shuts early.", "short")):
        memory.claim(text, evidence=[evidence], attribute="opening", value=value)
    answer = both_ways(memory, "quorvex gym hours", first=2)
    assert (texts(answer)[:2], len(answer.conflicts)) == (["Quorvex gym hours are long.", "Shuts early."], 1)


def test_what_is_true_now_takes_the_place_of_outdated_evidence(memory, both_ways):
    for month, text, value in ((1, "Quorvex gym hours are long.", "long"), (2, "They are short.", "short")):
        said = memory.remember(text, origin="user", at=f"2025-0{month}-01T10:00:00Z")
        memory.claim(f"Opening: {value}", evidence=[said], attribute="opening", value=value, replaces=True)
    assert "They are short." in texts(both_ways(memory, "quorvex gym hours"))


def test_a_trusted_entry_is_not_buried_by_better_matches(memory, both_ways):
    memory.remember("Quorvex gym: it lies beside the old harbour, past a bakery and two bridges.", origin="user")
    assert "diversity" in both_ways(memory, "quorvex gym").hits[2].reasons


def test_the_repeats_of_a_hit_are_counted_though_they_match_badly(memory, both_ways):
    reply = "I find that any gym is at its quietest on winter evenings, long after everybody has gone home."
    memory.remember_many({"text": text, "conversation": "planning"} for text in ("Quorvex gym hours?", reply))
    memory.remember_many({"text": reply, "conversation": f"again-{n}"} for n in range(5))
    hits = both_ways(memory, "quorvex gym hours", first=2).hits
    assert (hits[0].entry.text, hits[0].corroboration) == (reply, 5)


def test_every_entry_is_scored_when_repeats_fill_the_preselection(memory, both_ways):
    memory.remember_many([{"text": "Quorvex gym hours."}] * 2 * PRESELECTED)
    assert len(both_ways(memory, "quorvex gym hours", is_preselected=False).hits) == 4


def test_every_entry_is_scored_for_a_query_that_names_a_time(memory, both_ways):
    memory.remember("Went sailing.", at="2021-06-03T10:00:00Z")
    assert texts(both_ways(memory, "What happened in June 2021?", is_preselected=False)) == ["Went sailing."]


def test_upkeep_clears_the_signs_of_a_forgotten_entrys_vector(store, memory, both_ways):
    entry = memory.remember("Quorvex gym hours.")
    both_ways(memory, "quorvex gym hours")
    with store._runtime.cache.tenant("") as index:
        signs = index.partitions["dana"].vectors.signs
    assert signs.values[600].any()
    memory.forget(entry.id, reason="asked")
    memory.remember("Written after the signs were made.")
    heartbeat(store)
    assert (signs.values[599].any(), signs.values[600].any()) == (True, False)
    assert entry.text not in texts(both_ways(memory, "quorvex gym hours", first=0))
