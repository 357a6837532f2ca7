"""The health probes. They need no token, so the cause of a failure goes to the log and not to the caller."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable

from fastapi import FastAPI

from memwarden.interfaces.http import limits
from memwarden.interfaces.http.service import Service
from memwarden.model.errors import MemwardenError, Unavailable

log = logging.getLogger("memwarden")


class _Probe:
    """However many ask, and however long a dependency hangs, one check runs at a time."""

    def __init__(self, service: Service, require: Callable[[], None], state: str) -> None:
        self._service, self._require, self._state = service, require, state
        self._check: asyncio.Future[bool] | None = None
        self._checked_at = 0.0

    def _run_check(self) -> bool:
        try:
            self._require()
        except MemwardenError as error:
            log.error("The service is not %s: %s", self._state, error)
            return False
        finally:
            self._checked_at = time.monotonic()
        return True

    async def answer(self) -> dict[str, str]:
        if self._check is None or (self._check.done() and time.monotonic() >= self._checked_at + limits.READY_SECONDS):
            self._check = asyncio.ensure_future(asyncio.to_thread(self._run_check))
        done, _ = await asyncio.wait([self._check], timeout=limits.READY_WAIT_SECONDS)
        if self._service.is_draining:
            raise Unavailable(f"The service is not {self._state}, because it is stopping.")
        if not (done and done.pop().result()):
            raise Unavailable(f"The service is not {self._state}. Its log and `memwarden doctor` say why.")
        return {"status": self._state}


def install(app: FastAPI, service: Service) -> None:
    ready, serving = _Probe(service, service.check_ready, "ready"), _Probe(service, service.check_serving, "serving")

    @app.get("/healthz", tags=["health"], operation_id="healthz")
    async def healthz() -> dict[str, str]:
        """The process answers."""
        return {"status": "ok"}

    @app.get("/readyz", tags=["health"], operation_id="readyz")
    async def readyz() -> dict[str, str]:
        """Everything that calls depend on can be reached."""
        return await ready.answer()

    @app.get("/servingz", tags=["health"], operation_id="servingz")
    async def servingz() -> dict[str, str]:
        """Recalls and writes can succeed, though the object store, the identity provider or a standby may be down."""
        return await serving.answer()
