"""Answers a query: rank, open the hits, and commit the event unless a hit was withdrawn meanwhile.

On a database server, where each question costs a round trip, the hits are opened in the event's own transaction.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from memwarden.audit import events
from memwarden.contract.decisions import decide_request
from memwarden.contract.review import KEPT_FROM_EMBEDDER, may_query_leave, query_classification
from memwarden.contract.views import View
from memwarden.engine import indexing, reader
from memwarden.engine.searching import uses_index
from memwarden.engine.transaction import Call, Transaction
from memwarden.model import limits
from memwarden.model.entry import Hit, Recall
from memwarden.model.enums import ANY, EventName, Format, Subject
from memwarden.model.errors import IntegrityError, Unavailable
from memwarden.model.times import to_datetime
from memwarden.operations.memory import canary_hits, profile, signals
from memwarden.operations.memory.answer import Answer, Request, Snapshot, assemble
from memwarden.policy.policy import Action
from memwarden.retrieval import intent, language
from memwarden.retrieval.cache import TenantIndex
from memwarden.retrieval.embedding import Embedded
from memwarden.retrieval.intent import Query
from memwarden.retrieval.partition import Partition
from memwarden.retrieval.search import Found, Layout, search
from memwarden.retrieval.shortlist import Room
from memwarden.retrieval.tokens import estimate_tokens
from memwarden.retrieval.weights import Settings
from memwarden.screens.findings import Screen, redact
from memwarden.storage.tables import entries, preload
from memwarden.storage.tables.expiry import expiry_of
from memwarden.storage.tables.keyring import Name
from memwarden.storage.tenant import TenantDb

_QUERY_RESTRICTED = "the subject's restriction keeps the query from the hosted embedder"


def _seems_allowed(call: Call, subject: Subject | None) -> bool:
    """The search and the commit each decide again."""
    now = call.runtime.now()
    policy, subject = call.cached_policy(now), subject or call.principal.subject
    if policy is None or (subject is None and policy.personal_data):
        return False
    return decide_request(policy, call.principal, Action.RECALL, subject, now).allowed


def recall(call: Call, request: Request) -> Recall:
    if not _seems_allowed(call, request.subject):
        with call.read() as tx:  # before the query can reach an embedder
            tx.authorise_reading(request.subject)
    query = intent.read(request.query, request.asked_at or to_datetime(call.runtime.now()))
    text, model, vector, failure = query.text, None, None, None
    try:
        if text:
            model, vector = _embedded(call, request.subject, text)
    except Unavailable as error:
        failure = str(error)
        call.runtime.warn_once(f"Recall goes on by keyword only: {failure}.")
    setbacks = {}  # by the counter of each
    if vector is not None and call.runtime.embedder.misfits(text):
        setbacks["recalls_in_other_language"] = f"keywords only: the query does not seem {language.MISFIT}"
        vector = None
    query = query._replace(vector=vector)
    if text and call.runtime.reranker.is_on:
        try:
            query = query._replace(reranked=_reranked(call, request, query, model))
        except _NotReranked as error:
            setbacks["recalls_not_reranked"] = f"not reranked: {error}"
            call.runtime.warn_once(f"Recall goes on without the reranker: {error}.")
    for snapshot in _attempts(call, request, query, model):
        if answer := _answer(call, request, query, snapshot, failure, setbacks):
            return answer
    raise Unavailable("The hits kept being withdrawn while they were ranked. Try again.")


def _embedded(call: Call, asked: Subject | None, text: str) -> Embedded:
    embedder = call.runtime.embedder
    if embedder.is_hosted:
        from memwarden.screens.scan import scan

        with call.read() as tx:
            subject, _ = tx.authorise_reading(asked)
            may_leave = may_query_leave(tx.policy)
            may_embed = indexing.may_embed(tx, subject, query_classification(tx.policy))
        if not may_embed:
            raise Unavailable(_QUERY_RESTRICTED if may_leave else KEPT_FROM_EMBEDDER)
        text = redact(text, scan(text, [Screen.SECRETS, Screen.PERSONAL_DATA]))
    return embedder.query(text)


class _NotReranked(Exception):
    """The reranker failed, as opposed to the store."""


def _reranked(call: Call, request: Request, query: Query, model: str | None) -> dict[int, float]:
    """The reranker's view of the best hits. It is one more signal, so trust and conflicts count as they do without."""
    narrowing = request.narrowing._replace(limit=Settings.reranked_hits)
    first = _search(call, Request(request.query, request.subject, narrowing, None), query, model)
    passages = {}
    for ranked in first.found.ranked:
        entry = first.opened[ranked.id]
        passages[first.rows[entry.id].seq] = (f"{entry.speaker}: " if entry.speaker else "") + entry.text[
            slice(*ranked.passage)
        ]
    try:
        return dict(zip(passages, call.runtime.reranker.logits(query.text, list(passages.values())), strict=True))
    except Unavailable as error:
        raise _NotReranked(error) from None


