"""What programs may rely on: names, signatures, commands and routes, against the snapshot in surface.txt.

A line that is new needs only `UPDATE_SURFACE=1 pytest tests/project/test_surface.py`. That never takes a line out,
because a line that is gone breaks a program written against a release.
"""

import dataclasses
import inspect
import os
import sys
from importlib import import_module
from pathlib import Path
from unittest.mock import Mock

import typer
from support import app

import memwarden
from memwarden.api import async_store
from memwarden.interfaces.http import client
from memwarden.interfaces.http.app import create_app
from memwarden.interfaces.http.service import Service
from memwarden.model import privacy, review

SNAPSHOT = Path(__file__).with_name("surface.txt")
COMPAT = ("", ".anthropic", ".crewai", ".google_adk", ".langgraph", ".mem0", ".openai_agents", ".pydantic_ai")
# These are installed apart. Only our own names are listed, and those can be read with stand-ins in their place.
APART = ("crewai.memory.types", "google.adk.events", "google.adk.sessions")
APART += ("google.adk.memory.base_memory_service", "google.adk.memory.memory_entry")
HANDLES = ("Memory", "Review", "Privacy", "Audit", "Maintenance")


def ours(thing):
    return getattr(thing, "__module__", "").startswith("memwarden")


def parameters(name, function):
    """One line for each, so that a new optional one changes no other, and one line for all that are required."""
    own = [each for each in inspect.signature(function).parameters.values() if each.name not in ("self", "cls")]
    named = [each for each in own if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    yield f"{name}({', '.join(each.name for each in named if each.default is each.empty)})"
    for place, each in enumerate(named):
        simple = each.default is None or type(each.default) in (bool, int, float, str)
        default = f" = {each.default!r}" if simple else ""
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{name} takes {each.name}{default}, in place {place + 1}"
        elif each.default is not each.empty:
            yield f"{name} takes {each.name}{default}"


def described(name, thing, built_by_users=True):
    if inspect.isfunction(thing):
        yield from parameters(name, thing)
        return
    yield name
    if not inspect.isclass(thing):
        return
    if issubclass(thing, BaseException):
        yield from (f"{name} is a {base.__name__}" for base in thing.__mro__[1:-2])
    if built_by_users and inspect.isfunction(thing.__init__) and ours(thing.__init__):
        yield from parameters(name, thing.__init__)
    members = {member for base in thing.__mro__ if ours(base) for member in vars(base)}
    members |= {field.name for field in dataclasses.fields(thing)} if dataclasses.is_dataclass(thing) else set()
    for member in (each for each in members if not each.startswith("_")):
        value = getattr(thing, member, None)
        callable_ = inspect.isfunction(value) or inspect.ismethod(value)
        yield from parameters(f"{name}.{member}", value) if callable_ else [f"{name}.{member}"]


def python_names():
    for name in memwarden.__all__:
        yield from described(f"memwarden.{name}", getattr(memwarden, name), built_by_users=name == "Principal")
    for module in (import_module(f"memwarden.compat{each}") for each in COMPAT):
        for name in module.__all__:
            yield from described(f"{module.__name__}.{name}", getattr(module, name))
    returned = [getattr(async_store, f"{prefix}{name}") for prefix in ("", "Async") for name in HANDLES]
    returned += [client.Connection, client.AsyncConnection]
    returned += [
        each
        for module in (privacy, review)
        for name, each in vars(module).items()
        if dataclasses.is_dataclass(each) and each.__module__ == module.__name__ and not name.startswith("_")
    ]
    for each in returned:
        yield from described(each.__name__, each, built_by_users=False)


def commands(command, name="$ memwarden"):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each not in arguments]
    required = [each.name.upper() for each in arguments if each.required]
    yield " ".join([name, *required, *(each.opts[0] for each in options if each.required)])
    yield from (f"{name} takes {each.name.upper()}, in place {place + 1}" for place, each in enumerate(arguments))
    yield from (f"{name} takes {flag}" for each in options for flag in (*each.opts, *each.secondary_opts))
    for word, own in getattr(command, "commands", {}).items():
        yield from commands(own, f"{name} {word}")


def routes(store):
    document = create_app(Service(store)).openapi()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            if "$ref" in body:
                body = document["components"]["schemas"][body["$ref"].rpartition("/")[2]]
            name, required = f"{method.upper()} {path}", body.get("required", [])
            yield f"{name} ({', '.join(sorted(required))})"
            fields = [*body.get("properties", {}), *(each["name"] for each in operation.get("parameters", []))]
            yield from (f"{name} takes {field}" for field in fields if field not in required)


def test_nothing_public_is_gone_and_nothing_is_added_unawares(store, monkeypatch):
    for name in APART:
        monkeypatch.setitem(sys.modules, name, Mock(BaseMemoryService=object))
    current = {*python_names(), *commands(typer.main.get_command(app)), *routes(store)}
    released = set(SNAPSHOT.read_text(encoding="utf-8").splitlines())
    if os.environ.get("UPDATE_SURFACE"):
        released |= current
        SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(released)), encoding="utf-8")
    assert sorted(released - current) == [], "These are gone."
    assert sorted(current - released) == [], "These are new."
