"""Runs `memwarden serve`. For several workers, this process opens no store: it forks them, and deals out connections.

Left to the kernel, a proxy's few long-lived connections would often all go to one worker.
"""

from __future__ import annotations

import functools
import gc
import json
import logging
import mmap
import multiprocessing
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path

from opentelemetry import trace

from memwarden.api.store import Store
from memwarden.engine.telemetry import meter
from memwarden.interfaces.http import limits, problems, server, shared_memory
from memwarden.interfaces.http.heavy_calls import Demand
from memwarden.interfaces.http.observing import WORKER_FAILURES
from memwarden.interfaces.http.rate_limit import RateLimiter
from memwarden.interfaces.http.service import Service, Settings, Shared
from memwarden.interfaces.http.worker import Pulse, WorkerServer
from memwarden.interfaces.monitoring import logs, webhook
from memwarden.model.errors import InvalidInput, MemwardenError, Unavailable

log = logging.getLogger("memwarden")


def serve_project(project: Path, settings: Settings) -> None:
    logs.use_json()
    with webhook.announcing_refusal(project):
        serve(functools.partial(Store.open, project), settings)


def serve(open_store: Callable[[], Store], settings: Settings) -> None:
    """Return when a signal has come and the calls under way have ended."""
    if settings.workers == 1:
        with open_store() as store:
            server.serve(store, settings)
    elif sys.platform == "win32":
        raise InvalidInput("--workers: Windows cannot fork. Run several services behind a proxy instead.")
    else:
        Supervisor(open_store, settings).run()


@dataclass
class _Worker:
    process: BaseProcess
    channel: socket.socket  # connections go down it; a line comes up when the worker is ready, or else its error
    pulse: Pulse
    is_ready: bool = False
    error: bytes = b""
    handed: int = 0
    beats: int = 0
    silent_seconds: int = 0

    def load(self) -> tuple[bool, int, int]:
        return self.silent_seconds >= limits.SILENT_SECONDS, self.handed - self.pulse.closed_connections, self.handed

    def failure(self) -> MemwardenError:
        if self.error:
            return problems.error_of(json.loads(self.error))
        code = self.process.exitcode or 0
        return Unavailable(f"A worker ended {f'by signal {-code}' if code < 0 else f'with exit code {code}'}.")


