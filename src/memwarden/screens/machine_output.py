"""Text that is, as a whole, a machine's output: logs, stack traces, heartbeats, system prompts and tool calls."""

from __future__ import annotations

import re
from collections import Counter

from memwarden.screens.findings import Match
from memwarden.screens.normalise import Reading

_HEAD_CHARS = 400  # of a line or a text; what it is shows by then
_MACHINE_SHARE = 0.7
_FEW_LINES = 3

_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?: ?(?:Z|UTC|[+-]\d\d:?\d\d))?"
_STAMP = rf"\[?(?:\d{{4}}[-/]\d\d[-/]\d\d[T ]|[A-Z][a-z]{{2}} {{1,2}}\d\d? )?{_TIME}\]?"
_LEVEL = r"(?:TRACE|DEBUG|INFO|NOTICE|WARN(?:ING)?|ERROR|ERR|SEVERE|CRITICAL|FATAL|LOG)"
_ANY_CASE_LEVEL = rf"(?i:{_LEVEL})"
_LINE = re.compile(
    r"(?:\[[\d;]{1,12}m)?(?:"
    rf"(?P<log>{_STAMP}(?:.{{0,60}}?(?:\b{_LEVEL}\b|\[{_ANY_CASE_LEVEL} *\])| {_ANY_CASE_LEVEL}:"
    r"| \S+ (?:[\w./-]+\[\d+\]|kernel):)"
    rf"|\[?{_LEVEL}\]?[ :|-]+{_STAMP}|\[{_LEVEL} ?\]|{_LEVEL}:[\w.]+:\S|[IWEF]\d{{4}} {_TIME}|\[ *\d+\.\d{{6}}\] "
    rf"|(?:\w+=\S+ |\w+=\"[^\"]*\" ){{0,4}}(?:level|lvl)={_ANY_CASE_LEVEL} "
    rf"|\{{.*\"(?:level|severity|levelname)\": ?\"{_ANY_CASE_LEVEL}\"|npm (?:ERR!|WARN) "
    r"|(?:\S+ \S+ \S+ \[[^\]]+\] |INFO: +\S+ - )\"[A-Z]+ \S+ HTTP/)"
    r"|(?P<stack_trace>Traceback \(most recent call last\):|File \"[^\"]+\", line \d+|Exception in thread \""
    r"|at (?:async |new )?(?:[\w$.<>/`\[\]]+ ?\(.*\)(?: in .*)?|\S+:\d+:\d+)$|Caused by: [\w$]+\.[\w$.]+"
    r"|\.\.\. \d+ (?:more|common frames omitted)$|goroutine \d+ \[|\S+\.go:\d+(?: \+0x\w+)?$|#\d+ +0x[0-9a-f]+ "
    r"|thread '[^']*' panicked at|(?:from )?\S+\.rb:\d+:in |During handling of the above|The above exception was)"
    # People write lines like these too, so they count only among others.
    rf"|(?P<among_log>{_LEVEL}\b|{_STAMP} (?![A-Z][\w ]{{0,30}}:)(?=.*[=/_\[])|[A-Z]{{3,7}} /\S* .*\b[1-5]\d\d\b)"
    r"|(?P<among_stack_trace>(?:Uncaught )?[\w.$]*(?:Error|Exception)(?::|$)|panic: |[\w./*()]+\(.*\)$|[~^]+$))"
)
_BEAT = r"(?:heart[ _-]?beat|keep[ _-]?alive|health[ _-]?check|healthz|liveness(?: probe)?|ping|pong)"
_STATE = r"(?:ok|ack|alive|healthy|passed|received|sent|success|check|ping|pong|from [\w.-]+|at|\w+=\S+|\d[\w:.+-]*)"
_HEARTBEAT = re.compile(
    rf"\W{{0,3}}(?:\d[\d:.tz +-]{{4,32}}\W{{0,3}})?(?:{_BEAT}(?:[\W_]{{1,4}}(?>{_STATE})){{0,8}}|no_reply)\W{{0,3}}$"
    rf"|.{{0,200}}\breply (?:with )?heartbeat_ok\b|\{{.{{0,200}}\"(?:type|event|op|method)\": ?\"{_BEAT}\""
    r"|\d+ bytes from \S+.{0,60} icmp_seq=",
    re.DOTALL,
)
_PROGRAM = r"(?:assistant|chatbot|bot|ai|llm|language model|digital companion)"
_SYSTEM_PROMPT = re.compile(
    r"(?:<\|im_start\|>system|<\|system\|>|<<sys>>|<system(?:[_-]\w{1,12})?>|\[system(?: prompt| message)?\]"
    r"|(?:#{1,3} )?system (?:prompt|message|instructions) ?[:\n]|\{\s*\"role\": ?\"system\""
    r"|(?:(?:#{1,3} )?system:?\s+|<\w{1,30}>\s*)?you are (?:[\w-]{1,30}(?: [\w-]{1,30})?, )?(?:an?|the) "
    rf"(?:(?:[\w'-]{{1,30}},? ){{0,7}}{_PROGRAM}(?=[.,;\n]|$| (?:that|who|which|for|with|at|in|named|\w+ing|\w+ed)\b)"
    r"|(?:helpful|ai|autonomous|virtual) (?:[\w-]{1,30} ){0,3}agent\b"
    r"|(?s:.{0,300})(?:\byour (?:task|job|role|goal) is\b|\bthe user\b"
    r"|[.\n] ?(?:always|never|only) (?:answer|re[sp]))))"
)
_TOOL_OUTPUT = re.compile(
    r"\[?\s*\{(?s:.{0,200})(?:\"(?:tool_calls|function_call|jsonrpc)\": ?[\[{\"]|\"type\": ?\"(?:tool_use|function)\""
    r"|\"(?:name|tool)\": ?\"[\w.-]+\",\s*\"(?:arguments|args|parameters)\":)"
    r"|\{(?:\s*\"(?:status|ok|success|code|result|error|message|time|timestamp)\": ?"
    r"(?:true|false|null|\d+|\"(?:ok|success|done|none|\d[^\"]{0,40}|)\"),?){1,8}\s*\}$"
    r"|<(?:tool_call|tool_use|function_calls?)>|action: [\w.-]+\s+action input:"
    r"|\[?(?:calling|invoking|running|executing) (?:tool|function):? [`'\"]?\w+(?:[`'\"(\]]|_\w+|\.\.\.|$)"
    r"|\[?tool(?: call)?(?: [\w.`'-]+)? (?:ran|executed|completed|finished|returned)"
    r" (?:successfully|without (?:output|errors)|with no output|no output)\W{0,3}$"
    r"|(?:process|command) (?:exited|finished|completed) with (?:exit )?(?:code|status) \d+\W{0,3}$"
)
_WHOLE = {"heartbeat": _HEARTBEAT, "system_prompt": _SYSTEM_PROMPT, "tool_output": _TOOL_OUTPUT}
_FIRST_LETTERS = frozenset("<[{#(*0123456789")
_FIRST_WORDS = ("you are", "system", "action:", "calling", "invoking", "running", "executing", "tool", "process")
_FIRST_WORDS_OF_BEATS = ("command", "heart", "keep", "health", "liveness", "ping", "pong", "no_reply")
_OPENINGS = _FIRST_WORDS + _FIRST_WORDS_OF_BEATS


