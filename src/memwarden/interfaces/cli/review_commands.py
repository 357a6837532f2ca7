"""The reviewer's handle, from the command line."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Annotated

import typer

from memwarden.interfaces.cli import handles
from memwarden.interfaces.cli.app import Invocation, Yes, app, command, confirm, note, shown_name
from memwarden.interfaces.cli.handles import AnySubject, Shared, SubjectName
from memwarden.interfaces.cli.memory_commands import entry_line
from memwarden.model.entry import Entry
from memwarden.model.review import Item, Preview, Trace
from memwarden.model.times import rfc3339

review = app.group("review", "Decide what is waiting for a reviewer.")

ItemId = Annotated[str, typer.Argument(metavar="ID", help="An item's or an entry's id.")]
Reason = Annotated[str, typer.Option(help="Why, for the audit log.")]
Source = Annotated[str | None, typer.Option(help="Entries from this source.")]
Site = Annotated[str | None, typer.Option(help="Entries from this host or its subdomains.")]
Prefix = Annotated[str | None, typer.Option(help="Entries whose source begins with this.")]
EntryIds = Annotated[list[str], typer.Argument(metavar="ID...", help="The entries' ids.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print what it would do, and change nothing.")]
Writer = Annotated[str | None, typer.Option(help="Entries that this principal wrote.")]
OneEntry = Annotated[str | None, typer.Option("--entry", help="This entry.")]


def _indented(entry: Entry) -> str:
    return "  " + entry_line(entry).replace("\n", "\n  ")


def _item_text(item: Item) -> str:
    asked = [
        f"by {item.principal}" if item.principal else "",
        item.trust or "",
        f"{item.seconds} s" * bool(item.seconds),
    ]
    head = "  ".join(filter(None, [item.id, item.kind, str(item.subject), item.class_id, *asked]))
    why = f"  why: {' '.join('; '.join(item.reasons).split())}"
    refused = (f"  you cannot choose {choice}: {refusal}" for choice, refusal in item.refusals.items())
    return "\n".join([head, why, *map(_indented, item.entries), *refused])


def _granted(item: Item) -> str:
    return f"Granted {item.id} to {item.principal}, until {rfc3339(item.until or item.at)}."


def _trace_lines(found: Trace) -> Iterator[str]:
    yield f"Entries: {len(found.entries):,}; of them supported elsewhere: {len(found.supported_elsewhere):,}"
    yield from map(_indented, found.entries)
    yield f"Recalls that showed any: {len(found.recalls):,}; other reads: {len(found.other_reads):,}"
    for read in (*found.recalls, *found.other_reads):
        yield f"  {rfc3339(read.at)}  {read.id}  {read.operation}  {read.principal}  ref: {read.ref or '-'}"
    yield from (f"Current again: {entry_id}" for entry_id in found.reinstated)
    if found.damaged:
        yield f"Entries and events that could not be read: {found.damaged:,}. Run `memwarden doctor`."


def _preview_text(preview: Preview) -> str:
    lines = []
    for heading, entries in (
        ("Destroyed for good", preview.destroyed),
        ("Current again", preview.reinstated),
        ("Kept, as they have other evidence", preview.kept),
    ):
        lines += [f"{heading}: {len(entries):,}", *(f"  {entry.state}{_indented(entry)}" for entry in entries)]
    return "\n".join(lines + [f"Also affected, and damaged: {preview.damaged:,}"] * bool(preview.damaged))


def _agreed(call: Invocation, what: str, look: Callable[[], Preview], *, yes: bool, dry_run: bool) -> str | None:
    """Show the preview and ask. Return its digest, so that the action does only what was shown."""
    if yes and not dry_run:
        return None
    preview = look()
    if dry_run:
        call.show(preview.to_dict(), _preview_text(preview))
        raise typer.Exit
    confirm(f"{what}\n{_preview_text(preview)}", yes=False)
    return preview.digest


@command(review)
def pending(
    call: Invocation,
    kind: Annotated[str | None, typer.Option(help="Only items of this kind.")] = None,
    source: Source = None,
    site: Site = None,
    prefix: Prefix = None,
    entry: OneEntry = None,
) -> None:
    """Print the queue, oldest first."""
    with handles.review(call) as handle:
        items = handle.pending(kind=kind, source=source, site=site, prefix=prefix, entry=entry)
        call.show_each((item.to_dict(), _item_text(item)) for item in items)


@command(review)
def search(
    call: Invocation,
    words: Annotated[str | None, typer.Argument(metavar="WORDS", help="Words that must all be in the entry.")] = None,
    subject: SubjectName = None,
    source: Source = None,
    site: Site = None,
    prefix: Prefix = None,
    origin: Annotated[str | None, typer.Option(help="Only this origin, such as web.")] = None,
    state: Annotated[str | None, typer.Option(help="Only active, candidate, replaced or archived.")] = None,
    since: Annotated[str | None, typer.Option(help="From this time on, in RFC 3339.")] = None,
    until: Annotated[str | None, typer.Option(help="Before this time, in RFC 3339.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most entries to print.")] = 100,
) -> None:
    """Find entries by their words and labels, newest first. Exits 1 if some could not be read."""
    found, cursor, damaged = list[Entry](), None, 0
    with handles.review(call) as handle, handles.progress_bar("Searching"):
        while len(found) < limit:
            page = handle.search(
                words,
                subject=subject,
                source=source,
                site=site,
                prefix=prefix,
                origin=origin,
                state=state,
                since=since,
                until=until,
                limit=min(limit - len(found), 1_000),
                cursor=cursor,
            )
            found, cursor, damaged = found + page.entries, page.cursor, damaged + page.damaged
            if cursor is None:
                break
    call.show_each((entry.to_dict(), f"{entry.state}  {entry_line(entry, with_subject=True)}") for entry in found)
    if cursor:
        note("There may be more. Narrow the search, or raise --limit.")
    if damaged:
        note(f"Entries that could not be read: {damaged:,}. Run `memwarden doctor`.")
        raise typer.Exit(1)


@command(review)
def conflicts(call: Invocation) -> None:
    """Print the claims that contradict each other."""
    pending(call, "conflict")


@command(review)
def approve(
    call: Invocation,
    id: ItemId,
    trust: Annotated[str | None, typer.Option(help="Also raise its trust: asserted or verified.")] = None,
    review_at: Annotated[str | None, typer.Option(help="A claim's next review, in RFC 3339.")] = None,
) -> None:
    """Make a candidate active, raise trust, confirm a claim, or grant a request."""
    with handles.review(call) as handle:
        done = handle.approve(id, trust=trust, review_at=review_at)
    call.show(done.to_dict(), _granted(done) if isinstance(done, Item) else f"Approved {done.id} as {done.trust}.")


@command(review)
def approve_many(call: Invocation, ids: EntryIds) -> None:
    """Approve several entries: all of them, or none."""
    with handles.review(call) as handle:
        done = handle.approve_many(ids)
    call.show_each((entry.to_dict(), f"Approved {entry.id} as {entry.trust}.") for entry in done)


@command(review)
def reject(call: Invocation, id: ItemId, reason: Reason, yes: Yes = False, dry_run: DryRun = False) -> None:
    """Reject an entry or a request, end a grant, or keep two similar claims."""
    with handles.review(call) as handle:
        what = f"This rejects {id} for good."
        expect = _agreed(call, what, lambda: handle.preview_reject([id]), yes=yes, dry_run=dry_run)
        handle.reject(id, reason=reason, expect=expect)
    call.show({"rejected": id}, "Rejected.")


@command(review)
def reject_many(call: Invocation, ids: EntryIds, reason: Reason, yes: Yes = False, dry_run: DryRun = False) -> None:
    """Reject several entries: all of them, or none."""
    with handles.review(call) as handle:
        what = "This rejects the entries for good."
        expect = _agreed(call, what, lambda: handle.preview_reject(ids), yes=yes, dry_run=dry_run)
        handle.reject_many(ids, reason=reason, expect=expect)
    call.show({"rejected": ids}, "Rejected.")


@command(review)
def resolve(
    call: Invocation,
    id: ItemId,
    keep: Annotated[str, typer.Option(help="The id of the claim that is right.")],
    reason: Reason,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Settle a conflict, or a pair of similar claims."""
    with handles.review(call) as handle:
        what = f"This keeps {keep}, and rejects for good the item's claims that differ."
        expect = _agreed(call, what, lambda: handle.preview_resolve(id, keep=keep), yes=yes, dry_run=dry_run)
        kept = handle.resolve(id, keep=keep, reason=reason, expect=expect)
    call.show(kept.to_dict(), f"Kept {kept.id}.")


