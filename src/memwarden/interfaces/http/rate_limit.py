"""Limits each principal's calls per second, with a token bucket that forked workers share."""

from __future__ import annotations

import math
import mmap
import threading
import time
from collections.abc import Hashable
from contextlib import AbstractContextManager

from memwarden.interfaces.http import limits
from memwarden.interfaces.http.problems import RateLimited

_CHOICES = 8  # of a place in the table, for one principal


class RateLimiter:
    """A bucket is one number: the time at which it will be full again. So a bucket that is full needs no place."""

    def __init__(self, per_second: float, lock: AbstractContextManager[object] | None = None) -> None:
        self._per_second = per_second
        self._burst = max(1.0, per_second * limits.BURST_SECONDS)
        self._owners = memoryview(mmap.mmap(-1, 8 * limits.RATE_LIMITED_PRINCIPALS)).cast("q")
        self._full_at = memoryview(mmap.mmap(-1, 8 * limits.RATE_LIMITED_PRINCIPALS)).cast("d")
        self._lock = lock or threading.Lock()

    def spend(self, who: Hashable) -> None:
        """Count one call, or raise RateLimited if the bucket lacks one."""
        if (left := self._take(who, 1, at_least=1)) < 1:
            refusal = RateLimited(
                f"This principal is over its limit of {self._per_second:g} calls a second, in which a large or slow "
                "call counts as several. Wait, and retry."
            )
            refusal.retry_seconds = max(1, math.ceil((1 - left) / self._per_second))
            raise refusal

    def charge(self, who: Hashable, calls: float) -> None:
        """Count what a call turned out to cost. That may leave the bucket in debt."""
        self._take(who, calls, at_least=-math.inf)

    def _take(self, who: Hashable, calls: float, at_least: float) -> float:
        """Return what the bucket held before."""
        owner = hash(who)  # a forked process hashes as its parent does
        first = owner % (len(self._owners) - _CHOICES + 1)
        with self._lock:
            now, owners = time.monotonic(), self._owners[first : first + _CHOICES].tolist()
            if owner in owners:
                place = first + owners.index(owner)
            else:
                place = min(range(first, first + _CHOICES), key=self._full_at.__getitem__)
                self._owners[place], self._full_at[place] = owner, now
            full_at = max(now, self._full_at[place])
            left = self._burst - (full_at - now) * self._per_second
            if left >= at_least:
                self._full_at[place] = full_at + calls / self._per_second
        return left
