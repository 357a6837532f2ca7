import asyncio
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import sys
import threading
from datetime import timedelta

import httpx
import pytest
from servers import eventually
from serving import Server, Service, Settings, certificate, lasting_store, service_limits, serving
from support import (
    AGENT,
    AUDITOR,
    OFFICER,
    OPERATOR,
    REVIEWER,
    agent,
    edit_policy,
    heartbeat,
    new_project,
    open_store,
    run,
    service_tokens,
    sql,
)

import memwarden
from memwarden import ANY, SHARED, Denied, IntegrityError, InvalidInput, PolicyError, Unavailable


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with lasting_store(tmp_path_factory) as store, serving(store, max_body_bytes=200_000) as served:
        yield served


def test_answers_equal_the_embedded_stores(served):
    def both(handle, principal):
        return getattr(served.connect(principal), handle)(), getattr(served.store, handle)(principal)

    memory, own = both("memory", AGENT)
    said = memory.remember("Tea at 1.0", subject="shared", ttl=timedelta(days=1.5), metadata={"n": 1.0})
    memory.claim("Likes tea", evidence=[said], attribute="cups", value=2, valid_from=said.at)
    memory.remember_many(iter([{"text": "Tea for all", "subject": SHARED}]))
    memory.request_promotion(said.id, trust="verified", reason="seen")
    served.store.privacy(OFFICER).hold(case="c", reason="r", subject="shared", since=said.at)
    assert [entry.subject for entry in memory.list(subject=SHARED)] == [SHARED]
    hits = [[(h.entry, h.citations) for h in handle.recall("tea", subject=ANY).hits] for handle in (memory, own)]
    assert hits[0] == hits[1] != []
    for handle, principal, call in [
        ("review", REVIEWER, lambda review: (review.pending(), review.trace(entry=said.id))),
        ("privacy", OFFICER, lambda privacy: (privacy.holds(), privacy.requests())),
        ("audit", AUDITOR, lambda audit: list(audit.events(name="memory.create"))),
        (
            "maintenance",
            OPERATOR,
            lambda heartbeat: (heartbeat.classes(), heartbeat.versions(), heartbeat.plan(), heartbeat.doctor()),
        ),
    ]:
        remote, embedded = both(handle, principal)
        assert call(remote) == call(embedded)


def test_the_same_handles_can_be_awaited(served, monkeypatch):
    monkeypatch.setattr(service_limits, "CLIENT_PAGE_ITEMS", 3)

    async def main():
        async with memwarden.connect(served.url, token=served.token(AGENT)) as remote:
            memory = remote.memory()
            entries = await asyncio.gather(*(memory.remember(f"parcel {n}", subject="lee") for n in range(7)))
            assert {entry async for entry in memory.list(subject="lee")} == set(entries)
            with pytest.raises(Denied, match="handle:audit"):
                await remote.audit().verify()
        with pytest.raises(Unavailable, match="closed"):
            await memory.get(entries[0].id)
        remote = await memwarden.connect(served.url, token=served.token(AGENT))
        assert len((await remote.memory().recall("parcel", subject="lee")).hits) == 7
        await remote.close()

    asyncio.run(main())


def test_an_awaited_handle_outlives_an_event_loop(served):
    async def handle():
        return (await served.connect(OPERATOR)).maintenance()

    maintenance = asyncio.run(handle())
    assert asyncio.run(maintenance.classes()) == asyncio.run(maintenance.classes()) != []


def test_a_wrong_address_is_not_taken_for_a_missing_entry(served):
    remote = memwarden.connect(f"{served.url}/v1", token=served.token(AGENT))
    with remote, pytest.raises(InvalidInput, match="service's address"):
        remote.memory().forget("x", reason="asked")
    with pytest.raises(InvalidInput, match=r"^timeout"):
        served.connect(AGENT, timeout="30")


