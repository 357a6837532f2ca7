"""What every command shares: the options -C, --tenant and --json, output, and asking before destroying."""

from __future__ import annotations

import functools
import inspect
import io
import json
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from memwarden.interfaces.cli.guide import Program
from memwarden.model import validation
from memwarden.model.errors import InvalidInput, MemwardenError
from memwarden.storage.worktrees import store_project

Directory = Annotated[
    Path | None, typer.Option("-C", metavar="DIR", help="Start in this folder instead of the working folder.")
]
Tenant = Annotated[str | None, typer.Option("--tenant", help="The tenant to act in, under a multi-tenant policy.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]

_keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
SHARED_OPTIONS = (
    _keyword("directory", annotation=Directory, default=None),
    _keyword("tenant", annotation=Tenant, default=None),
    _keyword("as_json", annotation=AsJson, default=False),
)

# Characters with which text could move the cursor, recolour a terminal or reverse what it shows.
_TERMINAL_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _TERMINAL_CONTROLS.sub(lambda match: f"\\u{ord(match.group()):04x}", text)


def shown_name(name: str) -> str:
    """A subject's or tenant's name in a listing. An odd one is quoted, so that it cannot pass for more or for less."""
    return name if re.fullmatch(r"[\w.@:/+-]+", name) else json.dumps(name, ensure_ascii=not name.isprintable())


def _json(data: Any, indent: int | None = None) -> str:
    unicode = (sys.stdout.encoding or "").lower().startswith("utf")
    return json.dumps(data, indent=indent, ensure_ascii=not unicode)


def note(message: str) -> None:
    """Print to standard error, which is for people even under --json."""
    print(printable(message), file=sys.stderr)


@dataclass(frozen=True)
class Invocation:
    """The shared options of one command."""

    directory: Path | None = None
    tenant: str | None = None
    as_json: bool = False
    command: str = ""  # such as "token create"

    @property
    def start(self) -> Path:
        return validation.absolute(self.directory or Path())

    def checkout(self) -> Path:
        """The nearest folder at or above the start that is a project or a worktree's copy of one, or else the start."""
        start = self.start.resolve()
        if not start.is_dir():
            raise InvalidInput(f"-C: {start} is not a folder.")
        return next((folder for folder in (start, *start.parents) if (store_project(folder) / ".uai").is_dir()), start)

    def project(self) -> Path:
        """The folder that holds the store. For a git worktree, it is in the main checkout."""
        return store_project(self.checkout())

    def show(self, data: Any, text: str) -> None:
        """Print `data` under --json, and `text` otherwise."""
        print(printable(_json(data, 2) if self.as_json else text))

    def show_each(self, items: Iterable[tuple[Any, str]]) -> None:
        """As `show`, for a list that is printed while it is read. Under --json it is one array."""
        separator = "["
        for data, text in items:
            print(printable(f"{separator}{_json(data)}" if self.as_json else text))
            separator = ","
        if self.as_json:
            print("[]" if separator == "[" else "]")


def confirm(what_happens: str, *, yes: bool) -> None:
    note(what_happens)
    if yes:
        return
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise MemwardenError("Nothing was changed. Answer y, or pass --yes.")


def _name_of(context: Any) -> str:
    return f"{_name_of(context.parent)} {context.info_name}".strip() if context.parent else ""


def carry_out(function: Callable[..., None], call: Invocation, own: dict[str, Any]) -> None:
    """A `MemwardenError` becomes exit code 1."""
    try:
        function(call, **own)
    except MemwardenError as error:
        if call.as_json:
            call.show({"error": type(error).__name__, "message": str(error)}, "")
        note(f"error: {error}")
        raise typer.Exit(1) from None


def escape_what_the_terminal_lacks() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def command(group: typer.Typer, name: str | None = None) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register a function whose first parameter is an `Invocation`."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(function)
        def run(
            *, context: typer.Context, directory: Path | None, tenant: str | None, as_json: bool, **own: Any
        ) -> None:
            before: Invocation = context.find_root().obj or Invocation()
            call = Invocation(
                directory or before.directory,
                before.tenant if tenant is None else tenant,
                as_json or before.as_json,
                _name_of(context),
            )
            carry_out(function, call, own)

        parameters = [
            *list(inspect.signature(function, eval_str=True).parameters.values())[1:],
            _keyword("context", annotation=typer.Context),
            *SHARED_OPTIONS,
        ]
        run.__dict__["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        group.command(name or function.__name__.replace("_", "-"))(run)
        return function

    return register


app = typer.Typer(cls=Program, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"memwarden {version('memwarden')}")
        raise typer.Exit


@app.callback()
def _options_before_the_command(
    context: typer.Context,
    directory: Directory = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Long-term memory for AI agents, governed by .uai/memory-maintenance.uai."""
    escape_what_the_terminal_lacks()
    context.obj = Invocation(directory, tenant, as_json)
