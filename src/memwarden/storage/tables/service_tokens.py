"""Service tokens. A row holds a token's digest and what it stands for; a revocation is a line of the journal.

A minted token has no row. It carries what it stands for, encrypted, and is good only while its parent's row is.
"""

from __future__ import annotations

from typing import Any

import msgspec

from memwarden.crypto.encryption import DecryptionError
from memwarden.model.errors import IntegrityError
from memwarden.storage.database import Connection
from memwarden.storage.tables import journal
from memwarden.storage.tenant import StoreKeys


class Issued(msgspec.Struct, frozen=True):
    id: str
    name: str
    roles: tuple[str, ...]
    tenant: str | None
    purpose: str | None
    attributes: dict[str, Any]
    one_subject: bool  # the token itself says which, so that no row holds a name that erasure would miss
    created_at: int
    expires_at: int


class Minted(msgspec.Struct, frozen=True, array_like=True):
    id: str
    parent: str  # its id
    roles: tuple[str, ...]
    tenant: str | None
    subject: str | None
    parent_subject: str | None  # which the parent's row does not hold
    created_at: int
    expires_at: int


_decode = msgspec.msgpack.Decoder(Issued).decode
_decode_minted = msgspec.msgpack.Decoder(Minted).decode


def seal_minted(keys: StoreKeys, minted: Minted) -> bytes:
    return keys.minted_tokens.encrypt(msgspec.msgpack.encode(minted), (keys.store_id, "minted token"))


def open_minted(keys: StoreKeys, sealed: bytes) -> Minted | None:
    """None if this store did not seal it."""
    try:
        return _decode_minted(keys.minted_tokens.decrypt(sealed, (keys.store_id, "minted token")))
    except DecryptionError:
        return None


def _open(keys: StoreKeys, token_id: str, digest: bytes, encrypted: bytes) -> Issued:
    try:
        return _decode(keys.journal.decrypt(encrypted, (keys.store_id, "token", token_id, digest)))
    except DecryptionError:
        raise IntegrityError(f"The row of token {token_id} is altered. Revoke it, and make a new one.") from None


def add(connection: Connection, keys: StoreKeys, digest: bytes, issued: Issued) -> None:
    encrypted = keys.journal.encrypt(msgspec.msgpack.encode(issued), (keys.store_id, "token", issued.id, digest))
    connection.execute("INSERT INTO tokens VALUES (?, ?, ?)", (issued.id, digest, encrypted))


def find(connection: Connection, keys: StoreKeys, digest_or_id: bytes | str) -> Issued | None:
    column = "digest" if isinstance(digest_or_id, bytes) else "id"
    row = connection.execute(f"SELECT id, digest, sealed FROM tokens WHERE {column} = ?", (digest_or_id,)).fetchone()
    return _open(keys, *row) if row else None


def every(connection: Connection, keys: StoreKeys) -> list[Issued]:
    return [_open(keys, *row) for row in connection.execute("SELECT id, digest, sealed FROM tokens ORDER BY id")]


def revoked(connection: Connection, keys: StoreKeys) -> frozenset[str]:
    """The tokens that the journal revokes. An older database may still have their rows."""
    records = (journal.open_line(keys, line) for line in journal.lines(connection, kind="token"))
    return frozenset(record.id for record in records if isinstance(record, journal.TokenRevoked))


def is_unrevoked(connection: Connection, keys: StoreKeys, token_id: str) -> bool:
    row = connection.execute("SELECT 1 FROM tokens WHERE id = ?", (token_id,)).fetchone()
    return row is not None and token_id not in revoked(connection, keys)


def revoke(connection: Connection, keys: StoreKeys, token_id: str, now: int) -> None:
    journal.append(connection, keys, journal.TokenRevoked(now, token_id))  # first, or two revocations could deadlock
    connection.execute("DELETE FROM tokens WHERE id = ?", (token_id,))
