"""Regular expressions that are compiled at their first use, since a command that runs for a moment needs few."""

from __future__ import annotations

import re
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    import regex


class _Later:
    def __init__(self, library: str, source: str, flags: int) -> None:
        self._given = library, source, flags

    def __getattr__(self, name: str) -> Any:
        """Runs once for each method, which is then an attribute."""
        if name.startswith("_"):
            raise AttributeError(name)
        library, source, flags = self._given
        vars(self)[name] = found = getattr(import_module(library).compile(source, flags), name)
        return found


def later(source: str, flags: int = 0) -> re.Pattern[str]:
    return cast("re.Pattern[str]", _Later("re", source, flags))


def later_unicode(source: str) -> regex.Pattern[str]:
    """For the library `regex`, which knows Unicode's properties. With (?V1) in front, it can also subtract sets."""
    return cast("regex.Pattern[str]", _Later("regex", source, 0))
