"""Entries at rest: an authenticated label row, and two bodies encrypted under the entry's own key."""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from memwarden.crypto.encryption import Cipher, DecryptionError, decrypt_each, encrypt_each, new_keys
from memwarden.model import limits
from memwarden.model.enums import ANY, SHARED, Classification, Origin, State, Subject, Trust
from memwarden.model.errors import IntegrityError
from memwarden.model.label import OPEN_SCOPE, Label, Scope
from memwarden.model.statement import Statement
from memwarden.storage.bulk_insert import insert_rows
from memwarden.storage.database import NO_LIMIT, Connection
from memwarden.storage.tables.keyring import Name
from memwarden.storage.tenant import TenantDb

SHARED_TOKEN = b""


class Row(NamedTuple):
    """A row of the table entries, in column order. Fields of type bytes are pseudonyms."""

    tenant: str
    id: str
    seq: int  # the tenant's change counter when the entry was written
    change: int  # and when it last changed
    subject: bytes
    class_id: str
    classification: str
    origin: str
    trust: str
    scope: bytes | None
    state: str
    kind: str
    version: int
    supersedes: str | None
    superseded_by: str | None
    writer: bytes
    source: bytes | None
    conversation: bytes | None
    embedder: bytes | None
    at: int
    created_at: int
    modified_at: int
    expires_at: int
    deadline: int | None  # the end that `ttl` asked for
    pinned: int
    accessed_at: int
    marks: str | None  # JSON: what has happened to it and when, for retention and for model/endings.py
    mac: bytes = b""
    due_at: int = 0  # when a sweep must next look at it; outside the MAC, so that changing it is cheap


class Support(msgspec.Struct, frozen=True, omit_defaults=True):
    """The evidence that one call gave for a claim. It stands or falls as a whole."""

    spans: tuple[tuple[str, int, int], ...]
    request: bytes | None = None


class Content(msgspec.Struct, omit_defaults=True, gc=False):
    text: str
    checksum: bytes
    speaker: str | None = None
    tags: tuple[str, ...] = ()
    metadata: dict[str, Any] = {}
    key: str | None = None
    request: bytes | None = None  # the digest that a retry with the same key must match
    statement: Statement | None = None
    supports: tuple[Support, ...] = ()
    depth: int = 0
    findings: tuple[str, ...] = ()
    held_for: tuple[str, ...] = ()  # why it was quarantined
    approved_by: str | None = None
    approved_at: int | None = None

    @property
    def evidence_ids(self) -> list[str]:
        return list(dict.fromkeys(span[0] for support in self.supports for span in support.spans))


class EncryptedEntry(NamedTuple):
    """A row with its wrapped key and one of its bodies. Either is None if its row is gone."""

    row: Row
    wrapped: bytes | None
    body: bytes | None


class Page:
    """Many entries as the database returns them, which costs less than an `EncryptedEntry` for each."""

    def __init__(self, fields: list[tuple[Any, ...]]) -> None:
        self.fields = fields
        *columns, self.wrapped, self.bodies = zip(*fields, strict=True)
        self.columns: Any = _new(Row, columns)  # each field has the values of all rows

    @classmethod
    def of(cls, found: Iterable[EncryptedEntry]) -> Page:
        return cls([(*row, wrapped, body) for row, wrapped, body in found])

    def __len__(self) -> int:
        return len(self.fields)

    def __getitem__(self, place: int) -> EncryptedEntry:
        fields = self.fields[place]
        return _new(EncryptedEntry, (_new(Row, fields[:-2]), fields[-2], fields[-1]))


