"""One tenant's part of the database, within one transaction."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, cast

import msgspec

from memwarden.crypto.encryption import Authenticator, Cipher, DecryptionError, derive, new_key, version_of
from memwarden.crypto.signing import Signer
from memwarden.model import limits
from memwarden.model.errors import IntegrityError, Unavailable
from memwarden.storage import schema
from memwarden.storage.anchor import AnchorState
from memwarden.storage.cold_tier import ColdTier
from memwarden.storage.database import Connection, Query, upsert
from memwarden.storage.tables.keyring import Keyring, TenantKeys

_CACHED_TENANTS = 4_096

_HEAD = """
SELECT s.id, s.format, s.epoch, k.version, k.wrapped, k.previous,
       (SELECT max(seq) FROM journal WHERE kind = 'policy'), (SELECT max(seq) FROM journal WHERE kind = 'order'),
       (SELECT max(seq) FROM journal WHERE kind = 'token'), (SELECT coalesce(max(seq), 0) FROM journal),
       t.change, t.log_epoch, t.log_size, t.removals, t.purged_epoch, t.purged_at
FROM store s LEFT JOIN tenants t ON t.tenant = ?1 LEFT JOIN tenant_keys k ON k.tenant = ?1
"""
_NEW_TENANT = (0, 1, 0, 0, 0, 0)


def rollback_detected(evidence: str) -> IntegrityError:
    return IntegrityError(
        f"Database rollback detected: the database is behind its anchor, as {evidence}. It may be an old copy, or "
        "may have been edited. Put back the latest database if you have it; otherwise run `memwarden recover`."
    )


def anchor_is_older(evidence: str) -> IntegrityError:
    return IntegrityError(
        f"The anchor is older than the database: {evidence}. Run `memwarden recover`, which brings it up to date "
        "from the keyring copy or the recovery key."
    )


class StoreKeys:
    """The keys that come from the anchor, and what has been opened with them."""

    def __init__(
        self, store_id: str, anchor: AnchorState, cold: ColdTier, reload: Callable[[], AnchorState] | None = None
    ) -> None:
        self.store_id = store_id
        self.cold = cold
        self.labels = Authenticator(derive(anchor.integrity_key, "labels"))
        self.events = Authenticator(derive(anchor.integrity_key, "events"))
        self.journal = Cipher(derive(anchor.integrity_key, "journal"))
        self.minted_tokens = Cipher(derive(anchor.integrity_key, "minted tokens"))
        self.signer = Signer(derive(anchor.integrity_key, "checkpoints"))
        self.holds_cache: object = None  # see tables/holds_and_restrictions.py
        self.rollbacks = 0  # of transactions that may have added to the journal
        self.last_seen: dict[str, TenantDb] = {}  # each tenant as a transaction left it; it may be out of date
        self.never_synced: dict[str, object] = {}  # by tenant: the policy version, under which it cannot begin to
        self._reload = reload
        self._epochs: dict[int, Cipher] = {}
        self._tenants: dict[str, tuple[object, TenantKeys]] = {}
        self.learn(anchor)

    def learn(self, anchor: AnchorState) -> None:
        """The key before the oldest is kept too, for a snapshot that began before a rotation ended."""
        last = {number: cipher for number, cipher in self._epochs.items() if number == min(anchor.epoch_keys) - 1}
        self._epochs = last | {number: Cipher(key, number) for number, key in anchor.epoch_keys.items()}
        self.epoch = anchor.epoch

    def _epoch(self, number: int) -> Cipher:
        if number not in self._epochs and self._reload:  # another process has rotated
            self.learn(self._reload())
        if type(number) is int and number > self.epoch:
            raise anchor_is_older("the keys have been rotated since")
        if number not in self._epochs:
            raise rollback_detected("its keys have been rotated since")
        return self._epochs[number]

    def drop_cached(self, tenant: str | None = None) -> None:
        """After a rollback: the caches may hold names and keys that were never committed."""
        if tenant is None:
            self._tenants.clear()
            self.last_seen.clear()
            self.rollbacks += 1
        else:
            self._tenants.pop(tenant, None)
            self.last_seen.pop(tenant, None)

    def seal_for_epoch(self, plain: bytes, epoch: int, *what: object) -> bytes:
        """Encrypt what is to be unreadable after the next rotation."""
        return self._epoch(epoch).encrypt(plain, (self.store_id, *what))

    def open_for_epoch(self, sealed: bytes, *what: object) -> bytes:
        return self._epoch(version_of(sealed)).decrypt(sealed, (self.store_id, *what))

    def wrap_tenant_key(self, key: bytes, tenant: str, version: int, epoch: int) -> bytes:
        return self._epoch(epoch).encrypt(key, (self.store_id, tenant, "tenant key", version))

    def unwrap_tenant_key(self, tenant: str, version: int, wrapped: bytes) -> bytes:
        try:
            return self._epoch(version_of(wrapped) or self.epoch).decrypt(
                wrapped, (self.store_id, tenant, "tenant key", version)
            )
        except DecryptionError:
            raise IntegrityError(
                "The anchor does not open this tenant's key: its row in the table tenant_keys is missing or "
                "altered. Put back a good copy of the database, then run `memwarden recover`."
            ) from None

    def tenant(self, tenant: str, version: int, wrapped: bytes, previous: bytes | None, removals: int) -> TenantKeys:
        """A tenant's unwrapped keys, cached until its next removal, which may have deleted names."""
        known = self._tenants.get(tenant)
        if known is None or known[0] != (wrapped, previous, removals):
            keys = {version: self.unwrap_tenant_key(tenant, version, wrapped)}
            if previous is not None:
                keys[version - 1] = self.unwrap_tenant_key(tenant, version - 1, previous)
            if len(self._tenants) >= _CACHED_TENANTS:
                self._tenants.clear()
                self.last_seen.clear()
            self.last_seen.pop(tenant, None)  # with the names that it has
            known = self._tenants[tenant] = (wrapped, previous, removals), TenantKeys(keys)
        return known[1]


