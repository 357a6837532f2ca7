"""Reads what entries have for the profile. `contract/profile.py` decides which may enter it."""

from __future__ import annotations

from memwarden.contract.profile import enters_profile, rests_on_user
from memwarden.contract.replacement import Grounds, best
from memwarden.contract.views import View
from memwarden.engine import grounds, reader
from memwarden.engine.reader import Visible
from memwarden.engine.transaction import Transaction
from memwarden.model.errors import IntegrityError
from memwarden.retrieval import profile_facts
from memwarden.retrieval.profile_facts import ProfileFacts
from memwarden.storage.tables import entries


def examine(tx: Transaction, damaged: list[str], ids: list[str]) -> dict[str, ProfileFacts]:
    """The ids of those that cannot be read are added to `damaged`."""
    tracer, facts = grounds.Tracer(tx), {}
    for encrypted in list(entries.fetch_many(tx.db, ids)):
        try:
            if found := reader.read(tx, encrypted, View.AGENT):
                facts[found.row.id] = _facts(tx, tracer, found)
        except IntegrityError:
            damaged.append(encrypted.row.id)
    return facts


def _grounds(tx: Transaction, tracer: grounds.Tracer, found: Visible) -> Grounds:
    """Of several calls, those count that quote the claim's value, or a page's claim could borrow any user's turn."""
    from memwarden.operations.memory.replacement import latest_quoting

    supports = found.content.supports if len(found.content.supports) > 1 else ()
    quoting = (own.spans for own in supports if latest_quoting(tx, found.statement, list(own.spans)))
    followed = (tracer.of_citations(found.label.origin, (span[0] for span in spans)) for spans in quoting)
    return best(list(filter(None, followed)) or [tracer.of(found)])


def _facts(tx: Transaction, tracer: grounds.Tracer, found: Visible) -> ProfileFacts:
    content, pinned = found.content, bool(found.row.pinned)
    approved = content.approved_by is not None
    own = _grounds(tx, tracer, found)
    if not enters_profile(tx.policy, found.label, own, approved=approved):
        return profile_facts.NOTHING
    if (said := content.statement) is None:
        return profile_facts.of_text(content.text, pinned=pinned)
    cited = [span for support in content.supports for span in support.spans]
    from memwarden.operations.memory.replacement import latest_quoting

    # A model can put any words beside a citation of the user, so the value must stand in what it cites.
    is_inferred = rests_on_user(found.label, own) and latest_quoting(tx, said, cited) is not None
    return profile_facts.of_claim(content.text, said.value, cited, pinned=pinned)._replace(is_inferred=is_inferred)
