import os
import subprocess
import sys

import pytest
from support import ROOT


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
@pytest.mark.slow
@pytest.mark.sampled(full=1)
def test_it_works_installed_outside_the_checkout(origin, tmp_path):
    pip, site, work = [sys.executable, "-m", "pip", "-q"], tmp_path / "site", tmp_path / "work"
    if origin == "wheel":
        call(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
        [source] = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        source = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("needs a git checkout")
    call(*pip, "install", "--no-deps", "--target", site, source)
    work.mkdir()
    there = {"cwd": work, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert call(sys.executable, "-c", "import memwarden; print(memwarden.__file__)", **there).startswith(str(site))
    assert (site / "memwarden/py.typed").exists()
    assert (site / "pytest_memwarden.py").exists()
    assert "[pytest11]\nmemwarden = pytest_memwarden" in next(site.glob("*.dist-info/entry_points.txt")).read_text()
    command = [sys.executable, site / "bin/memwarden"]
    for arguments in (["init"], ["validate", "--strict"], ["remember", "Drives a green hatchback.", "--shared"]):
        call(*command, *arguments, **there)
    assert "hatchback" in call(*command, "recall", "What car?", "--shared", **there)


def test_importing_the_package_and_its_commands_loads_nothing_heavy():
    code = (
        "import sys, memwarden, memwarden.interfaces.cli.main, memwarden.interfaces.cli.commands; print(*sys.modules)"
    )
    assert not {"numpy", "onnxruntime", "huggingface_hub"}.intersection(call(sys.executable, "-c", code).split())
