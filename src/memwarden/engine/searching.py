"""Connects the calls that search the in-memory index to the cache that loads it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from memwarden.engine.transaction import Call

T = TypeVar("T")
P = ParamSpec("P")


def uses_index(search: Callable[Concatenate[Call, P], T]) -> Callable[Concatenate[Call, P], T]:
    """For a function that takes the tenant's index lock, so that a large first load happens outside that lock.

    The function may be stopped at `TenantIndex.load` and run again, so it must change nothing before that.
    """

    @functools.wraps(search)
    def run(call: Call, /, *arguments: P.args, **options: P.kwargs) -> T:
        attempt = functools.partial(search, call, *arguments, **options)
        return call.runtime.cache.searching(call.tenant, call.runtime.storage.read, attempt)

    return run
