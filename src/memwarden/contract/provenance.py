"""The label that a write gets.

Invariants:
- Trust comes from the policy and the sources, never from the writer.
- What is derived has the lowest trust, the highest classification and the narrowest scope of all it comes from.
- An entry that crosses from another store, by sync or by import, gets no more trust than it had there.
- A lifetime is only ever shortened: by `ttl`, or by a later policy.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter

from memwarden.model import validation
from memwarden.model.draft import Draft
from memwarden.model.enums import SHARED, Classification, Origin, State, Subject, Trust
from memwarden.model.errors import InvalidInput
from memwarden.model.label import Label, Scope
from memwarden.model.principal import Principal
from memwarden.policy.policy import MemoryClass, Policy


def class_named(policy: Policy, class_id: str | None) -> MemoryClass:
    memory_class = policy.classes.get(class_id or policy.default_class)
    if memory_class is None:
        known = ", ".join(policy.classes)
        raise InvalidInput(f"class_id: unknown class {validation.mention(class_id)}. The policy has: {known}.")
    return memory_class


# All that `first_label` reads of a draft. Drafts that agree in these get the same label.
label_request = attrgetter("subject", "class_id", "classification", "origin", "scope", "ttl")


def first_label(policy: Policy, tenant: str, subject: Subject, draft: Draft, now: int) -> Label:
    memory_class = class_named(policy, draft.class_id)
    expires_at = memory_class.latest_end(now)
    return Label(
        tenant=tenant,
        subject=subject,
        class_id=memory_class.id,
        classification=draft.classification or memory_class.classification,
        origin=draft.origin,
        trust=policy.first_trust[draft.origin],
        scope=draft.scope,
        state=State.ACTIVE,
        superseded=False,
        expires_at=min(expires_at, draft.ttl.after(now)) if draft.ttl else expires_at,
    )


def claim_subject(principal: Principal, evidence: Sequence[Label]) -> Subject:
    """The first that is named; `derived_label` refuses a second."""
    return next((label.subject for label in evidence if label.subject is not SHARED), principal.subject or SHARED)


def claim_class(policy: Policy, evidence: Sequence[Label]) -> str:
    """The default class, unless that would open the evidence to other readers."""
    default = policy.classes[policy.default_class]
    classes = [class_named(policy, label.class_id) for label in evidence]
    guarded = [memory_class for memory_class in classes if memory_class.readers != default.readers]
    if any(memory_class.readers != guarded[0].readers for memory_class in guarded):
        raise InvalidInput("class_id: the evidence is from classes with different readers. Name the claim's class.")
    return (guarded[0] if guarded else default).id


def derived_label(own: Label, evidence: Sequence[Label], replaced: Label | None, deadline: int | None) -> Label:
    """`own` as resting on the evidence, or as the next version of `replaced`, whose writer may have set a deadline."""
    if any(source.subject not in (SHARED, own.subject) for source in evidence):
        raise InvalidInput("evidence: is about another subject too. Cite one subject's entries, and shared ones.")
    sources = (own, replaced or own, *evidence)
    return own._replace(
        trust=min(label.trust for label in (own, *evidence)),
        classification=max(label.classification for label in sources),
        scope=Scope(
            _narrowest([label.scope.purposes for label in sources]),
            _narrowest([label.scope.agents for label in sources]),
        ),
        expires_at=own.expires_at if deadline is None else min(own.expires_at, deadline),
    )


def corrected_label(policy: Policy, wrong: Label) -> Label:
    """A correction is an operator's word, and reaches nobody whom the wrong entry could not."""
    return wrong._replace(
        origin=Origin.OPERATOR,
        trust=policy.first_trust[Origin.OPERATOR],
        classification=max(wrong.classification, policy.classes[wrong.class_id].classification),
        state=State.ACTIVE,
    )


def capped(label: Label, ceiling: Trust, *, quotes_recall: bool) -> Label:
    """A text that quotes recalled memory is untrusted, whoever hands it over, since it is not their own word."""
    most = Trust.UNTRUSTED if quotes_recall else ceiling
    return label if label.trust <= most else label._replace(trust=most)


def lowers_trust(new: Trust, replaced: Trust) -> bool:
    """Such a version replaces nothing until a reviewer approves it."""
    return new < replaced


def inherits_content(policy: Policy, origin: Origin, replaced: Label) -> bool:
    """Tags and metadata that a less trusted writer gave an entry must not take on its successor's trust."""
    return policy.first_trust[origin] <= replaced.trust


def only_rewords(successor_state: str, successor_trust: str, replaced_trust: str) -> bool:
    """Is a version revoked with what it replaced? Not if someone more trusted put that right. Rows may be damaged."""
    ranks = {trust.value: trust.rank for trust in Trust}
    return successor_state != State.ACTIVE or ranks.get(successor_trust, 0) <= ranks.get(replaced_trust, 0)


def may_support(evidence: Label, evidence_depth: int, claim: Label, claim_depth: int) -> bool:
    """May a stored claim gain this evidence? Only if citing it would have left the claim's label as it is."""
    scopes = zip(evidence.scope, claim.scope, strict=True)
    return (
        evidence_depth < claim_depth
        and evidence.subject in (SHARED, claim.subject)
        and evidence.trust >= claim.trust
        and evidence.classification <= claim.classification
        and all(wider is None or (names is not None and set(names) <= set(wider)) for wider, names in scopes)
    )


def may_merge_import(evidence: Sequence[Label], derived: Label, claim: Label) -> bool:
    """Likewise, for an imported record that gives more evidence and would by itself have the label `derived`."""
    same = (derived.classification, derived.scope) == (claim.classification, claim.scope)
    return same and all(label.trust >= claim.trust for label in evidence)


def import_ceiling(stated: Trust | None, *, edited: bool) -> Trust:
    """An exported entry comes back with no more trust than it had, and with none if it was edited."""
    return Trust.VERIFIED if stated is None else Trust.UNTRUSTED if edited else stated


def keeps_origin(label: Label, ceiling: Trust) -> bool:
    """If its own origin would give an imported entry more trust than it had, it gets the origin `import`."""
    return label.trust <= ceiling


def at_least(stated: Classification, memory_class: MemoryClass) -> Classification:
    """For an entry from another store, whose class may be stricter here."""
    return max(stated, memory_class.classification)


def received_label(policy: Policy, stated: Label, created_at: int) -> Label:
    """On a replica, the service's label, which the replica's own class can only tighten."""
    memory_class = class_named(policy, stated.class_id)
    return stated._replace(
        class_id=memory_class.id,
        classification=at_least(stated.classification, memory_class),
        expires_at=min(stated.expires_at, memory_class.latest_end(created_at)),
    )


def _narrowest(limits: list[tuple[str, ...] | None]) -> tuple[str, ...] | None:
    stated = [set(names) for names in limits if names is not None]
    return tuple(sorted(set.intersection(*stated))) if stated else None
