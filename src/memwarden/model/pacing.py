"""Lets the service share its process between calls. Outside the service, nothing here does anything.

Python cannot suspend one thread for the sake of another, so long work says where it may be suspended.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Protocol, TypeVar

A = TypeVar("A")
T = TypeVar("T")
_STEP_ITEMS = 128


class Pacer(Protocol):
    adjustment: float  # seconds, between the processor time of the call's thread and that of the call

    def give_way(self) -> None: ...

    def before_waiting(self) -> None: ...

    def before_committing(self) -> None: ...


pacer: ContextVar[Pacer | None] = ContextVar("pacer", default=None)


def give_way() -> None:
    """Call it every few milliseconds of work that grows with its input. It may sleep, though never in a commit."""
    if (current := pacer.get()) is not None:
        current.give_way()


def paced(items: Iterable[T]) -> Iterable[T]:
    """For a loop whose steps are too short to be worth a `give_way` each."""
    return items if (current := pacer.get()) is None else _in_steps(iter(items), current)


def _in_steps(items: Iterator[T], current: Pacer) -> Iterator[T]:
    for first in items:
        yield first
        yield from itertools.islice(items, _STEP_ITEMS)
        current.give_way()


def before_waiting() -> None:
    """Call it before a wait for a server or a model, so that the next call starts meanwhile."""
    if (current := pacer.get()) is not None:
        current.before_waiting()


def at_own_expense(work: Callable[[A], T]) -> Callable[[A], T]:
    """For a write's work. Whichever caller's thread commits it, its processor time counts against this call."""
    if (current := pacer.get()) is None:
        return work

    def timed(argument: A) -> T:
        began = time.thread_time()
        try:
            return work(argument)
        finally:
            current.adjustment += time.thread_time() - began

    return timed


class Committing:
    """Surrounds a write transaction. Others may be waiting for its locks, so nothing in it gives way."""

    __slots__ = ("_began", "_paced")

    def __enter__(self) -> None:
        self._paced = pacer.get()
        if self._paced is not None:
            self._paced.before_committing()
            pacer.set(None)
            self._began = time.thread_time()

    def __exit__(self, *failure: object) -> None:
        if self._paced is not None:
            self._paced.adjustment -= time.thread_time() - self._began
            pacer.set(self._paced)
