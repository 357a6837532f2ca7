"""When a later claim ends an earlier one. A model only proposes; these rules decide.

    outcome = replace(policy, principal, new, others, now)

The later claim ends the earlier one only if all four rules hold. Otherwise both stay current, and they conflict.

1. Its evidence happened later.
2. It is active and at least as trusted, and so is its evidence. None of it is tool, web, file or import content, and
   a model's turn is no evidence against a person's. No reviewer has approved the earlier claim.
3. If a model wrote it, its value stands as whole words in the span that it cites, and that span is the later evidence.
4. The caller may change the earlier claim, whose class allows replacement, and all who could read it can read this one.

Invariants:
- The order of arrival does not matter. A claim that arrives late is ended only by one that could have replaced it.
- More evidence never weakens a claim: it counts with the best that any one call gave it.
- A model's proposal to end a claim, with no value in its place, hides nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from memwarden.contract.decisions import Decision, Refusal, decide, decide_mutate
from memwarden.model.endings import NO_ENDINGS, Ending, EndingKind, Endings
from memwarden.model.entry import Value
from memwarden.model.enums import Classification, Origin, State, Trust
from memwarden.model.label import Label
from memwarden.model.patterns import later_unicode
from memwarden.model.principal import Principal
from memwarden.model.statement import Statement, comparable
from memwarden.policy.policy import Action, Policy

OUTSIDE = frozenset((Origin.TOOL, Origin.WEB, Origin.FILE, Origin.IMPORT))
PEOPLE = frozenset((Origin.USER, Origin.OPERATOR))
# A letter or digit of a script that puts spaces around its words.
_IN_WORD = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]"
_EDGE = rf"(?!(?<={_IN_WORD}){_IN_WORD}|(?<=\d)[.,]\d|(?<=\d[.,])\d)"
_AT_EDGE = later_unicode(f"(?V1){_EDGE}")


class Said(NamedTuple):
    """When a piece of evidence happened."""

    at: int
    seq: int  # the order of writing
    exchange: object  # its conversation, or else the call that stored it
    entry_id: str

    def is_after(self, other: Said) -> bool:
        """The turns of one exchange often share a time."""
        return self.at > other.at or (self.at == other.at and self.exchange == other.exchange and self.seq > other.seq)


class Grounds(NamedTuple):
    """What a claim rests on. Its root evidence is what is reached by following citations until there is no claim."""

    trust: Trust  # the lowest of the root evidence
    roots: frozenset[Origin]  # the origins of the root evidence
    origins: frozenset[Origin]  # and of the claims on the way, its own included
    said: Said  # the latest root evidence
    all_origins: frozenset[Origin]  # as `origins`, with the evidence of every call and not only of the best


class Side(NamedTuple):
    """One of two claims that are compared."""

    id: str
    label: Label
    statement: Statement
    value: str  # as `stated_value` gives it
    at: int
    grounds: Grounds
    quoted: Said | None  # the latest evidence whose cited span has its value
    approved: bool = False
    endings: Endings = NO_ENDINGS


class Outcome(NamedTuple):
    changed: dict[str, Endings]  # the endings that other claims are to have, by id
    own: Endings  # and the new claim
    refusals: list[str]  # why it does not end a current claim


def grounds_of_evidence(origin: Origin, trust: Trust, said: Said) -> Grounds:
    origins = frozenset([origin])
    return Grounds(trust, origins, origins, said, origins)


def together(origin: Origin, cited: Sequence[Grounds]) -> Grounds:
    """Of what one call cited, for a claim of this origin."""
    return Grounds(
        min(part.trust for part in cited),
        frozenset().union(*(part.roots for part in cited)),
        frozenset([origin]).union(*(part.origins for part in cited)),
        latest(part.said for part in cited),
        frozenset([origin]).union(*(part.all_origins for part in cited)),
    )


def strength(grounds: Grounds) -> tuple[Trust, bool, bool]:
    return grounds.trust, OUTSIDE.isdisjoint(grounds.origins), grounds.roots <= PEOPLE


def best(supports: Sequence[Grounds]) -> Grounds:
    """Of a claim to which several calls gave evidence."""
    chosen = max(supports, key=lambda grounds: (strength(grounds), grounds.said[:2]))
    return chosen._replace(all_origins=frozenset().union(*(grounds.all_origins for grounds in supports)))


def latest(moments: Iterable[Said]) -> Said:
    return max(moments, key=lambda said: said[:2])


def is_quoted(value: Value | None, text: str, start: int, end: int) -> bool:
    """Does the value stand as whole words in `text[start:end]`? A span that cuts a word does not make a new one."""
    while start < end and not _AT_EDGE.match(text, start):
        start += 1
    while start < end and not _AT_EDGE.match(text, end):
        end -= 1
    wanted, span = comparable(value), comparable(text[start:end])
    place = span.find(wanted) if any(map(str.isalnum, wanted)) else -1
    while place >= 0 and not (_AT_EDGE.match(span, place) and _AT_EDGE.match(span, place + len(wanted))):
        place = span.find(wanted, place + 1)
    return place >= 0


def _acting(claim: Side) -> Said:
    """The evidence on which the claim ends another."""
    return claim.quoted if claim.quoted and claim.label.origin not in PEOPLE else claim.grounds.said


def reaches(policy: Policy, later: Label, earlier: Label) -> bool:
    """Can everyone who could read the earlier claim read the later one? In doubt, no."""
    new, old = policy.classes.get(later.class_id), policy.classes.get(earlier.class_id)
    if new is None or old is None or (new is not old and (new.readers != old.readers or new.recall_approval)):
        return False
    if later.origin is Origin.SYSTEM:
        return False  # it is never recalled
    if new.conditions[Action.RECALL] and later._replace(expires_at=0) != earlier._replace(expires_at=0):
        return False  # a condition can read any part of the label
    clearances = (policy.clearances.get(role, Classification.RESTRICTED) for role in old.roles[Action.RECALL])
    if any(earlier.classification <= clearance < later.classification for clearance in clearances):
        return False
    if earlier.classification < later.classification == Classification.RESTRICTED:
        return False  # a subject can restrict the use of just those
    scopes = zip(later.scope, earlier.scope, strict=True)
    return all(wider is None or (names is not None and set(names) <= set(wider)) for wider, names in scopes)


def _refusal(policy: Policy, later: Side, earlier: Side, *, needs_value: bool) -> Refusal | None:
    new, old = later.grounds, earlier.grounds
    if not new.said.is_after(old.said):
        return "replace:time", "its evidence is not later than the other claim's."
    if later.label.state is not State.ACTIVE:
        return "replace:state", "it is quarantined."
    if later.label.trust < earlier.label.trust or new.trust < old.trust:
        return "replace:trust", "it, or its evidence, has less trust than the other claim has."
    if not OUTSIDE.isdisjoint(new.origins):
        return "replace:origin", "it rests on tool, web, file or import content."
    if not new.roots <= PEOPLE and not PEOPLE.isdisjoint(old.roots):
        return "replace:origin", "it rests on a model's words, and the other claim on a person's."
    if earlier.approved:
        return "replace:approved", "a reviewer has approved the other claim."
    if needs_value and later.label.origin not in PEOPLE and not (later.quoted and later.quoted.is_after(old.said)):
        return "replace:quote", "a model wrote it, and its value is not in the later words that it cites."
    if not reaches(policy, later.label, earlier.label):
        return "replace:reach", "some who may read the other claim may not read this one."
    if not policy.classes[earlier.label.class_id].replaceable:
        return "replace:class", "the other claim's class forbids replacement."
    return None


def decide_replacement(
    policy: Policy, principal: Principal, later: Side, earlier: Side, now: int, *, needs_value: bool = True
) -> Decision:
    """May the caller's claim end a stored one? Without `needs_value`, rule 3 is left to the caller."""
    refusal = _refusal(policy.for_subject(earlier.label.subject), later, earlier, needs_value=needs_value)
    return decide(policy, refusal, "") if refusal else decide_mutate(policy, principal, earlier.label, now)


