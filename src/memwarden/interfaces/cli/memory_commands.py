"""The agent's handle, from the command line."""

from __future__ import annotations

import json
import sys
from typing import Annotated

from memwarden.interfaces.cli import handles
from memwarden.interfaces.cli.app import (
    Argument,
    Invocation,
    Option,
    Yes,
    app,
    command,
    confirm,
    note,
    shown_name,
)
from memwarden.interfaces.cli.handles import AnySubject, Attributes, Purpose, Roles, Shared, SubjectName
from memwarden.model import limits
from memwarden.model.entry import Entry, Recall
from memwarden.model.enums import Format
from memwarden.model.errors import InvalidInput

Id = Annotated[str, Argument(metavar="ID", help="The entry's id, whole or short.")]
Text = Annotated[str, Argument(help="The text, or - to read it from standard input.")]
Origin = Annotated[str, Option(help="Where the text came from; the policy maps this to trust.")]
Source = Annotated[str | None, Option(help="The document, URL or tool that it came from.")]
ClassId = Annotated[str | None, Option("--class", help="The class; by default the policy's first.")]
Value = Annotated[str | None, Option(help="The value of the claim's attribute.")]
Key = Annotated[str | None, Option(help="An idempotency key: a retry with it stores nothing new.")]
Tags = Annotated[list[str] | None, Option("--tag", help="A tag. Repeatable.")]
Metadata = Annotated[str | None, Option(metavar="JSON", help="A JSON object to keep with the entry.")]
Where = Annotated[str | None, Option(metavar="JSON", help="Only entries that pass these tests.")]
Repeats = Annotated[bool, Option("--repeats", help="Also the entries that recall shows as one hit with it.")]
Ref = Annotated[str | None, Option(help="Your own id for the answer, for `log explain`.")]
AskedAt = Annotated[str | None, Option(help="When it was asked, in RFC 3339, for dates such as last week.")]

_PREVIEW_CHARS = 200


def given_text(text: str) -> str:
    if text != "-":
        return text
    data = sys.stdin.buffer.read(limits.TEXT_BYTES + 8)  # a little more, so that too much is refused and not cut
    try:
        return data.decode("utf-8-sig").removesuffix("\n").removesuffix("\r")
    except UnicodeDecodeError:
        raise InvalidInput(f"text: standard input is not UTF-8, or is over {limits.TEXT_BYTES:,} bytes.") from None


def entry_line(entry: Entry, *, with_subject: bool = False) -> str:
    """Later lines of the text are indented, so that none can pass for another entry."""
    text = "\n    ".join(entry.text.splitlines())
    ended = f"  ended {entry.ended_at.date()}" if entry.ended_at else ""
    subject = shown_name(entry.subject) if isinstance(entry.subject, str) else "(shared)"
    about = f"  {subject}" if with_subject else ""
    return f"{entry.id}  v{entry.version}  {entry.at.date()}  {entry.trust}{ended}{about}  {text}"


def _history_line(entry: Entry) -> str:
    if entry.attribute is None:
        return entry_line(entry)
    end = min(filter(None, (entry.ended_at, entry.valid_until)), default=None)
    period = f"from {(entry.valid_from or entry.at).date()}" + (f" until {end.date()}" if end else "")
    return f"{entry_line(entry)}\n    {entry.attribute} = {json.dumps(entry.value, ensure_ascii=False)}, {period}"


def show_written(call: Invocation, entry: Entry) -> None:
    call.show(entry.to_dict(), entry.id)
    if entry.findings:
        note(f"The screens found: {', '.join(entry.findings)}.")
    if entry.state == "candidate":
        reasons = ", ".join(entry.held_for)
        note(f"It is quarantined for review ({reasons}), and will not be recalled until it is approved.")
    elif entry.state == "tombstoned":
        note("Nothing was stored: this key belongs to a forgotten entry.")


