"""Detects credentials by a well-known shape, by their place in a URL or header, or by the name that they are given."""

from __future__ import annotations

import re
from collections.abc import Iterator

from memwarden.model.pacing import paced
from memwarden.policy.secrets import AGE_KEY, API_KEYS, JWT
from memwarden.screens.findings import Match
from memwarden.screens.normalise import BLANK, Reading, fold

_LONG_RUN = b"x" * 16
_REREAD_CHARS = 400  # a longer value is not searched for further names, which would take quadratic time
_SHAPED = re.compile(
    rf"(?<![0-9A-Za-z])(?:(?P<private_key>{AGE_KEY.in_text})|(?<![_-])(?P<jwt>{JWT.in_text})"
    rf"|(?P<api_key>{'|'.join(shape.in_text for shape in API_KEYS)}))",
    re.ASCII,
)
# A block that was cut short has no last line, so the body is read for as long as it looks like one.
_KEY_LABEL = r"[A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)? ?-{4,5}"
_PRIVATE_KEY = re.compile(
    rf"-{{4,5}} ?BEGIN {_KEY_LABEL}(?:(?P<whole>(?:[^-]|-(?!---))*+)-{{4,5}} ?END {_KEY_LABEL}"
    r"|(?:(?:\s|\\[nr])*+(?:(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]{0,100}+|[0-9A-Za-z+/=]{16,}+))++"
    r"(?:(?:\r?\n|\\n)[0-9A-Za-z+/=]++(?![^\r\n]))?)"
    r"|Private-Lines: \d{1,3}(?:\s++[0-9A-Za-z+/=]{16,}+)++"
)
_KEY_BODY = re.compile(r"[0-9A-Za-z+/]{16}")
_IN_URL = re.compile(
    r"://(?:[^\s:/@\0]{0,200}+:(?!\d{1,5}[/?#])(?P<password>[^\s/\0]{1,400})|(?P<token>[\w-]{20,400}+))@(?=[\w\[])"
)
_IN_QUERY = re.compile(
    r"(?i)[?&#](?:amp;)?(?:key|sig|signature|code|auth|pass|jwt|sid|session(?:_?id)?"
    r"|x-(?:amz|goog)-(?:signature|credential))"
    r"=([\w%+/=.~-]{12,}+)"
)
_HEADER = re.compile(
    r"(?i)\b(?:(?P<header>authorization[\"']?\s?[:=]\s?[\"']?(?:(?:bearer|basic|token|bot|apikey|negotiate) )?)"
    r"|bearer |(?P<basic>basic ))(?P<value>[\w.~+/-]{8,}+={0,2})"
)
_COOKIE = re.compile(r"(?i)\bcookie: ?((?:[\w.-]{1,80}+=[^\s;\0]++(?:; ?(?=[\w.-]{1,80}+=))?)++)")
_CURL_USER = re.compile(r"\s(?:-u|--user)[ =][\"']?[^\s:\0]{1,100}+:([^\s\"'\0]++)")

