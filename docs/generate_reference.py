"""A MkDocs hook that writes the manual's three reference pages at build time, so that they cannot go out of date."""

from __future__ import annotations

import html
import inspect
import json
import re
from collections.abc import Iterator
from importlib import resources
from typing import TYPE_CHECKING, Any, get_args, get_type_hints

import typer

import memwarden
from memwarden.interfaces.cli.commands import program as new_program
from memwarden.interfaces.cli.guide import GUIDE, examples

if TYPE_CHECKING:
    from mkdocs.config.defaults import MkDocsConfig
    from mkdocs.structure.files import Files

HANDLES = ("memory", "review", "privacy", "audit", "maintenance")
SHARED_OPTIONS = ("-C", "--tenant", "--json")

Schema = dict[str, Any]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    from mkdocs.structure.files import File  # the tests read the pages without MkDocs

    for path, text in pages().items():
        files.append(File.generated(config, path, content=text))
    return files


def pages() -> dict[str, str]:
    return {
        "reference/python.md": "\n\n".join(_python_page()),
        "reference/cli.md": "\n\n".join(_command_page()),
        "reference/policy-schema.md": "\n\n".join(_schema_page()),
    }


def _prose(text: str) -> str:
    """Keep what looks like HTML or emphasis as text, outside code spans."""
    parts = re.split("(`[^`]*`)", text)
    parts[::2] = [re.sub(r"([|*\[])", r"\\\1", html.escape(part, quote=False)) for part in parts[::2]]
    return "".join(parts)


