"""Issues, checks and revokes service tokens. Issuing needs the store's own keys; over HTTP, one can only mint."""

from __future__ import annotations

import base64
import functools
import os
import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta
from hashlib import sha256
from typing import Any, NamedTuple

from memwarden.contract import minting
from memwarden.contract.decisions import tenant_of
from memwarden.engine.runtime import Runtime
from memwarden.engine.transaction import Call, PrivilegedCall, Transaction, credential_check
from memwarden.model import validation
from memwarden.model.enums import EventName
from memwarden.model.errors import Denied, InvalidInput, NotFound, Unavailable
from memwarden.model.ids import new_id
from memwarden.model.label import STORE_TENANT
from memwarden.model.principal import MintedToken, Principal
from memwarden.model.times import rfc3339, to_datetime, to_lifetime
from memwarden.storage.read_ahead import Offline
from memwarden.storage.tables import service_tokens
from memwarden.storage.tables.service_tokens import Issued, Minted
from memwarden.storage.tenant import TenantDb

PREFIX = "mwt_"
RULE = "token"
_SECRET_BYTES = 32
_LONGEST_CHARS = 2_800
_MINTED_LIFETIME = "PT15M"  # the default, if the policy allows so long
_MOST_REMEMBERED = 10_000
_REMEMBERED_SECONDS = 60  # so long may an edit of a token's row go unseen. A revocation is seen at once.
_SHAPE = re.compile(rf"{PREFIX}[A-Za-z0-9_-]{{43,{_LONGEST_CHARS}}}")


def refusal(
    why: str = "is unknown, has expired or was revoked", fix: str = "Get one from `memwarden token create`."
) -> Denied:
    return Denied(f"Denied by rule '{RULE}': the token {why}. {fix}", RULE)


def _digest(token: str) -> bytes:
    return sha256(token.encode(errors="replace")).digest()


def _spelled(raw: bytes) -> str:
    return PREFIX + base64.urlsafe_b64encode(raw).decode().rstrip("=")


def _described(issued: Issued, now: int) -> dict[str, Any]:
    times = {name: rfc3339(to_datetime(getattr(issued, name))) for name in ("created_at", "expires_at")}
    fields = {name: getattr(issued, name) for name in issued.__struct_fields__}
    return fields | times | {"roles": list(issued.roles), "expired": issued.expires_at <= now}


class Tokens:
    """Manages the service tokens of the operator's tenant, or all of them if the operator names none."""

    def __init__(self, runtime: Runtime, operator: Principal) -> None:
        self._call = functools.partial(PrivilegedCall, runtime, operator, "maintenance")

    def create(self, holder: Principal, lifetime: timedelta | str) -> tuple[str, dict[str, Any]]:
        """Issue a service token, and return it with its description. The token is never shown again."""
        length = to_lifetime(lifetime, "ttl")
        token = _spelled(os.urandom(_SECRET_BYTES) + (holder.subject or "").encode())

        def issue(tx: Transaction) -> dict[str, Any]:
            who = holder.id, holder.roles, holder.tenant, holder.purpose, holder.attributes
            issued = Issued(new_id(), *who, holder.subject is not None, tx.now, length.after(tx.now))
            service_tokens.add(tx.db.connection, tx.db.keys, _digest(token), issued)
            facts = {"token": issued.id, "roles": list(issued.roles), "expires_at": issued.expires_at}
            tx.record(EventName.TOKEN_ISSUE, rule="handle:maintenance", facts=facts, details={"holder": holder.id})
            return _described(issued, tx.now)

        with self._call("create_token") as call:
            return token, call.write(issue)

    def every(self) -> list[dict[str, Any]]:
        """Describe the service tokens that are not revoked, oldest first."""
        with self._call("list_tokens") as call:
            call.note(EventName.INSPECT)
            with call.read() as tx:
                return [_described(issued, tx.now) for issued in _unrevoked(tx)]

    def revoke(self, id_or_name: str) -> list[str]:
        """End the token with this id, or each with this name, in every process. Returns their ids."""
        given = validation.name(id_or_name, "token")

        def end(tx: Transaction) -> list[str]:
            if tx.principal.tenant is None and service_tokens.is_unrevoked(tx.db.connection, tx.db.keys, given):
                ids = [given]  # without opening its row, which may be damaged
            else:
                ids = [issued.id for issued in _unrevoked(tx) if given in (issued.id, issued.name)]
            if not ids:
                raise NotFound("There is no token with that id or name. `memwarden token list` shows them.")
            for token_id in ids:
                service_tokens.revoke(tx.db.connection, tx.db.keys, token_id, tx.now)
                tx.record(EventName.TOKEN_REVOKE, rule="handle:maintenance", facts={"token": token_id})
            return ids

        with self._call("revoke_token") as call:
            return call.write_and_sync_journal(end)


def _unrevoked(tx: Transaction) -> list[Issued]:
    connection, keys = tx.db.connection, tx.db.keys
    revoked, tenant = service_tokens.revoked(connection, keys), tx.principal.tenant
    return [
        issued
        for issued in service_tokens.every(connection, keys)
        if issued.id not in revoked and tenant in (None, issued.tenant)
    ]


class Bearer(NamedTuple):
    """Whom a credential stands for."""

    principal: Principal
    account: Principal  # whose rate limit it spends: of a minted token, its parent
    issued: Issued | None = None  # the service token itself, or the parent
    minted: Minted | None = None


def _principal_of(issued: Issued, subject: str | None) -> Principal:
    limited = {"tenant": issued.tenant, "purpose": issued.purpose, "subject": subject}
    return Principal(issued.name, roles=issued.roles, attributes=issued.attributes or None, **limited)


