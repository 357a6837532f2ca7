"""Validates an OpenID Connect provider's JWTs, and turns their claims into principals."""

from __future__ import annotations

import json
import math
import os
import threading
import time
from typing import Any

import httpx
import jwt

from memwarden.interfaces.http import limits
from memwarden.interfaces.http.transport import checked_url, connection_options
from memwarden.model import pacing, validation
from memwarden.model.errors import Denied, InvalidInput, Unavailable
from memwarden.model.principal import Principal
from memwarden.operations.admin.tokens import RULE

NEEDED = ("MEMWARDEN_OIDC_ISSUER", "MEMWARDEN_OIDC_AUDIENCE", "MEMWARDEN_OIDC_JWKS_URL")
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_CLAIMS = {"id": "sub"} | {name: name for name in ("roles", "tenant", "purpose", "subject", "attributes")}


def refusal(why: str) -> Denied:
    return Denied(f"Denied by rule '{RULE}': the JWT {why}.", RULE)


def from_environment() -> Provider | None:
    given = [os.environ.get(name, "").strip() for name in NEEDED]
    if not any(given):
        return None
    if not all(given):
        raise InvalidInput(f"{NEEDED[given.index('')]}: is missing. OIDC needs all of: {', '.join(NEEDED)}.")
    pairs = [pair.partition("=") for pair in os.environ.get("MEMWARDEN_OIDC_CLAIMS", "").split(",") if pair.strip()]
    claims = {field.strip(): claim.strip() for field, _, claim in pairs}
    validation.known_fields(claims, _CLAIMS, "MEMWARDEN_OIDC_CLAIMS")
    if not all(claims.values()):
        raise InvalidInput("MEMWARDEN_OIDC_CLAIMS: expected pairs such as roles=realm_access.roles,tenant=org.")
    return Provider(given[0], given[1], _Keys(checked_url(given[2], NEEDED[2])), claims)


def fetch_json(url: httpx.URL, failure: str) -> dict[str, Any]:
    """One of the provider's public documents."""
    body = b""
    pacing.before_waiting()
    try:
        with httpx.stream("GET", url, timeout=limits.JWKS_TIMEOUT_SECONDS, **connection_options(url)) as response:
            for piece in response.raise_for_status().iter_bytes():
                if len(body := body + piece) > limits.JWKS_BYTES:
                    raise ValueError
        return {**json.loads(body)}
    except (httpx.HTTPError, ValueError, TypeError, RecursionError) as error:
        raise Unavailable(f"{failure} ({type(error).__name__}). Check it.") from None


class _Keys:
    """The provider's public keys: fetched again when they are old, and when a token names another."""

    def __init__(self, url: httpx.URL) -> None:
        self._url = url
        self._keys: list[jwt.PyJWK] = []
        self._fetched_at = self._tried_at = -math.inf
        self._lock = threading.Lock()

    def _fetch(self) -> list[jwt.PyJWK]:
        failure = f"{NEEDED[2]} gave no usable keys"
        try:
            keys = jwt.PyJWKSet.from_dict(fetch_json(self._url, failure)).keys
        except (jwt.PyJWTError, ValueError, AttributeError, TypeError) as error:
            raise Unavailable(f"{failure} ({type(error).__name__}). Check it.") from None
        return [key for key in keys if key.algorithm_name in _ALGORITHMS and key.public_key_use in (None, "sig")]

    def _fresh(self) -> bool:
        return time.monotonic() < self._fetched_at + limits.JWKS_SECONDS

    def named(self, key_id: str | None) -> list[jwt.PyJWK]:
        def matching() -> list[jwt.PyJWK]:
            return [key for key in self._keys if key_id in (None, key.key_id)]

        if not (self._fresh() and matching()):
            with self._lock:
                if time.monotonic() >= self._tried_at + limits.JWKS_RETRY_SECONDS:
                    try:
                        self._keys, self._fetched_at = self._fetch(), time.monotonic()
                    finally:
                        self._tried_at = time.monotonic()
                if not self._fresh():  # a key may have been withdrawn since
                    raise Unavailable(f"{NEEDED[2]} gave no usable keys just now. Check it.")
        return matching()


class Provider:
    def __init__(self, issuer: str, audience: str, keys: _Keys, mapped: dict[str, str]) -> None:
        self.issuer, self.audience, self._keys, self._mapped = issuer, audience, keys, mapped

    def for_audience(self, audience: str) -> Provider:
        return Provider(self.issuer, audience, self._keys, self._mapped)

    def check_ready(self) -> None:
        if not self._keys.named(None):
            raise Unavailable(f"{NEEDED[2]} has no signing key for any of: {', '.join(_ALGORITHMS)}.")

    def claims(self, token: str) -> dict[str, Any]:
        if len(token) > limits.JWT_CHARS:
            raise refusal("is too long")
        try:
            keys = self._keys.named(jwt.get_unverified_header(token).get("kid"))
            if len(keys) != 1:
                raise refusal("names none of the provider's keys")
            return jwt.decode(
                token,
                keys[0],
                algorithms=[keys[0].algorithm_name],  # the key's own, whatever the token says
                issuer=self.issuer,
                audience=self.audience,
                leeway=limits.JWT_LEEWAY_SECONDS,
                options={"require": ["exp", "iss", "aud"]},
            )
        except (jwt.PyJWTError, RecursionError) as error:
            raise refusal(f"is not valid ({type(error).__name__})") from None

    def principal(self, token: str) -> Principal:
        claims = self.claims(token)
        fields = {field: _claim(claims, name) for field, name in (_CLAIMS | self._mapped).items()}
        for field, name in self._mapped.items():  # a principal without a subject, for one, reaches every subject
            if _is_empty(fields[field]):
                raise refusal(f"lacks the claim {name!r}, from which MEMWARDEN_OIDC_CLAIMS takes the {field}")
        roles = fields.pop("roles") or []
        try:
            return Principal(roles=roles.split() if isinstance(roles, str) else roles, **fields)
        except InvalidInput as error:
            raise refusal(f"has a claim that cannot be used: {str(error).rstrip('.')}") from None


def _is_empty(value: Any) -> bool:
    return not (value.strip() if isinstance(value, str) else value)


def _claim(claims: Any, name: str) -> Any:
    """By its whole name, which may be a URL, or else by a dotted path."""
    if not isinstance(claims, dict):
        return None
    outer, dot, inner = name.partition(".")
    return claims.get(name) if name in claims or not dot else _claim(claims.get(outer), inner)
