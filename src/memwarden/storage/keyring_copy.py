"""The keyring copy: the half of a backup that holds the keys.

There is only one, which each backup and rotation replaces, and it receives each line of the journal.

It has one owner: the live store that writes it. Each write first checks that the copy still names this store, and that
the database has everything that the copy has.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import msgspec

from memwarden.crypto.encryption import version_of
from memwarden.model.errors import IntegrityError, Unavailable
from memwarden.storage import backup_files, schema
from memwarden.storage.anchor import Anchor, AnchorState, home
from memwarden.storage.database import Connection, Database
from memwarden.storage.files import file_errors, is_there, locked, make_folder, remove_file, replacing
from memwarden.storage.ledger import CHECKPOINTS_TABLE, Ledger, Line, StoredCheckpoint
from memwarden.storage.object_store import Place, S3Path, can_reach, place, place_in
from memwarden.storage.sqlite import SQLite, in_memory, table_names
from memwarden.storage.tables import job_state, journal

SUFFIX = ".keyring"
# With the labels, a key whose body is absent can still expire, be put on hold and be erased.
TABLES = (*backup_files.KEYRING, "tenants", "entries", "lineage", "journal", "chores")


class Head(NamedTuple):
    """Whose a copy is, and how far it goes. A copy of the first release says less."""

    owner: str = ""
    epoch: int = 0
    backups: int = 0
    journal: int = 0  # the number of its last line
    digest: str = ""  # of that line


def takeovers(owner: str) -> int:
    count = owner.partition(":")[0]
    return int(count) if count.isdecimal() else 0


def next_owner(*earlier: str) -> str:
    return f"{max(map(takeovers, earlier)) + 1}:{os.urandom(16).hex()}"


def is_taken(head: Head, state: AnchorState) -> bool:
    """A copy from before this store's last takeover is merely old."""
    return head.owner != state.owner and takeovers(head.owner) >= takeovers(state.owner)


def is_outdated(head: Head, state: AnchorState) -> bool:
    return 0 < head.epoch < min(state.epoch_keys) or takeovers(head.owner) < takeovers(state.owner)


def folder(store_id: str | None = None, state: AnchorState | None = None) -> Place:
    """A rehearsal runs with its source's settings, and must stay out of its source's places."""
    named = None if state and state.rehearsal_of else place_in("MEMWARDEN_KEYRING_DIR", store_id)
    return named or home(store_id) / "keyring-copies"


def set_up_place(store_id: str, state: AnchorState | None) -> Place:
    return folder(store_id, state) / f"{store_id}{SUFFIX}"


def place_of(store_id: str, state: AnchorState | None) -> Place:
    """Where the next copy goes."""
    known = None if state is None or place_in("MEMWARDEN_KEYRING_DIR", store_id) else recorded(store_id, state)
    return known or set_up_place(store_id, state)


def recorded(store_id: str, state: AnchorState) -> Place | None:
    """Where the last copy was written, or where it has been moved to."""
    moved = set_up_place(store_id, state)
    if state.keyring_copy is None:  # an anchor that was put back may be older than the first copy
        return moved if isinstance(moved, Path) and is_there(moved) else None
    last = place(state.keyring_copy)
    return last if last == moved or can_reach(last) or not can_reach(moved) else moved


def unreachable(copy: Place) -> str:
    return (
        f"The keyring copy {copy} cannot be reached. Make it reachable again; or, if it is gone for good, run "
        "`memwarden backup DIR --keyring-copy-lost`."
    )


def damaged(copy: Place) -> IntegrityError:
    return IntegrityError(
        f"The keyring copy {copy} is damaged. Put back a good copy; or move it away, and run `memwarden recover`."
    )


def require_unversioned(copy: Place) -> None:
    if isinstance(copy, S3Path) and copy.is_versioned():
        raise Unavailable(
            f"The bucket {copy.bucket} keeps old versions, and an old keyring copy would undo erasures. Set "
            "MEMWARDEN_KEYRING_DIR to a bucket that has never had versioning."
        )


