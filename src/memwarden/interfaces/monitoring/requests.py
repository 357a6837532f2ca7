"""Times, traces and logs each HTTP request by its route's pattern, since the path and query may hold content."""

from __future__ import annotations

import functools
import logging
import time
from collections.abc import Iterable
from http import HTTPMethod

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memwarden.engine import telemetry
from memwarden.engine.telemetry import meter
from memwarden.model.metrics import Series, series

log = logging.getLogger("memwarden.access")
_METHODS = frozenset(HTTPMethod.__members__)
PROBES = ("/healthz", "/readyz", "/servingz", "/metrics")  # logged only when they fail
_NO_ANSWER = 499


class Observed:
    def __init__(self, app: ASGIApp, routes: Iterable[BaseRoute]) -> None:
        self._app = app
        self._paths = frozenset(route.path for route in routes if isinstance(route, Route))

    def _route(self, scope: Scope) -> str:
        if scope["path"] in self._paths:
            return str(scope["path"])
        matched = scope.get("route")
        return f"{scope.get('root_path', '')}{matched.path}" if isinstance(matched, Route) else "other"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, status, span = time.perf_counter(), _NO_ANSWER, None

        async def send_and_track(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
            await send(message)

        try:
            if (tracer := telemetry.tracer()) is None:
                return await self._app(scope, receive, send_and_track)
            # Not tracestate or baggage, which are free text.
            parent = {"traceparent": dict(scope["headers"]).get(b"traceparent", b"").decode("latin-1")}
            span = tracer.start_span("HTTP", TraceContextTextMapPropagator().extract(parent), trace.SpanKind.SERVER)
            with trace.use_span(span, record_exception=False, set_status_on_exception=False):
                return await self._app(scope, receive, send_and_track)
        finally:
            _report(scope["method"], self._route(scope), status, began, span)


@functools.cache
def _series_of(route: str, status: int) -> tuple[Series, Series]:
    return series("memory_http_request_seconds", route=route), series("memory_http_responses_total", status=str(status))


def _report(asked: str, route: str, status: int, began: float, span: trace.Span | None) -> None:
    method = asked if asked in _METHODS else "_OTHER"
    timing, counter = _series_of(route, status)
    meter.time(timing, began)
    meter.count(counter)
    if span is not None:
        span.update_name(f"{method} {route}")
        span.set_attributes({"http.request.method": method, "http.route": route})
        telemetry.end_span(span, {"http.response.status_code": status}, failed=status >= 500)
    if log.isEnabledFor(logging.INFO) and not (status == 200 and route in PROBES):
        trace_id = trace.format_trace_id(span.get_span_context().trace_id) if span is not None else None
        took = round((time.perf_counter() - began) * 1_000, 2)
        fields = {"method": method, "route": route, "status": status, "milliseconds": took, "trace_id": trace_id}
        # Not `log.info`, which searches the stack for its caller.
        log.handle(log.makeRecord(log.name, logging.INFO, "", 0, f"{method} {route} {status}", (), None, extra=fields))
