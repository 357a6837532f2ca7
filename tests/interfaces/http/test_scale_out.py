"""Two stores, each with a PostgreSQL database and two services, behind HAProxy with the files of deploy/haproxy."""

import csv
import json
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from servers import eventually, free_port, program
from serving import certificate
from support import ROOT, run, texts, write_policy

import memwarden
from memwarden import Denied, InvalidInput, Unavailable

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="starts workers")]
PLACES = {"acme": "store-a", "initech": "store-a", "globex": "store-b"}  # as in tenants.map
SERVICES = [(store, name) for store in ("store-a", "store-b") for name in ("one", "two")]


class Deployment:
    def __init__(self, folder, postgres, patch, closing):
        self.folder, self._patch, self._closing, self._urls = folder, patch, closing, {}
        haproxy, self.pem = program("haproxy"), certificate(folder / "tls.pem")
        patch.setenv("MEMWARDEN_MODEL", "none")
        for store in set(PLACES.values()):
            postgres.sql(f"CREATE DATABASE {(database := f'd{uuid.uuid4().hex}')} OWNER memwarden")
            self._urls[store] = postgres.url().replace("/memory", f"/{database}")
            write_policy(folder / store, "multi-tenant", {"storage.primary_store.kind": "postgres"})
            self.command(store, "init")
        self.tokens = {tenant: self.new_token(store, tenant) for tenant, store in PLACES.items()}
        self.ports = {service: free_port() for service in SERVICES}
        self.services = {service: self._serve(*service) for service in SERVICES}
        eventually(lambda: all(map(self.listens, self.ports.values())))

        self.port, self.files = free_port(), shutil.copytree(ROOT / "deploy/haproxy", folder / "haproxy")
        self._socket = f"{closing.enter_context(tempfile.TemporaryDirectory())}/admin"  # its path must be short
        self.settings = {
            "ROUTER_ADDRESS": f"127.0.0.1:{self.port}",
            "ROUTER_CERTIFICATE": self.pem,
            "ROUTER_SOCKET": self._socket,
            "ROUTER_CA_FILE": self.pem,
            "SERVICE_NAME": "db.test",
        }
        for (store, name), port in self.ports.items():
            self.settings[f"{store}_{name}".upper().replace("-", "_")] = f"127.0.0.1:{port}"
        self.router = self._start("router", [haproxy, "-W", "-db", "-f", self.files / "haproxy.cfg"], self.settings)
        eventually(lambda: self.listens(self.port) and Path(self._socket).exists())

    def _start(self, name, command, settings):
        with (self.folder / f"{name}.log").open("w") as log:
            options = {"stdout": log, "stderr": log, "env": os.environ | settings, "start_new_session": True}
            process = self._closing.enter_context(subprocess.Popen(command, **options))
        self._closing.callback(lambda: process.poll() is None and os.killpg(process.pid, signal.SIGKILL))
        return process

    def _serve(self, store, name):
        command = [sys.executable, "-m", "memwarden", "-C", self.folder / store, "serve", "--drain-seconds", "600"]
        command += ["--port", str(self.ports[store, name]), "--tls-cert", self.pem, "--tls-key", self.pem]
        command += ["--workers", "2" if (store, name) == SERVICES[0] else "1"]
        return self._start(f"{store}-{name}", command, {"MEMWARDEN_DATABASE_URL": self._urls[store]})

    def command(self, store, *arguments):
        self._patch.setenv("MEMWARDEN_DATABASE_URL", self._urls[store])
        return run(self.folder / store, *arguments).stdout

    def new_token(self, store, tenant):
        return self.command(store, "token", "create", "bot", "--role", "runtime", "--tenant", tenant).strip()

    def tenants(self, store):
        return {tenant for tenant in PLACES if tenant in self.command(store, "tenants")}

    @staticmethod
    def listens(port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def _ask_router(self, line):
        with socket.socket(socket.AF_UNIX) as admin:
            admin.connect(self._socket)
            admin.sendall(f"{line}\n".encode())
            with admin.makefile() as answer:
                return answer.read()

    def figures(self, column):
        rows = csv.DictReader(self._ask_router("show stat").splitlines())
        return {key: row[column] for row in rows if (key := (row["# pxname"], row["svname"])) in SERVICES}

    def place(self, tenant, store):
        """As the manual says: edit the map, and reload."""
        file = self.files / "tenants.map"
        file.write_text(re.sub(rf"(?m)^{tenant} .*", f"{tenant} {store}", file.read_text()))
        [old] = Path(f"/proc/{self.router.pid}/task/{self.router.pid}/children").read_text().split()
        self.router.send_signal(signal.SIGUSR2)
        eventually(lambda: not Path(f"/proc/{old}").exists())

    def call(self, route, method, *arguments, token=None):
        url = f"https://127.0.0.1:{self.port}/tenants/{route}"
        with memwarden.connect(url, token=token or self.tokens[route], ca_file=self.pem) as service:
            return getattr(service.memory(), method)(*arguments, subject="dana")

    def recalled(self, route, token=None):
        return texts(self.call(route, "recall", "bees", token=token))

    def begin_write(self, tenant, text):
        """Returns the service that has the call, and a function that sends the rest of it."""
        plain = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        call = ssl.create_default_context(cafile=self.pem).wrap_socket(plain, server_hostname="127.0.0.1")
        self._closing.enter_context(call)
        body = json.dumps({"text": text, "subject": "dana"}).encode()
        head = f"POST /tenants/{tenant}/v1/memory/remember HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\n"
        call.sendall(f"{head}Authorization: Bearer {self.tokens[tenant]}\r\n".encode())
        call.sendall(f"Content-Length: {len(body)}\r\n\r\n".encode())
        assert b"100 Continue" in call.recv(4000)
        [service] = [service for service, calls in self.figures("scur").items() if calls == "1"]
        return service, call, body


@pytest.fixture
def site(tmp_path, postgres, monkeypatch):
    with ExitStack() as closing:
        site = Deployment(tmp_path, postgres, monkeypatch, closing)
        for tenant in PLACES:
            site.call(tenant, "remember", f"Keeps bees for {tenant}.")
        yield site


def test_each_tenant_reaches_its_own_store_and_nothing_else_and_can_be_moved(site):
    example = (ROOT / "deploy/haproxy/env.example").read_text()
    assert set(re.findall(r"(?m)^(\w+)=", example)) == set(site.settings)
    for tenant in [*PLACES] * 3:
        assert site.recalled(tenant) == [f"Keeps bees for {tenant}."]
    assert "0" not in site.figures("stot").values()

    with pytest.raises(Denied, match="the token is unknown"):
        site.call("globex", "remember", "Bees in the wrong store.", token=site.tokens["acme"])
    assert site.recalled("initech", site.tokens["acme"]) == ["Keeps bees for acme."]
    for route in ("umbrella", "ACME", "acm", "store-a", "%61cme"):
        with pytest.raises(InvalidInput, match=r"tenants\.map"):
            site.recalled(route, site.tokens["acme"])
    assert (site.tenants("store-a"), site.tenants("store-b")) == ({"acme", "initech"}, {"globex"})

    options = {"verify": ssl.create_default_context(cafile=site.pem), "trust_env": False}
    headers = {"Authorization": f"Bearer {site.tokens['acme']}", "Accept": "application/json"}
    with httpx.Client(base_url=f"https://127.0.0.1:{site.port}", headers=headers, **options) as client:
        # On one connection, each call is still routed by itself.
        asked = {"json": {"query": "bees", "subject": "dana"}}
        codes = [client.post(f"/tenants/{name}/v1/memory/recall", **asked).status_code for name in [*PLACES] * 2]
        assert codes == [200, 200, 401] * 2
        tools = client.post("/tenants/acme/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
        assert tools.json()["result"]["tools"] and client.get("/tenants/acme/openapi.json").json()["paths"]
        for path in ("metrics", "servingz", "console/sign-in", "v1/%2e%2e/metrics"):
            assert {client.get(f"{start}/{path}").status_code for start in ("", "/tenants/acme")} == {404}
    assert site.tokens["acme"] not in (log := (site.folder / "router.log").read_text()) and "store-b/" in log

    site.place("acme", "moving")
    with pytest.raises(Unavailable, match="being moved"):
        site.call("acme", "remember", "Bees that would be left behind.")
    assert site.recalled("initech") == ["Keeps bees for initech."]
    site.command("store-a", "token", "revoke", "bot", "--tenant", "acme")
    site.command("store-a", "export", "--tenant", "acme", "--to", site.folder / "acme.jsonl")
    site.command("store-b", "import", site.folder / "acme.jsonl", "--tenant", "acme")
    token = site.new_token("store-b", "acme")
    site.place("acme", "store-b")
    site.command("store-a", "drop-tenant", "--tenant", "acme", "--reason", "Moved to store-b.", "--yes")
    assert site.recalled("acme", token) == ["Keeps bees for acme."]
    for route in ("acme", "initech"):
        with pytest.raises(Denied, match="the token is unknown"):
            site.recalled(route, site.tokens["acme"])
    assert [site.recalled(name) for name in ("initech", "globex")] == [
        ["Keeps bees for initech."],
        ["Keeps bees for globex."],
    ]


def test_a_service_that_drains_or_dies_leaves_its_calls_to_the_other_and_a_lost_store_stops_no_other(site):
    draining, call, rest = site.begin_write("acme", "Sells the honey of her bees.")
    site.services[draining].terminate()
    eventually(lambda: not site.listens(site.ports[draining]))
    assert [len(site.recalled("acme")) for _ in range(4)] == [1] * 4
    call.sendall(rest)
    assert b"200 OK" in call.recv(4000) and site.services[draining].wait(120) == 0
    assert len(site.recalled("acme")) == 2

    dying, call, _ = site.begin_write("globex", "Bees that are never stored.")
    site.services[dying].kill()
    assert b"retry a write only with its key" in call.recv(4000)
    site.services[dying].wait()
    assert [site.recalled("globex") for _ in range(4)] == [["Keeps bees for globex."]] * 4
    eventually(lambda: {key for key, state in site.figures("status").items() if state == "DOWN"} == {draining, dying})

    for name in ("one", "two"):
        site.services["store-b", name].kill()
        site.services["store-b", name].wait()
    with pytest.raises(Unavailable, match="No service of this tenant"):
        site.recalled("globex")
    assert site.recalled("initech") == ["Keeps bees for initech."]
