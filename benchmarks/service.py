"""The HTTP service under load, with every recall's event synced and every request logged. Needs Linux.

Usage: python benchmarks/service.py [recalls | fairness | latency] [--beside OTHER/src] [--workers N ...] [--postgres]

recalls   Recalls a second over many connections, each to a random tenant, and the processor time that each takes.
fairness  One connection's recalls, alone and then beside another tenant's heavy calls.
latency   Eight tenants on a connection each against one, with PostgreSQL 20 ms away.

Each service has a new store. They take turns in short rounds, so that a change in the machine's load meets them all.
Embedding time is excluded unless --model is given. PostgreSQL is started here, from the programs on PATH. Exits with 1
if a target is missed.
"""

from __future__ import annotations

import argparse
import asyncio
import itertools
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import uvloop
from served import Served, cpu_seconds, peak_mib, postgres_server, relay_to
from store import WORDS_PER_ENTRY, WORDS_PER_QUERY, english_sentences, random, sentences

TIMES_THE_OTHER = 2.5
QUIET_SHARE = 1 / 3
EIGHT_TENANTS_TIMES_ONE = 6
LATENCY_SECONDS = 0.020
ROUND_SECONDS = 2
HEAVY_CONNECTIONS = 4


@dataclass
class Tally:
    milliseconds: list[float] = field(default_factory=list)
    failed: int = 0
    empty: int = 0
    seconds: float = 0
    service_cpu: float = 0
    database_cpu: float = 0

    @property
    def rate(self) -> float:
        return len(self.milliseconds) / self.seconds

    def percentile(self, share: float) -> float:
        return sorted(self.milliseconds)[int(share * len(self.milliseconds))]


class Connection(asyncio.Protocol):
    """Asks again as soon as it is answered. It parses little, since it shares the cores with the service."""

    def __init__(self, requests: Iterator[bytes], tally: Tally) -> None:
        self._requests, self._tally = requests, tally
        self.ended = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._ask()

    def _ask(self) -> None:
        self._asked, self._answer, self._began = next(self._requests, None), b"", time.perf_counter()
        if self._asked:
            self._transport.write(self._asked)
        else:
            self._transport.close()

    def data_received(self, data: bytes) -> None:
        answer = self._answer = self._answer + data
        body, length = answer.find(b"\r\n\r\n") + 4, answer.find(b"content-length: ") + 16
        if body > 4 and len(answer) == body + int(answer[length : answer.find(b"\r", length)]):
            self._tally.milliseconds.append(1000 * (time.perf_counter() - self._began))
            is_whole = b'"degraded_reasons":[]' in answer[-200:]
            self._tally.empty += b'"hits":[]' in answer[body : body + 100]
            is_recall = self._asked.startswith(b"POST /v1/memory/recall")
            self._tally.failed += not answer.startswith(b"HTTP/1.1 200") or (is_recall and not is_whole)
            self._ask()

    def connection_lost(self, error: Exception | None) -> None:
        self._tally.failed += bool(self._asked)
        self.ended.set_result(None)


async def load(port: int, each: list[Iterator[bytes]], tally: Tally) -> Tally:
    """A connection for each iterator, until they run out."""
    loop, began = asyncio.get_running_loop(), time.perf_counter()
    made = [await loop.create_connection(lambda own=own: Connection(own, tally), "127.0.0.1", port) for own in each]
    await asyncio.gather(*(connection.ended for _, connection in made))
    tally.seconds += time.perf_counter() - began
    return tally


def request(token: str, method: str, **arguments: object) -> bytes:
    body = json.dumps(arguments)
    head = f"POST /v1/memory/{method} HTTP/1.1\r\nHost: benchmark\r\nAuthorization: Bearer {token}\r\n"
    return f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def recalls_of(tokens: list[str], asked: argparse.Namespace) -> Iterator[bytes]:
    queries = (english_sentences if asked.model else sentences)(max(500, 10 * len(tokens)), WORDS_PER_QUERY)
    made = [
        request(token, "recall", query=text, subject="one") for token, text in zip(itertools.cycle(tokens), queries)
    ]
    return itertools.cycle([made[place] for place in random.permutation(len(made))])


