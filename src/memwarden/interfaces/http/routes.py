"""`POST /v1/HANDLE/METHOD` for each method of each handle. The body is a JSON object of its arguments."""

from __future__ import annotations

import base64
import inspect
import json
import re
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Any, get_args, get_type_hints

from fastapi import FastAPI
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from memwarden.api.store import Store
from memwarden.interfaces.http import codec, limits, middleware, paging, problems, remote_methods
from memwarden.interfaces.http.operations import OPERATIONS, Operation, Repeat
from memwarden.interfaces.http.schemas import Schemas, arguments_of
from memwarden.interfaces.http.service import Service, token_in
from memwarden.model import validation
from memwarden.model.errors import InvalidInput, MemwardenError
from memwarden.model.principal import MintedToken
from memwarden.operations.admin.tokens import Bearer

_KEY_HEADER = "Idempotency-Key"
_HEADERS = ((b"cache-control", b"no-store"), (b"content-type", b"application/json"))
# Where a method returns an iterator, or takes a path or a function, or where the caller cannot read the policy.
_STAND_INS: dict[tuple[str, str], Callable[..., Any]] = {
    ("memory", "list"): paging.entries,
    ("audit", "events"): paging.events,
    ("privacy", "mentions"): paging.mentions,
    ("memory", "remember_document"): remote_methods.remember_document,
    ("memory", "consolidate"): remote_methods.consolidate,
    ("maintenance", "plan"): remote_methods.plan,
    ("maintenance", "backup"): remote_methods.backup,
    ("maintenance", "drill"): remote_methods.drill,
    ("maintenance", "reindex"): remote_methods.reindex,
    ("tokens", "mint"): remote_methods.mint,
}
_MINTING = {"tokens": {"mint": Operation(MintedToken, (), Repeat.AGAIN)}}


async def _body(receive: Receive) -> bytes:
    chunks, more = [], True
    while more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        more = message.get("more_body", False)
    return b"".join(chunks)


def _parsed(body: bytes) -> dict[str, Any]:
    try:
        given = json.loads(body) if body else {}
    except (ValueError, RecursionError):
        raise InvalidInput("The body is not JSON in UTF-8, or is nested too deeply. Send a JSON object.") from None
    if not isinstance(given, dict):
        raise InvalidInput(f"The body must be a JSON object of the arguments, not {type(given).__name__}.")
    rows = given.get("rows")
    for fields in (given, *(rows if isinstance(rows, list) else ())):
        if isinstance(fields, dict) and isinstance(fields.get("subject"), dict):
            fields["subject"] = codec.subject_of(fields["subject"])
    return given


def _uploaded(given: Any, name: str) -> bytes:
    try:
        return base64.b64decode(given, validate=True)
    except (ValueError, TypeError):
        raise InvalidInput(f"{name}: expected the file's content in base64.") from None


def _summary(function: Callable[..., Any]) -> str:
    """Return a docstring without its sections, which speak of Python's types and errors."""
    return re.split(r"\n\n(?:Args|Returns|Raises|Examples):\n", inspect.getdoc(function) or "")[0]


