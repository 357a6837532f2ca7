"""The threads of an open store: a heartbeat every few seconds, and the scheduled jobs, which may take long.

A consolidation has a thread of its own while it runs, so that a slow model holds up neither.
"""

from __future__ import annotations

import atexit
import os
import threading
import time
import weakref

from memwarden.engine.runtime import Runtime, Stop, log
from memwarden.ingest.llm_client import Model
from memwarden.model import limits
from memwarden.model.errors import MemwardenError, Unavailable
from memwarden.model.label import STORE_TENANT
from memwarden.model.times import DAY, SECOND
from memwarden.operations.admin import deferred_vectors, index_rebuild, scheduled_consolidation
from memwarden.operations.admin.scheduled_jobs import ScheduledJobs
from memwarden.storage.locks import Latch
from memwarden.storage.tables import all_tenants

_open: weakref.WeakSet[Runtime] = weakref.WeakSet()


def _wait_for(thread: threading.Thread | None) -> None:
    if thread and thread.is_alive() and thread is not threading.current_thread():
        thread.join(limits.LOCK_WAIT_SECONDS)


class Scheduler:
    """It holds its runtime weakly, so that a store which nobody closed can still be collected."""

    def __init__(self, runtime: Runtime, *, run_jobs: bool) -> None:
        self._runtime = weakref.ref(runtime)
        self._process = os.getpid()
        self._heartbeat_lock = threading.Lock()
        self._closing, self._jobs_closing = Latch(), Latch()
        self._jobs_deadline = float("inf")
        self._scrubbed: dict[str, object] = {}  # by tenant, its change counters when the index was last scrubbed
        self._to_watch: list[str] = []
        self._watch_at = time.monotonic() + limits.FIRST_WATCH_SECONDS
        self._consolidation: threading.Thread | None = None
        # A command that ends in a moment would only send a request and leave.
        self._consolidates_from = time.monotonic() + limits.HEARTBEAT_SECONDS
        self.vectors = deferred_vectors.Worker(self.report_failed_job)
        _open.add(runtime)
        threading.Thread(target=self._beat_until_closed, name="memwarden-heartbeat", daemon=True).start()
        self._jobs = threading.Thread(target=self._run_jobs_until_closed, name="memwarden-retention", daemon=True)
        if run_jobs:
            self._jobs.start()

    def _beat_until_closed(self) -> None:
        while not self._closing.wait(limits.HEARTBEAT_SECONDS) and self._runtime():
            self.heartbeat()

    def heartbeat(self) -> None:
        """While this fails, so does every call: a store that cannot reach its anchor must not go on answering."""
        with self._heartbeat_lock:
            if self._closing.is_set() or (runtime := self._runtime()) is None:
                return
            try:
                runtime.storage.sync_journal()
                runtime.active_policy.drift(runtime.policy(), runtime.now())
                runtime.report_drift()
                runtime.sign_checkpoints(limits.SIGNED_TENANTS)
                runtime.time.persist_if_later_by(60 * SECOND)
                self._scrub_index(runtime)
                self._watch_if_due(runtime)
                runtime.failure = None
            except Exception as error:  # noqa: BLE001 - raised again by every call, in check_healthy
                failure = Unavailable(f"The store's heartbeat failed ({type(error).__name__}).")
                failure = type(error)(*error.args) if isinstance(error, MemwardenError) else failure  # type: ignore[assignment]
                if runtime.failure is None:
                    log.error("The store has stopped answering: %s", failure)
                runtime.failure = failure

    def _scrub_index(self, runtime: Runtime) -> None:
        """An idle process must drop the vectors and keywords of erased entries too."""
        cached = runtime.cache.tenants()
        with runtime.storage.database.read() as connection:
            heads = all_tenants.heads(connection, cached)
        counters = {tenant: (head.change, head.removals) for tenant, head in heads.items()}
        for tenant in cached:
            if self._scrubbed.get(tenant) != counters.get(tenant):
                with runtime.cache.tenant(tenant) as index, runtime.storage.read(tenant) as db:
                    index.refresh(db)
                    for partition in index.partitions.values():
                        partition.scrub()
                self._scrubbed[tenant] = counters.get(tenant)

    def _watch_if_due(self, runtime: Runtime) -> None:
        """For about a second a round, so that checkpoints do not wait for every tenant."""
        if not self._to_watch and time.monotonic() >= self._watch_at:
            self._to_watch, self._watch_at = list(runtime.served), time.monotonic() + limits.WATCH_SECONDS
        deadline = time.monotonic() + 1
        while self._to_watch and time.monotonic() < deadline:
            from memwarden.operations.review import anomalies

            anomalies.watch(runtime, self._to_watch.pop())

    def _run_jobs_until_closed(self) -> None:
        while self._runtime():
            pause = limits.HEARTBEAT_SECONDS
            try:
                self.run_jobs(lambda: time.monotonic() > self._jobs_deadline)
            except Exception as error:  # noqa: BLE001 - logged and counted, and `status` shows what is overdue
                self.report_failed_job(error)
                pause = limits.FAILED_JOB_SECONDS
            if self._jobs_closing.wait(pause):
                return

    def run_jobs(self, stop: Stop) -> None:
        runtime = self._runtime()
        if runtime is None or runtime.failure:
            return
        self._consolidate_if_due(runtime)  # the leader may have no model
        self.vectors.start_if_needed(runtime)  # likewise
        if not runtime.storage.database.leads():
            return
        runtime.time.handle_rollback()
        if runtime.time.leap() > limits.BELIEVED_CLOCK_DAYS * DAY:
            runtime.warn_once(
                "The clock has leapt ahead by over a year, so nothing is swept. If it is right, run a sweep."
            )
        elif ScheduledJobs(runtime).perform(stop, asked=False)["postponed"]:
            runtime.check_canary()
        index_rebuild.run(runtime, self._jobs_closing.is_set)

    def _consolidate_if_due(self, runtime: Runtime) -> None:
        running = self._consolidation is not None and self._consolidation.is_alive()
        if running or time.monotonic() < self._consolidates_from or self._jobs_closing.is_set():
            return
        if model := scheduled_consolidation.take_turn(runtime):
            thread = threading.Thread(target=self._consolidate, args=(runtime, model), daemon=True)
            thread.name = "memwarden-consolidation"
            thread.start()
            self._consolidation = thread

    def _consolidate(self, runtime: Runtime, model: Model) -> None:
        try:
            scheduled_consolidation.run(runtime, model, self._jobs_closing.is_set)
        except Exception as error:  # noqa: BLE001 - logged and counted
            self.report_failed_job(error)

    def report_failed_job(self, error: Exception) -> None:
        cause = str(error) if isinstance(error, MemwardenError) else type(error).__name__
        log.error("A scheduled job failed, and will be tried again: %s", cause, extra={"alert": "duty_failed"})
        try:
            if runtime := self._runtime():
                runtime.storage.write(STORE_TENANT, lambda db: db.count("duties_failed"))
        except MemwardenError as uncounted:
            log.error("That failure could not be counted: %s", uncounted)

    def close(self) -> None:
        if os.getpid() != self._process or (runtime := self._runtime()) is None:
            return
        if threading.get_ident() not in runtime.calling:
            self._close(runtime)
            return
        # From a signal handler or a callback: the call that it broke into may hold locks that closing waits for.
        closer = threading.Thread(target=self._close, args=(runtime,), name="memwarden-closing", daemon=False)
        closer.start()
        closer.join(limits.CLOSING_SECONDS)

    def _close(self, runtime: Runtime) -> None:
        # A program that lives for a moment still gives the jobs a little time.
        self._jobs_deadline = time.monotonic() + limits.CLOSING_SECONDS
        self._jobs_closing.set()
        self.vectors.close()
        _wait_for(self._jobs)
        _wait_for(self._consolidation)  # it stops waiting for the model, and gives up its lease
        with self._heartbeat_lock:
            try:
                if not self._closing.is_set():  # the rest is repeated, as an interrupt may have cut it short
                    self._closing.set()
                    runtime.sign_checkpoints()
                    runtime.time.persist_if_later_by(SECOND)
            except MemwardenError as error:
                # Everything acknowledged is on disk, and the next open signs it or raises this.
                log.error("The last events were not signed at closing: %s", error)
            finally:
                runtime.cache.clear()
                runtime.storage.close()
                runtime.after_closing()


@atexit.register
def _close_all() -> None:
    for runtime in list(_open):
        runtime.calling.discard(threading.get_ident())  # no call is under way here, and no thread can be started
        runtime.close()
