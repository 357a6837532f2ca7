"""`POST /v1/sync/STEP`: what `memwarden sync` asks of the service."""

from __future__ import annotations

import json
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response

from memwarden.interfaces.http.service import Caller, Service, bearer
from memwarden.model.errors import InvalidInput
from memwarden.operations.sync.service import pull

_DESCRIPTION = "A step of `memwarden sync`, for a role that may recall. It can be repeated."


def _answer(service: Service, token: str | None, step: str, body: bytes) -> bytes:
    principal = service.authenticate(token)  # again, so that a slow upload does not outlast a revocation
    try:
        given = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        raise InvalidInput("The body is not JSON in UTF-8, or is nested too deeply. Send a JSON object.") from None
    return json.dumps(pull.answer(service.runtime, principal, step, given)).encode()


def _inlined(schema: Any, definitions: dict[str, Any]) -> Any:
    if isinstance(schema, list):
        return [_inlined(item, definitions) for item in schema]
    if isinstance(schema, dict) and "$ref" in schema:
        return _inlined(definitions[schema["$ref"]], definitions)
    if isinstance(schema, dict) and "prefixItems" in schema:  # some tools cannot load a tuple's schema
        items = {"items": {"anyOf": schema["prefixItems"]}}
        schema = {name: inner for name, inner in schema.items() if name != "prefixItems"} | items
    return (
        {name: _inlined(inner, definitions) for name, inner in schema.items()} if isinstance(schema, dict) else schema
    )


def _add(app: FastAPI, service: Service, step: str, asked: type) -> None:
    async def route(request: Request, principal: Caller) -> Response:
        body = await request.body()
        content = await service.run(_answer, service, bearer(request), step, body, body_bytes=len(body))
        return Response(content, headers={"Cache-Control": "no-store"}, media_type="application/json")

    [schema], definitions = msgspec.json.schema_components([asked], ref_template="{name}")
    body = {"required": True, "content": {"application/json": {"schema": _inlined(schema, definitions)}}}
    app.add_api_route(
        f"/v1/sync/{step}",
        route,
        methods=["POST"],
        operation_id=f"sync_{step}",
        summary=f"sync.{step}",
        description=_DESCRIPTION,
        tags=["sync"],
        openapi_extra={"requestBody": body},
    )


def install(app: FastAPI, service: Service) -> None:
    for step, (asked, _) in pull.STEPS.items():
        _add(app, service, step, asked)
