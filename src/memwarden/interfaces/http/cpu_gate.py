"""Starts calls one at a time, with callers taking turns, and lets calls that wait run side by side.

Python threads that all compute contend for the global interpreter lock, so running them together adds switching and no
throughput. A call has the turn from its start until it ends, says that it will wait, or has had it for TURN_SECONDS.
It never needs the turn again, so the gate can cause no deadlock.
"""

from __future__ import annotations

import asyncio
import contextvars
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from typing import Any, Generic, TypeVar

from memwarden.interfaces.http import limits
from memwarden.interfaces.http.heavy_calls import HeavyCalls
from memwarden.model import pacing

T = TypeVar("T")


class Job(Generic[T]):
    """One call, which is also its `pacing.Pacer`."""

    adjustment = 0.0
    seconds = 0.0  # of processor time, when last looked at

    def __init__(self, gate: CpuGate, caller: Hashable, work: Callable[[], T], *, is_heavy: bool) -> None:
        self.caller = caller
        self._gate, self._work, self._is_heavy = gate, work, is_heavy
        self._context = contextvars.copy_context()
        self._outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._paid_seconds = 0.0

    def start(self) -> asyncio.Future[T]:
        self._gate.add(self)
        return self._outcome

    def run(self) -> None:
        if self._outcome.cancelled():
            return
        try:
            settle, outcome = self._outcome.set_result, self._context.run(self._paced)
        except BaseException as error:  # noqa: BLE001 - raised where the outcome is awaited
            settle, outcome = self._outcome.set_exception, _awaitable(error)  # type: ignore[assignment]
        with suppress(RuntimeError):  # the time for draining ran out, and the loop has closed
            self._outcome.get_loop().call_soon_threadsafe(lambda: self._outcome.cancelled() or settle(outcome))

    def _paced(self) -> T:
        heavy_calls = self._gate.heavy_calls
        pacing.pacer.set(self)
        self._began, self._next_look = time.thread_time(), time.monotonic() + limits.CALL_SECONDS
        heavy_calls.begin(self, is_heavy=self._is_heavy)
        try:
            if self._is_heavy:
                self._look()
            return self._work()
        finally:
            self._measure()
            heavy_calls.end(self, self.seconds - self._paid_seconds, is_heavy=self._is_heavy)

    def _measure(self) -> None:
        self.seconds = time.thread_time() - self._began + self.adjustment
        if self.seconds > limits.CALL_SECONDS and not self._is_heavy:
            self._is_heavy = True
            self._gate.heavy_calls.turn_heavy(self)

    def _look(self) -> None:
        self._measure()
        if self._is_heavy:
            self._gate.pass_turn(self)
            self._gate.heavy_calls.await_slice(self, self.seconds - self._paid_seconds)
            self._paid_seconds = self.seconds
        self._next_look = time.monotonic() + limits.SLICE_SECONDS

    def give_way(self) -> None:
        if time.monotonic() >= self._next_look:
            self._look()

    def before_waiting(self) -> None:
        self._gate.pass_turn(self)
        if self._is_heavy:
            self._gate.heavy_calls.pass_slice(self)
            self._next_look = 0

    def before_committing(self) -> None:
        """A heavy call keeps its slice, so that no other lengthens the time for which it holds its locks."""
        self.give_way()
        self._gate.pass_turn(self)


def _awaitable(error: BaseException) -> BaseException:
    """A future refuses StopIteration, and whoever awaits it would wait for ever."""
    return RuntimeError().with_traceback(error.__traceback__) if isinstance(error, StopIteration) else error


class CpuGate:
    def __init__(self, heavy_calls: HeavyCalls) -> None:
        self.heavy_calls = heavy_calls
        self._threads = ThreadPoolExecutor(limits.WORKER_THREADS, "memwarden-call")
        self._lock = threading.Lock()
        self._queues: dict[Hashable, deque[Job[Any]]] = {}  # by caller; whoever is first has the next turn
        self._threads_of: dict[Hashable, int] = {}
        self._running = 0
        self._turn: Job[Any] | None = None
        self._turn_ends = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def add(self, job: Job[Any]) -> None:
        with self._lock:
            self._queues.setdefault(job.caller, deque()).append(job)
            self._start_next()
        self._watch()

    def _watch(self) -> None:
        """While calls are queued, the event loop ends a turn that has lasted too long."""
        if self._queues and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(limits.TURN_SECONDS, self._check_turn)

    def _check_turn(self) -> None:
        with self._lock:
            self._timer = None
            self._start_next()
        self._watch()

    def pass_turn(self, job: Job[Any]) -> None:
        if self._turn is job:
            with self._lock:
                self._turn = None if self._turn is job else self._turn
                self._start_next()

    def _start_next(self) -> None:
        if job := self._take():
            self._threads.submit(self._run_from, job)

    def _take(self) -> Job[Any] | None:
        now = time.monotonic()
        if (self._turn and now < self._turn_ends) or self._running >= limits.WORKER_THREADS:
            return None
        for caller, queue in self._queues.items():
            if (threads := self._threads_of.get(caller, 0)) < limits.CALLER_THREADS:
                job = self._turn = self._queues.pop(caller).popleft()
                if queue:
                    self._queues[caller] = queue
                self._threads_of[caller], self._turn_ends = threads + 1, now + limits.TURN_SECONDS
                self._running += 1
                return job
        return None

    def _run_from(self, job: Job[Any] | None) -> None:
        """A thread goes on with the next call itself, which spares waking another."""
        while job:
            job.run()
            with self._lock:
                self._running -= 1
                if threads := self._threads_of.pop(job.caller) - 1:
                    self._threads_of[job.caller] = threads
                self._turn = None if self._turn is job else self._turn
                job = self._take()

    def callers_about_to_start(self) -> int:
        return min(len(self._queues), limits.WORKER_THREADS - self._running)

    def close(self) -> None:
        with self._lock:
            self._queues.clear()
        self._threads.shutdown(wait=False, cancel_futures=True)


class Gathering:
    """A turnstile for SQLite that lets queued callers catch up and share the commit. Their work fills the wait."""

    def __init__(self, gate: CpuGate, between_workers: AbstractContextManager[object]) -> None:
        self._gate, self._between_workers = gate, between_workers

    def __enter__(self) -> None:
        if (callers := self._gate.callers_about_to_start()) > 1:  # one caller's backlog must not delay another
            time.sleep(min(callers, limits.GATHERED_CALLERS) * limits.GATHER_SECONDS)
        self._between_workers.__enter__()

    def __exit__(self, *failure: Any) -> None:
        self._between_workers.__exit__(*failure)
