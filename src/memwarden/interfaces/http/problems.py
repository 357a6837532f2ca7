"""Errors as RFC 9457 problem documents, and back. The client uses this too."""

from __future__ import annotations

from typing import Any

from memwarden.model.errors import (
    Denied,
    IntegrityError,
    InvalidInput,
    MemwardenError,
    NotFound,
    NotSetUp,
    PolicyError,
    Unavailable,
    WriteConflict,
)

MEDIA_TYPE = "application/problem+json"
_STATUS = {
    InvalidInput: 422,
    Denied: 403,
    NotFound: 404,
    WriteConflict: 409,
    PolicyError: 409,
    Unavailable: 503,
    IntegrityError: 500,
    MemwardenError: 500,
}
_BY_NAME: dict[str, type[MemwardenError]] = {kind.__name__: kind for kind in _STATUS}

SCHEMA = {
    "type": "object",
    "required": ["type", "title", "status", "detail"],
    "properties": {
        "type": {"type": "string"},
        "title": {"enum": list(_BY_NAME), "description": "The error that the Python API raises."},
        "status": {"type": "integer"},
        "detail": {"type": "string"},
        "rule": {"type": "string", "description": "Of a denial: what settled it."},
        "policy_digest": {"type": "string"},
    },
}


class TooLarge(InvalidInput):
    pass


class RateLimited(Unavailable):
    retry_seconds = 1


_SUBCLASS_STATUS: dict[type, int] = {TooLarge: 413, RateLimited: 429, NotSetUp: 409}


def describe(error: MemwardenError, status: int | None = None) -> dict[str, Any]:
    kind = next(kind for kind in _STATUS if isinstance(error, kind))
    status = status or _SUBCLASS_STATUS.get(type(error), _STATUS[kind])
    problem = {"type": f"urn:memwarden:{kind.__name__}", "title": kind.__name__, "status": status, "detail": str(error)}
    if isinstance(error, Denied):
        problem |= {"rule": error.rule, "policy_digest": error.policy_digest}
        problem["status"] = 401 if error.rule == "token" else status
    return problem


def error_of(problem: dict[str, Any]) -> MemwardenError:
    kind = _BY_NAME.get(problem["title"], MemwardenError)
    if kind is Denied:
        return Denied(problem["detail"], problem.get("rule", ""), problem.get("policy_digest", ""))
    return kind(problem["detail"])