def _attempts(call: Call, request: Request, query: Query, model: str | None) -> Iterator[Snapshot]:
    """Rankings, each of which costs more than the last and is less likely to be out of date at the commit."""
    # The host's own token counter may be slow or call the store, so it must not run in a commit.
    if call.runtime.storage.database.is_remote and (
        call.runtime.count_tokens is estimate_tokens or not request.max_tokens
    ):
        if snapshot := call.guess(lambda tx: _rank_as_loaded(tx, request, query, model)):
            yield snapshot
        if snapshot := _rank_after_loading(call, request, query, model):
            yield snapshot
    for _ in range(limits.RECALL_ATTEMPTS):
        yield _search(call, request, query, model)


def _rank_as_loaded(tx: Transaction, request: Request, query: Query, model: str | None) -> Snapshot | None:
    subject, _ = tx.authorise_reading(request.subject)
    with tx.call.runtime.cache.tenant(tx.call.tenant) as index:
        partitions = index.loaded(tx.db, subject, tx.policy, model)
        return None if partitions is None else _rank_only(tx, subject, index, partitions, request, query)


@uses_index
def _rank_after_loading(call: Call, request: Request, query: Query, model: str | None) -> Snapshot | None:
    with call.runtime.cache.tenant(call.tenant) as index, call.read(ahead=index.read_ahead) as tx:
        subject, _ = tx.authorise_reading(request.subject)
        return _rank_only(tx, subject, index, index.load(tx.db, subject, tx.policy, model), request, query)


def _rank_only(
    tx: Transaction, subject: Subject, index: TenantIndex, partitions: list[Partition], request: Request, query: Query
) -> Snapshot | None:
    """None if it takes `_search`: to count what a canary hides, or to mark what is damaged."""
    if tx.policy.before_canary(subject):
        return None
    unreadable: list[str] = []
    layout = _layout(tx, request, _room(tx.call, request), unreadable)
    snapshot = _rank(tx, subject, index, partitions, request, query, layout)
    return None if unreadable else snapshot


def _room(call: Call, request: Request) -> Room | None:
    return Room.measured(request.max_tokens or 0, call.runtime.count_tokens) if request.with_profile else None


def _layout(tx: Transaction, request: Request, room: Room | None, unreadable: list[str]) -> Layout:
    return Layout(functools.partial(profile.examine, tx, unreadable), request.format is Format.COMPACT, room)


def _rank(
    tx: Transaction,
    subject: Subject,
    index: TenantIndex,
    partitions: list[Partition],
    request: Request,
    query: Query,
    layout: Layout,
) -> Snapshot:
    found = search(partitions, tx.db.keyring, tx.principal, query, request.narrowing, layout, tx.now)
    share = tx.policy.for_subject(subject).profile_share
    return Snapshot(found, subject, share, tx.policy, tx.principal, index.counters, tx.now)


@uses_index
def _search(call: Call, request: Request, query: Query, model: str | None) -> Snapshot:
    """Rank and open in one snapshot. What cannot be opened there is damaged, and the ranking is repeated without it."""
    room = _room(call, request)
    with call.runtime.cache.tenant(call.tenant) as index, call.read(ahead=index.read_ahead) as tx:
        subject, _ = tx.authorise_reading(request.subject)
        partitions = index.load(tx.db, subject, tx.policy, model)
        while True:
            unreadable: list[str] = []
            layout = _layout(tx, request, room, unreadable)
            snapshot = _rank(tx, subject, index, partitions, request, query, layout)
            unreadable += _open_hits(tx, snapshot, request)
            if not unreadable:
                canary_hits.note_recall(tx, subject, partitions, query, request.narrowing, layout)
                return snapshot
            for partition in partitions:
                for entry_id in unreadable:
                    partition.mark_damaged(entry_id)


