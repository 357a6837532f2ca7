"""The journal: what an older database must never undo.

It holds each forget, erasure, redaction, blocked source, legal hold, restriction, policy, revoked service token and
replica. A line is committed with its change, then copied to the anchor, and only then does the call return.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import msgspec

from memwarden.crypto.encryption import DecryptionError
from memwarden.model.errors import IntegrityError
from memwarden.storage.database import Connection, Database
from memwarden.storage.ledger import GUARDED_KINDS, Compared, Ledger, Line
from memwarden.storage.tenant import StoreKeys, TenantDb, rollback_detected


class Erasure(msgspec.Struct):
    id: str
    token: bytes | None  # of the subject; None for the whole tenant
    change: int
    received_at: int
    due_at: int


class Forgotten(msgspec.Struct, tag="forget"):
    at: int
    tenant: str
    entries: list[str]
    revoked: bool = False  # then what they had replaced became current again
    erasure: Erasure | None = None
    # On a replica, for what the service withdrew: the change counter then. Sync may store such an id again later.
    up_to: int | None = None
    dropped: bool = False  # by `import --sync`, so that an import may store them again
    barred: list[str] = []  # dropped entries that had come back as these, and now stay gone

    def covers(self, seq: int) -> bool:
        return self.up_to is None or seq <= self.up_to


class Enrolled(msgspec.Struct, tag="replica"):
    """A replica got its first lease, or a longer one than before. With a lease of 0, it was retired."""

    at: int
    tenant: str
    id: str
    owner: bytes
    lease: int
    position: int


class HoldOrRestriction(msgspec.Struct, tag="order", omit_defaults=True):
    """A hold or a restriction, or the end of the one with this id."""

    at: int
    tenant: str
    id: str
    kind: str
    by: str
    reason: str
    terms: dict[str, Any] = {}
    case: str = ""
    token: bytes | None = None  # of its subject
    sealed: bytes = b""  # its wording; see holds_and_restrictions.py


class Redacted(msgspec.Struct, tag="redact"):
    """The entries got a new text under a new key. A row without the mark still has the old ones."""

    at: int
    tenant: str
    mark: str
    entries: list[str]


class Canary(msgspec.Struct):
    tenants: tuple[str, ...]
    subjects: tuple[str, ...]
    max_errors: int
    max_denials: int
    max_deletions: int
    max_hidden: int = 20


class SourceBlocked(msgspec.Struct, tag="block"):
    at: int
    tenant: str
    source: str
    blocked: bool


class PolicyApplied(msgspec.Struct, tag="policy"):
    at: int
    document: str  # JSON
    by: str | None = None
    earlier: str | None = None  # the document that a rollback brings back
    trial_until: int = 0
    canary: Canary | None = None
    rolled_back: str | None = None  # the digest of the document that this one undid
    unconfirmed: int = 0  # entries that it ends, whose purge waits for a confirmation
    confirms: bool = False  # this line repeats the one before it, to let that purge go ahead

    def can_roll_back(self, now: int) -> bool:
        return self.earlier is not None and (now < self.trial_until or self.unconfirmed > 0)


class TokenRevoked(msgspec.Struct, tag="token"):
    at: int
    id: str


TenantRecord = Forgotten | Redacted | SourceBlocked | HoldOrRestriction | Enrolled
Record = TenantRecord | PolicyApplied | TokenRevoked
_decode = msgspec.msgpack.Decoder(Record).decode


def append(connection: Connection, keys: StoreKeys, record: Record) -> int:
    connection.lock_journal()
    seq: int = connection.execute("SELECT coalesce(max(seq), 0) + 1 FROM journal").fetchone()[0]
    kind = str(record.__struct_config__.tag)
    encrypted = keys.journal.encrypt(msgspec.msgpack.encode(record), (keys.store_id, "journal", seq, kind))
    connection.execute("INSERT INTO journal VALUES (?, ?, ?)", (seq, kind, encrypted))
    return seq


def append_last(db: TenantDb, record: TenantRecord) -> None:
    """At the end of the transaction, so that other tenants' lines wait only for its commit."""
    db.last_steps += (functools.partial(append, db.connection, db.keys, record),)


