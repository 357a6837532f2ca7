"""Fits entries into a token budget."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from memwarden.model.entry import Entry
from memwarden.model.enums import ShownAs
from memwarden.retrieval import chunking, keywords
from memwarden.retrieval.chunking import Span
from memwarden.retrieval.prompt_block import BlockItem
from memwarden.retrieval.tokens import estimate_tokens

_UNITS_TRIED = 8
_SLACK = 2  # tokens
_SHORTEST_LINE = "[00000000] Yes.\n"
_MOST_CHARS_PER_TOKEN = 7  # of real text, by the default estimate


class Form(Protocol):
    """A module that renders the block: prompt_block or compact_block."""

    FRAME: str

    def line(self, shown: BlockItem, /) -> str: ...

    def heading(self, shown: BlockItem, /) -> tuple[object, str]: ...

    def render(self, items: Sequence[BlockItem], /) -> str: ...


class Wanted(NamedTuple):
    item: BlockItem
    companions: Sequence[BlockItem] = ()  # what is shown with it, if there is room


def _quotable(entry: Entry, passage: Span, query: Mapping[bytes, float]) -> tuple[list[Span], list[int]]:
    """The sentences, tables and code blocks that overlap the passage, and the positions of the best excerpts."""
    units = []
    for start, end in chunking.units(entry.text):
        if start >= passage[1]:
            break
        if end > passage[0]:
            units.append((start, end))
    found = [set(keywords.split_terms(keywords.text_terms(entry.text[start:end]))) for start, end in units]
    match = [sum(weight for term, weight in query.items() if term in own) for own in found]
    # A sentence beside the match is no stand-in for a match that does not fit.
    useful = [place for place in range(len(units)) if match[place] or not any(match)]
    return units, sorted(useful, key=lambda place: -match[place])[:_UNITS_TRIED]


class _Budget:
    def __init__(self, form: Form, max_tokens: int | None, count: Callable[[str], int]) -> None:
        self._form, self._count = form, count if max_tokens else lambda text: 0
        self.left = (max_tokens or 1) - self._count(form.FRAME)
        self._least = self._count(_SHORTEST_LINE)
        self._costs: dict[str, int] = {}
        self._groups: set[object] = set()
        self.chosen: dict[str, BlockItem] = {}
        self._is_unlimited = not max_tokens
        self._is_estimate = bool(max_tokens) and count is estimate_tokens

    @property
    def is_full(self) -> bool:
        return self.left < self._least

    def could_hold(self, chars: int, most: float = math.inf, besides: int = 0) -> bool:
        """A quick test that spares counting what cannot fit. Nothing is assumed of the caller's own tokenizer."""
        return not self._is_estimate or chars <= _MOST_CHARS_PER_TOKEN * (min(self.left, most) - besides + _SLACK)

    def take(self, item: BlockItem, span: Span, most: float = math.inf) -> bool:
        """Show this span of the entry, in place of any other, if there is room and it adds at most so many tokens."""
        entry = item.entry
        if self._is_unlimited:
            self.chosen[entry.id] = BlockItem(entry, span, *item[2:])
            return True
        if entry.id not in self.chosen and not self.could_hold(span[1] - span[0], most, self._least):
            return False
        shown = item._replace(span=span)
        line, (group, heading) = self._form.line(shown), self._form.heading(shown)
        cost = self._count(line)
        extra = cost - self._costs.get(entry.id, 0) + (0 if group in self._groups else self._count(heading))
        if extra > min(self.left, most):
            return False
        self.left -= extra
        self._groups.add(group)
        self._costs[entry.id], self.chosen[entry.id] = cost, shown._replace(line=line)
        return True

    def has_paid_for(self, text: str) -> bool:
        """By the default estimate, lines cost no more together than apart. A tokenizer may count the whole higher."""
        return self._is_estimate and all(item.line in text for item in self.chosen.values())


