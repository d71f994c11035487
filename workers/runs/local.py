"""What a model's folder knows and Redis must not: where the user's code is.

A name that came from Redis is never imported, so only commands on this machine write here.
"""

import codecs
import logging
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace

from broker.registry.catalog import check_format
from broker.wire.errors import BadRequest, Unavailable
from workers.process.durable import write_atomically

log = logging.getLogger(__name__)

REMOVED = "_removed"
_FORMAT = 1
_RELATIVE = f"{os.curdir}{os.sep}"


class LocalFacts(msgspec.Struct, frozen=True):
    """
    source, game, algorithm, function: where the user's code is; see `LocalRecord.recall`.
    signature: which of a SavedModel's. function_graph: names the graph that `function` builds.
    replay_rules, ratings_rules: the fingerprint of the game that each is of.
    redis: names the Redis that has had all that is here.
    parted: the catalog's revision when it first got a change that no Redis has.
    """

    format: int
    source: str | None = None
    signature: str | None = None
    game: str | None = None
    algorithm: str | None = None
    algorithm_name: str | None = None
    function: str | None = None
    function_graph: str | None = None
    replay_rules: str | None = None
    ratings_rules: str | None = None
    redis: str | None = None
    parted: str | None = None


class _Format(msgspec.Struct):
    """Read first, since the rest of a later format may be of other types."""

    format: int


class LocalRecord:
    """A file's place is kept relative to the data folder, so the two can move together."""

    def __init__(self, path: Path, lock: Callable[[], AbstractContextManager[object]]) -> None:
        self._path, self._lock = path, lock
        self._said: set[str] = set()

    def read(self) -> LocalFacts:
        try:
            text = self._path.read_bytes().removeprefix(codecs.BOM_UTF8)
            check_format(msgspec.json.decode(text, type=_Format).format, str(self._path), _FORMAT)
            return msgspec.json.decode(text, type=LocalFacts)
        except (FileNotFoundError, NotADirectoryError):
            return LocalFacts(_FORMAT)
        except ValueError as error:
            raise Unavailable(f"{self._path} is damaged ({error}); delete it") from None

    def write(self, **facts: str | None) -> None:
        if replace(known := self.read(), **facts) == known:
            return
        with self._lock():
            kept = {n: fact for n, fact in asdict(replace(self.read(), **facts)).items() if fact}
            write_atomically(self._path, msgspec.json.format(msgspec.json.encode(kept)))

    def remember(self, name: str, typed: str) -> None:
        """Keep a game, an algorithm, a function or a source as it was typed."""
        place, rest = _split(typed)
        if place.endswith(".py") or (name == "source" and Path(place).expanduser().exists()):
            typed = _RELATIVE + os.path.relpath(Path(place).expanduser(), self._data_dir) + rest
        self.write(**{name: typed})

    def recall(self, name: str) -> str | None:
        kept: str | None = getattr(self.read(), name)
        if kept is None or not kept.startswith(_RELATIVE):
            return kept
        place, rest = _split(kept)
        path = os.path.normpath(self._data_dir / place)
        if not os.path.exists(path):
            option = "--model NAME=SOURCE" if name in ("source", "function") else f"--{name}"
            raise BadRequest(f"the run's {name} was in {path}, which is gone; give {option}")
        if kept not in self._said:
            self._said.add(kept)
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