_new = tuple.__new__  # makes a named tuple in half the time of its own constructor
_encode = msgspec.msgpack.Encoder().encode
_decode_content = msgspec.msgpack.Decoder(Content).decode
_UPDATE = f"UPDATE entries SET {', '.join(f'{name} = ?' for name in Row._fields[3:])} WHERE tenant = ? AND seq = ?"
# Not joins, for which PostgreSQL without statistics may read all of a tenant's keys for each row.
_SELECT_ENCRYPTED = """
SELECT e.*, (SELECT wrapped FROM entry_keys k WHERE k.tenant = ?1 AND k.id = e.id),
       (SELECT {part} FROM bodies b WHERE b.tenant = ?1 AND b.id = e.id)
FROM entries e {index} WHERE e.tenant = ?1 AND {where}
"""


def damaged(row: Row, part: str) -> IntegrityError:
    fix = {"label": "Put", "index material": "Run `memwarden reindex`, or put"}.get(part, "Forget it, or put")
    return IntegrityError(
        f"Entry {row.id} is damaged: its {part} is missing or was altered. Other entries are not affected. "
        f"{fix} back a good copy of the database and run `memwarden recover`."
    )


def _signed(db: TenantDb, row: Row) -> tuple[object, ...]:
    fields = row[:-2]
    return fields + (db.keys.labels.tag((db.keys.store_id, fields)), row.due_at)  # noqa: RUF005 - quicker


def has_valid_mac(db: TenantDb, row: Row) -> bool:
    return db.keys.labels.accepts(row.mac, (db.keys.store_id, row[:-2]))


def written_order(row: Row) -> int:
    """A key to sort by. A damaged row may hold anything, and comes first."""
    return row.seq if isinstance(row.seq, int) else 0


def sanitise_corrupt_row(db: TenantDb, row: Row, at: int) -> Row:
    """A damaged row gets a MAC when it is tombstoned, so what a sweep reads of it must make sense."""
    return row if has_valid_mac(db, row) else row._replace(marks=None, at=at, created_at=at, expires_at=at)


def insert(db: TenantDb, entries: Sequence[tuple[Row, Content, bytes]]) -> None:
    """Store each row with its content and index record, under a new key."""
    insert_rows(db.connection, "entries", [_signed(db, row) for row, _, _ in entries])
    insert_keys_and_bodies(db, entries)


def insert_keys_and_bodies(db: TenantDb, entries: Sequence[tuple[Row, Content, bytes]]) -> None:
    """For rows that have neither."""
    store_id, tenant = db.keys.store_id, db.tenant
    for start in range(0, len(entries), limits.PAGE_ROWS):
        rows, contents, records = zip(*entries[start : start + limits.PAGE_ROWS], strict=True)
        ids, keys, tenants = [row.id for row in rows], new_keys(len(rows)), [tenant] * len(rows)
        ciphers, wrapped = list(map(Cipher, keys)), db.keyring.wrap_each(keys, "entry key", ids)
        contexts = [(store_id, tenant, own, part) for part in ("material", "content") for own in ids]
        bodies = encrypt_each(ciphers * 2, [*records, *map(_encode, contents)], contexts)
        material, content = bodies[: len(ids)], bodies[len(ids) :]
        insert_rows(db.connection, "entry_keys", list(zip(tenants, ids, wrapped, strict=True)))
        insert_rows(db.connection, "bodies", list(zip(tenants, ids, material, content, strict=True)))


def update(db: TenantDb, row: Row, **changes: Any) -> Row:
    """Change the row's fields, and give it a new MAC."""
    changed = row._replace(change=db.next_change(), **changes)
    db.connection.execute(_UPDATE, (*_signed(db, changed)[3:], db.tenant, row.seq))
    return changed


def update_many(db: TenantDb, rows: Sequence[Row]) -> None:
    changed = (row._replace(change=db.next_change()) for row in rows)
    db.connection.executemany(_UPDATE, [(*_signed(db, row)[3:], db.tenant, row.seq) for row in changed])


def reschedule(db: TenantDb, dues: Sequence[tuple[int, Row]]) -> None:
    sql = "UPDATE entries SET due_at = ? WHERE tenant = ? AND seq = ?"
    db.connection.executemany(sql, [(at, db.tenant, row.seq) for at, row in dues])


