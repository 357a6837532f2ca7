"""Leases, and what each replica still owes to an erasure.

An erasure destroys its subject's name, yet a replica may hold writes about that subject that it has not sent. So an
encrypted notice keeps a salted digest of the name, until every replica has acknowledged or `tombstone_ttl` has passed.
"""

from __future__ import annotations

import json
import os
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import sha256

from memwarden.engine.transaction import Transaction
from memwarden.model.times import NEVER, rfc3339, to_datetime
from memwarden.policy.policy import Policy
from memwarden.storage.tables import journal, replicas, requests
from memwarden.storage.tables.replicas import Replica
from memwarden.storage.tables.requests import Request
from memwarden.storage.tenant import TenantDb

_NOTICE = "notice"


def forgotten_since(db: TenantDb, position: int) -> Iterator[tuple[int, journal.Forgotten]]:
    for line in journal.forgotten(db, position):
        record = journal.open_line(db.keys, line)
        if isinstance(record, journal.Forgotten) and record.tenant == db.tenant:
            yield line.seq, record


def _owes(replica: Replica, seq: int) -> bool:
    return seq > replica.position or seq in json.loads(replica.owing)


def _erasures_after(db: TenantDb, known: Iterable[Replica]) -> list[tuple[int, journal.Forgotten, str]]:
    starts = [
        start for replica in known for start in (replica.position, *(seq - 1 for seq in json.loads(replica.owing)))
    ]
    lines = forgotten_since(db, min(starts)) if starts else ()
    return [(seq, record, record.erasure.id) for seq, record in lines if record.erasure]


def owed_by(db: TenantDb, replica: Replica) -> list[tuple[int, journal.Forgotten, str]]:
    """The erasures that it has not acknowledged: the line's number, the line, and the erasure's id."""
    return [erasure for erasure in _erasures_after(db, [replica]) if _owes(replica, erasure[0])]


def unacknowledged(db: TenantDb) -> dict[str, list[Replica]]:
    """By the erasure's id."""
    known = replicas.replicas(db)
    found = _erasures_after(db, known)
    return {erasure_id: [replica for replica in known if _owes(replica, seq)] for seq, _, erasure_id in found}


def described(replica: Replica, now: int) -> dict[str, object]:
    until = rfc3339(to_datetime(replica.lease_until))
    return {"id": replica.id, "lease_until": until, "lapsed": replica.lease_until <= now}


def note_lease(db: TenantDb, replica: Replica, now: int) -> None:
    line = journal.Enrolled(now, db.tenant, replica.id, replica.owner, replica.lease, replica.position)
    journal.append_last(db, line)


def replay(db: TenantDb, records: Iterable[journal.TenantRecord], now: int) -> None:
    """An older database does not know of later leases, so each replica counts as having just renewed."""
    lines: dict[str, list[journal.Enrolled]] = defaultdict(list)
    for record in records:
        if isinstance(record, journal.Enrolled):
            lines[record.id] = [*lines[record.id], record] if record.lease else []
    for replica_id, own in lines.items():
        if not own:
            replicas.drop_replica(db, replica_id)
            continue
        first, lease = own[0], max(line.lease for line in own)
        known = replicas.replica(db, replica_id) or Replica(replica_id, b"", 0, 0, first.at, first.position)
        until = max(known.lease_until, min(now + lease, NEVER - 1))
        replicas.save_replica(db, known._replace(owner=first.owner, lease=lease, lease_until=until))


def _notice_id(erasure_id: str) -> str:
    return str(uuid.uuid5(uuid.UUID(erasure_id), _NOTICE))


def _digest(erasure_id: str, subject: str) -> str:
    return sha256(f"{erasure_id} {subject}".encode(errors="surrogatepass")).hexdigest()


def give_notice(tx: Transaction, erasure_id: str, subject: str) -> None:
    if replicas.replicas(tx.db):
        said = _digest(erasure_id, subject)
        notice = Request(
            _notice_id(erasure_id), _NOTICE, "memwarden", tx.now, NEVER, said, _NOTICE, token=os.urandom(16)
        )
        requests.save(tx.db, notice)


def notice_of(db: TenantDb, erasure_id: str) -> str | None:
    """The digest, while it is kept."""
    notice = requests.fetch(db, _notice_id(erasure_id))
    return notice.reason if notice else None


def erased_among(db: TenantDb, erasure: journal.Erasure, subjects: Iterable[str]) -> list[str | None]:
    """None stands for the whole tenant."""
    if erasure.token is None:
        return [None]
    notice = notice_of(db, erasure.id)
    return [name for name in subjects if _digest(erasure.id, name) == notice] if notice else []


def may_have_erased(db: TenantDb, erasure: journal.Erasure, subject: str | None) -> bool:
    """Without its notice, an erasure may have been of anyone."""
    if erasure.token is None:
        return True
    return subject is not None and notice_of(db, erasure.id) in (None, _digest(erasure.id, subject))


def notices(db: TenantDb) -> list[Request]:
    return requests.active(db, _NOTICE, 0)


def spent_notices(db: TenantDb, policy: Policy, now: int) -> list[str]:
    kept = notices(db)
    owed = {_notice_id(erasure_id) for erasure_id, owing in unacknowledged(db).items() if owing} if kept else set()
    return [notice.id for notice in kept if notice.id not in owed or policy.tombstone_ttl.after(notice.at) <= now]


def tidy(tx: Transaction) -> None:
    db = tx.db
    if spent := spent_notices(db, tx.policy, tx.now):
        replicas.drop_requests(db, spent)
        db.removed([], tx.now)  # so that a rotation takes them out of old copies too
