"""A privacy officer's search for one person in other people's entries, kept among the requests until the erasure.

It has the subject's name only as a salted digest, so that searching for someone does not store their name.
"""

from __future__ import annotations

import os
from hashlib import sha256

import msgspec

from memwarden.model.ids import new_id
from memwarden.storage.tables import requests
from memwarden.storage.tables.keyring import Name
from memwarden.storage.tables.requests import Request, Search
from memwarden.storage.tenant import TenantDb

KIND = "search"
_UNTIL = 1  # long past, so that the review queue and the jobs, which ask for what is open now, pass over it


def _digest(row_id: str, subject: str) -> str:
    return sha256(f"{row_id} {subject}".encode(errors="surrogatepass")).hexdigest()


def row_for(db: TenantDb, subject: str) -> Request | None:
    rows = (row for row in requests.lasting_until(db, _UNTIL) if row.state == KIND)
    return next((row for row in rows if row.reason == _digest(row.id, subject)), None)


def latest(db: TenantDb, subject: str) -> Search | None:
    row = row_for(db, subject)
    return row.search if row else None


def token_for(db: TenantDb, subject: str) -> bytes | None:
    """The subject's pseudonym. Someone who is only mentioned has that of the search for them."""
    token = db.keyring.find(Name.SUBJECT, subject)
    return row.token if token is None and (row := row_for(db, subject)) else token


def save(db: TenantDb, subject: str, search: Search, officer: str, now: int) -> None:
    if (row := row_for(db, subject)) is None:
        row_id, token = new_id(), db.keyring.find(Name.SUBJECT, subject) or os.urandom(16)
        row = Request(row_id, KIND, officer, now, _UNTIL, _digest(row_id, subject), KIND, token=token)
    requests.save(db, msgspec.structs.replace(row, search=search))