_PASSWORD = fold(
    r"pass(?:word(?<!(?<![a-z0-9])1password)|wd|wort|phrase|code)"  # 1Password is a product
    r"|(?<![a-z])(?:pwd|pw|pin(?: code| number)?)|(?<=[a-z]_)pass|kennwort|wachtwoord"
    r"|mot de passe|contraseña|(?<![a-z])senha|(?<![a-z])hasło|lösenord|пароль|密码|密碼|パスワード|비밀번호"
)
_TOKEN = (
    r"secret(?:[ _-]?key(?:_base)?)?|token|credentials?|session_?id"
    r"|(?:api|access|account|private|auth|app|master|signing|encryption|license|subscription|client)[ _-]?key"
)
_NAMED = re.compile(
    r"(?=[aceklmpstw]|[^ -~]|haslo|napo)"  # how a name begins; it spares most characters the rest
    rf"(?:(?P<password>{_PASSWORD})|{_TOKEN})(?![a-z0-9])(?:"
    r"(?:\\?[\"'`]\]?|\*\*)?[ \t]{0,40}+(?P<sign>=>|:=|=(?!=)|:(?!:))(?:\*\*(?= ))?"
    r"(?:[ \t]*+\r?\n[ \t]*+(?=\S{1,400}+(?<!:)[ \t\r]*+(?:\n|\Z)))?"
    r"|(?: (?:for|to|of|on|at)(?: [^\s\0]{1,40}+){1,4}?)?"
    r" (?:is|was|ist|lautet|est|es|e|(?:(?:is|was|has been) )?(?:changed|reset|set|updated) to)(?: now| still)?:?(?= )"
    r"|(?P<bare>(?: to)?(?= )|(?<![ -~])[是はは은는为])|(?P<element>>)"
    r")[ \t]*+"
)
# An unquoted value ends at a space, or where it gives way to the next one in a connection string or in markup.
_VALUE = re.compile(
    r"\\?(?P<quote>[\"'`])(?P<quoted>(?:(?!\\?(?P=quote))[^\n\0]){1,400}+)\\?(?P=quote)"
    r"|[\"'`]?(?P<word>(?:(?![&;,][\w .-]{1,30}=|</|[\"'],)[^\s\0])++)"
)
_QUERY_VALUE = re.compile(r"[^\s\0&#\"'<>)]*+")
_QUERY_NAME = re.compile(r"[?&][\w.-]*+=$")
_PASSPHRASE = re.compile(r"[A-Za-z]{2,20}+(?: [a-z]{2,20}+){1,7}+(?=[ \t\r]*+(?:\n|\Z))")
# An ASCII text names no secret without one of these. Each begins with one letter, which the engine finds fastest.
_S_CUE = re.compile(r"s(?:(?<=pass)|e(?:cret|ssion|nha|na(?<=contrasena)|nord(?<=losenord))|lo(?<=haslo))")
_K_CUE = re.compile(r"ke(?:y|n(?<=token)|nnwort)")
_P_CUE = re.compile(r'p(?:w|in[ :="])')
_PLACEHOLDER = re.compile(
    r"(?i)^(?:\$(?:[{(]|(?-i:[A-Z_][A-Z0-9_]*|[a-z_]+)$)"
    r"|%\(?\w*[%)]|%s\b|<(?:.*>|[a-z_-]+)$|\{|\[.*\]$|(?:env|file|vault|kms|arn|ref):"
    r"|(?:your|my|the|some|insert|enter|replace|example|dummy|fake|sample)[ _-][a-z _-]*$|\W*$)"
    r"|x{4}|\*{3}|\.{3}|•|example|placeholder|redacted|change_?me|[_-]here$"
)
# Code that fetches a secret is not one.
_CODE = re.compile(
    r"\(?[A-Za-z_][A-Za-z_.]{2,80}(?:[(\[][\w.,:=\"'()\[\]\\-]*$|\.[A-Za-z_]+$)"
    r"|[A-Za-z]+(?:_[A-Za-z]+)+$|\w+://|[~.]{0,2}/[\w.-]+/"
    r"|(?i:[a-z]*(?:password|secret|token|key|credentials))$"
)
_WORD = re.compile(r"(?:[A-Z]?[a-z]++|[A-Z]++|[^ -~]++)(?:[-'/](?:[A-Z]?[a-z]++|[A-Z]++))*+")
_MEASURE = re.compile(
    r"(?i)\d{1,3}(?:[-+,.]\d{1,3})*(?:\+|%|-?[a-z]{1,2}|-[a-z]+)?"
    r"|(?:sha|aes|rsa|base|utf|argon|oauth|pbkdf|md)-?\d+\w{0,2}"
)
# What is said about a password, rather than being one.
_REMARK = re.compile(
    r"(?i)none|null|nil|true|false|yes|no|not|off|on|str|string|text|int|bool|bytes|varchar|any|optional|hidden|empty"
    r"|blank|unset|unknown|(?:in)?valid|incorrect|wrong|reset|forgotten|same|set|tbd|todo|n/a|pass|passwd|pwd|value"
    r"|weak|strong|long|short|old|new|good|bad|fine|okay|right|safe|(?:in)?secure|secret|private|public|mine|yours"
    r"|easy|hard|simple|complex|random|unique|lost|gone|stolen|here|there|below|above|mandatory|necessary|temporary"
    r"|the|an|is|are|be|in|of|to|for|at|as|and|or|it|that|this|what|must|should|see|ask|use|from|with|too|characters"
    r"|[a-z-]{3,}(?:ed|ing|ly|[ai]ble|ive|ful|less|ous|ent|ant)"
)
_END_OF_LINE = re.compile(r"[ \t\r]*+(?:\n|\Z)|[&;,<\"']")
_NAME_OF_ONE = re.compile(r"(?i)pass|pwd|[a-z_]{0,40}(?:password|secret|token|key)")
_PIN = re.compile(r"\d{4,8}")
# What stands near such a name in a developer's note: a file, a link, a version, a date or a ticket.
_REFERENCE = re.compile(
    r"[\w./-]{1,200}\.(?:md|txt|json|ya?ml|toml|ini|env|enc|pem|py|[jt]sx?|go|rs|rb|java|html|sql|sh)(?::\d+)?"
    r"|\[?[\w -]{0,80}\]\(\S*|v?\d{1,4}(?:\.\d{1,4}){1,3}|\d{4}-\d\d-\d\d(?:T[\d:.Z+-]*)?"
)
_TICKET = re.compile(r"\(?(?:[A-Z]{2,10}-|#)\d{1,6}")
# Words and small numbers, joined as names in a program are. Random characters seldom have a vowel in every part.
_PART = r"(?:(?=[a-z]{0,5}[aeiouy])[a-z]{2,20}+|(?=[A-Z]{0,5}[AEIOUY])[A-Z]{2,20}+|v?\d{1,4}+|[a-z]{1,3}+)"
_IDENTIFIER = re.compile(
    rf"(?=.*[A-Za-z]{{4}})(?:-{{0,2}}{_PART}(?:[-_./:]{_PART})++"
    r"|[A-Za-z][a-z]{1,20}+(?:(?=[A-Za-z]{0,3}[aeiouyAEIOU])[A-Z][a-z]{2,20}+|Id)++)"
)
_UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# These name other things too, unless the word before them says that they open something.
_HAS_OTHER_SENSES = re.compile(r"(?:token|secret(?![ _-]?key)|credential|session)")
_OPENS_SOMETHING = re.compile(
    r"(?:api|access|auth|bearer|refresh|bot|client|jwt|webhook|signing|admin|app|deploy|shared|vault)[ _-]?$"
)
_NAME_CELL = re.compile(rf"(?:(?P<password>{_PASSWORD})|{_TOKEN})s?(?: \([^()]{{0,40}}\))?$")
_CELL = re.compile(r"(?:\\\||[^|\n])++")
_ROW = re.compile(r"(?m)^[^|\n]*+\|.*")
_RULER = re.compile(r"[ \t\r|:]*+-[ \t\r|:-]*+")
_MARKUP = " \t\r`*\"'"


