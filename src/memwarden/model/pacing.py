"""Lets the service share its process between calls. Outside the service, nothing here does anything.

Python cannot suspend one thread for the sake of another, so long work says where it may be suspended.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import Protocol


class Pacer(Protocol):
    def give_way(self) -> None: ...

    def pass_turn(self) -> None: ...


pacer: ContextVar[Pacer | None] = ContextVar("pacer", default=None)


def give_way() -> None:
    """Call it every few milliseconds of work that grows with its input. It may sleep, though never in a commit."""
    if (current := pacer.get()) is not None:
        current.give_way()


def before_waiting() -> None:
    """Call it before a wait for a server or a model, so that the next call starts meanwhile."""
    if (current := pacer.get()) is not None:
        current.pass_turn()


class Committing:
    """Surrounds a write transaction. Others may be waiting for its locks, so nothing in it gives way."""

    __slots__ = ("_paced",)

    def __enter__(self) -> None:
        self._paced = pacer.get()
        if self._paced is not None:
            self._paced.give_way()
            self._paced.pass_turn()
            pacer.set(None)

    def __exit__(self, *failure: object) -> None:
        if self._paced is not None:
            pacer.set(self._paced)
