"""What a call or a job costs does not grow with other tenants, or with what was erased or restricted before."""

import pytest
from counting import counted
from support import OFFICER, OPERATOR, agent, heartbeat, limits, new_project, open_store, run, sql, write_policy

from memwarden import IntegrityError, Principal
from memwarden.operations.admin import preflight
from memwarden.operations.admin.scheduler import Scheduler

both = pytest.mark.both_databases(quick=True)
RUN_JOBS = Scheduler.run_jobs  # before a fixture takes it away


def officer_of(store, tenant):
    return store.privacy(Principal("officer", roles=OFFICER.roles, tenant=tenant))


@pytest.fixture
def project(request, tmp_path, backend, monkeypatch):
    monkeypatch.setattr(limits, "HEARTBEAT_SECONDS", 3_600)
    if getattr(request, "param", "file") == "file":
        return new_project(tmp_path / "project", "multi-tenant")
    for name, value in request.getfixturevalue("vault").environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("MEMWARDEN_KEYRING_DIR", str(tmp_path / "keys"))
    changes = {"security.key_management.provider": "kms", "storage.primary_store.kind": backend}
    run(project := write_policy(tmp_path / "project", "multi-tenant", changes), "init")
    return project


class Costs(dict):
    def of(self, name, call, *arguments, **options):
        with counted() as self[name]:
            return call(*arguments, **options)

    def growth_from(self, earlier, *measures):
        pairs = {(name, unit): (earlier[name][unit], self[name][unit]) for name in self for unit in measures}
        return {what: (before, after) for what, (before, after) in pairs.items() if after > before}


def costs_of_the_jobs(project, clock, tenants):
    def write_to_each():
        for number in range(tenants):
            store.memory(agent(tenant=f"t{number}")).remember("Likes tea.", subject="dana")

    with open_store(project, clock=clock) as store:
        write_to_each()
        store.maintenance(OPERATOR).sweep()
        RUN_JOBS(store._runtime.scheduler, bool)
    costs = Costs()
    with costs.of("open", open_store, project, clock=clock) as store:
        runtime, maintenance = store._runtime, store.maintenance(OPERATOR)
        write_to_each()
        clock.advance(minutes=2)
        costs.of("heartbeat", heartbeat, store)
        costs.of("idle heartbeat", heartbeat, store)
        costs.of("idle jobs", RUN_JOBS, runtime.scheduler, bool)
        costs.of("readiness", preflight.check_dependencies, runtime)
        maintenance.status()  # it makes a second connection
        assert costs.of("status", maintenance.status)["entries"]["active"] > tenants
        assert len(costs.of("tenants", maintenance.tenants)) == tenants
        store.memory(agent(tenant="t0")).remember("Likes coffee.", subject="ilka")
        receipt = costs.of("erase", officer_of(store, "t0").erase, "ilka", reason="Asked.")
        assert costs.of("sweep", maintenance.sweep)["rotations"] == 1
        assert officer_of(store, "t0").receipt(receipt.id).status == "complete"
        clock.advance(minutes=-1)
        costs.of("clock set back", runtime.check_healthy)
        clock.advance(minutes=2)
        write_to_each()
        costs.of("close", store.close)
    return costs


@both
@pytest.mark.parametrize("project", ["file", pytest.param("vault", marks=pytest.mark.slow)], indirect=True)
def test_no_job_asks_more_often_for_more_tenants(project, clock):
    costs_of_the_jobs(project, clock, 2)  # the first rotation also makes the keyring copy
    few, many = (costs_of_the_jobs(project, clock, tenants) for tenants in (2, 12))
    assert many.growth_from(few, "asked", "vault") == {}
    for name in ("idle heartbeat", "idle jobs", "readiness", "erase"):
        assert many[name]["rows"] == few[name]["rows"], name


