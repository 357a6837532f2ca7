"""Sends any number of statements in one round trip, by psycopg's pipeline mode.

It uses the driver's low level, as `Connection.pipeline` has no deadline and writes to the socket for each statement.
"""

from __future__ import annotations

import selectors
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import psycopg
from psycopg import adapt
from psycopg.abc import Buffer, Transformer
from psycopg.pq import ConnStatus, ExecStatus, Format
from psycopg.pq.abc import PGresult

from memwarden.storage.postgres.dialect import Statement
from memwarden.storage.postgres.server import Session

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_MOST_PREPARED = 256
_Signature = tuple[bytes, tuple[int, ...]]  # a statement's text, and the types of its arguments


class Queued:
    """A statement and its arguments. Once it has succeeded, it has `rows`."""

    __slots__ = ("formats", "rowcount", "rows", "signature", "statement", "values")

    def __init__(self, statement: Statement, values: Sequence[Buffer | None], adapter: Transformer) -> None:
        self.statement, self.values, self.formats = statement, values, adapter.formats
        self.signature: _Signature = statement.text, adapter.types or ()
        self.rows: list[Any] | None = None
        self.rowcount = 0


class Pipeline:
    """It lasts as long as its session, which it closes if a round trip is cut short."""

    def __init__(self, session: Session) -> None:
        self._wire, self._adapter = session.pgconn, adapt.Transformer(session.adapters)
        # A pooler may send the next transaction to a server that lacks a prepared statement.
        self._room = 0 if session.is_pooled else _MOST_PREPARED
        self._prepared: dict[_Signature, bytes] = {}

    def queued(self, statement: Statement, arguments: Sequence[Any]) -> Queued:
        values = self._adapter.dump_sequence(arguments, [adapt.PyFormat.AUTO] * len(arguments))
        return Queued(statement, values, self._adapter)

    def send(self, batch: Sequence[Queued], seconds: float | None = None, *, only_last: bool = False) -> None:
        """Raises the first error, after which no statement has run. `seconds` bounds the wait for all, or `only_last`.

        So it gives up in time, even on a server that hangs or a commit that waits for a lost standby.
        """
        try:
            self._wire.enter_pipeline_mode()
            failure = self._receive(self._write(batch, only_last=only_last), seconds, only_last=only_last)
            self._wire.exit_pipeline_mode()
        except BaseException:
            self._wire.finish()
            raise
        if failure:
            raise failure

    def _write(self, batch: Sequence[Queued], *, only_last: bool) -> list[Queued | tuple[_Signature, bytes]]:
        """Returns what each result will be for: a statement, or the preparation of one under a name."""
        wire, names = self._wire, self._prepared
        expected: list[Queued | tuple[_Signature, bytes]] = []
        for queued in batch:
            text, types = signature = queued.signature
            if signature not in names and queued.statement.has_one_plan and len(names) < self._room:
                names = names | {signature: b"s%d" % len(names)}
                wire.send_prepare(names[signature], text, types)
                expected.append((signature, names[signature]))
            if only_last and queued is batch[-1]:
                wire.send_flush_request()
            if name := names.get(signature):
                wire.send_query_prepared(name, queued.values, queued.formats, Format.BINARY)
            else:
                wire.send_query_params(text, queued.values, types, queued.formats, Format.BINARY)
            expected.append(queued)
        wire.pipeline_sync()
        return expected

    def _receive(
        self, expected: list[Queued | tuple[_Signature, bytes]], seconds: float | None, *, only_last: bool
    ) -> psycopg.Error | None:
        failure, unanswered = None, expected[::-1]
        for result in self._results(seconds, lambda: not only_last or len(unanswered) <= 1):
            target = unanswered.pop()
            if result.status == ExecStatus.FATAL_ERROR:
                failure = failure or psycopg.errors.error_from_result(result)
            elif failure:
                continue
            elif isinstance(target, Queued):
                target.rowcount, target.rows = result.command_tuples or 0, self._rows(result)
            else:
                self._prepared[target[0]] = target[1]
        return failure

    def _rows(self, result: PGresult) -> list[Any]:
        if not result.ntuples:
            return []
        self._adapter.set_pgresult(result)
        rows: list[Any] = self._adapter.load_rows(0, result.ntuples, tuple)
        self._adapter.set_pgresult(None)
        return rows

    def _results(self, seconds: float | None, is_timed: Callable[[], bool]) -> Iterator[PGresult]:
        wire, deadline = self._wire, None
        with _Selector() as selector:
            selector.register(wire.socket, selectors.EVENT_READ)
            while True:
                while (unsent := wire.flush()) or wire.is_busy():
                    if seconds is not None and is_timed():
                        deadline = deadline or time.monotonic() + seconds
                        if time.monotonic() > deadline:
                            raise psycopg.OperationalError(f"no answer in {seconds} s; a write may yet be stored")
                    selector.modify(wire.socket, selectors.EVENT_READ | (selectors.EVENT_WRITE if unsent else 0))
                    selector.select(0.1)
                    wire.consume_input()
                result = wire.get_result()
                if wire.status == ConnStatus.BAD:
                    raise psycopg.OperationalError("the connection was lost")
                if result is not None:
                    if result.status == ExecStatus.PIPELINE_SYNC:
                        return
                    yield result
