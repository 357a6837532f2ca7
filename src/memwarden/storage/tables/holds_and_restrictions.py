"""Legal holds and restrictions of processing. Each is a line of the journal, so no older database can lack one.

The journal is in every backup and can never be erased, so a line has its subject only as a pseudonym. The wording (the
subject's name, the case and the reason) is in the keyring, where an erasure can reach it. The line has a copy of it
under the epoch key, for a restore from a keyring copy that is older than the line. The next rotation destroys that key,
and writes a keyring copy that has the wording. Lines of the first release have their wording inside.
"""

from __future__ import annotations

import bisect
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from memwarden.crypto.encryption import DecryptionError
from memwarden.model.errors import IntegrityError
from memwarden.model.names import MASK
from memwarden.model.principal import Restriction, Restrictions
from memwarden.storage.database import Connection
from memwarden.storage.tables import journal, requests
from memwarden.storage.tables.journal import HoldOrRestriction
from memwarden.storage.tables.keyring import Name
from memwarden.storage.tables.requests import Request
from memwarden.storage.tenant import StoreKeys, TenantDb

WORDING = "wording"  # the kind of its row among the requests
_LOST = "(lost in a recovery)"


class InForce(NamedTuple):
    by_id: dict[str, HoldOrRestriction]  # the legal holds and the restrictions
    holds: list[HoldOrRestriction]
    restrictions: Restrictions | None  # if there are any


class Order(NamedTuple):
    """A hold or a restriction, and the record that ended it."""

    placed: HoldOrRestriction
    end: HoldOrRestriction | None


_NONE = InForce({}, [], None)


@dataclass
class _TenantLines:
    """One tenant's lines as the journal has them. They are only added to, so an older snapshot takes the first few."""

    numbers: list[int] = field(default_factory=list)
    records: list[HoldOrRestriction] = field(default_factory=list)
    # After so many lines. Wording that is not in the keyring is good only at that count of the tenant's removals.
    in_force: tuple[int, int | None, InForce] = (0, None, _NONE)
    # The subjects of ended orders, as hashes, so that no erased name stays in memory.
    subjects: dict[str, int | None] = field(default_factory=dict)

    def count(self, db: TenantDb) -> int:
        return bisect.bisect(self.numbers, db.holds_seq or 0)


class _Lines:
    """Each line is read and decrypted once, until a transaction that may have added one is undone."""

    def __init__(self, rollbacks: int) -> None:
        self.rollbacks, self.last = rollbacks, 0
        self.by_tenant: dict[str, _TenantLines] = defaultdict(_TenantLines)
        self._lock = threading.Lock()

    def catch_up(self, db: TenantDb) -> None:
        lines = journal.lines(db.connection, self.last, kind="order")
        opened = [(line.seq, journal.open_line(db.keys, line)) for line in lines]
        with self._lock:
            rollbacks, self.rollbacks = self.rollbacks, -1  # if this is interrupted, the next use starts afresh
            for seq, record in opened:
                if seq > self.last and isinstance(record, HoldOrRestriction):
                    own = self.by_tenant[record.tenant]
                    own.records.append(record)
                    own.numbers.append(seq)
                    self.last = seq
            self.rollbacks = rollbacks


def _lines_of(db: TenantDb) -> _TenantLines | None:
    if db.holds_seq is None:
        return None
    known = db.keys.holds_cache
    if not isinstance(known, _Lines) or known.rollbacks != db.keys.rollbacks:
        known = db.keys.holds_cache = _Lines(db.keys.rollbacks)
    if known.last < db.holds_seq:
        known.catch_up(db)
    return known.by_tenant.get(db.tenant)


def current(db: TenantDb) -> InForce:
    """The tenant's holds and restrictions that have not ended. Their wording never changes, so it is read once."""
    if (own := _lines_of(db)) is None:
        return _NONE
    count, (known, removals, found) = own.count(db), own.in_force
    if known > count or removals not in (None, db.removals):
        known, removals, found = 0, None, _NONE
    if known < count:
        added = own.records[known:count]
        ended = {record.id for record in added if record.kind == "end"}
        worded = _worded(db, [record for record in added if record.id not in ended])
        if any(record.case == _LOST for record in worded):
            removals = db.removals
        found = _gather([*(record for record in found.by_id.values() if record.id not in ended), *worded])
        own.in_force = count, removals, found
    return found


def _gather(live: list[HoldOrRestriction]) -> InForce:
    by_id, restrictions = {record.id: record for record in live}, Restrictions()
    for terms in (record.terms for record in by_id.values() if record.kind == "restriction"):
        purposes = None if terms["purposes"] is None else frozenset(terms["purposes"])
        restrictions.by_subject.setdefault(terms["subject"], []).append(Restriction(purposes, terms["sensitive"]))
    holds = [record for record in by_id.values() if record.kind == "hold"]
    return InForce(by_id, holds, restrictions if restrictions.by_subject else None)


def _orders(db: TenantDb, is_wanted: Callable[[str], bool]) -> list[Order]:
    own = _lines_of(db)
    lines = _worded(db, [record for record in own.records[: own.count(db)] if is_wanted(record.id)] if own else [])
    ends = {record.id: record for record in lines if record.kind == "end"}
    return [Order(record, ends.get(record.id)) for record in lines if record.kind != "end"]


def every(db: TenantDb) -> list[Order]:
    """Ended or not."""
    return _orders(db, lambda order_id: True)


