"""Services for service.py to measure: each is a checkout's own process, with a new store."""

from __future__ import annotations

import functools
import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from store import WORDS_PER_ENTRY, ReadyVectors, english_sentences, rows

from memwarden import Principal, Store

CHECKOUT = Path(__file__).resolve().parents[1]


def _test_servers() -> Any:
    sys.path.append(str(CHECKOUT / "tests"))
    import servers

    servers.quick_disk = lambda: None  # a commit has to reach a disk
    return servers


@contextmanager
def postgres_server() -> Iterator[Any]:
    with closing(_test_servers().Postgres("shared_buffers=512MB", "autovacuum=on")) as server:
        yield server.create()


def relay_to(server: Any) -> Any:
    return closing(_test_servers().Relay(server))


def _family(pid: int | None) -> Iterator[Path]:
    if pid:
        yield Path(f"/proc/{pid}")
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            yield Path(f"/proc/{child}")


def cpu_seconds(pid: int | None) -> float:
    """Of a process and its children, whether they are running or have ended."""
    ticks = 0
    for process in _family(pid):
        with suppress(FileNotFoundError, ProcessLookupError):  # its parent now has its time
            ticks += sum(map(int, (process / "stat").read_text().rpartition(") ")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    return sum(int(re.findall(r"VmHWM:\s*(\d+)", (own / "status").read_text())[0]) for own in _family(pid)) / 1024


def _fill(folder: Path, tenants: int, entries: int, embedder: object) -> list[str]:
    """Returns a token for each tenant."""
    from memwarden.model.times import system_clock
    from memwarden.policy.load import POLICY_PATH
    from memwarden.policy.templates import render

    try:
        from memwarden.operations.admin.init import initialise
        from memwarden.operations.admin.tokens import Tokens
    except ModuleNotFoundError:  # the first release
        from memwarden.api.setup import initialise
        from memwarden.api.tokens import Tokens
    policy = render("multi-tenant", name="benchmark", now=system_clock())
    if os.environ.get("MEMWARDEN_DATABASE_URL"):
        policy = policy.replace("kind: sqlite", "kind: postgres")
    (folder / POLICY_PATH).parent.mkdir()
    (folder / POLICY_PATH).write_text(policy)
    if refusal := initialise(folder, None).why_no_store:
        sys.exit(refusal)
    agents = [Principal("benchmark", roles=["runtime"], tenant=f"tenant-{number}") for number in range(tenants)]
    with Store.open(folder, embedder=embedder) as store:
        for agent in agents:
            own = list(rows(entries, "one"))
            if embedder is None:
                own = [
                    row | {"text": text}
                    for row, text in zip(own, english_sentences(entries, WORDS_PER_ENTRY), strict=True)
                ]
            store.memory(agent).remember_many(own)
        tokens = Tokens(getattr(store, "_runtime", None) or store._core, Principal("benchmark", roles=["operator"]))
        return [tokens.create(agent, "P1D")[0] for agent in agents]


def _serve(folder: Path, port: int, workers: int, embedder: object) -> None:
    from memwarden.interfaces.http.server import serve
    from memwarden.interfaces.http.service import Settings
    from memwarden.interfaces.monitoring import logs

    logs.use_json()
    open_store = functools.partial(Store.open, folder, embedder=embedder)
    settings = {"port": port, "rate_limit": 1e6}  # it is counted, and refuses nobody
    if workers == 1:  # as a checkout without workers can
        with open_store() as store:
            serve(store, Settings(**settings))
    else:
        from memwarden.interfaces.http import supervisor

        supervisor.serve(open_store, Settings(**settings, workers=workers))


class Served:
    def __init__(self, source: Path | None, folder: Path, workers: int, server: Any, relay: Any) -> None:
        self.is_other, self.workers, self.relay, self._folder = source is not None, workers, relay, folder
        self.title = "The other checkout" if source else f"{workers} worker{'s' * (workers > 1)}"
        self._variables = {name: value for name, value in os.environ.items() if name != "MEMWARDEN_DATABASE_URL"}
        self._variables["MEMWARDEN_HOME"] = str(folder / "home")
        self._variables["PYTHONPATH"] = str(source.absolute() if source else CHECKOUT / "src")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        if server:
            server.sql(f"CREATE DATABASE service_{self.port} OWNER memwarden", database="postgres")
            url = f"postgresql://memwarden@127.0.0.1:{(relay or server).port}/service_{self.port}?sslmode=disable"
            self._variables["MEMWARDEN_DATABASE_URL"] = url

    def start(self, tenants: int, entries: int, model: bool) -> None:
        asked = json.dumps([str(self._folder), self.port, self.workers, tenants, entries, model])
        with (self._folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, __file__, asked], env=self._variables, stdout=subprocess.PIPE, stderr=log
            )
        self.pid = self._process.pid

    def await_ready(self) -> None:
        self.tokens = self._process.stdout.readline().decode().split()
        while self._process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.1)
        sys.exit(f"{self.title} did not start:\n{(self._folder / 'log').read_text()}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        with self._process:
            self._process.terminate()


if __name__ == "__main__":
    place, port, workers, tenants, entries, model = json.loads(sys.argv[1])
    vectors = None if model else ReadyVectors()
    if not (filler := os.fork()):  # so that the service begins with nothing warm
        print(*_fill(Path(place), tenants, entries, vectors), flush=True)
        os._exit(0)
    if os.waitpid(filler, 0)[1] == 0:
        _serve(Path(place), port, workers, vectors)