def _link(kind: EndingKind, later: Side, earlier: Side, now: int) -> Ending:
    """A claim is true from the date that it states, or else from when it was said."""
    said, start = _acting(later), later.statement.valid_from
    if start is None:
        start = min(later.at if later.at >= earlier.grounds.said.at else said.at, now)
    return Ending(start, kind, later.id, said.entry_id)


def _with(endings: Endings, link: Ending) -> Endings:
    return endings._replace(links=endings.links | {link})


def _overlap(one: Side, other: Side) -> bool:
    """Are both true, by their own dates, once the later of them has been said and has begun?"""
    later = one if one.grounds.said.is_after(other.grounds.said) else other
    start, said = later.statement.valid_from, later.grounds.said.at
    moment = said if start is None else max(start, said)
    return one.statement.holds_at(moment) and other.statement.holds_at(moment)


def replace(policy: Policy, principal: Principal, new: Side, others: Sequence[Side], now: int) -> Outcome:
    """`others` are the claims on the same single-valued attribute that the caller may see, ended ones too."""
    changed, enders, refusals = {}, [], []
    agreeing = {new.id, *(other.id for other in others if other.value == new.value)}
    for old in (other for other in others if _overlap(new, other)):
        decision, link = decide_replacement(policy, principal, new, old, now), _link(EndingKind.REPLACED, new, old, now)
        first = old.endings.first
        if old.value == new.value:
            if decision.allowed and (settled := _restated(old.endings, link.at)) != old.endings:
                changed[old.id] = settled
        elif decision.allowed:
            # What a third value ended needs no link: it takes over that claim's links if that claim is withdrawn.
            if first is None or first.at > link.at or first.claim in agreeing:
                changed[old.id] = _with(old.endings, link)
        elif not _refusal(policy.for_subject(new.label.subject), old, new, needs_value=True):
            enders.append(old)
        elif first is None:
            refusals.append(f"It conflicts with claim {old.id} ({decision.rule}): {decision.reason}")
    next_one = min(enders, key=lambda ender: _acting(ender)[:2], default=None)
    agree = (ender for ender in enders if next_one and ender.value == next_one.value)
    return Outcome(changed, Endings(frozenset(_link(EndingKind.REPLACED, a, new, now) for a in agree)), refusals)