def insert_label(db: TenantDb, row: Row) -> None:
    """Store a row alone, with no key or bodies."""
    insert_rows(db.connection, "entries", [_signed(db, row)])


def give_body(db: TenantDb, row: Row, content: Content, material: bytes, **changes: Any) -> None:
    """Store bodies for an entry that has a row and a key but none, as after a restore."""
    db.connection.execute("INSERT INTO bodies VALUES (?, ?, ?, ?)", (db.tenant, row.id, b"", b""))
    rewrite(db, fetch(db, row.id) or EncryptedEntry(row, None, None), content=content, material=material, **changes)


def warm(db: TenantDb, row: Row) -> None:
    """Bring the bodies back from the cold tier, if they are only there."""
    if parts := db.cold.get(row.id):
        bodies = (db.tenant, row.id, parts["material"], parts["content"])
        db.connection.execute("INSERT INTO bodies VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", bodies)


def rewrite(
    db: TenantDb,
    encrypted: EncryptedEntry,
    *,
    content: Content | None = None,
    material: bytes | None = None,
    **changes: Any,
) -> Row:
    """Encrypt either body again under the entry's key, and change the row."""
    row = encrypted.row
    cipher = Cipher(db.keyring.unwrap(encrypted.wrapped, "entry key", row.id))
    if encrypted.body is None:
        warm(db, row)
    for part, plain in (("content", _encode(content) if content else None), ("material", material)):
        if plain is not None:
            body = cipher.encrypt(plain, _context(db, row, part))
            sql = f"UPDATE bodies SET {part} = ? WHERE tenant = ? AND id = ?"
            db.connection.execute(sql, (body, db.tenant, row.id))
    return update(db, row, **changes)


def replace_material(db: TenantDb, records: Sequence[tuple[EncryptedEntry, bytes]]) -> None:
    """Store other index records, and leave the rows as they are. No index that is loaded learns of it."""
    bodies = []
    for (row, wrapped, _), material in records:
        cipher = Cipher(db.keyring.unwrap(wrapped, "entry key", row.id))
        bodies.append((cipher.encrypt(material, _context(db, row, "material")), db.tenant, row.id))
    db.connection.executemany("UPDATE bodies SET material = ? WHERE tenant = ? AND id = ?", bodies)


def _context(db: TenantDb, row: Row, part: str) -> tuple[object, ...]:
    return db.keys.store_id, db.tenant, row.id, part


def decrypt_part(db: TenantDb, encrypted: EncryptedEntry, part: str) -> bytes:
    """Check the row's MAC, and decrypt the body that was fetched with it."""
    if not has_valid_mac(db, encrypted.row):
        raise damaged(encrypted.row, "label")
    return _decrypt(db, encrypted, part)


def decrypt_page(db: TenantDb, page: Page, part: str) -> list[bytes] | None:
    """As `decrypt_part` for each, but faster. None if any is damaged or in the cold tier; then ask for each alone."""
    store_id, tenant, ids = db.keys.store_id, db.tenant, page.columns.id
    if not db.keys.labels.accepts_all(page.columns.mac, ((store_id, fields[:-4]) for fields in page.fields)):
        return None
    try:
        ciphers = map(Cipher, db.keyring.unwrap_each(page.wrapped, "entry key", ids))
        return decrypt_each(ciphers, page.bodies, ((store_id, tenant, own, part) for own in ids))
    except DecryptionError:
        return None


def _decrypt(db: TenantDb, encrypted: EncryptedEntry, part: str) -> bytes:
    row, wrapped, body = encrypted
    try:
        cipher = Cipher(db.keyring.unwrap(wrapped, "entry key", row.id))
    except DecryptionError:
        raise damaged(row, "key") from None
    try:
        return cipher.decrypt(body or db.cold.get(row.id).get(part), _context(db, row, part))
    except DecryptionError:
        raise damaged(row, "content" if part == "content" else "index material") from None


