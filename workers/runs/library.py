"""A run as the commands see it: in Redis while that has it, and else in its folder.

Where the two hold different runs, the folder's is meant. Redis's is meant instead if the command
line has --redis and no --data-dir, or if the folder is only the default one and that Redis was
named or has live roles.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from broker.connection.addresses import DEFAULT_DATA_DIR, DEFAULT_URL, recorded_url
from broker.connection.transport import Transport
from broker.registry.catalog import Catalog, Manifest, Version
from broker.registry.directory import Directory
from broker.registry.editing import Change, Editor
from broker.registry.lease import Lease
from broker.registry.store import Registry
from broker.wire.errors import (
    AccessDenied,
    BadRequest,
    Disconnected,
    ModelError,
    Unavailable,
    UnknownModel,
)
from workers.process.durable import using_disk
from workers.runs.folder import ModelFolder, models_in
from workers.runs.notes import SERVER_FOLDER
from workers.runs.private import note_folder

log = logging.getLogger(__name__)


class Library:
    """named: whether the user, or an `up` on the data folder, said which Redis is meant.

    redis_first: whether Redis's run is meant, should the folder hold another.
    """

    def __init__(
        self, registry: Registry, folder: ModelFolder, named: bool = True, redis_first: bool = False
    ) -> None:
        self.model, self.folder, self.registry = registry.model, folder, registry
        self._named, self._redis_first, self._said = named, redis_first, False
        self._directory = Directory(registry.transport)

    @cached_property
    def why_offline(self) -> str | None:
        """Why the folder is all there is of the run, if so."""
        data_dir = self.folder.path.parent
        if not self._named and is_stopped_up(data_dir):
            return "its `up` is stopped"
        if self.folder.catalog() is None:
            return None
        try:
            stored = self.registry.find()
        except (Disconnected, AccessDenied) as error:
            if self._named and isinstance(error, AccessDenied):
                raise
            return str(error)
        where = self.registry.transport.where
        if stored is None:
            return None if self._named else f"{where} does not have it"
        if self._redis_first or self.folder.holds(stored, self.registry.transport):
            return None
        is_meant = is_default(data_dir) and (self._named or self._directory.members(self.model))
        return None if is_meant else f"{where} has another, {stored.describe()}"

    def read(self) -> Catalog:
        """Redis's catalog; or the folder's, where Redis is away or lacks the run."""
        if not (reason := self.why_offline):
            try:
                return self.registry.catalog()
            except (Disconnected, UnknownModel) as error:
                if self.folder.catalog() is None:
                    raise type(error)(f"{error}; nor is it in {self.folder.path}") from None
                reason = str(error)
        catalog = FolderEditor(self.folder).catalog()
        if not self._said:
            log.info("reading %s (%s)", self.folder.path, reason)
        self._said = True
        return catalog

    def weights(self, version: Version) -> bytes:
        return self.folder.fetch(version, None if self.why_offline else self.registry)

    def is_served(self) -> bool:
        """Whether a worker is there to answer for it, or is about to."""
        members = () if self.why_offline else self._directory.members(self.model)
        return any(member.role == "worker" for member in members)

    def is_mirrored(self) -> bool:
        """Whether the folder holds the run that the commands act on, or is where it belongs."""
        transport = self.registry.transport
        if self.folder.catalog() is None:
            return recorded_url(self.folder.path.parent) == transport.url
        stored = None if self.why_offline else self.registry.find()
        return stored is None or self.folder.holds(stored, transport)

    def keep_graph(self, manifest: Manifest, file: bytes) -> None:
        """In any data folder that holds no other run, as a worker does."""
        is_vacant = self.folder.catalog() is None and self.folder.path.parent.is_dir()
        if is_vacant or self.is_mirrored():
            self.folder.graphs.keep(manifest, file)

    @contextmanager
    def editing(self) -> Iterator[Editor]:
        """A folder that mirrors Redis gets the change even if no trainer runs."""
        with using_disk(self.folder.path):
            if reason := self.why_offline:
                if self.folder.is_claimed():
                    raise Unavailable(f"a trainer is using {self.folder.path}, but {reason}")
                log.info("using %s (%s); changes apply when it next runs", self.folder.path, reason)
                yield FolderEditor(self.folder)
            elif self.is_mirrored():
                self.folder.restore(self.registry)  # or a new version would take a used number
                yield self.registry
                self.folder.mirror(self.registry)
            else:
                yield self.registry

    def require_idle(self) -> None:
        if members := self._directory.members(self.model):
            raise BadRequest(
                f"{self.model!r} is in use, and would come back; first stop "
                + ", ".join(member.id for member in members)
            )

    def remove(self) -> Path | None:
        """Delete the run from Redis, and say where its folder went if it had one."""
        online, folder = not self.why_offline, self.folder
        if online:
            self.require_idle()
        if not folder.path.is_dir() or (folder.catalog() and not self.is_mirrored()):
            if not online or self.model not in self._directory.names():
                self.read()
            self.registry.remove()
            return None
        with using_disk(folder.path), folder.claim() as held:
            if not held:
                raise Unavailable(f"a trainer is using {folder.path}; first stop it")
            if online:
                if self.registry.find():
                    folder.mirror(self.registry)
                self.registry.remove()
            else:
                note_folder(folder, self.registry.transport.namespace)
            return folder.set_aside()


@contextmanager
def open_library(
    model: str, data_dir: Path, url: str | None, namespace: str, redis_first: bool = False
) -> Iterator[Library]:
    """`url` is None where none is named, and no `up` is running on the folder."""
    folder = ModelFolder(data_dir, model)
    # An `up` on another folder has another run, even if that began as a copy of this one.
    guess = DEFAULT_URL if folder.catalog() and not is_default(data_dir) else None
    with Transport(url or guess, namespace) as transport:
        yield Library(Registry(transport, model), folder, url is not None, redis_first)


def is_default(data_dir: Path) -> bool:
    """A folder that is only there by default may have nothing to do with the fleet at hand."""
    return data_dir == DEFAULT_DATA_DIR


def is_stopped_up(data_dir: Path) -> bool:
    """For a folder on which no `up` is running. A trainer may have taken it to another Redis."""
    if is_default(data_dir) or not (data_dir / SERVER_FOLDER).is_dir():
        return False
    return not any(ModelFolder(data_dir, model).is_claimed() for model in models_in(data_dir))


class FolderEditor(Editor):
    """For a stopped fleet. Its changes are later than Redis's, so they win when the two meet."""

    def __init__(self, folder: ModelFolder) -> None:
        self.model, self._folder = folder.model, folder

    def find(self) -> Catalog | None:
        return self._folder.catalog()

    def _existing(self, catalog: Catalog | None) -> Catalog:
        if catalog is None:
            raise UnknownModel(f"there is no run in {self._folder.path}")
        return catalog

    def _update(
        self, change: Change, weights: bytes = b"", lease: Lease | None = None, seed: bool = False
    ) -> Catalog:
        if change(old := self.find()) != old:  # a mistake makes no folder
            self._folder.note_offline_change()
        with self._folder.lock():
            old = self.find()
            if (new := change(old)) == old:
                return new
            new = replace(new.pruned(), revision=max(new.revision + 1, time.time_ns() // 1000))
            self._folder.write(new, lambda version: _only(weights, version.holds(weights)))
            return new


def _only(weights: bytes, are_wanted: bool) -> bytes:
    if not are_wanted:
        raise ModelError("the weights of an older version are missing")
    return weights
