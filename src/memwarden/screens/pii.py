"""Personal data that has a shape: addresses, and numbers that pass their own check or that the text names."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from types import ModuleType

from memwarden.model.pacing import give_way, paced
from memwarden.screens.findings import Match
from memwarden.screens.normalise import Reading, fold

_CONTEXT_CHARS = 60

_EMAIL = re.compile(
    r"(?<![\w.%+-])[.%+-]{0,8}+(?P<address>\w[\w.%+-]{0,63}(?:'[\w.+-]{1,40})?(?:@|%40| ?[\[(]at[\])] ?)"
    r"(?:[^\W_][\w-]{0,62}+(?:\.| ?[\[(]dot[\])] ?)){1,8}"
    r"(?P<last>xn--[0-9a-z]++|[a-z]{2,24}+|[^\W\d_]{2,8}+\b))(?![0-9])"
)
_FILE_ENDINGS = frozenset({"png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "json", "service"})
_LOGIN = re.compile(r"://[^\s/]{0,60}$")

_IPV4 = re.compile(r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?!\w|\.\d)", re.ASCII)
_IPV6 = re.compile(
    r"(?<![\w.])(?:[0-9a-f]{0,4}:){2,7}(?:\d{1,3}(?:\.\d{1,3}){3}|[0-9a-f]{1,4}|(?<=::))(?![\w])", re.ASCII
)
_VERSION = re.compile(r"(?:\b(?:version|ver|v|release|build|section|firmware)[.:]? ?|[=<>~]=|[a-z]/(?<!//))$")

# A number does not begin or end inside a word, a decimal or a longer identifier.
_START = r"(?<![0-9a-z_+])(?<!\d[.-])(?<![0-9a-f]{4}-)"
_END = r"(?![0-9a-z_]|[.-]\d)"

_MANY_DIGITS = re.compile(r"\d(?:(?:[ .()-]{0,2}\d){5}|[a-z]\d|\d{3}[a-z])")
_IBAN = re.compile(r"(?<![0-9a-z])(?=([a-z]{2}\d\d(?:[ -]?[0-9a-z]){11,30}+))")
_CARD = re.compile(
    rf"{_START}(?=(\d{{12,19}}+|\d{{4}}([ .-])(?:\d{{6}}\2\d{{4,5}}|\d{{4}}\2\d{{4}}(?:\2\d{{1,4}})?))"
    rf"{_END}(\2\d{{3}}{_END})?)"
)
_ISSUED = re.compile(
    r"4\d{12}(?:\d{3}){0,2}|(?:5[0-8]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|(?:35|6\d)\d{14,17}|(?:2131|1800)\d{11}"
)
_CARD_WORDS = re.compile(r"card|\b(?:cc|ccn|pan|visa|amex|maestro|credit|debit|carte|tarjeta|cartao|carta)\b|karte")
_SSN = re.compile(rf"{_START}\d{{3}}([ .-]?)\d\d\1\d{{4}}{_END}")
_SSN_WORDS = re.compile(r"(?<![a-z])(?:ssn|ss#|social[ _]security)")

# The python-stdnum module that checks it, its shape, and the words that must be near, unless the shape is enough.
_NATIONAL_IDS = (
    ("br.cpf", r"\d{3}\.\d{3}\.\d{3}-\d\d", ""),
    ("br.cpf", r"\d{11}", "cpf"),
    ("be.nn", r"\d\d\.?\d\d\.?\d\d-?\d{3}\.?\d\d", "rijksregister|registre national"),
    ("ca.sin", r"\d{3}[ -]?\d{3}[ -]?\d{3}", r"sin\b|social insurance"),
    ("ch.ssn", r"756\.\d{4}\.\d{4}\.\d\d", ""),
    ("cn.ric", r"[1-8]\d{5}(?:19|20)\d{9}[\dx]", ""),
    ("de.idnr", r"\d\d ?\d{3} ?\d{3} ?\d{3}", "steuer|idnr"),
    ("es.dni", r"\d{8}-?[a-z]", r"dni|nif\b"),
    ("es.nie", r"[xyz]-?\d{7}-?[a-z]", ""),
    ("fi.hetu", r"\d{6}[-+a]\d{3}[0-9a-y]", "hetu|henkilotunnus"),
    ("fr.nir", r"[12] ?\d\d ?\d\d ?\d[\dab] ?\d{3} ?\d{3} ?\d\d", r"nir\b|insee|secu"),
    ("gb.nhs", r"\d{3}[ -]?\d{3}[ -]?\d{4}", "nhs"),
    ("in_.aadhaar", r"\d{4}[ -]?\d{4}[ -]?\d{4}", "aadhaa?r"),
    ("in_.pan", r"[a-z]{5}\d{4}[a-z]", r"pan\b"),
    ("it.codicefiscale", r"[a-z]{6}\d\d[a-z]\d\d[a-z]\d{3}[a-z]", ""),
    ("kr.rrn", r"\d{6}-[1-8]\d{6}", ""),
    ("mx.curp", r"[a-z]{4}\d{6}[hm][a-z]{5}[0-9a-z]\d", ""),
    ("nl.bsn", r"\d{4}\.?\d\d\.?\d{3}", "bsn|burgerservice"),
    ("no.fodselsnummer", r"\d{6} ?\d{5}", "fodselsn"),
    ("pl.pesel", r"\d{11}", "pesel"),
    ("se.personnummer", r"(?:\d\d)?\d{6}[-+]?\d{4}", "personnummer"),
    ("us.itin", r"9\d\d-\d\d-\d{4}", ""),
    ("za.idnr", r"\d{13}", r"id\b|identity"),
)
# These have no check digit: a British National Insurance number, and whatever the text calls an identity document.
_UNCHECKED_ID = re.compile(
    rf"{_START}([a-ceghj-pr-tw-z]{{2}}( ?)\d\d\2\d\d\2\d\d\2[a-d]){_END}"
    r"|\b(?:passport|driv(?:er'?s?|ing)[ _]licen[cs]e|(?:national|tax|state)[ _]id|identity[ _]card)"
    r"(?:[ _](?:number|no\.?|id))?(?: is|:| ?#)? {0,2}((?=[a-z-]{0,4}\d[0-9a-z-]{4})[0-9a-z][0-9a-z-]{5,19}+)(?<!-)"
    rf"{_END}"
)

_PHONE = re.compile(
    rf"{_START}(?<![$/#])(?P<number>(?:\+ ?)?(?:\(\+?\d{{1,4}}\)[ .-]?)?\d{{1,15}}+"
    r"(?:(?:[ .-]?\(\d{1,4}\)[ .-]?|[ .-])\d{1,12}+(?![:/]\d)){0,6}+)"
    r"(?: ?(?:x|ext\.? ?)\d{1,6})?(?![0-9a-z_%]|[,.:-]\d)"
)
_AMERICAN = re.compile(r"(?:(?:00)?1[ .-])?(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[.-]\d{4}")
_TRUNK = re.compile(r"\(?0[1-9]\d{0,3}\)?(?:[ .-]\d{2,8}){1,4}")
_NOT_PHONE = re.compile(
    r"(?:19|20)\d\d([.-])\d\d?\1\d\d?(?: .*)?|\d\d?([.-])\d\d?\2(?:19|20)\d\d(?: .*)?"
    r"|(?:19|20)\d\d[ -](?:19|20)\d\d|\d+\.\d+"
)
_PHONE_WORDS = re.compile(
    fold(
        r"phone|\b(?:tel|mobile?|cell|fax|call(?:s|ed|ing)?|dial|ring|text(?:s|ed)?|sms|whatsapp|messages?|voicemail"
        r"|answering|reach(?:ed)?|contact|hotline|landline|(?:my|his|her|their|our|your) number|handy|móvil"
        r"|celular|portable)\b|telefo|телефон|电话|電話"
        r"|\b(?:desk|office|home|work)(?: number| line)?(?::| on\b)|\d\W{1,2}(?:desk|office|home|work)\b"
    )
)
_OTHER_NUMBER = re.compile(
    r"\b(?:order|invoice|ticket|account|ref|reference|id|case|tracking|serial|code)\b[^\d,.]{0,12}$"
)
_REGIONS = ("GB", "FR", "DE", "NL", "AU")  # where a number is written with a leading 0


def _stdnum(name: str) -> ModuleType:
    return import_module(f"stdnum.{name}")


def _near(words: re.Pattern[str], lower: str, start: int, end: int) -> bool:
    return words.search(lower, max(0, start - _CONTEXT_CHARS), end + _CONTEXT_CHARS // 3) is not None


def _before(words: re.Pattern[str], lower: str, start: int) -> bool:
    return words.search(lower, max(0, start - _CONTEXT_CHARS), start) is not None


def _emails(lower: str) -> Iterator[Match]:
    for match in paced(_EMAIL.finditer(lower)):
        if not (match["last"] in _FILE_ENDINGS or match[0].startswith("git@") or _before(_LOGIN, lower, match.start())):
            yield "email", *match.span("address")


def _addresses(pattern: re.Pattern[str], lower: str) -> Iterator[Match]:
    for match in paced(pattern.finditer(lower)):
        try:
            address = ipaddress.ip_address(match[0])
        except ValueError:
            continue
        # Neither names a machine, and "a::b" or "1::2" is more often code.
        nobody = address.is_loopback or address.is_unspecified or match[0].startswith("255.")
        slight = address.version == 6 and not re.search(r"(?=[a-f]{0,3}\d)[0-9a-f]{4}|\.", match[0])
        if not (nobody or slight or _before(_VERSION, lower, match.start())):
            yield "ip_address", *match.span()


@cache
def _iban_length(country: str) -> int:
    [(_, known)] = _stdnum("numdb").get("iban").info(country)
    return 4 + sum(map(int, re.findall(r"\d+", known.get("bban", ""))))


def _ibans(lower: str) -> Iterator[Match]:
    for match in paced(_IBAN.finditer(lower)):
        length = _iban_length(match[1][:2].upper())
        places = [place for place, char in enumerate(match[1]) if char not in " -"]
        if 4 < length <= len(places):
            end = match.start() + places[length - 1] + 1
            number = lower[match.start() : end]
            if not lower[end : end + 1].isalnum() and _stdnum("iban").is_valid(number, check_country=False):
                yield "iban", match.start(), end


def _cards(lower: str) -> Iterator[Match]:
    for match in paced(_CARD.finditer(lower)):
        for number in {match[1] + (match[3] or ""): None, match[1]: None}:
            digits, end = re.sub(r"\D", "", number), match.start() + len(number)
            likely = _ISSUED.fullmatch(digits) or _near(_CARD_WORDS, lower, match.start(), end)
            if likely and len(set(digits)) > 1 and _stdnum("luhn").is_valid(digits):
                yield "card", match.start(), end
                break


def _ssns(lower: str) -> Iterator[Match]:
    for match in paced(_SSN.finditer(lower)):
        issued = match[1] == "-" and _stdnum("us.ssn").is_valid(match[0])
        if _near(_SSN_WORDS, lower, *match.span()) or (issued and not _before(_PHONE_WORDS, lower, match.start())):
            yield "ssn", *match.span()


@cache
def _id_patterns() -> list[tuple[str, re.Pattern[str], re.Pattern[str] | None]]:
    return [
        (name, re.compile(_START + shape + _END), re.compile(rf"\b(?:{words})") if words else None)
        for name, shape, words in _NATIONAL_IDS
    ]


def _national_ids(lower: str) -> Iterator[Match]:
    for name, shape, words in _id_patterns():
        give_way()
        if words is None or words.search(lower):
            for match in paced(shape.finditer(lower)):
                if (words is None or _near(words, lower, *match.span())) and _stdnum(name).is_valid(match[0]):
                    yield "national_id", *match.span()
    for match in paced(_UNCHECKED_ID.finditer(lower)):
        yield "national_id", *match.span(1 if match[1] else 3)


def _dials(number: str, region: str | None) -> bool:
    import phonenumbers

    try:
        parsed = phonenumbers.parse(number, region)
    except phonenumbers.NumberParseException:
        return False
    return phonenumbers.is_valid_number(parsed) if region else phonenumbers.is_possible_number(parsed)


def _phones(lower: str) -> Iterator[Match]:
    for match in paced(_PHONE.finditer(lower)):
        number = match["number"]
        digits = sum(map(str.isdigit, number))
        if not 7 <= digits <= 15 or _NOT_PHONE.fullmatch(number.lstrip("+")):
            continue
        if not ("+" in number and _dials(number, None)):
            if _before(_OTHER_NUMBER, lower, match.start()):
                continue
            if not (
                _AMERICAN.fullmatch(number)
                or _near(_PHONE_WORDS, lower, *match.span())
                or (digits >= 10 and _TRUNK.fullmatch(number) and any(_dials(number, region) for region in _REGIONS))
            ):
                continue
        yield "phone", *match.span()


def is_possible(text: str) -> bool:
    """False for most prose, and cheaper than a `Reading`: all that `find` finds has a digit, or one of three signs."""
    return not text.isascii() or len(text.encode().translate(None, b"0123456789@])")) < len(text)


def find(reading: Reading) -> list[Match]:
    lower, digits = reading.lower, reading.digits
    detectors = []
    if "@" in lower or "%40" in lower or "at]" in lower or "at)" in lower:
        detectors.append(_emails(lower))
    if digits and ("::" in lower or lower.count(":") >= 7):
        detectors.append(_addresses(_IPV6, lower))
    if digits >= 4 and lower.count(".") >= 3:
        detectors.append(_addresses(_IPV4, lower))
    if digits >= 4 and _MANY_DIGITS.search(lower):
        detectors += _ibans(lower), _cards(lower), _national_ids(lower), _ssns(lower), _phones(lower)
    found: list[Match] = []
    if detectors:
        taken = bytearray(len(lower))  # the surest detector comes first, and keeps its span
        for detector in detectors:
            give_way()
            for kind, start, end in detector:
                if taken.find(1, start, end) < 0:
                    taken[start:end] = b"\1" * (end - start)
                    found.append((kind, start, end))
    return found
