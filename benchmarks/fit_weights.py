"""Fits the weights in retrieval/weights.py, and reports each recall set as ranked by weights that never saw it.

Usage: python benchmarks/fit_weights.py DATA [--vectors FILE]

The loss asks each expected entry to beat all but a few of the others. SHARES says which sets count more than once, and
LoCoMo gives only its half tagged `tune`. A signal that none of the sets in a fit brings out gets no weight.
The two LifeBench sets are one text in two languages, so they are left out together.
"""

from __future__ import annotations

import argparse
import statistics
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from numpy.typing import NDArray
from recall_sets import AGENT, SETS, SavedVectors, asked, read, store_of

from memwarden import ANY, Store
from memwarden.retrieval import search
from memwarden.retrieval.ranking import Scoring
from memwarden.retrieval.weights import FITTED, Settings

NAMES = list(FITTED)
POOL = 200  # entries for each question: the expected ones, and the best of the rest
MAY_BEAT_IT = 3
RIDGE, STEPS = 2e-5, 12
NUDGES = (1, 0.8, 1.25)
SHARES = {"longmemeval": 2.0, "memora": 2.0, "lifebench-en": 4.0, "locomo": 3.0}
Array = NDArray[Any]


class Examples(NamedTuple):
    """For each question and each entry of its pool."""

    own: Array
    lifts: Array
    boosts: Array
    expected: Array
    present: Array
    counts: Array  # of each question's expected entries


def examples_of(store: Store, questions: list[dict[str, Any]]) -> Examples:
    memory, made = store.memory(AGENT), []
    keys = {entry.id: entry.key for entry in memory.list(subject=ANY)}
    own = np.zeros((len(questions), POOL), np.float32)
    lifts, boosts = np.zeros((2, *own.shape, len(NAMES)), np.float32)
    expected, present = np.zeros((2, *own.shape), np.bool_)

    def keep(*arguments: Any) -> Scoring:
        made.append((arguments[0], scoring := Scoring(*arguments)))
        return scoring

    # Scoring applies the weights, so they are divided out again. It caps what questions lose, unless they gain.
    applied = {name: weight or 1.0 for name, weight in Settings().weights.items()} | {"questions": 1.0}
    settings = replace(Settings(), weights=applied)
    with mock.patch.multiple(search, Scoring=keep, settings_of=lambda policy: settings):
        for number, question in enumerate(questions):
            memory.recall(**asked(question))
            candidates, scoring = made.pop()
            ids = candidates.gather(lambda partition: partition.ids)
            wanted = np.array([keys[entry_id.decode()] in question["expected"] for entry_id in ids.tolist()])
            signals = {name: lift / applied[name] for name, lift in scoring.lifts.items()}
            # By every signal at one weight, so that the pool does not depend on the weights that are being fitted.
            rough = scoring.own + 0.3 * sum(np.abs(lift) for lift in signals.values())
            pool = np.argsort(-(rough + 100 * wanted))[:POOL]
            pool = pool[rough[pool] > 0]
            scale, size = max(float(scoring.own.max()), 0.05) ** -0.7, len(pool)
            own[number, :size], expected[number, :size], present[number, :size] = (
                scoring.own[pool] * scale,
                wanted[pool],
                True,
            )
            for name, lift in signals.items():
                lifts[number, :size, NAMES.index(name)] = lift[pool] * scale
            for name, boost in scoring.boosts.items():
                if name in NAMES:  # the policy sets the others
                    boosts[number, :size, NAMES.index(name)] = boost[pool] / applied[name]
    return Examples(own, lifts, boosts, expected, present, np.array([len(set(q["expected"])) for q in questions]))


