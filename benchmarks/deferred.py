"""Times `memwarden import` of chat with the default model, with and without --defer-embedding.

    python benchmarks/deferred.py LONGMEMEVAL_FOLDER [--subjects 1]

It then holds the deferring store open, and times the vectors that follow in the background.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from recall_sets import AGENT, read

from memwarden import Principal, Store

OPERATOR = Principal("benchmark", roles=["operator"])


def timed_import(project: Path, file: Path, *options: str) -> tuple[float, float]:
    """The seconds that it took by the clock, and of processor time."""
    Store.create(project).close()
    command = [sys.executable, "-m", "memwarden", "-C", str(project), "import", str(file), *options]
    used, began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    subprocess.run(command, capture_output=True, check=True)
    return time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def follow(project: Path, subjects: list[str]) -> None:
    began, used = time.perf_counter(), time.process_time()
    with Store.open(project) as store:
        memory, maintenance = store.memory(AGENT), store.maintenance(OPERATOR)
        waiting = maintenance.status()["vectors_pending"]
        users = sum(entry.origin == "user" for subject in subjects for entry in memory.list(subject=subject))
        for what, left in ((f"the users' {users:,} turns", waiting - users), (f"all {waiting:,} entries", 0)):
            while maintenance.status()["vectors_pending"] > left:
                time.sleep(1)
            spent = f"{time.perf_counter() - began:.0f} s ({time.process_time() - used:.0f} s of processor time)"
            print(f"In the background, {what} had vectors after {spent}", flush=True)
        if any(memory.recall("What did I buy?", subject=subject).degraded for subject in subjects):
            sys.exit("A recall is still degraded.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--subjects", type=int, default=1, help="how many of the set's subjects to take")
    asked = parser.parse_args()
    memories = read(asked.folder, "memories")
    subjects = sorted({row["subject"] for row in memories})[: asked.subjects]
    rows = [row for row in memories if row["subject"] in subjects]
    print(f"{len(rows):,} turns, {sum(len(row['text'].encode()) for row in rows) / 1e6:.2f} MB of text", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MEMWARDEN_HOME"] = str(Path(folder, "home"))
        (file := Path(folder, "chat.jsonl")).write_text("\n".join(map(json.dumps, rows)))
        usual = timed_import(Path(folder, "usual"), file)
        soon = timed_import(Path(folder, "deferring"), file, "--defer-embedding")
        print(f"import: {usual[0]:.1f} s ({usual[1]:.1f} s of processor time)")
        print(f"import --defer-embedding: {soon[0]:.1f} s ({soon[1]:.1f} s), ", end="")
        print(f"{usual[0] / soon[0]:.0f} times as soon ({usual[1] / soon[1]:.0f})", flush=True)
        follow(Path(folder, "deferring"), subjects)


if __name__ == "__main__":
    main()
