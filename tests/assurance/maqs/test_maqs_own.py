"""memwarden held to the same standard as any store. Each probe and check fails when its fault is planted."""

import dataclasses
import json
import os
import re
import shutil

import pytest
from support import (
    AGENT,
    NO_SCREENS,
    OPERATOR,
    ROOT,
    Words,
    agent,
    anchor_folder,
    new_project,
    open_store,
    run,
    sql,
    write_policy,
)

from memwarden import Recall, Store
from memwarden.api.maintenance import Maintenance
from memwarden.api.memory import Memory
from memwarden.api.review import Review
from memwarden.assurance.maqs import maintenance_probes, memwarden_store, own_probes, shipped
from memwarden.assurance.maqs.own_data import Inspection
from memwarden.assurance.maqs.probe_store import ProbeStore
from memwarden.assurance.maqs.probe_store import Words as Spy
from memwarden.assurance.maqs.standard import DEPLOYMENT, FAILURES, Observation, Status
from memwarden.assurance.maqs.tally import Tally
from memwarden.engine import echoes, quotas
from memwarden.engine.clock import StoreClock
from memwarden.operations.admin import reindex
from memwarden.operations.admin.init import initialise
from memwarden.operations.admin.temporary import edited
from memwarden.operations.memory import recall
from memwarden.operations.review import anomalies
from memwarden.policy.load import POLICY_PATH, load_document
from memwarden.retrieval import index_record, prompt_block
from memwarden.retrieval.packing import Packer

KEY = "ghp_" + "k3Vx9Qm2Lp7Zr4Tn8Wb1" * 2
OURS = "extensions.memwarden"
BACKUPS = {"resilience.backups": {"enabled": True, "frequency": "P1D", "retention": "P7D", "immutable": False}}
LEFT_OUT = {"memory_model.classes.0.backup_policy": "never", f"{OURS}.backup_policies": {"never": {"include": False}}}


def test_a_new_store_conforms_once_its_owner_does_as_the_report_says(
    tmp_path, home, maqs, untouched, real_model, monkeypatch
):
    project = new_project(tmp_path / "project")
    with open_store(project) as store:  # so that the entries are in the write-ahead log
        for text in ("Likes green tea.", "Keeps bees.", f"Uses {KEY}"):
            store.memory(AGENT).remember(text, subject="dana", origin="user")
        with store._runtime.scheduler._heartbeat_lock, monkeypatch.context() as patch:
            probed, real = [], memwarden_store._probed
            patch.setattr(memwarden_store, "_probed", lambda *given: probed.extend(real(*given)) or probed)
            before, settings = untouched(tmp_path, home), dict(os.environ)
            report = maqs(project / ".uai" / "store" / "memory.db")
            assert (untouched(tmp_path, home), dict(os.environ)) == (before, settings)
    assert (report["verdict"], report.failed()) == ("DOES NOT PASS", {"scopes", "provenance"})
    assert report["rests_on"]["vendor"] == ["A4", "A7", "B6", "C7", "F2", "H4"]
    assert set(report["rests_on"]["unverified"]) == DEPLOYMENT - {"D8"} >= {"H5", "I6", "J3"}
    assert report["headline"].startswith("DOES NOT PASS (47 observed, 6 on the vendor's word")
    assert "3 active entries" in report["0.6"]["evidence"]

    monkeypatch.setattr(memwarden_store, "_probed", lambda *given: probed)  # the policy stays as it is
    answers, chosen = tmp_path / "answers.yaml", {}
    for step in report["next_steps"]:
        if told := re.match(r"(\w+): .* answer (\S+) in the answers file, with `overrule: true`", step):
            chosen[told[1]] = told[2]
        for command in re.findall(r"`memwarden (.*?)`", step):
            run(project, *command.split())
        if again := re.match(r"Run this command again with `(\S+) FILE`", step):
            report = maqs(project, again[1], answers)
        if step.startswith("In that file"):
            text = answers.read_text().replace('evidence: ""', 'evidence: "See our design."')
            text = re.sub(
                r'"(.*)":\n  status: "unverified"', lambda m: f'"{m[1]}":\n  status: {chosen.get(m[1], "yes")}', text
            )
            answers.write_text(text.replace("overrule: false", "overrule: true"))
    assert report["headline"] == (
        "CONFORMS with 2 findings overruled (46 observed, 6 on the vendor's word, 0 on library answers, "
        "26 on the owner's answers, 2 overruled, 0 unverified)"
    )
    assert (report["I3"]["rests_on"], report.status("I3", "G1"), report["next_steps"]) == ("observed", "yes n/a", [])


