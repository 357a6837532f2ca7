"""Writes and decrypts audit events.

An event's body is its Merkle leaf, and holds no name or text. Those go in its details, which are encrypted under a key
for the subject and the period, so that they can be erased while the log still verifies.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

import msgspec

from memwarden.crypto.encryption import DecryptionError
from memwarden.model import limits
from memwarden.model.enums import ANY, EventName, Subject
from memwarden.model.errors import IntegrityError
from memwarden.model.ids import new_id
from memwarden.model.principal import Principal, describe, minted_token_of
from memwarden.model.times import DAY
from memwarden.storage.tables import log
from memwarden.storage.tables.entries import subject_token, subjects_of
from memwarden.storage.tables.keyring import Name
from memwarden.storage.tables.log import StoredEvent as StoredEvent
from memwarden.storage.tenant import StoreKeys, TenantDb

_SALT_BYTES = 16

# Readers of the log find events here, and then pass them to `open_body`.
in_epoch, latest_first, at_position, page_after = log.in_epoch, log.latest_first, log.at_position, log.page_after
with_id, with_ref, epochs = log.with_id, log.with_ref, log.epochs


class Body(msgspec.Struct, omit_defaults=True):
    id: str
    name: str
    at: int
    operation: str
    commitment: str  # SHA-256 of the salted details
    policy: str | None = None
    rule: str | None = None
    principal: str | None = None  # this and the next two are pseudonyms, in hex
    subject: str | None = None
    ref: str | None = None
    entries: Sequence[str] = ()
    facts: Mapping[str, Any] | None = None
    subjects: Sequence[str] | None = None  # of an event about several: the pseudonyms of those whose entries it names

    @property
    def disclosed(self) -> list[str]:
        """The entries, and those that an answer's citations named."""
        return [*self.entries, *(self.facts or {}).get("cited", ())]


@dataclass(slots=True)
class Happening:
    """An event to record. `facts` are stored in the clear: counts, ids and rule names only."""

    name: EventName
    operation: str
    rule: str | None = None
    subject: Subject | None = None
    entries: Sequence[str] = ()
    ref: str | None = None
    facts: Mapping[str, Any] | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    tokens: Sequence[bytes] = ()  # pseudonyms of the subjects that it concerns, in place of `subject`


class Start(msgspec.Struct, frozen=True):
    """What is kept of an epoch's dropped events."""

    size: int = 0
    frontier: bytes = b""
    lost: list[tuple[int, int, str]] = []  # the heads that a recovery among them gave up


_encode = msgspec.json.Encoder().encode
_decode_body = msgspec.json.Decoder(Body).decode


def period_of(at: int) -> int:
    return at // (limits.DETAIL_KEY_DAYS * DAY)


def record(
    db: TenantDb, principal: Principal | None, policy_digest: str | None, now: int, happenings: Iterable[Happening]
) -> list[str]:
    """Append events to the tenant's log, in the caller's transaction, and return their ids."""
    who = db.keyring.token(Name.PRINCIPAL, principal.id).hex() if principal else None
    caller: dict[str, Any] = {"principal": describe(principal)} if principal else {}
    if principal and (token_id := minted_token_of(principal)):
        caller["minted_token"] = token_id
    stored = []
    for happening in happenings:
        subject = subject_token(db, happening.subject)
        ref = db.keyring.optional_token(Name.REF, happening.ref)
        salted = os.urandom(_SALT_BYTES) + _encode({**caller, **happening.details})
        body = Body(
            id=new_id(),
            name=happening.name,
            at=now,
            operation=happening.operation,
            commitment=sha256(salted).hexdigest(),
            policy=policy_digest,
            rule=happening.rule,
            principal=who,
            subject=subject.hex() or None,
            ref=ref.hex() if ref else None,
            entries=happening.entries,
            facts=happening.facts,
        )
        if happening.subject is ANY:
            body.subjects = [token.hex() for token in subjects_of(db, body.disclosed) if token]
        elif happening.tokens:
            body.subjects = [token.hex() for token in happening.tokens if token]
        stored.append(encrypt(db, db.log_epoch, db.log_size, body, _encode(body), salted))
        db.log_size += 1
    log.insert(db, stored)
    return [event.id for event in stored]


def encrypt(db: TenantDb, epoch: int, position: int, body: Body, leaf: bytes, salted: bytes | None) -> StoredEvent:
    """Build the stored form of an event: its details encrypted, and a MAC over the whole row."""
    subject, period, details = bytes.fromhex(body.subject or ""), period_of(body.at), b""
    if salted is not None:
        key = db.keyring.detail_key(subject, period) or db.keyring.add_detail_key(subject, period)
        details = key.encrypt(salted, (db.keys.store_id, db.tenant, body.id, "details"))
    fields = (db.tenant, epoch, position, body.id, bytes.fromhex(body.ref) if body.ref else None, leaf)
    return StoredEvent(*fields, db.keys.events.tag((db.keys.store_id, fields, details)), details)


def place(tenant: str, epoch: int, position: int | None = None) -> str:
    """Name a log's epoch, or one event in it, for an error message."""
    log = f"tenant {tenant!r}'s log" if tenant else "the store's log"
    return f"{log}, epoch {epoch}" if position is None else f"event {position} of {log}, epoch {epoch}"


def is_authentic(keys: StoreKeys, event: StoredEvent) -> bool:
    return keys.events.accepts(event.mac, (keys.store_id, event[:-2], event.details))


def has_valid_mac(db: TenantDb, event: StoredEvent) -> bool:
    return is_authentic(db.keys, event)


def open_body(db: TenantDb, event: StoredEvent) -> Body:
    """Check the event's MAC, and decode its body."""
    if not has_valid_mac(db, event):
        raise IntegrityError(f"The audit log was altered: {place(*event[:3])} does not match its MAC.")
    return _decode_body(event.body)


def open_salted(db: TenantDb, event: StoredEvent, body: Body) -> bytes | None:
    """Decrypt an event's salted details, or return None if their key has been destroyed.

    The event's MAC covers the details, so a failure here cannot mean that they were altered.
    """
    key = db.keyring.detail_key(bytes.fromhex(body.subject or ""), period_of(body.at))
    try:
        return key.decrypt(event.details, (db.keys.store_id, db.tenant, body.id, "details")) if key else None
    except DecryptionError:  # a new key has taken the place of theirs
        return None


def open_details(db: TenantDb, event: StoredEvent, body: Body) -> dict[str, Any]:
    salted = open_salted(db, event, body)
    return {"destroyed": True} if salted is None else msgspec.json.decode(salted[_SALT_BYTES:], type=dict[str, Any])


def start_of(db: TenantDb, epoch: int) -> Start:
    if (encrypted := log.encrypted_start(db, epoch)) is None:
        return Start()
    try:
        context = (db.keys.store_id, db.tenant, "log start", epoch)
        return msgspec.msgpack.decode(db.keys.journal.decrypt(encrypted, context), type=Start)
    except DecryptionError:
        raise IntegrityError(f"The audit log was altered: the start of {place(db.tenant, epoch)}.") from None


def save_start(db: TenantDb, epoch: int, start: Start) -> None:
    context = (db.keys.store_id, db.tenant, "log start", epoch)
    encrypted = db.keys.journal.encrypt(msgspec.msgpack.encode(start), context)
    log.save_encrypted_start(db, epoch, encrypted)
