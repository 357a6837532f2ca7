"""The commands `import` and `export`, which move entries between files and the store."""

from __future__ import annotations

import codecs
import hashlib
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, nullcontext, suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memwarden.interfaces.cli import handles
from memwarden.interfaces.cli.app import Invocation, Yes, app, command, note
from memwarden.interfaces.cli.handles import Attributes, Purpose, Roles
from memwarden.interfaces.cli.privacy_commands import Received, Reference, note_mentions, point_out_similar
from memwarden.model import limits, validation
from memwarden.model.enums import ANY
from memwarden.model.errors import InvalidInput
from memwarden.model.principal import Principal
from memwarden.storage.worktrees import store_project

if TYPE_CHECKING:
    from memwarden.engine.runtime import Runtime
    from memwarden.interfaces.importers.formats import Source
    from memwarden.interfaces.importers.writers import Owner
    from memwarden.model.import_result import Outcome
    from memwarden.operations.transfer.exporter import Exporter

ImportFormat = StrEnum(
    "ImportFormat",
    ["jsonl", "csv", "mem0", "mcp", "markdown", "letta", "chatgpt", "claude", "chat", "claude-code", "codex"],
)
NoteSubject = StrEnum("NoteSubject", ["person", "topic"])
ExportFormat = StrEnum("ExportFormat", ["jsonl", "markdown"])


def _columns(pairs: list[str]) -> dict[str, str]:
    from memwarden.interfaces.importers.csv_files import HEADERS

    columns = {field.strip(): header for field, _, header in (pair.partition("=") for pair in pairs)}
    if not (all(columns.values()) and columns.keys() <= HEADERS.keys()):
        raise typer.BadParameter(f"expected FIELD=HEADER, with one of: {', '.join(HEADERS)}.", param_hint="--column")
    return columns


def _encoding(name: str | None) -> str | None:
    try:
        return name and io.TextIOWrapper(io.BytesIO(), codecs.lookup(name).name).encoding
    except LookupError:
        raise typer.BadParameter("unknown encoding. Give one such as cp1252.", param_hint="--encoding") from None


def _source_name(call: Invocation, path: Path) -> str:
    """Inside the project or one of its worktrees it is relative, so that the project can be moved."""
    whole, project = path.resolve(), call.project()
    whole = next(
        (project / whole.relative_to(own) for own in (whole, *whole.parents) if store_project(own) == project), whole
    )
    return (whole.relative_to(project) if whole.is_relative_to(project) else whole).as_posix()


class _TooManyProblems(Exception):
    pass


def _check_all(runtime: Runtime, principal: Principal, source: Source, advance: Callable[[int], None]) -> int:
    """Import as a dry run, and return the number of records. Raise with the first problems and their places."""
    from memwarden.operations.transfer.importer import Importer

    problems, count = list[str](), 0

    def listen(outcome: Outcome, _: object) -> None:
        nonlocal count
        count += 1
        advance(1)
        problems.extend([f"\n  {outcome.place}: {outcome.reason}"] if outcome.status == "refused" else [])
        if len(problems) == limits.REPORTED_PROBLEMS:
            problems.append("\n  The rest of the file was not checked.")
            raise _TooManyProblems

    importer = Importer(runtime, principal, listen, dry=True)
    with suppress(_TooManyProblems):
        importer.run(source.read())
    if problems:
        error = importer.denial or InvalidInput()
        error.args = (f"Nothing was imported. Fix these first, or pass --keep-going:{''.join(problems)}",)
        raise error
    return count


def _count(source: Source, advance: Callable[[int], None]) -> int:
    """Reads the whole of it, so that a broken file is known before anything is stored."""
    count = 0
    for _ in source.read():
        count += 1
        advance(1)
    return count


