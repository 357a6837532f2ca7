"""Gives their vectors to the entries whose embedding was deferred: a few at a time, and the users' turns first.

A process works on the queues that wait for its embedder. A lease only spares two processes the same work: what is
saved is checked against the entry as it is then, so neither a kill nor a lost lease can do harm.
"""

from __future__ import annotations

import functools
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from memwarden.engine import indexing, reader
from memwarden.engine.runtime import Runtime, Stop, log, never
from memwarden.engine.transaction import THE_STORE, Call, PrivilegedCall, Transaction
from memwarden.model import limits
from memwarden.model.enums import EventName
from memwarden.model.errors import IntegrityError, Unavailable
from memwarden.model.times import SECOND
from memwarden.retrieval import index_record
from memwarden.retrieval.embedding import Embedder, Stopped
from memwarden.retrieval.index_record import Prepared
from memwarden.storage.tables import deferred, entries
from memwarden.storage.tables.deferred import Queue
from memwarden.storage.tables.entries import Content, EncryptedEntry

_PAGE_ROWS = 64
_PAGE_BYTES = 32_768  # about two seconds of the default model
_TURN_SECONDS = 10  # then the next tenant's queue has its turn
_LEASE_SECONDS = 30
_CLOSING_SECONDS = 0.5  # a local model stops sooner, and a slow service is not waited for

Read = dict[str, tuple[EncryptedEntry, Content]]  # by entry id


def save(tx: Transaction, read: Read, made: Sequence[Prepared | None]) -> list[str]:
    """Store the new index records of the entries that still have the content that was read, and return their ids."""
    records = dict(zip(read, made, strict=True))
    was = {entry_id: (encrypted.body, encrypted.row.embedder) for entry_id, (encrypted, _) in read.items()}
    same = [now for now in entries.fetch_many(tx.db, list(read)) if (now.body, now.row.embedder) == was[now.row.id]]
    _unmark(tx, same)
    ids = []
    for encrypted in list(entries.fetch_many(tx.db, [now.row.id for now in same])):
        if (prepared := records[encrypted.row.id]) and indexing.may_be_sent(tx, encrypted.row):
            from memwarden.engine import writer

            writer.reindex(tx, encrypted, prepared)
            ids.append(encrypted.row.id)
    if ids:
        tx.record(EventName.REINDEX, rule="handle:maintenance" if tx.call.is_privileged else None, entries=ids)
    return ids


def _unmark(tx: Transaction, found: Sequence[EncryptedEntry]) -> None:
    for row, _, _ in found:
        if row.state in deferred.STATES and entries.has_valid_mac(tx.db, row) and (mark := deferred.mark_of(row)):
            from memwarden.engine import writer

            writer.unmark(tx, [row], mark)


def _embed(embedder: Embedder, contents: list[Content]) -> list[Prepared | None]:
    """None for a text that fails alone, twice, while the embedder takes another. Raises if it takes none."""
    for _ in range(1 if len(contents) > 1 else 2):
        prepared, failure = index_record.prepare(contents, embedder)
        if not failure:
            return list(prepared)
        embedder.identity()
    half = len(contents) // 2
    return _embed(embedder, contents[:half]) + _embed(embedder, contents[half:]) if half else [None]


class _Turn:
    """Work on one queue, under its lease."""

    def __init__(self, call: Call, embedder: Embedder, queue: Queue) -> None:
        self._call, self._embedder, self._queue = call, embedder, queue
        self._lease: int | None = None
        self.made = 0

    def run(self, stop: Stop, progress: Callable[[int], object]) -> bool:
        """Returns whether anything was done."""
        runtime, tenant = self._call.runtime, self._queue.tenant
        with self._call.read(tenant) as tx:
            if not self._is_free(tx):
                return False
        if not self._call.write(self._hold, tenant):
            return False
        try:
            progress(self._next_page())
            while self._lease and not stop():
                progress(self._next_page())
        finally:
            with suppress(Unavailable):  # the store has closed, and the lease lapses by itself
                if self._lease:
                    runtime.storage.write(tenant, lambda db: deferred.set_lease(db.connection, self._queue, None))
        return True

    def _is_free(self, tx: Transaction) -> bool:
        """An operator who is waiting takes the lease from the background."""
        held = deferred.lease(tx.db.connection, self._queue)
        return (
            tx.call.is_privileged or held in (None, self._lease) or abs(tx.now - (held or 0)) > _LEASE_SECONDS * SECOND
        )

    def _hold(self, tx: Transaction) -> bool:
        self._lease = tx.now + tx.call.is_privileged if self._is_free(tx) else None
        if self._lease:
            deferred.set_lease(tx.db.connection, self._queue, self._lease)
        return bool(self._lease)

    def _next_page(self) -> int:
        queue, size = self._queue, 0
        read, unfit = Read(), list[EncryptedEntry]()
        with self._call.read(queue.tenant) as tx:
            rows, last = deferred.waiting(tx.db, queue.mark, queue.after, _PAGE_ROWS), tx.db.change
            found = {encrypted.row.id: encrypted for encrypted in entries.fetch_many(tx.db, [row.id for row in rows])}
            for row in rows:
                if size > _PAGE_BYTES:
                    break
                size, last = size + len(found[row.id].body or b""), row.seq
                if content := self._content(tx, found[row.id]):
                    read[row.id] = found[row.id], content
                else:
                    unfit.append(found[row.id])
        made = _embed(self._embedder, [content for _, content in read.values()]) if read else []

        def commit(tx: Transaction) -> tuple[int, int]:
            ids = save(tx, read, made)
            _unmark(tx, list(entries.fetch_many(tx.db, [encrypted.row.id for encrypted in unfit])))
            kept = [prepared for entry_id, prepared in zip(read, made, strict=True) if prepared and entry_id in ids]
            tx.db.count("deferred_vectors_made", len(ids))
            tx.db.count("deferred_vectors_left_out", len(unfit) + made.count(None))
            tx.db.count("writes_without_vector", made.count(None))
            tx.db.count("writes_in_other_language", sum(prepared.misfits for prepared in kept))
            # An entry that was redacted meanwhile still waits.
            again = (now.row for now in entries.fetch_many(tx.db, [name for name in read if name not in ids]))
            done = min(
                (row.seq - 1 for row in again if row.state in deferred.STATES and deferred.mark_of(row)), default=last
            )
            if not rows and not deferred.waiting(tx.db, queue.mark, last, 1):
                deferred.drop(tx.db, queue)
                deferred.set_lease(tx.db.connection, queue, None)
                self._lease = None
            elif self._hold(tx) and rows:
                deferred.advance(tx.db, queue, done)
            return len(ids), done

        count, done = self._call.write(commit, queue.tenant)
        self.made += count
        if rows:
            self._queue = queue._replace(after=done)
        if None in made:
            log.warning("The embedder refused %d deferred entries, which are found by keyword only.", made.count(None))
        return len(read) + len(unfit)

    def _content(self, tx: Transaction, encrypted: EncryptedEntry) -> Content | None:
        try:
            return reader.internal_content(tx.db, encrypted) if indexing.may_be_sent(tx, encrypted.row) else None
        except IntegrityError as error:
            log.error("A deferred entry gets no vector: %s", error, extra={"alert": "duty_failed"})
            return None