def _is_random(value: str, shortest: int) -> bool:
    """Whether the value is long enough, and is neither a word nor a name in a program."""
    if len(value) < shortest or _PLACEHOLDER.search(value) or _CODE.match(value) or _MEASURE.fullmatch(value):
        return False
    return not _WORD.fullmatch(value.rstrip("!")) and " " not in value


def _is_only_a_name(value: str, name: re.Match[str]) -> bool:
    """As that of a design token, a Kubernetes secret or a chat session. `NAME=value` sets a real one."""
    if name[0].endswith("=") or not _HAS_OTHER_SENSES.match(name[0]):
        return False
    if name[0].startswith("session") and _UUID.fullmatch(value):
        return True
    is_qualified = _OPENS_SOMETHING.search(name.string, max(0, name.start() - 10), name.start())
    return not is_qualified and len(value) <= _REREAD_CHARS and _IDENTIFIER.fullmatch(value) is not None


def _is_secret(value: str, name: re.Match[str], whole: bool) -> bool:
    """Whether a named value is a secret. If `whole`, it is quoted or is all that follows, so even a word counts."""
    if _REFERENCE.fullmatch(value) or (name["bare"] is not None and _TICKET.fullmatch(value)):
        return False
    if name["password"] is None:
        if _is_only_a_name(value, name):
            return False
        if name["bare"] is not None:
            return _is_random(value, 20) and any(map(str.isdigit, value))
        return _is_random(value, 8) or (len(value) >= 24 and value.isalpha() and value.isascii())
    if name["password"].startswith("pin"):
        return name["bare"] is None and _PIN.fullmatch(value) is not None
    if name["bare"] is not None:
        return _is_random(value, 6) and any(map(str.isdigit, value))
    if whole and len(value) >= 3:
        return not (_REMARK.fullmatch(value.rstrip("!")) or _PLACEHOLDER.search(value) or _CODE.match(value))
    return _is_random(value, 4)


def _value(plain: str, name: re.Match[str], found: re.Match[str]) -> tuple[int, int, bool]:
    """The span of the value that follows a name, and whether it stands as a whole."""
    if found["quoted"]:
        return *found.span("quoted"), bool(name["sign"] or name["password"])
    start, word = found.start("word"), found["word"]
    assigned = name[0].endswith("=")
    if assigned and _QUERY_NAME.search(plain, max(0, start - 60), start) and (part := _QUERY_VALUE.match(word)):
        word = part[0]
    last = _END_OF_LINE.match(plain, start + len(word)) is not None
    phrase = _PASSPHRASE.match(plain, start) if name["password"] and name["sign"] else None
    if phrase and not any(map(_REMARK.fullmatch, phrase[0].split())):
        return start, phrase.end(), True
    if "\n" not in name[0] and (name["sign"] or name["element"]):
        # A password may end in a sign, but a bracket that nothing opened belongs to the code around it.
        value = word.rstrip(".,;\"'`" if last and word.count(")") <= word.count("(") else ".,;:)]}\"'`?")
        return start, start + len(value), assigned or last
    value = word.rstrip(".,;:)]}\"'`?")
    return start, start + len(value), name[0].endswith(" is ") and value.isalpha() and (last or word.endswith("."))


