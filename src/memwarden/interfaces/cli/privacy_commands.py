"""The privacy officer's handle, from the command line."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memwarden.interfaces.cli import handles
from memwarden.interfaces.cli.app import Invocation, Yes, app, command, confirm, note
from memwarden.interfaces.cli.memory_commands import Id, Text, given_text, show_written
from memwarden.interfaces.cli.review_commands import Reason
from memwarden.model import display
from memwarden.model.errors import IntegrityError, InvalidInput
from memwarden.model.privacy import Hold, Receipt

if TYPE_CHECKING:
    from memwarden.api.privacy import Privacy

hold = app.group("hold", "Place, release and export legal holds.")
receipt = app.group("receipt", "Show and check erasure receipts.")

Subject = Annotated[str, typer.Argument(help="Whom it is about.")]
Received = Annotated[str | None, typer.Option("--received-at", help="When the request came in, in RFC 3339.")]
Reference = Annotated[str | None, typer.Option(help="Your name or number for the request.")]
Html = Annotated[bool, typer.Option("--html", help="Print a page to send to the person, with the signed JSON inside.")]
OrderId = Annotated[str, typer.Argument(metavar="ID")]
Selector = Annotated[str | None, typer.Option()]
_STEPS = {
    "tombstoned": "out of every read, and not all purged",
    "purged": "keys and bodies deleted; old copies of the database may still hold them",
    "complete": "keys rotated, so the root key opens no old copy of this store's database",
}


def _in_words(fields: dict[str, object]) -> str:
    from memwarden.audit.receipts import caveats, mentions_note, retention_note

    limits = caveats(fields)
    step = f"{fields['status']}{', with exceptions' if limits and fields['status'] == 'complete' else ''}"
    meaning = _STEPS.get(str(fields["status"]), "unknown")
    counts = f"Erased: {fields['erased']}; held: {fields['held']}."
    when = fields.get("completes_by") and (
        f"It will be complete by {fields['completes_by']}. To hurry it: memwarden receipt finish {fields['id']}"
    )
    notes = filter(None, [retention_note(fields), mentions_note(fields), when and str(when)])
    return "\n".join([f"Erasure {fields['id']}: {step} ({meaning}). {counts}", *notes, *limits])  # type: ignore[list-item]


def _show_receipt(call: Invocation, signed: Receipt, *, html: bool = False) -> None:
    call.show(signed.to_dict(), signed.to_html() if html else signed.to_json())
    note(_in_words(signed.to_dict()))


def _similar_note(privacy: Privacy, subject: str) -> str:
    names = ", ".join(map(repr, privacy.similar_subjects(subject)))
    return names and f"This is only for the name {subject!r}. It leaves out these, which are nearly the same: {names}."


def point_out_similar(privacy: Privacy, subject: str | None) -> None:
    """It asks only at a terminal, since scripts call these commands without --yes."""
    if subject is not None and (similar := _similar_note(privacy, subject)):
        confirm(similar, yes=not sys.stdin.isatty())


def note_mentions(privacy: Privacy, subject: str) -> None:
    """Beside an export, on standard error, and without their text."""
    try:
        with handles.progress_bar("Searching") as advance:
            ids = [entry.id for entry in privacy.mentions(subject, progress=advance)]
    except IntegrityError as error:  # someone else's entry must not stop this person's export
        note(f"The search for mentions is incomplete. {error}")
        return
    if ids:
        note(f"Left out, as they are other people's or shared, but naming this person: {', '.join(ids)}.")
        note("`memwarden mentions` shows them.")


def _one_line(text: str) -> str:
    return display.unhidden(" ".join(text.split()))


def _hold_line(legal_hold: Hold) -> str:
    state = "released" if legal_hold.released_at else "standing"
    selectors = " ".join(f"{name}={value}" for name, value in legal_hold.selectors.items())
    return f"{legal_hold.id}  {state}  {legal_hold.case}  by {legal_hold.by}  {selectors}"


@command(app)
def correct(
    call: Invocation,
    id: Id,
    text: Text,
    reason: Reason,
    received_at: Received = None,
    reference: Reference = None,
    speaker: Annotated[str | None, typer.Option(help="Who said it.")] = None,
    source: Annotated[str | None, typer.Option(help="Where it came from.")] = None,
    tags: Annotated[list[str] | None, typer.Option("--tag", help="In place of all its tags. Repeatable.")] = None,
    metadata: Annotated[str | None, typer.Option(metavar="JSON", help="In place of all its metadata.")] = None,
    on: Annotated[str | None, typer.Option(metavar="NAME", help="A claim's attribute.")] = None,
    value: Annotated[str | None, typer.Option(help="A claim's value. Without it, a new text leaves none.")] = None,
    yes: Yes = False,
) -> None:
    """Put the right text in an entry's place, and print the new id.

    The speaker, source, tags, metadata and attribute are kept unless given. An empty option removes one.
    """
    right, extra = given_text(text), handles.json_option("{}" if metadata == "" else metadata, "--metadata")
    with handles.privacy(call) as privacy:
        going = [f"\n  {other.id}  {_one_line(other.text)}" for other in privacy.preview_correction(id)]
        also = f", with these earlier versions and claims that rest on it:{''.join(going)}" if going else "."
        confirm(f"This forgets {id} for good{also}", yes=yes)
        entry = privacy.correct(
            id,
            right,
            reason=reason,
            received_at=received_at,
            reference=reference,
            speaker=speaker,
            source=source,
            tags=[tag for tag in tags if tag] if tags else None,
            metadata=extra,
            attribute=on,
            value=value,
        )
    show_written(call, entry)
    if entry.attribute and entry.value is None and value is None:
        note("The claim has its attribute and no value. To give it one, correct the new id with --value.")


@command(app)
def restrict(
    call: Invocation,
    subject: Subject,
    reason: Reason,
    purposes: Annotated[list[str] | None, typer.Option("--purpose", help="Only for this purpose. Repeatable.")] = None,
    sensitive: Annotated[bool, typer.Option("--sensitive", help="Only entries classified as restricted.")] = False,
    received_at: Received = None,
    reference: Reference = None,
) -> None:
    """Hide a subject's entries from agents, and print an id for `lift`."""
    with handles.privacy(call) as privacy:
        point_out_similar(privacy, subject)
        made = privacy.restrict(
            subject,
            reason=reason,
            purposes=purposes or None,
            sensitive=sensitive,
            received_at=received_at,
            reference=reference,
        )
    call.show({"id": made}, made)


