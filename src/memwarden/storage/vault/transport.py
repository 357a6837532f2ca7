"""The way to Vault: at the declared TLS minimum, and never in the clear beyond this machine."""

from __future__ import annotations

import os
import ssl
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from memwarden.model.errors import InvalidInput
from memwarden.storage.network import is_local, require_tls, tls_version

# Vault refuses a request that is over its rate limit before it acts on it, so even a write can be sent again.
# The pauses double from 0.2 seconds, and come to about six.
_WHEN_RATE_LIMITED = Retry(
    status_forcelist=[429],
    status=6,
    backoff_factor=0.1,
    connect=0,
    read=False,
    other=0,
    allowed_methods=None,
    respect_retry_after_header=False,
    raise_on_status=False,
)


class _Adapter(HTTPAdapter):
    def __init__(self, context: ssl.SSLContext | None) -> None:
        super().__init__(max_retries=_WHEN_RATE_LIMITED)
        self._context = context

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        return host, {**pool, "ssl_context": self._context} if self._context else pool

    def send(self, request: requests.PreparedRequest, *arguments: Any, **options: Any) -> requests.Response:
        require_tls(request.url or "", "The address to which Vault redirects (its api_addr)")
        return super().send(request, *arguments, **options)


def session_for(address: str, minimum_tls: str | None) -> requests.Session:
    require_tls(address, "MEMWARDEN_VAULT_ADDR")
    parts, authorities, context = urlsplit(address), os.environ.get("MEMWARDEN_VAULT_CACERT") or None, None
    if parts.scheme == "https":
        try:
            context = ssl.create_default_context(cafile=authorities)
        except OSError as error:
            raise InvalidInput(f"MEMWARDEN_VAULT_CACERT: cannot be read as PEM ({error.strerror}).") from None
        context.minimum_version = tls_version(minimum_tls or "TLS1.2")
    session = requests.Session()
    session.verify = authorities or True
    session.trust_env = not is_local(parts.hostname or "")  # or HTTP_PROXY would be sent the token and the keys
    for scheme in ("http://", "https://"):
        session.mount(scheme, _Adapter(context))
    return session
