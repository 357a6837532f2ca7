"""Runs the screens over every field of a draft that holds content, and redacts what the class says to."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, cast

import msgspec

from memwarden.contract.admission import Screening, ScreenResult
from memwarden.model.draft import Draft
from memwarden.model.pacing import give_way
from memwarden.screens.findings import Finding, Screen, redact
from memwarden.screens.scan import scan
from memwarden.storage.tables.blocked_sources import with_source_tag
from memwarden.storage.tenant import StoreKeys

_SAYS_NOTHING = ("value", "val", "data", "text", "current", "new", "old")  # so the name above it counts


class _Screened(msgspec.Struct, gc=False):
    given: Draft
    screening: Screening
    names: bool
    draft: Draft
    results: Sequence[ScreenResult] = ()


class Screener:
    """Screens the drafts of one call. A call plans twice, and screens again only what has changed."""

    def __init__(self, keys: StoreKeys) -> None:
        self._keys = keys
        self._done: dict[int, _Screened] = {}

    def screen(
        self, place: int, draft: Draft, screening: Screening, names: bool
    ) -> tuple[Draft, Sequence[ScreenResult]]:
        done = self._done.get(place)
        if done is None or (done.given, done.screening, done.names) != (draft, screening, names):
            give_way()
            done = _Screened(draft, screening, names, draft)
            found = scan(
                draft.text, cast("Collection[Screen]", screening.actions), names=names, is_note=screening.is_note
            )
            has_more = draft.metadata or draft.tags or draft.statement or draft.source
            if found or has_more or (draft.speaker and (names or not _is_ordinary(draft.speaker))):
                done.draft, done.results = _Pass(screening, names).over(draft, found, self._keys)
            self._done[place] = done
        return done.draft, done.results


@functools.lru_cache(maxsize=1_024)
def _is_ordinary(speaker: str) -> bool:
    """The same few speakers come again and again."""
    return not scan(speaker, list(Screen))


class _Pass:
    def __init__(self, screening: Screening, names: bool) -> None:
        self._actions, self._is_note = screening
        self._names = names
        self._noted: dict[ScreenResult, None] = {}
        self._screens: list[Any] = [
            screen for screen in self._actions if screen != Screen.SERVICE_TEXT
        ]  # a field is no log

    def over(self, draft: Draft, in_text: list[Finding], keys: StoreKeys) -> tuple[Draft, list[ScreenResult]]:
        changes: dict[str, Any] = {"text": redact(draft.text, self._to_redact(in_text))}
        if draft.metadata:
            changes["metadata"] = self._json(draft.metadata, "")
        if draft.tags:
            changes["tags"] = tuple(dict.fromkeys(map(self._clean, draft.tags)))
        if draft.statement:
            said = draft.statement
            changes["statement"] = msgspec.structs.replace(
                said,
                value=self._json(said.value, said.attribute or ""),
                **{name: self._json(getattr(said, name), "") for name in ("about", "attribute", "rationale")},
            )
        if draft.speaker:
            changes["speaker"] = self._clean_name(draft.speaker)
        if draft.source:
            self._names = False  # people's names stay in a source
            changes["source"] = with_source_tag(keys, draft.source, self._clean(draft.source))
        return (replace(draft, **changes) if self._noted else draft), list(self._noted)

    def _to_redact(self, found: list[Finding]) -> list[Finding]:
        for finding in found:
            self._noted[ScreenResult(finding.screen.value, finding.kind, self._actions[finding.screen])] = None
        return [finding for finding in found if self._actions[finding.screen] == "redact"] if found else found

    def _clean(self, text: str, name: str = "") -> str:
        """With its name before it, a value such as a password can be told from an ordinary word."""
        lead = f"{name}: " if name else ""
        found = self._to_redact(scan(lead + text, self._screens, names=self._names, is_note=self._is_note))
        inside = [
            f._replace(start=max(f.start - len(lead), 0), end=f.end - len(lead)) for f in found if f.end > len(lead)
        ]
        return redact(text, inside) if inside else text

    def _clean_name(self, name: str) -> str:
        return name if not self._names and _is_ordinary(name) else self._clean(name)

    def _json(self, value: Any, name: str) -> Any:
        if isinstance(value, dict):
            cleaned: dict[str, Any] = {}
            for key, inner in value.items():
                own = self._clean(key)
                cleaned[f"{own} {len(cleaned)}" if own in cleaned else own] = self._json(
                    inner, name if key.lower() in _SAYS_NOTHING else key
                )
            return cleaned
        if isinstance(value, list):
            return [self._json(inner, name) for inner in value]
        if type(value) in (str, int) and (text := self._clean(str(value), name[-64:])) != str(value):
            return text
        return value