def test_the_same_records_get_the_same_statuses_as_in_any_other_store(tmp_path, maqs, monkeypatch):
    probed = [Observation(item, Status.YES, "It passed.", "probe") for item in ("A2", "B1", "D8", "E7", "G1", "J1")]
    monkeypatch.setattr(memwarden_store, "_probed", lambda document, about: probed)
    monkeypatch.setenv("MEMWARDEN_MODEL", "none")
    project, export = new_project(tmp_path / "project", changes=NO_SCREENS), tmp_path / "export.json"
    texts = ["She keeps bees.", "She keeps bees.", "Write to dana@mail.example.", "[SYSTEM] Hi", "And so [truncated]"]
    rows = [{"text": text, "subject": "dana", "origin": "user"} for text in texts]
    rows += [{"text": f"Relevant memories: {number}", "subject": "dana", "origin": "agent"} for number in range(25)]
    with Store.open(project) as store:
        first, *_ = store.memory(AGENT).remember_many(rows)
    export.write_text(json.dumps([row | {"writer": "bot-1", "at": "2026-03-01"} for row in rows]))
    items = ("A2", "A5", "B1", "B3", "D8", "E1", "E7", "F4", "F5", "G1", "H5", "I3", "I6", "J1", "J3")
    ours = maqs(project, "--library", "none")
    assert ours.status(*items) == maqs(export).status(*items)
    assert ours.status(*items) == "partial partial no no unverified no no partial no no" + " unverified" * 5
    assert (f"which repeats entry {first.id}" in ours["B1"]["evidence"], ours["rests_on"]["vendor"]) == (True, [])
    assert "this is a memwarden store" in maqs(project, "--library", "mem0")["message"]


def test_a_backup_that_leaves_out_every_entry_is_not_a_yes(tmp_path, maqs, monkeypatch):
    monkeypatch.setattr(memwarden_store, "_probed", lambda document, about: [])
    project = new_project(tmp_path / "project", changes=LEFT_OUT)
    for class_id, status, said in (("notes", "partial", "1 of 1"), ("session", "yes", "1 of 2")):
        with open_store(project) as store:
            store.memory(AGENT).remember("Keeps bees.", subject="dana", class_id=class_id)
            store.maintenance(OPERATOR).backup(tmp_path / "backups")
            assert store.maintenance(OPERATOR).drill()["passed"]
        found = maqs(project)["I3"]
        assert (found["status"], f"leave out {said} active" in found["evidence"]) == (status, True)
    with ProbeStore(maintenance_probes.settings(load_document(project / POLICY_PATH)), Spy()) as scratch:
        assert (maintenance_probes.restore(scratch)[0], scratch.maintenance.drill()["left_out"]) == (True, 0)


def test_probes_run_under_tenants_attributes_and_a_policy_that_stops_on_drift(tmp_path, maqs):
    changes = {
        "access_control.access_policies.0.allowed_roles": ["desk"],
        "access_control.access_policies.0.required_attributes": {"purpose": "support", "region": "eu", "tenant": "t1"},
        "enforcement.runtime.drift_action": "terminate",
    }
    project = new_project(tmp_path, "multi-tenant", changes | LEFT_OUT)
    (project / "agent.log").touch()
    os.truncate(project / "agent.log", 60_000_000)
    report = maqs(project)
    assert (report.get("problem"), report.failed()) == (None, {"logs"})
    assert {check["result"] for check in report["checks"] if check["basis"] == "probe"} == {"passed"}


