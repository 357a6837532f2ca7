"""A clock that cannot be trusted.

Going back must revive nothing, and leaping ahead must destroy nothing unasked. Nothing is dated by a clock that is far
behind, as it would have expired once the clock is corrected: the store then keeps time by itself.
"""

from __future__ import annotations

import logging
import threading
import time as host_time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime

from memwarden.model import limits
from memwarden.model.enums import State
from memwarden.model.errors import Unavailable
from memwarden.model.label import STORE_TENANT
from memwarden.model.times import DAY, EARLIEST, NEVER, SECOND, Clock, rfc3339, to_datetime, to_micros
from memwarden.policy.policy import Policy
from memwarden.storage.database import Connection
from memwarden.storage.storage import Storage
from memwarden.storage.tables import due_dates, entries, expiry, job_state
from memwarden.storage.tenant import StoreKeys, TenantDb

_BELIEVED_STEP = limits.BELIEVED_CLOCK_DAYS * DAY
_FOLLOWED_STEP = limits.FOLLOWED_CLOCK_DAYS * DAY
_FIRST_TIME = to_micros(datetime(limits.EARLIEST_CLOCK_YEAR, 1, 1, tzinfo=UTC), "clock")
_JITTER = 2 * SECOND
_PATIENCE_SECONDS = 1

log = logging.getLogger("memwarden")