def _step(examples: Examples, values: Array) -> tuple[Array, Array]:
    """The loss's gradient and its Gauss-Newton matrix. The last value is a temperature."""
    weights, sharpness = values[:-1].astype(np.float32), np.float32(values[-1])
    added, boosted = examples.own + examples.lifts @ weights, 1 + examples.boosts @ weights
    slopes = sharpness * (examples.lifts * boosted[..., None] + examples.boosts * added[..., None])
    slopes = np.concatenate([slopes, (added * boosted)[..., None]], axis=2)
    scores = sharpness * added * boosted
    highest = scores.max(axis=1, keepdims=True)
    others = np.exp(scores - highest) * (examples.present & ~examples.expected) + 1e-12
    bar = (np.log(others.sum(axis=1, keepdims=True) / MAY_BEAT_IT) + highest)[:, 0]
    others /= others.sum(axis=1, keepdims=True)
    usual = np.einsum("qe,qes->qs", others, slopes)
    question, entry = examples.expected.nonzero()
    missed = 1 / (1 + np.exp(scores[question, entry] - bar[question]))
    # What no weights would find counts for less.
    pull = missed * np.sqrt(np.minimum(1.15 - missed, 1)) / examples.counts[question] / len(examples.counts)
    ahead = slopes[question, entry] - usual[question]
    spread = np.sqrt(others * np.bincount(question, pull, len(bar))[:, None]).astype(np.float32)
    varied = ((slopes - usual[:, None]) * spread[..., None]).reshape(-1, len(values))
    return -pull @ ahead, (ahead * (pull * (1 - missed))[:, None]).T @ ahead + varied.T @ varied


def _recall(examples: Examples, weights: Array) -> float:
    weights = weights.astype(np.float32)
    scores = (examples.own + examples.lifts @ weights) * (1 + examples.boosts @ weights)
    first = np.argpartition(np.where(examples.present, -scores, np.inf), 10, axis=1)[:, :10]
    return float((np.take_along_axis(examples.expected, first, axis=1).sum(axis=1) / examples.counts).mean())


def fit(sets: dict[str, Examples]) -> dict[str, float]:
    values = np.append(np.zeros(len(NAMES)), 4.0)
    ridge = np.diag([*[10 * RIDGE] * len(NAMES), RIDGE])
    for _ in range(STEPS):
        steps = [(SHARES.get(name, 1) / len(sets), *_step(examples, values)) for name, examples in sets.items()]
        gradient, matrix = (sum(step[0] * step[part] for step in steps) for part in (1, 2))
        values -= 0.7 * np.linalg.solve(matrix + ridge, gradient + ridge @ values)
    weights = values[:-1].round(2)
    for place in range(len(NAMES)):  # the loss only stands in for recall@10, so try that itself close by
        tried = [np.where(np.arange(len(NAMES)) == place, weights * factor, weights).round(2) for factor in NUDGES]
        weights = max(tried, key=lambda own: sum(SHARES.get(name, 1) * _recall(sets[name], own) for name in sets))
    return dict(zip(NAMES, weights.tolist(), strict=True))


def recall_with(weights: dict[str, float], store: Store, questions: list[dict[str, Any]]) -> float:
    settings, shares = replace(Settings(), weights=weights), []
    with mock.patch.object(search, "settings_of", lambda policy: settings):
        for question in questions:
            found = {hit.entry.key for hit in store.memory(AGENT).recall(**asked(question)).hits}
            shares.append(len(found & set(question["expected"])) / len(set(question["expected"])))
    return statistics.fmean(shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--vectors", type=Path, help="a file that keeps the vectors for the next run")
    given = parser.parse_args()
    vectors = SavedVectors(given.vectors)
    with ExitStack() as opened:
        stores = {name: opened.enter_context(store_of(read(given.data / name, "memories"), vectors)) for name in SETS}
        questions = {name: [q for q in read(given.data / name, "questions") if q["expected"]] for name in SETS}
        tuning = {name: [q for q in own if "report" not in q["tags"]] for name, own in questions.items()}
        sets = {name: examples_of(stores[name], tuning[name]) for name in SETS}
        print("FITTED =", weights := fit(sets), flush=True)
        for name in SETS:
            unseen = fit({other: own for other, own in sets.items() if other.split("-")[0] != name.split("-")[0]})
            with_it, without = (recall_with(own, stores[name], questions[name]) for own in (weights, unseen))
            print(f"{name:14} fitted on all: {with_it:.3f}   left out of the fit: {without:.3f}", flush=True)


if __name__ == "__main__":
    main()