def decrypt_content(db: TenantDb, encrypted: EncryptedEntry) -> Content:
    return _decode_content(decrypt_part(db, encrypted, "content"))


def decrypt_without_mac_check(db: TenantDb, encrypted: EncryptedEntry) -> Content:
    """As `decrypt_content`, for a row whose MAC the caller has checked."""
    return _decode_content(_decrypt(db, encrypted, "content"))


def _select(
    db: TenantDb, part: str, where: str, arguments: tuple[object, ...], index: str = ""
) -> Generator[EncryptedEntry, None, None]:
    for fields in _fields(db, part, where, arguments, index):
        yield _new(EncryptedEntry, (_new(Row, fields[:-2]), fields[-2], fields[-1]))


def _fields(db: TenantDb, part: str, where: str, arguments: tuple[object, ...], index: str = "") -> Iterable[Any]:
    sql = _SELECT_ENCRYPTED.format(part=part, where=where, index=index and f"INDEXED BY {index}")
    run = db.connection.stream if "ORDER BY" in where else db.connection.execute  # the rest ask by id
    return run(sql, (db.tenant, *arguments))


def fetch(db: TenantDb, entry_id: str, part: str = "content") -> EncryptedEntry | None:
    known = db.preloaded.get(entry_id) if part == "content" else None
    found = [known] if known else list(_select(db, part, "e.id = ?", (entry_id,)))
    return found[0] if found else None


def fetch_many(db: TenantDb, ids: Sequence[str], part: str = "content") -> Iterator[EncryptedEntry]:
    """Those that exist, in any order."""
    if db.preloaded and part == "content":
        known = {entry_id: db.preloaded[entry_id] for entry_id in ids if entry_id in db.preloaded}
        yield from known.values()
        ids = [entry_id for entry_id in ids if entry_id not in known]
    for start in range(0, len(ids), limits.PAGE_ROWS):
        page = tuple(ids[start : start + limits.PAGE_ROWS])
        yield from _select(db, part, f"e.id IN ({','.join('?' * len(page))})", page, "entries_by_id")


def fetch_row(db: TenantDb, entry_id: str) -> Row | None:
    known: EncryptedEntry | None = db.preloaded.get(entry_id)
    if known:
        return known.row
    fields = db.connection.execute(
        "SELECT * FROM entries WHERE tenant = ? AND id = ?", (db.tenant, entry_id)
    ).fetchone()
    return Row._make(fields) if fields else None


def scan(
    db: TenantDb, part: str, subject: Subject, *, after: int = 0, limit: int = NO_LIMIT, conversation: str | None = None
) -> Generator[EncryptedEntry, None, None]:
    """The entries of exactly this subject (or of all, for ANY) written after `after`, oldest first.

    Close it if you stop early: on SQLite, a half-read query keeps its snapshot after its transaction has ended.
    """
    return _select(db, part, *_scanned(db, subject, after, limit, conversation))


def scan_pages(db: TenantDb, part: str, subject: Subject, size: int) -> Iterator[Page]:
    """As `scan`, in pages of this size."""
    rest = iter(_fields(db, part, *_scanned(db, subject, 0, NO_LIMIT, None)))
    while fields := list(itertools.islice(rest, size)):
        yield Page(fields)


def _scanned(
    db: TenantDb, subject: Subject, after: int, limit: int, conversation: str | None
) -> tuple[str, tuple[object, ...], str]:
    """A condition, its arguments, and the index that serves it."""
    rest, arguments = "e.seq > ? ORDER BY e.seq LIMIT ?", list[object]((after, limit))
    if conversation is not None:
        rest = f"e.conversation = ? AND {rest}"
        arguments.insert(0, db.keyring.find(Name.CONVERSATION, conversation))
    if subject is ANY:
        return rest, tuple(arguments), ""
    token = db.keyring.find(Name.SUBJECT, subject) if isinstance(subject, str) else SHARED_TOKEN
    return f"e.subject = ? AND {rest}", (token, *arguments), "entries_by_subject"


