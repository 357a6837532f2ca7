"""Builds the Typer program. Importing a module of commands registers them; each loads what it needs when it runs."""

import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand

from memwarden.interfaces.cli import (  # noqa: F401
    assurance_commands,
    coding_agent_commands,
    completion,
    console_commands,
    demo,
    knowledge_commands,
    log_commands,
    maintenance_commands,
    maqs_commands,
    mcp_commands,
    memory_commands,
    move_commands,
    policy_approval,
    policy_checks,
    privacy_commands,
    retention_commands,
    review_commands,
    serve_commands,
    store_commands,
    sync_commands,
    transfer_commands,
)
from memwarden.interfaces.cli.app import (
    SHARED_OPTIONS,
    Argument,
    Group,
    Invocation,
    Option,
    WrongUsage,
    app,
    carry_out,
    escape_what_the_terminal_lacks,
    parameters_of,
)
from memwarden.interfaces.cli.guide import Program
from memwarden.interfaces.cli.shortcut import command_place


class _NeverBlocking(TyperCommand):
    """Clients read the exit code 2, which is that of wrong usage, as an order to stop the prompt."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if getattr(error, "exit_code", None) == 2:
                vars(error)["exit_code"] = 1
            raise


def _name_of(context: Any) -> str:
    return f"{_name_of(context.parent)} {context.info_name}".strip() if context.parent else ""


def _for_typer(parameter: inspect.Parameter) -> inspect.Parameter:
    match get_args(parameter.annotation):
        case (kind, Option() as own):
            make = typer.Argument if isinstance(own, Argument) else typer.Option
            return parameter.replace(annotation=Annotated[kind, make(*own.flags, **own.settings)])
    return parameter


def _taking(function: Callable[..., None], parameters: list[inspect.Parameter]) -> Callable[..., None]:
    """Typer reads the options from the function's signature."""
    context = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
    parameters = [*map(_for_typer, parameters), context]
    function.__dict__["__signature__"] = inspect.Signature(parameters)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return function


def _command(function: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(function)
    def run(*, context: typer.Context, directory: Path | None, tenant: str | None, as_json: bool, **own: Any) -> None:
        before: Invocation = context.find_root().obj or Invocation()
        call = Invocation(
            directory or before.directory,
            before.tenant if tenant is None else tenant,
            as_json or before.as_json,
            _name_of(context),
        )
        try:
            carry_out(function, call, own)
        except WrongUsage as error:
            raise typer.BadParameter(error.args[0], param_hint=next(iter(error.args[1:]), None)) from None

    return _taking(run, parameters_of(function))


def _add(program: typer.Typer, group: Group, only: str | None = None) -> typer.Typer:
    for name, function in group.commands.items():
        if only in (None, name):
            program.command(name, cls=_NeverBlocking if name == "hook" else None)(_command(function))
    for name, inner in group.groups.items():
        if only in (None, name):
            program.add_typer(
                _add(typer.Typer(no_args_is_help=True, help=inner.help, rich_markup_mode=None), inner), name=name
            )
    return program


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"memwarden {version('memwarden')}")
        raise typer.Exit


def _options_before_the_command(
    *, context: typer.Context, directory: Path | None, tenant: str | None, as_json: bool, version: bool
) -> None:
    """Long-term memory for AI agents, governed by .uai/memory-maintenance.uai."""
    escape_what_the_terminal_lacks()
    context.obj = Invocation(directory, tenant, as_json)


def program(words: Sequence[str] = ()) -> typer.Typer:
    """If the words name a command, it has only that one, since Typer builds them all before it reads the line."""
    named = next(iter(words[command_place(words) :]), None)
    root = typer.Typer(cls=Program, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    flag = Annotated[bool, Option("--version", callback=_show_version, is_eager=True, help="Print the version.")]
    version = inspect.Parameter("version", inspect.Parameter.KEYWORD_ONLY, annotation=flag, default=False)
    root.callback()(_taking(_options_before_the_command, [*SHARED_OPTIONS, version]))
    return _add(root, app, named if named in app.commands or named in app.groups else None)
