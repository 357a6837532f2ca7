"""One sync, from the replica. What must leave goes first, and the lease is renewed last."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from memwarden.contract.replicas import decide_sync, longest_lease
from memwarden.contract.sync_conflicts import strategy_of
from memwarden.engine import indexing
from memwarden.engine.runtime import Runtime, never
from memwarden.engine.screener import Screener
from memwarden.engine.transaction import PrivilegedCall, Transaction
from memwarden.model.enums import EventName, State
from memwarden.model.errors import Denied, InvalidInput, PolicyError, Unavailable, WriteConflict
from memwarden.model.ids import new_id
from memwarden.model.principal import Principal
from memwarden.model.times import NEVER, to_datetime
from memwarden.operations.admin import scheduled_jobs
from memwarden.operations.retention import archive, erasure
from memwarden.operations.sync import limits, messages
from memwarden.operations.sync.messages import Listed, M, Revision
from memwarden.operations.sync.replica import incoming, outgoing
from memwarden.retrieval.index_record import Prepared
from memwarden.storage.tables import entries, replicas
from memwarden.storage.tables.keyring import Name
from memwarden.storage.tables.replicas import Link

T = TypeVar("T")
Peer = Callable[[str, object], Any]  # takes a step's name and its JSON values to the service


@dataclass(frozen=True)
class Refusal:
    id: str
    by: str  # service or replica
    rule: str
    message: str


@dataclass
class Synced:
    replica: str
    lease_until: datetime | None = None
    sent: int = 0
    forgotten: int = 0
    received: int = 0
    removed: int = 0
    resynchronised: bool = False
    conflicts: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)  # written here, and never stored on the service
    refused: list[Refusal] = field(default_factory=list)


def sync(
    runtime: Runtime, principal: Principal, peer: Peer, *, may_discard: Callable[[int], bool] | None = None
) -> Synced:
    """`principal` has the maintenance handle's role here. `may_discard` is asked if unsent entries cannot be kept."""
    with PrivilegedCall(runtime, principal, "maintenance", "sync") as call:
        return _Session(call, peer).run(may_discard)


