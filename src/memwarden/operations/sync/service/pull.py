"""The service's side: it leases, lists and hands out what the caller may recall, and takes acknowledgements."""

from __future__ import annotations

import functools
import json
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from memwarden.contract.decisions import subject_refusal
from memwarden.contract.replicas import longest_lease
from memwarden.contract.views import View
from memwarden.engine import purge, reader
from memwarden.engine.reader import Visible
from memwarden.engine.runtime import Runtime
from memwarden.engine.transaction import Transaction
from memwarden.model.enums import ANY, EventName
from memwarden.model.errors import InvalidInput, PolicyError
from memwarden.model.principal import Principal
from memwarden.model.times import DAY, NEVER
from memwarden.operations.memory import carried
from memwarden.operations.retention import replica_leases
from memwarden.operations.sync import limits, messages
from memwarden.operations.sync.messages import Listed, Revision
from memwarden.operations.sync.revisions import revision_of, with_endings
from memwarden.operations.sync.service import push
from memwarden.operations.sync.service.call import ReplicaCall
from memwarden.policy.policy import Action
from memwarden.storage.tables import blocked_sources, entries, holds_and_restrictions, replicas
from memwarden.storage.tables.journal import HoldOrRestriction
from memwarden.storage.tables.replicas import Replica

_RULE = "sync"


def _lease(tx: Transaction, asked: int) -> int:
    """No longer than tombstones last, or a replica that still serves could miss one."""
    tombstones = tx.policy.tombstone_ttl.after(tx.now) - tx.now
    own = longest_lease(tx.policy)
    lease = min(asked, tombstones, NEVER if own is None else own, NEVER - 1 - tx.now)
    if lease <= 0:
        raise PolicyError("A lease would last no time. Raise max_replication_lag_seconds and tombstone_ttl above zero.")
    return lease


def _enrolling(tx: Transaction, call: ReplicaCall, asked: messages.Begin, position: int) -> Replica:
    if sum(replica.owner == call.owner for replica in replicas.replicas(tx.db)) >= limits.REPLICAS:
        raise InvalidInput(f"A principal may have {limits.REPLICAS:,} replicas. Retire some, or use another name.")
    return Replica(asked.replica, call.owner, 0, tx.now, tx.now, min(asked.erased_to or position, position))


def begin(call: ReplicaCall, asked: messages.Begin) -> messages.Begun:
    def lease_out(tx: Transaction) -> messages.Begun:
        db, position = tx.db, replicas.journal_position(tx.db)
        service = f"{db.keys.store_id}/{db.keys.labels.tag(('tenant', db.tenant))[1:17].hex()}"
        if asked.service not in (None, service):
            raise InvalidInput("This replica syncs with another store or tenant. Make a new replica for this one.")
        known = call.replica(tx) or _enrolling(tx, call, asked, position)
        erased_to, synced_to = (
            min(position, known.position if given is None else given) for given in (asked.erased_to, asked.synced_to)
        )
        synced_at = min(tx.now, known.synced_at if asked.synced_at is None else asked.synced_at)
        missed = (record.erasure for _, record in replica_leases.forgotten_since(db, erased_to))
        stale = tx.policy.tombstone_ttl.after(synced_at) <= tx.now or any(
            erasure and erasure.token and not replica_leases.notice_of(db, erasure.id) for erasure in missed
        )
        lease = _lease(tx, asked.lease)
        if lease > known.lease:
            known = known._replace(lease=lease)
            replica_leases.note_lease(db, known, tx.now)
        if (asked.resync or not stale) and not asked.only_removes:
            known = known._replace(lease_until=max(tx.now + lease, known.lease_until))
        replicas.save_replica(db, known)
        facts = {"replica": known.id, "step": "begin", "stale": stale, "resync": asked.resync}
        tx.record(EventName.SYNC, rule=_RULE, facts=facts)
        return messages.Begun(
            service=service,
            at=tx.now,
            position=position,
            erased_to=erased_to,
            synced_to=synced_to,
            synced_at=synced_at,
            lease=lease,
            stale=stale,
            owes=bool(replica_leases.owed_by(db, known)),
            knows_endings=True,
        )

    return call.write_and_sync_journal(lease_out)


def _is_visible(tx: Transaction, entry_id: str) -> bool:
    return reader.is_visible(tx, entries.fetch_row(tx.db, entry_id), View.REPLICA)


def _shown(tx: Transaction, found: Visible, asked: messages.Survey | messages.Fetch) -> Revision:
    may_name = functools.partial(_is_visible, tx)
    endings = carried.endings_leaving(found, may_name)
    return with_endings(revision_of(tx, found, may_name), endings, are_known=asked.knows_endings)


def survey(call: ReplicaCall, asked: messages.Survey) -> messages.Surveyed:
    """In the order of ids, and cut by the number of visible entries, so that a page says nothing of hidden ones."""
    listed: list[Listed] = []
    with call.read() as tx:
        call.enrolled(tx)
        for encrypted in replicas.entries_after(tx.db, asked.after or "", tx.principal.subject):
            if found := reader.read(tx, encrypted, View.REPLICA):
                revision = _shown(tx, found, asked)
                revision.text = "".join(purge.redactions_of(found.row))  # nothing else changes it
                stamp = tx.db.keys.labels.tag(("stamp", msgspec.msgpack.encode(revision)))[:17]
                listed.append(Listed(revision.id, stamp, revision.subject, revision.superseded_by))
            if len(listed) == limits.SURVEY_ROWS:
                break
    facts = {"replica": asked.replica, "step": "survey", "entries": len(listed)}
    call.write(lambda tx: tx.record(EventName.SYNC, rule=_RULE, facts=facts))
    return messages.Surveyed(entries=listed, more=len(listed) == limits.SURVEY_ROWS)


