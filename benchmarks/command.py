"""Times `memwarden recall` and `memwarden hook` as whole processes, with the default model and without a model.

    python benchmarks/command.py [--against OTHER_CHECKOUT/src] [--runs 15]

With --against, that source takes turns with this one on stores of the same entries. Bytecode is compiled first.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src"
ENTRIES = 200
PROMPT = json.dumps({"hook_event_name": "UserPromptSubmit", "prompt": "Who keeps bees?", "session_id": "1"})
COMMANDS = {
    "recall": ("recall", "Who keeps bees?", "--subject", "dana"),
    "hook": ("hook", "claude-code", "--subject", "dana"),
}


def run(source: Path, project: Path, model: str, *arguments: str) -> tuple[float, float]:
    """The seconds that it took by the clock, and of processor time."""
    settings = {"PYTHONPATH": str(source), "MEMWARDEN_HOME": f"{project}-home", "MEMWARDEN_MODEL": model}
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"} | settings
    command = [sys.executable, "-m", "memwarden", *arguments]
    used, began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    done = subprocess.run(
        command, cwd=project, env=environment, input=PROMPT, capture_output=True, text=True, check=True
    )
    seconds = time.perf_counter() - began
    if arguments[0] in COMMANDS and ("hives" not in done.stdout or (model != "none") == ("keyword" in done.stderr)):
        sys.exit(f"{arguments[0]} did not answer as it should: {done.stderr}")
    return seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def fill(source: Path, project: Path) -> None:
    project.mkdir()
    rows = (json.dumps({"text": f"Keeps bees in {number} hives.", "subject": "dana"}) for number in range(ENTRIES))
    (project / "rows.jsonl").write_text("\n".join(rows))
    run(source, project, "english", "init")
    run(source, project, "english", "import", "rows.jsonl")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path)
    parser.add_argument("--runs", type=int, default=15)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sources = {Path(folder, "this"): SOURCE} | ({Path(folder, "other"): options.against} if options.against else {})
        for project, source in sources.items():
            fill(source.resolve(), project)
        for name, arguments in COMMANDS.items():
            able = {
                project: source.resolve()
                for project, source in sources.items()
                if name == "recall" or (source / "memwarden/interfaces/coding_agents").is_dir()
            }
            for model in ("english", "none"):
                rounds = [
                    [run(source, project, model, *arguments) for project, source in able.items()]
                    for _ in range(options.runs + 1)
                ]
                medians = [
                    [statistics.median(times) for times in zip(*own, strict=True)]
                    for own in zip(*rounds[1:], strict=True)
                ]
                (clock, processor), *other = medians
                line = f"{name}, model {model}: {clock:.2f} s ({processor:.2f} s of processor time)"
                for theirs, their_processor in other:
                    line += f", against {theirs:.2f} s ({their_processor:.2f} s): "
                    line += f"{theirs / clock:.2f} times as fast ({their_processor / processor:.2f})"
                print(line, flush=True)


if __name__ == "__main__":
    main()
