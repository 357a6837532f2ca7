"""A write as the caller asked for it, checked for form but not yet against any policy."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from memwarden.model import limits, validation
from memwarden.model.enums import ANY, Classification, Origin, Subject
from memwarden.model.errors import InvalidInput
from memwarden.model.label import OPEN_SCOPE, Scope, parse_scope
from memwarden.model.statement import Cited, Statement
from memwarden.model.times import Duration, to_lifetime, to_micros

FIELDS = (
    *("text", "subject", "class_id", "origin", "source", "conversation", "speaker", "at", "ttl", "scope"),
    *("classification", "tags", "metadata", "key"),
)
_FIELDS = frozenset(FIELDS)
_DEFAULT_ORIGIN = Origin.AGENT


@dataclass(slots=True)
class Draft:
    text: str
    origin: Origin
    subject: Subject | None = None
    class_id: str | None = None
    source: str | None = None
    conversation: str | None = None
    speaker: str | None = None
    at: int | None = None
    ttl: Duration | None = None
    scope: Scope = OPEN_SCOPE
    classification: Classification | None = None
    tags: tuple[str, ...] = ()
    metadata: dict[str, Any] = field(default_factory=dict)
    key: str | None = None
    key_is_derived: bool = False  # from the content, and not given by the caller
    supersedes: str | None = None
    evidence: tuple[Cited, ...] = ()
    statement: Statement | None = None  # which makes it a claim
    replaces: bool | str = False  # whether the claim ends those with other values, or the id of the claim that it ends
    at_is_incidental: bool = False  # a retry may give another `at`, or none

    @property
    def evidence_ids(self) -> list[str]:
        return list(dict.fromkeys(cited.id for cited in self.evidence))

    def digest(self) -> bytes:
        """What a retry with the same key must repeat. It is stored, so a new field must be left out when unset."""
        asked = {
            "text": self.text,
            "origin": self.origin,
            "class_id": self.class_id,
            "source": self.source,
            "conversation": self.conversation,
            "speaker": self.speaker,
            "at": None if self.at_is_incidental else self.at,
            "ttl": self.ttl and (self.ttl.months, self.ttl.micros),
            "scope": self.scope.to_dict() or None,
            "classification": self.classification,
            "tags": sorted(self.tags) or None,
            "metadata": self.metadata or None,
            "supersedes": self.supersedes,
            "evidence": sorted(map(msgspec.msgpack.encode, self.evidence)) or None,
            "statement": self.statement,
            "replaces": self.replaces or None,
        }
        given = {name: value for name, value in asked.items() if value is not None}
        return hashlib.sha256(msgspec.msgpack.encode(given, order="sorted")).digest()


def parse_draft(row: object) -> Draft:
    if not isinstance(row, (dict, Mapping)):
        raise InvalidInput(f"expected a dict with the names of remember's arguments, got {type(row).__name__}.")
    if not _FIELDS.issuperset(row):
        validation.known_fields(row, FIELDS, "field")
    given = {name: value for name, value in row.items() if value is not None}
    if "text" not in given:
        raise InvalidInput("text: is missing. Give the text to remember.")
    draft = Draft(validation.text(given["text"], "text", limits.TEXT_BYTES), _DEFAULT_ORIGIN)
    if "origin" in given:
        draft.origin = validation.member(Origin, given["origin"], "origin")
    if "subject" in given:
        draft.subject = validation.subject(given["subject"])
    if "class_id" in given:
        draft.class_id = validation.name(given["class_id"], "class_id")
    if "source" in given:
        draft.source = validation.name(given["source"], "source", limits.SOURCE_CHARS)
    if "conversation" in given:
        draft.conversation = validation.name(given["conversation"], "conversation")
    if "speaker" in given:
        draft.speaker = validation.name(given["speaker"], "speaker")
    if "scope" in given:
        draft.scope = parse_scope(given["scope"])
    if "key" in given:
        draft.key = validation.name(given["key"], "key")
    if draft.subject is ANY:
        raise InvalidInput("subject: ANY is for reading. Name a subject, or pass memwarden.SHARED.")
    if "at" in given:
        draft.at = to_micros(given["at"], "at")
    if "ttl" in given:
        draft.ttl = to_lifetime(given["ttl"], "ttl")
    if "classification" in given:
        draft.classification = validation.member(Classification, given["classification"], "classification")
    if "tags" in given:
        draft.tags = validation.names(given["tags"], "tags", limits.TAGS)
    if "metadata" in given:
        draft.metadata = validation.json_object(given["metadata"], "metadata")
    return draft
