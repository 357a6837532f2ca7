"""Runs a plain line of the commands that agents run on every turn, without Typer.

Loading Typer and building its parser take longer than opening the store and answering. The options come from the
same annotations, and any line that is not plainly right, such as one with a mistake or with --help, is left to Typer.
"""

from __future__ import annotations

import gc
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from enum import Enum
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

from memwarden.interfaces.cli.app import (
    Argument,
    Invocation,
    WrongUsage,
    carry_out,
    escape_what_the_terminal_lacks,
    parameters_of,
)

MODULES = dict.fromkeys(("recall", "context", "remember"), "memory_commands") | {"hook": "coding_agent_commands"}


class _NotPlain(Exception):
    pass


class Line(NamedTuple):
    function: Callable[..., None]
    call: Invocation
    own: dict[str, Any]


def _value(parameter: inspect.Parameter, word: str, earlier: Any) -> Any:
    kind, info = get_args(parameter.annotation)
    kind = get_args(kind)[0] if type(None) in get_args(kind) else kind
    if kind is str:
        return word
    if kind == list[str]:
        return [*(earlier or ()), word]
    if kind is int and "max" not in info.settings and word.isascii() and word.isdigit() and len(word) < 10:
        if int(word) >= info.settings.get("min", 0):
            return int(word)
    elif kind is Path and os.access(word, os.R_OK):
        return Path(word)
    elif get_origin(kind) is Literal and word in get_args(kind):
        return word
    elif isinstance(kind, type) and issubclass(kind, Enum) and word in [choice.value for choice in kind]:
        return kind(word)
    raise _NotPlain


def _read(words: list[str], parameters: list[inspect.Parameter]) -> dict[str, Any]:
    flags, positions = dict[str, inspect.Parameter](), []
    for parameter in parameters:
        if isinstance(info := get_args(parameter.annotation)[1], Argument):
            positions.append(parameter)
        else:
            flags |= dict.fromkeys(info.flags or [f"--{parameter.name.replace('_', '-')}"], parameter)
    values, left = {parameter.name: parameter.default for parameter in parameters}, iter(words)
    for word in left:
        if word in flags:
            parameter = flags[word]
            if get_args(parameter.annotation)[0] is bool:
                values[parameter.name] = True
            elif (given := next(left, "-")).startswith("-"):
                raise _NotPlain
            else:
                values[parameter.name] = _value(parameter, given, values[parameter.name])
        elif positions and (word == "-" or not word.startswith("-")):
            parameter = positions.pop(0)
            values[parameter.name] = _value(parameter, word, None)
        else:
            raise _NotPlain
    if any(value is inspect.Parameter.empty for value in values.values()):
        raise _NotPlain
    return values


def command_place(words: Sequence[str]) -> int:
    """Where the command's name stands, after the options that all commands share."""
    place = 0
    while place < len(words) and words[place] in ("-C", "--tenant", "--json"):
        place += 1 if words[place] == "--json" else 2
    return place


def read(words: list[str]) -> Line | None:
    place = command_place(words)
    if place >= len(words) or (name := words[place]) not in MODULES or os.name == "nt":  # there Typer expands words
        return None
    function = getattr(import_module(f"memwarden.interfaces.cli.{MODULES[name]}"), name)
    try:
        own = _read(words[:place] + words[place + 1 :], parameters_of(function))
    except _NotPlain:
        return None
    return Line(function, Invocation(own.pop("directory"), own.pop("tenant"), own.pop("as_json"), name), own)


def run(words: list[str]) -> bool:
    """Returns False if the line is left to Typer."""
    if (line := read(words)) is None:
        return False
    escape_what_the_terminal_lacks()
    gc.disable()  # nearly all that such a short process makes is modules, which stay
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the others would only start, spin and end
    try:
        carry_out(*line)
    except WrongUsage:  # raised before anything is read or changed; Typer will say it, with the usage
        return False
    except KeyboardInterrupt:
        sys.exit(130)
    return True
