"""One tenant's keyring: its wrapped keys, and the names behind the pseudonyms (`token`) in all other tables."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from enum import StrEnum
from hashlib import sha256
from typing import Any

import msgspec

from memwarden.crypto.encryption import (
    Authenticator,
    Cipher,
    DecryptionError,
    decrypt_each,
    derive,
    encrypt_each,
    new_key,
    version_of,
)
from memwarden.model import limits
from memwarden.model.errors import IntegrityError
from memwarden.storage.database import Connection, upsert

_CACHED_NAMES = 50_000
_TOKEN_BYTES = 16
_NAMES_WITH_DETAIL_KEY = """
SELECT lookup, token, kind, sealed,
       (SELECT wrapped FROM detail_keys d WHERE d.tenant = ?1 AND d.subject = n.token AND d.period = ?2)
FROM names n
"""

# An idempotency key with its scope: the subject's name (None if shared), the writer, the purpose, and the key itself.
WriteKey = tuple[str | None, str, str | None, str]


def digest_of(key: WriteKey) -> bytes:
    """Only this is stored, so that the key of a tombstone holds no name."""
    return sha256(msgspec.msgpack.encode(key)).digest()


class Name(StrEnum):
    SUBJECT = "subject"
    PRINCIPAL = "principal"
    SOURCE = "source"
    CONVERSATION = "conversation"
    SCOPE = "scope"
    EMBEDDER = "embedder"
    REF = "ref"


class TenantKeys:
    """A tenant's unwrapped key, and what has been opened with it. During a rotation there are two, newest first."""

    def __init__(self, keys: dict[int, bytes]) -> None:
        self.keys = keys
        self.ciphers = {version: Cipher(derive(key, "wrapping"), version) for version, key in keys.items()}
        self.cipher = self.ciphers[max(keys)]
        self.lookups = [Authenticator(derive(key, "lookup")) for key in keys.values()]
        self.tokens: dict[tuple[str, str], bytes] = {}
        self.names: dict[bytes, str] = {}
        self.detail_keys: dict[tuple[bytes, int], Cipher] = {}