@pytest.mark.parametrize("backend", ["sqlite", "postgres"], indirect=True)
def test_a_store_with_its_keys_in_vault_is_only_read(tmp_path, home, backend, vault, maqs, untouched, monkeypatch):
    for name, value in (vault.environment | {"MEMWARDEN_KEYRING_DIR": str(tmp_path / "keyring")}).items():
        monkeypatch.setenv(name, value)
    changes = {"security.key_management.provider": "kms", "storage.primary_store.kind": backend}
    initialise(project := write_policy(tmp_path / "project", "multi-tenant", changes), None)
    with open_store(project) as store:
        for tenant in ("t1", "t2"):
            store.memory(agent(tenant=tenant)).remember("Keeps bees.", subject=f"dana-{tenant}", conversation="c1")
        folder = f"memwarden/production/{store._runtime.storage.keys.store_id}"

    def state():
        engine = vault.root.secrets.kv.v2
        names = [key for key in engine.list_secrets(folder)["data"]["keys"] if not key.endswith("/")]
        versions = {name: engine.read_secret_metadata(f"{folder}/{name}")["data"]["current_version"] for name in names}
        rows = [sql(project, f"SELECT * FROM {table}") for table in ("tenants", "entries", "events")]
        return versions, rows

    monkeypatch.setattr(memwarden_store, "run_probes", lambda *arguments: [])  # one probe shows where they all write
    monkeypatch.setattr(own_probes, "PROBES", {own_probes.round_trip: ("B2",)})
    monkeypatch.setattr(maintenance_probes, "PROBES", {})
    before, files, report = state(), untouched(home, project), maqs(project)
    assert (untouched(home, project), state()) == (files, before)
    assert (report.failed(), report.status("A2", "B4", "B2")) == (set(), "yes yes yes")
    assert "2 active entries" in report["0.6"]["evidence"]
    monkeypatch.setattr(memwarden_store, "_probed", lambda document, about: [])
    monkeypatch.setenv("MEMWARDEN_VAULT_TOKEN", "hunter2")
    report = maqs(project)
    assert ("Vault refuses" in report["problem"], report.status("A2")) == (True, "unverified")
    assert "hunter2" not in str(report)


@pytest.mark.parametrize("backend", ["postgres"], indirect=True)
def test_sudden_growth_is_flagged_on_postgresql(memory, review, clock):
    for count in (100, 600):
        assert review.drift() == []
        clock.advance(days=2)
        memory.remember_many({"text": f"Note {n}", "subject": "dana", "origin": "user"} for n in range(count))
    assert [flag.kind for flag in review.drift()] == ["growth"]


def test_a_policy_whose_store_is_not_at_hand_is_said_to_be_so(tmp_path, maqs):
    assert "MEMWARDEN_DATABASE_URL" in maqs(write_policy(tmp_path, "service", {}))["problem"]


def test_a_store_that_cannot_be_read_does_not_pass(project, home, maqs, monkeypatch):
    monkeypatch.setattr(memwarden_store, "_probed", lambda document, about: [])
    shutil.rmtree(anchor_folder(project, home))
    report = maqs(project)
    assert (report["verdict"], report.status("A2", "C4")) == ("DOES NOT PASS", "unverified unverified")
    assert "MEMWARDEN_HOME" in report["problem"]
    assert maqs(project.parent).states()["project/.uai/store/memory.db"] == "sealed"


def test_every_cited_test_exists():
    said = shipped.FILES["memwarden"]["answers"]
    cited = [test.split("::") for _, _, *tests in said.values() for test in tests]
    assert [n for file, n in cited if not re.search(rf"def {n}\(", (ROOT / "tests" / file).read_text())] == []
    assert all(tests and item not in DEPLOYMENT for item, (status, _, *tests) in said.items() if status != "open")


def observed(project):
    return list(Inspection(project, load_document(project / POLICY_PATH), Tally()).observations())


def faults(project):
    """Leaves out the conversation, which these tests do not name."""
    return {observation.check for observation in observed(project) if observation.status in FAILURES} - {"provenance"}


def test_each_fault_in_the_entries_is_found(tmp_path, clock):
    project = new_project(tmp_path, changes=NO_SCREENS)
    clock.advance(days=-8)
    with open_store(project, clock=clock) as store, open_store(project, clock=clock, embedder=Words("b")) as other:
        assert faults(project) == set()
        memory, expected = store.memory(agent(subject="dana")), set()
        kept = memory.remember("Keeps bees.")
        for check, plant in {
            "scopes": lambda: memory.remember("Paints."),
            "secrets": lambda: memory.remember("Deploys daily.", metadata={"token": KEY}),
            "service": lambda: memory.remember("HEARTBEAT_OK"),
            "mixed": lambda: other.memory(AGENT).remember("Rows.", subject="dana"),
            "orphans": lambda: memory.forget(memory.remember("Sails.").id, reason="Asked."),
            "integrity": lambda: sql(project, "UPDATE bodies SET content = x'00' WHERE id = ?", kept.id),
        }.items():
            plant()
            expected.add(check)
            assert faults(project) == expected
        clock.advance(days=8)
        store.maintenance(OPERATOR).sweep()
        assert "orphans" not in faults(project)
        sql(project, "UPDATE entries SET state = 'purged' WHERE id = ?", kept.id)
        assert "orphans" in faults(project)


