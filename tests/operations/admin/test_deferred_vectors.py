"""Batches whose embedding is deferred: they are found by keyword at once, and their vectors follow."""

import asyncio
import json
import threading
import time

import processes
import pytest
from serving import serving
from support import (
    AGENT,
    OFFICER,
    OPERATOR,
    Words,
    agent,
    embed_by_words,
    embed_deferred,
    limits,
    new_project,
    open_store,
    run,
    run_json,
    sql,
    texts,
)

from memwarden import AsyncStore, InvalidInput, Unavailable
from memwarden.operations.admin import deferred_vectors

TOPICS = ("bees", "sailing", "taxes", "the cello", "a trip to Ghent", "sourdough", "chess")
TO_COME = "entries whose vectors are still to come, found by keyword only: {}"


def turns(count, subject="dana"):
    return [
        {
            "text": f"{'Question' if n % 2 else 'Reply'} {n} on {TOPICS[n % 7]}. "
            + "It went on and on. " * (n % 9 * 20),
            "origin": "user" if n % 2 else "agent",
            "speaker": "user" if n % 2 else "assistant",
            "conversation": f"chat {n // 10}",
            "at": f"2026-03-{n // 10 + 1:02}T10:{n % 10:02}:00Z",
            "subject": subject,
        }
        for n in range(count)
    ]


def notes(*given, subject="dana"):
    return [{"text": text, "subject": subject} for text in given]


def pending(store):
    return store.maintenance(OPERATOR).status()["vectors_pending"]


def queues(project):
    return sql(project, "SELECT name FROM chores WHERE name LIKE '%deferred:%'")


def once(action):
    """For `Words.before`."""
    left = [action]
    return lambda: left and left.pop()()


def answers(memory):
    found = [memory.recall(f"What about {topic}?", subject="dana", limit=20) for topic in TOPICS]
    return [([(hit.entry.text, hit.score) for hit in answer.hits], answer.degraded_reasons) for answer in found]


@pytest.mark.both_databases(quick=True)
def test_keywords_come_first_then_the_users_vectors_and_in_the_end_recall_is_the_same(
    project, store, memory, embedder, maintenance, store_with
):
    stored = memory.remember_many(turns(150), defer_embedding=True)
    assert embedder.seen == [] and {entry.embedder for entry in stored} == {None}
    meanwhile = memory.recall("cello", subject="dana")
    assert "cello" in texts(meanwhile)[0] and meanwhile.degraded_reasons == [TO_COME.format(150)]
    status = maintenance.status()
    assert status["vectors_pending"] == 150 and "150, of which 75 are users' turns" in str(status["warnings"])
    assert "writes_without_vector" not in status["counters"] and maintenance.doctor() == []

    embedder.seen.clear()
    embed_deferred(store)
    speakers = [text.partition(":")[0] for text in embedder.seen]
    assert speakers == sorted(speakers, reverse=True) and set(speakers) == {"user", "assistant"}
    status = maintenance.status()
    assert (status["vectors_pending"], status["counters"]["deferred_vectors_made"], queues(project)) == (0, 150, [])
    never_deferred = store_with().memory(AGENT)
    never_deferred.remember_many(turns(150))
    assert answers(memory) == answers(never_deferred) and maintenance.doctor() == []


def test_every_kind_of_handle_takes_the_argument(project, store, memory):
    async def awaited():
        async with await AsyncStore.open(project, embedder=Words()) as opened:
            await opened.memory(AGENT).remember_many(notes("Awaited."), defer_embedding=True)

    asyncio.run(awaited())
    with serving(store) as served:
        remote = served.connect(AGENT).memory()
        remote.remember_many(notes("Sent."), defer_embedding=True)
        remote.remember_messages([{"role": "user", "content": "Said."}], subject="dana", defer_embedding=True)
        assert served.connect(OPERATOR).maintenance().status()["vectors_pending"] == 3
    with pytest.raises(InvalidInput, match="defer_embedding"):
        memory.remember_many(notes("No."), defer_embedding="no")


def test_a_recall_counts_only_the_waiting_entries_that_its_caller_may_see(store, memory, embedder):
    memory.remember_many([{"text": "Owes money.", "subject": "dana", "scope": ["billing"]}], defer_embedding=True)
    embedder.failing = True
    memory.remember("Keeps bees.", subject="dana")
    embedder.failing = False
    [reason] = memory.recall("bees", subject="dana").degraded_reasons
    assert reason.startswith("entries with no vector from this model: 1;")
    billing = store.memory(agent(purpose="billing")).recall("bees", subject="dana")
    assert billing.degraded_reasons == [TO_COME.format(1), reason]


