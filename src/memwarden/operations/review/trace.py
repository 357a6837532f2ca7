"""Finds all that came from a source, a writer or an entry, and who was shown it; and revokes it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from memwarden.audit import events
from memwarden.contract.views import View
from memwarden.engine import lineage, reader, recheck, tombstones
from memwarden.engine.lineage import Cascade
from memwarden.engine.transaction import EntryNotVisible, PrivilegedCall, Transaction
from memwarden.model.entry import Entry
from memwarden.model.enums import ANY, RECALLS, EventName
from memwarden.model.errors import IntegrityError
from memwarden.model.review import Showing, Trace
from memwarden.model.sources import Match, Sources
from memwarden.model.times import to_datetime
from memwarden.operations.review.previews import Effects
from memwarden.storage.tables import blocked_sources, entries
from memwarden.storage.tables.keyring import Name

_RULE = "handle:review"


class Selector(NamedTuple):
    """An entry is selected if it matches all that are given."""

    sources: Sources | None
    writer: str | None
    entry: str | None


def _selected(tx: Transaction, selector: Selector) -> Cascade:
    db, find = tx.db, tx.db.keyring.find
    equal: dict[str, object] = {"id": selector.entry} if selector.entry else {}
    if selector.entry and entries.fetch_row(db, selector.entry) is None:
        raise EntryNotVisible("entry")
    if selector.writer:
        equal["writer"] = find(Name.PRINCIPAL, selector.writer)
    if sources := selector.sources:
        names = [name for name in db.keyring.names(Name.SOURCE) if blocked_sources.include(db, sources, name)]
        tokens = {find(Name.SOURCE, name) for name in names}
        # No index has the source, so one pass is cheaper than a query for each page of a site.
        among = entries.rows_where(db, **equal) if equal else entries.each_row(db) if tokens else ()
        rows = [row for row in among if row.source is not None and row.source in tokens]
    else:
        rows = entries.rows_where(db, **equal)
    return lineage.cascade(db, rows, lineage.no_correction)


def _showings(tx: Transaction, ids: set[str]) -> tuple[list[Showing], int]:
    def name(token: str | None) -> str | None:
        return tx.db.keyring.known_name(bytes.fromhex(token or ""))

    found, damaged = [], 0
    for event in events.latest_first(tx.db) if ids else ():
        try:
            body = events.open_body(tx.db, event)
        except IntegrityError:  # counted in Trace.damaged
            damaged += 1
            continue
        if body.name in (EventName.READ, EventName.EXPORT) and (shown := sorted(ids.intersection(body.disclosed))):
            who = {"ref": name(body.ref), "principal": name(body.principal), "operation": body.operation}
            found.append(Showing(id=body.id, at=to_datetime(body.at), entries=shown, **who))  # type: ignore[arg-type]
    return found[::-1], damaged


def record_reading(tx: Transaction, shown: list[Entry]) -> None:
    tx.record(EventName.REVIEW_READ, rule=_RULE, subject=ANY, entries=[entry.id for entry in shown])


def _report(call: PrivilegedCall, cascade: Cascade) -> Trace:
    surviving = [encrypted.row for encrypted, _ in cascade.partly_supported]
    rows = sorted([*cascade.deleted, *surviving], key=entries.written_order)
    with call.read() as tx:
        showings, damaged = _showings(tx, {row.id for row in rows})
    described = recheck.recorded(
        call,
        lambda tx: [entry for row in rows if (entry := reader.describe(tx, row, View.REVIEWER))],
        list,
        record_reading,
    )
    return Trace(
        entries=described,
        recalls=[showing for showing in showings if showing.operation in RECALLS],
        other_reads=[showing for showing in showings if showing.operation not in RECALLS],
        supported_elsewhere=[row.id for row in surviving],
        reinstated=[],
        damaged=damaged + len(rows) - len(described),
    )


def trace(call: PrivilegedCall, selector: Selector) -> Trace:
    with call.read() as tx:
        cascade = _selected(tx, selector)
    return _report(call, cascade)


def set_block(tx: Transaction, sources: Sources, blocked: bool, reason: str) -> None:
    names = {blocked_sources.name_of(sources)}
    if sources.by is Match.SOURCE:
        names |= {name for name in blocked_sources.blocked(tx.db) if blocked_sources.include(tx.db, sources, name)}
    for name in sorted(names):
        tombstones.block(tx.db, name, blocked, tx.now)
    details = tx.free_text(reason=reason, **{sources.by.value: sources.name})
    tx.record(EventName.SOURCE_BLOCK, rule=_RULE, facts={"blocked": blocked}, details=details)


class Revocation(NamedTuple):
    cascade: Cascade
    restored: list[str]
    effects: Effects


def withdraw(tx: Transaction, selector: Selector, reason: str) -> Revocation:
    cascade = _selected(tx, selector)
    ids, restored = tombstones.tombstone(tx.db, cascade, tx.now, revoked=True)
    details = tx.free_text(reason=reason)
    tx.record_by_subject(EventName.DELETE_REQUESTED, cascade.deleted, ids, rule=_RULE, details=details)
    if restored:
        tx.record(EventName.UPDATE, rule=_RULE, entries=restored, facts={"reinstated": True})
    return Revocation(cascade, restored, Effects.of(tx, cascade, restored))


def revoke(call: PrivilegedCall, selector: Selector, reason: str, expected: str | None, *, block: bool) -> Trace:
    def run(tx: Transaction) -> Revocation:
        done = withdraw(tx, selector, reason)
        done.effects.require(expected)
        if block and selector.sources:
            set_block(tx, selector.sources, True, reason)
        return done

    done = call.write_and_sync_journal(run)
    return replace(_report(call, done.cascade), reinstated=done.restored)
