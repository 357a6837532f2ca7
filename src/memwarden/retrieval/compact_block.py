"""Renders the compact form of the prompt block.

All that the store says about an entry stands in the brackets that begin its line. They name every origin but the
user's and, before `assistant:`, the agent's.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from memwarden.model.entry import Entry
from memwarden.model.enums import Kind, Origin, ShownAs, Status, Trust
from memwarden.retrieval.prompt_block import CLOSE, OPEN, BlockItem

FRAME = OPEN + CLOSE
PROFILE = "Profile"
_USER, _ASSISTANT = "user: ", "assistant: "
_OWN_ROLES = {Origin.USER: ("user", "human"), Origin.AGENT: ("assistant", "agent", "ai")}
_DIGITS, _MORE_DIGITS = 8, 12


def speaker(entry: Entry) -> str:
    """What stands before the text of a turn. A claim is not something that anybody said."""
    if entry.kind is Kind.CLAIM:
        return ""
    origin = entry.origin
    from memwarden.retrieval import escaping

    name = escaping.name(entry.speaker, _OWN_ROLES.get(origin, (origin,))) if entry.speaker else ""
    if origin is Origin.USER and name.lower() in ("", "user"):
        return _USER
    if origin is Origin.AGENT and (name.lower() in ("assistant", "agent") or (entry.conversation and not name)):
        return _ASSISTANT
    return f"{name}: " if name and name.lower() != origin else ""


def _marks(shown: BlockItem, said_by: str) -> Iterator[str]:
    entry, in_profile = shown.entry, shown.shown_as.in_profile
    if shown.is_inferred:
        yield "inferred"
    else:
        if entry.trust is not Trust.ASSERTED:
            yield entry.trust
        if said_by not in (_USER, _ASSISTANT) and (entry.origin is not Origin.USER or entry.trust is Trust.UNTRUSTED):
            yield entry.origin
    if entry.kind is Kind.CLAIM:
        if not (in_profile or shown.is_inferred):
            yield "claim"
        since = (entry.valid_from or entry.at).date()
        if in_profile or since != entry.at.date():
            yield f"since {since}"
    elif in_profile:
        yield f"said {entry.at.date()}"
    if shown.status:
        end = min(filter(None, (entry.ended_at, entry.valid_until)), default=None)
        yield f"ended {end.date()}" if end and shown.status is Status.ENDED else shown.status
    if shown.conflict:
        yield f"conflict {shown.conflict}"
    if shown.span != (0, len(entry.text)):
        yield "excerpt"


def _line(shown: BlockItem, short_id: str) -> str:
    from memwarden.retrieval import escaping

    said_by = speaker(shown.entry)
    if said_by == _USER and shown.shown_as.in_profile and shown.shown_as is not ShownAs.PROPOSED_END:
        said_by = ""  # the profile is the user's
    text, marks = escaping.content(shown.entry.text[slice(*shown.span)]), ", ".join(_marks(shown, said_by))
    return f"[{short_id}{marks and ' '}{marks}] {said_by}{text if said_by else escaping.unspoken(text)}\n"


def line(shown: BlockItem) -> str:
    return _line(shown, shown.entry.id[-_DIGITS:])


def heading(shown: BlockItem) -> tuple[object, str]:
    """The group that the item is shown in, and the most that opening this group adds to the block."""
    if shown.shown_as.in_profile:
        return PROFILE, f"{PROFILE}\n"
    day = shown.entry.at.date()
    return (day, shown.entry.conversation), f"{day}\n"


def _short_ids(ids: set[str]) -> dict[str, str]:
    """Entries whose tails are equal get longer ones, which `line` has not charged for."""
    if len(tails := {entry_id[-_DIGITS:]: entry_id for entry_id in ids}) == len(ids):
        return {entry_id: tail for tail, entry_id in tails.items()}
    short = {entry_id: entry_id for entry_id in ids}
    for digits in (_MORE_DIGITS, _DIGITS):
        uses = Counter(entry_id[-digits:] for entry_id in ids)
        short |= {entry_id: entry_id[-digits:] for entry_id in ids if uses[entry_id[-digits:]] == 1}
    return short


def render(items: Sequence[BlockItem]) -> str:
    """The profile's items in the order given, and then the others by conversation, in time order."""
    if not items:
        return ""
    profile = [item for item in items if item.shown_as.in_profile]
    hits = sorted((item for item in items if not item.shown_as.in_profile), key=lambda hit: (hit.entry.at, hit.order))
    short = _short_ids({item.entry.id for item in items})
    groups: dict[object, list[str]] = {}
    latest = None
    for item in (*profile, *hits):
        group, opening = heading(item)
        if group not in groups:  # an empty line parts two conversations of one day
            groups[group], latest = ["\n" if opening == latest else opening], opening
        short_id = short[item.entry.id]
        groups[group].append(item.line if item.line and len(short_id) == _DIGITS else _line(item, short_id))
    return OPEN + "".join(text for lines in groups.values() for text in lines) + CLOSE
