"""Lists a store's tenants, or a tenant's subjects, with how many entries each has."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from memwarden.contract.views import STATES, View
from memwarden.engine import reader
from memwarden.engine.transaction import PrivilegedCall
from memwarden.model.enums import EventName, State
from memwarden.model.label import STORE_TENANT
from memwarden.storage.tables import entries, stats


def _counts(by_state: Mapping[str, int]) -> dict[str, int]:
    kept = sum(by_state.get(state, 0) for state in STATES[View.OFFICER])
    return {"entries": kept, "quarantined": by_state.get(State.CANDIDATE, 0)}


def subjects(call: PrivilegedCall) -> list[dict[str, Any]]:
    call.note(EventName.INSPECT)  # without the names, which would outlast their erasure in the log
    found: dict[str, Counter[str]] = defaultdict(Counter)
    with call.read() as tx:
        for page in entries.pages(tx.db, "material"):
            for encrypted in page:
                label, _ = reader.check_access(tx, encrypted.row, View.OFFICER)
                if label and isinstance(label.subject, str):
                    found[label.subject][label.state] += 1
    return [{"subject": subject, **_counts(found[subject])} for subject in sorted(found)]


def tenants(call: PrivilegedCall) -> list[dict[str, Any]]:
    call.note(EventName.INSPECT)
    with call.read() as tx:
        stored = stats.count_by_state(tx.db.connection, call.principal.tenant or None)
    return [{"tenant": name, **_counts(stored.get(name, {}))} for name in sorted(set(call.tenants()) - {STORE_TENANT})]
