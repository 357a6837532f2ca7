"""Rebuilds the index records that an earlier release wrote, a page at a time, while the store goes on answering.

It needs no embedder and changes no entry's row, so replicas and retention see nothing of it. An archived entry is left
in the cold tier, and gets its new record when it comes back. A restore makes it go through the store again, so it also
queues the entries that were still waiting for their vectors when the backup was made.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from memwarden.engine import indexing, reader
from memwarden.engine.runtime import Runtime, Stop, log
from memwarden.engine.transaction import Transaction, run_as_store
from memwarden.model.enums import ANY, EventName, State
from memwarden.model.errors import IntegrityError
from memwarden.model.label import STORE_TENANT
from memwarden.model.times import NEVER
from memwarden.retrieval import keywords
from memwarden.storage.tables import deferred, entries, rebuild_state
from memwarden.storage.tables.entries import EncryptedEntry
from memwarden.storage.tables.rebuild_state import DONE, Cursor
from memwarden.storage.tenant import TenantDb, tenants

_PAGE_ROWS = 128
_PAGE_BYTES = 1 << 20  # of index records
_ROUND_SECONDS = 3  # then the other scheduled jobs have their turn
_PAUSE_SECONDS = 0.01  # after a write, so that a waiting writer gets the lock
_SEARCHED = (State.ACTIVE, State.CANDIDATE)


class Page(NamedTuple):
    last: int  # the seq of its last entry
    made: list[tuple[EncryptedEntry, bytes]]  # each stale entry, with its new record
    damaged: dict[str, IntegrityError]
    waiting: set[str]  # the marks of its deferred entries


def read_page(db: TenantDb, after: int, until: int = NEVER) -> Page | None:
    """Make the new records of the next entries. This is the slow part, and it holds no lock."""
    found, size = [], 0
    with closing(entries.scan(db, "material", ANY, after=after, limit=_PAGE_ROWS)) as rows:
        for encrypted in rows:
            if size > _PAGE_BYTES or encrypted.row.seq > until:
                break
            found.append(encrypted)
            size += len(encrypted.body or b"")
    searched = [encrypted for encrypted in found if encrypted.row.state in _SEARCHED]
    marked = (row for row, _, _ in found if row.marks and not row.embedder and entries.has_valid_mac(db, row))
    waiting = {mark for row in marked if (mark := deferred.mark_of(row))}
    return Page(found[-1].row.seq, *indexing.refreshed_records(db, searched), waiting) if found else None


def save_page(tx: Transaction, page: Page) -> int:
    """Returns how many records were replaced. An entry may have been erased, archived or rewritten meanwhile."""
    read = {was.row.id: (was.body, record) for was, record in page.made}
    ready, rewritten = [], []
    for now in entries.fetch_many(tx.db, list(read), "material"):
        body, record = read[now.row.id]
        if now.row.state in _SEARCHED and now.body == body:
            ready.append((now, record))
        elif now.row.state in _SEARCHED:
            rewritten.append(now)
    ready += indexing.refreshed_records(tx.db, rewritten).made
    if ready:
        from memwarden.engine import writer

        writer.replace_index_records(tx.db, ready)
        tx.db.count("index_records_rebuilt", len(ready))
        tx.record_rows(EventName.REINDEX, facts={"rebuilt": len(ready)})
    return len(ready)


def _advance(tx: Transaction, page: Page) -> None:
    save_page(tx, page)
    tx.db.count("index_records_skipped", len(page.damaged))
    rebuild_state.note(tx.db.connection, keywords.ANALYZER, Cursor(tx.db.tenant, page.last))


def _requeue(db: TenantDb, marks: set[str], after: int) -> None:
    for mark in marks:
        deferred.enqueue(db, mark, after)


def _report(error: IntegrityError) -> None:
    log.error("Rebuilding the index skipped something: %s", error, extra={"alert": "duty_failed"})


def _rebuild_tenant(runtime: Runtime, tenant: str, after: int, stop: Stop) -> int | None:
    """Returns the seq at which it stopped, or None if the tenant is done."""
    changed = after > 0
    while True:
        with runtime.storage.read(tenant) as db:
            page = read_page(db, after)
            more = page is not None and bool(list(entries.scan(db, "material", ANY, after=page.last, limit=1)))
        if page and page.waiting:
            runtime.storage.write(tenant, functools.partial(_requeue, marks=page.waiting, after=after))
        if page and (page.made or page.damaged):
            run_as_store(runtime, tenant, functools.partial(_advance, page=page), "reindex")
            changed = True
            for error in page.damaged.values():
                _report(error)
            time.sleep(_PAUSE_SECONDS)
        if page is None or not more:
            if changed:
                runtime.storage.write(tenant, TenantDb.reload_indexes)
            return None
        after = page.last
        if stop():
            return after


def _remaining(names: list[str], cursor: Cursor | None) -> list[Cursor]:
    if cursor is None or cursor.tenant not in names:
        return [Cursor(name, 0) for name in names]
    return [cursor, *(Cursor(name, 0) for name in names[names.index(cursor.tenant) + 1 :])]


def _note(runtime: Runtime, cursor: Cursor) -> None:
    runtime.storage.database.write(lambda connection: rebuild_state.note(connection, keywords.ANALYZER, cursor))


def run(runtime: Runtime, closing_down: Stop) -> None:
    """One round of the scheduled job. It does at least one page, so that short commands get through a store too."""
    with runtime.storage.database.read() as connection:
        if (cursor := rebuild_state.read(connection, keywords.ANALYZER)) == DONE:
            return
        left = _remaining(tenants(connection), cursor)
    deadline = time.monotonic() + _ROUND_SECONDS

    def stop() -> bool:
        return closing_down() or time.monotonic() > deadline

    for place, (tenant, after) in enumerate(left):
        try:
            stopped_at = after if place and stop() else _rebuild_tenant(runtime, tenant, after, stop)
        except IntegrityError as error:  # such as a damaged tenant key; the other tenants go on
            _report(error)
            runtime.storage.write(STORE_TENANT, lambda db: db.count("duties_failed"))
            continue
        if stopped_at is not None:
            _note(runtime, Cursor(tenant, stopped_at))
            return
    _note(runtime, DONE)


def _is_stale(db: TenantDb, encrypted: EncryptedEntry) -> bool:
    try:
        return reader.internal_index_record(db, encrypted).analyzer < keywords.ANALYZER
    except IntegrityError:  # `doctor` reports it
        return False


def _left_in(db: TenantDb, after: int) -> int:
    """Older records come first, so a tenant whose next few are current has none."""
    with closing(entries.scan(db, "material", ANY, after=after)) as rows:
        searched = (encrypted for encrypted in rows if encrypted.row.state in _SEARCHED)
        sample = [encrypted for _, encrypted in zip(range(8), searched, strict=False)]
    return rebuild_state.count_after(db, after) if any(_is_stale(db, encrypted) for encrypted in sample) else 0


def progress(runtime: Runtime, shown: Sequence[str]) -> Iterator[str]:
    """For `status`, about these tenants."""
    with runtime.storage.database.read() as connection:
        if (cursor := rebuild_state.read(connection, keywords.ANALYZER)) == DONE:
            return
        left, own, count = _remaining(tenants(connection), cursor), set(shown), 0
    for tenant, after in left:
        if tenant in own:
            with runtime.storage.read(tenant) as db:
                count += _left_in(db, after)
    if count:
        yield (
            f"The index of an earlier release is being rebuilt; entries left to check: {count:,}. Recall finds them "
            "meanwhile. This goes on while the store is open, and `memwarden reindex` finishes it now."
        )
