"""Ctrl-C, `close` during a call, and a store that nobody closes."""

import dis
import gc
import itertools
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from support import AGENT, AUDITOR, OFFICER, OPERATOR, Clock, Words, open_store, texts

from memwarden import NotFound, Unavailable
from memwarden.storage.locks import forks

# Python drops an interrupt that arrives in a finaliser, and pytest reports that.
pytestmark = [pytest.mark.both_databases, pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")]
LOCKING = ("locks.py", "sqlite.py", "database.py", "transaction.py", "cache.py", "contextlib.py", "active_policy.py")


def interrupted(call, point, files):
    """Raises at the nth of the places where Python runs signal handlers: a function's start, a call's end, a loop's."""
    points = itertools.count()

    def strike(frame):
        if frame.f_code.co_filename.endswith(files) and next(points) == point:
            sys.setprofile(None)
            sys.settrace(None)
            raise KeyboardInterrupt

    def profile(frame, event, _):
        if event == "c_return" or (event == "call" and frame.f_code.co_code[frame.f_lasti] == dis.opmap["RESUME"]):
            strike(frame)

    def trace(frame, event, _):
        frame.f_trace_opcodes = True
        if event == "opcode" and frame.f_code.co_code[frame.f_lasti] == dis.opmap["JUMP_BACKWARD"]:
            strike(frame)
        return trace if frame.f_code.co_filename.endswith(files) else None

    earlier = sys.gettrace()
    try:
        sys.settrace(trace)
        sys.setprofile(profile)
        call()
    except KeyboardInterrupt as interrupt:
        return interrupt
    finally:
        sys.setprofile(None)
        sys.settrace(earlier)
    return next(points) > point  # it fell into a finaliser


def promptly(work):
    """On another thread, so that a lock which is still held fails the test and does not hang it."""
    results = []
    thread = threading.Thread(target=lambda: results.append(work()), daemon=True)
    thread.start()
    thread.join(20)
    assert results, "a later call hung or failed"
    return results[0]


def refused(memory):
    with suppress(NotFound):
        memory.get("nothing")


CALLS = {
    "remember": lambda memory, subject, entry: memory.remember("Coffee.", subject=subject),
    "recall": lambda memory, subject, entry: memory.recall("tea", subject=subject),
    "forget": lambda memory, subject, entry: memory.forget(entry.id, reason="asked"),
    "list": lambda memory, subject, entry: list(memory.list(subject=subject)),
    "refusal": lambda memory, subject, entry: refused(memory),
}


@pytest.mark.sqlite_only
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(("files", "stride"), [(LOCKING, 3), ((".py",), 37)], ids=["locking", "anywhere"])
@pytest.mark.sampled(quick=2)
def test_an_interrupt_leaves_nothing_held_or_queued(project, monkeypatch, long, name, files, stride):
    monkeypatch.setattr("memwarden.model.limits.HEARTBEAT_SECONDS", 3_600)
    monkeypatch.setenv("MEMWARDEN_CACHE_MIB", "0")  # so that every recall evicts
    gc.collect()
    store = open_store(project, embedder=Words(dimensions=8))
    memory, runtime = store.memory(AGENT), store._runtime
    for point in itertools.count(0, 1 if long else stride):
        subject = f"s{point}"
        entry = memory.remember("Tea.", subject=subject)
        # Kept, with its traceback, as a notebook does.
        interrupt = interrupted(lambda: CALLS[name](memory, subject, entry), point, files)  # noqa: B023
        if not interrupt:
            break
        assert promptly(lambda: [use for use in list(forks.busy) if time.sleep(0.5) or use in forks.busy]) == [], point
        assert runtime.cache.nbytes == sum(runtime.cache._sizes.values()), point
        with runtime.storage.database.read() as connection:
            [(rows,)] = connection.execute("SELECT count(*) FROM entries")
        listed = promptly(lambda: texts(memory.list(subject=subject)))  # noqa: B023
        assert set(promptly(lambda: texts(memory.recall("tea coffee", subject=subject)))) == set(listed)  # noqa: B023
        with runtime.storage.database.read() as connection:
            assert connection.execute("SELECT count(*) FROM entries").fetchall() == [(rows,)], point
    assert point > 50
    runtime.scheduler.heartbeat()
    assert store.maintenance(OPERATOR).doctor() == []
    promptly(store.close)


@pytest.mark.sqlite_only
def test_an_interrupted_writer_neither_strands_nor_misleads_those_who_share_its_commit(store, memory, long):
    acknowledged, stop = [], threading.Event()

    def write():
        while not stop.is_set():
            with suppress(Unavailable):
                acknowledged.append(memory.remember("Theirs.", subject="omar").id)
        return True

    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(write) for _ in range(3)]
        try:
            for point in [*range(80)] * (20 if long else 2):
                interrupted(lambda: memory.remember("Mine.", subject="dana"), point, ("database.py", "sqlite.py"))
        finally:
            stop.set()
        assert all(writer.result(20) for writer in writers)
    assert set(acknowledged) <= {entry.id for entry in memory.list(subject="omar")}
    store.audit(AUDITOR).verify()