class _Session:
    def __init__(self, call: PrivilegedCall, peer: Peer) -> None:
        self._call, self._peer, self._run = call, peer, new_id()
        self._id = str(uuid.uuid5(uuid.UUID(call.runtime.storage.keys.store_id), call.tenant))
        self._result = Synced(self._id)
        with call.read() as tx:
            decide_sync(tx.policy, tx.principal).require()
            self._lease, self._link = longest_lease(tx.policy), replicas.link(tx.db)
            self._started, self._strategy, self._drift = tx.now, strategy_of(tx.policy), tx.drift
        if self._lease is None:
            raise PolicyError(
                "This store is no replica. Make one with `memwarden init --profile edge`, or declare "
                "storage.replication with enabled: true and topology: edge-sync."
            )
        if self._drift and self._link is None:
            raise PolicyError(str(self._drift))

    def run(self, may_discard: Callable[[int], bool] | None) -> Synced:
        begun = self._begin(resync=False)
        shown = self._survey()
        self._follow(begun, shown)
        self._remove_absent(shown)
        if begun.stale and not self._drift:
            begun = self._resynchronise(begun, may_discard)
        with self._call.read() as tx:
            if drift := self._drift or tx.drift:
                raise PolicyError(f"{drift} Until then a sync only removes, and renews no lease.")
            ended = outgoing.ended_here(tx)
        if self._send_entries(begun, ended) | self._send_amendments(begun):
            shown = self._survey()
        if self._send_forgets(begun, ended, shown):
            shown = self._survey()
        self._remove_absent(shown)
        if self._fetch(shown, ended):
            self._follow(begun, shown, erasures=False)
        return self._finish(begun)

    def _ask(self, name: str, asked: type[messages.Request], kind: type[M], **fields: Any) -> M:
        answer = self._peer(name, msgspec.to_builtins(asked(replica=self._id, **fields)))
        try:
            return messages.parse(answer, kind)
        except InvalidInput as error:
            raise Unavailable(f"The service's answer cannot be used. {error}") from None

    def _write(self, work: Callable[[Transaction], T], **progress: int) -> T:
        """An overtaken sync could store what a later one has already acknowledged as erased."""

        def guarded(tx: Transaction) -> T:
            link = replicas.link(tx.db)
            if link is None or link.run != self._run:
                raise WriteConflict("Another sync of this replica has begun, so this one stops. Nothing is lost.")
            replicas.save_link(tx.db, link._replace(**progress))  # type: ignore[arg-type]
            return work(tx)

        return self._call.write_and_sync_journal(guarded)

    def _begin(self, *, resync: bool) -> messages.Begun:
        names = ("service", "erased_to", "synced_to", "synced_at")
        last = {name: getattr(self._link, name) for name in names} if self._link else {}
        wishes = {"lease": self._lease, "resync": resync, "only_removes": self._drift is not None}
        begun = self._ask("begin", messages.Begin, messages.Begun, **wishes, **last)

        def link(tx: Transaction) -> None:
            until = self._started if begun.stale else self._until(begun)
            first = Link(begun.service, "", self._started, until, begun.erased_to, begun.synced_to, begun.synced_at)
            known = replicas.link(tx.db) or first
            replicas.save_link(tx.db, known._replace(run=self._run))
            tx.record(EventName.SYNC, rule="sync", facts={"step": "begin", "stale": begun.stale})

        if not resync:
            self._call.write(link)
        return begun

    def _until(self, begun: messages.Begun) -> int:
        """Counted from before the service was asked, so it ends here before it ends there."""
        return min(self._started + min(begun.lease, self._lease or 0), NEVER)

    def _survey(self) -> dict[str, Listed]:
        shown: dict[str, Listed] = {}
        more, after = True, None
        while more:
            page = self._ask("survey", messages.Survey, messages.Surveyed, after=after, knows_endings=True)
            shown |= {listed.id: listed for listed in page.entries}
            more, after = page.more and bool(page.entries), page.entries[-1].id if page.entries else None
        return shown

    def _follow(self, begun: messages.Begun, shown: Mapping[str, Listed], *, erasures: bool = True) -> None:
        """Holds come before the erasures and removals that they defer."""
        with self._call.read() as tx:
            named = {f"{kind}s": tx.db.keyring.names(kind) for kind in (Name.SUBJECT, Name.CONVERSATION, Name.SOURCE)}
            known = [order.id for order in incoming.service_orders(tx)]
            rows = entries.rows_where(tx.db)
            named["unlisted"] = [row.id for row in rows if row.state != State.PURGED and row.id not in shown]
        named["subjects"] = sorted(
            {*named["subjects"], *(listed.subject for listed in shown.values() if listed.subject)}
        )
        span = {"erased_to": begun.erased_to if erasures else begun.position, "position": begun.position}
        given = self._ask("orders", messages.AskOrders, messages.Orders, known=known, **named, **span)

        def apply(tx: Transaction) -> list[str]:
            incoming.follow_orders(tx, given.standing)
            return [entry_id for erased in given.erased for entry_id in incoming.erase(tx, erased)]

        self._removed(self._write(apply, **({} if begun.stale else {"erased_to": begun.position})))

    def _removed(self, ids: list[str]) -> None:
        self._result.removed += len(ids)
        if ids:
            self._write(lambda tx: archive.tidy(tx.db, ids, overwrite=tx.policy.overwrites))

    def _remove(self, ids: Collection[str]) -> None:
        if ids:
            self._removed(self._write(lambda tx: incoming.remove(tx, ids)))

    def _remove_absent(self, shown: Mapping[str, Listed]) -> None:
        with self._call.read() as tx:
            absent = [entry_id for entry_id in replicas.copies(tx.db) if entry_id not in shown]
        self._remove(absent)

    def _resynchronise(self, begun: messages.Begun, may_discard: Callable[[int], bool] | None) -> messages.Begun:
        with self._call.read() as tx:
            unsent = outgoing.unsent(tx)
        if unsent and not (may_discard and may_discard(len(unsent))):
            raise WriteConflict(
                "This replica was away longer than the service remembers what it erased, so it must resynchronise. "
                f"Run `memwarden sync --resync`, which discards the entries not yet sent ({len(unsent):,})."
            )

        def discard(tx: Transaction) -> list[str]:
            if not set(outgoing.unsent(tx)) <= set(unsent):
                raise WriteConflict("More was written meanwhile. Run `memwarden sync --resync` again.")
            rows = [row for entry_id in unsent if (row := entries.fetch_row(tx.db, entry_id))]
            outgoing.note_sent(tx, rows, unsent)
            return incoming.remove(tx, unsent)

        caught_up = {"erased_to": begun.position, "synced_to": begun.position, "synced_at": begun.at}
        self._removed(self._write(discard, **caught_up))
        self._result.resynchronised, self._result.dropped = True, unsent
        return msgspec.structs.replace(begun, lease=self._begin(resync=True).lease, stale=False, **caught_up)

    def _push(self, begun: messages.Begun, **what: object) -> messages.Pushed:
        since = {"erased_to": begun.position, "synced_to": begun.synced_to}
        pushed = self._ask("push", messages.Push, messages.Pushed, strategy=self._strategy, **since, **what)
        self._result.refused += [Refusal(entry_id, "service", *why) for entry_id, why in pushed.refused.items()]
        return pushed

    def _send_entries(self, begun: messages.Begun, ended: outgoing.Ended) -> bool:
        with self._call.read() as tx:
            waiting = every = outgoing.unsent(tx)
        refused: set[str] = set()
        while waiting:
            batch, taken = self._write(functools.partial(outgoing.batch, ids=waiting, ended=ended))
            waiting = waiting[taken:]
            pushed = self._push(begun, entries=[revision for revision, _ in batch], refused=_needed(batch, refused))
            refused.update(pushed.refused)

            def note(
                tx: Transaction, batch: Sequence[tuple[Revision, entries.Row]] = batch, pushed: messages.Pushed = pushed
            ) -> list[str]:
                outgoing.note_sent(tx, [row for _, row in batch], {*pushed.refused, *pushed.dropped})
                for entry_id, (rule, _) in pushed.refused.items():
                    outgoing.set_aside(tx, entry_id, rule)
                return incoming.remove(tx, pushed.dropped)

            self._removed(self._write(note))
            self._result.sent += len(batch) - len(pushed.refused) - len(pushed.dropped)
            self._result.dropped += pushed.dropped
            self._result.conflicts += pushed.conflicts
        return bool(every)

    def _send_amendments(self, begun: messages.Begun) -> bool:
        with self._call.read() as tx:
            amended = outgoing.amendments(tx)
        if not begun.knows_endings:
            why = "replace", "The service cannot end claims, so the claim is current again. Upgrade the service."
            self._result.refused += [Refusal(own.id, "service", *why) for own, _ in amended if own.endings]
        for page in _pages(amended):
            self._push(begun, amendments=[amendment for amendment, _ in page])
            self._write(functools.partial(_save_copies, copies=[copy for _, copy in page]))
        return bool(amended)

    def _send_forgets(self, begun: messages.Begun, ended: outgoing.Ended, shown: Mapping[str, Listed]) -> bool:
        with self._call.read() as tx:
            ids = outgoing.forgets(tx, ended, shown)
        for page in _pages(ids):
            self._result.forgotten += len(page) - len(self._push(begun, forgets=page).refused)
        return bool(ids)

    def _fetch(self, shown: Mapping[str, Listed], ended: outgoing.Ended) -> bool:
        with self._call.read() as tx:
            waiting = every = incoming.wanted(tx, shown.values(), ended)
        while waiting:
            asked = waiting[: limits.BATCH_ENTRIES]
            fetched = self._ask("fetch", messages.Fetch, messages.Fetched, ids=asked, knows_endings=True)
            self._receive([revision for revision in fetched.entries if revision.id in asked], shown, ended)
            waiting = waiting[max(1, min(fetched.answered, len(asked))) :]
        return bool(every)

    def _receive(self, revisions: list[Revision], shown: Mapping[str, Listed], ended: outgoing.Ended) -> None:
        runtime, screener = self._call.runtime, Screener(self._call.runtime.storage.keys)
        arrivals: list[tuple[Revision, incoming.Admitted]] = []
        refused: list[Refusal] = []

        def refuse(revision: Revision, error: Denied | InvalidInput) -> None:
            refused.append(Refusal(revision.id, "replica", getattr(error, "rule", "invalid"), str(error)))

        with self._call.read() as tx:
            digest = tx.policy.digest
            for place, revision in enumerate(revisions):
                try:
                    arrivals.append((revision, incoming.admitted(tx, screener, place, revision)))
                except (Denied, InvalidInput) as error:
                    refuse(revision, error)
            levels = {revision.id: indexing.embedded_in(tx, it.admission.label) for revision, it in arrivals}
        prepared: dict[str, Prepared] = {}
        for embedded in set(levels.values()):
            drafts = {revision.id: it.draft for revision, it in arrivals if levels[revision.id] is embedded}
            prepared.update(zip(drafts, indexing.prepare(runtime, list(drafts.values()), embed=embedded), strict=True))

        def store(tx: Transaction) -> tuple[int, list[str]]:
            if tx.policy.digest != digest:
                raise WriteConflict("The policy changed during the sync. Run `memwarden sync` again.")
            count = 0
            for revision, arrival in arrivals:
                try:
                    stamp = shown[revision.id].stamp
                    count += incoming.store(tx, revision, stamp, arrival, prepared[revision.id], ended)
                except Denied as error:
                    refuse(revision, error)
            for refusal in refused:
                tx.record(EventName.DENIED, rule=refusal.rule, details={"withheld": {refusal.rule: [refusal.id]}})
            return count, incoming.remove(tx, [refusal.id for refusal in refused])  # an old label must not stay

        count, removed = self._write(store)
        self._removed(removed)
        self._result.received += count
        self._result.refused += refused

    def _finish(self, begun: messages.Begun) -> Synced:
        """It acknowledges an erasure only when it has finished it, and rotated its keys whatever its deletion mode."""
        runtime = self._call.runtime
        if begun.owes:
            with PrivilegedCall(runtime, self._call.principal, "maintenance", "sweep") as call:
                scheduled_jobs.sweep_now(call, clock_confirmed=False)
            if scheduled_jobs.ScheduledJobs(runtime).purged_at is not None:
                scheduled_jobs.rotate(runtime, never, everyone=False)
        with self._call.read() as tx:
            unfinished = [request.id for request in erasure.open_erasures(tx.db)]
            unfinished += [row.id for row in entries.rows_where(tx.db, state=State.TOMBSTONED.value)]
        now = {"position": begun.position, "at": begun.at}
        self._ask("acknowledge", messages.Acknowledge, messages.Message, unfinished=unfinished, **now)
        result, until = self._result, self._until(begun)
        facts = {name: getattr(result, name) for name in ("sent", "forgotten", "received", "removed")}
        self._write(
            lambda tx: tx.record(EventName.SYNC, rule="sync", facts=facts | {"step": "end"}),
            leased_at=self._started,
            lease_until=until,
            synced_to=begun.position,
            synced_at=begun.at,
        )
        result.lease_until = to_datetime(until)
        return result


def _pages(items: Sequence[T]) -> list[Sequence[T]]:
    return [items[start : start + limits.BATCH_ENTRIES] for start in range(0, len(items), limits.BATCH_ENTRIES)]


def _needed(batch: Sequence[tuple[Revision, object]], refused: set[str]) -> list[str]:
    return sorted(refused.intersection(parent for revision, _ in batch for parent in revision.parents))


def _save_copies(tx: Transaction, copies: list[replicas.Copy]) -> None:
    replicas.save_copies(tx.db, copies)
