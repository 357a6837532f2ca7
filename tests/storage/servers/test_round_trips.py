"""What a call costs on PostgreSQL, and that a recall which was ranked from memory is still right."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
import servers
from support import (
    AUDITOR,
    OFFICER,
    OPERATOR,
    REVIEWER,
    agent,
    edit_policy,
    limits,
    new_project,
    open_store,
    run,
    sql,
    texts,
)

from memwarden import ANY, SHARED, Denied, IntegrityError, Unavailable, WriteConflict
from memwarden.engine import writer
from memwarden.operations.admin.tokens import TokenCheck, Tokens
from memwarden.storage.tables import service_tokens

pytestmark = pytest.mark.parametrize("backend", ["postgres"], indirect=True)
ACME = agent(tenant="acme")
also_pooled = pytest.mark.parametrize("relay", ["direct", "pooled"], indirect=True)


@pytest.fixture
def relay(request, postgres, project, monkeypatch):
    monkeypatch.setattr(limits, "HEARTBEAT_SECONDS", 3_600)
    upstream = postgres
    if getattr(request, "param", None) == "pooled":
        request.addfinalizer((upstream := servers.PgBouncer(postgres)).close)
        monkeypatch.setenv("MEMWARDEN_DATABASE_DIRECT_URL", postgres.url())
    with closing(servers.Relay(upstream)) as relay:
        monkeypatch.setenv("MEMWARDEN_DATABASE_URL", relay.url())
        yield relay


@pytest.fixture
def project(tmp_path, backend):
    return new_project(tmp_path / "project", "multi-tenant")


@pytest.fixture
def memory(relay, store):
    memory = store.memory(ACME)
    memory.remember_many(
        {"text": f"Tea number {n} is green.", "subject": "dana", "source": f"shop {n}", "conversation": f"c{n % 7}"}
        for n in range(300)
    )
    memory.recall("tea", subject="dana")
    return memory


@pytest.fixture
def other(project, memory, postgres, monkeypatch, clock):
    """A store as another process has it."""
    with monkeypatch.context() as direct:
        direct.setenv("MEMWARDEN_DATABASE_URL", postgres.url())
        opened = open_store(project, clock=clock)
    with opened:
        yield opened


def trips(relay, call):
    with relay.counting() as made:
        call()
    return len(made)


def reads(store):
    events = store.audit(agent(tenant="acme", roles=AUDITOR.roles)).events()
    return [event for event in events if (event.operation, event.name) == ("recall", "memory.read")]


@also_pooled
def test_a_warm_recall_is_one_transaction_of_two_round_trips(relay, memory):
    said = memory.remember("I moved to Porto and drink tea.", subject="dana", origin="user")
    memory.claim("Dana lives in Porto.", evidence=[said])
    memory.supersede(memory.remember("Tea at four.", subject="dana").id, "Tea at five in Porto.")
    calls = (
        lambda: memory.recall("tea in Porto", subject="dana"),
        lambda: memory.recall("tea", subject="dana", limit=280, ref=f"request {len(relay.trips)}"),
        lambda: memory.recall("tea", subject="dana", where={"source": "shop 7"}, max_tokens=200),
        lambda: memory.recall("Porto", subject=ANY),
        lambda: memory.context("tea in Porto", subject="dana"),
    )
    for call in calls:
        cold = call()
        with relay.counting() as made:
            warm = call()
        assert len(made) == 2
        assert sum(trip.count(b"tenant:acme") for trip in made) == 1  # each transaction names its scope once
        assert warm.hits
        assert (warm.hits, warm.text) == (cold.hits, cold.text)


@also_pooled
def test_a_write_takes_two_round_trips(relay, memory):
    for number, arguments in enumerate(
        [
            {"subject": "dana"},
            {"subject": "ilka", "source": "a new one", "conversation": "new too"},
            {"subject": "omar", "key": "k"},
        ]
    ):
        for text in (f"Likes jam {number}.", f"Write to dana{number}@example.org."):
            own = arguments | ({"key": text} if "key" in arguments else {})
            assert trips(relay, lambda text=text, own=own: memory.remember(text, **own)) == 2
    assert trips(relay, lambda: memory.remember(text, **own)) == 3  # a retry
    with pytest.raises(WriteConflict):
        memory.remember("Something else.", **own)
    assert len(list(memory.list(subject="omar"))) == 2


@pytest.mark.parametrize("quotas", [False, True])
def test_a_batch_of_100_with_keys_takes_at_most_six_and_a_write_three(relay, memory, project, quotas):
    if quotas:  # below the tenant's change counter, so that they have to be counted
        edit_policy(
            project, {"extensions.memwarden.quotas": {"entries_per_source": 150, "entries_per_conversation": 150}}
        )
        run(project, "apply", "--yes")
        memory.remember("Under the new policy.", subject="dana")
    rows = [
        {"text": f"Jam {n}.", "subject": f"s{n}", "key": f"k{n}", "source": f"new {n}", "conversation": f"n{n}"}
        for n in range(100)
    ]
    stored = []
    assert trips(relay, lambda: stored.append(memory.remember_many(rows))) == 4 + quotas
    assert trips(relay, lambda: stored.append(memory.remember_many(rows))) <= 6
    assert stored[0] == stored[1]
    assert trips(relay, lambda: memory.remember(**rows[0] | {"key": "another"})) == 2 + quotas


def test_a_recall_sees_what_was_written_just_before_it(relay, memory, other):
    for author, most in ((memory, 4), (other.memory(ACME), 7)):
        entry = author.remember(f"Owns {most} parrots.", subject="dana")
        with relay.counting() as made:
            assert memory.recall(entry.text, subject="dana").hits[0].entry.id == entry.id
        assert len(made) <= most
        assert trips(relay, lambda: memory.recall("tea", subject="dana")) == 2


def test_writes_about_others_do_not_make_it_rank_again(relay, memory, other):
    for most in (3, 2, 2):
        other.memory(ACME).remember(f"Tea for {len(relay.trips)}.", subject="ilka")
        assert trips(relay, lambda: memory.recall("tea", subject="dana")) == most


@pytest.mark.parametrize("change", ["forget", "supersede", "erase", "pin", "shared"])
def test_a_ranking_that_is_out_of_date_is_neither_answered_nor_recorded(memory, other, store, change):
    first = memory.recall("Tea number 7 is green.", subject="dana").hits[0].entry
    before, theirs = len(reads(store)), other.memory(ACME)
    {
        "forget": lambda: theirs.forget(first.id, reason="asked"),
        "supersede": lambda: theirs.supersede(first.id, "Tea number 7 is black."),
        "erase": lambda: other.privacy(agent(tenant="acme", roles=OFFICER.roles)).erase("dana", reason="asked"),
        "pin": lambda: theirs.pin(first.id),
        "shared": lambda: theirs.remember("Tea number 7 is green, they say.", subject=SHARED),
    }[change]()
    answer = memory.recall("Tea number 7 is green.", subject="dana")
    assert len(reads(store)) == before + 1
    assert answer.hits == theirs.recall("Tea number 7 is green.", subject="dana").hits
    assert (first in [hit.entry for hit in answer.hits]) == (change == "shared")


def test_the_commit_sees_a_new_policy(memory, project):
    edit_policy(project, {"access_control.access_policies.0.allowed_roles": ["others"]})
    run(project, "apply", "--yes")
    with pytest.raises(Denied):
        memory.recall("tea", subject="dana")


def test_the_commit_sees_a_restriction(memory, other):
    other.privacy(agent(tenant="acme", roles=OFFICER.roles)).restrict("dana", reason="asked")
    assert memory.recall("tea", subject="dana").hits == []


def test_the_commit_sees_a_grant_begin_and_end(relay, memory, other, project):
    glass = {"enabled": True, "approval_required": True, "max_duration_minutes": 60}
    edit_policy(project, {"access_control.break_glass": glass})
    run(project, "apply", "--yes")
    entry = memory.remember("Keeps parrots.", subject="omar", scope=["billing"])
    assert memory.recall("parrots", subject="omar").hits == []
    assert trips(relay, lambda: memory.recall("parrots", subject="omar")) == 2
    review = other.review(agent(id="reviewer", tenant="acme", roles=REVIEWER.roles))
    grant = review.grant(ACME, class_id=entry.class_id, subject="omar", reason="urgent", break_glass=True)
    assert texts(memory.recall("parrots", subject="omar")) == [entry.text]
    review.reject(grant.id, reason="done")
    assert memory.recall("parrots", subject="omar").hits == []


def test_the_commit_checks_the_token_at_no_cost(relay, memory, store, other):
    tokens, check = Tokens(other._runtime, OPERATOR), TokenCheck(store._runtime)
    token, issued = tokens.create(ACME, "P1D")

    def recall():
        with check.checked_by_calls(token) as bearer:
            return store.memory(bearer.principal).recall("tea", subject="dana")

    recall()
    assert trips(relay, recall) == 2
    before = len(reads(store))
    tokens.revoke(issued["id"])
    with pytest.raises(Denied, match="token"):
        recall()
    assert len(reads(store)) == before


def test_two_operators_can_revoke_the_same_tokens_at_once(store, other, postgres, monkeypatch):
    def revoke(connection, keys, token_id, now, real=service_tokens.revoke):
        real(connection, keys, token_id, now)
        if token_id == ids[0]:
            meanwhile.append(pool.submit(of_acme.revoke, ids[1]))
            servers.eventually(lambda: postgres.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))

    of_all = Tokens(store._runtime, OPERATOR)
    of_acme = Tokens(other._runtime, agent(tenant="acme", roles=OPERATOR.roles))
    ids, meanwhile = sorted(of_all.create(ACME, "P1D")[1]["id"] for _ in range(2)), []
    monkeypatch.setattr(service_tokens, "revoke", revoke)
    with ThreadPoolExecutor(1) as pool:
        assert (of_all.revoke(ACME.id), meanwhile[0].result()) == (ids, ids[1:])
    assert of_all.every() == []


def test_the_commit_sees_that_the_database_lacks_what_the_anchor_has(memory, project):
    memory.forget(memory.remember("Gone.", subject="ilka").id, reason="asked")
    memory.recall("tea", subject="dana")
    sql(project, "DELETE FROM journal WHERE seq = (SELECT max(seq) FROM journal)")
    with pytest.raises(IntegrityError, match="rollback"):
        memory.recall("tea", subject="dana")


def test_a_hit_that_was_altered_is_left_out_and_reported(memory, project):
    first = memory.recall("Tea number 7 is green.", subject="dana").hits[0].entry
    sql(project, "UPDATE entries SET trust = 'verified' WHERE id = ?", first.id)
    answer = memory.recall(first.text, subject="dana")
    assert first.text not in texts(answer)
    assert "damaged" in answer.degraded_reasons[0]


def test_waiting_calls_of_a_tenant_share_a_commit_and_fail_alone(relay, memory, store):
    lane = store._runtime.storage.database._lane("acme")
    memory.remember("First.", subject="ilka", key="k")
    with relay.counting() as made, ThreadPoolExecutor(8) as pool:
        with lane.lock:  # as while another caller commits
            calls = [pool.submit(memory.recall, f"tea {number}", subject="dana") for number in range(6)]
            servers.eventually(lambda: len(lane.jobs) == 6)
            refused = pool.submit(memory.remember, "Second.", subject="ilka", key="k")
            servers.eventually(lambda: len(lane.jobs) == 7)
            stored = pool.submit(memory.remember, "Third.", subject="ilka")
            servers.eventually(lambda: len(lane.jobs) == 8)
        ids = {call.result().id for call in calls}
    assert sum(trip.count(b"tenant:acme") for trip in made) == 1
    assert isinstance(refused.exception(), WriteConflict)
    assert texts(memory.list(subject="ilka")) == ["First.", stored.result().text]
    assert len(ids & {event.id for event in reads(store)}) == 6
    assert store.maintenance(OPERATOR).doctor() == []


@also_pooled
def test_a_tenant_whose_commit_is_held_up_stops_no_other(memory, store, other, project, clock):
    holding, release = threading.Event(), threading.Event()

    def long_write(db):
        holding.set()
        assert release.wait(100)

    with ThreadPoolExecutor(2) as pool:
        held = pool.submit(other._runtime.write, "acme", long_write)
        holding.wait()
        waiting = pool.submit(memory.recall, "tea", subject="dana")
        try:
            clock.advance(minutes=5)
            with open_store(project, clock=clock) as third:
                for opened in (store, other, third):
                    theirs = opened.memory(agent(tenant="globex"))
                    entry = theirs.remember("Coffee.", subject="dana")
                    assert texts(theirs.recall("coffee", subject="dana")) == ["Coffee."]
                    theirs.forget(entry.id, reason="asked")
            assert not waiting.done()
        finally:
            release.set()
        assert (held.result(), len(waiting.result().hits)) == (None, 10)


def test_a_call_that_the_database_fails_leaves_no_gap_in_a_shared_commit(relay, project, postgres, monkeypatch):
    monkeypatch.setattr(limits, "SERVER_LOCK_SECONDS", 0.3)
    with open_store(project) as store, ThreadPoolExecutor(2) as pool, psycopg.connect(postgres.url()) as holder:
        memory, database = store.memory(ACME), store._runtime.storage.database
        first, lane = memory.remember("First.", subject="dana"), database._lane("acme")
        holder.execute("SELECT pg_advisory_xact_lock(%s)", [database._server.lock_number("journal")])
        with lane.lock:
            failed = pool.submit(memory.forget, first.id, reason="asked")
            servers.eventually(lambda: len(lane.jobs) == 1)
            stored = pool.submit(memory.remember, "Second.", subject="dana")
            servers.eventually(lambda: len(lane.jobs) == 2)
        assert isinstance(failed.exception(), Unavailable)
        assert texts(memory.list(subject="dana")) == [first.text, stored.result().text]
        assert store.maintenance(OPERATOR).doctor() == []


def test_more_busy_tenants_than_connections_wait_their_turn_and_stop_no_reader(memory, store, monkeypatch):
    release, tenants = threading.Event(), [f"t{number}" for number in range(limits.SERVER_CONNECTIONS + 1)]
    database, begun = store._runtime.storage.database, []
    for tenant in tenants:
        store.memory(agent(tenant=tenant)).remember("Tea.", subject="dana")

    def long_write(db):
        begun.append(db.tenant)
        return release.wait(100)

    with ThreadPoolExecutor(len(tenants)) as pool:
        writes = [pool.submit(store._runtime.write, tenant, long_write) for tenant in tenants]
        try:
            servers.eventually(lambda: len(begun) >= 8 and all(database._lane(own).lock.locked() for own in tenants))
            monkeypatch.setattr(limits, "SERVER_SECONDS", 5)
            assert store._runtime.policy().multi_tenant
        finally:
            release.set()
        assert all(write.result() for write in writes)


def test_a_new_tenants_large_batch_holds_up_no_other_new_tenant(relay, project, monkeypatch):
    def slowly(tx, *arguments, real=writer.write_plans):
        if tx.db.tenant == "acme":
            meanwhile.append(pool.submit(store.memory(agent(tenant="globex")).remember, "Jam.", subject="ilka"))
            meanwhile[0].exception()
        return real(tx, *arguments)

    meanwhile, rows = [], [{"text": f"Tea {n}.", "subject": "dana"} for n in range(limits.PAGE_ROWS + 1)]
    monkeypatch.setattr(limits, "SERVER_LOCK_SECONDS", 5)
    monkeypatch.setattr(writer, "write_plans", slowly)
    with open_store(project) as store, ThreadPoolExecutor(1) as pool:
        assert store._runtime.storage.database.namespaced
        store.memory(ACME).remember_many(rows)
    assert meanwhile[0].result().text == "Jam."


def test_a_transaction_that_has_ended_takes_no_statement(store):
    ended = store._runtime.storage.database.write(lambda connection: connection)
    with pytest.raises(Unavailable, match="has ended"):
        ended.execute("DELETE FROM chores")
