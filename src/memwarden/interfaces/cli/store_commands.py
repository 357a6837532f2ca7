"""Commands that make a store, or repair one that does not open."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memwarden.interfaces.cli import handles
from memwarden.interfaces.cli.app import Invocation, Yes, app, command, confirm, note
from memwarden.model.errors import InvalidInput
from memwarden.model.principal import Principal
from memwarden.model.times import system_clock, to_micros

if TYPE_CHECKING:
    from memwarden.operations.backup.repair import Recovery

recovery_key_app = app.group("recovery-key", "Create or revoke the key that outlasts a lost home folder.")

_WHAT_TO_KEEP = (
    "Keep this project's folder (git ignores its .uai/store), and elsewhere the key that `memwarden recovery-key "
    "create` prints. With both, `memwarden recover` opens the store on any machine; a copy of the anchor goes stale."
)
_KEEP_THE_KEY = (
    "Keep this key apart from the project and its backups, such as in a password manager. It is not shown again. "
    "Whoever has it and an old copy of the project's folder can read that copy, also what has been erased since."
)


def now_micros() -> int:
    return to_micros(system_clock(), "clock")


def operator_of(call: Invocation) -> Principal:
    """The principal for a command that concerns the whole store, which refuses --tenant."""
    if call.tenant is not None:
        raise InvalidInput("--tenant: this command concerns the whole store. Leave it out.")
    return Principal(handles.user_name(), roles=["operator"])


@command(app)
def init(
    call: Invocation,
    profile: Annotated[
        str | None, typer.Option(help="local (the default), stateless, service, multi-tenant or edge.")
    ] = None,
) -> None:
    """Write a policy file and make a store, in this folder. Nothing is overwritten."""
    from memwarden.operations.admin.init import initialise
    from memwarden.policy.load import POLICY_PATH

    project = call.start.resolve()
    done = initialise(project, profile)
    data = {
        "policy": str(project / POLICY_PATH),
        "policy_created": done.policy_created,
        "store_created": done.store_created,
        "root_key": done.anchor and done.anchor.root_key,
        "anchor": done.anchor and done.anchor.place,
        "why_no_store": done.why_no_store,
        "warnings": done.warnings,
    }
    lines = [f"{'Wrote' if done.policy_created else 'Kept'} {data['policy']}"]
    if done.anchor:
        lines += [
            f"{'Made' if done.store_created else 'Kept'} the store {done.anchor.store_id}",
            f"Root key: {data['root_key']}",
            f"Anchor:   {data['anchor']}",
            "Both must persist: without either, the store does not open.",
            _WHAT_TO_KEEP if Path(done.anchor.place).is_absolute() else "They are in Vault: back it up.",
            *(f"Warning: {warning}" for warning in done.warnings),
        ]
    else:
        lines.append(f"No store was made. {done.why_no_store}")
    call.show(data, "\n".join(lines))
    if done.store_created and done.warnings and not call.as_json and sys.stdin.isatty() and sys.stdout.isatty():
        print("Create a recovery key now? [Y/n] ", end="", flush=True)
        if sys.stdin.readline().lower() in ("\n", "y\n", "yes\n"):
            create(Invocation(project))


@command(recovery_key_app)
def create(call: Invocation, yes: Yes = False) -> None:
    """Print a new recovery key, once. With it and the project's folder, `recover` needs nothing else."""
    from memwarden.operations.admin.init import in_place
    from memwarden.operations.admin.upgrade import upgrade
    from memwarden.operations.backup import recovery_key

    def show(key: str) -> None:
        call.show({"recovery_key": key}, key)
        sys.stdout.flush()

    operator = operator_of(call)
    with in_place(call.project()) as storage:
        upgrade(storage, now_micros())
        if storage.anchor.load().recovery_key:
            confirm("This store has a recovery key. The new one takes its place.", yes=yes)
        recovery_key.create(storage, operator, now_micros(), show)
    if sys.stderr.isatty():
        note(_KEEP_THE_KEY)


@command(recovery_key_app)
def revoke(call: Invocation, yes: Yes = False) -> None:
    """Remove the recovery file. The key still opens copies of the project's folder that were made before."""
    from memwarden.operations.admin.init import in_place
    from memwarden.operations.admin.upgrade import upgrade
    from memwarden.operations.backup import recovery_key

    operator = operator_of(call)
    with in_place(call.project()) as storage:
        upgrade(storage, now_micros())
        if storage.anchor.load().recovery_key:
            confirm("The recovery key will no longer bring this store back if its home folder is lost.", yes=yes)
        revoked = recovery_key.revoke(storage, operator, now_micros())
    done = "Revoked. With an earlier copy of the project's folder, that key still yields the root key."
    call.show({"revoked": revoked}, done if revoked else "This store has no recovery key.")


def _findings(recovery: Recovery) -> Iterator[str]:
    yield from (f"The {part} is {state}." for part, state in recovery.parts.items() if state != "never made")


def _losses(recovery: Recovery) -> Iterator[str]:
    uncounted = recovery.parts["database"] != "current" or recovery.parts["keyring copy"].startswith("taken")
    yield f"Later entries lost: {'at least ' * uncounted}{recovery.entries_lost:,}."
    if recovery.events_lost:
        yield f"Later calls that the log had recorded, and that are lost: {recovery.events_lost:,}."
    yield from (f"HELD ENTRY LOST: {entry_id}" for entry_id in recovery.held_lost)
    yield from (f"RETAINED ENTRY LOST: {entry_id}" for entry_id in recovery.retained_lost)
    yield from (f"Lost, as no part has its redacted text: {entry_id}" for entry_id in recovery.redacted_lost)


