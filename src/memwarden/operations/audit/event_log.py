"""Reads the audit log for an auditor: lists its events in either direction.

Every read of the log is itself recorded in the log.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self

from memwarden.audit import events
from memwarden.audit.views import DAMAGED, TRIMMED, Event, view
from memwarden.engine import short_ids
from memwarden.engine.runtime import Runtime
from memwarden.engine.transaction import PrivilegedCall, Transaction
from memwarden.model import limits, validation
from memwarden.model.enums import EventName
from memwarden.model.errors import IntegrityError, NotFound
from memwarden.model.principal import Principal
from memwarden.model.times import EARLIEST, NEVER, to_datetime, to_micros
from memwarden.storage.tables import entries, holds_and_restrictions, log
from memwarden.storage.tables.keyring import Name
from memwarden.storage.tenant import TenantDb

Place = tuple[int, int]  # in a log: the epoch, and the position in it
Opened = tuple[Event, events.Body | None]  # a notice has no body


class EventFilter(NamedTuple):
    """An event must pass every test that is not None."""

    name: EventName | None
    entry: str | None
    subject: str | None
    since: int
    until: int
    operation: str | None = None

    @classmethod
    def parse(cls, name: object, entry: object, subject: object, since: object, until: object) -> Self:
        return cls(
            None if name is None else validation.member(EventName, name, "name"),
            None if entry is None else validation.identifier(entry, "entry"),
            validation.optional_name(subject, "subject"),
            EARLIEST if since is None else to_micros(since, "since"),
            NEVER if until is None else to_micros(until, "until"),
        )


class Listing(NamedTuple):
    """A listing in progress. It covers the events between `after` and `end`, so it leaves out later ones."""

    wanted: EventFilter
    pseudonym: str | None  # of the filter's subject, as events name it
    orders: frozenset[str]  # the ids of that subject's holds and restrictions
    after: Place
    end: Place
    marks_damage: bool = False  # with a notice in the event's place, where it would otherwise raise

    def matches(self, body: events.Body) -> bool:
        wanted = self.wanted
        return (
            wanted.name in (None, body.name)
            and wanted.operation in (None, body.operation)
            and (wanted.entry is None or _names(body, wanted.entry))
            and (wanted.subject is None or self._is_about_subject(body))
            and wanted.since <= body.at < wanted.until
        )

    def _is_about_subject(self, body: events.Body) -> bool:
        facts = body.facts or {}
        return self.pseudonym in subjects_in(body) or not self.orders.isdisjoint(
            map(facts.get, ("hold", "restriction"))
        )


def subjects_in(body: events.Body) -> set[str]:
    """The pseudonyms of those whom an event is about. A request may have its own among its facts."""
    requester = (body.facts or {}).get("subject") if body.name == EventName.SUBJECT_REQUEST else None
    return set(filter(None, (body.subject, requester, *(body.subjects or ()))))


def _names(body: events.Body, entry: str) -> bool:
    """An id is still short here only if its entry's row has gone, which the log outlives."""
    if short_ids.is_short(entry):
        return any(short_ids.is_tail_of(entry, entry_id) for entry_id in body.disclosed)
    return entry in body.disclosed


def no_such_event(named_by: str) -> NotFound:
    return NotFound(f"This log has no event with that {named_by}. Under a multi-tenant policy, name the tenant.")


def _orders_about(db: TenantDb, name: str, token: bytes | None) -> Iterator[str]:
    for order, _ in holds_and_restrictions.every(db):
        row = entries.fetch_row(db, order.terms["entry"]) if "entry" in order.terms else None
        if order.terms.get("subject") == name or (row and row.subject == token):
            yield order.id


def listing_of(tx: Transaction, wanted: EventFilter) -> Listing:
    """A listing of the whole log as it stands."""
    token = tx.db.keyring.find(Name.SUBJECT, wanted.subject) if wanted.subject else None
    orders = frozenset(_orders_about(tx.db, wanted.subject, token) if wanted.subject else ())
    return Listing(wanted, token.hex() if token else None, orders, (0, 0), (tx.db.log_epoch, tx.db.log_size))


def begin(call: PrivilegedCall, wanted: EventFilter, *, mark_damage: bool = False) -> Listing:
    """Record the read, and return a listing of the whole log as it was just before."""
    wanted = wanted._replace(entry=wanted.entry and short_ids.expand_among_all(call, wanted.entry, "entry"))
    with call.read() as tx:
        listing = listing_of(tx, wanted)._replace(marks_damage=mark_damage)
    call.note(EventName.AUDIT_READ)
    return listing