def _restated(endings: Endings, at: int) -> Endings:
    """Saying it again, later, settles a doubt."""
    return endings._replace(
        links=frozenset(link for link in endings.links if link.kind is EndingKind.REPLACED or link.at > at)
    )


def end(policy: Policy, principal: Principal, new: Side, old: Side, now: int) -> Outcome:
    """`new` says that `old` is no longer true. There is no value to check, so a model's word only raises a doubt."""
    decision = decide_replacement(policy, principal, new, old, now, needs_value=False)
    if not decision.allowed:
        return Outcome({}, NO_ENDINGS, [f"It does not end claim {old.id} ({decision.rule}): {decision.reason}"])
    kind = EndingKind.REPLACED if new.label.origin in PEOPLE else EndingKind.PROPOSED
    return Outcome({old.id: _with(old.endings, _link(kind, new, old, now))}, NO_ENDINGS, [])


def confirmed(endings: Endings, claim_id: str) -> Endings:
    """After a reviewer has approved the claim that proposed an end."""
    proposed = {link for link in endings.of_kind(EndingKind.PROPOSED) if link.claim == claim_id}
    return endings._replace(
        links=endings.links - proposed | {link._replace(kind=EndingKind.REPLACED) for link in proposed}
    )


def upheld(endings: Endings) -> Endings:
    """After a reviewer has approved the claim itself, which settles any doubt about it."""
    return endings._replace(links=frozenset(endings.of_kind(EndingKind.REPLACED)))
