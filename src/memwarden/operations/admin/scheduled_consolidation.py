"""Consolidates every tenant when the policy's interval has passed, and notes for `status` how that went."""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from memwarden.engine.runtime import Runtime, Stop, log
from memwarden.engine.transaction import Call
from memwarden.ingest.llm_client import Messages, Model, model_for
from memwarden.model.enums import ANY
from memwarden.model.errors import Denied, InvalidInput, MemwardenError, NotSetUp, Unavailable
from memwarden.model.label import STORE_TENANT
from memwarden.model.principal import Principal
from memwarden.policy.policy import Policy, ScheduledConsolidation
from memwarden.storage.database import Connection
from memwarden.storage.tables import job_state
from memwarden.storage.tenant import TenantDb, tenants

_BEGAN_AT = "consolidated_at"
_OUTCOME = "consolidation:"  # followed by the tenant
_WITHOUT_MODEL = "consolidation_without_model"
# An outcome is stored as its place here, so new ones go at the end.
_OUTCOMES: tuple[tuple[type[Exception] | None, str], ...] = (
    (None, ""),
    (NotSetUp, "its model is not set up, or refuses the key"),
    (Denied, "the policy denies its principal, or a quota is full"),
    (Unavailable, "the model does not answer, or keeps failing on some turns"),
    (Exception, "it met an error"),
)
_POLL_SECONDS = 0.05


class _Closing(Exception):
    pass


class _UntilClosed:
    """Waits for the model only while the store is open, so that a run can give up its lease at closing."""

    def __init__(self, model: Model, stop: Stop) -> None:
        self.name, self._model, self._stop = model.name, model, stop

    @property
    def refuses_schemas(self) -> bool:
        return self._model.refuses_schemas

    def complete(self, messages: Messages, schema: dict[str, Any] | None = None) -> str:
        replies: queue.SimpleQueue[str | BaseException] = queue.SimpleQueue()

        def ask() -> None:
            try:
                replies.put(self._model.complete(messages, schema))
            except BaseException as error:  # noqa: BLE001 - raised again in the thread that waits
                replies.put(error)

        if not self._stop():
            threading.Thread(target=ask, name="memwarden-llm", daemon=True).start()
        while not self._stop():
            with suppress(queue.Empty):
                reply = replies.get(timeout=_POLL_SECONDS)
                if isinstance(reply, BaseException):
                    raise reply
                return reply
        raise _Closing


def _is_due(connection: Connection, interval: int, now: int) -> bool:
    """A last run in the future was noted under a wrong clock."""
    last = job_state.read(connection).get(_BEGAN_AT)
    return last is None or abs(now - last) >= interval


def _take_turn(connection: Connection, interval: int, now: int) -> bool:
    """Of the processes that have the store open, the first to ask runs."""
    if due := _is_due(connection, interval, now):
        job_state.note(connection, **{_BEGAN_AT: now, _WITHOUT_MODEL: 0})
    return due


def take_turn(runtime: Runtime) -> Model | None:
    """The model, if this process is to run now. During drift it waits, as its claims would be quarantined."""
    policy, now, database = runtime.policy(), runtime.now(), runtime.storage.database
    if policy.consolidation is None or runtime.active_policy.drift(policy, now):
        return None
    interval = policy.consolidation.interval_micros
    with database.read() as connection:
        if not _is_due(connection, interval, now):
            return None
        unnoted = _is_due(connection, 2 * interval, now) and not job_state.read(connection).get(_WITHOUT_MODEL)
    try:
        model = model_for(runtime.llm)
    except (NotSetUp, InvalidInput) as error:
        if unnoted:  # until then, another process that has a model may run
            runtime.warn_once(f"The policy asks for automatic consolidation. {error}")
            database.write(lambda connection: job_state.note(connection, **{_WITHOUT_MODEL: 1}))
        return None
    return model if database.write(partial(_take_turn, interval=interval, now=now)) else None


def _failure(runtime: Runtime, who: ScheduledConsolidation, tenant: str, model: Model) -> Exception | None:
    from memwarden.operations.memory.consolidation import consolidate

    try:
        principal = Principal(who.principal_id, roles=who.roles, tenant=tenant or None, purpose=who.purpose)
        with Call(runtime, principal, "consolidate") as call:
            failed = consolidate(call, ANY, model).failed
    except _Closing:
        raise
    except Exception as error:  # noqa: BLE001 - logged, counted and shown by `status`; other tenants go on
        return error
    return Unavailable(f"{len(failed):,} turn(s) could not be read, such as {failed[0]}.") if failed else None


def _note(db: TenantDb, outcome: int) -> None:
    job_state.note(db.connection, **{_OUTCOME + db.tenant: outcome})
    db.count("consolidations_failed", outcome > 0)


def run(runtime: Runtime, model: Model, stop: Stop) -> None:
    with runtime.storage.database.read() as connection:
        names, state = tenants(connection), job_state.read(connection)
    with suppress(_Closing):
        for tenant in names:
            policy = runtime.policy()
            if stop() or policy.consolidation is None:
                return
            if policy.multi_tenant == (tenant == STORE_TENANT):
                continue
            error = _failure(runtime, policy.consolidation, tenant, _UntilClosed(model, stop))
            if error:
                cause = str(error) if isinstance(error, MemwardenError) else type(error).__name__
                log.error("Consolidation failed, and will be tried again: %s", cause, extra={"alert": "duty_failed"})
            outcome = next((place for place, (kind, _) in enumerate(_OUTCOMES) if kind and isinstance(error, kind)), 0)
            if outcome or state.get(_OUTCOME + tenant):
                runtime.storage.write(tenant, partial(_note, outcome=outcome))


def failures(policy: Policy, state: Mapping[str, Any], names: list[str]) -> Iterator[str]:
    """For `status`, from what the jobs have noted."""
    if policy.consolidation is None:
        return
    if state.get(_WITHOUT_MODEL):
        yield (
            "Automatic consolidation does not run, as no process that has the store open has a model. "
            "Set MEMWARDEN_LLM_URL and MEMWARDEN_LLM_MODEL, or give Store.open a function as llm."
        )
    for tenant in names:
        if 0 < (outcome := state.get(_OUTCOME + tenant, 0)) < len(_OUTCOMES):
            where = f" in the tenant {tenant}" if tenant else ""
            yield f"Automatic consolidation is failing{where}: {_OUTCOMES[outcome][1]}. The log has the cause."
