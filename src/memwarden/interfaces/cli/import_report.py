"""Reports an import to its user: every record that was quarantined or refused, a preview, and the counts."""

from __future__ import annotations

import json
import re
from collections import Counter
from dataclasses import asdict
from typing import IO, Any

from memwarden.interfaces.cli import handles
from memwarden.interfaces.cli.app import Invocation, printable
from memwarden.interfaces.importers import limits
from memwarden.model.draft import Draft
from memwarden.model.import_result import ImportStatus, Outcome
from memwarden.operations.transfer.import_sync import Missing
from memwarden.operations.transfer.importer import Imported, TempTable

_LINE = re.compile(r".*\bline (\d+)")
_NOTABLE = (ImportStatus.QUARANTINED, ImportStatus.REFUSED, ImportStatus.REMOVED, ImportStatus.KEPT)


def shortened(text: str) -> str:
    return " ".join(text.split())[: limits.PREVIEW_CHARS]


def _fields(outcome: Outcome) -> dict[str, Any]:
    place, status, reason, entry_id = outcome
    line = int(found[1]) if (found := _LINE.match(place)) else None
    return {"place": place, "line": line, "outcome": status, "reason": reason, "entry_id": entry_id}


class Report:
    def __init__(self, every_record: IO[str] | None, *, dry: bool) -> None:
        self._file, self._dry = every_record, dry
        self._notable = TempTable(Outcome)  # there may be millions
        self._skipped: Counter[str | None] = Counter()
        self._preview: list[dict[str, Any]] = []
        self._missing: dict[str, int] = {}  # the counts of a sync

    def close(self) -> None:
        self._notable.close()

    def __call__(self, outcome: Outcome, draft: Draft | None) -> None:
        if self._file:
            self._file.write(f"{json.dumps(_fields(outcome))}\n")
        if outcome.status is ImportStatus.SKIPPED:
            self._skipped[outcome.reason] += 1
        elif outcome.status in _NOTABLE or (outcome.status is ImportStatus.STORED and outcome.reason):
            self._notable.put(None, outcome)
        if self._dry and draft and len(self._preview) < limits.PREVIEWED_RECORDS:
            subject = draft.subject if isinstance(draft.subject, str) else None
            self._preview.append({"place": outcome.place, "subject": subject, "text": shortened(draft.text)})

    def add_missing(self, missing: list[Missing]) -> None:
        kept = sum(found.stays for found in missing)
        self._missing = {"removed": len(missing) - kept, "kept": kept}
        for entry_id, stays, _ in missing:
            status = ImportStatus.KEPT if stays else ImportStatus.REMOVED
            why = "the source no longer has it" + (", but it was imported from elsewhere too." if stays else ".")
            self(Outcome(f"entry {entry_id}", status, why, entry_id), None)

    def show(self, call: Invocation, name: str, result: Imported) -> None:
        counts = asdict(result) | self._missing
        if result.deferred:
            handles.note_deferred()
        if call.as_json:
            head = {"format": name, "dry_run": self._dry, **counts, "skipped_because": self._skipped}
            head |= {"preview": self._preview} if self._dry else {}
            print(f'{json.dumps(head, indent=2)[:-2]},\n  "records": [', end="")
            for number, outcome in enumerate(self._notable):
                print(f"{',' if number else ''}\n    {json.dumps(_fields(outcome))}", end="")
            print("]\n}")
            return
        for record in self._preview:
            print(printable(f"{record['place']}: [{record['subject'] or 'shared'}] {record['text']}"))
        for outcome in self._notable:
            print(printable(f"{outcome.place}: {outcome.status}: {outcome.reason}"))
        for reason, count in self._skipped.items():
            print(f"Skipped {count:,}: {reason}")
        rows = counts.pop("rows")
        told = [
            f"{field.replace('_', ' ')}: {count:,}" for field, count in counts.items() if count or field == "stored"
        ]
        print(f"Rows: {rows:,}; {', '.join(told)}. Read as {name}.")
        if self._dry:
            print("This was a dry run: nothing was stored" + (" or removed." if self._missing else "."))
