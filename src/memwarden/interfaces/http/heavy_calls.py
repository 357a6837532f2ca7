"""Keeps heavy calls, such as a large write or a first load, from slowing the light ones.

A light call lets go of Python's interpreter lock about a hundred times, and beside a thread that computes it waits 5 ms
each time to have it back. So heavy calls run one at a time, in slices. While light calls are coming, a caller rests
after each slice, for so long that all heavy calls together take HEAVY_SHARE of the time. Every wait here has an end.
"""

from __future__ import annotations

import mmap
import threading
import time
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from memwarden.engine.telemetry import meter
from memwarden.interfaces.http import limits
from memwarden.model.metrics import series

HEAVY_CALLS = series("memory_heavy_calls_total")


class Call(Protocol):
    caller: Hashable


class Demand(NamedTuple):
    """Numbers of each worker, in memory that workers share once they are forked."""

    until: memoryview[float]  # when it stops expecting light calls
    heavy_callers: memoryview[int]
    worker: int = 0  # which of them is this one

    @classmethod
    def of(cls, workers: int) -> Demand:
        return cls(memoryview(mmap.mmap(-1, 8 * workers)).cast("d"), memoryview(mmap.mmap(-1, 8 * workers)).cast("q"))


@dataclass(slots=True)
class _Account:
    rests_until: float = 0.0
    calls: int = 0


class HeavyCalls:
    def __init__(self, demand: Demand) -> None:
        self._wanted_until, self._heavy_callers, self._worker = demand
        self._heavy_callers[self._worker] = 0  # it may replace a worker that was killed
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._light_calls = 0
        self._lingers_until = 0.0
        self._accounts: dict[Hashable, _Account] = {}  # of the callers that have heavy calls, or still rest
        self._waiting: list[Call] = []
        self._running: Call | None = None
        self._turn_ends = 0.0

    def begin(self, call: Call, *, is_heavy: bool) -> None:
        with self._lock:
            if is_heavy:
                self._admit(call)
            else:
                self._light_calls += 1
                self._wanted_until[self._worker] = time.monotonic() + limits.LIGHT_CALL_SECONDS

    def turn_heavy(self, call: Call) -> None:
        with self._lock:
            self._end_light()
            self._admit(call)

    def end(self, call: Call, unpaid_seconds: float, *, is_heavy: bool) -> None:
        with self._lock:
            if is_heavy:
                self._pay(call, unpaid_seconds).calls -= 1
                self._count_callers()
                self._release(call)
            else:
                self._lingers_until = time.monotonic() + limits.LINGER_SECONDS
                self._end_light()

    def _end_light(self) -> None:
        self._light_calls -= 1
        for_others = self._wanted_until[self._worker] if self._light_calls else 0
        self._wanted_until[self._worker] = max(self._lingers_until, for_others)

    def _admit(self, call: Call) -> None:
        now = time.monotonic()
        self._accounts = {who: own for who, own in self._accounts.items() if own.calls or own.rests_until > now}
        self._accounts.setdefault(call.caller, _Account()).calls += 1
        self._count_callers()
        meter.count(HEAVY_CALLS)

    def _count_callers(self) -> None:
        self._heavy_callers[self._worker] = sum(account.calls > 0 for account in self._accounts.values())

    def _pay(self, call: Call, seconds: float) -> _Account:
        account, callers = self._accounts[call.caller], sum(self._heavy_callers)
        account.rests_until = max(account.rests_until, time.monotonic()) + seconds * (callers / limits.HEAVY_SHARE - 1)
        return account

    def _release(self, call: Call) -> None:
        if self._running is call:
            self._running = None
        self._changed.notify_all()

    def pass_slice(self, call: Call) -> None:
        with self._lock:
            self._release(call)

    def await_slice(self, call: Call, unpaid_seconds: float) -> None:
        with self._lock:
            account = self._pay(call, unpaid_seconds)
            self._release(call)
            self._waiting.append(call)
            while (seconds := self._seconds_to_wait(call, now := time.monotonic())) > 0:
                self._changed.wait(seconds)
            self._waiting.remove(call)
            account.rests_until = min(account.rests_until, now)  # nobody wanted the rest
            self._running, self._turn_ends = call, now + limits.HEAVY_TURN_SECONDS

    def _seconds_to_wait(self, call: Call, now: float) -> float:
        """The caller whose rest ends first goes next, so callers get equal time however many calls they send."""
        if self._running and now < self._turn_ends:
            return self._turn_ends - now
        if call is not min(self._waiting, key=lambda other: self._accounts[other.caller].rests_until):
            return limits.HEAVY_TURN_SECONDS
        rests_until = min(self._accounts[call.caller].rests_until, max(self._wanted_until))
        return min(rests_until - now, limits.LINGER_SECONDS)
