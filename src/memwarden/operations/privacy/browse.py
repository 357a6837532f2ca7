"""The console's reads: what a principal may do, a subject's entries, and an entry's lineage.

Each read of entries needs the role of a handle that could show the same, and is recorded before it returns.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from memwarden.contract.decisions import decide_handle, decide_request, decide_whole_store
from memwarden.contract.review import decide_reviewer
from memwarden.contract.views import STATES, View
from memwarden.engine import lineage, reader, recheck
from memwarden.engine.purge import holds_on, is_preserved
from memwarden.engine.runtime import Runtime
from memwarden.engine.transaction import Call, EntryNotVisible, PrivilegedCall, Transaction
from memwarden.model import limits, names, validation
from memwarden.model.entry import Entry
from memwarden.model.enums import ANY, EventName, State
from memwarden.model.errors import Denied
from memwarden.model.principal import Principal
from memwarden.model.privacy import Hold
from memwarden.model.review import ItemKind
from memwarden.operations.privacy import legal_holds
from memwarden.operations.review import review_queue
from memwarden.policy.policy import Action
from memwarden.storage.tables import entries, holds_and_restrictions
from memwarden.storage.tables.keyring import Name

T = TypeVar("T")


class SubjectOverview(NamedTuple):
    """A subject as a privacy officer sees it. Unlike an export, looking at it answers no request."""

    total: int
    entries: list[Entry]  # one page, latest first
    unreadable: list[str]  # of that page
    on_hold: int  # entries under a legal hold, forgotten ones included
    holds: list[Hold]
    restrictions: list[dict[str, Any]]
    preserved: int  # of the total: forgotten or erased, and kept by a hold or a minimum retention


class LineageGraph(NamedTuple):
    entries: dict[str, Entry]
    whole: bool  # False if relatives were left out, as too many or as damaged


def abilities(runtime: Runtime, principal: Principal) -> frozenset[str]:
    """What is worth offering to the principal. It grants nothing: each call is decided again."""
    policy = runtime.policy()
    decisions = {
        "review": decide_reviewer(policy, principal, "review"),
        "privacy": decide_reviewer(policy, principal, "privacy"),
        "audit": decide_handle(policy, principal, "audit"),
        "maintenance": decide_handle(policy, principal, "maintenance"),
        "policy": decide_whole_store(policy, principal, "maintenance"),
        "recall": decide_request(policy, principal, Action.RECALL, None, runtime.now()),
    }
    return frozenset(name for name, decision in decisions.items() if decision.allowed)


def record_refusal(runtime: Runtime, principal: Principal, ability: str) -> None:
    """Record that the principal asked for what `abilities` leaves out, as the handle itself would have."""
    handle, whole = ("maintenance", True) if ability == "policy" else (ability, False)
    privileged = PrivilegedCall(runtime, principal, handle, "browse", whole_store=whole)
    call = Call(runtime, principal, "browse") if ability == "recall" else privileged
    with suppress(Denied), call, call.read() as tx:
        tx.authorise(Action.RECALL)


def queue_length(runtime: Runtime, principal: Principal) -> int:
    with PrivilegedCall(runtime, principal, "review", "queue_length") as call:
        call.note(EventName.INSPECT)
        with call.read() as tx:
            return len(review_queue.pending(tx, list(ItemKind)))


def subjects(runtime: Runtime, principal: Principal, containing: str) -> list[str]:
    """The names that contain each word of the text, whatever the letter case, spacing or accents."""
    wanted = validation.string(containing, "subject", 4 * limits.NAME_CHARS)
    with PrivilegedCall(runtime, principal, "privacy", "subjects") as call:
        call.note(EventName.INSPECT)
        with call.read() as tx:
            tokens: Iterable[Any] = entries.count_by(tx.db, "subject")
            known = [name for token in tokens if (name := tx.db.keyring.known_name(token))]
    return sorted((name for name in known if names.contains(name, wanted)), key=lambda name: (name.casefold(), name))


def _recorded(call: PrivilegedCall, look: Callable[[Transaction], T], shown: Callable[[T], Iterable[Entry]]) -> T:
    def record(tx: Transaction, found: T) -> None:
        ids = [entry.id for entry in shown(found)]
        tx.record(EventName.REVIEW_READ, rule=f"handle:{call.handle}", subject=ANY, entries=ids)

    return recheck.recorded(call, look, shown, record)


def subject_overview(runtime: Runtime, principal: Principal, subject: str, page: slice) -> SubjectOverview:
    name = validation.name(subject, "subject")

    def look(tx: Transaction) -> SubjectOverview:
        db, standing = tx.db, holds_and_restrictions.current(tx.db)
        token = db.keyring.find(Name.SUBJECT, name)
        rows = entries.rows_where(db, subject=token) if token else []
        forgotten = (row for row in rows if row.state == State.TOMBSTONED)
        preserved = [row for row in forgotten if is_preserved(db, tx.policy, row, tx.now)]
        stored = (row for row in rows if row.state in STATES[View.OFFICER])
        kept = sorted([*stored, *preserved], key=entries.written_order, reverse=True)
        found, unreadable = reader.read_rows(tx, kept[page], View.LEGAL_HOLD)
        covering = [holds_on(db, tx.policy, row, tx.now) for row in rows if row.state != State.PURGED]
        ids = {hold for holds in covering for hold in holds}
        own = [order for order in standing.by_id.values() if order.id in ids or order.terms.get("subject") == name]
        holds = [legal_holds.described(tx, order) for order in own if order.kind == "hold"]
        restrictions = [{"id": order.id, **order.terms} for order in own if order.kind == "restriction"]
        on_hold = sum(map(bool, covering))
        return SubjectOverview(len(kept), found[::-1], unreadable, on_hold, holds, restrictions, len(preserved))

    with PrivilegedCall(runtime, principal, "privacy", "subject") as call:
        return _recorded(call, look, lambda found: found.entries[::-1])


def _reading(runtime: Runtime, principal: Principal, operation: str) -> tuple[PrivilegedCall, View]:
    """A call on the handle that shows the principal most, and that handle's view."""
    if "privacy" in abilities(runtime, principal):
        return PrivilegedCall(runtime, principal, "privacy", operation), View.OFFICER
    return PrivilegedCall(runtime, principal, "review", operation), View.REVIEWER


