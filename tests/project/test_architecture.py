"""Reads the source's syntax tree, to keep each job in the one place that SECURITY.md names for it."""

import ast
import functools
import re
from fnmatch import fnmatch
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src" / "memwarden"
SQL = re.compile(
    r"\b(SELECT\b.+\bFROM|INSERT (OR \w+ )?INTO|UPDATE\b.+\bSET|DELETE FROM|(CREATE|DROP|ALTER) (TABLE|INDEX))\b", re.S
)
# They read other products' databases.
FOREIGN_SQL = [
    *(f"assurance/maqs/{name}.py" for name in ("snapshot", "tables", "databases")),
    "ingest/mem0_files.py",
    "interfaces/importers/mem0_store.py",
]
# A fork and a restore copy whole stores, row by row. They show nothing to a caller, and decide nothing.
COPIERS = ["operations/admin/adopt.py", "operations/backup/restore.py", "operations/backup/restore_keys.py"]
# They decrypt to check or to index, and return no entry.
CHECKERS = ["operations/admin/integrity.py", "assurance/maqs/own_data.py", "retrieval/partition.py"]

# They read content without a view, to compare, summarise or index it.
INTERNAL_READERS = [
    "assurance/evaluation.py",
    "operations/admin/deferred_vectors.py",
    "operations/admin/reindex.py",
    "operations/retention/summaries.py",
    "operations/review/anomalies.py",
    "operations/sync/replica/incoming.py",
    "operations/sync/replica/outgoing.py",
    "operations/transfer/import_plan.py",
]

ENTRIES = "storage.tables.entries."
ONLY_IN = {
    "model.entry.Entry": ["engine/reader.py"],
    "engine.reader.Visible": ["engine/reader.py"],
    ENTRIES + "unverified_label": ["engine/reader.py", *CHECKERS],
    ENTRIES + "decrypt_without_mac_check": ["engine/reader.py"],
    ENTRIES + "decrypt_*": ["engine/reader.py", *CHECKERS, *COPIERS],
    ENTRIES + "Row": ["engine/writer.py", "storage/*"],
    ENTRIES + "insert*": ["engine/writer.py", *COPIERS],
    ENTRIES + "give_body": ["engine/writer.py", *COPIERS],
    ENTRIES + "rewrite": ["engine/writer.py", "engine/tombstones.py"],
    ENTRIES + "replace_material": ["engine/writer.py"],
    ENTRIES + "update*": [
        *(f"engine/{name}.py" for name in ("writer", "tombstones", "endings", "purge", "clock")),
        *COPIERS,
    ],
    "storage.tables.deletion.delete_keys_and_bodies": ["engine/purge.py"],
    "storage.tables.deletion.delete_rows": ["engine/purge.py"],
    "engine.reader.internal_content": ["engine/*", *INTERNAL_READERS],
    "contract.decisions.decide": ["contract/*"],
    "contract.decisions.Decision": ["contract/*"],
    "contract.admission.Admission": ["contract/*"],
    "engine.transaction.Transaction": ["engine/transaction.py"],
    "engine.runtime.Runtime": ["operations/admin/startup.py", *COPIERS],
}


@functools.cache
def trees():
    return {
        path.relative_to(SOURCE).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
        for path in SOURCE.rglob("*.py")
    }


def calls_in(file, tree):
    """The full name of everything of ours that is called, however it was imported."""
    module = file.removesuffix(".py").replace("/", ".")
    names = {
        node.name: f"{module}.{node.name}" for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)
    }
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("memwarden."):
            package = node.module.removeprefix("memwarden.")
            names |= {alias.asname or alias.name: f"{package}.{alias.name}" for alias in node.names}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            first, dot, rest = ast.unparse(node.func).partition(".")
            if first in names:
                yield names[first] + dot + rest


@functools.cache
def all_calls():
    return {file: set(calls_in(file, tree)) for file, tree in trees().items()}


def files_with(is_wanted):
    return {file for file, tree in trees().items() if any(is_wanted(node) for node in ast.walk(tree))}


def outside(files, allowed):
    return sorted(file for file in files if not any(fnmatch(file, pattern) for pattern in allowed))


@pytest.mark.parametrize("name", ONLY_IN)
def test_each_job_is_done_in_its_own_place(name):
    callers = {file for file, called in all_calls().items() if any(fnmatch(call, name) for call in called)}
    assert callers, "nothing calls it, so this line guards nothing"
    own_module = name.rpartition(".")[0].replace(".", "/") + ".py"
    assert outside(callers, [own_module, *ONLY_IN[name]]) == []


def test_all_sql_on_our_tables_is_in_storage():
    def is_sql(node):
        is_text = isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str))
        return is_text and SQL.search(ast.unparse(node))

    def runs_sql(node):
        return isinstance(node, ast.Call) and re.search(r"(?<!^self)\.execute(many|script)?$", ast.unparse(node.func))

    files = files_with(is_sql) | files_with(runs_sql)
    assert "storage/tables/entries.py" in files
    assert outside(files, ["storage/*", *FOREIGN_SQL]) == []


def test_only_the_contract_changes_what_a_label_grants():
    def relabels(node):
        if not (isinstance(node, ast.Call) and ast.unparse(node.func).endswith("._replace")):
            return False
        given = (keyword for keyword in node.keywords if ast.unparse(keyword.value) != "None")
        return any(
            keyword.arg in ("trust", "classification", "scope", "origin", "label", "held_for") for keyword in given
        )

    files = files_with(relabels)
    assert "contract/provenance.py" in files
    assert outside(files, ["contract/*"]) == []


def test_the_contract_reads_no_clock_file_or_database():
    def does_io(node):
        modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        modules += [node.module] if isinstance(node, ast.ImportFrom) else []
        return not {"time", "os", "pathlib", "sqlite3", "socket", "random"}.isdisjoint(modules)

    files = files_with(does_io)
    assert "engine/transaction.py" in files
    assert [file for file in files if file.startswith("contract/")] == []


def test_a_loop_variable_is_named_after_its_element():
    assert files_with(lambda node: isinstance(node, ast.Name) and node.id == "each") == set()


def test_the_files_that_a_reviewer_is_sent_to_exist():
    for page in ("SECURITY.md", "docs/architecture.md", "CONTRIBUTING.md"):
        named = re.findall(r"`((?:\w+/)+\w+\.py)`", (ROOT / page).read_text(encoding="utf-8"))
        assert named
        assert [path for path in named if not (SOURCE / path).exists() and not (ROOT / path).exists()] == []
