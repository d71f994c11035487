"""Logs on standard error: a readable line for each event, or a JSON object."""

import json
import logging
import os
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

log = logging.getLogger(__name__)


class TextFormatter(logging.Formatter):
    """A message may hold users' text, which must not pass for a new event or steer a terminal."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S")

    def format(self, record: logging.LogRecord) -> str:
        return "\n  ".join(map(printable, super().format(record).splitlines()))


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        event = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().rstrip(),
        }
        if record.exc_info:
            event["exception"] = self.formatException(record.exc_info)
        return json.dumps(event)


def configure_logging(level: str = "info", as_json: bool = False) -> None:
    """Show plyfleet's own events from `level` up, and other libraries' from their warnings up."""
    least = logging.getLevelNamesMapping()[level.upper()]
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if as_json else TextFormatter())
    logging.basicConfig(handlers=[handler], level=max(least, logging.WARNING))
    for package in ("broker", "workers"):
        logging.getLogger(package).setLevel(least)
    logging.captureWarnings(True)
    if as_json:
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        _log_uncaught_exceptions()


def read_event(line: str) -> dict[str, Any] | None:
    """The event in a line of a JSON log; None for any other line."""
    with suppress(ValueError, RecursionError):
        if isinstance(event := json.loads(line), dict) and isinstance(event.get("message"), str):
            return event
    return None


def printable(text: str) -> str:
    """Text from Redis or from a child, made unable to steer a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _log_uncaught_exceptions() -> None:
    def report(error: BaseException | None, level: int = logging.ERROR) -> None:
        if not isinstance(error, SystemExit):
            log.log(level, "uncaught %s: %s", type(error).__name__, error, exc_info=error)

    sys.excepthook = lambda _, error, __: report(error, logging.CRITICAL)
    threading.excepthook = lambda failure: report(failure.exc_value)
    sys.unraisablehook = lambda failure: report(failure.exc_value)
