"""What a model's folder knows and Redis must not: where the user's code is.

A name that came from Redis is never imported, so only commands on this machine write here.
"""

import json
import logging
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from broker.registry.catalog import check_format
from broker.wire.errors import BadRequest, Unavailable
from workers.process.durable import write_atomically

log = logging.getLogger(__name__)

REMOVED = "_removed"
_FORMAT = 1
_RELATIVE = f"{os.curdir}{os.sep}"


class LocalRecord:
    """A file's place is kept relative to the data folder, so the two can move together."""

    def __init__(self, path: Path, lock: Callable[[], AbstractContextManager[object]]) -> None:
        self._path, self._lock = path, lock

    def read(self) -> dict[str, Any]:
        try:
            record: dict[str, Any] = json.loads(self._path.read_bytes())
            check_format(record["format"], str(self._path), _FORMAT)
        except (FileNotFoundError, NotADirectoryError):
            return {"format": _FORMAT}
        except (ValueError, KeyError, TypeError) as error:
            raise Unavailable(f"{self._path} is damaged ({error!r}); delete it") from None
        return record

    def write(self, **facts: str | None) -> None:
        if self.read().items() >= facts.items():
            return
        with self._lock():
            write_atomically(self._path, json.dumps(self.read() | facts, indent=2).encode())

    def remember(self, name: str, typed: str) -> None:
        """Keep a game, an algorithm or a source as it was typed."""
        place, rest = _split(typed)
        if place.endswith(".py") or (name == "source" and Path(place).expanduser().exists()):
            typed = _RELATIVE + os.path.relpath(Path(place).expanduser(), self._data_dir) + rest
        self.write(**{name: typed})

    def recall(self, name: str) -> str | None:
        kept: str | None = self.read().get(name)
        if kept is None or not kept.startswith(_RELATIVE):
            return kept
        place, rest = _split(kept)
        path = os.path.normpath(self._data_dir / place)
        if not os.path.exists(path):
            option = "--model NAME=SOURCE" if name == "source" else f"--{name}"
            raise BadRequest(f"the run's {name} was in {path}, which is gone; give {option}")
        log.info("%s: the %s is as stored: %s%s", self._path.parent.name, name, path, rest)
        return path + rest

    @property
    def _data_dir(self) -> Path:
        """For a run that was set aside, the one that it was in, and may be moved back to."""
        data_dir = self._path.parents[1].resolve()
        while data_dir.parent.name == REMOVED:
            data_dir = data_dir.parents[1]
        return data_dir


def _split(reference: str) -> tuple[str, str]:
    place, colon, last = reference.rpartition(":")
    return (place, colon + last) if place.endswith(".py") else (reference, "")