@command(review)
def grant(
    call: Invocation,
    principal: Annotated[str, typer.Argument(help="The id of who may read.")],
    class_id: Annotated[str, typer.Option("--class", help="The class to open.")],
    reason: Reason,
    subject: SubjectName = None,
    shared: Shared = False,
    any_subject: AnySubject = False,
    duration: Annotated[str | None, typer.Option(help="Such as PT30M; by default the longest allowed.")] = None,
    break_glass: Annotated[
        bool, typer.Option("--break-glass", help="Emergency access: ignore its roles and purpose.")
    ] = False,
) -> None:
    """Let another principal read a class for a time."""
    about = handles.chosen_subject(subject, shared, any_subject)
    with handles.review(call) as handle:
        item = handle.grant(
            principal, class_id=class_id, reason=reason, subject=about, duration=duration, break_glass=break_glass
        )
    call.show(item.to_dict(), _granted(item))


@command(review)
def blocked(call: Invocation) -> None:
    """Print the blocked sources, sites and prefixes."""
    with handles.review(call) as handle:
        call.show_each((block.to_dict(), f"{block.by}  {shown_name(block.name)}") for block in handle.blocked())


@command(review)
def unblock(
    call: Invocation,
    source: Annotated[str, typer.Argument(help="The source, site or prefix.")],
    reason: Reason,
    by: Annotated[str, typer.Option(help="Which of those it is: source, site or prefix.")] = "source",
) -> None:
    """Accept writes from a blocked source again."""
    with handles.review(call) as handle:
        handle.unblock(source, reason=reason, by=by)
    call.show({"unblocked": source}, "Unblocked.")