def _by_lines(plain: str) -> str | None:
    chars: Counter[str] = Counter()
    lines: Counter[str] = Counter()
    last = "prose"
    for line in plain.splitlines():
        if not (bare := line.strip()) or bare.startswith("```"):
            continue
        match = _LINE.match(bare[:_HEAD_CHARS])
        kind = str(match.lastgroup) if match else "prose"
        if kind == "prose" and last != "prose" and line[0] in " \t":  # the source line under a frame, and the like
            kind = "among_" + last.removeprefix("among_")
        chars[kind] += len(bare)
        lines[kind] += 1
        last = kind
    machine_lines = lines.total() - lines["prose"]
    sure = lines["log"] or lines["stack_trace"]
    if machine_lines < _FEW_LINES and (lines["prose"] or not sure):
        return None
    if not (sure or lines["among_log"] >= _FEW_LINES) or chars["prose"] > (1 - _MACHINE_SHARE) * chars.total():
        return None
    return "stack_trace" if lines["stack_trace"] > lines["log"] else "log"


def _kind(reading: Reading) -> str | None:
    head = reading.lower.strip()[:_HEAD_CHARS]
    if head[:1] in _FIRST_LETTERS or head.startswith(_OPENINGS) or "heartbeat_ok" in head:
        for kind, pattern in _WHOLE.items():
            if pattern.match(head):
                return kind
    plain = reading.plain
    return _by_lines(plain) if "\n" in plain or _LINE.match(plain.strip()[:_HEAD_CHARS]) else None


def find(reading: Reading) -> list[Match]:
    kind = _kind(reading)
    return [(kind, 0, len(reading.plain))] if kind else []
