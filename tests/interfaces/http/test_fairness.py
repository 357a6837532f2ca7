"""Who runs when. Each test sets the limits so far apart that the machine's speed cannot matter."""

import asyncio
import string
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from servers import eventually
from serving import Service, service_limits, serving
from support import AGENT, agent, open_store

from memwarden.interfaces.http import cpu_gate
from memwarden.interfaces.http.cpu_gate import CpuGate, Gathering, Job
from memwarden.interfaces.http.heavy_calls import Demand, HeavyCalls
from memwarden.interfaces.http.service import token_in
from memwarden.model import pacing

NEVER = 600  # seconds
RECALL = {"query": "tea", "subject": "dana"}


@pytest.fixture
def limit(monkeypatch):
    return lambda **values: [monkeypatch.setattr(service_limits, name, value) for name, value in values.items()]


class Gate:
    """With an event loop of its own."""

    def __init__(self, demand=None):
        self._gate, self._loop = CpuGate(HeavyCalls(demand or Demand.of(1))), asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *failure):
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._gate.close()

    def start(self, caller, work, is_heavy=False):
        """Returns once the call is queued, with a future of its job."""

        async def run():
            job = Job(self._gate, caller, work, is_heavy=is_heavy)
            outcome = job.start()
            queued.set()
            await outcome
            return job

        queued = threading.Event()
        future = asyncio.run_coroutine_threadsafe(run(), self._loop)
        assert queued.wait(60)
        return future

    def hold(self, caller, announce=pacing.before_waiting, is_heavy=False):
        """Begins a call, and returns a function that ends it."""
        began, released = threading.Event(), threading.Event()
        future = self.start(caller, lambda: (announce(), began.set(), released.wait(60)), is_heavy)
        assert began.wait(60)
        return lambda: (released.set(), future.result(60))


@pytest.fixture
def gate():
    with Gate() as running:
        yield running


def compute(seconds):
    ends = time.thread_time() + seconds
    while time.thread_time() < ends:
        pass


def stays_undone(future):
    with pytest.raises(TimeoutError):
        future.result(0.2)


@pytest.mark.parametrize(
    ("announce", "turn_seconds", "overlap"),
    [(pacing.before_waiting, NEVER, True), (lambda: None, 0.005, True), (lambda: None, NEVER, False)],
    ids=["they say that they wait", "they last", "neither"],
)
def test_calls_run_side_by_side_only_if_they_wait_or_last(gate, limit, announce, turn_seconds, overlap):
    limit(TURN_SECONDS=turn_seconds)
    together = threading.Barrier(3, timeout=60 if overlap else 0.2)
    calls = [gate.start("one", lambda: (announce(), together.wait())) for _ in range(3)]
    assert [isinstance(call.exception(60), threading.BrokenBarrierError) for call in calls] == [not overlap] * 3


def test_callers_take_turns_however_many_calls_each_has_queued(gate, limit):
    limit(TURN_SECONDS=NEVER)
    end_first, order = gate.hold("first", announce=lambda: None), []
    calls = [gate.start(caller, lambda caller=caller: order.append(caller)) for caller in "aaaabbc"]
    end_first()
    assert all(call.result(60) for call in calls)
    assert "".join(order) == "abcabaa"


def test_one_caller_cannot_take_every_thread(gate):
    ends = [gate.hold("greedy") for _ in range(service_limits.CALLER_THREADS)]
    further = gate.start("greedy", list)
    assert gate.start("quiet", list).result(60)
    stays_undone(further)
    ends.pop()()
    assert further.result(60)
    for end in ends:
        end()


def test_whatever_a_call_raises_reaches_its_caller_and_ends_its_turn(gate, limit):
    limit(TURN_SECONDS=NEVER)
    assert isinstance(gate.start("one", lambda: next(iter(()))).exception(60), RuntimeError)
    assert isinstance(gate.start("one", lambda: 1 / 0).exception(60), ZeroDivisionError)


def heavy_work():
    for _ in range(4):
        compute(0.006)
        pacing.give_way()


@pytest.mark.parametrize("is_large", [True, False], ids=["large", "slow"])
@pytest.mark.parametrize("in_another_worker", [False, True])
def test_a_heavy_call_rests_only_while_there_are_light_ones(limit, is_large, in_another_worker):
    limit(HEAVY_SHARE=1e-6, LIGHT_CALL_SECONDS=NEVER, CALL_SECONDS=0.01)
    with Gate(demand := Demand.of(2)) as gate, Gate(demand._replace(worker=1)) as other:
        assert gate.start("heavy", heavy_work, is_large).result(60)
        end_light = (other if in_another_worker else gate).hold("quiet")
        heavy = gate.start("heavy", heavy_work, is_large)
        stays_undone(heavy)
        end_light()
        assert heavy.result(60)


