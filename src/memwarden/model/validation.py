"""Checks of single arguments. Messages name the field and never repeat its value, which may be content."""

from __future__ import annotations

import functools
import json
import math
import os
import re
import uuid
from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar

from memwarden.model import limits
from memwarden.model.enums import Subject, Unnamed
from memwarden.model.errors import InvalidInput

Member = TypeVar("Member", bound=StrEnum)

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")
_FIELD_LIKE = re.compile(r"[A-Za-z_$][A-Za-z_.-]{0,31}")


def _utf8_size(value: str, field: str) -> int:
    try:
        return len(value) if value.isascii() else len(value.encode())
    except UnicodeEncodeError as error:
        raise InvalidInput(
            f"{field}: broken Unicode (a lone surrogate) at character {error.start + 1}. Decode the source as UTF-8."
        ) from None


def string(value: object, field: str, max_bytes: int) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"{field}: expected a string, got {type(value).__name__}.")
    if len(value) > max_bytes or _utf8_size(value, field) > max_bytes:
        raise InvalidInput(f"{field}: too large; the limit is {max_bytes:,} bytes of UTF-8. Split or shorten it.")
    return value if type(value) is str else str.__str__(value)


def text(value: object, field: str, max_bytes: int) -> str:
    checked = string(value, field, max_bytes)
    if not checked or checked.isspace():
        raise InvalidInput(f"{field}: is empty. Give some text.")
    return checked


def name(value: object, field: str, max_chars: int = limits.NAME_CHARS) -> str:
    if type(value) is str and 0 < len(value) <= max_chars and value.isprintable() and not value.isspace():
        return value  # as nearly all are
    if isinstance(value, str) and len(value) > max_chars:
        raise InvalidInput(f"{field}: too long; the limit is {max_chars:,} characters.")
    checked = text(value, field, 4 * max_chars)
    if _CONTROL.search(checked):
        raise InvalidInput(f"{field}: holds a line break or another control character. Remove it.")
    return checked


def optional_name(value: object, field: str, max_chars: int = limits.NAME_CHARS) -> str | None:
    return None if value is None else name(value, field, max_chars)


def reason(value: object) -> str:
    return text(value, "reason", limits.REASON_BYTES)


def flag(value: object, field: str) -> bool:
    if not isinstance(value, bool):
        raise InvalidInput(f"{field}: expected True or False, got {type(value).__name__}.")
    return value


def path(value: object) -> Path:
    spelt = os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if not isinstance(spelt, str) or "\0" in spelt:
        raise InvalidInput(f"path: expected a path, without NUL characters, and got {type(value).__name__}.")
    return absolute(Path(os.path.expanduser(spelt)))  # noqa: PTH111 - Path.expanduser raises for an unknown user


def absolute(given: Path) -> Path:
    try:
        return given.absolute()
    except OSError:
        raise InvalidInput(
            "The working folder has been deleted, or cannot be read. Change to another, or give an absolute path."
        ) from None


def sequence(values: object, field: str, most: int) -> Collection[object]:
    if not isinstance(values, list | tuple | set | frozenset):
        fix = "Pass its tolist()." if hasattr(values, "tolist") else "Put a single value in a list."
        raise InvalidInput(f"{field}: expected a list, got {type(values).__name__}. {fix}")
    if len(values) > most:
        raise InvalidInput(f"{field}: too many; the limit is {most:,}.")
    return sorted(values, key=str) if isinstance(values, set | frozenset) else values


def names(values: object, field: str, most: int) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name(value, field) for value in sequence(values, field, most)))


def subject(value: object) -> Subject | None:
    return value if isinstance(value, Unnamed) else optional_name(value, "subject")


@functools.cache
def _members(kind: type[Member]) -> dict[str, Member]:
    return {own.value: own for own in kind}


def member(kind: type[Member], value: object, field: str) -> Member:
    known: Member | None = _members(kind).get(value) if type(value) is str else None
    if known:
        return known
    try:
        return kind(string(value, field, limits.NAME_CHARS))
    except ValueError:
        raise InvalidInput(f"{field}: unknown value. Use one of: {', '.join(kind)}.") from None


def positive(value: object, field: str, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1 or (most is not None and value > most):
        raise InvalidInput(f"{field}: expected a whole number from 1{f' to {most:,}' if most else ' up'}.")
    return value


def identifier(value: object, field: str = "id") -> str:
    """A UUID in its usual spelling. A string that is no UUID passes: it names nothing, like any other."""
    checked = str(value) if isinstance(value, uuid.UUID) else string(value, field, 4 * limits.NAME_CHARS)
    try:
        return str(uuid.UUID(checked))
    except ValueError:
        return checked.replace("\0", "\ufffd")  # which PostgreSQL could not even look for


def mention(unknown: object) -> str:
    """An unknown name, quoted only if it looks like the name of a field and not like content."""
    return f"'{unknown}'" if isinstance(unknown, str) and _FIELD_LIKE.fullmatch(unknown) else "(not shown)"


def known_fields(given: Iterable[object], allowed: Collection[str], field: str) -> None:
    for unknown in given:
        if unknown not in allowed:
            import difflib

            close = difflib.get_close_matches(str(unknown)[:64], list(allowed), n=1)
            hint = f"Did you mean '{close[0]}'?" if close else f"Use: {', '.join(allowed)}."
            raise InvalidInput(f"{field}: unknown name {mention(unknown)}. {hint}")


def json_object(value: object, field: str) -> dict[str, Any]:
    """A private copy of a mapping of JSON values."""
    if not isinstance(value, Mapping):
        raise InvalidInput(f"{field}: expected a dict, got {type(value).__name__}.")
    too_large = f"{field}: too large; the limit is {limits.JSON_BYTES:,} bytes as JSON."
    room = limits.JSON_BYTES  # spent while copying, so that a huge or self-repeating value stops early

    def copy(item: object, depth: int) -> Any:
        nonlocal room
        room -= 1 + (len(item) if isinstance(item, str) else 0)
        if room < 0:
            raise InvalidInput(too_large)
        if depth > limits.JSON_DEPTH:
            raise InvalidInput(f"{field}: nested more than {limits.JSON_DEPTH} levels deep.")
        if isinstance(item, str):
            return string(item, field, limits.JSON_BYTES)
        if item is None or isinstance(item, bool):
            return item
        if isinstance(item, int) and -(2**63) <= item < 2**63:
            return int(item)
        if isinstance(item, float) and math.isfinite(item):
            return float(item)
        if isinstance(item, Mapping) and all(isinstance(key, str) for key in item):
            return {copy(key, depth): copy(inner, depth + 1) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [copy(inner, depth + 1) for inner in item]
        raise InvalidInput(
            f"{field}: holds a value ({type(item).__name__}) that JSON cannot. "
            "Use strings, finite numbers (integers of up to 64 bits), booleans, null, lists and dicts with string keys."
        )

    result: dict[str, Any] = copy(value, 1)
    if result and len(json.dumps(result, ensure_ascii=False, separators=(",", ":")).encode()) > limits.JSON_BYTES:
        raise InvalidInput(too_large)
    return result