def _open_hits(tx: Transaction, snapshot: Snapshot, request: Request) -> list[str]:
    """Open them and what they cite. If a hit cannot be shown, it stops and returns the ids of all such."""
    found, ids = snapshot.found, snapshot.ranked_ids()
    preload.with_parents(tx.db, ids)
    if unreadable := _open(tx, ids, snapshot):
        return unreadable
    ranked = [*found.profile, *found.ranked]
    if cited := sorted(
        {cited for hit in ranked for cited in snapshot.opened[hit.id].evidence} - snapshot.opened.keys()
    ):
        if request.with_profile:  # its many claims only name their evidence, which the reader has found visible
            for encrypted in list(entries.fetch_many(tx.db, cited)):
                snapshot.rests_on(encrypted.row, expiry_of(tx.db, tx.policy, encrypted.row))
        else:
            found.damaged.extend(_open(tx, cited, snapshot, View.HISTORY))
    # A proposal or its evidence that the caller cannot see is left out.
    if proposed := [link for hit in ranked for link in snapshot.proposed_ends(hit.id)]:
        _open(tx, sorted({entry_id for link in proposed for entry_id in (link.claim, link.evidence)}), snapshot)
    snapshot.is_opened = True
    return []


def _open(tx: Transaction, ids: list[str], snapshot: Snapshot, view: View = View.AGENT) -> list[str]:
    """Add the entries to the snapshot, and return the ids of those that cannot be shown.

    The index only proposes: the reader decides on each row again, so that a stale index can show nothing.
    """
    for encrypted in list(entries.fetch_many(tx.db, ids)):
        try:
            if found := reader.read(tx, encrypted, view):
                entry = snapshot.opened[found.row.id] = found.entry()
                snapshot.rests_on(found.row, found.label.expires_at)
                # The answer names the version that it replaced, so that must stay visible too.
                if entry.supersedes and (earlier := entries.fetch_row(tx.db, entry.supersedes)):
                    snapshot.rests_on(earlier, expiry_of(tx.db, tx.policy, earlier))
        except IntegrityError:  # its id is returned, and the answer is marked degraded
            continue
    return [entry_id for entry_id in ids if entry_id not in snapshot.opened]


def _degradations(call: Call, found: Found, failure: str | None, *, vectors_used: bool) -> Iterator[str]:
    if failure:
        yield f"keywords only: {failure}"
    if vectors_used and found.deferred:
        yield f"entries whose vectors are still to come, found by keyword only: {found.deferred}"
    if vectors_used and (lacking := found.without_vector - found.deferred):
        unless = ", unless the policy keeps them from the hosted embedder" * call.runtime.embedder.is_hosted
        yield f"entries with no vector from this model: {lacking}; run `memwarden reindex`{unless}"
    if found.damaged:
        yield f"damaged entries left out: {len(found.damaged)}; run `memwarden doctor`"


def _answer(
    call: Call, request: Request, query: Query, snapshot: Snapshot, failure: str | None, setbacks: dict[str, str]
) -> Recall | None:
    """None if the snapshot is out of date, and then nothing is recorded."""
    found, count_tokens = snapshot.found, call.runtime.count_tokens
    assembled = assemble(snapshot, request, query, count_tokens) if snapshot.is_opened else None
    names = [(Name.PRINCIPAL, call.principal.id), (Name.SUBJECT, snapshot.subject), (Name.REF, call.ref)]
    period = events.period_of(snapshot.now)

    def read_ahead(db: TenantDb) -> None:
        db.keyring.preload(names, (), period)
        if not assembled:
            preload.with_parents(db, snapshot.ranked_ids())
            _is_ranking_current(db, snapshot)

    def commit(tx: Transaction) -> tuple[str, Answer, list[str]] | None:
        _, rule = tx.authorise_reading(request.subject)
        tx.db.keyring.preload(names, (), period)
        if (tx.policy.trial_id, tx.principal) != (snapshot.policy.trial_id, snapshot.principal):
            return None
        if assembled:
            if not _are_rows_current(tx, snapshot):
                return None
        elif not _is_ranking_current(tx.db, snapshot) or _open_hits(tx, snapshot, request):
            return None
        answer = assembled or assemble(snapshot, request, query, count_tokens)
        degraded = [*_degradations(call, found, failure, vectors_used=query.vector is not None), *setbacks.values()]
        for counter in setbacks:
            tx.db.count(counter)
        return _record(tx, rule, request, snapshot, answer, degraded), answer, degraded

    if (committed := call.write(commit, ahead=read_ahead)) is None:
        return None
    recall_id, answer, degraded = committed
    call.runtime.shown.add(call.principal, answer.shown)
    return Recall(
        id=recall_id,
        hits=answer.hits,
        text=answer.text,
        conflicts=answer.conflicts,
        omitted=answer.omitted,
        degraded_reasons=degraded,
        weak=found.weak,
    )


