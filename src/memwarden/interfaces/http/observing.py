"""Adds /metrics, the alert watcher, and a span, a timing and a log line for each request."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Response

from memwarden.engine.telemetry import meter
from memwarden.interfaces.http.heavy_calls import HEAVY_CALLS
from memwarden.interfaces.http.service import Caller, Service
from memwarden.interfaces.monitoring import exposition
from memwarden.interfaces.monitoring.requests import Observed
from memwarden.interfaces.monitoring.watcher import Watcher
from memwarden.model.alerts import ALERTS
from memwarden.model.errors import PolicyError
from memwarden.model.metrics import METRICS, series
from memwarden.operations.admin.metrics import scrape

WORKER_FAILURES = series("memory_worker_failures_total")


def _require_declared(observability: dict[str, Any]) -> None:
    known = {"metrics": set(METRICS), "alerts": {alert.name for alert in ALERTS}}
    for part, names in known.items():
        if unknown := sorted(set(observability[part]) - names):
            raise PolicyError(
                f"observability.{part}: the service has none named {', '.join(unknown)}. "
                "Declare only those in docs/observability.md."
            )


def install(app: FastAPI, service: Service) -> None:
    _require_declared(service.runtime.policy().document["observability"])
    meter.start()
    for counter in (WORKER_FAILURES, HEAVY_CALLS):
        meter.count(counter, 0)
    watcher = Watcher(service.runtime, reports=service.reports_alerts)

    async def metrics(principal: Caller) -> Response:
        text = await service.run(lambda: exposition.text_of(scrape(service.runtime, principal)))
        return Response(text, media_type=exposition.MEDIA_TYPE)

    @asynccontextmanager
    async def watching() -> AsyncIterator[None]:
        await asyncio.to_thread(watcher.start)
        try:
            yield
        finally:
            await asyncio.to_thread(watcher.close)

    app.add_api_route("/metrics", metrics, include_in_schema=False)
    app.add_middleware(Observed, routes=app.routes)
    app.state.lifespans.append(watching)
