import shutil
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from support import app
from typer.testing import CliRunner


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def cli(project):
    """Runs a command in the project, and checks its exit code."""

    def run(*arguments, exits=0, answer=None):
        done = CliRunner().invoke(app, ["-C", str(project), *map(str, arguments)], input=answer, catch_exceptions=False)
        assert done.exit_code == exits, done.output
        return done

    return run


@pytest.fixture(scope="session")
def tool():
    return lambda name: shutil.which(name) or pytest.skip(f"{name} is not on PATH; see .ci/install-tools")


@pytest.fixture(scope="session")
def outside_data():
    folder = Path(__file__).parents[3] / "shared" / "data"
    return folder if folder.is_dir() else pytest.skip("../shared/data is not here")


@pytest.fixture
def keys(tmp_path):
    """A folder outside the project, with NAME.pub and NAME.pem for three approvers and a stranger."""
    folder = tmp_path / "keys"
    folder.mkdir()
    pem = serialization.Encoding.PEM
    for name in ("security", "privacy", "sre", "stranger"):
        key = Ed25519PrivateKey.generate()
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
        (folder / f"{name}.pem").write_bytes(private)
        (folder / f"{name}.pub").write_bytes(public)
    return folder