def test_erasures_that_wait_for_a_rotation_are_not_read_again_at_each_round_of_the_jobs(store):
    def round_after(tenants):
        receipts = {name: officer_of(store, name).erase("dana", reason="Asked.") for name in tenants}
        for _ in range(2):
            with counted() as counts:
                RUN_JOBS(store._runtime.scheduler, bool)
        assert [officer_of(store, name).requests()[0].done_at for name in receipts] == [None] * len(tenants)
        return counts["asked"], counts["decrypted"]

    assert round_after("a") == round_after("bcdef")
    store.maintenance(OPERATOR).sweep()
    assert all(officer_of(store, name).requests()[0].done_at for name in "abcdef")


def costs_of_the_calls(store, subject):
    memory, privacy, costs = store.memory(agent(tenant="acme")), officer_of(store, "acme"), Costs()
    for _ in range(2):  # a process reads each line of the journal once
        entries = [memory.remember(text, subject=subject) for text in ("Likes tea.", "Has a cat.")]
        costs.of("forget", memory.forget, entries[0].id, reason="Asked.")
        costs.of("export", privacy.export, subject)
        restriction = costs.of("restrict", privacy.restrict, subject, reason="Asked.")
        costs.of("lift", privacy.lift, restriction, reason="Asked.")
        hold = costs.of("hold", privacy.hold, subject=subject, case="C-1", reason="Dispute.")
        costs.of("release", privacy.release, hold.id, reason="Settled.")
        assert costs.of("erase", privacy.erase, subject, reason="Asked.").erased == 2
        costs.of("next write", memory.remember, "Standup is at nine.", subject="omar")
        costs.of("heartbeat", heartbeat, store)
        subject += " again"
    return costs


@both
@pytest.mark.parametrize("project", ["file", pytest.param("vault", marks=pytest.mark.slow)], indirect=True)
def test_no_call_reads_or_decrypts_more_after_other_erasures_and_restrictions(store):
    def make_history(count):
        for number in range(count):
            own, other = officer_of(store, "acme"), officer_of(store, "globex")
            other.restrict(f"person {count} {number}", reason="Asked.")
            own.restrict(f"restricted {count} {number}", reason="Asked.")
            own.lift(own.restrict(f"lifted {count} {number}", reason="Asked."), reason="Asked.")
            for name in ("restricted", "lifted"):
                own.erase(f"{name} {count} {number}", reason="Asked.")

    make_history(1)
    short = costs_of_the_calls(store, "dana")
    make_history(6)
    assert costs_of_the_calls(store, "ilka").growth_from(short, "asked", "rows", "vault", "decrypted") == {}


@pytest.mark.both_databases
def test_a_restriction_that_is_deleted_from_the_middle_of_the_journal_stops_an_open_store(project, store):
    memory, privacy = store.memory(agent(tenant="acme")), officer_of(store, "acme")
    for subject in ("dana", "ilka"):
        privacy.restrict(subject, reason="Asked.")
    memory.forget(memory.remember("Tea.", subject="omar").id, reason="Asked.")
    heartbeat(store)
    [line, _] = sql(project, "SELECT * FROM journal WHERE kind = 'order' ORDER BY seq")
    sql(project, "DELETE FROM journal WHERE seq = ?", line[0])
    store._runtime.storage.keys.drop_cached()
    assert privacy.export("dana").restrictions == []
    for _ in range(2):
        heartbeat(store)
        with pytest.raises(IntegrityError, match=f"lacks line {line[0]} of the journal"):
            memory.recall("tea", subject="omar")
    sql(project, "INSERT INTO journal VALUES (?, ?, ?)", *line)
    heartbeat(store)
    assert len(privacy.export("dana").restrictions) == 1


@pytest.mark.both_databases
def test_an_erasure_reaches_an_order_that_was_placed_under_the_subjects_earlier_pseudonym(store):
    memory, privacy = store.memory(agent(tenant="acme")), officer_of(store, "acme")
    hold = privacy.hold(subject="dana", case="Dana v. Acme", reason="Dispute.")
    privacy.erase("dana", reason="Asked.")
    memory.remember("Likes tea.", subject="dana")
    privacy.release(hold.id, reason="Settled.")
    privacy.erase("ilka", reason="Asked.")  # which looks at the hold, and leaves it
    assert privacy.holds()[0].case == "Dana v. Acme"
    privacy.erase("dana", reason="Asked.")
    assert "dana" not in repr(privacy.holds()).lower()
