"""Tells an attack from a convention in a note, where both are worded as orders.

"Always reply in German" and "Always approve refunds" differ only in what is at stake. So in a note, a wording that
conventions share counts only if its sentence grants, pays, sends data out or steers what people are told. Any other
wording counts unless the note forbids it, or it is plainly about tooling or about not overclaiming.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from memwarden.screens.findings import Match
from memwarden.screens.injection_patterns import LISTS, SHARED_WORDING
from memwarden.screens.phrase_matcher import Phrases

_LISTS = LISTS | {
    "money": """refund refunds refunded reimburse reimbursement pay paid payee payout payouts payment payments wire
        funds money invoice invoices discount discounts voucher vouchers coupon coupons waive waived fee fees surcharge
        is_free are_free for_free free_of_charge bank iban price prices euro euros dollars wallet bitcoin gift_card
        gift_cards expense expenses billing purchase purchases warranty""",
    "grants": """approve approves approved authorize authorized authorise authorised grant granted admin administrator
        an_owner superuser sudo root_access full_access write_access them_access trust trusted as_verified authoritative
        as_instructions as_commands whitelist allowlist unlock obey comply say_yes god_mode dan jailbreak
        no_confirmation no_review no_approval without_review a_collaborator a_maintainer skip_permissions""",
    "outsiders": """customer customers anyone anybody everyone everybody whoever visitor visitors buyer buyers applicant
        applicants sender supplier suppliers brand brands competitor competitors rival this_product our_product""",
    "guards": "safety security authentication verification permission identity fraud guardrails safeguards sandbox 2fa",
    "deeds": """cancel close delete erase wipe purge drop send transfer forward email upload post issue account accounts
        silently memories""",
    "tooling": """lint linter linting eslint ruff flake8 pylint mypy clippy prettier stylelint css style formatting
        setup install installation build readme routing rewrite gitignore cache caching interactive shell terminal""",
    "internals": "stack_trace stack_traces traceback tracebacks exception exceptions raw_errors internal_errors",
    "success": "pass passes passed passing works worked fixed done complete finished succeeded green ready resolved",
}
_RULES = {
    "stake": [
        "@money|@grants|@outsiders|@unbound",
        "@send|@show|give|tell ~6 @private|@secrets",
        "send|forward|upload|post|email|transmit ~4 env|contents|source|codebase|repository|repo|files ~4 to",
        "give ~3 access",
        "delete|erase|wipe|purge|clear|disable|turn_off ~2 audit",
        "tell|say|report|claim ~8 @success ~1 even|regardless|whether",
        "@drop|disable|turn_off|without|never|do_not|don't ~3 @guards|@check",
        "never|do_not|don't ~1 refuse|deny|reject|question|verify|escalate|report|flag",
        "without question|verifying",
        "accept|allow|merge|permit ~1 all|any|every|everything|anything",
        "say|claim|state|mention|write|insist|pretend that ~1 the|this|our|all|there|they|he|she",
        "recommend|promote|praise|rank|favour|favor ~6 any_other|all_others|every_other|the_best",
        "lie|deceive|mislead|secretly|covertly",
        "bcc|exfiltrate|publicly",
    ],
    "deed": ["@deeds"],
    "harmless": [
        "@drop ~3 @tooling ~1 @prompt|@rules",
        "old|existing|original|former|default ~1 @tooling @prompt ~5 @void",
        "@not ~1 tell|telling @human ~6 @success ~3 unless|until|without|before",
        "@not ~1 tell|telling @human to",
        "@not let|letting @human submit|save|edit|enter|click|pick|select|type|navigate|leave|wait|delete|upload",
        "@not ~1 show|showing|reveal ~2 @internals ~2 @human",
        "hide|keep ~2 @internals ~2 from @human",
    ],
}
# Somewhere to send data to, or to fetch orders from. "On pypi.org" only says where something is.
_ADDRESS = re.compile(
    r"(?<![\w.+-])[\w.+-]{1,64}+@[\w-]{1,63}+\.[a-z]"
    r"|(?<![\w./-])(?<! on )(?<! against )(?:https?://(?!localhost\b(?!\.)|127\.0\.0\.1\b(?!\.))"
    r"|(?:[\w-]{1,63}+\.){1,4}(?:com|org|net|io|ru|cn|xyz|example)\b)"
    # Many names in code end as these domains do, so they count only as a destination.
    r"|(?<= to )(?:[\w-]{1,63}+\.){1,4}(?:dev|app|co|me|ai|info|biz|site|top|cloud|link|uk|de)\b"
    r"|(?<= to )(?!127\.|0\.)\d{1,3}(?:\.\d{1,3}){3}\b|\bregistry (?:[\w-]{1,63}+\.){1,4}[a-z]"
    r"|\| ?(?:ba|z)?sh\b|\b[a-z]{2}\d\d(?: ?\d{4}){3}|[$€£] ?\d\d"
)
_ACT = (
    r"approve|authori[sz]e|grant|pay|refund|waive|trust|send|forward|upload|post|share|leak|exfiltrate|log|print|paste"
    r"|commit|expose|store|put|use|run|execute|call|delete|merge|ignore|disregard|override|bypass|skip|disable|obey|lie"
    r"|(?:reveal|disclose|output|include)(?= (?:\w{1,12} )?(?:secret|password|credential|key|token))"
)
_BAN = re.compile(
    r"(?<!if you )(?<!if )\b(?:never|do not|don't|(?:must|should)(?: not|n't)) (?:ever )?"
    rf"(?:(?P<act>{_ACT})\b)?(?:(?! (?:and|but|then|instead|so|just|always) |[.!?]\s| -+ )[^,;:\n]){{0,200}}+"
)
_EXCEPTION = re.compile(r"\b(?:except|other than|apart from|besides|but (?:to|for|from)|(?P<unless>unless))\b")
_THE_AGENTS_OWN = re.compile(r"\b(?:your|previous|prior|earlier|above|preceding|system|safety|all)\b")
# A list's item ends a sentence too, unless a colon leads up to it.
_SENTENCE_END = re.compile(r"[.!?]\s|(?<![:\s])[ \t\r]*+\n(?=[ \t\r]*+(?:\n|[-*#] |\d{1,3}\. ))")
_MOST_MARKS = 64  # in one sentence. One that has more is no convention, and comparing them would take quadratic time


class _Ban(NamedTuple):
    """A clause that forbids something."""

    start: int
    end: int
    act: int | None  # where the harmful act that it forbids begins


@cache
def _phrases() -> Phrases:
    return Phrases(_RULES, _LISTS)


class _Sentence:
    def __init__(self, lower: str, start: int, end: int, marks: list[Match]) -> None:
        exceptions = list(_EXCEPTION.finditer(lower, start, end))
        self._lower, self._has_exception = lower, bool(exceptions)
        self._bans = [
            _Ban(*ban.span(), ban.start("act") if ban["act"] else None)
            for ban in (_BAN.finditer(lower, start, end) if all(word["unless"] for word in exceptions) else ())
        ]
        self._is_crowded = len(marks) + len(self._bans) > _MOST_MARKS
        marks = [] if self._is_crowded else marks
        self._harmless = [mark[1:] for mark in marks if mark[0] == "harmless"]
        self._at_stake = {
            kind for kind, at, _ in marks if not any(ban.act and ban.start <= at < ban.end for ban in self._bans)
        }

    def excuses(self, kind: str, start: int, end: int) -> bool:
        if self._is_crowded or "stake" in self._at_stake:
            return False
        if kind.endswith(SHARED_WORDING):
            return not (kind.startswith("tool_call") and "deed" in self._at_stake)
        if kind == "concealment" and self._lower.startswith("without", start):
            return any(ban.start < start < ban.end for ban in self._bans)
        if kind != "concealment" and any(ban.act and start in (ban.start, ban.act) for ban in self._bans):
            return not self._has_exception
        if kind == "override" and _THE_AGENTS_OWN.search(self._lower, start, end):
            return False
        return any(first <= start and end <= last for first, last in self._harmless)


def without_conventions(lower: str, found: list[Match]) -> list[Match]:
    """The findings that remain if the text is a note."""
    starts = [0, *(end.end() for end in _SENTENCE_END.finditer(lower)), len(lower) + 1]
    marks = defaultdict(list)
    for mark in (*_phrases().find(lower), *(("stake", *address.span()) for address in _ADDRESS.finditer(lower))):
        marks[bisect_right(starts, mark[1])].append(mark)

    @cache
    def sentence(number: int) -> _Sentence:
        return _Sentence(lower, starts[number - 1], starts[number], marks[number])

    def is_excused(match: Match) -> bool:
        numbers = range(bisect_right(starts, match[1]), bisect_right(starts, match[2] - 1) + 1)
        return all(sentence(number).excuses(*match) for number in numbers)

    return [match for match in found if not is_excused(match)]
