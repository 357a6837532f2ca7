"""Gives every live entry an index record of this release and the current embedder. It can be stopped and run again."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable

from memwarden.engine import indexing, reader
from memwarden.engine.transaction import PrivilegedCall, Transaction
from memwarden.model import limits
from memwarden.model.enums import ANY
from memwarden.model.errors import IntegrityError, Unavailable, WriteConflict
from memwarden.operations.admin import deferred_vectors, index_rebuild
from memwarden.operations.retention import sweep
from memwarden.retrieval import index_record
from memwarden.storage.tables import deferred, entries
from memwarden.storage.tables.entries import EncryptedEntry
from memwarden.storage.tables.keyring import Name
from memwarden.storage.tenant import TenantDb

_Damage = dict[str, IntegrityError]  # by entry id


def lacking_vectors(call: PrivilegedCall, model: str) -> Counter[str | None]:
    """Count the entries that reindexing would embed, by the model of their vector, if any. Not the deferred ones."""
    found = Counter[str | None]()
    for tenant in call.tenants():
        with call.read(tenant) as tx:
            token = tx.db.keyring.find(Name.EMBEDDER, model)
            rows = (encrypted.row for page in entries.pages(tx.db, "material") for encrypted in page)
            own = (row for row in rows if (token is None or row.embedder != token) and indexing.may_be_sent(tx, row))
            own = (row for row in own if not (entries.has_valid_mac(tx.db, row) and deferred.mark_of(row)))
            found.update(tx.db.keyring.known_name(row.embedder) if row.embedder else None for row in own)
    return found


def other_models(lacking: Counter[str | None], model: str) -> str | None:
    """Say which vectors reindexing would replace."""
    others = ", ".join(f"{count:,} from {name}" for name, count in lacking.most_common() if name)
    return f"Entries have vectors from another model than the current one, {model}: {others}." if others else None


def _has_vector(tx: Transaction, encrypted: EncryptedEntry, model: str) -> bool:
    try:
        found = reader.internal_index_record(tx.db, encrypted)
    except IntegrityError:  # it is made anew from the content
        return False
    return found.embedder == model


def _reschedule(call: PrivilegedCall, tenant: str) -> None:
    with call.read(tenant) as tx:
        late = sweep.overlooked(tx.db, tx.policy, tx.now)
    if late:
        call.write(lambda tx: entries.reschedule(tx.db, [(tx.now, row) for row in late]), tenant)


def _add_vectors(
    call: PrivilegedCall, tenant: str, after: int, model: str | None, damage: _Damage
) -> tuple[list[EncryptedEntry], int]:
    """Returns the next page of entries, and how many of them were indexed."""
    stale = deferred_vectors.Read()
    with call.read(tenant) as tx:
        page = list(entries.scan(tx.db, "material", ANY, after=after, limit=limits.PAGE_ROWS))
        for encrypted in page:
            if model and indexing.may_be_sent(tx, encrypted.row) and not _has_vector(tx, encrypted, model):
                try:
                    content = entries.fetch(tx.db, encrypted.row.id) or encrypted
                    stale[encrypted.row.id] = content, reader.internal_content(tx.db, content)
                except IntegrityError as error:
                    damage[encrypted.row.id] = error
    return page, _convert(call, tenant, stale) if stale else 0


def _rebuild(call: PrivilegedCall, tenant: str, after: int, until: int, damage: _Damage) -> int:
    done = 0
    while after < until:
        with call.read(tenant) as tx:
            page = index_rebuild.read_page(tx.db, after, until)
        if page is None:
            break
        done += call.write(functools.partial(index_rebuild.save_page, page=page), tenant) if page.made else 0
        damage.update(page.damaged)
        after = page.last
    return done


def reindex(call: PrivilegedCall, progress: Callable[[int], object], replace: bool) -> int:
    tenants = call.tenants()
    done, damage, model, failure = 0, _Damage(), None, None  # what fails is raised when the rest is done
    try:
        model = call.runtime.embedder.identity()
    except Unavailable as error:
        failure = error
    if model and not replace and (others := other_models(lacking_vectors(call, model), model)):
        raise WriteConflict(f"{others} Reindexing replaces them.")
    for tenant in tenants:
        _reschedule(call, tenant)
    try:
        done = deferred_vectors.finish(call, progress) if model else 0
    except Unavailable as error:
        raise _stopped(error) from None
    for tenant in tenants:
        after = rebuilt = 0
        try:
            while True:
                page, embedded = _add_vectors(call, tenant, after, model, damage)
                if not page:
                    break
                rebuilt += _rebuild(call, tenant, after, page[-1].row.seq, damage)
                done, after = done + embedded, page[-1].row.seq
                progress(len(page))
        finally:
            if rebuilt:
                call.runtime.storage.write(tenant, TenantDb.reload_indexes)
        done += rebuilt
    if failure:
        outcome = f"Rebuilt {done:,} index records, but made no vectors" if done else "Nothing was reindexed"
        raise Unavailable(f"{outcome}: {failure}.")
    if damage:
        first = next(iter(damage.values()))
        raise IntegrityError(f"Reindexed {done:,}, but {len(damage):,} could not be read. {first}")
    return done


def _convert(call: PrivilegedCall, tenant: str, stale: deferred_vectors.Read) -> int:
    with call.read(tenant) as tx:
        files = [indexing.imported_file(tx.db, encrypted.row) for encrypted, _ in stale.values()]
    prepared, failure = index_record.prepare([content for _, content in stale.values()], call.runtime.embedder, files)
    if failure:
        raise _stopped(failure)
    return len(call.write(lambda tx: deferred_vectors.save(tx, stale, prepared), tenant))


def _stopped(failure: Unavailable) -> Unavailable:
    return Unavailable(f"Reindexing stopped: {failure}. What was done is kept; run it again.")
