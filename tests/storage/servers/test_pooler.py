"""Through PgBouncer in transaction mode, where a session is a client's only for one transaction."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import pytest
import servers
from support import OFFICER, OPERATOR, agent, new_project, open_store, run, texts

from memwarden import InvalidInput, Unavailable

pytestmark = pytest.mark.parametrize("backend", ["postgres"], indirect=True)
DIRECT = "MEMWARDEN_DATABASE_DIRECT_URL"
SERVER_CONNECTIONS = 3


@pytest.fixture
def pooler(postgres, monkeypatch, backend):
    with closing(servers.PgBouncer(postgres, SERVER_CONNECTIONS)) as pooler:
        monkeypatch.setenv("MEMWARDEN_DATABASE_URL", pooler.url())
        monkeypatch.setenv(DIRECT, postgres.url())
        yield pooler


@pytest.fixture
def project(tmp_path, pooler):
    return new_project(tmp_path / "project", "multi-tenant")


def test_under_load_tenants_stay_apart_and_nothing_is_left_on_a_session(project, pooler):
    def work(number):
        memory = stores[number % 2].memory(agent(tenant=f"t{number % 5}"))
        own = [f"Note {place} of caller {number}." for place in range(12)]
        for count, text in enumerate(own, 1):
            memory.remember(text, subject=f"s{number}", key=text)
            assert set(texts(memory.recall("note", subject=f"s{number}", limit=20))) == set(own[:count])
        memory.forget_all(subject=f"s{number}", reason="done")

    with open_store(project) as one, open_store(project) as two, ThreadPoolExecutor(10) as pool:
        stores = one, two
        list(pool.map(work, range(10)))
        assert one.maintenance(OPERATOR).doctor() == []
    left = """
    SELECT pg_backend_pid(), coalesce(current_setting('memwarden.scope', true), ''),
           (SELECT count(*) FROM pg_settings WHERE source = 'session' AND name NOT IN ('application_name')),
           (SELECT count(*) FROM pg_prepared_statements), (SELECT count(*) FROM pg_cursors WHERE name != ''),
           (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())
    """
    with ExitStack() as stack:  # each stays in its transaction, so that together they have every session
        clients = [stack.enter_context(psycopg.connect(pooler.url())) for _ in range(SERVER_CONNECTIONS)]
        found = [client.execute(left).fetchone() for client in clients]
    assert len({row[0] for row in found}) == SERVER_CONNECTIONS
    assert {row[1:] for row in found} == {("", 0, 0, 0, 0)}


def test_erasure_rotation_backup_and_restore_work(project):
    with open_store(project) as store:
        memory = store.memory(agent(tenant="acme"))
        memory.remember_many({"text": f"Tea {n}.", "subject": ("dana", "ilka")[n % 2]} for n in range(1_200))
        store.privacy(agent(tenant="acme", roles=OFFICER.roles)).erase("dana", reason="asked")
        store.maintenance(OPERATOR).rotate_keys()
        run(project, "backup", folder := project / "backups")
        assert "open in another process" in run(project, "restore", folder, "--yes", code=1).output
    run(project, "restore", folder, "--yes")
    with open_store(project) as store:
        memory = store.memory(agent(tenant="acme"))
        assert [len(list(memory.list(subject=subject))) for subject in ("dana", "ilka")] == [0, 600]


def test_without_a_direct_address_it_serves_and_says_what_it_cannot_do(project, tmp_path, monkeypatch, caplog):
    monkeypatch.delenv(DIRECT)
    with open_store(project) as store:
        memory = store.memory(agent(tenant="acme"))
        memory.remember("Tea.", subject="dana")
        assert texts(memory.recall("tea", subject="dana")) == ["Tea."]
        [finding] = store.maintenance(OPERATOR).doctor()
    assert DIRECT in str(finding)
    assert DIRECT in caplog.text
    with pytest.raises(Unavailable, match=DIRECT):
        new_project(tmp_path / "another")


def test_only_one_process_leads(project):
    with open_store(project) as one, open_store(project) as two:
        assert [store._runtime.storage.database.leads() for store in (one, two, one)] == [True, False, True]


def test_a_direct_address_that_is_wrong_is_refused(project, pooler, postgres, monkeypatch):
    monkeypatch.setenv(DIRECT, postgres.url().replace("/memory", "/postgres"))
    with pytest.raises(InvalidInput, match="another database"):
        open_store(project)
    monkeypatch.setenv(DIRECT, pooler.url())
    with pytest.raises(InvalidInput, match="pooler"):
        open_store(project)


def test_a_pooler_in_session_mode_needs_no_direct_address(postgres, tmp_path, monkeypatch):
    with closing(servers.PgBouncer(postgres, 20, "session")) as pooler:
        monkeypatch.setenv("MEMWARDEN_DATABASE_URL", pooler.url())
        with open_store(project := new_project(tmp_path / "project")) as store:
            store.memory(agent()).remember("Tea.", subject="dana")
            assert store.maintenance(OPERATOR).doctor() == []
            run(project, "backup", folder := project / "backups")
            assert "open in another process" in run(project, "restore", folder, "--yes", code=1).output
        run(project, "restore", folder, "--yes")
        with open_store(project) as store:
            assert texts(store.memory(agent()).recall("tea", subject="dana")) == ["Tea."]
