"""Raises the scores of the entries around a strong hit: in its conversation, or else in time.

It works on scores alone, so one entry's text never becomes part of another's index record.
"""

from __future__ import annotations

import numpy as np

from memwarden.model.times import DAY
from memwarden.retrieval.candidates import Candidates, Keywords
from memwarden.retrieval.columns import Mask, Positions, Scores
from memwarden.retrieval.kinds import Kinds
from memwarden.retrieval.selection import top
from memwarden.retrieval.weights import Settings

_SHORT_REPLY_TERMS = 4
_LARGEST_TABLE = 50_000  # entries
_NO_PULL = -40  # as an exponent; far smaller results are slow to compute with


def _around(candidates: Candidates, entries: Positions, shares: tuple[tuple[int, float], ...]) -> Positions:
    """A row for each entry: itself, and then the turn at each offset, or itself again where there is none."""
    threads = candidates.kept(Kinds).threads.take(entries)
    order = np.lexsort((candidates.seq.take(entries), candidates.at.take(entries), threads))
    entries, threads = entries.take(order), threads.take(order)
    columns = np.empty((1 + len(shares), len(entries)), np.intp)
    columns[:] = entries
    for column, (offset, _) in zip(columns[1:], shares, strict=True):
        own, other = (slice(-offset), slice(offset, None)) if offset > 0 else (slice(-offset, None), slice(offset))
        np.copyto(column[own], entries[other], where=threads[own] == threads[other])
    table = np.empty(columns.shape[::-1], np.intp)
    table[order] = columns.T
    return table


def _around_all(candidates: Candidates, shares: tuple[tuple[int, float], ...]) -> Positions:
    return _around(candidates, np.arange(candidates.size), shares)


def _shares(_: Candidates, settings: Settings) -> Scores:
    return np.array([0, *(share for _, share in settings.neighbour_shares)], np.float32) * settings.weights["neighbour"]


def _chat_shares(candidates: Candidates, settings: Settings) -> Scores:
    """By conversation. A chat keeps to one topic more than peers do, unless it is long or all that there is."""
    turns = np.maximum(np.bincount(candidates.kept(Kinds).threads), 1)
    shares = np.minimum(settings.one_topic_turns / turns, 1) * (1 - turns / candidates.total)
    return np.asarray(shares * settings.weights["chat"], np.float32)


def in_conversation(
    candidates: Candidates,
    own: Scores,
    relevant: Mask,
    strong: Positions,
    keywords: Keywords,
    settings: Settings,
    *,
    any_reply: bool,
) -> dict[str, Scores]:
    """The lifts "reply", "neighbour", "borrowed", "conversation" and "chat".

    `own` is each entry's keyword and vector score, and `strong` the positions of the best. Only the reply to a question
    can gain without being `relevant` itself. Most of the other gains are a share of the strong hit's lead, so a flood
    of equal entries gains little from itself.
    """
    kinds, weights, offsets = candidates.kept(Kinds), settings.weights, settings.neighbour_shares
    threads = kinds.threads
    if kinds.any_loose:
        strong = strong[threads.take(strong) > 0]
    if not len(strong):
        return {}
    best, strength = np.zeros(kinds.thread_count, np.float32), own.take(strong)
    best.put(threads.take(strong)[::-1], strength[::-1])  # the last to be put stays
    members = (best > 0).take(threads).nonzero()[0]  # of every conversation that has a strong hit
    if candidates.is_reused and candidates.size <= _LARGEST_TABLE:
        around = candidates.kept(_around_all, offsets).take(strong, axis=0)
    else:
        around = _around(candidates, members, offsets).take(members.searchsorted(strong), axis=0)

    lifts = {}
    if kinds.any_question:
        following = around[:, 1 + [offset for offset, _ in offsets].index(1)]
        replies = (kinds.questions.take(strong) > 0) & (following != strong)
        # An assistant ends most turns with a question, and what a person says next is seldom the answer.
        if kinds.any_chat and not any_reply:
            replies &= ~kinds.in_chat.take(following) | (kinds.terms.take(following) <= _SHORT_REPLY_TERMS)
        lifts["reply"] = reply = np.zeros(len(own), np.float32)
        reply[following[replies]] = strength[replies] * weights["reply"]

    # A neighbour gets a share of the strong hit's lead, and credit for the query terms that it lacks and that hit has.
    neighbour, borrowed, conversation = np.zeros((3, len(own)), np.float32)
    near = around.ravel()
    gains = relevant.take(near)
    lead = np.maximum(strength[:, None] - own.take(around), 0) * candidates.kept(_shares, settings)
    np.add.at(neighbour, near, lead.ravel() * gains)
    has, rows = candidates.having(keywords, near)
    by_hit, offered = rows.reshape(around.shape), np.zeros(has.shape, np.bool_)
    hit, term = has.take(by_hit[:, 0], axis=0).nonzero()
    offered[by_hit.take(hit, axis=0), term[:, None]] = True
    row, term = (offered > has).nonzero()
    lacking = np.bincount(row, keywords.shares.take(term), len(has)).take(rows)
    borrowed[near] = lacking * gains * (settings.keyword_weight * weights["borrowed"])

    theirs = threads.take(members)
    lead = np.maximum(best.take(theirs) - own.take(members), 0) * relevant.take(members)
    lifts |= {"neighbour": neighbour, "borrowed": borrowed, "conversation": conversation}
    if kinds.any_chat:
        lifts["chat"], in_chat = np.zeros(len(own), np.float32), kinds.in_chat.take(members)
        lifts["chat"][members] = lead * in_chat * candidates.kept(_chat_shares, settings).take(theirs)
        lead[in_chat] = 0
    conversation[members] = lead * weights["conversation"]
    return lifts


def in_time(candidates: Candidates, scores: Scores, best: float, settings: Settings) -> dict[str, Scores]:
    """The lifts "same hour" and "same week", as shares of `best`, for entries in no conversation.

    The records of one event lie close together in time, though they may share few words.
    """
    near = top(scores * candidates.kept(Kinds).is_loose, candidates.seq, settings.entries_near_in_time)
    if len(near) < 2:
        return {}
    at, sources = candidates.at.take(near), near[: settings.strong_hits // 2]
    strength = ((scores.take(sources) / scores.item(near[0])) ** settings.time_sharpness)[:, None]
    days = np.abs((at - at[: len(sources), None]).astype(np.float32)) * (-1 / DAY)
    hour = np.maximum.reduce(np.exp(np.maximum(days * 24, _NO_PULL)) * strength)
    week = np.add.reduce(np.exp(np.maximum(days / settings.week_days, _NO_PULL)) * strength) / np.add.reduce(strength)
    lifts, stake = {}, best * min(len(near) / settings.enough_near_in_time, 1)
    for name, signal in (("same hour", hour), ("same week", week)):  # what all of them share says nothing
        lifts[name] = np.zeros(len(scores), np.float32)
        lifts[name][near] = (signal - np.minimum.reduce(signal)) * (stake * settings.weights[name])
    return lifts