class Supervisor:
    def __init__(self, open_store: Callable[[], Store], settings: Settings) -> None:
        self._open_store, self._settings = open_store, settings
        self._rate_limiter = RateLimiter(settings.rate_limit, shared_memory.ProcessLock())
        self._sheets = [shared_memory.new_sheet() for _ in range(settings.workers + 1)]
        self._hits, self._demand = shared_memory.SharedHits(), Demand.of(settings.workers)
        self._turnstile = shared_memory.Turnstile()
        self._workers: dict[int, _Worker] = {}
        self._listener: socket.socket | None = None
        self._accepted: socket.socket | None = None  # and not yet taken by a worker
        self._signals: list[int] = []

    def run(self) -> None:
        meter.rows = shared_memory.SharedRows(self._sheets, -1)
        for stop in server.STOP_SIGNALS:
            signal.signal(stop, lambda number, frame: self._signals.append(number))
        gc.freeze()  # or each worker's collections would copy the memory that it shares with this process
        try:
            self._start_all()
            if not self._signals:
                self._serve()
        finally:
            failures = self._stop_all()
        if failures:
            raise Unavailable(f"The service did not stop cleanly. {failures[0]}")
        log.info("Stopped.")

    def _start_all(self) -> None:
        """The first goes alone, as it may have a store to migrate or a reason to refuse."""
        for numbers in (range(1), range(1, self._settings.workers)):
            for number in () if self._signals else numbers:
                self._start(number)
            while not (self._signals or all(worker.is_ready for worker in self._workers.values())):
                for ended in self._wait():
                    if not self._signals:
                        raise ended.failure()

    def _start(self, number: int) -> None:
        (ours, theirs), pulse = socket.socketpair(), Pulse.from_buffer(mmap.mmap(-1, mmap.PAGESIZE))
        process = multiprocessing.get_context("fork").Process(target=self._work, args=(number, theirs, pulse))
        self._workers[number] = _Worker(process, ours, pulse)
        ours.setblocking(False)
        try:
            with theirs:
                process.start()
        except OSError as error:
            self._workers.pop(number).channel.close()
            raise Unavailable(f"A worker cannot be started ({error.strerror}). Give fewer --workers.") from None

    def _work(self, number: int, channel: socket.socket, pulse: Pulse) -> None:
        """In the new process."""
        for inherited in (self._listener, self._accepted, *(worker.channel for worker in self._workers.values())):
            if inherited:
                inherited.close()
        meter.rows = shared_memory.SharedRows(self._sheets, number)
        try:
            with self._open_store() as store:
                shared = Shared(self._rate_limiter, self._demand._replace(worker=number), self._turnstile)
                service = Service(store, self._settings, shared)
                service.reports_alerts, service.runtime.shown = number == 0, self._hits
                worker = WorkerServer(service, channel, pulse)
                worker.take_over_process()
                if not self._signals:
                    worker.run()
        except Exception as error:  # noqa: BLE001 - the supervisor reports it, without a message that may hold content
            if not isinstance(error, MemwardenError):
                logs.log_failure("A worker", error)
                error = Unavailable(f"A worker failed ({type(error).__name__}). The log says where.")
            with suppress(ConnectionError):  # the supervisor was killed
                channel.sendall(json.dumps(problems.describe(error)).encode())
            sys.exit(1)
        finally:
            getattr(trace.get_tracer_provider(), "shutdown", lambda: None)()  # a fork skips `atexit`

    def _wait(self, *also: socket.socket) -> list[_Worker]:
        """Wait briefly for news from a worker or another socket. Return the workers that have ended."""
        poll, ended = select.poll(), []
        for watched in (*also, *(worker.channel for worker in self._workers.values())):
            poll.register(watched, select.POLLIN)
        stirring = dict(poll.poll(5 if self._accepted else 100))
        for number, worker in list(self._workers.items()):
            said = None
            if worker.channel.fileno() in stirring:
                try:
                    said = worker.channel.recv(1 << 16)
                except ConnectionError:  # it left connections unread
                    said = b""
            if said:
                worker.is_ready |= said.startswith(b"\n")
                worker.error += said.lstrip()
            elif said is not None:
                worker.process.join()
                worker.channel.close()
                ended.append(self._workers.pop(number))
        return ended

    def _serve(self) -> None:
        listener = self._listener = server.listen(self._settings)
        listener.setblocking(False)
        log.info("Serving on %s with %d workers", server.url_of(listener, self._settings), len(self._workers))
        checked_at = time.monotonic()
        while not self._signals:
            for ended in self._wait() if self._accepted else self._wait(listener):
                if self._signals and not ended.process.exitcode:  # the signal went to the whole group
                    continue
                meter.count(WORKER_FAILURES)
                log.error("A worker will be replaced: %s", ended.failure())
                if not (ended.is_ready or any(worker.is_ready for worker in self._workers.values())):
                    raise ended.failure()  # none is left, and none can start
            self._deal(listener)
            if time.monotonic() >= checked_at + limits.RESTART_SECONDS and not self._signals:
                checked_at = time.monotonic()
                self._check_workers()

    def _deal(self, listener: socket.socket) -> None:
        """Give a new connection to the worker that has the fewest. While none can take it, the next ones queue."""
        try:
            connection = self._accepted = self._accepted or listener.accept()[0]
        except (BlockingIOError, ConnectionError):  # there is none, or it has gone again
            return
        for worker in sorted((worker for worker in self._workers.values() if worker.is_ready), key=_Worker.load):
            with suppress(OSError):  # it is draining, has just died, or is far behind
                socket.send_fds(worker.channel, [b"."], [connection.fileno()])
                worker.handed += 1
                connection.close()
                self._accepted = None
                return

    def _check_workers(self) -> None:
        """Silence is counted in checks, so that a pause of the whole service is held against no worker."""
        for number in range(self._settings.workers):
            if (worker := self._workers.get(number)) is None:
                self._start(number)
            elif worker.is_ready:
                worker.silent_seconds += limits.RESTART_SECONDS
                if worker.beats != worker.pulse.beats:
                    worker.beats, worker.silent_seconds = worker.pulse.beats, 0
                if worker.silent_seconds >= limits.STUCK_SECONDS + self._settings.drain_seconds:
                    worker.process.kill()

    def _stop_all(self) -> list[MemwardenError]:
        """Close the port and let every worker drain. A second Ctrl-C ends them at once."""
        for own in (self._listener, self._accepted):
            if own:
                own.close()
        self._accepted, failures = None, []
        for worker in self._workers.values():
            with suppress(OSError):  # it has just died
                worker.channel.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + self._settings.drain_seconds + limits.CLOSING_SECONDS
        while self._workers:
            if time.monotonic() > deadline or signal.SIGINT in self._signals[1:]:
                for worker in self._workers.values():
                    worker.process.kill()
            failures += [ended.failure() for ended in self._wait() if ended.process.exitcode]
        return failures