def _table(heads: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = [heads, ("---",) * len(heads), *rows]
    return "\n".join("| " + " | ".join(" ".join(cell.split()) for cell in line) + " |" for line in lines)


# Python


def _directive(documented: Any, **options: Any) -> str:
    """Ask mkdocstrings to render a class or a function from its docstrings."""
    return f"::: {documented.__module__}.{documented.__name__}\n    options: {json.dumps(options)}"


def _result_types(annotation: Any, found: list[type]) -> None:
    """Add to `found` each class of ours that the annotation names, and those that its fields name."""
    for argument in get_args(annotation):
        _result_types(argument, found)
    if inspect.isclass(annotation) and annotation.__module__.startswith("memwarden.") and annotation not in found:
        found.append(annotation)
        for name, field in get_type_hints(annotation).items():
            if not name.startswith("_"):
                _result_types(field, found)


def _python_page() -> Iterator[str]:
    handles = [get_type_hints(getattr(memwarden.Store, name))["return"] for name in HANDLES]
    results: list[type] = []
    for handle in handles:
        for name, method in inspect.getmembers(handle, inspect.isfunction):
            if not name.startswith("_"):
                _result_types(get_type_hints(method)["return"], results)
    exported = [getattr(memwarden, name) for name in memwarden.__all__]
    errors = [error for error in exported if inspect.isclass(error) and issubclass(error, Exception)]

    yield "# Python reference"
    yield (
        "This page is generated from the docstrings. [Python API](../api.md) shows how the parts fit together, and "
        "[Concepts](../concepts.md) defines the terms. Import names from `memwarden` itself, because the modules "
        "inside the package may change."
    )
    yield "## Opening a store"
    yield from map(_directive, (memwarden.Store, memwarden.AsyncStore, memwarden.connect, memwarden.require_policy))
    yield "## Saying who is calling"
    yield _directive(memwarden.Principal)
    yield (
        "Wherever a method takes a `subject`, `memwarden.SHARED` means an entry that is about nobody. "
        "For reading, `memwarden.ANY` means every subject."
    )
    yield "## Handles"
    yield (
        "A handle is a group of methods that act as one principal. Get one from the store's method of the same name, "
        "such as `store.memory(principal)`. The handles of `AsyncStore` have the same methods, to be awaited."
    )
    yield from map(_directive, handles)
    yield "## Results"
    yield from map(_directive, sorted(results, key=lambda result: result.__name__))
    yield "## Errors"
    yield from map(_directive, sorted(errors, key=lambda error: len(error.__mro__)))


# Commands


def _parameter_rows(command: Any, context: Any, *, shared: bool) -> list[tuple[str, ...]]:
    parameters = [parameter for parameter in command.params if (parameter.opts[0] in SHARED_OPTIONS) == shared]
    records = filter(None, (parameter.get_help_record(context) for parameter in parameters))
    return [(f"<code>{html.escape(name).replace('|', '&#124;')}</code>", _prose(text)) for name, text in records]


def _command(command: Any, path: list[str]) -> Iterator[str]:
    name = " ".join(["memwarden", *path])
    context = typer.Context(command, info_name=name)
    yield f"{'#' * (len(path) + 2)} {name}"
    yield _prose(inspect.cleandoc(command.help or ""))
    if hasattr(command, "commands"):
        for word, subcommand in command.commands.items():
            yield from _command(subcommand, [*path, word])
        return
    yield f"```text\n{name} {' '.join(command.collect_usage_pieces(context))}\n```"
    if rows := _parameter_rows(command, context, shared=False):
        yield _table(("Argument or option", "Meaning"), rows)
    if lines := examples(path):
        yield "\n".join(["```sh", *lines, "```"])


def _command_page() -> Iterator[str]:
    program: Any = typer.main.get_command(new_program())
    yield "# Command reference"
    yield (
        "This page is generated from the commands, and says what `--help` says. [Command line](../cli.md) covers exit "
        "codes and environment variables. Every command takes these options:"
    )
    yield _table(("Option", "Meaning"), _parameter_rows(program, typer.Context(program), shared=True))
    remaining = {name: command for name, command in program.commands.items() if not command.hidden}
    tasks = {task: [example.split()[0] for example in lines] for task, lines in GUIDE.items()}
    for task, names in (tasks | {"Other commands": list(remaining)}).items():
        if commands := {name: remaining.pop(name) for name in names if name in remaining}:
            yield f"## {task}"
            for name, command in commands.items():
                yield from _command(command, [name])


# The policy schema


def _load_schema(name: str) -> Schema:
    schema: Schema = json.loads(resources.files("memwarden.policy").joinpath(f"schemas/{name}.json").read_bytes())
    return schema


def _resolved(schema: Any, definitions: Schema) -> Any:
    """The schema with each `$ref` replaced by what it names."""
    if not isinstance(schema, dict):
        return schema
    named = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else {}
    return {key: _resolved(value, definitions) for key, value in (named | schema).items() if key != "$ref"}


def _allowed(schema: Schema) -> str:
    """What a field may hold, in words."""
    if "const" in schema or "enum" in schema:
        values = [value if isinstance(value, str) else json.dumps(value) for value in schema.get("enum", [])]
        return ", ".join(f"`{value}`" for value in values or [json.dumps(schema["const"]).strip('"')])
    kind = schema.get("type", "any value")
    if kind == "array":
        return f"list of: {_allowed(schema['items'])}"
    if kind == "object":
        return "mapping"
    if "title" in schema:
        return _prose(schema["title"])
    if "minimum" in schema and "maximum" in schema:
        return f"{kind}, {schema['minimum']:,} to {schema['maximum']:,}"
    return kind if isinstance(kind, str) else " or ".join(kind)


def _field_rows(schema: Schema, path: str) -> Iterator[tuple[str, ...]]:
    fields = dict(schema.get("properties", {}))
    if isinstance(schema.get("additionalProperties"), dict):
        fields["NAME"] = schema["additionalProperties"]
    for name, field in fields.items():
        yield _field_row(f"{path}.{name}", field, name in schema.get("required", []))
        yield from _field_rows(field, f"{path}.{name}")
    if "items" in schema:
        yield from _field_rows(schema["items"], f"{path}[]")


def _field_row(path: str, field: Schema, required: bool) -> tuple[str, ...]:
    name = path.lstrip(".").replace(".", ".<wbr>")  # a long path may break at its dots
    meaning = ("**Required.** " if required else "") + _prose(field.get("description", ""))
    return f"<code>{name}</code>", _allowed(field), meaning


def _sections(schema: Schema) -> Iterator[str]:
    """A table of the schema's own fields, and a section for each that has fields in turn."""
    heads = ("Field", "Values", "Meaning")
    fields, required = schema["properties"], schema.get("required", [])
    yield _table(heads, [_field_row(name, field, name in required) for name, field in fields.items()])
    for name, field in fields.items():
        if rows := list(_field_rows(field, name)):
            yield from (f"### {name}", _prose(field["description"]), _table(heads, rows))


def _schema_page() -> Iterator[str]:
    policy, extension = _load_schema("policy"), _load_schema("extension")
    # The extension's fields get the second half of the page.
    policy = _resolved(policy, policy["$defs"] | {"memwarden": {"type": "object"}})
    yield "# Policy schema"
    yield (
        "This page is generated from the JSON schemas of the policy file, which `memwarden schema` prints. "
        "[Policy file](../policy-file.md) has the rules that span several fields. In a field's path, `[]` stands for "
        "an item of a list and `NAME` for a key that you choose. A required field is required only if its parent is "
        "present."
    )
    yield from ("## The standard fields", _prose(policy["description"]), *_sections(policy))
    yield from ("## extensions.memwarden", _prose(extension["description"]), *_sections(extension))