def has_more_than(db: TenantDb, subject: Subject, count: int) -> bool:
    """Would `scan` find more entries than that?"""
    where, arguments, index = _scanned(db, subject, 0, 1, None)
    sql = f"SELECT e.seq FROM entries e {index and f'INDEXED BY {index}'} WHERE e.tenant = ? AND {where} OFFSET ?"
    return db.connection.execute(sql, (db.tenant, *arguments, count)).fetchone() is not None


def pages(db: TenantDb, part: str) -> Iterator[list[EncryptedEntry]]:
    """All of the tenant's entries. No query stays open between pages, so the caller may change rows."""
    after = 0
    while page := list(scan(db, part, ANY, after=after, limit=limits.PAGE_ROWS)):
        yield page
        after = page[-1].row.seq


def to_review(db: TenantDb, part: str) -> Iterator[EncryptedEntry]:
    """Every candidate, claim and successor, oldest first."""
    where = "(e.state = 'candidate' OR e.kind = 'claim' OR e.version > 1) ORDER BY e.seq"
    return _select(db, part, where, (), "entries_to_review")


def rows_where(db: TenantDb, **equal: object) -> list[Row]:
    index = "INDEXED BY entries_by_subject" if "subject" in equal and "id" not in equal else ""
    sql = f"SELECT * FROM entries {index} WHERE tenant = ?{''.join(f' AND {column} = ?' for column in equal)}"
    return [Row._make(fields) for fields in db.connection.execute(sql, (db.tenant, *equal.values()))]


def marked_claims(db: TenantDb, subject: bytes) -> list[Row]:
    where = "tenant = ? AND subject = ? AND kind = 'claim' AND marks IS NOT NULL"
    sql = f"SELECT * FROM entries INDEXED BY entries_by_subject WHERE {where} ORDER BY seq"
    return [Row._make(fields) for fields in db.connection.execute(sql, (db.tenant, subject))]


def each_row(db: TenantDb) -> Iterator[Row]:
    return map(Row._make, db.connection.stream("SELECT * FROM entries WHERE tenant = ?", (db.tenant,)))


def without_body(db: TenantDb) -> list[Row]:
    absent = "NOT EXISTS (SELECT 1 FROM bodies b WHERE b.tenant = e.tenant AND b.id = e.id)"
    sql = f"SELECT * FROM entries e WHERE tenant = ? AND state != 'purged' AND {absent}"
    return [Row._make(fields) for fields in db.connection.execute(sql, (db.tenant,))]


def subjects_of(db: TenantDb, ids: Sequence[str]) -> list[bytes]:
    if db.preloaded.keys() >= set(ids):
        return sorted({db.preloaded[entry_id].row.subject for entry_id in ids})
    where = "tenant = ? AND id IN (SELECT value FROM json_each(?))"
    sql = f"SELECT DISTINCT subject FROM entries INDEXED BY entries_by_id WHERE {where}"
    return [token for (token,) in db.connection.execute(sql, (db.tenant, json.dumps(list(ids))))]


def count_around(db: TenantDb, at: int) -> tuple[int, int]:
    """The rows stored up to a time, and after it."""
    sql = "SELECT count(*), count(CASE WHEN created_at > ? THEN 1 END) FROM entries WHERE tenant = ?"
    total, later = db.connection.execute(sql, (at, db.tenant)).fetchone()
    return total - later, later


def altered_since(db: TenantDb, change: int, limit: int = NO_LIMIT) -> Iterator[EncryptedEntry]:
    """Entries that existed at `change` and have changed since, with their index record."""
    where = "e.change > e.seq AND e.change > ?2 AND e.seq <= ?2 ORDER BY e.change LIMIT ?"
    return _select(db, "material", where, (change, limit), "entries_changed")


