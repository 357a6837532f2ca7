"""`memwarden log`: the audit handle."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memwarden.interfaces.cli import handles
from memwarden.interfaces.cli.app import Invocation, app, command, note, shown_name
from memwarden.interfaces.cli.policy_options import show_as
from memwarden.model import display
from memwarden.model.errors import InvalidInput
from memwarden.model.times import rfc3339

if TYPE_CHECKING:
    from memwarden.api.audit import Audit
    from memwarden.audit.views import Event, ExplainedEntry

log = app.group("log", "Read and verify the audit log.")

Kept = Annotated[Path | None, typer.Option("--since", metavar="FILE", help="A checkpoint that you kept earlier.")]
Name = Annotated[str | None, typer.Option(help="Only events of this name, such as memory.read.")]
Entry = Annotated[str | None, typer.Option(help="Only events that concern this entry.")]
Subject = Annotated[str | None, typer.Option(help="Only events about this subject.")]
Since = Annotated[str | None, typer.Option(help="From this RFC 3339 time.")]
Until = Annotated[str | None, typer.Option(help="Before this RFC 3339 time.")]

_DAMAGED, _TRIMMED = "log.damaged", "log.trimmed"  # as in audit/views.py, which is too slow to import for --help
_SAID_BELOW = ("scores", "shown_as", "status", "withheld", "narrowed", "omitted")


def _read_checkpoint(file: Path | None) -> Any:
    from memwarden.interfaces.importers import json_lines

    if file is None:
        return None
    for _, fields in json_lines.read(file):
        if not isinstance(fields, InvalidInput):
            return fields
        break
    raise InvalidInput(f"--since: {file} is not a checkpoint, as `memwarden log checkpoint` prints it.")


def _summary(event: Event) -> str:
    if event.name == _DAMAGED:
        return f"{event.name}  {event.facts['problem']}"
    count = f"  entries: {len(event.entries)}" if event.entries else ""
    rule = f"  rule: {event.rule}" if event.rule else ""
    return f"{rfc3339(event.at)}  {event.id}  {event.name} ({event.operation})  {event.principal or '-'}{rule}{count}"


def _labels(entry: ExplainedEntry) -> str:
    source = f" ({shown_name(entry.source)})" if entry.source else ""
    labels = f"from {entry.origin}{source}, {display.day(entry.at)}, {entry.trust}." if entry.at else None
    return "  ".join(filter(None, (entry.id, labels, entry.note)))


def _explanation(event: Event) -> Iterator[str]:
    yield _summary(event)
    yield f"  policy: {event.policy_digest or '-'}"
    for name, value in (event.facts | (event.details or {})).items():
        if name not in _SAID_BELOW and value not in (None, []):
            yield f"  {name}: {json.dumps(value, ensure_ascii=False)}"
    for entry in event.shown:
        yield f"  {'shown' if event.name == 'memory.read' else 'entry'}: {_labels(entry)}"
        yield from (f"    {reason}." for reason in entry.reasons)
    for group in event.left_out:
        order = ", closest to the query first" if len(group.entries) > 1 else ""
        yield f"  left out: {group.why} [{group.rule}]: {group.count:,}{order}"
        yield from (f"    {_labels(entry)}" for entry in group.entries)


class EventFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    OCSF = "ocsf"


def _print_ocsf(audit: Audit, file: Path | None, filters: dict[str, Any]) -> Iterator[str]:
    """Print a line for each event, and yield the problems. The cursor is saved only after its events are written."""
    from memwarden.storage import files

    with files.locked(file.parent, f"{file.name}.lock") if file else nullcontext():
        with files.file_errors("read the cursor"):
            saved = file.read_text("utf-8-sig", "replace").strip() if file and file.exists() else None
        cursor, more = saved or None, True
        while more:
            page = audit.follow(cursor, **filters)
            sys.stdout.writelines(f"{json.dumps(event, separators=(',', ':'))}\n" for event in page.events)
            sys.stdout.flush()
            cursor, more = page.cursor, page.more
            if file:
                with files.file_errors("save the cursor"):
                    files.replace_file(file, f"{cursor}\n".encode())
            yield from (it["message"] for it in page.events if it["metadata"]["event_code"] in (_DAMAGED, _TRIMMED))


@command(log)
def events(
    call: Invocation,
    name: Name = None,
    entry: Entry = None,
    subject: Subject = None,
    since: Since = None,
    until: Until = None,
    form: Annotated[
        EventFormat, typer.Option("--format", help="With ocsf, one JSON object on each line, for a SIEM.")
    ] = EventFormat.TEXT,
    cursor: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="With ocsf, print only what is new since the last run with FILE."),
    ] = None,
) -> None:
    """Print events, oldest first."""
    if cursor and form is not EventFormat.OCSF:
        raise typer.BadParameter("needs --format ocsf.", param_hint="--cursor")
    filters: dict[str, Any] = {"name": name, "entry": entry, "subject": subject, "since": since, "until": until}
    problems: list[str] = []

    def lines(audit: Audit) -> Iterator[tuple[dict[str, Any], str]]:
        for event in audit.events(**filters, mark_damage=True):
            problems.extend([event.facts["problem"]] if event.name == _DAMAGED else [])
            yield event.to_dict(), _summary(event)

    with handles.audit(call) as audit:
        if form is EventFormat.OCSF:
            problems.extend(_print_ocsf(audit, cursor, filters))
        else:
            replace(call, as_json=call.as_json or form is EventFormat.JSON).show_each(lines(audit))
    if problems:
        note(f"error: {problems[0]} Such gaps: {len(problems):,}. Every other event was printed.")
        raise typer.Exit(1)


@command(log)
def explain(
    call: Invocation, id_or_ref: Annotated[str, typer.Argument(help="A recall's or event's id, or a caller's ref.")]
) -> None:
    """Say who saw which entries and why, what was left out, and under which policy."""
    with handles.audit(call) as audit:
        call.show_each((event.to_dict(), "\n".join(_explanation(event))) for event in audit.explain(id_or_ref))


@command(log)
def verify(call: Invocation, since: Kept = None) -> None:
    """Check every event against the signed checkpoints."""
    kept = _read_checkpoint(since)
    with handles.audit(call) as audit, handles.progress_bar("Verifying"):
        result = audit.verify(since=kept)
    lines = [f"Verified {result.events:,} events against their signed checkpoints; logs: {result.logs:,}."] + [
        f"A recorded recovery gave up the signed head of {head['size']:,} events in epoch {head['epoch']} of "
        + (f"tenant {head['tenant']}." if head["tenant"] else "the store's log.")
        for head in result.lost
    ]
    call.show(result.to_dict(), "\n".join(lines))


@command(log)
def checkpoint(call: Invocation) -> None:
    """Print a signed checkpoint, to keep out of the operators' reach."""
    with handles.audit(call) as audit:
        signed = audit.checkpoint()
    call.show(signed, json.dumps(signed))


