"""The commands that agents run on every turn start without Typer, and must read a line as it does."""

import json
import os
import random
import subprocess
import sys

import pytest
import typer

from memwarden.interfaces.cli import commands, shortcut

WORDS = [
    "bees",
    "",
    "-",
    "--",
    "-5",
    "0",
    "7",
    "007",
    "\N{ARABIC-INDIC DIGIT THREE}",
    "1_0",
    "2.5",
    "compact",
    "COMPACT",
]
WORDS += ["codex", ".", "no such folder", "a=b", "--limit=3", "--nothing", "-C.", "recall"]


@pytest.mark.parametrize("name", shortcut.MODULES)
def test_a_line_that_the_shortcut_takes_means_the_same_to_typer(name, monkeypatch):
    calls, chance, taken = [], random.Random(17), set()
    monkeypatch.setattr(commands, "carry_out", lambda *line: calls.append(line))
    program = typer.main.get_command(commands.program([name]))
    options = [option for option in program.commands[name].params if option.opts[0].startswith("-")]
    for _ in range(800):
        parts = [[chance.choice(["codex", chance.choice(WORDS)])] for _ in range(chance.choice([0, 1, 1, 1, 2]))]
        for option in chance.choices(options, k=chance.randrange(4)):
            parts.append([option.opts[0], *chance.choices(WORDS, k=(not option.is_flag) ^ (chance.random() < 0.05))])
        chance.shuffle(parts)
        before = chance.choice([[], [], ["--json"], ["-C", ".."], ["--tenant", "acme", "--json"], ["--tenant"]])
        words = [*before, name, *(word for part in parts for word in part)]
        if line := shortcut.read(words):
            program.main(words, "memwarden", standalone_mode=False)
            assert repr((*line[:2], sorted(line.own.items()))) == repr((*calls[-1][:2], sorted(calls[-1][2].items())))
            taken.update(words)
    assert {option.opts[0] for option in options} - taken <= {"--timeout"}


def test_as_a_process_it_answers_refuses_and_explains_and_loads_only_what_it_needs(project):
    def run(*words):
        settings = os.environ | {"MEMWARDEN_MODEL": "none"}
        command = [sys.executable, "-X", "importtime", "-m", "memwarden", "-C", project, *words]
        return subprocess.run(command, env=settings, capture_output=True, text=True, check=False)

    assert run("remember", "Keeps bees.", "--subject", "dana").returncode == 0
    answered = run("recall", "bees", "--subject", "dana", "--json")
    assert json.loads(answered.stdout)["hits"][0]["entry"]["text"] == "Keeps bees."
    needless = {"typer", "ssl", "memwarden.screens.scan", "memwarden.engine.writer"}
    assert (needless | {"numpy"}).intersection(answered.stderr.split()) == {"numpy"}
    refused = run("recall", "bees", "--subject", "dana", "--role", "nobody", "--json")
    assert (refused.returncode, json.loads(refused.stdout)["error"]) == (1, "Denied")
    misused = run("recall", "bees", "--subject", "dana", "--shared")
    assert misused.returncode == 2 and "Usage: memwarden recall" in misused.stderr and "only one of" in misused.stderr
