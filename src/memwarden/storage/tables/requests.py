"""What was asked of reviewers or of the privacy handle, and what came of it, encrypted under the tenant's key."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Sequence

import msgspec

from memwarden.crypto.encryption import DecryptionError
from memwarden.model.enums import ANY, SHARED, Subject
from memwarden.model.errors import IntegrityError
from memwarden.model.times import SECOND
from memwarden.storage.database import upsert
from memwarden.storage.tables.entries import subject_token
from memwarden.storage.tables.keyring import Name
from memwarden.storage.tenant import TenantDb


class Search(msgspec.Struct, frozen=True, omit_defaults=True):
    """How far a search for a person's mentions has come."""

    aliases: tuple[str, ...] = ()
    earlier: tuple[str, ...] = ()  # the aliases of searches that this one replaced
    after: int = 0  # the `seq` of the last entry that it read
    found: dict[str, int] = {}  # the `seq` of each entry that mentioned the person then, by id
    kept: dict[str, str] = {}  # the officer's reason for each that is to stay, by id


class Request(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    kind: str
    principal: str
    at: int
    until: int  # when the request expires or, once granted, the grant
    reason: str
    state: str = "pending"  # or granted, or closed; a subject request is open or done
    named_subject: str | None = None
    any_subject: bool = False
    class_id: str | None = None
    micros: int | None = None  # the length of access that was asked for
    entry: str | None = None
    trust: str | None = None
    granted_at: int | None = None
    # Of a subject request, which has its subject as a pseudonym
    reference: str = ""
    token: bytes | None = None
    due_at: int | None = None
    done_at: int | None = None
    # Of an erasure
    total: int = 0
    left: int | None = None  # entries not yet purged
    epoch: int = 0  # in which the last of them was
    mentions: int | None = None  # that were left in other entries, if somebody had searched
    search: Search | None = None  # see searches.py

    @property
    def shown_reference(self) -> str:
        """The officer's own, or else the random end of the id."""
        return self.reference or f"R-{self.id[-8:].upper()}"

    deadline_moved: bool = False  # by a minimum retention

    @property
    def subject(self) -> Subject:
        return ANY if self.any_subject else self.named_subject or SHARED


def token_of(db: TenantDb, request: Request) -> bytes:
    return request.token or subject_token(db, request.subject)


def save(db: TenantDb, request: Request) -> None:
    who = db.keyring.token(Name.PRINCIPAL, request.principal)
    encrypted = db.keyring.wrap(msgspec.msgpack.encode(request), "request", request.id)
    open_until = 0 if request.state in ("closed", "done") else request.until
    db.connection.execute(
        upsert("requests", "tenant, id", "principal, subject, open_until, sealed"),
        (db.tenant, request.id, who, token_of(db, request), open_until, encrypted),
    )


def _select(db: TenantDb, where: str, *arguments: object) -> Iterator[Request]:
    sql = f"SELECT id, sealed FROM requests WHERE tenant = ? AND {where}"
    for request_id, encrypted in db.connection.execute(sql, (db.tenant, *arguments)).fetchall():
        try:
            yield msgspec.msgpack.decode(db.keyring.unwrap(encrypted, "request", request_id), type=Request)
        except DecryptionError:
            raise IntegrityError(f"Request {request_id} is damaged. Put back a good copy of the database.") from None


def fetch(db: TenantDb, request_id: str) -> Request | None:
    return next(_select(db, "id = ?", request_id), None)


def fetch_many(db: TenantDb, ids: Sequence[str]) -> Iterator[Request]:
    return _select(db, "id IN (SELECT value FROM json_each(?))", json.dumps(ids))


def about(db: TenantDb, tokens: Collection[bytes], *, unclosed: bool = False) -> list[Request]:
    """Those filed under one of the pseudonyms, in the order of `every`. The others are not decrypted."""
    where = f"subject IN ({', '.join('?' * len(tokens))}){' AND open_until > 0' if unclosed else ''} ORDER BY id"
    return list(_select(db, where, *tokens)) if tokens else []


def lasting_until(db: TenantDb, until: int) -> list[Request]:
    return sorted(_select(db, "open_until = ?", until), key=lambda request: request.id)


def every(db: TenantDb) -> Iterator[Request]:
    return _select(db, "true ORDER BY id")


def active(db: TenantDb, state: str, now: int, principal: str | None = None) -> list[Request]:
    """Those in the state that have not expired. The clear columns narrow the search; the encrypted ones decide."""
    if principal is None:
        found = sorted(_select(db, "open_until > ?", now), key=lambda request: request.id)
    else:
        token = db.keyring.find(Name.PRINCIPAL, principal)
        # From the start of the hour, so that the query is the same as one that was read ahead.
        found = list(_select(db, "principal = ? AND open_until > ?", token, now - now % (3_600 * SECOND)))
    return [
        request
        for request in found
        if request.state == state and now < request.until and principal in (None, request.principal)
    ]
