"""Times and durations. Inside memwarden a time is an integer: microseconds since 1970, UTC."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone

from whenever import Instant, ItemizedDelta

from memwarden.model import limits
from memwarden.model.errors import InvalidInput

Clock = Callable[[], datetime]

SECOND = 1_000_000
DAY = 86_400 * SECOND
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
EARLIEST = (datetime.min.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND
NEVER = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND

_UNIT_MICROS = {"weeks": 7 * DAY, "days": DAY, "hours": 3600 * SECOND, "minutes": 60 * SECOND, "seconds": SECOND}
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([Tt ][\d:.,]{5,40} ?([Zz]|[+-][\d:]{2,5})?)?", re.ASCII)


def system_clock() -> datetime:
    return datetime.now(UTC)


@functools.lru_cache(maxsize=256)  # the entries of a batch share their times
def to_datetime(micros: int) -> datetime:
    return _EPOCH + _MICROSECOND * micros


def rfc3339(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def read_iso(text: str) -> datetime | None:
    """The time that an ISO 8601 string spells, with or without a zone; None if it spells none."""
    text = text.strip()
    if not _ISO_TIME.fullmatch(text):
        return None
    try:
        return datetime.fromisoformat(text.upper())
    except ValueError:
        return None


def to_micros(value: object, field: str) -> int:
    moment = read_iso(value) if isinstance(value, str) else value
    if not isinstance(moment, datetime):
        raise InvalidInput(f"{field}: expected an aware datetime or an RFC 3339 time such as 2026-03-01T09:00:00Z.")
    if moment.utcoffset() is None:
        raise InvalidInput(f"{field}: the time has no time zone. Add Z or an offset such as +09:00, or set tzinfo.")
    micros = (moment - _EPOCH) // _MICROSECOND
    if not EARLIEST <= micros <= NEVER:
        raise InvalidInput(f"{field}: the time is outside the years 1 to 9999 in UTC.")
    return micros


def to_zoned(value: object, field: str) -> datetime:
    """The time at the offset that it was given with, which says what day it was there."""
    micros, given = to_micros(value, field), read_iso(value) if isinstance(value, str) else value
    assert isinstance(given, datetime)
    if not EARLIEST + DAY < micros < NEVER - DAY:
        raise InvalidInput(f"{field}: the time is outside the years 1 to 9999.")
    return to_datetime(micros).astimezone(timezone(given.utcoffset() or timedelta()))


@dataclass(frozen=True, slots=True)
class Duration:
    """An ISO 8601 duration. Months and years follow the calendar, in UTC."""

    months: int = 0
    micros: int = 0

    @classmethod
    def parse(cls, text: str) -> Duration:
        """Raises ValueError if `text` is no duration."""
        parts = {str(unit): amount for unit, amount in ItemizedDelta.parse_iso(text).items()}
        fixed = sum(parts.get(unit, 0) * size for unit, size in _UNIT_MICROS.items())
        return cls(12 * parts.get("years", 0) + parts.get("months", 0), fixed + parts.get("nanoseconds", 0) // 1000)

    def after(self, start: int) -> int:
        """The end of the duration that begins at `start`, or NEVER if that is past the year 9999."""
        if self.months:
            begin = to_datetime(start)
            if (begin.year * 12 + begin.month - 1 + self.months) // 12 > datetime.max.year:  # noqa: DTZ901
                return NEVER
            start = to_micros(Instant(begin).to_tz("UTC").add(months=self.months).to_stdlib(), "duration")
        return min(start + self.micros, NEVER)


def to_lifetime(value: object, field: str) -> Duration:
    if isinstance(value, timedelta):
        lifetime = Duration(micros=min(value // _MICROSECOND, NEVER))
    else:
        text = value if isinstance(value, str) and len(value) <= limits.NAME_CHARS else ""
        try:
            lifetime = Duration.parse(text.strip())
        except (ValueError, OverflowError):
            raise InvalidInput(
                f"{field}: expected a timedelta or an ISO 8601 duration such as PT60S or P30D."
            ) from None
    if lifetime.months <= 0 and lifetime.micros <= 0:
        raise InvalidInput(f"{field}: a lifetime must be longer than zero.")
    return lifetime