@command(app)
def lift(call: Invocation, id: OrderId, reason: Reason) -> None:
    """End a restriction."""
    with handles.privacy(call) as privacy:
        privacy.lift(id, reason=reason)
    call.show({"lifted": id}, "Lifted.")


@command(app)
def mentions(
    call: Invocation,
    subject: Subject,
    aliases: Annotated[
        list[str] | None, typer.Option("--alias", help="Another name, e-mail address or phone number. Repeatable.")
    ] = None,
    redact: Annotated[list[str] | None, typer.Option(metavar="ID", help="Take the names out. Repeatable.")] = None,
    forget: Annotated[list[str] | None, typer.Option(metavar="ID", help="Forget the entry. Repeatable.")] = None,
    keep: Annotated[list[str] | None, typer.Option(metavar="ID", help="Leave it as it is. Repeatable.")] = None,
    reason: Annotated[str | None, typer.Option(help="Why, for --redact, --forget and --keep.")] = None,
    yes: Yes = False,
) -> None:
    """List other subjects' and shared entries that name a person, or decide on some of them."""
    if bool(redact or forget or keep) != (reason is not None):
        raise typer.BadParameter("--redact, --forget and --keep need --reason, which goes only with them.")
    with handles.privacy(call) as privacy:
        with handles.progress_bar("Searching") as advance:
            found = list(privacy.mentions(subject, aliases=aliases or (), progress=advance))
        if reason is None:
            lines = (f"{entry.id}  {_one_line(f'{entry.subject}: {entry.text}')}" for entry in found)
            call.show_each(zip((entry.to_dict() for entry in found), lines, strict=True))
            note(f"Entries that mention {subject!r}: {len(found):,}.")
            return
        if redact or forget:
            counts = f"Entries to redact: {len(redact or ()):,}; to forget: {len(forget or ()):,}."
            confirm(f"{counts} That reaches their versions and the claims on them, and cannot be undone.", yes=yes)
        _decide(call, privacy, subject, reason, {"keep": keep or [], "redact": redact or [], "forget": forget or []})