def test_an_import_says_how_its_vectors_get_made_and_reindex_makes_the_same_ones(tmp_path, monkeypatch):
    embed_by_words(monkeypatch)
    (file := tmp_path / "cello lessons.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in TOPICS))
    deferring, other = new_project(tmp_path / "deferring"), new_project(tmp_path / "other")
    result = run(deferring, "import", file, "--subject", "dana", "--defer-embedding")
    assert "stored: 7, deferred: 7." in result.stdout and "`memwarden reindex` makes them now" in result.stderr
    assert "wait for their vectors: 7" in run(deferring, "status").stdout
    assert run_json(deferring, "import", file, "--subject", "dana", "--defer-embedding")["repeated"] == 7
    assert run_json(deferring, "reindex") == {"reindexed": 7} and queues(deferring) == []
    run(other, "import", file, "--subject", "dana")
    found = [run_json(project, "recall", "cello", "--subject", "dana")["hits"] for project in (deferring, other)]
    assert [round(hit["score"], 3) for hit in found[0]] == [round(hit["score"], 3) for hit in found[1]] != []


def test_in_an_imported_chat_the_users_turns_come_first_too(project, tmp_path, monkeypatch):
    embed_by_words(monkeypatch)
    chat = [{"role": turn["speaker"], "content": turn["text"]} for turn in turns(150)]
    (file := tmp_path / "chat.jsonl").write_text("\n".join(map(json.dumps, chat)))
    run(project, "import", file, "--subject", "dana", "--defer-embedding")
    assert "150, of which 75 are users' turns" in run(project, "status").stdout
    monkeypatch.setattr(deferred_vectors, "_TURN_SECONDS", 0)
    with open_store(project, embedder=(embedder := Words())) as store:
        embed_deferred(store)
    speakers = [text.partition(":")[0] for text in embedder.seen]
    assert speakers == sorted(speakers, reverse=True) and set(speakers) == {"user", "assistant"}


@pytest.mark.both_databases
def test_a_corrected_or_pinned_entry_gets_one_vector_and_a_replaced_text_is_never_sent(
    project, store, memory, embedder
):
    old, pinned, _ = memory.remember_many(notes("Lives in Ghent.", "Keeps bees.", "Sails."), defer_embedding=True)
    memory.supersede(old.id, "Lives in Porto.")
    embedder.before = once(lambda: memory.pin(pinned.id))
    embed_deferred(store)
    assert embedder.seen == ["Lives in Porto.", "Keeps bees.", "Sails."] and memory.get(pinned.id).pinned
    assert not memory.recall("bees", subject="dana").degraded
    assert (pending(store), queues(project), store.maintenance(OPERATOR).doctor()) == (0, [], [])


@pytest.mark.both_databases
def test_what_is_erased_forgotten_or_redacted_during_the_embedding_does_not_come_back(
    project, store, memory, privacy, embedder
):
    rows = [*notes("Dana takes insulin."), *notes("Sails.", "Met Dana at the harbour.", subject="ilka")]
    _, forgotten, mention = memory.remember_many(rows, defer_embedding=True)
    assert len(list(privacy.mentions("dana"))) == 1

    def withdraw():
        memory.forget(forgotten.id, reason="Asked.")
        privacy.redact_mention(mention.id, subject="dana", reason="Asked.")
        privacy.erase("dana", reason="Asked.")

    embedder.before = once(withdraw)
    embed_deferred(store)
    assert "harbour" in embedder.seen[-1] and "Dana" not in embedder.seen[-1]
    assert [entry.embedder for entry in memory.list(subject="ilka")] == ["words/256"]
    assert store.maintenance(OPERATOR).status()["counters"]["deferred_vectors_made"] == 1
    assert (queues(project), store.maintenance(OPERATOR).doctor()) == ([], [])


def test_an_entry_that_the_embedder_refuses_is_given_up_and_holds_up_no_other(project, clock, caplog):
    class Choosy(Words):
        def embed_query(self, text):
            self.failing = "poison" in text
            return super().embed_query(text)

    with open_store(project, embedder=Choosy()) as store:
        memory = store.memory(AGENT)
        memory.remember_many(notes("Bees.", "Some poison.", *TOPICS), defer_embedding=True)
        embed_deferred(store)
        assert [entry.text for entry in memory.list(subject="dana") if not entry.embedder] == ["Some poison."]
        assert queues(project) == [] and "refused 1 deferred" in caplog.text
        assert "run `memwarden reindex`" in memory.recall("bees", subject="dana").degraded_reasons[0]


def test_a_damaged_entry_is_reported_and_passed_over(project, store, memory, caplog):
    first, *_ = memory.remember_many(notes(*TOPICS), defer_embedding=True)
    sql(project, "UPDATE entries SET trust = 'verified' WHERE id = ?", first.id)
    embed_deferred(store)
    assert f"{first.id} is damaged" in caplog.text and queues(project) == []
    assert sql(project, "SELECT id FROM entries WHERE embedder IS NULL") == [(first.id,)]


def test_entries_outwait_an_outage_and_a_process_with_another_model(project, store, memory, embedder):
    memory.remember_many(notes(*TOPICS), defer_embedding=True)
    embedder.failing = True
    with pytest.raises(Unavailable):
        embed_deferred(store)
    with open_store(project, embedder=(another := Words("another"))) as other:
        embed_deferred(other)
    assert (pending(store), another.seen) == (7, [])
    embedder.failing = False
    embed_deferred(store)
    assert pending(store) == 0


@pytest.mark.both_databases
def test_two_processes_do_not_do_the_same_work_and_one_takes_over_from_a_stuck_one(
    project, store, memory, embedder, clock
):
    memory.remember_many(notes(*TOPICS), defer_embedding=True)
    with open_store(project, embedder=(second := Words()), clock=clock) as other:

        def meanwhile():
            embed_deferred(other)
            assert second.seen == []
            clock.advance(minutes=1)
            embed_deferred(other)

        embedder.before = once(meanwhile)
        embed_deferred(store)
    assert len(second.seen) == 7 and queues(project) == []
    assert store.maintenance(OPERATOR).status()["counters"]["deferred_vectors_made"] == 7


@pytest.mark.slow
def test_a_kill_at_any_step_loses_nothing(tmp_path, clock):
    def prepare(step):
        return (new_project(tmp_path / str(step)),)

    clock.advance(minutes=10)
    for (project,) in processes.crashes(prepare, processes.defer_and_embed, every=3):
        with open_store(project, clock=clock) as store:
            embed_deferred(store)
            found = [entry.embedder for entry in store.memory(AGENT).list(subject="dana")]
            assert found in ([], ["words/256"] * 70) and queues(project) == []


@pytest.mark.run_jobs
def test_they_follow_by_themselves_and_a_stuck_embedder_holds_up_no_job_caller_or_closing(project, clock, monkeypatch):
    def eventually(is_so):
        deadline = time.monotonic() + 60
        while not is_so():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def is_background():
        return threading.current_thread().name == "memwarden-embedding"

    monkeypatch.setattr(limits, "HEARTBEAT_SECONDS", 0.02)
    stuck, reached, released = Words(), threading.Event(), threading.Event()
    stuck.before = lambda: is_background() and (reached.set(), released.wait(120))
    try:
        with open_store(project, embedder=stuck, clock=clock) as store:
            memory = store.memory(AGENT)
            memory.remember_many(notes(*TOPICS), defer_embedding=True)
            assert reached.wait(60)
            brief = memory.remember("Soon gone.", subject="dana", ttl="PT1M")
            clock.advance(minutes=2)
            eventually(lambda: not sql(project, "SELECT 1 FROM bodies WHERE id = ?", brief.id))
        assert any(thread.name == "memwarden-embedding" for thread in threading.enumerate())
    finally:
        released.set()
    with open_store(project, clock=clock) as store:
        eventually(lambda: not queues(project))
        assert {entry.embedder for entry in store.memory(AGENT).list(subject="dana")} == {"words/256"}
        eventually(lambda: all(thread.name != "memwarden-embedding" for thread in threading.enumerate()))


@pytest.mark.run_jobs
def test_entries_that_were_waiting_in_a_backup_are_queued_again_by_its_restore(project, tmp_path, monkeypatch):
    with open_store(project) as store:
        store.memory(AGENT).remember_many(notes(*TOPICS), defer_embedding=True)
        backup = store.maintenance(OPERATOR).backup(tmp_path / "backups")["data"]
        embed_deferred(store)
        store.maintenance(OPERATOR).backup(tmp_path / "backups")
    run(project, "restore", backup, "--yes")
    open_store(project).close()
    with open_store(project) as store:
        assert pending(store) == 7
        embed_deferred(store)
        assert not store.memory(AGENT).recall("bees", subject="dana").degraded


def test_each_tenants_operator_sees_and_finishes_only_its_own(store_with):
    store = store_with(profile="multi-tenant")
    for tenant in ("acme", "globex inc"):
        store.memory(agent(tenant=tenant)).remember_many(notes(*TOPICS), defer_embedding=True)
    acme = store.maintenance(agent(roles=["operator"], tenant="acme"))
    assert (acme.status()["vectors_pending"], pending(store), acme.reindex(), pending(store)) == (7, 14, 7, 7)
    store.privacy(agent(roles=OFFICER.roles, tenant="globex inc")).drop_tenant(reason="They left.")
    embed_deferred(store)
    assert pending(store) == 0
