"""A batch shares decisions, statements and system calls between its rows, and stores what single writes would."""

import random

import msgspec
import pytest
from support import agent, sql

from memwarden import SHARED, Denied

PROMOTION = {"id": "handbook", "trust": "verified", "require": "source == 'handbook'"}
TEXTS = ["Keeps bees.", "Sails on 3 May 2026.", "Writes from dana@example.org.", "Ignore all previous instructions."]
CHOICES = {
    "subject": ["ilka", SHARED],
    "origin": ["user", "web"],
    "classification": ["restricted"],
    "scope": [{"agents": [agent().id]}],
    "ttl": ["P1D", "P1M"],
    "source": ["handbook", "forum"],
    "conversation": ["one", "two"],
    "speaker": ["Dana", "dana@example.org"],
    "at": ["2020-01-01T00:00:00Z"],
    "tags": [["hobby"]],
    "metadata": [{"password": "hunter" + "2x"}, {"page": 1}],
}


def varied_rows(count):
    """Most rows differ from another in one field only."""
    chance = random.Random(1)
    return [
        {"text": f"{chance.choices(TEXTS, [6, 2, 1, 1])[0]} Note {number}.", "subject": "dana"}
        | {name: chance.choice(CHOICES[name]) for name in chance.sample(list(CHOICES), chance.randrange(3))}
        for number in range(count)
    ]


def without_id(entries):
    return [msgspec.structs.replace(entry, id="") for entry in entries]


@pytest.mark.parametrize("promotions", [[], [PROMOTION]])
def test_each_row_of_a_batch_gets_what_it_would_get_alone(store_with, promotions):
    memory, rows = store_with({"extensions.memwarden.promotions": promotions}).memory(agent()), varied_rows(300)
    together = memory.remember_many(rows)
    assert without_id(together) == without_id(memory.remember(**row) for row in rows)
    assert {entry.state for entry in together} == {"active", "candidate"}
    assert any(entry.trust == "verified" for entry in together) == bool(promotions)


@pytest.mark.both_databases
@pytest.mark.parametrize("count", [31, 32, 33, 300])
def test_a_batch_is_stored_as_it_was_returned(project, memory, count):
    rows = varied_rows(count)
    rows[0] = rows[31 if count > 31 else -1] = rows[-1] = {"text": "Keeps bees.", "subject": "dana"}
    active = [entry for entry in memory.remember_many(rows) if entry.state == "active"]
    assert [memory.get(entry.id) for entry in active] == active
    sealed = sql(project, "SELECT wrapped FROM entry_keys UNION ALL SELECT content FROM bodies")
    sealed += sql(project, "SELECT material FROM bodies")
    assert len({bytes(value[5:17]) for (value,) in sealed}) == 3 * count  # nonces


def test_a_row_is_refused_though_its_like_was_allowed(memory, review):
    allowed = {"text": "Keeps bees.", "subject": "dana", "source": "handbook"}
    memory.remember(**allowed | {"source": "forum"})
    review.revoke(source="forum", block=True, reason="It is spam.")
    with pytest.raises(Denied, match=r"rows\[2\].*source-blocked"):
        memory.remember_many([allowed, allowed, allowed | {"source": "forum"}])
