"""The deployment files pass their linters, and what they ask of memwarden exists. No container is run."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from serving import certificate, serving
from support import POLICY_PATH, ROOT, app, profile_text, run

DEPLOY = ROOT / "deploy"
MANIFESTS = sorted(DEPLOY.glob("kubernetes/*.yaml"))
RESOURCES = [resource for file in MANIFESTS for resource in yaml.safe_load_all(file.read_text())]
PODS = [resource["spec"]["template"]["spec"] for resource in RESOURCES if resource["kind"] in ("Deployment", "Job")]
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()


def lint(name, *arguments, **environment):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    program = shutil.which(name, path=path) or pytest.skip(f"needs {name} on PATH")
    return subprocess.run([program, *arguments], capture_output=True, text=True, env=os.environ | environment)


def test_hadolint_finds_nothing():
    done = lint("hadolint", "--failure-threshold", "style", DEPLOY / "Dockerfile")
    assert (done.returncode, done.stdout) == (0, "")


def test_the_manifests_fit_the_kubernetes_schemas():
    done = lint("kubernetes-validate", "--strict", *MANIFESTS)
    assert (done.returncode, (done.stdout + done.stderr).count(" passed ")) == (0, len(RESOURCES)), done


def test_compose_accepts_its_file_once_the_secrets_are_given_and_verifies_first():
    options = ["-f", DEPLOY / "compose.yaml", "--env-file", DEPLOY / "env.example", "--profile", "*"]
    secrets = ["POSTGRES_PASSWORD", "DATABASE_PASSWORD", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
    assert "required variable" in lint("docker-compose", *options, "config").stderr
    done = lint("docker-compose", *options, "config", "--format", "json", **dict.fromkeys(secrets, "dummy"))
    assert (done.returncode, done.stderr) == (0, "")
    services = json.loads(done.stdout)["services"]
    assert services["verify"]["command"] == ["verify"]
    name, *arguments = services["memwarden"]["command"]
    assert typer.main.get_command(app).commands[name].make_context(name, arguments).params["workers"] == 2
    for name in ("init", "memwarden"):
        assert services[name]["depends_on"]["verify"]["condition"] == "service_completed_successfully"


def test_every_pod_verifies_the_policy_that_it_then_uses():
    assert len(PODS) == 2
    for pod in PODS:
        [first], [main] = pod["initContainers"], pod["containers"]
        assert (first["args"], first["volumeMounts"]) == (["verify"], main["volumeMounts"][:2])
        assert {mount["name"] for mount in main["volumeMounts"]} == {volume["name"] for volume in pod["volumes"]}


def test_the_probes_that_decide_on_traffic_work(store, tmp_path):
    [path] = {
        container["readinessProbe"]["httpGet"]["path"]
        for pod in PODS
        for container in pod["containers"]
        if "ports" in container
    }
    *_, script = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["memwarden"]["healthcheck"]["test"]
    assert (path, path in script) == ("/servingz", True)
    with serving(store, tls_cert=(file := certificate(tmp_path / "tls.pem")), tls_key=file) as served:
        script = script.replace("8443", served.url.rpartition(":")[2])
        assert subprocess.run([sys.executable, "-c", script]).returncode == 0
        assert subprocess.run([sys.executable, "-c", script.replace(path, "/metrics")]).returncode == 1


def test_every_command_option_and_variable_exists():
    commands = [shlex.split(line) for line in re.findall(r"(?:RUN|&&) memwarden ([^&\\\n]+)", DOCKERFILE)]
    commands.append(json.loads(re.search("(?m)^CMD (.*)", DOCKERFILE)[1]))
    assert [command[0] for command in commands] == ["init", "remember", "doctor", "serve"]
    for name, *arguments in commands:
        typer.main.get_command(app).commands[name].make_context(name, arguments)
    source = "".join(file.read_text(encoding="utf-8") for file in ROOT.glob("src/**/*.py"))
    settings = re.sub("#.*", "", "".join(file.read_text() for file in DEPLOY.rglob("*") if file.is_file()))
    assert [name for name in set(re.findall("MEMWARDEN_[A-Z0-9_]+", settings)) if name not in source] == []


def mount(folder, files):
    """As Kubernetes lays out a ConfigMap: links that lead through a link to the current version."""
    (folder / "..version").mkdir(parents=True)
    (folder / "..data").symlink_to("..version")
    for name, content in files.items():
        (folder / "..version" / name).write_bytes(content)
        (folder / name).symlink_to(f"..data/{name}")


def test_the_init_step_passes_a_signed_policy_as_it_is_mounted_and_stops_an_edited_one(tmp_path, monkeypatch):
    source, pod, key, pem = (
        tmp_path / "source",
        tmp_path / "pod",
        Ed25519PrivateKey.generate(),
        serialization.Encoding.PEM,
    )
    (source / ".uai").mkdir(parents=True)
    (source / POLICY_PATH).write_text(text := profile_text("service", name="agent"))
    (tmp_path / "key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    run(source, "sign", "--key", tmp_path / "key")
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    mount(pod / "project/.uai", {file.name: file.read_bytes() for file in (source / ".uai").iterdir()})
    mount(pod / "keys", {f"{yaml.safe_load(text)['governance']['approvers'][0]}.pub": public})
    monkeypatch.setenv("MEMWARDEN_TRUSTED_KEYS", str(pod / "keys"))
    assert "is approved by" in run(pod / "project", *PODS[0]["initContainers"][0]["args"]).output
    (pod / "project" / POLICY_PATH).write_text(text.replace("P35D", "P36D"))
    run(pod / "project", "verify", code=1)
