"""What the clients of PostgreSQL, Vault and S3 have in common."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from memwarden.model.errors import InvalidInput, Unavailable

if TYPE_CHECKING:
    import ssl


def tls_version(name: str) -> ssl.TLSVersion:
    import ssl

    return {"TLS1.2": ssl.TLSVersion.TLSv1_2, "TLS1.3": ssl.TLSVersion.TLSv1_3}[name]


def is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def require_tls(url: str, variable: str) -> None:
    """Keys and credentials never cross a network in the clear, whatever the policy says."""
    try:
        parts = urlsplit(url)
        private = parts.scheme == "https" or (parts.scheme == "http" and is_local(parts.hostname or ""))
        usable = private and parts.hostname and parts.port != 0 and not re.search(r"\s", url)
    except ValueError:
        usable = False
    if not usable or parts.username:
        raise InvalidInput(f"{variable}: expected https://HOST[:PORT], or http:// on loopback.")


@contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise Unavailable(f"This needs the package {error.name}. Install memwarden with the extra [{extra}].") from None