def _decide(call: Invocation, privacy: Privacy, subject: str, reason: str, chosen: dict[str, list[str]]) -> None:
    """What is kept comes first, so that a redaction passes over it."""
    done = {"kept": 0, "redacted": 0, "forgotten": 0, "preserved": 0}
    reached: list[str] = []
    try:
        for entry_id in chosen["keep"]:
            privacy.keep_mention(entry_id, subject=subject, reason=reason)
            done["kept"] += 1
        for entry_id in chosen["redact"]:
            if not any(whole.endswith(entry_id) for whole in reached):
                reached += [entry.id for entry in privacy.redact_mention(entry_id, subject=subject, reason=reason)]
                done["redacted"] = len(reached)
        for entry_id in chosen["forget"]:
            for name, count in privacy.forget_mention(entry_id, subject=subject, reason=reason).items():
                done[name] += count
    finally:  # also what was done before a refusal
        call.show(done, ", ".join(f"{name}: {count:,}" for name, count in done.items()).capitalize() + ".")


@command(app)
def erase(
    call: Invocation,
    subject: Subject,
    reason: Reason,
    received_at: Received = None,
    reference: Reference = None,
    yes: Yes = False,
) -> None:
    """Erase a subject for good, and print the signed receipt."""
    with handles.privacy(call) as privacy:
        if similar := _similar_note(privacy, subject):
            note(similar)
        confirm(f"This erases every entry about {subject!r} for good. No backup brings them back.", yes=yes)
        with handles.progress_bar("Erasing"):
            signed = privacy.erase(subject, reason=reason, received_at=received_at, reference=reference)
    _show_receipt(call, signed)


@command(app, "drop-tenant")
def drop_tenant(call: Invocation, reason: Reason, yes: Yes = False) -> None:
    """Erase every entry of the tenant for good, and print the signed receipt."""
    confirm(f"This erases every entry of the tenant {call.tenant!r} for good. No backup brings them back.", yes=yes)
    with handles.privacy(call) as privacy, handles.progress_bar("Erasing"):
        signed = privacy.drop_tenant(reason=reason)
    _show_receipt(call, signed)


@command(app)
def requests(call: Invocation, subject: handles.SubjectName = None) -> None:
    """List subject requests. Exits 1 if one that is open is late."""
    with handles.privacy(call) as privacy:
        found = privacy.requests(subject=subject)
    states = (f"{'done' if request.done_at else 'open'}{'  LATE' * request.late}" for request in found)
    lines = [
        f"{request.id}  {request.kind}  due {request.due_at.date()}  {state}  "
        + "  ".join(map(_one_line, (request.reference, request.subject or "-", f"by {request.by}", request.reason)))
        for request, state in zip(found, states, strict=True)
    ]
    call.show([request.to_dict() for request in found], "\n".join(lines) or "There is no request.")
    raise typer.Exit(int(any(request.late and not request.done_at for request in found)))


@command(receipt)
def show(call: Invocation, id: OrderId, html: Html = False) -> None:
    """Print an erasure's receipt as it stands now."""
    with handles.privacy(call) as privacy:
        _show_receipt(call, privacy.receipt(id), html=html)


