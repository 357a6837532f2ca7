"""`serve --workers`, with real processes."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import processes
import pytest
from servers import eventually, free_port
from serving import certificate, service_limits
from support import AGENT, AUDITOR, OPERATOR, POLICY_PATH, REVIEWER, agent, edit_policy, open_store
from workers import Running, is_running, scrape, supervise, supervised, tokens_for

from memwarden.interfaces.http import shared_memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
RECALL = {"query": "tea", "subject": "dana"}


@pytest.mark.both_databases
def test_two_workers_are_one_service(project, tmp_path):
    bot, greedy, operator, reviewer = tokens_for(project, AGENT, agent(id="greedy"), OPERATOR, REVIEWER)
    file = certificate(tmp_path / "tls.pem")
    with supervised(project, tls_cert=file, tls_key=file, rate_limit=0.001, drain_seconds=20) as (process, service):
        clients = [service.client(greedy) for _ in range(6)]
        assert sorted(map(service.worker_of, clients)) == sorted(service.workers() * 3)
        assert [client.post("/v1/memory/recall", json=RECALL).status_code for client in clients] == [200] + [429] * 5
        process.terminate()
        assert processes.exit_code(process) == 0
        assert '"error"' not in service.log()  # as it would be, had the idle clients used up the time for draining

    with supervised(project) as (process, service):
        one, other = service.on_each_worker(bot)
        said = one.post("/v1/memory/remember", json={"text": "Likes tea.", "subject": "dana", "origin": "user"}).json()
        assert other.post("/v1/memory/recall", json=RECALL).json()["hits"][0]["entry"]["id"] == said["id"]
        echo = one.post("/v1/memory/remember", json={"text": "Likes tea.", "subject": "dana"})
        assert echo.json()["id"] == said["id"]
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        assert all(c.post("/mcp", json=call, headers={"Accept": "application/json"}).is_success for c in (one, other))

        first, second = service.on_each_worker()
        form = {"csrf": re.search(r'name="csrf" value="(\w+)"', first.get("/console/sign-in").text)[1]}
        second.cookies = first.cookies
        assert second.post("/console/sign-in", data=form | {"token": reviewer}).is_redirect
        first.cookies = second.cookies
        page = first.get("/console/review").raise_for_status()
        second.post("/console/sign-out", data={"csrf": re.search(r'name="csrf" value="(\w+)"', page.text)[1]})
        assert first.get("/console/review").is_redirect

        scrapers, cache = service.on_each_worker(operator), ("memory_cache_bytes",)
        alone = eventually(lambda: min(scrape(scraper)[cache] for scraper in scrapers))
        one.post("/v1/memory/recall", json=RECALL)
        eventually(lambda: all(scrape(scraper)[cache] == 2 * alone for scraper in scrapers))
        for figures in map(scrape, scrapers):
            assert (figures["memory_call_seconds_count", "recall"], figures["memory_entries_stored",]) == (2, 1)

        edit_policy(project, {"extensions.memwarden.quotas": {"entry_bytes": 4}})
        scrapers[0].post("/v1/maintenance/apply").raise_for_status()
        for client in (one, other):
            assert (
                "quota"
                in client.post("/v1/memory/remember", json={"text": "Too long.", "subject": "dana"}).json()["rule"]
            )

        (project / POLICY_PATH).rename(project / "aside")
        eventually(lambda: "missing_spec_file" in service.log())
        assert [scrape(scraper)["policy_file_missing",] for scraper in scrapers] == [1, 1]
        process.terminate()
        assert processes.exit_code(process) == 0
        assert service.log().count('"missing_spec_file"') == 1


def test_a_worker_that_dies_or_hangs_is_replaced_and_no_count_goes_back(project):
    bot, operator = tokens_for(project, AGENT, OPERATOR)
    with supervised(project, drain_seconds=1) as (process, service):
        for client in service.on_each_worker(bot):
            client.post("/v1/memory/recall", json=RECALL).raise_for_status()
        dead, hung = service.workers()
        (project / "broken").touch()
        os.kill(dead, signal.SIGKILL)
        eventually(lambda: "It is broken." in service.log())
        assert service.worker_of(service.client()) == hung
        (project / "broken").unlink()
        for client in service.on_each_worker(bot):
            client.post("/v1/memory/recall", json=RECALL).raise_for_status()
        os.kill(hung, signal.SIGSTOP)
        eventually(lambda: not is_running(hung))
        for figures in map(scrape, service.on_each_worker(operator)):
            assert figures["memory_call_seconds_count", "recall"] == 4
            assert figures["memory_worker_failures_total",] == service.log().count("will be replaced") >= 3
        (project / "broken").touch()
        for pid in service.workers():
            os.kill(pid, signal.SIGKILL)
        assert processes.exit_code(process) == 1
        assert service.log().endswith("error: It is broken.\n")


@pytest.mark.both_databases
def test_what_was_acknowledged_is_stored_though_a_worker_is_killed_among_the_writes(project):
    [bot] = tokens_for(project, AGENT)
    stored, stop = [], threading.Event()

    def write(client):
        while not stop.is_set():
            with suppress(httpx.TransportError):  # its worker was killed, and the next call finds another
                answer = client.post("/v1/memory/remember", json={"text": "Likes tea.", "subject": "dana"})
                stored.append(answer.raise_for_status().json()["id"])

    with supervised(project) as (process, service), ThreadPoolExecutor(6) as threads:
        writers = [threads.submit(write, service.client(bot)) for _ in range(6)]
        try:
            eventually(lambda: len(stored) > 50)
            os.kill(service.workers()[0], signal.SIGKILL)
            so_far = len(stored)
            eventually(lambda: len(stored) > so_far + 50)
        finally:
            stop.set()
        assert [writer.exception() for writer in writers] == [None] * 6
        process.terminate()
        assert processes.exit_code(process) == 0
    with open_store(project) as store:
        assert set(stored) <= {entry.id for entry in store.memory(AGENT).list(subject="dana")}
        assert store.audit(AUDITOR).verify().events > len(stored)


def test_a_killed_worker_keeps_the_turnstile_shut_only_once(monkeypatch):
    turnstile = shared_memory.Turnstile()
    turnstile.__enter__()  # and it never leaves
    for seconds in (0.01, 30):
        monkeypatch.setattr(service_limits, "TURNSTILE_SECONDS", seconds)
        began = time.monotonic()
        with turnstile:
            assert time.monotonic() < began + 30


def test_if_one_worker_cannot_start_the_port_never_opens(project):
    (project / "broken").write_text("1")
    (project / "log").touch()
    assert processes.exit_code(processes.start(supervise, project, {"port": free_port()})) == 1
    assert (project / "log").read_text() == "error: It is broken.\n"


@pytest.mark.parametrize(
    ("signals", "to_group", "code"),
    [
        ([signal.SIGTERM], False, 0),
        ([signal.SIGINT], True, 0),
        ([signal.SIGKILL], False, -signal.SIGKILL),
        ([signal.SIGINT, signal.SIGINT], True, 1),
    ],
    ids=["SIGTERM", "Ctrl-C", "killed", "Ctrl-C twice"],
)
@pytest.mark.sampled(quick=1)
def test_every_worker_ends_after_its_calls(project, signals, to_group, code):
    [bot] = tokens_for(project, AGENT)
    command = [sys.executable, "-m", "memwarden", "-C", project, "serve", "--port", "0", "--workers", "2"]
    options = {"env": os.environ | {"MEMWARDEN_MODEL": "none"}, "start_new_session": True}
    with ExitStack() as closing, (project / "log").open("w") as log:
        process = closing.enter_context(subprocess.Popen([*command, "--drain-seconds", "600"], stderr=log, **options))
        closing.callback(process.kill)
        service = Running(project, process.pid, closing)
        workers, calls = service.workers(), [service.begin_write(bot, text) for text in ("One.", "Two.")]
        for number in signals:
            (os.killpg if to_group else os.kill)(process.pid, number)
            eventually(service.refuses)
        finished = [] if code == 1 else calls
        assert all(b"200 OK" in finish() for finish in finished)
        assert process.wait(120) == code
        eventually(lambda: not any(map(is_running, workers)))
    assert "will be replaced" not in service.log()
    with open_store(project) as store:
        assert len(list(store.memory(AGENT).list(subject="dana"))) == len(finished)
