"""Tells apart the kinds of entry that ranking treats differently: notes, people's turns, and an assistant's turns."""

from __future__ import annotations

import functools

import numpy as np

from memwarden.retrieval import text_features
from memwarden.retrieval.candidates import Candidates
from memwarden.retrieval.columns import Mask, Positions, Scores
from memwarden.retrieval.label_facts import Voice

LONG_TERMS = 40  # an agent's text without a conversation is taken for a reply if it is longer


class Kinds:
    """An agent's entry is an assistant's turn only beside a person's. Two speakers of one origin are peers."""

    def __init__(self, candidates: Candidates, whole: tuple[Kinds, Positions] | None = None) -> None:
        """`whole` has the kinds of all candidates and the places of these among them, if these are only some."""
        voice = candidates.gather(lambda p: p.voice)
        self.threads = candidates.threads()
        self.terms = candidates.gather(lambda p: p.terms)
        self.features = candidates.gather(lambda p: p.features)
        self.thread_count = int(self.threads.max()) + 1
        self.is_loose: Mask = self.threads == 0  # in no conversation
        self.is_turn: Mask = ~self.is_loose | (candidates.gather(lambda p: p.speaker.codes) > 0)
        self.is_assistant: Mask = np.zeros(candidates.size, np.bool_)
        self.in_chat: Mask = self.is_assistant  # between a person and an assistant
        person, agent = voice == Voice.PERSON.value, voice >= Voice.AGENT.value
        if whole:  # a conversation shows what it is only in all of its turns
            self.in_chat, self.is_assistant = whole[0].in_chat.take(whole[1]), whole[0].is_assistant.take(whole[1])
        elif person.any() and agent.any():
            has_person, has_agent = np.zeros((2, self.thread_count), np.bool_)
            has_person[self.threads[person]] = has_agent[self.threads[agent]] = True
            has_person[0] = False
            self.in_chat = (has_person & has_agent).take(self.threads)
            alone = (voice == Voice.ASSISTANT.value) | (self.is_loose & (self.terms > LONG_TERMS))
            self.is_assistant = agent & (self.in_chat | alone)
        self.any_loose, self.any_chat = bool(self.is_loose.any()), bool(self.in_chat.any())
        self.any_assistant = bool(self.is_assistant.any())
        self.features_seen = int(np.bitwise_or.reduce(self.features))
        self.any_question = bool(text_features.QUESTIONS[self.features_seen])

    @functools.cached_property
    def questions(self) -> Scores:
        """The share of each entry's sentences that are questions."""
        return text_features.QUESTIONS.take(self.features)
