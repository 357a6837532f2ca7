"""What every command shares: the options -C, --tenant and --json, output, and asking before destroying.

It does not import Typer, so that the commands of `shortcut.py` can run without it.
"""

from __future__ import annotations

import functools
import inspect
import io
import json
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from memwarden.model import validation
from memwarden.model.errors import InvalidInput, MemwardenError
from memwarden.storage.worktrees import store_project


class Option:
    """Stands for `typer.Option` in an annotation, and takes the same arguments."""

    def __init__(self, *flags: str, **settings: Any) -> None:
        self.flags, self.settings = flags, settings


class Argument(Option):
    """Likewise, for `typer.Argument`."""


class WrongUsage(Exception):
    """Stands for `typer.BadParameter`: a message, and the option that it is about."""


Directory = Annotated[
    Path | None, Option("-C", metavar="DIR", help="Start in this folder instead of the working folder.")
]
Tenant = Annotated[str | None, Option("--tenant", help="The tenant to act in, under a multi-tenant policy.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]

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


def carry_out(function: Callable[..., None], call: Invocation, own: dict[str, Any]) -> None:
    """A `MemwardenError` becomes exit code 1."""
    try:
        function(call, **own)
    except MemwardenError as error:
        if call.as_json:
            call.show({"error": type(error).__name__, "message": str(error)}, "")
        note(f"error: {error}")
        sys.exit(1)


def escape_what_the_terminal_lacks() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


@dataclass
class Group:
    help: str = ""
    commands: dict[str, Callable[..., None]] = field(default_factory=dict)
    groups: dict[str, Group] = field(default_factory=dict)

    def group(self, name: str, help: str) -> Group:
        return self.groups.setdefault(name, Group(help))


def command(group: Group, name: str | None = None) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register a function whose first parameter is an `Invocation`."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        group.commands[name or function.__name__.replace("_", "-")] = function
        return function

    return register


def parameters_of(function: Callable[..., None]) -> list[inspect.Parameter]:
    return [*list(inspect.signature(function, eval_str=True).parameters.values())[1:], *SHARED_OPTIONS]


app = Group()