def _named(reading: Reading) -> Iterator[Match]:
    plain, done = reading.plain, 0
    for name in paced(_NAMED.finditer(reading.lower)):
        if name.start() < done or not (found := _VALUE.match(plain, name.end())):
            continue
        start, end, whole = _value(plain, name, found)
        if _is_secret(plain[start:end], name, whole):
            done = end
            yield "password" if name["password"] else "token", start, end
        if len(found[0]) > _REREAD_CHARS:
            done = found.end()


def _is_secret_cell(value: str, name: re.Match[str]) -> bool:
    """Tables also describe fields, so a word is not enough here."""
    if (name["password"] or "").startswith("pin"):  # a table of pins is as likely to be about a circuit board
        return False
    if BLANK in value or _REFERENCE.fullmatch(value) or _TICKET.fullmatch(value):
        return False
    if name["password"] is None and _is_only_a_name(value, name):
        return False
    is_mixed = any(map(str.isdigit, value)) or not value.replace("-", "").replace("_", "").isalpha()
    is_mixed = is_mixed or (len(value) <= _REREAD_CHARS and not _IDENTIFIER.fullmatch(value))
    return is_mixed and any(map(str.isalpha, value)) and _is_random(value, 7 if name["password"] else 12)


def _in_tables(reading: Reading) -> Iterator[Match]:
    """In a Markdown table, the cell after one that names a secret, and the cells under such a heading."""
    headings: dict[int, re.Match[str]] = {}
    above: dict[int, re.Match[str]] = {}
    done = 0
    for row in paced(_ROW.finditer(reading.plain)):
        if row.start() > done + 1:
            headings, above = {}, {}
        done = row.end()
        if _RULER.fullmatch(row[0]):
            headings = above
            continue
        above = {}
        for column, cell in enumerate(_CELL.finditer(reading.plain, row.end() - len(row[0].lstrip()), row.end())):
            value, start = cell[0].strip(_MARKUP), cell.end() - len(cell[0].lstrip(_MARKUP))
            name = above.get(column - 1) or headings.get(column)
            if name and _is_secret_cell(value, name):
                yield "password" if name["password"] else "token", start, start + len(value)
            elif own := _NAME_CELL.search(value[-80:].lower().rstrip(":")):
                above[column] = own


def _headers(plain: str) -> Iterator[Match]:
    for match in paced(_HEADER.finditer(plain)):
        value = match["value"].rstrip(".")
        if match["basic"] and (len(value) % 4 or not value.startswith(tuple("YZabcdeQRSTUVW")) or "-" in value):
            continue
        if _is_random(value, 8 if match["header"] else 16):
            yield "authorization", match.start("value"), match.start("value") + len(value)


def _unspaced(plain: str) -> Iterator[Match]:
    """Find the credentials that need a long run of characters without a space."""
    for match in paced(_SHAPED.finditer(plain)):
        if len(set(match[0][-16:])) > 3:  # not a row of x or 0
            yield str(match.lastgroup), *match.span()
    if "PRIVATE KEY" in plain or "Private-Lines" in plain:
        for match in paced(_PRIVATE_KEY.finditer(plain)):
            if _KEY_BODY.search(match[0]):
                yield "private_key", *match.span()
    for match in paced(_IN_QUERY.finditer(plain)):
        if _is_random(match[1], 12):
            yield "url_credential", *match.span(1)
    for match in paced(_COOKIE.finditer(plain)):
        if _is_random(max(match[1].split(), key=len).partition("=")[2], 16):
            yield "authorization", *match.span(1)


def _logins(pattern: re.Pattern[str], plain: str) -> Iterator[Match]:
    for match in paced(pattern.finditer(plain)):
        group = match.lastindex or 0
        value = match[group]
        if not (_PLACEHOLDER.search(value) or _NAME_OF_ONE.fullmatch(value)):
            yield "url_credential", *match.span(group)


def find(reading: Reading) -> list[Match]:
    plain, lower = reading.plain, reading.lower
    found: list[Match] = []
    if _LONG_RUN in reading.shape:
        found += _unspaced(plain)
    if "@" in plain:
        found += _logins(_IN_URL, plain)
    if "curl " in plain:
        found += _logins(_CURL_USER, plain)
    if "authorization" in lower or "bearer " in lower or "basic " in lower:
        found += _headers(plain)
    has_cue = _S_CUE.search(lower) or _K_CUE.search(lower) or _P_CUE.search(lower)
    if has_cue or "credential" in lower or "wachtwoord" in lower or not lower.isascii():
        spans = {match[1:] for match in found}
        named = [*_named(reading), *(_in_tables(reading) if "|" in plain else ())]
        found += [match for match in named if match[1:] not in spans]
    return found
