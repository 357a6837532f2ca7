"""The web application. Each part adds its routes, mounts, middleware and lifespans in `install(app, service)`."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.metadata import version
from importlib.util import find_spec

from fastapi import FastAPI

from memwarden.interfaces.console import app as console
from memwarden.interfaces.http import health, middleware, observing, routes, sync_routes
from memwarden.interfaces.http.service import Service

if _HAS_MCP := bool(find_spec("mcp")):  # an extra of its own, imported before the workers are forked
    from memwarden.interfaces.mcp import streamable


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with AsyncExitStack() as entered:
        entered.callback(app.state.service.close)
        for lifespan in app.state.lifespans:
            await entered.enter_async_context(lifespan())
        yield


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="memwarden",
        version=version("memwarden"),
        lifespan=_lifespan,
        docs_url=None,  # the interactive pages would load scripts from another site
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "operation_spans": False},  # may hold content
    )
    app.state.service = service
    app.state.lifespans = []  # functions that return an async context manager
    routes.install(app, service)  # first, so that its requests pass all the middleware
    middleware.install(app, service.settings)
    health.install(app, service)
    sync_routes.install(app, service)
    console.install(app, service)
    if _HAS_MCP:
        streamable.install(app, service)
    observing.install(app, service)  # last, so that it sees every request
    return app