class _Route:
    def __init__(self, service: Service, handle: str, method: str, operation: Operation) -> None:
        self._service, self._operation, self._is_for_agents = service, operation, handle == "memory"
        self._open = getattr(Store, handle, None)  # minting belongs to no handle
        self.function = _STAND_INS.get((handle, method)) or getattr(get_type_hints(self._open)["return"], method)
        self._arguments = arguments_of(self.function)
        self._required = [name for name, argument in self._arguments.items() if argument.default is argument.empty]
        self._files = [
            name for name, kind in get_type_hints(self.function).items() if bytes in codec.alternatives(kind)
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            content = await self._answer(dict(reversed(scope["headers"])), receive)  # of two, the first counts
        except (MemwardenError, ClientDisconnect) as error:
            return await middleware.response_to(error)(scope, receive, send)
        headers = [*_HEADERS, (b"content-length", b"%d" % len(content))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        return await send({"type": "http.response.body", "body": content})

    async def _answer(self, headers: dict[bytes, bytes], receive: Receive) -> bytes:
        service, token = self._service, token_in(headers.get(b"authorization", b"").decode("latin-1"))
        is_small = int(headers.get(b"content-length", 0)) <= limits.SMALL_BODY_BYTES
        if not (token and is_small) or b"transfer-encoding" in headers:
            await service.run(service.authenticate, token)  # and again below: it may be revoked during the upload
        body, key = await _body(receive), headers.get(b"idempotency-key")
        # One visit to a worker thread does it all, which is most of what a small call costs.
        return await service.run(self._checked_call, token, body, key, body_bytes=len(body))

    def _checked_call(self, token: str | None, body: bytes, key: bytes | None) -> bytes:
        service = self._service
        with service.agent_of(token) if self._is_for_agents else nullcontext(service.bearer_of(token)) as caller:
            return self._call(caller, body, None if key is None else key.decode("latin-1"))

    def _call(self, caller: Bearer, body: bytes, key: str | None) -> bytes:
        given = _parsed(body)
        validation.known_fields(given, self._arguments, "argument")
        for name in self._required:
            if name not in given:
                raise InvalidInput(f"{name}: is missing.")
        for name in self._files:
            if name in self._required or given.get(name) is not None:
                given[name] = _uploaded(given[name], name)
        handle = self._open(self._service.store, caller.principal) if self._open else (self._service.runtime, caller)
        if key is not None and self._operation.repeat is not Repeat.HARMLESS:
            key = validation.name(key, _KEY_HEADER, limits.KEY_CHARS)
            if self._operation.repeat is Repeat.AGAIN:
                raise InvalidInput(f"{_KEY_HEADER}: this call cannot honour one. Leave it out.")
            if "key" not in self._arguments:
                handle = remote_methods.KeyedMemory(self._service.runtime, caller.principal, key)
            elif given.get("key") not in (None, key):
                raise InvalidInput(f"{_KEY_HEADER}: differs from the key in the body. Give one of them.")
            else:
                given["key"] = key
        return codec.encode(self.function(handle, **given))

    def described(self, schemas: Schemas) -> dict[str, Any]:
        returns, repeat = self._operation.returns, self._operation.repeat
        answer = schemas.page_of(get_args(returns)[0]) if self._operation.paged else schemas.of(returns)
        key = {"name": _KEY_HEADER, "in": "header", "schema": {"type": "string", "maxLength": limits.KEY_CHARS}}
        return {
            "description": f"{_summary(self.function)}\n\n{repeat.value}".strip(),
            "parameters": [key] if repeat is Repeat.KEYED else [],
            "requestBody": {
                "required": bool(self._required),
                "content": {"application/json": {"schema": schemas.request(self.function)}},
            },
            "responses": {"200": {"description": "Done.", "content": {"application/json": {"schema": answer}}}},
        }


class _Shortcut:
    """Finds a route by one look-up. The router would try a hundred patterns in turn, behind further layers."""

    def __init__(self, app: ASGIApp, routes: dict[str, _Route]) -> None:
        self._app, self._routes = app, routes

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        route = self._routes.get(scope["path"]) if scope.get("method") == "POST" else None
        return (route or self._app)(scope, receive, send)


def install(app: FastAPI, service: Service) -> None:
    routes = {}
    for handle, methods in (OPERATIONS | _MINTING).items():
        for method, operation in methods.items():
            route = routes[f"/v1/{handle}/{method}"] = _Route(service, handle, method, operation)
            app.add_route(f"/v1/{handle}/{method}", route, methods=["POST"])  # type: ignore[arg-type]
    app.add_middleware(_Shortcut, routes=routes)
    described_by_fastapi = app.openapi

    def openapi() -> dict[str, Any]:
        if app.openapi_schema is None:
            _complete(described_by_fastapi(), routes)
        return described_by_fastapi()

    app.openapi = openapi  # type: ignore[method-assign]


def _complete(document: dict[str, Any], routes: dict[str, _Route]) -> None:
    schemas = Schemas()
    for path, route in routes.items():
        handle, method = path.split("/")[2:]
        names = {"operationId": f"{handle}_{method}", "summary": f"{handle}.{method}", "tags": [handle]}
        document["paths"][path] = {"post": names | route.described(schemas)}
    content = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    for path, methods in document["paths"].items():
        for operation in methods.values():
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = {"description": "Refused, or failed.", "content": content}
            operation["security"] = [{"bearer": []}] if path.startswith("/v1/") else []
    components = document.setdefault("components", {})
    components.setdefault("schemas", {}).update(schemas.components, Problem=problems.SCHEMA)
    components["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