def test_light_calls_cannot_starve_a_heavy_one(gate, limit):
    limit(LIGHT_CALL_SECONDS=NEVER)
    end_light, began = gate.hold("quiet"), time.monotonic()
    assert gate.start("heavy", heavy_work, is_heavy=True).result(60)
    assert time.monotonic() - began >= 0.024 / service_limits.HEAVY_SHARE  # a slow machine only adds to it
    end_light()


def test_workers_divide_the_share_of_heavy_calls(limit):
    limit(LIGHT_CALL_SECONDS=NEVER)
    with Gate(demand := Demand.of(2)) as gate, Gate(demand._replace(worker=1)) as other:
        ends = [gate.hold("quiet"), *(other.hold(caller, is_heavy=True) for caller in "abc")]
        began = time.monotonic()
        assert gate.start("heavy", heavy_work, is_heavy=True).result(60)
        assert time.monotonic() - began >= 4 * 0.024 / service_limits.HEAVY_SHARE
        for end in ends:
            end()


def test_heavy_calls_compute_one_at_a_time_and_a_short_one_does_not_wait_for_a_long_one(gate, limit):
    limit(HEAVY_TURN_SECONDS=NEVER, TURN_SECONDS=NEVER)
    stop, computing, most = threading.Event(), [], set()

    def work(steps):
        while next(steps, None) and not stop.is_set():
            computing.append(None)
            time.sleep(0.002)  # which lets any other thread run
            most.add(len(computing))
            computing.pop()
            pacing.give_way()

    endless = [gate.start("long", lambda: work(iter(object, None)), is_heavy=True) for _ in range(3)]
    try:
        assert gate.start("short", lambda: work(iter("0123456789")), is_heavy=True).result(60)
    finally:
        stop.set()
    assert all(call.result(60) for call in endless)
    assert most == {1}


@pytest.mark.both_databases
def test_a_shared_commit_is_charged_to_the_call_whose_work_it_is(gate, store):
    database, began, queued = store._runtime.storage.database, threading.Event(), threading.Event()
    first = gate.start("first", lambda: database.write(lambda connection: (began.set(), queued.wait(60))))
    assert began.wait(60)
    calls = [
        gate.start(name, lambda seconds=seconds: database.write(lambda connection: compute(seconds)))
        for name, seconds in {"cheap": 0, "costly": 0.3, "free": 0}.items()
    ]
    eventually(lambda: len(database._lane("").jobs) == 3)
    queued.set()
    assert [call.result(60).seconds >= 0.3 for call in (first, *calls)] == [False, False, True, False]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("queued", "waits"), [("aaaaa", []), ("abc", [0.003]), (string.ascii_letters, [0.012])])
def test_a_commit_waits_for_queued_callers_but_not_for_the_backlog_of_one(
    gate, store, limit, monkeypatch, queued, waits
):
    limit(TURN_SECONDS=NEVER)
    database, slept = store._runtime.storage.database, []
    monkeypatch.setattr(database, "turnstile", Gathering(gate._gate, nullcontext()))
    monkeypatch.setattr(cpu_gate, "time", SimpleNamespace(**vars(time) | {"sleep": slept.append}))
    end_first = gate.hold("first", announce=lambda: None)
    calls = [gate.start(caller, list) for caller in queued]
    database.write(lambda connection: None)
    end_first()
    assert all(call.result(60) for call in calls)
    assert set(slept) == set(waits)