def open_line(keys: StoreKeys, line: Line) -> Record:
    try:
        record: Record = _decode(keys.journal.decrypt(line.encrypted, (keys.store_id, "journal", line.seq, line.kind)))
    except DecryptionError:
        raise IntegrityError(f"Line {line.seq} of the journal is damaged. Run `memwarden recover`.") from None
    return record


def is_readable(keys: StoreKeys, line: Line) -> bool:
    try:
        open_line(keys, line)
    except IntegrityError:
        return False
    return True


def lines(connection: Connection, after: int = 0, *, kind: str | None = None) -> Iterator[Line]:
    where, arguments = ("kind = ? AND", (kind, after)) if kind else ("", (after,))
    return map(Line._make, connection.execute(f"SELECT * FROM journal WHERE {where} seq > ? ORDER BY seq", arguments))


def forgotten(db: TenantDb, after: int) -> list[Line]:
    """The later lines of forgets and erasures of every tenant, also those of this transaction."""
    db.take_last_steps()
    return list(lines(db.connection, after, kind="forget"))


def applied(connection: Connection, keys: StoreKeys) -> PolicyApplied:
    row = connection.execute("SELECT * FROM journal WHERE kind = 'policy' ORDER BY seq DESC LIMIT 1").fetchone()
    record = open_line(keys, Line._make(row)) if row else None
    if not isinstance(record, PolicyApplied):
        raise IntegrityError("The recorded policy is missing from the journal. Run `memwarden recover`.")
    return record


def line_at(connection: Connection, seq: int) -> Line | None:
    row = connection.execute("SELECT * FROM journal WHERE seq = ?", (seq,)).fetchone()
    return Line._make(row) if row else None


def first_lacking(connection: Connection, anchored: list[Line]) -> Line | None:
    # Read as their users read them: a line that a damaged index hides is as good as gone.
    found: set[Line | None] = {line_at(connection, line.seq) for line in anchored if line.kind not in GUARDED_KINDS}
    for kind in GUARDED_KINDS:
        if own := [line.seq for line in anchored if line.kind == kind]:
            found.update(lines(connection, min(own) - 1, kind=kind))
    return next((line for line in anchored if line not in found), None)


def replace_all(connection: Connection, replacement: list[Line]) -> None:
    connection.execute("DELETE FROM journal")
    connection.executemany("INSERT INTO journal VALUES (?, ?, ?)", replacement)


def copy_to_anchor(database: Database, ledger: Ledger, keys: StoreKeys) -> int:
    """Append the lines that the anchor lacks, and return the last number. Raises if the database lacks one.

    A process compares each guarded line once. After that, an older database shows by its lack of the last line, and a
    line that was deleted from the middle shows in `recount`.
    """
    # The anchor is read first: it only ever trails the database, so a concurrent forget cannot look like a loss.
    before = ledger.compared
    anchored = ledger.guarded(before.seq)
    last = max((line.seq for line in anchored), default=0)
    with database.read() as connection:
        if lacking := first_lacking(connection, anchored):
            raise rollback_detected(f"it lacks line {lacking.seq} of the journal")
        missing = list(lines(connection, after=last))
    for line in missing:
        open_line(keys, line)
    if missing:
        ledger.add(missing)
        last = missing[-1].seq
    kinds = [line.kind for line in (*anchored, *missing) if line.seq > before.seq]
    counts = tuple(count + kinds.count(kind) for count, kind in zip(before.counts, GUARDED_KINDS, strict=True))
    if not before.seq:
        keys.holds_cache = None  # it may have been filled while a line was missing
    ledger.compared = Compared(last, counts) if last >= before.seq else Compared()
    return last


def recount(database: Database, ledger: Ledger) -> None:
    """If a guarded line has gone since it was compared, have the next `copy_to_anchor` compare them all again."""
    compared = ledger.compared
    if any(compared.counts):
        with database.read() as connection:
            sql = "SELECT count(*) FROM journal WHERE kind = ? AND seq <= ?"
            asked = [connection.execute(sql, (kind, compared.seq)) for kind in GUARDED_KINDS]
            if tuple(rows.fetchone()[0] for rows in asked) != compared.counts:
                ledger.compared = Compared()
