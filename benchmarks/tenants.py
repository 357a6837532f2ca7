"""Whether costs grow with other tenants, and with what was erased or restricted before.

Usage: python benchmarks/tenants.py [OTHER_SRC]

It starts a PostgreSQL server, so `initdb` must be on PATH. OTHER_SRC is the folder src of another checkout, whose
figures are printed beside these.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from store import ReadyVectors

from memwarden import Principal, Store
from memwarden.model import limits
from memwarden.operations.admin.init import initialise
from memwarden.operations.admin.scheduler import Scheduler
from memwarden.policy.load import POLICY_PATH, load_document

CHECKOUT = Path(__file__).resolve().parents[1]
TENANTS = 9, 209
ERASURES, RESTRICTIONS = 500, 2_000
SAMPLES = 21
OPERATOR = Principal("operator", roles=["operator"])
VECTORS = ReadyVectors()
RUN_JOBS = Scheduler.run_jobs


def new_project(folder: Path, kind: str) -> Path:
    (template := folder / "template").mkdir(parents=True)
    initialise(template, "multi-tenant")
    document = load_document(template / POLICY_PATH)
    document["storage"]["primary_store"]["kind"] = kind
    (folder / POLICY_PATH).parent.mkdir()
    (folder / POLICY_PATH).write_text(json.dumps(document))
    initialise(folder, None)
    return folder


def remember(store: Store, tenant: str, subject: str) -> str:
    return store.memory(Principal("agent", roles=["runtime"], tenant=tenant)).remember("Likes tea.", subject=subject).id


def officer(tenant: str) -> Principal:
    return Principal("officer", roles=["privacy-officer"], tenant=tenant)


def round_trips(project: Path, trips: list[bytes], tenants: int) -> dict[str, int]:
    found = {}

    def count(name: str, call: Callable[[], object]) -> object:
        start, result = len(trips), call()
        found[f"{name}, round trips"] = len(trips) - start
        return result

    def write_to_each() -> None:
        for number in range(tenants):
            remember(store, f"t{number}", "dana")

    with Store.open(project, embedder=VECTORS) as store:
        write_to_each()
        store.maintenance(OPERATOR).rotate_keys()
        RUN_JOBS(store._runtime.scheduler, bool)
    with count("Opening", lambda: Store.open(project, embedder=VECTORS)) as store:
        write_to_each()
        count("A heartbeat after a write to each tenant", store._runtime.scheduler.heartbeat)
        count("Status", store.maintenance(OPERATOR).status)
        remember(store, "t0", "ilka")
        store.privacy(officer("t0")).erase("ilka", reason="Asked.")
        assert count("The sweep after one erasure", store.maintenance(OPERATOR).sweep)["rotations"] == 1
        write_to_each()
        count("Closing after a write to each tenant", store.close)
    return found


def milliseconds(call: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    call(*arguments, reason="Asked.")
    return 1000 * (time.process_time() - start)


def erasure(store: Store) -> float:
    remember(store, "acme", subject := os.urandom(8).hex())
    return milliseconds(store.privacy(officer("acme")).erase, subject)


def forget(store: Store) -> float:
    memory = store.memory(Principal("agent", roles=["runtime"], tenant="acme"))
    return milliseconds(memory.forget, remember(store, "acme", "dana"))


def restriction(store: Store) -> float:
    return milliseconds(store.privacy(officer("globex")).restrict, os.urandom(8).hex())


def after_history(
    folder: Path, timed: Callable[[Store], float], past: Callable[[Store], float], count: int
) -> list[float]:
    """The medians in a new store and in one with that past, which take turns."""
    projects = (new_project(folder / name, "sqlite") for name in ("new", "old"))
    with Store.open(next(projects), embedder=VECTORS) as new, Store.open(next(projects), embedder=VECTORS) as old:
        for _ in range(count):
            past(old)
        pairs = [(timed(new), timed(old)) for _ in range(SAMPLES)]
    return [round(statistics.median(own), 1) for own in zip(*pairs, strict=True)]


def measure(folder: Path) -> Iterator[tuple[str, object]]:
    sys.path.append(str(CHECKOUT / "tests"))
    import servers

    os.environ["MEMWARDEN_HOME"] = str(folder / "home")
    Scheduler.run_jobs, limits.HEARTBEAT_SECONDS = lambda scheduler, stop: None, 3_600  # nothing runs unasked
    with closing(servers.Postgres()) as server, closing(servers.Relay(server.create())) as relay:
        os.environ["MEMWARDEN_DATABASE_URL"] = relay.url()
        project = new_project(folder / "served", "postgres")
        few, many = (round_trips(project, relay.trips, tenants) for tenants in TENANTS)
    del os.environ["MEMWARDEN_DATABASE_URL"]
    yield "On PostgreSQL, with this many tenants", TENANTS
    yield from ((name, (few[name], many[name])) for name in few)
    yield "On SQLite, in ms of processor time", ("new", "after")
    yield f"An erasure, after {ERASURES} others", after_history(folder / "a", erasure, erasure, ERASURES)
    name = f"A forget, after {RESTRICTIONS:,} restrictions in another tenant"
    yield name, after_history(folder / "b", forget, restriction, RESTRICTIONS)


def figures_of(source: Path) -> dict[str, list[object]]:
    variables = os.environ | {"PYTHONPATH": str(source)}
    return json.loads(subprocess.check_output([sys.executable, __file__, "--measure"], env=variables))


def main() -> None:
    if sys.argv[1:] == ["--measure"]:
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps(dict(measure(Path(folder)))))
        return
    sides = [figures_of(source) for source in (CHECKOUT / "src", *map(Path, sys.argv[1:]))]
    print(f"{'':56}{'this checkout':>18}{'the other' * (len(sides) > 1):>18}")
    for name in sides[0]:
        print(f"{name:56}" + "".join(f"{figure:>9}" for side in sides for figure in side[name]))


if __name__ == "__main__":
    main()