@pytest.mark.parametrize("costly", ["large", "slow", "slow over MCP"])
def test_a_costly_call_counts_as_many_towards_its_own_principal_s_rate(store, embedder, limit, costly):
    limit(BURST_SECONDS=10_000, CALL_SECONDS=NEVER)  # ten calls, and then one in 1,000 seconds
    with serving(store, rate_limit=0.001) as served:
        greedy, quiet = served.http(agent(id="greedy")), served.http(AGENT)
        assert [greedy.post("/v1/memory/recall", json=RECALL).status_code for _ in range(3)] == [200] * 3
        if costly == "large":
            text = "Tea. " * (12 * service_limits.CALL_BYTES // 5)
            greedy.post("/v1/memory/remember", json={"text": text, "subject": "greedy"}).raise_for_status()
        else:
            limit(CALL_SECONDS=0.01)
            embedder.before = lambda: compute(0.12)
            call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
            call["params"] = {"name": "recall", "arguments": RECALL}
            path, body = ("/mcp", call) if "MCP" in costly else ("/v1/memory/recall", RECALL)
            greedy.post(path, json=body, headers={"Accept": "application/json"}).raise_for_status()
        refused = greedy.post("/v1/memory/recall", json=RECALL)
        assert refused.status_code == 429
        assert int(refused.headers["Retry-After"]) > 5_000
        assert quiet.post("/v1/memory/recall", json=RECALL).status_code == 200


def test_large_calls_wait_outside_and_leave_the_threads_to_others(store):
    service, released, began = Service(store), threading.Event(), threading.Semaphore(0)

    def large():
        pacing.before_waiting()
        began.release()
        released.wait(60)

    async def calls():
        flood = asyncio.gather(*(service.run(large, body_bytes=2**20) for _ in range(100)))
        for _ in range(service_limits.LARGE_CALLS):
            assert await asyncio.to_thread(began.acquire, timeout=60)
        assert await service.run(began.acquire, True, 0.2) is False
        released.set()
        await flood

    asyncio.run(calls())
    service.close()


def test_a_large_call_does_not_wait_for_the_backlog_of_another_token(store):
    service, may_end, order = Service(store), threading.Semaphore(0), []

    def large(token):
        order.append(token)
        pacing.before_waiting()
        may_end.acquire(timeout=60)

    async def call(token):
        token_in(f"Bearer {token}")
        await service.run(large, token, body_bytes=2**20)

    async def calls():
        every = asyncio.gather(*map(call, ["greedy"] * 40 + ["quiet"]))
        for begun in range(service_limits.LARGE_CALLS, 41):
            await asyncio.to_thread(eventually, lambda begun=begun: len(order) == begun)
            may_end.release()
            if "quiet" in order:
                break
        may_end.release(41)
        await every

    asyncio.run(calls())
    service.close()
    assert order.index("quiet") == service_limits.LARGE_CALLS


@pytest.mark.parametrize("heavy", ["a large write", "a first load"])
def test_heavy_requests_give_way_to_a_recall_that_is_under_way(project, embedder, limit, heavy):
    with open_store(project, embedder=embedder) as store, serving(store) as served, ThreadPoolExecutor() as threads:
        store.memory(AGENT).remember_many(
            [{"text": f"Note {n}.", "subject": "many"} for n in range(3_000)], defer_embedding=True
        )
        quiet, loud = served.http(AGENT), served.http(agent(id="loud"))
        quiet.post("/v1/memory/recall", json=RECALL).raise_for_status()
        limit(HEAVY_SHARE=1e-6, LIGHT_CALL_SECONDS=NEVER, CALL_SECONDS=NEVER, SLICE_SECONDS=0)
        began, released = threading.Event(), threading.Event()
        embedder.before = lambda: began.is_set() or (began.set(), released.wait(60))
        light = threads.submit(quiet.post, "/v1/memory/recall", json=RECALL)
        assert began.wait(60)
        if heavy == "a large write":
            slow = threads.submit(loud.post, "/v1/memory/remember", json={"text": "Tea. " * 20_000, "subject": "eve"})
        else:
            limit(CALL_SECONDS=0.005)
            slow = threads.submit(loud.post, "/v1/memory/recall", json={"query": "note", "subject": "many"})
        with pytest.raises(TimeoutError):
            slow.result(1.5)
        limit(CALL_SECONDS=NEVER)
        released.set()
        assert (light.result(60).status_code, slow.result(60).status_code) == (200, 200)


class Steps:
    """A pacer that counts the function calls between the places where work gives way. Nothing in a commit counts."""

    adjustment = 0

    def __init__(self):
        self.lengths = [0]

    def give_way(self):
        self.lengths.append(0)

    before_waiting = before_committing = give_way

    def count(self, frame, event, argument):
        self.lengths[-1] += pacing.pacer.get() is self


PROSE = " ".join(
    f"On {n % 28 + 1} May we must call 415 555 {n:04} about the internationalisation." for n in range(1_500)
)


@pytest.mark.parametrize("work", ["a large write", "a batch", "a first load", "an export"])
def test_long_work_gives_way_all_along(store, memory, privacy, work):
    rows = [{"text": f"Note {n} is about tea.", "subject": "dana"} for n in range(10_000 if "load" in work else 2_000)]
    memory.remember(PROSE[:200], subject="eve")  # what is made once is not the call's work
    if work in ("a first load", "an export"):
        memory.remember_many(rows, defer_embedding=True)
    call = {
        "a large write": lambda: memory.remember_many([{"text": PROSE, "subject": "dana"}], defer_embedding=True),
        "a batch": lambda: memory.remember_many(rows, defer_embedding=True),
        "a first load": lambda: memory.recall("tea", subject="dana"),
        "an export": lambda: privacy.export("dana"),
    }[work]
    token = pacing.pacer.set(steps := Steps())
    sys.setprofile(steps.count)
    try:
        call()
    finally:
        sys.setprofile(None)
        pacing.pacer.reset(token)
    assert max(steps.lengths) < sum(steps.lengths) / 4