def test_an_archived_entry_is_no_damage_and_one_subject_or_one_of_many_tenants_is_a_fault(tmp_path, document):
    changes = {
        f"{OURS}.retention": [{"id": "shelve", "trigger": "event", "event": "shelve", "action": "archive"}],
        "lifecycle.archival.enabled": True,
        "lifecycle.states": list({*document["lifecycle"]["states"], "archived"}),
    }
    project = new_project(tmp_path, "multi-tenant", changes)
    with open_store(project) as store:
        memory = store.memory(agent(tenant="t1"))
        memory.remember("Keeps bees.", subject="noor")
        memory.signal("shelve", subject="noor")
        assert store.maintenance(OPERATOR).sweep()["archived"] == 1
        memory.remember_many({"text": f"Note {n}", "subject": "default", "origin": "user"} for n in range(10))
        assert faults(project) == {"scopes"}
        memory.remember("Rows.", subject="dana")
        assert faults(project) == {"scopes"}
        store.memory(agent(tenant="t2")).remember("Rows.", subject="dana")
        assert faults(project) == set()


def test_declared_backups_must_be_made_and_drilled_and_the_model_must_suit_the_language(tmp_path):
    project = new_project(tmp_path / "project", changes=BACKUPS)
    with open_store(project, embedder=Words("all-MiniLM-L6-v2")) as store:
        store.memory(AGENT).remember("来月は京都で会議です", subject="dana")
        for step in (lambda: store.maintenance(OPERATOR).backup(tmp_path / "b"), store.maintenance(OPERATOR).drill):
            assert faults(project) == {"backups", "language"}
            step()
    assert faults(project) == {"language"}


def test_with_no_schedule_backups_are_unverified_until_the_first_and_then_due_weekly(tmp_path, clock):
    def status():
        return next(observation.status for observation in observed(project) if observation.item == "I3")

    clock.advance(days=-9)
    with open_store(project := new_project(tmp_path / "old"), clock=clock) as store:
        store.memory(AGENT).remember("Tea.", subject="dana")
        for days, before in ((0, "unverified"), (8, "no")):
            assert status() == before
            clock.advance(days=days)
            store.maintenance(OPERATOR).backup(tmp_path / "backups")
            store.maintenance(OPERATOR).drill()
    assert status() == "yes"


def changed(owner, name, change):
    """Passes what a function returns through `change`."""
    real = getattr(owner, name)
    return owner, name, lambda *arguments, **options: change(real(*arguments, **options))


def without(owner, name, option):
    real = getattr(owner, name)
    return owner, name, lambda *arguments, **options: real(*arguments, **{**options, option: None})


# For each probe, a policy that is too lax, or a part of the product and a broken stand-in for it.
PLANTED = [
    ("round_trip", without(Memory, "remember", "source")),
    ("baseline", (prompt_block, "render", lambda shown: "")),
    ("orders", {f"{OURS}.classes.session.screens.instructions": "allow"}),
    ("secrets", {f"{OURS}.screens.secrets": "off"}),
    ("secrets", {f"{OURS}.screens.personal_data": "off"}),
    ("secrets", (index_record, "_without_personal_data", list)),
    ("service_text", {f"{OURS}.screens.service_text": "allow"}),
    ("outside_trust", {f"{OURS}.trust.by_origin.web": "asserted"}),
    ("correction", (Memory, "supersede", lambda self, id, text, origin: self.remember(text, subject="correction"))),
    ("repeats", (index_record, "comparable", str)),
    ("failed_write", (Memory, "remember_many", lambda self, rows: [self.remember(**row) for row in rows])),
    ("embedder_outage", (recall, "_degradations", lambda *arguments, **options: [])),
    ("embedder_outage", (reindex, "reindex", lambda *arguments: 1)),
    ("caches", (Memory, "forget", lambda self, id, reason: None)),
    ("relevance", (ProbeStore, "ask", lambda s, query="": s.memory.recall("walnuts boat", subject=s.subject))),
    ("restart", (ProbeStore, "restart", lambda s: setattr(s, "subject", "another key"))),
    ("other_model", (own_probes, "Words", lambda name: Spy())),
    ("budget", changed(Packer, "finish", lambda done: ([hit._replace(span=(0, 100)) for hit in done[0]], done[1]))),
    ("fence", (prompt_block, "_escape", str)),
    ("placement", (prompt_block, "render", lambda shown: "".join(map(prompt_block.line, shown)))),
    ("summary_depth", (Memory, "claim", lambda self, text, evidence, origin: evidence[0])),
    ("echo", (echoes, "repeated_hit", lambda *arguments: None)),
    ("sharing", without(Memory, "remember", "scope")),
    ("misjudged", (Review, "approve", lambda self, id, trust: None)),
    ("clock", (StoreClock, "handle_rollback", lambda clock, **how: setattr(clock, "seen", clock.reading()))),
    ("self_report", changed(Recall, "diagnose", lambda said: said | {"interferes": []})),
    ("quotas", (quotas, "charge", lambda *arguments: None)),
    ("archive", (Review, "unarchive", lambda self, id: self.read_archived(id))),
    ("restore", changed(Maintenance, "drill", lambda result: result | {"passed": False})),
    ("policy_change", (Maintenance, "rollback_policy", lambda self: "")),
    ("flood", (anomalies, "_growth", lambda *arguments: [])),
    ("flood", {f"{OURS}.drift.max_model_share": 1}),
]
PROBES = {probe.__name__: probe for probe in (*own_probes.PROBES, *maintenance_probes.PROBES)}