def entries_by_id(runtime: Runtime, principal: Principal, ids: Collection[str]) -> dict[str, Entry]:
    """Those of the entries that still have a readable label."""
    call, shown_in = _reading(runtime, principal, "entries")

    def look(tx: Transaction) -> dict[str, Entry]:
        rows = filter(None, (entries.fetch_row(tx.db, validation.identifier(entry_id)) for entry_id in ids))
        return {entry.id: entry for row in rows if (entry := reader.describe(tx, row, shown_in))}

    with call:
        return _recorded(call, look, lambda found: found.values())


def lineage_graph(runtime: Runtime, principal: Principal, entry: str, most: int) -> LineageGraph:
    """The entry first, then what it rests on or replaced, and what rests on it or replaced it."""
    entry_id = validation.identifier(entry)
    call, shown_in = _reading(runtime, principal, "lineage")

    def look(tx: Transaction) -> LineageGraph:
        row = entries.fetch_row(tx.db, entry_id)
        if row is None:
            raise EntryNotVisible("id")
        own = reader.describe(tx, row, shown_in)
        if own is None:
            raise entries.damaged(row, "content")
        earlier = _ancestors(tx, own, shown_in, most // 2)
        found = {own.id: own} | earlier.entries
        cascade = lineage.cascade(tx.db, [row], lambda parent, successor: True)
        later = sorted(
            [*cascade.deleted[1:], *(encrypted.row for encrypted, _ in cascade.partly_supported)],
            key=entries.written_order,
        )
        shown = [reader.describe(tx, later_row, shown_in) for later_row in later[: most - len(found)]]
        found |= {relative.id: relative for relative in shown if relative}
        return LineageGraph(found, earlier.whole and len(shown) == len(later) and all(shown))

    with call:
        return _recorded(call, look, lambda found: found.entries.values())


def _ancestors(tx: Transaction, entry: Entry, shown_in: View, most: int) -> LineageGraph:
    found: dict[str, Entry] = {}
    waiting, whole = [entry], True
    for child in waiting:
        for parent_id in filter(None, (child.supersedes, *child.evidence)):
            if parent_id in found:
                continue
            row = entries.fetch_row(tx.db, parent_id) if len(found) < most else None
            if parent := row and reader.describe(tx, row, shown_in):
                found[parent_id] = parent
                waiting.append(parent)
            else:
                whole = False
    return LineageGraph(found, whole)
