"""`up`'s care of its runs: keeping Redis and the data folder together, and removing a run."""

import logging
import time
from collections.abc import Collection
from pathlib import Path

from broker.connection.addresses import recorded_url
from broker.connection.backoff import UntilDeadline
from broker.connection.transport import Transport
from broker.registry.directory import Directory
from broker.registry.store import Registry
from broker.wire.errors import FleetError
from workers.runs.folder import ModelFolder
from workers.runs.library import Library
from workers.runs.local import REMOVED
from workers.runs.private import copy_aside, drop_if_gone, note_folder

log = logging.getLogger(__name__)

_HEARTBEAT_LAPSE = 6.0
_REMOVE = "_remove."
_PATIENCE = 180  # each of two layers of roles has 30 s to stop, and the copying takes time


class Keeper:
    """private: whether the Redis is `up`'s own, all of whose models belong in the data folder."""

    def __init__(self, transport: Transport, data_dir: Path, private: bool) -> None:
        self._transport, self._data_dir, self._private = transport, data_dir, private
        self._runs: dict[str, tuple[ModelFolder, Registry]] = {}

    def run(self, model: str) -> tuple[ModelFolder, Registry]:
        if model not in self._runs:
            self._runs[model] = ModelFolder(self._data_dir, model), Registry(self._transport, model)
        return self._runs[model]

    def restore(self, wanted: Collection[str], fresh: bool) -> None:
        for model in self._all(wanted):
            if self._private:
                drop_if_gone(*self.run(model), model in wanted)
            if fresh and model in wanted:
                self._clear(model)
            folder, registry = self.run(model)
            folder.restore(registry)

    def mirror(self, model: str) -> None:
        folder, registry = self.run(model)
        if folder.mirror(registry) and self._private:
            note_folder(folder, self._transport.namespace)

    def save(self, wanted: Collection[str]) -> None:
        try:
            for model in self._all(wanted):
                self.mirror(model)
        except (FleetError, OSError) as error:
            log.warning("the newest changes may not be in %s: %s", self._data_dir, error)

    def remove(self, model: str) -> None:
        self.mirror(model)
        folder, registry = self.run(model)
        log.info("the folder of %s is now %s", model, Library(registry, folder).remove())
        del self._runs[model]

    def _clear(self, model: str) -> None:
        """Whatever Redis or the folder has under the name is set aside, one run or two."""
        (folder, registry), directory = self.run(model), Directory(self._transport)
        backoff = UntilDeadline(time.monotonic() + _HEARTBEAT_LAPSE)
        while directory.members(model) and not backoff.expired:  # of a killed `up`?
            backoff.wait()
        if (stored := registry.find()) and not folder.holds(stored, self._transport):
            Library(registry, folder).require_idle()
            copy_aside(folder, registry, stored)
            registry.remove()
        if folder.path.is_dir():
            moved = Library(registry, folder).remove()
            log.warning("%s starts afresh; its last run is now in %s", model, moved)
        del self._runs[model]

    def _all(self, wanted: Collection[str]) -> list[str]:
        others = Directory(self._transport).names() if self._private else ()
        return list(dict.fromkeys([*wanted, *others]))


def ask_up(folder: ModelFolder, url: str) -> Path | None:
    """Have a running `up` stop the model's roles and set its run aside. Where to, if it has."""
    data_dir, pattern = folder.path.parent, f"{REMOVED}/*/{folder.model}"
    if recorded_url(data_dir) != url:
        return None
    before, backoff = set(data_dir.glob(pattern)), UntilDeadline(time.monotonic() + _PATIENCE)
    request = data_dir / f"{_REMOVE}{folder.model}"
    request.touch()
    try:
        while request.exists() and recorded_url(data_dir) and not backoff.expired:
            backoff.wait()
    finally:
        request.unlink(missing_ok=True)
    return None if folder.path.exists() else min({*data_dir.glob(pattern)} - before, default=None)


def removal_requests(data_dir: Path) -> dict[str, Path]:
    """By model. `up` deletes each once it has tried."""
    return {path.name.removeprefix(_REMOVE): path for path in data_dir.glob(f"{_REMOVE}*")}
