"""What only PostgreSQL has. The tests of the promises and of storage run on it too."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest
import servers
from support import (
    AGENT,
    OFFICER,
    OPERATOR,
    agent,
    edit_policy,
    limits,
    new_project,
    open_store,
    run,
    sql,
    texts,
    write_policy,
)

from memwarden import ANY, InvalidInput, NotFound, PolicyError, Unavailable
from memwarden.storage.database import Job

pytestmark = pytest.mark.parametrize("backend", ["postgres"], indirect=True)
TENANTS = ("t1", "store", "it's \\ 名前")


@pytest.fixture
def tenants(tmp_path):
    project = new_project(tmp_path / "project", "multi-tenant")
    with open_store(project) as store:
        for name in TENANTS:
            store.memory(agent(tenant=name)).remember(f"Tea for {name}.", subject="dana", key="k")
        yield project, store


def test_a_query_that_forgets_its_tenant_reads_and_writes_only_its_own(tenants, postgres):
    project, store = tenants
    database, schema = store._runtime.storage.database, servers.schema_of(project)
    columns = "SELECT table_name FROM information_schema.columns WHERE table_schema = ? AND column_name = 'tenant'"
    for (table,) in sql(project, columns, schema):
        assert postgres.sql(f"SELECT * FROM {table}", user="memwarden", schema=schema) == []
        for name in TENANTS:
            with database.read(name) as connection:
                seen = {tenant for (tenant,) in connection.execute(f"SELECT tenant FROM {table}")}
            assert seen == {name} & {tenant for (tenant,) in sql(project, f"SELECT tenant FROM {table}")}
    with pytest.raises(Unavailable, match="row-level security"):
        database.write(lambda connection: connection.execute("INSERT INTO counters VALUES ('t1', 'n', 1)"), "store")
    assert database.write(lambda connection: connection.execute("DELETE FROM bodies").rowcount, "t1") == 1


def test_the_tenant_leads_every_key(tenants):
    project, _ = tenants
    keys = "SELECT indexdef FROM pg_indexes WHERE schemaname = ? AND indexdef LIKE '%UNIQUE%'"
    others = {key.split()[3] for (key,) in sql(project, keys, servers.schema_of(project)) if "(tenant" not in key}
    assert others == {"chores_pkey", "journal_pkey", "tokens_pkey", "tokens_digest_key"}


def test_under_namespace_each_tenants_content_and_keys_are_in_a_schema_of_its_own(tenants, postgres):
    project, _ = tenants
    homes = [dict(sql(project, f"SELECT tenant, tableoid::regclass::text FROM {t}")) for t in ("bodies", "entry_keys")]
    assert len({table.split(".")[0] for home in homes for table in home.values()}) == len(TENANTS)
    assert postgres.sql(f"SELECT * FROM {homes[0]['t1']}", user="memwarden") == []


def test_a_role_that_the_fence_does_not_bind_is_refused(tenants, postgres, monkeypatch):
    monkeypatch.setenv("MEMWARDEN_DATABASE_URL", postgres.url("postgres"))
    with pytest.raises(PolicyError, match="no superuser"):
        open_store(tenants[0])
    assert "Row-level security" in run(tenants[0], "doctor", code=1).stdout


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"access_control.tenant_isolation": "namespace"}, "without a schema for each tenant"),
        ({"storage.replication.enabled": True, "storage.replication.sync_mode": "asynchronous"}, "No standby"),
        ({"storage.replication.enabled": True}, "synchronous_standby_names"),
        ({"lifecycle.deletion.mode": "secure-sanitization"}, "Only local files"),
    ],
)
def test_what_the_server_does_not_provide_neither_opens_nor_is_applied(project, changes, cause):
    with open_store(project) as store:
        edit_policy(project, changes)
        with pytest.raises(PolicyError):
            store.maintenance(OPERATOR).apply()
    with pytest.raises(PolicyError, match=cause):
        open_store(project)


@pytest.mark.parametrize("model", ["strong", "session", "eventual"])
def test_what_one_process_acknowledges_another_obeys_at_once(tmp_path, model):
    changes = {"storage.consistency.model": model, "storage.conflict_resolution.strategy": "manual-review"}
    project = new_project(tmp_path / "project", changes=changes)
    with open_store(project) as first, open_store(project) as second:
        entry = first.memory(AGENT).remember("Trains at Quorvex.", subject="ilka")
        assert texts(second.memory(AGENT).recall("Quorvex", subject="ilka")) == [entry.text]
        first.privacy(OFFICER).erase("ilka", reason="Asked.")
        assert second.memory(AGENT).recall("Quorvex", subject="ilka").hits == []
        with pytest.raises(NotFound):
            second.memory(AGENT).get(entry.id)


def test_one_process_leads_the_duties_until_it_ends(project):
    with open_store(project) as second:
        with open_store(project) as first:
            assert [store._runtime.storage.database.leads() for store in (first, second, first)] == [True, False, True]
        servers.eventually(second._runtime.storage.database.leads)


def test_tenants_write_and_forget_side_by_side_and_the_journal_has_every_line(tenants):
    project, first = tenants
    with open_store(project) as second, ThreadPoolExecutor(8) as pool:

        def work(number):
            memory = (first, second)[number % 2].memory(agent(tenant=f"new {number % 5}"))
            memory.remember("Stays.", subject="dana")
            memory.forget(memory.remember("Goes.", subject="dana").id, reason="asked")

        list(pool.map(work, range(20)))
    assert texts(first.memory(agent(tenant="new 0")).list(subject=ANY)) == ["Stays."] * 4
    assert [line.seq for line in first._runtime.storage.ledger.lines()] == list(range(1, 22))
    assert first.maintenance(OPERATOR).doctor() == []


def test_a_scan_longer_than_one_fetch_is_whole(memory):
    memory.remember_many({"text": f"Note {n}", "subject": "dana", "speaker": str(n)} for n in range(300))
    assert len(memory.recall("note", subject="dana", limit=900).hits) == 300 > limits.PAGE_ROWS + 1
    assert texts(memory.list(subject="dana", where={"speaker": "299"})) == ["Note 299"]


def test_a_restore_waits_for_every_process_to_stop_and_keeps_tenants_apart(tenants, tmp_path):
    project, store = tenants
    store.maintenance(OPERATOR).backup(tmp_path / "backups")
    assert "open in another process" in run(project, "restore", tmp_path / "backups", "--yes", code=1).stderr
    store.close()
    assert "_replaced_1" in run(project, "restore", tmp_path / "backups", "--yes").stdout
    with open_store(project) as restored:
        restored.memory(agent(tenant="new")).remember("Tea.", subject="dana")
        assert restored.maintenance(OPERATOR).doctor() == []
    assert sql(project, "SELECT count(DISTINCT tableoid) FROM bodies") == [(len(TENANTS) + 1,)]


def test_a_bad_address_is_named_and_its_password_is_not(tmp_path, monkeypatch):
    project = write_policy(tmp_path, "local", {"storage.primary_store.kind": "postgres"})
    closed = f"127.0.0.1:{servers.free_port()}/memory?hostaddr=127.0.0.1"
    for url, error in [
        ("postgres://user:hunter2@[", InvalidInput),
        *((f"postgresql://user:hunter2{mark}hunter2@{closed}", InvalidInput) for mark in "@/%"),
        (f"postgresql://user:hunter2%40@{closed}\r\n", Unavailable),
        (f"postgresql://user:hunter2@{closed}&host=db.test&sslmode=prefer", PolicyError),
    ]:
        monkeypatch.setenv("MEMWARDEN_DATABASE_URL", url)
        with pytest.raises(error, match="MEMWARDEN_DATABASE_URL") as raised:
            open_store(project)
        assert "hunter2" not in str(raised.value)


def test_a_statement_that_fails_fails_its_own_call_and_no_other(tenants):
    project, store = tenants
    database = store._runtime.storage.database

    def count(tenant, *then):
        def work(connection):
            connection.execute("INSERT INTO counters VALUES (?, 'n', 1)", (tenant,))
            return [connection.execute(*statement).fetchall() for statement in then]

        return work

    def unheeding(connection):
        connection.execute("DELETE FROM counters")
        with suppress(psycopg.Error):
            connection.execute("SELECT 1 / 0").fetchall()

    others = [Job(count("t1", statement), "t1") for statement in (("SELECT 1 / 0",), ("SELECT ?::text", ("\0",)))]
    (lane := database._lane("t1")).jobs.extend(others)  # as callers do who wait for the same commit
    database.write(count("t1"), "t1")
    assert not lane.jobs
    assert [isinstance(job.error, psycopg.DataError) for job in others] == [True, True]
    with pytest.raises(Unavailable, match="nothing was stored"):
        database.write(unheeding, "t1")
    assert sql(project, "SELECT tenant FROM counters WHERE name = 'n'") == [("t1",)]
    with pytest.raises(NotFound):
        store.memory(agent(tenant="t1")).get("a\0b")
    with database.read() as connection:  # the server soon notices a host that has vanished with its locks
        assert connection.execute("SHOW tcp_keepalives_idle").fetchone() == (str(limits.SERVER_SECONDS),)