def test_pages_and_idempotency_keys_hold_across_processes(project, store):
    def pages(path, body, *callers):
        found = [{"next_cursor": None}]
        while len(found) == 1 or found[-1]["next_cursor"]:
            asked = body | {"page_size": 2, "cursor": found[-1]["next_cursor"]}
            found.append(callers[len(found) % 2].post(path, json=asked).raise_for_status().json())
        return [[item.get("text") or item["position"] for item in page["items"]] for page in found[1:]]

    with serving(store) as one, open_store(project) as elsewhere, serving(elsewhere) as other:
        first, second, key = one.http(AGENT), other.http(AGENT), {"Idempotency-Key": "k1"}
        for method, body in {
            "remember": {"text": "a", "subject": "dana"},
            "remember_many": {"rows": [{"text": text, "subject": "dana"} for text in "bcd"]},
            "remember_messages": {"messages": [{"role": "user", "content": "e"}], "subject": "dana"},
        }.items():
            store.memory(AGENT).remember("Hidden", subject="dana", scope=["billing"])
            sent = {"json": body, "headers": {"Idempotency-Key": method}}
            assert (
                first.post(f"/v1/memory/{method}", **sent).json() == second.post(f"/v1/memory/{method}", **sent).json()
            )
        changed = {"json": {"text": "z", "subject": "dana"}, "headers": {"Idempotency-Key": "remember"}}
        assert second.post("/v1/memory/remember", **changed).json()["title"] == "WriteConflict"
        assert "differs" in first.post("/v1/memory/remember", json={"text": "z", "key": "k2"}, headers=key).text
        assert "cannot honour" in first.post("/v1/memory/signal", json={"event": "x"}, headers=key).text
        assert pages("/v1/memory/list", {"subject": "dana"}, first, second) == [["a", "b"], ["c", "d"], ["e"]]
        auditors = one.http(AUDITOR), other.http(AUDITOR)
        positions = [position for page in pages("/v1/audit/events", {}, *auditors) for position in page]
        assert positions == list(range(len(positions)))
        assert len(positions) > 10
        assert "start again" in first.post("/v1/memory/list", json={"subject": "dana", "cursor": "AAAA"}).text
        sql(project, "UPDATE bodies SET content = x'00' WHERE rowid = 2")
        listing = one.connect(AGENT).memory().list(subject="dana")
        assert [next(listing).text for _ in range(4)] == list("bcde")
        with pytest.raises(IntegrityError):
            next(listing)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"hunter2", 422, "not JSON"),
        (b'"\xff"', 422, "not JSON"),
        (b"[" * 100_000, 422, "nested too deeply"),
        (b'["hunter2"]', 422, "JSON object"),
        (b"", 422, "query: is missing"),
        (b'{"query": "hunter2", "limt": 1}', 422, "Did you mean 'limit'"),
        (b" " * 200_001, 413, "200,000 bytes"),
        ([b" " * 100_001] * 2, 413, "200,000 bytes"),
        (b'\xef\xbb\xbf{"query": "x",\r\n"subject": "nobody"}', 200, '"hits":[]'),
    ],
    ids=range(9),
)
def test_a_bad_body_is_named_and_not_repeated(served, body, status, cause):
    answer = served.http(AGENT).post("/v1/memory/recall", content=body)
    assert (answer.status_code, cause in answer.text, "hunter2" in answer.text) == (status, True, False)


def test_an_upload_far_over_the_limit_is_invalid_input(served):
    with pytest.raises(InvalidInput, match="too large"):
        served.connect(AGENT).memory().remember("x" * 20_000_000, subject="dana")


def test_a_slow_upload_does_not_outlast_its_token(served, monkeypatch):
    admitted, authenticate = threading.Event(), served.service.authenticate
    monkeypatch.setattr(served.service, "authenticate", lambda token: (authenticate(token), admitted.set())[0])

    def body():
        yield b'{"text": "Late", '
        assert admitted.wait(120)
        service_tokens(served.store).revoke("slow")
        yield b'"subject": "dana"}'

    assert served.http(agent(id="slow")).post("/v1/memory/remember", content=body()).status_code == 401


def test_an_unforeseen_failure_is_unavailable_and_leaks_nothing(served, monkeypatch, caplog):
    monkeypatch.setattr(served.service.runtime, "check_healthy", lambda: {}["hunter2"])
    with pytest.raises(Unavailable, match="KeyError") as error:
        served.connect(AGENT).memory().recall("tea", subject="dana")
    assert "KeyError" in caplog.text
    assert "hunter2" not in caplog.text + str(error.value)