@command(app)
def remember(
    call: Invocation,
    text: Text,
    subject: SubjectName = None,
    shared: Shared = False,
    class_id: ClassId = None,
    origin: Origin = "user",
    source: Source = None,
    conversation: Annotated[str | None, Option(help="The conversation that it was said in.")] = None,
    speaker: Annotated[str | None, Option(help="Who said it.")] = None,
    at: Annotated[str | None, Option(help="When it happened, in RFC 3339.")] = None,
    ttl: Annotated[str | None, Option(help="A lifetime shorter than the class's, such as P30D.")] = None,
    scope: Annotated[list[str] | None, Option(help="A purpose that may recall it. Repeatable.")] = None,
    classification: Annotated[str | None, Option(help="A classification above the class's.")] = None,
    tags: Tags = None,
    metadata: Metadata = None,
    key: Key = None,
    roles: Roles = None,
    purpose: Purpose = None,
    attributes: Attributes = None,
) -> None:
    """Store one entry, and print its id."""
    about, extra = handles.chosen_subject(subject, shared), handles.json_option(metadata, "--metadata")
    with handles.memory(call, roles, purpose, attributes) as memory:
        entry = memory.remember(
            given_text(text),
            subject=about,
            class_id=class_id,
            origin=origin,
            source=source,
            conversation=conversation,
            speaker=speaker,
            at=at,
            ttl=ttl,
            scope=scope or None,
            classification=classification,
            tags=tags or (),
            metadata=extra,
            key=key,
        )
    show_written(call, entry)


@command(app)
def recall(
    call: Invocation,
    query: Annotated[str, Argument(help="What to look for.")],
    subject: SubjectName = None,
    shared: Shared = False,
    any_subject: AnySubject = False,
    limit: Annotated[int, Option(help="The most hits.")] = 10,
    max_tokens: Annotated[int | None, Option(help="The most tokens in the prompt block.")] = None,
    min_trust: Annotated[str | None, Option(help="untrusted, asserted or verified.")] = None,
    valid_at: Annotated[str | None, Option(help="Show the claims that were valid at this RFC 3339 time.")] = None,
    where: Where = None,
    ref: Ref = None,
    asked_at: AskedAt = None,
    form: Annotated[Format, Option("--format", help="The form of the prompt block.")] = Format.ENTRIES,
    diagnose: Annotated[
        bool, Option("--diagnose", help="Also say what the agent sees, what interferes and what is missing.")
    ] = False,
    roles: Roles = None,
    purpose: Purpose = None,
    attributes: Attributes = None,
) -> None:
    """Print the prompt block of memories that best answers a query."""
    about, tests = handles.chosen_subject(subject, shared, any_subject), handles.json_option(where, "--where")
    with handles.memory(call, roles, purpose, attributes) as memory:
        answer = memory.recall(
            query,
            subject=about,
            limit=limit,
            max_tokens=max_tokens,
            min_trust=min_trust,
            valid_at=valid_at,
            where=tests,
            ref=ref,
            asked_at=asked_at,
            format=form,
        )
    _show_answer(call, answer, diagnose=diagnose)


@command(app)
def context(
    call: Invocation,
    query: Annotated[str | None, Argument(help="The user's message. Without it, the profile alone.")] = None,
    subject: SubjectName = None,
    shared: Shared = False,
    any_subject: AnySubject = False,
    max_tokens: Annotated[int, Option(help="The most tokens in the prompt block.")] = 1000,
    asked_at: AskedAt = None,
    ref: Ref = None,
    roles: Roles = None,
    purpose: Purpose = None,
    attributes: Attributes = None,
) -> None:
    """Print what an agent should know for its next turn: the profile, then the hits."""
    about = handles.chosen_subject(subject, shared, any_subject)
    with handles.memory(call, roles, purpose, attributes) as memory:
        answer = memory.context(query, subject=about, max_tokens=max_tokens, asked_at=asked_at, ref=ref)
    _show_answer(call, answer, diagnose=False)