@dataclass(slots=True)
class TenantDb:
    connection: Connection
    keys: StoreKeys
    tenant: str
    keyring: Keyring
    epoch: int  # of the newest key in the anchor that the database knows
    policy_seq: int | None  # the journal line that holds the active policy
    holds_seq: int | None  # and the last hold or restriction
    tokens_seq: int | None  # and the last revocation of a service token
    journal_seq: int  # the last line of any kind, when the transaction began
    change: int  # moves with every change to an entry
    log_epoch: int
    log_size: int
    removals: int
    purged_epoch: int  # of the last purge; it is finished when the anchor no longer has that key
    purged_at: int  # the first purge of that epoch
    head: tuple[Any, ...]  # the row from which these came
    preloaded: dict[str, Any] = field(default_factory=dict)  # entries by id: see tables/preload.py
    last_event: str | None = None  # the id of the last that this transaction appended
    last_steps: tuple[Callable[[], object], ...] = ()  # they take a lock that other tenants wait for

    @classmethod
    def enter(cls, connection: Connection, keys: StoreKeys, tenant: str, *, create: bool) -> TenantDb:
        """Read the tenant's counters and unwrap its key. With `create`, a new tenant gets its rows."""
        head: tuple[Any, ...] = connection.execute(_HEAD, (tenant,)).fetchone() or (None,) * 16
        store_id, stored_format, epoch, version, wrapped, previous = head[:6]
        own = head[10:]
        if store_id != keys.store_id or stored_format != schema.current_format():
            raise Unavailable("The database was forked or upgraded while it was open. Open the store again.")
        if own[0] is None and wrapped is None:
            own, version = _NEW_TENANT, 1
            wrapped = keys.wrap_tenant_key(new_key(), tenant, version, epoch)  # for a reader, one that finds nothing
            if create:
                connection.ensure_tenant_partition(tenant)
                connection.execute("INSERT INTO tenants VALUES (?, ?, ?, ?, ?, ?, ?)", (tenant, *own))
                connection.execute("INSERT INTO tenant_keys VALUES (?, ?, ?, NULL)", (tenant, version, wrapped))
        if set(map(type, own)) != {int}:
            raise IntegrityError(
                "A row of the table tenants is missing or altered. Put back a good copy of the database."
            )
        keyring = Keyring(connection, store_id, tenant, keys.tenant(tenant, version, wrapped, previous, own[3]))
        fields: tuple[Any, ...] = (epoch, *head[6:10], *own, head)
        return cls(connection, keys, tenant, keyring, *fields)

    def on(self, stand_in: object) -> TenantDb:
        """A copy that asks one of the stand-ins in read_ahead.py, and keeps nothing of the transaction."""
        connection = cast(Connection, stand_in)
        return replace(self, connection=connection, keyring=self.keyring.on(connection), preloaded={})

    @property
    def cold(self) -> ColdTier:
        return self.keys.cold.of_tenant(self.tenant)

    def next_change(self) -> int:
        self.change += 1
        self.preloaded.clear()
        return self.change

    def removed(self, rows: list[tuple[bytes, int, str]], purged_at: int | None) -> None:
        """Tell every process that rows (subject, seq, id), names or keys are gone; and rotation, if it must follow."""
        self.removals += 1
        self.preloaded.clear()
        self.keyring = self.keyring.uncached()
        execute, place = self.connection.execute, (self.tenant, self.removals)
        execute(upsert("removals", "tenant, number", "entries"), (*place, msgspec.msgpack.encode(rows)))
        execute(
            "DELETE FROM removals WHERE tenant = ? AND number <= ?", (self.tenant, self.removals - limits.REMOVALS_KEPT)
        )
        if purged_at is not None and self.purged_epoch < self.epoch:
            self.purged_epoch, self.purged_at = self.epoch, purged_at
        sql = "UPDATE tenants SET removals = ?, purged_epoch = ?, purged_at = ? WHERE tenant = ?"
        execute(sql, (self.removals, self.purged_epoch, self.purged_at, self.tenant))

    def reload_indexes(self) -> None:
        """Have every process load this tenant's index anew: a removal that is not listed is one too old to apply."""
        self.removals += 1
        self.connection.execute("UPDATE tenants SET removals = ? WHERE tenant = ?", (self.removals, self.tenant))

    def removed_since(self, removals: int) -> list[tuple[bytes, int, str]] | None:
        """The rows removed since that count, or None if that is too long ago to say."""
        sql = "SELECT entries FROM removals WHERE tenant = ? AND number > ?"
        batches = self.connection.execute(sql, (self.tenant, removals)).fetchall()
        if len(batches) != self.removals - removals:
            return None
        try:
            return [
                row for (rows,) in batches for row in msgspec.msgpack.decode(rows, type=list[tuple[bytes, int, str]])
            ]
        except (msgspec.MsgspecError, TypeError):  # the caller then loads everything anew
            return None

    def save(self) -> None:
        """The next job in the same commit then needs no round trip to read the counters."""
        sql = "UPDATE tenants SET change = ?, log_epoch = ?, log_size = ? WHERE tenant = ?"
        counters = self.change, self.log_epoch, self.log_size
        if counters != self.head[10:13]:
            head = (*self.head[:10], *counters, *self.head[13:])
            self.connection.execute_keeping(sql, (*counters, self.tenant), head_query(self.tenant), head)
        self.take_last_steps()

    def take_last_steps(self) -> None:
        steps, self.last_steps = self.last_steps, ()
        for step in steps:
            step()

    def count(self, name: str, amount: int = 1) -> None:
        """Add to a lasting counter. `status` shows them."""
        if amount:
            self.connection.execute(
                "INSERT INTO counters VALUES (?, ?, ?) "
                "ON CONFLICT (tenant, name) DO UPDATE SET value = counters.value + excluded.value",
                (self.tenant, name, int(amount)),
            )

    def counters(self) -> dict[str, int]:
        sql = "SELECT name, value FROM counters WHERE tenant = ? AND name NOT LIKE 'trial:%'"
        return dict(self.connection.execute(sql, (self.tenant,)))


def head_query(tenant: str) -> Query:
    return _HEAD, (tenant,)


def tenants(connection: Connection) -> list[str]:
    return [tenant for (tenant,) in connection.execute("SELECT tenant FROM tenants ORDER BY tenant")]
