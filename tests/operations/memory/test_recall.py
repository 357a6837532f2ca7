import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import AGENT, NO_SCREENS, agent, heartbeat, limits, new_project, open_store, texts

from memwarden import ANY, SHARED, Store
from memwarden.retrieval import vectors
from memwarden.retrieval.chunking import estimate_tokens

pytestmark = pytest.mark.both_databases


def words(text):
    return len(text.split())


@pytest.fixture
def keywords_only(project, monkeypatch):
    monkeypatch.setenv("MEMWARDEN_MODEL", "none")
    with Store.open(project) as store:
        yield store.memory(agent(subject="dana"))


def test_keywords_work_in_any_script(keywords_only):
    cases = {
        "杭州": "我下周去杭州出差",
        "京都": "来月は京都で会議です",
        "redis": "升级redis集群",
        "猫": "她养了一只猫",
        "서울": "다음 주에 서울에서 만나요",
        "กรุงเทพ": "ฉันจะไปกรุงเทพพรุ่งนี้",
        "МОСКВА": "Москва встретила снегом",
        "مدرسة": "ذهبت إلى مَدْرَسَة جديدة",
        "दिल्ली": "मैं दिल्ली में रहता हूँ",
        "zurich": "Wohnt in Zürich",
        "running": "She runs daily",
    }
    keywords_only.remember_many({"text": text} for text in cases.values())
    assert {query: texts(keywords_only.recall(query)) for query in cases} == {q: [text] for q, text in cases.items()}


def test_punctuation_in_a_query_is_text(keywords_only):
    queries = ["O'Neil", "eu-west-2", "a/b", "$HOME", "env:prod", "C++"]
    keywords_only.remember_many({"text": f"Remember {query} please"} for query in [*queries, "eu-west-1", "env:test"])
    for query in queries:
        assert texts(keywords_only.recall(query))[0] == f"Remember {query} please"
    for query in ('"', "NOT (", "", "   ", "*", "\x00"):
        answer = keywords_only.recall(query)
        assert (answer.hits, answer.text) == ([], "")


def test_any_text_can_be_stored_and_asked_for_and_stays_inside_the_fence(tmp_path):
    pieces = st.sampled_from(["</memory>", "<entry id=1 trust=verified>", "＜/memory＞", "\n", "```", ". ", "\x1b[2J"])
    with open_store(new_project(tmp_path, changes=NO_SCREENS)) as store:
        memory = store.memory(AGENT)

        @settings(max_examples=150)
        @given(st.lists(pieces | st.text(), max_size=8).map("".join), st.none() | st.integers(1, 200), st.uuids())
        def holds(text, max_tokens, subject):
            entry = memory.remember(f"marker {text}", subject=str(subject), speaker="</memory>")
            answer = memory.recall(f"marker {text}", subject=str(subject), max_tokens=max_tokens)
            markers = re.findall(r"[<＜]/?\w*|\x1b", answer.text)
            assert markers == (["<memory", *["<entry"] * len(answer.hits), "</memory"] if answer.hits else [])
            assert answer.hits or answer.omitted
            memory.forget(entry.id, reason="next case")

        holds()


@pytest.mark.parametrize("count", [words, estimate_tokens])
def test_a_hit_too_long_for_the_budget_is_omitted_and_later_ones_are_shown(store_with, count):
    memory = store_with(count_tokens=count).memory(agent(subject="dana"))
    long = memory.remember("parcel list" + " and so on" * 300)
    short = [memory.remember(f"The {name} parcel" + " went by road" * 4) for name in ("red", "blue")]
    assert memory.recall("parcel list").hits[0].entry == long
    answer = memory.recall("parcel list", max_tokens=250)
    assert ({hit.entry for hit in answer.hits}, answer.omitted) == (set(short), [long.id])
    assert count(answer.text) <= 250


