"""Runs the service with uvicorn. Off loopback, it listens only with TLS or behind a named proxy."""

from __future__ import annotations

import asyncio
import gc
import ipaddress
import logging
import signal
import socket
import ssl
from contextlib import suppress

import uvicorn

from memwarden.api.store import Store
from memwarden.interfaces.http import limits
from memwarden.interfaces.http.app import create_app
from memwarden.interfaces.http.service import Service, Settings
from memwarden.model.errors import InvalidInput, Unavailable
from memwarden.storage.network import tls_version

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

log = logging.getLogger("memwarden")


def _tls(settings: Settings, minimum: str) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        if settings.tls_key is not None:
            raise InvalidInput("--tls-key: needs --tls-cert.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.minimum_version = tls_version(minimum)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")  # never a prompt
    except OSError as error:
        raise InvalidInput(
            f"--tls-cert, --tls-key: expected a certificate and its unencrypted key, in PEM ({error.strerror})."
        ) from None
    return context


def listen(settings: Settings) -> socket.socket:
    try:
        found = socket.getaddrinfo(settings.host or None, settings.port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda candidate: candidate[0] != socket.AF_INET)
        if not (settings.tls_cert or settings.proxies or ipaddress.ip_address(address[0]).is_loopback):
            raise InvalidInput(
                "--host: off loopback, tokens and memories would travel unencrypted. Give --tls-cert and --tls-key, "
                "or name the proxy that ends TLS with --proxy ADDRESS."
            )
        return socket.create_server(address, family=family, backlog=2_048)
    except (OSError, UnicodeError) as error:
        raise Unavailable(f"Cannot listen there ({error}). Choose another --host or --port.") from None


def url_of(listener: socket.socket, settings: Settings) -> str:
    host, port = listener.getsockname()[:2]
    return f"{'https' if settings.tls_cert else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


class CheckedServer(uvicorn.Server):
    """Making one checks every dependency. It has no port of its own."""

    def __init__(self, service: Service) -> None:
        settings, security = service.settings, service.runtime.policy().document["security"]
        tls = _tls(settings, security["encryption_in_transit"].get("minimum", "TLS1.2"))
        service.check_ready()
        self.service, self.app = service, create_app(service)
        config = uvicorn.Config(
            self.app,
            log_config=None,
            access_log=False,
            lifespan="on",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=limits.KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=settings.drain_seconds,
            ssl_context_factory=(lambda config, default: tls) if tls else None,
        )
        super().__init__(config)

    def take_over_process(self) -> None:
        for stop in STOP_SIGNALS:
            # uvicorn raises the signal again when it has drained, which would end the process with the store open.
            signal.signal(stop, self.handle_exit)
        gc.freeze()  # every full collection would go through all that start-up has made, while calls wait

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.service.is_draining = True
        hanging_up = asyncio.create_task(self._hang_up())
        await super().shutdown(sockets)
        hanging_up.cancel()

    async def _hang_up(self) -> None:
        """TLS waits 30 seconds for the peer to answer its goodbye, and an idle client never does."""
        while self.config.ssl:
            await asyncio.sleep(0.05)
            for transport in [connection.transport for connection in self.server_state.connections]:
                own = transport.get_extra_info("socket") if transport.is_closing() else None
                if own and not transport.get_write_buffer_size():
                    with suppress(OSError), socket.fromfd(own.fileno(), own.family, own.type) as same:
                        same.shutdown(socket.SHUT_RD)  # it fails if the peer has gone meanwhile


class Server(CheckedServer):
    """A service in one process."""

    def __init__(self, service: Service) -> None:
        super().__init__(service)
        self._socket = listen(service.settings)
        self.url = url_of(self._socket, service.settings)

    def serve_until_stopped(self) -> None:
        with self._socket:
            self.run([self._socket])


def serve(store: Store, settings: Settings) -> None:
    """Return when a signal has come and the calls under way have ended."""
    server = Server(Service(store, settings))
    server.take_over_process()
    log.info("Serving on %s", server.url)
    server.serve_until_stopped()
    log.info("Stopped.")
