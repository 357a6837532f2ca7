"""Stores an agent's writes: plan them, embed outside any transaction, then plan again and commit."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from memwarden.audit import events
from memwarden.contract.admission import Screening, screens_for, will_be_active
from memwarden.contract.provenance import first_label, label_request
from memwarden.engine import echoes, indexing, writer
from memwarden.engine.screener import Screener
from memwarden.engine.transaction import Call, Transaction
from memwarden.engine.write_plan import Planned, Planner, key_conflict, with_location, write_key
from memwarden.engine.writer import Written
from memwarden.model import limits
from memwarden.model.draft import Draft
from memwarden.model.enums import SHARED, Classification
from memwarden.model.errors import Denied, InvalidInput, WriteConflict
from memwarden.policy.policy import Action
from memwarden.retrieval import language
from memwarden.retrieval.index_record import Prepared
from memwarden.storage.read_ahead import QueryList
from memwarden.storage.tables import blocked_sources
from memwarden.storage.tables.keyring import Name, WriteKey
from memwarden.storage.tables.preload import with_parents
from memwarden.storage.tenant import TenantDb

_Wanted = tuple[Draft, Classification | None]  # what to make an index record of: see `indexing.embedded_as`


def remember(call: Call, drafts: Sequence[Draft], places: Callable[[int], str] | None = None) -> list[Written]:
    def plan_all(planner: Planner) -> list[Planned]:
        plans: list[Planned] = []
        requests: dict[WriteKey, bytes | None] = {}
        try:
            for draft in drafts:
                planned = planner.plan(draft, len(plans))
                if planned.key and requests.setdefault(planned.key, planned.request) != planned.request:
                    raise key_conflict()
                plans.append(planned)
        except (InvalidInput, WriteConflict, Denied):
            if places is None:
                raise
            with with_location(places(len(plans))):
                raise
        return plans

    return store(call, plan_all, drafts)


def store(call: Call, plan_all: Callable[[Planner], list[Planned]], as_given: Sequence[Draft] = ()) -> list[Written]:
    screener = Screener(call.runtime.storage.keys)
    prepared: dict[int, Prepared] = {}
    made_for: dict[int, _Wanted] = {}
    preload = _preloader(call, as_given)

    def unprepared(tx: Transaction, plans: list[Planned]) -> dict[int, _Wanted]:
        wanted = (
            (number, (plan.draft, indexing.embedded_in(tx, plan.label)))
            for number, plan in enumerate(plans)
            if not plan.existing_entry
        )
        return {number: item for number, item in wanted if made_for.get(number) != item}

    def planned(tx: Transaction) -> list[Planned]:
        preload(tx.db)
        return plan_all(Planner(tx, screener))

    def commit(tx: Transaction) -> list[Written] | dict[int, _Wanted]:
        plans = planned(tx)
        indexing.defer(tx, plans)
        # Since the embedding, a tombstone may have run out, or a new policy may have changed what is stored.
        return unprepared(tx, plans) or writer.write_plans(tx, plans, prepared)

    outcome: list[Written] | dict[int, _Wanted] | None = _without_preflight(call, as_given, screener)
    if not outcome and _may_guess(call, as_given):
        outcome = call.guess(lambda tx: unprepared(tx, planned(tx)), finding_nothing=True)
    if not outcome:
        with call.read(ahead=preload) as tx:
            outcome = unprepared(tx, planned(tx))
    if len(outcome) > limits.PAGE_ROWS:
        _create_tenant(call)
    while isinstance(outcome, dict):
        prepared |= _prepare(call, outcome)
        made_for |= outcome
        outcome = call.write(commit, ahead=preload)
    call.runtime.cache.note_written(call.tenant, {written.entry.subject for written in outcome})
    return outcome


def _may_guess(call: Call, drafts: Sequence[Draft]) -> bool:
    """A guess finds nothing stored, so a retry is embedded for nothing. That must be cheap, and stay on this host."""
    return len(drafts) == 1 and not call.runtime.embedder.is_hosted and not echoes.is_possible(call, drafts[0].text)


def _create_tenant(call: Call) -> None:
    """In a commit of its own: on a server, other new tenants wait for the commit that makes a tenant's tables."""
    storage = call.runtime.storage
    if storage.database.is_remote and not ((seen := storage.remembered(call.tenant)) and seen.log_size):
        call.write(lambda tx: tx.authorise(Action.WRITE))


def _preloader(call: Call, drafts: Sequence[Draft]) -> Callable[[TenantDb], None]:
    """Asks a database server at once for what planning and storing the drafts will look up."""
    if not call.runtime.storage.database.is_remote:
        return lambda db: None
    principal, period = call.principal, events.period_of(call.runtime.now())
    names: list[tuple[Name, object]] = [(Name.PRINCIPAL, principal.id)]
    keys = []
    for draft in drafts:
        subject = draft.subject or principal.subject or SHARED
        names += (Name.SUBJECT, subject), (Name.SOURCE, draft.source), (Name.CONVERSATION, draft.conversation)
        keys += [key] if (key := write_key(principal, subject, draft)) else []
    named = dict.fromkeys(names)

    def preload(db: TenantDb) -> None:
        if isinstance(db.connection, QueryList) and any(draft.source for draft in drafts):
            blocked_sources.blocked(db)
        with_parents(db, db.keyring.preload(named, keys, period))

    return preload


def _prepare(call: Call, wanted: dict[int, _Wanted]) -> dict[int, Prepared]:
    prepared: dict[int, Prepared] = {}
    for embedded in {embedded for _, embedded in wanted.values()}:
        drafts = {number: draft for number, (draft, own) in wanted.items() if own == embedded}
        made = indexing.prepare_for(call, list(drafts.values()), embed=embedded)
        prepared.update(zip(drafts, made, strict=True))
        if any(record.misfits for record in made):
            call.runtime.warn_once(f"An entry does not seem {language.MISFIT}.")
    return prepared


def _without_preflight(call: Call, drafts: Sequence[Draft], screener: Screener) -> dict[int, _Wanted] | None:
    """If each draft will be stored as it is, and active, it needs no plan before the one that commits."""
    now, principal = call.runtime.now(), call.principal
    policy = call.cached_policy(now)
    if policy is None or call.runtime.embedder.is_hosted:  # only a transaction knows the restrictions
        return None
    allowed: dict[object, tuple[Screening, Classification]] = {}
    wanted: dict[int, _Wanted] = {}
    for place, draft in enumerate(drafts):
        if draft.key or echoes.is_possible(call, draft.text):
            return None
        if (known := allowed.get(asked := label_request(draft))) is None:
            subject = draft.subject or principal.subject
            if subject is None or (draft.class_id or policy.default_class) not in policy.classes:
                return None
            label = first_label(policy, call.tenant, subject, draft, now)
            if not will_be_active(policy, principal, label, now):
                return None
            known = allowed[asked] = screens_for(policy, label), label.classification
        if screener.screen(place, draft, known[0], policy.screens_names)[1]:
            return None
        wanted[place] = draft, known[1]
    return wanted