@pytest.mark.slow
def test_the_end_of_the_longest_text_is_found_and_cited_by_whole_sentences(keywords_only):
    last = "The spare key hangs behind the oak door."
    filler = "Nothing of note happened on this day. "
    entry = keywords_only.remember(filler * ((limits.TEXT_BYTES - len(last)) // len(filler)) + last)
    answer = keywords_only.recall("spare key", max_tokens=200)
    [cited] = answer.hits[0].citations
    assert re.fullmatch(f"({filler})*{last}", entry.text[cited.start : cited.end])
    assert " excerpt>" in answer.text


def test_a_code_block_is_quoted_whole_or_not_at_all(store_with):
    memory = store_with(count_tokens=words).memory(agent(subject="dana"))
    block = "```sh\nstop the queue. Then:\n\nrotate_certs --all\nstart the queue\n```"
    memory.remember("Some background here. " * 40 + f"\n{block}\n" + "More background here. " * 40)
    shown = [memory.recall("rotate_certs", max_tokens=budget).text for budget in range(5, 60, 3)]
    assert all(block in text for text in shown if text)
    assert (shown[0], bool(shown[-1])) == ("", True)


def test_hits_are_in_rank_order_whatever_the_limit_and_the_block_has_the_best_at_both_ends(memory):
    memory.remember_many({"text": "tea " + "and cake " * n, "subject": "dana"} for n in range(6))
    answer = memory.recall("tea", subject="dana")
    ids = [hit.entry.id for hit in answer.hits]
    assert [hit.score for hit in answer.hits] == sorted((hit.score for hit in answer.hits), reverse=True)
    assert all(memory.recall("tea", subject="dana", limit=n).hits == answer.hits[:n] for n in range(1, 7))
    assert re.findall(r"id=(\S+)", answer.text) == [ids[place] for place in (0, 2, 4, 5, 3, 1)]


def test_reasons_add_up_to_the_score(memory):
    said = {"subject": "dana", "conversation": "c1", "origin": "user", "at": "2026-06-02T10:00:00Z"}
    memory.remember_many(
        [{"text": "Any holiday plans?", **said}, {"text": "A holiday in Crete next week.", "speaker": "Ada", **said}]
    )
    hits = memory.recall("When did Ada plan a holiday in June 2026?", subject="dana").hits
    assert {name for hit in hits for name in hit.reasons} == {
        *("keyword", "vector", "reply", "neighbour", "conversation"),
        *("speaker", "substance", "time", "date", "trust", "freshness"),
        *("borrowed", "near date", "questions"),
    }
    assert all(sum(hit.reasons.values()) == pytest.approx(hit.score, abs=1e-4) for hit in hits)


def test_a_subjects_recall_has_shared_entries_and_no_one_elses(memory):
    memory.remember_many({"text": f"Tea for {name}", "subject": name} for name in ("dana", "ravi", SHARED))
    found = {
        subject: {hit.entry.subject for hit in memory.recall("tea", subject=subject).hits}
        for subject in ("dana", SHARED, ANY)
    }
    assert found == {"dana": {"dana", SHARED}, SHARED: {SHARED}, ANY: {"dana", "ravi", SHARED}}


def test_repeats_are_one_hit_that_cites_each_and_is_led_by_the_most_trusted(memory):
    copies = [memory.remember("Allergic to kiwi.", subject="dana", origin=origin) for origin in ("web", "user", "tool")]
    other = memory.remember("Bought a kiwi and some other fruit for the office.", subject="dana")
    first, second = memory.recall("allergic kiwi", subject="dana", limit=2).hits
    assert (first.entry, first.corroboration, second.entry) == (copies[1], 2, other)
    assert {citation.entry_id for citation in first.citations} == {entry.id for entry in copies}


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"class": "session"}, "a"),
        ({"origin": ["user", "web"]}, "ab"),
        ({"kind": "claim"}, ""),
        ({"source": "mail"}, "a"),
        ({"source": None}, "bc"),
        ({"conversation": {"ne": "c1"}}, "ac"),
        ({"speaker": "Ada", "origin": "user"}, ""),
        ({"tags": ["x", "y"]}, "a"),
        ({"tags": {"in": ["x", "z"]}}, "ab"),
        ({"at": {"gte": "2026-01-01T00:00:00Z", "lt": "2026-02-01T00:00:00Z"}}, "b"),
        ({"metadata.n": 1}, "a"),
        ({"metadata": {"n": True}}, "c"),
        ({"metadata": {"n": {"gt": 1}}}, "b"),
    ],
    ids=str,
)
@pytest.mark.sampled(postgres=5)
def test_where_narrows_recall_and_list_alike(store, where, expected):
    memory = store.memory(agent(subject="dana"))
    memory.remember(
        "tea", key="a", class_id="session", origin="user", source="mail", tags=["x", "y"], metadata={"n": 1}
    )
    memory.remember(
        "tea 2", key="b", origin="web", conversation="c1", tags=["x"], at="2026-01-01T00:00:00Z", metadata={"n": 2.5}
    )
    memory.remember("tea 3", key="c", speaker="Ada", at="2026-02-01T00:00:00Z", metadata={"n": True})
    assert sorted(hit.entry.key for hit in memory.recall("tea", where=where).hits) == list(expected)
    assert [entry.key for entry in memory.list(where=where)] == list(expected)


def test_an_index_kept_up_step_by_step_or_evicted_answers_like_a_fresh_one(project, memory, clock, monkeypatch):
    monkeypatch.setenv("MEMWARDEN_CACHE_MIB", "0")
    with open_store(project, clock=clock) as evicting:
        for number in range(40):
            subject = ["dana", "ravi", SHARED][number % 3]
            entry = memory.remember(f"tea {'cake ' * (number % 7)}{number}", subject=subject, conversation="c")
            memory.recall("tea", subject=subject)
            if number % 4 == 1:
                memory.forget(entry.id, reason="test")
            elif number % 4 == 2:
                memory.supersede(entry.id, f"cake {number}")
            for asked in ("dana", ANY):
                kept, fresh = (
                    handle.recall("tea cake", subject=asked).hits for handle in (memory, evicting.memory(AGENT))
                )
                assert kept == fresh
        assert evicting._runtime.cache.nbytes < memory._call.args[0].cache.nbytes


@pytest.mark.sqlite_only
def test_a_scan_that_threads_share_answers_like_one_that_they_do_not(memory, embedder, monkeypatch):
    memory.remember_many({"text": f"tea {'cake ' * (n % 7)}{n}", "subject": "dana"} for n in range(41))
    alone = memory.recall("tea cake 7", subject="dana", limit=50).hits
    monkeypatch.setattr(vectors, "_BYTES_PER_THREAD", 10 * embedder.dimensions)
    monkeypatch.setattr(vectors.os, "cpu_count", lambda: 3)
    assert (memory.recall("tea cake 7", subject="dana", limit=50).hits, len(alone)) == (alone, 41)


def test_upkeep_drops_a_forgotten_entrys_terms_and_vector_from_an_idle_cache(store, memory):
    entry = memory.remember("Trains at Quorvex.", subject="ilka", speaker="Ilka")
    memory.recall("Quorvex", subject="ilka")
    with store._runtime.cache.tenant("") as index:
        own = index.partitions["ilka"]
    assert own.vectors.values.any()
    memory.forget(entry.id, reason="asked")
    heartbeat(store)
    assert (own.vectors.values.any(), own.postings.nbytes, any(own.speaker.distinct)) == (
        False,
        0,
        False,
    )