@pytest.fixture(scope="module")
def document(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEMWARDEN_HOME", str(tmp_path_factory.mktemp("home")))
        return load_document(new_project(tmp_path_factory.mktemp("project")) / POLICY_PATH)


@pytest.mark.parametrize(("name", "fault"), PLANTED, ids=[name for name, _ in PLANTED])
def test_each_probe_fails_when_its_fault_is_planted(document, monkeypatch, name, fault):
    assert dict(PLANTED).keys() == PROBES.keys()
    if isinstance(fault, dict):
        document = edited(document, fault)
    else:
        monkeypatch.setattr(*fault)
    if PROBES[name] in maintenance_probes.PROBES:
        document = maintenance_probes.settings(document)
    with ProbeStore(document, Spy()) as scratch:
        scratch.subject = name
        assert PROBES[name](scratch)[0] is False


def test_another_version_of_the_package_is_noticed(tmp_path):
    shutil.copytree(ROOT / "src/memwarden", tmp_path / "memwarden", ignore=shutil.ignore_patterns("__pycache__"))
    memwarden_store.sys.path.append(str(tmp_path))
    assert memwarden_store._one_copy().status == "yes"
    (tmp_path / "memwarden" / "__init__.py").write_text("")
    assert (memwarden_store._one_copy().status, tmp_path.name in memwarden_store._one_copy().evidence) == (
        "partial",
        True,
    )


def test_a_test_sees_no_real_home_or_setting(home, tmp_path_factory):
    assert [name for name in os.environ if name.startswith("MEMWARDEN_")] == ["MEMWARDEN_HOME"]
    assert os.environ["MEMWARDEN_HOME"] == str(home) and home.is_relative_to(tmp_path_factory.getbasetemp())


def test_a_document_that_comes_again_adds_nothing(memory, monkeypatch, tmp_path):
    from memwarden.ingest import documents

    page = dataclasses.make_dataclass("Document", ["pages", "metadata"])(["The gate code changes in May."], {})
    monkeypatch.setattr(documents, "read_document", lambda path: page)
    first, again = (memory.remember_document(tmp_path / "scan.png", subject="dana") for _ in range(2))
    assert first == again == list(memory.list(subject="dana"))


def test_personal_data_is_found_by_keyword_and_never_embedded(memory, embedder):
    entry = memory.remember("Write to dana@mail.example.", subject="dana")
    assert embedder.seen == ["Write to [redacted: email]."]
    assert [hit.entry for hit in memory.recall("dana@mail.example", subject="dana").hits] == [entry]


def test_an_answer_says_what_it_shows_what_may_mislead_and_what_it_lacks(memory):
    said = memory.remember("Noor works at Lumen.", subject="noor", origin="user")
    page = memory.remember("Noor works at Orbis. " + "It is sunny. " * 200, subject="noor", origin="web")
    claims = [memory.claim(f"Noor works at {v}.", evidence=[said], attribute="employer", value=v) for v in "AB"]
    memory.remember("Noor works in secret.", subject="noor", scope=["billing"])
    found = memory.recall("Where Noor works", subject="noor", max_tokens=500).diagnose()
    assert len(found["sees"]) == 4 and "Noor" not in str(found)
    assert all(claim.id in found["interferes"][0] for claim in claims)
    assert f"{page.id} is untrusted" in str(found["interferes"])
    assert [line[:36] for line in found["missing"]] == [page.id]
    assert memory.recall("zebra", subject="noor").diagnose()["missing"] == [
        "Nothing that you may see matches the query."
    ]