class StoreClock:
    """The host's clock, which the store never lets fall behind the latest time that it has accepted."""

    def __init__(self, clock: Clock, storage: Storage, policy_of: Callable[[TenantDb], Policy]) -> None:
        self._clock, self._storage, self._policy_of = clock, storage, policy_of
        self._lock = threading.Lock()
        self._locked_at = 0.0  # by the monotonic clock
        self.seen = EARLIEST  # the latest time that was accepted
        self._saved = 0  # the time that this process last wrote to the database
        self._running_since: int | None = None  # by the monotonic clock, while the store keeps time by itself

    def reading(self) -> int:
        return to_micros(self._clock(), "clock")

    def now(self) -> int:
        reading, seen = self.reading(), self.seen
        if seen < reading <= seen + _BELIEVED_STEP:
            self.seen = reading
        return max(reading, seen)

    def leap(self) -> int:
        """How far the clock is ahead of the accepted time."""
        return self.now() - self.seen

    def resume(self, db: TenantDb, now: int) -> int:
        """Take up the saved time on opening. Returns the number of damaged values of the job state that were reset."""
        connection, damaged = db.connection, job_state.drop_damaged(db.connection)
        known, seen = job_state.read(connection, "began_at", "seen_at"), saved_time(connection, db.keys)
        if "began_at" not in known:
            job_state.note(connection, began_at=now)
        if seen is None:
            damaged += "seen_at" in known
            save_time(connection, db.keys, seen := now)
        db.count("notes_damaged", damaged)
        self.seen = self._saved = seen
        return damaged

    def _went_back_to(self) -> int | None:
        seen, reading = self.seen, self.reading()
        return reading if reading < seen - _JITTER else None

    def handle_rollback(self, *, confirmed: bool = False, hurried: bool = False) -> None:
        """Follow a clock that has gone back, unless it is so far behind that it must be wrong.

        Following may have to wait for a busy tenant. A `hurried` caller then goes on, at the time last accepted.
        """
        if self._went_back_to() is None:
            self._running_since = None
            return
        while hurried and self._lock.locked():
            if host_time.monotonic() > self._locked_at + _PATIENCE_SECONDS:
                return
            host_time.sleep(0.002)
        storage, self._locked_at = self._storage, host_time.monotonic()
        with self._lock:
            if (now := self._went_back_to()) is None:
                return
            with storage.database.read() as connection:
                wrong = None if confirmed else far_behind(connection, storage.keys, now)
                saved = saved_time(connection, storage.keys)
                names = [] if wrong else due_dates.tenants_with_ends(connection, max(self.seen, saved or EARLIEST))
            if wrong and saved:
                self._keep_own_time(saved, wrong)
                return
            log.warning("The clock went back. What had expired stays so.", extra={"alert": "clock"})
            for tenant in names:
                storage.write(tenant, lambda db: keep_ended(db, self._policy_of(db), self.seen, self._saved, now))
            self._persist(now)

    def _keep_own_time(self, saved: int, why: str) -> None:
        """Count on from the latest time that any process has accepted."""
        if self._running_since is None:
            log.warning("%s", why, extra={"alert": "clock"})
            self._storage.write(STORE_TENANT, lambda db: db.count("clock_not_followed"))
        ticks = host_time.monotonic_ns() // 1_000
        self.seen = max(self.seen + ticks - (self._running_since or ticks), saved)
        self._running_since = ticks

    def accept(self, *, confirmed: bool) -> None:
        """Before a sweep that was asked for. A clock that is far off, either way, needs the operator's word."""
        self.handle_rollback(confirmed=confirmed)
        if (days := self.leap() // DAY) > limits.ASKED_CLOCK_DAYS and not confirmed:
            raise Unavailable(
                f"The clock is {days:,} days ahead of the last time that this store saw, so nothing was swept. "
                "If it is right, pass accept_clock=True (--accept-clock)."
            )
        self._persist(self.now())

    def persist_if_later_by(self, micros: int) -> None:
        self.handle_rollback()  # or a time that another process has given up would be saved again
        self.now()
        if (seen := self.seen) > self._saved + micros:
            self._storage.database.write(
                lambda connection: save_time(connection, self._storage.keys, seen, only_later=True)
            )
            self._saved = seen

    def _persist(self, now: int) -> None:
        self._storage.database.write(lambda connection: save_time(connection, self._storage.keys, now))
        self.seen = self._saved = now


def saved_time(connection: Connection, keys: StoreKeys) -> int | None:
    """None unless its MAC is valid: a time in the future would make every entry expire."""
    noted = job_state.read(connection, "seen_at").get("seen_at", b"")
    time = int.from_bytes(noted[:8], signed=True)
    return time if keys.labels.accepts(noted[8:], (keys.store_id, "seen at", time)) else None


def save_time(connection: Connection, keys: StoreKeys, time: int, *, only_later: bool = False) -> None:
    saved = saved_time(connection, keys)
    if only_later and saved is not None and time <= saved:
        return
    before = _made_at(keys.store_id) if saved is None else saved
    if time > before + _FOLLOWED_STEP:  # it may prove to be wrong, and the way back must stay open
        job_state.note(connection, leapt_from=before, leapt_to=time)
    tag = keys.labels.tag((keys.store_id, "seen at", time))
    job_state.note(connection, seen_at=time.to_bytes(8, signed=True) + tag)


def _made_at(store_id: str) -> int:
    """A version 7 UUID begins with its time, in milliseconds."""
    return (uuid.UUID(store_id).int >> 80) * 1_000


def far_behind(connection: Connection, keys: StoreKeys, reading: int) -> str | None:
    """Why the store will not go back to this time, unless it will: for a short step, or to undo its last leap."""
    saved = saved_time(connection, keys)
    if saved is None or reading >= saved - _FOLLOWED_STEP:
        return None
    noted = job_state.read(connection, "leapt_from", "leapt_to")
    recent = saved <= noted.get("leapt_to", EARLIEST) + _BELIEVED_STEP
    if recent and reading >= max(noted.get("leapt_from", NEVER) - DAY, _FIRST_TIME):
        return None
    return (
        f"The clock says {_formatted(reading)}, but this store has already seen a time over "
        f"{limits.FOLLOWED_CLOCK_DAYS} days later. So it keeps time by itself, only while it is open, and entries may "
        "end late. Correct the clock. If it is right, run `memwarden sweep --accept-clock`, or call "
        "sweep(accept_clock=True)."
    )


def opening_time(connection: Connection, keys: StoreKeys, reading: int) -> int:
    """The time by which to date what opening records. A store that has seen no time can judge only by the year."""
    saved = saved_time(connection, keys)
    if saved is None and reading < _FIRST_TIME:
        if (made_at := _made_at(keys.store_id)) >= _FIRST_TIME:
            return made_at
        raise Unavailable(
            f"The clock says {_formatted(reading)}, which is before {limits.EARLIEST_CLOCK_YEAR}. What is stored now "
            "would expire as soon as the clock is corrected. Correct the clock, then open the store again."
        )
    return saved if saved is not None and far_behind(connection, keys, reading) else reading


def _formatted(time: int) -> str:
    return rfc3339(to_datetime(time).replace(microsecond=0))


def keep_ended(db: TenantDb, policy: Policy, seen: int, saved: int, now: int) -> None:
    """What had expired by the time `seen` stays so, although it is now earlier. This process last `saved` that time."""
    stored = saved_time(db.connection, db.keys) or seen
    # If another process noticed first, it has dealt with all up to `saved`, and what was written since must live.
    after = saved if stored < saved and stored <= now + _JITTER else now
    seen = max(seen, stored)
    changed = []
    for row in due_dates.due_or_on_hold(db, seen):
        if row.state != State.PURGED and entries.has_valid_mac(db, row):
            ends = expiry.expiry_of(db, policy, row)
            if max(now, after) < ends <= seen:
                changed.append(row._replace(expires_at=now, due_at=now))
            elif row.due_at < NEVER:
                entries.reschedule(db, [(min(row.due_at, now), row)])
    entries.update_many(db, changed)