def test_a_write_that_is_interrupted_while_it_waits_is_not_made_later(store, memory):
    earlier = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    database, main = store._runtime.storage.database, threading.get_ident()
    waiting = threading.Event()

    def hold_the_writer(connection):
        waiting.set()
        while not database._lane("").jobs:
            time.sleep(0.01)
        time.sleep(0.1)
        signal.pthread_kill(main, signal.SIGUSR1)
        time.sleep(0.3)

    with store._runtime.scheduler._heartbeat_lock, ThreadPoolExecutor(1) as pool:
        pool.submit(database.write, hold_the_writer)
        waiting.wait()
        with pytest.raises(KeyboardInterrupt):
            memory.remember("Cancelled.", subject="dana")
    signal.signal(signal.SIGUSR1, earlier)
    memory.remember("Next.", subject="dana")
    assert texts(memory.list(subject="dana")) == ["Next."]


@pytest.mark.sqlite_only
def test_an_interrupted_close_can_be_repeated(project, long):
    for point in itertools.count(0, 1 if long else 9):
        store = open_store(project)
        store.memory(AGENT).remember("Tea.", subject="dana")
        interrupt = interrupted(store.close, point, ("runtime.py", "scheduler.py", "locks.py", "sqlite.py"))
        promptly(store.close)
        assert store._runtime.storage.database.closed
        if not interrupt:
            break


def descriptors(*folders):
    gc.collect()
    found = []
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            found.append(link.readlink())
    return [path for path in found if any(path.is_relative_to(folder) for folder in folders)]


def test_closing_during_calls_lets_each_finish_or_raise_unavailable(project, home):
    acknowledged = []

    def forget(store):
        memory = store.memory(AGENT)
        memory.forget(memory.remember("Brief.", subject="omar").id, reason="asked")

    def until_closed(store, call):
        with pytest.raises(Unavailable):
            while True:
                call(store)

    calls = (
        lambda store: acknowledged.append(store.memory(AGENT).remember("Tea.", subject="dana").id),
        lambda store: store.memory(AGENT).recall("tea", subject="dana"),
        lambda store: store.privacy(OFFICER).erase("eve", reason="asked"),
        lambda store: store.maintenance(OPERATOR).status(),
        forget,
    )
    for turn in range(12):
        with ThreadPoolExecutor(len(calls)) as pool, open_store(project) as store:
            running = [pool.submit(until_closed, store, call) for call in calls]
            time.sleep(0.02 + turn / 200)
        for future in running:
            future.result()
        assert sys.platform != "linux" or descriptors(project, home) == []
    with open_store(project) as store:
        assert set(acknowledged) <= {entry.id for entry in store.memory(AGENT).list(subject="dana")}
        store.audit(AUDITOR).verify()


@pytest.mark.sqlite_only
def test_closing_just_after_a_commit_leaves_the_write_acknowledged(project, store, memory, monkeypatch):
    database = store._runtime.storage.database

    def write_and_close(*arguments, real=database.write, **options):
        monkeypatch.setattr(database, "write", real)
        result = real(*arguments, **options)
        promptly(store.close)
        return result

    monkeypatch.setattr(database, "write", write_and_close)
    entry = memory.remember("Tea.", subject="dana")
    with open_store(project) as again:
        assert again.memory(AGENT).get(entry.id) == entry


def test_closing_from_within_a_call_as_a_signal_handler_does_hangs_nothing(project, monkeypatch):
    monkeypatch.setattr("memwarden.model.limits.CLOSING_SECONDS", 0.1)
    closing = []

    def clock():  # the store reads it while it holds the writer's lock
        if closing and store._runtime.storage.database._lane("").lock.locked():
            closing.pop()()
        return Clock()()

    store = open_store(project, clock=clock)
    closing.append(store.close)
    entry = promptly(lambda: store.memory(AGENT).remember("Tea.", subject="dana"))
    assert closing == []
    promptly(store.close)
    with open_store(project) as again:
        assert again.memory(AGENT).get(entry.id) == entry


@pytest.mark.sqlite_only
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_store_that_nobody_closes_keeps_no_descriptor(project, home):
    for _ in range(3):
        open_store(project).memory(AGENT).remember("Tea.", subject="dana")
    deadline = time.monotonic() + 20
    while descriptors(project, home) and time.monotonic() < deadline:
        time.sleep(0.05)  # its own threads hold it while they work
    assert descriptors(project, home) == []
