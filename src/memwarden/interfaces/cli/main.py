"""The entry point."""

import atexit
import gc
import os
import sys
from contextlib import suppress
from pathlib import Path

from memwarden.interfaces.cli import shortcut
from memwarden.interfaces.cli.app import note
from memwarden.model import validation
from memwarden.model.errors import InvalidInput


def _run(arguments: list[str]) -> None:
    if shortcut.run(arguments):
        atexit._run_exitfuncs()  # such as that of a tracer which still has spans to send
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)  # the store is closed, and an orderly exit would only take the modules and the model apart
    from memwarden.interfaces.cli.commands import program

    program(arguments)(prog_name="memwarden")


def _open_closed_streams() -> None:
    """Open the null device for each closed standard stream. In this order, each gets its usual descriptor."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode, encoding="utf-8"))  # noqa: SIM115 - until the exit


def _explain(error: OSError) -> str:
    if isinstance(error, FileNotFoundError):
        try:
            validation.absolute(Path())
        except InvalidInput as gone:
            return str(gone)
    what = error.filename or "standard input or output"
    return f"Could not use {what}: {error.strerror or type(error).__name__}. What was already changed stays changed."


def _drop_unwritten() -> None:
    """Discard output that cannot be written, or Python would try again at exit and print a traceback."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main() -> None:
    atexit.register(gc.freeze)  # a last collection, of memory about to be freed anyway, would delay every command
    _open_closed_streams()
    try:
        try:
            _run(sys.argv[1:])
        finally:
            if not sys.stdout.closed:  # as the MCP server leaves it
                sys.stdout.flush()
    except OSError as error:
        if not isinstance(error, BrokenPipeError):  # a reader that has had enough, such as `head`, needs no message
            with suppress(OSError):  # standard error may be what failed, and the exit code still says so
                note(f"error: {_explain(error)}")
        _drop_unwritten()
        sys.exit(1)
