"""What the handles of one open store share: its storage, policy, clock, embedder and index."""

from __future__ import annotations

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, TypeVar

from memwarden.audit import checkpoints, events
from memwarden.engine import canary
from memwarden.engine.active_policy import ActivePolicy
from memwarden.engine.clock import StoreClock
from memwarden.ingest.llm_client import Llm
from memwarden.model.enums import EventName
from memwarden.model.errors import MemwardenError
from memwarden.model.label import STORE_TENANT
from memwarden.model.times import Clock
from memwarden.policy.gate import CheckedPolicy
from memwarden.policy.load import POLICY_PATH
from memwarden.policy.policy import Policy
from memwarden.retrieval.cache import Cache
from memwarden.retrieval.embedding import Embedder
from memwarden.retrieval.recent_hits import RecentHits
from memwarden.retrieval.reranker import Reranker
from memwarden.storage.backend import Needs
from memwarden.storage.backend_factory import backend_of
from memwarden.storage.storage import Ahead, Storage
from memwarden.storage.tenant import TenantDb

T = TypeVar("T")
Stop = Callable[[], bool]  # asked between the batches of a long job

log = logging.getLogger("memwarden")


def never() -> bool:
    return False


class Closeable(Protocol):
    def close(self) -> None: ...


class Runtime:
    """Get one from `operations.admin.startup.open_runtime`, which checks the store and starts its scheduler."""

    scheduler: Closeable

    def __init__(
        self,
        project: Path,
        checked: CheckedPolicy,
        embedder: object,
        clock: Clock,
        count_tokens: Callable[[str], int],
        llm: Llm | None,
    ) -> None:
        self.active_policy = ActivePolicy(project / POLICY_PATH, checked)
        self.embedder = Embedder(embedder)
        self.reranker = Reranker()
        self.count_tokens = count_tokens
        self.llm = llm  # the host's function, for `llm_client.model_for`
        self.cache = Cache()
        self.shown = RecentHits()
        self.failure: MemwardenError | None = None  # of the last heartbeat; every call raises it
        self.commits = 0  # it only tells whether there was one, so threads may miscount
        self.calling: set[int] = set()  # the threads that are in a call
        self.served: set[str] = set()  # the tenants to check for anomalies next
        self.anomalies: dict[str, set[tuple[str, str | None]]] = {}  # by tenant, those that were reported
        self.after_closing: Callable[[], object] = lambda: None
        self._unsigned: dict[str, None] = {}  # tenants with new events, longest waiting first
        self._warned: set[str] = set()
        self.storage = Storage(project, backend=backend_of(project, Needs.of(checked.document)))
        self.time = StoreClock(clock, self.storage, self.active_policy.in_force)

    def now(self) -> int:
        return self.time.now()

    def policy_of(self, db: TenantDb) -> Policy:
        return self.active_policy.in_force(db)

    def policy(self) -> Policy:
        with self.storage.read(STORE_TENANT) as db:
            return self.policy_of(db)

    def check_healthy(self) -> None:
        self.storage.database.check_usable()
        if failure := self.failure:
            raise type(failure)(*failure.args)
        self.time.handle_rollback(hurried=True)

    def write(
        self, tenant: str, work: Callable[[TenantDb], T], ahead: Ahead | None = None, *, alone: bool = False
    ) -> T:
        result = self.storage.write(tenant, work, ahead, alone=alone)
        self.commits += 1
        self._unsigned[tenant] = None
        self.served.add(tenant)
        return result

    def sign_checkpoints(self, most: int | None = None) -> None:
        tenants = list(self._unsigned)[:most]
        for tenant in tenants:  # first, so that a write during the signing marks its tenant again
            del self._unsigned[tenant]
        try:
            checkpoints.sign(self.storage, self.now(), tenants)
        except BaseException:
            self._unsigned.update(dict.fromkeys(tenants))
            raise

    def check_canary(self) -> None:
        """Roll back a canary policy that has passed one of its limits."""

        def roll_back(db: TenantDb) -> str | None:
            if why := canary.failure(db):
                canary.roll_back(db, None, why, self.now())
            return why

        with self.storage.read(STORE_TENANT) as db:
            failing = canary.failure(db)
        if failing and (why := self.write(STORE_TENANT, roll_back, alone=True)):
            log.warning("The canary policy was rolled back: %s.", why, extra={"alert": "policy_rollback"})
            self.storage.sync_journal()

    def report_drift(self) -> None:
        for drift in self.active_policy.take_unreported():
            log.warning("%s", drift, extra={"alert": "policy_drift"})
            facts = {"file": drift.found, "action": "terminate" if drift.terminates else "quarantine-writes"}
            self._record_drift(drift.recorded, events.Happening(EventName.POLICY_DRIFT, "watch", facts=facts))

    def _record_drift(self, digest: str, happening: events.Happening) -> None:
        def record(db: TenantDb) -> None:
            db.count("drift_alerts")
            events.record(db, None, digest, self.now(), [happening])

        self.write(STORE_TENANT, record)

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)

    def close(self) -> None:
        self.scheduler.close()