@command(app, "import")
def import_path(
    call: Invocation,
    path: Annotated[Path, typer.Argument(help="A file, a folder of notes or transcripts, a mem0 store or a zip.")],
    subject: Annotated[str | None, typer.Option(help="The subject of records that name none.")] = None,
    shared: Annotated[bool, typer.Option("--shared", help="Records that name no subject are about nobody.")] = False,
    timezone: Annotated[str | None, typer.Option(help="The zone of times that have none, such as UTC.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would happen, and store nothing.")] = False,
    report: Annotated[Path | None, typer.Option(help="Write what became of every record here, as JSON Lines.")] = None,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Store the good rows of plain JSON Lines, as for other formats.")
    ] = False,
    kind: Annotated[ImportFormat | None, typer.Option("--format", help="Do not detect the format.")] = None,
    encoding: Annotated[
        str | None, typer.Option(help="The encoding of text that is not Unicode, such as cp1252.")
    ] = None,
    date_format: Annotated[str | None, typer.Option(help="How times are written, such as %d/%m/%Y.")] = None,
    columns: Annotated[
        list[str] | None, typer.Option("--column", metavar="FIELD=HEADER", help="A CSV column's meaning. Repeatable.")
    ] = None,
    history: Annotated[Path | None, typer.Option(help="mem0's history.db, if it is not with the store.")] = None,
    note_subject: Annotated[
        NoteSubject | None, typer.Option(help="What `subject` means in a note's front matter.")
    ] = None,
    sync: Annotated[
        bool, typer.Option("--sync", help="Also remove what PATH imported before, and no longer has. It asks first.")
    ] = False,
    defer_embedding: handles.DeferEmbedding = False,
    yes: Yes = False,
    roles: Roles = None,
    purpose: Purpose = None,
    attributes: Attributes = None,
) -> None:
    """Store the memories in JSON Lines, CSV, Markdown, chat transcripts, or other products' files.

    It reads the files of mem0, MCP, Letta, ChatGPT, Claude, Claude Code and Codex.

    A second run adds nothing. Exits 1 if a record was refused.
    """
    from memwarden.interfaces.cli.import_report import Report
    from memwarden.interfaces.cli.import_sync import Sync
    from memwarden.interfaces.importers import formats, rows, writers
    from memwarden.operations.transfer.import_sources import ImportSource
    from memwarden.operations.transfer.importer import Importer

    zone = None if timezone is None else rows.time_zone(timezone)
    whom, is_topic = handles.chosen_subject(subject, shared), None if note_subject is None else note_subject == "topic"
    options = rows.Options(whom, zone, date_format, _columns(columns or []), is_topic)
    if report and report.resolve() == path.resolve():
        raise typer.BadParameter("is the file that is being imported.", param_hint="--report")
    with ExitStack() as stack:
        runtime = stack.enter_context(handles.opened(call, run_jobs=not dry_run))
        principal, total = handles.agent(call, runtime, roles, purpose, attributes), None
        source = stack.enter_context(
            formats.opened(path, options, asked=kind, encoding=_encoding(encoding), history=history)
        )
        is_pipe = not (path.is_file() or path.is_dir())
        origin = None if is_pipe else ImportSource(_source_name(call, path), ascii(subject or ""), sync)
        if sync and not origin:
            raise typer.BadParameter("follows a file or a folder, and this is a pipe.", param_hint="--sync")
        following = stack.enter_context(closing(Sync(runtime, principal, origin))) if sync and origin else None
        if following and not dry_run:
            total = following.ask(source, keep_going=keep_going, yes=yes)
        elif not dry_run:
            with handles.progress_bar("Checking", None) as advance:
                if source.format == formats.ROWS and not keep_going:
                    total = _check_all(runtime, principal, source, advance)
                else:
                    total = _count(source, advance)
        told = Report(stack.enter_context(writers.replacing(report)) if report else None, dry=dry_run)
        with closing(told):
            with handles.progress_bar("Checking" if dry_run else "Importing", total) as advance:

                def listen(*heard: Any) -> None:
                    told(*heard)
                    advance(1)

                present = following.present if following else None
                importer = Importer(
                    runtime,
                    principal,
                    listen,
                    dry=dry_run,
                    defer_embedding=defer_embedding,
                    source=origin,
                    present=present,
                )
                result = importer.run(source.read())
            if not (result.rows or result.skipped):
                raise InvalidInput(f"{path} holds no row.")
            if following:
                told.add_missing(following.finish(result, dry=dry_run))
            told.show(call, source.format, result)
    if result.refused:
        note(f"Refused: {result.refused:,} of {result.rows:,}. Fix them and import again; the rest is not repeated.")
        raise typer.Exit(1)


def _answer_subject(call: Invocation, subject: str, html: bool, received_at: str | None, reference: str | None) -> None:
    with handles.privacy(call) as privacy:
        point_out_similar(privacy, subject)
        found = privacy.export(subject, received_at=received_at, reference=reference)
        note_mentions(privacy, subject)
    call.show(
        found.to_dict(), found.to_html().encode("ascii", "xmlcharrefreplace").decode() if html else found.to_json()
    )
    if not found.entries and ("/" in subject or subject.endswith((".jsonl", ".json"))):
        note("That was read as a subject's name, and no file was written. To write one, give it after --to.")


