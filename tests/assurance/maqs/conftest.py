import functools
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
from support import Words, app
from typer.testing import CliRunner

from memwarden.assurance.maqs import adapters, memwarden_store

_command = functools.cache(typer.main.get_command)  # making it costs more than most of these audits


@pytest.fixture(autouse=True)
def small_embedder(request, monkeypatch):
    """Tests that ask for `real_model` have what users have."""
    if "real_model" not in request.fixturenames:
        for module in (adapters, memwarden_store):
            monkeypatch.setattr(module, "probing_embedder", Words)


@pytest.fixture(autouse=True)
def one_copy(monkeypatch):
    """A developer may have another version installed, which item 0.5 would report."""
    ours = Path(memwarden_store.__file__).resolve().parents[3]
    others = [folder for folder in sys.path if Path(folder, "memwarden").is_dir() and Path(folder).resolve() != ours]
    monkeypatch.setattr(
        memwarden_store, "sys", SimpleNamespace(path=[folder for folder in sys.path if folder not in others])
    )


@pytest.fixture
def real_model():
    assert "MiniLM" in memwarden_store.probing_embedder().name


class Report(dict):
    def __missing__(self, item):
        return next(row for row in self["items"] if row["id"] == item)

    def status(self, *items):
        return " ".join(self[item]["status"] for item in items)

    def failed(self):
        return {check["name"] for check in self["checks"] if check["result"] == "failed"}

    def states(self):
        return {store["path"]: store["state"] for store in self["map"]["stores"]}


@pytest.fixture(autouse=True)
def one_command(monkeypatch):
    monkeypatch.setattr("typer.testing._get_command", _command)


@pytest.fixture
def maqs():
    def run(*arguments, stdin=None):
        result = CliRunner().invoke(app, ["maqs", "--json", *map(str, arguments)], input=stdin, catch_exceptions=False)
        report = Report(json.loads(result.stdout))
        assert result.exit_code == ("error" in report or report["verdict"] == "DOES NOT PASS")
        return report

    return run


@pytest.fixture
def untouched(tmp_path_factory, monkeypatch):
    """Gives a function that says what is under some folders. Nothing may be left in the temporary folder."""
    temporary = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr("tempfile.tempdir", str(temporary))

    def state(*folders):
        paths = [path for folder in folders for path in (folder, *folder.rglob("*"))]
        return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}

    yield state
    assert list(temporary.iterdir()) == []
