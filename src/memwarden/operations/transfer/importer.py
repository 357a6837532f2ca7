"""Stores a file's records in batches, and accounts for each. A second run adds nothing, and memory stays flat."""

from __future__ import annotations

import functools
import itertools
import pickle
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import TypeVar

from memwarden.engine import indexing
from memwarden.engine.runtime import Runtime
from memwarden.engine.screener import Screener
from memwarden.engine.tombstones import Returns
from memwarden.engine.transaction import Call, Transaction
from memwarden.engine.write_plan import Planned, Planner
from memwarden.model import limits
from memwarden.model.draft import Draft, parse_draft
from memwarden.model.endings import NO_ENDINGS, Endings
from memwarden.model.entry import Entry
from memwarden.model.enums import State, Subject
from memwarden.model.errors import Denied, InvalidInput, PolicyError, WriteConflict
from memwarden.model.import_result import ImportRecord, ImportStatus, Outcome, refused
from memwarden.model.principal import Principal
from memwarden.model.statement import comparable
from memwarden.operations.memory import remember
from memwarden.operations.transfer import import_plan
from memwarden.operations.transfer.import_endings import EndingsImporter, Problem
from memwarden.operations.transfer.import_plan import FORGOTTEN, ImportPlanner, Known, Placed, Ready, Run
from memwarden.operations.transfer.import_sources import ImportSource, SourceMarks
from memwarden.policy.policy import Action
from memwarden.storage.temp_table import TempTable

__all__ = ["Imported", "Importer", "Listener", "TempTable"]

T = TypeVar("T")
# Told each outcome, with the draft as screened if it is new.
Listener = Callable[[Outcome, Draft | None], None]
_REPEATED = "it is stored already."


@dataclass
class Imported:
    rows: int = 0  # stored, repeated, forgotten and refused
    stored: int = 0
    repeated: int = 0
    forgotten: int = 0  # not stored again, as their keys belong to forgotten entries
    refused: int = 0
    held: int = 0  # of those stored
    redacted: int = 0  # likewise
    without_vector: int = 0  # likewise
    deferred: int = 0  # likewise: their vectors are to come
    skipped: int = 0  # parts of the file that are no memory