def _write(exporter: Exporter, to: Path | None, kind: str | None, owner: Owner) -> dict[str, int]:
    from memwarden.interfaces.importers import native, writers

    counts = {"exported": 0}

    def records() -> Iterator[dict[str, Any]]:
        with handles.progress_bar("Exporting", None) if to else nullcontext(lambda count: None) as advance:
            for exported in exporter:
                yield native.record_of(exported)
                counts["exported"] += 1
                advance(1)

    if to and kind == "markdown":
        removed = writers.write_folder(to, records(), owner)
        return counts | {"removed": removed}
    if isinstance(sys.stdout, io.TextIOWrapper) and not to:
        sys.stdout.reconfigure(encoding="utf-8")
    with writers.replacing(to) if to else nullcontext(sys.stdout) as stream:
        for record in records():
            stream.write(f"{writers.json_text(record)}\n")
    return counts


@command(app)
def export(
    call: Invocation,
    about: Annotated[
        str | None, typer.Argument(metavar="[SUBJECT]", help="Alone, it answers this subject's request for a copy.")
    ] = None,
    to: Annotated[Path | None, typer.Option("--to", "--output", "-o", help="The file or folder to write.")] = None,
    kind: Annotated[
        ExportFormat | None, typer.Option("--format", help="Default: markdown for a folder that exists, or else jsonl.")
    ] = None,
    subject: Annotated[str | None, typer.Option(help="Only this subject, and the shared evidence it cites.")] = None,
    shared: Annotated[bool, typer.Option("--shared", help="Only what is about nobody.")] = False,
    html: Annotated[bool, typer.Option("--html", help="With SUBJECT: print a page for them to read.")] = False,
    received_at: Received = None,
    reference: Reference = None,
    roles: Roles = None,
    purpose: Purpose = None,
    attributes: Attributes = None,
) -> None:
    """Write the store as JSON Lines or Markdown that `import` reads, or print all that is stored about a SUBJECT."""
    from memwarden.interfaces.importers.writers import Owner
    from memwarden.operations.transfer.exporter import DAMAGED, Exporter

    as_agent = bool(roles or purpose or attributes)
    if about is not None and not (to or kind or shared or as_agent or subject is not None):
        return _answer_subject(call, about, html, received_at, reference)
    if html or received_at or reference:
        raise typer.BadParameter("--html, --received-at and --reference go with a SUBJECT, and with no other option.")
    if about is not None and (subject is not None or not to):
        raise typer.BadParameter("Give the place with --to, and a subject with --subject.")
    if kind == "markdown" and not to:
        raise typer.BadParameter("a Markdown export needs a folder.", param_hint="--to")
    whom = validation.subject(handles.chosen_subject(subject if about is None else about, shared)) or ANY
    with handles.opened(call, despite_drift=not as_agent) as runtime:
        principal = (
            handles.agent(call, runtime, roles, purpose, attributes)
            if as_agent
            else handles.holder(call, runtime, "privacy")
        )
        form = kind or ("markdown" if to and to.is_dir() else None)
        folder = _source_name(call, to) if to and form == "markdown" else None
        exporter = Exporter(runtime, principal, whom, as_agent=as_agent, folder=folder)
        view = (exporter.store_id, call.tenant, whom, sorted(roles or ()), purpose, sorted(attributes or ()))
        store, seen = (hashlib.sha256(repr(named).encode()).hexdigest() for named in (exporter.store_id, view))
        counts = _write(exporter, to, form, Owner(store[:16], seen[:32], exporter.mark))
    if to:
        told = ", ".join(f"{name}: {count:,}" for name, count in counts.items() if count or name == "exported")
        call.show(counts | {"left_out": dict(exporter.left_out)}, f"{told.capitalize()}.")
    if exporter.left_out:
        note(f"Left out: {', '.join(f'{count:,} ({rule})' for rule, count in sorted(exporter.left_out.items()))}.")
    if exporter.left_out[DAMAGED]:
        note("error: the export lacks damaged entries. Run `memwarden doctor`.")
        raise typer.Exit(1)
    return None