def epochs_in_use(connection: Connection) -> set[int]:
    """The epochs whose keys wrap a tenant's key."""
    rows = connection.execute("SELECT wrapped, previous FROM tenant_keys")
    return {version_of(wrapped) for row in rows for wrapped in row if wrapped}


def head_of(copy: Connection) -> Head:
    [(epoch,)] = copy.execute("SELECT max(epoch) FROM store")
    head = Head(epoch=epoch if type(epoch) is int else 0)
    if "owner" in table_names(copy):
        [(owner,)] = copy.execute("SELECT coalesce(max(owner), '') FROM owner")
        head = Head(str(owner), head.epoch, job_state.read(copy, "backups").get("backups", 0))
    last = copy.execute("SELECT * FROM journal ORDER BY seq DESC LIMIT 1").fetchone()
    return _ending_with(head, Line._make(last)) if last else head


def _ending_with(head: Head, line: Line) -> Head:
    return head._replace(journal=line.seq, digest=sha256(msgspec.msgpack.encode(line.encrypted)).hexdigest())


def _head_inside(copy: S3Path) -> Head:
    if (metadata := copy.metadata()) is None:
        raise Unavailable(unreachable(copy))
    named = {name.lower(): value for name, value in metadata.items()}
    try:
        return Head._make(type(empty)(named.get(name, empty)) for name, empty in Head()._asdict().items())
    except ValueError:
        raise damaged(copy) from None


@contextmanager
def _opened(copy: Path) -> Iterator[tuple[SQLite, Head]]:
    """For writing, which also undoes an append that a crash cut short. The caller holds the folder's lock."""
    if not copy.exists():
        raise Unavailable(unreachable(copy))
    with ExitStack() as opened:
        try:
            file = opened.enter_context(closing(SQLite(copy)))
            with file.read() as connection:
                head = head_of(connection)
        except IntegrityError:
            raise damaged(copy) from None
        yield file, head


def _read_head(copy: Place) -> Head:
    if isinstance(copy, S3Path):
        head, beside = _head_inside(copy), list(_beside(copy).objects())
        return _ending_with(head, _line(beside[-1], copy)) if beside and int(beside[-1].name) > head.journal else head
    with _opened(copy) as (_, head):
        return head


def read_head(copy: Place, like: Path | None) -> Head:
    with file_errors("read the keyring copy"), ExitStack() as stack:
        if isinstance(copy, Path):
            stack.enter_context(locked(copy.parent, like=like))
        return _read_head(copy)


def _require_own(copy: Place, head: Head, state: AnchorState, database: Database) -> None:
    """Raise if another store has taken the copy over, or if the copy is ahead of the database.

    The head must be read before the database, so that a concurrent write cannot make it look ahead.
    """
    if is_taken(head, state):
        raise IntegrityError(
            f"Another store has taken over the keyring copy {copy}, by a restore or a recovery, so this one has "
            "stopped serving. To take the copy back, with the other's erasures and holds, run `memwarden recover`."
        )
    with database.read() as connection:
        [(epoch,)] = connection.execute("SELECT max(epoch) FROM store")
        backups = job_state.read(connection, "backups").get("backups", 0)
        line = journal.line_at(connection, head.journal)
    has_line = not head.journal or (line is not None and head.digest in ("", _ending_with(head, line).digest))
    if not has_line or head.epoch > epoch or head.backups > backups:
        raise IntegrityError(
            f"The database is behind the keyring copy {copy}. It may have been put back from a snapshot, with its "
            "anchor, or a copy of this store may be running. Stop any such copy, and run `memwarden recover`."
        )


