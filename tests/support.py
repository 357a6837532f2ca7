"""What the tests share: a clock, a small embedder, projects with an edited policy, and the command line.

What a test of behaviour needs from private modules is imported here, so that a rename in the package is followed in one
place. The helpers for the optional extras do the same: serving.py, replicating.py and servers.py.
"""

import functools
import hashlib
import json
import os
import re
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import servers
import typer.testing
from typer.testing import CliRunner

from memwarden import ANY, Principal, Store
from memwarden.engine import runtime
from memwarden.interfaces.cli.commands import program
from memwarden.model import limits as limits
from memwarden.model.times import to_micros
from memwarden.operations.admin import deferred_vectors
from memwarden.operations.admin.init import initialise
from memwarden.operations.admin.tokens import TokenCheck, Tokens
from memwarden.operations.backup import restore
from memwarden.policy.load import load_document
from memwarden.policy.templates import render
from memwarden.retrieval.embedding import Embedder
from memwarden.storage import backup_files
from memwarden.storage.backend_factory import backend_of

app = program()
ROOT = Path(__file__).parents[1]
POLICY_PATH = Path(".uai/memory-maintenance.uai")
KEYRING_TABLES = backup_files.KEYRING
ON_POSTGRES = "TESTS_ON_POSTGRES"  # set by the fixture `backend`
AGENT = Principal("agent", roles=["runtime"], purpose="support")
AUDITOR = Principal("auditor", roles=["security-audit"])
REVIEWER = Principal("reviewer", roles=["reviewer"])
OFFICER = Principal("officer", roles=["privacy-officer"])
OPERATOR = Principal("operator", roles=["operator"])

# Building every command again costs more than most commands do.
typer.testing._get_command = functools.cache(typer.testing._get_command)

NO_SCREENS = {
    f"extensions.memwarden.screens.{name}": "off"
    for name in ("secrets", "personal_data", "instructions", "markers", "service_text")
}


def shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/{name}")
    return path


def agent(**changes):
    return Principal(changes.pop("id", "agent"), **{"roles": ["runtime"], "purpose": "support"} | changes)


class Clock:
    def __init__(self, now=None):
        self.now = now or datetime.now(UTC).replace(microsecond=0)

    def __call__(self):
        return self.now

    def advance(self, **amount):
        self.now += timedelta(**amount)


class Words:
    """An embedder for which texts are as close as the words they share."""

    def __init__(self, name="words", dimensions=256):
        self.name, self.dimensions = name, dimensions
        self.seen = []
        self.failing = False
        self.before = lambda: None

    def embed_query(self, text):
        if self.failing:
            raise ConnectionError(f"could not embed {text}")
        self.before()
        self.seen.append(text)
        vector = [0.0] * self.dimensions
        for word in re.findall(r"\w+", text.lower()):
            noise = hashlib.shake_128(f"{self.name} {word}".encode()).digest(self.dimensions)
            vector = [own + byte - 127.5 for own, byte in zip(vector, noise, strict=True)]
        return vector

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


def edit_policy(project, changes):
    """Set values by dotted path, in which a number is a place in a list."""
    document = json.loads(json.dumps(load_document(project / POLICY_PATH)))
    for path, value in changes.items():
        *parents, last = [int(part) if part.isdigit() else part for part in path.split(".")]
        inner = document
        for part in parents:
            inner = inner[part] if isinstance(inner, list) else inner.setdefault(part, {})
        inner[last] = value
    (project / POLICY_PATH).write_text(json.dumps(document, indent=1))


def profile_text(profile, name="test", now=None):
    return render(profile, name=name, now=now or datetime.now(UTC))


def write_policy(folder, profile, changes):
    (folder / ".uai").mkdir(parents=True)
    (folder / POLICY_PATH).write_text(profile_text(profile))
    edit_policy(folder, changes)
    return folder


