"""What a request costs on PostgreSQL, through real workers, and that its token is still checked each time."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import servers
from serving import service_limits, serving
from support import agent, new_project, open_store, service_tokens
from workers import supervised, tokens_for

from memwarden.storage.postgres.pipeline import Pipeline

ACME = agent(tenant="acme")
RECALL = {"query": "tea", "subject": "dana"}
on_postgres = pytest.mark.parametrize("backend", ["postgres"], indirect=True)
with_workers = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def project(tmp_path, backend):
    return new_project(tmp_path / "project", "multi-tenant")


@on_postgres
@with_workers
def test_in_each_worker_a_warm_recall_or_a_write_is_one_transaction_of_two_round_trips(project, postgres, monkeypatch):
    [token] = tokens_for(project, ACME)
    with closing(servers.Relay(postgres)) as relay:
        monkeypatch.setenv("MEMWARDEN_DATABASE_URL", relay.url())
        with supervised(project, is_quiet=True) as (_, service):
            for number, client in enumerate(service.on_each_worker(token)):

                def trips(method, body, client=client):
                    with relay.counting() as made:
                        answer = client.post(f"/v1/memory/{method}", json=body).raise_for_status().json()
                    assert method != "recall" or answer["hits"]
                    return len(made), sum(trip.count(b"tenant:acme") for trip in made)

                trips("remember", {"text": f"Green tea {number}.", "subject": "dana"})
                assert trips("remember", {"text": f"Black tea {number}.", "subject": "dana"}) == (2, 1)
                rows = [{"text": f"Tea {n}.", "subject": "dana", "key": f"{number} {n}"} for n in range(100)]
                assert trips("remember_many", {"rows": rows})[0] <= 6
                assert trips("recall", RECALL) > (2, 1)
                assert trips("recall", RECALL) == (2, 1)


@pytest.mark.both_databases
@with_workers
def test_a_revoked_token_is_refused_at_its_very_next_request_in_every_worker(project):
    requests = {
        "recall": RECALL,
        "remember": {"text": "After the revocation.", "subject": "dana"},
        "list": {"subject": "dana"},
        "get": {"id": "not even an id"},
        "signal": {"nonsense": 1},
    }
    tokens = tokens_for(project, *(agent(id=method, tenant="acme") for method in requests))
    with supervised(project) as (_, service), open_store(project) as store:
        store.memory(ACME).remember("Likes tea.", subject="dana")
        for token, (method, body) in zip(tokens, requests.items(), strict=True):
            clients = service.on_each_worker(token)
            for client in clients * 2:
                assert client.post("/v1/memory/recall", json=RECALL).json()["hits"]
            service_tokens(store).revoke(method)
            for client in clients * 2:
                refused = client.post(f"/v1/memory/{method}", json=body)
                assert (refused.status_code, refused.json()["rule"]) == (401, "token")
        assert [entry.text for entry in store.memory(ACME).list(subject="dana")] == ["Likes tea."]


@on_postgres
def test_eight_tenants_wait_for_the_database_at_the_same_time(store, monkeypatch):
    with serving(store) as served, ThreadPoolExecutor(8) as threads:
        clients = [served.http(agent(tenant=f"tenant-{number}")) for number in range(8)]
        for client in clients:
            client.post("/v1/memory/remember", json={"text": "Likes tea.", "subject": "dana"}).raise_for_status()
            client.post("/v1/memory/recall", json=RECALL).raise_for_status()
        together, met = threading.Barrier(8, timeout=60), set()

        def send(*arguments, real=Pipeline.send, **options):
            if (thread := threading.current_thread()).name.startswith("memwarden-call") and thread not in met:
                met.add(thread)
                together.wait()
            return real(*arguments, **options)

        monkeypatch.setattr(Pipeline, "send", send)
        monkeypatch.setattr(service_limits, "TURN_SECONDS", 600)  # so that only a call that waits gives up its turn
        answers = threads.map(lambda client: client.post("/v1/memory/recall", json=RECALL).status_code, clients)
        assert (list(answers), len(met)) == ([200] * 8, 8)
