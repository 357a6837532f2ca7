"""What this process does: counters, timings and spans. Until someone asks for them, a call pays for two look-ups."""

from __future__ import annotations

import bisect
import functools
import logging
import sys
import threading
import time
from collections.abc import Iterable, Mapping, MutableSequence, Sequence
from typing import TYPE_CHECKING, Any

from memwarden.model import errors
from memwarden.model.alerts import at_zero
from memwarden.model.metrics import Series, Values, series

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

BUCKET_SECONDS = (1e-5, 5e-5, 2.5e-4, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 10, 60)
TIMING_WIDTH = len(BUCKET_SECONDS) + 2


def histogram(of: Series, bounds: Iterable[float], counts: Iterable[float], total: float) -> Values:
    """`counts` has one for each bound, and one for what lies beyond the last."""
    values: Values = {}
    below = 0.0
    for bound, count in zip([*(repr(float(bound)) for bound in bounds), "+Inf"], counts, strict=True):
        below += count
        values[Series(f"{of.name}_bucket", (*of.labels, ("le", bound)))] = below
    return values | {Series(f"{of.name}_count", of.labels): below, Series(f"{of.name}_sum", of.labels): total}


class Rows:
    """Where a meter keeps its numbers. A counter's or a gauge's row has one; a timing's has its buckets and its sum."""

    def __init__(self) -> None:
        self.own: dict[Series, MutableSequence[float]] = {}

    def add(self, of: Series, width: int) -> MutableSequence[float]:
        return self.own.setdefault(of, [0.0] * width)

    def every(self) -> Iterable[tuple[Series, Sequence[float]]]:
        return self.own.items()


class Meter:
    def __init__(self) -> None:
        self.on = False
        self.rows = Rows()
        self._lock = threading.Lock()

    def start(self) -> None:
        self.on = True
        logging.getLogger("memwarden").addFilter(self)  # a handler would silence a program that has set up none

    def filter(self, record: logging.LogRecord) -> bool:
        if event := getattr(record, "alert", None):
            self.count(series("memory_logged_alerts_total", event=event))
        return True

    def count(self, counter: Series, amount: int = 1) -> None:
        with self._lock:
            (self.rows.own.get(counter) or self.rows.add(counter, 1))[0] += amount

    def set(self, gauge: Series, value: float) -> None:
        with self._lock:
            (self.rows.own.get(gauge) or self.rows.add(gauge, 1))[0] = value

    def time(self, timing: Series, began: float) -> None:
        seconds = time.perf_counter() - began
        with self._lock:
            buckets = self.rows.own.get(timing) or self.rows.add(timing, TIMING_WIDTH)
            buckets[bisect.bisect_left(BUCKET_SECONDS, seconds)] += 1
            buckets[-1] += seconds

    def values(self) -> Values:
        """Summed over every process that shares the rows."""
        values = at_zero("memory_logged_alerts_total")
        with self._lock:
            for of, row in self.rows.every():
                found = {of: row[0]} if len(row) == 1 else histogram(of, BUCKET_SECONDS, row[:-1], row[-1])
                values |= {name: values.get(name, 0) + value for name, value in found.items()}
        return values


meter = Meter()


@functools.lru_cache(maxsize=1)
def _tracer_of(provider: Any) -> Tracer | None:
    from opentelemetry import trace

    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    return trace.get_tracer("memwarden", tracer_provider=provider)


def tracer() -> Tracer | None:
    """None unless the program has set a tracer provider, which it cannot do without importing the API."""
    provider = getattr(sys.modules.get("opentelemetry.trace"), "get_tracer_provider", None)
    return _tracer_of(provider()) if provider else None


def end_span(span: Span, attributes: Mapping[str, str | int], *, failed: bool) -> None:
    """No exception is recorded, as another program's message may quote content."""
    from opentelemetry.trace import StatusCode

    span.set_attributes(attributes)
    if failed:
        span.set_status(StatusCode.ERROR)
    span.end()


class Timing:
    """Of one call."""

    def __init__(self, operation: str, traced: Tracer | None) -> None:
        self._operation = operation
        self._span = traced.start_span(f"memwarden.{operation}") if traced else None
        self._began = time.perf_counter()

    def end(self, error: BaseException | None) -> None:
        ours = (kind.__name__ for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        kind = None if error is None else next(ours, "other")
        if meter.on:
            meter.time(series("memory_call_seconds", operation=self._operation), self._began)
            if kind:
                meter.count(series("memory_call_errors_total", error=kind))
        if self._span is not None:
            end_span(self._span, {"error.type": kind} if kind else {}, failed=kind is not None)


def begin(operation: str) -> Timing | None:
    traced = tracer()
    return Timing(operation, traced) if traced or meter.on else None