def new_project(folder, profile="local", changes=None):
    folder.mkdir(parents=True, exist_ok=True)
    if os.environ.get(ON_POSTGRES):
        write_policy(folder, profile, {"storage.primary_store.kind": "postgres"})
    initialise(folder, None if os.environ.get(ON_POSTGRES) else profile)
    if changes:
        edit_policy(folder, changes)
    return folder


def open_store(project, **options):
    return Store.open(project, **{"embedder": Words()} | options)


def embed_by_words(monkeypatch):
    """For commands, which open the store themselves and would load the real model."""
    monkeypatch.setattr(runtime, "Embedder", lambda given: Embedder(given or Words()))


def write(project, *given, subject="dana"):
    """Stores each text with itself as its idempotency key, and returns the ids."""
    with open_store(project) as store:
        return [store.memory(AGENT).remember(text, subject=subject, key=text).id for text in given]


def healthy_texts(project, after=lambda store: None):
    """The texts of a store in which `doctor` finds nothing wrong, once `after` has used it."""
    with open_store(project) as store:
        after(store)
        assert store.maintenance(OPERATOR).doctor() == []
        return texts(store.memory(AGENT).list(subject=ANY))


def heartbeat(store):
    """Does now what an open store does every few seconds."""
    store._runtime.scheduler.heartbeat()


def embed_deferred(store):
    """Does now what an open store does in the background while entries wait for their vectors."""
    deferred_vectors.run(store._runtime, runtime.never)


def service_tokens(store):
    """As `memwarden token` has them, but under the store's own clock."""
    return Tokens(store._runtime, OPERATOR)


def bearer_of(store, token):
    return TokenCheck(store._runtime).principal(token)


def restore_at(project, file, now):
    """As `memwarden restore`, but at the time of the test's clock."""
    return restore.restore(project, file, OPERATOR, to_micros(now, "now"))


def has_store(project):
    return backend_of(project).exists()


def database(project):
    return project / ".uai" / "store" / "memory.db"


def sql(project, statement, *arguments):
    """Reads or edits the database as someone who has the file and no key."""
    if os.environ.get(ON_POSTGRES):
        from memwarden.storage.postgres import dialect

        statement = re.sub(r"x'([0-9a-f]*)'", r"'\\x\1'::bytea", statement)
        return servers.run_sql(
            os.environ["MEMWARDEN_DATABASE_URL"],
            dialect.statement(statement).text,
            arguments,
            schema=servers.schema_of(project),
        )
    with closing(sqlite3.connect(database(project), isolation_level=None)) as connection:
        return connection.execute(statement, arguments).fetchall()


def lose_database(project):
    if os.environ.get(ON_POSTGRES):
        sql(project, f"DROP SCHEMA {servers.schema_of(project)} CASCADE")
    else:
        database(project).unlink()


def snapshot(project, file):
    """Copies the database of a store that is closed or idle, keyring and all."""
    with closing(backend_of(project).open()) as live, backup_files.writing(file) as copy:
        live.export(copy, lambda table: True)


def put_back(project, file):
    with backend_of(project).building(keep_old=False) as new, backup_files.reading(file, "a snapshot") as old:
        new.fill_from(old)


def steal(project, folder):
    shutil.copytree(database(project).parent, folder)
    if os.environ.get(ON_POSTGRES):
        snapshot(project, folder / "dump.db")


def anchor_folder(project, home):
    return home / "stores" / sql(project, "SELECT id FROM store")[0][0]


def files_under(*folders):
    return {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}


def texts(found):
    """Of an answer's hits, or of entries."""
    return [entry.text for entry in ([hit.entry for hit in found.hits] if hasattr(found, "hits") else found)]


def run(project, *arguments, code=0, stdin=None):
    result = CliRunner().invoke(app, ["-C", str(project), *map(str, arguments)], input=stdin, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def run_json(project, *arguments, **options):
    return json.loads(run(project, "--json", *arguments, **options).stdout)