class Importer:
    """One run. A dry one decides all that a real one would, except quotas, and stores nothing."""

    def __init__(
        self,
        runtime: Runtime,
        principal: Principal,
        listener: Listener,
        *,
        dry: bool,
        defer_embedding: bool = False,
        source: ImportSource | None = None,
        present: TempTable[bool] | None = None,
    ) -> None:
        """`present` is given the id of each entry that a record stands for."""
        self._source, self._present, self._returns = source, present, Returns()
        self._call = functools.partial(
            indexing.DeferringCall if defer_embedding else Call, runtime, principal, "import"
        )
        self._listener, self._dry = listener, dry
        self.denial: Denied | None = None  # the first
        self._result = Imported()
        self._open = ExitStack()
        self._repeats = self._scratch(int)
        self._keys = self._scratch(tuple[bytes, str])
        self._subjects = self._scratch(tuple[str, str])
        self._known = self._scratch(Known)
        self._new = self._scratch(bool)  # by id, the exported entries that this run has stored
        self._endings = self._scratch(tuple[str, str, Endings])  # with the record's place, and the claim's id here
        self._batch: list[Ready | Outcome] = []
        self._batch_chars = 0
        self._batch_names: set[str | None] = set()
        self._again: set[str] = set()  # places in the batch that repeat an earlier record

    def _scratch(self, kind: type[T]) -> TempTable[T]:
        return self._open.enter_context(closing(TempTable(kind)))

    def run(self, records: Iterable[ImportRecord | Outcome]) -> Imported:
        with self._open:
            with self._call() as call, call.read() as tx:
                if tx.drift:
                    raise PolicyError(f"Nothing was imported. {tx.drift}")
                tx.authorise(Action.WRITE)
            later, count = self._pass(records, patient=True)
            patient = True
            while count:  # these name records that come later in the file, or never
                with closing(later) as waiting:
                    later, left = self._pass(map(pickle.loads, waiting), patient=patient)  # encrypted by this process
                patient, count = left < count, left
            stated = iter(self._endings)
            while page := list(itertools.islice(stated, limits.PAGE_ROWS)):
                self._end(page)
            return self._result

    def _end(self, page: list[tuple[str, str, Endings]]) -> None:
        def apply(tx: Transaction) -> list[tuple[str, Problem]]:
            importer = EndingsImporter(tx, self._known.get, lambda entry_id: bool(self._new.get(entry_id)))
            return [(place, problem) for place, own, stated in page for problem in importer.apply(own, stated)]

        with self._call() as call:
            problems = call.write(apply)
        for place, problem in problems:
            if isinstance(problem, Denied):
                self._log(problem)
            self._tell(refused(f"{place}, endings", problem))

    def _log(self, denial: Denied) -> None:
        self.denial = self.denial or denial
        with suppress(Denied), self._call():  # which logs it; the report has told the caller
            raise denial

    def _pass(self, records: Iterable[ImportRecord | Outcome], *, patient: bool) -> tuple[TempTable[bytes], int]:
        later = self._scratch(bytes)
        count = sum(self._take(record, later if patient else None) for record in records)
        self._flush()
        return later, count

    def _take(self, record: ImportRecord | Outcome, later: TempTable[bytes] | None) -> bool:
        """Whether the record was put off."""
        if isinstance(record, ImportRecord):
            needs = record.exported.needs if record.exported else []
            if not self._batch_names.isdisjoint([*needs, record.identity or ""]):
                self._flush()
            if later is not None and not all(map(self._known.get, needs)):
                later.put(None, pickle.dumps(record))
                return True
            self._batch_names.add(record.identity)
            try:
                self._batch.append(ready := self._ready(record))
                self._batch_chars += len(ready.draft.text) + len(str(ready.draft.metadata))
            except (InvalidInput, WriteConflict) as error:
                self._batch.append(refused(record.place, error))
                self._note(record, Known(ImportStatus.REFUSED, None))
        else:
            self._batch.append(record)
        if len(self._batch) == limits.PAGE_ROWS or self._batch_chars > limits.PAGE_CHARS:
            self._flush()
        return False

    def _ready(self, record: ImportRecord) -> Ready:
        draft = parse_draft(record.row)
        asked = parse_draft(record.keyed) if record.keyed else draft
        if record.identity:
            key = f"import-{sha256(record.identity.encode(errors='surrogatepass')).hexdigest()[:32]}"
            asked = replace(asked, key=key, statement=record.exported.statement if record.exported else None)
            asked.key_is_derived = draft.key_is_derived = True
        digest, subject = asked.digest(), draft.subject if isinstance(draft.subject, str) else None
        if asked.key is None:
            draft.key = asked.key = self._content_key("note" if record.is_note else "import", digest, subject)
            draft.key_is_derived = asked.key_is_derived = True
        elif (first := self._keys.get((subject, asked.key))) is None:
            self._keys.put((subject, asked.key), (digest, record.place))
        elif first[0] == digest:
            self._again.add(record.place)
        elif not record.identity:
            raise WriteConflict(f"key: {first[1]} has the same key, and other content.")
        former = None
        with suppress(InvalidInput):  # then the first release refused it, and gave it no key
            former = parse_draft(record.former) if record.former else None
        if former:
            former.key, former.key_is_derived = self._content_key("import", former.digest(), subject), True
        return Ready(record, asked, replace(draft, source=draft.source or record.source), former)

    def _content_key(self, prefix: str, digest: bytes, subject: str | None) -> str:
        """From a record's content, and from how many equal records came before it."""
        count = (self._repeats.get((prefix, digest, subject)) or 0) + 1
        self._repeats.put((prefix, digest, subject), count)
        return f"{prefix}-{digest.hex()[:32]}-{count}"

    def _flush(self) -> None:
        if self._batch:
            self._settle(self._batch)
        self._batch, self._batch_chars, self._batch_names, self._again = [], 0, set(), set()

    def _settle(self, batch: list[Ready | Outcome]) -> None:
        placed: list[Placed | Outcome] = []
        denials: dict[str, Denied] = {}

        def place(planner: Planner, run: Run, number: int, item: Ready) -> Placed | Outcome:
            try:
                return ImportPlanner(planner, number, item, run).place()
            except (InvalidInput, WriteConflict, Denied) as error:
                if isinstance(error, Denied):
                    denials.setdefault(error.rule, error)
                return refused(item.record.place, error)

        def plan_all(planner: Planner) -> list[Planned]:
            marks = SourceMarks(planner.tx, self._source) if self._source else None
            run = Run(self._known.get, self._returns, marks, bool(self._source and self._source.is_synced))
            placed[:] = (
                item if isinstance(item, Outcome) else place(planner, run, n, item) for n, item in enumerate(batch)
            )
            return [outcome.plan for outcome in placed if isinstance(outcome, Placed)]

        try:
            written = iter(self._write(plan_all))
        except Denied as error:  # by a quota, which counts a batch as a whole
            if len(batch) > 1:
                self._settle(batch[: len(batch) // 2])
                self._settle(batch[len(batch) // 2 :])
                return
            placed[:] = [batch[0] if isinstance(batch[0], Outcome) else refused(batch[0].record.place, error)]
        for denial in denials.values():
            self._log(denial)
        for item, outcome in zip(batch, placed, strict=True):
            if isinstance(item, Outcome):
                self._tell(item)
            elif isinstance(outcome, Outcome):
                self._account(item.record, outcome, Known(outcome.status, outcome.entry_id))
            else:
                self._conclude(item, outcome, *next(written))

    def _write(self, plan_all: Callable[[Planner], list[Planned]]) -> Iterable[tuple[Entry | None, bool]]:
        with self._call() as call:
            if not self._dry:
                return remember.store(call, plan_all)
            with call.read() as tx:
                plans = plan_all(Planner(tx, Screener(tx.db.keys)))
        return [(plan.existing_entry, plan.existing_entry is None) for plan in plans]

    def _conclude(self, item: Ready, placed: Placed, entry: Entry | None, is_new: bool) -> None:
        record, plan, entry_id = item.record, placed.plan, entry.id if entry else None
        is_new = is_new and not (self._dry and record.place in self._again)
        quarantined = placed.waits or (entry or plan.label).state is State.CANDIDATE
        if entry and entry.state is State.TOMBSTONED:
            outcome = Outcome(record.place, ImportStatus.FORGOTTEN, FORGOTTEN)
        elif not is_new:
            outcome = Outcome(record.place, ImportStatus.REPEATED, _REPEATED, entry_id)
        elif quarantined:
            why = ", ".join(plan.admission.held_for or ("trust",))
            outcome = Outcome(record.place, ImportStatus.QUARANTINED, f"it waits for a reviewer ({why}).", entry_id)
        else:
            remark = self._pin(record, entry_id) or placed.remark or self._lookalike(record.place, plan.label.subject)
            outcome = Outcome(record.place, ImportStatus.STORED, remark, entry_id)
        self._keep(plan.replaces.id if plan.replaces else entry.supersedes if entry and quarantined else None)
        if is_new and entry_id and record.exported:
            self._new.put(entry_id, True)
        if is_new:
            self._result.redacted += any(result.action == "redact" for result in plan.screen_results)
            is_deferred = indexing.is_deferred(plan)
            self._result.deferred += is_deferred
            self._result.without_vector += bool(entry and plan.is_embedded and not (entry.embedder or is_deferred))
        status = ImportStatus.QUARANTINED if quarantined and outcome.status is ImportStatus.REPEATED else outcome.status
        known = Known(status, entry_id, plan.label.trust, plan.draft.text != item.draft.text)
        self._account(record, outcome, known, plan.draft if is_new else None)

    def _keep(self, entry_id: str | None) -> None:
        if self._present and entry_id:
            self._present.put(entry_id, True)

    def _lookalike(self, place: str, subject: Subject) -> str | None:
        """Two spellings are two subjects, and erasing one would miss the other."""
        if not isinstance(subject, str):
            return None
        plain = comparable(unicodedata.normalize("NFKC", subject))
        if (first := self._subjects.get(plain)) is None:
            self._subjects.put(plain, first := (subject, place))
        return None if first[0] == subject else f"its subject is spelt almost like that of {first[1]}, but is another."

    def _pin(self, record: ImportRecord, entry_id: str | None) -> str | None:
        """Why it could not be pinned again, if so."""
        if entry_id and record.exported and record.exported.pinned:
            try:
                with self._call() as call:
                    call.write(lambda tx: import_plan.pin(tx, entry_id))
            except Denied as error:
                return f"it is not pinned. {error}"
        return None

    def _note(self, record: ImportRecord, known: Known) -> None:
        if record.exported and not record.exported.support:
            self._known.put(record.exported.id, known)
        elif record.identity and known.entry_id and known.status in (ImportStatus.STORED, ImportStatus.REPEATED):
            self._known.put(record.identity, known)

    def _account(self, record: ImportRecord, outcome: Outcome, known: Known, draft: Draft | None = None) -> None:
        self._note(record, known)
        self._keep(known.entry_id)
        stated = record.exported.endings if record.exported and not self._dry else NO_ENDINGS
        if stated != NO_ENDINGS and known.entry_id:
            self._endings.put(None, (record.place, known.entry_id, stated))
        if outcome.status is ImportStatus.REFUSED or not (record.exported and record.exported.support):
            self._tell(outcome, draft)

    def _tell(self, outcome: Outcome, draft: Draft | None = None) -> None:
        result, status = self._result, outcome.status
        setattr(result, status, getattr(result, status) + 1)
        result.stored += status is ImportStatus.QUARANTINED
        result.rows += status is not ImportStatus.SKIPPED
        self._listener(outcome, draft)
