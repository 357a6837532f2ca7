"""`serve --workers` in real processes, and clients that know which worker they reach."""

import json
import os
import re
import signal
import socket
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import processes
from prometheus_client.parser import text_string_to_metric_families
from servers import eventually
from serving import Settings, service_limits
from support import limits, open_store, service_tokens

from memwarden import MemwardenError, Unavailable
from memwarden.interfaces.http import supervisor
from memwarden.interfaces.monitoring import limits as monitoring_limits
from memwarden.interfaces.monitoring import logs
from memwarden.operations.admin.scheduler import Scheduler


def supervise(project, settings, is_quiet=False):
    """A file `broken` in the project lets as many more workers start as it has characters. A quiet service does
    nothing unasked.
    """

    def opened():
        if (broken := project / "broken").exists():
            if not (left := broken.read_text()):
                raise Unavailable("It is broken.")
            broken.write_text(left[1:])
        return open_store(project)

    os.dup2(os.open(project / "log", os.O_WRONLY | os.O_APPEND), 2)
    service_limits.RESTART_SECONDS, service_limits.SILENT_SECONDS, service_limits.STUCK_SECONDS = 0.1, 0.5, 3
    monitoring_limits.LOOK_SECONDS = 3_600 if is_quiet else 0.1
    if is_quiet:
        limits.HEARTBEAT_SECONDS = 3_600
        Scheduler.run_jobs = lambda scheduler, stop: None
    logs.use_json()
    try:
        supervisor.serve(opened, Settings(**{"port": 0, "workers": 2, "drain_seconds": 600} | settings))
    except MemwardenError as error:
        sys.exit(f"error: {error}")


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


class Running:
    def __init__(self, project, pid, closing):
        self.log, self.pid, self._closing = (project / "log").read_text, pid, closing
        self.url = eventually(lambda: re.search(r"Serving on (\S+)", self.log()))[1]
        self.port = httpx.URL(self.url).port
        closing.callback(
            lambda first: [os.kill(pid, signal.SIGKILL) for pid in first if is_running(pid)], self.workers()
        )

    def workers(self):
        return [int(pid) for pid in Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()]

    def client(self, token="none"):
        """It keeps one connection."""
        options = {"headers": {"Authorization": f"Bearer {token}"}, "trust_env": False, "verify": False, "timeout": 60}
        return self._closing.enter_context(httpx.Client(base_url=self.url, **options))

    def worker_of(self, client):
        port = client.get("/healthz").extensions["network_stream"].get_extra_info("client_addr")[1]
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        [name] = [f"socket:[{row[9]}]" for row in rows if row[1:3] == [f"0100007F:{p:04X}" for p in (self.port, port)]]
        for pid in self.workers():
            for file in Path(f"/proc/{pid}/fd").glob("*"):
                with suppress(OSError):
                    if str(file.readlink()) == name:
                        return pid
        raise AssertionError("No worker has the connection.")

    def on_each_worker(self, token="none"):
        found = {}
        eventually(lambda: found.setdefault(self.worker_of(client := self.client(token)), client) and len(found) == 2)
        return list(found.values())

    def refuses(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) != 0

    def begin_write(self, token, text):
        """Returns a function that sends the rest of it."""
        call = self._closing.enter_context(socket.create_connection(("127.0.0.1", self.port), timeout=60))
        body = json.dumps({"text": text, "subject": "dana"}).encode()
        head = f"POST /v1/memory/remember HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n"
        call.sendall(f"{head}Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n".encode())
        assert b"100 Continue" in call.recv(1000)
        return lambda: (call.sendall(body), call.recv(1000))[1]


@contextmanager
def supervised(project, is_quiet=False, **settings):
    (project / "log").write_text("")
    process = processes.start(supervise, project, settings, is_quiet)
    with ExitStack() as closing:
        closing.callback(process.kill)
        yield process, Running(project, process.pid, closing)


def tokens_for(project, *principals):
    with open_store(project) as store:
        return [service_tokens(store).create(principal, "P1D")[0] for principal in principals]


def scrape(client):
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
