"""What a service's workers share. It is made before they are forked, and outlives any one of them."""

from __future__ import annotations

import json
import mmap
import multiprocessing
import os
import struct
import tempfile
import threading
from collections.abc import Iterable, Iterator, MutableSequence, Sequence
from contextlib import suppress
from typing import cast

from memwarden.engine.telemetry import TIMING_WIDTH, Rows
from memwarden.interfaces.http import limits
from memwarden.model.entry import Entry
from memwarden.model.metrics import Series
from memwarden.model.principal import Principal
from memwarden.retrieval.recent_hits import RecentHits

_ROW_HEAD = struct.Struct("B255p")  # its width, which is written last, and its series in JSON
_ROW_BYTES = _ROW_HEAD.size + 8 * TIMING_WIDTH
_HIT = struct.Struct("q40p")  # a hash of the caller and the text, and the entry's id


class ProcessLock:
    """Unlike a semaphore, a lock on a file is released when its holder is killed."""

    def __init__(self) -> None:
        self._threads, self._file = threading.Lock(), tempfile.TemporaryFile()  # noqa: SIM115 - until the exit

    def __enter__(self) -> None:
        self._threads.acquire()
        try:
            os.lockf(self._file.fileno(), os.F_LOCK, 0)
        except BaseException:
            self._threads.release()
            raise

    def __exit__(self, *failure: object) -> None:
        try:
            os.lockf(self._file.fileno(), os.F_ULOCK, 0)
        finally:
            self._threads.release()


class Turnstile:
    """Wakes a worker as soon as another's commit to SQLite has ended. SQLite itself would sleep for up to 100 ms.

    SQLite's lock still decides. So a worker that has waited long goes on, which also mends a killed worker's hold.
    """

    def __init__(self) -> None:
        self._free = multiprocessing.get_context("fork").BoundedSemaphore()

    def __enter__(self) -> None:
        self._free.acquire(timeout=limits.TURNSTILE_SECONDS)

    def __exit__(self, *failure: object) -> None:
        with suppress(ValueError):  # one that waited too long has released it
            self._free.release()


def new_sheet() -> memoryview:
    return memoryview(mmap.mmap(-1, limits.METER_ROWS * _ROW_BYTES))


def _rows_of(sheet: memoryview) -> Iterator[tuple[Series, MutableSequence[float]]]:
    for start in range(0, len(sheet), _ROW_BYTES):
        if not sheet[start]:
            return
        width, spelled = _ROW_HEAD.unpack_from(sheet, start)
        name, labels = json.loads(spelled)
        numbers = sheet[start + _ROW_HEAD.size :].cast("d")[:width]
        yield Series(name, tuple(map(tuple, labels))), cast("MutableSequence[float]", numbers)


class SharedRows(Rows):
    """Each process writes a sheet of its own and reads them all. A new worker counts on from the one it replaces."""

    def __init__(self, sheets: Sequence[memoryview], number: int) -> None:
        self._sheets, self._sheet = sheets, sheets[number]
        self.own = dict(_rows_of(self._sheet))

    def add(self, of: Series, width: int) -> MutableSequence[float]:
        start = len(self.own) * _ROW_BYTES
        _ROW_HEAD.pack_into(self._sheet, start, 0, json.dumps(of).encode())
        self._sheet[start] = width
        self.own = dict(_rows_of(self._sheet))
        return self.own[of]

    def every(self) -> Iterable[tuple[Series, Sequence[float]]]:
        return (row for sheet in self._sheets for row in _rows_of(sheet))


class SharedHits(RecentHits):
    """Also recognises what another worker has recalled, until a later hit takes its place in the table.

    It needs no lock, because whoever is given an id compares that entry's text.
    """

    def __init__(self) -> None:
        super().__init__()
        self._table = mmap.mmap(-1, limits.SHARED_HITS * _HIT.size)

    def add(self, principal: Principal, entries: Iterable[Entry]) -> None:
        super().add(principal, entries := list(entries))
        for entry in entries:
            key = hash((principal.tenant, principal.id, entry.text))
            _HIT.pack_into(self._table, key % limits.SHARED_HITS * _HIT.size, key, entry.id.encode())

    def find(self, principal: Principal, text: str) -> str | None:
        key = hash((principal.tenant, principal.id, text.strip()))
        owner, entry_id = _HIT.unpack_from(self._table, key % limits.SHARED_HITS * _HIT.size)
        return super().find(principal, text) or (entry_id.decode() if owner == key else None)