def test_a_caller_sends_files_and_names_no_path_on_the_service(served, tmp_path, monkeypatch):
    heartbeat, memory = served.connect(OPERATOR).maintenance(), served.connect(AGENT).memory()
    for method, name in [("backup", "to"), ("drill", "backup"), ("plan", "candidate")]:
        assert served.http(OPERATOR).post(f"/v1/maintenance/{method}", json={name: f"{tmp_path}/."}).status_code == 422
    with pytest.raises(InvalidInput, match="MEMWARDEN_BACKUP_DIR"):
        heartbeat.backup(tmp_path)
    with pytest.raises(Unavailable, match="MEMWARDEN_BACKUP_DIR"):
        heartbeat.backup()
    monkeypatch.setenv("MEMWARDEN_BACKUP_DIR", str(tmp_path / "backups"))
    assert heartbeat.backup()["data"].startswith(str(tmp_path / "backups"))
    assert heartbeat.drill()["passed"]

    candidate = new_project(tmp_path / "project", changes={"lifecycle.retention_rules.0.delete_after": "P400D"})
    planned = heartbeat.plan(candidate)
    assert planned.changes == served.store.maintenance(OPERATOR).plan(candidate).changes != []
    edit_policy(candidate, {"lifecycle": 7})
    with pytest.raises(PolicyError, match="candidate:"):
        heartbeat.plan(candidate)

    (file := tmp_path / "note.pdf").write_bytes(PDF)
    [page] = memory.remember_document(file, subject="kim")
    assert (page.text.strip(), page.source, page.origin) == ("Bees swarm in May", "note.pdf", "file")
    file.write_text("words")
    with pytest.raises(InvalidInput, match=r"^The document is not a PDF"):
        memory.remember_document(file, subject="kim")


PDF = b"""%PDF-1.4
1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj
2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj
3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 100]/Contents 4 0 R
/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>endobj
4 0 obj<</Length 47>>stream
BT /F 12 Tf 20 50 Td (Bees swarm in May) Tj ET
endstream endobj
trailer<</Root 1 0 R>>"""


def test_each_principal_has_its_own_rate_and_a_full_queue_turns_calls_away(store, monkeypatch):
    with serving(store, rate_limit=0.0001) as served:
        memory = served.connect(AGENT).memory()
        memory.remember("Tea.", subject="dana")
        answer = served.http(AGENT).post("/v1/memory/list", json={"subject": "dana"})
        assert answer.status_code == 429
        assert int(answer.headers["Retry-After"]) > 9_000
        with pytest.raises(Unavailable, match="over its limit"):
            memory.remember("Coffee.", subject="dana")
        assert served.connect(OPERATOR).maintenance().status()["entries"] == {"active": 1}
        monkeypatch.setattr(service_limits, "WAITING_CALLS", -service_limits.WORKER_THREADS)
        with pytest.raises(Unavailable, match="too many calls"):
            served.connect(AUDITOR).audit().verify()


def test_readiness_follows_the_dependencies_and_so_does_starting(store, home, monkeypatch, caplog):
    monkeypatch.setattr(service_limits, "READY_SECONDS", 0)
    monkeypatch.setattr(service_limits, "READY_WAIT_SECONDS", 120)
    with serving(store) as served:
        http, away = served.http(), home.with_name(f"{home.name}-away")
        assert http.get("/readyz").status_code == 200
        home.rename(away)
        heartbeat(store)
        assert (http.get("/healthz").status_code, (answer := http.get("/readyz")).status_code) == (200, 503)
        assert http.get("/servingz").status_code == 503
        assert str(home) in caplog.text
        assert str(home) not in answer.text
        with pytest.raises(memwarden.MemwardenError, match=re.escape(str(home))):
            Server(Service(store, Settings(port=0)))
        away.rename(home)
        heartbeat(store)
        assert http.get("/readyz").status_code == 200
    with pytest.raises(Unavailable, match="cannot be reached"):
        memwarden.connect(served.url, token="any").memory().get("x")


@pytest.mark.parametrize("minimum", ["TLS1.2", "TLS1.3"])
def test_tls_is_at_the_declared_minimum(store_with, tmp_path, minimum):
    file, store = certificate(tmp_path / "tls.pem"), store_with({"security.encryption_in_transit.minimum": minimum})
    old = ssl.create_default_context(cafile=file)
    old.maximum_version = ssl.TLSVersion.TLSv1_2
    with serving(store, tls_cert=file, tls_key=file) as served:
        assert served.connect(AGENT, ca_file=file).memory().remember("Tea.", subject="dana").text == "Tea."
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            served.connect(AGENT).memory().get("x")
        if minimum == "TLS1.2":
            assert httpx.get(f"{served.url}/healthz", verify=old, trust_env=False).status_code == 200
        else:
            with pytest.raises(httpx.ConnectError):
                httpx.get(f"{served.url}/healthz", verify=old, trust_env=False)