def find(db: TenantDb, order_id: str) -> Order | None:
    return next(iter(_orders(db, order_id.__eq__)), None)


def ended_about(db: TenantDb, subject: str | None) -> list[Order]:
    """The ended orders that name this subject or none. With None, all ended orders."""
    if (own := _lines_of(db)) is None:
        return []
    hashes, live, wanted = own.subjects, current(db).by_id, (None, hash(subject))
    found = _orders(db, lambda order_id: order_id not in live and (subject is None or hashes.get(order_id) in wanted))
    for order, _ in found:  # a name can only be masked, so an old hash at worst has an order read for nothing
        hashes.setdefault(order.id, hash(order.terms["subject"]) if "subject" in order.terms else None)
    return [order for order in found if subject is None or order.placed.terms.get("subject", subject) == subject]


def _row_id(record: HoldOrRestriction) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{record.id} {record.kind}"))


def _save_wording(db: TenantDb, record: HoldOrRestriction) -> None:
    named = {"named_subject": record.terms.get("subject"), "reference": record.case, "token": record.token}
    row = Request(_row_id(record), WORDING, record.by, record.at, 0, record.reason, "closed", **named)  # type: ignore[arg-type]
    requests.save(db, row)


def _with(record: HoldOrRestriction, subject: str | None, case: str, reason: str) -> HoldOrRestriction:
    terms = record.terms if subject is None else record.terms | {"subject": subject}
    return msgspec.structs.replace(record, terms=terms, case=case, reason=reason)


def _unsealed(keys: StoreKeys, record: HoldOrRestriction) -> HoldOrRestriction | None:
    """None once its epoch key is gone."""
    try:
        plain = keys.open_for_epoch(record.sealed, record.tenant, WORDING, _row_id(record))
    except (IntegrityError, DecryptionError):
        return None
    return _with(record, *msgspec.msgpack.decode(plain))


def _worded(db: TenantDb, records: Sequence[HoldOrRestriction]) -> list[HoldOrRestriction]:
    ids = [_row_id(record) for record in records]
    rows = {row.id: row for row in requests.fetch_many(db, ids)} if ids else {}
    return [_worded_by(db, record, rows.get(row_id)) for record, row_id in zip(records, ids, strict=True)]


def _worded_by(db: TenantDb, record: HoldOrRestriction, row: Request | None) -> HoldOrRestriction:
    if row:
        return msgspec.structs.replace(_with(record, row.named_subject, row.reference, row.reason), token=row.token)
    if not record.sealed:
        return record
    if unsealed := _unsealed(db.keys, record):
        return unsealed
    # A hold whose subject cannot be told covers every subject, until someone releases it.
    subject = db.keyring.known_name(record.token) or (_LOST if record.kind == "restriction" else None)
    return _with(record, subject, _LOST, _LOST)


def append(db: TenantDb, record: HoldOrRestriction) -> None:
    """Add a hold, a restriction or the end of one. The caller copies the journal to the anchor before it returns."""
    subject = record.terms.get("subject")
    record = msgspec.structs.replace(record, token=db.keyring.optional_token(Name.SUBJECT, subject))
    _save_wording(db, record)
    wording = msgspec.msgpack.encode((subject, record.case, record.reason))
    sealed = db.keys.seal_for_epoch(wording, db.epoch, db.tenant, WORDING, _row_id(record))
    terms = {name: value for name, value in record.terms.items() if name != "subject"}
    line = msgspec.structs.replace(record, terms=terms, case="", reason="", sealed=sealed)
    db.take_last_steps()  # this line cannot wait, as the transaction goes by it, and those before it stay before it
    db.holds_seq = journal.append(db.connection, db.keys, line)


def replay(db: TenantDb, record: HoldOrRestriction, keys: StoreKeys) -> None:
    """Give a keyring that is older than the line its wording, before a rotation makes the line's copy useless."""
    if record.sealed and (unsealed := _unsealed(keys, record)):
        take_wording(db, unsealed)


def take_wording(db: TenantDb, worded: HoldOrRestriction) -> None:
    """Unless the keyring has its own."""
    if requests.fetch(db, _row_id(worded)) is None:
        subject, token = worded.terms.get("subject", MASK), None
        if subject != MASK and worded.token and (token := db.keyring.find(Name.SUBJECT, subject)) is None:
            db.keyring.add_name(Name.SUBJECT, subject, token := worded.token)
        _save_wording(db, msgspec.structs.replace(worded, token=token))


def wordings_in(connection: Connection, keys: StoreKeys) -> list[HoldOrRestriction]:
    """For a store that has parted from this database, and whose keys no longer open its lines' wording."""
    records = (journal.open_line(keys, line) for line in list(journal.lines(connection, kind="order")))
    sealed = (record for record in records if isinstance(record, HoldOrRestriction) and record.sealed)
    return [_worded(TenantDb.enter(connection, keys, record.tenant, create=False), [record])[0] for record in sealed]


def reword(db: TenantDb, order: Order, change: Callable[[str], str], *, unname: bool) -> None:
    """Change the case and reasons of an order that has ended. Call `db.removed` next, which asks for a rotation."""
    for record in filter(None, order):
        subject = MASK if unname and "subject" in record.terms else None
        if (changed := _with(record, subject, change(record.case), change(record.reason))) != record:
            _save_wording(db, changed)
