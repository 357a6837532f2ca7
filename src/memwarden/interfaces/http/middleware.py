"""Middleware before every route: checks the proxy, limits the body's size, and answers errors as problem documents."""

from __future__ import annotations

import ipaddress
import json

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memwarden.interfaces.http import problems
from memwarden.interfaces.http.service import Settings
from memwarden.interfaces.monitoring.logs import log_failure
from memwarden.interfaces.monitoring.requests import PROBES
from memwarden.model import validation
from memwarden.model.errors import Denied, InvalidInput, MemwardenError, Unavailable

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def problem_response(error: MemwardenError, status: int | None = None) -> Response:
    problem = problems.describe(error, status)
    headers = _HEADERS.get(problem["status"])
    if isinstance(error, problems.RateLimited):
        headers = {"Retry-After": str(error.retry_seconds)}
    return Response(json.dumps(problem), problem["status"], headers, problems.MEDIA_TYPE)


async def _answer(request: Request, error: Exception) -> Response:
    return response_to(error)


def response_to(error: Exception) -> Response:
    if isinstance(error, HTTPException) and isinstance(error.__cause__, MemwardenError):
        error = error.__cause__  # raised while FastAPI was reading the body
    if isinstance(error, MemwardenError):
        return problem_response(error)
    if isinstance(error, HTTPException):
        # Never NotFound, by which a caller with a wrong address would take an entry to be gone.
        wrong = InvalidInput(f"{error.detail}. Check the service's address; /openapi.json lists the routes.")
        response = problem_response(wrong, error.status_code)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError):  # its own answer would repeat the input
        first = error.errors()[0]
        return problem_response(InvalidInput(f"{validation.mention(first['loc'][-1])}: {first['msg']}."))
    return problem_response(InvalidInput("The request ended before its body did."), 400)


class Guard:
    """Refuses a body that is too large, and answers an unexpected exception without its message."""

    def __init__(self, app: ASGIApp, max_body_bytes: int) -> None:
        self._app = app
        self._max_bytes = max_body_bytes

    def _too_large(self) -> problems.TooLarge:
        return problems.TooLarge(f"The request is too large; the limit is {self._max_bytes:,} bytes. Split it.")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if any(name == b"content-length" and int(value) > self._max_bytes for name, value in scope["headers"]):
            return await problem_response(self._too_large())(scope, receive, send)
        received, started = 0, False

        async def receive_and_count() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > self._max_bytes:
                raise self._too_large()
            return message

        async def send_and_track(message: Message) -> None:
            nonlocal started
            started = True
            await send(message)

        try:
            return await self._app(scope, receive_and_count, send_and_track)
        except Exception as error:  # noqa: BLE001 - answered and logged, without a message that may hold content
            log_failure("A request", error)
            failure = Unavailable(f"The service failed ({type(error).__name__}). Its log says where.")
            return None if started else await problem_response(failure, 500)(scope, receive, send)


class ProxyGuard:
    """Refuses a request that did not come through a named proxy, since it has not travelled under TLS.

    Health probes and metrics scrapes are exempt, because they carry no memories.
    """

    def __init__(self, app: ASGIApp, proxies: list[ipaddress.IPv4Network | ipaddress.IPv6Network]) -> None:
        self._app = app
        self._proxies = proxies

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] not in PROBES:
            peer = ipaddress.ip_address(scope["client"][0])
            hops = b",".join(value for name, value in scope["headers"] if name == b"x-forwarded-proto").lower()
            if not any(peer in network for network in self._proxies) or hops.split(b",")[0].strip() == b"http":
                refusal = Denied("Denied by rule 'proxy': come through the service's proxy, over https.", "proxy")
                return await problem_response(refusal)(scope, receive, send)
            scope["scheme"] = "https"
        return await self._app(scope, receive, send)


def _networks(proxies: tuple[str, ...]) -> list[ipaddress.IPv4Network | ipaddress.IPv6Network]:
    try:
        return [ipaddress.ip_network(proxy.strip(), strict=False) for proxy in proxies]
    except ValueError:
        raise InvalidInput("--proxy: expected an IP address, or a network such as 10.0.0.0/24.") from None


def install(app: FastAPI, settings: Settings) -> None:
    for kind in (MemwardenError, HTTPException, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(kind, _answer)
    app.add_middleware(Guard, max_body_bytes=settings.max_body_bytes)
    if settings.proxies:
        app.add_middleware(ProxyGuard, proxies=_networks(settings.proxies))