@command(review)
def archived(
    call: Invocation,
    id: Annotated[str | None, typer.Argument(metavar="ID", help="Read this one.")] = None,
    subject: SubjectName = None,
    class_id: Annotated[str | None, typer.Option("--class", help="Only this class.")] = None,
) -> None:
    """List the archive by its labels, or read one entry of it."""
    with handles.review(call) as handle:
        found = [handle.read_archived(id)] if id else handle.archived(subject=subject, class_id=class_id)
    call.show_each((entry.to_dict(), entry_line(entry)) for entry in found)


@command(review)
def unarchive(call: Invocation, id: ItemId) -> None:
    """Bring an archived entry back into recall."""
    with handles.review(call) as handle:
        entry = handle.unarchive(id)
    call.show(entry.to_dict(), entry_line(entry))


@command(review)
def drift(call: Invocation) -> None:
    """Flag what has moved from its approved version or from its past. Exits 1 if anything has."""
    with handles.review(call) as handle:
        flags = handle.drift()
    lines = [f"{flag.kind}  {flag.entry_id or '-'}  {flag.message}" for flag in flags]
    call.show([flag.to_dict() for flag in flags], "\n".join(lines) or "Nothing has drifted.")
    raise typer.Exit(1 if flags else 0)


@command(app)
def trace(
    call: Invocation,
    source: Source = None,
    site: Site = None,
    prefix: Prefix = None,
    writer: Writer = None,
    entry: OneEntry = None,
) -> None:
    """List all that derives from a source, site, writer or entry, and every recall that showed any of it."""
    with handles.review(call) as handle, handles.progress_bar("Tracing"):
        found = handle.trace(source=source, site=site, prefix=prefix, writer=writer, entry=entry)
    call.show(found.to_dict(), "\n".join(_trace_lines(found)))


@command(app)
def revoke(
    call: Invocation,
    reason: Reason,
    source: Source = None,
    site: Site = None,
    prefix: Prefix = None,
    writer: Writer = None,
    entry: OneEntry = None,
    block: Annotated[bool, typer.Option("--block", help="Also refuse later writes from there.")] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Withdraw for good all that `trace` lists, except claims that have other evidence."""
    selector = {"source": source, "site": site, "prefix": prefix, "writer": writer, "entry": entry}
    with handles.review(call) as handle:
        what = "This withdraws for good:"
        expect = _agreed(call, what, lambda: handle.preview_revoke(**selector), yes=yes, dry_run=dry_run)
        found = handle.revoke(reason=reason, block=block, expect=expect, **selector)
    call.show(found.to_dict(), "\n".join(["Revoked.", *_trace_lines(found)]))
