"""The agent's handle from the command line: claims, pins, chats and documents."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from memwarden.interfaces.cli import handles
from memwarden.interfaces.cli.app import Invocation, app, command, note
from memwarden.interfaces.cli.handles import Attributes, Purpose, Roles, Shared, SubjectName
from memwarden.interfaces.cli.memory_commands import ClassId, Id, Key, Origin, Source, Value, entry_line, show_written


@command(app)
def claim(
    call: Invocation,
    text: Annotated[str, typer.Argument(help="One statement.")],
    evidence: Annotated[list[str], typer.Option(metavar="ID[:START:END]", help="What shows it. Repeatable.")],
    origin: Origin = "user",
    about: Annotated[str | None, typer.Option(help="The entity that it is about, if not the subject.")] = None,
    on: Annotated[str | None, typer.Option(metavar="NAME", help="The attribute that it gives a value.")] = None,
    value: Value = None,
    valid_from: Annotated[str | None, typer.Option(help="When it became true, in RFC 3339.")] = None,
    valid_until: Annotated[str | None, typer.Option(help="When it stops being true.")] = None,
    review_at: Annotated[str | None, typer.Option(help="When a reviewer should look at it again.")] = None,
    confidence: Annotated[float | None, typer.Option(help="From 0 to 1.")] = None,
    rationale: Annotated[str | None, typer.Option(help="Why that confidence.")] = None,
    at: Annotated[
        str | None, typer.Option(help="When it was said, in RFC 3339; by default, with its evidence.")
    ] = None,
    replaces: Annotated[bool, typer.Option("--replaces", help="End the attribute's earlier value.")] = False,
    ends: Annotated[str | None, typer.Option(metavar="ID", help="End this claim, and give no new value.")] = None,
    class_id: ClassId = None,
    key: Key = None,
    roles: Roles = None,
    purpose: Purpose = None,
    attributes: Attributes = None,
) -> None:
    """Store a statement that cites evidence, and print its id."""
    if replaces and on is None:
        raise typer.BadParameter("needs --on. To end a claim without a new value, use --ends.", param_hint="--replaces")
    if ends is not None and on is not None:
        raise typer.BadParameter("gives no new value. With --on, use --replaces.", param_hint="--ends")
    with handles.memory(call, roles, purpose, attributes) as memory:
        entry = memory.claim(
            text,
            evidence=handles.evidence_option(evidence),
            origin=origin,
            about=about,
            attribute=on,
            value=value,
            valid_from=valid_from,
            valid_until=valid_until,
            review_at=review_at,
            confidence=confidence,
            rationale=rationale,
            class_id=class_id,
            key=key,
            at=at,
            replaces=replaces if ends is None else ends,
        )
        asked_to_end = (replaces or ends is not None) and entry.state == "active"
        related = memory.history(ends or entry.id) if asked_to_end else []
    show_written(call, entry)
    if ended := [earlier.id for earlier in related if earlier.ended_by == entry.id]:
        note(f"It ended: {', '.join(ended)}.")
    elif entry.ended_at:
        note("It is stored as already ended, because a claim with later evidence stands.")
    elif asked_to_end:
        note("It ended no claim. If another contradicts it, `memwarden review conflicts` shows them.")


@command(app)
def pin(
    call: Invocation,
    id: Id,
    undo: Annotated[bool, typer.Option("--undo", help="Take the pin off.")] = False,
    roles: Roles = None,
    purpose: Purpose = None,
    attributes: Attributes = None,
) -> None:
    """Put an entry first in the profile, and keep it from being summarised or evicted."""
    with handles.memory(call, roles, purpose, attributes) as memory:
        entry = memory.unpin(id) if undo else memory.pin(id)
    call.show(entry.to_dict(), "Pinned." if entry.pinned else "Not pinned.")


@command(app, "remember-document")
def remember_document(
    call: Invocation,
    file: Annotated[Path, typer.Argument(help="A PDF or an image.")],
    subject: SubjectName = None,
    shared: Shared = False,
    class_id: ClassId = None,
    source: Source = None,
    defer_embedding: handles.DeferEmbedding = False,
    roles: Roles = None,
    purpose: Purpose = None,
    attributes: Attributes = None,
) -> None:
    """Store the text of each page, and print the ids."""
    about = handles.chosen_subject(subject, shared)
    with handles.memory(call, roles, purpose, attributes) as memory, handles.progress_bar("Reading"):
        pages = memory.remember_document(
            file, subject=about, class_id=class_id, source=source, defer_embedding=defer_embedding
        )
    if defer_embedding:
        handles.note_deferred()
    call.show_each((page.to_dict(), f"{page.id}  {page.state}  {' '.join(page.findings)}".strip()) for page in pages)


@command(app)
def extract(
    call: Invocation,
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="The entries to send.")],
    roles: Roles = None,
    purpose: Purpose = None,
    attributes: Attributes = None,
) -> None:
    """Have the model at MEMWARDEN_LLM_URL propose claims from entries, and store them."""
    with handles.memory(call, roles, purpose, attributes) as memory, handles.progress_bar("Extracting"):
        result = memory.extract(ids)
    call.show(result.to_dict(), "\n".join(map(entry_line, result.claims)))
    for line in (*(f"Not stored: {why}" for why in result.refused), *(f"Not sent: {id}" for id in result.withheld)):
        note(line)


@command(app)
def consolidate(
    call: Invocation,
    subject: Annotated[str | None, typer.Option(help="Whose conversations to read; by default everyone's.")] = None,
    shared: Shared = False,
    roles: Roles = None,
    purpose: Purpose = None,
    attributes: Attributes = None,
) -> None:
    """Have the model at MEMWARDEN_LLM_URL read what is new, and propose facts to add, replace or end."""
    about = handles.chosen_subject(subject, shared)
    with handles.memory(call, roles, purpose, attributes) as memory, handles.progress_bar("Consolidating"):
        done = memory.consolidate(subject=about)
    lines = [
        *(f"{'Quarantined' if claim.state == 'candidate' else 'Added'}: {entry_line(claim)}" for claim in done.added),
        *(f"Replaced: {claim_id}" for claim_id in done.replaced),
        *(f"Possibly ended: {claim_id}" for claim_id in done.ended),
        f"Turns read: {len(done.read):,}.",
    ]
    call.show(done.to_dict(), "\n".join(lines))
    for why in done.refused:
        note(f"Refused: {why}")
    for turns, why in (
        (done.withheld, "that the policy keeps from the model"),
        (done.postponed, "left to another run"),
        (done.failed, "that failed, and will be tried again"),
    ):
        if turns:
            note(f"Turns {why}: {len(turns):,}.")
    if done.failed:
        raise typer.Exit(1)
