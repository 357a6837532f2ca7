"""The ledger in Vault, whose values are small. A long list is pages that never change, and a head that names them."""

from __future__ import annotations

import bisect
import os
import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Generic, TypeVar

import msgspec

from memwarden.model.errors import IntegrityError, Unavailable
from memwarden.storage.ledger import GUARDED_KINDS, Compared, Line, StoredCheckpoint
from memwarden.storage.vault.client import Overtaken, Vault

Item = TypeVar("Item")

_PAGE_BYTES = 128 * 1024
_ATTEMPTS = 50
_LENGTH_BYTES = 4
_EPOCH = attrgetter("tenant", "epoch")


class _Head(msgspec.Struct, frozen=True):
    pages: tuple[str, ...] = ()
    tail: bytes = b""
    generation: bytes = b""  # changes when the list is replaced rather than added to


class _List(Generic[Item]):
    """Use it under its lock. `newest` has the last item of each `key`, so that no call has to read them all."""

    def __init__(self, vault: Vault, name: str, item: type[Item], key: Callable[[Item], Hashable]) -> None:
        self._vault, self.name, self._key = vault, name, key
        self.lock = threading.Lock()
        self._decode = msgspec.msgpack.Decoder(list[item]).decode  # type: ignore[valid-type]
        self._head, self._version = _Head(), 0
        self.items: list[Item] = []
        self.newest: dict[Hashable, Item] = {}

    def _take(self, head: _Head, added: Sequence[Item], *, replacing: bool) -> None:
        self._head = _Head()  # if this is interrupted, the next refresh starts afresh
        if replacing:
            self.items, self.newest = [], {}
        self.items += added
        self.newest.update((self._key(item), item) for item in added)
        self._head = head

    def _damaged(self) -> IntegrityError:
        return IntegrityError(
            f"Part of the anchor is missing or damaged: {self.name}, under {self._vault.place}. Put it back; or delete "
            "journal and checkpoints there, and run `memwarden recover`."
        )

    def refresh(self) -> list[Item]:
        try:
            for _ in range(_ATTEMPTS):
                if (stored := self._vault.read(self.name)) is None:
                    break
                if self._catch_up(msgspec.msgpack.decode(stored.content, type=_Head)):
                    self._version = stored.version
                    return self.items
        except msgspec.MsgspecError:
            raise self._damaged() from None
        raise self._damaged()

    def _catch_up(self, head: _Head) -> bool:
        """False if a page has gone, as it does when another process replaces the list."""
        before = self._head
        size = len(head.pages), len(head.tail)
        grown = head.generation == before.generation and size >= (len(before.pages), len(before.tail))
        known = before if grown else _Head()
        pages = [self._vault.read(f"pages/{page}") for page in head.pages[len(known.pages) :]]
        if None in pages:
            return False
        added = memoryview(b"".join([*(page.content for page in pages if page), head.tail]))[len(known.tail) :]
        fresh: list[Item] = []
        while added:
            end = _LENGTH_BYTES + int.from_bytes(added[:_LENGTH_BYTES])
            fresh += self._decode(added[_LENGTH_BYTES:end])
            added = added[end:]
        self._take(head, fresh, replacing=known == _Head())
        return True

    def update(self, plan: Callable[[list[Item]], tuple[Sequence[Item], bool]]) -> None:
        """`plan` is given the items, and returns more, and whether they replace those."""
        for _ in range(_ATTEMPTS):
            items, replacing = plan(self.refresh())
            if not (items or replacing):
                return
            old, packed = self._head, msgspec.msgpack.encode(items)
            base = _Head(generation=os.urandom(16)) if replacing else old
            stream = base.tail + len(packed).to_bytes(_LENGTH_BYTES) + packed
            names = [os.urandom(16).hex() for _ in range(len(stream) // _PAGE_BYTES)]
            for number, name in enumerate(names):
                self._vault.write(f"pages/{name}", stream[number * _PAGE_BYTES : (number + 1) * _PAGE_BYTES], over=0)
            head = _Head((*base.pages, *names), stream[len(names) * _PAGE_BYTES :], base.generation)
            try:
                self._vault.write(self.name, msgspec.msgpack.encode(head), over=self._version)
            except Overtaken:
                self._drop(names)
            else:
                self._take(head, items, replacing=replacing)
                self._drop(old.pages if replacing else ())
                return
        raise Unavailable("Other processes kept changing the anchor. Try again.")

    def _drop(self, pages: Sequence[str]) -> None:
        for page in pages:
            self._vault.delete(f"pages/{page}")


class VaultLedger:
    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._journal = _List(vault, "journal", Line, attrgetter("kind"))
        # Only a later one is ever added, so the last of an epoch wins.
        self._checkpoints = _List(vault, "checkpoints", StoredCheckpoint, _EPOCH)
        self.compared = Compared()

    def exists(self) -> bool:
        return all(self._vault.read(part.name) for part in (self._journal, self._checkpoints))

    def create(self) -> None:
        for name in (self._journal.name, self._checkpoints.name):
            with suppress(Overtaken):  # it is there
                self._vault.write(name, msgspec.msgpack.encode(_Head()), over=0)

    def lines(self) -> list[Line]:
        with self._journal.lock:
            return list(self._journal.refresh())

    def guarded(self, after: int = 0) -> list[Line]:
        with self._journal.lock:
            lines = self._journal.refresh()
            later = lines[bisect.bisect(lines, after, key=attrgetter("seq")) :]
            ends = filter(None, [self._journal.newest.get("policy"), *lines[-1:]])
            return sorted({*(line for line in later if line.kind in GUARDED_KINDS), *ends})

    def add(self, lines: Sequence[Line]) -> None:
        with self._journal.lock:
            self._journal.update(lambda own: ([line for line in lines if not own or line.seq > own[-1].seq], False))

    def replace_lines(self, lines: Sequence[Line]) -> None:
        with self._journal.lock:
            self._journal.update(lambda own: (sorted(lines), True))

    def checkpoints(self, tenant: str | None = None) -> list[StoredCheckpoint]:
        return self._of(None if tenant is None else {tenant})

    def latest(self, tenants: Collection[str] | None = None) -> dict[str, StoredCheckpoint]:
        return {stored.tenant: stored for stored in self._of(None if tenants is None else set(tenants))}

    def _of(self, tenants: set[str] | None) -> list[StoredCheckpoint]:
        with self._checkpoints.lock:
            self._checkpoints.refresh()
            return sorted(own for own in self._checkpoints.newest.values() if tenants is None or own.tenant in tenants)

    def advance(self, checkpoints: list[StoredCheckpoint]) -> None:
        given = {_EPOCH(new): new for new in checkpoints}

        def plan(own: list[StoredCheckpoint]) -> tuple[list[StoredCheckpoint], bool]:
            known = self._checkpoints.newest
            later = {key: new for key, new in given.items() if key not in known or known[key].size < new.size}
            outdated = bool(later) and len(own) > 3 * len(known) + 10
            return list((known | later if outdated else later).values()), outdated

        if checkpoints:
            with self._checkpoints.lock:
                self._checkpoints.update(plan)

    def close(self) -> None:
        """It holds nothing open."""
