"""The manual's examples run, its links lead somewhere, and it leaves out no page, command or field."""

import json
import os
import re
import runpy
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import typer
import yaml
from selection import NEEDS_FRAMEWORKS
from support import ROOT, app, new_project, open_store

import memwarden
from memwarden.model.enums import EventName
from memwarden.policy.load import POLICY_PATH

FILES = {file.name: file for file in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
PAGES = {name: file.read_text(encoding="utf-8") for name, file in FILES.items()}
REFERENCE = runpy.run_path(str(ROOT / "docs/generate_reference.py"))["pages"]()
FENCE = re.compile(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)
# The tutorial has a test of its own, and so have the pages on the policy file.
WITH_EXAMPLES = sorted(
    name
    for name, text in PAGES.items()
    if re.search("```(python|console|yaml)", text) and not name.startswith(("policy-", "tutorial"))
)
# What these pages' commands report depends on the embedding model. The others start faster without it.
NEED_THE_MODEL = ("evaluation.md",)


@pytest.fixture(autouse=True)
def active_environment(monkeypatch):
    """As in a terminal where the virtual environment is active, for shell and Python examples alike."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


def blocks(page, language):
    return [code for found, _, code in FENCE.findall(PAGES[page]) if found == language]


def commands(group, prefix="memwarden"):
    for name, command in group.commands.items():
        yield from commands(command, f"{prefix} {name}") if hasattr(command, "commands") else [f"{prefix} {name}"]


def anchors(text):
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", text))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def shell(script, folder, **variables):
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(["sh", "-ec", script], cwd=folder, env=os.environ | variables, **output)


def test_every_command_event_and_variable_is_documented():
    source = "".join(file.read_text(encoding="utf-8") for file in ROOT.glob("src/**/*.py"))
    names = [*commands(typer.main.get_command(app)), *EventName, *set(re.findall("MEMWARDEN_[A-Z_]+[A-Z]", source))]
    manual = "".join(PAGES.values())
    assert "memwarden log verify" in names
    assert [name for name in names if name not in manual] == []


def test_the_reference_has_every_command_public_name_and_policy_field():
    headings = re.findall(r"(?m)^#+ (.*)", REFERENCE["reference/cli.md"])
    assert [name for name in commands(typer.main.get_command(app)) if name not in headings] == []

    documented = re.findall(r"(?:::: [\w.]+|`memwarden)\.(\w+)", REFERENCE["reference/python.md"])
    returned = ["Memory", "Review", "Privacy", "Audit", "Maintenance", "Receipt", "Showing", "Plan", "Event"]
    assert [name for name in [*memwarden.__all__, *returned] if name not in documented] == []

    fields = set()
    for name in ("policy", "extension"):
        schema = (ROOT / f"src/memwarden/policy/schemas/{name}.json").read_bytes()
        json.loads(schema, object_hook=lambda node: fields.update(node.get("properties", ())) or node)
    assert "purge_sla" in fields
    assert fields - set(re.findall(r"(\w+)</code>", REFERENCE["reference/policy-schema.md"])) == set()


def test_every_page_is_in_the_navigation_and_the_index():
    sections = yaml.safe_load((ROOT / "mkdocs.yml").read_text(encoding="utf-8"))["nav"]
    listed = [page for section in sections for pages in section.values() for page in pages]
    written = [file.relative_to(ROOT / "docs").as_posix() for file in ROOT.glob("docs/**/*.md")]
    assert sorted(listed) == sorted([*written, *REFERENCE])
    assert [page for page in written if f"({page})" not in PAGES["index.md"]] == ["index.md"]


def test_every_link_leads_somewhere():
    """As GitHub shows the pages. MkDocs checks the built manual, which lacks the files outside docs/."""
    broken = []
    for name, text in PAGES.items():
        for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", FENCE.sub("", text)):
            file = FILES[name].parent / (target or name)
            linked = REFERENCE.get(target) or (file.exists() and PAGES.get(file.name, "not a page"))
            if not linked or (anchor and target not in REFERENCE and anchor not in anchors(linked)):
                broken.append((name, target, anchor))
    assert broken == []


def test_no_concept_is_used_before_it_is_defined():
    parts = re.split(r"(?m)^### (.*)\n", re.sub(r"(?m)^## .*", "", PAGES["concepts.md"]))
    terms = parts[1::2]
    assert len(terms) >= 26
    early = [term for place, term in enumerate(terms) if re.search(rf"(?i)\b{term}", " ".join(parts[: 2 * place + 1]))]
    assert early == []


def test_ci_runs_the_readmes_test_command():
    assert blocks("README.md", "sh")[1] in (ROOT / ".ci/run").read_text()


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_the_examples_run(page, tmp_path, monkeypatch):
    variables = {} if page in NEED_THE_MODEL else {"MEMWARDEN_MODEL": "none"}
    for number, session in enumerate(blocks(page, "console")):
        script = "\n".join(re.findall(r"(?m)^\$ (.*)", session))
        done = shell(script, new_project(tmp_path / f"console-{number}"), **variables)
        assert done.returncode == 0, done.stdout
    for number, code in enumerate(code for code in blocks(page, "python") if not NEEDS_FRAMEWORKS.search(code)):
        monkeypatch.chdir(new_project(tmp_path / f"python-{number}"))
        Path("example.py").write_text(code, encoding="utf-8")
        run_in_this_process("example.py")
    for number, settings in enumerate(blocks(page, "yaml")):
        file = new_project(tmp_path / f"settings-{number}") / POLICY_PATH
        file.write_text(file.read_text() + settings)
        open_store(file.parents[1]).close()


def run_in_this_process(file):
    """Closes afterwards the stores that the program left open, as its exit would."""
    real_open = memwarden.Store.open
    with ExitStack() as stores, pytest.MonkeyPatch.context() as patch:
        patch.setattr(memwarden.Store, "open", lambda *args, **kwargs: stores.enter_context(real_open(*args, **kwargs)))
        runpy.run_path(file, run_name="__main__")


def follow_session(session, folder):
    """Each command prints the lines that are shown below it, and fails only if one of them is an error."""
    for step in re.split(r"(?m)^\$ ", session)[1:]:
        command, *shown = step.splitlines()
        done = shell(command, folder)
        assert done.returncode == any(line.startswith("error:") for line in shown), (command, done.stdout)
        for line in shown:
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert re.search(f"(?m)^{pattern}$", done.stdout), (command, line, done.stdout)


def edit(file, diff):
    lines = diff.splitlines(keepends=True)
    before, after = ("".join(line[1:] for line in lines if line[0] in signs) for signs in (" -", " +"))
    assert file.read_text().count(before) == 1
    file.write_text(file.read_text().replace(before, after))


@pytest.mark.slow
def test_the_tutorial_works_word_for_word(tmp_path):
    install, enter_folder, *steps = FENCE.findall(PAGES["tutorial.md"])
    assert blocks("README.md", "sh")[0].startswith(install[2].splitlines()[0])
    (tmp_path / "source").mkdir()
    folder = Path(shell(f"{enter_folder[2]}pwd", tmp_path / "source").stdout.strip())
    assert folder.parent.samefile(tmp_path)
    assert {language for language, _, _ in steps} == {"console", "python", "diff"}
    for language, file_name, code in steps:
        if language == "python":
            (folder / file_name).write_text(code, encoding="utf-8")
        elif language == "diff":
            edit(folder / POLICY_PATH, code)
        else:
            follow_session(code, folder)