def _record(
    tx: Transaction, rule: str, request: Request, snapshot: Snapshot, answer: Answer, degraded: list[str]
) -> str:
    found, hits = snapshot.found, answer.hits
    ids = [hit.entry.id for hit in hits]
    facts: dict[str, Any] = {
        "cited": [citation.entry_id for hit in hits for citation in hit.citations[1:]],
        "omitted": answer.omitted,
        "conflicts": answer.conflicts,
        "withheld": found.withheld_counts,
        "narrowed": found.narrowed_counts,
        "damaged": found.damaged[: limits.REPORTED_PROBLEMS],
        "degraded": bool(degraded),
        "weak": found.weak,
    }
    tx.db.count("recalls_degraded", bool(degraded))
    signals.accessed(tx, ids)
    if any(withheld.endswith(":error") for withheld in found.withheld_counts):
        tx.count_for_canary(snapshot.subject, "errors")
    return tx.record(
        EventName.READ,
        rule=rule,
        subject=snapshot.subject,
        ref=tx.call.ref,
        entries=ids,
        facts={name: value for name, value in facts.items() if value},
        details={
            **tx.free_text(query=request.query),
            "scores": [hit.score for hit in hits],
            **_explanation(hits, request),
            "withheld": found.withheld_ids,
            **_narrowing(found, request),
            "degraded": degraded,
        },
    )


def _explanation(hits: list[Hit], request: Request) -> dict[str, list[str | None]]:
    """Why each was shown, and how far it was trusted then."""
    why: dict[str, list[str | None]] = {"shown_as": [hit.shown_as for hit in hits]} if request.with_profile else {}
    why |= {"signals": [_signals(hit) for hit in hits], "trust": [hit.entry.trust for hit in hits]}
    return why | ({"status": [hit.status for hit in hits]} if any(hit.status for hit in hits) else {})


def _signals(hit: Hit) -> str:
    """The names of its reasons, the strongest first. A minus marks one that lowered its score."""
    parts = sorted(hit.reasons.items(), key=lambda part: -part[1])
    return ",".join("-" * (size < 0) + name for name, size in parts if size and abs(size) >= 0.02 * abs(hit.score))


def _narrowing(found: Found, request: Request) -> dict[str, Any]:
    """The values in `where` are the caller's text, and are not kept."""
    asked = {"narrowed": found.narrowed_ids, "min_trust": request.narrowing.min_trust, "max_tokens": request.max_tokens}
    return {name: value for name, value in asked.items() if value}


def _is_ranking_current(db: TenantDb, snapshot: Snapshot) -> bool:
    """Are the entries that were searched as they were? Those of other subjects may have changed."""
    change, removals = snapshot.change
    if db.removals != removals or db.change <= change or snapshot.subject is ANY:
        return (db.change, db.removals) == snapshot.change
    token = db.keyring.find(Name.SUBJECT, snapshot.subject) if isinstance(snapshot.subject, str) else None
    return not entries.has_changes(db, [entries.SHARED_TOKEN, *([token] if token else [])], change)


def _are_rows_current(tx: Transaction, snapshot: Snapshot) -> bool:
    if snapshot.first_expiry <= tx.now:
        return False
    if (tx.db.change, tx.db.removals) == snapshot.change:
        return True
    preload.with_parents(tx.db, list(snapshot.rows))
    rows = ((entries.fetch_row(tx.db, was.id), was) for was in snapshot.rows.values())
    # That another caller has read an entry is no change to it.
    return all(
        row and row._replace(change=was.change, accessed_at=was.accessed_at)[:-2] == was[:-2] for row, was in rows
    )