def mint(
    runtime: Runtime,
    bearer: Bearer,
    roles: Collection[str],
    tenant: str | None,
    subject: str | None,
    lifetime: timedelta | str | None,
) -> MintedToken:
    """It is recorded in the log of its own tenant, and stores nothing else."""
    parent, issued, token_id = bearer.principal, bearer.issued, new_id()
    asked = minting.narrowed(parent, roles, tenant, subject, token_id)
    length = to_lifetime(_MINTED_LIFETIME if lifetime is None else lifetime, "ttl")
    if not asked.roles:
        raise InvalidInput("roles: name at least one of the caller's roles.")

    def decided(tx: Transaction) -> Minted:
        if issued is None:
            message = "only a service token can mint, as the store could not end what a JWT had minted."
            raise Denied(f"Denied by rule '{minting.RULE}': {message}", minting.RULE, tx.policy.digest)
        micros = length.after(tx.now) - tx.now
        if lifetime is None:
            micros = min(micros, tx.policy.for_subject(asked.subject).minting_micros)
        minting.decide_minting(tx.policy, parent, asked, micros).require()
        whom = asked.roles, asked.tenant, asked.subject, parent.subject
        return Minted(token_id, issued.id, *whom, tx.now, min(tx.now + micros, issued.expires_at))

    def record(tx: Transaction) -> MintedToken:
        minted = decided(tx)
        token = _spelled(service_tokens.seal_minted(tx.db.keys, minted))
        if not _SHAPE.fullmatch(token):
            raise InvalidInput(f"The roles, tenant and subject make a token of over {_LONGEST_CHARS:,} characters.")
        facts = {"token": token_id, "parent": minted.parent, "roles": [*minted.roles], "expires_at": minted.expires_at}
        tx.record(EventName.TOKEN_ISSUE, rule=minting.RULE, subject=minted.subject, facts=facts)
        return MintedToken(token, token_id, to_datetime(minted.expires_at))

    with Call(runtime, parent, "mint_token") as call:
        with call.read(tenant_of(asked)) as tx:  # first, so that a refused caller takes no lock of another tenant
            decided(tx)
        return call.write(record, tenant_of(asked))


class TokenCheck:
    """Asks the database each time, so that a revocation by any process is in force at once."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._revoked: tuple[object, frozenset[str]] = (), frozenset()
        self._seen: dict[bytes, tuple[Bearer, float]] = {}  # by the token's digest, with when its row was read

    def principal(self, token: str) -> Principal:
        return self.bearer(token).principal

    def bearer(self, token: str) -> Bearer:
        spelled = token.removeprefix(PREFIX)
        if not _SHAPE.fullmatch(token) or len(spelled) % 4 == 1:  # no base64 has that length
            raise refusal()
        raw, storage = base64.urlsafe_b64decode(spelled + "=="), self._runtime.storage
        minted = service_tokens.open_minted(storage.keys, raw)
        with storage.read(minted.tenant or STORE_TENANT if minted else STORE_TENANT) as db:
            issued = service_tokens.find(db.connection, db.keys, minted.parent if minted else _digest(token))
            if issued is None:
                raise refusal()
            if minted:
                parent = _principal_of(issued, minted.parent_subject)
                principal = minting.narrowed(parent, minted.roles, minted.tenant, minted.subject, minted.id)
            else:
                parent = principal = _principal_of(issued, raw[_SECRET_BYTES:].decode() or None)
            self._require_in_force(bearer := Bearer(principal, parent, issued, minted), db, self._runtime.now())
        return bearer

    def _require_in_force(self, bearer: Bearer, db: TenantDb, now: int) -> None:
        issued, minted, revoked = bearer.issued, bearer.minted, self._revoked
        if minted and minted.expires_at <= now:
            raise refusal("has expired", "Have another one minted.")
        # After a transaction is undone, the same line number may hold another revocation.
        if revoked[0] != (version := (db.tokens_seq, db.keys.rollbacks)):
            revoked = self._revoked = version, service_tokens.revoked(db.connection, db.keys)
        if issued is None or issued.id in revoked[1] or issued.expires_at <= now:
            raise refusal()
        if minted:
            policy, micros = self._runtime.policy_of(db), minted.expires_at - minted.created_at
            if not minting.decide_minting(policy, bearer.account, bearer.principal, micros).allowed:
                raise refusal("was minted with a right that the policy has withdrawn", "Have another one minted.")

    @contextmanager
    def checked_by_calls(self, token: str) -> Iterator[Bearer]:
        """As `bearer`. For a token seen lately, it leaves the check to each transaction of the calls in the block.

        If the block ends without one, or with an error, the token is checked then, so a revoked one learns nothing.
        """
        digest, checks = _digest(token), list[bool]()
        bearer, read_at = self._seen.get(digest, (None, 0))
        if bearer is None or time.monotonic() > read_at + _REMEMBERED_SECONDS:
            self._seen.pop(digest, None)
            bearer, checks = self.bearer(token), [True]
            if len(self._seen) >= _MOST_REMEMBERED:
                self._seen.clear()
            self._seen[digest] = bearer, time.monotonic()

        def check(tx: Transaction) -> None:
            checks.clear()
            self._require_in_force(bearer, tx.db, tx.now)
            checks.append(not isinstance(tx.db.connection, Offline))

        outer = credential_check.set(check)
        try:
            yield bearer
        except Unavailable:  # a second try would only double the wait
            checks.append(True)
            raise
        finally:
            credential_check.reset(outer)
            if not any(checks):
                seen = self._seen.pop(digest, None)
                self.bearer(token)
                self._seen.update({digest: seen} if seen else {})