class Keyring:
    """The keyring within one transaction."""

    def __init__(self, connection: Connection, store_id: str, tenant: str, keys: TenantKeys) -> None:
        self._connection = connection
        self._store_id = store_id
        self._tenant = tenant
        self._keys = keys
        # What this transaction already knows to be missing, or has found for an idempotency key.
        self._unknown_names: set[tuple[str, str]] = set()
        self._without_detail_key: set[tuple[bytes, int | None]] = set()  # None is every period
        self._bindings: dict[bytes, tuple[str, bytes] | None] = {}

    def on(self, connection: Connection) -> Keyring:
        return Keyring(connection, self._store_id, self._tenant, self._keys)

    def wrap(self, secret: bytes, *what: object) -> bytes:
        return self._keys.cipher.encrypt(secret, (self._store_id, self._tenant, *what))

    def wrap_each(self, secrets: Sequence[bytes], what: str, ids: Sequence[str]) -> list[bytes]:
        contexts = [(self._store_id, self._tenant, what, own) for own in ids]
        return encrypt_each([self._keys.cipher] * len(ids), secrets, contexts)

    def unwrap(self, wrapped: object, *what: object) -> bytes:
        keys = self._keys
        cipher = keys.ciphers.get(version_of(wrapped), keys.cipher) if len(keys.ciphers) > 1 else keys.cipher
        return cipher.decrypt(wrapped, (self._store_id, self._tenant, *what))

    def unwrap_each(self, wrapped: Sequence[object], what: str, ids: Sequence[str]) -> list[bytes]:
        keys, store_id, tenant = self._keys, self._store_id, self._tenant
        ciphers = [keys.cipher] * len(ids)
        if len(keys.ciphers) > 1:
            ciphers = [keys.ciphers.get(version_of(own), keys.cipher) for own in wrapped]
        return decrypt_each(ciphers, wrapped, ((store_id, tenant, what, own) for own in ids))

    def uncached(self) -> Keyring:
        return Keyring(self._connection, self._store_id, self._tenant, TenantKeys(self._keys.keys))

    def _damaged(self, what: str) -> IntegrityError:
        return IntegrityError(
            f"The keyring is damaged: {what} is missing or altered. "
            "Put back a good copy of the database, then run `memwarden recover`."
        )

    def lookup(self, *fields: object) -> bytes:
        return self._keys.lookups[0].tag(fields)[:21]

    def _look_up(self, columns: str, table: str, *fields: object) -> Any:
        for key in self._keys.lookups:
            sql = f"SELECT {columns} FROM {table} WHERE tenant = ? AND lookup = ?"
            if row := self._connection.execute(sql, (self._tenant, key.tag(fields)[:21])).fetchone():
                return row
        return None

    def find(self, kind: Name, name: str) -> bytes | None:
        token = self._keys.tokens.get((kind, name))
        if token is None and (kind, name) not in self._unknown_names:
            row = self._look_up("token, kind, sealed", "names", kind, name)
            if row is None:
                return None
            token = row[0]
            if self._open_name(*row) != name:  # a row that points one name at another's pseudonym
                raise self._damaged(f"a {kind}'s row in the table names")
            self._remember(kind, name, token)
        return token

    def token(self, kind: Name, name: str) -> bytes:
        """The name's pseudonym, made now if it has none."""
        token = self.find(kind, name)
        if token is None:
            token = os.urandom(_TOKEN_BYTES)
            self.add_name(kind, name, token)
            self._without_detail_key.add((token, None))
        return token

    def optional_token(self, kind: Name, name: str | None) -> bytes | None:
        return None if name is None else self.token(kind, name)

    def add_name(self, kind: Name, name: str, token: bytes) -> None:
        encrypted = self.wrap(name.encode(), "name", kind, token)
        self._connection.execute(
            upsert("names", "tenant, token", "kind, lookup, sealed"),
            (self._tenant, token, kind.value, self.lookup(kind, name), encrypted),
        )
        self._unknown_names.discard((kind, name))
        self._remember(kind, name, token)

    def name(self, token: bytes) -> str:
        name = self._keys.names.get(token) or self.known_name(token)
        if name is None:
            raise self._damaged("a row of the table names")
        return name

    def known_name(self, token: bytes | None) -> str | None:
        """None also if the name has been erased."""
        if not token:
            return None
        name = self._keys.names.get(token)
        if name is None:
            row = self._connection.execute(
                "SELECT kind, sealed FROM names WHERE tenant = ? AND token = ?", (self._tenant, token)
            ).fetchone()
            if row is None:
                return None
            name = self._open_name(token, *row)
        return name

    def _open_name(self, token: bytes, kind: str, encrypted: bytes) -> str:
        try:
            name = self.unwrap(encrypted, "name", kind, token).decode()
        except DecryptionError:
            raise self._damaged("a row of the table names") from None
        self._remember(kind, name, token)
        return name

    def _ask(self, select: str, column: str, values: Sequence[bytes], *arguments: object) -> Iterator[Any]:
        """Every page is asked for before any is read."""
        pages = (values[start : start + limits.PAGE_ROWS] for start in range(0, len(values), limits.PAGE_ROWS))
        where = f"WHERE tenant = ?1 AND {column} IN"
        asked = [
            self._connection.execute(
                f"{select} {where} ({','.join('?' * len(page))})", (self._tenant, *arguments, *page)
            )
            for page in pages
        ]
        return itertools.chain.from_iterable(asked)

    def preload_names(self, tokens: Iterable[bytes]) -> None:
        """One round trip for all that are not cached."""
        wanted = [token for token in tokens if token not in self._keys.names]
        for row in self._ask("SELECT token, kind, sealed FROM names", "token", wanted):
            with suppress(IntegrityError):  # raised again for the entry that needs it
                self._open_name(*row)

    def preload(self, names: Iterable[tuple[Name, object]], keys: Iterable[WriteKey], period: int) -> list[str]:
        """One round trip for names, their detail keys, and idempotency keys. It returns the ids bound to those.

        A name that is no string, such as None or SHARED, has no pseudonym and is passed over.
        """
        if not self._connection.is_remote:
            return []
        cached, lookups = self._keys, self._keys.lookups
        wanted = {
            lookup.tag((kind, name))[:21]: (kind, name)
            for kind, name in names
            if isinstance(name, str)
            if (token := cached.tokens.get((kind, name))) is None
            or (kind is Name.SUBJECT and (token, period) not in cached.detail_keys)
            for lookup in lookups
        }
        digests = {lookup.tag(("write key", own))[:21]: own for own in map(digest_of, keys) for lookup in lookups}
        named = self._ask(_NAMES_WITH_DETAIL_KEY, "lookup", list(wanted), period)
        bound = self._ask("SELECT lookup, entry, sealed FROM write_keys", "lookup", list(digests))
        self._unknown_names.update(wanted.values())
        for tag, token, kind, encrypted, detail_key in named:
            self._unknown_names.discard(wanted[tag])
            with suppress(IntegrityError):  # raised again for the write that needs it
                self._open_name(token, kind, encrypted)
                if detail_key is None:
                    self._without_detail_key.add((token, period))
                else:
                    self._open_detail_key(token, period, detail_key)
        self._bindings = dict.fromkeys(digests.values()) | {digests[row[0]]: row[1:] for row in bound}
        return [row[0] for row in self._bindings.values() if row]

    def names(self, kind: Name) -> list[str]:
        sql = "SELECT token, kind, sealed FROM names WHERE tenant = ? AND kind = ?"
        rows = self._connection.execute(sql, (self._tenant, kind.value)).fetchall()
        return [self._keys.names.get(row[0]) or self._open_name(*row) for row in rows]

    def optional_name(self, token: bytes | None) -> str | None:
        return self.name(token) if token else None

    def _remember(self, kind: str, name: str, token: bytes) -> None:
        if len(self._keys.names) >= _CACHED_NAMES:
            self._keys.names.clear()
            self._keys.tokens.clear()
        self._keys.tokens[kind, name] = token
        self._keys.names[token] = name

    def entry_for(self, key: WriteKey) -> str | None:
        """The id of the entry that was written with this key."""
        digest = digest_of(key)
        known = digest in self._bindings
        row = self._bindings[digest] if known else self._look_up("entry, sealed", "write_keys", "write key", digest)
        if row is None:
            return None
        if self.open_write_key(*row) != digest:
            raise self._damaged("a row of the table write_keys")
        return str(row[0])

    def open_write_key(self, entry_id: str, encrypted: bytes) -> bytes:
        try:
            return self.unwrap(encrypted, "write key", entry_id)
        except DecryptionError:
            raise self._damaged("a row of the table write_keys") from None

    def bind_write_keys(self, bindings: Iterable[tuple[WriteKey, str]]) -> None:
        self.bind_digests([(digest_of(key), entry_id) for key, entry_id in bindings])

    def bind_digests(self, bindings: Sequence[tuple[bytes, str]]) -> None:
        self._bindings = {}
        for outgoing in self._keys.lookups[1:]:
            stale = [(self._tenant, outgoing.tag(("write key", digest))[:21]) for digest, _ in bindings]
            self._connection.executemany("DELETE FROM write_keys WHERE tenant = ? AND lookup = ?", stale)
        self._connection.executemany(
            upsert("write_keys", "tenant, lookup", "entry, sealed"),
            [
                (self._tenant, self.lookup("write key", digest), entry_id, self.wrap(digest, "write key", entry_id))
                for digest, entry_id in bindings
            ],
        )

    def copy_names_to(self, other: Keyring) -> None:
        """Encrypt every name and idempotency key again in another store's keyring. The pseudonyms stay the same."""
        execute, tenant = self._connection.execute, (self._tenant,)
        for token, kind in execute("SELECT token, kind FROM names WHERE tenant = ?", tenant):
            name = self.name(token)
            other.add_name(Name(kind), name, token)
        bindings = execute("SELECT entry, sealed FROM write_keys WHERE tenant = ?", tenant)
        other.bind_digests([(self.open_write_key(entry, encrypted), entry) for entry, encrypted in bindings])

    def detail_key(self, subject: bytes, period: int) -> Cipher | None:
        """The key of one subject's audit details in one period, if there is one."""
        cipher = self._keys.detail_keys.get((subject, period))
        if cipher is None and self._without_detail_key.isdisjoint([(subject, period), (subject, None)]):
            row = self._connection.execute(
                "SELECT wrapped FROM detail_keys WHERE tenant = ? AND subject = ? AND period = ?",
                (self._tenant, subject, period),
            ).fetchone()
            return self._open_detail_key(subject, period, row[0]) if row else None
        return cipher

    def _open_detail_key(self, subject: bytes, period: int, wrapped: bytes) -> Cipher:
        try:
            cipher = Cipher(self.unwrap(wrapped, "detail key", subject, period))
        except DecryptionError:
            raise self._damaged("a row of the table detail_keys") from None
        if len(self._keys.detail_keys) >= _CACHED_NAMES:
            self._keys.detail_keys.clear()
        self._keys.detail_keys[subject, period] = cipher
        return cipher

    def add_detail_key(self, subject: bytes, period: int) -> Cipher:
        wrapped = self.wrap(new_key(), "detail key", subject, period)
        sql = "INSERT INTO detail_keys VALUES (?, ?, ?, ?)"
        self._connection.execute(sql, (self._tenant, subject, period, wrapped))
        self._without_detail_key -= {(subject, period), (subject, None)}
        return self._open_detail_key(subject, period, wrapped)
