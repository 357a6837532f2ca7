"""Finds the question in a prompt, and the title of a note."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from memwarden.model.patterns import later
from memwarden.retrieval import keywords

_ORDINARY_SENTENCES = 4
_ORDINARY_CHARS = 400  # a prompt up to this long is all question, however it is punctuated
_LONGEST_ORDINARY_CHARS = 1_200
_SENTENCE_CHARS = 400
_EDGE_SENTENCES = 3  # a question may be followed by thanks, or follow a greeting
_TITLE_CHARS = 200

_TAG = later(r"<(/?)([A-Za-z][\w:-]{0,60})(?:\s[^<>]{0,400})?>")
_QUESTION_TAG = later(r"(?:user[-_]?)?(?:query|question|request|prompt|message|input)|task|user", re.IGNORECASE)
_CLIENT_TAG = later(r".*[-_].*|context|metadata|system|memories|memory|attachments?|instructions", re.IGNORECASE)
_FENCED_JSON = later(r"^(?:[^\n]{1,100}:[ \t]*\n)?```(?:json)?[ \t]*\n\s{0,20}[{\[][^`]*```", re.MULTILINE)
_BARE_JSON = later(r'^(?:[^\n{]{1,100}:\s{1,3})?\{\s{0,20}"(?:[^{}]|\{[^{}]*\})*\}[ \t]*$', re.MULTILINE)
_METADATA = later(r'metadata|untrusted|"(?:sender|chat|channel|message|conversation)\w{0,12}"', re.IGNORECASE)
_CHANNELS = "telegram|whatsapp|slack|discord|signal|imessage|teams|matrix|feishu|wechat|webchat|sms|irc"
_IN_HEADER = rf"\d:\d\d|\d{{4}}-\d\d-\d\d[T ]\d|\b(?:{_CHANNELS})\b|\b(?:\w*id|from|sender|channel|attached|user) ?[:=]"
_HEADER = rf"\[(?=[^\]\n]{{0,200}}?(?:{_IN_HEADER}))[^\]\n]{{1,300}}\](?!\()"
_SENDER = r"(?:[^\s:?]{1,40}(?: [^\s:?]{1,40}){0,2}: |<[^<>\n]{1,40}> )"
_LEADING_HEADERS = later(rf"\A(?:{_HEADER}:?\s*){{1,8}}{_SENDER}?", re.IGNORECASE)
_HEADER_LINE = later(rf"^(?:System: {_HEADER}.*|{_HEADER}[ \t]*)$", re.IGNORECASE | re.MULTILINE)
_REQUEST_LABEL = later(r"^\[?(?:current|latest) (?:user )?(?:request|message)\b[^\n:\]]{0,30}[:\]]", re.I | re.M)

_SENTENCE_END = later(r"(?<=[.!?؟])(?<!\b[A-Z][a-z]\.)(?<!\b[A-Za-z]\.)(?<!Mrs\.)\s+|(?<=[。！？])\s*|\n\s*")
_QUESTION_MARK = later(r"[?？؟][\s\"'”)!]{0,4}$")
_REQUEST = later(
    r"(?:(?:anyway|so|also|now|ok|okay|and|but|btw|by the way|please)\W{1,3}){0,3}"
    r"(?:(?:who|what|when|where|which|why|how)(?:'s| \w+)|(?:can|could|would|do|did) (?:you|i|we)"
    r"|(?:tell|remind|help|give|show) me|recommend|suggest|summari[sz]e|explain|please|i (?:need|want|wonder))\b"
    r"|请|請|帮我|告诉我",
    re.IGNORECASE,
)
_CHANGE_OF_TOPIC = later(r"(?:anyway|by the way|btw|unrelated|separately|on another note)\b", re.IGNORECASE)
_REFERS_BACK = later(r"\b(?:it|this|that|these|those|they|them|he|she|him|her|one|any|above|below)\b", re.I)
_NO_TOPIC = frozenset(
    keywords.query_terms(
        """hi hello hey thanks please help think thoughts ideas advice suggest suggestions recommend explain tell know
        need want try next now going wrong happening missing mean make sense right ok okay brief short"""
    )
)
_NOTE_FILE = later(r"([^/\\:]+)\.(?:md|markdown|mdx|txt|pdf)$", re.IGNORECASE)


def _without_tags(text: str) -> str:
    """The text outside a client's own elements, or inside the one that it marks as the user's."""
    opened: dict[str, re.Match[str]] = {}
    blocks: list[tuple[int, int]] = []
    asked = (0, "")
    for tag in _TAG.finditer(text):
        name = tag[2]
        if not tag[1]:
            opened.setdefault(name, tag)
        elif opening := opened.pop(name, None):
            # An element in the middle of a line is what the question is about.
            apart = (
                text[opening.start() - 1 : opening.start()] in ("", "\n", ">")
                or text[tag.end() : tag.end() + 1] in "\n"
            )
            if apart and _QUESTION_TAG.fullmatch(name):
                asked = (opening.start(), text[opening.end() : tag.start()])
            elif apart and _CLIENT_TAG.fullmatch(name):
                blocks.append((opening.start(), tag.end()))
    if asked[1].strip() and not any(start < asked[0] < end for start, end in blocks):
        return asked[1]
    kept, done = [], 0
    for start, end in sorted(blocks):
        kept.append(text[done:start])
        done = max(done, end)
    return "\n".join([*kept, text[done:]])


def _without_envelope(text: str) -> str:
    if "</" in text:
        text = _without_tags(text)
    if "{" in text:
        for block in (_FENCED_JSON, _BARE_JSON):
            text = block.sub(lambda match: "" if _METADATA.search(match[0]) else match[0], text)
    if ":" in text or "]" in text:
        text = _REQUEST_LABEL.split(text)[-1]
    if "[" in text:
        text = _LEADING_HEADERS.sub("", _HEADER_LINE.sub("", text).lstrip())
    return text.strip()


def _asks(sentence: str) -> bool:
    return bool(_QUESTION_MARK.search(sentence[-5:]) or _REQUEST.match(sentence))


def _question_at_end(sentences: list[str]) -> list[str]:
    edge = range(len(sentences) - 1, max(len(sentences) - 1 - _EDGE_SENTENCES, 0), -1)
    last = next((index for index in edge if _asks(sentences[index])), None)
    if last is None:
        return []
    first = last
    while last - first < _EDGE_SENTENCES - 1 and first and _asks(sentences[first - 1]):
        first -= 1
    asked = " ".join(sentences[first : last + 1])
    if _REFERS_BACK.search(asked) and not _CHANGE_OF_TOPIC.match(asked):  # "Can you fix it?" says too little
        return [*sentences[: min(first, 1)], *sentences[max(first - 2, 1) :]]
    return sentences[first:]


def _question_at_start(sentences: list[str]) -> list[str]:
    asking = [index for index, sentence in enumerate(sentences[:_EDGE_SENTENCES]) if _asks(sentence)]
    if not asking:
        return []
    return sentences[: asking[-1] + (3 if _REFERS_BACK.search(sentences[asking[-1]]) else 1)]


def focus(query: str) -> str:
    """The part of a prompt that is the question. A long prompt stays whole if neither end asks about a topic."""
    lines = query.replace("\r\n", "\n")
    text = _without_envelope(lines)
    if not text or text == lines.strip():
        text = query
    if len(text) <= _ORDINARY_CHARS:
        return text
    sentences = [sentence for part in _SENTENCE_END.split(text) if (sentence := part.strip())]
    if len(sentences) <= _ORDINARY_SENTENCES and len(text) <= _LONGEST_ORDINARY_CHARS:
        return text
    start, end = _question_at_start(sentences[:-1]), _question_at_end(sentences)
    parts = [one[:_SENTENCE_CHARS] for one in start] + [one[-_SENTENCE_CHARS:] for one in end]
    question = " ".join(dict.fromkeys(parts))
    return text if _NO_TOPIC.issuperset(keywords.query_terms(question)) else question  # "What should I do?"


def index_title(metadata: Mapping[str, Any], source: str | None) -> str:
    """The title of the note or document that an entry is part of: the one that it states, or else its file's name."""
    for name in ("title", "Title"):  # a PDF spells it with a capital
        if isinstance(title := metadata.get(name), str) and title.strip():
            return title.strip()[:_TITLE_CHARS]
    named = _NOTE_FILE.search(source[-_TITLE_CHARS:]) if source else None
    return named[1] if named else ""