@command(receipt)
def finish(call: Invocation, id: OrderId, html: Html = False) -> None:
    """Take an erasure's remaining steps now, and print its receipt."""
    with handles.privacy(call) as privacy, handles.progress_bar("Finishing"):
        signed = privacy.finish_erasure(id)
    _show_receipt(call, signed, html=html)


def _own_key(call: Invocation) -> str:
    from memwarden.operations.admin.init import in_place

    with in_place(call.project()) as storage:
        return storage.keys.signer.public_key.hex()


@command(receipt)
def key(call: Invocation) -> None:
    """Print the public key that checks this store's receipts."""
    public = _own_key(call)
    call.show({"public_key": public}, public)


@command(receipt)
def verify(
    call: Invocation,
    file: Annotated[Path, typer.Argument(help="The receipt, as JSON or as a page.")],
    key: Annotated[str | None, typer.Option(help="The public key, or a file with it; by default this store's.")] = None,
) -> None:
    """Check a receipt's signature. With --key it needs no store."""
    from memwarden.audit import receipts
    from memwarden.interfaces.importers import json_lines
    from memwarden.policy.files import decode, read_bytes
    from memwarden.policy.findings import Unreadable

    try:
        page = decode(read_bytes(file))
    except Unreadable:  # the reader of JSON says why
        page = ""
    is_page = page.lstrip().startswith("<")
    fields = receipts.in_document(page) if is_page else next((found for _, found in json_lines.read(file)), None)
    if not isinstance(fields, dict):
        raise InvalidInput(f"{file} is not a receipt, as `memwarden erase` prints it.")
    if key is None and not (call.project() / ".uai").is_dir():
        raise InvalidInput(
            "--key: is needed outside a store. The store's operator gets it from `memwarden receipt key`."
        )
    try:
        public = _own_key(call) if key is None else decode(read_bytes(Path(key))) if os.path.isfile(key) else key  # noqa: PTH113
    except Unreadable:
        raise InvalidInput("--key: the file cannot be read as text.") from None
    receipts.verify(fields, public.strip())
    call.show({"valid": True, **fields}, f"The signature is valid. {_in_words(fields)}")


@command(hold)
def place(
    call: Invocation,
    case: Annotated[str, typer.Option(help="The matter that it is for.")],
    reason: Reason,
    subject: Selector = None,
    entry: Selector = None,
    conversation: Selector = None,
    class_id: Annotated[str | None, typer.Option("--class")] = None,
    classification: Selector = None,
    source: Selector = None,
    since: Selector = None,
    until: Selector = None,
) -> None:
    """Preserve the entries that fit all the given selectors, later ones too; and print the hold's id."""
    named = {"subject": subject, "entry": entry, "conversation": conversation, "class_id": class_id, "source": source}
    with handles.privacy(call) as privacy:
        point_out_similar(privacy, subject)
        placed = privacy.hold(
            case=case, reason=reason, classification=classification, since=since, until=until, **named
        )
    call.show(placed.to_dict(), placed.id)


@command(hold)
def release(call: Invocation, id: OrderId, reason: Reason, yes: Yes = False) -> None:
    """Release a legal hold."""
    with handles.privacy(call) as privacy:
        count = privacy.preview_release(id)
        confirm(f"Entries that only hold {id} has kept from being purged will be purged: {count:,}.", yes=yes)
        released = privacy.release(id, reason=reason)
    call.show(released.to_dict(), "Released.")


@command(hold, "list")
def list_holds(call: Invocation) -> None:
    """Print every legal hold."""
    with handles.privacy(call) as privacy:
        call.show_each((legal_hold.to_dict(), _hold_line(legal_hold)) for legal_hold in privacy.holds())


@command(hold, "export")
def export_hold(call: Invocation, id: OrderId) -> None:
    """Print a hold with all that it preserves, as JSON."""
    with handles.privacy(call) as privacy:
        found = privacy.export_hold(id)
    call.show(found.to_dict(), found.to_json())