def _concerns(tx: Transaction, order: HoldOrRestriction, named: dict[str, set[str]], unlisted: set[str]) -> bool:
    """A hold on a hidden entry would give away its id, so it goes only to a replica that has the entry."""
    terms, held = order.terms, order.terms.get("entry")
    if held and held not in unlisted and not _is_visible(tx, held):
        return False
    return all(terms[field] in names for field, names in named.items() if field in terms)


def _respelt(tx: Transaction, order: HoldOrRestriction, named: set[str]) -> Iterator[HoldOrRestriction]:
    """The order, and a hold of its own for each other name that the replica has for its source.

    A replica cannot check this store's hash on a redacted source, and is not told what was redacted.
    """
    yield order
    held = order.terms.get("source")
    for name in sorted(named - {held}) if held else ():
        if held and blocked_sources.are_same(tx.db.keys, held, name):
            own_id = str(uuid.uuid5(uuid.UUID(order.id), name))
            yield msgspec.structs.replace(order, id=own_id, terms=order.terms | {"source": name})


def standing_orders(call: ReplicaCall, asked: messages.AskOrders) -> messages.Orders:
    """Holds go without their case, reason and author."""

    def answer(tx: Transaction) -> messages.Orders:
        call.enrolled(tx)
        subjects = {name for name in asked.subjects if not subject_refusal(tx.principal, name, Action.RECALL)}
        named = {"subject": subjects, "conversation": set(asked.conversations), "source": set(asked.sources)}
        given, known, unlisted = holds_and_restrictions.current(tx.db), set(asked.known), set(asked.unlisted)
        standing = [
            messages.Standing(id=order.id, kind="hold" if order.kind == "hold" else "restriction", terms=order.terms)
            for line in given.by_id.values()
            for order in _respelt(tx, line, named["source"])
            if order.id in known or _concerns(tx, order, named, unlisted)
        ]
        erased = []
        for seq, record in replica_leases.forgotten_since(tx.db, asked.erased_to):
            if record.erasure and seq <= asked.position:
                whom = replica_leases.erased_among(tx.db, record.erasure, subjects)
                erased += [messages.Erased(id=record.erasure.id, subject=name) for name in whom]
        return messages.Orders(standing=standing, erased=erased)

    with call.read() as tx:
        found = answer(tx)
    facts = {"replica": asked.replica, "step": "orders", "orders": [item.id for item in found.standing + found.erased]}
    if facts["orders"]:
        call.write(lambda tx: tx.record(EventName.SYNC, rule=_RULE, facts=facts))
    return found


def fetch(call: ReplicaCall, asked: messages.Fetch) -> messages.Fetched:
    def read(tx: Transaction) -> messages.Fetched:
        call.leased(tx)
        found, size, answered = [], 0, 0
        while answered < len(asked.ids) and size < limits.BATCH_BYTES:
            encrypted, answered = entries.fetch(tx.db, asked.ids[answered]), answered + 1
            if visible := reader.read(tx, encrypted, View.REPLICA):
                found.append(_shown(tx, visible, asked))
                size += len(visible.encrypted.body or b"")
        ids, facts = [revision.id for revision in found], {"replica": asked.replica}
        tx.record(EventName.READ, rule=_RULE, subject=tx.principal.subject or ANY, entries=ids, facts=facts)
        return messages.Fetched(entries=found, answered=answered)

    return call.write(read)


def acknowledge(call: ReplicaCall, asked: messages.Acknowledge) -> messages.Message:
    def note(tx: Transaction) -> None:
        db, known, unfinished = tx.db, call.leased(tx), set(asked.unfinished)
        position = max(known.position, min(asked.position, replicas.journal_position(db)))
        owed = [erasure for erasure in replica_leases.owed_by(db, known) if erasure[0] <= position]
        left = {seq for seq, line, erasure_id in owed if not unfinished.isdisjoint([erasure_id, *line.entries])}
        at = max(known.synced_at, min(asked.at, tx.now))
        replicas.save_replica(db, known._replace(position=position, owing=json.dumps(sorted(left)), synced_at=at))
        replicas.drop_vectors(db, 2 * tx.now - tx.policy.tombstone_ttl.after(tx.now + 3 * DAY))
        replica_leases.tidy(tx)
        done = [erasure_id for seq, _, erasure_id in owed if seq not in left]
        tx.record(EventName.SYNC, rule=_RULE, facts={"replica": known.id, "step": "acknowledge", "erasures": done})

    call.write(note)
    return messages.Message()


STEPS: dict[str, tuple[type[messages.Request], Callable[[ReplicaCall, Any], messages.Message]]] = {
    "begin": (messages.Begin, begin),
    "survey": (messages.Survey, survey),
    "orders": (messages.AskOrders, standing_orders),
    "push": (messages.Push, push.push),
    "fetch": (messages.Fetch, fetch),
    "acknowledge": (messages.Acknowledge, acknowledge),
}


def answer(runtime: Runtime, principal: Principal, name: str, body: object) -> Any:
    """One step of a sync, from JSON values to JSON values."""
    kind, work = STEPS[name]
    asked = messages.parse(body, kind)
    with ReplicaCall(runtime, principal, asked.replica) as call:
        return msgspec.to_builtins(work(call, asked))
