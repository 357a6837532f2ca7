"""One tenant's long transaction, in another process, holds up nothing of the others."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import processes
import pytest
from servers import eventually
from support import OFFICER, OPERATOR, agent, heartbeat, new_project, open_store, sql, texts

from memwarden import Principal
from memwarden.storage import keyring_copy
from memwarden.storage.database import Job

pytestmark = pytest.mark.parametrize("backend", ["postgres"], indirect=True)
ACME, GLOBEX = agent(tenant="acme"), agent(tenant="globex")
PATIENCE = 60  # seconds, after which a call counts as stuck


@pytest.fixture
def project(tmp_path, backend):
    return new_project(tmp_path / "project", "multi-tenant")


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as pool:
        yield pool


def officer_of(store, tenant):
    return store.privacy(Principal("officer", roles=OFFICER.roles, tenant=tenant))


@contextmanager
def stalled(project, work, tenant):
    """Until the block ends, another process has done the work of a call, and has not committed it."""
    reached, release = processes.context.Event(), processes.context.Event()
    process = processes.start(processes.stall, project, work, tenant, reached, release)
    try:
        assert reached.wait(PATIENCE)
        yield
    finally:
        release.set()
        assert processes.exit_code(process) == 0


def serves(store, principal):
    memory = store.memory(principal)
    entry = memory.remember("Coffee.", subject="omar")
    assert texts(memory.recall("coffee", subject="omar")) == ["Coffee."]
    memory.forget(entry.id, reason="Asked.")


def epoch_of(project):
    return sql(project, "SELECT epoch FROM store")[0][0]


def test_an_erasure_that_is_under_way_stops_no_job_and_no_other_tenant(project, store, clock, pool):
    def everything_else():
        clock.advance(minutes=5)
        with open_store(project, clock=clock) as other:
            serves(other, GLOBEX)
            officer_of(other, "globex").restrict("ilka", reason="Asked.")
            heartbeat(other)
            return other.maintenance(OPERATOR).status()["entries"]["active"]

    store.memory(ACME).remember("Tea.", subject="dana")
    with stalled(project, "erase", "acme"):
        assert pool.submit(everything_else).result(PATIENCE) == 1


@pytest.mark.parametrize("work", ["erase", "remember"])
def test_a_rotation_waits_for_what_began_under_the_old_key_and_stops_nobody_meanwhile(project, store, pool, work):
    """The erasure is dated to the old epoch, and the new tenant's key is wrapped under it."""
    tenant = "acme" if work == "erase" else "new"
    store.memory(ACME).remember("Tea.", subject="dana")
    officer_of(store, "globex").erase("ilka", reason="Asked.")
    with stalled(project, work, tenant):
        sweeping = pool.submit(store.maintenance(OPERATOR).sweep)
        eventually(lambda: epoch_of(project) == 2)
        pool.submit(serves, store, GLOBEX).result(PATIENCE)
        with pytest.raises(TimeoutError):
            sweeping.result(1)
    assert sweeping.result(PATIENCE)["rotations"] == 1
    assert list(store._runtime.storage.anchor.load().epoch_keys) == [2]
    with open_store(project) as reopened:
        assert texts(reopened.memory(agent(tenant=tenant)).list(subject="dana")) == ["Tea."] * (work == "remember")
    if work == "erase":
        [request] = officer_of(store, "acme").requests()
        assert officer_of(store, "acme").receipt(request.id).status == "complete"
        assert sql(project, "SELECT version FROM tenant_keys WHERE tenant = 'acme'") == [(2,)]


def test_a_forget_does_not_wait_for_the_keyring_copy_to_be_written_and_is_in_it(store, pool, monkeypatch):
    def fill(target, *arguments, real=keyring_copy._fill):
        real(target, *arguments)
        pool.submit(serves, store, GLOBEX).result(PATIENCE)

    def append_journal(copy, *arguments, real=keyring_copy.append_journal):
        lines.append(keyring_copy.read_head(copy, None).journal)  # as a crash just after the replacement leaves it
        real(copy, *arguments)

    storage, lines = store._runtime.storage, []
    store.maintenance(OPERATOR).rotate_keys()
    monkeypatch.setattr(keyring_copy, "_fill", fill)
    monkeypatch.setattr(keyring_copy, "append_journal", append_journal)
    keyring_copy.write(storage.database, storage.anchor, storage.ledger)
    assert lines == [1, 2]


def test_a_job_that_took_the_journals_lock_is_committed_before_the_next_job_of_its_tenant(store, pool):
    def long_write(connection):
        began.set()
        assert release.wait(PATIENCE)

    began, release, database = threading.Event(), threading.Event(), store._runtime.storage.database
    lane = database._lane("acme")
    lane.jobs.append(Job(lambda connection: connection.lock_journal() or connection.send(), "acme"))
    writing = pool.submit(database.write, long_write, "acme")
    try:
        assert began.wait(PATIENCE)
        pool.submit(serves, store, GLOBEX).result(PATIENCE)
    finally:
        release.set()
    assert writing.result() is None


def test_a_clock_that_went_back_waits_for_a_busy_tenant_while_other_calls_go_on(project, store, clock, pool):
    store.memory(ACME).remember("Tea.", subject="ilka", ttl="PT1M")
    clock.advance(minutes=5)
    heartbeat(store)
    with stalled(project, "remember", "acme"):
        clock.advance(minutes=-5, seconds=-10)  # and so behind the other process, which has the real time
        following = pool.submit(heartbeat, store)
        eventually(store._runtime.time._lock.locked)
        pool.submit(store.memory(GLOBEX).remember, "Coffee.", subject="omar").result(PATIENCE)
        assert not following.done()
    following.result(PATIENCE)
    assert texts(store.memory(ACME).list(subject="ilka")) == []
    assert store.memory(ACME).remember("Later.", subject="ilka").created_at == clock.now
