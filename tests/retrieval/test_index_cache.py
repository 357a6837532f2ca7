"""What the index keeps between recalls changes no answer, and a large first load holds up nobody else."""

import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from support import AGENT, heartbeat, open_store, texts

from memwarden import ANY, SHARED
from memwarden.model import pacing
from memwarden.retrieval import cache
from memwarden.retrieval.partition import Partition

PATIENCE = 30  # seconds, which only a failing test uses up


def called_by_the_cache():
    return sys._getframe(3).f_code.co_filename == cache.__file__


class Pause:
    """A pacer that stops its call where it first gives way inside a first load, and notes when it begins to wait."""

    def __init__(self):
        self.adjustment = 0.0
        self.reached, self.released, self.waiting = threading.Event(), threading.Event(), threading.Event()

    def give_way(self):
        if called_by_the_cache():
            self.reached.set()
            assert self.released.wait(PATIENCE)

    def before_waiting(self):
        if called_by_the_cache():
            self.waiting.set()

    def before_committing(self):
        pass

    def run(self, work, *arguments, **options):
        token = pacing.pacer.set(self)
        try:
            return work(*arguments, **options)
        finally:
            pacing.pacer.reset(token)


@contextmanager
def halfway_through_loading(memory, subject):
    with ThreadPoolExecutor(2) as pool:
        pause = Pause()
        answer = pool.submit(pause.run, memory.recall, "Quorvex", subject=subject)
        try:
            assert pause.reached.wait(PATIENCE)
            yield answer, pool
        finally:
            pause.released.set()


@pytest.fixture
def large(memory):
    """An entry among the first that a load of its subject reads."""
    first = memory.remember("Trained at Quorvex.", subject="ilka", speaker="Ilka")
    memory.remember_many({"text": f"Note {number}", "subject": "ilka"} for number in range(cache._CHUNK_ROWS + 50))
    memory.remember("Likes tea.", subject="ravi")
    return first


def partitions_of(store):
    with store._runtime.cache.tenant("") as index:
        return dict(index.partitions)


@pytest.mark.both_databases
@pytest.mark.parametrize("subject", ["ilka", ANY])
def test_the_tenants_other_calls_go_on_during_a_large_first_load_which_then_catches_up(store, memory, large, subject):
    with halfway_through_loading(memory, subject) as (answer, pool):
        assert texts(pool.submit(memory.recall, "tea", subject="ravi").result(PATIENCE)) == ["Likes tea."]
        memory.forget(large.id, reason="asked")
        memory.remember("Works at Quorvex.", subject="ilka")
        heartbeat(store)
        assert not answer.done()
    assert (texts(answer.result()), answer.result().degraded) == (["Works at Quorvex."], False)
    own = partitions_of(store)[subject]
    assert (own.vectors.values[0].any(), any(own.speaker.distinct)) == (False, False)


@pytest.mark.both_databases
def test_a_subject_that_is_erased_during_its_first_load_is_not_kept(store, memory, privacy, maintenance, large):
    with halfway_through_loading(memory, "ilka") as (answer, _):
        privacy.erase("ilka", reason="Asked.")
        maintenance.sweep()
    assert answer.result().hits == []
    assert not any(own.vectors.values.any() for own in partitions_of(store).values())


def test_callers_that_lack_the_same_partition_share_one_load(memory, large, monkeypatch):
    built, second = [], Pause()
    second.released.set()
    monkeypatch.setattr(cache, "Partition", lambda subject, *rest: built.append(subject) or Partition(subject, *rest))
    with halfway_through_loading(memory, "ilka") as (answer, pool):
        other = pool.submit(second.run, memory.recall, "Quorvex", subject="ilka")
        assert second.waiting.wait(PATIENCE)
        assert not other.done()
    assert texts(answer.result()) == texts(other.result()) == [large.text]
    assert built == ["ilka", SHARED]


def test_a_large_partition_is_loaded_once_and_serves_when_the_cap_has_no_room(project, clock, large, monkeypatch):
    built = []
    monkeypatch.setenv("MEMWARDEN_CACHE_MIB", "0")
    monkeypatch.setattr(cache, "Partition", lambda subject, *rest: built.append(subject) or Partition(subject, *rest))
    with open_store(project, clock=clock) as other:
        assert texts(other.memory(AGENT).recall("Quorvex", subject="ilka")) == [large.text]
    assert built == ["ilka", SHARED]


def talk(memory, subject):
    words = ["tea", "cake", "train", "garden", "piano", "winter", "letter"]
    rows = [
        {
            "text": f"I like {words[n % 7]} and {words[n % 5]}{'?' if n % 4 else '.'}",
            "subject": subject,
            "conversation": f"talk-{n % 9}" if n % 6 else None,
            "speaker": ("Ada", "Ben")[n % 2],
            "origin": ("user", "agent")[n % 2],
            "ttl": "PT1H" if n % 3 == 0 else None,
        }
        for n in range(150)
    ]
    return memory.remember_many(rows)


def test_a_warm_index_answers_like_a_new_one_after_each_kind_of_change(project, store, memory, clock):
    def answers(handle):
        asked = [("tea cake", {}), ("When did Ada like the piano?", {}), ("tea", {"min_trust": "asserted"})]
        found = (handle.recall(query, subject="dana", **options) for query, options in asked for _ in range(2))
        return [[(hit.entry.id, hit.score, hit.reasons, hit.corroboration) for hit in own.hits] for own in found]

    talk(memory, "dana")
    seen = [answers(memory)]
    for change in (
        lambda: talk(memory, SHARED),
        lambda: memory.remember("Tea and cake.", subject="dana", conversation="talk-1"),
        lambda: memory.forget(seen[-1][0][0][0], reason="asked"),
        lambda: clock.advance(hours=2),
        lambda: clock.advance(days=3),
    ):
        change()
        seen.append(answers(memory))
        assert seen[-1] != seen[-2]
        assert seen[-1][::2] == seen[-1][1::2]
        with open_store(project, clock=clock) as other:
            assert answers(other.memory(AGENT)) == seen[-1]


@pytest.mark.parametrize("owner", ["dana", SHARED])
def test_upkeep_frees_what_searches_kept_about_a_forgotten_entry(store, memory, owner):
    memory.remember("Likes tea.", subject="dana")
    entry = memory.remember("Trains at Quorvex.", subject=owner, speaker="Ilka")
    memory.recall("Where does Ilka train?", subject="dana")
    [kept] = map(weakref.ref, partitions_of(store)["dana"].searched)
    memory.forget(entry.id, reason="asked")
    gc.disable()  # it must not wait for the collector
    try:
        heartbeat(store)
        assert kept() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("lifetime", ["P31D", "P1M"])
def test_the_index_ends_an_entry_at_the_same_moment_as_the_reader(store_with, clock, lifetime):
    clock.now = clock.now.replace(year=clock.now.year + 1, month=1, day=10)
    memory = store_with({"lifecycle.retention_rules.0.delete_after": lifetime}).memory(AGENT)
    memory.remember_many([{"text": "Tea.", "subject": "dana"}, {"text": "Iced tea.", "subject": "dana", "ttl": "P1D"}])
    for step, expected in (({"hours": 23}, 2), ({"days": 30, "minutes": 59}, 1), ({"minutes": 1}, 0)):
        clock.advance(**step)
        answer = memory.recall("tea", subject="dana")
        assert (len(answer.hits), answer.degraded) == (expected, False)
