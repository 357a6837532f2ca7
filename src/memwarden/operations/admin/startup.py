"""Opens a store: checks that its parts belong together and are current, loads its policy, and starts its scheduler."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from memwarden.audit import checkpoints, events
from memwarden.engine.active_policy import record_policy, require_screens
from memwarden.engine.clock import opening_time
from memwarden.engine.runtime import Runtime, log
from memwarden.ingest import llm_client
from memwarden.model.enums import EventName
from memwarden.model.errors import InvalidInput, PolicyError
from memwarden.model.label import STORE_TENANT
from memwarden.model.times import Clock, system_clock
from memwarden.operations.admin import preflight
from memwarden.operations.admin.scheduler import Scheduler
from memwarden.operations.admin.upgrade import upgrade
from memwarden.operations.backup import offsite_checkpoints
from memwarden.policy.declarations import require_provided
from memwarden.policy.gate import CheckedPolicy, require_policy
from memwarden.policy.load import POLICY_PATH
from memwarden.policy.policy import Policy
from memwarden.retrieval.chunking import estimate_tokens
from memwarden.storage.tables.journal import PolicyApplied
from memwarden.storage.tenant import TenantDb
from memwarden.storage.worktrees import store_project


def open_runtime(
    project: Path,
    *,
    embedder: object = None,
    clock: Clock | None = None,
    count_tokens: Callable[[str], int] | None = None,
    llm: llm_client.Llm | None = None,
    despite_drift: bool = False,
    run_jobs: bool = True,
) -> Runtime:
    """`despite_drift` opens a store whose policy drift has stopped its memory, so that it can be inspected or repaired.

    Without `run_jobs`, the store does not sweep or back up by itself, so that what it reports stands still.
    """
    for name, given in (("clock", clock), ("count_tokens", count_tokens)):
        if given is not None and not callable(given):
            raise InvalidInput(f"{name}: expected a function, got {type(given).__name__}.")
    llm_client.check_function(llm)
    project = store_project(project)
    checked = require_policy(project / POLICY_PATH)
    require_provided(checked.document)
    runtime = Runtime(project, checked, embedder, clock or system_clock, count_tokens or estimate_tokens, llm)
    with ExitStack() as opened:
        opened.callback(runtime.storage.close)
        now = _check_storage(runtime, checked, despite_drift)
        _load_policy(runtime, checked, despite_drift, now)
        opened.pop_all()
    runtime.scheduler = Scheduler(runtime, run_jobs=run_jobs)
    return runtime


def _check_storage(runtime: Runtime, checked: CheckedPolicy, despite_drift: bool) -> int:
    """Check that the store's parts belong together, and return the time of the opening."""
    storage = runtime.storage
    storage.verify_location()
    with storage.database.read() as connection:
        now = opening_time(connection, storage.keys, runtime.now())
    if backup := upgrade(storage, now).backup:
        log.warning("The store was upgraded. Its earlier form is in %s; delete that when all is well.", backup)
    storage.sync_journal()
    preflight.guard_connections(storage)
    if not despite_drift:  # so that `doctor` can say what is missing
        preflight.require(storage, Policy(checked.document))
        offsite_checkpoints.verify_offsite_checkpoints(storage)
    checkpoints.sign(storage, now)
    return now


def _load_policy(runtime: Runtime, checked: CheckedPolicy, despite_drift: bool, now: int) -> None:
    def load(db: TenantDb) -> Policy:
        if db.policy_seq is None:
            record_policy(db, PolicyApplied(now, json.dumps(checked.document)))
        if runtime.time.resume(db, now):
            log.warning("The stored clock and backup metadata was damaged, and has been reset. Check the disk.")
        policy = runtime.policy_of(db)
        events.record(db, None, policy.digest, now, [events.Happening(EventName.POLICY_LOAD, "open")])
        return policy

    policy = runtime.write(STORE_TENANT, load)
    require_screens(policy)
    drift = runtime.active_policy.drift(policy, now)
    runtime.storage.sync_journal()
    runtime.report_drift()
    if drift and not despite_drift:
        if drift.terminates:
            raise PolicyError(str(drift))
        runtime.active_policy.require_approved(policy, checked)