def _queues(runtime: Runtime) -> list[Queue]:
    with runtime.storage.database.read() as connection:
        return deferred.queues(connection)


def finish(call: PrivilegedCall, progress: Callable[[int], object]) -> int:
    """For `reindex`: embed all that waits in the caller's tenants, whichever embedder it waits for."""
    tenants = set(call.tenants())
    turns = [_Turn(call, call.runtime.embedder, queue) for queue in _queues(call.runtime) if queue.tenant in tenants]
    for turn in turns:
        turn.run(never, progress)
    return sum(turn.made for turn in turns)


def run(runtime: Runtime, closing: Stop) -> None:
    """Take turns at the queues that wait for this process's embedder, until none is free."""
    if (name := runtime.embedder.name()) is None:
        return
    own, embedder = (deferred.mark_for(name), deferred.mark_for(None)), runtime.embedder.in_background(closing)
    failure = None

    def is_over(deadline: float) -> bool:
        return closing() or runtime.failure is not None or time.monotonic() > deadline

    while not closing() and runtime.failure is None:
        busy = set()  # the tenants that have had a turn in this round
        for queue in _queues(runtime):
            if queue.mark.removesuffix(deferred.OF_USERS) in own and queue.tenant not in busy and not closing():
                stop = functools.partial(is_over, time.monotonic() + _TURN_SECONDS)
                try:
                    if _Turn(Call(runtime, THE_STORE, "reindex"), embedder, queue).run(stop, bool):
                        busy.add(queue.tenant)
                except IntegrityError as error:  # such as a damaged tenant key; the other tenants go on
                    failure = error
        if failure:
            raise failure
        if not busy:
            return


class Worker:
    """The thread that runs while entries wait, so that a slow embedder holds up no scheduled job."""

    def __init__(self, report: Callable[[Exception], None]) -> None:
        self._report = report
        self._thread: threading.Thread | None = None
        self._closing = False
        self._rests_until = time.monotonic() + limits.HEARTBEAT_SECONDS  # a short command would only load the model

    def start_if_needed(self, runtime: Runtime) -> None:
        resting = self._closing or time.monotonic() < self._rests_until
        if not (resting or (self._thread and self._thread.is_alive())) and _queues(runtime):
            thread = threading.Thread(target=self._run, args=(runtime,), name="memwarden-embedding", daemon=True)
            thread.start()
            self._thread = thread

    def _run(self, runtime: Runtime) -> None:
        try:
            run(runtime, lambda: self._closing)
        except Stopped:
            return
        except Exception as error:  # noqa: BLE001 - logged and counted, unless closing caused it
            self._rests_until = time.monotonic() + limits.MODEL_RETRY_SECONDS
            if not self._closing:
                self._report(error)

    def close(self) -> None:
        self._closing = True
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join(_CLOSING_SECONDS)


def waiting(call: PrivilegedCall) -> Counter[str]:
    """For `status`: the entries that wait in the caller's tenants, as "user" or "other"."""
    found, tenants = Counter[str](), set(call.tenants())
    for queue in _queues(call.runtime):
        if queue.tenant in tenants:
            with call.read(queue.tenant) as tx:
                found["user" if queue.is_of_users else "other"] += deferred.count(tx.db, queue)
    return +found


def progress(waits: Counter[str]) -> Iterator[str]:
    if waits:
        yield (
            f"Entries that wait for their vectors: {waits.total():,}, of which {waits['user']:,} are users' turns. "
            f"Recall finds them by keyword meanwhile. {indexing.HOW_VECTORS_FOLLOW}"
        )
