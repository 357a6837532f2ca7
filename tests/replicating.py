"""A store as the service, and replicas that reach its sync steps without a network."""

import itertools
import json
import os
import shutil
from unittest import mock

from support import AGENT, OFFICER, ON_POSTGRES, OPERATOR, REVIEWER, new_project, open_store, run

from memwarden import ANY
from memwarden.engine.transaction import PrivilegedCall
from memwarden.operations.sync.replica import session
from memwarden.operations.sync.service import enrolled, pull

STRATEGY = "storage.conflict_resolution.strategy"
STRATEGIES = ("none", "last-write-wins", "vector-clock", "manual-review")


def restore(site, backups, *, disk_lost=True):
    site.close()
    if disk_lost:
        shutil.rmtree(site.project / ".uai" / "store")
    run(site.project, "restore", backups, "--yes")
    site.open()


def status(service, receipt):
    """After a sweep: the receipt's, and whether each replica that it lists has lapsed."""
    service.maintenance.sweep()
    now = service.privacy.receipt(receipt.id)
    return now.status, [replica["lapsed"] for replica in now.replicas]


class Killed(BaseException):
    """No handler of the product's catches it."""


class Backend:
    def __init__(self, folder, clock, profile, changes=None):
        self.project, self.clock = new_project(folder, profile, changes), clock
        self.open()

    def open(self):
        self.store = store = open_store(self.project, clock=self.clock)
        self.memory, self.review = store.memory(AGENT), store.review(REVIEWER)
        self.privacy, self.maintenance = store.privacy(OFFICER), store.maintenance(OPERATOR)

    def texts(self, principal=AGENT):
        return sorted(entry.text for entry in self.store.memory(principal).list(subject=principal.subject or ANY))

    def replicas(self):
        return enrolled.listing(self.store._runtime, OPERATOR)

    def retire(self, replica_id):
        enrolled.retire(self.store._runtime, OPERATOR, replica_id)

    def view(self):
        """All that must be the same on both sides."""
        own = ("embedder", "key", "modified_at")
        listed = self.memory.list(subject=ANY)
        return {
            entry.id: [
                {k: v for k, v in version.to_dict().items() if k not in own}
                for version in self.memory.history(entry.id)
            ]
            for entry in listed
        }

    def close(self):
        self.store.close()


class Edge(Backend):
    def __init__(self, folder, service, changes=None, token=AGENT):
        with mock.patch.dict(os.environ, {ON_POSTGRES: ""}):
            super().__init__(folder, service.clock, "edge", changes)
        self.service, self.token = service, token

    def sync(self, *, resync=False, kill_at=None, kill_after=None, between=lambda step: None):
        """`kill_at` counts its requests and its own commits; with `kill_after`, the answer to that step is lost."""
        runtime, moments = self.store._runtime, itertools.count()

        def go_on():
            if next(moments) == kill_at:
                raise Killed

        def peer(step, body):
            go_on()
            between(step)
            answer = pull.answer(self.service.store._runtime, self.token, step, json.loads(json.dumps(body)))
            if step == kill_after:
                raise Killed
            return json.loads(json.dumps(answer))

        class Mortal(PrivilegedCall):
            def write(self, *arguments, **options):
                go_on()
                return super().write(*arguments, **options)

        with mock.patch.object(session, "PrivilegedCall", Mortal):
            return session.sync(runtime, OPERATOR, peer, may_discard=lambda count: resync)
