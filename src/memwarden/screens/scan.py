"""Runs the screens over one text. They are a second line of defence: docs/screen-accuracy.md says where they stop."""

from __future__ import annotations

from collections.abc import Callable, Collection

from memwarden.model.pacing import give_way
from memwarden.screens import delimiter_spoofing, injection, machine_output, pii, secrets
from memwarden.screens.findings import Finding, Match, Screen
from memwarden.screens.normalise import Reading
from memwarden.screens.person_names import find_names, require_names

_DETECTORS: dict[Screen, Callable[[Reading], list[Match]]] = {
    Screen.SECRETS: secrets.find,
    Screen.PERSONAL_DATA: pii.find,
    Screen.INSTRUCTIONS: injection.find,
    Screen.MARKERS: delimiter_spoofing.find,
    Screen.SERVICE_TEXT: machine_output.find,
}
_FOR_NOTES = _DETECTORS | {Screen.INSTRUCTIONS: injection.find_in_note}
_LONG_CHARS = 2_000
_VALUES = (Screen.SECRETS, Screen.PERSONAL_DATA)


def _uncovered(reading: Reading, found: list[Finding], screens: Collection[Screen]) -> list[Finding]:
    """Scan again with the findings blanked out, since that can reveal a value that was joined to one."""
    spans = [(finding.start, finding.end) for finding in found if finding.screen in _VALUES]
    if not spans:
        return []
    reading.blank(spans)
    return [Finding(screen, *match) for screen in _VALUES if screen in screens for match in _DETECTORS[screen](reading)]


def scan(text: str, screens: Collection[Screen], *, names: bool = False, is_note: bool = False) -> list[Finding]:
    """What the given screens find, in the order of the text.

    `names` adds people's names to PERSONAL_DATA. With `is_note`, INSTRUCTIONS passes conventions and preferences.
    """
    if names:
        require_names()
    if not screens:
        return []
    reading = Reading(text)
    found, detectors = [], _FOR_NOTES if is_note else _DETECTORS
    for screen in screens:
        for match in detectors[screen](reading):
            found.append(Finding(Screen(screen), *match))
        if len(text) > _LONG_CHARS:
            give_way()
    if found:
        found += _uncovered(reading, found, screens)
        found = [Finding(screen, kind, *reading.original(start, end)) for screen, kind, start, end in found]
    if not text.isascii() and Screen.INSTRUCTIONS in screens:
        found += [Finding(Screen.INSTRUCTIONS, *match) for match in injection.find_hidden(text)]
    if names and Screen.PERSONAL_DATA in screens:
        found += [Finding(Screen.PERSONAL_DATA, *match) for match in find_names(text)]
    return (
        sorted(set(found), key=lambda finding: (finding.start, -finding.end, finding.screen, finding.kind))
        if found
        else found
    )