def _show_answer(call: Invocation, answer: Recall, *, diagnose: bool) -> None:
    diagnosis = answer.diagnose() if diagnose else {}
    lines = [answer.text, *(f"{question}: {line}" for question, own in diagnosis.items() for line in own)]
    call.show(answer.to_dict() | ({"diagnosis": diagnosis} if diagnose else {}), "\n".join(lines))
    for reason in answer.degraded_reasons:
        note(f"Degraded: {reason}.")
    if not call.as_json:
        omitted = f", over the budget: {len(answer.omitted)}" if answer.omitted else ""
        note(f"Recall {answer.id}; hits: {len(answer.hits)}{omitted}.")
        if answer.weak:
            note("Even the best hit is a poor match, so probably nothing answers the query.")


@command(app)
def get(call: Invocation, id: Id, roles: Roles = None, purpose: Purpose = None, attributes: Attributes = None) -> None:
    """Print one entry."""
    with handles.memory(call, roles, purpose, attributes) as memory:
        entry = memory.get(id)
    call.show(entry.to_dict(), entry_line(entry))


@command(app, "list")
def list_entries(
    call: Invocation,
    subject: SubjectName = None,
    shared: Shared = False,
    any_subject: AnySubject = False,
    where: Where = None,
    roles: Roles = None,
    purpose: Purpose = None,
    attributes: Attributes = None,
) -> None:
    """Print a subject's current entries, oldest first."""
    about, tests = handles.chosen_subject(subject, shared, any_subject), handles.json_option(where, "--where")
    with handles.memory(call, roles, purpose, attributes) as memory:
        found = memory.list(subject=about, where=tests)
        call.show_each((entry.to_dict(), entry_line(entry, with_subject=any_subject)) for entry in found)


@command(app)
def history(
    call: Invocation, id: Id, roles: Roles = None, purpose: Purpose = None, attributes: Attributes = None
) -> None:
    """Print every version of an entry, and for a claim its attribute's values over time."""
    with handles.memory(call, roles, purpose, attributes) as memory:
        call.show_each((entry.to_dict(), _history_line(entry)) for entry in memory.history(id))


@command(app)
def supersede(
    call: Invocation,
    id: Id,
    text: Text,
    origin: Origin = "user",
    evidence: Annotated[list[str] | None, Option(metavar="ID[:START:END]", help="Repeatable.")] = None,
    value: Value = None,
    if_version: Annotated[int | None, Option(help="Only if the entry is still at this version.")] = None,
    source: Source = None,
    tags: Tags = None,
    metadata: Metadata = None,
    key: Key = None,
    repeats: Repeats = False,
    roles: Roles = None,
    purpose: Purpose = None,
    attributes: Attributes = None,
) -> None:
    """Replace an entry with a new version, and print the new id."""
    extra = handles.json_option(metadata, "--metadata")
    with handles.memory(call, roles, purpose, attributes) as memory:
        entry = memory.supersede(
            id,
            given_text(text),
            origin=origin,
            evidence=handles.evidence_option(evidence),
            value=value,
            if_version=if_version,
            key=key,
            source=source,
            tags=tags or None,
            metadata=extra,
            repeats=repeats,
        )
    show_written(call, entry)


@command(app)
def forget(
    call: Invocation,
    id: Id,
    reason: Annotated[str, Option(help="Why, for the audit log.")],
    repeats: Repeats = False,
    yes: Yes = False,
    roles: Roles = None,
    purpose: Purpose = None,
    attributes: Attributes = None,
) -> None:
    """Take an entry out of every read, for good."""
    with handles.memory(call, roles, purpose, attributes) as memory:
        if not yes:  # with --yes nothing is read, so that a damaged entry can be forgotten too
            shown = entry_line(memory.get(id))[:_PREVIEW_CHARS]
            what = "the entry and its repeats, their" if repeats else "the entry, its"
            claims = f"the claims that rest on {'them' if repeats else 'it'}"
            confirm(f"This forgets {what} earlier versions and {claims}:\n{shown}", yes=False)
        memory.forget(id, reason=reason, repeats=repeats)
    call.show({"forgotten": id}, "Forgotten.")