def _notice(tx: Transaction, name: str, place: Place, problem: str, count: int = 1) -> Opened:
    """Stands in for the `count` events that end at a place. Its time is when they were missed."""
    notice = Event(
        id=f"{name}:{tx.db.tenant}:{place[0]}:{place[1]}",
        name=name,
        operation=tx.call.operation,
        at=to_datetime(tx.now),
        tenant=tx.db.tenant or None,
        epoch=place[0],
        position=place[1],
        entries=[],
        facts={"problem": problem, "events": count},
        principal=None,
        subject_token=None,
        rule=None,
        policy_digest=None,
        details=None,
    )
    return notice, None


def _if_wanted(tx: Transaction, listing: Listing, event: events.StoredEvent) -> Opened | None:
    """No filter can rule out a damaged event."""
    try:
        body = events.open_body(tx.db, event)
        return (view(tx.db, event, body), body) if listing.matches(body) else None
    except IntegrityError as error:
        if not listing.marks_damage:
            raise
        return _notice(tx, DAMAGED, place_of(event), str(error))


def _gaps(tx: Transaction, after: Place, event: events.StoredEvent, *, trims: bool) -> Iterator[Opened]:
    """The notices for the events that should stand between a place and the next event."""
    expected = after[1] + 1 if after[0] == event.epoch else 0
    if event.position <= expected:
        return
    kept_from = max(expected, min(events.start_of(tx.db, event.epoch).size, event.position))
    where = events.place(tx.db.tenant, event.epoch)
    if trims and kept_from > expected:
        problem = f"Events {expected} to {kept_from - 1} of {where} were dropped for their age before they were read."
        yield _notice(tx, TRIMMED, (event.epoch, kept_from - 1), problem, kept_from - expected)
    if event.position > kept_from:
        problem = f"The audit log was altered: events {kept_from} to {event.position - 1} of {where} are missing."
        yield _notice(tx, DAMAGED, (event.epoch, event.position - 1), problem, event.position - kept_from)


def opened(
    tx: Transaction, listing: Listing, page: Iterable[events.StoredEvent], *, trims: bool = False
) -> Iterator[Opened]:
    """The matches in a page that follows `listing.after`. With `trims`, events dropped for their age get a notice."""
    after = listing.after
    for event in page:
        if listing.marks_damage:
            yield from _gaps(tx, after, event, trims=trims)
        if found := _if_wanted(tx, listing, event):
            yield found
        after = place_of(event)


def read_page(call: PrivilegedCall, listing: Listing) -> tuple[list[Event], Listing | None]:
    """Return the matches in the next page of the log, and the listing to go on with, or None at its end."""
    with call.read() as tx:
        page = [event for event in events.page_after(tx.db, *listing.after) if place_of(event) < listing.end]
        found = [event for event, _ in opened(tx, listing, page)]
    return found, listing._replace(after=place_of(page[-1])) if page else None


def oldest_first(new_call: Callable[[], PrivilegedCall], listing: Listing | None) -> Iterator[Event]:
    """Yield the listing's events. Each page is read in a call of its own, which checks the role again."""
    while listing:
        with new_call() as call:
            found, listing = read_page(call, listing)
        yield from found


def latest_events(
    runtime: Runtime,
    principal: Principal,
    *,
    count: int,
    scanned: int,
    before: Place | None = None,
    operation: str | None = None,
    name: str | None = None,
    entry: str | None = None,
    subject: str | None = None,
    since: str | None = None,
    until: str | None = None,
) -> tuple[list[Event], Place | None]:
    """Return up to `count` matches among the `scanned` events before a place, latest first.

    The second result is the place to go on from, or None at the start of the log.
    """
    wanted = EventFilter.parse(name, entry, subject or None, since, until)._replace(operation=operation)
    found: list[Event] = []
    with PrivilegedCall(runtime, principal, "audit", "events") as call:
        listing = begin(call, wanted, mark_damage=True)
        place = before or listing.end
        for _ in range(max(1, scanned // limits.PAGE_ROWS)):
            with call.read() as tx:
                page = log.before(tx.db, *place, limits.PAGE_ROWS)
                for event in map(events.StoredEvent._make, page):
                    if match := _if_wanted(tx, listing, event):
                        if len(found) == count:
                            return found, place
                        found.append(match[0])
                    place = place_of(event)
            if len(page) < limits.PAGE_ROWS:
                return found, None
    return found, place


def place_of(event: events.StoredEvent) -> Place:
    return event.epoch, event.position