@command(log)
def prove(call: Invocation, id: Annotated[str, typer.Argument(help="The event's id.")], since: Kept = None) -> None:
    """Print a proof that an event is in the log."""
    kept = _read_checkpoint(since)
    with handles.audit(call) as audit:
        proof = audit.prove(id, since=kept)
    call.show(proof, json.dumps(proof))


class ReportFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"
    HTML = "html"


@command(log)
def report(
    call: Invocation,
    framework: Annotated[str, typer.Option(metavar="gdpr|ccpa|hipaa", help="Whose provisions to list.")] = "gdpr",
    form: Annotated[ReportFormat, typer.Option("--format", help="How to print the report.")] = ReportFormat.TEXT,
    since: Since = None,
    until: Until = None,
    name: Name = None,
    entry: Entry = None,
    subject: Subject = None,
) -> None:
    """Map the policy and the log to a law's provisions, as evidence and gaps."""
    from memwarden.operations.audit import compliance_formats

    with handles.audit(call) as audit, handles.progress_bar("Reporting"):
        data = audit.report(framework, since=since, until=until, name=name, entry=entry, subject=subject)
    show_as(
        call,
        form,
        text=lambda: compliance_formats.as_text(data),
        json=lambda: json.dumps(data, indent=2),
        csv=lambda: compliance_formats.as_csv(data),
        html=lambda: compliance_formats.as_html(data),
    )
    if not data["verification"]["passed"]:
        note(f"error: {data['verification']['problem']}")
        raise typer.Exit(1)