def write(
    database: Database,
    anchor: Anchor,
    ledger: Ledger,
    *,
    overwrite: bool = False,
    taking: Head | None = None,
    to: Place | None = None,
) -> Place:
    """Replace the copy, and remove any in an earlier place. `taking` is the head of a copy that is taken over."""
    state = anchor.load()
    if (last := recorded(anchor.store_id, state)) and not can_reach(last):  # it may come back, with its old keys
        raise Unavailable(unreachable(last))
    copy = to or place_of(anchor.store_id, state)
    require_unversioned(copy)
    others = tuple({*state.strays, state.keyring_copy or bytes(copy)} - {bytes(copy)})

    def require_replaceable(existing: Place, head: Head) -> None:
        if taking is None:
            _require_own(existing, head, state, database)
        elif existing == last and head != taking:
            raise Unavailable(f"Another store wrote to the keyring copy {existing} meanwhile. Run the command again.")

    if last and last != copy:
        require_replaceable(last, read_head(last, anchor.owned))
    with file_errors("write the keyring copy"):
        if isinstance(copy, Path):
            make_folder(copy.parent, like=anchor.owned)
        # Named in the anchor before it exists, so that no copy can be left where no rotation would find it.
        if moved := others or state.keyring_copy != bytes(copy):
            anchor.change(strays=(*others, bytes(copy)))
        with ExitStack() as stack:
            if isinstance(copy, Path):
                stack.enter_context(locked(copy.parent, "writing.lock", like=anchor.owned))
                stack.enter_context(replacing(copy, overwrite=overwrite))
            until_replaced = stack.enter_context(ExitStack())
            target = stack.enter_context(backup_files.writing(copy, like=anchor.owned, metadata=_metadata))
            _fill(target, database, ledger, anchor, state)
            if isinstance(copy, Path):  # only now, as each forget waits for this lock to add its line to the copy
                until_replaced.enter_context(locked(copy.parent, like=anchor.owned))
                _add_later_lines(target, database)
            if anchor.load().epoch != state.epoch:  # a lock on a server ends with its connection
                raise Unavailable("Another process has rotated the keys meanwhile. Try again.")
            if copy.exists():  # last, as a bucket has no lock
                require_replaceable(copy, _read_head(copy))
        if moved:
            anchor.change(keyring_copy=bytes(copy), strays=others)
            for other in map(place, others):
                _remove(other, copy, overwrite)
            anchor.change(strays=())
    if isinstance(copy, S3Path):  # after a takeover, later numbers are another history's
        inside = _head_inside(copy).journal
        copy.remove([stored for stored in _beside(copy).objects() if taking or int(stored.name) <= inside])
    append_journal(copy, database, state, anchor.owned)
    return copy


def _metadata(copy: Connection) -> dict[str, str]:
    return {name: str(value) for name, value in head_of(copy)._asdict().items() if value}


def _fill(target: Connection, database: Database, ledger: Ledger, anchor: Anchor, state: AnchorState) -> None:
    signed = ledger.checkpoints()  # first, as the anchor only ever trails the database
    database.export(target, lambda table: table in TABLES)
    # At the end of a rotation, that is the newest key alone.
    needed = {state.epoch, *epochs_in_use(target)}
    keys = {epoch: key for epoch, key in state.epoch_keys.items() if epoch in needed}
    kept = msgspec.structs.replace(state, epoch_keys=keys, keyring_copy=None, strays=())
    target.execute("BEGIN")
    target.execute(CHECKPOINTS_TABLE)
    target.executemany("INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?, ?, ?)", signed)
    target.execute("CREATE TABLE anchor (sealed BLOB NOT NULL)")
    target.execute("INSERT INTO anchor VALUES (?)", (anchor.encrypt(kept),))
    target.execute("CREATE TABLE owner (owner TEXT NOT NULL, recovery_file BLOB)")
    target.execute("INSERT INTO owner VALUES (?, ?)", (state.owner, anchor.pack_for_recovery(kept)))
    target.execute("COMMIT")
    if target.execute("PRAGMA main.quick_check(1)").fetchone() != ("ok",):
        raise IntegrityError("The new keyring copy did not verify. Check the disk that holds it.")


def _add_later_lines(target: Connection, database: Database) -> None:
    """The old copy may have been given them while this one was filled."""
    with database.read() as connection:
        later = list(journal.lines(connection, after=head_of(target).journal))
    if later:
        with backup_files.transaction(target):
            target.executemany("INSERT INTO journal VALUES (?, ?, ?)", later)