def test_behind_a_proxy_only_the_proxy_is_served(store):
    with serving(store, proxies=("127.0.0.2/32",)) as served:
        direct = served.http(OPERATOR)
        assert [direct.get(probe).status_code for probe in ("/readyz", "/servingz")] == [200, 200]
        assert direct.post("/v1/maintenance/status", headers={"X-Forwarded-For": "127.0.0.2"}).json()["rule"] == "proxy"
        transport = httpx.HTTPTransport(local_address="127.0.0.2", verify=False)
        with httpx.Client(transport=transport, base_url=served.url, headers=direct.headers) as proxy:
            for scheme, status in [("https", 200), ("http", 403), ("HTTP, https", 403), ("https, http", 200)]:
                assert proxy.post("/v1/maintenance/status", headers={"X-Forwarded-Proto": scheme}).status_code == status


def test_unsafe_or_impossible_settings_are_refused_before_any_traffic(store, served):
    for settings, cause in [
        ({"host": "0.0.0.0"}, "off loopback"),
        ({"host": "::"}, "off loopback"),
        ({"tls_cert": __file__}, "in PEM"),
        ({"tls_key": __file__}, "needs --tls-cert"),
        ({"proxies": ("*",)}, "IP address"),
        ({"port": httpx.URL(served.url).port}, "Cannot listen"),
    ]:
        with pytest.raises(memwarden.MemwardenError, match=cause):
            Server(Service(store, Settings(**settings)))
    for url in ("http://memory.invalid", "http://127.0.0.1.invalid", "memory.invalid", "https://a:b@memory.invalid"):
        with pytest.raises(InvalidInput, match=r"^url"):
            memwarden.connect(url, token="any")
    memwarden.connect("http://memory.invalid", token="any", allow_plain_http=True).close()  # which sends nothing


def test_the_client_loads_neither_numpy_nor_the_server(served):
    script = (
        "import sys, memwarden\n"
        "memwarden.connect(sys.argv[1], token=sys.argv[2]).maintenance().plan()\n"
        "print({'numpy', 'fastapi', 'starlette', 'uvicorn', 'onnxruntime'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, served.url, served.token(OPERATOR)]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "set()\n"


def refuses(port):
    try:
        socket.create_connection(("127.0.0.1", port)).close()
    except ConnectionError:
        return True
    return False


def test_serve_does_the_duties_and_sigterm_lets_a_call_under_way_finish(tmp_path, clock):
    backups = {"enabled": True, "frequency": "P30D", "retention": "P35D", "immutable": False}
    project = new_project(tmp_path / "project", changes={"resilience.backups": backups})
    clock.advance(days=-2)
    with open_store(project, clock=clock) as store:
        store.memory(AGENT).remember("Lapsed.", subject="dana", ttl="P1D")
    token = run(project, "token", "create", "bot", "--role", "runtime").stdout.strip()
    command = [sys.executable, "-m", "memwarden", "-C", project, "serve", "--port", "0", "--drain-seconds", "600"]
    settings = os.environ | {"MEMWARDEN_MODEL": "none", "MEMWARDEN_BACKUP_DIR": str(tmp_path / "backups")}
    assert sql(project, "SELECT count(*) FROM bodies") == [(1,)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=settings) as p:
        try:
            port = next(int(found[1]) for line in p.stderr if (found := re.search(r"http://127.0.0.1:(\d+)", line)))
            eventually(lambda: sql(project, "SELECT 1 FROM chores WHERE name = 'backup_at'"), seconds=300)
            assert sql(project, "SELECT count(*) FROM bodies") == [(0,)]
            edit_policy(project, {"governance.owner": "someone else"})
            body = json.dumps({"text": "Last words", "subject": "dana"}).encode()
            head = f"POST /v1/memory/remember HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n"
            with socket.create_connection(("127.0.0.1", port)) as call:
                call.sendall(f"{head}Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n".encode())
                assert b"100 Continue" in call.recv(1000)
                p.send_signal(signal.SIGTERM)
                eventually(lambda: refuses(port), seconds=300)
                call.sendall(body)
                assert b"200 OK" in call.recv(1000)
            assert p.wait(300) == 0
        finally:
            p.kill()
        logged = p.stderr.read()
    assert ("policy_drift" in logged, "Last words" in logged) == (True, False)
    assert sql(project, "SELECT state FROM entries JOIN bodies USING (id)") == [("candidate",)]
