"""Describes a store for its operator from counts and job records, without reading its entries."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from memwarden.contract.review import KEPT_FROM_EMBEDDER, may_query_leave
from memwarden.engine import canary
from memwarden.engine.runtime import Runtime
from memwarden.engine.transaction import PrivilegedCall
from memwarden.model import limits
from memwarden.model.enums import EventName
from memwarden.operations.admin import deferred_vectors, entry_counts, index_rebuild, preflight
from memwarden.operations.admin.scheduled_jobs import ScheduledJobs
from memwarden.policy.declarations import declarations
from memwarden.policy.lint import review_warnings
from memwarden.retrieval import language
from memwarden.storage.files import file_errors
from memwarden.storage.tables import journal, stats


def status(call: PrivilegedCall) -> dict[str, Any]:
    storage, only = call.runtime.storage, call.principal.tenant or None
    call.note(EventName.INSPECT)
    states = entry_counts.by_state(call)
    with call.read() as tx, file_errors("inspect the store"):
        origins = Counter(stats.count_current(tx.db.connection, only, tx.now))
        counters = Counter(stats.counters(tx.db.connection, only))
        applied, jobs = journal.applied(tx.db.connection, storage.keys), ScheduledJobs(call.runtime)
        can_roll_back = applied.can_roll_back(tx.now)
        trial = {"canary": applied.canary is not None, **canary.measures(tx.db)} if can_roll_back else None
        overdue, warnings = list(jobs.overdue(call.principal.tenant)), list(jobs.risks())
    warnings += review_warnings(tx.policy.document, tx.now)
    warnings += index_rebuild.progress(call.runtime, call.tenants())
    waiting = deferred_vectors.waiting(call)
    warnings += deferred_vectors.progress(waiting)
    overdue += [*preflight.unmet(storage, tx.policy), *preflight.lagging(storage, tx.policy)]
    return {
        "store_id": storage.keys.store_id,
        "format": storage.format,
        "database": str(storage.database),
        "anchor": storage.anchor.place,
        "root_key": storage.anchor.root_key,
        "recovery_key": jobs.anchor.recovery_key is not None,
        "policy_digest": tx.policy.digest,
        "drift": str(tx.drift) if tx.drift else None,
        "trial": trial,
        "unconfirmed_purge": applied.unconfirmed,
        "rolled_back": applied.rolled_back,
        "overdue": overdue,
        "warnings": [*warnings, *embedder_warnings(call.runtime, counters, states.total())],
        "entries": dict(states),
        "vectors_pending": waiting.total(),
        "model_written_share": origins["agent"] / (origins.total() or 1),
        "counters": dict(counters),
        "declarations": [asdict(declaration) for declaration in declarations(tx.policy.document)],
    }


def embedder_warnings(runtime: Runtime, counters: Counter[str], stored: int) -> Iterator[str]:
    """Warn if the policy keeps text from a hosted embedder, or an English one has been given other languages."""
    if runtime.embedder.is_hosted and not may_query_leave(runtime.policy()):
        yield f"Recall is by keyword only, as a query counts as an entry of the first class: {KEPT_FROM_EMBEDDER}."
    if kept := counters["writes_kept_from_embedder"]:
        why = f"a subject's restriction or {KEPT_FROM_EMBEDDER}"
        yield f"{kept:,} of the entries written got no vector, and are found by keyword: {why}."
    misfits = counters["writes_in_other_language"]
    if misfits and misfits >= limits.OTHER_LANGUAGE_SHARE * stored and runtime.embedder.is_english:
        yield f"{misfits:,} of the entries written did not seem {language.MISFIT}."
