"""The service's log: one JSON object a line, on standard error, with no content.

Only memwarden's own messages are known to be free of content. Of another library's message, and of any exception,
the line says where it came from and nothing of what it said.
"""

from __future__ import annotations

import json
import logging
import os
import sys
import threading
import traceback
from datetime import UTC, datetime
from types import TracebackType

from memwarden.model.errors import InvalidInput
from memwarden.model.times import rfc3339

LEVEL_VARIABLE = "MEMWARDEN_LOG_LEVEL"
_LEVELS = ("INFO", "WARNING", "ERROR")
_FIELDS = ("alert", "alert_name", "alert_status", "method", "route", "status", "milliseconds", "trace_id")

log = logging.getLogger("memwarden")
_encode = json.JSONEncoder(default=str).encode


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": rfc3339(datetime.fromtimestamp(record.created, UTC)),
            "level": record.levelname.lower(),
            "logger": record.name,
        }
        if record.name.partition(".")[0] == "memwarden":
            line["message"] = record.getMessage()
            line |= {name: value for name in _FIELDS if (value := getattr(record, name, None)) is not None}
        else:
            line |= {"message": "Withheld, as it may hold content.", "at": f"{record.pathname}:{record.lineno}"}
        if record.exc_info and record.exc_info[0]:
            frames = traceback.walk_tb(record.exc_info[2])
            line["exception"] = record.exc_info[0].__name__
            line["stack"] = [f"{frame.f_code.co_filename}:{number}" for frame, number in frames]
        return _encode(line)


def log_failure(what: str, error: BaseException) -> None:
    """Log an unexpected exception by its type and line. Its message is left out, because it could hold content."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    log.error("%s failed: %s at %s:%s.", what, type(error).__name__, frame.filename, frame.lineno)


def _uncaught(kind: type[BaseException], error: BaseException | None, stack: TracebackType | None) -> None:
    log.error("An exception was not caught.", exc_info=(kind, error or kind(), stack))


def use_json() -> None:
    """Take over the process's logging, warnings and uncaught exceptions."""
    level = os.environ.get(LEVEL_VARIABLE, "").strip().upper() or "INFO"
    if level not in _LEVELS:
        raise InvalidInput(f"{LEVEL_VARIABLE}: expected info, warning or error.")
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.raiseExceptions = False  # a line that cannot be written would be printed with its arguments
    logging.captureWarnings(True)
    log.handlers.clear()
    log.propagate = True
    log.setLevel(level)
    sys.excepthook = _uncaught
    threading.excepthook = lambda hook: _uncaught(hook.exc_type, hook.exc_value, hook.exc_traceback)
    sys.unraisablehook = lambda hook: _uncaught(hook.exc_type, hook.exc_value, hook.exc_traceback)
