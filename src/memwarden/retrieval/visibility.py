"""Turns the contract's recall decisions into a mask over a partition. It asks once for each distinct label."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from memwarden.contract.decisions import EXPIRED, decide_recall, expired
from memwarden.model.principal import Principal
from memwarden.model.times import EARLIEST, NEVER
from memwarden.retrieval.columns import GrowingArray, Mask
from memwarden.retrieval.partition import Partition

_CALLERS_REMEMBERED = 16


class Visibility(NamedTuple):
    visible: Mask
    withheld: dict[str, Mask]  # by the rule that denied
    damaged: list[str]  # entries that the caller would be shown if they could be read


class _Decided:
    """One caller's verdict on each of a partition's labels: 0 for allowed, or else a position in `rules`."""

    def __init__(self) -> None:
        self.verdicts = GrowingArray(np.int16)
        self.verdicts.extend([0])  # for code 0, which no entry has
        self.rules: dict[str, int] = {}
        self.masks = Visibility(np.empty(0, np.bool_), {}, [])
        self.version, self.period = -1, range(0)  # the masks hold for that partition, between two expiries
        self.nbytes = 0


def _decide(partition: Partition, principal: Principal, now: int) -> _Decided:
    """Ask the contract about the labels that are new to this caller.

    The answers are cached, unless a condition of the policy reads the clock.
    """
    canary = partition.policy.canary
    reusable = not (partition.policy.reads_clock or (canary and canary[0].reads_clock))
    decided: _Decided | None = partition.decided.get(principal) if reusable else None
    if decided is None:
        decided = _Decided()
        if reusable:
            if len(partition.decided) >= _CALLERS_REMEMBERED:
                del partition.decided[next(iter(partition.decided))]
            partition.decided[principal] = decided
    if new_labels := partition.label.distinct[len(decided.verdicts.values) :]:
        decisions = [decide_recall(partition.policy, principal, label, now) for label in new_labels if label]
        rules = decided.rules
        decided.verdicts.extend([0 if own.allowed else rules.setdefault(own.rule, len(rules) + 1) for own in decisions])
    return decided


def _mask(partition: Partition, decided: _Decided, now: int) -> None:
    allowed, expiries, withheld = partition.alive.values, partition.expires_at.values, {}
    if decided.rules:
        verdicts = decided.verdicts.values.take(partition.label.codes)
        withheld = {rule: allowed & (verdicts == number) for rule, number in decided.rules.items()}
        allowed = allowed & (verdicts == 0)
    start, end = EARLIEST, expiries.min(initial=NEVER)
    if expired(end, now):
        ended = expired(expiries, now)
        withheld[EXPIRED[0]], allowed = allowed & ended, allowed & ~ended
        start, end = expiries[ended].max(), expiries[~ended].min(initial=NEVER)
    decided.masks = Visibility(allowed, {rule: mask for rule, mask in withheld.items() if mask.any()}, [])
    decided.nbytes = allowed.nbytes * (1 + len(decided.masks.withheld))
    decided.version, decided.period = partition.version, range(start, end)


def visibility(partition: Partition, principal: Principal, now: int) -> Visibility:
    """The masks are kept until the partition changes or an entry expires, and must not be written to."""
    decided = _decide(partition, principal, now)
    if decided.version != partition.version or now not in decided.period:
        _mask(partition, decided, now)
    if not partition.damaged:
        return decided.masks
    damaged = [
        entry_id
        for entry_id, label in partition.damaged.items()
        if label is None or decide_recall(partition.policy, principal, label, now).allowed
    ]
    return decided.masks._replace(damaged=damaged)
