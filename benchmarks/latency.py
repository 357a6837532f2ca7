"""Recalls a second from PostgreSQL at a distance: one thread, and eight threads on eight tenants or on one.

Usage: python benchmarks/latency.py [OTHER_SRC] [--milliseconds 0 2 20]

It starts a PostgreSQL server, so `initdb` must be on PATH, and a relay that delays each round trip. OTHER_SRC is the
folder src of another checkout, which takes turns with this one.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from store import WORDS_PER_QUERY, ReadyVectors, rows, sentences

from memwarden import Principal, Store
from memwarden.policy.load import POLICY_PATH, load_document

CHECKOUT = Path(__file__).resolve().parents[1]
THREADS, ENTRIES, SECONDS = 8, 1_000, 4


def new_project(folder: Path) -> None:
    init = [sys.executable, "-m", "memwarden", "init", "-C"]
    (template := folder / "template").mkdir()
    subprocess.run([*init, template, "--profile", "multi-tenant"], check=True, stdout=subprocess.DEVNULL)
    document = load_document(template / POLICY_PATH)
    document["storage"]["primary_store"]["kind"] = "postgres"
    (folder / POLICY_PATH).parent.mkdir()
    (folder / POLICY_PATH).write_text(json.dumps(document))
    subprocess.run([*init, folder], check=True, stdout=subprocess.DEVNULL)


def serve(folder: str) -> None:
    """Reads a number of threads and of tenants, and answers with the recalls a second."""
    new_project(Path(folder))
    queries = sentences(500, WORDS_PER_QUERY)
    with Store.open(folder, embedder=ReadyVectors()) as store, ThreadPoolExecutor(THREADS) as pool:
        handles = [store.memory(Principal("agent", roles=["runtime"], tenant=f"t{n}")) for n in range(THREADS)]
        for memory in handles:
            memory.remember_many(rows(ENTRIES, "one"))

        def recall_until(tenant: int, end: float) -> int:
            count = 0
            while time.monotonic() < end:
                handles[tenant].recall(queries[count % len(queries)], subject="one")
                count += 1
            return count

        def rate(threads: int, tenants: int, seconds: float) -> float:
            began = time.monotonic()
            counts = pool.map(lambda thread: recall_until(thread % tenants, began + seconds), range(threads))
            return sum(counts) / (time.monotonic() - began)

        print(rate(THREADS, THREADS, 2), flush=True)  # loads the indexes, and fills the pool of connections
        for line in sys.stdin:
            threads, tenants = json.loads(line)
            print(rate(threads, tenants, SECONDS), flush=True)


def answer(side: subprocess.Popen[str]) -> float:
    assert side.stdout
    return float(side.stdout.readline() or sys.exit("A store has failed."))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", nargs="*", type=Path)
    parser.add_argument("--milliseconds", nargs="+", type=float, default=[0, 2, 20])
    asked = parser.parse_args()
    sys.path.append(str(CHECKOUT / "tests"))
    import servers

    with ExitStack() as stack:
        server = stack.enter_context(closing(servers.Postgres("shared_buffers=256MB"))).create()
        relay, sides = stack.enter_context(closing(servers.Relay(server))), {}
        for number, source in enumerate((CHECKOUT / "src", *asked.other)):
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            variables = os.environ | {
                "PYTHONPATH": os.pathsep.join(map(str, (source, Path(__file__).parent))),
                "MEMWARDEN_HOME": f"{folder}/home",
                "MEMWARDEN_DATABASE_URL": relay.url(),
                "MEMWARDEN_DATABASE_SCHEMA": f"side{number}",
            }
            command = [sys.executable, "-c", "import latency, sys; latency.serve(sys.argv[1])", folder]
            side = subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            answer(sides.setdefault("the other" if number else "this", stack.enter_context(side)))
        print("| Latency | Checkout | One thread | Eight tenants | Ratio | Eight threads on one tenant |")
        for milliseconds in asked.milliseconds:
            relay.latency = milliseconds / 1000
            for name, side in sides.items():
                rates = []
                for load in (1, 1), (THREADS, THREADS), (THREADS, 1):
                    print(json.dumps(load), file=side.stdin, flush=True)
                    rates.append(answer(side))
                    relay.trips.clear()
                one, apart, together = rates
                print(
                    f"| {milliseconds:g} ms | {name} | {one:.0f} | {apart:.0f} | {apart / one:.1f} | {together:.0f} |"
                )
        relay.latency = 0


if __name__ == "__main__":
    main()
