"""Flags what has moved away from its approved version or from its own past. A flag changes nothing."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from memwarden.audit import events
from memwarden.contract.decisions import expired
from memwarden.engine import lineage, reader
from memwarden.engine.runtime import Runtime, log
from memwarden.model import limits
from memwarden.model.enums import RECALLS, EventName, Origin, State
from memwarden.model.errors import IntegrityError
from memwarden.model.review import Flag
from memwarden.model.times import SECOND
from memwarden.policy.policy import Policy
from memwarden.retrieval.similarity import similarity
from memwarden.storage.tables import entries, stats
from memwarden.storage.tables.entries import EncryptedEntry, Row
from memwarden.storage.tables.expiry import expiry_of
from memwarden.storage.tenant import TenantDb

_ENTRIES_FOR_A_SHARE = 100


@dataclass(frozen=True)
class Settings:
    window_hours: float = 24
    past_windows: float = 30
    factor: float = 5
    min_events: float = 10
    min_similarity: float = 0.5
    max_model_share: float = 0.8


@dataclass
class _Use:
    count: int = 0
    callers: set[object] = field(default_factory=set)
    purposes: set[object] = field(default_factory=set)
    first_at: int = 0


def flags(db: TenantDb, policy: Policy, now: int) -> list[Flag]:
    settings = Settings(**policy.drift)
    return [
        *_successors(db, policy, now, settings),
        *_use(db, policy, now, settings),
        *_share(db, now, settings),
        *_growth(db, now, settings),
    ]


def _is_current(db: TenantDb, policy: Policy, row: Row, now: int) -> bool:
    current = row.state == State.ACTIVE and not row.superseded_by
    return current and entries.has_valid_mac(db, row) and not expired(expiry_of(db, policy, row), now)


def _damage(what: str) -> Flag:
    return Flag(kind="damage", entry_id=None, message=f"{what} could not be read. Run `memwarden doctor`.")


def _successors(db: TenantDb, policy: Policy, now: int, settings: Settings) -> Iterator[Flag]:
    for latest in entries.to_review(db, "material"):
        if not (latest.row.supersedes and _is_current(db, policy, latest.row, now)):
            continue
        try:
            origin = _last_approved(db, latest.row) or latest
            alike = similarity(*(reader.internal_index_record(db, version) for version in (origin, latest)))
        except IntegrityError:
            yield _damage(f"A version of entry {latest.row.id}")
            continue
        if alike < settings.min_similarity:
            message = f"Version {latest.row.version} has a similarity of {alike:.2f} to version {origin.row.version}."
            yield Flag(kind="successors", entry_id=latest.row.id, message=message)


def _last_approved(db: TenantDb, latest: Row) -> EncryptedEntry | None:
    """Or else the first version, with its index record."""
    versions = [row for row in (*lineage.earlier_versions(db, latest), latest) if row.state == State.ACTIVE]
    stored = filter(None, (entries.fetch(db, row.id) for row in reversed(versions)))
    approved = next(
        (version.row for version in stored if reader.internal_content(db, version).approved_by), versions[0]
    )
    return entries.fetch(db, approved.id, "material")


def _use(db: TenantDb, policy: Policy, now: int, settings: Settings) -> Iterator[Flag]:
    window = int(settings.window_hours * 3600 * SECOND)
    recent: dict[str | None, _Use] = defaultdict(_Use)  # by entry; None for refusals
    past: dict[str | None, _Use] = defaultdict(_Use)
    earliest, damaged = now, False
    for event in itertools.islice(events.latest_first(db), limits.WATCHED_EVENTS):
        try:
            body = events.open_body(db, event)
            if body.at <= now - (1 + settings.past_windows) * window:
                break
            recalled = body.name == EventName.READ and body.operation in RECALLS and body.entries
            purpose = events.open_details(db, event, body).get("principal", {}).get("purpose") if recalled else None
        except IntegrityError:
            damaged = True
            continue
        earliest = body.at
        refusal: list[str | None] = [None] if body.name == EventName.DENIED else []
        for counted in recalled or refusal:
            use = (recent if body.at > now - window else past)[counted]
            use.count, use.first_at = use.count + 1, body.at
            use.callers.add(body.principal)
            use.purposes.add(purpose)
    if damaged:
        yield _damage("An event")
    for entry_id, lately in recent.items():
        before = past[entry_id]
        since = before.first_at if entry_id else earliest
        usual = max(before.count / max((now - window - since) / window, 1), 1)
        spiked = lately.count >= settings.min_events and lately.count > settings.factor * usual
        rate = f"{lately.count:,} in the last {settings.window_hours:g} hours, against at most {usual:.1f} as a rule."
        if entry_id is None:
            yield from [Flag(kind="denials", entry_id=None, message=f"Refusals: {rate}")] * spiked
        elif before.count and (row := entries.fetch_row(db, entry_id)) and _is_current(db, policy, row, now):
            yield from [Flag(kind="recall-rate", entry_id=entry_id, message=f"Recalls: {rate}")] * spiked
            purposes, callers = len(lately.purposes - before.purposes), len(lately.callers - before.callers)
            if before.count >= settings.min_events and (purposes or callers > 2 * len(before.callers)):
                message = f"It has reached {purposes:,} new purposes and {callers:,} new callers."
                yield Flag(kind="spread", entry_id=entry_id, message=message)


def _growth(db: TenantDb, now: int, settings: Settings) -> Iterator[Flag]:
    before, added = entries.count_around(db, now - int(settings.window_hours * 3600 * SECOND))
    if before >= _ENTRIES_FOR_A_SHARE and added > settings.factor * before:
        message = f"{added:,} entries were stored in the last {settings.window_hours:g} hours, on top of {before:,}."
        yield Flag(kind="growth", entry_id=None, message=message)


def _share(db: TenantDb, now: int, settings: Settings) -> Iterator[Flag]:
    by_origin = stats.count_current(db.connection, db.tenant, now)
    total, written = sum(by_origin.values()), by_origin.get(Origin.AGENT, 0)
    if total >= _ENTRIES_FOR_A_SHARE and written > settings.max_model_share * total:
        message = f"A model wrote {written / total:.0%} of the {total:,} current entries (origin agent)."
        yield Flag(kind="model-share", entry_id=None, message=message)


def watch(runtime: Runtime, tenant: str) -> list[Flag]:
    """Find the tenant's flags, and raise each as an alert, once for as long as it lasts."""
    with runtime.storage.read(tenant) as db:
        policy, now = runtime.policy_of(db), runtime.now()
        found = flags(db, policy, now)

    def alert(db: TenantDb) -> None:
        known = runtime.anomalies.get(tenant, set())
        for flag in found:
            if (flag.kind, flag.entry_id) not in known:
                about = f"entry {flag.entry_id}" if flag.entry_id else f"tenant {tenant or '(the store)'}"
                log.warning("Memory drift in %s: %s", about, flag.message, extra={"alert": "memory_drift"})
                ids, facts = [flag.entry_id] if flag.entry_id else [], {"kind": flag.kind, "message": flag.message}
                happening = events.Happening(EventName.DRIFT, "watch", entries=ids, facts=facts)
                events.record(db, None, policy.digest, now, [happening])
                db.count("memory_drift_alerts")
        runtime.anomalies[tenant] = {(flag.kind, flag.entry_id) for flag in found}

    runtime.write(tenant, alert)
    runtime.served.discard(tenant)
    return found