def anchor_state_in(copy: Connection, anchor: Anchor) -> AnchorState:
    """Decrypt the anchor's state as it was when the copy was written."""
    return anchor.open(copy.execute("SELECT sealed FROM anchor").fetchone()[0])


def checkpoints_in(copy: Connection) -> list[StoredCheckpoint]:
    return [StoredCheckpoint(*row) for row in copy.execute("SELECT * FROM checkpoints ORDER BY tenant, epoch")]


@contextmanager
def loaded(copy: Place, anchor: Anchor) -> Iterator[tuple[Connection, AnchorState]]:
    """Check the copy and load it into memory, with all of its journal and in the current format."""
    with closing(in_memory()) as connection:
        with backup_files.reading(copy, "a keyring copy") as stored:
            state = anchor_state_in(stored, anchor)
            if stored.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                raise damaged(copy)
            stored.backup(connection)
        connection.executemany("INSERT OR IGNORE INTO journal VALUES (?, ?, ?)", lines_beside(copy))
        schema.migrate(connection, schema.stored_format(connection))
        yield connection, state


def recovery_file_in(copy: Connection) -> bytes | None:
    row = copy.execute("SELECT recovery_file FROM owner").fetchone() if "owner" in table_names(copy) else None
    return row[0] if row and isinstance(row[0], bytes) else None


def _remove(stray: Place, kept: Place, overwrite: bool) -> None:
    if isinstance(stray, S3Path):
        stray.remove([stray, *_beside(stray).objects()])
    elif os.access(stray.parent, os.X_OK):  # one that is out of reach was given up
        if isinstance(kept, Path) and stray.exists() and stray.samefile(kept):
            return
        remove_file(stray, overwrite=overwrite)
        backup_files.discard_staged(stray)


def _beside(copy: S3Path) -> S3Path:
    """The prefix for later journal lines. An object cannot be appended to, so each line is an object of its own."""
    return S3Path(copy.bucket, f"{copy.key}.lines")


def _line(stored: Place, copy: Place) -> Line:
    try:
        with file_errors("read the keyring copy's journal"):
            return msgspec.msgpack.decode(stored.read_bytes(), type=Line)
    except msgspec.MsgspecError:
        raise IntegrityError(f"A line of the journal beside {copy} is damaged. Put back a good copy.") from None


def lines_beside(copy: Place) -> list[Line]:
    """The journal lines stored beside a copy in a bucket, or in a folder into which a bucket was copied."""
    found = _beside(copy).objects() if isinstance(copy, S3Path) else sorted(copy.parent.glob(f"{copy.name}.lines/*"))
    return [_line(stored, copy) for stored in found]


def append_journal(copy: Place, database: Database, state: AnchorState, like: Path | None, known: int = 0) -> None:
    """Check that the copy is this store's, and add what it lacks. `known` is a line that it is known to have."""

    def lines_after(last: int) -> list[Line]:
        with database.read() as connection:
            return list(journal.lines(connection, after=last))

    if isinstance(copy, S3Path):
        _require_own(copy, inside := _head_inside(copy), state, database)
        present = set() if known else {int(stored.name) for stored in _beside(copy).objects()}
        if present:
            _require_own(copy, _read_head(copy), state, database)
        missing = [line for line in lines_after(max(known, inside.journal)) if line.seq not in present]
        for line in missing:
            (_beside(copy) / f"{line.seq:012}").upload(msgspec.msgpack.encode(line))
        if missing:  # a takeover in between would never read them
            _require_own(copy, _head_inside(copy), state, database)
        return
    if not is_there(copy):
        raise Unavailable(unreachable(copy))
    with file_errors("write to the keyring copy"), locked(copy.parent, like=like), _opened(copy) as (file, head):
        _require_own(copy, head, state, database)
        if missing := lines_after(head.journal):
            file.write(lambda target: target.executemany("INSERT INTO journal VALUES (?, ?, ?)", missing))
