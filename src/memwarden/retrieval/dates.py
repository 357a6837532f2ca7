"""The times that a text names, and what a query asks about time.

The rules are our own because this runs on every write, where dateparser takes milliseconds for a sentence.
"""

from __future__ import annotations

import functools
import re

from memwarden.model.pacing import paced
from memwarden.retrieval import date_grammar, date_tokens
from memwarden.retrieval.date_grammar import Found
from memwarden.retrieval.date_periods import Mention, periods

__all__ = ["MENTIONS", "Mention", "asks_for_present", "asks_when", "mentions", "periods", "without_dates"]

MENTIONS = 8  # kept of one text

# Each is a pair: whole words, and what may stand anywhere in a script without spaces.
_WHEN = (
    r"(?:^|since |until )when|when (?:did|do|does|is|was|are|were|will|has|have|am)|when's|how long"
    r"|(?:what|which) (?:year|month|week|day|date|time)|how many (?:days|weeks|months|years)"
    r"|cuándo|(?:^|(?<=¿))cuando|(?:qué|que|cuál) (?:año|ano|mes|mês|día|dia|fecha|data|hora)|cuánto tiempo"
    r"|^quand|(?:depuis|c'est|c'était) quand|quand(?= ?\?| est-ce)|quel(?:le)? (?:année|mois|jour|date|heure)"
    r"|combien de temps|wann|wie lange|welche[mnrs]? (?:jahr|monat|tag|datum|woche)"
    r"|(?:^|desde |da )quando|quanto tempo|che (?:anno|mese|giorno|data|ora)"
    r"|^когда|когда(?=[^,.]{0,80}\?)|как (?:долго|давно)|како\w{1,3} (?:году?|месяце?|день|числа)|во сколько",
    "什么时候|什麼時候|啥时候|何时|何時|哪一?[天年]|哪个月|[几幾][月号號点點]|多久|多长时间|(?:星期|周)几"
    "|いつ(?![もかで])|何[年月日曜]|언제(?!나|든)|몇 ?[년월시]|며칠(?! 전)|얼마나 오래|무슨 요일",
)
_NOW = (
    r"current(?:ly)?|now|nowadays|these days|at (?:the moment|present)|presently|still|latest|newest|most recent"
    r"|remain(?:s|ing)?|any ?more|up[- ]to[- ]date|so far|outstanding|pending|(?:is|are|'s|have) left"
    r"|actualmente|ahora|todavía|aún|(?:mi|su|el|la) \w+ actual"
    r"|actuel(?:le)?s?|actuellement|maintenant|en ce moment|aktuell\w{0,2}|derzeit\w{0,4}|jetzt|zurzeit|momentan"
    r"|immer noch|neueste\w?|atual(?:mente)?|agora|ainda|attual(?:e|i|mente)|adesso|ancora"
    r"|сейчас|теперь|текущ\w+|нынешн\w+|до сих пор|вс[её] ещ[её]",
    "现在|現在|目前|当前|當前|如今|最新|还在|仍然|还剩|剩下|今[のは、]|まだ|残り|지금|현재|요즘|아직|최신|남은",
)
_EARLIER = (
    r"used to|previous(?:ly)?|former(?:ly)?|original(?:ly)?|initial(?:ly)?|at first|back then|at the time|earlier"
    r"|before|ago|antes|anterior|avant|auparavant|früher|vorher|damals|prima di|раньше|прежде",
    "以前|之前|原来|当时|曾经|最初|当初|昔|예전|이전|원래",
)
_PAST_TENSE = (
    r"did|was|were|had|fue|era|estaba|était|étais|avait|war|waren|hatte|foi|estava|был[аио]?",
    "了(?!解)|[去吃看说做]过|でした|ました|だった|[었았였했]",
)
_STATE = (
    r"(?:who|what|where|which|how)(?: \w+){0,3}?(?:'s|'re| is| are| am| do| does)|^(?:is|are|am|do|does)"
    r"|(?:quién|cuál|dónde|qué) (?:es|son|está|vivo|vive|trabajo)|(?:qui|quel|quelle|où) (?:est|sont|habite)"
    r"|(?:wer|was|wo|wie|welche\w?) (?:ist|sind|wohne|wohnt|arbeite|arbeitet|heißt)|(?:quem|qual|onde) (?:é|são|moro)"
    r"|(?:chi|qual|dove) (?:è|sono|abito|vivo)|(?:кто|где|как(?:ой|ая|ое|ие)) (?:мо[йяёеи]|наш\w?|я|у меня)",
    "是[谁誰]|是什[么麼]|是多少|在哪|(?:誰|何|どこ)ですか|누구|어디|뭐(?:야|예요)|무엇",
)
_ADVICE = (r"how (?:do|can|should) (?:i|we|you)|do you (?:remember|recall|think)|what are some|best way", "怎么|如何")
_STATE_STRENGTH = 0.5


@functools.cache
def _compiled(words: str, unspaced: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{words})\b|{unspaced}" if unspaced else rf"\b(?:{words})\b")


def _says(pattern: tuple[str, str], query: str) -> bool:
    return bool(_compiled(pattern[0], "" if query.isascii() else pattern[1]).search(query))


def _found(text: str) -> list[Found]:
    """In the order of the text. Where two languages read the same words, the longer reading counts."""
    text = date_tokens.lowered(text)
    found: list[Found] = []
    for stretch in paced(date_tokens.stretches(text)):
        found += date_grammar.read(stretch, text)
    if len(found) < 2:
        return found
    kept: list[Found] = []
    for one in sorted(found, key=lambda one: one.start):
        if not kept or one.start >= kept[-1].end:
            kept.append(one)
        elif one.end - one.start > kept[-1].end - kept[-1].start:
            kept[-1] = one
    return kept


def mentions(text: str) -> list[Mention]:
    """The first distinct times that the text names. They do not depend on when it was said; see `periods`."""
    found = _found(text)
    return list(dict.fromkeys([one.mention for one in found]))[:MENTIONS] if found else []


def without_dates(query: str) -> str:
    """The query with a space in place of each time that it names."""
    found = _found(query)
    starts, ends = [0, *(one.end for one in found)], [*(one.start for one in found), len(query)]
    return " ".join(query[start:end] for start, end in zip(starts, ends, strict=True))


def asks_when(query: str) -> bool:
    return _says(_WHEN, date_tokens.lowered(query).strip())


def asks_for_present(query: str) -> float:
    """1 if the query says that it wants today's state, 0.5 if only its tense does, and otherwise 0."""
    text = date_tokens.lowered(query).strip()
    if _says(_NOW, text):
        # "Where did I live before my current flat?" and "Was I still there in May?" ask about the past.
        past = _says(_PAST_TENSE, text)
        return 0.0 if past and (_says(_EARLIER, text) or mentions(query)) else _STATE_STRENGTH if past else 1.0
    if not _says(_STATE, text) or any(_says(other, text) for other in (_PAST_TENSE, _EARLIER, _ADVICE)):
        return 0.0
    return 0.0 if mentions(query) else _STATE_STRENGTH