def lasting(seconds: float, requests: Iterator[bytes]) -> Iterator[bytes]:
    ends = time.perf_counter() + seconds
    return itertools.takewhile(lambda _: time.perf_counter() < ends, requests)


def warm(service: Served, tokens: list[str]) -> None:
    """Every worker loads every tenant's index. Connections that are open together go to different workers."""
    first = [request(token, "recall", query=sentences(1, 1)[0], subject="one") for token in tokens] * 2
    uvloop.run(load(service.port, [iter(first) for _ in range(service.workers)], Tally()))


def table(services: list[Served], rows: dict[str, list[str]]) -> None:
    print(f"| | {' | '.join(service.title for service in services)} |\n|---|{'---|' * len(services)}")
    for title, cells in rows.items():
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


def recalls(services: list[Served], asked: argparse.Namespace, database: int | None) -> bool:
    tallies, requests = [Tally() for _ in services], [recalls_of(service.tokens, asked) for service in services]
    for service in services:
        warm(service, service.tokens)
    for _ in range(max(1, asked.seconds // ROUND_SECONDS)):
        for service, tally, own in zip(services, tallies, requests, strict=True):
            before = cpu_seconds(service.pid), cpu_seconds(database)
            uvloop.run(load(service.port, [lasting(ROUND_SECONDS, own)] * asked.connections, tally))
            tally.service_cpu += cpu_seconds(service.pid) - before[0]
            tally.database_cpu += cpu_seconds(database) - before[1]
    rows = {
        "Recalls a second": [f"{own.rate:,.0f}" for own in tallies],
        "Times the first column": [f"{own.rate / tallies[0].rate:.2f}" for own in tallies],
        "Median, ms": [f"{own.percentile(0.5):.0f}" for own in tallies],
        "99th percentile, ms": [f"{own.percentile(0.99):.0f}" for own in tallies],
        "The service's processor time for each, ms": [
            f"{1000 * own.service_cpu / len(own.milliseconds):.2f}" for own in tallies
        ],
        "The database server's, ms": [f"{1000 * own.database_cpu / len(own.milliseconds):.2f}" for own in tallies],
        "Peak memory, summed over its processes, MiB": [f"{peak_mib(service.pid):,.0f}" for service in services],
        "Failed or degraded": [str(own.failed) for own in tallies],
        "Without a hit": [f"{own.empty / len(own.milliseconds):.1%}" for own in tallies],
    }
    table(services, rows)
    is_fast = not asked.beside or max(own.rate for own in tallies) >= TIMES_THE_OTHER * tallies[0].rate
    return is_fast and not any(own.failed for own in tallies)


def heavy_calls(token: str, asked: argparse.Namespace) -> dict[str, tuple[int, Iterator[bytes]]]:
    """By title: how many connections send them, and the requests."""
    made_up = english_sentences if asked.model else sentences
    texts = [". ".join(made_up(7_000, WORDS_PER_ENTRY))[:1_000_000] for _ in range(HEAVY_CONNECTIONS)]
    rows = [{"text": text, "subject": "two"} for text in made_up(1_000, WORDS_PER_ENTRY)]
    large = itertools.cycle([request(token, "remember", text=text, subject="two") for text in texts])
    return {
        "four 1 MB writes": (HEAVY_CONNECTIONS, large),
        "four batches of 1,000": (HEAVY_CONNECTIONS, itertools.repeat(request(token, "remember_many", rows=rows))),
        "32 connections of recalls": (32, recalls_of([token], asked)),
    }


def fairness(services: list[Served], asked: argparse.Namespace, database: int | None) -> bool:
    async def both(port: int, quiet: Iterator[bytes], heavy: list[Iterator[bytes]]) -> list[Tally]:
        return await asyncio.gather(load(port, heavy, Tally()), load(port, [quiet], Tally()))

    rows: dict[str, list[str]] = {}
    met, seconds = True, max(1, asked.seconds // 4)
    for service in services:
        warm(service, service.tokens[:2])
        quiet = recalls_of(service.tokens[:1], asked)
        for title, (connections, requests) in heavy_calls(service.tokens[1], asked).items():
            alone = uvloop.run(load(service.port, [lasting(seconds / 2, quiet)], Tally()))
            heavy, beside = uvloop.run(
                both(service.port, lasting(seconds, quiet), [lasting(seconds, requests)] * connections)
            )
            uvloop.run(load(service.port, [lasting(seconds / 2, quiet)], alone))
            share, failed = beside.rate / alone.rate, alone.failed + beside.failed + heavy.failed
            is_heavy = connections == HEAVY_CONNECTIONS  # it is the rate limit that bounds a flood of light calls
            met &= service.is_other or ((share >= QUIET_SHARE or not is_heavy) and not failed)
            cells = {
                f"Recalls a second: alone, and beside {title}": f"{alone.rate:,.0f}, {beside.rate:,.0f} ({share:.0%})",
                f"The slowest beside {title}, ms": f"{max(beside.milliseconds):,.0f}",
                f"Calls a second of {title}, and failures": f"{heavy.rate:,.1f}, {failed}",
            }
            for name, cell in cells.items():
                rows.setdefault(name, []).append(cell)
    table(services, rows)
    return met


def latency(services: list[Served], asked: argparse.Namespace, database: int | None) -> bool:
    pairs = [(Tally(), Tally()) for _ in services]
    for service, (one, eight) in zip(services, pairs, strict=True):
        each = [recalls_of([token], asked) for token in service.tokens[:8]]
        warm(service, service.tokens[:8])
        uvloop.run(load(service.port, [lasting(ROUND_SECONDS, own) for own in each], Tally()))  # the pools fill
        service.relay.latency = LATENCY_SECONDS
        for _ in range(max(1, asked.seconds // ROUND_SECONDS // 2)):
            uvloop.run(load(service.port, [lasting(ROUND_SECONDS, each[0])], one))
            uvloop.run(load(service.port, [lasting(ROUND_SECONDS, own) for own in each], eight))
    rows = {
        "Recalls a second of one tenant": [f"{one.rate:.1f}" for one, _ in pairs],
        "Of eight": [f"{eight.rate:.1f}" for _, eight in pairs],
        "Ratio": [f"{eight.rate / one.rate:.1f}" for one, eight in pairs],
        "Failed or degraded": [str(one.failed + eight.failed) for one, eight in pairs],
    }
    table(services, rows)
    return all(
        service.is_other or (eight.rate >= EIGHT_TENANTS_TIMES_ONE * one.rate and not one.failed + eight.failed)
        for service, (one, eight) in zip(services, pairs, strict=True)
    )


def main() -> None:
    measures = {"recalls": recalls, "fairness": fairness, "latency": latency}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", nargs="?", choices=measures, default="recalls")
    parser.add_argument("--beside", type=Path, help="the folder src of another checkout, which gets one process")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2], help="a service for each number")
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--model", action="store_true", help="embed with the default model")
    for name, default in {"tenants": 1_000, "entries": 100, "connections": 32, "seconds": 20}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    asked = parser.parse_args()
    if asked.beside and not (asked.beside / "memwarden" / "__init__.py").is_file():
        parser.error(f"{asked.beside} has no package memwarden. Give the folder src of a checkout.")
    tenants = {"fairness": 2, "latency": 8}.get(asked.measure, asked.tenants)
    with ExitStack() as stack:
        server = stack.enter_context(postgres_server()) if asked.postgres or asked.measure == "latency" else None
        services = []
        for source, workers in [(asked.beside, 1)] * bool(asked.beside) + [(None, count) for count in asked.workers]:
            # In the working folder: the temporary one may be in memory, where a sync costs nothing.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".benchmark-", dir=Path.cwd())))
            relay = stack.enter_context(relay_to(server)) if asked.measure == "latency" else None
            services.append(stack.enter_context(Served(source, folder, workers, server, relay)))
            services[-1].start(tenants, asked.entries, asked.model)
        for service in services:
            service.await_ready()
        print(f"{tenants:,} tenants of {asked.entries:,} entries on {'PostgreSQL' if server else 'SQLite'},", end=" ")
        print(f"{len(os.sched_getaffinity(0))} cores\n", flush=True)
        met = measures[asked.measure](services, asked, server.process.pid if server else None)
    sys.exit(0 if met else "A target was missed.")


if __name__ == "__main__":
    main()
