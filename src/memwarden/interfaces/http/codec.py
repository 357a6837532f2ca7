"""Encodes what handles return as JSON, and decodes it in the client by the methods' type annotations."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable
from datetime import datetime
from enum import Enum
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import msgspec

from memwarden.model.entry import Entry, Recall
from memwarden.model.enums import Unnamed

UNNAMED = "unnamed"  # SHARED is {"unnamed": "shared"}, so that no name can spell it
_encode = msgspec.json.Encoder().encode


def is_record(kind: Any) -> bool:
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or issubclass(kind, msgspec.Struct))


def alternatives(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


@functools.cache
def fields_of(record: type) -> dict[str, Any]:
    return {name: kind for name, kind in get_type_hints(record).items() if name in inspect.signature(record).parameters}


def to_json_value(value: Any) -> Any:
    if isinstance(value, Entry):
        named = isinstance(value.subject, str)
        return value if named else msgspec.structs.replace(value, subject=to_json_value(value.subject))
    if isinstance(value, list):
        return [to_json_value(item) for item in value]
    if names := getattr(value, "__dataclass_fields__", None):
        return {name: to_json_value(getattr(value, name)) for name in names}
    return {UNNAMED: value.value} if type(value) is Unnamed else value


def encode(value: object) -> bytes:
    if type(value) is Recall and all(type(hit.entry.subject) is str for hit in value.hits):
        return _encode(value)  # it holds nothing that needs converting
    return _encode(to_json_value(value))


def subject_of(given: Any) -> Any:
    """Decode SHARED or ANY. Any other value passes unchanged, for the handle to validate."""
    return next((member for member in Unnamed if given == {UNNAMED: member.value}), given)


@functools.cache
def decoder(kind: Any) -> Callable[[Any], Any]:
    """A function that decodes JSON into the type `kind`. It ignores fields that a later service adds."""
    origin, inner = get_origin(kind), get_args(kind)
    if len(options := alternatives(kind)) > 1:
        return (
            subject_of
            if Unnamed in options
            else _union_decoder([option for option in options if option is not type(None)])
        )
    if origin in (list, tuple):
        item = decoder(inner[0])
        return lambda value: origin(map(item, value))
    if is_record(kind):
        fields = {name: decoder(annotation) for name, annotation in fields_of(kind).items()}
        return lambda value: kind(**{name: read(value[name]) for name, read in fields.items() if name in value})
    if kind is datetime:
        return datetime.fromisoformat
    return kind if isinstance(kind, type) and issubclass(kind, Enum) else lambda value: value


def _union_decoder(options: list[Any]) -> Callable[[Any], Any]:
    def decode(value: Any) -> Any:
        if value is None:
            return None
        if not isinstance(value, dict):
            return decoder(options[0])(value) if len(options) == 1 else value
        nearest = max(options, key=lambda option: len(value.keys() & fields_of(option)) if is_record(option) else 0)
        return decoder(nearest)(value)

    return decode