def has_changes(db: TenantDb, subjects: Sequence[bytes], change: int) -> bool:
    """Has an entry of these subjects been written or altered since `change`?"""
    own = f"tenant = ?1 AND subject IN ({', '.join(f'?{3 + place}' for place in range(len(subjects)))})"
    written = f"SELECT 1 FROM entries INDEXED BY entries_by_subject WHERE {own} AND seq > ?2"
    altered = f"SELECT 1 FROM entries INDEXED BY entries_changed WHERE {own} AND change > seq AND change > ?2"
    sql = f"{written} UNION ALL {altered} LIMIT 1"
    return db.connection.execute(sql, (db.tenant, change, *subjects)).fetchone() is not None


def ids_altered_since(db: TenantDb, change: int) -> list[str]:
    where = "tenant = ?1 AND change > seq AND change > ?2 AND seq <= ?2"
    sql = f"SELECT id FROM entries INDEXED BY entries_changed WHERE {where}"
    return [entry_id for (entry_id,) in db.connection.execute(sql, (db.tenant, change))]


def count_by(db: TenantDb, column: str) -> dict[str, int]:
    sql = f"SELECT {column}, count(*) FROM entries WHERE tenant = ? GROUP BY 1"
    return dict(db.connection.execute(sql, (db.tenant,)))


def subject_token(db: TenantDb, subject: Subject | None) -> bytes:
    return db.keyring.token(Name.SUBJECT, subject) if isinstance(subject, str) else SHARED_TOKEN


def scope_token(db: TenantDb, scope: Scope) -> bytes | None:
    return None if scope == OPEN_SCOPE else db.keyring.token(Name.SCOPE, json.dumps(scope.to_dict()))


@functools.lru_cache(maxsize=1024)
def _scope(name: str) -> Scope:
    return Scope(**{part: tuple(names) for part, names in json.loads(name).items()})


@functools.cache
def _members(level: str, origin: str, trust: str, state: str) -> tuple[Classification, Origin, Trust, State]:
    return Classification(level), Origin(origin), Trust(trust), State(state)


def unverified_label(db: TenantDb, row: Row, expires_at: int) -> Label:
    """The label that the row states. It is to be believed only if the row is authentic."""
    try:
        name = db.keyring.known_name if row.state == "purged" else db.keyring.optional_name
        subject = name(row.subject) or SHARED
        scope = _scope(db.keyring.name(row.scope)) if row.scope else OPEN_SCOPE
        level, origin, trust, state = _members(row.classification, row.origin, row.trust, row.state)
        superseded = row.superseded_by is not None
        return Label(row.tenant, subject, row.class_id, level, origin, trust, scope, state, superseded, expires_at)
    except (ValueError, IntegrityError):
        raise damaged(row, "label") from None


def bodies_of(connection: Connection, tenant: str, entry_id: str) -> tuple[bytes, bytes] | None:
    """The encrypted index record and content, unless they are in the cold tier."""
    sql = "SELECT material, content FROM bodies WHERE tenant = ? AND id = ?"
    found: tuple[bytes, bytes] | None = connection.execute(sql, (tenant, entry_id)).fetchone()
    return found


def move_to_cold_tier(db: TenantDb, rows: Sequence[Row]) -> None:
    db.cold.put({row.id: bodies for row in rows if (bodies := bodies_of(db.connection, db.tenant, row.id))})
    # Only when every file is written, so that a failure changes nothing.
    db.connection.executemany("DELETE FROM bodies WHERE tenant = ? AND id = ?", [(db.tenant, row.id) for row in rows])


def ids_with_keys(db: TenantDb) -> Iterator[str]:
    return (
        entry_id for (entry_id,) in db.connection.stream("SELECT id FROM entry_keys WHERE tenant = ?", (db.tenant,))
    )