def _repairs(recovery: Recovery) -> Iterator[str]:
    if recovery.moved_from:
        yield f"The store was at {recovery.moved_from}, and is here from now on."
    if recovery.restored_from:
        yield f"The backup {recovery.restored_from} is newer than any database here, and is restored."
    if recovery.parts["keyring copy"] == "missing":
        yield "A new keyring copy is written. If the old one is only out of reach, stop here and make it reachable."
    elif recovery.parts["keyring copy"] != "never made":
        yield "This store takes the keyring copy, and any other that writes to it stops serving."
    if recovery.other_owner:
        effect = "is NOT applied" if recovery.other_owner_ignored else "is applied here too"
        yield f"Another copy of the store has recorded this, which {effect}:"
        yield from (f"  {line}" for line in recovery.other_owner)
    if recovery.ledger_rebuilt:
        yield "The anchor's ledger is made anew from the other parts, which are taken on trust."
    if recovery.keyring_replaced:
        yield "The keyring copy is later than the database, whose keys it replaces. What was purged stays so."
    if recovery.recovery_file_rewritten:
        yield "The recovery file is written anew."
    if recovery.recovery_key_dropped:
        yield "The recovery key has changed since every part at hand, and is dropped. Create a new one afterwards."
    for count, what in (
        (recovery.journal_lines_restored, "Journal lines restored"),
        (recovery.journal_lines_lost, "Journal lines that no part can open, and that are dropped"),
        (recovery.entries_forgotten_again, "Entries forgotten again"),
        (recovery.sources_blocked_again, "Sources blocked again"),
    ):
        yield from [f"{what}: {count:,}."] * bool(count)
    for epoch in recovery.new_epochs:
        whose = f"Tenant {epoch['tenant']}'s" if epoch["tenant"] else "The store's"
        yield f"{whose} log begins a new epoch. What was written after this database's last event stays lost."
    if not recovery.restored_from:
        yield from (*_losses(recovery), *recovery.notes)
    if recovery.unproven:
        yield (
            "WARNING: No part at hand can show that it is current. If they are old copies, what was erased or held "
            "since then is undone, and later entries are lost uncounted."
        )


@command(app)
def recover(
    call: Invocation,
    yes: Yes = False,
    ignore_other_owner: Annotated[
        bool, typer.Option("--ignore-other-owner", help="Take the keyring copy back without its erasures and holds.")
    ] = False,
    move: Annotated[bool, typer.Option("--move", help="The server that the anchor names is gone.")] = False,
) -> None:
    """Say which of the database, the anchor and the keyring copy is missing or older, and repair from the newest."""
    from memwarden.operations.backup import recovery

    operator, project = operator_of(call), call.project()
    options = {"ignore_other_owner": ignore_other_owner, "move": move}
    result = recovery.recover(project, operator, now_micros(), dry_run=True, **options)
    lines = [*_findings(result), "The parts agree; nothing to do."]
    if result.needed:
        confirm("\n".join([*_findings(result), *_repairs(result)]), yes=yes)
        with handles.progress_bar("Recovering"):
            result = recovery.recover(project, operator, now_micros(), **options)
        lines = ["Recovered.", *_losses(result), *(result.notes if result.restored_from else ())]
        lines += [f"The replaced database is {result.set_aside}."] * bool(result.set_aside)
    call.show(asdict(result), "\n".join(lines))
    raise typer.Exit(int(bool(result.held_lost or result.retained_lost)))


@command(app, "adopt")
def adopt_store(
    call: Invocation,
    move: Annotated[bool, typer.Option("--move", help="This folder is the store's new place.")] = False,
    fork: Annotated[bool, typer.Option("--fork", help="This copy becomes a store of its own, with new keys.")] = False,
    yes: Yes = False,
) -> None:
    """Take up a store that was moved or copied."""
    from memwarden.operations.admin import adopt
    from memwarden.operations.admin.upgrade import upgrade
    from memwarden.storage.storage import Storage

    if move == fork:
        raise typer.BadParameter("Give one of --move and --fork.")
    operator, project = operator_of(call), call.project()
    with closing(Storage(project)) as storage:
        if storage.is_original():
            call.show({"adopted": False}, "The store is where its anchor says; nothing to do.")
            return
        if move and adopt.may_still_be_there(storage):
            confirm(f"There may still be a database at {storage.anchored_at}. It will no longer open.", yes=yes)
        upgrade(storage, now_micros())
        with handles.progress_bar("Adopting"):
            (adopt.move if move else adopt.fork)(storage, operator, now_micros())
    with closing(Storage(project)) as storage:
        anchor = storage.anchor
    data = {"adopted": True, "root_key": anchor.root_key, "anchor": anchor.place}
    forked = f"Forked as the store {anchor.store_id}. It has new keys, in {anchor.place}, and no recovery key."
    call.show(data, forked if fork else "Moved.")


@command(app, "upgrade")
def upgrade_store(
    call: Invocation,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Try every step, and keep none.")] = False,
) -> None:
    """Bring the database to the current format, after a backup. Opening the store does this too."""
    from memwarden.operations.admin.init import in_place
    from memwarden.operations.admin.upgrade import upgrade

    operator_of(call)
    with in_place(call.project()) as storage, handles.progress_bar("Upgrading"):
        steps, backup = upgrade(storage, now_micros(), dry_run=dry_run)
    lines = [f"{'Would run' if dry_run else 'Ran'}: {step}" for step in steps] or ["The format is current."]
    lines += [f"The earlier form is in {backup}; delete that when all is well."] if backup else []
    call.show({"steps": steps, "backup": backup and str(backup), "dry_run": dry_run}, "\n".join(lines))
