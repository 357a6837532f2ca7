"""What follows from a label for every entry that has it. The index works it out once for each distinct label."""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from memwarden.contract.profile import may_state_standing
from memwarden.contract.replacement import PEOPLE
from memwarden.model.enums import Origin
from memwarden.model.label import Label
from memwarden.model.times import NEVER
from memwarden.policy.policy import Policy

DEPENDS = -1  # as a lifetime: on the calendar, or on what has happened to the entry
FACTS = np.dtype(
    [
        ("subject", np.int64),  # its hash
        ("lifetime", np.int64),
        ("trust", np.int8),
        ("voice", np.int8),
        ("is_promoted", np.bool_),  # it has more trust than its origin gives
        ("turn_may_stand", np.bool_),  # a turn with this label may hold a standing statement
        ("note_may_stand", np.bool_),
    ],
    align=True,
)


class Voice(IntEnum):
    """Whose words an entry is, for ranking."""

    OTHER = 0
    PERSON = 1
    AGENT = 2
    ASSISTANT = 3  # an agent, with a speaker that says so


def _lifetime(label: Label, policy: Policy) -> int:
    memory_class = policy.for_subject(label.subject).classes.get(label.class_id)
    if memory_class and memory_class.only_ages and not memory_class.delete_after.months:
        return min(memory_class.delete_after.micros, NEVER)
    return DEPENDS


def of(label: Label, policy: Policy) -> tuple[int, ...]:
    """A row of `FACTS`."""
    return (
        hash(label.subject),
        _lifetime(label, policy),
        label.trust.rank,
        Voice.AGENT if label.origin is Origin.AGENT else Voice.PERSON if label.origin in PEOPLE else Voice.OTHER,
        label.trust > policy.first_trust[label.origin],
        may_state_standing(policy, label, is_turn=True),
        may_state_standing(policy, label, is_turn=False),
    )