class Packer:
    """Fills one block. An entry that is too long is cut to whole sentences around its given span, its best passage."""

    def __init__(
        self, form: Form, query: Mapping[bytes, float], max_tokens: int | None, count: Callable[[str], int]
    ) -> None:
        self._form, self._query, self._max_tokens, self._count = form, query, max_tokens, count
        self._budget = _Budget(form, max_tokens, count)
        self._excerpts: list[tuple[BlockItem, list[Span], int]] = []
        self._left_out: list[BlockItem] = []  # disputed claims, whose less trusted rivals must not stand alone

    def add_profile(self, profile: Sequence[Wanted], share: float = 1.0) -> None:
        """It leaves the rest of the budget to what is added later."""
        budget = self._budget
        kept_back = (1 - share) * budget.left
        for wanted in profile:
            item = wanted.item
            most = budget.left - kept_back
            if item.entry.id in budget.chosen or self._lacks_rival(item):
                continue
            if budget.take(item, item.span, most) or (item.shown_as is ShownAs.PINNED and self._quote(item, most)):
                self._add_companions(wanted)
            elif item.conflict:
                self._left_out.append(item)

    def add_hits(self, hits: Sequence[Wanted], in_profile: Collection[str] = (), most: float = math.inf) -> None:
        """Each takes at most so many tokens for now. Those `in_profile` stay there."""
        budget = self._budget
        for wanted in hits:
            item, whole = wanted.item, (0, len(wanted.item.entry.text))
            if (shown := budget.chosen.get(item.entry.id)) and shown.shown_as.in_profile:
                stays = item.entry.id in in_profile and not item.status
                if shown.span != whole:
                    budget.take(shown if stays else item, whole, most)
            elif self._lacks_rival(item):
                continue
            elif budget.take(item, whole, most) or self._quote(item, most):
                self._add_companions(wanted)
            elif item.conflict:
                self._left_out.append(item)

    def _lacks_rival(self, item: BlockItem) -> bool:
        if not self._left_out:
            return False
        missing = (other for other in self._left_out if other.entry.id not in self._budget.chosen)
        return any(other.conflict == item.conflict and other.entry.trust > item.entry.trust for other in missing)

    def _add_companions(self, wanted: Wanted) -> None:
        chosen = self._budget.chosen
        for item in wanted.companions:
            if not (shown := chosen.get(item.entry.id)):
                self._budget.take(item, item.span)
            elif (item.shown_as, shown.shown_as) == (ShownAs.PROPOSED_END, ShownAs.STANDING):
                both = min(item.span[0], shown.span[0]), max(item.span[1], shown.span[1])
                if self._budget.take(item, both):  # it belongs after the claim that it may have ended
                    chosen[item.entry.id] = chosen.pop(item.entry.id)

    def _quote(self, item: BlockItem, most: float) -> bool:
        if self._budget.is_full:
            return False
        units, choices = _quotable(item.entry, item.span, self._query)
        best = next((place for place in choices if self._budget.take(item, units[place], most)), None)
        if best is not None:
            self._excerpts.append((item, units, best))
        return best is not None

    def finish(self) -> tuple[list[BlockItem], str]:
        """The items in the order in which they were added, and the block. Only now do excerpts grow."""
        budget = self._budget
        for item, units, first in self._excerpts:
            if budget.chosen[item.entry.id].span != units[first]:
                continue
            last = first
            while True:
                forward = last + 1 < len(units) and self._grow(item, (units[first][0], units[last + 1][1]))
                last += forward
                backward = first > 0 and self._grow(item, (units[first - 1][0], units[last][1]))
                first -= backward
                if not (forward or backward):
                    break
        chosen = list(budget.chosen.values())
        text = self._form.render(chosen)
        while chosen and self._max_tokens and not budget.has_paid_for(text) and self._count(text) > self._max_tokens:
            chosen.pop()
            text = self._form.render(chosen)
        return chosen, text

    def _grow(self, item: BlockItem, span: Span) -> bool:
        start, end = self._budget.chosen[item.entry.id].span
        return self._budget.could_hold(span[1] - span[0] - (end - start)) and self._budget.take(item, span)
